"""Classifies Facebook pages from their links and the training labels alone, with no features."""

from pyg_sage.datasets import facebook
from pyg_sage.datasets.facebook import CLASS_NAMES
from pyg_sage.experiment import Experiment, Flags, Source
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(15, 10),
        hidden=128,
        norm="batch",
        residual=True,
        dropout=0.3,
        input_dropout=0.1,
        positions=128,
        label_inputs=True,
        epochs=24,
        batch_size=2048,
        schedule="cosine",
        averaging=0.9,
    ),
}


def source(flags: Flags) -> Source:
    split = "60/20/20 by each run's seed"
    return Source("Facebook pages", split, lambda s: facebook(s, False, flags.root), CLASS_NAMES)


EXPERIMENT = Experiment(RECIPES, source)

if __name__ == "__main__":
    EXPERIMENT.main()
