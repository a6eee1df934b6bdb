"""What turns a graph into a network's input: scaled features, per-node state and added edges."""

import copy
import warnings

import numpy as np
import torch
from torch import Tensor

from pyg_sage.graph import CompressedData, sparse, transforms
from pyg_sage.graph.diffusion import diffused
from pyg_sage.training.model import features, scaling
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.state import Ids, positions_of, rows_of, state_rows
from pyg_sage.training.settings import Settings

_HOW_TO_MATCH = (
    "Pass ids='same' if its nodes are numbered the same, or a tensor of each node's id in the "
    "training graph"
)


class Preprocessor(torch.nn.Module):
    """It is fitted once, before training, and stays on the CPU or with the graph.

    `features` works row by row, so that it serves a neighbourhood as it does the whole graph.
    """

    moments: Tensor | None
    positions: Tensor | None
    labels: Tensor | None
    summaries: Tensor | None

    def __init__(self, settings: Settings, shape: Shape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape
        s, nodes = settings, shape.num_nodes
        target = shape.target if s.label_inputs and not shape.on_pairs else None
        self.num_labels = 0 if target is None else target.num_inputs  #: The last columns.
        self.num_state = s.positions + shape.num_summaries + self.num_labels
        self.width = shape.num_features + self.num_state
        buffers = {
            "moments": scaling.unfitted(s.scaling, shape.num_features),
            "positions": torch.empty(nodes, s.positions) if s.positions else None,
            "labels": None if target is None else target.unknown(nodes),
            "summaries": torch.zeros(nodes, shape.num_summaries) if shape.num_summaries else None,
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def fit(self, data: CompressedData, labels: Tensor | None = None) -> None:
        """Learns from the training graph, and from its nodes' training `labels`."""
        settings, shape = self.settings, self.shape
        if settings.label_inputs and shape.target is None:
            raise ValueError("label_inputs needs labels")
        if settings.scaling != "none" and not shape.num_features:
            raise ValueError("scaling needs features, but the graph has no x or it is not used")
        sees_degree = settings.aggr == "sum" and self.moments is None
        x = data.x if shape.num_features and not (shape.num_nodes or sees_degree) else None
        exact = settings.scaling in ("robust", "mixed")
        if x is not None and features.is_constant(x if exact else features.narrowed(x)):
            raise ValueError(
                "x is the same for every node, so they would all get the same output: give it "
                "features, or set positions (such as 128)"
            )
        binary = settings.scaling == "binary"
        if x is not None and binary and features.is_constant(scaling.scaled(x, "binary", None)):
            raise ValueError(
                "scaling='binary' keeps only the signs of x, which are the same for every node: "
                "use 'robust' for measurements"
            )
        if self.moments is not None:
            self.moments = scaling.fitted(data.x, settings.scaling)
        if settings.positions:
            undirected = transforms.with_reverses(data).adjacency
            self.positions = features.positional_encoding(undirected, settings.positions)
        if self.labels is not None:
            self.labels = labels

    @property
    def serves_other_graphs(self) -> bool:
        """Whether it can work from features alone, on a graph where it knows no node."""
        needs_state = self.positions is not None or self.labels is not None
        return self._has_features and (not needs_state or self.settings.state_dropout > 0)

    @property
    def _has_features(self) -> bool:
        """Those of a typed graph are kept elsewhere."""
        schema = self.shape.schema
        return self.shape.num_features > 0 if schema is None else schema.has_features

    def rows(self, data: CompressedData, ids: Ids) -> Tensor | None:
        """Each node's row in the per-node state; None where they are in the same order."""
        known = self.shape.num_nodes
        if known and ids is None and not self._knows(data):
            other = "this model holds state for the nodes of one graph, and this graph is another"
            if not self.serves_other_graphs:
                raise ValueError(f"{other}. {_HOW_TO_MATCH}")
            warnings.warn(f"{other}, so only features are used. {_HOW_TO_MATCH}", stacklevel=5)
            return torch.full((data.num_nodes,), -1)
        return state_rows(ids, data.num_nodes, known)

    def _knows(self, data: CompressedData) -> bool:
        """Whether it is the training graph. Another with its edges has mostly other features."""
        if fingerprint(data.adjacency) not in self.shape.graphs:
            return False
        if not self.shape.probes or "x" not in data:
            return True
        return bool(np.isclose(features.probes(data.x), self.shape.probes, 0.01).mean() >= 0.5)

    def forward(
        self, data: CompressedData, rows: Tensor | None = None, summaries: Tensor | None = None
    ) -> CompressedData:
        """The graph as the encoder, or else the network, reads it."""
        out, state = self.edges(data), self.state(data, rows, summaries)
        x = data.x if "x" in data else torch.empty(data.num_nodes, 0)
        out.x = self.features(x, state).to(data.adjacency.ptr.device)
        return out

    def state(
        self, data: CompressedData, rows: Tensor | None = None, summaries: Tensor | None = None
    ) -> list[Tensor]:
        """The per-node state of this graph's nodes, as dense columns. Labels come last."""
        parts = []
        if self.positions is not None:
            parts.append(positions_of(self.positions, rows, data))
        if self.summaries is not None:
            parts.append(rows_of(self.summaries, rows) if summaries is None else summaries)
        if self.labels is not None and (target := self.shape.target):
            parts.append(rows_of(target.inputs(self.labels), rows))
        return parts

    def features(self, x: Tensor, state: list[Tensor]) -> Tensor:
        """Some nodes' scaled `x`, which may have no columns, beside their rows of `state`."""
        parts = [part.to(x.device) for part in state]
        if width := self.shape.num_features:
            if x.size(1) != width:
                raise ValueError(f"the model takes {width} features, not {x.size(1)}")
            parts.insert(0, scaling.scaled(x, self.settings.scaling, self.moments))
        return features.joined(parts) if parts else torch.empty(len(x), 0, device=x.device)

    def edges(self, data: CompressedData) -> CompressedData:
        """The graph that messages pass over, with no attribute but its weights."""
        out, shape, settings = copy.copy(data), self.shape, self.settings
        for key in "side", "x", *["edge_weight"] * (not shape.weighted):
            out.pop(key, None)
        if shape.weighted and "edge_weight" not in out:
            raise ValueError("the model was trained with edge weights, but data has no edge_weight")
        if not settings.message_passing:
            out = transforms.only_edges(out, torch.zeros(out.num_edges, dtype=torch.bool))
        out = transforms.with_reverses(out) if settings.reverse_edges else out
        out = transforms.with_self_loops(out) if settings.self_loops else out
        if settings.diffusion:
            out = diffused(out, settings.diffusion, shape.lossy_diffusion)
        return transforms.degree_normalized(out) if settings.degree_norm else out

    def hide(self, x: Tensor, nodes: Tensor, seeds: Tensor) -> None:
        """Blanks what a training step must not see, in these `nodes`' rows of the input.

        That is the label of each of the labelled `seeds`, in every copy of it, and whatever
        `state_dropout` draws. The state's columns are the last of `x`.
        """
        rate, first = self.settings.state_dropout, x.size(1) - self.num_state
        if rate and self._has_features and _chance(nodes.device) < rate:
            _blank(x, torch.ones_like(nodes, dtype=torch.bool), first, x.size(1))
            return
        if rate and self.settings.positions:
            drawn = torch.rand(len(nodes), device=nodes.device) < rate
            _blank(x, drawn, first, first + self.settings.positions)
        if self.num_labels and len(seeds):
            seeds = seeds.sort().values
            hidden = seeds[torch.searchsorted(seeds, nodes).clamp_(max=len(seeds) - 1)] == nodes
            _blank(x, hidden, x.size(1) - self.num_labels, x.size(1))


def _chance(device: torch.device) -> float:
    """A uniform number. While a GPU takes a step, the CPU's generator belongs to the loader."""
    if device.type != "cuda":
        return float(torch.rand(()))
    generator = torch.cuda.default_generators[device.index]  # It advances on the host.
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # Offsets are multiples of 4.
    return hash((generator.initial_seed(), offset)) % 2**62 / 2**62


def _blank(x: Tensor, rows: Tensor, start: int, stop: int) -> None:
    """Zeroes those columns in the rows that the mask marks."""
    if sparse.is_csr(x):
        among = (x.col_indices() >= start) & (x.col_indices() < stop)
        x.values().masked_fill_(sparse.per_entry(x, rows) & among, 0)
    else:
        x[:, start:stop].masked_fill_(rows[:, None], 0)
