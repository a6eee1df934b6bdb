import numpy as np
import torch

from pyg_sage.kernels.cpu.neighbors import Hop
from pyg_sage.kernels.cpu.relabel import RowTable


def test_the_table_forgets_each_batch_even_when_its_counter_wraps():
    table, rng = RowTable(20), np.random.default_rng(0)
    table.base = 2**32 - 60
    for _ in range(12):
        seeds, drawn = rng.integers(20, size=3), rng.integers(20, size=25)
        hop = Hop(np.array([0, 25]), drawn.astype(np.int32), np.arange(25))
        table.start(torch.from_numpy(seeds), merge=False)
        nodes = [*seeds, *table.add(hop)[1]]
        assert nodes[3:] == [node for node in dict.fromkeys(drawn) if node not in seeds]
        assert hop.sources.tolist() == [nodes.index(node) for node in drawn]
    assert table.base < 1000
