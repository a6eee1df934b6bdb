import pytest

from pyg_sage.training import Execution, load_model, train_nodes
from pyg_sage.training.world import World
from tests.commands import torchrun
from tests.graphs import communities, same_weights
from tests.training.two_ranks import JOBS


def test_two_ranks_end_with_the_same_weights_and_score_as_one_process(tmp_path):
    torchrun("tests/training/two_ranks.py", tmp_path)
    for name, (train, settings) in JOBS.items():
        first, second = (load_model(tmp_path / f"{name}{rank}") for rank in (0, 1))
        assert same_weights(first, second)
        if train is train_nodes:
            data = communities(301)
            right = (second.classify(data) == data.y).double()
            served = [float(right[mask].mean()) for mask in (data.val_mask, data.test_mask)]
            assert [second.extra["valid"], *second.extra["test"]] == pytest.approx(served)
        if name != "lone":
            alone = train(communities(301), settings, execution=Execution("cpu", False))
            assert first.extra["valid"] == pytest.approx(alone.valid[0], abs=0.06)


def test_an_unknown_device_is_named():
    with pytest.raises(ValueError, match="cannot use the device 'gpu'"):
        World.join("gpu")
