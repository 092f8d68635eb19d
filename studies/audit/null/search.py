"""Scan a fitted curve for bumps and dips, and compare them with the maxima in null catalogues.

A window's contrast is the curve's mean inside it, minus its mean over a flank on each side. An
offset or a linear trend cancels, so the contrast depends little on the null model's parameters.
Each contrast is standardised by its scatter among the curves. A feature's p-value is the fraction
of curves whose maximum contrast, over all positions and widths, is at least as large. That corrects
for the search (Westfall & Young 1993).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError

WINDOW_WIDTHS = (1, 2, 3, 4, 6, 9, 13)  # in bins
MIN_LISTED_SIGMAS = 2.0  # a weaker feature is listed only if it is the strongest of its sign


class Window(NamedTuple):
    """The bins `start` to `stop` (exclusive) of one curve."""

    curve: int
    start: int
    stop: int


@dataclass(frozen=True, kw_only=True)
class Excess:
    """A window in which the data's curve is above the null model's, or below it if `sigmas` < 0."""

    window: Window
    sigmas: float  # before correction for the search
    p_value: float  # after correction
    exceedance_count: int  # the null catalogues with a feature at least as strong


def find_excesses(fractions: Sequence[Floats], size: int) -> list[Excess]:
    """Find the data's disjoint bumps and dips, strongest first.

    Parameters
    ----------
    fractions
        For each coordinate, the fraction of the detected objects in each bin, as (catalogue, bin).
        The first catalogue is the data, and the others were simulated from the null model.
    size
        The number of objects in each catalogue.
    """
    # The square root stabilises the Poisson variance of the bins.
    residuals = [np.sqrt(curves) - np.sqrt(curves).mean(axis=0) for curves in fractions]
    bin_counts = [curves.shape[1] for curves in fractions]
    if not (windows := [*_iter_windows(bin_counts)]):
        raise InputError(
            f"A search for bumps needs at least 3 bins, not {bin_counts}. Raise `bins`."
        )
    by_flank = np.stack([_compute_contrasts(residuals[w.curve], w) for w in windows], axis=-1)
    contrasts = by_flank.mean(axis=0)
    # The data are standardised together with the mocks, which keeps the ranks exact.
    sigmas = contrasts / np.maximum(contrasts.std(axis=0), 1e-9)
    levels, counts = _sum_windows(residuals, windows), size * _sum_windows(fractions, windows)
    # Beside a bump the contrast is negative, but it is a dip only if the residual is negative too.
    # Where no object is observed or expected, the curve shows only the fit's prior and noise.
    is_valid = (levels * sigmas > 0) & (np.maximum(counts, counts.mean(axis=0)) >= 1)
    sigmas = np.where(is_valid, sigmas, 0)
    maxima = np.abs(sigmas).max(axis=1)

    excesses: list[Excess] = []
    for index in np.argsort(-np.abs(sigmas[0]), kind="stable"):
        window, strength = windows[index], float(sigmas[0, index])
        is_first_of_sign = all(strength * excess.sigmas < 0 for excess in excesses)
        is_listed = abs(strength) >= MIN_LISTED_SIGMAS or (is_first_of_sign and strength != 0)
        # The base of a stronger bump is low against only one flank, and is not a dip.
        is_two_sided = (by_flank[:, 0, index] * strength > 0).all() or not excesses
        if is_listed and is_two_sided and all(_is_disjoint(window, e.window) for e in excesses):
            exceeds = maxima >= abs(strength)
            p_value, count = float(exceeds.mean()), int(exceeds[1:].sum())
            excesses.append(
                Excess(window=window, sigmas=strength, p_value=p_value, exceedance_count=count)
            )
    return excesses


def _iter_windows(bin_counts: Sequence[int]) -> Iterator[Window]:
    """Yield every window that has at least one bin on each side."""
    for curve, bin_count in enumerate(bin_counts):
        for width in WINDOW_WIDTHS:
            if width == 1 or 3 * width <= bin_count:
                yield from (Window(curve, i, i + width) for i in range(1, bin_count - width))


def _sum_windows(curves: Sequence[Floats], windows: Sequence[Window]) -> Floats:
    """Sum each window's bins, as (catalogue, window)."""
    return np.column_stack([curves[i][:, start:stop].sum(axis=1) for i, start, stop in windows])


def _compute_contrasts(curves: Floats, window: Window) -> Floats:
    """Subtract each flank's mean from the mean inside `window`, as (flank, catalogue)."""
    _, start, stop = window
    width = stop - start
    below, above = curves[:, max(start - width, 0) : start], curves[:, stop : stop + width]
    return curves[:, start:stop].mean(axis=1) - [below.mean(axis=1), above.mean(axis=1)]


def _is_disjoint(first: Window, second: Window) -> bool:
    return first.curve != second.curve or first.start >= second.stop or second.start >= first.stop
