import numpy as np

from pyg_sage.kernels.cpu.neighbors import Block
from pyg_sage.kernels.cpu.relabel import Labels


def test_the_table_forgets_each_batch_even_when_its_counter_wraps():
    labels, rng = Labels(20), np.random.default_rng(0)
    labels.base = 2**32 - 60
    for _ in range(12):
        seeds, drawn = rng.integers(20, size=3), rng.integers(20, size=25)
        block = Block(np.array([0, 25]), drawn.astype(np.int32), np.arange(25))
        labels.start(seeds)
        nodes = [*seeds, *labels.add(block)]
        assert nodes[3:] == [node for node in dict.fromkeys(drawn) if node not in seeds]
        assert block.neighbors.tolist() == [nodes.index(node) for node in drawn]
    assert labels.base < 1000
