"""One population, recorded in each of the ways that create ties in real catalogues.

Each recording takes standard normal (object, coordinate) values, and returns the listed values.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from popstudy.popsim.arrays import Floats

Recording = Callable[[Floats, np.random.Generator], Floats]


def round_to_step(values: Floats, rng: np.random.Generator, *, step: float) -> Floats:
    """Round to a grid with a random offset from the mode."""
    return step * np.round(values / step + rng.random(values.shape[1]))


def round_then_log(values: Floats, rng: np.random.Generator) -> Floats:
    """Round a 0.5 dex lognormal to steps of a tenth to a third of its median, then take log10."""
    return np.log10(np.maximum(np.round(10 ** (0.5 * values) * rng.uniform(3, 10)), 1))


def round_to_two_digits(values: Floats, rng: np.random.Generator, *, log: bool) -> Floats:
    """Round a lognormal to two significant digits."""
    true = 10 ** ((0.5 if log else 0.1) * values + rng.uniform(-0.3, 0.3))
    unit = 10 ** (np.floor(np.log10(true)) - 1)
    listed = np.round(true / unit) * unit
    return np.log10(listed) if log else listed


def round_partly(
    values: Floats, rng: np.random.Generator, *, fraction: float, step: float, decimals: int
) -> Floats:
    """Round a `fraction` of the rows to `step`, and the others to `decimals`."""
    values = values + rng.random(values.shape[1])
    coarse = rng.random((len(values), 1)) < fraction
    return np.round(np.where(coarse, step * np.round(values / step), values), decimals)


def draw_counts(values: Floats, rng: np.random.Generator) -> Floats:
    """Draw Poisson counts, with a mean of 1 to 30."""
    return rng.poisson(30 ** rng.random(), values.shape).astype(float)


def clip_values(values: Floats, rng: np.random.Generator, *, decimals: int) -> Floats:
    """Clip at 0.5 to 2 sigma on each side."""
    return np.round(np.clip(values, -rng.uniform(0.5, 2), rng.uniform(0.5, 2)), decimals)


def repeat_rows(values: Floats, rng: np.random.Generator, *, mean: int) -> Floats:
    """List each object a random number of times."""
    return np.round(np.repeat(values, rng.geometric(1 / mean, len(values)), 0)[: len(values)], 5)


def round_and_repeat(values: Floats, rng: np.random.Generator, *, step: float, mean: int) -> Floats:
    """Round and repeat, as for host-star masses in a table with one row per planet."""
    return repeat_rows(round_to_step(values, rng, step=step), rng, mean=mean)


RECORDINGS: dict[str, list[Recording]] = {
    "rounded to 0.1 to 1 sigma": [
        partial(round_to_step, step=step) for step in (0.1, 0.25, 0.5, 1)
    ],
    "rounded, then a logarithm": [round_then_log],
    "two significant digits": [partial(round_to_two_digits, log=log) for log in (False, True)],
    "20% to 85% of rows rounded": [
        partial(round_partly, fraction=fraction, step=step, decimals=decimals)
        for fraction in (0.2, 0.5, 0.85)
        for step, decimals in ((1, 1), (1, 3), (0.5, 2))
    ],
    "Poisson counts": [draw_counts],
    "clipped": [partial(clip_values, decimals=decimals) for decimals in (8, 1)],
    "duplicated": [partial(repeat_rows, mean=mean) for mean in (2, 10)],
    "rounded, and duplicated unevenly": [
        partial(round_and_repeat, step=step, mean=mean)
        for step in (0.01, 0.1, 0.3)
        for mean in (2, 5)
    ],
}
