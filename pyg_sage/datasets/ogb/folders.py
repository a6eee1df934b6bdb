"""Finds, checks and downloads a dataset's folder in ogb's own layout.

ogb's dataset classes are not used: they prompt, may remove the folder, and cannot load their own
cache on torch 2.6 and later.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from pyg_sage.datasets.download import UNREADABLE, download, require_files
from pyg_sage.files import atomic_path

URL = "https://snap.stanford.edu/ogb/data"
PARTS = ("train", "valid", "test")


@dataclass(frozen=True)
class Dataset:
    """What ogb's `master.csv` says of a dataset."""

    name: str
    archive: str  #: The name of the zip file, and of the folder in it.
    split: str
    add_inverse_edge: bool  #: Whether the files list each undirected edge once.
    weighted: bool = False
    classes: int | None = None
    features: bool = True

    @property
    def links(self) -> bool:
        return self.name.startswith("ogbl-")

    @property
    def url(self) -> str:
        return f"{URL}/{'link' if self.links else 'node'}proppred/{self.archive}.zip"

    def folder(self, root: Path) -> Path:
        """Where ogb keeps the dataset."""
        plain = self.name.replace("-", "_")
        return root / f"{plain}_pyg" if (root / f"{plain}_pyg").exists() else root / plain

    def files(self, folder: Path) -> list[str]:
        """The files that the dataset is read from. Raises FileNotFoundError if any is missing."""
        tables = ["num-node-list", "num-edge-list", "edge"] + ["node-feat"] * self.features
        tables += ["edge_weight"] * self.weighted + ["node-label"] * (not self.links)
        splits = [f"{part}.pt" if self.links else f"{part}.csv.gz" for part in PARTS]
        if (folder / "split" / self.split / "split_dict.pt").is_file():
            splits = ["split_dict.pt"]
        names = ["RELEASE_v1.txt", *(f"raw/{table}.csv.gz" for table in tables)]
        names += [f"split/{self.split}/{file}" for file in splits]
        advice = (
            f"It is incomplete, or another release of {self.name}. Restore what is missing from "
            f"{self.url}, or move the folder away to have it downloaded again."
        )
        require_files(folder, names, advice)
        return names


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset("ogbn-arxiv", "arxiv", "time", add_inverse_edge=False, classes=40),
        Dataset("ogbn-products", "products", "sales_ranking", add_inverse_edge=True, classes=47),
        Dataset("ogbl-collab", "collab", "time", add_inverse_edge=True, weighted=True),
        Dataset("ogbl-ddi", "ddi", "target", add_inverse_edge=True, features=False),
        Dataset("ogbl-citation2", "citation-v2", "time", add_inverse_edge=False),
    )
}


def is_absent(folder: Path) -> bool:
    """Whether there is no folder, or only the empty ones that a failed download by ogb leaves."""
    return not folder.is_file() and all(
        entry.is_dir() and not entry.is_symlink() for entry in folder.rglob("*")
    )


def fetch(dataset: Dataset, root: Path) -> None:
    """Makes the absent folder from the dataset's zip file in `root`, or else from a download."""
    archive = root / f"{dataset.archive}.zip"
    was_given = archive.is_file()
    try:
        download(dataset.url, archive, _is_whole_zip)
    except OSError as error:
        raise FileNotFoundError(
            f"{root} has neither {dataset.name} nor a whole {archive.name}, and downloading "
            f"failed ({error}). Save {dataset.url} as {archive} and run again."
        ) from error
    with atomic_path(dataset.folder(root)) as folder, ZipFile(archive) as members:
        members.extractall(folder.parent)
        dataset.files(folder.with_name(dataset.archive))
        folder.with_name(dataset.archive).rename(folder)
    if not was_given:
        archive.unlink()


def _is_whole_zip(path: Path) -> bool:
    with suppress(OSError, *UNREADABLE), ZipFile(path) as members:
        return members.testzip() is None
    return False
