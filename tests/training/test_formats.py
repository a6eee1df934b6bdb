"""Files in the first formats, which every later release must open. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.training import Execution, Report, Settings, load_model, train_nodes
from pyg_sage.training.engine import loop
from pyg_sage.training.engine.runs import Runner
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import NodeProblem
from pyg_sage.training.report import Record
from pyg_sage.training.world import World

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
    epochs, train_epoch = [], loop.Loop._train_epoch
    monkeypatch.setattr(loop.Loop, "_train_epoch", lambda *a: epochs.append(1) or train_epoch(*a))
    shutil.copy(FOLDER / f"{name}.safetensors", tmp_path / "run-0.safetensors")
    settings = Settings(**json.loads((FOLDER / "model/model.json").read_text())["settings"])
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    record = train_nodes(DATA, settings, execution=execution).records[0]
    assert record.epochs == 3
    assert len(epochs) == {"unfinished": 2, "finished": 0}[name]


def test_a_checkpoint_keeps_the_shape_and_the_settings_that_it_began_with(tmp_path):
    """Today's run would have other defaults, another diffusion and an output for class 2."""
    shutil.copy(FOLDER / "finished.safetensors", tmp_path / "run-0-try-1.safetensors")
    data = DATA.clone().update({"num_classes": 3})
    runner = Runner(Execution("cpu", False, tmp_path, resume=True), Report(World.join("cpu")))
    settings, metric = runner.begun_with("run 0 try 1")
    problem = NodeProblem(data, compress(data), 0)
    model, _ = runner.run(
        "run 0 try 1", problem, settings, problem.metrics(metric), Record(0, metric)
    )
    assert_close(model.predict(data), load_model(FOLDER / "model").predict(data))


def test_a_released_model_may_have_true_for_a_number(tmp_path):
    shutil.copytree(FOLDER / "model", tmp_path / "model")
    description = json.loads((FOLDER / "model/model.json").read_text())
    description["settings"]["consistency"] = True
    (tmp_path / "model/model.json").write_text(json.dumps(description))
    assert load_model(tmp_path / "model").settings.consistency == 1
