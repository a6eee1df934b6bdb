"""A simulated card: CPU tensors that say they are on cuda:0, and follow CUDA's rules on mixing.

Values are real, so a whole run can be compared with the CPU's. It shows a tensor on the wrong
device. It shows nothing of streams, of CUDA's own operations or of a backward pass.
"""

from contextlib import nullcontext
from itertools import count
from unittest.mock import Mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pyg_sage.kernels import devices
from pyg_sage.training import placement

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "__set__"}
_SAME_ANYWHERE = {"size", "dim", "shape", "dtype", "layout", "numel", "__len__", "requires_grad"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_", "index_put"}


def _storages(tensor):
    if tensor.layout == torch.sparse_csr:
        parts = tensor.values(), tensor.crow_indices(), tensor.col_indices()
    else:
        parts = (tensor._values(), tensor._indices()) if tensor.is_sparse else (tensor,)
    return [part.untyped_storage() for part in parts]


def _tensors(values):
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in _tensors(value)]
    return [values] if isinstance(values, Tensor) else []


def _on_card(tensor):
    """The mark is on the storage, which views and parameters share."""
    return hasattr(_storages(tensor)[0], "on_card")


def _marked(result):
    for tensor in _tensors(result):
        for storage in _storages(tensor):
            storage.on_card = True
    return result


def _is_card(device):
    return torch.device(device).type == "cuda"


def _to(tensor, *args, **options):
    like = args[0] if args and isinstance(args[0], Tensor) else None
    copied = options.pop("copy", False)
    device, dtype, *_ = torch._C._nn._parse_to(*args, **options)
    wanted = _on_card(tensor) if device is None else _is_card(device)
    wanted = wanted if like is None else _on_card(like)
    out = tensor.to(dtype or tensor.dtype, copy=copied or wanted != _on_card(tensor))
    return _marked(out) if wanted else out


def _check_mixing(name, args, tensors):
    """A card takes the host's scalars and indices. The host takes nothing from a card."""
    if name in _INDEXING:
        if not _on_card(args[0]) and any(map(_on_card, _tensors(args[1]))):
            raise RuntimeError("a host tensor is indexed by one on the card")
        if not _tensors(args[1]):  # Assigning to a slice copies.
            return
        tensors = _tensors([args[0], args[2:]])
    in_place = name.endswith("_") and not name.endswith("__") and isinstance(args[0], Tensor)
    strays = [t for t in tensors if not _on_card(t) and (t.dim() or (in_place and t is args[0]))]
    if strays and any(map(_on_card, tensors)) and name not in _MAY_MIX:
        raise RuntimeError(f"{name} got tensors on both the card and the host")


class SimulatedCard(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        name = func.__self__.__name__ if name == "__get__" else name
        if name in _SAME_ANYWHERE:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return _to(*args, **kwargs) if name == "to" else _to(args[0], name)
        if name == "pin_memory":
            assert not _on_card(args[0])
            return args[0].clone()
        tensors = _tensors([*args, *kwargs.values()])
        on_card = any(map(_on_card, tensors))
        if on_card and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CARD, "is_cuda": True, "is_cpu": False}[name]
        if on_card and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on the card")
        if (device := kwargs.get("device")) is not None:
            to_card, kwargs["device"] = _is_card(device), HOST
            out = func(*args, **kwargs)
            out = out.clone() if tensors and to_card != on_card else out
            return _marked(out) if to_card else out
        if on_card:
            _check_mixing(name, args, tensors)
        out = func(*args, **kwargs)
        on_card = _on_card(args[0]) if name in _MAY_MIX else on_card
        return _marked(out) if on_card and name != "backward" else out


def simulate(monkeypatch):
    """The context in which "cuda" is the simulated card. It has 8 GiB, and no Triton."""
    stream = Mock()
    answers = {
        "current_stream": stream,
        "stream": nullcontext(),
        "device": nullcontext(),
        "set_device": None,
        "synchronize": None,
        "current_device": 0,
        "get_device_name": "a simulated card",
        "mem_get_info": (2**33, 2**33),
        "get_per_process_memory_fraction": 1.0,
        "memory_reserved": 0,
        "memory_allocated": 0,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    generator = Mock(get_offset=count().__next__, initial_seed=lambda: 0)
    monkeypatch.setattr(torch.cuda, "default_generators", [generator])
    fork_rng = torch.random.fork_rng
    monkeypatch.setattr(torch.random, "fork_rng", lambda _: fork_rng([]))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(Tensor, "record_stream", lambda tensor, stream: None)
    monkeypatch.setattr(devices, "_can_start", lambda device: False)
    monkeypatch.setattr(placement, "_side_stream", lambda device: stream)
    # Another thread would not see the simulation.
    monkeypatch.setattr(placement, "_fetched", lambda fetch, ahead: iter(fetch, None))
    return SimulatedCard()
