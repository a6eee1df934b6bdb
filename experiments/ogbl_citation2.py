"""Predicts ogbl-citation2's missing citations."""

from pyg_sage.experiment import ogb_experiment
from pyg_sage.training import Settings

RECIPES = {
    "strong": Settings(
        fanouts=(15, 10, 5),
        hidden=256,
        last_act=False,
        dropout=0.0,
        epochs=150,
        eval_every=10,
        max_steps=1000,
        batch_size=512,
        lr=0.0005,
        averaging=0.99,
        temperature=0.05,
        negatives=512,
        degree_power=0.0,
    ),
}
EXPERIMENT = ogb_experiment("ogbl-citation2", RECIPES)

if __name__ == "__main__":
    EXPERIMENT.main()
