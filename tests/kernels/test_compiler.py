"""Each `start()` imports a copy of the kernels' folder anew, as a new process would."""

import errno
import importlib
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numba
import pytest
from numba.core import event

from pyg_sage.kernels.cpu import compiler
from tests.commands import ENVIRONMENT

HELPER = "import numba\n\n@numba.njit(inline='always')\ndef offset():\n    return {}\n"
KERNEL = """
from copied.compiler import Kernel
from copied.helper import offset

@Kernel
def shift(x):
    return x + offset()
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "copied"
    folder.mkdir()
    shutil.copy(compiler.__file__, folder)
    (folder / "helper.py").write_text(HELPER.format(1))
    (folder / "main.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return folder


def start():
    for name in [name for name in sys.modules if name.partition(".")[0] == "copied"]:
        del sys.modules[name]
    return importlib.import_module("copied.main").shift


def failing(number):
    def fail(*args, **kwargs):
        raise OSError(number, errno.errorcode[number])

    return fail


def test_each_signature_is_compiled_once(folder):
    for hits in 0, 2:
        shift = start()
        assert (shift(1), shift(0.5)) == (2, 1.5)
        assert shift.stats.cache_hits.total() == hits


def test_a_cached_kernel_runs_without_loading_the_compiler(folder):
    start()(1)
    code = "import sys, copied.main as m; print(m.shift(1), 'numba.np.linalg' in sys.modules)"
    env = {name: value for name, value in ENVIRONMENT.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=folder.parent, env=env, capture_output=True
    )
    assert done.stdout.split() == [b"2", b"False"]


def test_numbas_own_setting_moves_the_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "elsewhere"))
    start()(1)
    assert [path.parents[1].name for path in tmp_path.rglob("*.nbc")] == ["elsewhere"]


def test_a_change_in_an_inlined_file_recompiles(folder):
    assert start()(1) == 2
    (folder / "helper.py").write_text(HELPER.format(5))
    assert start()(1) == 6
    assert len(list(folder.rglob("*.nbc"))) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda code: b"",
        lambda code: code[: len(code) // 2],
        lambda code: code[:500] + bytes(500) + code[1_000:],
    ],
)
def test_a_damaged_file_is_replaced(folder, damage):
    start()(1)
    (path,) = folder.rglob("*.nbc")
    path.write_bytes(damage(path.read_bytes()))
    for hits in 0, 1:
        shift = start()
        assert shift(1) == 2
        assert shift.stats.cache_hits.total() == hits


def test_with_no_folder_to_write_to(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EROFS))  # Numba's trial write.
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert start()(1) == 2
    assert not list(folder.rglob("*.nbc"))


def test_a_full_disk_neither_fails_nor_revives_old_code(folder, monkeypatch):
    start()(1)
    (folder / "helper.py").write_text(HELPER.format(5))
    monkeypatch.setattr(Path, "write_bytes", failing(errno.ENOSPC))
    assert [start()(1), start()(1)] == [6, 6]


def test_an_unreadable_file_is_passed_over(folder):
    start()(1)
    (path,) = folder.rglob("*.nbc")
    path.unlink()
    path.mkdir()
    assert start()(1) == 2


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_in_a_finaliser_during_compilation_is_raised(folder):
    class Garbage:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    class Listener(event.RecordingListener):
        def on_start(self, _):
            Garbage()

    shift = start()
    with pytest.raises(KeyboardInterrupt), event.install_listener("numba:compile", Listener()):
        shift(1)
    assert shift(1) == 2


def test_every_kernel_lies_among_the_checksummed_sources():
    folder = Path(compiler.__file__).parent
    users = {
        path.parent
        for path in folder.parents[1].rglob("*.py")
        if any(word in path.read_text("utf-8") for word in ("@kernel", "@float_kernel", "@inline"))
    }
    assert users == {folder}
