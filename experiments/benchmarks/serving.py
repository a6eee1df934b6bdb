"""The time that a trained model takes to predict a few nodes of a large random graph.

python experiments/benchmarks/serving.py
"""

import time
from statistics import median

import torch
import tyro
from torch_geometric.data import Data

from pyg_sage.training import Execution, Settings, train_nodes

_DEGREE, _FEATURES, _CLASSES, _LABELLED, _ASKED = 10, 64, 5, 1000, 5


def random_graph(nodes: int) -> Data:
    pairs = torch.randint(nodes, (2, nodes * _DEGREE // 2))
    data = Data(torch.randn(nodes, _FEATURES), torch.cat([pairs, pairs.flip(0)], 1))
    data.y, split = torch.randint(_CLASSES, (nodes,)), torch.arange(nodes) // _LABELLED
    data.train_mask, data.val_mask, data.test_mask = split == 0, split == 1, split == 2
    return data


def main(nodes: int = 1_000_000, calls: int = 100) -> None:
    """Times `model.predict(data, nodes=ids)` on five nodes, which differ from call to call.

    Args:
        nodes: The size of the graph, which has a mean degree of 10 and 64 features.
        calls: How many calls follow the first.
    """
    if nodes < 3 * _LABELLED or calls < 1:
        raise SystemExit(f"error: --nodes must be at least {3 * _LABELLED}, and --calls 1")
    torch.manual_seed(0)
    data = random_graph(nodes)
    for layers in 2, 3:
        settings = Settings(fanouts=(10,) * layers, epochs=1, max_steps=1)
        model = train_nodes(data, settings, execution=Execution("cpu", progress=False)).model
        seconds = []
        for ids in torch.randint(nodes, (1 + calls, _ASKED)):
            start = time.perf_counter()
            model.predict(data, nodes=ids)
            seconds.append(time.perf_counter() - start)
        first, later = 1000 * seconds[0], 1000 * median(seconds[1:])
        print(f"{layers} layers: {first:.0f} ms at first, then a median of {later:.2f} ms")


if __name__ == "__main__":
    tyro.cli(main)
