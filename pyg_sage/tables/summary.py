"""What `train` says about a graph before it starts."""

from collections.abc import Iterator

from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.tables.errors import show, show_all


def lines(graph: TableGraph) -> Iterator[str]:
    """Each table's columns and their uses, the notes, and the task."""
    schema = graph.schema
    declaration = schema.declaration
    for name, spec in declaration.tables.items():
        if name not in graph.names:
            continue
        links, features = [*map(show, spec.links)], schema.encodings.get(name, [])
        parts = [f"ids in {show(spec.key)}"] * (spec.key is not None)
        if spec.holds_edges:
            parts.append(f"each row links its {links[0]} to its {links[1]}")
        elif links:
            parts.append(f"links in {show_all(spec.links)}")
        parts += [f"times in {show_all(spec.time)}"] * bool(spec.time)
        if features or not spec.holds_edges:
            parts.append(f"features {show_all(e.column for e in features) or 'none'}")
        yield f"{graph.names[name]}: {'; '.join(parts)}"
    yield from graph.notes
    yield f"{_task(graph)}: {_size(graph)}"


def _task(graph: TableGraph) -> str:
    if graph.examples is None:
        return "Learning from the links, without labels"
    classes, label = graph.schema.classes, show(graph.schema.declaration.target.label)
    what = f"{len(classes)} classes ({show_all(classes)})" if classes else f"the numbers in {label}"
    return f"Learning {what} from {int(graph.examples.mask(0).sum()):,} labels"


def _size(graph: TableGraph) -> str:
    data, edges = graph.data, graph.data.num_edges
    if not graph.typed and not any(s.directed for s in graph.schema.declaration.tables.values()):
        edges = int((data.edge_index[0] <= data.edge_index[1]).count_nonzero())
    width = sum(store.x.size(1) for store in data.node_stores if "x" in store)
    nodes = f"{data.num_nodes:,} nodes"
    if len(graph.ids) == 2:
        nodes = " and ".join(f"{len(ids):,} {name}" for name, ids in graph.ids.items())
    return f"{nodes}, {edges:,} edges, {f'{width:,}' if width else 'no'} features"
