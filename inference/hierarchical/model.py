"""The PyMC model, compiled once per process for each population, and its Laplace approximation.

Everything else is data: the priors, the nodes, the sparse likelihood, and the affine map
scores = centre + root @ position. The Laplace approximation sets that map, so that the posterior
of the position is nearly a standard normal and NUTS needs little tuning.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from scipy.optimize import minimize

from popstudy.inference.hierarchical import likelihood
from popstudy.inference.hierarchical.accuracy import LikelihoodPair
from popstudy.inference.hierarchical.likelihood import compute_log_likelihood_gradient
from popstudy.inference.hierarchical.populations import Population
from popstudy.inference.hierarchical.priors import KNOT_COUNT, MAX_SCORE
from popstudy.inference.sampling.backend import pm, pt, pytensor
from popstudy.inference.sampling.compilation import CompiledModel, compile_model
from popstudy.inference.sampling.gradient_op import GradientOp
from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError

_PRIOR_DRAWS, _OPTIMISER_STARTS = 100, 3
_OPTIMISER_OPTIONS = {"maxiter": 60, "ftol": 0, "gtol": 0.05}
_INITIAL_HESSIAN_STEP = 1e-3
_PLACEHOLDERS = {  # in the order of `SparseLikelihood.arrays`
    "factor_indices": np.zeros((2, 2), np.uint32),
    "starts": np.zeros(2, np.int64),
    "columns": np.zeros(2, np.uint32),
    "table": np.zeros((2, 2), np.float32),
    "counts": np.zeros(2),
}


@numba.njit
def _compute_log_likelihood(factors: Any, shift: Any, *arrays: Any) -> Any:
    return compute_log_likelihood_gradient(np.ascontiguousarray(factors), shift.item(), *arrays)


class LogLikelihood(GradientOp):
    """ln L of (factors, shift in kappa, the arrays of a `SparseLikelihood`)."""

    kernel, parameter_count = staticmethod(_compute_log_likelihood), 2
    inlined_modules = (likelihood,)


@lru_cache(maxsize=16)
def compile_population(population: Population, names: tuple[str, ...]) -> CompiledModel:
    """Compile the model of a population with these parameters, the last of which may be kappa."""
    with pm.Model(check_bounds=False) as model:
        centre, root = pm.Data("centre", np.zeros(2)), pm.Data("root", np.zeros((2, 2)))
        scores = centre + (root * pm.Flat("position", shape=root.shape[1])).sum(axis=1)
        pm.Potential("prior", (scores * (pm.Data("correction", np.zeros(2)) - scores / 2)).sum())

        # `Priors.to_values` in PyTensor, for concatenated quantile tables.
        tables = pm.Data("quantiles", np.zeros(2))
        x = pt.clip((scores / MAX_SCORE + 1) * (KNOT_COUNT - 1) / 2, 0, KNOT_COUNT - 1.000001)
        knot: Any = pytensor.gradient.disconnected_grad(pt.floor(x))
        index = knot.astype("int64") + KNOT_COUNT * np.arange(len(names))
        quantiles = tables[index] + (x - knot) * (tables[index + 1] - tables[index])

        values = {name: quantiles[k] for k, name in enumerate(names)}
        axes = [pm.Data(f"axis_{k}", np.zeros(2)) for k in range(len(population.spans[0]))]
        factors = [factor.ravel() for factor in population.build_factors(axes, values)]
        shift = quantiles[-1] - pm.Data("reduced_kappa", 0.0)
        # pm.Data would change these arrays' types.
        arrays = [pytensor.shared(value, name=name) for name, value in _PLACEHOLDERS.items()]
        pm.Potential(
            "likelihood", LogLikelihood().evaluate(pt.concatenate(factors), shift, *arrays)
        )
    return compile_model(model, record=[])


def bind_data(pair: LikelihoodPair, **affine_map: Floats) -> CompiledModel:
    """Return the compiled model of this likelihood, with a `centre`, `root` and `correction`."""
    priors, reduced = pair.problem.priors, pair.reduced
    compiled = compile_population(pair.problem.population, priors.names)
    axes = {f"axis_{k}": axis for k, axis in enumerate(pair.nodes.inner_axes)}
    data = {name: axis for name, axis in axes.items() if name in compiled.data_names}
    data |= {"quantiles": priors.quantile_tables.ravel(), **reduced.arrays, **affine_map}
    return compiled.with_data(reduced_kappa=reduced.kappa, **data)


def fit_laplace_approximation(
    pair: LikelihoodPair, embedding: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the mode and a covariance root of the free scores, which `embedding` maps to all."""
    zeros, size = np.zeros(len(embedding)), embedding.shape[1]
    compiled = bind_data(pair, centre=zeros, root=embedding, correction=zeros)

    def compute_cost(scores: Floats) -> tuple[float, Floats]:
        value, gradient = compiled.functions.log_density(np.array(scores), *compiled.data)
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (-value.item(), -gradient) if is_finite else (np.inf, np.zeros(size))

    def estimate_root(steps: Floats) -> Floats:
        changes = [compute_cost(mode + step)[1] - compute_cost(mode - step)[1] for step in steps.T]
        hessian = np.linalg.solve(steps.T, np.array(changes) / 2)
        precisions, directions = np.linalg.eigh((hessian + hessian.T) / 2)
        return directions / np.sqrt(np.maximum(np.abs(precisions), 1))  # no wider than the prior

    prior_draws = rng.standard_normal((_PRIOR_DRAWS, size))
    costs = np.array([compute_cost(scores)[0] for scores in prior_draws])
    if not np.isfinite(costs).any():
        raise InputError(
            f"The density or its gradient is not finite somewhere in {pair.extent}, for all "
            f"{_PRIOR_DRAWS} prior draws. Restrict `ranges` to its domain, and check the priors."
        )
    with np.errstate(all="ignore"):
        results = [
            minimize(compute_cost, scores, jac=True, method="L-BFGS-B", options=_OPTIMISER_OPTIONS)
            for scores in prior_draws[np.argsort(costs)[:_OPTIMISER_STARTS]]
        ]
    mode = min(results, key=lambda result: result.fun).x
    # The second Hessian's steps span the posterior's width, which the first estimates.
    return mode, estimate_root(estimate_root(_INITIAL_HESSIAN_STEP * np.eye(size)) / 2)
