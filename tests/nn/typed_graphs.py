"""A small typed graph, a batch of it that is built by hand, and the network's dense formula."""

import torch
from torch_geometric.data import HeteroData

from tests.reference import dense_finish, dense_w

WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")
WROTE, TAGS = ("paper", "rev_writes", "author"), ("tag", "marks", "paper")
EMPTY = ("author", "knows", "author")
#: No relation enters "tag", and none touches "island". "tag" is so wide that it is projected first.
NODES = {"paper": (25, 6), "author": (18, 4), "tag": (5, 70), "island": (3, 2)}
EDGES = {WRITES: 40, CITES: 30, WROTE: 25, TAGS: 45, EMPTY: 0}
EDGE_DIMS = {WRITES: 3, TAGS: 1, EMPTY: 2}


def typed_graph(weighted=False, featured=False, dtype=torch.float64):
    data = HeteroData({kind: {"x": torch.randn(size, dtype=dtype)} for kind, size in NODES.items()})
    for kind, count in EDGES.items():
        ends = [torch.randint(NODES[end][0] - 1, (count,)) for end in kind[::2]]
        data[kind].edge_index = torch.stack(ends)
        if weighted and kind in (WRITES, WROTE):
            data[kind].edge_weight = torch.randn(count, dtype=dtype)
        if featured and kind in EDGE_DIMS:
            data[kind].edge_attr = torch.randn(count, EDGE_DIMS[kind], dtype=dtype)
    return data


def full_batch(data, seeds, hops):
    """All in-neighbours of the seeds, hop by hop, in PyG's layout."""
    nodes = {kind: list(seeds.get(kind, [])) for kind in data.node_types}
    edges = {kind: [] for kind in data.edge_types}
    node_counts = {kind: [len(ids)] for kind, ids in nodes.items()}
    edge_counts = {kind: [] for kind in edges}
    for _ in range(hops):
        latest = {k: ids[len(ids) - node_counts[k][-1] :] for k, ids in nodes.items()}
        for kind, found in edges.items():
            src, dst = data[kind].edge_index.tolist()
            new = [e for i in latest[kind[2]] for e in range(len(dst)) if dst[e] == i]
            nodes[kind[0]] += [
                j for j in dict.fromkeys(src[e] for e in new) if j not in nodes[kind[0]]
            ]
            found += new
            edge_counts[kind].append(len(new))
        for kind, counts in node_counts.items():
            counts.append(len(nodes[kind]) - sum(counts))
    batch = HeteroData()
    for kind, ids in nodes.items():
        batch[kind].x, batch[kind].num_sampled_nodes = data[kind].x[ids], node_counts[kind]
    for kind, ids in edges.items():
        ends = zip(kind[::2], data[kind].edge_index[:, ids].tolist(), strict=True)
        batch[kind].update(
            {key: value[ids] for key, value in data[kind].items() if key != "edge_index"}
        )
        batch[kind].edge_index = torch.tensor(
            [[nodes[k].index(i) for i in end] for k, end in ends]
        ).long()
        batch[kind].num_sampled_edges = edge_counts[kind]
    return batch


def apply(net, data, **options):
    """The network on a graph or on a batch, with all that it holds."""
    names = "x", "edge_index", "edge_weight", "num_sampled_nodes", "num_sampled_edges", "edge_attr"
    *inputs, attr = (data.collect(name, allow_empty=True) or None for name in names)
    return net(*inputs, edge_attr=attr, **options)


def dense_net(net, data, embeddings=False):
    """In float64, without dropout."""
    h = {kind: x.to_dense().double() for kind, x in data.x_dict.items()}
    for i in range(net.num_layers):
        z = {}
        for kind, store in data.edge_items():
            weight, attr = store.get("edge_weight"), store.get("edge_attr")
            term = dense_w(
                net.convs[i][kind], h[kind[0]], store.edge_index, weight, h[kind[2]], attr=attr
            )
            z[kind[2]] = z.get(kind[2], 0) + term
        for kind, x in h.items():
            update = net.updates[i][kind]
            if kind not in z:
                z[kind] = x @ update.root.weight.double().T + update.root.bias.double()
            z[kind] = net.norms[i][kind](dense_finish(update, z[kind]))
            if net.residual and i > 0 and (net.head is not None or i + 1 < net.num_layers):
                z[kind] = z[kind] + x
        h = z
    if net.head is None or embeddings:
        return h
    return {k: x @ net.head[k].weight.double().T + net.head[k].bias.double() for k, x in h.items()}
