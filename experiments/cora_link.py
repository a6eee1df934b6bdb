"""Predicts Cora's held-out citations from the dot products of embeddings."""

from pyg_sage.experiment import CoraFlags, Experiment, cora_source, edge_split, predict_links
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(10, 10),
        hidden=256,
        act="none",
        dropout=0.0,
        input_dropout=0.6,
        root_scale=0.1,
        self_loops=True,
        epochs=10,
        batch_size=2048,
        lr=0.001,
        averaging=0.9,
        temperature=0.07,
        negatives=128,
        degree_power=0.3,
    ),
    "basic": Settings(
        fanouts=(10, 10),
        hidden=128,
        dropout=0.0,
        input_dropout=0.5,
        epochs=20,
        lr=0.003,
        loss="bce",
        negatives=1,
        shared_negatives=False,
    ),
}
EXPERIMENT = Experiment(
    RECIPES, lambda flags: edge_split(cora_source(flags)), predict_links, CoraFlags()
)

if __name__ == "__main__":
    EXPERIMENT.main()
