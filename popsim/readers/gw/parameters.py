"""Convert samples or injections to `Binaries`, whatever column names and frame their file uses."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.gw.cosmology import compute_redshift
from popstudy.popsim.readers.options import MassFrame
from popstudy.popsim.tables.columns import normalise_name

# Each canonical name, with its aliases. A mass without a suffix may be in either frame.
_ALIASES = {
    "mass_1_source": ("m1_source", "m1_src", "m1_source_frame_Msun", "srcmass1"),
    "mass_2_source": ("m2_source", "m2_src", "m2_source_frame_Msun", "srcmass2"),
    "chirp_mass_source": ("mc_source", "mchirp_source", "srcmchirp"),
    "mass_1_detector": ("m1_detector_frame_Msun", "mass_1_det", "m1_det", "m1_detector"),
    "mass_2_detector": ("m2_detector_frame_Msun", "mass_2_det", "m2_det", "m2_detector"),
    "mass_1": ("m1",),
    "mass_2": ("m2",),
    "chirp_mass": ("mc", "mchirp"),
    "mass_ratio": ("q",),
    "redshift": ("z",),
    "luminosity_distance": ("luminosity_distance_Mpc", "distance", "dist", "dl", "d_luminosity"),
    "chi_eff": (),
    "spin_1z": ("a1z", "s1z", "chi_1"),
    "spin_2z": ("a2z", "s2z", "chi_2"),
    "a_1": ("spin1", "spin1_magnitude", "spin1_a"),
    "a_2": ("spin2", "spin2_magnitude", "spin2_a"),
    "cos_tilt_1": (),
    "cos_tilt_2": (),
    "tilt_1": ("spin1_polar_angle", "spin1_polar"),
    "tilt_2": ("spin2_polar_angle", "spin2_polar"),
    "prior": ("sampling_prior",),
    "log_prior": ("ln_prior",),
    "log_likelihood": ("logl", "deltalogl", "logpost"),
    "weights": (),
    "event": ("event_name", "event_id", "name"),
}
SPIN_NAMES = (
    *("chi_eff", "spin_1z", "spin_2z", "a_1", "a_2"),
    *("cos_tilt_1", "cos_tilt_2", "tilt_1", "tilt_2"),
)


def map_column_names(names: Iterable[str]) -> dict[str, str]:
    """Map the canonical name of each available quantity to its name in the file."""
    available = {normalise_name(name): name for name in names}
    return {
        name: available[keys[0]]
        for name, aliases in _ALIASES.items()
        if (keys := [key for key in map(normalise_name, (name, *aliases)) if key in available])
    }


def find_mass_pair(names: Iterable[str]) -> tuple[str, str] | None:
    """Return the preferred pair of canonical `names` that determines both masses, if any."""
    names = set(names)
    for suffix in ("_source", "_detector", ""):
        first, chirp = f"mass_1{suffix}", f"chirp_mass{suffix}"
        for pair in ((first, f"mass_2{suffix}"), (first, "mass_ratio"), (chirp, "mass_ratio")):
            if names.issuperset(pair):
                return pair
    return None


def has_explicit_frame(names: Iterable[str]) -> bool:
    """Return whether any of the canonical `names` specifies its frame."""
    return any(name.endswith(("_source", "_detector")) for name in names)


def infer_mass_frame(names: Iterable[str], default: MassFrame | None) -> MassFrame:
    """Infer the frame. Unsuffixed masses are redshifted in bilby and LALInference files only."""
    names = set(names)
    pair = find_mass_pair(names)
    assert pair is not None
    if has_explicit_frame(pair):
        return "source" if pair[0].endswith("_source") else "detector"
    if default:
        return default
    if {"prior", "redshift"} <= names or not names & {"redshift", "luminosity_distance"}:
        return "source"  # gwpopulation's convention, or there are no distances
    if "luminosity_distance" in names:
        return "detector"
    raise InputError(f"The frame of {pair[0]} is ambiguous. Set frame=source or frame=detector.")


def to_binaries(table: pd.DataFrame, frame: MassFrame) -> Binaries:
    """Convert a table with canonical column names, whose masses are in `frame`."""
    columns = {str(name): column.to_numpy(dtype=float) for name, column in table.items()}
    pair = find_mass_pair(columns)
    assert pair is not None
    m1, m2 = (columns[name] for name in pair)
    if pair[1] == "mass_ratio":
        m1 = m1 * (1 + m2) ** 0.2 / m2**0.6 if pair[0].startswith("chirp") else m1
        m2 = m1 * m2
    redshift = _derive_redshift(columns)
    if frame == "detector":
        if redshift is None:
            raise InputError(f"Detector-frame {pair[0]} requires redshift or luminosity_distance.")
        m1, m2 = m1 / (1 + redshift), m2 / (1 + redshift)
    chi_eff = columns["chi_eff"] if "chi_eff" in columns else _derive_chi_eff(columns, m1, m2)
    m1, m2 = np.maximum(m1, m2), np.minimum(m1, m2)
    return Binaries(m1=m1, m2=m2, redshift=redshift, chi_eff=chi_eff)


def _derive_redshift(columns: dict[str, Floats]) -> Floats | None:
    if "redshift" in columns:
        return columns["redshift"]
    if "luminosity_distance" in columns:
        return compute_redshift(columns["luminosity_distance"])
    detector_mass = columns.get("mass_1_detector", columns.get("mass_1"))
    if detector_mass is None or "mass_1_source" not in columns:
        return None
    redshift = detector_mass / columns["mass_1_source"] - 1
    return redshift if (redshift > 0).all() else None


def _derive_chi_eff(columns: dict[str, Floats], m1: Floats, m2: Floats) -> Floats | None:
    aligned = []
    for i in (1, 2):
        if f"spin_{i}z" in columns:
            aligned.append(columns[f"spin_{i}z"])
        elif {f"a_{i}", f"cos_tilt_{i}"} <= columns.keys():
            aligned.append(columns[f"a_{i}"] * columns[f"cos_tilt_{i}"])
        elif {f"a_{i}", f"tilt_{i}"} <= columns.keys():
            aligned.append(columns[f"a_{i}"] * np.cos(columns[f"tilt_{i}"]))
        else:
            return None
    return (m1 * aligned[0] + m2 * aligned[1]) / (m1 + m2)
