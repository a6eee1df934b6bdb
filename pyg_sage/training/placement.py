"""Where a graph lives while a model on some device trains on it, and how batches get there."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.kernels.devices import free_bytes
from pyg_sage.nn import SAGENet
from pyg_sage.nn.encoder import Encoder
from pyg_sage.training.settings import Settings
from pyg_sage.training.world import World

# Fractions of a GPU's free memory:
_USABLE = 0.7  # For all that is counted here. The rest is for sampled batches.
_USABLE_IN_INFERENCE = 0.8  # Its chunks shrink to what is left.
_DENSE = 1 / 32  # For sparse features as dense ones, which a step copies often.

_LINK_BYTES = 80  # For each edge: the link loader's pairs, and its sorts at their peak.
_STEP_EDGE_BYTES = 48  # For each edge of a step: its ends, its id, and its place in the transpose.
_TABLE_COPIES = 5  # Itself, Adam's two moments, and the best epoch's while that is replaced.
_LAYER_MATRICES = 6  # That a layer keeps for the backward pass, with a norm and dropout.


def training_bytes(
    data: CompressedData, settings: Settings, encoder: Encoder | None, links: bool
) -> int:
    """What training holds on a GPU beside the graph, and has not put there yet."""
    matrix, total = 4 * data.num_nodes * settings.hidden, _LINK_BYTES * data.num_edges * links
    if encoder is not None:
        total += 2 * matrix  # Inference encodes every node in chunks, and joins those.
        if encoder.table is not None and encoder.table.is_cpu:
            total += (_TABLE_COPIES + bool(settings.averaging)) * encoder.table.nbytes
    if set(settings.fanouts) == {-1}:  # A step takes a whole graph or part, or soon reaches it.
        activations = _LAYER_MATRICES * len(settings.fanouts) * matrix
        total += (activations + _STEP_EDGE_BYTES * data.num_edges) // max(1, settings.partitions)
    return total


def _graph_bytes(data: CompressedData, net: SAGENet, dense: bool) -> int:
    """The edges, the features, the sampler's tables and the network's output."""
    features = _dense_bytes(data.x) if dense else sum(part.nbytes for part in sparse.parts(data.x))
    per_edge = 4 + 8 * ("edge_weight" in data)
    return features + data.num_nodes * (24 + 4 * net.out_channels) + data.num_edges * per_edge


def _dense_bytes(x: Tensor) -> int:
    return x.numel() * x.dtype.itemsize


def place(
    data: CompressedData, net: SAGENet, device: torch.device, reserved: int = 0
) -> tuple[CompressedData, str]:
    """Moves the graph to a CUDA `device` if it fits beside `reserved` bytes, or else to the host.

    Also returns a line that says which.
    """
    out, home, note = copy.copy(data), torch.device("cpu"), ""
    dense = device.type != "cpu"
    if device.type == "cuda":
        free = free_bytes(device)
        if data.x.device == device:
            free += sum(part.nbytes for part in (*sparse.parts(data.x), data.adjacency.src))
        dense = _dense_bytes(data.x) <= _DENSE * free
        needed = _graph_bytes(data, net, dense) + reserved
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


def _fetched[T](fetch: Callable[[], T | None], ahead: Callable[[T], bool]) -> Iterator[T]:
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
    """Exact inference with the graph's weights, shared out among the world's processes.

    The layers' outputs go to the host if they do not fit beside the graph.
    """
    if world is None:
        data = place(data, net, next(net.parameters()).device)[0]
    home, keep, weight = data.x.device, outputs_home(net, data.x), data.get("edge_weight")
    return net.inference(data, weight, embeddings=embeddings, device=keep, partition=world).to(home)


def outputs_home(net: SAGENet, x: Tensor) -> torch.device:
    """Where an inference from these features keeps its layers' outputs."""
    needed = 3 * 4 * len(x) * net.hidden_channels  # A layer's input, messages and output.
    fits = not x.is_cuda or needed <= _USABLE_IN_INFERENCE * free_bytes(x.device)
    return x.device if fits else torch.device("cpu")
