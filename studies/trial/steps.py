"""Run trials: simulate a catalogue once, subsample it, apply each method and record the results."""

import json
import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from popstudy.clustering.result import Clustering, Result
from popstudy.popsim.arrays import Ints
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.truth import Truth
from popstudy.studies.design.plan import Plan, SourceConfiguration, make_plan
from popstudy.studies.design.seeds import create_rng, draw_uniform
from popstudy.studies.design.spec import Study
from popstudy.studies.trial import record as records
from popstudy.studies.trial.estimands import record_truth
from popstudy.studies.trial.record import Record

MAX_TRACEBACK_CHARACTERS = 4000


class Step(NamedTuple):
    """One fit, as indices into the plan. The first two identify its catalogue."""

    configuration: int
    replicate: int
    subset: int
    method: int


class Row(NamedTuple):
    """A finished step, as the journal stores it."""

    step: Step
    status: str
    seconds: float
    catalogue_seconds: float
    record: str  # JSON
    example: str | None = None


References = dict[Step, str]  # the records of successful fits of full catalogues


def make_full_catalogue(plan: Plan, configuration_index: int, replicate: int) -> Catalogue:
    """Simulate a replicate's catalogue, before subsampling."""
    configuration = plan.configurations[configuration_index]
    prior_draw = configuration.prior.draw(configuration.seed_key, replicate)
    return _simulate_catalogue(configuration, replicate, prior_draw)


def make_cell_catalogue(study: Study, cell: Mapping[str, Any], replicate: int) -> Catalogue:
    """Reproduce the catalogue that the methods receive in one cell and replicate."""
    plan = make_plan(study)
    configuration, drop = plan.locate_cell(cell)
    catalogue = make_full_catalogue(plan, configuration, replicate)
    return subsample(plan, Step(configuration, replicate, drop, 0), catalogue)[0]


def subsample(plan: Plan, step: Step, catalogue: Catalogue) -> tuple[Catalogue, Ints | None]:
    """Return the step's subsample and its indices. The subsamples of one catalogue are nested."""
    drop = plan.subsets[step.subset]
    if drop is None:
        return catalogue, None
    rng = create_rng(plan.configurations[step.configuration].seed_key, step.replicate, "drop")
    indices = np.sort(rng.permutation(len(catalogue))[round(drop * len(catalogue)) :])
    return catalogue.take(indices), indices


def apply_method(plan: Plan, step: Step, catalogue: Catalogue) -> Result:
    """Apply the step's method with its random stream."""
    # All methods get common random numbers. Each drop fraction, even 0, has a separate stream.
    purpose = f"method at drop {plan.subsets[step.subset]}"
    rng = create_rng(plan.configurations[step.configuration].seed_key, step.replicate, purpose)
    return plan.methods[step.method](catalogue, rng)


def get_reference_step(plan: Plan, step: Step) -> Step:
    """Return the fit of the full catalogue with which a subsample is compared."""
    replicate = 0 if plan.configurations[step.configuration].fixed else step.replicate
    return Step(step.configuration, replicate, len(plan.drops), step.method)


def is_reference(plan: Plan, step: Step) -> bool:
    """Return whether the step is the reference fit of a full catalogue."""
    return step.subset == len(plan.drops)


def make_failure_row(step: Step, partial_record: Record, error: str, seconds: float = 0) -> Row:
    """Return the row of a step that raised `error`."""
    record = partial_record | {"error": error[-MAX_TRACEBACK_CHARACTERS:]}
    return Row(step, "raised", seconds, 0, json.dumps(record))


def run_steps(
    plan: Plan, steps: Sequence[Step], references: References, *, deadline_s: float
) -> Iterator[Row | Record]:
    """Yield each catalogue's record, then its rows. Start no catalogue after `deadline_s`.

    A source's `InputError` in replicate 0 propagates, since it means that the study is invalid.
    With a prior it concerns only one draw, so only that trial fails.
    """
    deadline = time.monotonic() + deadline_s
    for (index, replicate), group in groupby(steps, key=lambda step: step[:2]):
        start, configuration = time.process_time(), plan.configurations[index]
        prior_draw = configuration.prior.draw(configuration.seed_key, replicate)
        record = record_truth(prior_draw)
        yield record  # in case the source crashes the process
        try:
            catalogue = _simulate_catalogue(configuration, replicate, prior_draw)
            record = records.record_catalogue(catalogue)
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and replicate == 0 and not prior_draw:
                raise
            yield from [make_failure_row(step, record, _format_traceback(error)) for step in group]
            continue
        catalogue_seconds = time.process_time() - start
        yield record
        for step in group:
            row = _run_step(plan, step, catalogue, record, references)
            if row.status == "ok" and is_reference(plan, step):
                references[step] = row.record
            yield row._replace(catalogue_seconds=catalogue_seconds)
            catalogue_seconds = 0
        if time.monotonic() > deadline:
            return


def _simulate_catalogue(
    configuration: SourceConfiguration, replicate: int, prior_draw: Mapping[str, Any]
) -> Catalogue:
    """Call the source, and add `prior_draw` to the catalogue's true parameters."""
    if isinstance(configuration.source, Catalogue):
        return configuration.source
    rng = create_rng(configuration.seed_key, replicate, "catalogue")
    if not prior_draw:
        return configuration.source(rng)
    catalogue = configuration.source(rng, **configuration.get_drawn_options(prior_draw))
    truth = catalogue.truth or Truth()
    return replace(catalogue, truth=replace(truth, parameters={**truth.parameters, **prior_draw}))


def _run_step(
    plan: Plan, step: Step, full_catalogue: Catalogue, base_record: Record, references: References
) -> Row:
    start, example = time.process_time(), None
    try:
        catalogue, indices = subsample(plan, step, full_catalogue)
        base_record = base_record | {"n_objects": len(catalogue)}
        result = apply_method(plan, step, catalogue)
        if is_reference(plan, step):
            record = records.record_reference(result) if isinstance(result, Clustering) else {}
        else:
            seed_key = plan.configurations[step.configuration].seed_key
            jitter = draw_uniform(seed_key, step.replicate, "rank")
            record = base_record | records.record_fit(catalogue, result, plan.level, jitter)
            is_user_method = plan.methods[step.method].entry is None
            if notes := records.collect_notes(catalogue, result, is_user_method=is_user_method):
                record["notes"] = notes
        if isinstance(result, Clustering):
            if indices is not None:
                reference = json.loads(references.get(get_reference_step(plan, step), "{}"))
                record["reference_ok"] = int(bool(reference))
                if reference:
                    record |= records.record_stability(reference, indices, result)
            is_first_or_last = step.configuration in (0, len(plan.configurations) - 1)
            if is_first_or_last and step.replicate == step.subset == 0 and len(catalogue):
                example = json.dumps(records.record_example(catalogue, result))
    except (Exception, SystemExit) as error:
        seconds = time.process_time() - start
        return make_failure_row(step, base_record, _format_traceback(error), seconds)
    status = "ok" if result.converged else "unconverged"
    return Row(step, status, time.process_time() - start, 0, json.dumps(record), example)


def _format_traceback(error: BaseException) -> str:
    """Format without directory names, which vary by machine and must not reach a shared report."""
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        chained = pending.pop()
        for frame in chained.stack:
            frame.filename = Path(frame.filename).name
        pending += filter(None, (chained.__cause__, chained.__context__))
    return "".join(summary.format())
