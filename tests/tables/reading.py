"""The two ways to a graph, with keywords in place of `Flags`, and one table's ids as an array."""

from dataclasses import replace

from pyg_sage.tables.building import loading, opening
from pyg_sage.tables.options import Flags


def read_graph(edges=None, nodes=None, **choices):
    return _simplified(loading.load(Flags(edges, nodes, **choices)))


def apply_schema(schema, edges=None, nodes=None, **choices):
    opened = opening.for_serving(Flags(edges, nodes, **choices), schema)
    return _simplified(loading.apply_schema(opened, schema))


def _simplified(graph):
    return replace(graph, ids=graph.ids["nodes"]) if list(graph.ids) == ["nodes"] else graph
