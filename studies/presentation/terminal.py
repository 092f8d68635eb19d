"""Render a `Document` with Rich, for the terminal, `print` and notebooks."""

import io
from collections.abc import Iterator

from rich import box, table
from rich.console import Console, Group, RenderableType
from rich.text import Text

from popstudy.studies.presentation.document import (
    Block,
    Definitions,
    Document,
    Heading,
    Notes,
    Paragraph,
    Table,
)
from popstudy.studies.presentation.formatting import format_count

_EXPORT_WIDTH = 100
_STYLES = {"none": "", "strong": "bold", "warning": "bold red"}


class Displayable:
    """A mixin that derives `str` and the notebook display from `__rich__`."""

    def __rich__(self) -> RenderableType:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._record().export_text().rstrip()

    def _repr_html_(self) -> str:
        template = '<pre style="line-height: 1.25">{code}</pre>'
        return self._record().export_html(inline_styles=True, code_format=template)

    def _record(self) -> Console:
        console = Console(file=io.StringIO(), record=True, width=_EXPORT_WIDTH, force_jupyter=False)
        console.print(self)
        return console


class DocumentResult(Displayable):
    """A result that is displayed by rendering its document."""

    def build_document(self) -> Document:
        """Lay out the result, for the terminal and for the report."""
        raise NotImplementedError

    def __rich__(self) -> Group:
        return render_document(self.build_document())


def render_document(document: Document) -> Group:
    """Render the text and the uncollapsed tables, with a blank line between blocks."""
    parts: list[RenderableType] = []
    for block in document.blocks:
        if rendered := list(_render_block(block)):
            parts += rendered if isinstance(block, Heading) else [*rendered, Text()]
    return Group(*parts[:-1])


def _render_block(block: Block) -> Iterator[RenderableType]:
    match block:
        case Heading(text):
            yield Text(text, style="bold underline")
        case Paragraph(text, emphasis):
            yield Text(text, style=_STYLES[emphasis])
        case Notes(items):
            grid = table.Table.grid(padding=(0, 1))  # gives a hanging indent
            grid.add_column()
            grid.add_column(overflow="fold")
            for item in items:
                grid.add_row("-", Text(item))
            yield grid
        case Definitions(entries):
            for label, lines in entries.items():
                for line in lines:
                    subject, text = (
                        ("", line) if isinstance(line, str) else (f"{line[0]} ", line[1])
                    )
                    yield Text.assemble((f"{label}: {subject}", "bold"), text)
        case Table(collapsed=False, abridged=abridged):
            grid = table.Table(
                box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True
            )
            for heading in abridged.columns:
                grid.add_column(Text(heading), overflow="fold")
            for row in abridged.itertuples(index=False):
                grid.add_row(*(Text(str(cell)) for cell in row))
            yield grid
            caption = block.caption
            if omitted_count := len(block.text) - len(abridged):
                caption += f" --json and the report have {format_count(omitted_count, 'more row')}."
            yield Text(caption, style="dim")
