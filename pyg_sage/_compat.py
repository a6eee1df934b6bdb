"""Every private name of torch and PyG that the package uses.

Where one that the fused layer needs is missing, the answer is the one that selects the plain path.
"""

import typing
import warnings
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as all_modules


def mend_pyg_annotations() -> None:
    """Lets PyG build a `MessagePassing` or a `Sequential` on Python 3.15.

    PyG 2.8 reads their annotations with `typing._eval_type`, less an argument that Python 3.14
    warns about and 3.15 requires. Where that call works silently, nothing is changed.
    """
    from torch_geometric import inspector
    from torch_geometric.nn import sequential

    try:
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            inspector.eval_type("int", {})
    except (TypeError, DeprecationWarning):
        inspector.eval_type = sequential.eval_type = _eval_type


def _eval_type(value: Any, names: dict[str, Any]) -> Any:
    hint = typing.ForwardRef(value) if isinstance(value, str) else value
    return typing._eval_type(hint, names, None, ())  # type: ignore[attr-defined]


@torch.jit.unused
def assert_async(condition: Tensor) -> None:
    """A device-side assertion, for which the host does not wait."""
    if hasattr(torch, "_assert_async"):
        torch._assert_async(condition)
    else:
        assert condition


def version(tensor: Tensor) -> int | None:
    """A count of the changes made in place; None for an inference tensor, which keeps none."""
    return None if tensor.is_inference() else getattr(tensor, "_version", None)


def is_eager() -> bool:
    """False while torch traces, compiles or transforms the code, and cannot see into a kernel."""
    try:
        return not (
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or torch._C._are_functorch_transforms_active()
            or torch._C._len_torch_dispatch_stack() > 0
            or torch.autograd.forward_ad._current_level >= 0
        )
    except AttributeError:
        return False


def eager_apply(function: Any) -> Any:
    """An autograd function's `apply`, without the work that only transforms need."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def is_batched(grad: Tensor) -> bool:
    """Whether this gradient stands for several, as under `is_grads_batched`."""
    try:
        return torch._C._functorch.is_legacy_batchedtensor(grad)
    except AttributeError:
        return True


def has_hooks(module: Any) -> bool:
    """Whether a hook of its own, or one for all modules, watches a module's call."""
    try:
        return bool(
            module._forward_hooks
            or module._forward_pre_hooks
            or module._backward_hooks
            or module._backward_pre_hooks
            or all_modules._global_forward_hooks
            or all_modules._global_forward_pre_hooks
            or all_modules._global_backward_hooks
            or all_modules._global_backward_pre_hooks
        )
    except AttributeError:
        return True


def members(module: Any, first: str, second: str) -> tuple[Any, Any]:
    """Two parameters or two submodules, without the failed search that `getattr` starts with."""
    try:
        found = module._parameters if first in module._parameters else module._modules
        return found[first], found[second]
    except (AttributeError, KeyError):
        return getattr(module, first), getattr(module, second)


def is_stock_propagate(function: Any, cls: type, stock: Any) -> bool:
    """Whether `function` is `stock`, or what PyG generated in its place for `cls` or a base."""
    new, old = getattr(cls, "_jinja_propagate", None), getattr(cls, "_orig_propagate", None)
    return function is stock or (function is new and function is not old)


def has_stock_propagate(conv: Any, stock: Any) -> bool:
    """Whether `conv.propagate` is PyG's own, and has no hooks."""
    try:
        return is_stock_propagate(conv.propagate.__func__, type(conv), stock) and not (
            conv._propagate_forward_hooks
            or conv._propagate_forward_pre_hooks
            or conv._message_forward_hooks
            or conv._message_forward_pre_hooks
            or conv._aggregate_forward_hooks
            or conv._aggregate_forward_pre_hooks
        )
    except AttributeError:
        return False


def attributes(store: Any) -> dict[str, Any]:
    """The dictionary in which a `Data`'s storage, or that of one type, keeps its attributes."""
    return store._mapping


def set_attributes(store: Any, values: dict[str, Any]) -> None:
    """Replaces all of a storage's attributes at once."""
    vars(store)["_mapping"] = values


def with_attributes(data: Any, values: dict[str, Any]) -> Any:
    """What `Data.__copy__` gives, with other attributes, in a fraction of its time."""
    out = object.__new__(type(data))
    out.__dict__.update(data.__dict__, _store=_store_like(data._store, values, out))
    return out


def typed_copy(data: Any) -> Any:
    """What `HeteroData.__copy__` gives, in a fraction of its time."""
    out, shared = object.__new__(type(data)), data._global_store
    own = {"_global_store": _store_like(shared, dict(shared._mapping), out)}
    for name in "_node_store_dict", "_edge_store_dict":
        stores = vars(data)[name].items()
        own[name] = {kind: _store_like(s, dict(s._mapping), out) for kind, s in stores}
    out.__dict__.update(data.__dict__, **own)
    return out


def _store_like(store: Any, values: dict[str, Any], parent: Any) -> Any:
    out = object.__new__(type(store))
    out.__dict__.update(store.__dict__, _mapping=values, _parent=weakref.ref(parent))
    out.__dict__.pop("_cached_attr", None)
    return out


def shared_storage(size: int) -> torch.UntypedStorage:
    """Bytes that another process can map."""
    return torch.UntypedStorage._new_shared(size)


def has_avx512_bf16() -> bool:
    """Whether the processor multiplies bfloat16 itself, where torch would otherwise emulate it."""
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def torch_library() -> str:
    """The path of torch's compiled module, through which its OpenMP runtime is found."""
    return torch._C.__file__


class IndexSamplerMixin:
    """Lets a `DataLoader` replace the iterable of indices that its iterators read."""

    def index_sampler(self, stock: Any) -> Any:
        """The iterable of indices to read, given the one that torch would use."""
        return stock

    @property
    def _index_sampler(self) -> Any:
        return self.index_sampler(super()._index_sampler)  # type: ignore[misc]


def storage_of(data: Any) -> Any:
    """The `GlobalStorage` of a `Data`, which `__cat_dim__` takes."""
    return data._store
