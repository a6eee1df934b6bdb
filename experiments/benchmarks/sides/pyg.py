"""PyG with pyg-lib. Its loaders get sorted edges, and its link loader hides and filters nothing."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch_geometric.index import index2ptr
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.typing import WITH_PYG_LIB, SparseTensor
from torch_geometric.utils import scatter, spmm

from experiments.benchmarks.cases import TRIMMED, Case
from experiments.benchmarks.sides.base import Job
from experiments.benchmarks.sides.geometric import Geometric
from experiments.benchmarks.sides.plain import PlainConv, PlainNet, TypedNet

if not WITH_PYG_LIB:
    raise ImportError("PyG's environment needs pyg-lib, its fastest sampler")


class _OwnConv(torch.nn.Module):
    def __init__(self, width: int, out: int) -> None:
        super().__init__()
        self.conv = SAGEConv(width, out)

    def forward(self, block: Any, x: tuple[Tensor, Tensor]) -> Tensor:
        return self.conv(x, block)


def _matrix(form: str, ptr: Tensor, src: Tensor, values: Tensor | None, sources: int) -> Any:
    size = len(ptr) - 1, sources
    if form == "SparseTensor":
        return SparseTensor(None, ptr, src, values, size, is_sorted=True, trust_data=True)
    values = torch.ones(len(src)) if values is None else values
    return torch.sparse_csr_tensor(ptr, src, values, size)


def _typed_blocks(form: str, batch: Any, hops: int) -> tuple[list[Any], list[Any]]:
    """Each layer's blocks by relation, and its rows by node type: only what reaches the seeds."""
    nodes = {kind: list(accumulate(store.num_sampled_nodes)) for kind, store in batch.node_items()}
    layers: list[Any] = [{} for _ in range(hops)]
    for kind, store in batch.edge_items():
        edge_index, counts = store.edge_index, accumulate(store.num_sampled_edges)
        sources, rows = nodes[kind[0]], nodes[kind[2]]
        ptr = None if form == TRIMMED.form else index2ptr(edge_index[1], rows[-2])
        for hop, edges in enumerate(counts):
            if rows[hop] and sources[hop + 1]:
                layers[hop][kind] = (
                    edge_index[:, :edges]
                    if ptr is None
                    else _matrix(
                        form, ptr[: rows[hop] + 1], edge_index[0, :edges], None, sources[hop + 1]
                    )
                )
    return layers[::-1], [{k: n[hop] for k, n in nodes.items()} for hop in range(hops)][::-1]


class Runner(Geometric):
    packages = ("torch", "torch_geometric", "pyg_lib", "torch_sparse")
    node_loader, link_loader, conv_layer = NeighborLoader, LinkNeighborLoader, SAGEConv
    is_sorted, workers = True, 2

    def network(self, case: Case, features: int, classes: int) -> torch.nn.Module:
        def aggregate(block: Any, sent: Tensor) -> Tensor:
            if case.form == TRIMMED.form:
                src, dst, rows = block
                return scatter(sent.index_select(0, src), dst, 0, rows, case.aggr)
            return spmm(block, sent, "sum" if case.edge_weights else case.aggr)

        def layer(width: int, out: int) -> torch.nn.Module:
            return _OwnConv(width, out) if case.own_layer else PlainConv(width, out, aggregate)

        if case.graph.typed:
            return TypedNet(case, self.types(case.graph)[1], features, classes, layer)
        return PlainNet(case, features, classes, layer)

    def predict(self, case: Case, model: torch.nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        """pyg-lib orders edges by hop and destination, so each layer's block is a prefix."""
        if case.graph.typed:
            seeds, typed = batch.node_stores[0], _typed_blocks(case.form, batch, len(case.fanouts))
            return model(batch.x_dict, *typed), seeds.y[: seeds.batch_size]
        nodes = list(accumulate(batch.num_sampled_nodes))[::-1]
        edges = list(accumulate(batch.num_sampled_edges))[::-1]
        (src, dst), weight = batch.edge_index, batch.edge_weight
        if case.form == TRIMMED.form:
            blocks = [(src[:e], dst[:e], rows) for e, rows in zip(edges, nodes[1:], strict=True)]
        else:
            ptr, blocks = index2ptr(dst, nodes[1]), []
            if weight is not None:
                weight = weight / scatter(weight.abs(), dst)[dst]
            for e, sources, rows in zip(edges, nodes, nodes[1:], strict=False):
                values = None if weight is None else weight[:e]
                blocks.append(_matrix(case.form, ptr[: rows + 1], src[:e], values, sources))
        return model(batch.x, blocks, nodes[1:]), batch.y[: batch.batch_size]

    def adjacency(self, case: Case) -> Any:
        if case.form == "edge_index":
            return super().adjacency(case)
        ptr, edges = map(self.arrays(case.graph), ("ptr", "sorted_edge_index"))
        return _matrix(case.form, ptr, edges[0], None, len(ptr) - 1)

    def epoch(self, case: Case) -> Job:
        """What the trainer does: a loader, a model, one pass, inference and two scores."""
        arrays, layers = self.arrays(case.graph), len(case.fanouts)

        def run() -> list[Tensor]:
            self._kept, model = (None, None), self.model(case)
            learn, x = self.learner(case, model), arrays("x")
            for batch in self.loader(case):
                learn(batch)
            with torch.no_grad():
                out = model.eval()(x, [self.adjacency(case)] * layers, [len(x)] * layers)
            right = (out.argmax(1) == arrays("y")).float()
            return [right[arrays(mask)].mean() for mask in ("val_mask", "test_mask")]

        return run
