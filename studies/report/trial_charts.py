"""The report's figures of individual trials: their intervals, ranks and p-values."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes

from popstudy.popsim.arrays import Floats
from popstudy.studies.figures.panels import Panels
from popstudy.studies.figures.scores.calibration import (
    MAX_ESTIMATES,
    draw_calibration,
    plot_estimates,
    plot_zip,
)
from popstudy.studies.figures.scores.nested_loop import sort_cells
from popstudy.studies.figures.scores.ranks import draw_p_values, draw_pp, plot_ranks
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import (
    format_cell,
    format_cell_suffix,
    format_factor_value,
    format_truncation,
)
from popstudy.studies.report.charts import MAX_METHODS, MAX_PANELS, MAX_TARGETS, choose_column_count
from popstudy.studies.report.score_view import ScoreView

_WITHIN_BAND = "stays within the grey 95% simultaneous band"


def select_curve_panels(study: ScoreView) -> list[tuple[int, int]]:
    """Return the (target, cell) indices that get a calibration curve or a PP plot."""
    has_ranks = np.isfinite(study.trials.performance.ranks).sum(axis=(-2, -1)) > 0
    indices = map(study.trials.targets.index, study.targets)
    targets = [t for t in indices if has_ranks[t, study.corner_cells].any()]
    targets = targets[: MAX_TARGETS[study.kind]]
    cells = study.corner_cells if 2 * len(targets) <= MAX_PANELS else study.corner_cells[:1]
    return [(target, cell) for cell in cells for target in targets if has_ranks[target, cell]]


def add_calibration_figure(document: Document, study: ScoreView) -> None:
    """Plot coverage against the nominal level."""
    caption = (
        f"Coverage minus the nominal level, at every level. A calibrated method {_WITHIN_BAND}. "
        "Below it, intervals are too narrow, biased or missing; above it, they are too wide. "
        "Integer counts cause steps in small catalogues. Only methods with posterior draws appear."
    )
    _add_curve_figure(document, study, "calibration", draw_calibration, caption)


def add_pp_figure(document: Document, study: ScoreView) -> None:
    """Plot the cumulative distributions of the ranks."""
    caption = (
        "PP plots: the cumulative distribution of the true value's rank in the posterior. A "
        f"calibrated method {_WITHIN_BAND}. A curve above the band indicates overestimates, and "
        "one below it underestimates. Failed fits are excluded, and the band is that of the method "
        "with the fewest failures."
    )
    _add_curve_figure(document, study, f"{study.kind}-pp", draw_pp, caption)


def _add_curve_figure(
    document: Document, study: ScoreView, name: str, draw: Callable[..., None], caption: str
) -> None:
    if not (indices := select_curve_panels(study)):
        return
    target_count = len({target for target, _ in indices})
    panels = Panels.create_grid(len(indices), columns=choose_column_count(target_count))
    for ax, (target, cell) in zip(panels.axes, indices, strict=True):
        draw(ax, study.trials, (target, cell))
        panels.set_title(ax, study.trials.targets[target], _format_cell_title(study, cell))
    caption += _describe_titles(study)
    caption += format_truncation(MAX_TARGETS[study.kind], study.targets, study.kind)
    labels = study.get_legend_labels(study.get_rows("coverage_at_50"))
    document.add_figure(name, panels.finish(labels), caption)


def add_p_value_figure(document: Document, study: ScoreView) -> None:
    """Plot the distributions of the tests' p-values, in at most `MAX_PANELS` panels."""
    trials, cells, at = study.trials, study.cells, {}
    groups = [trials.tests] if trials.has_single_test_per_method else [[t] for t in trials.tests]
    if len(cells) * len(groups) > MAX_PANELS and study.main_factor and len(study.factors) > 1:
        at = {study.main_factor: study.get_cell(study.focus_cell)[study.main_factor]}
        cells = cells[cells[study.main_factor] == at[study.main_factor]]
    contents = [(tests, int(cell)) for cell in sort_cells(cells).index for tests in groups]
    panels = Panels.create_grid(len(contents[:MAX_PANELS]))
    for ax, (tests, cell) in zip(panels.axes, contents, strict=False):
        draw_p_values(ax, trials, tests, cell)
        panels.set_title(ax, tests[0] if len(tests) == 1 else "", _format_cell_title(study, cell))
    caption = (
        f"The distribution of the p-values{format_cell_suffix(at)}. Under the null hypothesis, an "
        f"exact test {_WITHIN_BAND}. Above the band it is anticonservative, and below it "
        "conservative. Under an alternative, a higher curve means more power."
    )
    caption += _describe_titles(study) + format_truncation(MAX_PANELS, contents, "panel")
    labels = study.get_legend_labels(study.get_rows("rejection_rate"))
    document.add_figure("p-values", panels.finish(labels), caption)


def add_zip_figure(document: Document, study: ScoreView) -> None:
    """Plot each replicate's interval relative to the true value."""
    caption = (
        "Zip plots{at}: each replicate's interval, ranked by its standardised error. Blue "
        "intervals contain the true value and orange ones do not, so the colour should change at "
        "the dashed line. Grey marks trials with no interval."
    )
    errors = study.trials.performance.low - study.trials.performance.truth
    name = "zip" if study.kind == "class" else "parameter-zip"
    _add_method_panels(document, study, name, plot_zip, errors, caption)


def add_rank_figure(document: Document, study: ScoreView) -> None:
    """Plot each method's rank histograms."""
    caption = (
        "The ranks of the true values{at}. A calibrated method has every bar within the grey band "
        "in at least 95% of studies. A trend indicates bias, a U shape intervals that are too "
        "narrow, and a central peak intervals that are too wide."
    )
    ranks = study.trials.performance.ranks
    _add_method_panels(document, study, f"{study.kind}-ranks", plot_ranks, ranks, caption)


def add_estimate_figure(document: Document, study: ScoreView) -> None:
    """Plot estimates against those true values that vary between replicates."""
    caption = (
        f"Estimates and their intervals against the true values{{at}}, for up to {MAX_ESTIMATES} "
        "replicates. Orange intervals exclude the true value. A posterior shrinks towards its "
        "prior, so with few data a correct method has a lower slope than the dashed line."
    )
    varies = study.trials.truth_varies[..., None, None]
    errors = np.where(varies, study.trials.performance.error, np.nan)
    _add_method_panels(document, study, f"{study.kind}-estimates", plot_estimates, errors, caption)


def _add_method_panels(
    document: Document,
    study: ScoreView,
    name: str,
    plot: Callable[..., Axes],
    values: Floats,
    caption: str,
) -> None:
    """Add a panel for each method and target that has finite `values` in the focus cell."""
    trials, at = study.trials, study.get_cell(study.focus_cell)
    indices = [trials.targets.index(target) for target in study.targets]
    finite = np.isfinite(values[indices, study.focus_cell]).sum(axis=-1) > 0  # (target, method)
    methods, targets = np.flatnonzero(finite.any(axis=0)), np.flatnonzero(finite.any(axis=1))
    max_targets = MAX_TARGETS[study.kind if len(methods) == 1 else "class"]
    pairs = [(m, t) for m in methods[:MAX_METHODS] for t in targets[:max_targets] if finite[t, m]]
    if not pairs:
        return
    columns = choose_column_count(len(targets[:max_targets]))
    panels = Panels.create_grid(len(pairs), columns=columns, height=1.9)
    first_axes: dict[int, Axes] = {}
    for ax, (method, target) in zip(panels.axes, pairs, strict=True):
        if first_axes.setdefault(target, ax) is not ax:
            ax.sharex(first_axes[target])
        plot(trials, method=trials.methods[method], target=study.targets[target], at=at, ax=ax)
        panels.set_title(ax, trials.methods[method], study.targets[target])
    caption = caption.replace("{at}", format_cell_suffix(at))
    caption += format_truncation(MAX_METHODS, methods, "method")
    caption += format_truncation(max_targets, targets, study.kind)
    document.add_figure(name, panels.finish(), caption)


def _format_cell_title(study: ScoreView, cell: int) -> str:
    values = study.get_cell(cell)
    if len(values) < 3:
        return format_cell(values)
    return ", ".join(map(format_factor_value, values.values()))


def _describe_titles(study: ScoreView) -> str:
    return f" Titles give {', '.join(study.factors)}." if len(study.factors) >= 3 else ""
