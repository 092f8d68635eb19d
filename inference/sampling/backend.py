"""PyMC, PyTensor and nutpie, and every use of their, LLVM's and CPython's private APIs.

Import the libraries from here, so that compiled code goes to popstudy's cache.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from popstudy.popsim.arrays import Floats
from popstudy.popsim.jit import CACHE_DIRECTORY

# PyTensor reads its flags on import. The last duplicate wins, so the user's flags come last.
os.environ["PYTENSOR_FLAGS"] = (
    f'base_compiledir="{(CACHE_DIRECTORY / "pytensor").as_posix()}",'
    + os.environ.get("PYTENSOR_FLAGS", "")
)
import numba
import numpy as np
import nutpie
import pyarrow
import pymc as pm
import pytensor
import pytensor.tensor as pt
from llvmlite.binding import add_symbol
from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

__all__ = ["nutpie", "pm", "pt", "pytensor"]

# Decorates a function that returns an Op's numba kernel and the version of its cached code.
register_numba_kernel = register_funcify_default_op_cache_key
rewrite_for_gradient = pm.pytensorf.rewrite_pregrad
_GIL_STATE_LOCKED = 0  # what `PyGILState_Ensure` returns to running Python code
_thread = threading.local()


def get_numba_function(function: Any) -> Callable[..., Any]:
    """Return the numba function inside a PyTensor function, which skips argument checks."""
    return function.vm.jit_fn


def get_sorted_nodes(function: Any) -> list[Any]:
    """Return the nodes of a PyTensor function's rewritten graph, in topological order."""
    return function.maker.fgraph.toposort()


def build_initial_point(model: pm.Model) -> list[Any]:
    """Return an expression for the initial value of each unconstrained parameter."""
    return pm.initial_point.make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )


def export_c_function(symbol: str, function: Any, signature: Any) -> Any:
    """Register a `numba.cfunc` with LLVM, and return a handle that calls it by `symbol`."""
    add_symbol(symbol, function.address)
    return numba.types.ExternalFunction(symbol, signature)


def run_nuts(
    log_density: Callable[[Floats], tuple[float, Floats]],
    initialise: Callable[[int], Floats],
    **settings: Any,
) -> tuple[Floats, int]:
    """Return the (chain, draw, parameter) positions and the divergence count after tuning.

    CPython maps and unmaps a thread state for each call from one of nutpie's threads, which costs
    more than a small model's gradient. Holding a reference for each trajectory saves 35% to 45% of
    the CPU time. It is released at each draw, because a thread that exits with one leaks it.
    """

    def evaluate_step(position: Floats) -> tuple[float, Floats]:
        if not hasattr(_thread, "has_reference"):
            _thread.has_reference = True
            ctypes.pythonapi.PyGILState_Ensure()
        return log_density(position)

    def record_draw(position: Floats) -> dict[str, Floats]:
        if hasattr(_thread, "has_reference"):
            del _thread.has_reference
            ctypes.pythonapi.PyGILState_Release(_GIL_STATE_LOCKED)
        return {"position": position}

    size = len(initialise(0))
    outputs = [np.dtype(float)], [(size,)], ["position"]
    model = nutpie.compiled_pyfunc.from_pyfunc(
        size,
        lambda: evaluate_step,
        lambda *_: record_draw,
        *outputs,
        make_initial_point_fn=initialise,
    )
    # One core, because the chains share `log_density`'s buffer. A blocking call would swallow
    # Ctrl-C and return a partial trace.
    trace = nutpie.sample(
        model, cores=1, blocking=False, progress_bar=False, return_raw_trace=True, **settings
    ).wait()
    positions, divergences = [], 0
    for batches in zip(*trace.get_arrow_trace(), strict=True):
        chain, statistics = map(pyarrow.record_batch, batches)
        after_tuning = ~np.asarray(statistics["tuning"])
        positions.append(np.asarray(chain["position"].flatten()).reshape(-1, size)[after_tuning])
        divergences += int(np.asarray(statistics["diverging"])[after_tuning].sum())
    return np.array(positions), divergences
