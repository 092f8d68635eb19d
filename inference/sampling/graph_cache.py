"""Identify a PyTensor graph by its structure, and cache its rewritten form on disk.

Graphs of equal structure compute the same function of their data, so they can share compiled code.
Rewriting takes seconds, and its result varies with objects' memory addresses. Each variant has its
own key in numba's cache, so without this cache most processes would recompile the model.
"""

import hashlib
import io
import pickle
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

import numpy as np

from popstudy.inference.sampling import backend
from popstudy.inference.sampling.backend import pm, pt, pytensor
from popstudy.popsim.jit import CACHE_DIRECTORY
from popstudy.popsim.writing import replace_atomically

GRAPH_DIRECTORY = CACHE_DIRECTORY / "graphs"
_LIBRARIES = {"numpy", "popstudy", "pymc", "pytensor", "scipy", *sys.stdlib_module_names}
_PICKLING_ERRORS = (pickle.PicklingError, RecursionError, TypeError)
_MAX_SHAPE_LENGTH = 4  # an integer constant no longer than this may be a shape or a list of axes


def find_data_inputs(outputs: Sequence[Any], *, with_arrays: bool) -> list[Any]:
    """Return the graph's shared variables, such as `pm.Data`, and optionally constant arrays."""

    def is_data(leaf: Any) -> bool:
        if with_arrays and isinstance(leaf, pt.TensorConstant):
            return leaf.data.size > (1 if leaf.data.dtype.kind == "f" else _MAX_SHAPE_LENGTH)
        return isinstance(leaf, pytensor.compile.SharedVariable)

    return list(filter(is_data, pytensor.graph.traversal.graph_inputs(outputs)))


def compute_structure_key(inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple[Hashable, ...]:
    """Return a key that is equal for two graphs only if they do the same to their `inputs`."""
    keys: dict[Any, Hashable] = {variable: i for i, variable in enumerate(inputs)}

    def get_key(variable: Any) -> Hashable:
        return keys[variable] if variable in keys else variable.signature()

    steps = []
    for step, node in enumerate(pytensor.graph.traversal.toposort(outputs, blockers=inputs)):
        types = tuple(output.type for output in node.outputs)
        steps.append((_get_op_key(node.op), tuple(map(get_key, node.inputs)), types))
        keys |= {output: (step, i) for i, output in enumerate(node.outputs)}
    return tuple(variable.type for variable in inputs), tuple(steps), tuple(map(get_key, outputs))


def collect_op_names(outputs: Sequence[Any]) -> frozenset[str]:
    """Return the kinds of operation in a graph, regardless of its constants and sizes."""
    nodes = pytensor.graph.traversal.toposort(outputs)
    return frozenset(type(getattr(node.op, "scalar_op", node.op)).__name__ for node in nodes)


# With fast maths, a function rounds differently in the process that compiled it and in one that
# read it from the cache. The same seed would then give different draws.
@pytensor.config.change_flags(numba__fastmath=False)
def compile_graph(inputs: list[Any], outputs: list[Any], check_bounds: bool) -> Callable[..., Any]:
    """Return the numba function that computes `outputs`, using the cache if it can be pickled."""
    versions, path = (sys.version, np.__version__, pm.__version__, pytensor.__version__), None
    with suppress(*_PICKLING_ERRORS):
        key = _serialise((compute_structure_key(inputs, outputs), check_bounds, versions))
        path = GRAPH_DIRECTORY / hashlib.sha256(key).hexdigest()
    if path and path.exists():
        return backend.get_numba_function(pickle.loads(path.read_bytes())[-1])
    with pm.Model(model=None, check_bounds=check_bounds), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Loop fusion failed")  # it only costs speed
        function = pm.pytensorf.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore")
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The nodes go first, in order, so that pickle need not recurse through the whole graph.
        with suppress(*_PICKLING_ERRORS), replace_atomically(path) as temporary:
            temporary.write_bytes(_serialise([*backend.get_sorted_nodes(function), function]))
    return backend.get_numba_function(function)


def _get_op_key(op: Any) -> Hashable:
    """Return a key for `op`. Most compare by value, but PyMC recreates some for each model."""
    if isinstance(op, pytensor.compile.builders.OpFromGraph):
        return type(op).__name__, compute_structure_key(op.inner_inputs, op.inner_outputs)
    if isinstance(op, pt.blockwise.Blockwise):
        return op.signature, _get_op_key(op.core_op)
    if isinstance(op, pt.random.op.RandomVariable):
        return type(op).__name__, op.name, op.signature
    if type(op).__module__.partition(".")[0] not in ("pymc", "pytensor"):
        # A user's operation may hold data that its `__props__` do not declare.
        undeclared = vars(op).keys() - set(getattr(op, "__props__", ()))
        return op, id(op) if undeclared else None
    return op


class _LibraryPickler(pickle.Pickler):
    """Rejects a user's operation, whose code can change under the same name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and (
            value.__module__.partition(".")[0] not in _LIBRARIES or "<" in value.__qualname__
        ):
            raise pickle.PicklingError(value)
        return NotImplemented


def _serialise(value: Any) -> bytes:
    _LibraryPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()
