"""Locate the posterior samples and their declared priors in any sampler's output file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.spins import MAX_SPIN
from popstudy.popsim.readers.gw.bilby_priors import BilbyPrior, parse_priors
from popstudy.popsim.readers.gw.events import (
    EVENT_NAME,
    Event,
    Provenance,
    build_event,
    uses_chi_eff,
)
from popstudy.popsim.readers.gw.parameters import SPIN_NAMES, find_mass_pair, map_column_names
from popstudy.popsim.readers.gw.spin_priors import MAX_LOW_SPIN, select_spin_priors
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.columns import to_text
from popstudy.popsim.tables.containers import Container, get_value
from popstudy.popsim.tables.files import check_limit
from popstudy.popsim.tables.table_choice import LazyTable

_PREFERRED_ANALYSES = (
    *("Mixed", "PublicationSamples", "Combined", "Overall", "LowSpin"),  # the releases' defaults
    *("IMRPhenomXPHM", "IMRPhenom"),  # the fallbacks of population analyses
)
_REWEIGHTED_FILE_NAME = re.compile(r"[_-](cosmo|comoving)[._-]")
_GENERIC_GROUPS = {"posterior", "posterior_samples", "samples", "content", "."}
# From the configuration files of 4-OGC (Nitz et al. 2023), which differ only in the spins.
_OGC_PRIORS = {
    "mass_1_source": BilbyPrior("Uniform"),
    "mass_2_source": BilbyPrior("Uniform"),
    "luminosity_distance": BilbyPrior("UniformComovingVolume"),
}
_OGC_MAX_NSBH_SPIN = 0.5  # of a black hole with a neutron-star companion


def iter_events(
    root: Container, tables: list[LazyTable], path: Path | None, options: ReadOptions
) -> Iterator[Event]:
    """Yield the events of one file, whose `tables` are either events or analyses of one event."""
    path = path or Path("the table")
    by_label = {_get_label(table): table for table in tables}
    event_names = {match[0] for label in by_label if (match := EVENT_NAME.search(label))}
    has_analyses = any("posterior" in "/".join(table.path).lower() for table in tables)
    has_events = len(by_label) > 1 and (not has_analyses or len(event_names) == len(by_label))
    if tables[0].is_slice or has_events:
        check_limit("events", len(by_label))
        for label, table in by_label.items():
            provenance = replace(_read_provenance(root, table, path), name=label, analysis="")
            yield from _read_events(table, provenance, options)
    else:
        table = by_label[_choose_analysis(list(by_label), options.analysis)]
        yield from _read_events(table, _read_provenance(root, table, path), options)


def _get_label(table: LazyTable) -> str:
    return "/".join(name for name in table.path if name not in _GENERIC_GROUPS)


def _choose_analysis(labels: list[str], requested: list[str] | None) -> str:
    if len(labels) == 1:
        return labels[0]
    for substring in requested or _PREFERRED_ANALYSES:
        if matches := [label for label in labels if substring.lower() in label.lower()]:
            return min(matches, key=len)
    raise InputError(f"Found several analyses. Set `analysis` to one of {', '.join(labels)}.")


def _read_provenance(root: Container, table: LazyTable, path: Path) -> Provenance:
    label = _get_label(table)
    groups = label.split("/") if label else []
    record = get_value(root, *groups, "priors")
    # PESummary does not update its record of the priors after reweighting.
    reweighting = str(get_value(root, *groups, "meta_data", "meta_data", "reweighting"))
    provenance = Provenance(
        name=_infer_event_name(path, label),
        file=str(path),
        analysis=label,
        priors=parse_priors(get_value(record, "analytic") or record),
        is_reweighted="comoving" in reweighting or bool(_REWEIGHTED_FILE_NAME.search(path.name)),
    )
    if provenance.priors or table.path != ("samples",):
        return provenance
    # PyCBC pickles its priors, and pickles are never loaded. Only 4-OGC's priors are known.
    if "srcmass1" in table.names or "srcmchirp" in table.names:
        priors = _OGC_PRIORS | _infer_ogc_spin_priors(table)
        return replace(provenance, priors=priors, prior_source="as in 4-OGC")
    if get_value(root, "filetype") is not None:
        unknown = BilbyPrior("in PyCBC's pickled record")
        return replace(provenance, priors={"luminosity_distance": unknown})
    return provenance


def _infer_ogc_spin_priors(table: LazyTable) -> dict[str, BilbyPrior]:
    """Infer 4-OGC's spin limits, which are lower in binaries with a neutron star."""
    if not {"spin1_a", "spin2_a"} <= set(table.names):
        return {}
    first, second = table.read(["spin1_a", "spin2_a"]).max()
    limits = {"a_1": MAX_SPIN, "a_2": MAX_SPIN}
    if second <= MAX_LOW_SPIN:
        possible = (limit for limit in (MAX_LOW_SPIN, _OGC_MAX_NSBH_SPIN) if first <= limit)
        limits = {"a_1": next(possible, MAX_SPIN), "a_2": MAX_LOW_SPIN}
    return {name: BilbyPrior("Uniform", {"maximum": limit}) for name, limit in limits.items()}


def _infer_event_name(path: Path, label: str) -> str:
    stem = Path(path.name.removesuffix(".gz")).stem
    # Samplers use one file name for every event, so the directory identifies it.
    if re.fullmatch("(posterior|samples|result|_)+", stem):
        stem = f"{path.absolute().parent.name}/{stem}"
    match = EVENT_NAME.search(f"{stem} {label}")
    return match[0] if match else stem


def _read_events(table: LazyTable, provenance: Provenance, options: ReadOptions) -> Iterator[Event]:
    check_limit("posterior samples", table.row_count)
    names = _select_columns(map_column_names(table.names), provenance, options)
    frame = table.read(list(names.values())).set_axis(list(names), axis=1)
    if "event" not in frame:
        yield build_event(frame, provenance, options)
        return
    event_names = to_text(frame.pop("event"))
    if count := (event_names == "").sum():
        raise InputError(f"Column {names['event']!r} is empty for {count} samples. Fill it in.")
    groups = frame.groupby(event_names, sort=False)
    check_limit("events", len(groups))
    for name, samples in groups:
        # Shorter posteriors may be padded with empty rows.
        yield build_event(samples.dropna(how="all"), replace(provenance, name=str(name)), options)


def _select_columns(
    names: dict[str, str], provenance: Provenance, options: ReadOptions
) -> dict[str, str]:
    """Restrict the result of `map_column_names` to the columns that must be read."""
    required = {"redshift", "luminosity_distance", "weights", "event"}
    required.update(find_mass_pair(names) or ())
    if not names.keys() & {"redshift", "luminosity_distance"}:
        required |= {"mass_1", "mass_1_detector"}
    # A sampler's own prior column is unusable, since it is a density in its internal parameters.
    is_lalinference = names.get("log_likelihood", "log_likelihood") != "log_likelihood"
    if "prior" in names and not is_lalinference:
        required |= {"prior", "mass_ratio", "chi_eff", "a_1"}
    elif "log_prior" in names and not names.keys() & {"log_likelihood", "chi_eff", "a_1"}:
        required |= {"log_prior", "mass_ratio"}
    if uses_chi_eff(options.columns, options.where):
        required |= {"chi_eff"} if "chi_eff" in names else set(SPIN_NAMES)
    required |= select_spin_priors(provenance.priors).keys()
    return {canonical: name for canonical, name in names.items() if canonical in required}
