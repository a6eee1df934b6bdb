import runpy

import pytest

from pyg_sage.experiment import describe
from pyg_sage.training import Model, Settings
from pyg_sage.training.model.shape import Shape
from tests.commands import ROOT


def recipes(script):
    return runpy.run_path(str(ROOT / "experiments" / f"{script}.py"))["RECIPES"]


@pytest.mark.parametrize("script", ["cora", "citeseer"])
def test_the_default_recipe_is_graphsage(script):
    default = next(iter(recipes(script).values()))
    layers, edges, _ = describe(Model(default, Shape(5, 7))).splitlines()
    assert layers.startswith("Model: 2 WeightedSAGEConv layers")
    assert layers.endswith("mean aggregation, elu activation, L2 normalisation, a linear head")
    assert edges.startswith("Edges: the graph's own, with self-loops, sampled with")


def test_a_linear_model_on_a_diffusion_says_so():
    model = Model(recipes("cora")["diffusion"], Shape(5, 7))
    assert describe(model).splitlines() == [
        "Model: 1 WeightedSAGEConv layer of width 32, sum aggregation, no activation, "
        "no L2 normalisation, a linear head",
        "Edges: the graph's diffusion over 8 hops, sampled with fan-outs [32]",
        "Reads: features, pseudo-labels of unlabelled nodes. "
        "Not: labels as inputs, id embeddings, a positional encoding",
    ]


def test_id_embeddings_without_weights_say_so():
    model = Model(recipes("gowalla")["best"], Shape(0, None, num_nodes=9))
    assert describe(model).splitlines() == [
        "Model: 3 WeightedSAGEConv layers of width 256, no Q and no W, sum aggregation, "
        "no activation, L2 normalisation in the last, the multinomial loss, the dot decoder",
        "Edges: the graph's own, normalised by degree, not sampled",
        "Reads: id embeddings. Not: features, pseudo-labels of unlabelled nodes, "
        "labels as inputs, a positional encoding",
    ]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"label_inputs": True}, "Reads: features, labels as inputs."),
        ({"positions": 4}, "Reads: features, a positional encoding."),
        ({"consistency": 1, "smoothing": 4}, "unlabelled nodes (smoothed over 4 hops)."),
        ({"message_passing": False}, "Edges: none"),
        ({"fanouts": (-1, 3)}, "fan-outs [all, 3]"),
        ({"last_act": False}, "relu activation but for the last"),
    ],
)
def test_a_setting_that_changes_the_method_changes_the_description(changes, words):
    shape = Shape(5, 7, num_nodes=9)
    assert words in describe(Model(Settings(**changes), shape))
    assert words not in describe(Model(Settings(), shape))
