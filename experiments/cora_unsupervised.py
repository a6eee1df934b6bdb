"""Embeds Cora's papers without labels, and probes the embeddings with a logistic regression."""

from pyg_sage.experiment import CoraFlags, Experiment, cora_source, embed_and_probe
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(-1, -1, -1, -1),
        hidden=512,
        project=False,
        root_scale=0.0,
        self_loops=True,
        degree_norm=True,
        aggr="sum",
        act="none",
        dropout=0.0,
        input_dropout=0.5,
        scaling="rows",
        loss="cca",
        edge_dropout=0.4,
        decorrelation=5e-4,
        epochs=30,
        eval_every=30,
        batch_size=4096,
        lr=0.001,
    ),
    "links": Settings(
        fanouts=(5, 5),
        hidden=256,
        act="none",
        dropout=0.0,
        input_dropout=0.5,
        root_scale=0.1,
        self_loops=True,
        scaling="rows",
        epochs=12,
        batch_size=2048,
        lr=0.001,
        weight_decay=1e-3,
        averaging=0.9,
        loss="bce",
        temperature=0.2,
        negatives=128,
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
EXPERIMENT = Experiment(RECIPES, cora_source, embed_and_probe, CoraFlags())

if __name__ == "__main__":
    EXPERIMENT.main()
