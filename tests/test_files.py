import os
from pathlib import Path

import pytest

from pyg_sage.files import atomic_path, data_root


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


def test_data_root(monkeypatch):
    monkeypatch.setenv("PYG_SAGE_DATA", "/from/environment")
    assert data_root("~/given") == Path.home() / "given"
    assert data_root() == Path("/from/environment")
    monkeypatch.setenv("PYG_SAGE_DATA", "")
    assert "pyg_sage" in data_root().parts
