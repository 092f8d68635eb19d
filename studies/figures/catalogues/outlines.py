"""Contours that enclose a cluster's members, and axis limits that exclude outliers."""

import numpy as np
from contourpy import contour_generator
from scipy.ndimage import gaussian_filter, map_coordinates

from popstudy.popsim.arrays import Floats

_ENCLOSED_FRACTION = 0.865  # as for a 2-sigma ellipse
_MIN_MEMBERS = 8
_GRID_SIZE = 160
_BANDWIDTH_FACTORS = np.array([0.3, 0.45, 0.65, 0.9, 1.3])  # multiples of Scott's rule
_OVERSMOOTHING = 1.3  # a contour needs more smoothing than the cross-validated density


def compute_ellipse(centre: Floats, covariance: Floats) -> Floats:
    """Return the (vertex, 2) outline of the 2-sigma ellipse in the first two coordinates."""
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance[:2, :2]))
    angles = np.linspace(0, 2 * np.pi, 121)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return centre[:2] + 2.0 * (circle * np.sqrt(variances.clip(0))) @ directions.T


def compute_contours(points: Floats) -> list[Floats]:
    """Return the kernel-density contours that enclose 86.5% of the (member, 2) `points`.

    Each is a closed (vertex, 2) curve, so a ring has two. Few or collinear points have none.
    """
    if len(points) < _MIN_MEMBERS:
        return []
    low, high = np.transpose([compute_view_limits(values) for values in points.T])
    points = points[((low <= points) & (points <= high)).all(axis=1)]
    centre, sigmas = points.mean(axis=0), points.std(axis=0)
    if (sigmas <= 1e-12 * np.abs(centre)).any() or abs(np.corrcoef(points.T)[0, 1]) > 1 - 1e-9:
        return []
    # After whitening, one isotropic kernel suits a cluster of any scale and orientation.
    cholesky = np.linalg.cholesky(np.corrcoef(points.T)) * sigmas[:, None]
    whitened = np.linalg.solve(cholesky, (points - centre).T)
    scott = len(points) ** (-1 / 6)
    extent = np.abs(whitened).max() + 4 * scott
    spacing = 2 * extent / _GRID_SIZE
    counts = np.histogram2d(whitened[0], whitened[1], _GRID_SIZE, range=[(-extent, extent)] * 2)[0]
    indices = (whitened + extent) / spacing - 0.5
    bandwidths = np.maximum(scott * _BANDWIDTH_FACTORS / spacing, 1)
    bandwidth = max(bandwidths, key=lambda value: _score_bandwidth(counts, indices, value))
    density = gaussian_filter(counts, _OVERSMOOTHING * bandwidth)
    level = np.quantile(map_coordinates(density, indices, order=1), 1 - _ENCLOSED_FRACTION)
    grid = (np.arange(_GRID_SIZE) + 0.5) * spacing - extent
    lines = contour_generator(grid, grid, density.T, line_type="Separate").lines(level)
    return [centre + np.asarray(line) @ cholesky.T for line in lines]


def compute_view_limits(values: Floats, labels: np.ndarray | None = None) -> tuple[float, float]:
    """Return the range of `values`, excluding those far outside every cluster in `labels`."""
    groups = [values]
    if labels is not None and (labels >= 0).any():
        groups = [values[labels == label] for label in np.unique(labels[labels >= 0])]
    quantiles = np.array([np.quantile(group, [0.03, 0.97], method="nearest") for group in groups])
    low, high = quantiles.min(), quantiles.max()
    margin = 0.75 * (high - low)
    inliers = values[(low - margin <= values) & (values <= high + margin)] if margin else values
    return float(inliers.min()), float(inliers.max())


def _score_bandwidth(counts: Floats, indices: Floats, bandwidth: float) -> float:
    """Return the mean leave-one-out log-density, floored so that no isolated point dominates."""
    density = map_coordinates(gaussian_filter(counts, bandwidth), indices, order=1)
    self_density = 1 / (2 * np.pi * bandwidth**2)
    return float(np.log(np.maximum(density - self_density, 1 / counts.size)).mean())
