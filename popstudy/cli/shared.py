"""The options that several commands share, and the printing of results."""

import json
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from popstudy.popsim.exceptions import InputError

Study = Annotated[str, Argument(help="A study file, or a bundled campaign's name.")]
RunDirectory = Annotated[Path, Argument(metavar="DIR", help="The --out directory of a run.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output directory.")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Level = Annotated[float, Option(help="The level of intervals.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="An option; see `popstudy list`.")
]
Workers = Annotated[int | None, Option(help="Local processes. Default: one for each core.")]
Replicates = Annotated[int | None, Option(min=1, help="Overrides the study's.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler.")]
RerunChanged = Annotated[
    bool, Option("--rerun-changed", help="Rerun trials whose code or data has changed.")
]


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Parse KEY=VALUE pairs. A value is TOML if it is valid as such, or else a string."""
    options: dict[str, Any] = {}
    for setting in settings or ():
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting} has no value. Write it as KEY=VALUE.")
        options[key.strip()] = _parse_value(text.strip())
    return options


def _parse_value(text: str) -> Any:
    if re.fullmatch(r"[\d:.]*:[\d:.]*", text):  # TOML would read the ratio 10:10:20 as a time
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def print_summary(result: Any, numbers: Mapping[str, float]) -> None:
    """Print a catalogue or a result, with its notes and some numbers."""
    lines = (f"  {name} = {value:.6g}" for name, value in numbers.items())
    print(result, *result.notes, *lines, sep="\n")


def print_result(result: Any, *, as_json: bool = False) -> None:
    """Print a command's result, and exit with its code if that is not 0."""
    from rich.console import Console

    if as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    else:
        Console(highlight=False).print(result)
    if code := getattr(result, "exit_code", 0):
        raise typer.Exit(code)
