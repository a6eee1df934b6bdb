"""Where data lives on disk, how it is written safely, and how it is checked when read."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock

PathLike = str | os.PathLike[str]

#: What taking a damaged or foreign description apart can raise.
DAMAGE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


def data_root(root: PathLike | None = None) -> Path:
    """The folder of datasets: `root`, else `$PYG_SAGE_DATA`, else the user's cache folder."""
    import platformdirs  # Training on a graph in memory does without it.

    chosen = root or os.environ.get("PYG_SAGE_DATA") or platformdirs.user_cache_dir("pyg_sage")
    return Path(chosen).expanduser()


def checksum(content: Any) -> str:
    """The XXH3-64 hash of the file at a `Path`, or of bytes or a contiguous array."""
    if not isinstance(content, Path):
        return xxhash.xxh3_64_hexdigest(content)
    with content.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()  # type: ignore[arg-type]


@dataclass(frozen=True)
class Format:
    """A kind of JSON description. From version 2 on, it holds the checksum of its other entries."""

    name: str
    version: int

    def dumps(self, content: dict[str, Any]) -> str:
        plain = json.loads(json.dumps({"format": self.name, "version": self.version} | content))
        return json.dumps(plain | {"checksum": checksum(json.dumps(plain).encode())}, indent=1)

    def parse(self, text: str | bytes) -> dict[str, Any]:
        """A description of this kind, which may be damaged or of any version."""
        found = json.loads(text)
        if not isinstance(found, dict) or found.get("format") != self.name:
            raise ValueError(f"its format is not {self.name!r}")
        return found

    def loads(self, text: str | bytes) -> dict[str, Any]:
        """A description that is whole, and that this release reads."""
        found = self.parse(text)
        version, expected = found["version"], found.pop("checksum", None)
        if version > self.version:
            raise ValueError(
                f"its format version is {version}, and this release reads up to {self.version}: "
                "upgrade pyg-sage"
            )
        if (version, expected) != (1, None) and checksum(json.dumps(found).encode()) != expected:
            raise ValueError("its description does not match its checksum")
        return found


def one_line(error: Exception) -> str:
    """Why a stored file could not be read."""
    text = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
    return " ".join(text.split())[:300]


def exists(path: Path) -> bool:
    """Raises OSError if it cannot tell, as for a name that is too long. `Path.exists` says no."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def check_replaceable(
    folder: PathLike, kind: str, own_files: Callable[[Path], Container[str]]
) -> bool:
    """Raises FileExistsError unless `folder` is free, empty, or holds a `kind` and nothing else.

    `own_files` names the files that the earlier writer left in a folder, and raises if it was not
    written so. Returns whether there is anything to replace.
    """
    path = Path(folder)
    clear_leftovers(path)
    if not exists(path):
        return False
    if not path.is_dir():
        raise FileExistsError(f"{path}: is a file; name a folder for the {kind}")
    if path.samefile(".") or os.path.ismount(path.resolve()):
        raise FileExistsError(f"{path}: this folder cannot be replaced; name a new one inside it")
    found = sorted(path.iterdir())
    try:
        own = own_files(path) if found else ()
    except (OSError, *DAMAGE):
        raise FileExistsError(
            f"{path}: already exists and holds no {kind}; name a new folder"
        ) from None
    for file in found:
        if file.name not in own or file.is_dir():
            raise FileExistsError(
                f"{path}: holds more than a saved {kind}, since {file.name!r} was added or "
                "changed; move that away, or name a new folder"
            )
    return bool(found)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path at which to make a file or a folder, which then becomes `path`.

    The temporary path has the same name, in a hidden folder beside `path`. On success its content
    is flushed to disk and renamed; on failure it is removed, and what was at `path` stays whole.
    Missing parent folders are made, and a symbolic link is followed. A file replaces only a file,
    and a folder only a folder.
    """
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(target)
    scratch = target.parent / f".tmp-{uuid.uuid4().hex}"
    new = scratch / "new" / (Path(path).name or target.name)
    try:
        with _owning(scratch):
            new.parent.mkdir(parents=True)
            yield new
            for made in [*new.rglob("*"), new] if new.is_dir() else [new]:
                _flush(made)
            if new.is_dir() and target.is_dir():  # No rename replaces a folder that has files.
                (scratch / "old").mkdir()
                target.rename(scratch / "old" / target.name)
            new.replace(target)
            _flush(target.parent)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):  # These name no file.
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def clear_leftovers(path: Path) -> None:
    """Undoes what killed writers left beside `path`. A live writer holds its lock."""
    for scratch in path.resolve().parent.glob(".tmp-" + "[0-9a-f]" * 32):
        with suppress(OSError), _owning(scratch):
            pass


@contextmanager
def _owning(scratch: Path) -> Iterator[None]:
    """Locks a scratch folder. At the end, puts back a folder left between two renames."""
    lock = FileLock(f"{scratch}.lock")
    lock.acquire(blocking=False)
    try:
        yield
    finally:
        for old in scratch.glob("old/*"):
            if any(scratch.glob("new/*")) and not (scratch.parent / old.name).exists():
                old.rename(scratch.parent / old.name)
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)


def _flush(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
