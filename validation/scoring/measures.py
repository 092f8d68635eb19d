"""The measures and columns of scores.csv, and what tables, figures and checks need of them."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from popstudy.popsim.exceptions import make_unknown_name_error

DIFFERENCE_INFIX = "_minus_"  # recovery_minus_kmeans: a paired difference from the method kmeans
TEST_SIZE = 0.05  # the significance level of `rejection_rate`
VALUE_COLUMNS = ["value", "mcse", "n", "mc_low", "mc_high"]
COLUMNS = ["method", "target", "measure", *VALUE_COLUMNS]  # after those of the factors


@dataclass(frozen=True)
class Factor:
    """A swept option. Its dimension and column have its name, unless that name is reserved."""

    option: str

    @classmethod
    def from_name(cls, name: str) -> Factor:
        """Return the factor whose option, dimension or column is `name`."""
        renamed = [cls(option) for option in ("drop", *COLUMNS)]
        return next((factor for factor in renamed if factor.column == name), cls(name))

    @property
    def dimension(self) -> str:
        """Its name in results.nc, where `drop` would be a keyword of xarray's `sel`."""
        return "drop_fraction" if self.option == "drop" else self.option

    @property
    def column(self) -> str:
        """Its name in scores.csv, where `n`, for example, is the number of trials."""
        return get_factor_column(self.dimension)


def get_factor_column(name: str) -> str:
    """Return the column of scores.csv for a dimension of results.nc, or a user's column."""
    return f"{name}_factor" if name in COLUMNS else name


@dataclass(frozen=True)
class Measure:
    """The properties of a performance measure."""

    title: str  # in tables and figures
    # What it is computed for, in each cell and method. An estimand is a fraction or a parameter.
    target_kind: Literal["class", "estimand", "test"] | None = None
    is_proportion: bool = False  # of trials, so that exact binomial methods apply
    is_p_value: bool = False  # of a test over the trials, with no Monte Carlo error
    is_optional: bool = False  # only some methods report what it needs
    is_discrete: bool = False  # most trials may have one value, and a rare one differ by a unit
    best: Literal["high", "low", "zero", "level"] | None = None  # a perfect method's value
    is_forecastable: bool = False  # more data can raise it towards 1


_AGREEMENT = partial(Measure, best="high", is_forecastable=True)
_ESTIMAND = partial(Measure, target_kind="estimand")
_COVERAGE = partial(_ESTIMAND, is_proportion=True, is_optional=True, best="level")
_REJECTION = partial(
    Measure, target_kind="test", is_proportion=True, is_optional=True, is_forecastable=True
)

MEASURES = {
    "recovery": _AGREEMENT("recovery", is_proportion=True),
    "failure_rate": Measure("failure rate", is_proportion=True, best="low"),
    "correct_count": _AGREEMENT("correct count", is_proportion=True),
    "n_clusters": Measure("number of clusters", is_discrete=True),
    "stability_ari": _AGREEMENT("stability (ARI)", is_discrete=True),
    "stability_jaccard": _AGREEMENT("stability (Jaccard)", is_discrete=True),
    "stability_count": _AGREEMENT("stability (count)", is_proportion=True),
    "stability_shift": Measure("centre displacement", best="low"),
    "jaccard": _AGREEMENT("class Jaccard index", target_kind="class", is_discrete=True),
    "coverage": _COVERAGE("coverage", is_forecastable=True),
    "coverage_given_recovery": _COVERAGE("coverage if recovered", target_kind="class"),
    "coverage_given_estimate": _COVERAGE("coverage if estimated"),
    "bias_eliminated_coverage": _COVERAGE("bias-eliminated coverage"),
    "calibration_p_value": _ESTIMAND("calibration p-value", is_p_value=True, is_optional=True),
    "power": _COVERAGE("power", best=None, is_forecastable=True),
    "rejection_rate": _REJECTION("rejection rate"),
    "interval_width": _ESTIMAND("interval width", is_optional=True, best="low"),
    "bias": _ESTIMAND("bias", best="zero"),
    "relative_bias": _ESTIMAND("relative bias", best="zero"),
    "empirical_se": _ESTIMAND("empirical SE", best="low"),
    "model_se": _ESTIMAND("model SE", is_optional=True),
    "model_se_error_pct": _ESTIMAND("error in model SE (%)", is_optional=True, best="zero"),
    "mse": _ESTIMAND("mean squared error", best="low"),
    "rmse": _ESTIMAND("RMS error", best="low"),
    "precision_gain_pct": _ESTIMAND("precision gain (%)", best="high"),
    "nsim": _ESTIMAND("number of estimates"),
    "mean": _ESTIMAND("mean estimate"),
    "median": _ESTIMAND("median estimate"),
    "mean_variance": _ESTIMAND("mean variance", is_optional=True),
    "median_variance": _ESTIMAND("median variance", is_optional=True),
}

# Measures whose names end in a number, or in a name that the source or the method chose.
_NUMBERED = {
    "count_is_K": (
        r"count_is_(0|[1-9]\d*)",
        Measure("proportion with {} clusters", is_proportion=True, is_forecastable=True),
    ),
    "coverage_at_PERCENT": (r"coverage_at_([1-9]\d?)", _COVERAGE("coverage at {}%", best=None)),
    "rejection_rate_at_PERCENT": (
        r"rejection_rate_at_([1-9]\d?(?:\.\d+)?|0\.\d*[1-9])",
        _REJECTION("rejection rate at {}%"),
    ),
    "stability_jaccard_K": (
        r"stability_jaccard_([1-9]\d*)",
        Measure("Jaccard of cluster {}", is_discrete=True),
    ),
}
FAMILIES = _NUMBERED | {
    "diagnostic_NAME": (r"diagnostic_(.*)", Measure("{}", is_optional=True)),
    "catalogue_NAME": (r"catalogue_(.*)", Measure("{}")),
}


def split_difference(name: str) -> tuple[str, str | None]:
    """Return a measure's base name, and the method that it is a difference from, if any."""
    base_name, _, reference = name.partition(DIFFERENCE_INFIX)
    if reference and (
        base_name in MEASURES or any(re.fullmatch(p, base_name) for p, _ in _NUMBERED.values())
    ):
        return base_name, reference
    return name, None


def get_measure(name: str) -> Measure:
    """Return the properties of the measure `name`, or raise `InputError`."""
    base_name, reference = split_difference(name)
    if reference is not None:
        base = get_measure(base_name)
        title, is_discrete = (
            f"{base.title} minus {reference}'s",
            base.is_discrete or base.is_proportion,
        )
        return replace(
            base,
            title=title,
            is_proportion=False,
            is_discrete=is_discrete,
            best=None,
            is_forecastable=False,
        )
    if name in MEASURES:
        return MEASURES[name]
    for pattern, measure in FAMILIES.values():
        if match := re.fullmatch(pattern, name):
            return replace(measure, title=measure.title.format(match[1]))
    raise make_unknown_name_error(
        "measure", name, [*MEASURES, *FAMILIES, f"MEASURE{DIFFERENCE_INFIX}METHOD"]
    )


def parse_rejection_threshold(name: str) -> float | None:
    """Return a rejection rate's significance level, or None for any other measure."""
    if name == "rejection_rate":
        return TEST_SIZE
    match = re.fullmatch(_NUMBERED["rejection_rate_at_PERCENT"][0], name)
    return float(match[1]) / 100 if match else None
