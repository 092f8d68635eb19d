"""Parse the per-parameter priors that a posterior file records in bilby's format."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.containers import get_value

_EXPONENTS = {"Uniform": 0, "LogUniform": -1, "UniformInComponentsChirpMass": 1}
_GAUSSIANS = ("Gaussian", "Normal", "TruncatedGaussian", "TruncatedNormal")
_NESTED_PRIOR = re.compile(r"(\w+_prior)=([\w.]+\([^()]*\))")


class UnsupportedPriorError(InputError):
    """A declared prior that cannot be divided out. The caller appends the remedy."""


@dataclass(frozen=True)
class BilbyPrior:
    """One parameter's prior: its bilby class name and arguments."""

    kind: str
    arguments: Mapping[str, float] = field(default_factory=dict)
    nested: Mapping[str, BilbyPrior] = field(default_factory=dict)  # arguments that are priors

    @property
    def is_fixed(self) -> bool:
        """Whether the parameter was fixed at one value."""
        return self.kind == "DeltaFunction"

    def compute_log_density(self, values: Floats) -> Floats:
        """Compute the log-density within the support, up to a constant."""
        if self.kind in _EXPONENTS or self.kind == "PowerLaw":
            exponent = _EXPONENTS[self.kind] if self.kind in _EXPONENTS else self._get("alpha")
            return exponent * np.log(values) if exponent else np.zeros(len(values))
        if self.kind == "UniformInComponentsMassRatio":
            return 0.4 * np.log1p(values) - 1.2 * np.log(values)
        if self.kind == "Sine":
            return np.log(np.sin(values))
        if self.kind in _GAUSSIANS:
            return -0.5 * ((values - self._get("mu")) / self._get("sigma")) ** 2
        raise UnsupportedPriorError(f"The file's prior {self.kind} cannot be divided out.")

    def _get(self, name: str) -> float:
        if name not in self.arguments:
            raise UnsupportedPriorError(f"The file's prior {self.kind} lacks the argument {name}.")
        return self.arguments[name]


Priors = Mapping[str, BilbyPrior]  # by parameter name


def parse_priors(record: Any) -> dict[str, BilbyPrior]:
    """Parse bilby's or PESummary's record of the priors, without executing any of it."""
    if isinstance(record, str):
        record = json.loads(record) if record.startswith("{") else None
    if not isinstance(record, Mapping):
        return {}
    priors = {name: _parse_prior(get_value(record, name)) for name in record}
    return {name: prior for name, prior in priors.items() if prior and prior.kind != "Constraint"}


def _parse_prior(entry: Any) -> BilbyPrior | None:
    """Parse a prior's JSON, its `repr`, or a fixed value."""
    entry = entry[0] if isinstance(entry, list) and entry else entry
    if isinstance(entry, float):
        return BilbyPrior("DeltaFunction")
    if isinstance(entry, Mapping) and "__name__" in entry:
        items = entry.get("kwargs", {}).items()
        arguments = {name: value for name, value in items if isinstance(value, int | float)}
        kind, nested = entry["__name__"], [item for item in items if item[0].endswith("_prior")]
    elif isinstance(entry, str) and (call := re.match(r"[\w.]*?(\w+)\(", entry)):
        entry = re.sub(r"np\.float64\(([^()]*)\)", r"\1", entry)
        matches = re.findall(r"(\w+)=(-?\d+\.?\d*(?:e[-+]?\d+)?)", _NESTED_PRIOR.sub("", entry))
        arguments = {name: float(value) for name, value in reversed(matches)}
        kind, nested = call[1], _NESTED_PRIOR.findall(entry)
    else:
        return None
    priors = {name: prior for name, value in nested if (prior := _parse_prior(value))}
    return BilbyPrior(kind, arguments, priors)
