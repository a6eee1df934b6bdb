import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial

import pytest
import torch
from safetensors import SafetensorError
from torch_geometric.nn import GraphSAGE

from pyg_sage.training import Execution, Settings, train_links, train_nodes
from pyg_sage.training.engine import checkpoint, loop
from pyg_sage.training.engine.checkpoint import Checkpoint
from tests.graphs import communities, same_weights

SMALL = Settings(
    fanouts=(4, 4), hidden=8, epochs=6, eval_every=2, batch_size=64, averaging=0.8, norm="batch"
)


@pytest.mark.parametrize(
    ("train", "changes"),
    [
        (train_nodes, {"consistency": 1.0, "schedule": "cosine"}),
        (train_links, {"walk_length": 2}),
        (partial(train_links, refit=False), {"id_embeddings": True, "batch_size": 512}),
    ],
)
def test_a_run_that_dies_while_saving_resumes_to_the_same_end(
    train, changes, tmp_path, monkeypatch
):
    data, settings = communities(), replace(SMALL, **changes)
    unbroken = train(data, settings, runs=2, execution=Execution("cpu", progress=False))
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    saves, save_file, epochs, train_epoch = [], checkpoint.save_file, [], loop.Loop._train_epoch

    def dying(tensors, path, metadata):
        saves.append(path)
        if len(saves) == 5:  # The second save of the second run.
            path.write_bytes(b"half")
            raise KeyboardInterrupt
        save_file(tensors, path, metadata)

    monkeypatch.setattr(checkpoint, "_REST", 0)
    monkeypatch.setattr(checkpoint, "save_file", dying)
    with pytest.raises(KeyboardInterrupt):
        train(data, settings, runs=2, execution=execution)
    monkeypatch.setattr(loop.Loop, "_train_epoch", lambda *a: epochs.append(1) or train_epoch(*a))
    resumed = train(data, settings, runs=2, execution=execution)
    assert len(epochs) == 4
    assert all(map(same_weights, resumed.models, unbroken.models))
    assert [r.history for r in resumed.records] == [r.history for r in unbroken.records]
    assert resumed.test == unbroken.test


def test_another_runs_checkpoint_is_refused(tmp_path):
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    train_nodes(communities(), SMALL, execution=execution)
    with pytest.raises(ValueError, match=r"its lr is 0\.01, not 0\.5"):
        train_nodes(communities(), replace(SMALL, lr=0.5), execution=execution)
    for key in "x", "y", "edge_index":
        other = communities()
        other[key].view(-1)[-1] = 0
        with pytest.raises(ValueError, match="its data is"):
            train_nodes(other, SMALL, execution=execution)


def test_another_init_or_other_ids_are_refused(tmp_path):
    data, quiet = communities(), Execution("cpu", progress=False)
    settings = Settings(fanouts=(4,), hidden=8, epochs=1, positions=4)
    first, second = train_nodes(data, settings, runs=2, execution=quiet).models
    execution = replace(quiet, checkpoint=tmp_path, resume=True)
    train, ids = partial(train_nodes, data, settings, execution=execution), torch.arange(300)
    model = train(init=first, init_ids=ids).model
    assert same_weights(train(init=first, init_ids=ids.tolist()).model, model)
    for name, given in [
        ("init", {"init": second, "init_ids": ids}),
        ("init", {}),
        ("init_ids", {"init": first, "init_ids": ids.flip(0)}),
    ]:
        with pytest.raises(ValueError, match=f"another run: its {name} is"):
            train(**given)


@pytest.mark.parametrize("change", [{"act": "elu"}, {"dropout": 0.5}, {"aggr": "max"}])
def test_another_network_with_the_same_weights_is_refused(change, tmp_path):
    def train(**options):
        return train_nodes(
            communities(),
            Settings(epochs=1),
            network=lambda width, classes: GraphSAGE(width, 8, 2, classes, **options),
            execution=Execution("cpu", progress=False, checkpoint=tmp_path, resume=True),
        ).model

    assert same_weights(train(), train())
    with pytest.raises(ValueError, match="another run: its network is"):
        train(**change)


OWNER = asdict(SMALL) | {"seed": 0}


def saved_run(path, finished, owner=OWNER):
    run = Checkpoint(path, owner)
    run.start(resume=False, restart=True)
    run.save({"best": {"w": torch.ones(3)}}, {"finished": finished, "epochs": 396})
    return run


@pytest.mark.parametrize("stopped", ["at epoch 396", "before its first save"])
def test_unfinished_work_stops_the_first_run_already(stopped, tmp_path):
    execution = Execution("cpu", progress=False, checkpoint=tmp_path)
    saved_run(tmp_path / "run-0.safetensors", finished=True)
    if stopped == "at epoch 396":
        saved_run(tmp_path / "run-1.safetensors", finished=False)
        (tmp_path / "run-1.started").unlink()  # Format 1 had no such mark.
    else:
        Checkpoint(tmp_path / "run-1.safetensors", OWNER).start(resume=False, restart=False)
    before = [path.read_bytes() for path in sorted(tmp_path.glob("run-*"))]
    with pytest.raises(ValueError, match=r"unfinished work \(run-1.*--resume.*--restart"):
        train_nodes(communities(), SMALL, runs=2, execution=execution)
    assert [path.read_bytes() for path in sorted(tmp_path.glob("run-*"))] == before
    train_nodes(communities(), SMALL, runs=2, execution=replace(execution, restart=True))
    train_nodes(communities(), SMALL, execution=execution)  # Finished runs may be replaced.
    assert sorted(os.listdir(tmp_path)) == ["run-0.safetensors", "run-1.safetensors"]


def test_both_flags_are_refused(tmp_path):
    run = Checkpoint(tmp_path / "run-0.safetensors", OWNER)
    with pytest.raises(ValueError, match="exclude each other"):
        run.start(resume=True, restart=True)


def test_nothing_to_resume_is_said_once_and_only_if_true(tmp_path, capsys):
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    candidates = [replace(SMALL, epochs=1), replace(SMALL, epochs=2)]
    train_nodes(communities(), candidates, runs=2, execution=execution)
    assert capsys.readouterr().err.count("Nothing to resume") == 1
    train_nodes(communities(), candidates, runs=3, execution=execution)
    assert "Nothing to resume" not in capsys.readouterr().err


def test_a_setting_that_the_checkpoint_lacks_must_have_its_default(tmp_path):
    path = tmp_path / "run-0.safetensors"
    saved_run(path, False, {name: value for name, value in OWNER.items() if name != "patience"})
    assert Checkpoint(path, OWNER).start(resume=True, restart=False)[1]["epochs"] == 396
    with pytest.raises(ValueError, match="its patience is 0, not 7"):
        Checkpoint(path, OWNER | {"patience": 7}).start(resume=True, restart=False)


def test_two_live_runs_do_not_use_one_file(tmp_path):
    path = tmp_path / "run-0.safetensors"
    live = saved_run(path, finished=False)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(ValueError, match="another live run"):
            pool.submit(saved_run, path, True).result()
        live.save({}, {"finished": True})
        pool.submit(saved_run, path, True).result()


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    def full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise SafetensorError("I/O error: No space left on device (os error 28)")

    run = saved_run(tmp_path / "run-0.safetensors", finished=False)
    monkeypatch.setattr(checkpoint, "save_file", full)
    with pytest.raises(OSError, match=r"cannot write the checkpoint.*run-0.*No space.*--resume"):
        run.save({}, {"finished": False, "epochs": 397})
    assert run.start(resume=True, restart=False)[1]["epochs"] == 396
    assert not list(tmp_path.glob(".tmp-*"))


def test_zeroed_last_bytes_are_refused(tmp_path):
    run = saved_run(tmp_path / "run-0.safetensors", finished=False)
    run.path.write_bytes(run.path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match="do not match their checksums"):
        run.start(resume=True, restart=False)
