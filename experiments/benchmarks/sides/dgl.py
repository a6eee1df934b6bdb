"""DGL with its DataLoader and fused sampling, on a graph that is already compressed."""

from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import dgl
import torch
from dgl import dataloading
from dgl.nn import SAGEConv
from torch import Tensor

from experiments.benchmarks.cases import LISTED, Case, Graph
from experiments.benchmarks.sides.base import Job, Side, endless
from experiments.benchmarks.sides.plain import PlainConv, PlainNet, TypedNet


class Runner(Side):
    packages = ("torch", "dgl")

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.graph = lru_cache(1)(self.compressed)

    def columns(self, graph: Graph, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The graph's CSC offsets and sources."""
        src = self.read(graph, "sorted_edge_index")[0].to(dtype, copy=True)
        return self.read(graph, "ptr").to(dtype), src

    def compressed(self, graph: Graph) -> Any:
        if graph.typed:
            counts, edge_types = self.types(graph)
            edges = (self.read(graph, f"sorted_edge_index_{i}") for i in range(len(edge_types)))
            pairs = dict(zip(edge_types, map(tuple, edges), strict=True))
            return dgl.heterograph(pairs, counts).formats("csc")
        ptr, src = self.columns(graph, torch.int64)  # Fused blocks crash DGL 2.1 in int32.
        return dgl.graph(("csc", (ptr, src, src.new_empty(0))), num_nodes=len(ptr) - 1)

    def _sampler(self, case: Case) -> Any:
        return dataloading.NeighborSampler(case.fanouts[::-1], fused=True)  # The seeds' comes last.

    def loader(self, case: Case) -> Iterable[Any]:
        if case.graph.typed:
            return self._typed_batches(case)
        arrays = self.arrays(case.graph)
        x, y, seeds = arrays("x"), arrays("y"), arrays("seeds")
        graph, sampler = self.graph(case.graph), self._sampler(case)
        loader = dataloading.DataLoader(graph, seeds, sampler, batch_size=case.batch_size)
        return ((blocks, x.index_select(0, ins), y[outs]) for ins, outs, blocks in endless(loader))

    def _typed_batches(self, case: Case) -> Iterable[Any]:
        arrays, labelled = self.arrays(case.graph), next(iter(self.types(case.graph)[0]))
        graph, seeds = self.graph(case.graph), {labelled: arrays("seeds")}
        loader = dataloading.DataLoader(
            graph, seeds, self._sampler(case), batch_size=case.batch_size
        )
        for ins, outs, blocks in endless(loader):
            xs = {kind: arrays(f"x_{kind}").index_select(0, ids) for kind, ids in ins.items()}
            yield blocks, xs, arrays("y")[outs[labelled]]

    def links(self, case: Case) -> Job:
        arrays, graph = self.arrays(case.graph), self.graph(case.graph)
        x, (ids, reverses) = arrays("x"), arrays("pair_ids")
        reverse_of = torch.empty(graph.num_edges(), dtype=ids.dtype).index_put_((ids,), reverses)
        sampler = dataloading.as_edge_prediction_sampler(
            self._sampler(case),
            exclude="reverse_id",
            reverse_eids=reverse_of,
            negative_sampler=dataloading.negative_sampler.Uniform(1),
        )
        loader = dataloading.DataLoader(graph, ids, sampler, batch_size=case.batch_size)
        return ((batch, x.index_select(0, batch[0])) for batch in endless(loader)).__next__

    def network(self, case: Case, features: int, classes: int) -> torch.nn.Module:
        own = partial(SAGEConv, aggregator_type="mean")
        same = partial(PlainConv, aggregate=dgl.ops.copy_u_mean)
        if case.graph.typed:
            return TypedNet(case, self.types(case.graph)[1], features, classes, own)
        return PlainNet(case, features, classes, own if case.own_layer else same)

    def predict(self, case: Case, model: torch.nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        blocks, x, y = batch
        if case.graph.typed:
            rows = [{kind: b.num_dst_nodes(kind) for kind in b.dsttypes} for b in blocks]
            layers = [{e: b[e] for e in b.canonical_etypes if b.num_edges(e)} for b in blocks]
            return model(x, layers, rows), y
        return model(x, blocks, [block.num_dst_nodes() for block in blocks]), y

    def inference(self, case: Case) -> Job:
        model, layers = self.model(case).eval(), len(case.fanouts)
        x = self.arrays(case.graph)("x")
        if case.form == LISTED.form:  # DGL compresses the edges on first use.
            graph = dgl.graph(tuple(self.arrays(case.graph)("edge_index")), num_nodes=len(x))
        else:
            graph = self.graph(case.graph)
        return torch.no_grad()(lambda: model(x, [graph] * layers, [len(x)] * layers))
