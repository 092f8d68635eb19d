"""Format numbers, intervals, p-values and labels for terminal output, reports and figures."""

import math
import re
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

from popstudy.validation.scoring.measures import get_measure

MIN_DISPLAYED_P_VALUE = 1e-10
MONTE_CARLO_NOTE = "± is the Monte Carlo standard error; (<x) and (>x) are 95% limits."


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, such as "1 fit" or "1,200 fits"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def format_series(items: Sequence[str], conjunction: str = "and") -> str:
    """Join all `items` as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def format_truncation(max_count: int, items: Sized, noun: str) -> str:
    """Return a sentence to append to a caption if only `max_count` of `items` are displayed."""
    return f" The first {format_count(max_count, noun)} are shown." * (len(items) > max_count)


def get_last_line(traceback: object) -> str:
    """Return the last line of a traceback, which names the exception."""
    return str(traceback).strip().splitlines()[-1]


def format_factor_value(value: object) -> str:
    """Format the value of a swept option."""
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def format_cell(cell: Mapping[str, Any]) -> str:
    """Format the factor values of a cell, such as "size=40, drop=0.1"."""
    return ", ".join(f"{name}={format_factor_value(value)}" for name, value in cell.items())


def format_cell_suffix(cell: Mapping[str, Any]) -> str:
    """Format a cell as " at size=40", or as an empty string if there are no factors."""
    return f" at {format_cell(cell)}" if cell else ""


def format_method_label(method: str, has_fixed_count: bool) -> str:
    """Format a method's name for comparisons, flagging it if its cluster count was fixed."""
    return f"{method} (cluster count fixed)" if has_fixed_count else method


def format_number(value: float | None) -> str:
    """Format a value of unknown precision to three significant digits."""
    if value is None:
        return "-"
    return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:#.3g}"


def format_p_value(p_value: float) -> str:
    """Format a p-value to two significant digits."""
    return f"<{MIN_DISPLAYED_P_VALUE:g}" if p_value < MIN_DISPLAYED_P_VALUE else f"{p_value:.2g}"


def format_p_statement(p_value: float) -> str:
    """Format a p-value for a sentence, such as "p = 0.03" or "p < 1e-10"."""
    return f"p = {format_p_value(p_value)}".replace("= <", "< ")


def format_score(score: Any) -> str:
    """Format a row of the score table as its value ± its Monte Carlo standard error.

    A proportion of exactly 0 or 1 has a standard error of zero, so its 95% limit is given instead.
    """
    measure = get_measure(score.measure)
    if measure.is_p_value:
        return "<1e-8" if score.value < 1e-8 else f"{score.value:.2g}"
    if measure.is_proportion and score.value in (0, 1):
        limit = score.mc_high if score.value == 0 else 1 - score.mc_low
        digits = max(2, _count_decimals(limit) - 1)
        limit = math.ceil(limit * 10**digits) / 10**digits  # round outwards: it is a bound
        return f"0 (<{limit:.{digits}f})" if score.value == 0 else f"1 (>{1 - limit:.{digits}f})"
    return format_with_error(score.value, score.mcse)


def format_with_error(value: float, error: float) -> str:
    """Format `value` ± `error` to the error's first digit, or to its second after a 1 or 2."""
    if not (error > 1e-12 * abs(value) and math.isfinite(error)):
        return f"{value:.4g}"
    digits = _count_decimals(error / 2.95) - 1
    if digits > 6 or error >= 1e6 or abs(value) >= 1e6:
        precision = max(digits + 1 - _count_decimals(abs(value) or error), 0)
        return f"{value:.{precision}e} ±{error:.0e}"
    return f"{value:z.{max(digits, 0)}f} ±{error:.{max(digits, 0)}f}"


def format_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Format "value [low, high]" to the second significant digit of the interval's width."""
    if value is None or low is None or high is None or not 0 < high - low < math.inf:
        bounds = "" if low == high else f" [{format_number(low)}, {format_number(high)}]"
        return format_number(value) + bounds
    # A wide interval keeps one digit of its lower bound, as in 5.2 [0.3, 48.4].
    decimals = _count_decimals(min(high - low, 10 * low) if low > 0 else high - low)
    magnitude = max(abs(low), abs(high))
    if decimals > 6 or magnitude >= 1e7:
        spec = f".{min(max(decimals + math.floor(math.log10(magnitude)), 1), 9)}e"
    else:
        spec = f"z.{max(decimals, 0)}f"
    return f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


def format_percent_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Format a fraction and its interval as percentages, omitting an interval of zero width."""
    if value is None:
        return "-"
    spec = ".2%" if 0 < value < 0.01 else ".1%"
    if low is None or high is None or f"{low:{spec}}" == f"{high:{spec}}" == f"{value:{spec}}":
        return f"{value:{spec}}"
    return f"{value:{spec}} [{low:{spec}}, {high:{spec}}]"


def get_estimate(record: Mapping[str, Any], name: str, axis: int | None = None) -> list[Any]:
    """Return `name`, `name_low` and `name_high` of a JSON record, at `axis` if they are lists."""
    values = [record[name + suffix] for suffix in ("", "_low", "_high")]
    return values if axis is None else [by_coordinate[axis] for by_coordinate in values]


def parse_log_coordinate(coordinate: str) -> tuple[str, Callable[[float], float]]:
    """Return the quantity in a coordinate such as ln_m1 or log10(t90), and the inverse map."""
    match = re.fullmatch(r"(ln|log10)(?:_(\w+)|\(([^()]+)\))", coordinate)
    if match is None:
        return coordinate, float
    base = math.e if match[1] == "ln" else 10.0
    return match[2] or match[3], lambda value: base**value if value < 308 else math.inf


def get_displayed_valleys(evidence: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Return the significant valleys, or else the best candidate if it has p < 1 and any depth."""
    if evidence is None:
        return []
    candidate = evidence["candidate_valley"]
    is_informative = candidate and candidate["p_value"] < 1 and candidate["depth"] > 0
    return evidence["valleys"] or ([candidate] if is_informative else [])


def format_valley_position(coordinates: list[str], valley: Mapping[str, Any]) -> dict[str, str]:
    """Format a valley's position and interval by quantity, with logarithms inverted."""
    return {
        name: format_interval(*map(invert, get_estimate(valley, "position", axis)))
        for axis, (name, invert) in enumerate(map(parse_log_coordinate, coordinates))
    }


def _count_decimals(number: float) -> int:
    """Return the number of decimals that display two significant digits of `number`."""
    return 1 - math.floor(math.log10(number))
