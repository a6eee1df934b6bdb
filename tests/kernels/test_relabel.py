import numpy as np

from pyg_sage.kernels.cpu.relabel import RowTable


def test_the_table_forgets_each_batch_even_when_its_counter_wraps():
    table, rng = RowTable(20), np.random.default_rng(0)
    table.base = 2**32 - 60
    for _ in range(12):
        seeds, drawn = rng.integers(20, size=3), rng.integers(20, size=25)
        rows = drawn.astype(np.int32)
        table.start(seeds, merge=False)
        table.add(rows)
        table.advance()
        nodes = [*seeds, *table.frontier]
        assert nodes[3:] == [node for node in dict.fromkeys(drawn) if node not in seeds]
        assert rows.tolist() == [nodes.index(node) for node in drawn]
    assert table.base < 1000


def test_a_batch_keeps_its_nodes_while_later_ones_are_drawn():
    table, batches = RowTable(100_000), []
    for first in range(3):
        table.start(np.array([first]), merge=False)
        table.add(np.arange(first, first + 50_000, dtype=np.int32))
        batches.append(table.finish()[0])
    assert [nodes.tolist() for nodes in batches] == [[*range(i, i + 50_000)] for i in range(3)]
