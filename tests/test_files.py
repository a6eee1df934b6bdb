import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyg_sage.files import Format, atomic_path, check_replaceable, checksum, data_root


def make(path, kind, text):
    if kind == "folder":
        path.mkdir()
        path = path / f"{text}.txt"
    path.write_text(text)


def read(path):
    return [file.read_text() for file in path.iterdir()] if path.is_dir() else [path.read_text()]


@pytest.mark.parametrize("kind", ["file", "folder"])
def test_replaces_only_on_success(kind, tmp_path):
    path = tmp_path / "new" / "out.csv.gz"
    with atomic_path(path) as temporary:
        make(temporary, kind, "first")
        assert temporary.suffixes == [".csv", ".gz"] and not path.exists()
    with pytest.raises(KeyboardInterrupt), atomic_path(path) as temporary:
        make(temporary, kind, "broken")
        raise KeyboardInterrupt
    assert read(path) == ["first"]
    with atomic_path(path) as temporary:
        make(temporary, kind, "second")
    assert read(path) == ["second"] and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(("old", "new"), [("file", "folder"), ("folder", "file")])
def test_never_replaces_the_other_kind(old, new, tmp_path):
    make(tmp_path / "out", old, "mine")
    with pytest.raises(OSError), atomic_path(tmp_path / "out") as temporary:
        make(temporary, new, "theirs")
    assert read(tmp_path / "out") == ["mine"] and os.listdir(tmp_path) == ["out"]


def test_folder_comes_back_when_the_second_rename_fails(tmp_path, monkeypatch):
    make(tmp_path / "out", "folder", "mine")

    def fail(source, target):
        raise OSError("disk trouble")

    monkeypatch.setattr(Path, "replace", fail)
    with pytest.raises(OSError, match="disk trouble"), atomic_path(tmp_path / "out") as temporary:
        make(temporary, "folder", "theirs")
    assert read(tmp_path / "out") == ["mine"]


def test_follows_a_link(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "link").symlink_to("real")
    with atomic_path(tmp_path / "link") as temporary:
        temporary.write_text("new")
    assert (tmp_path / "link").is_symlink() and read(tmp_path / "real") == ["new"]


WRITER = """
import runpy, sys
from pathlib import Path

def wait(*_):
    print("waiting", flush=True)
    input()

atomic_path = runpy.run_path(sys.argv[1])["atomic_path"]  # Spares the package's imports.
with atomic_path(sys.argv[2]) as new:
    new.mkdir()
    (new / "theirs.txt").write_text("theirs")
    if sys.argv[3] == "while writing":
        wait()
    Path.replace = wait
"""


@pytest.mark.parametrize("moment", ["while writing", "between the renames"])
def test_a_killed_writer_is_undone_and_a_live_one_left_alone(moment, tmp_path):
    make(tmp_path / "out", "folder", "mine")
    make(tmp_path / ".tmp-mine", "folder", "mine")
    command = [sys.executable, "-c", WRITER, sys.modules[Format.__module__].__file__]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, tmp_path / "out", moment], **pipes) as writer:
        assert writer.stdout.readline() == "waiting\n"
        with atomic_path(tmp_path / "other") as new:
            new.touch()
        assert len(list(tmp_path.glob(".tmp-*/new/out/theirs.txt"))) == 1
        assert (tmp_path / "out").exists() == (moment == "while writing")
        writer.kill()
    assert check_replaceable(tmp_path / "out", "note", lambda _: {"mine.txt"})
    assert read(tmp_path / "out") == ["mine"]
    assert sorted(os.listdir(tmp_path)) == [".tmp-mine", "other", "out"]


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"No space.*out\.csv'"), atomic_path(tmp_path / "out.csv"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not os.listdir(tmp_path)


def test_the_checksum_is_xxh3(tmp_path):
    (tmp_path / "empty").touch()
    assert checksum(b"") == checksum(tmp_path / "empty") == "2d06800538d394c2"  # Its test vector.


def test_a_description_cannot_pass_for_one_without_a_checksum():
    kind = Format("kind", 2)
    sealed = json.loads(kind.dumps({"size": 3, "names": {1: "é"}}))
    assert kind.loads(json.dumps(sealed))["names"] == {"1": "é"}
    for change in {"size": 4}, {"version": 1}, {"checksum": None}:
        with pytest.raises(ValueError, match="does not match its checksum"):
            kind.loads(json.dumps(sealed | change))


def test_data_root(monkeypatch):
    monkeypatch.setenv("PYG_SAGE_DATA", "/from/environment")
    assert data_root("~/given") == Path.home() / "given"
    assert data_root() == Path("/from/environment")
    monkeypatch.setenv("PYG_SAGE_DATA", "")
    assert "pyg_sage" in data_root().parts
