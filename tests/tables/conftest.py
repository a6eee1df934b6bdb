import numpy as np
import pandas as pd
import pytest

from pyg_sage import tables

TEAMS = ["=red", "blue $x$", "007"]


@pytest.fixture(scope="session")
def graph():
    """Ninety nodes in three teams, linked mostly within their own; the last nine lack a label."""
    rng = np.random.default_rng(0)
    ids, team = np.array([f"{i:03}" for i in range(90)]), np.arange(90) % 3
    a = np.repeat(np.arange(90), 4)
    b = (a + 3 * rng.integers(1, 30, len(a)) + (rng.random(len(a)) < 0.05)) % 90
    edges = pd.DataFrame({"source": ids[a], "target": ids[b], "w": rng.integers(1, 4, len(a))})
    nodes = pd.DataFrame(
        {
            "id": ids,
            "size": team + rng.normal(0, 0.3, 90),
            "colour": np.array(["x", "y", "z"])[np.where(rng.random(90) < 0.9, team, 0)],
            "name": [f"n{i}" for i in range(90)],
            "team": [TEAMS[k] if i < 81 else None for i, k in enumerate(team)],
        }
    )
    return edges, nodes


@pytest.fixture(scope="session")
def truth():
    return [TEAMS[i % 3] for i in range(90)]


@pytest.fixture(scope="session")
def classifier(graph):
    return tables.train(*graph, label="team", epochs=40, quiet=True)


@pytest.fixture(scope="session")
def bare(graph):
    """Trained on the links alone."""
    return tables.train(graph[0], epochs=3, quiet=True)


@pytest.fixture
def no_plots(monkeypatch):
    def draw(report, held_out, baselines, graph, folder):
        (folder / "curves.png").write_bytes(b"picture")

    monkeypatch.setattr("pyg_sage.tables.pictures.draw", draw)


@pytest.fixture
def save(tmp_path):
    """Writes text or bytes to a file, exactly, and returns its path."""

    def save(content, name="edges.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def links():
    """A graph's edges as sorted pairs of ids."""

    def links(graph):
        ids = graph.ids.to_pylist()
        return sorted((ids[a], ids[b]) for a, b in graph.data.edge_index.t().tolist())

    return links
