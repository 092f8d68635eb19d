"""Plot the curve of one forecast search."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from popstudy.studies.forecast.curve_fit import fit_curve
from popstudy.studies.forecast.search import SampleSizeResult
from popstudy.studies.forecast.target import Target
from popstudy.studies.presentation.figure_style import GREY, LIGHT_GREY, get_colour
from popstudy.validation.scoring.measures import get_measure
from popstudy.validation.scoring.monte_carlo import compute_interval


def draw_search(ax: Axes, result: SampleSizeResult, target: Target) -> None:
    """Draw the measured points, the goal and, if it is met, the fit and the size's interval."""
    goal, colour = target.goal, get_colour(0)
    points = [(p.size, p.value, p.mcse, p.trials) for p in result.curve]
    sizes, values, errors, trials = np.array(points).T
    ax.set(xscale="log", xlim=(sizes[0] / 1.2, sizes[-1] * 1.2))
    with np.errstate(invalid="ignore"):
        low, high = compute_interval(
            np.nan_to_num(values), errors, trials, exact=goal.is_proportion
        )
    measured = np.isfinite(values)
    ax.vlines(sizes[measured], low[measured], high[measured], color=colour, linewidth=0.7)
    ax.scatter(sizes, values, s=4 + 22 * trials / trials.max(), color=colour, zorder=3)
    ax.axhline(goal.value, color=GREY, linewidth=0.8, linestyle="--")
    if result.size and result.low and result.high:
        ax.axvspan(result.low, result.high, color=LIGHT_GREY, zorder=0)
        ax.axvline(result.size, color=GREY, linewidth=0.8)
        if result.size > sizes[0]:  # otherwise every size meets the goal, and there is no crossing
            ax.plot(*fit_curve(result.curve, goal, result.size), color=get_colour(1), zorder=2)
    ax.set(xlabel="detections", ylabel=get_measure(target.measure).title)
    ratio = sizes[-1] / sizes[0]
    ticks = (1, 1.5, 2, 3, 5, 7) if ratio < 8 else (1, 2, 5) if ratio < 60 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=ticks))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda size, _: f"{size:,.0f}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
