"""Expand a study into its grid, validating every source, method and option before any trial.

A *configuration* is the source at one combination of its swept options. A *cell* is a configuration
at one value of `drop`. A *series* is a cell and a method, and its *trials* are the replicates.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError, make_unknown_name_error
from popstudy.studies.design.prior import StudyPrior
from popstudy.studies.design.seeds import hash_values
from popstudy.studies.design.spec import Study
from popstudy.studies.plugins.files import FileBundle
from popstudy.studies.plugins.fingerprint import Fingerprint, ObjectDigest
from popstudy.studies.plugins.plugin import Method, Source
from popstudy.validation.scoring.measures import Factor

Sweep = dict[str, list[Any]]

MAX_TRIALS = 5_000_000
MAX_SERIES = 100_000
# Names in results.nc that a factor would collide with.
_RESERVED_NAMES = {
    *("method_name", "replicate", "target", "cluster", "coordinate", "error", "status"),
    *("method", "fraction", "n_clusters", "n_objects"),
    *("parameter_name", "test_name", "choice_name"),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class SourceConfiguration:
    """The source at one combination of its swept options."""

    values: Mapping[str, Any]  # of the swept options
    source: Source | Catalogue  # a catalogue if it is the same in every replicate
    seed_key: str
    name: str
    prior: StudyPrior = field(default_factory=lambda: StudyPrior({}))

    @property
    def fixed(self) -> bool:
        """Whether every replicate has the same catalogue."""
        return isinstance(self.source, Catalogue)

    def get_drawn_options(self, prior_draw: Mapping[str, Any]) -> dict[str, Any]:
        """Return the source options that `prior_draw` changes."""
        assert isinstance(self.source, Source)
        changed = {name.partition(".")[0] for name in prior_draw}
        options = _merge_options(self.source.options, prior_draw, "[prior]")
        return {name: value for name, value in options.items() if name in changed}

    def get_notes(self) -> list[str]:
        """Return the reader's notes on a real catalogue, prefixed by the swept values."""
        notes = self.source.notes if isinstance(self.source, Catalogue) else ()
        prefix = "".join(f"{name}={value}: " for name, value in self.values.items())
        return [prefix + note for note in notes]

    def compute_fingerprint(self) -> Fingerprint:
        """Hash the source's code and files, or the fixed catalogue."""
        if not isinstance(self.source, Catalogue):
            return self.source.compute_fingerprint()
        # Exclude the notes: they contain paths, and a study's directory may move.
        return {"the catalogue": ObjectDigest({**vars(self.source), "notes": ()}).digest}


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """A study's grid, with every source and method loaded and validated."""

    configurations: list[SourceConfiguration]
    drops: list[float | None]  # [None] without subsampling
    methods: list[Method]
    labels: list[str]
    factors: Sweep  # the swept catalogue options, with `drop` last
    level: float
    time_limit: float | None

    @property
    def subsampled(self) -> bool:
        """Whether the study drops objects to measure stability."""
        return self.drops != [None]

    @property
    def subsets(self) -> list[float | None]:
        """The drop fractions, then None for the reference fit if the study subsamples."""
        return [*self.drops, None] if self.subsampled else self.drops

    def locate_cell(self, cell: Mapping[str, Any]) -> tuple[int, int]:
        """Return the configuration and drop indices. A single-valued factor may be omitted."""
        cell = {
            key if key in self.factors else Factor.from_name(key).option: v
            for key, v in cell.items()
        }
        for name in cell.keys() - self.factors.keys():
            raise make_unknown_name_error("factor", name, self.factors)
        index = 0
        for name, values in self.factors.items():
            value = cell.get(name, values[0] if len(values) == 1 else None)
            if value not in values:
                raise InputError(f"Expected {name} to be one of {values}, but got {value!r}.")
            index = index * len(values) + values.index(value)
        return divmod(index, len(self.drops))


def make_plan(study: Study) -> Plan:
    """Expand and validate a study."""
    if not study.method:
        remedy = 'Add a [[method]], such as name = "gmm-modes".'
        if study.prior:
            remedy += " To infer the [prior] options from a real catalogue, use `popstudy infer`."
        raise InputError(f"The study {study.name!r} has no method. {remedy}")
    plugins = [Method.find(table.name, study.directory) for table in study.method]
    labels = [
        table.label or plugin.name for plugin, table in zip(plugins, study.method, strict=True)
    ]
    factors, method_sweeps = _split_sweep(study.sweep, labels)
    _validate_grid_size(study, factors, [method_sweeps[label] for label in labels])

    read_files = cache(FileBundle.from_path)
    methods = {}
    for label, plugin, table in zip(labels, plugins, study.method, strict=True):
        for values in _iterate_grid(method_sweeps[label]):
            settings = ", ".join(f"{name}={value}" for name, value in sorted(values.items()))
            full_label = f"{label}[{settings}]" if values else label
            if full_label in methods:
                raise InputError(f"Two methods are named {label!r}. Give each a distinct `label`.")
            method = plugin.with_level(table.options | values, study.level)
            methods[full_label] = method.with_files(read_files)
    for check in study.check:
        check.methods_among(methods)
        check.values_among(factors)

    options = study.catalogue.options
    fixed_drop = [options.pop("drop")] if "drop" in options else []
    swept_drops = factors.pop("drop", None)
    drops: list[float | None] = [*map(_validate_drop, swept_drops or fixed_drop)] or [None]
    return Plan(
        configurations=list(_configure_sources(study, options, factors, read_files)),
        drops=drops,
        methods=list(methods.values()),
        labels=list(methods),
        factors=factors | ({"drop": drops} if swept_drops else {}),
        level=study.level,
        time_limit=study.time_limit,
    )


def _split_sweep(sweep: Sweep, labels: list[str]) -> tuple[Sweep, dict[str, Sweep]]:
    """Return the swept options of the catalogue, and those of each method by label."""
    factors: Sweep = {}
    method_sweeps: dict[str, Sweep] = {label: {} for label in labels}
    for key, values in sweep.items():
        if len({hash_values(value) for value in values}) < len(values):
            raise InputError(f"[sweep] {key} = {values} has duplicates. Give each value once.")
        if key in _RESERVED_NAMES:
            raise InputError(f"[sweep] {key} is reserved for a result. Sweep an option's name.")
        label, _, option = key.rpartition(".")
        if label in method_sweeps:
            method_sweeps[label][option] = values
        else:
            factors[key] = values
    return factors, method_sweeps


def _configure_sources(
    study: Study, options: dict[str, Any], factors: Sweep, read_files: Callable[[Path], FileBundle]
) -> Iterator[SourceConfiguration]:
    reference, prior = study.catalogue.source, StudyPrior.parse(study.prior)
    for name in study.prior.keys() & {*options, *factors}:
        raise InputError(f"{name} is in [prior], so remove it from [catalogue] and [sweep].")
    if isinstance(reference, Catalogue):
        for name in options | factors | study.prior:
            raise make_unknown_name_error("option of a Catalogue object:", name, ["drop"])
        seed_key = hash_values(study.seed, {})
        yield SourceConfiguration(values={}, source=reference, seed_key=seed_key, name="catalogue")
        return
    plugin = Source.find(reference, study.directory)
    is_fixed = plugin.entry is not None and plugin.entry.fixed
    if is_fixed and study.prior:
        raise InputError(f"The source {plugin.name!r} is a fixed catalogue. Remove [prior].")
    settings = prior.get_validation_settings()
    prior_key = [hash_values(study.prior)] if study.prior else []
    for values in _iterate_grid(factors):
        declared = _merge_options(options, values, "[sweep]")
        source, *_ = (
            plugin.with_options(_merge_options(declared, draw, "[prior]")) for draw in settings
        )
        rng = np.random.default_rng(study.seed)
        yield SourceConfiguration(
            values=values,
            source=source(rng) if is_fixed else source.with_files(read_files),
            seed_key=hash_values(study.seed, source.get_nondefault_options(), *prior_key),
            name=source.name,
            prior=prior,
        )


def _iterate_grid(sweep: Sweep) -> Iterator[dict[str, Any]]:
    return (dict(zip(sweep, values, strict=True)) for values in product(*sweep.values()))


def _merge_options(
    options: Mapping[str, Any], overrides: Mapping[str, Any], origin: str
) -> dict[str, Any]:
    """Apply `overrides` to `options`. A key such as survey.gain sets an entry of a nested table."""
    merged = dict(options)
    for key, value in overrides.items():
        table, _, inner_key = key.partition(".")
        if not inner_key:
            merged[key] = value
        elif isinstance(merged.get(table), Mapping):
            merged[table] = _merge_options(merged[table], {inner_key: value}, origin)
        else:
            raise InputError(
                f"{origin} {key}: {table!r} is neither a method's label nor a table in [catalogue]."
            )
    return merged


def _validate_drop(drop: Any) -> float:
    if isinstance(drop, bool) or not isinstance(drop, int | float) or not 0 <= drop < 1:
        raise InputError(f"Expected a fraction with 0 <= drop < 1, but got drop = {drop!r}.")
    return float(drop)


def _validate_grid_size(study: Study, factors: Sweep, method_sweeps: list[Sweep]) -> None:
    cell_count, *variant_counts = (
        math.prod(map(len, sweep.values())) for sweep in (factors, *method_sweeps)
    )
    series_count = cell_count * sum(variant_counts)
    if series_count > MAX_SERIES or series_count * study.replicates > MAX_TRIALS:
        raise InputError(
            f"The study has {series_count * study.replicates:,} trials in {series_count:,} "
            f"combinations of cell and method; the limits are {MAX_TRIALS:,} and {MAX_SERIES:,}. "
            "Sweep fewer values, lower `replicates`, or split the study."
        )
