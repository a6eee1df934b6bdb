"""Says what a model is and what it read, so that a score cannot be taken for another method's."""

from pyg_sage.training.model.model import Model
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.settings import Settings


def describe(model: Model) -> str:
    """Three lines: the layers, the edges that they pass messages over, and what training read."""
    s, shape = model.settings, model.shape
    return f"Model: {_layers(s, shape)}\nEdges: {_edges(s)}\nReads: {_inputs(s, shape)}"


def _layers(s: Settings, shape: Shape) -> str:
    if shape.own_network:
        return "a network of the user's own"
    count = len(s.fanouts)
    act = "no activation" if s.act == "none" else f"{s.act} activation"
    normalisation = "L2 normalisation" if s.normalize else "no L2 normalisation"
    if s.normalize and not s.project and count > 1:
        normalisation += " in the last"
    parts = [
        f"{count} WeightedSAGEConv layer{'s' * (count > 1)} of width {s.hidden}",
        "" if s.project else "no Q and no W",
        f"{s.aggr} aggregation",
        act if s.last_act or s.act == "none" else f"{act} but for the last",
        normalisation,
        "" if s.norm == "none" else f"{s.norm} norm",
        "residuals" if s.residual else "",
        "a linear head" if s.head and shape.target and not shape.on_pairs else "",
        "" if shape.target else f"the {s.loss} loss",
        "" if shape.target or s.loss == "cca" else f"the {s.decoder} decoder",
    ]
    return ", ".join(filter(None, parts))


def _edges(s: Settings) -> str:
    if not s.message_passing:
        return "none, so no message passes between nodes"
    fanouts = ", ".join("all" if fanout < 0 else str(fanout) for fanout in s.fanouts)
    drawn = "not sampled" if max(s.fanouts) < 0 else f"sampled with fan-outs [{fanouts}]"
    if s.partitions > 1:
        drawn = f"cut into {s.partitions} random parts of the nodes for training"
    parts = [
        f"the graph's diffusion over {s.diffusion} hops" if s.diffusion else "the graph's own",
        "with reverses" if s.reverse_edges else "",
        "with self-loops" if s.self_loops else "",
        "normalised by degree" if s.degree_norm else "",
        drawn,
    ]
    return ", ".join(filter(None, parts))


def _inputs(s: Settings, shape: Shape) -> str:
    nodes = shape.schema.nodes.values() if shape.schema else ()
    pseudo_labels = "pseudo-labels of unlabelled nodes"
    if s.consistency and s.smoothing:
        pseudo_labels += f" (smoothed over {s.smoothing} hops)"
    read = {
        "features": shape.num_features or any(node.width for node in nodes),
        pseudo_labels: s.consistency,
        "labels as inputs": s.label_inputs,
        "id embeddings": s.id_embeddings,
        "a positional encoding": s.positions,
    }
    used = ", ".join(name for name in read if read[name])
    unused = ", ".join(name for name in read if not read[name])
    return f"{used}. Not: {unused}" if unused else used
