"""Classify an audited cluster, and explain the verdict.

"Separate population" requires a significant gap, and "artefact" requires evidence against the
cluster. A cluster with neither is a stable part of one population's shape, or undecided.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from popstudy.studies.audit.detection_limit import MAX_SEPARATION_SIGMAS, POWER, DetectionLimit
from popstudy.studies.audit.separation import SIGNIFICANCE, ClusterSeparation
from popstudy.studies.audit.stability import (
    PERTURBATION_LABELS,
    STABLE_JACCARD,
    Coverage,
    MonteCarloMean,
    Stability,
)
from popstudy.studies.presentation.formatting import format_p_statement
from popstudy.studies.presentation.serialisation import to_json_value

# On each side of a split: for reruns to decide a verdict, and for a 30% drop to count against it.
MIN_MEMBERS, MIN_MEMBERS_FOR_30_PERCENT_DROP = 10, 100


class ClusterVerdict(StrEnum):
    """The audit's classification of a cluster."""

    SEPARATE = "separate population"
    SHAPE = "stable part of one population's shape"
    ARTEFACT = "artefact"
    NO_GAP = "no gap found"  # it is the only cluster
    UNDECIDED = "undecided"


@dataclass(frozen=True, kw_only=True)
class ClusterAuditResult:
    """The measurements of one cluster, and its verdict.

    Attributes
    ----------
    separation
        The gap test's assessment.
    reproduced
        Whether the method that was rerun gives this cluster on the full catalogue.
    stability
        Its scores in reruns, by perturbation.
    recovery, coverage
        How often the method found it in mocks, and how often the interval contained its fraction.
    limits
        The gap test's detection limits: for groups within the cluster if it is an entire
        population, and otherwise between it and the remainder of its population.
    """

    name: str
    members: int
    fraction: float
    interval: tuple[float, float] | None
    separation: ClusterSeparation
    reproduced: bool
    stability: Mapping[str, Stability]
    recovery: MonteCarloMean
    coverage: Coverage | None
    limits: tuple[DetectionLimit, ...]

    @property
    def p_value(self) -> float:
        """The p-value of the gap between the cluster and the other objects."""
        return self.separation.p_value

    @property
    def least_stable_perturbation(self) -> str:
        """The perturbation with the lowest survival rate. One with no usable fit ranks lowest."""
        keys = {
            k: (s.survival_rate, s.value if s.reruns else -1) for k, s in self.stability.items()
        }
        return min(keys, key=keys.__getitem__)

    @property
    def min_jaccard(self) -> MonteCarloMean:
        """The lowest mean Jaccard index of any perturbation; NaN if one had no usable fit."""
        return min(self.stability.values(), key=lambda s: s.value if s.reruns else -1).jaccard

    @property
    def jaccard(self) -> float:
        """The value of `min_jaccard`."""
        return self.min_jaccard.value

    @property
    def verdict(self) -> ClusterVerdict:
        """The classification."""
        return self._classify()[0]

    @property
    def explanation(self) -> str:
        """The reasons for the verdict, and the gap test's sensitivity."""
        verdict, reason = self._classify()
        if not self.limits or (self.separation.cuts_valley and verdict != ClusterVerdict.SEPARATE):
            return reason
        return f"{reason} {self._describe_limits()}"

    def _classify(self) -> tuple[ClusterVerdict, str]:
        separation = self.separation
        if separation.p_value <= SIGNIFICANCE:
            return ClusterVerdict.SEPARATE, self._describe_separation()
        if separation.cuts_valley:
            splits = "" if separation.is_only_cluster else ", and its boundary splits a population"
            reason = f"It has many members on each side of a significant gap{splits}."
            return ClusterVerdict.ARTEFACT, reason
        if separation.is_only_cluster:
            return ClusterVerdict.NO_GAP, "The absence of a gap does not imply a common origin."
        gap = f"No gap was found between it and the others ({format_p_statement(self.p_value)})."
        if separation.spans_valley:
            gap += " It contains a significant density minimum."
        if coordinates := " and ".join(separation.tied_coordinates):
            gap += f" Most of its members have the same value of {coordinates}"
            if separation.is_point_mass:
                return ClusterVerdict.ARTEFACT, f"{gap}, so it consists of tied values."
            return ClusterVerdict.UNDECIDED, f"{gap}, so ties alone may explain it."
        if separation.component_p_value is not None:
            gap += (
                " It matches one of the overlapping components, which fit better than one skewed "
                f"or heavy-tailed population ({format_p_statement(separation.component_p_value)})."
            )
        verdict, reason = self._classify_by_stability()
        return verdict, f"{gap} {reason}"

    def _describe_separation(self) -> str:
        reason = {
            "clump": "It is a compact overdensity on a smooth background",
            "background": "It is the smooth background of a compact overdensity",
        }.get(self.separation.kind or "", "A significant gap separates it from the other objects")
        reason += f" ({format_p_statement(self.p_value)})."
        perturbation = self.least_stable_perturbation
        if self.reproduced and self.stability[perturbation].survival_rate < 0.75:
            reason += f" The method finds it unreliably: {self._describe_reruns(perturbation)}."
        return reason

    def _classify_by_stability(self) -> tuple[ClusterVerdict, str]:
        undecided, perturbation = ClusterVerdict.UNDECIDED, self.least_stable_perturbation
        if not self.reproduced:
            return undecided, (
                "The method that was rerun does not reproduce this cluster, so its reruns are "
                "uninformative. Give the method that made the labels as --method."
            )
        if not self.stability[perturbation].reruns:
            return undecided, f"Every rerun with {PERTURBATION_LABELS[perturbation]} failed."
        min_count = min(self.separation.member_count, self.separation.nonmember_count)
        if min_count < MIN_MEMBERS:
            return undecided, "One side of the split has too few objects for a test of stability."
        refuting = self._find_refuting_perturbation(min_count)
        if refuting and self.separation.component_p_value is None:
            return ClusterVerdict.ARTEFACT, f"It is unstable: {self._describe_reruns(refuting)}."
        reruns, scores = self._describe_reruns(perturbation), self.stability.values()
        if all(score.is_stable for score in scores):
            reason = f"It is stable: at worst, {reruns}."
            if self.limits and self.limits[0].sigmas is None:
                return undecided, reason
            reason += " The absence of a gap does not imply a common origin."
            return ClusterVerdict.SHAPE, reason
        if any(score.is_unstable or score.survival_rate < 0.5 for score in scores):
            return undecided, (
                f"Reruns often miss it: {reruns}. Fewer or noisier objects can also conceal a real "
                "split, so this does not make it an artefact."
            )
        return undecided, (
            f"Its stability is inconclusive: {reruns}, against a threshold of {STABLE_JACCARD}. "
            "More --replicates may decide."
        )

    def _find_refuting_perturbation(self, min_count: int) -> str | None:
        """Return the perturbation, if any, that shows that the data do not determine the cluster.

        A split that only vanishes in a subsample may be real and near the detection limit. Redrawn
        errors add to those that the data already have, so they are no evidence either.
        """
        if self.stability["new_starts"].is_unstable:
            return "new_starts"
        drops = ["drop_3", "drop_10"] + ["drop_30"] * (min_count >= MIN_MEMBERS_FOR_30_PERCENT_DROP)
        return next((name for name in drops if self.stability[name].has_unstable_boundary), None)

    def _describe_reruns(self, perturbation: str) -> str:
        score = self.stability[perturbation]
        return (
            f"with {PERTURBATION_LABELS[perturbation]}, the split survived in {score.survived} of "
            f"{score.reruns} reruns, at a mean Jaccard index of {score.jaccard}"
        )

    def _describe_limits(self) -> str:
        limits = [limit for limit in self.limits if limit.sigmas is not None]
        detected = f"would be detected with {POWER:.0%} power"
        if not limits:
            return (
                f"With {self.limits[0].size:,} objects, no gap "
                f"{'within' if self.separation.is_population else 'around'} it {detected}, even at "
                f"{MAX_SEPARATION_SIGMAS} sigma."
            )
        if not self.separation.is_population:
            return f"A Gaussian group of this size {detected} at {limits[0].sigmas:.1f} sigma."
        groups = " or ".join(
            f"{x.share:.0%} of its objects at {x.sigmas:.1f} sigma" for x in limits
        )
        return (
            f"Within it, a Gaussian group of {groups} {detected}; a closer or smaller one could be "
            "missed."
        )

    def to_json(self) -> dict[str, Any]:
        """Return the values that `--json` prints."""
        low, high = self.interval or (None, None)
        least_stable = self.stability[self.least_stable_perturbation]
        return to_json_value(
            {
                "name": self.name,
                "kind": self.separation.kind,
                "members": self.members,
                "fraction": self.fraction,
                "fraction_low": low,
                "fraction_high": high,
                "reproduced": self.reproduced,
                "jaccard": self.jaccard,
                "survived": least_stable.survived,
                "reruns": least_stable.reruns,
                "p_value": self.p_value,
                "verdict": self.verdict.value,
                "explanation": self.explanation,
                "population": self.separation.population,
                "smallest_separation": self.limits[0].sigmas if self.limits else None,
                "limits": [vars(limit) for limit in self.limits],
                "stability": {name: score.to_json() for name, score in self.stability.items()},
                "found_in_mocks": self.recovery._asdict(),
                "coverage_in_mocks": self.coverage and self.coverage.to_json(),
            }
        )
