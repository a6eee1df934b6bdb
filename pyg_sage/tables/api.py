"""The four operations, whose signatures and docstrings are also the command's flags and help."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from pyg_sage.tables.options import Declaration, Run, check_count

if TYPE_CHECKING:  # The work is imported when it is called, so that --help does not wait for torch.
    import pandas as pd
    import pyarrow as pa

    from pyg_sage.files import PathLike
    from pyg_sage.tables.folder import TableModel

    Source: TypeAlias = PathLike | pd.DataFrame | pa.Table

_TABLES = """edges: The edge list: CSV, TSV or Parquet. In Python, also a pandas or Arrow table.
        nodes: The node table, in the same formats: a column of ids, and features or a label.
        source: The edges' first ids. By default the model's column, a usual name, or the first.
            Column names match in any letter case, and `column3` is the third.
        target: The edges' second ids. By default the model's column, a usual name, or the next.
        id: The node table's ids. By default the model's column, or the first.
        weight: The edges' weights, none negative. By default the model's column, or no weights.
        header: Whether the edge list starts with a header, where the file does not tell.
        node_header: The same for the node table.
        device: cpu, cuda, cuda:1 and so on; auto takes CUDA where there is one.
        force: Replace an output that exists.
        quiet: Show no progress and no notes."""
_SERVING = f"""model: The folder that train wrote. In Python, also what it returned.
        out: The file to write: .parquet, .csv, .tsv, .csv.gz or .tsv.gz.
        same_ids: For a model that knows nodes by their ids: these ids name the same nodes.
        {_TABLES}"""


def train(
    edges: Source | None = None,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    label: str | None = None,
    features: Sequence[str] | None = None,
    directed: bool = False,
    epochs: int | None = None,
    seed: int = 0,
    demo: bool = False,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> TableModel:
    """Train a classifier of the label column or, without one, embeddings from the links.

    Args:
        out: A folder for the model and its plots. In Python, nothing is written without it.
        label: The node table's column of classes. Its empty cells are the ones to predict.
        features: The node table's columns to use as features. By default all that are usable.
        directed: Pass messages from source to target only.
        epochs: The most passes over the data. By default the trainer decides.
        seed: The seed of the split and of training.
        demo: Train on the Cora citation graph that comes with the package.
        {tables}

    Returns:
        The model, which prints as its held-out scores.

    Raises:
        ValueError: With one line that names the cause; a `TableError` if that is in a table.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> nodes = pd.DataFrame({"id": range(21), "kind": list("abc") * 7})
        >>> train(edges, nodes, label="kind", epochs=1, quiet=True).schema.classes
        ['a', 'b', 'c']
    """
    check_count("seed", seed, 0)
    check_count("epochs", 1 if epochs is None else epochs, 1)
    from pyg_sage.tables import learning

    declared = Declaration(
        edges, nodes, source, target, id, weight, header, node_header, label, features, directed
    )
    return learning.train(declared, Run(out, force, device, quiet, epochs, seed), demo)


def embed(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    same_ids: bool = False,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's embedding.

    Args:
        {serving}

    Returns:
        One row a node: `id`, `embedding_0`, `embedding_1` and so on. None if `out` is given.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> list(embed(train(edges, epochs=1, quiet=True), edges))[:3]
        ['id', 'embedding_0', 'embedding_1']
    """
    from pyg_sage.tables.serving import Request

    declared = Declaration(edges, nodes, source, target, id, weight, header, node_header)
    return Request(model, declared, Run(out, force, device, quiet), same_ids).embed()


def predict(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    same_ids: bool = False,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's likeliest class.

    Args:
        {serving}

    Returns:
        One row a node: `id`, `class` and `probability`. None if `out` is given.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> nodes = pd.DataFrame({"id": range(21), "kind": list("abc") * 7})
        >>> predict(train(edges, nodes, label="kind", epochs=1, quiet=True), edges).shape
        (21, 3)
    """
    from pyg_sage.tables.serving import Request

    declared = Declaration(edges, nodes, source, target, id, weight, header, node_header)
    return Request(model, declared, Run(out, force, device, quiet), same_ids).predict()


def recommend(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    top: int = 10,
    only: Sequence[str | int] | None = None,
    same_ids: bool = False,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's likeliest new links; in a graph of two sides, to the other side.

    Args:
        top: How many links to recommend for each node.
        only: Recommend for the nodes with these ids only.
        {serving}

    Returns:
        `top` rows a node: `source`, `target`, `rank` and `score`. None if `out` is given.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> recommend(train(edges, epochs=1, quiet=True), edges, top=3, only=[7])["rank"].tolist()
        [1, 2, 3]
    """
    check_count("top", top, 1)
    from pyg_sage.tables.serving import Request

    declared = Declaration(edges, nodes, source, target, id, weight, header, node_header)
    return Request(model, declared, Run(out, force, device, quiet), same_ids).recommend(top, only)


for _operation in (train, embed, predict, recommend):
    _text = _operation.__doc__ or ""
    _operation.__doc__ = _text.replace("{tables}", _TABLES).replace("{serving}", _SERVING)
