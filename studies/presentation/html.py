"""Render a `Document` as a self-contained HTML page, with its downloads embedded."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

import popstudy
from popstudy.popsim.tables.write import write_csv
from popstudy.popsim.writing import replace_atomically
from popstudy.studies.migrations import migrate_report
from popstudy.studies.presentation.document import Appendix, Block, Document, Figure, Table
from popstudy.studies.presentation.figure_style import use_style
from popstudy.studies.presentation.glossary import find_terms
from popstudy.studies.presentation.latex import format_table_floats
from popstudy.studies.presentation.references import find_cited_works, format_bibtex

MAX_TABLE_ROWS = 400  # in HTML and LaTeX; the CSV file has every row
PIXELS_PER_INCH = 112
# Matplotlib raises these on values, such as 1e308, that no axis can represent.
PLOTTING_ERRORS = (ArithmeticError, ValueError, IndexError)

_NUMERIC_CELL = re.compile(r"[-+<>]?[\d.,]+(e[-+]\d+)?%?( ±\S+| \(.+\)| to \S+)?|")
_SIDE_FILE = re.compile(rb'<a data-saved="((?:figures|tables)/[\w-]+\.(?:pdf|csv|tex))"')
_MEDIA_TYPES = {".pdf": "application/pdf", ".csv": "text/csv"}
_PROSE_FIELDS = ("text", "items", "entries", "caption", "headings")


def write_html(document: Document, path: Path, *, side_files: bool = True) -> Path:
    """Write `document` to `path`, and return `path`.

    With `side_files`, figures and tables are also saved in the directories figures/ and tables/.
    """
    with use_style():
        renderer = _Renderer(document.expand(), path.parent if side_files else None)
    html = renderer.render().encode(errors="backslashreplace")
    previous = migrate_report(path.read_bytes()) if path.is_file() else b""
    _write_file(path, html)
    # Stale files of the previous report would be mistaken for current results.
    for stale in set(_SIDE_FILE.findall(previous)) - set(_SIDE_FILE.findall(html)):
        (path.parent / stale.decode()).unlink(missing_ok=True)
    return path


class _Renderer:
    """Converts blocks to the elements of page.html, saving side files in `directory`, if any."""

    def __init__(self, document: Document, directory: Path | None) -> None:
        self._document, self._directory = document, directory
        self._elements: list[dict[str, Any]] = []
        self._counts: Counter[str] = Counter()

    def render(self) -> str:
        """Return the page's HTML."""
        for block in self._document.blocks:
            self._add_block(block)
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        template = environment.get_template("page.html")
        return template.render(document=self._document, blocks=self._elements)

    def _add_block(self, block: Block) -> None:
        match block:
            case Figure():
                self._add_figure(block)
            case Table():
                self._add_table(block)
            case Appendix():
                self._add_appendix(block)
            case _:
                self._add(type(block).__name__.lower(), **vars(block))

    def _add(self, kind: str, **content: Any) -> None:
        self._counts[kind] += 1
        self._elements.append({"kind": kind, "number": self._counts[kind], "links": [], **content})

    def _add_figure(self, block: Figure) -> None:
        pdf, svg, figure = io.BytesIO(), io.BytesIO(), block.figure
        try:
            with use_style(), np.errstate(all="ignore"):
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
                figure.set_layout_engine("none")  # the first save computed the layout
                figure.savefig(svg, format="svg", metadata={"Date": None})
        except PLOTTING_ERRORS as error:
            text = f"The figure {block.name} could not be drawn from these values: {error!r}."
            self._add("paragraph", text=text, emphasis="none")
            return
        self._add(
            "figure",
            caption=block.caption,
            image=_to_data_url("image/svg+xml", svg.getvalue()),
            width=round(figure.get_figwidth() * PIXELS_PER_INCH),
            links=[self._export("PDF", f"figures/{block.name}.pdf", pdf.getvalue())],
        )

    def _add_table(self, block: Table) -> None:
        caption, document = block.caption, self._document
        if len(block.text) > MAX_TABLE_ROWS:
            caption += f" The first {MAX_TABLE_ROWS} rows are shown; the CSV file has all."
        headings = list(map(str, block.text.columns))
        displayed = block.text.head(MAX_TABLE_ROWS).itertuples(index=False)
        rows = [list(map(_format_table_cell, row)) for row in displayed]
        numeric = [all(_NUMERIC_CELL.fullmatch(r[i]) for r in rows) for i in range(len(headings))]
        default_origin = f"From the report “{document.title}” of popstudy {popstudy.__version__}."
        tex = format_table_floats(
            headings,
            rows,
            numeric=numeric,
            key_count=block.key_count,
            caption=f"{caption} {document.origin or default_origin}",
            label=block.name,
        )
        csv = io.StringIO()
        write_csv(block.numbers, csv)
        links = [
            self._export("CSV", f"tables/{block.name}.csv", csv.getvalue().encode()),
            self._export("LaTeX", f"tables/{block.name}.tex", tex.encode()),
        ]
        content = {"headings": headings, "rows": rows, "numeric": numeric}
        self._add("table", caption=caption, collapsed=block.collapsed, links=links, **content)

    def _add_appendix(self, block: Appendix) -> None:
        works = find_cited_works(block.methods)
        bibtex = format_bibtex(works)
        self._add("heading", text="Methods, to adapt for a paper")
        self._add("paragraph", text=block.methods, emphasis="none")
        self._add("references", references=[work.reference for work in works])
        link = self._export("references.bib", "references.bib", bibtex.encode())
        self._add("code", text=bibtex, summary="BibTeX", links=[link])
        elements = [element for element in self._elements if element["kind"] != "code"]
        prose = [element.get(name) for element in elements for name in _PROSE_FIELDS]
        text = " ".join(_iter_strings([self._document.subtitle, *prose]))
        if terms := find_terms(text) | dict(block.terms):
            self._add("heading", text="Glossary")
            self._add("definitions", entries={t: [terms[t]] for t in sorted(terms, key=str.lower)})
        self._add("heading", text="Provenance")
        software = {"Software": [f"popstudy {popstudy.__version__}"]}
        self._add("definitions", entries=block.provenance.entries | software)

    def _export(self, label: str, relative_path: str, contents: bytes) -> dict[str, str]:
        """Return a link that embeds `contents`. A path in a subdirectory is also saved to disk."""
        path, saved_path = Path(relative_path), ""
        if self._directory is not None and "/" in relative_path:
            _write_file(self._directory / path, contents)
            saved_path = relative_path
        url = _to_data_url(_MEDIA_TYPES.get(path.suffix, "text/plain"), contents)
        return {"label": label, "name": path.name, "url": url, "saved_path": saved_path}


def _write_file(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replace_atomically(path) as temporary:
        temporary.write_bytes(contents)


def _to_data_url(media_type: str, contents: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(contents).decode()}"


def _iter_strings(value: object) -> Iterator[str]:
    """Yield every string in nested sequences and mappings, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from _iter_strings(item)


def _format_table_cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)
