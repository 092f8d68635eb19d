"""Fit the binned density to a catalogue, with diagnostics."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from popstudy.inference.binned_gp import prior
from popstudy.inference.binned_gp.default_grid import Ranges, build_grid
from popstudy.inference.binned_gp.pseudo_observations import fit_pseudo_observations
from popstudy.inference.binned_gp.rate_scale import remove_selection
from popstudy.inference.binned_gp.transform import GridTransform
from popstudy.inference.binned_gp.whitening import KernelData
from popstudy.inference.grid import Grid
from popstudy.inference.imputation import impute_measurements
from popstudy.inference.likelihood import diagnostics
from popstudy.inference.likelihood.exposure import Exposure, compute_exposure
from popstudy.inference.likelihood.weights import BinWeights, compute_bin_weights
from popstudy.inference.sampling.convergence import FitDiagnostics, Trace, sample_until_converged
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError

SAMPLER_SCHEDULE = (
    (1, {"tune": 100, "target_accept": 0.8, "maxdepth": 7}),
    (3, {"tune": 300, "target_accept": 0.88, "maxdepth": 9}),
    (9, {"tune": 600, "target_accept": 0.97, "maxdepth": 10}),
)
# Broad likelihoods on the fine grid of a rate curve need smaller steps, each of which costs more.
FINE_GRID_SCHEDULE = (
    (1, {"tune": 120, "target_accept": 0.88, "maxdepth": 7}),
    (4, {"tune": 300, "target_accept": 0.95, "maxdepth": 8}),
)
MONITORED_BIN_COUNT = 8  # the fullest bins must converge, as must sigma, the lengths and the total

# Methods get the same seed on a catalogue, so two that cluster this density can share one fit.
_last_fit: dict[bytes, tuple[Trace, FitDiagnostics]] = {}


@dataclass(frozen=True, kw_only=True, eq=False)
class Posterior:
    """Draws of the density in each bin, and the data that they were fitted to."""

    catalogue: Catalogue  # without ties, in the grid's coordinates
    transform: GridTransform  # between the user's coordinates and the grid's
    rows: Ints  # the row of `catalogue` that represents each of the user's objects
    grid: Grid
    weights: BinWeights
    exposure: Exposure
    density: Floats  # (chain, draw, bin): objects, or their rate, per unit volume
    sigma: Floats  # (chain, draw)
    lengths: Floats  # (chain, draw, coordinate): in the coordinates' units
    report: FitDiagnostics

    @cached_property
    def detected_fractions(self) -> Floats:
        """(chain, draw, bin): each bin's fraction of the detected objects."""
        detections = self.density * self.exposure.values
        return detections / detections.sum(axis=-1, keepdims=True)

    @cached_property
    def uncensored_fractions(self) -> Floats:
        """(bin,): the fraction of each bin's objects that are not limits."""
        if self.catalogue.limits is None:
            return np.ones(len(self.grid))
        mean, censored = self.density.mean(axis=(0, 1)), self.catalogue.limits.any(axis=1)
        uncensored = self.weights.sum_by_bin(np.where(censored, 0.0, 1.0), mean)
        total = self.weights.sum_by_bin(np.ones(len(self.catalogue)), mean)
        return np.divide(uncensored, total, out=np.ones(len(mean)), where=total > 0)

    def draw_mean_weights(self, rng: np.random.Generator) -> Floats:
        """Draw the mean object weight as (chain, draw, bin), with a Bayesian bootstrap's variance.

        A nearly empty bin uses the weights of the nearest occupied bin.
        """
        weights, mean = self.catalogue.weights, self.density.mean(axis=(0, 1))
        assert weights is not None
        sums = np.array([self.weights.sum_by_bin(weights**power, mean) for power in range(3)])
        occupied = sums[0] >= min(0.5, sums[0].max())
        nearest = KDTree(self.grid.indices[occupied]).query(self.grid.indices)[1]
        counts, totals, squares = sums[:, occupied][:, nearest]
        weight = totals / counts
        relative_variance = (squares / counts / np.maximum(weight, 1e-150) ** 2 - 1) / (counts + 1)
        shape = 1 / np.maximum(relative_variance, 1e-12)
        return weight * rng.gamma(shape, 1 / shape, self.density.shape)


def fit_catalogue(
    catalogue: Catalogue,
    rng: np.random.Generator,
    *,
    bins: int | Sequence[int] | None,
    ranges: Ranges | None,
    draws: int,
    correct_selection: bool,
) -> Posterior:
    """Choose a grid and fit on it, with the options of a binned method."""
    transform = GridTransform.from_catalogue(catalogue)
    imputed = impute_measurements(catalogue, rng, censoring="keep")
    natural = transform.transform_catalogue(imputed.catalogue)
    if isinstance(bins, Sequence) and len(bins) == len(transform.axis_order):
        bins = [bins[axis] for axis in transform.axis_order]
    expressions = dict(zip(transform.names, transform.expressions, strict=True))
    ranges = {expressions.get(name) or name: bounds for name, bounds in (ranges or {}).items()}
    if not correct_selection or natural.selection is None:
        natural = remove_selection(natural)
    elif natural.weights is not None:
        raise InputError(
            "`weights` and `injections` would both correct for selection. Remove `weights`, or "
            "set correct_selection=false."
        )
    grid = build_grid(natural, bins=bins, ranges=ranges)
    posterior = fit_on_grid(natural, grid, rng, draws=draws, has_user_ranges=bool(ranges))
    report = posterior.report + FitDiagnostics(notes=imputed.notes)
    return replace(posterior, transform=transform, rows=imputed.rows, report=report)


def fit_on_grid(
    catalogue: Catalogue,
    grid: Grid,
    rng: np.random.Generator,
    *,
    draws: int,
    has_user_ranges: bool = False,
    quick: bool = False,
) -> Posterior:
    """Fit a catalogue in the grid's coordinates, with at least `draws` draws.

    `quick` runs the sampler once and skips validation, for the many refits of a simulation.
    """
    exposure = compute_exposure(grid, catalogue.selection)
    weights = compute_bin_weights(catalogue, grid, exposure.constrained)
    if has_user_ranges and not quick:
        diagnostics.validate_ranges(catalogue, grid, weights, exposure.corrected)
    if exposure.corrected and not quick:
        diagnostics.validate_injection_coverage(catalogue, ~weights.in_grid)
    if not weights.in_grid.any():
        raise InputError(f"All {len(catalogue)} objects are outside `ranges` or the `injections`.")
    data = build_kernel_data(weights.matrix[weights.in_grid], exposure.values, grid)
    seed = int(rng.integers(2**62))
    options = seed, draws, grid.ordered, quick
    key = hashlib.sha256(data.pack().tobytes() + repr(options).encode()).digest()
    result = _last_fit.get(key) or _run_sampler(data, grid, draws, seed, quick)
    _last_fit.clear()
    _last_fit[key] = trace, convergence = result

    density = np.exp(trace.posterior["log_density"][..., grid.cells])
    noise = diagnostics.assess_monte_carlo_error(weights, exposure, density.reshape(-1, len(grid)))
    if not quick:
        diagnostics.validate_injection_count(noise, int(weights.in_grid.sum()))
    coverage = diagnostics.assess_grid_coverage(catalogue, grid, weights, exposure.corrected)
    lengths = trace.posterior["lengths"] * prior.get_smoothness(grid) * np.ptp(grid.ranges, axis=1)
    return Posterior(
        catalogue=catalogue,
        transform=GridTransform.create_identity(grid.coordinates),
        rows=np.arange(len(catalogue)),
        grid=grid,
        weights=weights,
        exposure=exposure,
        density=density,
        sigma=trace.posterior["sigma"].copy(),
        lengths=lengths,
        report=convergence + coverage + noise,
    )


def build_kernel_data(weights: sparse.csr_array, exposure: Floats, grid: Grid) -> KernelData:
    """Embed the bins in the full box, where the prior's covariance is a Kronecker product."""
    sites = fit_pseudo_observations(weights, exposure, grid)
    to_cells = sparse.eye_array(len(grid.bin_of_cell), format="csr")[grid.cells]
    in_single_bin = np.diff(weights.indptr) == 1
    matrix = (weights[~in_single_bin] @ to_cells).tocsc()
    smoothness = tuple(prior.get_smoothness(grid))
    return KernelData(
        shape=np.array(grid.shape, dtype=np.int64),
        roots=prior.tabulate_correlation_roots(grid.shape, smoothness, grid.matern),
        root_range=prior.LOG_LENGTHS[[0, -1]],
        site_cells=grid.cells[sites.bins].astype(np.int64),
        site_values=sites.values,
        site_errors=sites.precisions**-0.5,
        exposure=exposure @ to_cells,
        counts=weights[in_single_bin].sum(axis=0) @ to_cells,
        starts=matrix.indptr.astype(np.uint64),
        objects=matrix.indices.astype(np.uint64),
        weights=matrix.data,
    )


def _run_sampler(
    data: KernelData, grid: Grid, draws: int, seed: int, quick: bool
) -> tuple[Trace, FitDiagnostics]:
    from popstudy.inference.binned_gp.model import sample_posterior  # PyMC imports slowly

    def get_monitored(trace: Trace) -> Floats:
        posterior, exposed = trace.posterior, data.exposure > 0
        counts = np.exp(posterior["log_density"][..., exposed]) * data.exposure[exposed]
        fullest = counts[..., np.argsort(counts.mean(axis=(0, 1)))[-MONITORED_BIN_COUNT:]]
        return np.dstack([posterior["sigma"], posterior["lengths"], fullest, counts.sum(axis=-1)])

    sample = partial(sample_posterior, data, grid)
    schedule = FINE_GRID_SCHEDULE if grid.matern else SAMPLER_SCHEDULE
    if quick:
        return sample(draws=-(-draws // 2), seed=seed, **schedule[0][1]), FitDiagnostics()
    trace, report = sample_until_converged(sample, get_monitored, schedule, draws=draws, seed=seed)
    # Chains that had to be long are strongly autocorrelated, so thinning them loses nothing.
    step = max(1, trace.posterior["sigma"].size // (2 * draws))
    thinned = {name: values[:, ::step].copy() for name, values in trace.posterior.items()}
    return replace(trace, posterior=thinned), report
