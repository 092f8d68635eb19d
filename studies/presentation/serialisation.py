"""Conversion of results to strict JSON, which has no NaN or infinity."""

import json
from collections.abc import Mapping
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np


def to_json_value(value: Any) -> Any:
    """Convert recursively to JSON types: non-finite floats to None, and other objects to text.

    `pydantic_core.to_jsonable_python` is unsuitable: it raises on keys with surrogate escapes,
    which names taken from undecodable file names have.
    """
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    if isinstance(value, float):
        return value if isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)


def write_json(contents: Mapping[str, Any], path: Path) -> None:
    """Write `contents` to `path` as indented, strict JSON."""
    path.write_text(json.dumps(contents, indent=2, allow_nan=False) + "\n", encoding="utf-8")
