"""Classifies ogbn-arxiv's papers, over citations in both directions."""

from pyg_sage.experiment import ogb_experiment
from pyg_sage.training import Settings

RECIPES = {
    "strong": Settings(
        fanouts=(15, 10, 10),
        hidden=256,
        norm="batch",
        residual=True,
        dropout=0.5,
        input_dropout=0.1,
        epochs=100,
        batch_size=4096,
        lr=0.005,
        schedule="cosine",
        averaging=0.99,
    ),
    "tuned": Settings(
        fanouts=(-1,) * 4,
        partitions=1,
        hidden=256,
        normalize=False,
        norm="batch",
        self_loops=True,
        dropout=0.5,
        input_dropout=0.15,
        epochs=2000,
        lr=0.0005,
        weight_decay=5e-4,
    ),
}
EXPERIMENT = ogb_experiment("ogbn-arxiv", RECIPES)

if __name__ == "__main__":
    EXPERIMENT.main()
