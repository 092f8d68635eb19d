"""Derive a study's findings from its scores: a status and a sentence for each topic and method."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools
from popstudy.studies.figures.scores.calibration import compute_coverage_curves
from popstudy.studies.presentation.formatting import (
    format_cell,
    format_cell_suffix,
    format_count,
    format_factor_value,
    format_score,
    format_series,
)
from popstudy.studies.report.score_view import TARGET_KINDS, ScoreView
from popstudy.studies.report.trial_charts import select_curve_panels
from popstudy.validation.check_evaluation import MeasureValues, count_tests, evaluate_check
from popstudy.validation.checks import Check
from popstudy.validation.scoring.calibration import assess_uniformity
from popstudy.validation.scoring.measures import DIFFERENCE_INFIX, TEST_SIZE, get_measure
from popstudy.validation.scoring.scores import score_trials

TARGET_RECOVERY = 0.9
MAX_RECOVERY_CURVES = 4
MIN_TRIALS = 20  # a finding that is based on fewer trials says so
MAX_NAMED_METHODS = 8
MAX_NAMED_FACTORS = 2  # with more factors, sentences do not name cells

type Assessment = tuple[str, str]  # a status, and a predicate that follows the method's name


class Finding(NamedTuple):
    """A sentence about the methods in `subject`, or about the study if that is empty."""

    subject: str
    status: str  # the conclusion as an identifier, such as "undercoverage"
    text: str


def collect_findings(study: ScoreView) -> dict[str, list[Finding]]:
    """Return the findings by topic, omitting the topics that the study did not measure."""
    classes, parameters, tests = map(study.select_kind, TARGET_KINDS)
    suffix = " of fractions" if parameters.measures else ""
    has_recovery = study.filter_measures("recovery")
    topics = [
        ("Calibration", _assess_methods(parameters, "calibration_p_value", _assess_calibration)),
        ("Intervals", _assess_intervals(parameters)),
        ("Bias", _assess_methods(parameters, "bias", assess_bias)),
        ("Tests", _assess_methods(tests, "rejection_rate", _assess_rejections)),
        ("Comparison", list(_compare_methods(study))),
        ("Recovery", _assess_methods(study, "recovery", _assess_recovery)),
        ("Clusters", [] if has_recovery else _assess_methods(study, "n_clusters", _assess_count)),
        ("Stability", _assess_methods(study, "stability_ari", _assess_stability)),
        (f"Intervals{suffix}", [*_assess_intervals(classes), *_assess_coverage_curves(classes)]),
        (f"Bias{suffix}", _assess_methods(classes, "bias", assess_bias)),
        ("Failures", list(_assess_failures(study))),
        ("Notes", [Finding("", "note", note) for note in study.trials.notes]),
    ]
    return {topic: findings for topic, findings in topics if findings}


def _assess_methods(
    study: ScoreView, measure: str, assess: Callable[[ScoreView, pd.DataFrame], Assessment]
) -> list[Finding]:
    """Apply `assess` to each method's scores of `measure`."""
    groups, findings = list(study.get_rows(measure).groupby("method", sort=False)), []
    for method, rows in groups[:MAX_NAMED_METHODS]:
        status, text = assess(study, rows)
        text += f".{_warn_of_few_trials(rows)}"
        findings.append(Finding(study.format_method(str(method)), status, text))
    if len(groups) > MAX_NAMED_METHODS:
        remainder = format_count(len(groups) - MAX_NAMED_METHODS, "more method")
        findings.append(Finding("", "note", f"The tables have {remainder}."))
    return findings


def _assess_recovery(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    """In a sweep of `size`, find the size from which recovery stays above `TARGET_RECOVERY`."""
    default = "measured", f"recovered the classes in {_format_range(study, rows)}"
    if "size" not in study.factors or len(rows) > MAX_RECOVERY_CURVES * rows["size"].nunique():
        return default
    factors = [name for name in study.factors if name != "size"]
    successes, shortfalls = [], []
    for _, curve in rows.groupby(factors, sort=False) if factors else [(None, rows)]:
        curve = curve.sort_values("size", ascending=False)
        passing = curve[(curve["value"] >= TARGET_RECOVERY).cummin()]
        row = curve.iloc[0] if passing.empty else passing.iloc[-1]
        size = format_factor_value(row["size"])
        setting = format_cell({name: row[name] for name in factors})
        if passing.empty:
            shortfalls.append(f". With {setting} it reached {format_score(row)} at size {size}")
        else:
            successes.append(f"from size {size}" + (f" with {setting}" if setting else ""))
    if not successes:
        return default
    text = f"recovered the classes in at least {TARGET_RECOVERY:.0%} of its trials"
    return "target_reached", f"{text} {', and '.join(successes)}{''.join(shortfalls)}"


def _assess_count(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    rows = _get_method_rows(study, rows, *(m for m in study.measures if m.startswith("count_is_")))
    mode = str(rows.groupby("measure")["value"].sum().idxmax())
    count = format_count(int(mode.removeprefix("count_is_")), "cluster")
    frequency = _format_range(study, rows[rows["measure"] == mode])
    return "measured", f"most often finds {count}: in {frequency}"


def _assess_stability(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    text = f"matches its fit to the full catalogue with an ARI of {_format_range(study, rows)}"
    counts = _get_method_rows(study, rows, "stability_count")
    if (counts["value"] == 1).all():
        return "count_stable", f"{text}. The number of clusters never changed"
    minimum = "as few as " * (len(counts) > 1) + format_score(counts.loc[counts["value"].idxmin()])
    return "count_varies", f"{text}. The number of clusters is unchanged in {minimum} of trials"


def _assess_rejections(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    if study.trials.has_single_test_per_method:
        rows = rows.assign(target="")
    return "measured", f"rejects at the {TEST_SIZE:.0%} level in {_format_range(study, rows)}"


def _assess_calibration(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    minimum, failed = _format_located(study, rows.loc[rows["value"].idxmin()]), _flag_failures(rows)
    p_value = f"Its {'lowest ' * (len(rows) > 1)}calibration p-value is {minimum}"
    if failed.any():
        text = f"has significantly non-uniform ranks{_format_cases(failed)}. {p_value}"
        targets = [study.trials.targets.index(target) for target in rows["target"][failed]]
        if not study.trials.truth_varies[targets].any():
            text += ". The true values are fixed, so an informative prior can also cause this"
        return "miscalibrated", text
    text = f"has ranks that are consistent with a uniform distribution. {p_value}"
    # A curve can leave its band without being significant after the multiple-testing correction.
    ranks = study.trials.performance.ranks[:, :, study.methods.index(rows["method"].iloc[0])]
    curves = [ranks[index][np.isfinite(ranks[index])] for index in select_curve_panels(study)]
    within_band = [assess_uniformity(curve).within_band for curve in curves if curve.size]
    if not all(within_band):
        text += (
            f". Its PP plot leaves the band in {within_band.count(False)} of "
            f"{format_count(len(within_band), 'panel')}, as 5% are expected to"
        )
    return "calibrated", text


def _assess_coverage_curves(study: ScoreView) -> Iterator[Finding]:
    """Yield a finding for each method whose plotted calibration curves leave their band."""
    coverage = study.get_rows("coverage_at_50")
    panels = {i: compute_coverage_curves(study.trials, i) for i in select_curve_panels(study)}
    for index, method in enumerate(study.methods[:MAX_NAMED_METHODS]):
        curves = {panel: curves[index] for panel, curves in panels.items() if index in curves}
        if outside := [panel for panel, curve in curves.items() if not curve.within_band]:
            target, cell = outside[0]
            example = study.trials.targets[target] + format_cell_suffix(study.get_cell(cell))
            yield Finding(
                study.format_method(method),
                "outside_band",
                f"has a calibration curve that leaves its band in {len(outside)} of "
                f"{format_count(len(curves), 'panel')}, {'such as' if outside[1:] else 'namely'} "
                f"{example}. For a calibrated method, 5% are expected to."
                f"{_warn_of_few_trials(coverage[coverage['method'] == method])}",
            )


def _assess_intervals(study: ScoreView) -> list[Finding]:
    findings = _assess_methods(study, "coverage", _assess_coverage)
    with_intervals = set(study.get_rows("coverage")["method"].unique())
    if methods := [m for m in study.get_rows("bias")["method"].unique() if m not in with_intervals]:
        text = f"{'gives' if len(methods) == 1 else 'give'} no intervals, so coverage is undefined."
        findings.append(Finding(format_series(methods), "no_intervals", text))
    return findings


def _assess_coverage(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    level = study.trials.level
    nominal = f"the nominal {100 * level:g}%"
    below, above = _flag_deviations(rows, level)
    if not below.any():
        extremes = (format_score(rows.loc[i]) for i in rows["value"].agg(["idxmin", "idxmax"]))
        text = f"has a coverage of {' to '.join(dict.fromkeys(extremes))}"
        if above.any():
            return "overcoverage", f"{text}, significantly above {nominal}{_format_cases(above)}"
        return "nominal", f"{text}, consistent with {nominal} within Monte Carlo error"
    minimum = _format_located(study, rows.loc[rows["value"][below].idxmin()])
    text = f"has coverage significantly below {nominal}{_format_cases(below)}, down to {minimum}"
    if not (recovered := _get_method_rows(study, rows, "coverage_given_recovery")).empty:
        count = _flag_deviations(recovered, level)[0].sum() or "none"
        text += f". Conditional on recovery, this holds in {count} of {len(recovered)}"
        if _warn_of_few_trials(recovered):
            text += f", from as few as {format_count(int(recovered['n'].min()), 'trial')}"
    return "undercoverage", text


def assess_bias(study: ScoreView, rows: pd.DataFrame) -> Assessment:
    """Test one method's `rows` of bias against zero, and describe the largest."""
    magnitudes = rows["value"].abs()
    if study.kind == "parameter":  # parameters differ in their units, so standardise by the scatter
        magnitudes = (magnitudes / (rows["mcse"] * np.sqrt(rows["n"]))).fillna(0)
    biased = np.logical_or(*_flag_deviations(rows, 0))
    largest = rows.loc[(magnitudes[biased] if biased.any() else magnitudes).idxmax()]
    value = _format_located(study, largest)
    if biased.any():
        return "biased", (
            f"is significantly biased{_format_cases(biased)}. At worst, it "
            f"{'over' if largest['value'] > 0 else 'under'}estimates the "
            f"{'fraction' if study.kind == 'class' else 'parameter'} by {value.removeprefix('-')}"
        )
    if len(rows) > 1 and np.logical_or(*_flag_deviations(rows.loc[[largest.name]], 0)).any():
        return "inconclusive", (
            f"has a bias of {value}. That is significant in a single test, but not after "
            f"correction for {len(rows)} tests. More replicates would decide"
        )
    return "unbiased", f"shows no significant bias; the largest measured is {value}"


def _compare_methods(study: ScoreView) -> Iterator[Finding]:
    """Compare the best method with the others, correcting for all pairs since data selected it."""
    for measure in study.filter_measures("recovery", "stability_ari"):
        means = study.get_rows(measure).groupby("method", sort=False)["value"].mean()
        if len(means) < 2:
            continue
        best, *methods = means.sort_values(ascending=False, kind="stable").index[:MAX_NAMED_METHODS]
        paired = score_trials(study.trials.dataset, measures=[f"{measure}{DIFFERENCE_INFIX}{best}"])
        different, equivalent = [], []
        for method in methods:
            rows, label = paired[paired["method"] == method], study.format_method(method)
            wins, losses = (f.sum() for f in _flag_deviations(rows, 0, math.comb(len(means), 2)))
            if wins or losses:
                caveat = f" (but worse in {losses})" if losses else ""
                different.append(f"{label} in {wins} of {format_count(len(rows), 'cell')}{caveat}")
            else:
                equivalent.append(label)
        rank = "joint highest" if means[methods[0]] == means[best] else "highest"
        text = f"has the {rank} {get_measure(measure).title}, averaged over the cells."
        if different:
            text += f" In paired trials it is significantly better than {format_series(different)}."
        if equivalent:
            text += f" No cell shows a significant difference from {format_series(equivalent)}."
        estimating = [m for m in methods if m not in study.trials.fixed_count_methods]
        if best in study.trials.fixed_count_methods and len(estimating) > 1:
            text += f" Of the methods that estimate the cluster count, {estimating[0]} is best."
        text += _warn_of_few_trials(study.get_rows(measure))
        yield Finding(study.format_method(best), "better" if different else "no_difference", text)


def _assess_failures(study: ScoreView) -> Iterator[Finding]:
    totals, successes = (flags.sum(axis=(0, 2)) for flags in (study.trials.ran, study.trials.ok))
    if (totals == successes).all():
        yield Finding("", "no_failures", "No fit raised an exception or failed to converge.")
    for method, total, failures in zip(study.methods, totals, totals - successes, strict=True):
        if failures:
            text = f"failed in {failures:,} of {format_count(total, 'trial')}."
            yield Finding(method, "failures", text)


def _get_method_rows(study: ScoreView, rows: pd.DataFrame, *measures: str) -> pd.DataFrame:
    """Return the scores of `measures` for the method that `rows` belong to."""
    scores = study.get_rows(*measures)
    return scores[scores["method"] == rows["method"].iloc[0]]


def _flag_failures(rows: pd.DataFrame, family_count: int = 1, **bound: float) -> Bools:
    """Flag the scores that fail a check with `bound`, corrected for `family_count` such checks."""
    if rows.empty:
        return np.zeros(0, bool)
    values = MeasureValues(**{name: rows[name].to_numpy() for name in ("value", "mcse", "n")})
    check = Check.model_validate({"measure": rows["measure"].iloc[0], **bound})
    return evaluate_check(check, values, test_count=count_tests(check, len(rows)) * family_count)[0]


def _flag_deviations(
    rows: pd.DataFrame, reference: float, family_count: int = 1
) -> tuple[Bools, Bools]:
    """Flag the scores that are significantly below `reference`, and those significantly above."""
    differs = _flag_failures(rows, family_count, near=reference, tolerance=1)
    values = rows["value"].to_numpy()
    return differs & (values < reference), differs & (values > reference)


def _warn_of_few_trials(rows: pd.DataFrame) -> str:
    """Return a sentence if any of `rows` is based on fewer than `MIN_TRIALS` trials."""
    count, qualifier = int(rows["n"].min()), "as few as" if len(rows) > 1 else "only"
    return f" This is based on {qualifier} {format_count(count, 'trial')}." * (count < MIN_TRIALS)


def _format_cases(flags: Bools) -> str:
    return f" in {flags.sum()} of {len(flags)} cases" if len(flags) > 1 else ""


def _format_range(study: ScoreView, rows: pd.DataFrame) -> str:
    """Format a measure's range over the cells or, with many factors, over the strongest factor."""
    low, high = rows.loc[rows["value"].idxmin()], rows.loc[rows["value"].idxmax()]
    unit = " of trials" if get_measure(low["measure"]).is_proportion else ""
    if len(rows) == 1:
        return _format_located(study, low, unit)
    if low["value"] == high["value"]:
        return f"{format_score(low)}{unit} in every cell"
    if len(study.factors) <= MAX_NAMED_FACTORS:
        return f"{_format_located(study, low, unit)}, up to {_format_located(study, high)}"
    means = max((rows.groupby(name)["value"].mean() for name in study.factors), key=np.ptp)
    return (
        f"{rows['value'].mean():.2f}{unit} on average. The mean varies most with "
        f"{means.index.name}: from {means.min():.2f} at {format_factor_value(means.idxmin())} to "
        f"{means.max():.2f} at {format_factor_value(means.idxmax())}"
    )


def _format_located(study: ScoreView, row: pd.Series, unit: str = "") -> str:
    """Format a score with its target and cell, such as "0.91 ±0.02 for mu at size=40"."""
    factors = study.factors if len(study.factors) <= MAX_NAMED_FACTORS else []
    target = f" for {row['target']}" if row["target"] else ""
    return format_score(row) + unit + target + format_cell_suffix({k: row[k] for k in factors})
