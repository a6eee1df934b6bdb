import copy
import io
import pickle

import pytest
import torch
import torch_geometric.loader
import torch_geometric.transforms as T
import torch_geometric.typing
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import to_hetero
from torch_geometric.utils import coalesce

from pyg_sage import NeighborLoader, SAGENet
from tests.reference import dense_conv, random_graph, shaken

VARIANTS = [
    {},
    {"head": False},
    {"aggr": "lstm"},
    {"norm": "layer", "residual": True},
    {"norm": "batch", "aggr": "sum"},
    {"aggr": "max", "q_act": "relu"},
    {"aggr": "std", "act": "gelu", "last_act": False},
]


@pytest.fixture
def data():
    x, edge_index, weight = random_graph(60, 150, 20)
    return Data(x=x, edge_index=edge_index, edge_weight=weight)


def trimmed(net, batch):
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    return net(batch.x, batch.edge_index, batch.get("edge_weight"), *counts)


@pytest.mark.parametrize("layers", [1, 3])
def test_the_network_is_its_layers_in_turn(data, layers):
    net = shaken(SAGENet(20, 8, layers, 3, 0.5, norm="layer", residual=True)).eval()
    h = data.x
    for i, (conv, norm) in enumerate(zip(net.convs, net.norms, strict=True)):
        out = dense_conv(conv, h, data.edge_index, data.edge_weight).float()
        out = (out - out.mean(1, True)) / (out.var(1, False, True) + 1e-5).sqrt() + norm.bias
        h = out + h if i else out
    assert_close(net(data.x, data.edge_index, data.edge_weight), net.head(h))
    assert_close(net.inference(data, data.edge_weight, embeddings=True), h, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("options", [{"out_channels": 5, "head": False}, {"norm": "layer"}])
def test_without_a_head_rows_have_unit_length_even_in_training(data, options):
    out = shaken(SAGENet(20, 8, 2, dropout=0.5, **options))(data.x, data.edge_index)
    assert out.size(1) == options.get("out_channels", 8)
    assert_close(out.norm(dim=1), torch.ones(60))


@pytest.mark.parametrize("options", VARIANTS)
def test_hop_counts_give_the_same_seed_rows_and_gradients(data, options):
    net = shaken(SAGENet(20, 8, 2, 3, **options)).eval()
    batch = next(iter(NeighborLoader(data, [2, 3, 6], batch_size=7)))
    out, whole = trimmed(net, batch), net(batch.x, batch.edge_index, batch.edge_weight)[:7]
    assert_close(out, whole)
    weights = list(net.parameters())
    found, wanted = (torch.autograd.grad(t.square().sum(), weights) for t in (out, whole))
    assert_close(found, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not torch_geometric.typing.WITH_PYG_LIB, reason="needs pyg-lib")
def test_hop_counts_of_a_stock_loader(data):
    net = SAGENet(20, 8, 2, 3)
    batch = next(iter(torch_geometric.loader.NeighborLoader(data, [3, 2], batch_size=7)))
    assert_close(trimmed(net, batch), net(batch.x, batch.edge_index, batch.edge_weight)[:7])


@pytest.mark.parametrize("transform", [T.AddSelfLoops(), T.ToUndirected()])
def test_stale_hop_counts_give_the_right_result(data, transform):
    net = SAGENet(20, 8, 3, 3)
    batch = next(iter(NeighborLoader(data, [2, 2, 2], batch_size=4, transform=transform)))
    assert_close(trimmed(net, batch), net(batch.x, batch.edge_index, batch.edge_weight)[:4])


def test_too_few_fan_outs(data):
    batch = next(iter(NeighborLoader(data, [2, 2], batch_size=4)))
    with pytest.raises(ValueError, match=r"3 layers.*2 fan-outs"):
        trimmed(SAGENet(20, 8, 3), batch)


def test_repeated_seeds_each_get_their_whole_graph_output():
    data = Data(x=torch.randn(3, 4), edge_index=torch.tensor([[2], [1]]))
    net, seeds = shaken(SAGENet(4, 8, 2, 3)), torch.tensor([0, 0, 1, 1])
    batch = next(iter(NeighborLoader(data, [-1, -1], input_nodes=seeds, batch_size=4)))
    assert_close(trimmed(net, batch), net(data.x, data.edge_index)[seeds])


@pytest.mark.parametrize("options", VARIANTS)
@pytest.mark.parametrize("chunk_size", [1, 7, None])
def test_inference_equals_the_whole_graph_forward(data, options, chunk_size):
    net = shaken(SAGENet(20, 8, 3, 3, 0.5, input_dropout=0.5, **options))
    net(data.x, data.edge_index)  # Moves batch norm's running statistics.
    out = net.inference(data, data.edge_weight, chunk_size=chunk_size)
    assert net.training and not out.requires_grad
    assert_close(out, net.eval()(data.x, data.edge_index, data.edge_weight), atol=1e-4, rtol=1e-4)


def test_inference_takes_every_form_of_features_and_edges(data):
    net, x = SAGENet(-1, 32, 2, 3), (data.x > 1).float()
    edge_index, weight = coalesce(data.edge_index, data.edge_weight)
    adj_t = torch.sparse_coo_tensor(edge_index.flip(0), weight, (60, 60)).to_sparse_csr()
    out = net.inference(Data(x=x, adj_t=adj_t))
    assert_close(out, net(x, edge_index, weight))
    for form in (x.half(), x.to_sparse_csr(), x.to_sparse()):
        assert_close(net.inference(Data(x=form, edge_index=edge_index), weight, chunk_size=9), out)
        assert_close(net(form, edge_index, weight), out)


def test_one_output_learns_a_regression(data):
    net, target = SAGENet(20, 32, 2, 1), 3 * data.x[:, :1]
    optimizer = torch.optim.Adam(net.parameters(), 0.03)
    for _ in range(150):
        loss = (net(data.x, data.edge_index) - target).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.05 * target.var()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_layers": 0}, "num_layers"),
        ({"out_channels": 1, "head": False}, "width 1"),
        ({"dropout": 1.5}, "1.5"),
        ({"norm": "graph"}, "'graph'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        SAGENet(**{"in_channels": 4, "hidden_channels": 8, "num_layers": 2} | options)


@pytest.mark.parametrize("kind", ["message_forward", "forward"])
def test_inference_obeys_hooks(data, kind):
    net = SAGENet(20, 8, 2, 3)
    getattr(net.convs[0], f"register_{kind}_hook")(lambda conv, inputs, out: out.square())
    assert_close(net.inference(data, None, chunk_size=7), net(data.x, data.edge_index))


def hooked(net, register="register_message_forward_hook"):
    for conv in net.convs:
        getattr(conv, register)(lambda *_: None)
    return net


def compiled(net):
    torch._dynamo.reset()
    return torch.compile(net, fullgraph=True, backend="eager")


PATHS = {
    "fused": lambda net: net,
    "message hook": hooked,
    "forward hook": lambda net: hooked(net, "register_forward_hook"),
    "script": torch.jit.script,
    "compile": compiled,
}


@pytest.mark.parametrize(
    ("path", "seeds", "transform"),
    [(path, 7, None) for path in PATHS]
    + [(path, 1, T.ToUndirected()) for path in ("fused", "message hook")],
)
def test_batch_norm_sees_the_rows_that_the_seeds_need_on_every_path(data, path, seeds, transform):
    net = shaken(SAGENet(20, 8, 3, 3, norm="batch", residual=True, act="tanh")).double()
    data.x, reference = data.x.double(), copy.deepcopy(net)
    batch = next(iter(NeighborLoader(data, [3, 2, 2], batch_size=seeds, transform=transform)))
    rows, h = [seeds], batch.x
    for _ in range(2):
        sources = [j for j, i in batch.edge_index.t().tolist() if i < rows[0]]
        rows.insert(0, max(rows[0], max(sources) + 1))
    for i, (conv, norm) in enumerate(zip(reference.convs, reference.norms, strict=True)):
        out = dense_conv(conv, h, batch.edge_index, batch.edge_weight)
        mean, variance = out[: rows[i]].mean(0), out[: rows[i]].var(0, False)
        mean, variance = (mean, variance) if rows[i] > 1 else (0, 1)
        out = (out - mean) / (variance + 1e-5) ** 0.5 * norm.weight + norm.bias
        h = out + h if i else out
        norm.running_mean += 0.1 * torch.as_tensor(mean).detach()
    expected = reference.head(h[:seeds])
    twin = PATHS[path](net)
    out = trimmed(twin, batch)
    assert_close(out, expected)
    for found, wanted in zip(twin.norms, reference.norms, strict=True):
        assert_close(found.running_mean, wanted.running_mean)
    assert_close(
        torch.autograd.grad(out.square().sum(), list(twin.parameters())),
        torch.autograd.grad(expected.square().sum(), list(reference.parameters())),
    )


def test_a_compiled_batch_norm_follows_batches_of_changing_sizes(data):
    net = SAGENet(20, 8, 2, 3, norm="batch", act="tanh")
    twin = compiled(copy.deepcopy(net))
    for batch in NeighborLoader(data, [3, 2], input_nodes=torch.arange(24), batch_size=8):
        assert_close(trimmed(twin, batch), trimmed(net, batch), atol=1e-4, rtol=1e-4)


def test_a_hook_sees_the_edges_and_leaves_the_dropout_as_it_was(data):
    net, seen = SAGENet(20, 8, 2, 3, 0.5, input_dropout=0.2), []
    batch = next(iter(NeighborLoader(data, [3, 2], batch_size=7)))
    torch.manual_seed(1)
    expected = trimmed(net, batch)
    net.convs[0].register_forward_hook(lambda _, inputs, out: seen.extend([inputs[1], out]))
    torch.manual_seed(1)
    assert_close(trimmed(net, batch), expected)
    assert seen[0] is batch.edge_index and seen[1].norm(dim=1).max() < 1.001


def test_norms_and_dropout_are_called_when_replaced_or_hooked(data):
    net, calls = SAGENet(20, 8, 1, 3), []
    net.norms[0] = torch.nn.Tanh()
    expected = net.head(dense_conv(net.convs[0], data.x, data.edge_index).float().tanh())
    assert_close(net(data.x, data.edge_index), expected)
    assert_close(net.inference(data), expected)
    net.norms[0] = torch.nn.Identity()
    net.dropout.register_forward_hook(lambda *_: calls.append(1))
    net(data.x, data.edge_index)
    assert calls == [1]


def test_hooked_inference_pads_sequences_as_the_whole_graph_does(data):
    net = shaken(SAGENet(20, 8, 2, 3, aggr="lstm"))
    expected = net(data.x, data.edge_index)
    assert_close(hooked(net).inference(data, chunk_size=7), expected)


@pytest.mark.parametrize("options", [{}, {"norm": "batch", "residual": True, "input_dropout": 0.3}])
def test_to_hetero_follows_the_mode(data, options):
    xs = {"user": data.x, "item": torch.randn(60, 4)}
    edges = {("user", "buys", "item"): data.edge_index, ("item", "of", "user"): data.edge_index}
    model = to_hetero(SAGENet(-1, 8, 2, 3, 0.5, **options), (list(xs), list(edges)))
    assert not torch.equal(model(xs, edges)["item"], model(xs, edges)["item"])
    model.eval()
    h = xs
    for i in range(2):
        new = {}
        for source, relation, target in edges:
            conv = model.convs[i][f"{source}__{relation}__{target}"]
            out = dense_conv(conv, h[source], data.edge_index, x_dst=h[target]).float()
            new[target] = model.norms[i][target](out) + (h[target] if i and options else 0)
        h = new
    assert_close(model(xs, edges)["item"], model.head["item"](h["item"]))
    counts = {"user": [0, 30, 30], "item": [5, 25, 30]}
    seeds = model(xs, edges, num_sampled_nodes_per_hop=counts)["item"]
    assert_close(seeds, model.head["item"](h["item"])[:5])


@pytest.mark.parametrize("path", ["fused", "message hook", "compile"])
@pytest.mark.parametrize("weighted", [False, True])
def test_inference_uses_weights_as_training_did(data, path, weighted):
    net, weight = shaken(SAGENet(20, 8, 2, 3)), data.edge_weight if weighted else None
    expected = PATHS[path](net)(data.x, data.edge_index, weight)
    with torch.no_grad():  # No training.
        net(data.x, data.edge_index, None if weighted else data.edge_weight)
    assert_close(net.inference(data), expected)
    assert_close(copy.deepcopy(net).inference(data), expected)


def test_inference_asks_where_it_cannot_know_the_weights(data):
    net, bare = SAGENet(20, 8, 2, 3), Data(x=data.x, edge_index=data.edge_index)
    unweighted = net.inference(bare)
    assert_close(net.inference(data, None), unweighted)
    with pytest.raises(ValueError, match=r"not known.*edge_weight=None"):
        net.inference(data)
    net(data.x, data.edge_index, data.edge_weight)
    with pytest.raises(ValueError, match="trained with edge weights, but data has no"):
        net.inference(bare)
    net.load_state_dict(SAGENet(20, 8, 2, 3).state_dict())
    with pytest.raises(ValueError, match="not known"):
        net.inference(data)
    for weight in None, data.edge_weight:
        net(data.x, data.edge_index, weight)
    with pytest.raises(ValueError, match="not known"):
        net.inference(data)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_saved_state_dict_says_whether_training_had_weights(data, weighted):
    net, loaded = (torch.nn.ModuleDict({"net": SAGENet(20, 8, 2, 3)}) for _ in range(2))
    weight, file = data.edge_weight if weighted else None, io.BytesIO()
    net.net(data.x, data.edge_index, weight)
    torch.save(net.state_dict(), file)
    loaded = copy.deepcopy(loaded)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(loaded.net.inference(data), net.net(data.x, data.edge_index, weight))


def test_restoring_bare_tensors_does_not_forget_that_training_had_weights(data):
    net = SAGENet(20, 8, 2, 3)
    net(data.x, data.edge_index, data.edge_weight)
    net.load_state_dict({name: value.clone() for name, value in net.state_dict().items()})
    with pytest.raises(ValueError, match="pass the weights"):
        net.inference(Data(x=data.x, edge_index=data.edge_index))


def test_batch_norm_that_alone_is_training_sees_the_same_rows_on_both_paths(data):
    batch = next(iter(NeighborLoader(data, [3, 3], batch_size=6)))
    net = shaken(SAGENet(20, 8, 2, 3, norm="batch")).eval()
    net.norms.train()
    expected = trimmed(net, batch)
    net.convs[0].register_message_forward_hook(lambda *_: None)
    assert_close(trimmed(net, batch), expected, rtol=1e-4, atol=1e-4)


def test_batch_norm_normalises_the_channels_of_stacked_features(data):
    net = shaken(SAGENet(20, data.num_nodes, 2, 3, norm="batch"))  # Either axis would fit.
    out = net(torch.stack([data.x, data.x]), data.edge_index)
    assert_close(out[1], net(data.x, data.edge_index), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net, d: net.inference(NeighborLoader(d, [-1])), "as a Data, not NeighborLoader"),
        (lambda net, d: net.inference(d.to_heterogeneous()), "as a Data, not HeteroData"),
        (lambda net, d: net.inference(Data(x=d.x.numpy())), "needs data.x"),
        (lambda net, d: net.inference(d, "edge_weight"), "None or 'auto'"),
        (lambda net, d: net.inference(d, None, chunk_size=2.5), "must be an integer"),
        (lambda net, d: net(d.x, d.edge_index, None, None, [9, 9]), "needs num_sampled_nodes"),
        (lambda net, d: net.convs[0](d.x.numpy(), d.edge_index), "tensors, not ndarray"),
        (lambda net, d: net.convs[0]((d.x, d.x[0]), d.edge_index), "floating-point"),
        (lambda net, d: net.convs[0](d.x, d.edge_index, dropout=torch.nan), "from 0 to 1"),
        (lambda net, d: net(d.x[None], d.edge_index.bool()), "integer node ids"),
        (lambda net, d: SAGENet(20, 8, 1, node_dim=0)(d.x[None], d.edge_index), "node_dim"),
        (lambda net, d: SAGENet(20, 8, 2, 0), "out_channels must be at least 1"),
        (lambda net, d: SAGENet(20, 8, 2, act=torch.nn.ReLU), "an instance"),
        (lambda net, d: SAGENet(20, 8, 2, q_act=True), "an activation is"),
    ],
)
def test_a_mistaken_argument_is_named(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(SAGENet(20, 8, 2, 3), data)


def test_the_state_dict_has_the_released_keys():
    conv = [f"convs.0.{name}" for name in ("bias", "Q.weight", "Q.bias", "W.weight", "W.bias")]
    norm = [f"norms.0.{name}" for name in torch.nn.BatchNorm1d(1).state_dict()]
    state = SAGENet(4, 8, 1, 3, 0.5, norm="batch").state_dict()
    assert list(state) == [*conv, *norm, "head.weight", "head.bias"]


@pytest.mark.parametrize("training", [False, True])
def test_a_whole_network_pickled_by_the_release_runs(data, training):
    net = shaken(SAGENet(20, 8, 2, 3, 0.5, input_dropout=0.25)).train(training)
    old = copy.deepcopy(net)
    del old.dropout, old.input_dropout, old.edge_dim, old._trained_weighted
    old.dropout, old.input_dropout = 0.5, 0.25
    old._state_dict_hooks.clear()
    old._load_state_dict_pre_hooks.clear()
    for conv in old.convs:
        del conv.project, conv.edge_dim, conv.E
    loaded, outputs = pickle.loads(pickle.dumps(old)), []
    for model in net, loaded:
        torch.manual_seed(1)
        outputs.append(model(data.x, data.edge_index))
    assert_close(*outputs)
    assert_close(loaded.inference(data, None), net.inference(data, None))
    assert dict(loaded.state_dict()._metadata) == dict(net.state_dict()._metadata)
