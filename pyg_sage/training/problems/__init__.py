"""One run's data, checked and split, for each kind of task."""

from pyg_sage.training.problems.edges import EdgeProblem
from pyg_sage.training.problems.links import LinkProblem
from pyg_sage.training.problems.nodes import NodeProblem
from pyg_sage.training.problems.problem import Problem
from pyg_sage.training.problems.typed_edges import TypedEdgeProblem
from pyg_sage.training.problems.typed_links import TypedLinkProblem
from pyg_sage.training.problems.typed_nodes import TypedNodeProblem

__all__ = [
    "EdgeProblem",
    "LinkProblem",
    "NodeProblem",
    "Problem",
    "TypedEdgeProblem",
    "TypedLinkProblem",
    "TypedNodeProblem",
]
