"""Predicts ogbl-ddi's drug interactions from id embeddings and one hop over all neighbours."""

from pyg_sage.experiment import ogb_experiment
from pyg_sage.training import Settings

RECIPES = {
    "strong": Settings(
        fanouts=(-1,),
        hidden=192,
        id_embeddings=True,
        project=False,
        root_scale=3.0,
        degree_norm=True,
        aggr="sum",
        act="none",
        normalize=False,
        dropout=0.0,
        decoder="distmult",
        loss="squared",
        temperature=9.0,
        negatives=4267,
        degree_power=0.0,
        exclude="none",
        batch_size=270_000,
        epochs=48,
        eval_every=4,
        lr=0.02,
        weight_decay=1e-5,
        averaging=0.95,
    ),
}
EXPERIMENT = ogb_experiment("ogbl-ddi", RECIPES)

if __name__ == "__main__":
    EXPERIMENT.main()
