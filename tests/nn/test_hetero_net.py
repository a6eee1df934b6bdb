import copy
import json
import pickle
import random

import pytest
import torch
import torch_geometric.loader
import torch_geometric.typing
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GraphConv
from torch_geometric.utils import coalesce

from pyg_sage import LinkNeighborLoader, NeighborLoader
from pyg_sage.graph.store import open_store, write_store
from pyg_sage.nn import HeteroSAGENet, SAGENet
from tests.nn.test_conv import assert_same_values_and_gradients
from tests.nn.typed_graphs import (
    CITES,
    EDGE_DIMS,
    EMPTY,
    NODES,
    TAGS,
    WRITES,
    WROTE,
    apply,
    dense_net,
    full_batch,
    typed_graph,
)
from tests.reference import random_graph, shaken

VARIANTS = [
    {},
    {"aggr": "sum", "act": "tanh", "bias": False},
    {"aggr": "sum", "head": False, "last_act": False, "edge_dim": EDGE_DIMS},
    {"norm": "layer", "residual": True, "act": "gelu", "edge_dim": EDGE_DIMS},
    {"q_act": "tanh", "normalize": False, "bias": False, "edge_dim": EDGE_DIMS},
    {"aggr": "max", "q_act": "tanh", "norm": "batch"},
    {"aggr": "min", "edge_dim": EDGE_DIMS},
]
SEEDS = {"paper": [3, 24, 7], "tag": [1]}
WIDTHS = {kind: width for kind, (_, width) in NODES.items()}


def prepare(layers=2, weighted=True, hooked=False, **options):
    data = typed_graph(weighted, "edge_dim" in options)
    net = shaken(HeteroSAGENet(data.metadata(), WIDTHS, 8, layers, 3, **options)).double().eval()
    if hooked:
        net.convs[0][WRITES].register_message_forward_hook(lambda *_: None)
    return net, data


@pytest.fixture(params=["small", "general", "plain"])
def hooked(request, monkeypatch):
    """The three ways in which a layer is computed. A hook selects the last."""
    if request.param == "general":
        monkeypatch.setattr("pyg_sage.nn._fused.layer._MAX_SMALL_VALUES", 0)
    return request.param == "plain"


def with_gradients(net, data, learned=True):
    names = ["x", "edge_attr"] + ["edge_weight"] * learned
    tensors = [value for name in names for value in data.collect(name, True).values()]
    return [*(tensor.requires_grad_() for tensor in tensors), *net.parameters()]


def assert_matches(out, expected, inputs):
    joined = (torch.cat([found[kind] for kind in expected]) for found in (out, expected))
    assert_same_values_and_gradients(*joined, inputs)


@pytest.mark.parametrize("weighted", [False, True, "learned"])
@pytest.mark.parametrize("options", VARIANTS)
def test_values_and_gradients_match_the_dense_formula(options, weighted, hooked):
    net, data = prepare(3, weighted, hooked, **options)
    inputs, expected = with_gradients(net, data, weighted == "learned"), dense_net(net, data)
    assert_matches(apply(net, data), expected, inputs)
    out, expected = apply(net, full_batch(data, SEEDS, 3)), dense_net(net, data)
    assert_matches(out, {kind: x[SEEDS.get(kind, [])] for kind, x in expected.items()}, inputs)


def test_large_blocks_in_float32(monkeypatch, set_threads):
    set_threads(2)
    monkeypatch.setattr("pyg_sage.nn._fused.layer._MAX_SMALL_VALUES", 0)
    monkeypatch.setattr("pyg_sage.kernels.threads._MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr("pyg_sage.kernels.cpu.aggregate._MAX_SCATTERED", 0)
    net, data = prepare(edge_dim=EDGE_DIMS, act="tanh")
    net, data = net.float(), data.apply(lambda t: t.float() if t.is_floating_point() else t)
    inputs, expected = with_gradients(net, data), dense_net(net, data)["paper"][SEEDS["paper"]]
    out = apply(net, full_batch(data, SEEDS, 2))["paper"]
    assert_same_values_and_gradients(out, expected, inputs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", VARIANTS[:3])
def test_second_derivatives(options, hooked):
    net, data = prepare(weighted=False, hooked=hooked, **options)
    inputs, results = with_gradients(net, data), []
    for out in apply(net, data), dense_net(net, data):
        options = {"create_graph": True, "materialize_grads": True}
        first = torch.autograd.grad(out["paper"].square().sum(), inputs, **options)
        results.append(torch.autograd.grad(sum(g.square().sum() for g in first), inputs, **options))
    assert_close(*results)


@pytest.mark.parametrize("learned", ["paper", "author", "tag"])
def test_the_features_of_one_type_alone_may_be_learned(learned, hooked):
    net, data = prepare(1, hooked=hooked)
    inputs = [data[learned].x.requires_grad_()]
    assert_matches(apply(net, data), dense_net(net, data), inputs)


@pytest.mark.parametrize("weighted", [False, True, "learned"])
@pytest.mark.parametrize("count", [10, 60])
def test_two_relations_may_have_the_same_ends(count, weighted, hooked):
    data = typed_graph()
    for kind in ("paper", "quotes", "paper"), ("author", "reviews", "paper"):
        data[kind].edge_index = torch.randint(18, (2, count))
        data[kind].edge_weight = torch.randn(count).double() if weighted else None
    net = shaken(HeteroSAGENet(data.metadata(), WIDTHS, 8, 2, 3)).double()
    if hooked:
        net.convs[0][WRITES].register_message_forward_hook(lambda *_: None)
    inputs = with_gradients(net, data, weighted == "learned")
    assert_matches(apply(net, data), dense_net(net, data), inputs)


def test_one_relation_gives_sagenet():
    x, edge_index, weight = random_graph()
    single = shaken(SAGENet(6, 8, 2, 3, norm="layer", residual=True))
    net = HeteroSAGENet((["paper"], [CITES]), 6, 8, 2, 3, norm="layer", residual=True)
    net.head["paper"] = single.head
    for i, conv in enumerate(single.convs):
        net.convs[i][CITES].Q, net.convs[i][CITES].W = conv.Q, conv.W
        net.updates[i]["paper"].bias, net.norms[i]["paper"] = conv.bias, single.norms[i]
    out = net({"paper": x}, {CITES: edge_index}, {CITES: weight})
    assert_close(out, {"paper": single(x, edge_index, weight)})


def test_only_what_reaches_the_seeds_is_computed():
    net, data = prepare()
    batch, seen = full_batch(data, {"author": [2, 5]}, 3), []
    for norms in net.norms:
        for norm in norms.values():
            norm.register_forward_hook(lambda norm, inputs, out: seen.append(len(out)))
    apply(net, batch)
    assert seen == [batch["paper"].num_sampled_nodes[1], 2, 2]
    seen.clear()
    assert list(apply(net, data, node_types=["author"])) == ["author"]
    assert seen == [25, 18, 18]
    seen.clear()
    net.inference(data, None, node_types="author")
    assert seen == [25, 18, 18]


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_without_projections_only_the_seeds_rows_are_computed(aggr, hooked):
    data, seen = typed_graph(weighted=True), []
    for store in data.node_stores:
        store.x = torch.randn(store.num_nodes, 8, dtype=torch.float64)
    options = {"aggr": aggr, "act": "tanh", "project": False, "root_scale": 0.7}
    net = shaken(HeteroSAGENet(data.metadata(), 8, 8, 2, 3, **options)).double()
    twin = HeteroSAGENet(data.metadata(), 8, 8, 2, 3, aggr=aggr, act="tanh").double()
    twin.updates, twin.head = net.updates, net.head
    for light, conv in zip(
        *([*n.convs[0].values(), *n.convs[1].values()] for n in (net, twin)), strict=True
    ):
        conv.Q.weight.data = torch.eye(8).double()
        conv.W.weight.data = torch.cat([conv.Q.weight, light.W.weight * conv.Q.weight], 1).detach()
    if hooked:
        net.convs[0][WRITES].register_message_forward_hook(lambda *_: None)
    inputs = [*map(torch.Tensor.requires_grad_, [*data.x_dict.values(), data[WRITES].edge_weight])]
    assert_close(net.inference(data, data.edge_weight_dict, chunk_size=4), dense_net(twin, data))
    net.norms[0]["paper"].register_forward_hook(lambda norm, inputs, out: seen.append(len(out)))
    batch, expected = full_batch(data, SEEDS, 2), dense_net(twin, data)
    assert_matches(apply(net, batch), {k: expected[k][ids] for k, ids in SEEDS.items()}, inputs)
    assert seen == [sum(batch["paper"].num_sampled_nodes[: 3 if hooked else 2])]


def test_stale_counts_and_shuffled_edges_give_the_right_result():
    net, data = prepare(weighted=False)
    batch = full_batch(data, SEEDS, 2)
    extra = torch.tensor([[len(batch["paper"].x) - 1], [0]])
    batch[CITES].edge_index = torch.cat([batch[CITES].edge_index, extra], 1).flip(1)
    assert_close(apply(net, batch)["paper"], dense_net(net, batch)["paper"][:3])


def test_batch_norm_sees_the_same_rows_on_both_paths():
    net, data = prepare(3, norm="batch", act="tanh")
    batch, twin = full_batch(data, SEEDS, 3), copy.deepcopy(net)
    twin.updates[1]["author"].register_forward_hook(lambda *_: None)
    assert_close(apply(net.train(), batch), apply(twin.train(), batch))
    assert_close(net.state_dict(), twin.state_dict())
    assert net.norms[0]["author"].running_mean.any()


@pytest.mark.parametrize("options", [{"dropout": 0.5}, {"input_dropout": 0.5}])
def test_dropout_follows_the_mode(hooked, options):
    net, data = prepare(hooked=hooked, **options)
    assert_close(apply(net, data), dense_net(net, data))
    first, second = apply(net.train(), data), apply(net, data)
    assert not any(torch.equal(first[kind], second[kind]) for kind in ("paper", "tag"))


@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("chunk_size", [4, None])
@pytest.mark.parametrize("options", VARIANTS)
def test_inference_is_exact(options, chunk_size, hooked):
    net, data = prepare(hooked=hooked, dropout=0.5, **options)
    apply(net.train(), data)
    out = net.inference(data, chunk_size=chunk_size)
    assert net.training and not out["paper"].requires_grad
    assert_close(out, dense_net(net.eval(), data))
    out = net.inference(data, embeddings=True, node_types=["author"])
    assert_close(out, {"author": dense_net(net, data, True)["author"]})


def test_inference_uses_each_relations_weights_as_training_did():
    net, data = prepare()
    with pytest.raises(ValueError, match=r"writes.*not known"):
        net.inference(data)
    weights = {WROTE: data[WROTE].edge_weight}
    expected = net.train()(data.x_dict, data.edge_index_dict, weights)
    loaded = prepare()[0]
    loaded.load_state_dict(net.state_dict())
    assert_close(loaded.inference(data), expected)
    del data[WROTE].edge_weight
    assert_close(loaded.inference(data, weights), expected)
    with pytest.raises(ValueError, match=r"rev_writes.*trained with edge weights"):
        loaded.inference(data)


def test_processes_split_an_inference():
    class Half:
        def rows(self, num_rows):
            return slice(num_rows // 2, num_rows)

        def exchange(self, out):
            out[: len(out) // 2] = 7

    net, data = prepare(1, weighted=False)
    out = net.inference(data, partition=Half())["paper"]
    assert (out[:12] == 7).all()
    assert_close(out[12:], dense_net(net, data)["paper"][12:])


@pytest.mark.parametrize("sparse", [["paper"], ["tag", "author"], list(NODES)])
def test_sparse_features_and_matrices(sparse, hooked):
    net, data = prepare(weighted=False, hooked=hooked)
    for kind in sparse:
        data[kind].x = data[kind].x.relu().to_sparse_csr()
    data[WRITES].edge_index, weight = coalesce(data[WRITES].edge_index, torch.rand(40).double())
    data[WRITES].edge_weight = weight
    expected, pairs = dense_net(net, data), data[WRITES].pop("edge_index")
    del data[WRITES].edge_weight
    data[WRITES].adj_t = torch.sparse_coo_tensor(pairs.flip(0), weight, (25, 18)).to_sparse_csr()
    out = net(data.x_dict, data.edge_index_dict | data.adj_t_dict)
    assert_matches(out, expected, list(net.parameters()))
    assert_close(net.inference(data, chunk_size=7), expected)


def test_a_relation_that_is_left_out_is_empty_and_a_type_may_have_no_nodes(hooked):
    net, data = prepare(weighted=False, hooked=hooked, edge_dim=EDGE_DIMS)
    data["tag"].x = data["tag"].x[:0]
    data[TAGS].edge_index, data[TAGS].edge_attr = data[EMPTY].edge_index, torch.ones(0, 1)
    expected = dense_net(net, data)
    del data[TAGS], data[EMPTY]
    assert_close(apply(net, data), expected)
    assert_close(net.inference(data), expected)


def test_sequences_are_padded_alike_on_every_path(hooked):
    net, data = prepare(weighted=False, aggr="lstm")
    batch = full_batch(data, SEEDS, 2)
    for graph in data, batch:
        graph[EMPTY].edge_index = torch.tensor([[0], [1]])
    expected, seeds = apply(net, data), net(batch.x_dict, batch.edge_index_dict)["paper"][:3]
    if hooked:
        net.convs[0][WRITES].register_forward_hook(lambda *_: None)
    assert_close(net.inference(data, chunk_size=4), expected)
    assert_close(apply(net, batch)["paper"], seeds)


def test_the_first_call_shapes_every_lazy_weight():
    data = typed_graph(featured=True, dtype=torch.float32)
    metadata = json.loads(json.dumps(data.metadata()))
    net, fresh, served = (
        HeteroSAGENet(metadata, -1, 8, 2, 3, edge_dim=dict.fromkeys(EDGE_DIMS, -1)) for _ in "abc"
    )
    apply(net, full_batch(data, {"island": [0]}, 2))
    assert not any(map(torch.nn.parameter.is_lazy, net.parameters()))
    fresh.load_state_dict(net.state_dict())
    for twin in fresh, copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert_close(apply(twin, data), apply(net, data))
    assert_close(served.inference(data), apply(served, data))


def test_reset_parameters_reaches_every_weight():
    net = prepare(norm="layer", edge_dim=EDGE_DIMS, act="prelu")[0]
    for parameter in net.parameters():
        parameter.data.fill_(9)
    net.reset_parameters()
    assert all((parameter != 9).all() for parameter in net.parameters())


@pytest.mark.parametrize(
    "part",
    [
        lambda net: net.convs[0][WRITES],
        lambda net: net.convs[0][TAGS].E,
        lambda net: net.updates[0]["author"],
        lambda net: net.updates[0]["tag"].root,
        lambda net: net.norms[0]["tag"],
        lambda net: net.dropout,
    ],
)
def test_a_hook_takes_part(part):
    net, data = prepare(weighted=False, edge_dim=EDGE_DIMS)
    before = apply(net, data)["paper"]
    part(net).register_forward_hook(lambda module, inputs, out: out.square())
    after = apply(net, data)["paper"]
    assert not torch.allclose(before, after)
    assert_close(net.inference(data, chunk_size=7)["paper"], after)


def test_a_relation_may_get_a_layer_of_pygs():
    data = typed_graph(dtype=torch.float32)
    net = HeteroSAGENet(data.metadata(), -1, 8, 1, act=None, normalize=False)
    net.convs[0][WROTE] = GraphConv((6, 4), 8)
    expected = sum(
        net.convs[0][kind]((data[kind[0]].x, data["author"].x), data[kind].edge_index)
        for kind in (WROTE, EMPTY)
    )
    assert_close(apply(net, data)["author"], expected)


def test_compile_has_no_graph_break():
    net, data = prepare(1, edge_dim=EDGE_DIMS)
    batch = full_batch(data, SEEDS, 1)
    torch._dynamo.reset()
    out = apply(torch.compile(net, fullgraph=True, backend="eager"), batch)
    assert_close(out, apply(net, batch))


def test_the_explainer_reaches_the_edges():
    class Papers(torch.nn.Module):
        def __init__(self, net):
            super().__init__()
            self.net = net

        def forward(self, x_dict, edge_index_dict):
            return self.net(x_dict, edge_index_dict)["paper"]

    data = typed_graph(dtype=torch.float32).edge_type_subgraph([WRITES, WROTE])
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    model = Papers(HeteroSAGENet(data.metadata(), -1, 8, 2, 3))
    explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, edge_mask_type="object")
    found = explainer(data.x_dict, data.edge_index_dict)
    assert all(mask.any() for mask in found.edge_mask_dict.values())


def test_autocast_and_16_bit_features():
    net, data = prepare(act="tanh", edge_dim=EDGE_DIMS)
    data["paper"].x = data["paper"].x.half()
    expected = dense_net(net, data)["paper"].float()
    net, data = net.float(), data.apply(lambda t: t.float() if t.dtype == torch.float64 else t)
    assert_close(apply(net, data)["paper"], expected)
    with torch.autocast("cpu", torch.bfloat16):
        out = apply(net, data)["paper"].float()
    out.sum().backward()
    assert_close(out, expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("options", VARIANTS[:3])
def test_batches_of_the_loader(options):
    net, data = prepare(**options)
    expected = dense_net(net, data)["paper"]
    for batch in NeighborLoader(data, [-1, -1], input_nodes="paper", batch_size=9, shuffle=True):
        assert_close(apply(net, batch)["paper"], expected[batch["paper"].input_id])


def test_a_batch_of_links_has_seeds_of_two_types():
    net, data = prepare()
    pairs, expected = torch.tensor([[1, 5, 5], [2, 0, 9]]), dense_net(net, data)
    loader = LinkNeighborLoader(data, [-1, -1], (WRITES, pairs), batch_size=3, exclude=None)
    batch = next(iter(loader))
    out = apply(net, batch)
    for kind, ids, rows in zip(WRITES[::2], pairs, batch[WRITES].edge_label_index, strict=True):
        assert_close(out[kind][rows], expected[kind][ids])


@pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="needs pyg-lib")
@pytest.mark.parametrize("disjoint", [False, True])
def test_batches_of_a_stock_loader(disjoint):
    net, data = prepare(edge_dim=EDGE_DIMS)
    options = {"input_nodes": "paper", "batch_size": 9, "disjoint": disjoint}
    batch = next(iter(torch_geometric.loader.NeighborLoader(data, [-1, -1], **options)))
    assert_close(apply(net, batch)["paper"], dense_net(net, data)["paper"][:9])


def test_inference_on_a_store(tmp_path):
    net, data = prepare(edge_dim=EDGE_DIMS)
    expected = apply(net.train(), data)
    write_store(data, tmp_path / "graph")
    assert_close(net.inference(open_store(tmp_path / "graph"), chunk_size=7), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metadata": HeteroData()}, r"data.metadata\(\)"),
        ({"metadata": (["paper"], [WRITES])}, r"with ends in \['paper'\]"),
        ({"metadata": (["paper"], [CITES, CITES])}, "twice"),
        ({"in_channels": {"paper": 6}}, "width or -1 for 'author'"),
        ({"in_channels": WIDTHS | {"venue": 3}}, "in_channels has 'venue'"),
        ({"edge_dim": {"writes": 3}}, "edge_dim has 'writes'"),
        ({"num_layers": 0}, "num_layers"),
    ],
)
def test_bad_arguments(change, message):
    arguments = {"metadata": typed_graph().metadata(), "in_channels": -1, "num_layers": 2}
    with pytest.raises(ValueError, match=message):
        HeteroSAGENet(hidden_channels=8, **arguments | change)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net, x, e: net(x["paper"], e), "x_dict must be a dict by type, not Tensor"),
        (lambda net, x, e: net({"paper": x["paper"]}, e), "'author' matrix"),
        (lambda net, x, e: net(x | {"island": x["paper"]}, e), "'island', x has 6 columns"),
        (lambda net, x, e: net(x | {"author": torch.ones(18, 5).double()}, e), "writes.*5 columns"),
        (lambda net, x, e: net(x | {"author": x["author"].float()}, e), "float32"),
        (lambda net, x, e: net(x | {"island": x["island"].float()}, e), "'island'.*float32"),
        (lambda net, x, e: net(x, e | {WRITES: e[WRITES] + 20}), "writes.*node id"),
        (lambda net, x, e: net(x, e | {("a", "to", "b"): e[CITES]}), r"has \('a', 'to', 'b'\)"),
        (lambda net, x, e: net(x, e, {CITES: torch.ones(3)}), "cites.*30 edges"),
        (lambda net, x, e: net(x, e, edge_attr={CITES: torch.ones(30)}), "cites.*edge_dim"),
        (lambda net, x, e: net(x, e, None, {"paper": [3, 22]}), "2 layers.*1 fan-outs"),
        (lambda net, x, e: net(x, e, None, None, {CITES: [30]}), "needs num_sampled_nodes"),
        (lambda net, x, e: net(x, e, node_types=["venue"]), "node_types has 'venue'"),
        (lambda net, x, e: net.inference(Data()), "HeteroData, not Data"),
        (lambda net, x, e: net.inference(HeteroData()), "'paper', inference needs data.x"),
        (lambda net, x, e: net.inference(typed_graph(), torch.ones(3)), "dict by type"),
    ],
)
def test_a_mistaken_input_is_named(call, message):
    net, data = prepare()
    with pytest.raises(ValueError, match=message):
        call(net, data.x_dict, data.edge_index_dict)


@pytest.mark.parametrize("seed", range(20))
def test_random_schemas(seed, hooked):
    rng, data = random.Random(seed), HeteroData()
    for kind in "abcd":
        data[kind].x = torch.randn(rng.choice([0, 1, 9, 9]), rng.choice([1, 5, 60])).double()
    for name in "pqrst":
        src, dst = rng.choices("abcd", k=2)
        sizes = data[src].num_nodes, data[dst].num_nodes
        count = rng.choice([0, 2, 20]) if all(sizes) else 0
        data[src, name, dst].edge_index = torch.stack(
            [torch.randint(n or 1, (count,)) for n in sizes]
        )
        data[src, name, dst].edge_attr = torch.randn(count, 2).double() if seed % 2 else None
    options = {"aggr": rng.choice(["mean", "mean", "sum", "max", "min"]), "residual": True}
    net = HeteroSAGENet(data.metadata(), -1, 4, 3, 2, edge_dim=2 if seed % 2 else None, **options)
    if hooked:
        net.convs[2][data.edge_types[0]].register_forward_hook(lambda *_: None)
    kind = data.edge_types[0][2]
    out = shaken(net).double().inference(data, node_types=[kind], chunk_size=4)
    expected = {kind: dense_net(net, data)[kind]}
    assert_close(out, expected)
    assert_close(apply(net, data, node_types=[kind]), expected)
    seeds = [0] if data[kind].num_nodes else []
    assert_close(apply(net, full_batch(data, {kind: seeds}, 3))[kind], expected[kind][seeds])


@pytest.mark.parametrize("name", ["training", "type", "items", "a.b", "", "_modules"])
def test_a_node_type_may_have_any_name(name):
    x, edges, outputs = torch.randn(3, 4), torch.tensor([[0, 1], [1, 2]]), []
    for kind in name, "plain":
        torch.manual_seed(0)
        net = HeteroSAGENet(([kind], [(kind, "to", kind)]), 4, 8, 2, 3).eval()
        outputs.append(net({kind: x}, {(kind, "to", kind): edges})[kind])
    torch.testing.assert_close(*outputs)
