"""The reader's two entry points, with keywords in place of a `Declaration`."""

from pyg_sage.tables.building import loading
from pyg_sage.tables.options import Declaration


def read_graph(edges, nodes=None, **choices):
    return loading.read_graph(Declaration(edges, nodes, **choices))


def apply_schema(schema, edges, nodes=None, **choices):
    return loading.apply_schema(schema, Declaration(edges, nodes, **choices))
