"""Read the detected injections of a set, weighted by the fiducial redshift and spin models.

An injection's weight is T * exposure(z) * p(spins) / (generated * p_draw(ln m1, ln m2, z, spins)),
so a rate density in Gpc^-3 yr^-1 at the reference redshift sums to the expected detection count.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.readers.gw import parameters, prior_column
from popstudy.popsim.readers.gw.parameters import find_mass_pair, map_column_names
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables import containers
from popstudy.popsim.tables.files import check_limit, translate_read_errors
from popstudy.popsim.tables.table_choice import LazyTable

_YEAR_S = 365.25 * 86_400
_TIME_ATTRIBUTES = ("analysis_time_s", "total_analysis_time", "analysis_time")
_JOINT_DENSITY_PREFIX = "lnpdraw_mass1_source_mass2_source_redshift_spin1"
_DENSITY_FACTORS = [
    *("lnpdraw_mass1_source", "lnpdraw_mass2_source_GIVEN_mass1_source", "lnpdraw_z"),
    *(f"lnpdraw_spin{i}_{name}" for i in (1, 2) for name in ("magnitude", "polar_angle")),
]
_SNRS = ("semianalytic_observed_phase_maximized_snr_net", "observed_snr_net", "optimal_snr_net")
_EXTRA_COLUMN = re.compile(
    r"(.*_)?i?far(_.*)?|spin[12][xyz]|sampling_pdf|prior|weights|mixture_weight|name|"
    + "|".join([*_DENSITY_FACTORS, *_SNRS, f".*{_JOINT_DENSITY_PREFIX}.*"])
)
# The limits of the O3 sets. The fiducial spin model must not extend beyond the draws.
_MAX_NEUTRON_STAR_SPIN, _MAX_BLACK_HOLE_SPIN = 0.4, 0.998
_MAX_NEUTRON_STAR_MSUN, _MIN_BLACK_HOLE_MSUN = 2.5, 2.0


@dataclass(frozen=True, eq=False)
class DetectedInjections:
    """The detected injections of one set."""

    binaries: Binaries
    log_weights: Floats  # for a density in (ln m1, ln m2)
    max_spins: Floats  # (injection, 2)
    generated_count: int
    note: str


def is_injection_set(root: containers.Container) -> bool:
    """Return whether the file records the number of generated injections."""
    return _get_attribute(root, "total_generated") is not None


def read_injections(path: Path, options: ReadOptions) -> DetectedInjections:
    """Read and weight the injections that pass the thresholds `far_per_yr` and `snr`."""
    with translate_read_errors(path):
        if not containers.is_container(path):
            raise InputError("`injections` must be an HDF5, netCDF or npz file.")
        with containers.open_container(path) as root:
            tables = containers.iter_tables(root)
            table = next((t for t in tables if find_mass_pair(map_column_names(t.names))), None)
            if table is None or not is_injection_set(root):
                raise InputError("Not an injection set: it lacks masses or total_generated.")
            generated_count = int(_get_attribute(root, "total_generated"))
            return _weight_injections(table, generated_count, _get_years(root, table), options)


def _get_attribute(root: containers.Container, name: str) -> Any:
    groups: list[list[str]] = [["injections"], [], ["."], ["inj_data"]]  # the last two are netCDF's
    values = (containers.get_value(root, *group, name) for group in groups)
    return next((value for value in values if value is not None), None)


def _get_years(root: containers.Container, table: LazyTable) -> float:
    for name in _TIME_ATTRIBUTES:
        if time := _get_attribute(root, name):
            is_in_years = name == "analysis_time" and "prior" in table.names  # gwpopulation's files
            return float(time) if is_in_years else float(time) / _YEAR_S
    raise InputError(f"The injection set lacks a non-zero {' or '.join(_TIME_ATTRIBUTES)}.")


def _weight_injections(
    table: LazyTable, generated_count: int, years: float, options: ReadOptions
) -> DetectedInjections:
    check_limit("injections", table.row_count)
    present = map_column_names(table.names)
    pair = find_mass_pair(present) or ("", "")
    required = (*pair, "redshift", *parameters.SPIN_NAMES)
    names = {name: present[name] for name in required if name in present}
    if "redshift" not in names or pair[0].endswith("_detector"):
        raise InputError(f"Injections need source-frame masses and redshift, but have {[*names]}.")
    extras = filter(_EXTRA_COLUMN.fullmatch, table.names)
    raw = table.read(list(dict.fromkeys([*names.values(), *extras])))
    is_detected, criterion = _apply_thresholds(raw, options)
    if not is_detected.any() or generated_count < len(raw):
        raise InputError(
            f"{is_detected.sum()} injections are detected ({criterion}) of {len(raw)} listed and "
            f"{generated_count} generated. Check far_per_yr, snr and the file's total_generated."
        )
    raw = raw[is_detected]
    canonical = raw[list(names.values())].set_axis(list(names), axis=1)
    binaries = parameters.to_binaries(canonical, "source")
    assert binaries.redshift is not None

    spins = _get_spin_magnitudes(raw, canonical)
    masses = np.column_stack([binaries.m1, binaries.m2])
    is_neutron_star = (masses < _MAX_NEUTRON_STAR_MSUN) & (masses.min() < _MIN_BLACK_HOLE_MSUN)
    max_spins = np.where(is_neutron_star, _MAX_NEUTRON_STAR_SPIN, _MAX_BLACK_HOLE_SPIN)
    note = (
        f"Injections: {len(raw):,} detected ({criterion}) of {generated_count:,}, over "
        f"{years:.3g} yr. The events must have passed the same threshold."
    )
    with np.errstate(all="ignore"):
        log_weights = -np.log(generated_count) - _compute_log_draw(raw, canonical, binaries, spins)
        if spins is not None:
            log_weights += np.log((spins <= max_spins) / (2 * max_spins)).sum(axis=1)
        for name in raw.columns.intersection(["weights", "mixture_weight"]):
            log_weights += np.log(raw[name].to_numpy())
        if "prior" in raw:
            second = prior_column.infer_secondary_from_names(present) or options.injection_prior_in
            second = second or prior_column.infer_secondary_from_efficiency(binaries, log_weights)
            log_weights -= prior_column.compute_log_mass_jacobian(binaries, present, second)
            note += f" Their `prior` column is read as a density in {second}."
        log_exposure = options.redshift_model.compute_log_exposure(binaries.redshift)
        log_weights += np.log(years) + log_exposure
    if count := (~(log_weights < np.inf)).sum():
        raise InputError(f"{count} detected injections lack a positive draw density or redshift.")
    return DetectedInjections(binaries, log_weights, max_spins, generated_count, note)


def _apply_thresholds(raw: pd.DataFrame, options: ReadOptions) -> tuple[Bools, str]:
    """Return the mask of detected injections, and a description of the criterion."""
    ifar = raw.filter(regex=r"(^|_)ifar(_|$)").to_numpy(dtype=float)
    far = raw.filter(regex=r"(^|_)far(_|$)").to_numpy(dtype=float)
    snr = next((name for name in _SNRS if name in raw), None)
    has_search = ifar.size > 0 or far.size > 0
    if not has_search and (snr is None or "prior" in raw):
        return np.ones(len(raw), dtype=bool), "all that the file lists"
    # Prefer the inverse rate: a search that missed an injection may record both rates as 0.
    passes = ifar > 1 / options.far_per_yr if ifar.size else far < options.far_per_yr
    is_detected = passes.any(axis=1)
    criteria = [f"false-alarm rate below {options.far_per_yr:g} per year"] * has_search
    if snr and (snr == _SNRS[0] or "name" in raw or not has_search):
        # The runs before O3 have no search results, only a signal-to-noise ratio.
        is_early = raw["name"].isin(["o1", "o2"]).to_numpy() if "name" in raw else True
        is_detected = is_detected | (is_early & (raw[snr].to_numpy() > options.snr))
        criteria.append(f"SNR above {options.snr:g} where no search ran")
    return is_detected, ", or ".join(criteria)


def _get_spin_magnitudes(raw: pd.DataFrame, canonical: pd.DataFrame) -> Floats | None:
    if "a_1" in canonical and "a_2" in canonical:
        return canonical[["a_1", "a_2"]].to_numpy()
    vectors = [raw.filter(regex=f"^spin{i}[xyz]$").to_numpy() for i in (1, 2)]
    if vectors[0].shape[1] == 0:
        if "chi_eff" in canonical:
            raise InputError("These injections have only chi_eff. Use a set with both spins.")
        return None
    if vectors[0].shape[1] < 3 or not vectors[0][:, :2].any():
        raise InputError("These injections have aligned spins. Use a set with isotropic spins.")
    return np.linalg.norm(vectors, axis=2).T


def _compute_log_draw(
    raw: pd.DataFrame, canonical: pd.DataFrame, binaries: Binaries, spins: Floats | None
) -> Floats:
    """Return the log draw density in (ln m1, ln m2, z), and any spin magnitudes and tilt cosines.

    A `prior` column is not converted, since its mass variables have not been determined yet.
    """
    if "prior" in raw:
        return np.log(raw["prior"].to_numpy())
    log_m1, log_m2 = np.log(binaries.m1), np.log(binaries.m2)
    joint = next((name for name in raw if name.startswith(_JOINT_DENSITY_PREFIX)), "")
    if "sampling_pdf" in raw or "spin1x" in joint:  # Cartesian spin components
        log_density = raw[joint].to_numpy() if joint else np.log(raw["sampling_pdf"].to_numpy())
        log_jacobian = 0 if spins is None else np.log(2 * np.pi * spins**2).sum(axis=1)
        return log_density + log_jacobian + log_m1 + log_m2
    if not joint and not set(_DENSITY_FACTORS) <= set(raw):
        raise InputError("The injections have no prior, sampling_pdf or lnpdraw column.")
    log_density = raw[joint] + 2 * np.log(2 * np.pi) if joint else raw[_DENSITY_FACTORS].sum(axis=1)
    if "tilt_1" in canonical:
        sines = np.sin(canonical[["tilt_1", "tilt_2"]].to_numpy())
    else:
        sines = np.sqrt(1 - (canonical[["spin_1z", "spin_2z"]].to_numpy() / spins) ** 2)
    return log_density.to_numpy() - np.log(sines).sum(axis=1) + log_m1 + log_m2
