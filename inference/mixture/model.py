"""A Gaussian mixture, its maximum-likelihood fit, and its predictions for censored values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from popstudy.inference.mixture import em
from popstudy.inference.mixture.data import RIDGE, StandardisedPoints
from popstudy.popsim.arrays import Floats, Ints

# Points in one bootstrap resample. Errors and limits make each about ten times as costly.
_MAX_EXACT_RESAMPLE, _MAX_NOISY_RESAMPLE = 20_000, 1500


@dataclass(frozen=True, kw_only=True, eq=False)
class Mixture:
    """The density sum_k weight_k Normal(mean_k, covariance_k).

    Bootstrap draws add a leading axis to every array. Only `rescale` supports that axis.
    """

    weights: Floats  # (component,)
    means: Floats  # (component, coordinate)
    covariances: Floats  # (component, coordinate, coordinate)

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def from_rows(cls, rows: Floats, dimension: int) -> Mixture:
        """Unpack a mixture from its `rows`."""
        weights, means = rows[..., 0], rows[..., 1 : 1 + dimension]
        covariances = rows[..., 1 + dimension :].reshape(*means.shape, dimension)
        return cls(weights=weights, means=means, covariances=covariances)

    @property
    def rows(self) -> Floats:
        """The kernels' layout: each component's weight, mean and flattened covariance."""
        flat = self.covariances.reshape(len(self), -1)
        return np.concatenate([self.weights[:, None], self.means, flat], axis=1)

    def take(self, components: Ints) -> Mixture:
        """Return these components, with their weights renormalised."""
        weights, means = self.weights[components], self.means[components]
        covariances = self.covariances[components]
        return Mixture(weights=weights / weights.sum(), means=means, covariances=covariances)

    def add_component(self, weight: float, mean: Floats, covariance: Floats) -> Mixture:
        """Return the mixture with one more component, scaling other weights by 1 - `weight`."""
        return Mixture(
            weights=np.append(self.weights * (1 - weight), weight),
            means=np.concatenate([self.means, mean[None]]),
            covariances=np.concatenate([self.covariances, covariance[None]]),
        )

    def rescale(self, origin: Floats, scale: Floats) -> Mixture:
        """Return the distribution of origin + scale * x."""
        means, covariances = origin + scale * self.means, self.covariances * scale * scale[:, None]
        return Mixture(weights=self.weights, means=means, covariances=covariances)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """Draw `size` points, grouped by component, and return them with their components."""
        counts = rng.multinomial(size, self.weights / self.weights.sum())
        groups = [
            mean + rng.standard_normal((count, len(mean))) @ root.T
            for count, mean, root in zip(counts, self.means, self._cholesky_factors, strict=True)
        ]
        return np.concatenate(groups), np.repeat(np.arange(len(self)), counts)

    def compute_log_density(self, points: Floats, noise: Floats | None = None) -> Floats:
        """Return ln(density) at each point, with its `noise` added to every covariance."""
        scores = self._compute_log_scores(points, noise)
        maximum = scores.max(axis=0)
        return maximum + np.log(np.exp(scores - maximum).sum(axis=0))

    def compute_responsibilities(self, points: Floats, noise: Floats | None = None) -> Floats:
        """Return (point, component) probabilities. `noise` is (point, coordinate, coordinate)."""
        scores = self._compute_log_scores(points, noise)
        odds = np.exp(scores - scores.max(axis=0))
        return (odds / odds.sum(axis=0)).T

    log_density, membership = compute_log_density, compute_responsibilities  # `Evidence`'s API

    @cached_property
    def _cholesky_factors(self) -> Floats:
        return np.linalg.cholesky(self.covariances)

    def _compute_log_scores(self, points: Floats, noise: Floats | None) -> Floats:
        """Return ln(weight * density) as (component, point)."""
        scores = np.empty((len(self), len(points)))
        for k, (mean, covariance) in enumerate(zip(self.means, self.covariances, strict=True)):
            root = np.linalg.cholesky(covariance if noise is None else covariance + noise)
            if noise is None:
                whitened = np.linalg.inv(root) @ (points - mean).T
            else:
                whitened = np.linalg.solve(root, (points - mean)[..., None])[..., 0].T
            log_volume = np.log(np.sqrt(2 * np.pi) * np.einsum("...aa->...a", root)).sum(axis=-1)
            scores[k] = np.log(self.weights[k]) - log_volume - (whitened**2).sum(axis=0) / 2
        return scores


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureFit:
    """A local maximum of the likelihood. The mixture is in the standard units of `data`."""

    data: StandardisedPoints
    mixture: Mixture
    objective: float  # ln L in standard units, minus the ridge penalty
    log_likelihood: float  # in the points' original units
    converged: bool

    @property
    def bic(self) -> float:
        """-2 ln L + parameters * ln(points). Lower is better."""
        parameter_count = len(self.mixture) * count_parameters(self.data.dimension) - 1
        return float(parameter_count * np.log(self.data.size) - 2 * self.log_likelihood)

    @property
    def corrected_bic(self) -> float:
        """BIC, with AICc's penalty for each component of m members where that is higher.

        A Gaussian through a few collinear points has a likelihood that BIC cannot outweigh.
        AICc's penalty is 2 * parameters + d (d + 2) (d + 3) / (m - d - 2).
        """
        d, size = self.data.dimension, self.data.size
        residual_dof = np.maximum(self.mixture.weights * size - d - 2, 1)
        excess = d * (d + 2) * (d + 3) / residual_dof - count_parameters(d) * (np.log(size) - 2)
        return self.bic + float(np.maximum(excess, 0).sum())

    @property
    def is_valid(self) -> bool:
        """Whether the objective is finite and no component is empty."""
        return bool(self.mixture.weights.min() * self.data.size > 0.5 and self.objective > -np.inf)

    @property
    def population(self) -> Mixture:
        """The mixture of the underlying population, if the points have weights.

        Completeness does not affect which component an object at a given position belongs to. So
        the responsibilities are those of the unweighted fit, and one EM step weights their moments.
        Further steps would let a few heavily weighted objects move the boundaries.
        """
        if self.data.weights is None:
            return self.mixture
        weights = self.data.censored_last.weights
        assert weights is not None
        arguments = *self.data.kernel_arguments[:3], weights / weights.mean()
        rows = em.step(*arguments, self.mixture.rows, RIDGE)[0]
        return Mixture.from_rows(rows, self.data.dimension)

    def bootstrap(self, draws: int, rng: np.random.Generator) -> Mixture:
        """Return bootstrap draws of `population`.

        Large data are resampled m out of n, and the refits' deviations are scaled by sqrt(m / n).
        """
        data, estimate = self.data, self.population.rows
        is_exact = data.noise is None and data.censoring is None
        size = min(data.size, _MAX_EXACT_RESAMPLE if is_exact else _MAX_NOISY_RESAMPLE)
        rows = np.empty((draws, *estimate.shape))
        for draw in range(draws):
            resample = data.take(rng.integers(data.size, size=size))
            rows[draw] = fit_mixture(resample, self.mixture, tolerance=0.02).population.rows
        if size < data.size:
            rows = estimate + np.sqrt(size / data.size) * (rows - estimate)
        return Mixture.from_rows(rows, data.dimension)


def count_parameters(dimension: int) -> int:
    """Return the number of parameters of one component: its weight, mean and covariance."""
    return (dimension + 1) * (dimension + 2) // 2


def fit_mixture(
    data: StandardisedPoints,
    initial: Mixture,
    *,
    tolerance: float = 1e-3,
    cycles: int = 3000,
    ridge: float = RIDGE,
) -> MixtureFit:
    """Run EM from `initial` until a cycle of three steps gains less than `tolerance` in ln L."""
    rows, objective, log_likelihood, converged = em.run_em(
        *data.kernel_arguments, initial.rows, ridge, tolerance, cycles
    )
    return MixtureFit(
        data=data,
        mixture=Mixture.from_rows(rows, data.dimension),
        objective=objective,
        log_likelihood=float(log_likelihood - data.log_jacobian),
        converged=converged,
    )


def fit_single_gaussian(data: StandardisedPoints) -> MixtureFit:
    """Return the maximum-likelihood Gaussian."""
    means, covariances = np.zeros((1, data.dimension)), np.eye(data.dimension)[None]
    initial = Mixture(weights=np.ones(1), means=means, covariances=covariances)
    return fit_mixture(data, initial, tolerance=1e-6)


def compute_expected_points(data: StandardisedPoints, mixture: Mixture) -> tuple[Floats, Floats]:
    """Return the responsibilities, and the points with censored values at their expectations."""
    noise = None if data.noise is None else np.moveaxis(data.noise, -1, 0)
    responsibilities = mixture.compute_responsibilities(data.points, noise)
    points = data.points.copy()
    if data.censoring is not None:
        rows, columns, noise, censoring = _select_censored(data)
        scores, means, _ = em.compute_conditionals(columns, noise, censoring, mixture.rows)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        responsibilities[rows] = odds / odds.sum(axis=1, keepdims=True)
        points[rows] = np.einsum("ik,ika->ia", responsibilities[rows], means)
    return responsibilities, points


def draw_censored_values(
    data: StandardisedPoints, mixture: Mixture, rng: np.random.Generator
) -> Floats:
    """Return the points, with each censored value drawn from the mixture beyond its limit."""
    from scipy.special import log_ndtr, ndtri_exp

    points = data.points.copy()
    if data.censoring is None:
        return points
    rows, columns, noise, censoring = _select_censored(data)
    scores = em.compute_conditionals(columns, noise, censoring, mixture.rows)[0]
    chosen = np.arange(len(rows)), (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    # Draw one coordinate at a time, conditional on the uncensored values and the earlier draws.
    pending = np.where(censoring == 0, 0, em.UNKNOWN).astype(np.int8)
    for axis, flags in enumerate(censoring):
        if (mask := flags != 0).any():
            _, means, covariances = em.compute_conditionals(columns, noise, pending, mixture.rows)
            mean, variance = means[chosen][mask, axis], covariances[chosen][mask, axis, axis]
            step = np.sqrt(variance) * np.sign(flags[mask])
            z = np.where(flags[mask] == em.UNKNOWN, np.inf, (columns[axis, mask] - mean) / step)
            log_mass = log_ndtr(z) - rng.exponential(size=len(z))
            columns[axis, mask], pending[axis] = mean + step * ndtri_exp(log_mass), 0
    points[rows] = columns.T
    return points


def _select_censored(data: StandardisedPoints) -> tuple[Ints, Floats, Floats, Ints]:
    """Return the censored rows' indices, columns, noise and censoring flags."""
    assert data.censoring is not None
    rows = np.flatnonzero(data.censoring.any(axis=0))
    columns, noise, censoring, _ = data.take(rows).kernel_arguments
    assert noise is not None
    return rows, columns, noise, censoring
