from dataclasses import replace

import pytest

from pyg_sage.training import Execution, Settings, train_links, train_nodes
from pyg_sage.training.engine import checkpoint, loop
from tests.graphs import communities, same_weights

SMALL = Settings(
    fanouts=(4, 4), hidden=8, epochs=6, eval_every=2, batch_size=64, averaging=0.8, norm="batch"
)


@pytest.mark.parametrize(
    ("train", "changes"),
    [(train_nodes, {"consistency": 1.0, "schedule": "cosine"}), (train_links, {"walk_length": 2})],
)
def test_a_run_that_dies_while_saving_resumes_to_the_same_end(
    train, changes, tmp_path, monkeypatch
):
    data, settings = communities(), replace(SMALL, **changes)
    unbroken = train(data, settings, runs=2, execution=Execution("cpu", progress=False))
    execution = Execution("cpu", progress=False, checkpoint=tmp_path, resume=True)
    saves, save_file, epochs, train_epoch = [], checkpoint.save_file, [], loop._Loop._train_epoch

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
    monkeypatch.setattr(loop._Loop, "_train_epoch", lambda *a: epochs.append(1) or train_epoch(*a))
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
