"""Classifies ogbn-products' products, over co-purchases."""

from pyg_sage.experiment import ogb_experiment
from pyg_sage.training import Settings

RECIPES = {
    "light": Settings(fanouts=(15, 10, 5), hidden=256, dropout=0.5, epochs=20, lr=0.003),
    "strong": Settings(
        fanouts=(15, 10, 5, 5),
        hidden=256,
        norm="layer",
        residual=True,
        dropout=0.5,
        epochs=100,
        eval_every=2,
        lr=0.003,
        schedule="cosine",
        averaging=0.995,
    ),
    "tuned": Settings(
        fanouts=(-1,) * 5,
        partitions=10,
        hidden=200,
        normalize=False,
        norm="layer",
        self_loops=True,
        dropout=0.5,
        epochs=1000,
        lr=0.003,
    ),
}
EXPERIMENT = ogb_experiment("ogbn-products", RECIPES)

if __name__ == "__main__":
    EXPERIMENT.main()
