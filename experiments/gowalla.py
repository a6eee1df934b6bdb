"""Recommends places to Gowalla's users from id embeddings and three hops over all neighbours."""

from pyg_sage.datasets import gowalla
from pyg_sage.experiment import Experiment, Flags, Source, predict_links
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(-1, -1, -1),
        hidden=256,
        id_embeddings=True,
        id_dropout=0.2,
        project=False,
        degree_norm=True,
        aggr="sum",
        act="none",
        dropout=0.0,
        loss="multinomial",
        popularity=True,
        user_power=0.5,
        temperature=0.11,
        negatives=1024,
        exclude="none",
        batch_size=1_000_000,
        epochs=60,
        eval_every=20,
        lr=0.1,
        schedule="cosine",
    ),
}


def source(flags: Flags) -> Source:
    split = "LightGCN's, with a tenth of each user's training places to validate"
    return Source("Gowalla", split, lambda seed: gowalla(seed, flags.root), refit=True)


EXPERIMENT = Experiment(RECIPES, source, predict_links)

if __name__ == "__main__":
    EXPERIMENT.main()
