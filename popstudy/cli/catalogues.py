"""The commands that take a real catalogue."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import popstudy
from popstudy.cli.shared import (
    Json,
    Level,
    Out,
    Replicates,
    RerunChanged,
    Scheduler,
    Seed,
    Settings,
    Study,
    Workers,
    parse_settings,
    print_result,
)

Files = Annotated[list[Path], Argument(help="A table, or posterior files or their directory.")]
Method = Annotated[str | None, Option(help="A built-in name, or file.py:function.")]
Columns = Annotated[str | None, Option(metavar="A,B", help="Columns or arithmetic on them.")]
Where = Annotated[str | None, Option(metavar="EXPR", help="Keep the rows where this holds.")]
Errors = Annotated[
    str | None, Option(metavar="A,B", help="The columns' errors; x=LOW:HIGH if asymmetric.")
]
Limits = Annotated[
    str | None, Option(metavar="X=FLAG", help="The column that marks which values are limits.")
]
Weights = Annotated[
    str | None, Option(metavar="EXPR", help="The number of objects that each row represents.")
]
Select = Annotated[str | None, Option(metavar="NAME", help="A pulsar selection.")]
Injections = Annotated[Path | None, Option(metavar="FILE", help="Correct for selection.")]


def fit(
    files: Files,
    method: Method = None,
    settings: Settings = None,
    columns: Columns = None,
    where: Where = None,
    errors: Errors = None,
    limits: Limits = None,
    weights: Weights = None,
    select: Select = None,
    injections: Injections = None,
    seed: Seed = 0,
    level: Level = 0.9,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the clusters in a catalogue."""
    fitted = popstudy.fit(
        files,
        method=method,
        options=parse_settings(settings),
        columns=columns,
        where=where,
        errors=errors,
        limits=limits,
        weights=weights,
        select=select,
        injections=injections,
        seed=seed,
        level=level,
        out=out,
    )
    print_result(fitted, as_json=as_json)


def audit(
    files: Files,
    labels: Annotated[
        str | None, Option(metavar="EXPR", help="Your own clusters: a column, or a condition.")
    ] = None,
    method: Method = None,
    null: Annotated[
        str | None, Option(metavar="MODEL", help="Test bumps and dips against this smooth model.")
    ] = None,
    settings: Settings = None,
    columns: Columns = None,
    where: Where = None,
    errors: Errors = None,
    limits: Limits = None,
    weights: Weights = None,
    select: Select = None,
    injections: Injections = None,
    seed: Seed = 0,
    out: Out = None,
    workers: Workers = None,
    replicates: Annotated[
        int | None, Option(min=1, help="The maximum trials in each series of reruns or mocks.")
    ] = None,
    scheduler: Scheduler = None,
    rerun_changed: RerunChanged = False,
    as_json: Json = False,
) -> None:
    """Are the clusters in a catalogue, or its bumps, real?"""
    audited = popstudy.audit(
        files,
        labels=labels,
        null=null,
        method=method,
        options=parse_settings(settings),
        columns=columns,
        where=where,
        errors=errors,
        limits=limits,
        weights=weights,
        select=select,
        injections=injections,
        seed=seed,
        out=out,
        workers=workers,
        replicates=replicates,
        scheduler=scheduler,
        rerun_changed=rerun_changed,
    )
    print_result(audited, as_json=as_json)


def infer(
    study: Study,
    files: Files,
    summaries: Annotated[
        str | None, Option(metavar="FILE.py:FUNCTION", help="Your own summaries of a catalogue.")
    ] = None,
    settings: Settings = None,
    columns: Columns = None,
    where: Where = None,
    errors: Errors = None,
    limits: Limits = None,
    weights: Weights = None,
    select: Select = None,
    injections: Injections = None,
    seed: Annotated[int | None, Option(min=0, help="Overrides the study's.")] = None,
    level: Annotated[float | None, Option(help="Overrides the study's interval level.")] = None,
    out: Out = None,
    workers: Workers = None,
    replicates: Replicates = None,
    scheduler: Scheduler = None,
    rerun_changed: RerunChanged = False,
    as_json: Json = False,
) -> None:
    """Which model made a catalogue, and does it fit?"""
    inferred = popstudy.infer(
        study,
        files,
        summaries=summaries,
        options=parse_settings(settings),
        columns=columns,
        where=where,
        errors=errors,
        limits=limits,
        weights=weights,
        select=select,
        injections=injections,
        seed=seed,
        level=level,
        out=out,
        workers=workers,
        replicates=replicates,
        scheduler=scheduler,
        rerun_changed=rerun_changed,
    )
    print_result(inferred, as_json=as_json)
