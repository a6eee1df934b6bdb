import json
import shutil
from pathlib import Path

import pytest

from pyg_sage.training import Settings, load_model, save_model
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.saved import write_model
from pyg_sage.training.model.shape import Shape

VERSION_1 = Path(__file__).with_name("formats_v1") / "model"


def new_model():
    return Model(Settings(hidden=4), Shape(3, 2))


def test_other_or_zeroed_weights_are_refused(tmp_path):
    for name in "ab":
        save_model(new_model(), tmp_path / name)
    ours, theirs = (tmp_path / name / "weights.safetensors" for name in "ab")
    for content in ours.read_bytes()[:-4] + bytes(4), theirs.read_bytes():
        ours.write_bytes(content)
        with pytest.raises(ValueError, match=r"weights\.safetensors .*checksum"):
            load_model(tmp_path / "a")


def test_a_changed_digit_in_the_description_is_refused(tmp_path):
    save_model(new_model(), tmp_path)
    text = (tmp_path / "model.json").read_text()
    (tmp_path / "model.json").write_text(text.replace('"diffusion": 0', '"diffusion": 1'))
    with pytest.raises(ValueError, match="description does not match its checksum"):
        load_model(tmp_path)


def test_further_files(tmp_path):
    for name in "ids", "plot":
        (tmp_path / name).write_text("old")
    write_model(new_model(), tmp_path, needed=["ids"])
    (tmp_path / "plot").write_text("new")
    load_model(tmp_path)
    with pytest.raises(FileExistsError, match="'plot' was added or changed"):
        save_model(new_model(), tmp_path, overwrite=True)
    (tmp_path / "ids").write_text("new")
    with pytest.raises(ValueError, match=r"ids .*checksum"):
        load_model(tmp_path)
    (tmp_path / "plot").write_text("old")
    save_model(new_model(), tmp_path, overwrite=True)


def test_only_our_own_models_are_replaced(tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "model")
    save_model(new_model(), folder, overwrite=True)
    (folder / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(FileExistsError, match="holds no model"):
        save_model(new_model(), folder, overwrite=True)


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("shape", {"num_features": 10**15}, "size mismatch"),  # Allocating that fails at once.
        ("settings", {"fanouts": [2] * 1000}, "fewer than 1000 layers"),
    ],
    ids=["wide", "deep"],
)
def test_claimed_sizes_are_compared_before_any_allocation(part, change, message, tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "model")
    description = json.loads((folder / "model.json").read_text())
    description[part] |= change
    (folder / "model.json").write_text(json.dumps(description))
    with pytest.raises(ValueError, match=message):
        load_model(folder)
