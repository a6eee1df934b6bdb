"""Finds the mines of Minesweeper, a graph whose neighbours tend to differ. Run i uses split i."""

from pyg_sage.datasets import minesweeper
from pyg_sage.experiment import Experiment, Flags, Source
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(-1,) * 6,
        hidden=32,
        norm="batch",
        residual=True,
        dropout=0.1,
        scaling="columns",
        label_inputs=True,
        epochs=60,
        eval_every=5,
        batch_size=625,
        schedule="cosine",
        lr=0.02,
    ),
}


def source(flags: Flags) -> Source:
    split = "the ten fixed ones, in turn"
    return Source(
        "Minesweeper", split, lambda seed: minesweeper(seed % 10, flags.root), metric="roc_auc"
    )


EXPERIMENT = Experiment(RECIPES, source)

if __name__ == "__main__":
    EXPERIMENT.main()
