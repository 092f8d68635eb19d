"""Test whether the objects along a line have a density minimum, followed by a peak.

A fitted curve locates the valley, and the objects provide the evidence. The unimodal density
nearest to the curve is flat across the valley and the peak. Each object in that interval is scored
by the curve's logarithm, as in a likelihood ratio, and the sum is compared with that of uniformly
distributed objects. A plateau or shoulder therefore passes, however many Gaussians describe it.
"""

from dataclasses import dataclass

import numpy as np

from popstudy.clustering.modes.parameters import SEARCH
from popstudy.popsim.arrays import Bools, Floats, Ints

_GRID_SIGMAS = np.linspace(-4, 4, 33)


@dataclass(frozen=True, kw_only=True)
class ValleyTest:
    """The significance of a peak above a valley, and their positions along the line."""

    sigmas: float = 0.0
    valley: float = 0.0
    peak: float = 0.0
    width: float = 1.0  # of the narrower of the two


def assess_valley(
    positions: Floats,  # (object,): 0 at the saddle, increasing towards the peak
    responsibilities: Floats,  # (object, component)
    widths: Floats,  # (component,): the mixture's sigmas along the line
    side: Bools,  # (component,)
    start: float,
    saddle_ratios: Floats,  # (component,): the density at the saddle over that at each mean
    dimension: int,
) -> ValleyTest:
    """Test the highest peak of the components `side`, approached from another peak at `start`."""
    from scipy.optimize import isotonic_regression

    present = responsibilities.sum(axis=0) > 0.3
    if not (present & side).any() or positions.max() <= start:
        return ValleyTest()
    edges, curves, sigmas = _fit_curves(
        positions, responsibilities[:, present], widths[present], start
    )
    centres, lengths, curve = (edges[1:] + edges[:-1]) / 2, np.diff(edges), curves.sum(axis=1)
    # Stop at the next maximum of any other component, which would inflate the evidence.
    on_side = curves @ side[present] >= curve / 2
    is_maximum = np.r_[False, np.diff(curve) > 0] & np.r_[np.diff(curve) <= 0, True]
    on_side &= np.cumsum(is_maximum & ~on_side & (centres > 0)) == 0
    # The peak is the side's local maximum with the largest rise since `start`.
    rise = (curve - np.minimum.accumulate(curve)) * (on_side & is_maximum)
    peak = rise.argmax()
    if not rise[peak] > 0:
        return ValleyTest()
    valley = curve[:peak].argmin()
    end = peak + np.append(curve[peak:] > curve[peak], True).argmax()  # before any higher density
    # Remove the minor extrema, so that only this valley and this peak contribute.
    curve[valley:peak] = np.maximum.accumulate(curve[valley:peak])
    curve[peak:] = np.minimum.accumulate(curve[peak:])
    blocks = isotonic_regression(curve[:end], weights=lengths[:end], increasing=False).blocks
    low, high = blocks[blocks <= valley].max(), blocks[blocks > valley].min()

    floor = SEARCH.density_floor
    scores = np.log(curve[low:high] + floor * curve[peak])
    counts = np.histogram(positions, edges[low : high + 1])[0]
    if counts.sum() < 2 or not np.ptp(scores) > 1e-6:
        return ValleyTest()
    scores = (scores - scores.max()) / np.ptp(scores)
    for _ in range(min(dimension, int(counts.sum()))):  # a Gaussian can fit this many anywhere
        counts[np.where(counts > 0, scores, -np.inf).argmax()] -= 1
    null_depth, component = 0.0, curves[peak].argmax()
    if dimension > 1:
        # A curve that dips below the mixture's ridge means that the tube partly missed the ridge.
        ratio = (curve[valley] / curve[peak] + floor) / (saddle_ratios[present][component] + floor)
        null_depth = 1 - (1 - SEARCH.null_depth) * min(ratio, 1.0)
    valley_width = lengths[:peak] @ (curve[:peak] <= curve[valley] + 0.1 * rise[peak])
    return ValleyTest(
        sigmas=compute_excess_sigmas(counts, lengths[low:high] * (1 + null_depth * scores), scores),
        valley=float(centres[valley]),
        peak=float(centres[peak]),
        width=float(min(valley_width, sigmas[component])),
    )


def _fit_curves(
    positions: Floats, responsibilities: Floats, widths: Floats, start: float
) -> tuple[Floats, Floats, Floats]:
    """Fit a 1-D Gaussian per component. Return cell edges, (cell, component) curves and sigmas."""
    counts, stop = responsibilities.sum(axis=0), positions.max()
    means = positions @ responsibilities / counts
    squares = ((positions[:, None] - means) ** 2 * responsibilities).sum(axis=0)
    sigmas = np.sqrt((squares + widths**2) / (counts + 1))
    edges = np.r_[np.linspace(start, stop, 64), (means + np.outer(_GRID_SIGMAS, sigmas)).ravel()]
    edges = np.unique(edges[(edges >= start) & (edges <= stop)])
    centres = (edges[1:] + edges[:-1]) / 2
    curves = counts / sigmas * np.exp(-(((centres[:, None] - means) / sigmas) ** 2) / 2)
    # Start at the other peak's maximum, since the tail behind it is not a valley.
    first = (curves.sum(axis=1) * (centres <= 0)).argmax()
    return edges[first:], curves[first:], sigmas


def compute_excess_sigmas(counts: Floats | Ints, volumes: Floats, scores: Floats) -> float:
    """Compute the sigmas by which `counts` favour cells of high `scores` (-1 to 0) over uniformity.

    This is the root likelihood ratio for a density exp(tilt * score), accurate for few objects.
    """
    if counts.sum() <= 0:
        return 0.0
    tilts = np.geomspace(0.01, 100, 120)
    norms = np.exp(np.outer(tilts, scores)) @ volumes / volumes.sum()
    log_ratios = tilts * (counts @ scores) - counts.sum() * np.log(np.maximum(norms, 1e-300))
    return float(np.sqrt(2 * max(log_ratios.max(), 0.0)))
