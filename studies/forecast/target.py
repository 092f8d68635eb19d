"""Parse a forecast's target, such as `recovery=0.9`, and evaluate it on a study's trials."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from math import inf, nan

import xarray as xr

from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.checks.evaluation import MEASURE_REQUIREMENTS
from popstudy.studies.forecast.curve_fit import CurvePoint, Goal
from popstudy.validation.checks import select_names
from popstudy.validation.scoring.measures import MEASURES, get_measure
from popstudy.validation.scoring.scores import score_trials
from popstudy.validation.scoring.trials import Trials

_SYNTAX = re.compile(r"\s*([\w.]+)\s*(?:\[(.+)\])?\s*([<>]?)=(.+)")  # measure[estimand]>=value
_DECREASING = [name for name, measure in MEASURES.items() if measure.best == "low"]
_INCREASING = [name for name, measure in MEASURES.items() if measure.is_forecastable]


@dataclass(frozen=True, kw_only=True)
class Target:
    """A measure, and the goal that it must meet."""

    measure: str
    goal: Goal
    estimand: str | None = None  # a class, parameter or test; if None, all must meet the goal

    @classmethod
    def parse(cls, target: str | Mapping[str, float]) -> Target:
        """Parse MEASURE=VALUE or MEASURE[NAME]=VALUE."""
        if isinstance(target, Mapping):
            target = ", ".join(f"{name}={value}" for name, value in target.items())
        try:
            name, estimand, sign, text = _SYNTAX.fullmatch(target).groups()  # type: ignore[union-attr]
            value = float(text)
        except AttributeError, TypeError, ValueError:
            raise InputError(
                f"target = {target!r} must be one MEASURE=VALUE, such as recovery=0.9 or "
                "interval_width[NS-NS]=0.1."
            ) from None
        measure = get_measure(name)
        is_minimum = measure.is_forecastable
        if not is_minimum and name not in _DECREASING:
            allowed = [*_INCREASING, "count_is_K", "rejection_rate_at_PERCENT", *_DECREASING]
            raise make_unknown_name_error("measure to forecast", name, allowed)
        if sign not in ("", ">" if is_minimum else "<"):
            direction = "rises" if is_minimum else "falls"
            raise InputError(f"{name} improves as it {direction}. Write {name}={value:g}.")
        is_bounded = is_minimum or measure.is_proportion
        if not 0 < value < (1 if is_bounded else inf):
            bounds = "between 0 and 1" if is_bounded else "above 0"
            raise InputError(f"No finite study can show {name}={value:g}. Give a value {bounds}.")
        if estimand and measure.target_kind is None:
            raise InputError(
                f"{name} is not measured for each class or parameter. Remove [{estimand}]."
            )
        goal = Goal(value=value, is_minimum=is_minimum, is_proportion=measure.is_proportion)
        return cls(measure=name, goal=goal, estimand=estimand)

    def __str__(self) -> str:
        subject = f"{self.measure} of {self.estimand}" if self.estimand else self.measure
        return f"{subject} {'≥' if self.goal.is_minimum else '≤'} {self.goal.value:g}"

    def evaluate(self, dataset: xr.Dataset, size: int) -> CurvePoint:
        """Score the measure, for its worst estimand, in a study of one cell and one method."""
        count, trials, measure = (
            dataset.sizes["replicate"],
            Trials(dataset),
            get_measure(self.measure),
        )
        scores = score_trials(dataset, measures=[self.measure])
        if scores.empty and trials.ok.any():
            raise InputError(f"This study does not measure {self.measure}. {MEASURE_REQUIREMENTS}")
        if measure.target_kind is not None and trials.ok.any():
            # A class that no trial matched has no score, and must count as failing the goal.
            expected = (
                trials.mask_expected(measure).ravel() & trials.mask_targets(trials.classes).ravel()
            )
            names = list(dict.fromkeys([*compress(trials.targets, expected), *scores["target"]]))
            kind = "class" if trials.targets == trials.classes else "target"
            scores = scores.set_index("target").reindex(select_names(kind, self.estimand, names))
        # A narrow interval is meaningless if most trials gave none.
        if scores.empty or not (scores["n"] >= count / 2).all() or scores["value"].isna().any():
            return CurvePoint(size=size, value=nan, mcse=nan, trials=count)
        worst = max(scores.itertuples(), key=lambda score: self.goal.compute_shortfall(score.value))
        return CurvePoint(
            size=size, value=float(worst.value), mcse=float(worst.mcse), trials=int(worst.n)
        )
