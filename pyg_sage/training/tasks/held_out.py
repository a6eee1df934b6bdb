"""Checks the held-out pairs of a link split, and keeps them out of training."""

from dataclasses import replace

import torch

from pyg_sage.datasets.links import LinkData
from pyg_sage.graph import check_ids
from pyg_sage.graph.transforms import among, without_edges


def sealed(links: LinkData) -> tuple[LinkData, list[str]]:
    """The split of a compressed graph, less the reverses of held-out pairs; and notes on that.

    Scores are symmetric, so b→a gives a→b away as a message, as a positive or on a walk. A pair
    that training holds as a→b itself is one that recurs, as collaborations do, and stays.
    """
    graph, train = links.data.adjacency, links.train
    parts = {"validation": links.valid, "test": links.test}
    for part, pairs in parts.items():
        for ids in pairs.pos, pairs.neg, pairs.neg_dst:
            if ids is not None:
                check_ids(ids, graph.num_dst, f"a {part} pair")
    if links.valid.pos.size(1) == 0:
        raise ValueError("there are no validation pairs to stop on")
    held = torch.cat([pairs.pos.cpu().long() for pairs in parts.values()], 1)
    either_way = torch.cat([held, held.flip(0)], 1)
    given = [graph.edge_index()] if train is None else [graph.edge_index(), train]
    seen = torch.cat([pairs[:, among(pairs, either_way)].cpu().long() for pairs in given], 1)

    for part, pairs in parts.items():
        forwards, backwards = among(pairs.pos, seen), among(pairs.pos.flip(0), seen)
        # Of pairs that are listed once, in any direction, about half point forwards.
        if (forwards | backwards).all() and forwards.sum() > len(forwards) / 4:
            raise ValueError(
                f"the {part} pairs are still edges of the graph, or training pairs: see split_edges"
            )
    recurs, notes = among(held, seen), []
    if recurs.any():
        notes.append(f"{recurs.double().mean():.1%} of the held-out pairs recur in training.")
    reverses = held[:, ~recurs & among(held.flip(0), seen)].flip(0)
    if reverses.size(1):
        train = None if train is None else train[:, ~among(train, reverses)]
        links = replace(links, data=without_edges(links.data, reverses), train=train)
        notes.append(f"The reverses of {reverses.size(1):,} held-out pairs are left out.")
    return links, notes
