"""The commands that run, score and describe simulation studies."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import popstudy
from popstudy.cli.shared import (
    Json,
    Level,
    Out,
    Replicates,
    RerunChanged,
    RunDirectory,
    Scheduler,
    Seed,
    Settings,
    Study,
    Workers,
    parse_settings,
    print_result,
    print_summary,
)
from popstudy.popsim.exceptions import InputError


def run(
    study: Study,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: runs/STUDY.")] = None,
    workers: Workers = None,
    replicates: Replicates = None,
    scheduler: Scheduler = None,
    rerun_changed: RerunChanged = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Count trials and time a pilot.")] = False,
) -> None:
    """Run a study, or resume or extend it."""
    out = out or Path("runs", Path(study).stem)
    if dry_run:
        print_result(popstudy.dry_run(study, out, workers=workers, replicates=replicates))
        return
    try:
        results = popstudy.run(
            study,
            out,
            workers=workers,
            replicates=replicates,
            scheduler=scheduler,
            rerun_changed=rerun_changed,
        )
    except KeyboardInterrupt:
        print("Stopped. Finished trials are stored; the same command resumes.", file=sys.stderr)
        raise
    print_result(results)
    print(f"Report: {out / 'report.html'}")


def show_status(directory: RunDirectory) -> None:
    """Show a run's progress."""
    print_result(popstudy.status(directory))


def write_report(directory: RunDirectory) -> None:
    """Write the results and report from the trials finished so far."""
    print_result(popstudy.report(directory))
    print(f"Report: {directory / 'report.html'}")


def check(
    directory: RunDirectory,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Also write JUnit XML.")] = None,
) -> None:
    """Evaluate a study's [[check]] entries on a run."""
    print_result(popstudy.check(directory, junit=junit))


def replay(
    study: Annotated[str, Argument(help="A study, or the --out directory of its run.")],
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A swept option's value.")
    ] = None,
    method: Annotated[str | None, Option(help="A method's label.")] = None,
    replicate: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Run one trial in the foreground, for debugging."""
    trial = popstudy.replay(
        study, cell=parse_settings(settings), method=method, replicate=replicate
    )
    catalogue, result = trial
    print_summary(catalogue, catalogue.statistics)
    print_summary(result, result.diagnostics)


def list_items(
    name: Annotated[str | None, Argument(help="The item whose options to describe.")] = None,
) -> None:
    """Describe the sources, methods and campaigns."""
    print_result(popstudy.list(name))


def copy(campaign: str, to: Annotated[Path | None, Argument()] = None) -> None:
    """Copy a bundled campaign, to start a study from."""
    print(f"Wrote {popstudy.copy(campaign, to)}")


def simulate(
    source: Annotated[str, Argument(help="A built-in name, or file.py:function.")],
    out: Annotated[Path | None, Option(metavar="FILE", help="FILE.csv or FILE.nc.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Simulate one mock catalogue."""
    options = parse_settings(settings)
    for name in options.keys() & {"seed", "out"}:
        raise InputError(f"`{name}` is not an option of the source. Give it as --{name}.")
    catalogue = popstudy.simulate(source, seed=seed, out=out, **options)
    print_summary(catalogue, catalogue.statistics)
    print(f"Wrote {out}" if out else "--out FILE saves it.")


def forecast(
    study: Study,
    target: Annotated[str, Option(metavar="MEASURE=VALUE", help="Such as recovery=0.9.")],
    max_size: Annotated[int | None, Option(help="The largest catalogue to try.")] = None,
    out: Out = None,
    workers: Workers = None,
    replicates: Replicates = None,
    scheduler: Scheduler = None,
    rerun_changed: RerunChanged = False,
    as_json: Json = False,
) -> None:
    """How many detections reach a target?"""
    forecasts = popstudy.forecast(
        study,
        target=target,
        max_size=max_size,
        out=out,
        workers=workers,
        replicates=replicates,
        scheduler=scheduler,
        rerun_changed=rerun_changed,
    )
    print_result(forecasts, as_json=as_json)


def score(
    table: Path,
    estimate: Annotated[str, Option(metavar="COL", help="The estimates.")],
    truth: Annotated[str, Option(metavar="VALUE|COL", help="The true value.")],
    se: Annotated[str | None, Option(metavar="COL", help="Their standard errors.")] = None,
    low: Annotated[str | None, Option(metavar="COL", help="Lower bounds of intervals.")] = None,
    high: Annotated[str | None, Option(metavar="COL", help="Upper bounds of intervals.")] = None,
    method: Annotated[str | None, Option(metavar="COL", help="The methods' names.")] = None,
    by: Annotated[str | None, Option(metavar="COL,COL", help="The factors.")] = None,
    reference: Annotated[str | None, Option(metavar="NAME", help="The baseline method.")] = None,
    replicate: Annotated[
        str | None, Option(metavar="COL", help="Pairs the methods' rows. Default: their order.")
    ] = None,
    level: Level = 0.95,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Write the scores.")] = None,
) -> None:
    """Score a table of estimates from any software."""
    from popstudy.studies.presentation.score_tables import build_detail_table

    scores = popstudy.score(
        table,
        estimate=estimate,
        truth=truth,
        se=se,
        low=low,
        high=high,
        method=method,
        by=by,
        reference=reference,
        replicate=replicate,
        level=level,
        out=out,
    )
    print_result(build_detail_table(scores))


def rerun_paper(
    name: Annotated[str, Argument(help="mandel-2017 or igoshev-popov-2013.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: runs/NAME.")] = None,
    full: Annotated[bool, Option("--full", help="Run the full number of replicates.")] = False,
    psrcat: Annotated[Path | None, Option(help="The ATNF pulsar catalogue.")] = None,
    bursts: Annotated[Path | None, Option(help="The BATSE burst catalogue.")] = None,
    xray: Annotated[Path | None, Option(help="A table of X-ray binaries.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Rerun a paper's analyses and redraw its figures."""
    out = out or Path("runs", name)
    catalogues: dict[str, Any] = {"psrcat": psrcat, "bursts": bursts, "xray": xray}
    popstudy.paper(name, out, full=full, workers=workers, scheduler=scheduler, **catalogues)
