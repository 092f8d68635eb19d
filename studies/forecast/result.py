"""The result of `forecast`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import Any

import pandas as pd

from popstudy.studies.design.spec import Study
from popstudy.studies.forecast.curve_fit import CurvePoint
from popstudy.studies.forecast.search import SampleSizeResult
from popstudy.studies.forecast.target import Target
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.exit_codes import EXIT_INCONCLUSIVE, EXIT_SUCCESS
from popstudy.studies.presentation.formatting import (
    format_cell,
    format_cell_suffix,
    format_factor_value,
    format_method_label,
    format_truncation,
    format_with_error,
)
from popstudy.studies.presentation.serialisation import to_json_value
from popstudy.studies.presentation.terminal import DocumentResult
from popstudy.studies.storage.dataset import format_failures

MAX_PLATEAU_POINTS = 4  # the largest sizes, whose values a note lists
MAX_SENTENCES, MAX_PANELS = 8, 24


@dataclass(frozen=True, kw_only=True)
class RequiredSize:
    """The size that one method needs in one cell."""

    cell: Mapping[str, Any]
    method: str
    answer: SampleSizeResult
    failures: Counter[str]
    has_fixed_count: bool = False  # whether the method's cluster count was fixed
    years_per_detection: float | None = None  # if the source reports its observing time
    notes: tuple[str, ...] = ()  # from the trials at the size nearest to the answer

    @property
    def method_label(self) -> str:
        """The method's name, flagged if its cluster count was fixed."""
        return format_method_label(self.method, self.has_fixed_count)

    @property
    def label(self) -> str:
        """The method and the cell."""
        return self.method_label + format_cell_suffix(self.cell)

    @property
    def years(self) -> float | None:
        """The observing time that yields the required size, if both are known."""
        if self.answer.size and self.years_per_detection:
            return self.answer.size * self.years_per_detection
        return None

    def to_json(self) -> dict[str, Any]:
        """Return its entry in forecast.json."""
        answer = self.answer
        curve = [
            to_json_value({"size": p.size, "value": p.value, "mcse": p.mcse, "n": p.trials})
            for p in answer.curve
        ]
        return dict(self.cell) | {
            "method": self.method,
            "size": answer.size,
            "size_low": answer.low,
            "size_high": answer.high,
            "observing_years": self.years,
            "trials": answer.trials,
            "failed_trials": self.failures.total(),
            "plateau": None if answer.size else curve[-1]["value"],
            "curve": curve,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class Forecast(DocumentResult):
    """The number of detections that meets a target, from `forecast`. It prints as a summary.

    Attributes
    ----------
    name : str
        The study's name.
    target : Target
        The measure and its goal.
    max_size : int
        The upper limit of the search.
    needs : tuple
        One for each cell and method, with its `cell`, `method`, `years` and `answer`. The answer
        has the required `size`, the bounds `low` and `high` of its 95% interval, and the `curve`.
    """

    name: str
    target: Target
    max_size: int
    needs: tuple[RequiredSize, ...]
    _study: Study = field(compare=False)

    @property
    def exit_code(self) -> int:
        """The command's exit code: 0 if every search reached the target, and otherwise 3."""
        return EXIT_SUCCESS if all(need.answer.size for need in self.needs) else EXIT_INCONCLUSIVE

    def to_json(self) -> dict[str, Any]:
        """Return the contents of forecast.json.

        Returns
        -------
        dict
            The target, and under `forecasts` an entry for each cell and method.
        """
        return {
            "measure": self.target.measure,
            "value": self.target.goal.value,
            "class": self.target.estimand,
            "max_size": self.max_size,
            "forecasts": [need.to_json() for need in self.needs],
        }

    @property
    def table(self) -> pd.DataFrame:
        """The results as text, with one row for each cell and method."""
        rows, has_years = [], any(need.years for need in self.needs)
        for need in self.needs:
            answer, row = need.answer, {k: format_factor_value(v) for k, v in need.cell.items()}
            row["method"] = need.method_label
            row["size needed"] = f"{answer.size:,}" if answer.size else "not reached"
            row["95% interval"] = f"{answer.low:,} to {answer.high:,}" if answer.size else ""
            if has_years:
                row["years observed"] = _format_years(need.years)
            rows.append(row | {"trials": f"{answer.trials:,}"})
        return pd.DataFrame(rows)

    @property
    def numbers(self) -> pd.DataFrame:
        """The rows of `table` as numbers, under the keys of forecast.json."""
        return pd.DataFrame([need.to_json() for need in self.needs]).drop(columns="curve")

    def sentence(self, need: RequiredSize) -> str:
        """State one result in words.

        Parameters
        ----------
        need : RequiredSize
            One of `needs`.

        Returns
        -------
        str
        """
        answer = need.answer
        if not answer.size:
            limit = f"{self.max_size:,} detections"
            return f"{need.label} is not shown to reach {self.target} with up to {limit}."
        years = f" That takes about {_format_years(need.years)} years of observing."
        return (
            f"{need.label} needs about {answer.size:,} detections for {self.target} "
            f"(95% interval: {answer.low:,} to {answer.high:,}).{years if need.years else ''}"
        )

    @property
    def notes(self) -> list[str]:
        """Notes on unreached targets, on failed fits, and from the methods."""
        notes = []
        for need in self.needs:
            if not need.answer.size:
                notes.append(f"{need.label}: {self._describe_plateau(need.answer)}")
            if need.failures:
                notes.append(f"{need.label}: {format_failures(need.failures)}")
        return [*notes, *dict.fromkeys(note for need in self.needs for note in need.notes)]

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        source = self._study.to_serialisable()["catalogue"]["source"]
        study = f"the study “{self.name}” (source: {source}; seed {self._study.seed})."
        title = f"Detections needed for {self.target}"
        document = Document(title, f"A forecast from {study}", f"From {study}")
        for need in self.needs[:MAX_SENTENCES]:
            document.add_paragraph(self.sentence(need), "strong")
        document.add_table(
            "forecast",
            self.table,
            f"{title}. The interval is the Monte Carlo error of the search, and assumes that the "
            "population model is correct.",
            numbers=self.numbers,
            key_count=len(self.needs[0].cell) + 1,
        )
        document.add_notes(self.notes)
        document.add_deferred(self._add_curves)
        document.add_deferred(self._add_design)
        return document

    def _add_curves(self, document: Document) -> None:
        from popstudy.studies.figures.panels import Panels
        from popstudy.studies.forecast.figures import draw_search

        needs = self.needs[:MAX_PANELS]
        panels = Panels.create_grid(len(needs), height=2.8 if len(needs) < 3 else 2.3)
        for need, ax in zip(needs, panels.axes, strict=True):
            draw_search(ax, need.answer, self.target)
            panels.set_title(ax, need.method_label, format_cell(need.cell))
        caption = (
            "Each simulated size, with its 95% Monte Carlo interval. Larger points have more "
            "trials. The dashed line is the target. If it is reached, the orange curve is the fit, "
            "and the grey band is the 95% interval of the required size."
        ) + format_truncation(MAX_PANELS, self.needs, "search result")
        document.add_heading("The search")
        document.add_figure("forecast", panels.finish(), caption)

    def _add_design(self, document: Document) -> None:
        from popstudy.studies.report import design

        settings = self._study.to_serialisable()
        catalogue = {name: value for name, value in settings["catalogue"].items() if name != "size"}
        sentences = [
            *design.describe_simulation({**settings, "catalogue": catalogue}),
            f"We searched for the smallest catalogue that gives {self.target}, in "
            f"{sum(need.answer.trials for need in self.needs):,} trials at adaptively chosen "
            "sizes. We fitted a floor plus a decay to the shortfall from a perfect score, and "
            "quote the size at which that curve meets the target, with a 95% profile-likelihood "
            "interval. The measure and its Monte Carlo error follow Morris et al. (2019).",
        ]
        inputs = {
            "Catalogues": design.format_plugin(catalogue, "source"),
            "Prior": design.describe_priors(settings),
            "Methods": [design.format_plugin(table, "name") for table in settings["method"]],
            "Target": f"{self.target}, searched up to a size of {self.max_size:,}",
        }
        document.add_appendix(methods=" ".join(sentences), inputs=inputs, seed=self._study.seed)
        document.add_code(design.format_study(settings, self._study.text))

    def _describe_plateau(self, answer: SampleSizeResult) -> str:
        points = [point for point in answer.curve if isfinite(point.value)]
        if not points:
            return f"too few fits gave {self.target.measure} at every size up to {self.max_size:,}."
        best = min(points, key=lambda point: self.target.goal.compute_shortfall(point.value))
        points = sorted({best, *points[-MAX_PLATEAU_POINTS:]}, key=lambda point: point.size)
        values = ", ".join(f"{self._format_point(point)} at {point.size:,}" for point in points)
        return (
            f"no size up to {self.max_size:,} is shown to reach {self.target}. It is {values}. "
            "If it is still improving, raise --max-size; if it is close, raise --replicates."
        )

    def _format_point(self, point: CurvePoint) -> str:
        if self.target.goal.is_proportion and point.value in (0, 1):
            return f"{point.value * point.trials:.0f} of {point.trials}"
        return format_with_error(point.value, point.mcse)

    def __repr__(self) -> str:
        sizes = ", ".join(str(need.answer.size) for need in self.needs)
        return f"<Forecast for {self.target}: {sizes}>"


def _format_years(years: float | None) -> str:
    return f"{float(f'{years:.2g}'):,g}" if years else ""
