"""The modules that a model is made of, and the passes through them."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.graph.attributes import node_ids
from pyg_sage.nn.encoder import Encoder
from pyg_sage.nn.stack import evaluating
from pyg_sage.training import placement
from pyg_sage.training.model.cache import GraphCache
from pyg_sage.training.model.calibration import Calibration
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.links import Links
from pyg_sage.training.model.neighborhoods import Neighborhoods, are_few
from pyg_sage.training.model.networks import Network, OwnNetwork, headless, new_decoder, new_network
from pyg_sage.training.model.preprocessor import Preprocessor
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.state import Ids, rows_of
from pyg_sage.training.settings import Settings

_ENCODED_VALUES = 1 << 26  # At a time, since all the features may not fit on the device.


class Pipeline(torch.nn.Module):
    """A preprocessor, an encoder, a network, and a calibration or a decoder. See `Model`."""

    def __init__(self, settings: Settings, shape: Shape, network: Network | None = None) -> None:
        super().__init__()
        self.settings, self.shape, self.target = settings, shape, shape.target
        self.extra: dict[str, object] = {}
        self._served = GraphCache()
        self._build(network)
        self.decoder = new_decoder(settings, shape)
        self.calibration = Calibration(shape.num_classes or 0) if shape.calibrated else None

    def _build(self, network: Network | None) -> None:
        s, shape = self.settings, self.shape
        self.preprocessor = Preprocessor(s, shape)
        width, outputs = self.preprocessor.width, None if shape.on_pairs else shape.num_classes
        if width == 0 and not s.id_embeddings:
            other = "label_inputs" if shape.on_pairs else "positions (such as 128)"
            raise ValueError(
                f"the graph has no x: give it features, or set {other} or id_embeddings"
            )
        self.encoder: Any = None
        if s.id_embeddings or not s.project:
            rates = s.id_dropout, s.input_dropout, s.feature_scale
            self.encoder = Encoder(s.hidden, shape.num_nodes * s.id_embeddings, width, *rates)
        widths = None if self.encoder else width, outputs or s.hidden
        self.net: Any = (
            OwnNetwork(network, s, *widths, shape.weighted)
            if network
            else new_network(s, widths[0], outputs)
        )

    def fit_inputs(self, data: CompressedData, labels: Tensor | None = None) -> None:
        """Fits the preprocessor and the encoder to the training graph and its training `labels`."""
        encoder = self.encoder
        if self.settings.feature_scale != 1 and encoder and encoder.projection is None:
            raise ValueError("feature_scale needs features, but the graph has no x")
        self.preprocessor.fit(data, labels)
        if encoder is not None and encoder.table is not None and self.target is None:
            # No step may ever reach a node without links, which is then better off as a new one.
            encoder.table[Links(data).undirected.ptr.diff() == 0] = 0

    def run_on(self, device: torch.device | str) -> None:
        """Moves the network, the encoder and the decoder. Other per-node state stays behind."""
        for module in self.children():
            if module is not self.preprocessor:
                module.to(device)

    @property
    def _device(self) -> torch.device:
        return next(self.parameters()).device

    def _encode(self, x: Tensor, rows: Tensor | None) -> Tensor:
        if self.encoder is None:
            return x
        table = self.encoder.table
        return self.encoder(x, None if table is None else rows_of(table, rows))

    def _prepared[T](self, data: Data, ids: Any, prepare: Callable[[], T]) -> T:
        """`prepare()`, or what it gave last time, if neither the graph nor its ids have changed."""
        values = ids.values() if isinstance(ids, dict) else [ids]
        tracked = all(isinstance(value, Tensor | str | None) for value in values)
        return self._served.get(data, [ids, *self.buffers()], prepare) if tracked else prepare()

    def _infer(self, data: Data, ids: Any, nodes: Any, time: Any, embeddings: bool) -> Any:
        if time is not None:
            raise ValueError("this model was trained without times, and takes no time")
        if nodes is not None and isinstance(data, Data):
            nodes = node_ids(nodes, data.num_nodes, "nodes")
            if are_few(nodes, data.num_nodes) and not self.shape.own_network:
                return self._local_output(data, ids, nodes, embeddings)
        graph = compress(data)
        out = self._output(graph, ids, embeddings)
        return (out if nodes is None else out[nodes]).to(graph.adjacency.ptr.device)

    def _local_output(self, data: Data, ids: Ids, nodes: Tensor, embeddings: bool) -> Tensor:
        prepare = lambda: Neighborhoods(self.preprocessor, compress(data), ids)  # noqa: E731
        batch = self._prepared(data, ids, prepare).around(nodes)
        home, hops = batch.n_id.device, (batch.num_sampled_nodes, batch.num_sampled_edges)
        batch = batch if home == batch.x.device == self._device else batch.to(self._device)
        net = headless(self.net) if embeddings else self.net
        with evaluating(self), evaluating(net):
            x = self._encode(batch.x, batch.rows)
            return net(x, batch.edge_index, batch.get("edge_weight"), *hops).to(home)

    def _output(self, graph: CompressedData, ids: Ids, embeddings: bool) -> Tensor:
        rows = self.preprocessor.rows(graph, ids)
        inputs = encoded(self.encoder, self.preprocessor(graph, rows), rows)
        return placement.inference(self.net, inputs, embeddings=embeddings)


@torch.no_grad()
def encoded(
    encoder: Encoder | None, inputs: CompressedData, rows: Tensor | None = None
) -> CompressedData:
    """The graph with the encoder's output, as in eval mode, for its features."""
    if encoder is None:
        return inputs
    out, ids = copy.copy(inputs), None if encoder.table is None else rows_of(encoder.table, rows)
    x, values = inputs.x, sparse.parts(inputs.x)[-1].numel()
    step = max(1, _ENCODED_VALUES * len(x) // max(1, values))
    parts = []
    for start in range(0, len(x), step):
        own = None if ids is None else ids[start : start + step]
        parts.append(encoder.combine(sparse.take_rows(x, start, start + step), own).to(x.device))
    out.x = parts[0] if len(parts) == 1 else torch.cat(parts)
    return out
