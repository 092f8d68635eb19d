"""Posterior samples for mock mergers, resampled from real events and consistent with selection.

A real search detects an event from its noisy data. A mock object is instead drawn from the detected
population, and its errors are added afterwards. The joint probability of its data and its detection
is then the donor's likelihood times the sensitivity at the true value, so a fit must be given that
product as the likelihood (Essick & Fishbach 2024).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from popstudy.inference.binned_gp.default_grid import build_grid
from popstudy.inference.binned_gp.rate_scale import remove_selection
from popstudy.inference.binned_gp.transform import GridTransform
from popstudy.inference.grid import Grid
from popstudy.inference.likelihood.exposure import compute_exposure
from popstudy.popsim.arrays import Floats
from popstudy.popsim.catalogue import Catalogue, Samples
from popstudy.popsim.error_resampling import ResampledErrorModel, make_catalogue_like
from popstudy.popsim.gw.coordinates import QUANTITY_BOUNDS
from popstudy.popsim.gw.redshift import RedshiftModel
from popstudy.popsim.truth import Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class ResampledPosteriorModel:
    """A measurement model that translates the donors' posteriors in the grid's coordinates."""

    donors: Catalogue  # with posterior samples
    scale: float  # multiplies every uncertainty
    uses_injections: bool  # whether the mocks will be fitted with the donors' injections
    grid: Grid | None = None  # on which the sensitivity is evaluated; None for the default grid

    def observe(self, truth: Truth, rng: np.random.Generator) -> Catalogue:
        """Measure detected objects whose true values are in the donors' coordinates."""
        assert truth.points is not None
        model = ResampledErrorModel(donors=self._grid_donors, scale=self.scale)
        grid_truth = replace(truth, points=self._transform.to_grid(truth.points))
        samples = model.observe(grid_truth, rng).samples
        assert samples is not None
        samples = _reweight_samples(samples, self._compute_sensitivity(samples.values))
        samples = replace(
            samples,
            values=self._transform.from_grid(samples.values),
            log_prior=samples.log_prior - self._transform.compute_log_jacobian(samples.values),
        )
        points, errors = samples.moments()
        evolution = RedshiftModel.from_statistics(self.donors.statistics)
        return replace(
            make_catalogue_like(self.donors, points),
            errors=errors,
            samples=samples,
            truth=truth,
            measurement=self,
            statistics=evolution.to_statistics() if evolution and self.uses_injections else {},
        )

    @cached_property
    def _transform(self) -> GridTransform:
        return GridTransform.from_catalogue(self.donors)

    @cached_property
    def _grid_donors(self) -> Catalogue:
        donors = self._transform.transform_catalogue(self.donors)
        return donors if self.uses_injections else remove_selection(donors)

    @cached_property
    def _binned_sensitivity(self) -> tuple[Grid, Floats]:
        """The grid and each bin's sensitivity, followed by a zero for points outside the grid."""
        grid = self.grid or build_grid(self._grid_donors)
        exposure = compute_exposure(grid, self._grid_donors.selection)
        return grid, np.append(exposure.values / grid.volumes, 0)

    def _compute_sensitivity(self, points: Floats) -> Floats:
        """Return the relative detection probability: without injections, 1 at physical values."""
        if self.uses_injections:
            grid, sensitivity = self._binned_sensitivity
            return sensitivity[grid.locate(points)]
        is_physical = np.ones(len(points))
        for axis, transform in self._transform.axis_transforms.items():
            low, high = QUANTITY_BOUNDS.get(transform.quantity, (-np.inf, np.inf))
            values = points[:, self._transform.axis_order.index(axis)]
            is_physical *= (low <= values) & (values <= high)
        return is_physical


def _reweight_samples(samples: Samples, factors: Floats) -> Samples:
    """Multiply the likelihoods by `factors`, dropping zeros unless an object has only zeros."""
    is_all_zero = np.bincount(samples.owners, factors > 0) == 0
    factors = np.where(is_all_zero[samples.owners], 1, factors)
    positive = factors > 0
    return Samples(
        values=samples.values[positive],
        offsets=np.append(0, np.cumsum(np.bincount(samples.owners[positive]))),
        log_prior=samples.log_prior[positive] - np.log(factors[positive]),
    )
