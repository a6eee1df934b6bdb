"""Predicts ogbl-collab's collaborations; a pair's papers weigh its messages."""

from pyg_sage.experiment import ogb_experiment
from pyg_sage.training import Settings

RECIPES = {
    "strong": Settings(
        fanouts=(15, 10, 5),
        hidden=256,
        last_act=False,
        dropout=0.0,
        edge_weight="messages",
        epochs=100,
        patience=20,
        batch_size=16384,
        lr=0.001,
        averaging=0.99,
        temperature=0.05,
        negatives=1024,
        degree_power=0.0,
        exclude="none",  # Pairs recur. Hiding all their years would leave no repeat to learn from.
    ),
}
EXPERIMENT = ogb_experiment("ogbl-collab", RECIPES)

if __name__ == "__main__":
    EXPERIMENT.main()
