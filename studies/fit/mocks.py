"""Generate mock catalogues from a fit: true values from its density, errors from its objects."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Protocol, Self, runtime_checkable

import numpy as np
from pydantic import Field

from popstudy.clustering.result import UNASSIGNED, Clustering, make_cluster_names
from popstudy.popsim.arrays import Floats, Ints, take_rows
from popstudy.popsim.catalogue import Catalogue, Instrument, Selection
from popstudy.popsim.error_resampling import (
    ResampledErrorModel,
    draw_with_incompleteness,
    has_uncertainties,
    make_catalogue_like,
    sort_first_two_coordinates,
)
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.truth import Truth

MAX_REPEATED_INJECTIONS = 1_000_000


class Population(Protocol):
    """The part of a `Density` that generates mocks."""

    @property
    def deconvolved(self) -> bool:
        """Whether it describes true values, as opposed to measured ones."""

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw the true values of `size` objects, all from one new posterior draw."""


@runtime_checkable
class SelectablePopulation(Population, Protocol):
    """A population whose fit can correct for selection effects."""

    @property
    def uses_injections(self) -> bool:
        """Whether the fit applied that correction."""

    def with_selection(self, selection: Selection) -> Self:
        """Return the same astrophysical population, as another search would detect it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class SmoothedBootstrap:
    """The population of a clustering that has no density: its members, resampled and smoothed.

    The smoothing preserves each cluster's mean and covariance, and most of its skew and curvature.
    """

    points: Floats
    labels: Ints
    cluster_count: int
    weights: Floats | None = None  # the number of objects that each point represents
    deconvolved: bool = False

    @classmethod
    def from_clustering(cls, catalogue: Catalogue, clustering: Clustering) -> Self:
        """Use each distinct object once, with its rounded and censored values imputed."""
        from popstudy.inference.imputation import impute_measurements

        imputed = impute_measurements(catalogue, np.random.default_rng(0), censoring="extrapolate")
        return cls(
            points=imputed.points,
            labels=clustering.labels[imputed.object_indices],
            cluster_count=clustering.n_clusters,
            weights=take_rows(catalogue.weights, imputed.object_indices),
        )

    def draw(self, size: int, rng: np.random.Generator) -> Truth:
        """Draw `size` objects, under one new Bayesian bootstrap draw of the members' weights."""
        assigned = np.flatnonzero(self.labels != UNASSIGNED)
        weights = rng.dirichlet(np.ones(len(assigned)))
        if self.weights is not None:
            weights *= self.weights[assigned] / (weights @ self.weights[assigned])
        indices = rng.choice(assigned, size, p=weights)
        labels, points = self.labels[indices], self.points[indices]
        for label in np.unique(labels):
            members, rows = self.points[self.labels == label], labels == label
            centre, (count, dimensions) = members.mean(axis=0), members.shape
            bandwidth = count ** (-1 / (dimensions + 4))  # Scott's rule
            _, singular_values, axes = np.linalg.svd(members - centre, full_matrices=False)
            noise = rng.standard_normal((rows.sum(), len(axes))) * singular_values / count**0.5
            offsets = points[rows] - centre + bandwidth * noise @ axes
            points[rows] = centre + offsets / np.sqrt(1 + bandwidth**2)
        fractions = np.bincount(self.labels[assigned], weights, self.cluster_count).astype(float)
        classes = make_cluster_names(self.cluster_count)
        return Truth(labels=labels, classes=classes, fractions=fractions, points=points)


@dataclass(frozen=True, kw_only=True, eq=False)
class MockGenerator:
    """A source of catalogues like `catalogue`, each from a new posterior draw of `population`."""

    catalogue: Catalogue
    population: Population
    error_scale: float = 1.0

    @classmethod
    def from_clustering(cls, catalogue: Catalogue, clustering: Clustering) -> Self:
        """Draw from the clustering's density or, if it has none, from its members."""
        if (clustering.labels == UNASSIGNED).all():
            raise InputError(
                f"None of the {len(catalogue)} objects is in a cluster, so there is no population "
                "to draw mocks from. Try another method."
            )
        population = clustering.density or SmoothedBootstrap.from_clustering(catalogue, clustering)
        return cls(catalogue=catalogue, population=population)

    def __post_init__(self) -> None:
        if self.error_scale != 1 and not has_uncertainties(self.catalogue):
            raise InputError(
                f"error_scale = {self.error_scale:g}, but the fitted catalogue has no errors to "
                "scale. Fit it with --errors."
            )
        if self.error_scale < 1 and not self.population.deconvolved:
            raise InputError(
                f"error_scale = {self.error_scale:g} must be at least 1, because the density "
                "includes the measurement errors. Deconvolve them with gmm-xd or binned-gp."
            )

    def __call__(self, rng: np.random.Generator, *, size: int) -> Catalogue:
        """Generate `size` objects, with errors, rounding, limits and weights like the real ones."""
        truth, weights = draw_with_incompleteness(
            self.catalogue, lambda count: self.population.draw(count, rng), size, rng
        )
        assert truth.points is not None
        points = (
            sort_first_two_coordinates(truth.points) if self.catalogue.ordered else truth.points
        )
        truth = replace(truth, points=points)
        if has_uncertainties(self.catalogue) or not self.catalogue.measurements.is_plain:
            mock = self._instrument.observe(truth, rng)
        else:
            mock = replace(make_catalogue_like(self.catalogue, points), truth=truth)
        return replace(mock, weights=weights, selection=self._scale_selection(size))

    def _scale_selection(self, size: int) -> Selection | None:
        """Repeat the real injections in proportion to `size`, as for a longer search.

        These injections define a mock's sensitivity, so their Monte Carlo error must not limit the
        mock's size.
        """
        selection = self.catalogue.selection
        if selection is None or not self._uses_injections:
            return None
        count = len(selection.points)
        copies = min(round(size / len(self.catalogue)), MAX_REPEATED_INJECTIONS // count)
        if copies <= 1:
            return selection
        rows = np.tile(np.arange(count), copies)
        return replace(
            selection,
            points=selection.points[rows],
            log_weights=selection.log_weights[rows],
            generated=selection.generated * copies,
            latent={name: values[rows] for name, values in selection.latent.items()},
        )

    @property
    def _uses_injections(self) -> bool:
        """Whether the fit corrected for selection. Only then can that correction be scored."""
        population = self.population
        is_corrected = isinstance(population, SelectablePopulation) and population.uses_injections
        return self.catalogue.selection is not None and is_corrected

    @cached_property
    def _instrument(self) -> Instrument:
        catalogue, scale, noiseless = self.catalogue, self.error_scale, self.population.deconvolved
        if catalogue.measurement is not None and noiseless and scale == 1:
            return catalogue.measurement
        if catalogue.samples is None or not noiseless:
            return ResampledErrorModel(donors=catalogue, scale=scale, noiseless=noiseless)
        from popstudy.clustering.binned.density import BinnedDensity
        from popstudy.studies.fit.merger_mocks import ResampledPosteriorModel

        grid = self.population.grid if isinstance(self.population, BinnedDensity) else None
        return ResampledPosteriorModel(
            donors=catalogue, scale=scale, uses_injections=self._uses_injections, grid=grid
        )


def from_fit(
    rng: np.random.Generator,
    *,
    path: Annotated[Path, Field(description="The --out directory of `popstudy fit`.")],
    size: Annotated[
        int | None,
        Field(ge=1, le=1_000_000, description="Objects. Default: as many as were fitted."),
    ] = None,
    error_scale: Annotated[
        float, Field(gt=0, le=100, description="Multiplies every measurement error.")
    ] = 1.0,
    injections: Annotated[
        Path | None, Field(description="A future search's injections, replacing the fit's.")
    ] = None,
) -> Catalogue:
    """Catalogues like a fitted one, with a new posterior draw of the population in each.

    Objects take the errors, rounding, limits and weights of nearby real ones. The true classes are
    the fitted clusters.
    """
    injections = Path(injections) if injections else None
    files = [*Path(path).glob("*"), *([injections] if injections else [])]
    timestamps = tuple(file.stat().st_mtime_ns for file in files if file.exists())
    generator = _load_generator(Path(path), injections, error_scale, timestamps)
    return generator(rng, size=size or len(generator.catalogue))


@lru_cache(maxsize=2)
def _load_generator(
    directory: Path, injections: Path | None, error_scale: float, _cache_key: object
) -> MockGenerator:
    from popstudy.studies.fit.storage import load_fit

    catalogue, density = load_fit(directory)
    if injections is None:
        return MockGenerator(catalogue=catalogue, population=density, error_scale=error_scale)
    if not isinstance(density, SelectablePopulation):
        raise InputError(
            f"injections = {injections} cannot be applied to the fit in {directory}. Fit by "
            "binned-gp, water-filling or hierarchical, with --injections."
        )
    from popstudy.popsim.readers.gw.catalogue import read_selection

    selection = read_selection(injections, catalogue)
    return MockGenerator(
        catalogue=replace(catalogue, selection=selection),
        population=density.with_selection(selection),
        error_scale=error_scale,
    )
