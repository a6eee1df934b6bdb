"""What a run starts from: new weights, a trained model's, or a network of the user's."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pyg_sage.files import checksum
from pyg_sage.graph import CompressedData
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.networks import LAYER_SETTINGS, Network, examine
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.state import rows_of, state_rows
from pyg_sage.training.settings import LINK_SETTINGS, Settings, changed

#: With the depth, these decide what a model's weights mean.
_ARCHITECTURE = (
    *LAYER_SETTINGS,
    *("reverse_edges", "self_loops", "diffusion", "degree_norm", "message_passing", "recency"),
    *("scaling", "positions", "label_inputs", "id_embeddings", "feature_scale", "use_features"),
)
_INPUT_DROPOUTS = ("input_dropout", "id_dropout", "state_dropout")
_FIXED = tuple(name for name in _ARCHITECTURE if name != "dropout")
_FINE_TUNING_RATE = 0.3  # Of the learning rate that the model was trained with.


@dataclass(frozen=True)
class Start:
    """From the trainer's `init`, `init_ids` and `network`."""

    init: Model | None = None
    ids: Any = None
    network: Network | None = None
    fanouts: tuple[int, ...] = ()  #: One for each time that `network` passes messages.
    layers: str | None = None  #: Describes what `network` builds.

    def __post_init__(self) -> None:
        if not isinstance(self.init, Model | None):
            raise ValueError(f"init must be a Model, as load_model gives, not {self.init!r:.60}")
        if self.init is None and self.ids is not None:
            raise ValueError("init_ids needs init")
        if self.init is not None and self.ids is not None and not self.init.shape.num_nodes:
            raise ValueError("init_ids would be ignored: init holds no per-node state")
        if isinstance(self.network, torch.nn.Module) or not callable(self.network or print):
            raise ValueError("network must be a function that builds a module from its two widths")
        if self.init is not None and self.init.shape.own_network != (self.network is not None):
            raise ValueError("with init, pass network only if that model was trained with one")

    def sized(self, shape: Shape) -> "Start":
        """With the fan-outs that `network` needs, as it is built for data of this shape."""
        if self.network is None:
            return self
        hops, layers = examine(self.network, shape.num_features or 64, shape.num_classes or 1)
        return replace(self, fanouts=(15, 10, *[5] * hops)[:hops], layers=layers)

    @cached_property
    def checksums(self) -> dict[str, str | None]:
        """By which a checkpoint knows each of the three arguments."""
        weights = None if self.init is None else self.init.state_dict()
        given = {"init": weights, "init_ids": self.ids, "network": self.layers}
        return {name: None if value is None else _checksum(value) for name, value in given.items()}

    def check(self, asked: Mapping[str, Any]) -> None:
        """Refuses the settings, of those that the user asks for, which cannot be followed."""
        for name, value in asked.items():
            sets_width = name == "hidden" and asked.get("id_embeddings")
            if self.network is not None and name in LAYER_SETTINGS and not sets_width:
                raise ValueError(f"{name} would be ignored: it belongs in your own network")
            if self.init is None:
                continue
            old = getattr(self.init.settings, name)
            if name in _FIXED and value != old:
                raise ValueError(f"init was built with {name}={old!r}, which must stay")
            if name == "fanouts" and len(value) != len(old):
                raise ValueError(f"init has {len(old)} layers, and fanouts needs one for each")

    def adapted(self, candidates: Sequence[Settings], foreign: Sequence[str]) -> Sequence[Settings]:
        """The user's settings. Fields left at their defaults follow `init`, or else `network`."""
        for settings in candidates:
            self.check(
                {name: getattr(settings, name) for name in changed(settings, vars(settings))}
            )
        if self.init is not None and self.init.target is None and "loss" not in foreign:
            candidates = [_scored_like(self.init.settings, s) for s in candidates]
        given: dict[str, Any] = {"fanouts": self.fanouts} if self.fanouts else {}
        if self.init is not None:
            given = _inherited(self.init.settings, _FIXED, foreign)
        return [
            replace(s, **{name: value for name, value in given.items() if not changed(s, [name])})
            for s in candidates
        ]

    def defaults(self, usual: list[Settings], foreign: Sequence[str]) -> list[Settings]:
        """The candidates in place of the `usual` ones. Only other tasks read `foreign` fields."""
        if self.init is not None:
            return [self._fine_tuning(self.init.settings, usual, foreign)]
        if self.network is None:
            return usual
        plain: dict[str, Any] = {name: getattr(Settings, name) for name in LAYER_SETTINGS}
        plain |= {"self_loops": False, "degree_norm": False}  # A layer that wants them has them.
        plain["fanouts"] = self.fanouts
        return list(dict.fromkeys(replace(s, **plain) for s in usual if not s.diffusion))

    def _fine_tuning(
        self, old: Settings, usual: list[Settings], foreign: Sequence[str]
    ) -> Settings:
        """Today's graph sets how long to train, and the old model the rest."""
        like = min(usual, key=lambda s: sum(getattr(s, n) != getattr(old, n) for n in vars(old)))
        settings = replace(like, **_inherited(old, (*_ARCHITECTURE, *_INPUT_DROPOUTS), foreign))
        if self.init is not None and self.init.decoder is not None and "loss" not in foreign:
            lengths = "epochs", "eval_every", "patience", "batch_size", "max_steps", "averaging"
            settings = replace(old, **{name: getattr(like, name) for name in lengths})
        return replace(settings, lr=round(_FINE_TUNING_RATE * settings.lr, 6))

    def shape(self, shape: Shape) -> Shape:
        """Inputs are prepared as they were for `init`."""
        shape = replace(shape, own_network=self.network is not None)
        if self.init is None:
            return shape
        old = self.init.shape
        if (old.schema is None) != (shape.schema is None):
            raise ValueError("init and data must both have types, times or edge_attr, or neither")
        if old.schema and shape.schema and type(old.schema.target) is not type(shape.schema.target):
            raise ValueError("on a typed graph, a model of nodes and one of pairs do not mix")
        if old.num_features != shape.num_features:
            raise ValueError(f"init takes {old.num_features} features, not {shape.num_features}")
        schema = shape.schema and old.schema and shape.schema.following(old.schema)
        return replace(shape, schema=schema, lossy_diffusion=old.lossy_diffusion)

    def transfer(self, model: Model, data: CompressedData, ids: Any) -> None:
        """Gives a new model all of `init` that fits. `ids` match the nodes of `data` to its own."""
        if (init := self.init) is None:
            return
        if (
            self.network is not None
            and init.net.state_dict().keys() != model.net.state_dict().keys()
        ):
            raise ValueError("network has other layers than the one that init was trained with")
        same = _task_of(init) == _task_of(model)
        new, last = model.state_dict(), f"net.convs.{len(model.settings.fanouts) - 1}."
        heads = "net.head", "decoder", *[last] * (not model.settings.head)
        for name, old in init.state_dict().items():
            is_state = name.startswith(("preprocessor", "encoder.table")) and "moments" not in name
            if name not in new or is_state or (name.startswith(heads) and not same):
                continue
            labels = [0 if same else m.preprocessor.num_labels for m in (init, model)]
            if old.shape == new[name].shape:
                new[name].copy_(old)
            elif old.dim() == 2 and len(old) == len(new[name]):  # Labels are the last inputs.
                width = min(old.size(1) - labels[0], new[name].size(1) - labels[1])
                new[name][:, :width] = old[:, :width]
        if init.shape.num_nodes:
            _transfer_state(init, model, data, ids)


def _checksum(value: Any) -> str:
    """Of a tensor, an array, a list or a string, or of a mapping to them."""
    if isinstance(value, Mapping):
        value = sorted((str(key), _checksum(item)) for key, item in value.items())
    elif isinstance(value, Tensor) and value.is_floating_point():
        return checksum(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy())
    return checksum(repr(value.tolist() if hasattr(value, "tolist") else value).encode())


def _inherited(old: Settings, names: Sequence[str], foreign: Sequence[str]) -> dict[str, Any]:
    """Those fields and the sampling, but for what the new task cannot use. Links have no labels."""
    unusable = foreign if "loss" in foreign else (*foreign, "label_inputs")
    return {n: getattr(old, n) for n in (*names, "fanouts", "edge_weight") if n not in unusable}


def _task_of(model: Model) -> tuple[Any, ...]:
    shape = model.shape
    return type(model.target), shape.num_classes, shape.on_pairs, type(model.decoder)


def _scored_like(old: Settings, settings: Settings) -> Settings:
    """Another loss or decoder would move the embeddings, so only asking for one brings it."""
    if changed(settings, LINK_SETTINGS):
        return settings
    return replace(settings, **{name: getattr(old, name) for name in LINK_SETTINGS})


def _transfer_state(init: Model, model: Model, data: CompressedData, ids: Any) -> None:
    """Positions and id embeddings. Labels as inputs are today's."""
    if model.preprocessor.positions is None and not model.settings.id_embeddings:
        return
    if ids is None and not set(init.shape.graphs) & set(model.shape.graphs):
        other = "init holds state for the nodes of one graph, and this graph is another"
        how = (
            "Pass init_ids='same' if its nodes are numbered the same, or each node's id in that "
            "graph, with -1 for a new one"
        )
        if not (init.serves_other_graphs and init.settings.state_dropout):
            raise ValueError(f"{other}. {how}")
        warnings.warn(f"{other}, so all its nodes are taken as new. {how}", stacklevel=2)
        ids = torch.full((data.num_nodes,), -1)
    rows = state_rows("same" if ids is None else ids, data.num_nodes, init.shape.num_nodes)
    if model.preprocessor.positions is not None:
        model.preprocessor.positions = init.preprocessor.state(data, rows)[0].clone()
    if model.encoder is not None and init.encoder is not None and init.encoder.table is not None:
        table: Tensor = model.encoder.table  # type: ignore[assignment]
        table.copy_(rows_of(init.encoder.table, rows))
