"""The command line: each command parses its arguments and calls the function of the same name."""

import io
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

import popstudy
from popstudy.cli import catalogues, studies
from popstudy.popsim.exceptions import InputError
from popstudy.studies.plugins.gc_freeze import freeze_collector
from popstudy.studies.presentation.exit_codes import EXIT_BAD_INPUT
from popstudy.studies.runner import progress

app = typer.Typer(
    help="Simulation studies of methods that find subpopulations in astronomical catalogues.\n\n"
    "Exit codes: 0 done, 1 a check failed, 2 bad input, 3 inconclusive.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

COMMANDS: dict[str, Callable[..., None]] = {
    "run": studies.run,
    "status": studies.show_status,
    "report": studies.write_report,
    "check": studies.check,
    "replay": studies.replay,
    "list": studies.list_items,
    "copy": studies.copy,
    "simulate": studies.simulate,
    "fit": catalogues.fit,
    "audit": catalogues.audit,
    "infer": catalogues.infer,
    "forecast": studies.forecast,
    "score": studies.score,
    "paper": studies.rerun_paper,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _print_version(version: Annotated[bool, Option("--version", help="Print it.")] = False) -> None:
    if version:
        print(f"popstudy {popstudy.__version__}")
        raise typer.Exit


def main() -> None:
    """Run the `popstudy` program."""
    freeze_collector()
    # A batch queue's time limit sends SIGTERM, which must shut down as cleanly as Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # results contain ± and ≥
    try:
        with progress.track_activity("working"):
            app(prog_name="popstudy")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
