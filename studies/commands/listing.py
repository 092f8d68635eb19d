"""List the built-in sources, methods and campaigns."""

import inspect
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from rich.console import Group
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from popstudy.popsim.exceptions import make_unknown_name_error, translate_write_errors
from popstudy.studies import registry
from popstudy.studies.design.spec import list_campaigns
from popstudy.studies.plugins.options import REQUIRED, Option
from popstudy.studies.plugins.plugin import Method, Plugin, Source
from popstudy.studies.presentation.terminal import Displayable


@dataclass(frozen=True, kw_only=True)
class Item:
    """One source, method or campaign."""

    kind: str
    name: str
    summary: str
    options: tuple[Option, ...] = ()


@dataclass(frozen=True)
class Listing(Displayable):
    """The result of `list`. It prints as a table."""

    items: Sequence[Item]

    def __rich__(self) -> Group:
        if len(self.items) == 1:
            return _render_details(self.items[0])
        kinds = groupby(self.items, key=lambda item: item.kind)
        sections = (_render_overview(kind, items) for kind, items in kinds)
        return Group(*sections, "`popstudy list NAME` explains the options of one.")


def list(name: str | None = None) -> Listing:
    """Describe every built-in source, method and campaign, or one of them in full.

    Parameters
    ----------
    name : str, optional
        The item whose options to describe.

    Returns
    -------
    Listing
        A table to print. Each of its `items` has a `kind`, `name`, `summary` and `options`.
    """
    plugins: dict[str, type[Plugin]] = {
        **dict.fromkeys(registry.SOURCES, Source),
        **dict.fromkeys(registry.METHODS, Method),
    }
    names = [*plugins, *list_campaigns()]
    if name is not None and name not in names:
        raise make_unknown_name_error("source, method or campaign", name, names)
    return Listing(
        [
            _describe_plugin(plugins[key].find(key, Path()))
            if key in plugins
            else _describe_campaign(key)
            for key in ([name] if name else names)
        ]
    )


def copy(campaign: str, to: Path | str | None = None) -> Path:
    """Copy a bundled campaign, with its comments, as a template for a study.

    Parameters
    ----------
    campaign : str
        Its name, as `list` gives it.
    to : path, optional
        The new file, or its directory (by default the working one). No file is overwritten.

    Returns
    -------
    pathlib.Path
        The copy.
    """
    if campaign not in list_campaigns():
        raise make_unknown_name_error("campaign", campaign, list_campaigns())
    source = list_campaigns()[campaign]
    target = Path(to or ".")
    target = target / source.name if target.is_dir() else target
    with translate_write_errors(target), target.open("xb") as file:
        file.write(source.read_bytes())
    return target


def _describe_plugin(plugin: Plugin) -> Item:
    summary = (inspect.getdoc(plugin.code.load()) or "").partition("\n")[0]
    options = tuple(plugin.signature.options.values())
    return Item(kind=plugin.kind, name=plugin.name, summary=summary, options=options)


def _describe_campaign(name: str) -> Item:
    first_line = list_campaigns()[name].read_text(encoding="utf-8").partition("\n")[0]
    return Item(kind="campaign", name=name, summary=first_line.lstrip("# "))


def _render_overview(kind: str, items: Iterable[Item]) -> Group:
    table = _create_grid(width=19)
    for item in items:
        table.add_row(item.name, Text(item.summary))
        if item.options:
            table.add_row("", Text(", ".join(option.name for option in item.options), style="dim"))
    return Group(Text(f"{kind.capitalize()}s", style="bold"), Padding(table, (0, 0, 1, 2)))


def _render_details(item: Item) -> Group:
    table = _create_grid(width=30)
    for option in item.options:
        table.add_row(Text(format_option(option)), Text(option.help_text))
    return Group(Text(f"{item.name} ({item.kind}): {item.summary}"), Padding(table, (1, 0, 0, 2)))


def format_option(option: Option) -> str:
    """Format an option and its default in the syntax of a study file."""
    if option.default is REQUIRED:
        return f"{option.name} (required)"
    if option.default is None:
        return option.name
    return f"{option.name} = {json.dumps(option.default, default=str)}"


def _create_grid(*, width: int) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", width=width, overflow="fold")
    table.add_column()
    return table
