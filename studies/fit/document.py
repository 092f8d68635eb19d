"""Lay out the JSON values of `summary.py` and `evidence.py`, for `fit` and `audit`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

import popstudy
from popstudy.studies.inputs import format_method
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import (
    format_count,
    format_interval,
    format_number,
    format_p_statement,
    format_p_value,
    format_percent_interval,
    format_valley_position,
    get_displayed_valleys,
    get_estimate,
    parse_log_coordinate,
)

type Json = Mapping[str, Any]

MAX_TERMINAL_ROWS = 12  # of the valleys, or of the components
MAX_LISTED_BIC_VALUES = 7

EVIDENCE_TERMS = {
    "Valley": "A density minimum between two modes. Its p-value is corrected for the search over "
    "all positions.",
    "Depth": "The fall in density from a valley's lower mode, as a fraction of that mode's "
    "density. An empty region has 100%.",
    "Overdensity": "A compact excess of objects on a smooth background. Its `kind` is `clump`.",
    "Component": "One Gaussian of the mixture that describes the objects. A skewed or curved "
    "population may need several, so a component need not be a population.",
}
_CLUSTER_TERMS = {
    "Members": "The objects for which this cluster has the highest membership probability.",
    "Fraction": "The cluster's fraction of the population. It weights each object by its "
    "membership probability, so it differs slightly from the members' fraction.",
}


def has_only_parameters(summary: Json) -> bool:
    """Return whether the method estimated parameters without searching for clusters."""
    clusters = [(cluster["kind"], cluster["fraction_low"]) for cluster in summary["clusters"]]
    return "parameters" in summary and clusters == [(None, None)]


def add_estimates(document: Document, summary: Json) -> None:
    """Add a fit's headline, its tables of clusters and parameters, and its other results."""
    objects, has_clusters = (
        format_count(summary["size"], "object"),
        not has_only_parameters(summary),
    )
    clusters = format_count(summary["n_clusters"], "cluster")
    headline = f"{clusters} among" if has_clusters else "Estimates from"
    document.add_paragraph(f"{headline} {objects}, by {summary['method']}", "strong")
    if not summary["converged"]:
        document.add_paragraph("The fit has NOT converged: do not rely on it.", "warning")
    brackets = f"Brackets give {100 * summary['level']:g}% intervals."
    if has_clusters and summary["clusters"]:
        table = _tabulate_clusters(summary)
        document.add_table(
            "clusters",
            table,
            f"Clusters by {summary['method']}. Fractions are of the {summary['population']}. "
            + brackets,
            numbers=tabulate_records(summary["clusters"], "cluster", summary["coordinates"]),
            # Three intervals on one line would not fit a terminal.
            abridged=table.replace(r" \[", "\n[", regex=True) if "rate" in table else table,
        )
    caption = f"Parameters by {summary['method']}. {brackets}"
    add_parameter_table(document, summary.get("parameters", {}), caption, "rate" in summary)
    if remarks := list(_describe_other_results(summary)):
        document.add_paragraph(" ".join(remarks))


def add_parameter_table(
    document: Document, parameters: Json, caption: str, omit_rate: bool = False
) -> None:
    """Add a row for each parameter. Set `omit_rate` if the total rate is given with its unit."""
    rows = [
        {"parameter": name, "median": format_interval(row["median"], row["low"], row["high"])}
        for name, row in parameters.items()
        if not (omit_rate and name == "rate")
    ]
    if rows:
        numbers = pd.DataFrame({"parameter": name, **row} for name, row in parameters.items())
        document.add_table("parameters", pd.DataFrame(rows), caption, numbers=numbers)


def _describe_other_results(summary: Json) -> Iterator[str]:
    if "rate" in summary:
        rate = format_interval(*get_estimate(summary, "rate"))
        yield f"Total rate: {rate} {summary['rate_unit']}."
    if summary["unassigned"]:
        yield f"Objects in no cluster: {summary['unassigned']:,}."
    probabilities = summary["count_probabilities"].items()
    if counts := [f"{count} ({p:.0%})" for count, p in probabilities if (p or 0) >= 0.005]:
        yield f"Probability of each cluster count: {', '.join(counts)}."
    for name, p_value in summary.get("p_values", {}).items():
        yield f"Test {name!r}: {'failed' if p_value is None else format_p_statement(p_value)}."


def _tabulate_clusters(summary: Json) -> pd.DataFrame:
    names, inverses = zip(*map(parse_log_coordinate, summary["coordinates"]), strict=True)
    has_overdensity = any(cluster["kind"] == "clump" for cluster in summary["clusters"])
    rows = []
    for number, cluster in enumerate(summary["clusters"], start=1):
        row = {"cluster": str(number)} | ({"kind": cluster["kind"]} if has_overdensity else {})
        row["members"] = f"{cluster['members']:,}"
        for key in filter(cluster.__contains__, ("fraction", "detected_fraction")):
            row[key.replace("_", " ")] = format_percent_interval(*get_estimate(cluster, key))
        if "rate" in cluster:
            row["rate"] = format_interval(*get_estimate(cluster, "rate"))
        pairs = zip(inverses, cluster["centre"], strict=True)
        centre = [format_number(None if x is None else invert(x)) for invert, x in pairs]
        rows.append(row | {f"centre ({', '.join(names)})": ", ".join(centre)})
    return pd.DataFrame(rows)


def add_evidence(document: Document, evidence: Json, coordinates: list[str], level: float) -> None:
    """Add the section on the tests, the valleys, the components and BIC."""
    brackets = f"Brackets give {100 * level:g}% bootstrap intervals."
    max_rows = max(MAX_TERMINAL_ROWS // len(coordinates), 2) * len(coordinates)
    document.add_heading("Evidence")
    tests = [name for name in evidence if name.endswith("p_value") or name == "ashman_d"]
    document.add_table(
        "tests",
        _tabulate_tests(evidence),
        "Tests of the null hypothesis that the objects are one population.",
        numbers=pd.DataFrame({"test": tests, "value": [evidence[name] for name in tests]}),
    )
    if valleys := get_displayed_valleys(evidence):
        document.add_table(
            "valleys",
            table := _tabulate_valleys(evidence, coordinates),
            "Valleys: the density minimum on the line between two modes, and its depth below the "
            f"lower mode. {brackets}",
            numbers=tabulate_records(valleys, "valley", coordinates),
            abridged=table.head(max_rows),
        )
    document.add_table(
        "components",
        table := _tabulate_components(evidence, coordinates),
        f"Gaussian components, which need not be populations. {brackets}",
        numbers=tabulate_records(evidence["components"], "component", coordinates),
        abridged=table.head(max_rows),
    )
    document.add_paragraph(_format_bic(evidence))
    bic = pd.DataFrame(evidence["delta_bic"].items(), columns=["Gaussians", "BIC above the lowest"])
    caption = "The Bayesian information criterion of every Gaussian mixture that was fitted."
    document.add_table("bic", bic.round(1), caption, numbers=bic, collapsed=True)
    document.add_paragraph(evidence["conclusion"], "strong")


def _tabulate_tests(evidence: Json) -> pd.DataFrame:
    labels = {
        "gap_p_value": "the most significant valley",
        "clump_p_value": "an overdensity on a background",
        "mixture_p_value": "two overlapping components",
        "dip_p_value": "Hartigan's dip",
    }
    rows = [
        (label, format_p_statement(evidence[key]))
        for key, label in labels.items()
        if evidence.get(key) is not None
    ]
    if evidence.get("ashman_d") is not None:
        rows.append(("Ashman's D of two Gaussians", f"D = {evidence['ashman_d']:.2f}"))
    return pd.DataFrame(rows, columns=["test", "result"])


def _tabulate_valleys(evidence: Json, coordinates: list[str]) -> pd.DataFrame:
    rows = []
    for number, valley in enumerate(get_displayed_valleys(evidence), start=1):
        common = {
            "no.": str(number) if evidence["valleys"] else "not significant",
            "p": format_p_value(valley["p_value"]),
            "depth": "{:.0%} [{:.0%}, {:.0%}]".format(*get_estimate(valley, "depth")),
        }
        for name, position in format_valley_position(coordinates, valley).items():
            rows.append(common | {"in": name, "position": position})
            common = dict.fromkeys(common, "")
    return pd.DataFrame(rows)


def _tabulate_components(evidence: Json, coordinates: list[str]) -> pd.DataFrame:
    rows = []
    for number, component in enumerate(evidence["components"], start=1):
        fraction = format_percent_interval(*get_estimate(component, "fraction"))
        common = {"no.": str(number), "fraction": fraction}
        for axis, name in enumerate(coordinates):
            mean, sigma = (get_estimate(component, key, axis) for key in ("mean", "sigma"))
            moments = {"mean": format_interval(*mean), "sigma": format_interval(*sigma)}
            rows.append(common | {"in": name} | moments)
            common = dict.fromkeys(common, "")
    return pd.DataFrame(rows)


def _format_bic(evidence: Json) -> str:
    """List BIC for one Gaussian, and for the component counts nearest to the best."""
    bic = {int(count): value for count, value in evidence["delta_bic"].items() if value is not None}
    counts = sorted(bic, key=lambda count: count > 1 and abs(count - evidence["n_components"]))
    values = [f"{bic[count]:.1f} for {count}" for count in sorted(counts[:MAX_LISTED_BIC_VALUES])]
    return f"BIC above its minimum, by the number of Gaussians: {', '.join(values)}."


def tabulate_records(records: list[Any], noun: str, coordinates: list[str]) -> pd.DataFrame:
    """Tabulate JSON records, numbered in column `noun`. A list gives a column per coordinate."""
    rows = []
    for number, record in enumerate(records, start=1):
        row: dict[str, Any] = {noun: number}
        for name, value in record.items():
            if not isinstance(value, list | dict):
                row[name] = value
            elif isinstance(value, list) and value and not isinstance(value[0], list | dict):
                row |= {f"{name} {axis}": v for axis, v in zip(coordinates, value, strict=True)}
        rows.append(row)
    return pd.DataFrame(rows)


def describe_evidence_methods(evidence: Json) -> list[str]:
    """Describe how the evidence was computed and what it shows, for a methods paragraph."""
    sentences = [
        "We searched for density minima between modes, and for compact overdensities on a "
        "background. The null hypothesis is a single population that may be skewed or curved. The "
        "p-values are corrected for the search, and we call a result significant at "
        f"p ≤ {evidence['significance']}.",
        "We described the objects by Gaussian mixtures, compared by BIC (Schwarz 1978), and tested "
        "two Gaussians against one skewed or heavy-tailed population by a bootstrap likelihood "
        "ratio.",
    ]
    if "dip_p_value" in evidence:
        sentences.append(
            "We also give the dip test (Hartigan & Hartigan 1985), and the distance D between the "
            "best two Gaussians (Ashman et al. 1994)."
        )
    return [*sentences, evidence["conclusion"]]


def describe_methods(summary: Json) -> str:
    """Describe a fit in a paragraph for a paper's methods section."""
    sentences = [
        f"We fitted {format_count(summary['size'], 'object')} in "
        f"({', '.join(summary['coordinates'])}) with popstudy {popstudy.__version__} (seed "
        f"{summary['seed']}), by the method "
        f"{format_method(summary['method'], summary['options'], cite=True)}."
    ]
    if not has_only_parameters(summary):
        sentences.append(
            f"It finds {format_count(summary['n_clusters'], 'cluster')}, and we quote fractions of "
            f"the {summary['population']}."
        )
    sentences.append(f"We quote central {100 * summary['level']:g}% intervals.")
    if evidence := summary.get("evidence"):
        sentences += describe_evidence_methods(evidence)
    return " ".join(sentences)


def define_terms(summary: Json) -> dict[str, str]:
    """Return the glossary entries that a fit's report needs."""
    terms = {} if has_only_parameters(summary) else _CLUSTER_TERMS
    interval = f"A central interval of probability {summary['level']:g}."
    return {"Brackets": interval} | terms | (EVIDENCE_TERMS if summary.get("evidence") else {})
