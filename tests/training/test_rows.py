import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Data

from pyg_sage.training import Settings
from pyg_sage.training.engine.loop import Loop
from pyg_sage.training.engine.rows import RowOptimizer
from pyg_sage.training.report import Record
from pyg_sage.training.world import World
from tests.training.helpers import task_for


def test_it_is_sparse_adam_with_an_average_of_every_step():
    table = torch.randn(20, 3)
    ours = RowOptimizer(table.clone(), table.clone(), 0.0, World.join("cpu"))
    theirs = torch.nn.Embedding.from_pretrained(table.clone(), freeze=False, sparse=True)
    adam, average = torch.optim.SparseAdam(theirs.parameters(), 0.1), table.clone()
    for step in range(30):
        ids, decay = torch.randint(20, (6,)), 0.5 + step / 100
        rows = ours.read(ids)
        (rows - 1).square().sum().backward()
        ours.step(ids, rows.grad, 0.1, decay)
        adam.zero_grad()
        (theirs(ids) - 1).square().sum().backward()
        adam.step()
        average.lerp_(theirs.weight.detach(), 1 - decay)
    ours.catch_up()
    assert_close(ours.table, theirs.weight.detach(), atol=1e-4, rtol=0)
    assert_close(ours.average, average, atol=1e-4, rtol=0)


def test_a_step_touches_no_more_than_its_batch():
    nodes = torch.arange(50_000)
    data = Data(edge_index=torch.stack([nodes, nodes.roll(1)]), num_nodes=len(nodes))
    settings = Settings(
        fanouts=(3,), hidden=4, batch_size=8, negatives=4, id_embeddings=True, averaging=0.9
    )
    task = task_for(data, settings, links=True)
    loop, batch = Loop(task, Record(0, "roc_auc"), None), next(task.batches(torch.Generator()))
    before, sizes = loop.trained.table.clone(), []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            out = operation(*args, **kwargs or {})
            if isinstance(out, torch.Tensor) and "index" not in str(operation):
                sizes.append(out.numel())
            return out

    with Watch():
        loop._step(loop.trained, batch)
    changed = (loop.trained.table != before).any(1).nonzero()[:, 0]
    assert max(sizes) < 1000
    assert len(changed) > 8 and torch.isin(changed, batch.n_id).all()
