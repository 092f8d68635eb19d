"""Build a catalogue from events and, optionally, injections that describe the same mergers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from popstudy.popsim.arrays import Bools, Floats
from popstudy.popsim.catalogue import Catalogue, Samples, Selection
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw.coordinates import (
    QUANTITY_NAMES,
    Binaries,
    Coordinates,
    tabulate_quantities,
)
from popstudy.popsim.gw.masses import MASS_COORDINATES, MASS_RANGES
from popstudy.popsim.gw.redshift import RedshiftModel
from popstudy.popsim.readers.gw.events import Event
from popstudy.popsim.readers.gw.injections import DetectedInjections, read_injections
from popstudy.popsim.readers.options import ReadOptions
from popstudy.popsim.tables.expressions import parse_expression
from popstudy.popsim.tables.row_filter import RowFilter
from popstudy.popsim.text import format_list

_MAX_LISTED_EVENTS = 6
_MAX_MISCLASSIFIED_FRACTION = 0.02  # of the selected events' samples, on the other side of a cut
_EVENT_COLUMNS = ("name", *QUANTITY_NAMES)  # what `where` can test in posterior samples
_SOURCE_PROPERTY = re.compile("mass|chi_|spin|redshift|distance", re.IGNORECASE)
# The only event that shares its date with an event that is named by the date alone.
_SECOND_EVENT_OF_DAY = "GW190521_074359"
_CUT_REMEDY = (
    "Fit all the events, and then integrate over the region with Fit.rate, as in "
    "popstudy.open_fit(DIRECTORY).rate('m1 > 45')."
)


def select_events(events: list[Event], where: str | None) -> tuple[list[Event], list[str]]:
    """Return the distinct events whose name and posterior medians pass `where`, and notes."""
    events, notes = _deduplicate(events)
    if where is None:
        return events, notes
    names = set(parse_expression(where, list(_EVENT_COLUMNS)).columns) - {"name"}
    medians = [tabulate_quantities(event.binaries, names).median() for event in events]
    table = pd.DataFrame(medians, index=range(len(events)))
    table["name"] = [event.provenance.name for event in events]
    rows = RowFilter(frame=table, noun="events").apply_condition(where)
    return [events[row] for row in rows.frame.index], [*notes, *rows.notes]


def build_event_catalogue(
    events: list[Event],
    options: ReadOptions,
    notes: Iterable[str],
    extra_columns: Mapping[str, Any],
    where_columns: Sequence[str] = _EVENT_COLUMNS,
) -> Catalogue:
    """Transform the events to the coordinates of `options.columns`, and attach any injections.

    `extra_columns` have one value per event. `where_columns` are the names available to `where`.
    """
    coordinates = Coordinates.parse(options.columns)
    values, log_priors = [], []
    for event in events:
        try:
            points, log_correction = coordinates.transform(event.binaries, event.max_spins)
        except InputError as error:
            raise InputError(f"{event.provenance.name}: {error}") from None
        values.append(points)
        log_priors.append(event.log_prior + log_correction)
    samples = Samples(
        values=np.concatenate(values),
        offsets=np.cumsum([0, *map(len, values)]),
        log_prior=np.concatenate(log_priors),
        latent=_get_latent(coordinates, [event.binaries.redshift for event in events]),
    )
    notes = [*notes, *_describe_events(events), *coordinates.notes]
    has_model = options.injections or any(event.binaries.redshift is not None for event in events)
    if has_model:
        notes.append(
            f"Unless the method fits them, the merger rate scales as (1 + z)^{options.kappa:g}, "
            "and spins are isotropic with uniform magnitudes."
        )
    selection = None
    if options.injections:
        injections, mask = read_injections(options.injections, options), None
        _validate_mass_coverage(events, injections.binaries)
        notes.append(injections.note)
        if options.where:
            mask = _filter_injections(options.where, where_columns, events, injections.binaries)
            scope = "but not the injections" if mask is None else "at a gap, and the injections too"
            notes.append(f"`where` cuts the events {scope}.")
        selection = _build_selection(coordinates, injections, options, mask)
    names = tuple(coordinates.expressions)
    sources = tuple(expression.source for expression in coordinates.expressions.values())
    has_masses = sources[:2] == names[:2] == MASS_COORDINATES
    return Catalogue(
        points=np.array([np.median(points, axis=0) for points in values]),
        coordinates=names,
        definitions=coordinates.definitions,
        errors=samples.moments()[1],
        samples=samples,
        selection=selection,
        columns={
            "name": np.array([event.provenance.name for event in events], dtype=object),
            "prior": np.array([event.prior_description for event in events], dtype=object),
            **extra_columns,
        },
        ranges=MASS_RANGES if has_masses else {},
        ordered=has_masses,
        statistics=options.redshift_model.to_statistics() if has_model else {},
        notes=tuple(notes),
    )


def read_selection(path: Path, like: Catalogue) -> Selection:
    """Read an injection set in the coordinates and redshift model of the catalogue `like`."""
    model = RedshiftModel.from_statistics(like.statistics) or RedshiftModel()
    options = ReadOptions.model_validate({"injections": path, **model.to_statistics()})
    definitions = like.definitions
    columns = [f"{c}={definitions[c]}" if c in definitions else c for c in like.coordinates]
    return _build_selection(Coordinates.parse(columns), read_injections(path, options), options)


def _build_selection(
    coordinates: Coordinates,
    injections: DetectedInjections,
    options: ReadOptions,
    mask: Bools | None = None,
) -> Selection:
    points, log_correction = coordinates.transform(injections.binaries, injections.max_spins)
    is_used = np.isfinite(injections.log_weights) & (True if mask is None else mask)
    latent = _get_latent(coordinates, [injections.binaries.redshift])
    return Selection(
        points=points[is_used],
        log_weights=(injections.log_weights - log_correction)[is_used],
        generated=injections.generated_count,
        latent={name: values[is_used] for name, values in latent.items()},
        rate_unit=f"Gpc^-3 yr^-1 at z = {options.reference_redshift:g}",
    )


def _get_latent(coordinates: Coordinates, redshifts: list[Floats | None]) -> dict[str, Floats]:
    """Return the redshifts, if all are known and not a coordinate, so that kappa can be fitted."""
    known = [values for values in redshifts if values is not None]
    is_latent = len(known) == len(redshifts) and not coordinates.uses("redshift")
    return {"redshift": np.concatenate(known)} if is_latent else {}


def _deduplicate(events: list[Event]) -> tuple[list[Event], list[str]]:
    """Drop each reweighted copy in a release, which is a subset of the original samples."""
    names = {event.provenance.name for event in events}
    by_name: dict[str, Event] = {}
    duplicated = []
    for event in events:
        name = event.provenance.name
        date = name.partition("_")[0]
        if date in names and re.fullmatch(r"GW\d+", date) and name != _SECOND_EVENT_OF_DAY:
            name = date
        if (previous := by_name.setdefault(name, event)) is event:
            continue
        if previous.provenance.is_reweighted == event.provenance.is_reweighted:
            raise InputError(
                f"{name} is in both {previous.provenance.file} and {event.provenance.file}, and "
                "would count twice. Remove one or, if they are different events, rename one."
            )
        by_name[name] = previous if event.provenance.is_reweighted else event
        duplicated.append(name)
    listed = format_list(duplicated, max_count=_MAX_LISTED_EVENTS)
    return list(by_name.values()), [f"Skipped reweighted copies of {listed}."] if duplicated else []


def _describe_events(events: list[Event]) -> list[str]:
    """Return each distinct prior or note, with the events to which it applies."""
    groups = defaultdict(list)
    for event in events:
        analysis = [f"Analysis {event.provenance.analysis}"] if event.provenance.analysis else []
        for note in (f"Prior divided out: {event.prior_description}", *analysis, *event.notes):
            groups[note].append(event.provenance.name)
    return [
        f"{note}. For {format_list(names, max_count=_MAX_LISTED_EVENTS)}."
        for note, names in sorted(groups.items())
    ]


def _validate_mass_coverage(events: Sequence[Event], injected: Binaries) -> None:
    """Reject events whose median secondary mass is below that of every injection."""
    min_mass = injected.m2.min()
    names = [event.provenance.name for event in events if np.median(event.binaries.m2) < min_mass]
    if names:
        raise InputError(
            f"The injections extend down to {min_mass:.3g} solar masses, so the sensitivity is "
            f"unknown for events with a lower m2: {', '.join(names)}. Use injections that include "
            f'neutron stars, or exclude those events with --where "mass_2_source > {min_mass:.3g}".'
        )


def _filter_injections(
    where: str, columns: Sequence[str], events: Sequence[Event], injected: Binaries
) -> Bools | None:
    """Mask the injections that pass `where`, or return None if it tests no source property.

    Events are cut on measured values, and injections on true values. The two agree only if the cut
    lies in a gap between the events, so any other cut is rejected.
    """
    cuts = [
        term
        for term in parse_expression(where, list(columns)).split_conjunction()
        if any(name in QUANTITY_NAMES or _SOURCE_PROPERTY.search(name) for name in term.columns)
    ]
    if not cuts:
        return None
    sets = [injected, *(event.binaries for event in events)]
    for name in (name for cut in cuts for name in cut.columns):
        # In GWOSC's list, chirp_mass is in the detector frame.
        is_known = name in QUANTITY_NAMES and (name != "chirp_mass" or "ln_m1" in columns)
        if not is_known or any(tabulate_quantities(item, [name])[name].hasnans for item in sets):
            raise InputError(f"`where` on {name} cannot be applied to injections. {_CUT_REMEDY}")

    def evaluate_cuts(binaries: Binaries) -> Bools:
        return np.all([cut.evaluate(tabulate_quantities(binaries, cut.columns)) for cut in cuts], 0)

    misclassified = np.mean([1 - evaluate_cuts(event.binaries).mean() for event in events])
    if misclassified > _MAX_MISCLASSIFIED_FRACTION:
        raise InputError(
            f"where={where!r} is a selection effect that the injections cannot correct: "
            f"{misclassified:.0%} of the selected events' samples fail it. {_CUT_REMEDY}"
        )
    if not (mask := evaluate_cuts(injected)).any():
        raise InputError(f"No injection passes where={where!r}. Use a set that covers the events.")
    return mask
