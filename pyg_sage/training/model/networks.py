"""The network and the decoder that a model's settings describe."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch_geometric.nn import MessagePassing

from pyg_sage.graph import CompressedData
from pyg_sage.graph.sparse import to_dense
from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.nn.decoders import Decoder, DistMultDecoder, DotDecoder, LabelDecoder, MLPDecoder
from pyg_sage.nn.stack import Dropout, evaluating
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.settings import Settings, changed

Network = Callable[[int, int], torch.nn.Module]  #: From the input's width and the output's.

#: The settings that describe our layers, and so not a user's.
LAYER_SETTINGS = (
    *("hidden", "aggr", "act", "q_act", "last_act", "normalize", "norm", "residual", "head"),
    *("dropout", "root_scale", "project"),
)


def layer_options(s: Settings) -> dict[str, Any]:
    """What `SAGENet` and `HeteroSAGENet` both take from the settings."""
    names = "norm", "act", "q_act"
    options = {name: None if getattr(s, name) == "none" else getattr(s, name) for name in names}
    plain = "dropout", "head", "residual", "last_act", "aggr", "normalize"
    options |= {"project": s.project, "bias": s.project}
    options["root_scale"] = 1.0 if s.project else s.root_scale
    return options | {name: getattr(s, name) for name in plain}


def scale_roots(net: torch.nn.Module, factor: float) -> None:
    for conv in net.modules():
        if isinstance(conv, WeightedSAGEConv) and conv.project:
            conv.W.weight.data[:, conv.aggr_channels :] *= factor


def new_network(s: Settings, width: int | None, outputs: int | None) -> SAGENet:
    """With no `width`, it follows an encoder, which does the input dropout."""
    net = SAGENet(
        width or s.hidden,
        s.hidden,
        len(s.fanouts),
        outputs,
        input_dropout=s.input_dropout if width else 0.0,
        **layer_options(s),
    )
    scale_roots(net, s.root_scale)
    return net


def headless(net: Any) -> Any:
    """A view of one of our networks that stops before its head. It shares all the weights."""
    view = copy.copy(net)
    vars(view)["head"] = None  # Found before the submodule is, and not shared.
    return view


def _hops(module: torch.nn.Module) -> int:
    """Such layers as APPNP pass messages `K` times."""
    convs = [part for part in module.modules() if isinstance(part, MessagePassing)]
    return max(1, sum(getattr(conv, "K", 1) for conv in convs))


def _layers(module: torch.nn.Module) -> str:
    """Each layer's class, plain options and weights' shapes. A `repr` leaves out too many."""
    lines = []
    for path, layer in module.named_modules():
        public = {name: value for name, value in vars(layer).items() if name[0] != "_"}
        named = {name: getattr(value, "__name__", value) for name, value in public.items()}
        options = sorted(item for item in named.items() if isinstance(item[1], int | float | str))
        shapes = [list(w.shape) for w in layer.parameters(recurse=False) if not is_lazy(w)]
        lines.append(f"{path} {type(layer).__name__} {options} {shapes}")
    return "\n".join(lines)


def examine(network: Network, width: int, outputs: int) -> tuple[int, str]:
    """How often it passes messages, and its layers. Each run must get weights of its own."""
    with torch.random.fork_rng([]):
        first, second = (_built(network, width, outputs) for _ in range(2))
    if any(weight.requires_grad for weight in {*first.parameters()} & {*second.parameters()}):
        raise ValueError("network must build a new module at each call, or runs would share one")
    return _hops(first), _layers(first)


def _built(network: Network, width: int, outputs: int) -> torch.nn.Module:
    module = network(width, outputs)
    if not isinstance(module, torch.nn.Module):
        raise ValueError(f"network must return a torch.nn.Module, not {module!r:.60}")
    if any(isinstance(m, MessagePassing) and getattr(m, "cached", False) for m in module.modules()):
        raise ValueError("a layer with cached=True would keep the first batch's edges for good")
    try:
        inspect.signature(module.forward).bind("x", "edge_index")
    except TypeError:
        raise ValueError("the network's forward must take (x, edge_index)") from None
    return module


class OwnNetwork(torch.nn.Module):
    """Gives a user's `module(x, edge_index)` what the trainer needs of a `SAGENet`."""

    def __init__(
        self, network: Network, s: Settings, width: int | None, outputs: int, weighted: bool
    ) -> None:
        super().__init__()
        self.module = module = _built(network, width or s.hidden, outputs)
        self.input_dropout = Dropout(s.input_dropout if width else 0.0)
        self.hidden_channels, self.out_channels, self.hops = s.hidden, outputs, _hops(module)
        takes = "edge_weight" in inspect.signature(module.forward).parameters
        if not (takes and getattr(module, "supports_edge_weight", True)):
            for name in changed(s, ["diffusion", "degree_norm"]):
                raise ValueError(f"{name} weighs the edges, but the network takes no edge_weight")
            if weighted:
                raise ValueError(
                    "the network takes no edge_weight: remove data.edge_weight, or pass "
                    "Settings(edge_weight='ignore')"
                )
        if any(map(is_lazy, module.parameters())):  # The EMA and fine-tuning need their sizes.
            weight = torch.ones(1) if weighted else None
            with evaluating(self):
                self(torch.zeros(2, width or s.hidden), torch.tensor([[0], [1]]), weight)

    def forward(
        self, x: Tensor, edge_index: Tensor, weight: Any = None, nodes: Any = None, _: Any = None
    ) -> Tensor:
        """Every node's output or, with hop counts, the seeds'."""
        weights = {} if weight is None else {"edge_weight": weight}
        out = self.module(to_dense(self.input_dropout(x)).float(), edge_index, **weights)
        if (found := getattr(out, "shape", None)) != (len(x), self.out_channels):
            raise ValueError(f"the network must return {[len(x), self.out_channels]}, not {found}")
        return out if nodes is None else out[: nodes[0]]

    def inference(self, data: CompressedData, weight: Any, embeddings: bool, **_: Any) -> Tensor:
        """One pass over the whole graph, since only that is exact for every kind of layer."""
        if embeddings:
            raise ValueError("a network of your own has only its outputs: see model.net.module")
        device = next(self.parameters()).device
        parts = data.x, data.adjacency.edge_index(), weight
        with evaluating(self):
            out = self(*(None if part is None else part.to(device) for part in parts))
        return out.to(data.x.device)


def new_decoder(settings: Settings, shape: Shape) -> Decoder | None:
    if shape.num_classes is not None:
        return LabelDecoder(settings.hidden, shape.num_classes) if shape.on_pairs else None
    if settings.decoder == "dot":
        return DotDecoder()
    return (MLPDecoder if settings.decoder == "mlp" else DistMultDecoder)(settings.hidden)
