"""Compare the likelihood on a set of nodes with the exact sum over samples and injections."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from popstudy.inference.grid import format_ranges
from popstudy.inference.hierarchical.likelihood import reduce_groups
from popstudy.inference.hierarchical.nodes import Nodes
from popstudy.inference.hierarchical.populations import BuiltInPopulation, Values
from popstudy.inference.hierarchical.problem import Problem
from popstudy.inference.likelihood import diagnostics
from popstudy.inference.likelihood.reduction import InjectionSums, ObjectSums
from popstudy.inference.sampling.convergence import FitDiagnostics
from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError

MAX_ERROR_CURVATURE = 0.5  # in ln L, over one posterior standard deviation
MIN_RELATIVE_DENSITY = 1e-40  # below this, a built-in density is at its taper's numerical floor
MAX_FAR_TAIL_MASS = 0.01


class LikelihoodPair:
    """A problem's exact likelihood, and its reduction to `nodes`, most accurate near `kappa`."""

    def __init__(self, problem: Problem, nodes: Nodes, kappa: float) -> None:
        self.problem, self.nodes = problem, nodes
        self.extent = format_ranges(problem.catalogue.coordinates, nodes.bounds)
        exposure = problem.build_exposure(nodes, -float(problem.objects.counts.sum()))
        if not len(exposure.points):
            raise InputError(f"No injection has {self.extent}. Check `injections` and `ranges`.")
        self.groups = problem.objects + exposure
        self.reduced = reduce_groups(self.groups, nodes, problem.population.spans, kappa)
        if problem.has_kappa and not problem.priors.free[-1]:  # a fixed kappa needs no cumulants
            self.reduced = replace(self.reduced, table=self.reduced.table[:1])
        self.compute_density = problem.population.build_exact_density(self.groups.points, nodes)

    def compute_exact(self, values: Values) -> float:
        """Return ln L from every sample and injection."""
        density, kappa = self.compute_density(values), self.problem.get_kappa(values)
        with np.errstate(invalid="ignore"):
            return float(self.groups.counts @ self.groups.compute_log_sums(density, kappa))

    def compute_approximate(self, values: Values) -> float:
        """Return ln L from the nodes."""
        factors = self.problem.population.compute_factors(self.nodes, values)
        return self.reduced.evaluate(factors, self.problem.get_kappa(values))

    def compute_errors(self, scores: Floats) -> Floats:
        """Return exact minus approximate ln L, for each row of (point, parameter) `scores`."""
        points = map(self.problem.priors.to_values, scores)
        return np.array([self.compute_exact(x) - self.compute_approximate(x) for x in points])

    def estimate_error_gradient(self, centre: Floats, root: Floats) -> Floats:
        """Return the error's derivative along each column of `root`, or 0 if it is not smooth.

        Interpolation smooths a density, which mostly adds a linear term to ln L. The model adds
        this gradient back.
        """
        middle = self.compute_errors(centre[None])
        up, down = self.compute_errors(centre + root.T), self.compute_errors(centre - root.T)
        with np.errstate(invalid="ignore"):
            return np.where(
                np.abs(up + down - 2 * middle) < MAX_ERROR_CURVATURE, (up - down) / 2, 0
            )

    def estimate_sample_noise(self, scores: Floats) -> float:
        """Return the standard deviation of ln L(all samples) - ln L(half) over the `scores`.

        This suits the quasi-random samples that are drawn from errors and limits.
        """
        objects, differences = self.problem.objects, []
        sizes = np.diff(objects.offsets)
        indices = np.arange(len(objects.points)) - np.repeat(objects.offsets[:-1], sizes)
        in_half = 2 * indices < np.repeat(sizes, sizes)
        for values in map(self.problem.priors.to_values, scores):
            density = self.compute_density(values)[: len(objects.points)]
            full, half = (objects.compute_log_sums(x, 0) for x in (density, density * in_half))
            differences.append(objects.counts @ (full - half))
        with np.errstate(invalid="ignore"):
            return float(np.nan_to_num(np.std(differences), nan=1e9))

    def validate_support(self, values: Values) -> None:
        """Reject a best fit that is zero for some object, or that cannot be normalised."""
        problem, catalogue, groups = self.problem, self.problem.catalogue, self.groups
        density = self.compute_density(values)
        maxima = np.maximum.reduceat(density, groups.offsets[:-1])[:-1]
        is_built_in = isinstance(problem.population, BuiltInPopulation)
        floor = MIN_RELATIVE_DENSITY * np.median(maxima) if is_built_in else 0
        if (is_zero := ~(maxima > floor)).any():
            objects = diagnostics.format_objects(catalogue, is_zero)
            raise InputError(
                f"The best-fit density is zero for {objects}. Free or widen the parameters that "
                "bound it, or exclude those objects."
            )
        start = groups.offsets[-2]
        masses = density[start:] * np.exp(groups.log_weights[start:])
        for axis, side in np.argwhere(problem.unbounded):
            middle, outermost = np.median(self.nodes.axes[axis]), self.nodes.bounds[axis, side]
            in_tail = (groups.points[start:, axis] - middle) / (outermost - middle) > 0.5
            if masses[in_tail].sum() > MAX_FAR_TAIL_MASS * masses.sum():
                name = catalogue.coordinates[axis]
                raise InputError(
                    f"The density does not decay along {name}, so it cannot be normalised. "
                    f"Bound it, as in ranges={{{name}=[low, high]}}."
                )

    def assess_monte_carlo_error(self, factors: Floats) -> FitDiagnostics:
        """Check the noise of the sums over samples and injections, for (draw, value) `factors`."""
        reduced, selection, catalogue = self.reduced, self.problem.selection, self.problem.catalogue
        weights, squares = (
            sparse.csr_array((sums.astype(float), reduced.columns, reduced.starts))
            for sums in (reduced.table[0], reduced.squares)
        )
        totals = weights[[-1]].toarray()[0]
        objects, exposure = ObjectSums(weights[:-1]), InjectionSums(totals)
        if catalogue.samples:  # `estimate_sample_noise` checks samples from errors and limits
            objects = ObjectSums(objects.matrix, squares[:-1], catalogue.samples.counts)
        if selection:
            exposure = InjectionSums(totals, squares[[-1]].toarray()[0], selection.generated)
        density = factors[:, reduced.factor_indices].prod(axis=1)
        density /= (density @ exposure.values)[:, None]
        report = diagnostics.assess_monte_carlo_error(objects, exposure, density)
        diagnostics.validate_injection_count(report, len(catalogue))
        return report
