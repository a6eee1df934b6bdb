import pytest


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
