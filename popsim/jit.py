"""Compile hot loops with numba, once per machine."""

import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

# One cache per host: nodes that share a home directory would corrupt a common one.
CACHE_DIRECTORY = (
    Path(os.environ.get("POPSTUDY_CACHE") or user_cache_path("popstudy")) / platform.node()
)
os.environ.setdefault("NUMBA_CACHE_DIR", str(CACHE_DIRECTORY / "numba"))
numba.config.reload_config()

# Reassociation lets loops vectorise. It also folds isfinite(x) to True, so test abs(x) < inf.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call, and cache the result on disk.

    The cache is invalidated only by edits to the function's own file, so a kernel must not call a
    kernel in another file. Use explicit loops: sorting, axis sums and slice assignment each take
    numba seconds to compile.
    """
    # Without inlining, a call between kernels can round differently in a process that compiled them
    # and in one that loaded the cache.
    options: dict[str, Any] = {"fastmath": _FAST_MATH, "error_model": "numpy", "forceinline": True}
    return numba.njit(cache=True, nogil=True, **options)(function)
