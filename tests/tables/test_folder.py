import pandas as pd
import pytest

from pyg_sage import tables
from pyg_sage.tables import TableError, TableModel
from pyg_sage.training import save_model


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_saved_model_gives_the_same_results(graph, classifier, tmp_path):
    classifier.save(tmp_path / "model")
    loaded = TableModel.load(tmp_path / "model")
    assert loaded.scores == classifier.scores and loaded.notes == classifier.notes
    assert tables.predict(loaded, *graph).equals(tables.predict(classifier, *graph))


def test_force_replaces_only_what_training_wrote(graph, bare, classifier, tmp_path, no_plots):
    out = tmp_path / "model"
    out.mkdir()
    tables.train(graph[0], out=out, epochs=1, quiet=True)
    with pytest.raises(TableError, match="pass force=True"):
        bare.save(out)
    for name in ("notes.txt", "confusion.png", "curves.png"):
        (out / name).write_text("mine")
        with pytest.raises(TableError, match=name):
            classifier.save(out, force=True)
        assert (out / name).read_text() == "mine"
        (out / name).unlink()
    classifier.save(out, force=True)
    left = {path.name for path in out.iterdir()} - {"ids.parquet"}
    assert left == {"model.json", "weights.safetensors"}


def test_other_places_are_refused(bare, tmp_path, monkeypatch):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/model.json").write_text("[1]")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    before = contents(tmp_path)
    for out, message in [
        ("../theirs", "holds no model"),
        ("../theirs/model.json", "is a file"),
        ("../theirs/model.json/below", "cannot be written"),
        (".", "cannot be replaced"),
    ]:
        with pytest.raises(TableError, match=message):
            bare.save(out, force=True)
    assert contents(tmp_path) == before


def test_an_input_is_never_replaced(graph, bare, tmp_path):
    edges, ids = tmp_path / "edges.csv", tmp_path / "model/ids.parquet"
    graph[0].to_csv(edges, index=False)
    (tmp_path / "link.csv").symlink_to(edges)
    bare.save(tmp_path / "model")
    before = contents(tmp_path)
    for out in (edges, tmp_path / "link.csv", ids):
        with pytest.raises(TableError, match="would replace the input"):
            tables.embed(tmp_path / "model", edges, out=out, force=True)
    with pytest.raises(TableError, match="would replace the input"):
        tables.train(edges, ids, out=tmp_path / "model", force=True)
    assert contents(tmp_path) == before


def test_a_failure_leaves_the_old_model(bare, classifier, tmp_path):
    bare.save(tmp_path / "model")
    before = contents(tmp_path)

    def add_files(new):
        (new / "curves.png").write_text("half")
        raise OSError(28, "No space left on device")

    with pytest.raises(TableError, match="cannot be written: No space"):
        classifier.save(tmp_path / "model", True, add_files)
    assert contents(tmp_path) == before


def test_other_ids_of_the_same_number_are_refused(bare, tmp_path):
    bare.save(tmp_path / "model")
    ids = tmp_path / "model/ids.parquet"
    pd.read_parquet(ids)[::-1].to_parquet(ids, index=False)
    with pytest.raises(TableError, match=r"ids\.parquet.*checksum"):
        TableModel.load(tmp_path / "model")


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "ids.parquet"])
def test_a_damaged_folder_is_named(bare, tmp_path, name):
    bare.save(tmp_path / "model")
    (tmp_path / "model" / name).write_text("junk")
    with pytest.raises(TableError, match="cannot open the model in"):
        TableModel.load(tmp_path / "model")
    (tmp_path / "model" / name).unlink()
    with pytest.raises(TableError, match=name):
        TableModel.load(tmp_path / "model")


def test_a_model_of_tensors_is_refused(graph, tmp_path):
    save_model(tables.train(graph[0], epochs=1, quiet=True).model, tmp_path / "model")
    with pytest.raises(TableError, match="not trained on tables"):
        TableModel.load(tmp_path / "model")
