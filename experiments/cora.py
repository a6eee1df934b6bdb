"""Classifies Cora's papers from 20 labels a class."""

from pyg_sage.experiment import CoraFlags, Experiment, cora_source
from pyg_sage.training import Settings

RECIPES = {
    "best": Settings(
        fanouts=(5, 5),
        hidden=64,
        act="elu",
        dropout=0.0,
        input_dropout=0.6,
        root_scale=0.1,
        self_loops=True,
        scaling="rows",
        epochs=300,
        eval_every=6,
        lr=0.015,
        weight_decay=0.008,
        averaging=0.97,
        consistency=1.0,
        confidence=0.65,
        sharpening=0.3,
        smoothing=10,
    ),
    "diffusion": Settings(
        fanouts=(32,),
        diffusion=8,
        aggr="sum",
        edge_weight="draw",
        hidden=32,
        act="none",
        normalize=False,
        dropout=0.0,
        input_dropout=0.7,
        root_scale=0.0,
        scaling="rows",
        epochs=300,
        eval_every=6,
        weight_decay=4e-3,
        averaging=0.97,
        consistency=1.0,
        unlabelled_batch=4096,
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
EXPERIMENT = Experiment(RECIPES, cora_source, flags=CoraFlags())

if __name__ == "__main__":
    EXPERIMENT.main()
