"""A result laid out as a sequence of blocks, which `terminal.py` and `html.py` both render.

Blocks hold literal text: neither renderer interprets markup in it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd

type Line = str | tuple[str, str]  # a sentence, or its subject (set in bold) and its predicate
type Emphasis = Literal["none", "strong", "warning"]


@dataclass(frozen=True)
class Heading:
    """The start of a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A paragraph of text."""

    text: str
    emphasis: Emphasis = "none"


@dataclass(frozen=True)
class Notes:
    """A bulleted list."""

    items: list[str]


@dataclass(frozen=True)
class Definitions:
    """Labels, each with one or more lines of text."""

    entries: dict[str, list[Line]]


@dataclass(frozen=True, eq=False)
class Table:
    """A table. `Document.add_table` describes the fields."""

    name: str
    text: pd.DataFrame
    caption: str
    numbers: pd.DataFrame
    key_count: int
    collapsed: bool
    abridged: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure, which only HTML displays."""

    name: str
    figure: matplotlib.figure.Figure
    caption: str


@dataclass(frozen=True)
class Code:
    """Preformatted text, which only HTML displays, collapsed under `summary` if there is one."""

    text: str
    summary: str | None = None


@dataclass(frozen=True)
class Appendix:
    """The closing sections, which only HTML displays. `Document.add_appendix` describes them."""

    methods: str
    provenance: Definitions
    terms: Mapping[str, str]


@dataclass(frozen=True)
class Deferred:
    """Blocks that only HTML displays, and that are built only then."""

    build: Callable[[Document], object]


type Block = Heading | Paragraph | Notes | Definitions | Table | Figure | Code | Appendix | Deferred


@dataclass
class Document:
    """A result's layout. Add blocks in reading order.

    Attributes
    ----------
    title, subtitle
        The header of the HTML page. The terminal displays only the blocks.
    origin
        A sentence on the provenance of the numbers. It is appended to the caption of each exported
        table, so that the table is self-contained.
    """

    title: str
    subtitle: str = ""
    origin: str = ""
    blocks: list[Block] = field(default_factory=list)

    @property
    def tables(self) -> dict[str, Table]:
        """The tables, by name."""
        return {block.name: block for block in self.blocks if isinstance(block, Table)}

    @property
    def figures(self) -> dict[str, Figure]:
        """The figures, by name. Deferred figures are absent until `expand` builds them."""
        return {block.name: block for block in self.blocks if isinstance(block, Figure)}

    def add_heading(self, text: str) -> None:
        """Start a section."""
        self.blocks.append(Heading(text))

    def add_paragraph(self, text: str, emphasis: Emphasis = "none") -> None:
        """Add a paragraph."""
        self.blocks.append(Paragraph(text, emphasis))

    def add_notes(self, items: Iterable[str], heading: str | None = None) -> None:
        """Add a bulleted list, in a new section if `heading` is given. Add nothing if empty."""
        if notes := list(items):
            self.blocks += [Heading(heading), Notes(notes)] if heading else [Notes(notes)]

    def add_definitions(self, entries: Mapping[str, object]) -> None:
        """Add labels beside their text. A value that is a list gives its label several `Line`s."""
        self.blocks.append(_build_definitions(entries))

    def add_code(self, text: str, summary: str | None = None) -> None:
        """Add preformatted text, collapsed under `summary` if there is one."""
        self.blocks.append(Code(text, summary))

    def add_figure(self, name: str, figure: matplotlib.figure.Figure, caption: str) -> None:
        """Add a figure, which is exported as NAME.pdf. Its error bars should be 95% intervals."""
        self.blocks.append(Figure(name, figure, caption))

    def add_table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        *,
        numbers: pd.DataFrame | None = None,
        key_count: int = 1,
        collapsed: bool = False,
        abridged: pd.DataFrame | None = None,
    ) -> None:
        """Add a table, which is exported as NAME.tex and NAME.csv.

        Parameters
        ----------
        numbers
            The unformatted values for the CSV file, if `table` holds text such as "0.9 ±0.1".
        key_count
            The number of leading columns that identify a row. LaTeX repeats them in a split table.
        collapsed
            Whether HTML initially hides the table. The terminal omits a collapsed table.
        abridged
            A smaller version for the terminal, if `table` is too wide or too long for it.
        """
        numbers = table if numbers is None else numbers
        abridged = table if abridged is None else abridged
        self.blocks.append(Table(name, table, caption, numbers, key_count, collapsed, abridged))

    def add_appendix(
        self,
        *,
        methods: str,
        inputs: Mapping[str, object],
        seed: int | None,
        terms: Mapping[str, str] | None = None,
    ) -> None:
        """Add the methods, references, glossary and provenance that make a report self-contained.

        Parameters
        ----------
        methods
            A paragraph for a paper. The works of references.bib that it cites are listed in full.
        inputs
            The files, options or command, as for `add_definitions`.
        seed
            The random seed, if there is one.
        terms
            Definitions specific to this document. Those of `glossary.py` that it uses are added.
        """
        provenance = _build_definitions({**inputs, **({} if seed is None else {"Seed": seed})})
        self.blocks.append(Appendix(methods, provenance, terms or {}))

    def add_deferred(self, build: Callable[[Document], object]) -> None:
        """Add blocks for HTML alone. `build` adds them to the document that it is passed.

        The terminal never calls `build`, so this is where Matplotlib is imported and used.
        """
        self.blocks.append(Deferred(build))

    def expand(self) -> Document:
        """Return a copy in which the deferred blocks have been built."""
        expanded = replace(self, blocks=[])
        for block in self.blocks:
            if isinstance(block, Deferred):
                block.build(expanded)
            else:
                expanded.blocks.append(block)
        return expanded


def _build_definitions(entries: Mapping[str, object]) -> Definitions:
    """Convert each value to a list of lines, and omit the labels that have none."""
    lines: dict[str, list[Line]] = {
        key: text if isinstance(text, list) else [str(text)] for key, text in entries.items()
    }
    return Definitions({key: text for key, text in lines.items() if any(text)})
