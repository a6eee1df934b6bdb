"""A small graph with types, and what its batches should be, in plain Python."""

from collections import Counter

import torch
from torch_geometric.data import Data, HeteroData

COUNTS = {"user": 23, "item": 17, "tag": 5, "lonely": 4}
BUYS, SOLD = ("user", "buys", "item"), ("item", "rev_buys", "user")
FOLLOWS, VIEWS = ("user", "follows", "user"), ("user", "views", "item")
MARKS, EMPTY = ("tag", "marks", "item"), ("item", "empty", "tag")


def shop(times="", seed=0, scale=1):
    """Has parallel edges and equal times. `times` may hold "nodes" and "edges"; tags have none."""
    rng, data = torch.Generator().manual_seed(seed), HeteroData(title="a shop")
    for kind, count in COUNTS.items():
        data[kind].num_nodes = count = count * scale
        if kind != "tag":
            data[kind].x = torch.randn(count, 3, generator=rng)
            if "nodes" in times:
                data[kind].time = torch.randint(10, (count,), generator=rng)
    for kind, count in {BUYS: 70, FOLLOWS: 50, MARKS: 12, EMPTY: 0, VIEWS: 23}.items():
        count *= scale
        ends = [torch.randint(data[end].num_nodes, (count,), generator=rng) for end in kind[::2]]
        data[kind].edge_index = torch.stack(ends)
        data[kind].w = torch.rand(count, generator=rng) + 0.1
        if "edges" in times and kind != MARKS:
            data[kind].time = torch.randint(10, (count,), generator=rng)
    data[SOLD].update(data[BUYS].to_dict() | {"edge_index": data[BUYS].edge_index.flip(0)})
    return data


def users(data):
    """Only the users and who follows whom, without types."""
    return Data(**data["user"].to_dict(), **data[FOLLOWS].to_dict())


def as_typed(batch):
    """A batch of `users` with the types back."""
    out = HeteroData()
    for key, value in batch:
        on_edges = key in ("edge_index", "e_id", "w", "num_sampled_edges")
        out[FOLLOWS if on_edges else "user"][key] = value
    return out


def visible(data, kind, node, until=None, hidden=()):
    """The ids of the edges into `node`, by time and then by id. `hidden` has (type, id) pairs."""
    found = []
    for e, (src, dst) in enumerate(data[kind].edge_index.t().tolist()):
        if dst == node and (kind, e) not in hidden:
            holders = [] if until is None else [(data[kind], e), (data[kind[0]], src)]
            times = [store.time[i].item() for store, i in holders if "time" in store]
            if all(time <= until for time in times):
                found.append((max(times, default=0), e))
    return [e for _, e in sorted(found)]


def expected(data, seeds, fanouts, until=None, disjoint=False, hidden=()):
    """Rows as (tree, node) by type, and edges as (source row, destination row, id) by type.

    `seeds` lists (type, node). A fan-out other than -1 takes that many of the last edges.
    """
    rows, edges = {kind: [] for kind in data.node_types}, {kind: [] for kind in data.edge_types}
    for tree, (kind, node) in enumerate(seeds):
        rows[kind].append((tree if disjoint or until else 0, node))
    done = dict.fromkeys(rows, 0)
    for fanout in fanouts:
        known = {kind: len(listed) for kind, listed in rows.items()}
        for kind in edges:
            src, _, dst = kind
            for row in range(done[dst], known[dst]):
                tree, node = rows[dst][row]
                ids = visible(data, kind, node, until and until[tree], hidden)
                for e in ids[-fanout:] if fanout > 0 else ids:
                    source = tree, int(data[kind].edge_index[0, e])
                    if source not in rows[src]:
                        rows[src].append(source)
                    edges[kind].append((rows[src].index(source), row, e))
        done = known
    return rows, edges


def contents(batch):
    """A batch in the form of `expected`."""
    rows = {}
    for kind, store in batch.node_items():
        trees = store.get("batch", torch.zeros_like(store.n_id))
        rows[kind] = list(zip(trees.tolist(), store.n_id.tolist(), strict=True))
    edges = {
        kind: list(zip(*store.edge_index.tolist(), store.e_id.tolist(), strict=True))
        for kind, store in batch.edge_items()
    }
    return rows, edges


def assert_drawn(batch, data, fanouts, until=None, hidden=(), replace=False):
    """Every expanded row has its full share of its visible edges. `fanouts` is by edge type."""
    rows, edges = contents(batch)
    for kind, store in batch.node_items():
        assert sum(store.num_sampled_nodes) == store.num_nodes
        assert "batch" in store or len(set(rows[kind])) == store.num_nodes
        assert "x" not in store or torch.equal(store.x, data[kind].x[store.n_id])
    for kind, store in batch.edge_items():
        (src, _, dst), counts = kind, Counter()
        assert torch.equal(store.w, data[kind].w[store.e_id])
        assert [row for _, row, _ in edges[kind]] == sorted(row for _, row, _ in edges[kind])
        for source, row, e in edges[kind]:
            assert rows[src][source][0] == rows[dst][row][0]
            assert [rows[src][source][1], rows[dst][row][1]] == data[kind].edge_index[:, e].tolist()
        hops = [hop for hop, n in enumerate(batch[dst].num_sampled_nodes) for _ in range(n)]
        for row, (hop, (tree, node)) in enumerate(zip(hops, rows[dst], strict=True)):
            allowed = visible(data, kind, node, until and until[tree], hidden)
            fanout = [*fanouts[kind], 0][hop]
            count = fanout if replace and allowed else min(fanout, len(allowed))
            ids = [e for _, target, e in edges[kind] if target == row]
            assert set(ids) <= set(allowed) and len(ids) == (len(allowed) if fanout < 0 else count)
            assert replace or len(set(ids)) == len(ids)
            counts[hop] += len(ids)
        assert store.num_sampled_edges == [counts[hop] for hop in range(len(fanouts[kind]))]


def links_of(batch, kind):
    """A link batch's positives and negatives, in the ids of the whole graph."""
    src, dst, store = batch[kind[0]], batch[kind[2]], batch[kind]
    count = len(store.input_id)
    if "src_index" in src:
        negative = dst.dst_neg_index.view(count, -1).t()
        rows = src.src_index.repeat(1 + len(negative)), torch.cat([dst.dst_pos_index, *negative])
    else:
        rows = store.edge_label_index
    pairs = list(zip(src.n_id[rows[0]].tolist(), dst.n_id[rows[1]].tolist(), strict=True))
    return pairs[:count], pairs[count:]


def copies(data, kind, pairs):
    """The (type, id) of each edge that joins one of the pairs."""
    edges = map(tuple, data[kind].edge_index.t().tolist())
    return {(kind, e) for e, pair in enumerate(edges) if pair in pairs}
