"""Predicts ogbl-citation2's missing citations."""

from pyg_sage.experiment.leaderboard import run_ogb
from pyg_sage.training import Settings

RECIPES = {
    "strong": Settings(
        fanouts=(15, 10, 5),
        hidden=256,
        last_act=False,
        dropout=0.0,
        epochs=150,
        max_steps=1000,
        batch_size=512,
        lr=0.0005,
        averaging=0.99,
        temperature=0.05,
        negatives=512,
        degree_power=0.0,
    ),
}

if __name__ == "__main__":
    run_ogb("ogbl-citation2", RECIPES)
