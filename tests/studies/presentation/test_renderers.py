import io

import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.html import write_html
from popstudy.studies.presentation.latex import escape_latex
from popstudy.studies.presentation.references import find_cited_works, format_bibtex, load_works
from popstudy.studies.presentation.terminal import render_document
from popstudy.studies.registry import METHODS, SOURCES


def render_text(document):
    console = Console(width=100, file=io.StringIO())
    console.print(render_document(document))
    return console.file.getvalue()


def test_renderers_display_the_same_blocks_as_literal_text(tmp_path):
    texts = [f"[b]<i>{index}" for index in range(7)]
    document = Document("title")
    document.add_heading(texts[0])
    document.add_paragraph(texts[1], "warning")
    document.add_notes([texts[2]])
    document.add_definitions({texts[3]: texts[4]})
    document.add_table("table", pd.DataFrame({"x": [texts[5]]}), texts[6])
    terminal = render_text(document)
    html = write_html(document, tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in terminal for text in texts)
    assert all(f"[b]&lt;i&gt;{index}" in html for index in range(7)) and "<i>" not in html


def test_render_document_skips_deferred_blocks_and_abridges_tables(tmp_path):
    calls, table = [], pd.DataFrame({"x": ["row-a", "row-b"]})
    document = Document("title")
    document.add_deferred(calls.append)
    document.add_table("short", table, "", abridged=table.head(1))
    document.add_table("hidden", pd.DataFrame({"x": ["row-c"]}), "", collapsed=True)
    terminal = render_text(document)
    assert [row in terminal for row in ("row-a", "row-b", "row-c")] == [True, False, False]
    assert not calls
    html = write_html(document, tmp_path / "report.html").read_text(encoding="utf-8")
    assert len(calls) == 1 and all(row in html for row in ("row-a", "row-b", "row-c"))


def test_write_html_deletes_only_the_previous_reports_stale_files(tmp_path):
    def write_report(*names):
        document = Document('<a href="tables/user.csv">')
        for name in names:
            document.add_table(name, pd.DataFrame({"x": [1]}), "")
        write_html(document, tmp_path / "report.html")

    write_report("current", "stale")
    (tmp_path / "tables/user.csv").touch()
    write_report("current")
    expected = {"current.csv", "current.tex", "user.csv"}
    assert {path.name for path in tmp_path.glob("*/*")} == expected

    (tmp_path / "report.html").write_text('<a href="tables/current.csv">')  # as version 0.1 wrote
    write_report()
    assert {path.name for path in tmp_path.glob("*/*")} == expected - {"current.csv"}


def test_write_html_replaces_a_figure_that_cannot_be_drawn(tmp_path):
    document, figure = Document("title"), Figure()
    figure.suptitle(r"$\frac$")  # Matplotlib raises ValueError when it draws this
    document.add_figure("invalid", figure, "")
    html = write_html(document, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "ValueError" in html and not list(tmp_path.glob("figures/*"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("50% & [a_b]*", r"50\% \& {[}a\_b{]}{*}"),
        ("ä ň ±", r"{\"a} {\v{n}} \ensuremath{\pm}"),
        ("í", r"{{\'\i}}"),
        ("ą ≲ 星", "U+0105 U+2272 U+661F"),  # their commands need further packages
    ],
)
def test_escape_latex_emits_only_portable_commands(text, expected):
    assert escape_latex(text) == expected


def test_find_cited_works_returns_references_and_verbatim_bibtex():
    hennig, sailynoja = find_cited_works("As in Säilynoja et al. (2022) and Hennig 2007.")
    assert sailynoja.reference.startswith("Säilynoja, T., Bürkner, P.-C., & Vehtari, A. 2022,")
    assert "Statistics & Data" in hennig.reference and r"Statistics \& Data" in hennig.bibtex
    assert format_bibtex([hennig, sailynoja]).isascii()


def test_load_works_has_every_citation_of_the_registry():
    citations = {key for entry in (*SOURCES.values(), *METHODS.values()) for key in entry.citations}
    assert citations <= {work.citation for work in load_works()}
