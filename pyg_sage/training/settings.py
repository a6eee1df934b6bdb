"""Everything that decides what a training run computes, and where and how it is carried out."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

_SHARES = ("dropout", "input_dropout", "averaging", "confidence")
_COUNTS = ("hidden", "epochs", "batch_size", "eval_every", "negatives")
_POSITIVE = ("lr", "temperature", "sharpening")


@dataclass(frozen=True)
class Settings:
    """The network and its training. Each field is also a flag of the experiments."""

    fanouts: tuple[int, ...] = (15, 10)
    """Neighbours to draw at each hop, the seeds' first; -1 takes all. One layer for each."""
    hidden: int = 128
    """The layers' width."""
    aggr: Literal["mean", "sum", "max"] = "mean"
    """How a node combines its neighbours' messages."""
    act: Literal["relu", "gelu", "elu", "none"] = "relu"
    """The layers' activation."""
    q_act: Literal["relu", "none"] = "none"
    """The messages' activation."""
    last_act: bool = True
    """Whether the last conv has the activation too."""
    normalize: bool = True
    """Whether each conv's rows get length 1."""
    norm: Literal["layer", "batch", "none"] = "none"
    """The normalisation layer after each inner conv."""
    residual: bool = False
    """Whether inner convs add their input to their output."""
    head: bool = True
    """Whether a linear layer gives the class scores, or the last conv."""
    dropout: float = 0.5
    """The dropout rate between layers."""
    input_dropout: float = 0.0
    """The dropout rate of the features."""
    root_scale: float = 1.0
    """Scales the initial weights of each node's own features, against its neighbours'."""

    reverse_edges: bool = False
    """Whether messages also pass against the direction of edges that have no reverse."""
    self_loops: bool = False
    """Whether to give every node an edge to itself."""
    diffusion: int = 0
    """Messages pass over the graph's diffusion of this many hops, a weighted graph; 0 for none."""
    edge_weight: Literal["messages", "draw", "ignore"] = "messages"
    """Where data.edge_weight acts in training: on the messages, or on the draw of neighbours."""
    scaling: Literal["none", "rows", "columns"] = "none"
    """Whether each node's features get length 1, or each column mean 0 and variance 1."""
    positions: int = 0
    """How many features to add that place a node in this graph. They tie the model to it."""
    label_inputs: bool = False
    """Whether other nodes' training labels are features. They tie the model to this graph."""

    epochs: int = 100
    """The most passes over the training nodes or pairs."""
    patience: int = 0
    """Stop after this many epochs without a better validation score; 0 never stops early."""
    eval_every: int = 1
    """Epochs between validations."""
    batch_size: int = 1024
    """Training nodes or positive pairs a step, over all processes."""
    max_steps: int = 0
    """The most steps an epoch; 0 for a whole pass."""
    lr: float = 0.01
    """Adam's learning rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """Whether the learning rate stays, or warms up and then falls to 0 by the last epoch."""
    weight_decay: float = 0.0
    """Adam's L2 penalty."""
    averaging: float = 0.0
    """The decay of a moving average of the weights, which is what gets scored; 0 for none."""
    precision: Literal["float32", "tf32", "bf16"] = "float32"
    """The precision of matrix products. tf32 differs from float32 on CUDA only."""

    consistency: float = 0.0
    """The weight of a loss that pulls unlabelled nodes towards noiseless predictions."""
    unlabelled_batch: int = 1024
    """Unlabelled nodes a step for that loss."""
    sharpening: float = 0.5
    """The temperature that sharpens those predictions."""
    confidence: float = 0.0
    """That loss leaves out the predictions that are less sure than this."""
    smoothing: int = 0
    """How many times those predictions are averaged over neighbours first."""

    loss: Literal["softmax", "bce"] = "softmax"
    """Without labels: a softmax over each positive and its negatives, or binary cross-entropy."""
    temperature: float = 0.2
    """Without labels: dot products are divided by this."""
    negatives: int = 256
    """Without labels: negatives a positive."""
    shared_negatives: bool = True
    """Without labels: whether a batch's positives share their negatives."""
    degree_power: float = 0.75
    """Without labels: negatives are drawn in proportion to degree to this power; 0 is uniform."""
    walk_length: int = 0
    """Without labels: positives are the nodes on random walks this long; 0 takes the edges."""
    exclude: Literal["reverse", "self", "none"] = "reverse"
    """Without labels: which of a batch's positives are hidden from message passing."""

    def __post_init__(self) -> None:
        if isinstance(self.fanouts, list):
            object.__setattr__(self, "fanouts", tuple(self.fanouts))
        for name, kind in get_type_hints(Settings).items():
            value = getattr(self, name)
            if get_origin(kind) is Literal:
                valid, wanted = value in get_args(kind), f"one of {', '.join(get_args(kind))}"
            elif name == "fanouts":
                valid = isinstance(value, tuple) and bool(value)
                valid = valid and all(isinstance(k, int) and k >= -1 for k in value)
                wanted = "a tuple of one or more integers from -1 up"
            elif not isinstance(value, float | int if kind is float else kind):
                valid, wanted = False, f"of type {kind.__name__}"
            elif name in _SHARES:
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

    def steps(self, count: int, batch_size: int) -> int:
        """How many steps an epoch over `count` items takes."""
        return min(math.ceil(count / batch_size), self.max_steps or count)


@dataclass(frozen=True)
class Execution:
    """Where and how runs are carried out."""

    device: str = "auto"
    """cpu, cuda, cuda:1, mps and so on; auto takes CUDA where there is one."""
    progress: bool = True
    """Whether to show a progress bar and each run's scores."""
    checkpoint: Path | None = None
    """A folder for checkpoints."""
    resume: bool = False
    """Whether to go on from the checkpoints, without repeating finished runs."""
    restart: bool = False
    """Whether to start afresh, and replace the checkpoints of unfinished runs."""
