"""One event's samples, with the sampling prior and the fiducial models combined in one weight."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Floats
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import Binaries
from popstudy.popsim.gw.spins import MAX_SPIN
from popstudy.popsim.readers.gw import parameters, sampling_priors, spin_priors
from popstudy.popsim.readers.gw.bilby_priors import BilbyPrior, Priors, UnsupportedPriorError
from popstudy.popsim.readers.gw.prior_column import convert_prior_column
from popstudy.popsim.readers.gw.sampling_priors import compute_log_redshift_prior
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.numbers import to_floats

EVENT_NAME = re.compile(r"(?<![A-Za-z])(?:GW(\d{6})(?:_\d{6})?|S(\d{6})[a-z]{1,3})(?![\da-z])")
_MIN_SAMPLES = 10
_O4_START_DATE = "230000"  # YYMMDD
_DISTANCE_PRIORS = {
    "euclidean": BilbyPrior("PowerLaw", {"alpha": 2}),
    "comoving": BilbyPrior("UniformSourceFrame"),
}
_FLAT_MASS_PRIORS = {"mass_1": BilbyPrior("Uniform"), "mass_2": BilbyPrior("Uniform")}


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The origin of an event's samples, and their declared priors."""

    name: str
    file: str = ""
    analysis: str = ""
    priors: Priors = field(default_factory=dict)
    prior_source: str = "as the file states"
    is_reweighted: bool = False  # to a comoving prior, after sampling under `priors`


@dataclass(frozen=True, eq=False)
class Event:
    """One merger's posterior samples, and the prior that converts them to likelihood samples."""

    provenance: Provenance
    binaries: Binaries
    log_prior: Floats  # in (ln m1, ln m2), divided by the fiducial redshift and spin models
    prior_description: str
    max_spins: float | Floats = MAX_SPIN  # one for both spins, or one each
    notes: tuple[str, ...] = ()


def uses_chi_eff(*option_values: object) -> bool:
    """Return whether any of these option values refers to the effective spin."""
    return bool(re.search(r"(?i)chi[\s_]*eff", str(option_values)))


def build_event(table: pd.DataFrame, provenance: Provenance, options: ReadOptions) -> Event:
    """Build an event from samples with the canonical column names of `map_column_names`."""
    frame = parameters.infer_mass_frame(table.columns, options.frame)
    table, notes = _resample(table.apply(to_floats), options.max_samples)
    binaries = parameters.to_binaries(table, frame)
    uses_spin = uses_chi_eff(options.columns)
    if "prior" in table or "log_prior" in table:
        log_prior, description = convert_prior_column(table, binaries, frame, options, uses_spin)
    else:
        log_mass, mass_text = _resolve_mass_prior(binaries, provenance, options)
        log_z, z_text = _resolve_distance_prior(binaries.redshift, provenance, options)
        log_prior, description = log_mass + log_z, f"{mass_text}, {z_text}"
    spins = spin_priors.infer_default_spin_prior(binaries.chi_eff)
    if declared := spin_priors.select_spin_priors(provenance.priors):
        remedy = "Set spin_prior=isotropic to assume isotropic spins with uniform magnitudes."
        with _handle_unsupported_prior(options.spin_prior, remedy):
            spins = spin_priors.evaluate_spin_prior(declared, table)
    if uses_spin and not spins.allows_chi_eff:
        raise InputError(
            f"{provenance.name} was analysed with {spins.description}, so chi_eff was not "
            "measured. Exclude this event, or remove chi_eff from `columns`."
        )
    log_prior = log_prior + spins.log_ratio
    if binaries.redshift is not None:
        log_prior -= options.redshift_model.compute_log_exposure(binaries.redshift)
    if not parameters.has_explicit_frame(table.columns):
        notes.append(f"Masses assumed to be {frame}-frame")
    return Event(
        provenance=provenance,
        binaries=binaries,
        log_prior=log_prior - log_prior.mean(),
        prior_description="; ".join(filter(None, [description, spins.description])),
        max_spins=spins.max_spins,
        notes=tuple(notes),
    )


def _resample(table: pd.DataFrame, max_samples: int) -> tuple[pd.DataFrame, list[str]]:
    """Drop unphysical samples, and resample systematically to at most `max_samples`."""
    signed = [*parameters.SPIN_NAMES, "log_prior", "weights"]
    positive = table.drop(columns=signed, errors="ignore").to_numpy()
    rows = np.flatnonzero(np.isfinite(table.to_numpy()).all(axis=1) & (positive > 0).all(axis=1))
    notes = []
    if invalid_count := len(table) - len(rows):
        notes.append(f"Excluded {invalid_count} of {len(table)} samples as missing or non-positive")
    if len(rows) < _MIN_SAMPLES:
        raise InputError(
            f"An event has {len(rows)} usable samples of {len(table)}, but needs {_MIN_SAMPLES}. "
            "If each row is an object, set rows=objects."
        )
    weights = table["weights"].to_numpy()[rows] if "weights" in table else np.ones(len(rows))
    if (weights < 0).any() or not weights.any():
        raise InputError(
            "Sample `weights` must be non-negative and not all zero, but range from "
            f"{weights.min():g} to {weights.max():g}."
        )
    if len(rows) > max_samples or np.ptp(weights) > 0:
        count, cdf = min(max_samples, len(rows)), np.cumsum(weights) / weights.sum()
        rows = rows[np.searchsorted(cdf, (np.arange(count) + 0.5) / count)]
        notes.append("Resampled by weight" if np.ptp(weights) else f"Thinned to {count} samples")
    return table.iloc[rows], notes


@contextmanager
def _handle_unsupported_prior(fallback: str | None, remedy: str) -> Iterator[None]:
    """Suppress an unsupported prior if the user has set a `fallback`, or else report `remedy`."""
    try:
        yield
    except UnsupportedPriorError as error:
        if fallback is None:
            raise InputError(f"{error} {remedy}") from None


def _resolve_mass_prior(
    binaries: Binaries, provenance: Provenance, options: ReadOptions
) -> tuple[Floats, str]:
    if provenance.priors.keys() & sampling_priors.MASS_PARAMETERS:
        remedy = "Add a `prior` column, or set distance_prior to assume flat detector-frame masses."
        with _handle_unsupported_prior(options.distance_prior, remedy):
            log_prior, text = sampling_priors.compute_log_mass_prior(provenance.priors, binaries)
            return log_prior, f"{text} ({provenance.prior_source})"
    log_prior, text = sampling_priors.compute_log_mass_prior(_FLAT_MASS_PRIORS, binaries)
    return log_prior, f"{text} (assumed)"


def _resolve_distance_prior(
    z: Floats | None, provenance: Provenance, options: ReadOptions
) -> tuple[Floats | float, str]:
    if z is None:
        return 0.0, "with no distances in the file"
    names = [name for name in sampling_priors.DISTANCE_PARAMETERS if name in provenance.priors]
    if names and not provenance.is_reweighted:
        remedy = "Set distance_prior to the analysis's (euclidean or comoving), or add a `prior`."
        with _handle_unsupported_prior(options.distance_prior, remedy):
            log_prior, text = compute_log_redshift_prior(provenance.priors[names[0]], names[0], z)
            return log_prior, f"{text} ({provenance.prior_source})"
    if provenance.is_reweighted:
        kind, reason = "comoving", "the file was reweighted to it"
    elif options.distance_prior:
        kind, reason = options.distance_prior, "as set"
    elif (match := EVENT_NAME.search(provenance.name)) and (match[1] or match[2]) > _O4_START_DATE:
        kind, reason = "comoving", "assumed: the default from O4"
    else:
        kind, reason = "euclidean", "assumed: the default before O4"
    log_prior, text = compute_log_redshift_prior(_DISTANCE_PRIORS[kind], "luminosity_distance", z)
    return log_prior, f"{text} ({reason})"
