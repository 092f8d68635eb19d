"""Simulated forecasts on curves whose crossing of 0.9 is known. The benchmark also uses them."""

from collections.abc import Callable
from math import ceil, nan

import numpy as np
from scipy.special import ndtr, ndtri

from popstudy.studies.forecast.curve_fit import CurvePoint, Goal, estimate_crossing
from popstudy.studies.forecast.search import SampleSizeResult, SizeSearch

type Curve = Callable[[int], float]
type Evaluator = Callable[[int, int], CurvePoint]

RECOVERY_GOAL = Goal(value=0.9, is_minimum=True, is_proportion=True)
REPLICATES = 200
GRID_SIZES = [round(10 * 2 ** (step / 2)) for step in range(19)]
GRID_TRIALS = REPLICATES * len(GRID_SIZES)
CURVES: dict[str, Curve] = {
    "the power of a z-test": lambda size: ndtr(0.25 * size**0.5 - ndtri(0.975)),
    "the detection of a rare class": lambda size: 1 - np.exp(-size / 56),
    "a plateau at 0.95": lambda size: 0.95 * (1 - np.exp(-size / 30)),
    "a slow power law": lambda size: 1 - 0.8 * size**-0.4,
}


def make_evaluator(curve: Curve, seed: int) -> Evaluator:
    """Return a function that runs Bernoulli trials with the success probability `curve(size)`."""

    def evaluate(size: int, trials: int) -> CurvePoint:
        value = (np.random.default_rng([seed, size]).random(trials) < curve(size)).mean()
        mcse = (value * (1 - value) / trials) ** 0.5
        return CurvePoint(size=size, value=value, mcse=mcse, trials=trials)

    return evaluate


def run_search(evaluate: Evaluator, goal: Goal = RECOVERY_GOAL) -> SampleSizeResult:
    """Search the range of the grid, from a size of 100."""
    return SizeSearch(evaluate, goal, REPLICATES, GRID_SIZES[0], GRID_SIZES[-1]).run(100)


def compare_with_grid(curve: Curve, seed: int) -> tuple[bool, float, float, int]:
    """Return whether the search's interval covers, its error in ln size, the grid's, and its cost.

    The grid is interpolated by the same fit, which starts from the true size.
    """
    true = next(size for size in range(1, GRID_SIZES[-1]) if curve(size) >= RECOVERY_GOAL.value)
    result = run_search(evaluate := make_evaluator(curve, seed))
    points = [evaluate(size, REPLICATES) for size in GRID_SIZES]
    grid_size = ceil(min(estimate_crossing(points, RECOVERY_GOAL, true).size, GRID_SIZES[-1]))
    covers = bool(result.low and result.high and result.low <= true <= result.high)
    return covers, np.log((result.size or nan) / true), np.log(grid_size / true), result.trials
