"""A trained network with everything that it needs to turn a graph into predictions."""

import copy
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, check_ids
from pyg_sage.graph.diffusion import diffused
from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.training import placement
from pyg_sage.training.model import features
from pyg_sage.training.model.graphs import compress, fingerprint, with_reverses, with_self_loops
from pyg_sage.training.settings import Settings

#: "same" if a graph's nodes are numbered as the training graph's, or each node's number there.
Ids = Literal["same"] | Tensor | None


@dataclass(frozen=True)
class Shape:
    """What a model takes from the graph that it is trained on."""

    num_features: int  #: 0 for a graph without `x`.
    num_classes: int | None  #: None for a model that only embeds.
    multilabel: bool = False
    weighted: bool = False
    num_nodes: int = 0  #: 0 unless the model holds per-node state.
    graphs: tuple[str, ...] = ()  #: The fingerprints of the graphs that this state belongs to.


class Model(torch.nn.Module):
    """A `SAGENet`, in `net`, and the preparation of its input.

    A model trained with `positions` or `label_inputs` holds state for each node of its training
    graph. It refuses any other graph unless `ids` says how the nodes correspond: "same", or a
    tensor with each node's id in the training graph. There, -1 marks a new node, which only a
    model without `positions` can serve.
    """

    moments: Tensor | None
    positions: Tensor | None
    labels: Tensor | None

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        #: Plain JSON that is saved with the model, for whoever made it.
        self.extra: dict[str, object] = {}
        s, nodes = settings, shape.num_nodes
        width = shape.num_features + s.positions + s.label_inputs * (shape.num_classes or 0)
        if width == 0:
            raise ValueError("the graph has no x: give it features, or set positions (such as 128)")
        self.net = SAGENet(
            width,
            s.hidden,
            len(s.fanouts),
            shape.num_classes,
            s.dropout,
            s.head,
            input_dropout=s.input_dropout,
            norm=None if s.norm == "none" else s.norm,
            residual=s.residual,
            act=None if s.act == "none" else s.act,
            last_act=s.last_act,
            aggr=s.aggr,
            normalize=s.normalize,
            q_act=None if s.q_act == "none" else s.q_act,
        )
        for conv in self.net.modules():
            if isinstance(conv, WeightedSAGEConv):
                conv.W.weight.data[:, conv.aggr_channels :] *= s.root_scale
        buffers = {
            "moments": torch.empty(2, shape.num_features) if s.scaling == "columns" else None,
            "positions": torch.empty(nodes, s.positions) if s.positions else None,
            "labels": torch.empty(nodes, dtype=torch.long) if s.label_inputs else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def predict(self, data: Data, ids: Ids = None) -> Tensor:
        """Each node's class probabilities, [nodes, classes], from exact inference."""
        if self.shape.num_classes is None:
            raise ValueError("this model was trained without labels: it embeds, but has no classes")
        logits = self._infer(data, ids, embeddings=False)
        return logits.sigmoid() if self.shape.multilabel else logits.softmax(1)

    def embed(self, data: Data, ids: Ids = None) -> Tensor:
        """Each node's embedding, the last conv's output, from exact inference."""
        return self._infer(data, ids, embeddings=True)

    def _infer(self, data: Data, ids: Ids, embeddings: bool) -> Tensor:
        graph = compress(data)
        inputs = self.inputs(graph, self._rows(graph, ids))
        out = placement.inference(self.net, inputs, embeddings=embeddings)
        return out.to(graph.adjacency.ptr.device)

    def _rows(self, data: CompressedData, ids: Ids) -> Tensor | None:
        """Each node's row in the per-node state; None where they are in the same order."""
        known = self.shape.num_nodes
        if known == 0:
            return None
        if ids is not None and not isinstance(ids, str):
            ids = torch.as_tensor(ids)
            if ids.shape != (data.num_nodes,):
                raise ValueError(f"ids must have shape [{data.num_nodes}], not {list(ids.shape)}")
            new = ids == -1
            check_ids(ids[~new], known, "ids")
            if self.positions is not None and new.any():
                raise ValueError(
                    f"node {int(new.nonzero()[0])} is new, and this model cannot serve unseen "
                    "nodes: it knows nodes by their place in its training graph"
                )
            return ids.long()
        if ids is None and fingerprint(data.adjacency) not in self.shape.graphs:
            raise ValueError(
                "this model holds state for each node of the graph that it was trained on, and "
                "this graph is another. Pass ids='same' if its nodes are numbered the same, or a "
                "tensor of each node's id in the training graph"
            )
        if ids not in (None, "same"):
            raise ValueError(f"ids must be 'same' or a tensor, not {ids!r}")
        if data.num_nodes != known:
            raise ValueError(f"the model knows {known} nodes, but the graph has {data.num_nodes}")
        return None

    def inputs(self, data: CompressedData, rows: Tensor | None = None) -> CompressedData:
        """The graph as the network reads it. Labels, if any, are the last columns of `x`."""
        out, shape, device = copy.copy(data), self.shape, data.adjacency.ptr.device
        parts = []
        if shape.num_features:
            found = data.x.size(1) if "x" in data else 0
            if found != shape.num_features:
                raise ValueError(f"the model takes {shape.num_features} features, not {found}")
            parts.append(data.x)
        if self.moments is not None:
            mean, spread = self.moments.to(device)
            parts[0] = (parts[0].to_dense() - mean).div_(spread)
        elif self.settings.scaling == "rows":
            parts[0] = features.unit_rows(features.joined(parts))
        if self.positions is not None:
            place = self.positions.to(device)
            parts.append(place if rows is None else place[rows.to(device)])
        if self.labels is not None:
            labels = F.pad(self.labels.to(device), (0, 1), value=-1)  # Row -1: no label.
            labels = labels[:-1] if rows is None else labels[rows.to(device)]
            classes = torch.arange(shape.num_classes or 0, device=device)
            parts.append((labels[:, None] == classes).float())
        out.x = features.joined(parts)
        if not shape.weighted:
            out.pop("edge_weight", None)
        elif "edge_weight" not in out:
            raise ValueError("the model was trained with edge weights, but data has no edge_weight")
        out = with_reverses(out) if self.settings.reverse_edges else out
        out = with_self_loops(out) if self.settings.self_loops else out
        return diffused(out, self.settings.diffusion) if self.settings.diffusion else out


def new_model(
    settings: Settings,
    data: CompressedData,
    num_classes: int | None = None,
    multilabel: bool = False,
    labels: Tensor | None = None,
    whole: CompressedData | None = None,
) -> Model:
    """An untrained model for `data`, with its training `labels` (-1 elsewhere).

    `whole` is the graph before edges were held out, which the model then serves as well.
    """
    if settings.label_inputs and (labels is None or multilabel):
        raise ValueError("label_inputs needs one class a node")
    if settings.scaling != "none" and "x" not in data:
        raise ValueError("scaling needs features, but the graph has no x")
    tied = bool(settings.positions or settings.label_inputs)
    shape = Shape(
        data.x.size(1) if "x" in data else 0,
        num_classes,
        multilabel,
        weighted="edge_weight" in data and settings.edge_weight != "ignore",
        num_nodes=data.num_nodes * tied,
        graphs=tuple(fingerprint(g.adjacency) for g in (data, whole) if tied and g is not None),
    )
    model = Model(settings, shape)
    if settings.scaling == "columns":
        model.moments = features.column_moments(data.x.to_dense())
    if settings.positions:
        model.positions = features.positions(with_reverses(data).adjacency, settings.positions)
    if settings.label_inputs:
        model.labels = labels
    return model
