"""One cluster's scores over a series of reruns or mocks, and the series' stopping rules."""

from dataclasses import dataclass
from math import isnan, nan
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import bdtr, bdtrc

from popstudy.popsim.arrays import Bools, Floats
from popstudy.studies.presentation.formatting import format_with_error
from popstudy.validation.scoring.monte_carlo import adjust_mcse, estimate_mean, estimate_proportion

STABLE_JACCARD = 0.75  # Hennig 2007
MARGIN_MCSE = 2  # Monte Carlo errors by which a mean must differ from STABLE_JACCARD
MIN_RERUNS = 5  # for a series to count against a cluster
MAX_COVERAGE_SHORTFALL = 0.2
DROP_FRACTIONS = {"new_starts": 0.0, "drop_3": 0.03, "drop_10": 0.1, "drop_30": 0.3}
PERTURBATION_LABELS = {
    "new_starts": "new starts",
    "drop_3": "3% dropped",
    "drop_10": "10% dropped",
    "drop_30": "30% dropped",
    "errors": "errors redrawn",
}


class MonteCarloMean(NamedTuple):
    """A mean over replicates, and its Monte Carlo standard error."""

    value: float
    mcse: float

    @classmethod
    def from_values(cls, values: Floats | Bools) -> Self:
        """Estimate the mean of the values that are not NaN, or the proportion that are true."""
        with np.errstate(invalid="ignore"):  # every fit may have failed
            if values.dtype == bool:
                mean = estimate_proportion(values.astype(bool), np.ones(len(values), dtype=bool))
            else:
                mean = estimate_mean(values.astype(float))
        return cls(float(mean.value), float(mean.mcse))

    def __str__(self) -> str:
        if isnan(self.value):
            return ""
        return format_with_error(*self) if self.mcse >= 0.005 else f"{self.value:.2f}"


@dataclass(frozen=True, kw_only=True)
class Stability:
    """One cluster's scores under one kind of perturbation.

    Attributes
    ----------
    value, mcse
        Its mean Jaccard index with its match in a rerun, and the Monte Carlo error of that mean.
    reruns
        The number of reruns that gave a usable fit.
    survived
        The number in which its index was at least 0.75, and it was not merged with another cluster.
    split_jaccard
        Its mean index in the reruns that found no fewer clusters, if those are the majority.
    """

    value: float
    mcse: float
    reruns: int
    survived: int
    split_jaccard: MonteCarloMean

    @classmethod
    def from_reruns(cls, jaccard: Floats, merged: Bools, is_split: Bools) -> Self:
        """Summarise arrays with one value per rerun. A failed rerun's Jaccard index is NaN."""
        usable, mean = np.isfinite(jaccard), MonteCarloMean.from_values(jaccard)
        mostly_split = (is_split & usable).sum() > usable.sum() / 2
        split_jaccard = np.where(is_split & mostly_split, jaccard, nan)
        return cls(
            value=mean.value,
            mcse=mean.mcse,
            reruns=int(usable.sum()),
            survived=int(((jaccard >= STABLE_JACCARD) & ~merged).sum()),
            split_jaccard=MonteCarloMean.from_values(split_jaccard),
        )

    @property
    def jaccard(self) -> MonteCarloMean:
        """The mean Jaccard index and its error."""
        return MonteCarloMean(self.value, self.mcse)

    @property
    def survival_rate(self) -> float:
        """The fraction of reruns that the cluster survived, or 0 if all failed."""
        return self.survived / max(self.reruns, 1)

    @property
    def is_stable(self) -> bool:
        """Whether its index is significantly above the threshold, and it survives most reruns."""
        return self.value - MARGIN_MCSE * self.mcse >= STABLE_JACCARD and self.survival_rate > 0.5

    @property
    def is_unstable(self) -> bool:
        """Whether its index is significantly below the threshold."""
        return self._is_low(self.jaccard)

    @property
    def has_unstable_boundary(self) -> bool:
        """Whether reruns still split the objects, but at a significantly different boundary."""
        return self._is_low(self.split_jaccard)

    @property
    def is_conclusive(self) -> bool:
        """Whether more reruns are unlikely to change `is_stable` and `is_unstable`."""
        if isnan(self.mcse):
            return True
        uncertainty = MARGIN_MCSE * adjust_mcse(np.array(self.mcse), np.array(self.reruns))
        minority_count = min(self.survived, self.reruns - self.survived)
        has_clear_majority = bdtr(minority_count, self.reruns, 0.5) < 0.025
        margin = self.value - STABLE_JACCARD
        return bool(margin < -uncertainty or (margin > uncertainty and has_clear_majority))

    def to_json(self) -> dict[str, Any]:
        """Return the values that `--json` prints."""
        return {name: getattr(self, name) for name in ("value", "mcse", "reruns", "survived")}

    def _is_low(self, mean: MonteCarloMean) -> bool:
        return self.reruns >= MIN_RERUNS and mean.value + MARGIN_MCSE * mean.mcse < STABLE_JACCARD


@dataclass(frozen=True, kw_only=True)
class Coverage:
    """The number of mocks in which the interval at `level` contained a cluster's true fraction."""

    hits: int
    mock_count: int
    level: float
    test_count: int  # the number of clusters, for the Bonferroni correction

    @property
    def is_poor(self) -> bool:
        """Whether the coverage is significantly below `level`."""
        return bool(bdtr(self.hits, self.mock_count, self.level) < 0.01 / self.test_count)

    @property
    def is_conclusive(self) -> bool:
        """Whether it is poor, or significantly above `level` - `MAX_COVERAGE_SHORTFALL`."""
        min_coverage = self.level - MAX_COVERAGE_SHORTFALL
        return self.is_poor or bool(bdtrc(self.hits - 1, self.mock_count, min_coverage) < 0.05)

    def to_json(self) -> dict[str, Any]:
        """Return the values that `--json` prints."""
        mean = MonteCarloMean.from_values(np.arange(self.mock_count) < self.hits)
        return mean._asdict() | {"poor": self.is_poor}
