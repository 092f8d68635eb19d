"""Keys and random streams that depend on option values, never on indices in the grid."""

import hashlib
import json
from pathlib import PurePath
from typing import Any

import numpy as np

from popstudy.studies.plugins.fingerprint import ObjectDigest


def hash_values(*values: Any) -> str:
    """Return a short digest of JSON-serialisable values, paths and arrays."""
    # The round trip makes 8.0 and 8 equal at any depth.
    normalised = json.loads(json.dumps(values, default=_serialise), parse_float=_parse_number)
    return hashlib.sha256(json.dumps(normalised, sort_keys=True).encode()).hexdigest()[:32]


def create_rng(key: str, replicate: int, purpose: str) -> np.random.Generator:
    """Create the random generator for one purpose in one replicate."""
    seed = np.frombuffer(_hash_stream(key, replicate, purpose), "<u4")
    return np.random.Generator(np.random.PCG64(seed))


def draw_uniform(key: str, replicate: int, purpose: str) -> float:
    """Draw one number in [0, 1), without the cost of creating a generator."""
    return int.from_bytes(_hash_stream(key, replicate, purpose)[:6]) / 2**48


def _hash_stream(key: str, replicate: int, purpose: str) -> bytes:
    return hashlib.sha256(f"{key}/{replicate}/{purpose}".encode()).digest()


def _parse_number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _serialise(value: Any) -> Any:
    if isinstance(value, PurePath):
        return value.as_posix()
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return ObjectDigest(value).digest
