"""A trained network with everything that it needs to turn a graph into predictions."""

import copy
import warnings
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, check_ids, sparse, transforms
from pyg_sage.graph.arrays import as_numbers
from pyg_sage.graph.attributes import node_ids
from pyg_sage.graph.csr import as_pairs
from pyg_sage.graph.diffusion import diffused
from pyg_sage.graph.sides import evident_side
from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.nn.decoders import Decoder, DistMultDecoder, DotDecoder, LabelDecoder, MLPDecoder
from pyg_sage.nn.encoder import Encoder
from pyg_sage.nn.ranking import EmbeddingScorer
from pyg_sage.training import placement
from pyg_sage.training.model import features, scaling
from pyg_sage.training.model.graphs import compress, fingerprint
from pyg_sage.training.model.links import Links
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.state import Ids, rows_of, state_rows
from pyg_sage.training.model.targets import Classes
from pyg_sage.training.settings import Settings

Nodes = Tensor | Sequence[int] | None

_ENCODED_VALUES = 1 << 26  # At a time, since all the features may not fit on the device.
_HOW_TO_MATCH = (
    "Pass ids='same' if its nodes are numbered the same, or a tensor of each node's id in the "
    "training graph"
)


class Model(torch.nn.Module):
    """A trained network and the preparation of its input, from a `Report` or `load_model`.

    Attributes:
        encoder: Makes the network's input of id embeddings and features; None for most models.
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
    summaries: Tensor | None

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape, self.target = settings, shape, shape.target
        self.extra: dict[str, object] = {}
        s, nodes = settings, shape.num_nodes
        outputs = None if shape.on_pairs else shape.num_classes
        num_labels = s.label_inputs * (outputs or 0)
        width = shape.num_features + s.positions + num_labels + shape.num_summaries
        if width == 0 and not s.id_embeddings:
            other = "label_inputs" if shape.on_pairs else "positions (such as 128)"
            raise ValueError(
                f"the graph has no x: give it features, or set {other} or id_embeddings"
            )
        self.encoder = None
        if s.id_embeddings or not s.project:
            rates = s.id_dropout, s.input_dropout, s.feature_scale
            self.encoder = Encoder(s.hidden, nodes * s.id_embeddings, width, *rates)
        self.net = _network(s, None if self.encoder else width, outputs)
        self.decoder = _decoder(s, shape)
        buffers = {
            "moments": scaling.unfitted(s.scaling, shape.num_features),
            "positions": torch.empty(nodes, s.positions) if s.positions else None,
            "labels": torch.empty(nodes, dtype=torch.long) if num_labels else None,
            "summaries": torch.zeros(nodes, shape.num_summaries) if shape.num_summaries else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def predict(self, data: Data, ids: Ids = None, *, nodes: Nodes = None) -> Tensor:
        """Class probabilities, from exact inference over all neighbours.

        Args:
            data: A graph with the columns of `x`, and any `edge_weight`, that training had.
            ids: For a model with per-node state on a graph other than its own: "same" if the
                nodes are numbered as in training, with any new ones last; or [N], each node's id
                in the training graph, with -1 for a new node. `positions` cannot serve new nodes.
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
        if self.shape.on_pairs:
            raise ValueError("this model predicts the labels of pairs: call score(data, pairs)")
        return self.target.predict(self._infer(compress(data), ids, nodes, embeddings=False))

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
        return self._infer(compress(data), ids, nodes, embeddings=True)

    def score(self, data: Data, pairs: Tensor, ids: Ids = None) -> Tensor:
        """Scores pairs of nodes as links or, for a model from `train_edges`, predicts their labels.

        Args:
            data, ids: As in `predict`.
            pairs: [2, P] sources and destinations.

        Returns:
            [P] scores, of which higher is likelier; [P] numbers; or [P, classes] probabilities.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.score(cora(), torch.tensor([[0, 0, 7], [5, 9, 2]])).shape
            torch.Size([3])
        """
        graph, pairs = self._sided(data), as_numbers(pairs, "pairs")
        pairs = as_pairs(pairs, "pairs")
        check_ids(pairs, graph.num_nodes, "pairs")
        scorer = self.scorer(self._output(graph, ids, True), Links(graph))
        out = scorer.pairs(pairs[0].long(), pairs[1, :, None].long())[:, 0]
        out = self.target.predict(out) if self.target and self.shape.on_pairs else out
        return out.to(graph.adjacency.ptr.device)

    def recommend(
        self, data: Data, nodes: Nodes = None, k: int = 10, ids: Ids = None
    ) -> tuple[Tensor, Tensor]:
        """Each node's likeliest new links, among all nodes or all those of the other side.

        Args:
            data, ids: As in `predict`. The links that `data` has are not recommended again.
            nodes: Ids or a mask. By default all nodes or, with two sides, all users.
            k: How many to recommend for each.

        Returns:
            The [nodes, k] ids, best first, and their scores. Where too few candidates are left, a
            row ends in ids of -1 and scores of minus infinity.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.recommend(cora(), [0, 7], k=5)[0].shape
            torch.Size([2, 5])
        """
        if self.shape.on_pairs:
            raise ValueError("this model predicts labels, not links: call score(data, pairs)")
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"k must be an integer from 1 up, not {k!r}")
        graph = self._sided(data)
        links = Links(graph)
        if nodes is None:
            nodes = torch.arange(graph.num_nodes) if links.side is None else ~links.side
        sources = node_ids(nodes, graph.num_nodes, "nodes")
        targets, scores = links.best(self.scorer(self._output(graph, ids, True), links), sources, k)
        return targets.to(graph.adjacency.ptr.device), scores.to(graph.adjacency.ptr.device)

    def run_on(self, device: torch.device | str) -> None:
        """Moves the network, the encoder and the decoder. Other per-node state stays behind."""
        for module in self.children():
            module.to(device)

    def scorer(self, z: Tensor, links: Links) -> EmbeddingScorer:
        """What scores pairs, given the embeddings of the graph that has these links."""
        s, decoder, offset = self.settings, self.decoder or DotDecoder(), None
        z = z.to(next(decoder.parameters(), z).device)
        if s.popularity:  # The loss taught log(chance of a link / chance of being a negative).
            offset = s.temperature * s.degree_power * links.degree.clamp(min=1).log().to(z.device)
        return EmbeddingScorer(decoder, z, offset)

    def _sided(self, data: Data) -> CompressedData:
        graph = compress(data)
        if self.shape.two_sided and not self.shape.on_pairs and "side" not in graph:
            if (side := evident_side(graph.adjacency)) is None:
                raise ValueError("the model needs data.side, which marks users 0 and items 1")
            graph.side = side
        return graph

    def _infer(self, graph: CompressedData, ids: Ids, nodes: Nodes, embeddings: bool) -> Tensor:
        chosen = slice(None) if nodes is None else node_ids(nodes, graph.num_nodes, "nodes")
        return self._output(graph, ids, embeddings)[chosen].to(graph.adjacency.ptr.device)

    def _output(self, graph: CompressedData, ids: Ids, embeddings: bool) -> Tensor:
        rows = self._state_rows(graph, ids)
        inputs = encoded(self.encoder, self.inputs(graph, rows), rows)
        return placement.inference(self.net, inputs, embeddings=embeddings)

    def _state_rows(self, data: CompressedData, ids: Ids) -> Tensor | None:
        """Each node's row in the per-node state; None where they are in the same order."""
        known = self.shape.num_nodes
        if known and ids is None and fingerprint(data.adjacency) not in self.shape.graphs:
            other = "this model holds state for the nodes of one graph, and this graph is another"
            if not self.serves_other_graphs:
                raise ValueError(f"{other}. {_HOW_TO_MATCH}")
            warnings.warn(f"{other}, so only features are used. {_HOW_TO_MATCH}", stacklevel=5)
            return torch.full((data.num_nodes,), -1)
        rows = state_rows(ids, data.num_nodes, known)
        if self.positions is not None and rows is not None and (rows < 0).any():
            raise ValueError(
                f"node {int((rows < 0).nonzero()[0])} is new, and this model cannot serve unseen "
                f"nodes: it knows {known} nodes by their place in its training graph"
            )
        return rows

    @property
    def serves_other_graphs(self) -> bool:
        """Whether it can work from features alone, on a graph where it knows no node."""
        return self.shape.num_features > 0 and self.positions is None and self.labels is None

    def inputs(
        self, data: CompressedData, rows: Tensor | None = None, summaries: Tensor | None = None
    ) -> CompressedData:
        """The graph as the encoder, or else the network, reads it. Labels come last in `x`."""
        out, shape, settings = copy.copy(data), self.shape, self.settings
        device, parts = data.adjacency.ptr.device, []
        out.pop("side", None)
        if shape.num_features:
            found = data.x.size(1) if "x" in data else 0
            if found != shape.num_features:
                raise ValueError(f"the model takes {shape.num_features} features, not {found}")
            parts.append(scaling.scaled(data.x, settings.scaling, self.moments))
        if self.positions is not None:
            parts.append(rows_of(self.positions, rows).to(device))
        if self.labels is not None:
            labels = rows_of(self.labels, rows, missing=-1).to(device)
            parts.append(
                (labels[:, None] == torch.arange(shape.num_classes or 0).to(device)).float()
            )
        if self.summaries is not None:
            parts.append(
                (rows_of(self.summaries, rows) if summaries is None else summaries).to(device)
            )
        out.x = features.joined(parts) if parts else torch.empty(data.num_nodes, 0, device=device)
        if not shape.weighted:
            out.pop("edge_weight", None)
        elif "edge_weight" not in out:
            raise ValueError("the model was trained with edge weights, but data has no edge_weight")
        if not settings.message_passing:
            out = transforms.only_edges(out, torch.zeros(out.num_edges, dtype=torch.bool))
        out = transforms.with_reverses(out) if settings.reverse_edges else out
        out = transforms.with_self_loops(out) if settings.self_loops else out
        if settings.diffusion:
            out = diffused(out, settings.diffusion, shape.lossy_diffusion)
        return transforms.degree_normalized(out) if settings.degree_norm else out


def _network(s: Settings, width: int | None, outputs: int | None) -> SAGENet:
    """With no `width`, it follows an encoder, which does the input dropout."""
    net = SAGENet(
        width or s.hidden,
        s.hidden,
        len(s.fanouts),
        outputs,
        s.dropout,
        s.head,
        input_dropout=s.input_dropout if width else 0.0,
        norm=None if s.norm == "none" else s.norm,
        residual=s.residual,
        act=None if s.act == "none" else s.act,
        last_act=s.last_act,
        aggr=s.aggr,
        normalize=s.normalize,
        q_act=None if s.q_act == "none" else s.q_act,
        bias=s.project,
        project=s.project,
        root_scale=1.0 if s.project else s.root_scale,
    )
    for conv in net.modules():
        if isinstance(conv, WeightedSAGEConv) and s.project:
            conv.W.weight.data[:, conv.aggr_channels :] *= s.root_scale
    return net


def _decoder(settings: Settings, shape: Shape) -> Decoder | None:
    if shape.num_classes is not None:
        return LabelDecoder(settings.hidden, shape.num_classes) if shape.on_pairs else None
    if settings.decoder == "dot":
        return DotDecoder()
    return (MLPDecoder if settings.decoder == "mlp" else DistMultDecoder)(settings.hidden)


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


def new_model(
    settings: Settings, shape: Shape, data: CompressedData, labels: Tensor | None = None
) -> Model:
    """An untrained model for `data` and its nodes' training `labels` (-1 elsewhere)."""
    if settings.label_inputs and not (shape.on_pairs or isinstance(shape.target, Classes)):
        raise ValueError("label_inputs needs one class a node")
    if settings.scaling != "none" and "x" not in data:
        raise ValueError("scaling needs features, but the graph has no x")
    model = Model(settings, shape)
    if settings.feature_scale != 1 and model.encoder and model.encoder.projection is None:
        raise ValueError("feature_scale needs features, but the graph has no x")
    sees_degree = settings.aggr == "sum" and model.moments is None
    x = data.x if "x" in data and not (shape.num_nodes or sees_degree) else None
    exact = settings.scaling in ("robust", "mixed")
    if x is not None and features.is_constant(x if exact else features.narrowed(x)):
        raise ValueError(
            "x is the same for every node, so they would all get the same output: give it "
            "features, or set positions (such as 128)"
        )
    if model.moments is not None:
        model.moments = scaling.fitted(data.x, settings.scaling)
    if settings.positions:
        undirected = transforms.with_reverses(data).adjacency
        model.positions = features.positional_encoding(undirected, settings.positions)
    if model.labels is not None:
        model.labels = labels
    if model.encoder is not None and model.encoder.table is not None and shape.target is None:
        # No step may ever reach a node without links, which is then better off as a new one.
        model.encoder.table[Links(data).undirected.ptr.diff() == 0] = 0
    return model
