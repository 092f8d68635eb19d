"""Compile a PyMC model once per structure, substitute data into it, and sample it with nutpie.

nutpie's `compile_pymc_model` fixes the number of parameters, and wraps the model in two C functions
that numba recompiles in every process. Here nutpie calls PyTensor's numba functions through Python
instead. Those are cached on disk, and accept arrays of any length.
"""

from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from popstudy.inference.sampling import backend, graph_cache
from popstudy.inference.sampling.backend import pm, pt, pytensor
from popstudy.inference.sampling.convergence import CHAINS, Trace
from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError, make_unknown_name_error

MAX_CACHED_STRUCTURES = 64
_MAX_INITIAL_POINTS = 200


class _ModelGraph:
    """A model's expressions in its unconstrained parameters and data, and their structure `key`."""

    def __init__(self, model: pm.Model, record: Collection[str] | None, swap_arrays: bool) -> None:
        self.parameters, self.check_bounds = model.value_vars, model.check_bounds
        names = {parameter.name for parameter in self.parameters}
        self.recorded = [
            variable
            for variable in model.unobserved_value_vars
            if variable.name not in names and (record is None or variable.name in record)
        ]
        self.log_density, self.initial = model.logp(), backend.build_initial_point(model)
        self.outputs = [self.log_density, *self.recorded, *self.initial]
        self.data = graph_cache.find_data_inputs(self.outputs, with_arrays=swap_arrays)
        structure = graph_cache.compute_structure_key([*self.parameters, *self.data], self.outputs)
        self.key = structure, len(self.parameters), self.check_bounds


class _ModelFunctions:
    """A compiled `_ModelGraph`. Each function takes the data last."""

    def __init__(self, graph: _ModelGraph) -> None:
        parameters = [pt.tensor(dtype="float64", shape=p.type.shape) for p in graph.parameters]
        data = [leaf.type() for leaf in graph.data]
        cast = [
            new.astype(old.dtype) for new, old in zip(parameters, graph.parameters, strict=True)
        ]
        replacements = dict(zip([*graph.parameters, *graph.data], [*cast, *data], strict=True))

        def substitute(outputs: list[Any]) -> list[Any]:
            tensors = [pt.as_tensor(output, allow_xtensor_conversion=True) for output in outputs]
            return pytensor.graph.clone_replace(tensors, replacements)

        def to_numba(outputs: list[Any]) -> Callable[..., Any]:
            return graph_cache.compile_graph([*parameters, *data], outputs, graph.check_bounds)

        log_density = backend.rewrite_for_gradient(substitute([graph.log_density])[0])
        gradients: Any = pytensor.grad(log_density, parameters, disconnected_inputs="ignore")
        gradient = pt.concatenate([block.ravel() for block in gradients])
        self.log_density = to_numba([log_density, gradient])
        self.recorded = to_numba(substitute(graph.recorded)) if graph.recorded else lambda *_: ()
        self.initial = pytensor.function(data, substitute(graph.initial), on_unused_input="ignore")


_function_cache: OrderedDict[Hashable, _ModelFunctions] = OrderedDict()
_compiled_signatures: set[Hashable] = set()


@dataclass(frozen=True, kw_only=True, eq=False)
class CompiledModel:
    """A model's compiled functions and their data, as returned by `compile_model`."""

    functions: _ModelFunctions
    data: Sequence[Any]
    data_names: Sequence[str | None]  # as passed to `pm.Data`; the initial point has duplicates
    parameters: Sequence[str]  # unconstrained, such as sigma_log__
    recorded: Sequence[str]  # the other variables of a trace
    jittered: Sequence[bool]  # for each parameter
    recompiled: bool  # whether the same model had been compiled with other constants or sizes

    def with_data(self, **values: Any) -> Self:
        """Return the model with these values, of any length, for its `pm.Data`."""
        if unknown := values.keys() - set(self.data_names):
            raise make_unknown_name_error("model data", min(unknown), filter(None, self.data_names))
        data = [
            np.array(values[name], dtype=old.dtype, order="C") if name in values else old
            for name, old in zip(self.data_names, self.data, strict=True)
        ]
        return replace(self, data=data)

    def sample(self, *, draws: int, seed: int, **settings: Any) -> Trace:
        """Run each of `CHAINS` chains for `draws` draws, with nutpie's other `settings`."""
        rng = np.random.default_rng(seed)
        data = [rng.spawn(1)[0] if isinstance(x, np.random.Generator) else x for x in self.data]
        initial = [np.asarray(value, dtype=float) for value in self.functions.initial(*data)]
        centre = np.concatenate([value.ravel() for value in initial])
        jitter = np.repeat(self.jittered, [value.size for value in initial])
        # The functions read the parameters through views of one buffer, so a call copies once.
        buffer, compiled = np.empty(len(centre)), self.functions.log_density
        arguments = (*_split_parameters(buffer, initial), *self.data)
        last_error: Exception | None = None

        def compute_log_density(position: Floats) -> tuple[float, Floats]:
            nonlocal last_error
            buffer[:] = position
            try:
                value, gradient = compiled(*arguments)
            except (ArithmeticError, AssertionError, ValueError) as error:
                last_error = error  # such as a singular matrix, far from the typical set
                return -np.inf, np.zeros(len(buffer))
            return value.item(), gradient

        def draw_initial(seed: int) -> Floats:
            return centre + jitter * np.random.default_rng(seed).uniform(-1, 1, len(centre))

        # Evaluate the model here first, since nutpie would hide the cause of any error.
        results = map(compute_log_density, map(draw_initial, range(_MAX_INITIAL_POINTS)))
        if not any(np.isfinite(np.append(*result)).all() for result in results):
            raise InputError(
                "The PyMC model's log probability or its gradient is not finite at any of "
                f"{_MAX_INITIAL_POINTS} initial points. Check that the data are within its "
                "support; model.debug() gives details."
            ) from last_error
        positions, divergences = backend.run_nuts(
            compute_log_density, draw_initial, chains=CHAINS, draws=draws, seed=seed, **settings
        )
        rows = []
        for position in positions.reshape(-1, len(buffer)):
            buffer[:] = position
            rows.append([np.array(value) for value in self.functions.recorded(*arguments)])
        posterior = dict(zip(self.parameters, _split_parameters(positions, initial), strict=True))
        for name, values in zip(self.recorded, zip(*rows, strict=True), strict=True):
            posterior[name] = np.reshape(values, (*positions.shape[:2], *values[0].shape))
        return Trace(posterior=posterior, divergences=divergences)


def compile_model(
    model: pm.Model,
    *,
    record: Collection[str] | None = None,
    jitter: Collection[str] | None = None,
    swap_arrays: bool = False,
) -> CompiledModel:
    """Compile a continuous model, unless this process has compiled one of the same structure.

    A trace has the unconstrained parameters, and the transformed and deterministic variables in
    `record`. Free variables in `jitter` get random initial values. Both default to all.
    `swap_arrays` treats constant arrays as data, so models that differ only in those share code.
    """
    if not model.free_RVs:
        raise InputError("The PyMC model has no free variable, but needs at least 1 to estimate.")
    if discrete := [value.name for value in model.discrete_value_vars]:
        raise InputError(
            f"NUTS cannot sample the discrete variables {', '.join(discrete)}. Marginalise them, "
            "as pm.Mixture does, or return the result of pm.sample instead of the model."
        )
    # Only the two numba functions are costly enough to need a compiler.
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        graph, recompiled = _ModelGraph(model, record, swap_arrays), False
        if graph.key not in _function_cache:
            _function_cache[graph.key] = _ModelFunctions(graph)
            signature = tuple(model.named_vars), graph_cache.collect_op_names(graph.outputs)
            recompiled = signature in _compiled_signatures
            _compiled_signatures.add(signature)
    _function_cache.move_to_end(graph.key)
    if len(_function_cache) > MAX_CACHED_STRUCTURES:
        _function_cache.popitem(last=False)
    return CompiledModel(
        functions=_function_cache[graph.key],
        data=[_get_value(leaf) for leaf in graph.data],
        data_names=[leaf.name for leaf in graph.data],
        parameters=[value.name for value in graph.parameters],
        recorded=[variable.name for variable in graph.recorded],
        jittered=[jitter is None or variable.name in jitter for variable in model.free_RVs],
        recompiled=recompiled,
    )


def _get_value(leaf: Any) -> Any:
    value = leaf.data if isinstance(leaf, pytensor.graph.Constant) else leaf.get_value()
    # numba would recompile for an array that is read-only or has another memory layout.
    return np.array(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def _split_parameters(points: Floats, templates: Sequence[Floats]) -> list[Floats]:
    """Split the last axis of `points` into views with the shapes of `templates`."""
    edges = np.cumsum([0, *(template.size for template in templates)])
    return [
        points[..., start:stop].reshape(points.shape[:-1] + template.shape)
        for (start, stop), template in zip(pairwise(edges), templates, strict=True)
    ]
