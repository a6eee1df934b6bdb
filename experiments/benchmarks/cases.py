"""What the CPU benchmark measures: its graphs, its cases, and each case's rivals and targets."""

from dataclasses import dataclass, replace

OURS = "pyg_sage"
#: Each side's name in tables, and the environment that it runs in.
SIDES = {
    OURS: ("pyg_sage", OURS),
    "pyg": ("PyG", "pyg"),
    "dgl": ("DGL", "dgl"),
    "graphbolt": ("GraphBolt", "dgl"),
    "floor": ("Products alone", OURS),
    "baseline": ("Baseline", OURS),
}
ALLOCATORS = {
    "default": {},
    "tuned": {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "68719476736"},
}


@dataclass(frozen=True)
class Graph:
    """A synthetic graph: `synthetic_graph(shape, scale)`, and what is changed in it."""

    shape: str
    scale: float = 1.0
    features: int = 0  #: Replaces the features with this many random ones.
    density: float = 1.0  #: The share of those that are not zero.
    hub: int = 0  #: Links one node to this many others, adding nodes as needed.

    def scaled(self, factor: float) -> "Graph":
        return replace(self, scale=self.scale * factor, hub=round(self.hub * factor))

    @property
    def typed(self) -> bool:
        """Whether the shape is one of `typed_graphs.SHAPES`, which take only a scale."""
        return self.shape in ("mag", "relations")

    @property
    def folder(self) -> str:
        return f"{self.shape}-{self.scale:g}-{self.features}-{self.density:g}-{self.hub}"


PRODUCTS, ARXIV = Graph("products"), Graph("arxiv")
MAG, RELATIONS = Graph("mag"), Graph("relations")
CORA_SIZED = Graph("arxiv", 0.016)
HUB = Graph("arxiv", 0.25, features=32, hub=1_000_000)


@dataclass(frozen=True)
class Rival:
    """A side in one of its forms, and how many times faster than it pyg_sage should be."""

    side: str
    form: str = ""
    target: float | None = 1.0
    memory: float | None = None  #: The most that our peak memory should be, as a share of its.
    target_allocator: str | None = None  #: The only allocator under which the target applies.

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (SIDES[self.side][0], self.form)))


@dataclass(frozen=True)
class Case:
    """One piece of work, described alike to every side."""

    name: str
    title: str
    work: str  #: The method of `Side` that sets it up.
    graph: Graph
    rivals: tuple[Rival, ...] = (Rival("pyg"),)
    form: str = ""  #: Filled in from the rival.

    fanouts: tuple[int, ...] = (15, 10, 5)  #: The seeds' first.
    batch_size: int = 1024
    draw: str = "uniform"  #: Or "weighted", "disjoint" or "replace".
    temporal: str = ""  #: On a typed graph, a `temporal_strategy` for the edges' times.
    hidden: int = 256
    aggr: str = "mean"
    edge_weights: bool = False
    dropout: float = 0.5
    own_layer: bool = False  #: Whether peers use their own, lighter `SAGEConv`.
    threads: int | None = None

    turns: int = 3
    warm_up: bool = True
    alone: bool = False  #: Whether each turn gets a new process, with no other alive.
    environment: str = OURS  #: Where pyg_sage runs, if `alone`.
    compiled: bool = True  #: Whether compiled kernels may come from the cache on disk.
    allocators: tuple[str, ...] = tuple(ALLOCATORS)

    @property
    def same_function(self) -> bool:
        """Whether the peers' models must give our outputs."""
        return self.work in ("step", "inference") and not self.own_layer

    def exact(self) -> "Case":
        """The same model on a tiny graph, with nothing left to chance."""
        graph = replace(self.graph, scale=0.0001, hub=0)
        fanouts = (-1,) * len(self.fanouts)
        return replace(self, graph=graph, fanouts=fanouts, batch_size=8, dropout=0.0)


BLOCKS = Rival("pyg", "CSR blocks")
TRIMMED = Rival("pyg", "trimmed edge_index")
STORED = Rival("dgl", "both from compressed edges", 3, memory=0.5)
LISTED = Rival("dgl", "both from edge_index", 3, memory=0.5)
SORTED = Rival("pyg", "both from sorted edges", 8, target_allocator="tuned")
WORKERS = Rival("pyg", "two workers", 4)
_LOADERS = (Rival("pyg", target=4), Rival("dgl", target=3), Rival("graphbolt", target=2))
_FLOORS = (
    Rival("floor", "torch.mm", 1 / 1.2, target_allocator="tuned"),
    Rival("floor", "our kernels", None),
)

# fmt: off
MAIN = (
    Case("sample", "Sampling alone", "sample", PRODUCTS, (Rival("pyg", target=10),), turns=7),
    Case("batch", "A batch with features", "batch", PRODUCTS, _LOADERS, turns=7),
    Case("stream", "24 batches with features", "stream", PRODUCTS, (WORKERS,), turns=2),
    Case("step", "A training step, the same layer written plainly", "step", PRODUCTS,
         (replace(BLOCKS, target=5), Rival("dgl", target=6), Rival("graphbolt", target=6))),
    Case("step-own", "A training step, the peer's own SAGEConv", "step", PRODUCTS,
         (replace(BLOCKS, target=3), Rival("dgl", target=1.75), Rival("graphbolt", target=1.75)),
         own_layer=True, turns=9),
    Case("floor", "A training step, against its matrix products", "step", PRODUCTS, _FLOORS,
         turns=5),
    Case("links", "A link batch with negatives and exclusion", "links", PRODUCTS, _LOADERS),
    Case("build", "Building a loader from an unsorted edge_index", "build", PRODUCTS,
         (Rival("pyg", target=2),), turns=2, warm_up=False),
    Case("conv", "One 256 → 256 conv, forward and backward", "conv", Graph("arxiv", features=256),
         (Rival("pyg", "edge_index", 2, memory=0.5), Rival("pyg", "torch CSR"),
          Rival("pyg", "SparseTensor"))),
    Case("inference", "Exact inference over the whole graph", "inference", PRODUCTS,
         (Rival("dgl", "ours from edge_index", 3, memory=0.5), LISTED, STORED),
         turns=1, warm_up=False, alone=True, allocators=("default",)),
)

_BATCH = Case("", "", "batch", ARXIV, batch_size=256)
_STEP = replace(_BATCH, work="step", rivals=(BLOCKS,))
_SMALL = replace(_STEP, graph=CORA_SIZED, rivals=(BLOCKS, TRIMMED), fanouts=(10, 5), hidden=64,
                 turns=15)
_START = replace(_SMALL, rivals=(TRIMMED,), work="start", warm_up=False, alone=True, turns=5,
                 allocators=("default",), environment="pyg")

WIDE = tuple(replace(like, name=name, title=title, **changes) for like, name, title, changes in (
    (_SMALL, "cora-batch", "Cora-sized, a batch of 32",
     dict(work="batch", rivals=(Rival("pyg"),), batch_size=32)),
    (_SMALL, "cora-step-32", "Cora-sized, a step on 32 seeds", dict(batch_size=32)),
    (_SMALL, "cora-step", "Cora-sized, a step on 1,024 seeds", dict(batch_size=1024)),
    (_BATCH, "weighted", "A batch, weighted sampling", dict(draw="weighted")),
    (_BATCH, "disjoint", "A batch, disjoint sampling", dict(draw="disjoint")),
    (_BATCH, "replace", "A batch, sampling with replacement", dict(draw="replace")),
    (_BATCH, "all-neighbors", "A batch, fan-outs [-1, -1]", dict(fanouts=(-1, -1))),
    (_BATCH, "one-thread-batch", "A batch, one thread", dict(threads=1)),
    (_STEP, "one-thread-step", "A step, one thread", dict(threads=1)),
    (_STEP, "step-32", "A step on 32 seeds", dict(batch_size=32)),
    (_STEP, "max", "A step, max aggregation", dict(aggr="max")),
    (_STEP, "width-47", "A step, width 47", dict(hidden=47)),
    (_STEP, "edge-weights", "A step, edge weights", dict(edge_weights=True)),
    (_STEP, "sparse-1433", "A step, 1,433 sparse features",
     dict(graph=Graph("arxiv", 0.1, features=1433, density=0.0127), fanouts=(15, 10))),
    (_STEP, "dense-602", "A step, 602 dense features",
     dict(graph=Graph("arxiv", 0.25, features=602), fanouts=(15, 10))),
    (_BATCH, "hub", "A hub of a million edges, a batch", dict(graph=HUB)),
    (_BATCH, "hub-weighted", "A hub of a million edges, a weighted batch",
     dict(graph=HUB, draw="weighted")),
    (_BATCH, "hub-conv", "A hub of a million edges, one 32 → 32 conv",
     dict(graph=HUB, work="conv", hidden=32,
          rivals=(Rival("pyg", "edge_index"), Rival("pyg", "SparseTensor")))),
    (_STEP, "epoch", "An epoch and its evaluation, through the trainer",
     dict(graph=Graph("arxiv", 0.1), work="epoch", fanouts=(15, 10), batch_size=1024)),
    (_START, "start", "From starting Python to the end of the first step", dict()),
    (_START, "compile", "The same, compiling the kernels", dict(compiled=False, turns=1)),
))

_MAG = Case("", "", "batch", MAG, (Rival("pyg", target=2.5, target_allocator="tuned"),),
            fanouts=(15, 10), turns=7)
_RELATIONS = dict(graph=RELATIONS, fanouts=(5, 5), batch_size=32)

TYPED = tuple(replace(_MAG, name=name, title=title, **changes) for name, title, changes in (
    ("mag-sample", "Mag-shaped, sampling alone",
     dict(work="sample", rivals=(Rival("pyg", target=8, target_allocator="tuned"), SORTED))),
    ("mag-batch", "Mag-shaped, a batch with features", dict()),
    ("mag-uniform", "The same, drawn from each seed's past", dict(temporal="uniform")),
    ("mag-last", "The same, of the latest edges", dict(temporal="last")),
    ("mag-step", "Mag-shaped, a step, the peer's own SAGEConv",
     dict(work="step", own_layer=True, turns=5, rivals=tuple(
         replace(rival, target=2, target_allocator="tuned")
         for rival in (BLOCKS, TRIMMED, Rival("dgl"))))),
    ("relations", "A small graph of 20 relations, a batch of 32",
     dict(_RELATIONS, rivals=(Rival("pyg"),))),
    ("relations-step", "The same, a step, PyG's own SAGEConv",
     dict(_RELATIONS, work="step", own_layer=True, hidden=64, rivals=(BLOCKS, TRIMMED), turns=15)),
    ("relations-timed", "The same graph, 512 seeds with their pasts, fan-outs [64, 32]",
     dict(graph=RELATIONS, rivals=(Rival("pyg"),), temporal="uniform", fanouts=(64, 32),
          batch_size=512)),
))
# fmt: on

CASES = {case.name: case for case in MAIN + WIDE + TYPED}


def against_baseline(cases: list[Case]) -> list[Case]:
    """The cases with another checkout as their rival, less those that repeat our side of "step"."""
    listed, stored = Rival("baseline"), Rival("baseline", STORED.form)
    return [
        replace(
            case, rivals=(listed, stored) if STORED in case.rivals else (listed,), environment=OURS
        )
        for case in cases
        if case.name not in ("step-own", "floor")
    ]


def select(names: tuple[str, ...]) -> list[Case]:
    """The cases with these names, in their own order; "main", "wide" and "typed" are groups."""
    groups = {"main": MAIN, "wide": WIDE, "typed": TYPED}
    groups |= {name: (case,) for name, case in CASES.items()}
    if unknown := [name for name in names if name not in groups]:
        raise ValueError(f"unknown case {unknown[0]!r}: choose from {', '.join(groups)}")
    return [case for case in CASES.values() if any(case in groups[name] for name in names)]
