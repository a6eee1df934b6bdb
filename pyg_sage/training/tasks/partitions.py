"""Labels of nodes, learnt from the subgraphs of random parts of the nodes."""

from collections.abc import Iterator

import torch
from torch_geometric.data import Data

from pyg_sage.sampling import NeighborLoader
from pyg_sage.training.tasks.nodes import NodeTask


class PartitionTask(NodeTask):
    """A step takes one part's nodes and all the edges among them, at a cost linear in the depth.

    The training nodes are dealt out evenly, so that every step has some. Each process takes the
    whole subgraph, and its share of the labels.
    """

    def new_loader(self) -> NeighborLoader:
        return NeighborLoader(self.data, [0], subgraph_type="induced")

    def num_steps(self) -> int:
        return min(self.settings.partitions, self.settings.max_steps or self.settings.partitions)

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        parts, train = self.settings.partitions, self.labels.train
        if parts > len(train):
            raise ValueError(f"partitions is {parts}, with only {len(train)} training nodes")
        is_other = torch.ones(self.data.num_nodes, dtype=torch.bool).index_fill_(0, train, False)
        labelled, others = (
            nodes[torch.randperm(len(nodes), generator=order)].tensor_split(parts)
            for nodes in (train, is_other.nonzero()[:, 0])
        )
        for step in range(self.num_steps()):
            seeds, mine = labelled[step], self.world.rows(len(labelled[step]))
            count, seeds = mine.stop - mine.start, seeds.roll(-mine.start)
            batch = self.loader(torch.cat([seeds, others[step].sort().values]))
            # A process that is left without any label borrows one at weight 0.
            batch.num_labelled = max(count, 1)
            batch.loss_weight = count * self.world.size / len(seeds)
            batch.y = self.labels.y[seeds[: batch.num_labelled]].to(batch.n_id.device)
            if self.settings.aggr == "sum":  # A neighbour is there in one step out of `parts`.
                src, dst = batch.edge_index
                factor = torch.where(src == dst, 1.0, float(parts))
                batch.edge_weight = factor * batch.get("edge_weight", 1)
            yield batch
