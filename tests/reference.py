"""The layer's formula on a dense float64 matrix, written apart from the package."""

import torch


def dense_conv(conv, x, edge_index, weight=None, x_dst=None, aggr=None, attr=None):
    return dense_finish(conv, dense_w(conv, x, edge_index, weight, x_dst, aggr, attr))


def dense_w(conv, x, edge_index, weight=None, x_dst=None, aggr=None, attr=None):
    """W [n ‖ x]."""
    x_dst = x if x_dst is None else x_dst
    edges = edge_index.size(1)
    weight = torch.ones(edges) if weight is None else weight.reshape(-1)
    weight = weight.double()
    into = torch.arange(len(x_dst))[:, None] == edge_index[1]
    sent = x.double() @ conv.Q.weight.double().T + conv.Q.bias.double()
    sent = sent[edge_index[0]] + (0 if attr is None else attr.double() @ conv.E.weight.double().T)
    sent = (sent if conv.q_act is None else conv.q_act(sent)) * weight[:, None]
    aggr = aggr or conv.aggr
    n = into.double() @ sent
    if aggr == "mean":
        total = into.double() @ weight.abs()
        n = n / torch.where(total > 0, total, 1)[:, None]
    elif aggr in ("max", "min") and len(n):
        pick = torch.amax if aggr == "max" else torch.amin
        n = torch.stack([pick(sent[row], 0) if row.any() else n[0] * 0 for row in into])
    return torch.cat([n, x_dst.double()], 1) @ conv.W.weight.double().T + conv.W.bias.double()


def dense_finish(conv, z):
    z = z if conv.act is None else conv.act(z)
    z = z if conv.bias is None else z + conv.bias.double()
    if not conv.normalize:
        return z
    length = z.norm(dim=1, keepdim=True)
    return z / torch.where(length > 0, length, 1)


def shaken(module):
    """Gives the zero-initialised biases values, so that a misplaced one shows."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if "bias" in name:
                parameter.normal_(std=0.3)
    return module


def random_graph(nodes=12, edges=40, width=6, dtype=torch.float32):
    """Unsorted edges with loops and parallel copies; the last node has no neighbours."""
    edge_index = torch.randint(nodes - 1, (2, edges))
    return torch.randn(nodes, width, dtype=dtype), edge_index, torch.randn(edges, dtype=dtype)
