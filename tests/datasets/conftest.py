import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from pyg_sage.datasets import download


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A web server on loopback for `folder`. It logs `requests` and their `starts`.

    The next replies have the `faults`: "cut" (half is sent), "stall", "empty" or an error status.
    """
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    site = SimpleNamespace(folder=tmp_path / "site", requests=[], starts=[], faults=[], ranges=True)
    monkeypatch.setattr(download, "_PAUSES", (0, 0, 0))
    site.folder.mkdir()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = site.faults.pop(0) if site.faults else None
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.ranges else 0
            path = site.folder / self.path[1:]
            if isinstance(fault, int) or not path.is_file():
                return self.send_error(fault or 404)
            site.requests.append(self.path)
            site.starts.append(start)
            if not (body := path.read_bytes()[start:]):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            half = len(body) // 2
            self.wfile.write(body[: {"cut": half, "stall": half, "empty": 0}.get(fault)])
            if fault == "stall":
                self.rfile.read()  # Until the client gives up.

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        site.url = f"http://127.0.0.1:{http.server_port}"
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        http.shutdown()


@pytest.fixture
def offline(monkeypatch):
    """Fails the test at any attempt to look up a host or to prompt."""

    def refuse(*args, **kwargs):
        pytest.fail(f"tried to reach the network or to prompt: {args}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr("builtins.input", refuse)
