"""`train_nodes`, from an unsorted `edge_index`."""

from dataclasses import asdict

from torch_geometric.data import Data

from experiments.benchmarks.recipes import Curve, Race, arrays, stopwatch
from pyg_sage.training import Epoch, Execution, Settings, train_nodes


def run(race: Race) -> tuple[Curve, float]:
    """The curve, and its best accuracy."""
    x, edges, y, train, valid = arrays(race.folder)
    data = Data(x, edges, y=y, train_idx=train, val_idx=valid, num_classes=int(y.max()) + 1)
    fields = {name: value for name, value in asdict(race.recipe).items() if name != "exact"}
    curve: Curve = []

    def on_epoch(now: Epoch) -> bool:
        assert now.valid is not None
        curve.append((seconds(), now.valid["accuracy"]))
        return race.is_over(curve)

    execution = Execution("cpu", progress=False, on_epoch=on_epoch, baselines=False)
    seconds = stopwatch()
    settings = Settings(epochs=race.epochs, **fields)
    report = train_nodes(
        data, settings, first_seed=race.seed, metric="accuracy", execution=execution
    )
    return curve, report.valid[0]
