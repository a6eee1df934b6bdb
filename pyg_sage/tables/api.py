"""The operations, whose signatures and docstrings are also the command's flags and help."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import cleandoc
from typing import TYPE_CHECKING, Any

from pyg_sage.tables.options import Flags, Run, check_count

if TYPE_CHECKING:  # The work is imported when it is called, so that --help does not wait for torch.
    import pandas as pd
    import pyarrow as pa

    from pyg_sage.files import PathLike
    from pyg_sage.tables.folder import TableModel

    type Source = PathLike | pd.DataFrame | pa.Table

_FILES = """delimiter: What separates the cells, such as :: or tab. By default it is found.
    encoding: The text files' encoding, such as latin-1. By default UTF-8."""
_TABLES = f"""edges: The edge list: CSV, TSV or Parquet. In Python, also a pandas or Arrow table.
    nodes: The node table, in the same formats: a column of ids, and features or a label.
    source_nodes: For two sides, the node table of the sources, such as users.
    target_nodes: For two sides, the node table of the targets, such as items.
    graph: A TOML file that declares several tables, in place of these. In Python, also a dict.
    source: The edges' first ids. By default the model's column, a usual name, or the first.
        Column names match in any letter case, and `column3` is the third.
    target: The edges' second ids. By default the model's column, a usual name, or the next.
    id: The node table's ids. By default the model's column, or the first.
    weight: The edges' weights, none negative. By default the model's column, or no weights.
    time: The rows' times, in each table that has this column. By default the model's, or none.
    node_time: The nodes' times, where that column has another name.
    until: Drop the rows dated after this time, such as 2024-12-31.
    header: Whether the edge list starts with a header, where the file does not tell.
    node_header: The same for the node table.
    {_FILES}
    skip_bad_rows: Skip and count the rows that cannot be used, in place of refusing them.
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
    task: str | None = None,
    metric: str | None = None,
    split: str | None = None,
    two_sided: bool | None = None,
    directed: bool = False,
    features: Sequence[str] | None = None,
    edge_features: Sequence[str] | None = None,
    skip: Sequence[str] | None = None,
    types: Mapping[str, str] | None = None,
    text_model: str | None = None,
    init: TableModel | PathLike | None = None,
    epochs: int | None = None,
    seed: int = 0,
    demo: bool = False,
    source_nodes: Source | None = None,
    target_nodes: Source | None = None,
    graph: PathLike | Mapping[str, Any] | None = None,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    node_time: str | None = None,
    until: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> TableModel:
    """Train a model of the label column or, without one, embeddings from the links.

    Args:
        out: A folder for the model and its plots. In Python, nothing is written without it.
        label: The nodes' or edges' classes or numbers. Its empty cells are the ones to predict.
        task: classification or regression. By default the labels decide.
        metric: What validation goes by, such as accuracy, roc_auc, mae or recall@20.
        split: A column beside the label that says train, validation or test.
        two_sided: Whether sources and targets are two kinds of node, each with ids of its own.
        directed: Pass messages from source to target only.
        features: The node table's columns to use as features. By default all that are usable.
        edge_features: The edge list's columns to use as features. By default none.
        skip: The node table's columns to leave out.
        types: Overrule a column's guessed type: number, boolean, category, date, text, tags or
            vector.
        text_model: A sentence-transformers model that embeds the columns of text.
        init: An earlier model to go on from, in the same embedding space.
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
    flags = Flags.among(locals())
    from pyg_sage.tables import learning

    return learning.train(flags, Run(out, force, device, quiet, epochs, seed), demo, init)


def embed(
    model: TableModel | PathLike,
    edges: Source | None = None,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    only: Sequence[str | int] | None = None,
    table: str | None = None,
    same_ids: bool = False,
    source_nodes: Source | None = None,
    target_nodes: Source | None = None,
    graph: PathLike | Mapping[str, Any] | None = None,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    node_time: str | None = None,
    until: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's embedding.

    Args:
        only: Embed the nodes with these ids only.
        table: Embed this table's nodes only; with two sides, sources or targets.
        {serving}

    Returns:
        One row a node: `id`, `embedding_0`, `embedding_1` and so on, after `table` if the nodes
        are of several. None if `out` is given.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> list(embed(train(edges, epochs=1, quiet=True), edges))[:3]
        ['id', 'embedding_0', 'embedding_1']
    """
    flags, run = Flags.among(locals()), Run(out, force, device, quiet)
    from pyg_sage.tables.serving import Request

    return Request(model, flags, run, same_ids).embed(table, only)


def predict(
    model: TableModel | PathLike,
    edges: Source | None = None,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    only: Sequence[str | int] | None = None,
    rows: Source | None = None,
    probabilities: bool = False,
    same_ids: bool = False,
    source_nodes: Source | None = None,
    target_nodes: Source | None = None,
    graph: PathLike | Mapping[str, Any] | None = None,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    node_time: str | None = None,
    until: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's or edge's likeliest class, or its number.

    Args:
        only: Predict for the nodes with these ids only, or for the edges from them.
        rows: A table of what to predict: ids or pairs of ids, and any times.
        probabilities: Also give every class's probability.
        {serving}

    Returns:
        `id`, or `source` and `target`; any `time`; and then `class` and `probability`, or
        `prediction`. None if `out` is given.

    Example:
        >>> import pandas as pd
        >>> edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
        >>> nodes = pd.DataFrame({"id": range(21), "kind": list("abc") * 7})
        >>> predict(train(edges, nodes, label="kind", epochs=1, quiet=True), edges).shape
        (21, 3)
    """
    flags, run = Flags.among(locals()), Run(out, force, device, quiet)
    from pyg_sage.tables.serving import Request

    return Request(model, flags, run, same_ids).predict(only, probabilities)


def recommend(
    model: TableModel | PathLike,
    edges: Source | None = None,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    top: int = 10,
    only: Sequence[str | int] | None = None,
    similar: bool = False,
    table: str | None = None,
    same_ids: bool = False,
    source_nodes: Source | None = None,
    target_nodes: Source | None = None,
    graph: PathLike | Mapping[str, Any] | None = None,
    source: str | None = None,
    target: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    time: str | None = None,
    node_time: str | None = None,
    until: str | None = None,
    header: bool | None = None,
    node_header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
    device: str = "auto",
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame | None:
    """Give each node's likeliest new links; in a graph of two sides, to the other side.

    Args:
        top: How many links to recommend for each node.
        only: Recommend for the nodes with these ids only.
        similar: Give the most similar nodes of the same table; with two sides, of the targets.
        table: The table whose nodes get the rows; with two sides, sources or targets.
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
    flags, run = Flags.among(locals()), Run(out, force, device, quiet)
    from pyg_sage.tables.serving import Request

    return Request(model, flags, run, same_ids).recommend(top, table, only, similar)


def inspect(
    files: Sequence[PathLike],
    *,
    delimiter: str | None = None,
    encoding: str | None = None,
    skip_bad_rows: bool = False,
) -> str:
    """Propose a declaration of some tables: their keys, links, times and column types.

    Args:
        files: The tables: CSV, TSV or Parquet.
        {files}
        skip_bad_rows: Skip the rows that cannot be read, in place of refusing them.

    Returns:
        TOML to check, to give a target, and to pass to `train` as `graph`.

    Example:
        >>> import pandas as pd
        >>> seen = pd.DataFrame({"userId": [1, 1, 2], "movieId": [1, 2, 1]})
        >>> seen.to_csv("seen.csv", index=False)
        >>> print(inspect(["seen.csv"]).splitlines()[2])
        links = { userId = "user", movieId = "movie" }
    """
    from pyg_sage.tables.declaring.proposal import propose

    return propose(files, delimiter, encoding, skip_bad_rows)


for _operation in (train, embed, predict, recommend, inspect):
    _text = cleandoc(_operation.__doc__ or "").replace("{files}", _FILES)
    _operation.__doc__ = _text.replace("{tables}", _TABLES).replace("{serving}", _SERVING)
