"""Compiles and caches CPU kernels. The only place that uses private names of Numba."""

import gc
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, registry, serialize
from numba.core.runtime import rtsys

from pyg_sage.kernels.threads import defer_interrupt

# Numba looks only at a kernel's own file, but kernels inline code and constants from the others.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("[!.]*.py")))


def targets_host() -> bool:
    """False where Numba is told to use other instructions than this processor's, or no AVX."""
    config: Any = numba.config
    return config.CPU_FEATURES is None and bool(config.ENABLE_AVX)


class _Cache(caching.FunctionCache):
    """One file a signature, with a checksum that also covers the sources.

    Numba's own index can point to the wrong code after a failed write, or two at once.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = self
        self.name = f"{function.__module__}.{function.__name__}"

    def path(self, key: Any) -> Path:
        build = hashlib.sha256(repr((key, numba.__version__, sys.version)).encode())
        return Path(self.cache_path, f"{self.name}.{build.hexdigest()[:16]}.nbc")

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            stored = self.path(key).read_bytes()
            checksum, code = stored[:32], stored[32:]
            if checksum == hashlib.sha256(_SOURCES + code).digest():
                return pickle.loads(code)

    def save(self, key: Any, compiled: Any) -> None:
        code = serialize.dumps(compiled)
        self.path(key).write_bytes(hashlib.sha256(_SOURCES + code).digest() + code)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that it needs to compile, which takes half a second."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # Such as a full disk.
            super().save_overload(signature, compiled)


class Kernel(registry.CPUDispatcher):
    """Like `njit(nogil=True, cache=True)`, for a function in this folder.

    Unless it `allocates`, it counts no references, which Numba may do inside a hot loop.
    """

    def __init__(
        self, function: Callable[..., Any], allocates: bool = True, **options: Any
    ) -> None:
        options["_nrt"] = allocates
        options.update(nopython=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
        super().__init__(function, targetoptions=options)
        with suppress(RuntimeError):  # Numba found no folder that it may write to.
            self._cache = _Cache(function)

    def compile(self, signature: Any) -> Any:
        with defer_interrupt():  # LLVM's callbacks and finalisers would swallow it.
            collects = gc.isenabled()
            gc.disable()  # Compiling makes so many objects that all of torch's would be scanned.
            try:
                return super().compile(signature)
            finally:
                if collects:
                    gc.enable()
