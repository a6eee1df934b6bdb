"""Writes a synthetic graph with node and edge types, as `graphs.write` does one without."""

import json
from pathlib import Path

import numpy as np

from experiments.benchmarks.cases import Graph
from pyg_sage.files import atomic_path

_SMALL = dict.fromkeys("abcde", 2_000)
#: Each shape's nodes by type, edges by type before their reverses are added, features and classes.
#: The first node type has the labels. "mag" has the counts of ogbn-mag.
SHAPES = {
    "mag": (
        {"paper": 736_389, "author": 1_134_649, "institution": 8_740, "field": 59_965},
        {
            ("author", "writes", "paper"): 7_145_660,
            ("author", "at", "institution"): 1_043_998,
            ("paper", "cites", "paper"): 5_416_271,
            ("paper", "about", "field"): 7_505_078,
        },
        128,
        349,
    ),
    "relations": (
        _SMALL,
        {(src, "to", dst): 8_000 for src in _SMALL for dst in _SMALL if src < dst},
        64,
        5,
    ),
}
TIME_SPAN = 1_000_000


def write(graph: Graph, folder: Path) -> None:
    """Saves each edge type twice: in random order, and sorted by destination and time for PyG.

    Both ends of an edge are drawn by Pareto weights, and its time uniformly. `types.json` lists the
    node types with their sizes, and the edge types, whose files are named by their numbers.
    """
    nodes, edges, features, classes = SHAPES[graph.shape]
    rng = np.random.default_rng(0)
    counts = {kind: max(20, round(count * graph.scale)) for kind, count in nodes.items()}
    labelled = next(iter(counts.values()))
    edge_types: list[tuple[str, str, str]] = []
    with atomic_path(folder) as new:
        new.mkdir()
        for kind, count in counts.items():
            np.save(new / f"x_{kind}", rng.standard_normal((count, features), np.float32))
        np.save(new / "y", rng.integers(classes, size=labelled))
        np.save(new / "seeds", rng.permutation(labelled))
        np.save(new / "seed_time", rng.integers(TIME_SPAN // 2, TIME_SPAN, size=labelled))
        for (src, name, dst), count in edges.items():
            count = round(count * graph.scale)
            ends = np.stack([_draw(rng, counts[src], count), _draw(rng, counts[dst], count)])
            time = rng.integers(TIME_SPAN, size=count)
            for edge_type, pairs in (
                ((src, name, dst), ends),
                ((dst, f"rev_{name}", src), ends[::-1]),
            ):
                order, number = np.argsort(pairs[1] * TIME_SPAN + time), len(edge_types)
                for array, value in ("edge_index", pairs), ("time", time):
                    np.save(new / f"{array}_{number}", np.ascontiguousarray(value))
                    np.save(new / f"sorted_{array}_{number}", value.take(order, -1))
                edge_types.append(edge_type)
        (new / "types.json").write_text(json.dumps({"nodes": counts, "edges": edge_types}))


def _draw(rng: np.random.Generator, num_nodes: int, count: int) -> np.ndarray:
    weight = 1 + rng.pareto(2.0, num_nodes)
    ids = np.repeat(np.arange(num_nodes), rng.multinomial(count, weight / weight.sum()))
    return rng.permutation(ids)
