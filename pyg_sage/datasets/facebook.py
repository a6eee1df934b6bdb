"""Facebook pages (Rozemberczki, Allen and Sarkar): mutual likes among pages of four types."""

import json
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_sage.datasets.download import reading
from pyg_sage.datasets.splits import random_split
from pyg_sage.files import PathLike, data_root
from pyg_sage.graph import check_ids

#: The page type that each value of `y` stands for.
CLASS_NAMES = ("company", "government", "politician", "tvshow")
_ADVICE = (
    "From https://github.com/benedekrozemberczki/MUSAE, copy input/edges/facebook_edges.csv there "
    "as edges.csv, input/target/facebook_target.csv as pages.csv and input/features/facebook.json "
    "as words.json."
)


def facebook(seed: int = 0, words: bool = True, root: PathLike | None = None) -> Data:
    """The graph in `root/facebook`, with a stratified 60/20/20 split drawn by the seed.

    With `words`, `x` is a `torch.sparse_csr` matrix that holds 1 for each word of a page's
    description. Without, there is no `x`. If files are missing, the error says where to get them.

    Example:
        >>> data = facebook(words=False)  # doctest: +SKIP
    """
    import pandas as pd

    folder = data_root(root) / "facebook"
    with reading(folder, ["edges.csv", "pages.csv", *["words.json"] * words], _ADVICE):
        types = pd.read_csv(folder / "pages.csv").sort_values("id")["page_type"]
        y = torch.tensor([CLASS_NAMES.index(name) for name in types])
        edges = torch.tensor(pd.read_csv(folder / "edges.csv").to_numpy().T)
        check_ids(edges, len(y), "edges.csv")
        x = _bag_of_words(folder / "words.json", len(y)) if words else None
    data = Data(x=x, edge_index=to_undirected(edges, num_nodes=len(y)), y=y, num_nodes=len(y))
    data.train_mask, data.val_mask, data.test_mask = random_split(y, seed=seed)
    return data


def _bag_of_words(path: Path, num_pages: int) -> Tensor:
    pages = json.loads(path.read_bytes())
    rows = [sorted(set(pages.get(str(page), ()))) for page in range(num_pages)]
    ptr = torch.tensor([0, *map(len, rows)]).cumsum(0)
    word = torch.tensor([word for row in rows for word in row])
    size = num_pages, int(word.max()) + 1
    return torch.sparse_csr_tensor(ptr, word, torch.ones(len(word)), size, check_invariants=True)
