"""The xarray dataset of a campaign's trials, and a summary of its failures."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from popstudy.studies.presentation.formatting import format_count, get_last_line
from popstudy.studies.storage.columns import DIMENSIONS, Columns, escape_unprintable
from popstudy.studies.storage.journal import FORMAT_VERSION, STATUS_SQL, Journal, TrialIndex

STATUSES = ("not run", "ok", "raised", "unconverged")
UNCONVERGED = "no convergence"
MAX_NOTES_PER_METHOD = 4


def build_dataset(journal: Journal, index: TrialIndex) -> xr.Dataset:
    """Read the trials of `index` into the dataset that results.nc stores."""
    replicate_count = max(index.limits)
    shape = (*map(len, index.factors.values()), len(index.labels), replicate_count)
    columns = Columns(int(np.prod(shape)))
    status = np.zeros(columns.trial_count, dtype=np.int8)
    error_index = np.full(columns.trial_count, -1, dtype=np.int32)
    errors: dict[str, int] = {}
    notes: list[Counter[str]] = [Counter() for _ in index.labels]
    for (cell, method), series in np.ndenumerate(index.series):
        start = (cell * len(index.labels) + method) * replicate_count
        for chunk in journal.read_trials(int(series), index.limits[cell], f"{STATUS_SQL}, record"):
            replicates, statuses, texts = zip(*chunk, strict=True)
            rows = start + np.array(replicates)
            records = json.loads(f"[{','.join(texts)}]")
            status[rows] = [STATUSES.index(name) for name in statuses]
            error_index[rows] = [
                errors.setdefault(record["error"], len(errors)) if "error" in record else -1
                for record in records
            ]
            notes[method].update(note for record in records for note in record.get("notes", ()))
            columns.fill(rows, records)

    arrays: dict[str, Any] = {name: columns.get_array(name) for name in sorted(columns.arrays)}
    if "true_choice" in arrays:
        choices = np.array([*map(escape_unprintable, columns.choices), ""], dtype=object)
        arrays["true_choice"] = choices[np.nan_to_num(arrays["true_choice"], nan=-1).astype(int)]
    arrays = {"status": np.array(STATUSES, object)[status], **arrays, "error_index": error_index}
    dimensions = (*index.factors, "method_name", "replicate")
    variables = {
        name: ((*dimensions, *DIMENSIONS.get(name, ())), array.reshape(shape + array.shape[1:]))
        for name, array in arrays.items()
    }
    axes = {**index.factors, "method_name": index.labels, "replicate": range(replicate_count)}
    coordinates = {
        name: _to_coordinate([*values]) for name, values in (axes | columns.names).items()
    }
    trial_notes = [
        line
        for label, counts in zip(index.labels, notes, strict=True)
        for line in _summarise_notes(label, counts)
    ] + [
        f"The trials gave too many different {subject}, and only the first are stored. Use the "
        "same names in every trial."
        for subject in sorted(columns.truncated)
    ]
    dataset = xr.Dataset(variables, coords=coordinates, attrs=_build_attributes(index, trial_notes))
    if not errors:
        return dataset
    tracebacks = np.array([escape_unprintable(text, keep="\n") for text in errors], dtype=object)
    return dataset.assign(error_text=("error", tracebacks))


def count_failures(trials: xr.Dataset) -> Counter[str]:
    """Count failed trials by reason: a traceback's last line, or `UNCONVERGED`."""
    indices = trials["error_index"].values.ravel()
    reasons: Counter[str] = Counter()
    for index, count in Counter(indices[indices >= 0].tolist()).items():
        reasons[get_last_line(trials["error_text"].values[index])] += count
    return reasons + Counter({UNCONVERGED: int((trials["status"] == "unconverged").sum())})


def format_failures(failures: Counter[str]) -> str:
    """Format the number of failed fits and the most frequent reason."""
    ((reason, _),) = failures.most_common(1)
    return f"{format_count(failures.total(), 'fit')} failed, most often with: {reason}"


def _summarise_notes(label: str, notes: Counter[str]) -> Iterator[str]:
    """Yield a method's most frequent notes, grouping those that differ only in their numbers."""
    counts: Counter[str] = Counter()
    examples: dict[str, list[str]] = {}
    for note, count in notes.items():
        template = re.sub(r"-?\d[\d.,]*(e[-+]?\d+)?", "0", note)
        counts[template] += count
        examples.setdefault(template, []).append(note)
    for template, count in counts.most_common(MAX_NOTES_PER_METHOD):
        first, *variants = examples[template]
        qualifier = ", with varying numbers" if variants else ""
        yield escape_unprintable(f"{label}, in {format_count(count, 'trial')}{qualifier}: {first}")


def _to_coordinate(values: list[Any]) -> np.ndarray:
    """Return a numeric array if every value is a number, and otherwise an array of strings."""
    if all(isinstance(value, int | float) for value in values):
        return np.array(values)
    return np.array([v if isinstance(v, str) else json.dumps(v) for v in values], dtype=object)


def _build_attributes(index: TrialIndex, trial_notes: list[str]) -> dict[str, Any]:
    return {key: index.study[key] for key in ("name", "seed", "level")} | {
        "factors": json.dumps(list(index.factors)),
        "study": json.dumps(index.study),
        "notes": json.dumps(index.notes),
        "trial_notes": json.dumps(trial_notes),
        "told_count": json.dumps(index.told_count),
        "versions": json.dumps(index.versions),
        "format_version": FORMAT_VERSION,
    }
