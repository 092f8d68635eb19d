"""The Sphinx configuration of the manual. The site needs no server and no network."""

from pathlib import Path
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx

import popstudy
from popstudy.studies.commands.listing import Item, format_option

project = html_title = "popstudy"
release = popstudy.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
default_role = "code"
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "bysource"
napoleon_google_docstring = False
napoleon_use_ivar = True
html_theme = "furo"
html_math_renderer = "mathml"
html_copy_source = html_show_copyright = html_show_sphinx = False
html_show_search_summary = False  # a page opened from disk may not read other pages

# For each part: its directory, and the pages that come first. The directory's other pages follow.
PARTS = {
    "Tutorials": ("tutorials", "run fit audit forecast pymc infer"),
    "Guides": ("guides", "own-code parameters checks reports campaigns"),
    "Reference": ("reference", "studies commands built-in measures files results json python"),
    "Methods": (
        "methods",
        "binaries mergers pulsars mocks measurements gaps mixtures binned-gp",
    ),
    "The papers": ("papers", ""),
    "The project": (".", "validation performance architecture contributing"),
}


def setup(app: Sphinx) -> None:
    """Typeset equations as MathML, and add the generated parts of pages."""
    app.add_html_math_renderer("mathml", (_write_mathml, None), (_write_mathml, None))
    app.connect("source-read", _add_generated_text)


def _write_mathml(writer: Any, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def _add_generated_text(app: Sphinx, page: str, text: list[str]) -> None:
    if page == "index":
        text[0] += "".join(
            _format_toctree(title, *part, app.env.found_docs) for title, part in PARTS.items()
        )
    elif page == "reference/built-in":
        text[0] += "".join(map(_format_item, popstudy.list().items))


def _format_toctree(title: str, directory: str, first: str, pages: set[str]) -> str:
    leading = [Path(directory, name).as_posix() for name in first.split()]
    members = sorted(page for page in pages - {"index"} if Path(page).parent == Path(directory))
    ordered = "\n".join(dict.fromkeys(page for page in (*leading, *members) if page in members))
    return f"\n```{{toctree}}\n:hidden:\n:caption: {title}\n\n{ordered}\n```\n"


def _format_item(item: Item) -> str:
    lines = [f"\n## The {item.kind} `{item.name}`\n", item.summary, ""]
    lines += [f"- `{format_option(option)}`: {option.help_text}" for option in item.options]
    return "\n".join(lines) + "\n"
