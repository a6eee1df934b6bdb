import random

import pytest

from pyg_sage.datasets import download

BODY = random.Random(0).randbytes(4096)


@pytest.fixture
def fetch(server, tmp_path):
    (server.folder / "file").write_bytes(BODY)

    def run():
        download.download(f"{server.url}/file", tmp_path / "file", lambda p: p.read_bytes() == BODY)
        assert (tmp_path / "file").read_bytes() == BODY and not (tmp_path / "file.part").exists()

    return run


def test_goes_on_where_it_stalled_or_broke_off(fetch, server, monkeypatch):
    monkeypatch.setattr(download, "_TIMEOUT_SECONDS", 0.5)
    server.faults = ["stall", 503, "cut", "empty", "cut", "cut"]
    fetch()
    assert server.starts == [0, 2048, 3072, 3072, 3584, 3840]


def test_a_later_call_goes_on(fetch, server):
    server.faults = ["cut", 500, 500, 500]
    with pytest.raises(OSError, match="500"):
        fetch()
    fetch()
    assert server.starts == [0, 2048]


def test_a_server_without_ranges(fetch, server):
    server.ranges, server.faults = False, ["cut"] * 5
    with pytest.raises(OSError, match="bytes short"):
        fetch()
    fetch()


@pytest.mark.parametrize(
    ("left", "starts"), [(b"<html>", [6, 0]), (BODY, [4096]), (BODY * 2, [8192, 0])], ids=range(3)
)
def test_what_an_earlier_call_left_is_checked(left, starts, fetch, server, tmp_path):
    (tmp_path / "file.part").write_bytes(left)
    fetch()
    assert server.starts == starts


def test_a_refusal_is_not_tried_again(fetch, server):
    server.faults = [403]
    with pytest.raises(OSError, match="403"):
        fetch()
