import hashlib
from dataclasses import asdict, make_dataclass, replace

import pytest

from pyg_sage.experiment.checkpoints import default_folder
from pyg_sage.training import Settings
from pyg_sage.training.engine.checkpoint import Checkpoint

SETTINGS = Settings(hidden=16)
DATASET = "ogbn-arxiv", "official"


def save_run(folder, settings, finished=False):
    run = Checkpoint(folder / "run-0.safetensors", asdict(settings) | {"seed": 0})
    run.save({}, {"finished": finished, "epochs": 396})


def test_a_folder_named_when_there_were_fewer_settings_is_found(tmp_path):
    fields = {name: value for name, value in asdict(SETTINGS).items() if name != "patience"}
    older = make_dataclass("Settings", fields)(**fields)
    digest = hashlib.sha256(repr((*DATASET, older)).encode()).hexdigest()
    folder = tmp_path / f"ogbn-arxiv-{digest[:12]}"
    save_run(folder, older)
    for resume in False, True:
        assert default_folder(tmp_path, *DATASET, SETTINGS, resume) == folder
    with pytest.raises(ValueError, match="its patience is 0, not 7"):
        default_folder(tmp_path, *DATASET, replace(SETTINGS, patience=7), resume=True)


def test_changed_flags_get_their_own_folder_but_resume_nothing(tmp_path):
    folder = default_folder(tmp_path, *DATASET, SETTINGS, resume=True)
    save_run(folder, SETTINGS)
    for dataset, settings, message in [
        (DATASET, replace(SETTINGS, lr=0.5), r"its lr is 0\.01, not 0\.5"),
        (("ogbn-arxiv with 16-bit features", "official"), SETTINGS, "--half differs"),
    ]:
        assert default_folder(tmp_path, *dataset, settings, resume=False) != folder
        with pytest.raises(ValueError, match=message):
            default_folder(tmp_path, *dataset, settings, resume=True)
    assert default_folder(tmp_path, "ogbl-collab", "official", SETTINGS, resume=True) != folder
