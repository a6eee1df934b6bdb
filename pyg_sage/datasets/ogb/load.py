"""Opens an OGB dataset, or its synthetic stand-in, from a store that is made on first use."""

import sys
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from torch_geometric.data import Data

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.datasets.ogb.folders import DATASETS, Dataset, fetch, is_absent
from pyg_sage.datasets.ogb.read import read_links, read_nodes
from pyg_sage.datasets.ogb.synthetic import synthetic_links
from pyg_sage.datasets.synthetic import check_scale, synthetic_graph
from pyg_sage.files import PathLike, data_root
from pyg_sage.graph import CompressedData
from pyg_sage.graph.store import open_store, write_store

# Part of each store's name. Raise them when conversion or generation changes.
_REVISION, _SYNTHETIC_REVISION = 1, 2
_FIELDS = ("pos", "neg", "neg_dst")


def ogb_nodes(
    name: str,
    root: PathLike | None = None,
    synthetic: bool = False,
    scale: float = 1.0,
    half: bool = False,
) -> CompressedData:
    """Loads "ogbn-arxiv" or "ogbn-products", with edges both ways and the official split.

    ogb's own folder under `root` is downloaded if absent, and never changed. It is converted into
    a store under `root/stores` once, and again if its files change. It may then be removed.

    Args:
        name: The dataset.
        root: The folder of datasets; `$PYG_SAGE_DATA` by default, else the user's cache folder.
        synthetic: Whether to use a seeded random graph of the dataset's size in its place.
        scale: Multiplies a synthetic graph's size.
        half: Whether `x` is stored and returned as float16.

    Returns:
        A graph with `x`, `y` (int64, [N]), `num_classes`, `train_mask`, `val_mask` and `test_mask`.

    Example:
        >>> ogb_nodes("ogbn-products", "data", synthetic=True, scale=1e-4).num_classes
        47
    """
    data = _open(name, "ogbn-", data_root(root), synthetic, scale, half)
    data.num_classes = DATASETS[name].classes  # Some occur in the test set alone.
    return data


def ogb_links(
    name: str,
    root: PathLike | None = None,
    synthetic: bool = False,
    scale: float = 1.0,
    half: bool = False,
) -> LinkData:
    """Loads "ogbl-ddi", "ogbl-collab" or "ogbl-citation2". The arguments are `ogb_nodes`'s.

    `data` holds the training edges both ways, and `train` lists each once, as the dataset does.
    collab has a float32 `edge_weight`, a parallel edge for each year that a pair worked together,
    and shared negatives in `neg`. citation2 has 1,000 destinations a positive in `neg_dst`.
    ddi has shared negatives, no features, and no synthetic stand-in.

    Example:
        >>> ogb_links("ogbl-collab", "data", synthetic=True, scale=1e-3).valid.neg.shape
        torch.Size([2, 1000])
    """
    data = _open(name, "ogbl-", data_root(root), synthetic, scale, half)
    valid, test = (
        Pairs(*(data.pop(f"{part}_{field}", None) for field in _FIELDS))
        for part in ("valid", "test")
    )
    return LinkData(data, valid, test, data.pop("train_pos"))


def _open(
    name: str, prefix: str, root: Path, synthetic: bool, scale: float, half: bool
) -> CompressedData:
    names = [known for known in DATASETS if known.startswith(prefix)]
    if name not in names:
        raise ValueError(f"unknown dataset {name!r}: choose from {', '.join(names)}")
    check_scale(scale)
    if scale != 1 and not synthetic:
        raise ValueError(f"only a synthetic graph can be scaled, but scale is {scale}")
    if not DATASETS[name].features and (synthetic or half):
        raise ValueError(f"{name} has neither a synthetic stand-in nor features to keep in 16 bits")
    variant = f"-synthetic-{float(scale)}" * synthetic + "-half" * half
    store = root / "stores" / f"{name}{variant}-r{_SYNTHETIC_REVISION if synthetic else _REVISION}"
    dataset = DATASETS[name]
    folder = dataset.folder(root)

    def origin() -> list[list[int]] | None:
        """The sizes and dates of ogb's files, where the store must follow any."""
        if synthetic or is_absent(folder):
            return None
        files = [(folder / file).stat() for file in dataset.files(folder)]
        return [[file.st_size, file.st_mtime_ns] for file in files]

    def current() -> CompressedData | None:
        wanted = origin()
        try:
            data = open_store(store)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ValueError(f"{error}. Remove it to have it made again.") from error
        return data if wanted in (data.pop("origin", None), None) else None

    # A read-only root cannot be locked. Any error comes again below, where no writer can cause it.
    with suppress(FileNotFoundError, ValueError):
        if (data := current()) is not None:
            return data
    store.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(store.parent / f"{dataset.name}.lock"):
        if (data := current()) is not None:
            return data
        if not synthetic and is_absent(folder):
            fetch(dataset, root)
        print(f"Making the store {store}; later runs reuse it", file=sys.stderr)
        dates = {"origin": origin()}
        write_store(_build(dataset, folder, synthetic, scale).update(dates), store, half)
        data = open_store(store)
        data.pop("origin", None)
        return data


def _build(dataset: Dataset, folder: Path, synthetic: bool, scale: float) -> Data:
    """What the store holds: the graph and, as its attributes, any pairs."""
    short_name = dataset.name.partition("-")[2]
    if not dataset.links:
        return synthetic_graph(short_name, scale) if synthetic else read_nodes(dataset, folder)
    links = synthetic_links(short_name, scale) if synthetic else read_links(dataset, folder)
    data = links.data
    data.train_pos = links.train
    for part, pairs in ("valid", links.valid), ("test", links.test):
        data.update({f"{part}_{field}": getattr(pairs, field) for field in _FIELDS})
    return data
