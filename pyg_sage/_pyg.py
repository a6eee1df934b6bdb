"""Imports PyG and mends it. Every part that uses PyG imports this module first.

PyG's import calls `torch.jit.script`, and torch warns of that, which no user can act on.
"""

import warnings
from importlib import import_module

from pyg_sage._compat import mend_pyg_annotations

# `catch_warnings` would also undo the filters that the imported libraries add.
warnings.filterwarnings("ignore", r"`torch\.jit\.script` is ", FutureWarning, r"torch\.jit\.")
_filters: list[object] = warnings.filters  # type: ignore[assignment]
_ours = _filters[0]
try:
    import_module("torch_geometric")
finally:
    _filters.remove(_ours)
mend_pyg_annotations()
