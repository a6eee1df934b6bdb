"""Everything that decides what a training run computes, and where and how it is carried out."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

PSEUDO_LABEL_SETTINGS = ("unlabelled_batch", "sharpening", "confidence", "smoothing")
LABEL_SETTINGS = ("regression_loss", "class_weight")
STATE_SETTINGS = (
    "positions",
    "label_inputs",
    "id_embeddings",
    "id_dropout",
    "feature_scale",
    "state_dropout",
    "use_features",
)
TIME_SETTINGS = ("recency", "history_dropout")
LINK_SETTINGS = (
    "loss",
    "temperature",
    "negatives",
    "shared_negatives",
    "degree_power",
    "walk_length",
    "exclude",
    "decoder",
    "popularity",
    "user_power",
    "edge_dropout",
    "decorrelation",
    "other_relations",
)
_OF_VIEWS = ("edge_dropout", "decorrelation")
_NOT_READ_BY = {
    "softmax": ("user_power", *_OF_VIEWS),
    "bce": ("user_power", *_OF_VIEWS),
    "multinomial": _OF_VIEWS,
    "squared": ("user_power", "popularity", *_OF_VIEWS),
    "cca": tuple(
        name for name in LINK_SETTINGS if name not in ("loss", "other_relations", *_OF_VIEWS)
    ),
}
_NOT_WITH_PARTITIONS = ("batch_size", "label_inputs", "consistency")
_FRACTIONS = (
    "history_dropout",
    "dropout",
    "state_dropout",
    "input_dropout",
    "id_dropout",
    "edge_dropout",
    "averaging",
    "confidence",
)
_COUNTS = ("hidden", "epochs", "batch_size", "eval_every", "negatives")
_POSITIVE = ("lr", "temperature", "sharpening")


@dataclass(frozen=True)
class Settings:
    """The network and its training. Each field is also a flag of the experiments.

    Args:
        fanouts: Neighbours to draw at each hop, the seeds' first; -1 takes all. One layer for each.
            Nodes: a last -1 is summed once for all steps where it can be, and then costs no hop.
        hidden: The layers' width.
        aggr: How a node combines its neighbours' messages.
        act: The layers' activation.
        q_act: The messages' activation.
        last_act: Whether the last conv has the activation too.
        normalize: Whether each conv's rows get length 1.
        norm: The normalisation layer after each conv that feeds another layer.
        residual: Whether those convs, but for the first, add their input to their output.
        head: Whether a linear layer gives the class scores, or the last conv.
        dropout: The dropout rate between layers.
        input_dropout: The dropout rate of the features.
        root_scale: Scales the initial weights of a node's own features, against its neighbours'.
        project: If False, the convs have no Q and no W, as in LightGCN; `root_scale` stays fixed.
        message_passing: If False, the convs get no edge, which shows what the graph adds.
        degree_norm: Whether each message is divided by the square roots of both ends' degrees.
        recency: With times, the k-th latest neighbour's message is weighted by k to minus this.
        history_dropout: With times, the fraction of training seeds whose latest past is hidden, so
            that the model can serve from data that is out of date.
        reverse_edges: Whether to add the reverse of each edge that has none.
        self_loops: Whether to give every node an edge to itself.
        diffusion: Messages pass over the graph's diffusion of this many hops; 0 for none.
        edge_weight: Where edge weights act in training: on the messages, or on the draw.
        scaling: "rows" gives each node's features length 1, and "binary" does so with their signs,
            so that a word counts once. "columns" standardises each feature, and "robust" does so
            without regard to outliers, which it then compresses. "mixed" is "robust" for the
            numeric columns of a sparse `x`, and "rows" for the others.
        positions: The width of a positional encoding. It ties the model to this graph.
        label_inputs: Whether other nodes' training labels are features. They tie it likewise.
        state_dropout: Nodes: the fraction of positions that a step hides, for new nodes' sake. With
            features, also the fraction of steps that hide all positions and labels, so that the
            model can serve an unrelated graph.
        use_features: If False, `x` is left out, and the model has only its per-node state.
        id_embeddings: Whether each node has a learned input, added to a projection of the features.
        id_dropout: The fraction of nodes whose id embedding a step hides, for new nodes' sake.
        feature_scale: Multiplies the features' projection that is added to the id embeddings.
        epochs: The most passes over the training nodes or pairs.
        patience: Stop after this many epochs without a better validation score; 0 never stops.
        eval_every: Epochs between validations.
        batch_size: Training nodes or positive pairs a step, over all processes.
        partitions: Nodes: if above 0, each epoch splits the nodes into this many random parts, and
            a step takes the subgraph of one. 1 is the whole graph. Every fan-out must be -1.
        max_steps: The most steps an epoch; 0 for a whole pass.
        lr: Adam's learning rate.
        schedule: Whether the learning rate stays, or warms up and falls to 0 by the last epoch.
        weight_decay: Adam's L2 penalty.
        averaging: The decay of an EMA of the weights, which is scored and kept; 0 for none.
        precision: The precision of matrix products. tf32 differs from float32 on CUDA only, and
            bf16 on a GPU or a processor with AVX512-BF16.
        regression_loss: For numbers. "squared" aims at the mean, "absolute" at the median, and
            "huber" in between. "auto" is "huber" for heavy tails, and otherwise "squared".
        class_weight: "balanced" weighs a label by 1 / its class's size, and "sqrt" by that's root.
        consistency: Nodes: the weight of a loss on unlabelled nodes, against pseudo-labels.
        unlabelled_batch: Nodes: unlabelled nodes a step for that loss.
        sharpening: Nodes: the temperature that sharpens the pseudo-labels.
        confidence: Nodes: pseudo-labels that are less sure than this are left out.
        smoothing: Nodes: how many times the pseudo-labels are averaged over neighbours first.
        decoder: Links: a pair's score is a dot product, one with learned weights, or an MLP.
        loss: Links: "softmax" and "bce" set each positive against negatives that are not edges.
            "multinomial" and "squared" set each source against all nodes, far more cheaply.
            "cca" uses no pairs: it makes two noisy views of each node agree.
        popularity: Links: whether scores get back the degree that the negatives' draw took out.
        user_power: Links: the multinomial loss divides a pair's weight by its source's degree to
            this power.
        edge_dropout: Links: the fraction of edges that each view of the "cca" loss drops.
        decorrelation: Links: the weight in that loss of keeping the channels uncorrelated.
        temperature: Links: scores are divided by this in the loss.
        negatives: Links: negatives for each positive.
        shared_negatives: Links: whether a batch's positives share their negatives.
        degree_power: Links: negatives are drawn by degree to this power; 0 is uniform.
        walk_length: Links: positives are the nodes on random walks this long; 0 takes the edges.
        other_relations: Links: if False, messages pass over the predicted relation alone.
        exclude: Links: which of a batch's positives are hidden from message passing.

    Example:
        >>> Settings(fanouts=[10, 5], hidden=64).fanouts
        (10, 5)
    """

    fanouts: tuple[int, ...] = (15, 10)
    hidden: int = 128
    aggr: Literal["mean", "sum", "max"] = "mean"
    act: Literal["relu", "gelu", "elu", "none"] = "relu"
    q_act: Literal["relu", "none"] = "none"
    last_act: bool = True
    normalize: bool = True
    norm: Literal["layer", "batch", "none"] = "none"
    residual: bool = False
    head: bool = True
    dropout: float = 0.5
    input_dropout: float = 0.0
    root_scale: float = 1.0

    reverse_edges: bool = False
    self_loops: bool = False
    diffusion: int = 0
    edge_weight: Literal["messages", "draw", "ignore"] = "messages"
    scaling: Literal["none", "rows", "binary", "columns", "robust", "mixed"] = "none"
    positions: int = 0
    label_inputs: bool = False
    state_dropout: float = 0.0
    use_features: bool = True

    epochs: int = 100
    patience: int = 0
    eval_every: int = 1
    batch_size: int = 1024
    max_steps: int = 0
    lr: float = 0.01
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = 0.0
    averaging: float = 0.0
    precision: Literal["float32", "tf32", "bf16"] = "float32"

    regression_loss: Literal["auto", "squared", "huber", "absolute"] = "auto"
    class_weight: Literal["none", "sqrt", "balanced"] = "none"
    consistency: float = 0.0
    unlabelled_batch: int = 1024
    sharpening: float = 0.5
    confidence: float = 0.0
    smoothing: int = 0

    loss: Literal["softmax", "bce", "multinomial", "squared", "cca"] = "softmax"
    temperature: float = 0.2
    negatives: int = 256
    shared_negatives: bool = True
    degree_power: float = 0.75
    walk_length: int = 0
    exclude: Literal["reverse", "self", "none"] = "reverse"
    decoder: Literal["dot", "distmult", "mlp"] = "dot"
    popularity: bool = False
    user_power: float = 0.0
    edge_dropout: float = 0.0
    decorrelation: float = 0.001
    other_relations: bool = True

    id_embeddings: bool = False
    id_dropout: float = 0.0
    feature_scale: float = 1.0
    project: bool = True
    degree_norm: bool = False
    message_passing: bool = True
    recency: float = 0.0
    history_dropout: float = 0.0
    partitions: int = 0

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Settings).items():
            value = _plain(getattr(self, name))
            object.__setattr__(self, name, value)
            if get_origin(kind) is Literal:
                valid, wanted = value in get_args(kind), f"one of {', '.join(get_args(kind))}"
            elif name == "fanouts":
                valid = isinstance(value, tuple) and bool(value)
                valid = valid and all(type(k) is int and k >= -1 for k in value)
                wanted = "a tuple of one or more integers from -1 up"
            elif not isinstance(value, float | int if kind is float else kind):
                valid, wanted = False, f"of type {kind.__name__}"
            elif value is True and kind is not bool:  # False can only mean 0.
                valid, wanted = False, "a number"
            elif name in _FRACTIONS:
                valid, wanted = 0 <= value < 1, "at least 0 and below 1"
            elif name in _COUNTS + _POSITIVE:
                valid, wanted = 0 < value < math.inf, "above 0"
            else:
                valid, wanted = 0 <= value < math.inf, "at least 0"
            if not valid:
                raise ValueError(f"{name} must be {wanted}, not {value!r}")
        if self.edge_weight == "draw" and (self.aggr == "max" or -1 in self.fanouts):
            raise ValueError(
                "edge_weight='draw' estimates a weighted mean or sum from a sample, so it takes "
                "neither aggr='max' nor a fan-out of -1"
            )
        if self.partitions and set(self.fanouts) != {-1}:
            raise ValueError("partitions keeps every edge within a part: give fan-outs of -1")
        for name in changed(self, _NOT_WITH_PARTITIONS) if self.partitions else ():
            raise ValueError(f"{name} is for batches of seed nodes, and so not for partitions")
        if self.by_source and (self.decoder == "mlp" or not self.shared_negatives):
            raise ValueError(f"loss={self.loss!r} needs shared negatives, and takes no MLP decoder")
        for name in () if self.id_embeddings else changed(self, ["id_dropout", "feature_scale"]):
            raise ValueError(f"{name} needs id_embeddings")
        if not (self.use_features or self.has_state):
            raise ValueError("use_features=False needs positions, label_inputs or id_embeddings")
        for name in changed(self, _NOT_READ_BY[self.loss]):
            raise ValueError(f"{name} would be ignored: loss={self.loss!r} does not read it")

    @property
    def has_state(self) -> bool:
        """Whether a model holds something for each node of its training graph."""
        return bool(self.positions or self.label_inputs or self.id_embeddings)

    @property
    def by_source(self) -> bool:
        """Whether the loss scores each source once, however many positives it has."""
        return self.loss in ("multinomial", "squared")


def stored_settings(values: dict[str, Any]) -> Settings:
    """From a saved description. Format 1 may have True where a number belongs."""
    flags = {name for name, kind in get_type_hints(Settings).items() if kind is bool}
    numbers = [name for name, value in values.items() if value is True and name not in flags]
    converted: dict[str, Any] = values | dict.fromkeys(numbers, 1)
    return Settings(**converted)


def changed(settings: Settings, names: Iterable[str]) -> list[str]:
    """Those of the named settings that differ from their defaults."""
    return [name for name in names if getattr(settings, name) != getattr(Settings, name)]


def _plain(value: Any) -> Any:
    """NumPy's and torch's values as Python's own, which JSON can hold; sequences as tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


Callback = Callable[[Any], object]


@dataclass(frozen=True)
class Execution:
    """Where and how runs are carried out.

    Args:
        device: cpu, cuda, cuda:1, mps and so on; auto takes CUDA where there is one.
        progress: Whether to show a progress bar, notes and each run's scores.
        checkpoint: A folder for checkpoints.
        resume: Whether to go on from the checkpoints, without repeating finished runs.
        restart: Whether to start afresh, and replace the checkpoints of unfinished runs.
        on_epoch: Is called with an `Epoch` after each. If it returns True, that run ends.
        estimate: Whether to say how long all the runs will take, after the first steps.
        baselines: Whether the report has baselines, which can take longer than the training.

    Example:
        >>> Execution("cpu", checkpoint=Path("checkpoints"), resume=True).resume
        True
    """

    device: str = "auto"
    progress: bool = True
    checkpoint: Path | None = None
    resume: bool = False
    restart: bool = False
    on_epoch: Callback | None = None
    estimate: bool = False
    baselines: bool = True
