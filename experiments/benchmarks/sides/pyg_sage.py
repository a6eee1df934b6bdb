"""pyg_sage, as a user's own loop over its public names, from an unsorted `edge_index`."""

from typing import Any

import torch
from torch import Tensor

import pyg_sage
from experiments.benchmarks.cases import STORED, Case, Graph
from experiments.benchmarks.sides.base import LEARNING_RATE, Job
from experiments.benchmarks.sides.geometric import Geometric
from pyg_sage import LinkNeighborLoader, NeighborLoader, SAGENet, WeightedSAGEConv
from pyg_sage.graph import CompressedData
from pyg_sage.graph import Graph as Adjacency


class Runner(Geometric):
    packages: tuple[str, ...] = ("torch", "torch_geometric", "numba")
    node_loader, link_loader, conv_layer = NeighborLoader, LinkNeighborLoader, WeightedSAGEConv
    is_sorted = False

    def read(self, graph: Graph, name: str) -> Tensor:
        tensor = super().read(graph, name)
        return tensor.to_sparse_csr() if name == "x" and graph.density < 1 else tensor

    def network(self, case: Case, features: int, classes: int) -> torch.nn.Module:
        sizes = features, case.hidden, len(case.fanouts), classes
        if case.graph.typed:  # Looked up late, as a baseline may lack it.
            counts, edge_types = self.types(case.graph)
            return pyg_sage.HeteroSAGENet((list(counts), edge_types), *sizes, dropout=case.dropout)
        return SAGENet(*sizes, dropout=case.dropout, head=False, aggr=case.aggr)

    def predict(self, case: Case, model: torch.nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        if case.graph.typed:
            kind, seeds = batch.node_items()[0]
            hops = batch.num_sampled_nodes_dict, batch.num_sampled_edges_dict
            out = model(batch.x_dict, batch.edge_index_dict, None, *hops, node_types=[kind])
            return out[kind], seeds.y[: seeds.batch_size]
        hops = batch.num_sampled_nodes, batch.num_sampled_edges
        out = model(batch.x, batch.edge_index, batch.edge_weight, *hops)
        return out, batch.y[: batch.batch_size]

    def inference(self, case: Case) -> Job:
        model, arrays = self.model(case), self.arrays(case.graph)
        if case.form == STORED.form:  # Compressed beforehand, as DGL's graph is.
            ptr, src = arrays("ptr"), self.read(case.graph, "sorted_edge_index")[0].int()
            data = CompressedData(x=arrays("x"), adjacency=Adjacency(ptr, src, len(ptr) - 1))
        else:
            data = self.data(case)
        return lambda: model.inference(data)

    def epoch(self, case: Case) -> Job:
        from pyg_sage.training import Execution, Settings, train_nodes  # Not part of start-up.

        data = self.data(case)
        for mask in ("train_mask", "val_mask", "test_mask"):
            data[mask] = self.arrays(case.graph)(mask)
        settings = Settings(
            fanouts=case.fanouts,
            hidden=case.hidden,
            head=False,
            dropout=case.dropout,
            epochs=1,
            batch_size=case.batch_size,
            lr=LEARNING_RATE,
        )
        return lambda: train_nodes(data, settings, execution=Execution("cpu", progress=False))
