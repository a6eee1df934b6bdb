"""Classifies CiteSeer's papers on Planetoid's public split."""

from pyg_sage.experiment import Experiment, planetoid_source
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(5, 5),
        hidden=32,
        act="elu",
        dropout=0.0,
        input_dropout=0.5,
        root_scale=0.1,
        self_loops=True,
        scaling="rows",
        epochs=300,
        eval_every=6,
        lr=0.01,
        weight_decay=0.01,
        averaging=0.97,
        consistency=0.5,
        confidence=0.5,
        sharpening=0.3,
        smoothing=10,
    ),
    "diffusion": Settings(
        fanouts=(16,),
        diffusion=8,
        aggr="sum",
        edge_weight="draw",
        hidden=32,
        act="none",
        normalize=False,
        dropout=0.0,
        input_dropout=0.5,
        root_scale=0.0,
        scaling="rows",
        epochs=300,
        eval_every=4,
        weight_decay=4e-3,
        averaging=0.9,
        consistency=1.0,
        unlabelled_batch=768,
        confidence=0.7,
        sharpening=0.3,
    ),
    "basic": Settings(
        fanouts=(5, 1),
        hidden=128,
        head=False,
        self_loops=True,
        root_scale=0.1,
        epochs=200,
        eval_every=2,
        weight_decay=1e-4,
        averaging=0.95,
    ),
}
EXPERIMENT = Experiment(RECIPES, lambda flags: planetoid_source("CiteSeer", flags))

if __name__ == "__main__":
    EXPERIMENT.main()
