"""Map a plan to the series of a journal, and find the trials that are missing."""

import json
import os
from collections.abc import Iterator
from importlib import metadata
from itertools import compress
from pathlib import Path
from platform import python_version

import numpy as np

from popstudy.popsim.arrays import Bools, Ints
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.text import format_list
from popstudy.studies.design.plan import Plan
from popstudy.studies.design.seeds import hash_values
from popstudy.studies.design.spec import Study, to_serialisable
from popstudy.studies.plugins.fingerprint import compute_module_fingerprint, find_changed_parts
from popstudy.studies.storage.journal import TIMED_OUT, Journal, TrialIndex
from popstudy.studies.trial import record
from popstudy.studies.trial.steps import References, Row, Step, get_reference_step, is_reference
from popstudy.validation.scoring.measures import Factor

_RECORDED_LIBRARIES = "popstudy numpy scipy numba scikit-learn pymc nutpie dask xarray"


class TrialTracker:
    """A plan's series in a journal. It rejects a journal of another study or of changed code."""

    def __init__(
        self, study: Study, plan: Plan, journal: Journal, directory: Path, rerun_changed: bool
    ) -> None:
        self.study, self.plan, self.journal, self.directory = study, plan, journal, directory
        _validate_study_name(study, journal)
        requested = list(_identify_series(plan))
        if not rerun_changed:
            _validate_fingerprints(plan, requested, journal)
        shape = (len(plan.configurations), len(plan.subsets), len(plan.methods))
        self._series = np.reshape(journal.register_series(requested), shape)
        # Two labels may denote one series, which then runs only under the first.
        self._is_first_use = np.zeros(self._series.size, dtype=bool)
        self._is_first_use[np.unique(self._series, return_index=True)[1]] = True

    def find_missing(self, replicate_counts: Ints) -> Bools:
        """Flag the steps to run, with shape (replicate, configuration, subset, method).

        `replicate_counts` has shape (configuration, drop).
        """
        counts = replicate_counts
        if self.plan.subsampled:
            is_fixed = [configuration.fixed for configuration in self.plan.configurations]
            counts = np.column_stack([counts, np.where(is_fixed, 1, counts.max(axis=1))])
        is_requested = np.arange(counts.max())[:, None, None] < counts
        missing = is_requested[..., None] & self._is_first_use.reshape(self._series.shape)
        for (configuration, subset, method), series in np.ndenumerate(self._series):
            count = int(counts[configuration, subset])
            for chunk in self.journal.read_trials(int(series), count, "status, seconds"):
                finished = [
                    replicate
                    for replicate, status, seconds in chunk
                    if status != TIMED_OUT or seconds >= (self.plan.time_limit or np.inf)
                ]
                missing[finished, configuration, subset, method] = False
        return missing

    def get_references(self, steps: list[Step]) -> References:
        """Return the stored reference fits that `steps` are compared with."""
        if not self.plan.subsampled:
            return {}
        required = {get_reference_step(self.plan, step) for step in steps}
        stored = {s: self.journal.get_ok_record(self._get_series(s), s.replicate) for s in required}
        return {step: text for step, text in stored.items() if text is not None}

    def add(self, rows: list[Row]) -> None:
        """Store finished steps."""
        self.journal.add((self._get_series(row.step), row.step.replicate, *row[1:]) for row in rows)

    def build_index(self, replicate_counts: Ints) -> TrialIndex:
        """Build the study's index, given `replicate_counts` with shape (configuration, drop)."""
        plan, file, drop_count = self.plan, self.study.file, len(self.plan.drops)
        factors = {Factor(option).dimension: values for option, values in plan.factors.items()}
        versions = {name: metadata.version(name) for name in _RECORDED_LIBRARIES.split()}
        return TrialIndex(
            study=self.study.to_serialisable(),
            file=os.path.relpath(file.resolve(), self.directory.resolve()) if file else None,
            text=self.study.text,
            factors=to_serialisable(factors),
            labels=plan.labels,
            told_count=[*compress(plan.labels, (m.has_fixed_cluster_count for m in plan.methods))],
            series=self._series[:, :drop_count].reshape(-1, len(plan.methods)).tolist(),
            references=self._series[:, drop_count:].reshape(-1, len(plan.methods)).tolist(),
            limits=replicate_counts.ravel().tolist(),
            notes=[note for source in plan.configurations for note in source.get_notes()],
            versions={"python": python_version()} | versions,
        )

    def _get_series(self, step: Step) -> int:
        return int(self._series[step.configuration, step.subset, step.method])


def iterate_units(plan: Plan, missing: Bools) -> Iterator[list[Step]]:
    """Yield the missing steps of each catalogue, in replicate order so that cells fill evenly."""
    stride = max(1, 10_000 // missing[0].size)
    for first in range(0, len(missing), stride):
        unit: list[Step] = []
        for offset, index, subset, method in np.argwhere(missing[first : first + stride]).tolist():
            step = Step(index, first + offset, subset, method)
            # A fixed catalogue needs no simulation, so each of its steps is a separate unit.
            if unit and (unit[0][:2] != step[:2] or plan.configurations[index].fixed):
                yield unit
                unit = []
            unit.insert(0 if is_reference(plan, step) else len(unit), step)
        if unit:
            yield unit


def _identify_series(plan: Plan) -> Iterator[tuple[str, str]]:
    """Yield each series' key and fingerprint, in the order (configuration, subset, method)."""
    scoring = {"popstudy's scoring": hash_values(compute_module_fingerprint(record))[:16]}
    method_keys = [
        # Lambdas all have the same name, so only their labels distinguish them.
        hash_values(method.name, method.get_nondefault_options(), label if method.is_live else None)
        for label, method in zip(plan.labels, plan.methods, strict=True)
    ]
    fingerprints: dict[str, list[str]] = {}
    for source in plan.configurations:
        source_parts = source.compute_fingerprint()
        if (source_text := json.dumps(source_parts, sort_keys=True)) not in fingerprints:
            fingerprints[source_text] = [
                json.dumps(scoring | source_parts | method.compute_fingerprint(), sort_keys=True)
                for method in plan.methods
            ]
        for subset, drop in enumerate(plan.subsets):
            role = "reference" if subset == len(plan.drops) else drop
            for key, fingerprint in zip(method_keys, fingerprints[source_text], strict=True):
                yield hash_values(source.name, source.seed_key, role, key, plan.level), fingerprint


def _validate_study_name(study: Study, journal: Journal) -> None:
    if journal.count_trials() and (name := journal.read_index().study["name"]) != study.name:
        raise InputError(
            f"The directory contains the study {name!r}, not {study.name!r}. Choose another --out."
        )


def _validate_fingerprints(plan: Plan, requested: list[tuple[str, str]], journal: Journal) -> None:
    stored, registered = journal.get_latest_fingerprints(), journal.list_series()
    pairs, labels = set(), {}
    for index, (key, fingerprint) in enumerate(requested):
        if key in stored and (key, fingerprint) not in registered:
            pairs.add((fingerprint, stored[key]))
            labels[plan.labels[index % len(plan.labels)]] = True
    if pairs:
        parts = {part for pair in pairs for part in find_changed_parts(*map(json.loads, pair))}
        raise InputError(
            f"The stored trials of {', '.join(labels)} came from different code or data. "
            f"Changed: {format_list(sorted(parts))}. Revert the change, choose another --out, "
            "or pass --rerun-changed to rerun only those trials; the old ones stay in the journal."
        )
