"""The `pyg-sage` command: flags in, one call of `pyg_sage.tables`, and one line for a failure."""

import inspect
import itertools
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import tyro

from pyg_sage import __version__, tables
from pyg_sage.tables.errors import OptionError, as_flags

_GRACE_SECONDS = 1.0
#: Beside --graph these flags are refused, so a remedy names the entry.
_TOML_ENTRIES = (
    "features",
    "skip",
    "types",
    "label",
    "node_time",
    "header",
    "delimiter",
    "encoding",
)


def _named(kind: Any, metavar: str) -> Any:
    return Annotated[kind, tyro.conf.arg(metavar=metavar)]


#: Parameters whose flag has another type: by name, and else by their annotation.
_FLAG_TYPES = {
    "model": Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="MODEL")],
    "files": Annotated[list[Path], tyro.conf.Positional, tyro.conf.arg(metavar="FILE [FILE ...]")],
    "init": _named(Path | None, "MODEL"),
    "only": _named(list[str] | None, "ID [ID ...]"),
    "types": _named(list[str] | None, "COLUMN=TYPE [...]"),
    "until": _named(str | None, "TIME"),
    "delimiter": _named(str | None, "TEXT"),
    **dict.fromkeys(
        ["task", "metric", "table", "encoding", "text_model"], _named(str | None, "NAME")
    ),
    **dict.fromkeys(["graph", "out", "Source | None"], Path | None),
    "Sequence[str] | None": _named(list[str] | None, "[COLUMN ...]"),
    "str | None": _named(str | None, "COLUMN"),
    "bool": Annotated[bool, tyro.conf.FlagCreatePairsOff],
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    stops: list[int] = []
    try:
        with _stoppable(stops):
            _run(list(sys.argv[1:] if arguments is None else arguments))
    except BaseException as error:
        if stops:  # A library may have made its own error of the interrupt.
            return _fail("interrupted", 128 + stops[0])
        if isinstance(error, SystemExit):  # tyro has shown the help, or what is wrong with a flag.
            return int(error.code or 0)
        from_torch = re.search("can't allocate memory|out of memory", str(error))
        if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and from_torch):
            return _fail("out of memory; use a smaller graph, fewer --features or another --device")
        if isinstance(error, ValueError | OSError):
            return _fail(str(error), 2 if isinstance(error, OptionError) else 1)
        raise
    return 0


def _command(operation: Callable) -> Callable:
    """A function with the flags and the help of `operation`, which returns the flags' values."""
    signature = inspect.signature(operation)

    def command(*model: Path, **flags: object) -> tuple[Callable, dict[str, Any]]:
        return operation, signature.bind(*model, **flags).arguments

    command.__doc__ = operation.__doc__
    for name in signature.parameters:
        hint = operation.__annotations__[name]
        command.__annotations__[name] = _FLAG_TYPES.get(name) or _FLAG_TYPES.get(hint, hint)
    command.__signature__ = signature  # type: ignore[attr-defined]
    return command


def _run(arguments: list[str]) -> None:
    if arguments == ["--version"]:
        return print(f"pyg-sage {__version__}")
    operations = (tables.train, tables.embed, tables.predict, tables.recommend, tables.inspect)
    operation, flags = tyro.extras.subcommand_cli_from_dict(
        {operation.__name__: _command(operation) for operation in operations},
        prog="pyg-sage",
        description="GraphSAGE on your own tables. Try `train --demo`, or `--version`.",
        args=arguments,
        config=(tyro.conf.DisallowNone,),
    )
    with as_flags([n for n in _TOML_ENTRIES if flags.get("graph") and flags.get(n) is None]):
        _call(operation, flags)


def _call(operation: Callable, flags: dict[str, Any]) -> None:
    if operation is tables.inspect:
        return print(operation(**flags), end="")
    if flags.get("demo") and flags["out"] is None:
        names = (f"cora-demo-{n}" if n > 1 else "cora-demo" for n in itertools.count(1))
        flags["out"] = next(name for name in names if not os.path.lexists(name))
    if (out := flags["out"]) is None:
        raise OptionError(f"{operation.__name__} needs --out")
    model, notes = operation(**flags), [f"Wrote {out}"]
    if operation is tables.train:
        print(model.scores)
        if flags["demo"]:
            out = shlex.quote(str(out))
            inputs = f"--edges {out}/edges.csv --nodes {out}/nodes.csv"
            notes.append(f"Next: pyg-sage predict {out} {inputs} --out predictions.csv")
    if not flags["quiet"]:
        print(*notes, sep="\n", file=sys.stderr)


@contextmanager
def _stoppable(stops: list[int]) -> Iterator[None]:
    """Notes Ctrl-C or a request to end in `stops`, and unwinds, so that no partial file stays.

    The interrupt is repeated until it gets through, as a library may swallow it while importing.
    """
    done = threading.Event()

    def stop(number: int, frame: object) -> None:
        stops.append(number)
        if not done.is_set():
            raise KeyboardInterrupt

    def insist() -> None:
        while True:
            pending = bool(stops)
            if done.wait(_GRACE_SECONDS):
                return
            if pending:
                signal.raise_signal(stops[0])

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    watcher = threading.Thread(target=insist, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()
        for number, handler in before.items():
            signal.signal(number, handler)


def _fail(message: str, status: int = 1) -> int:
    print("pyg-sage:", *map(str.strip, message.splitlines()), file=sys.stderr)
    return status
