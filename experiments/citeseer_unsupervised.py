"""Embeds CiteSeer's papers without labels, and probes the embeddings on the public split."""

from pyg_sage.experiment import Experiment, embed_and_probe, planetoid_source
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(5, 5),
        hidden=128,
        act="none",
        dropout=0.0,
        input_dropout=0.5,
        root_scale=0.1,
        self_loops=True,
        scaling="rows",
        epochs=30,
        eval_every=5,
        batch_size=2048,
        lr=0.005,
        weight_decay=1e-2,
        averaging=0.9,
        temperature=1.0,
        negatives=128,
        degree_power=0.0,
    ),
}
EXPERIMENT = Experiment(RECIPES, lambda flags: planetoid_source("CiteSeer", flags), embed_and_probe)

if __name__ == "__main__":
    EXPERIMENT.main()
