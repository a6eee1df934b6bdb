"""The work that pyg_sage and PyG do through the same interface."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from experiments.benchmarks.cases import SORTED, Case
from experiments.benchmarks.sides.base import Job, Side, endless


class Geometric(Side):
    node_loader: Any
    link_loader: Any
    conv_layer: Any
    #: Whether the loaders get the edges already sorted by destination.
    is_sorted: bool
    workers = 0  #: For a stream of batches.
    _kept: tuple[Any, Any] = (None, None)

    def data(self, case: Case, features: bool = True) -> Data:
        arrays, prefix = self.arrays(case.graph), "sorted_" * self.is_sorted
        data = Data(edge_index=arrays(f"{prefix}edge_index"), num_nodes=len(arrays("y")))
        if features:
            data.x, data.y = arrays("x"), arrays("y")
        if case.edge_weights or case.draw == "weighted":
            data.edge_weight = arrays(f"{prefix}edge_weight")
        return data

    def typed_data(self, case: Case, features: bool) -> HeteroData:
        arrays, data = self.arrays(case.graph), HeteroData()
        prefix = "sorted_" * (self.is_sorted or case.form == SORTED.form)
        counts, edge_types = self.types(case.graph)
        for kind, count in counts.items():
            data[kind].num_nodes, data[kind].x = count, arrays(f"x_{kind}") if features else None
        data.node_stores[0].y = arrays("y") if features else None
        for number, kind in enumerate(edge_types):
            data[kind].edge_index = arrays(f"{prefix}edge_index_{number}")
            data[kind].time = arrays(f"{prefix}time_{number}") if case.temporal else None
        return data

    def options(self, case: Case) -> dict[str, Any]:
        return {
            "num_neighbors": list(case.fanouts),
            "batch_size": case.batch_size,
            "replace": case.draw == "replace",
            "disjoint": case.draw == "disjoint",
            "weight_attr": "edge_weight" if case.draw == "weighted" else None,
            "is_sorted": self.is_sorted,
        }

    def loader(self, case: Case, features: bool = True) -> Any:
        """Cases that sample alike, one after another, share the sampler."""
        key = case.graph, case.fanouts, case.draw, case.temporal, case.form == SORTED.form
        if self._kept[0] != key:
            self._kept = (None, None)
        arrays, options = self.arrays(case.graph), self.options(case)
        data = (self.typed_data if case.graph.typed else self.data)(case, features)
        seeds = (data.node_types[0], arrays("seeds")) if case.graph.typed else arrays("seeds")
        if case.temporal:
            options |= {"time_attr": "time", "temporal_strategy": case.temporal}
            options["input_time"] = arrays("seed_time")
        loader = self.node_loader(
            data, input_nodes=seeds, neighbor_sampler=self._kept[1], **options
        )
        self._kept = key, loader.node_sampler
        return loader

    def adjacency(self, case: Case) -> Any:
        """The whole graph, in the form that the conv is given."""
        return self.arrays(case.graph)("edge_index")

    def sample(self, case: Case) -> Job:
        return endless(self.loader(case, features=False)).__next__

    def stream(self, case: Case) -> Job:
        """Many batches in a row, so that workers have no idle time in which to get ahead."""
        self._kept, seeds = (None, None), self.arrays(case.graph)("seeds")
        loader = self.node_loader(
            self.data(case),
            input_nodes=seeds[: 24 * case.batch_size],
            num_workers=self.workers,
            persistent_workers=self.workers > 0,
            **self.options(case),
        )
        return lambda: sum(batch.num_nodes for batch in loader)

    def links(self, case: Case) -> Job:
        self._kept = (None, None)
        pairs, options = self.arrays(case.graph)("pairs"), self.options(case)
        loader = self.link_loader(
            self.data(case), edge_label_index=pairs, neg_sampling="triplet", **options
        )
        return endless(loader).__next__

    def build(self, case: Case) -> Job:
        """Up to the first batch, so that no work can be put off."""
        self._kept = (None, None)
        data, arrays = self.data(case), self.arrays(case.graph)
        data.edge_index = arrays("edge_index")
        options = self.options(case) | {"input_nodes": arrays("seeds"), "is_sorted": False}
        return lambda: next(iter(self.node_loader(data, **options)))

    def conv(self, case: Case) -> Job:
        self._kept = (None, None)
        x: Tensor = self.arrays(case.graph)("x").detach().requires_grad_()
        conv, edges = self.conv_layer(x.size(1), case.hidden), self.adjacency(case)
        grad = torch.randn(len(x), case.hidden)
        return lambda: torch.autograd.grad(conv(x, edges), [x, *conv.parameters()], grad)
