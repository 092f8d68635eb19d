"""Lay out the report of a study, section by section."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from popstudy.popsim.exceptions import InputError
from popstudy.studies.checks.evaluation import evaluate_checks
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.figure_style import use_style
from popstudy.studies.presentation.formatting import MONTE_CARLO_NOTE, format_count
from popstudy.studies.presentation.glossary import RECOVERY_DEFINITION
from popstudy.studies.presentation.html import PLOTTING_ERRORS, write_html
from popstudy.studies.presentation.score_tables import TEST_MEASURES
from popstudy.studies.report import charts, design, trial_charts
from popstudy.studies.report.charts import add_factor_figure
from popstudy.studies.report.findings import collect_findings
from popstudy.studies.report.score_view import TARGET_KINDS, ScoreView
from popstudy.studies.report.tables import add_failures, add_score_table, add_summary_tables
from popstudy.studies.trial.record import Example
from popstudy.validation.checks import Check
from popstudy.validation.scoring.measures import DIFFERENCE_INFIX, TEST_SIZE, split_difference

STABILITY_MEASURES = ("stability_ari", "stability_jaccard", "stability_count")
INTERVAL_MEASURES = (
    *("coverage", "coverage_given_recovery", "bias_eliminated_coverage"),
    *("interval_width", "calibration_p_value"),
)
ERROR_MEASURES = ("bias", "relative_bias", "empirical_se", "model_se", "model_se_error_pct", "rmse")
PAIRED_TARGET_MEASURES = ("coverage", "interval_width", "bias", "rmse", "rejection_rate")
MEANS_PER_TABLE, MAX_MEANS = 6, 36  # of the diagnostics, and of the catalogues' statistics


def write_report(
    directory: Path,
    dataset: xr.Dataset,
    scores: pd.DataFrame,
    *,
    examples: Sequence[Example],
    cost: Mapping[str, float],
    checks: Sequence[Check] = (),
    study_text: str | None = None,
) -> Path:
    """Write report.html, figures/ and tables/ in `directory`, and return the report's path.

    `cost` is in CPU seconds, and `study_text` is the text of the study file, if there is one.
    """
    study, settings = ScoreView(dataset, scores), json.loads(dataset.attrs["study"])
    name, seed = dataset.attrs["name"], int(dataset.attrs["seed"])
    source = design.format_plugin(settings["catalogue"], "source")
    origin = f"From the simulation study “{name}” (source: {source}; seed {seed})."
    document = Document(name, _describe_scope(study, settings), origin)
    document.add_heading("Design")
    document.add_definitions(design.describe_design(study, settings))
    with use_style(), np.errstate(all="ignore"):
        if study.trials.ran.any():
            with _catch_plotting_errors(document):
                _add_findings(document, study)
            _add_checks(document, dataset, checks)
            for add_section in _SCORE_SECTIONS:
                with _catch_plotting_errors(document):
                    add_section(document, study)
        if examples:
            document.add_heading("Example fits")
            with _catch_plotting_errors(document):
                charts.add_example_figure(document, examples)
    _add_diagnostics(document, study)
    methods = design.describe_methods(study, settings)
    document.add_appendix(methods=methods, inputs=_describe_run(study, cost), seed=seed)
    document.add_code(design.format_study(settings, study_text))
    return write_html(document, directory / "report.html")


@contextmanager
def _catch_plotting_errors(document: Document) -> Iterator[None]:
    """End a section with a note if a method returned values that cannot be plotted."""
    try:
        yield
    except InputError:
        raise
    except PLOTTING_ERRORS as error:
        text = f"The rest of this section could not be drawn from these values: {error!r}."
        document.add_paragraph(text)


def _describe_scope(study: ScoreView, settings: design.Settings) -> str:
    ran = study.trials.ran
    scope = (
        f"A simulation study of {format_count(len(study.methods), 'method')} in "
        f"{format_count(len(study.cells), 'cell')}, from {format_count(int(ran.sum()), 'trial')}."
    )
    if not ran.all() and not settings.get("adaptive"):
        scope += f" Unfinished: {format_count(int((~ran).sum()), 'more trial')} to run."
    return scope


def _add_findings(document: Document, study: ScoreView) -> None:
    document.add_heading("Findings")
    add_summary_tables(document, study)
    document.add_definitions(
        {
            topic: [(subject, text) if subject else text for subject, _, text in findings]
            for topic, findings in collect_findings(study).items()
        }
    )


def _add_checks(document: Document, dataset: xr.Dataset, checks: Sequence[Check]) -> None:
    if not checks:
        return
    document.add_heading("Checks")
    try:
        verdict = evaluate_checks(dataset, checks)
    except InputError as error:
        document.add_paragraph(f"The checks cannot be evaluated. {error}")
        return
    document.add_paragraph(verdict.conclusion)
    outcomes = sorted(verdict.outcomes, key=lambda outcome: outcome.status)
    keys = pd.DataFrame(
        [(o.status, str(o.check), o.subject) for o in outcomes], columns=["verdict", "check", "of"]
    )
    numbers = pd.DataFrame(
        [(o.value, o.mcse, o.n, o.replicates_needed) for o in outcomes],
        columns=["value", "mcse", "n", "replicates_needed"],
    )
    document.add_table(
        "checks",
        keys.assign(measured=[outcome.message for outcome in outcomes]),
        f"The outcome of each check, with failures first. {MONTE_CARLO_NOTE}",
        numbers=keys.join(numbers),
        key_count=3,
        collapsed=bool(verdict),
    )


def _add_parameters(document: Document, study: ScoreView) -> None:
    study = study.select_kind("parameter")
    if not study.measures:
        return
    document.add_heading("Parameters")
    trial_charts.add_pp_figure(document, study)
    trial_charts.add_rank_figure(document, study)
    trial_charts.add_estimate_figure(document, study)
    _add_intervals(document, study, "parameter-")
    if study.filter_measures("bias"):
        _add_accuracy(document, study, "parameter-")
    else:
        caption = "The estimates of parameters that have no true value."
        add_score_table(document, study, "parameter-means", ["mean", "median", "model_se"], caption)


def _add_fractions(document: Document, study: ScoreView) -> None:
    study = study.select_kind("class")
    if study.filter_measures("coverage"):
        document.add_heading("Intervals of the fractions")
        trial_charts.add_calibration_figure(document, study)
        _add_intervals(document, study, "")
    if study.filter_measures("bias"):
        document.add_heading("Bias of the fractions")
        trial_charts.add_estimate_figure(document, study)
        _add_accuracy(document, study, "")


def _add_intervals(document: Document, study: ScoreView, prefix: str) -> None:
    is_class, intervals = study.kind == "class", f"{100 * study.trials.level:g}% intervals"
    truth = "the class's true fraction" if is_class else "the parameter's true value"
    miss = "A failed fit or an unmatched class" if is_class else "A failed fit"
    definition = f"the fraction of {intervals} that contain {truth}. {miss} counts as a miss."
    caption = f"Coverage: {definition} The dashed line is the nominal level."
    add_factor_figure(document, study, f"{prefix}coverage", ["coverage"], caption)
    if len(study.factors) > 2:
        charts.add_nested_loop_figure(document, study, "coverage", prefix)
    if not is_class or study.trials.class_counts[study.focus_cell] > 1:
        trial_charts.add_zip_figure(document, study)
    caption = f"The mean width of the {intervals}."
    add_factor_figure(document, study, f"{prefix}width", ["interval_width"], caption, brief=True)
    caption = f"The methods' intervals. Coverage is {definition}"
    add_score_table(document, study, f"{prefix}intervals", INTERVAL_MEASURES, caption)


def _add_accuracy(document: Document, study: ScoreView, prefix: str) -> None:
    bias = "the mean of the estimate minus the true value"
    if study.kind == "class":
        bias = "the estimated minus the true fraction, averaged over trials that match the class"
    add_factor_figure(document, study, f"{prefix}bias", ["bias"], f"Bias: {bias}.", brief=True)
    caption = (
        f"The accuracy of the estimates. Bias is {bias}. The empirical SE is their actual "
        "scatter, and the model SE is the error that the method reports."
    )
    # A relative bias is undefined if the true value can be near zero, as a draw from a prior can.
    truth_varies = study.kind == "parameter" and study.trials.truth_varies.any()
    measures = [name for name in ERROR_MEASURES if not (truth_varies and name == "relative_bias")]
    add_score_table(document, study, f"{prefix}accuracy", measures, caption)


def _add_tests(document: Document, study: ScoreView) -> None:
    study = study.select_kind("test")
    if not study.filter_measures("rejection_rate"):
        return
    document.add_heading("Tests")
    caption = (
        f"The fraction of trials with p ≤ {TEST_SIZE:g}. Under the null hypothesis this is the "
        "false-positive rate, which should not exceed the dashed line. Otherwise it is the power."
    )
    add_factor_figure(document, study, "rejection", ["rejection_rate"], caption)
    trial_charts.add_p_value_figure(document, study)
    caption = (
        f"The fraction of trials in which each test rejects, at {TEST_SIZE:.0%} unless stated. "
        "A failed fit counts as no rejection."
    )
    add_score_table(document, study, "rejections", TEST_MEASURES, caption)


def _add_clusters(document: Document, study: ScoreView) -> None:
    if not study.filter_measures("recovery", "n_clusters"):
        return
    has_recovery = bool(study.filter_measures("recovery"))
    document.add_heading("Recovery" if has_recovery else "Clusters")
    definition = f"Recovery is {RECOVERY_DEFINITION} A failed fit counts as a miss."
    add_factor_figure(document, study, "recovery", ["recovery"], definition)
    charts.add_nested_loop_figure(document, study, "recovery")
    charts.add_count_figure(document, study)
    measures = ["recovery", "correct_count", "n_clusters", "failure_rate"]
    caption = "The clusters that each method finds." + f" {definition}" * has_recovery
    add_score_table(document, study, "clusters", measures, caption)


def _add_stability(document: Document, study: ScoreView) -> None:
    if not study.filter_measures(*STABILITY_MEASURES):
        return
    document.add_heading("Stability")
    caption = (
        "The fit to a subsample against the fit to the full catalogue: the adjusted Rand index "
        "(ARI), the clusters' mean best Jaccard index, and the fraction of trials with the same "
        "cluster count. 1 is perfect stability."
    )
    add_factor_figure(document, study, "stability", STABILITY_MEASURES, caption)
    charts.add_nested_loop_figure(document, study, "stability_ari")
    charts.add_ellipse_figure(document, study)
    caption += " The shift of matched clusters' centres is in their standard deviations."
    add_score_table(document, study, "stability", [*STABILITY_MEASURES, "stability_shift"], caption)


def _add_differences(document: Document, study: ScoreView) -> None:
    reference = next(filter(None, (split_difference(name)[1] for name in study.measures)), None)

    def get_paired(*measures: str) -> list[str]:
        return study.filter_measures(*(f"{m}{DIFFERENCE_INFIX}{reference}" for m in measures))

    overall = get_paired("recovery", "n_clusters", *STABILITY_MEASURES)
    by_target = get_paired(*PAIRED_TARGET_MEASURES)
    if reference is None or not (overall or by_target):
        return
    document.add_heading("Paired differences")
    definition = (
        f"Each method's score minus that of {study.format_method(reference)}. Both were run on the "
        "same catalogues, so their common sampling error cancels."
    )
    caption = f"{definition} Above the dashed line, a method is better."
    plotted = get_paired("recovery", "stability_ari")
    add_factor_figure(document, study, "differences", plotted, caption, brief=True)
    add_score_table(document, study, "differences", overall, definition)
    for view in map(study.select_kind, TARGET_KINDS):
        add_score_table(document, view, f"{view.kind}-differences", by_target, definition)


_SCORE_SECTIONS = (
    *(_add_parameters, _add_tests, _add_clusters),
    *(_add_fractions, _add_stability, _add_differences),
)


def _add_diagnostics(document: Document, study: ScoreView) -> None:
    document.add_heading("Failures and diagnostics")
    add_failures(document, study)
    for prefix, caption in {
        "diagnostic": "The means of the methods' diagnostics, unconverged fits included.",
        "catalogue": "The means of the catalogues' statistics.",
    }.items():
        measures = [name for name in study.measures if name.startswith(f"{prefix}_")]
        for start in range(0, min(len(measures), MAX_MEANS), MEANS_PER_TABLE):
            suffix = f"-{start // MEANS_PER_TABLE + 1}" if start else ""
            columns = measures[start : start + MEANS_PER_TABLE]
            add_score_table(document, study, f"{prefix}-means{suffix}", columns, caption)
        if len(measures) > MAX_MEANS:
            remainder = format_count(len(measures) - MAX_MEANS, "more mean")
            document.add_paragraph(f"scores.csv has {remainder}.")


def _describe_run(study: ScoreView, cost: Mapping[str, float]) -> dict[str, object]:
    trial_counts = dict(zip(study.methods, study.trials.ran.sum(axis=(0, 2)), strict=True))
    costs = [
        f"{name}: {seconds:,.1f} s"
        + (f", or {seconds / trial_counts[name]:.2g} s per trial" if trial_counts.get(name) else "")
        for name, seconds in cost.items()
    ]
    versions = json.loads(study.trials.dataset.attrs["versions"])
    return {"CPU time": costs, "Run with": ", ".join(map(" ".join, versions.items()))}
