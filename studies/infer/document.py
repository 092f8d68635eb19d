"""The tables and descriptions in the document of an inference."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from popstudy.studies.infer.held_out import HeldOut
from popstudy.studies.infer.predictive_check import SIGNIFICANCE
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.formatting import format_with_error

type NestedValues = Mapping[str, Mapping[str, float]]

MAX_DISCREPANCIES = 5

TERMS = {
    "Fit p-value": "The posterior-predictive p-value: the fraction of posterior catalogues "
    f"that are as extreme as the real one. At {SIGNIFICANCE} or below, the model is rejected.",
    "Held-out simulation": "One that was excluded from training, to test the posterior.",
    "Summary": "A statistic of an entire catalogue, such as the mean of a coordinate.",
}


def add_discrepancy_table(document: Document, discrepancies: pd.DataFrame) -> None:
    """Add the summaries that differ most from those of the posterior's catalogues."""
    rows = []
    # A variance would duplicate its standard deviation.
    distinct = discrepancies[~discrepancies["summary"].str.startswith("variance of ")]
    for row in distinct.head(MAX_DISCREPANCIES).itertuples():
        real, interval = _format_estimate(row.real, row.low, row.high)
        rows.append({"summary": row.summary, "real": real, "90% of simulated": interval})
    caption = "The summaries in which the real catalogue differs most from the model's."
    document.add_table("misfit", pd.DataFrame(rows), caption, numbers=discrepancies)


def add_choice_table(document: Document, choices: NestedValues) -> None:
    """Add the probability of each option of each choice."""
    numbers = pd.DataFrame(
        {"choice": name, "option": option, "probability": probability}
        for name, options in choices.items()
        for option, probability in sorted(options.items(), key=lambda item: -item[1])
    )
    # A few thousand simulations cannot resolve a probability nearer to 0 or 1 than this.
    texts = [
        "<0.001" if p < 0.001 else ">0.999" if p > 0.999 else f"{p:.3f}"
        for p in numbers["probability"]
    ]
    caption = "The posterior probability of each option."
    document.add_table("choices", numbers.assign(probability=texts), caption, numbers=numbers)


def add_parameter_table(document: Document, values: NestedValues, level: float, fits: bool) -> None:
    """Add each parameter's median and, only if the model `fits`, its interval."""
    numbers = pd.DataFrame({"parameter": name, **row} for name, row in values.items())
    medians, intervals = zip(*(_format_estimate(**row) for row in values.values()), strict=True)
    names = numbers[["parameter"]]
    if fits:
        table = names.assign(median=medians, **{f"{100 * level:g}% interval": intervals})
        document.add_table("parameters", table, "The posterior of each parameter.", numbers=numbers)
    else:
        caption = "The values at which the model comes closest. They are not measurements."
        numbers = names.assign(closest=numbers["median"])
        document.add_table("closest", names.assign(closest=medians), caption, numbers=numbers)


def add_held_out_tables(document: Document, held_out: HeldOut, level: float) -> None:
    """Add the held-out scores of the parameters, and of the choices."""
    if parameters := held_out.dataset["parameter_name"].values.tolist():
        headings = {"coverage": f"coverage of {100 * level:g}%", "rmse": "RMS error"}
        _add_scores(document, "held-out", held_out, "parameter", parameters, headings)
    if held_out.choices:
        headings = {"accuracy": "accuracy", "confidence": "mean top probability"}
        _add_scores(document, "held-out-choices", held_out, "choice", held_out.choices, headings)


def _add_scores(
    document: Document,
    name: str,
    held_out: HeldOut,
    kind: str,
    targets: Collection[str],
    headings: Mapping[str, str],
) -> None:
    numbers = held_out.scores[held_out.scores["target"].isin(list(targets))]
    scores = numbers.set_index(["target", "measure"])
    table = pd.DataFrame(
        {kind: target}
        | {
            heading: format_with_error(*scores.loc[target, key])
            for key, heading in headings.items()
        }
        | {"calibration p-value": f"{scores['value'][target, 'calibration_p_value']:.2g}"}
        for target in targets
    )
    caption = f"The {kind}s of {len(held_out):,} held-out simulations, ± Monte Carlo errors."
    document.add_table(name, table, caption, numbers=numbers)


def _format_estimate(median: float, low: float, high: float) -> tuple[str, str]:
    """Format a value and "low to high", to the digit that resolves the interval's width."""
    texts = [format_with_error(x, (high - low) / 4).partition(" ±")[0] for x in (median, low, high)]
    return texts[0], " to ".join(texts[1:])


def describe_prior(prior: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Describe each entry of the table `[prior]`, after its name."""
    lines = []
    for name, entry in prior.items():
        if isinstance(entry, Mapping):
            lines.append((name, f"is one of {len(entry['values']):,} listed values"))
        elif isinstance(entry, str):
            lines.append((name, f"~ {entry}"))
        else:
            lines.append((name, f"is one of {', '.join(map(str, entry))}, all equally probable"))
    return lines
