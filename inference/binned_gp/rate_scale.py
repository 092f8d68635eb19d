"""Convert a binned density to rates, including when redshift is a coordinate.

A catalogue's weights include the comoving volume and a fiducial `RedshiftModel`. Along a redshift
axis the density n is the departure from that model: R(z) = n(z) ((1 + z) / (1 + z_ref))^kappa.
"""

from dataclasses import dataclass, replace

import numpy as np

from popstudy.inference.grid import Grid
from popstudy.inference.likelihood.exposure import Exposure
from popstudy.popsim.arrays import Floats, Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.gw.redshift import RedshiftModel


@dataclass(frozen=True, kw_only=True, eq=False)
class RateScale:
    """The factors that convert each bin's density to a rate, and that sum those rates."""

    rate_per_density: Floats  # (bin,): NaN where unconstrained
    reference_weights: Floats | None = None  # (bin,): give the total at the reference redshift


def compute_rate_scale(catalogue: Catalogue, grid: Grid, exposure: Exposure) -> RateScale:
    """Return the rate scale of a fit on `grid`."""
    model = RedshiftModel.from_statistics(catalogue.statistics)
    if not exposure.corrected or model is None or "redshift" not in catalogue.coordinates:
        return RateScale(rate_per_density=np.where(exposure.constrained, exposure.volumes, np.nan))
    axis = grid.coordinates.index("redshift")
    redshifts, layers, columns = grid.centres[:, axis], grid.indices[:, axis], _label_columns(grid)
    centres, growth = np.unique(redshifts), model.compute_rate_factor(redshifts)
    reference = model.reference_redshift
    interpolation = np.array([np.interp(reference, centres, row) for row in np.eye(len(centres))])
    # Distant light binaries are undetectable. Their rate is the prior's extrapolation, because
    # omitting them would make the rate appear to fall. So every redshift layer has the same bins.
    searched = np.bincount(layers, exposure.constrained) > 0
    volumes = np.where(exposure.constrained, exposure.volumes, 0)
    max_volumes = np.zeros(columns.max() + 1)
    np.maximum.at(max_volumes, columns, volumes * (layers <= interpolation.argmax()))
    scale = max_volumes[columns] / grid.widths[axis] * growth
    scale = np.where((scale > 0) & searched[layers], scale, np.nan)
    return RateScale(rate_per_density=scale, reference_weights=interpolation[layers] / growth)


def estimate_kappa(grid: Grid, rates: Floats, detected: Floats) -> Floats:
    """Regress ln R on ln(1 + z) at fixed other coordinates, weighting by `detected` counts.

    Return the coefficient for each of the (draw, bin) `rates`.
    """
    constrained = ~np.isnan(rates[0])
    weights, columns = detected[constrained], _label_columns(grid)[constrained]
    x = np.log1p(grid.centres[constrained, grid.coordinates.index("redshift")])
    totals = np.maximum(np.bincount(columns, weights), np.finfo(float).tiny)
    x -= (np.bincount(columns, weights * x) / totals)[columns]
    return np.log(rates[:, constrained]) @ (weights * x) / (weights @ x**2)


def remove_selection(catalogue: Catalogue) -> Catalogue:
    """Return the catalogue without its selection, for a fit of the detected density."""
    catalogue, samples = replace(catalogue, selection=None), catalogue.samples
    model = RedshiftModel.from_statistics(catalogue.statistics)
    if samples is None or model is None or "redshift" not in catalogue.coordinates:
        return catalogue
    redshifts = samples.values[:, catalogue.coordinates.index("redshift")]
    log_prior = samples.log_prior + model.compute_log_exposure(redshifts)
    return replace(catalogue, samples=replace(samples, log_prior=log_prior))


def _label_columns(grid: Grid) -> Ints:
    """Return (bin,) labels that are equal for bins which differ only in redshift."""
    indices = grid.indices * [name != "redshift" for name in grid.coordinates]
    return np.ravel_multi_index(tuple(indices.T), grid.shape)
