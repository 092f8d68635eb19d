"""Sample a problem's posterior on successively finer nodes, until the likelihood is accurate."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from popstudy.inference.estimates import Estimates
from popstudy.inference.hierarchical.accuracy import LikelihoodPair
from popstudy.inference.hierarchical.density import ParametricDensity
from popstudy.inference.hierarchical.likelihood import reduce_groups
from popstudy.inference.hierarchical.model import bind_data, fit_laplace_approximation
from popstudy.inference.hierarchical.observations import WeightedSampleGroups
from popstudy.inference.hierarchical.problem import Problem
from popstudy.inference.sampling import convergence
from popstudy.inference.sampling.convergence import FitDiagnostics, SamplerSettings
from popstudy.popsim.arrays import Bools, Floats

SAMPLER_SCHEDULE = (
    (1, {"tune": 100, "target_accept": 0.85, "maxdepth": 6}),
    (1, {"tune": 200, "target_accept": 0.93, "maxdepth": 7}),
    (3, {"tune": 400, "target_accept": 0.97, "maxdepth": 8}),
)
# Bounds on the posterior standard deviation of the error in ln L. An error of 0.15 shifts a
# parameter by at most that many of its standard deviations.
MAX_ACCURATE_ERROR, MAX_USABLE_ERROR = 0.15, 0.5
MAX_KAPPA_SHIFT = 1.5  # between the reduction's kappa and the posterior mode
CHECKED_DRAW_COUNT, NOISE_DRAW_COUNT = 16, 40  # for the interpolation and Monte Carlo errors
MAX_STORED_DRAWS, MAX_STORED_VALUES = 400, 8_000_000  # in the density
TAIL_PROBABILITY = 1e-4  # of the population, beyond each unbounded end of a rate table


class _Posterior(NamedTuple):
    """Draws on one set of nodes."""

    pair: LikelihoodPair
    scores: Floats  # (draw, parameter)
    error: float  # the standard deviation over draws of the error in ln L
    report: FitDiagnostics


def fit_problem(problem: Problem, rng: np.random.Generator, draws: int) -> Estimates:
    """Return draws of the free parameters and the rate, with the density and diagnostics."""
    priors, grids, schedule = problem.priors, list(problem.grids), list(SAMPLER_SCHEDULE)
    median, runs = priors.to_values(np.zeros(len(priors.names))), 0.0
    # Refine the nodes before lengthening the chains: kinks between coarse nodes hinder NUTS.
    while True:
        pair = LikelihoodPair(problem, grids[0], problem.get_kappa(median))
        pair, scores, error, report = _sample_posterior(pair, rng, draws, schedule[0])
        median = priors.to_values(np.median(scores, axis=0))
        runs += report.diagnostics.get("sampler_runs", 0)
        if error > MAX_ACCURATE_ERROR and len(grids) > 1:
            del grids[0]
        elif not report.converged and len(schedule) > 1:
            del schedule[0]
        else:
            break
    density, rates = _tabulate_density(pair, scores, rng)
    report += _assess_reduction_error(error, max(pair.nodes.shape))
    step = max(1, len(density.factors) // NOISE_DRAW_COUNT)
    report += pair.assess_monte_carlo_error(density.factors[::step])
    if problem.catalogue.samples is None and density.deconvolved:
        report += _assess_sample_noise(pair.estimate_sample_noise(_thin_scores(scores)))
    values, log_likelihood = priors.to_values(scores), pair.compute_exact(median)
    free = {name: values[name] for name in np.array(priors.names, dtype=str)[priors.free]}
    return Estimates(
        draws=free | ({} if density.rate_unit is None else {"rate": rates}),
        converged=report.converged,
        diagnostics={**report.diagnostics, "sampler_runs": runs, "log_likelihood": log_likelihood},
        notes=(*problem.notes, *priors.describe_conflicts(scores), *report.notes),
        density=density,
    )


def _sample_posterior(
    pair: LikelihoodPair, rng: np.random.Generator, draws: int, settings: SamplerSettings
) -> _Posterior:
    problem, priors = pair.problem, pair.problem.priors
    if not priors.free.any():
        scores = np.zeros((draws, len(priors.names)))
        pair.validate_support(priors.to_values(scores[0]))
        # Only the rate is estimated, and its relative uncertainty is 1 / sqrt(objects).
        error = abs(pair.compute_errors(scores[:1])[0]) / np.sqrt(len(problem.catalogue))
        return _Posterior(pair, scores, error, FitDiagnostics())

    embedding = np.eye(len(priors.names))[:, priors.free]
    mode, free_root = fit_laplace_approximation(pair, embedding, rng)
    centre, root = embedding @ mode, embedding @ free_root
    pair.validate_support(priors.to_values(centre))
    kappa = problem.get_kappa(priors.to_values(centre))
    if abs(kappa - pair.reduced.kappa) > MAX_KAPPA_SHIFT:
        pair = LikelihoodPair(problem, pair.nodes, kappa)
    gradient = pair.estimate_error_gradient(centre, root)
    correction = embedding @ np.linalg.solve(free_root.T, gradient)
    centre = centre + root @ gradient

    trace, report = convergence.sample_until_converged(
        bind_data(pair, centre=centre, root=root, correction=correction).sample,
        lambda trace: trace.posterior["position"] @ free_root.T,
        [settings],
        draws=draws,
        seed=int(rng.integers(2**62)),
        remedy="Raise `draws`, or narrow the priors. A fitted edge must be smooth.",
    )
    scores = centre + np.concatenate(trace.posterior["position"]) @ root.T
    thinned = _thin_scores(scores)
    with np.errstate(invalid="ignore"):
        error = np.std(pair.compute_errors(thinned) - thinned @ correction, ddof=1)
    return _Posterior(pair, scores, float(np.nan_to_num(error, nan=np.inf)), report)


def _thin_scores(scores: Floats) -> Floats:
    return scores[np.linspace(0, len(scores) - 1, CHECKED_DRAW_COUNT).astype(int)]


def _assess_sample_noise(noise: float) -> FitDiagnostics:
    note = (
        "The population has a feature too narrow for the objects' errors: sampling those errors "
        f"adds noise of {noise:.2g} to ln L. Bound its widths further from zero."
    )
    usable = noise <= MAX_USABLE_ERROR
    return FitDiagnostics({"sample_noise": noise}, () if usable else (note,), converged=usable)


def _assess_reduction_error(error: float, node_count: int) -> FitDiagnostics:
    note = (
        f"The population has a feature too narrow for {node_count} nodes per axis: interpolation "
        f"changes ln L by {error:.2g} across the posterior, above the limit of "
        f"{MAX_ACCURATE_ERROR}. Bound its widths further from zero, or narrow `ranges`."
    )
    diagnostics = {"reduction_error": min(error, 1e9), "nodes": node_count}
    notes = () if error <= MAX_ACCURATE_ERROR else (note,)
    return FitDiagnostics(diagnostics, notes, converged=error <= MAX_USABLE_ERROR)


def _tabulate_density(
    pair: LikelihoodPair, scores: Floats, rng: np.random.Generator
) -> tuple[ParametricDensity, Floats]:
    """Return the density of the (draw, parameter) `scores`, and each draw's total rate.

    Conditional on the shape, the expected number of detections has a gamma posterior.
    """
    problem, nodes, spans = pair.problem, pair.nodes, pair.problem.population.spans
    catalogue, selection, fixed = problem.catalogue, problem.selection, {}
    exposure = reduce_groups(problem.build_exposure(nodes, 1), nodes, spans, pair.reduced.kappa)
    if problem.fiducial and "redshift" in catalogue.coordinates:  # quote the rate at one redshift
        fixed[catalogue.coordinates.index("redshift")] = problem.fiducial.reference_redshift
    points, volumes = nodes.build_quadrature(fixed)
    quadrature = WeightedSampleGroups.from_group(points, np.log(volumes), 1)
    integral = reduce_groups(quadrature, nodes, spans, 0)

    count, values = len(scores), problem.priors.to_values(scores)
    effective = problem.objects.counts.sum()
    total = len(catalogue) if catalogue.weights is None else catalogue.weights.sum()
    scales, rates = rng.gamma(effective, total / effective, count), np.zeros(count)
    max_draws = MAX_STORED_VALUES // sum(np.where(span, nodes.shape, 1).prod() for span in spans)
    stored = np.linspace(0, count - 1, min(count, MAX_STORED_DRAWS, max_draws)).astype(int)
    tables = dict.fromkeys(stored.tolist())
    for index in range(count) if selection else tables:
        draw = {name: draws[index] for name, draws in values.items()}
        factors = problem.population.compute_factors(nodes, draw)
        scales[index] /= np.exp(exposure.evaluate(factors, problem.get_kappa(draw)))
        rates[index] = scales[index] * np.exp(integral.evaluate(factors, 0))
        if index in tables:
            tables[index] = factors

    if selection:
        inside = nodes.contains(selection.points)
        points, log_weights = selection.points[inside], selection.log_weights[inside]
        selection = replace(selection, points=points, log_weights=log_weights, latent={})
    parameters = {name: draws[stored] for name, draws in values.items()}
    density = ParametricDensity(
        coordinates=catalogue.coordinates,
        nodes=nodes,
        spans=spans,
        factors=np.array(list(tables.values())),
        scales=scales[stored],
        kappa=parameters.pop("kappa") if problem.has_kappa else None,
        parameters=parameters,
        ranges=nodes.bounds,
        selection=selection,
        fiducial=problem.fiducial,
        deconvolved=len(problem.objects.points) > len(catalogue),
    )
    return _trim_ranges(density, problem.unbounded), rates


def _trim_ranges(density: ParametricDensity, unbounded: Bools) -> ParametricDensity:
    """End the density's `ranges`, where `unbounded`, at extreme quantiles of its mean."""
    if not unbounded.any():
        return density
    points, volumes = density.nodes.build_quadrature()
    mean = sum(map(density.evaluate_at_nodes, range(len(density.scales))))
    masses = volumes * (density.nodes.build_interpolator(points) @ mean)
    levels = [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
    bounds = np.quantile(points, levels, axis=0, weights=masses, method="inverted_cdf").T
    if density.nodes.ordered:
        bounds[:2] = bounds[1, 0], bounds[0, 1]
    return replace(density, ranges=np.where(unbounded, bounds, density.ranges))
