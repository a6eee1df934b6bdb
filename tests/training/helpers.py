"""What the trainer's tests share."""

from pyg_sage.training import Execution
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import LinkProblem, NodeProblem
from pyg_sage.training.world import World

QUIET = Execution("cpu", progress=False)


def candidates(data, metric=None):
    """The first default settings for nodes."""
    problem = NodeProblem(data, compress(data), 0)
    return problem.default_settings(problem.metrics(metric)[0])


def task_for(data, settings, links=False):
    problem = LinkProblem(data, 0) if links else NodeProblem(data, compress(data), 0)
    return problem.task(settings, problem.shape(settings), problem.metrics(None), World.join("cpu"))
