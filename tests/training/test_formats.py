"""Files in the first formats, which every later release must open. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.training import Execution, Settings, load_model, train_nodes
from pyg_sage.training.engine import loop

FOLDER = Path(__file__).with_name("formats_v1")
NODES = torch.arange(24)
DATA = Data(
    x=torch.stack([NODES % 2, NODES % 5], 1).float(),
    y=NODES % 2,
    edge_index=torch.stack([NODES, (NODES + 2) % 24]),
    train_mask=NODES < 12,
    val_mask=NODES >= 12,
)


def test_a_model():
    recorded = json.loads((FOLDER / "predictions.json").read_text())
    assert_close(load_model(FOLDER / "model").predict(DATA), torch.tensor(recorded))


@pytest.mark.parametrize("name", ["unfinished", "finished"])
def test_a_checkpoint(name, tmp_path, monkeypatch):
    epochs, train_epoch = [], loop._Loop._train_epoch
    monkeypatch.setattr(loop._Loop, "_train_epoch", lambda *a: epochs.append(1) or train_epoch(*a))
    shutil.copy(FOLDER / f"{name}.safetensors", tmp_path / "run-0.safetensors")
    settings = Settings(**json.loads((FOLDER / "model/model.json").read_text())["settings"])
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    record = train_nodes(DATA, settings, execution=execution).records[0]
    assert record.epochs == 3
    assert len(epochs) == {"unfinished": 2, "finished": 0}[name]
