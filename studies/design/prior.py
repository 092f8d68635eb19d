"""A study's `[prior]`: the source options that are drawn in each replicate."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.priors import Choices, Prior, parse_prior_or_choices
from popstudy.studies.design.seeds import create_rng


@dataclass(frozen=True)
class CyclicValues:
    """Values that successive replicates take in order, such as the rows of a chain."""

    values: tuple[Any, ...]


@dataclass(frozen=True)
class StudyPrior:
    """The entries of a `[prior]`, by option name."""

    entries: Mapping[str, Prior | Choices | CyclicValues]

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> StudyPrior:
        """Parse and validate the table of a study file."""
        entries: dict[str, Prior | Choices | CyclicValues] = {}
        for name, specification in table.items():
            try:
                entries[name] = _parse_entry(specification)
            except InputError as error:
                raise InputError(f"[prior] {name}: {error}") from None
        return cls(entries)

    def draw(self, key: str, replicate: int) -> dict[str, Any]:
        """Draw one replicate's values, each from an independent random stream."""
        return {
            name: entry.values[replicate % len(entry.values)]
            if isinstance(entry, CyclicValues)
            else entry.draw(create_rng(key, replicate, f"prior of {name}"))
            for name, entry in self.entries.items()
        }

    def get_validation_settings(self) -> list[dict[str, Any]]:
        """Return values to validate the source with: the medians, then each other choice."""
        central = {
            name: entry.median if isinstance(entry, Prior) else entry.values[0]
            for name, entry in self.entries.items()
        }
        return [central] + [
            central | {name: value}
            for name, entry in self.entries.items()
            if isinstance(entry, Choices)
            for value in entry.values[1:]
        ]


def _parse_entry(specification: Any) -> Prior | Choices | CyclicValues:
    if not isinstance(specification, Mapping):
        return parse_prior_or_choices(specification)
    parsed = parse_prior_or_choices(specification["values"])
    if not isinstance(parsed, Choices):
        raise InputError(f"Expected a list for `values`, but got {specification['values']!r}.")
    return CyclicValues(parsed.values)
