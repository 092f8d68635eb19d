"""Describe a study's design, for the first section of its report and for a paper's methods."""

import json
from collections.abc import Mapping
from typing import Any

import popstudy
from popstudy.popsim.text import format_list
from popstudy.studies import registry
from popstudy.studies.plugins.plugin import get_builtin_code
from popstudy.studies.presentation.formatting import (
    format_cell,
    format_count,
    format_factor_value,
    format_series,
)
from popstudy.studies.presentation.glossary import RECOVERY_DEFINITION
from popstudy.studies.report.score_view import ScoreView

type Settings = Mapping[str, Any]  # a study's tables, as JSON values

MAX_LISTED_VALUES = 12  # of a factor's levels, or of the estimands


def describe_design(study: ScoreView, settings: Settings) -> dict[str, object]:
    """Describe the source, the factors, the methods and the estimands, by label."""
    trials = study.trials
    catalogues = f"From the source {format_plugin(settings['catalogue'], 'source')}"
    if "n_objects" in trials.dataset:
        sizes = trials.dataset["n_objects"]
        bounds = dict.fromkeys(f"{float(size):,.0f}" for size in (sizes.min(), sizes.max()))
        catalogues += f", with {' to '.join(bounds)} objects"
    entry = registry.SOURCES.get(str(settings["catalogue"]["source"]))
    docstring = (get_builtin_code(entry.function).load().__doc__ or "") if entry else ""
    sentences = [
        f"{catalogues}.",
        *docstring.splitlines()[:1],
        _describe_replicates(study, settings),
    ]
    fixed_count = {label.partition("[")[0] for label in trials.fixed_count_methods}
    return {
        "Catalogues": " ".join(sentences),
        "Factors": [f"{name} = {_format_values(levels)}" for name, levels in trials.levels.items()],
        "Prior": describe_priors(settings),
        "Methods": "; ".join(
            format_plugin(table, "name")
            + ", cluster count fixed" * ((table.get("label") or table["name"]) in fixed_count)
            for table in settings["method"]
        ),
        "Estimands": _describe_estimands(study),
        "Input notes": json.loads(trials.dataset.attrs.get("notes", "[]")),
    }


def format_plugin(table: Mapping[str, Any], key: str) -> str:
    """Format the source or method that `table[key]` names, with its label and options."""
    options = format_cell({k: v for k, v in table.items() if k not in (key, "label")})
    label = f"{table['label']}: " if table.get("label") else ""
    return f"{label}{table[key]} ({options})" if options else f"{label}{table[key]}"


def describe_priors(settings: Settings) -> list[str]:
    """Describe each entry of the study's prior in a phrase."""
    phrases = []
    for name, entry in settings.get("prior", {}).items():
        if isinstance(entry, Mapping):
            entry = f"a list of {format_count(len(entry['values']), 'value')}, in turn"
        phrases.append(f"{name} from {entry if isinstance(entry, str) else _format_values(entry)}")
    return phrases


def describe_simulation(settings: Settings) -> list[str]:
    """Describe how the catalogues were generated and analysed, with citations for built-in code."""
    source = _format_cited_plugin(settings["catalogue"], "source", registry.SOURCES)
    methods = [_format_cited_plugin(m, "name", registry.METHODS) for m in settings["method"]]
    sentences = [
        f"We generated catalogues from the source {source} with popstudy {popstudy.__version__} "
        f"(seed {settings['seed']}), and analysed each with {format_series(methods)}."
    ]
    if priors := describe_priors(settings):
        sentences.append(f"For each catalogue we drew {format_series(priors)}.")
    return sentences


def describe_methods(study: ScoreView, settings: Settings) -> str:
    """Describe the study in a paragraph for a paper's methods section."""
    trials, sentences = study.trials, describe_simulation(settings)
    if factors := [f"{name} ({_format_values(levels)})" for name, levels in trials.levels.items()]:
        sentences.append(f"We varied {format_series(factors)}.")
    sentences.append(_describe_replicates(study, settings))
    if methods := trials.fixed_count_methods:
        sentences.append(f"The number of clusters was fixed for {format_series(methods)}.")
    sbc = ", as in simulation-based calibration (Talts et al. 2018)," * bool(settings.get("prior"))
    by_measure = {
        "recovery": f"Recovery is {RECOVERY_DEFINITION}",
        "stability_ari": "We compared the fits to subsamples with that to the full catalogue by "
        "the adjusted Rand index (Hubert & Arabie 1985) and by each cluster's Jaccard index "
        "(Hennig 2007).",
        "coverage": f"Coverage is that of central {100 * trials.level:g}% intervals, and a failed "
        "fit counts as a miss.",
        "calibration_p_value": f"We tested the ranks of the true values for uniformity{sbc} with "
        "the simultaneous bands of Säilynoja et al. (2022).",
        "rejection_rate": "A test rejects if its p-value is at most the stated threshold.",
    }
    sentences += [by_measure[measure] for measure in study.filter_measures(*by_measure)]
    closing = "Performance measures and their Monte Carlo errors follow Morris et al. (2019)."
    return " ".join([*sentences, closing])


def format_study(settings: Settings, file_text: str | None) -> str:
    """Return the text of the study file or, for a study defined in Python, its tables as JSON."""
    tables = {key: value for key, value in settings.items() if value not in (None, [], {})}
    return file_text or json.dumps(tables, indent=2, ensure_ascii=False)


def _describe_replicates(study: ScoreView, settings: Settings) -> str:
    replicates = format_count(study.trials.ran.shape[-1], "replicate")
    replicates += " in each cell" * bool(study.factors)
    replicates += ", common to all methods" * (len(study.methods) > 1)
    if adaptive := settings.get("adaptive"):
        return (
            f"We ran up to {replicates}, stopping when the Monte Carlo error of "
            f"{adaptive['measure']} was at most {adaptive['mcse']:g}."
        )
    return f"We ran {replicates}."


def _describe_estimands(study: ScoreView) -> str:
    trials, sentences = study.trials, []
    if trials.parameters:
        noun = "parameters" if len(trials.parameters) > 1 else "parameter"
        sentences.append(f"The {noun} {_format_values(trials.parameters)}.")
    if trials.classes and trials.is_clustering_method.any():
        classes = _format_values(trials.classes)
        sentences.append(f"The number of classes, and the fraction of each: {classes}.")
    if trials.tests:
        sentences.append(f"The outcome of a test: {_format_values(trials.tests)}.")
    return " ".join(sentences)


def _format_cited_plugin(
    table: Mapping[str, Any], key: str, entries: Mapping[str, registry.Entry]
) -> str:
    entry = entries.get(str(table[key]))
    citations = f" [after {'; '.join(entry.citations)}]" if entry and entry.citations else ""
    return format_plugin(table, key) + citations


def _format_values(values: list[Any]) -> str:
    return format_list(map(format_factor_value, values), max_count=MAX_LISTED_VALUES)
