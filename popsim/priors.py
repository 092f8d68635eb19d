"""Parse a study file's priors: "normal(2, 0.5)", or a list of equally likely choices.

Start at `parse_prior`. The text is parsed, never evaluated.
"""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from popstudy.popsim.exceptions import InputError

MAX_CHARACTERS = 200

# Map conventional names and arguments to scipy's, where they differ.
_SCIPY_TRANSLATIONS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "normal": lambda mean, sigma: ("norm", mean, sigma),
    "uniform": lambda low, high: ("uniform", low, high - low),
    "loguniform": lambda low, high: ("loguniform", low, high),
    "lognormal": lambda mean, sigma: ("lognorm", sigma, 0, math.exp(mean)),
    "halfnormal": lambda sigma: ("halfnorm", 0, sigma),
    "exponential": lambda mean: ("expon", 0, mean),
}
_SYNTAX_HINT = (
    'Write "normal(mean, sigma)", "uniform(low, high)", "loguniform(low, high)", '
    '"lognormal(mean, sigma)", "halfnormal(sigma)", "exponential(mean)", or a distribution of '
    'scipy.stats with its own arguments, such as "gamma(2, scale=3)".'
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Prior:
    """A univariate distribution.

    Attributes
    ----------
    text : str
        The original specification.
    family : str
        The distribution's name, such as "normal".
    arguments : tuple of float
        The positional arguments.
    distribution : scipy.stats.rv_frozen
        Provides densities, quantiles and the support.
    """

    text: str
    family: str
    arguments: tuple[float, ...]
    distribution: Any

    @property
    def median(self) -> float:
        """The median, which is an `int` if the distribution is discrete."""
        median = float(self.distribution.median())
        return int(median) if hasattr(self.distribution.dist, "pmf") else median

    def draw(self, rng: np.random.Generator) -> float:
        """Draw a value, which is an `int` if the distribution is discrete."""
        value: float = np.asarray(self.distribution.rvs(random_state=rng)).item()
        return value


@dataclass(frozen=True)
class Choices:
    """A uniform distribution over a finite set of values."""

    values: tuple[Any, ...]

    def draw(self, rng: np.random.Generator) -> Any:
        """Draw one of the values."""
        return self.values[rng.integers(len(self.values))]


def parse_prior(text: str) -> Prior:
    """Parse a specification such as "normal(2, 0.5)", or raise `InputError`."""
    from scipy import stats

    family, arguments, keywords = _parse_call(text)
    is_scipy_name = isinstance(
        getattr(stats, family, None), stats.rv_continuous | stats.rv_discrete
    )
    if family not in _SCIPY_TRANSLATIONS and not is_scipy_name:
        raise InputError(f"The prior {text!r} names an unknown distribution. {_SYNTAX_HINT}")
    try:
        if family in _SCIPY_TRANSLATIONS:
            name, *translated = _SCIPY_TRANSLATIONS[family](*arguments, **keywords)
            distribution = getattr(stats, name)(*translated)
        else:
            distribution = getattr(stats, family)(*arguments, **keywords)
        with np.errstate(all="ignore"):
            is_valid = not np.isnan(distribution.support()).any()
    except TypeError, ValueError, OverflowError:
        raise InputError(f"The prior {text!r} has the wrong arguments. {_SYNTAX_HINT}") from None
    if not is_valid:
        raise InputError(
            f"The prior {text!r} has invalid parameters. A scale must be positive, a lower bound "
            "must be below the upper one, and the bounds of loguniform must be positive."
        )
    return Prior(text=text, family=family, arguments=arguments, distribution=distribution)


def parse_prior_or_choices(entry: Any) -> Prior | Choices:
    """Parse an entry of a study's `[prior]`: a distribution, or a list of choices."""
    if isinstance(entry, str):
        return parse_prior(entry)
    if isinstance(entry, list | tuple) and entry:
        if all(isinstance(value, str) for value in entry) or all(map(_is_finite, entry)):
            return Choices(tuple(entry))
        raise InputError(f"The choices {entry!r} must be all text or all numbers.")
    raise InputError(f"{entry!r} is neither a distribution nor a list of choices. {_SYNTAX_HINT}")


def _parse_call(text: str) -> tuple[str, tuple[float, ...], dict[str, float]]:
    syntax_error = InputError(f"Cannot read the prior {text[:MAX_CHARACTERS]!r}. {_SYNTAX_HINT}")
    if len(text) > MAX_CHARACTERS:
        raise syntax_error
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            raise syntax_error
        arguments = tuple(map(ast.literal_eval, call.args))
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError:
        raise syntax_error from None
    if not all(map(_is_finite, (*arguments, *keywords.values()))):
        raise syntax_error
    return call.func.id.lower(), arguments, keywords


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)
