"""Where a graph lives while a model on some device trains on it, and how batches get there."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.kernels.devices import free_bytes
from pyg_sage.nn import SAGENet
from pyg_sage.training.world import World

T = TypeVar("T")

_USABLE = 0.7  # The fraction of a GPU's free memory that the graph may take; the rest is for steps.
_DENSE = (
    1 / 32
)  # The fraction that sparse features may take as dense ones, which a step copies often.
_LINK_BYTES = 72  # For each edge: the link loader's pairs, and its sorts at their peak.


def _bytes_needed(data: CompressedData, net: SAGENet, links: bool, dense: bool) -> int:
    """The graph, its features, and the three node matrices that inference holds at once."""
    width = net.hidden_channels if links else max(net.hidden_channels, 2 * net.out_channels)
    features = _dense_bytes(data.x) if dense else sum(part.nbytes for part in sparse.parts(data.x))
    per_edge = 12 * (1 + ("edge_weight" in data)) + _LINK_BYTES * links
    return features + data.num_nodes * (3 * 4 * width + 24) + data.num_edges * per_edge


def _dense_bytes(x: Tensor) -> int:
    return x.numel() * x.dtype.itemsize


def place(
    data: CompressedData, net: SAGENet, device: torch.device, links: bool = False
) -> tuple[CompressedData, str]:
    """Moves the graph to a CUDA `device` if it fits, or else to the host; says which."""
    out, home, note = copy.copy(data), torch.device("cpu"), ""
    dense = device.type != "cpu"
    if device.type == "cuda":
        free = free_bytes(device)
        if data.x.device == device:
            free += sum(part.nbytes for part in (*sparse.parts(data.x), data.adjacency.src))
        dense = _dense_bytes(data.x) <= _DENSE * free
        needed = _bytes_needed(data, net, links, dense)
        sizes = f"{needed / 2**30:.1f} GiB needed, {free / 2**30:.1f} GiB free"
        if needed <= _USABLE * free:
            home, note = device, f"The graph and its features are on {device} ({sizes})."
        else:
            dense = False
            note = f"The graph stays in host memory, and batches are prefetched ({sizes})."
    out.adjacency, out.x = data.adjacency.to(home), data.x.to(home)
    if dense:
        out.x = out.x.to_dense()
    if "edge_weight" in data:
        out.edge_weight = data.edge_weight.to(home)
    return out, note


def feed(batches: Iterator[Data], device: torch.device) -> Iterator[Data]:
    """The batches on `device`.

    On CUDA they are made on a second stream, so that neither a sampler's waits nor a copy queues
    behind the step before. Batches from host memory are also made one step ahead, by another
    thread: until they end, the caller must not draw from torch's CPU generator.
    """
    if device.type != "cuda":
        yield from (batch if batch.x.device == device else batch.to(device) for batch in batches)
        return
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    earlier = main.record_event()
    side.wait_event(earlier)

    def fetch() -> tuple[Data, bool, torch.cuda.Event] | None:
        with torch.cuda.device(device), torch.cuda.stream(side):
            if (batch := next(batches, None)) is None:
                return None
            on_host = batch.x.is_cpu
            for key, value in batch.to_dict().items():
                if isinstance(value, Tensor) and value.is_cpu:
                    batch[key] = _upload(value, device)
            return batch, on_host, side.record_event()

    for batch, _, ready in _fetched(fetch, ahead=lambda item: item[1]):
        main.wait_event(ready)
        for _, value in batch:
            for part in sparse.parts(value) if isinstance(value, Tensor) and value.is_cuda else ():
                part.record_stream(main)  # Or its memory could go to the next batch too soon.
        yield batch
        earlier.synchronize()  # One queued step keeps the GPU busy; more would only hold memory.
        earlier = main.record_event()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each GPU, since torch caches memory by stream."""
    return torch.cuda.Stream(device, priority=-1)


def _fetched(fetch: Callable[[], T | None], ahead: Callable[[T], bool]) -> Iterator[T]:
    """`fetch()` until None. While an item for which `ahead` holds is in use, a thread goes on."""
    with ThreadPoolExecutor(1, "pyg_sage_feed") as pool:
        item = fetch()
        while item is not None:
            following = pool.submit(fetch).result if ahead(item) else fetch
            yield item
            item = following()


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Pinning copies at once, so the loader may reuse its buffer while the upload goes on."""
    parts = [
        part.contiguous().pin_memory().to(device, non_blocking=True)
        for part in sparse.parts(tensor)
    ]
    return sparse.csr(parts[0], parts[1], parts[2], tensor.shape) if len(parts) > 1 else parts[0]


def inference(
    net: SAGENet, data: CompressedData, embeddings: bool = False, world: World | None = None
) -> Tensor:
    """Exact inference with the graph's weights, shared out among the world's processes."""
    if world is None:
        data = place(data, net, next(net.parameters()).device)[0]
    return net.inference(data, data.get("edge_weight"), embeddings=embeddings, partition=world)
