"""Choose the sizes to simulate: bracket the goal cheaply, then refine the interval's bounds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import ceil, inf, isnan, log2

from popstudy.studies.forecast.curve_fit import CurvePoint, Goal, SizeInterval, estimate_crossing

PILOT_TRIALS = 16
MIN_ROUNDS = 10  # each round costs `replicates` / 2 trials
MAX_ROUNDS = 20  # while it is uncertain whether the goal is ever met
SIZES_PER_OCTAVE = 16  # sizes lie on a fixed grid, so a longer search reuses a shorter one's trials


@dataclass(frozen=True, kw_only=True)
class SampleSizeResult:
    """The smallest size that meets the goal, and its 95% interval; None if none is shown to."""

    size: int | None
    low: int | None
    high: int | None
    curve: tuple[CurvePoint, ...]
    trials: int


@dataclass
class SizeSearch:
    """The search for one method in one cell, over the sizes from `min_size` to `max_size`."""

    evaluate: Callable[[int, int], CurvePoint]  # from a size and the total trials at that size
    goal: Goal
    replicates: int
    min_size: int
    max_size: int
    _points: dict[int, CurvePoint] = field(default_factory=dict)
    _trial_counts: dict[int, int] = field(default_factory=dict)

    def run(self, start: int) -> SampleSizeResult:
        """Search outwards from the size `start`."""
        guess = self._bracket_goal(self._round_size(start))
        if not self._measured_points:
            return self._build_result(None)
        crossing = self._estimate_crossing(guess)
        for round_index in range(MAX_ROUNDS):
            if crossing.low > self.max_size and guess == self.max_size:
                break
            if round_index >= MIN_ROUNDS and crossing.high <= self.max_size:
                break
            guess = min(max(crossing.size, guess / 2, self.min_size), guess * 2, self.max_size)
            for size in self._choose_sizes(crossing, guess):
                self._add_trials(size, ceil(self.replicates / 4))
            crossing = self._estimate_crossing(guess)
        return self._build_result(crossing if crossing.high <= self.max_size else None)

    def _bracket_goal(self, size: int) -> float:
        """Halve or double `size` until the goal is crossed, and return a size near the crossing."""
        is_met = self.goal.is_met_by(self._add_trials(size, PILOT_TRIALS))
        while (next_size := self._round_size(size / 2 if is_met else size * 2)) != size:
            if self.goal.is_met_by(self._add_trials(next_size, PILOT_TRIALS)) != is_met:
                return (size * next_size) ** 0.5
            size = next_size
        return size

    def _estimate_crossing(self, guess: float) -> SizeInterval:
        """Estimate the crossing, above any size that is too small to give the measure."""
        points = self._measured_points
        crossing = estimate_crossing(points, self.goal, guess)
        limit = min(2 * guess, max(point.size for point in points))
        missing = (size for size, p in self._points.items() if size < limit and isnan(p.value))
        low = max(missing, default=0)
        if crossing.low > low:
            return crossing
        first_measured = min(point.size for point in points if point.size > low)
        size = max(crossing.size, ((low + 1) * first_measured) ** 0.5)
        return SizeInterval(size, low + 1, max(crossing.high, first_measured))

    def _choose_sizes(self, crossing: SizeInterval, guess: float) -> tuple[int, int]:
        """Choose the next two sizes.

        The first is midway between the estimate and the lower bound, which narrows the interval of
        a steep curve. The second is the upper bound, which reveals a plateau short of the goal.
        """
        low = min(max(crossing.low, guess / 2), guess)
        high = max(min(crossing.high, guess * (4 if crossing.high == inf else 2)), guess)
        return self._round_size((low * guess) ** 0.5), self._round_size(high)

    def _add_trials(self, size: int, count: int) -> CurvePoint:
        self._trial_counts[size] = self._trial_counts.get(size, 0) + count
        self._points[size] = self.evaluate(size, self._trial_counts[size])
        return self._points[size]

    @property
    def _measured_points(self) -> list[CurvePoint]:
        return [point for point in self._points.values() if not isnan(point.value)]

    def _round_size(self, size: float) -> int:
        if size >= self.max_size:
            return self.max_size
        rounded = round(2 ** (round(log2(size) * SIZES_PER_OCTAVE) / SIZES_PER_OCTAVE))
        return min(max(rounded, self.min_size), self.max_size)

    def _build_result(self, crossing: SizeInterval | None) -> SampleSizeResult:
        curve = tuple(self._points[size] for size in sorted(self._points))
        trials = sum(self._trial_counts.values())
        if crossing is None:
            return SampleSizeResult(size=None, low=None, high=None, curve=curve, trials=trials)
        size, low, high = (max(ceil(value), self.min_size) for value in crossing)
        return SampleSizeResult(size=size, low=low, high=high, curve=curve, trials=trials)
