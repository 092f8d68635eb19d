"""Convert trial records into arrays over all trials.

No record may cause an error here. Names are escaped for netCDF, and those beyond a limit are
omitted with a note.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from popstudy.popsim.arrays import Floats, Ints
from popstudy.validation.scoring.trials import VARIABLES

if TYPE_CHECKING:  # reading results does not need scipy.optimize, which this imports
    from popstudy.studies.trial.record import Record

MAX_VARIABLES = 1000
MAX_NAMES = 2500  # along one dimension

_BY_CLASS, _BY_PARAMETER = zip(*VARIABLES.values(), strict=True)
_BY_CLUSTER = ("cluster_fraction", "cluster_low", "cluster_high", "stability_jaccard")
# A record stores these variables as dictionaries by name, and all others as lists.
_BY_NAME: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_BY_PARAMETER, ("parameter_name",)),
    "test_p_value": ("test_name",),
    "true_choice": ("choice_name",),
}
DIMENSIONS: dict[str, tuple[str, ...]] = _BY_NAME | {
    **dict.fromkeys((*_BY_CLASS, "jaccard", "majority_cluster"), ("target",)),
    **dict.fromkeys(_BY_CLUSTER, ("cluster",)),
    "cluster_centre": ("cluster", "coordinate"),
    "cluster_shape": ("cluster", "coordinate", "coordinate_2"),
}
_TEXT_KEYS = {"target", "coordinate", "error", "notes"}


class Columns:
    """Arrays that grow as new classes, parameters, clusters or coordinates appear."""

    def __init__(self, trial_count: int) -> None:
        self.trial_count = trial_count
        # By variable, with shape (trial, ...). `true_choice` contains indices into `choices`.
        self.arrays: dict[str, Floats] = {"n_clusters": np.full(trial_count, np.nan)}
        self.names: dict[str, dict[Any, int]] = defaultdict(dict)  # dimension -> name -> index
        self.choices: dict[str, int] = {}
        self.truncated: set[str] = set()  # descriptions of what exceeded a limit

    def fill(self, rows: Ints, records: Sequence[Record]) -> None:
        """Write each record to its row, in groups with the same keys and shapes."""
        groups = defaultdict(list)
        for index, record in enumerate(records):
            lengths = [len(record.get(name, ())) for name in _BY_CLUSTER]
            names = [tuple(record[k]) for k in ("target", "coordinate", *_BY_NAME) if k in record]
            groups[(*record, *lengths, *names)].append(index)
        for indices in groups.values():
            self._fill_group(rows[indices], [records[index] for index in indices])

    def get_array(self, variable: str) -> Floats:
        """Return a variable's array, padded with NaN for every name registered so far."""
        shape = (self.trial_count, *(len(self.names[d]) for d in DIMENSIONS.get(variable, ())))
        previous = self.arrays.get(variable)
        if previous is None or previous.shape != shape:
            self.arrays[variable] = np.full(shape, np.nan)
            if previous is not None:
                self.arrays[variable][tuple(map(slice, previous.shape))] = previous
        return self.arrays[variable]

    def _fill_group(self, rows: Ints, records: Sequence[Record]) -> None:
        first = records[0]
        for key in sorted(first.keys() - _TEXT_KEYS):
            values = np.array([self._encode(key, record[key]) for record in records], dtype=float)
            # HDF5 treats a slash as a group separator. Scoring reverses this escape.
            variable = escape_unprintable(key).replace("/", "%2F")
            is_new = variable not in self.arrays and key.startswith(("diagnostic_", "catalogue_"))
            if is_new and len(self.arrays) >= MAX_VARIABLES:
                self.truncated.add("diagnostics and statistics")
                continue
            axis_indices = []
            for axis, dimension in enumerate(DIMENSIONS.get(key, ()) if values.size else (), 1):
                names = _get_axis_names(first, key, dimension, values.shape[axis])
                indices = self._register_names(dimension, names)
                values = values.compress(indices >= 0, axis)
                axis_indices.append(indices[indices >= 0])
            if values.size:
                self.get_array(variable)[np.ix_(rows, *axis_indices)] = values

    def _encode(self, key: str, value: Any) -> Any:
        if key == "true_choice":
            return [self.choices.setdefault(text, len(self.choices)) for text in value.values()]
        return list(value.values()) if key in _BY_NAME else value

    def _register_names(self, dimension: str, names: Sequence[Any]) -> Ints:
        """Return each name's index along `dimension`, or -1 beyond `MAX_NAMES`."""
        indices = self.names[dimension]
        for name in names:
            if len(indices) < MAX_NAMES:
                indices.setdefault(name, len(indices))
            elif name not in indices:
                self.truncated.add(f"names along {dimension}")
        return np.array([indices.get(name, -1) for name in names])


def escape_unprintable(text: str, keep: str = "") -> str:
    """Escape the characters that are invalid in netCDF, XML or a terminal, such as NUL."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def _get_axis_names(record: Record, key: str, dimension: str, length: int) -> Sequence[Any]:
    if dimension == "cluster":
        return range(length)
    names = record[key if key in _BY_NAME else dimension.removesuffix("_2")]
    return [escape_unprintable(str(name)) for name in names]
