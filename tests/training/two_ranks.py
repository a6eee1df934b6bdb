"""Run under torchrun by test_world.py: trains, and saves each rank's model and scores."""

import sys
from dataclasses import replace
from pathlib import Path

from torch_geometric.data import Data

from pyg_sage.training import Execution, Settings, save_model, train_links, train_nodes
from tests.graphs import communities, library, shop

NODES = Settings(fanouts=(5, 5), hidden=16, epochs=10, batch_size=61, lr=0.03, norm="batch")
# A batch of one leaves a rank without a seed at every step.
LONE = Settings(fanouts=(2,), hidden=4, epochs=1, batch_size=1, max_steps=5, consistency=1.0)
LINKS = Settings(fanouts=(5,), hidden=16, epochs=3, last_act=False, negatives=16, walk_length=3)
JOBS = {"nodes": (train_nodes, NODES), "lone": (train_nodes, LONE), "links": (train_links, LINKS)}
IDS = Settings(fanouts=(5,), hidden=16, epochs=3, id_embeddings=True, negatives=16, averaging=0.5)
# No weight but the table, and every step on the whole graph.
LIGHT = replace(IDS, fanouts=(-1, -1), project=False, loss="multinomial", exclude="none")
LIGHT = replace(LIGHT, batch_size=10**6, act="none", dropout=0.0, epochs=10, lr=0.05)
JOBS["presummed"] = train_nodes, replace(NODES, fanouts=(5, -1), averaging=0.5)
JOBS["ids"] = train_links, IDS


def without_features(data, *rest, **options):
    return train_links(Data(edge_index=data.edge_index, num_nodes=301), *rest, **options)


JOBS["light"] = without_features, LIGHT
TYPED = Settings((4, 2), 16, dropout=0.0, epochs=4, batch_size=64, lr=0.02, recency=2.0)
JOBS["typed"] = (
    lambda _, *rest, **options: train_nodes(library(), *rest, **options),
    replace(TYPED, recency=0.0, epochs=15),
)
JOBS["timed"] = lambda _, *rest, **options: train_nodes(shop(), *rest, **options), TYPED

if __name__ == "__main__":
    device = sys.argv[2] if len(sys.argv) > 2 else "cpu"
    for name, (train, settings) in JOBS.items():
        execution = Execution(device, False, Path(sys.argv[1], name), resume=True)
        report = train(communities(301), settings, execution=execution)
        report.model.extra |= {"valid": report.valid[0], "test": report.test}
        save_model(report.model, Path(sys.argv[1], f"{name}{report.world.rank}"))
