"""What the trainer's tests share."""

from pyg_sage.training import Execution
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import LinkProblem, NodeProblem
from pyg_sage.training.world import World

QUIET = Execution("cpu", progress=False)


def task_for(data, settings, links=False):
    problem = LinkProblem(data, 0) if links else NodeProblem(data, compress(data), 0)
    return problem.task(settings, problem.shape(settings), problem.metrics(None), World.join("cpu"))
