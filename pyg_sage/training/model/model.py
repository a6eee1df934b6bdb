"""A trained network with everything that it needs to turn a graph into predictions."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, check_ids
from pyg_sage.graph.attributes import node_ids
from pyg_sage.graph.diffusion import diffused
from pyg_sage.graph.transforms import with_reverses, with_self_loops
from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.nn.decoders import DotDecoder
from pyg_sage.training import placement
from pyg_sage.training.model import features
from pyg_sage.training.model.graphs import compress, fingerprint
from pyg_sage.training.model.targets import Classes, MultiLabel, Target
from pyg_sage.training.settings import Settings

Ids = Literal["same"] | Tensor | None
Nodes = Tensor | Sequence[int] | None

_NOT_NODES = "To get the rows of some nodes only, pass nodes="


@dataclass(frozen=True)
class Shape:
    """What a model takes from the graph that it is trained on."""

    num_features: int  #: 0 for a graph without `x`.
    num_classes: int | None  #: None for a model of links.
    multilabel: bool = False
    weighted: bool = False
    num_nodes: int = 0  #: 0 unless the model holds per-node state.
    graphs: tuple[str, ...] = ()  #: The fingerprints of the graphs that this state belongs to.
    lossy_diffusion: bool = True  #: As in format 1; see `diffused`.

    @property
    def target(self) -> Target | None:
        if self.num_classes is None:
            return None
        return (MultiLabel if self.multilabel else Classes)(self.num_classes)

    @classmethod
    def of(
        cls, settings: Settings, graphs: Sequence[CompressedData], target: Target | None
    ) -> "Shape":
        """For training on the first of `graphs`. The others are it before edges were held out."""
        data, tied = graphs[0], bool(settings.positions or settings.label_inputs)
        return cls(
            data.x.size(1) if "x" in data else 0,
            None if target is None else target.width,
            isinstance(target, MultiLabel),
            weighted="edge_weight" in data and settings.edge_weight != "ignore",
            num_nodes=data.num_nodes if tied else 0,
            graphs=tuple(fingerprint(graph.adjacency) for graph in graphs) if tied else (),
            lossy_diffusion=False,
        )


class Model(torch.nn.Module):
    """A trained network and the preparation of its input, from a `Report` or `load_model`.

    Attributes:
        net: The `SAGENet`.
        target: What the outputs mean; None for a model of links.
        decoder: Scores pairs of embeddings; None for a model of nodes.
        settings: What it was trained with.
        extra: Plain JSON that is saved with the model, for whoever made it.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import train_nodes
        >>> model = train_nodes(cora(), Settings(hidden=16, epochs=1)).model
        >>> model.predict(cora(), nodes=[0, 5]).shape, model.embed(cora()).shape
        (torch.Size([2, 7]), torch.Size([2708, 16]))
    """

    moments: Tensor | None
    positions: Tensor | None
    labels: Tensor | None

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape, self.target = settings, shape, shape.target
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
        self.decoder = DotDecoder() if self.target is None else None
        by_column = s.scaling in ("columns", "robust")
        buffers = {
            "moments": torch.empty(2, shape.num_features) if by_column else None,
            "positions": torch.empty(nodes, s.positions) if s.positions else None,
            "labels": torch.empty(nodes, dtype=torch.long) if s.label_inputs else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def predict(self, data: Data, ids: Ids = None, *, nodes: Nodes = None) -> Tensor:
        """Class probabilities, from exact inference over all neighbours.

        Args:
            data: A graph with the columns of `x`, and any `edge_weight`, that training had.
            ids: For a model with per-node state (`positions` or `label_inputs`) on a graph other
                than its own: "same" if the nodes are numbered as in training, or [N], each node's
                id in the training graph. -1 marks a new node, which `positions` cannot serve.
            nodes: Ids or a mask of the nodes to return; all by default.

        Returns:
            [nodes, classes], on the graph's device.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import train_nodes
            >>> data = cora()
            >>> model = train_nodes(data, Settings(hidden=16, epochs=1)).model
            >>> model.predict(data, nodes=data.test_mask).argmax(1).shape
            torch.Size([1000])
        """
        if self.target is None:
            raise ValueError("this model was trained without labels: it embeds, but has no classes")
        return self.target.predict(self._infer(data, ids, nodes, embeddings=False))

    def embed(self, data: Data, ids: Ids = None, *, nodes: Nodes = None) -> Tensor:
        """Embeddings, the last conv's output. The arguments are those of `predict`.

        Returns:
            [nodes, hidden], on the graph's device.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.embed(cora()).shape
            torch.Size([2708, 16])
        """
        return self._infer(data, ids, nodes, embeddings=True)

    def _infer(self, data: Data, ids: Ids, nodes: Nodes, embeddings: bool) -> Tensor:
        graph = compress(data)
        chosen = slice(None) if nodes is None else node_ids(nodes, graph.num_nodes, "nodes")
        inputs = self._inputs(graph, self._state_rows(graph, ids))
        out = placement.inference(self.net, inputs, embeddings=embeddings)
        return out[chosen].to(graph.adjacency.ptr.device)

    def _state_rows(self, data: CompressedData, ids: Ids) -> Tensor | None:
        """Each node's row in the per-node state; None where they are in the same order."""
        known = self.shape.num_nodes
        if isinstance(ids, str) and ids != "same":
            raise ValueError(f"ids must be 'same' or a tensor, not {ids!r}. {_NOT_NODES}")
        if ids is not None and not isinstance(ids, str):
            return self._checked_ids(torch.as_tensor(ids), data.num_nodes)
        if known and ids is None and fingerprint(data.adjacency) not in self.shape.graphs:
            raise ValueError(
                "this model holds state for each node of the graph that it was trained on, and "
                "this graph is another. Pass ids='same' if its nodes are numbered the same, or a "
                "tensor of each node's id in the training graph"
            )
        if known and data.num_nodes != known:
            raise ValueError(f"the model knows {known} nodes, but the graph has {data.num_nodes}")
        return None

    def _checked_ids(self, ids: Tensor, num_nodes: int) -> Tensor:
        if self.shape.num_nodes == 0:
            raise ValueError(f"this model holds no per-node state, and takes no ids. {_NOT_NODES}")
        if ids.shape != (num_nodes,) or ids.dtype == torch.bool:
            raise ValueError(
                f"ids must give the training id of each of the {num_nodes} nodes. {_NOT_NODES}"
            )
        new = ids == -1
        check_ids(ids[~new], self.shape.num_nodes, "ids")
        if self.positions is not None and new.any():
            raise ValueError(
                f"node {int(new.nonzero()[0])} is new, and this model cannot serve unseen "
                "nodes: it knows nodes by their place in its training graph"
            )
        return ids.long()

    def _inputs(self, data: CompressedData, rows: Tensor | None = None) -> CompressedData:
        """The graph as the network reads it. Labels, if any, are the last columns of `x`."""
        out, shape, settings = copy.copy(data), self.shape, self.settings
        device, parts = data.adjacency.ptr.device, []
        if shape.num_features:
            found = data.x.size(1) if "x" in data else 0
            if found != shape.num_features:
                raise ValueError(f"the model takes {shape.num_features} features, not {found}")
            parts.append(data.x)
        if self.moments is not None:
            robust = settings.scaling == "robust"
            parts[0] = features.standardized(data.x, self.moments.to(device), robust)
        elif settings.scaling == "rows":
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
        out = with_reverses(out) if settings.reverse_edges else out
        out = with_self_loops(out) if settings.self_loops else out
        if settings.diffusion:
            out = diffused(out, settings.diffusion, shape.lossy_diffusion)
        return out


def new_model(
    settings: Settings, shape: Shape, data: CompressedData, labels: Tensor | None = None
) -> tuple[Model, CompressedData]:
    """An untrained model for `data` and its training `labels` (-1 elsewhere), and its input."""
    if settings.label_inputs and not isinstance(shape.target, Classes):
        raise ValueError("label_inputs needs one class a node")
    if settings.scaling != "none" and "x" not in data:
        raise ValueError("scaling needs features, but the graph has no x")
    model = Model(settings, shape)
    sees_degree = settings.aggr == "sum" and model.moments is None
    if not (shape.num_nodes or sees_degree) and features.is_constant(data.x):
        raise ValueError(
            "x is the same for every node, so they would all get the same output: give it "
            "features, or set positions (such as 128)"
        )
    if model.moments is not None:
        model.moments = features.column_moments(data.x.to_dense(), settings.scaling == "robust")
    if settings.positions:
        undirected = with_reverses(data).adjacency
        model.positions = features.positional_encoding(undirected, settings.positions)
    if settings.label_inputs:
        model.labels = labels
    return model, model._inputs(data)
