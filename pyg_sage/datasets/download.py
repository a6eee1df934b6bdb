"""Fetches public files, and says what to do about those that are missing or damaged."""

import sys
import time
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from ssl import SSLEOFError
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from zipfile import BadZipFile

from tqdm import tqdm

from pyg_sage.files import DAMAGE, checksum, one_line

_TIMEOUT_SECONDS = 20
_PAUSES = (0, 1, 4)  # Seconds before each further try in a row that brings nothing new.
_BROKEN_OFF = (ConnectionError, HTTPException, SSLEOFError, TimeoutError)

#: What reading a table, an archive or JSON raises if the file is something else.
UNREADABLE = (*DAMAGE, BadZipFile, EOFError, zlib.error)


def download(url: str, path: Path, is_right: Callable[[Path], bool]) -> None:
    """Makes `path` the right file, or raises OSError. A wrong one there is renamed, never lost."""
    if path.is_file() and is_right(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")  # Stays after a failure, for the next call.
    for _ in range(2):  # The first try may have gone on from a bad beginning.
        _fetch_with_retries(url, partial)
        if is_right(partial):
            break
        partial.unlink()
    else:
        raise OSError(f"{url} is not the expected file")
    if path.is_file():
        kept = path.rename(f"{path}.bad-{checksum(path)}")
        print(f"{path.name} was not the expected file, and is kept as {kept}", file=sys.stderr)
    partial.replace(path)


def _fetch_with_retries(url: str, partial: Path) -> None:
    failures, furthest = 0, 0
    while True:
        try:
            return _fetch_rest(url, partial)
        except (OSError, HTTPException) as error:
            status = error.code if isinstance(error, HTTPError) else 0
            size = partial.stat().st_size if partial.exists() else 0
            if status == 416 and size:  # There is no rest.
                return
            if size > furthest:
                failures, furthest = 0, size
            broken_off = isinstance(getattr(error, "reason", None) or error, _BROKEN_OFF)
            if not (broken_off or status == 429 or status >= 500) or failures == len(_PAUSES):
                raise OSError(f"{url}: {error}") from error
            time.sleep(_PAUSES[failures])
            failures += 1


def _fetch_rest(url: str, partial: Path) -> None:
    start = partial.stat().st_size if partial.exists() else 0
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        start = start if response.status == 206 else 0  # A server may send all of it again.
        total = response.length and start + response.length
        with (
            partial.open("ab" if start else "wb") as file,
            tqdm(desc=partial.stem, total=total, initial=start, unit="B", unit_scale=True) as bar,
        ):
            while chunk := response.read1(1 << 20):
                bar.update(file.write(chunk))
        if response.length:
            raise ConnectionError(f"the download stopped {response.length:,} bytes short")


def require_files(folder: Path, names: Collection[str], advice: str) -> None:
    """Raises FileNotFoundError, with the missing names and `advice`, unless all are in `folder`."""
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {', '.join(missing)}. {advice}")


@contextmanager
def reading(folder: Path, names: Collection[str], advice: str) -> Iterator[None]:
    """Requires the files, and gives `advice` too if the block cannot read them."""
    require_files(folder, names, advice)
    try:
        yield
    except UNREADABLE as error:
        raise ValueError(f"a file in {folder} is damaged ({one_line(error)}). {advice}") from error
