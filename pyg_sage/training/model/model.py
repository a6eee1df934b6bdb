"""What a trained model answers: predictions, embeddings, scores and recommendations."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, check_ids
from pyg_sage.graph.arrays import as_numbers
from pyg_sage.graph.attributes import node_ids
from pyg_sage.graph.csr import as_pairs
from pyg_sage.graph.sides import evident_side
from pyg_sage.nn.decoders import DotDecoder
from pyg_sage.nn.ranking import EmbeddingScorer
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.links import Links
from pyg_sage.training.model.pipeline import Pipeline
from pyg_sage.training.model.state import Ids
from pyg_sage.training.model.targets import Numbers, Target

Nodes = Tensor | Sequence[int] | tuple[str, Any] | None


class Model(Pipeline):
    """A trained network and the preparation of its input, from a `Report` or `load_model`.

    Attributes:
        preprocessor: Scales the features, and adds per-node state and edges.
        encoder: Makes the network's input of id embeddings and features; None for most models.
        net: The network alone, which expects what those two give.
        target: What the outputs mean; None for a model of links.
        decoder: Scores pairs of embeddings; None for a model of nodes.
        settings: What it was trained with.
        extra: Plain JSON that is saved with the model, for whoever made it.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Settings, train_nodes
        >>> model = train_nodes(cora(), Settings(hidden=16, epochs=1)).model
        >>> model.predict(cora(), nodes=[0, 5]).shape, model.embed(cora()).shape
        (torch.Size([2, 7]), torch.Size([2708, 16]))
    """

    def forward(
        self,
        data: Data | Tensor,
        edge_index: Tensor | None = None,
        edge_weight: Tensor | None = None,
        *,
        ids: Ids = None,
    ) -> Tensor:
        """The preprocessing and then the network, in one pass that autograd follows.

        Args:
            data: A graph or a batch; or `x`, with `edge_index` and any `edge_weight` after it.
            ids: As in `predict`. For a batch of the training graph, pass its `n_id`.

        Returns:
            [N, out] on the model's device: the logits of `predict`'s probabilities, its numbers
            or, for a model of pairs, the embeddings.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_nodes
            >>> data = cora()
            >>> model = train_nodes(data, Settings(hidden=16, epochs=1, scaling="rows")).model
            >>> model(data.x, data.edge_index).shape
            torch.Size([2708, 7])
        """
        if isinstance(data, Tensor):
            if edge_weight is not None and not self.shape.weighted:
                raise ValueError("edge_weight would be ignored: the model was trained without it")
            data = Data(x=data, edge_index=edge_index, edge_weight=edge_weight)
        elif edge_index is not None or edge_weight is not None:
            raise ValueError("pass a graph, or x and its edges, but not both")
        graph, device = compress(data), self._device
        if "edge_weight" in data and data.edge_weight.requires_grad:
            raise ValueError("no gradient reaches edge_weight here: call model.net for that")
        if "x" in graph and getattr(data.x, "requires_grad", False):
            graph.x = data.x
        rows = self.preprocessor.rows(graph, ids if self.shape.num_nodes else None)
        inputs = self.preprocessor(graph, rows).to(device)
        x = self._encode(inputs.x, rows)
        return self._scored(self.net(x, inputs.adjacency.edge_index(), inputs.get("edge_weight")))

    def predict(
        self, data: Data, ids: Ids = None, *, nodes: Nodes = None, time: Any = None
    ) -> Tensor:
        """Class probabilities, calibrated on validation, or numbers; from all neighbours.

        Args:
            data: A graph with the types, the columns and any `edge_weight` that training had.
            ids: For a model with per-node state on a graph other than its own: "same" if the
                nodes are numbered as in training, with any new ones last; or [N], each node's id
                in the training graph, with -1 for a new node. With types, a dict of those.
            nodes: Ids or a mask of the nodes to return; all by default. For a few nodes, the first
                call prepares the graph, and later ones cost only the nodes' neighbourhoods.
            time: For a model with times: one for all the nodes, or one for each. By default it is
                a node's own, or else the graph's latest.

        Returns:
            [nodes, classes], or [nodes] or [nodes, targets] numbers, on the graph's device.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_nodes
            >>> data = cora()
            >>> model = train_nodes(data, Settings(hidden=16, epochs=1)).model
            >>> model.predict(data, nodes=data.test_mask).shape
            torch.Size([1000, 7])
        """
        target, out = self._node_target, self._infer(data, ids, nodes, time, embeddings=False)
        return target.predict(out if self.calibration is None else self.calibration(out))

    def classify(
        self, data: Data, ids: Ids = None, *, nodes: Nodes = None, time: Any = None
    ) -> Tensor:
        """The classes that the report scored: the likeliest, or those that pass `threshold`.

        The arguments are those of `predict`.

        Returns:
            [nodes] classes or, for several labels a node, [nodes, labels] booleans.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_nodes
            >>> train_nodes(cora(), Settings(hidden=16, epochs=1)).model.classify(cora()).shape
            torch.Size([2708])
        """
        if isinstance(self._node_target, Numbers):
            raise ValueError("this model predicts numbers: call predict")
        out = self._scored(self._infer(data, ids, nodes, time, embeddings=False))
        out = out if self.calibration is None else self.calibration.for_decisions(out)
        return out > 0 if self.shape.multilabel else out.argmax(1)

    @property
    def threshold(self) -> Tensor | None:
        """The probability from which `classify` gives class 1 of two, or each of several labels."""
        if self.calibration is None or not (self.shape.multilabel or self.shape.num_classes == 2):
            return None
        offset = self.calibration.offset
        return (-(offset if self.shape.multilabel else offset[1] - offset[0])).sigmoid()

    def embed(self, data: Data, ids: Ids = None, *, nodes: Nodes = None, time: Any = None) -> Any:
        """Embeddings, the last conv's output. The arguments are those of `predict`.

        Returns:
            [nodes, hidden], on the graph's device. For a `HeteroData`, a dict of them by node type,
            unless `nodes` picks some: ids of the labelled type, or a pair of a type and its ids.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.embed(cora()).shape
            torch.Size([2708, 16])
        """
        return self._infer(data, ids, nodes, time, embeddings=True)

    def score(self, data: Data, pairs: Tensor, ids: Ids = None, *, time: Any = None) -> Tensor:
        """Scores pairs of nodes as links or, for a model from `train_edges`, predicts their labels.

        Args:
            data, ids: As in `predict`.
            pairs: [2, P] sources and destinations, each by its own type's ids.
            time: For a model with times: one for all the pairs, or one for each. Only edges from
                strictly before it are read. Each distinct time costs a pass over the graph.

        Returns:
            [P] scores, of which higher is likelier; [P] numbers; or [P, classes] probabilities.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.score(cora(), torch.tensor([[0, 0, 7], [5, 9, 2]])).shape
            torch.Size([3])
        """
        graph, pairs = self._sided(data, time), as_numbers(pairs, "pairs")
        pairs = as_pairs(pairs, "pairs")
        check_ids(pairs, graph.num_nodes, "pairs")
        scorer = self.scorer(self._output(graph, ids, True), Links(graph))
        out = scorer.pairs(pairs[0].long(), pairs[1, :, None].long())[:, 0]
        out = self.target.predict(out) if self.target and self.shape.on_pairs else out
        return out.to(graph.adjacency.ptr.device)

    def recommend(
        self, data: Data, nodes: Nodes = None, k: int = 10, ids: Ids = None, *, time: Any = None
    ) -> tuple[Tensor, Tensor]:
        """Each node's likeliest new links, among all nodes or all those of the other side.

        Args:
            data, ids: As in `predict`. The links that `data` has are not recommended again.
            nodes: Ids or a mask. By default all nodes or, with two sides, all users. For a
                `HeteroData`, the relation's sources, or a pair of either end's type and its ids.
            k: How many to recommend for each.
            time: As in `score`. A node whose own time is later is not recommended.

        Returns:
            The [nodes, k] ids, best first, and their scores. Where too few candidates are left, a
            row ends in ids of -1 and scores of minus infinity.

        Example:
            >>> from pyg_sage.datasets import cora
            >>> from pyg_sage.training import Settings, train_links
            >>> model = train_links(cora(), Settings(hidden=16, epochs=1, max_steps=1)).model
            >>> model.recommend(cora(), [0, 7], k=5)[0].shape
            torch.Size([2, 5])
        """
        self._check_recommending(k)
        graph = self._sided(data, time)
        links = Links(graph)
        if nodes is None:
            nodes = torch.arange(graph.num_nodes) if links.side is None else ~links.side
        sources = node_ids(nodes, graph.num_nodes, "nodes")
        targets, scores = links.best(self.scorer(self._output(graph, ids, True), links), sources, k)
        return targets.to(graph.adjacency.ptr.device), scores.to(graph.adjacency.ptr.device)

    def scorer(self, z: Tensor, links: Links) -> EmbeddingScorer:
        """What scores pairs, given the embeddings of the graph that has these links."""
        s, decoder, offset = self.settings, self.decoder or DotDecoder(), None
        z = z.to(next(decoder.parameters(), z).device)
        if s.popularity:  # The loss taught log(chance of a link / chance of being a negative).
            offset = s.temperature * s.degree_power * links.popularity.log().to(z.device)
        return EmbeddingScorer(decoder, z, offset)

    def _check_recommending(self, k: int) -> None:
        if self.shape.on_pairs:
            raise ValueError("this model predicts labels, not links: call score(data, pairs)")
        if not isinstance(k, Integral) or k < 1:
            raise ValueError(f"k must be an integer from 1 up, not {k!r}")

    def _sided(self, data: Data, time: Any = None) -> CompressedData:
        if time is not None:
            raise ValueError("this model was trained on a graph without times, and takes no time")
        graph = compress(data, sided=not self.shape.on_pairs)
        if self.shape.two_sided and not self.shape.on_pairs and "side" not in graph:
            if (side := evident_side(graph.adjacency)) is None:
                raise ValueError("the model needs data.side, which marks users 0 and items 1")
            graph.side = side
        return graph

    @property
    def _node_target(self) -> Target:
        if self.target is None:
            raise ValueError("this model was trained without labels: it embeds, but has no classes")
        if self.shape.on_pairs:
            raise ValueError("this model predicts the labels of pairs: call score(data, pairs)")
        return self.target

    def _scored(self, out: Tensor) -> Tensor:
        """The network's outputs as calibrated logits, or as numbers on the labels' scale."""
        if self.target is None or self.shape.on_pairs:
            return out
        return self.target.scored(out if self.calibration is None else self.calibration(out))

    @property
    def serves_other_graphs(self) -> bool:
        """Whether it can work from features alone, on a graph where it knows no node."""
        return self.preprocessor.serves_other_graphs
