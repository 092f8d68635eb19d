"""Convert the tables of a LaTeX file to tab-separated text."""

import re

from popstudy.popsim.tables.files import HEAD_BYTES
from popstudy.popsim.tables.numbers import MANTISSA

# A brace group, with up to three nested levels.
_GROUP = r"\{(?:[^{}]|" * 3 + r"\{[^{}]*+\}" + r")*+\}" * 3
_ENVIRONMENT = re.compile(
    rf"\\begin\{{(tabular[x*]?|longtable\*?|deluxetable\*?)\}}(?:\s*(?:{_GROUP}|\[\w*\]))*"
    r"(.*?)\\end\{\1\}",
    re.DOTALL,
)
_ROW_END = re.compile(r"\\\\\*?(?:\[[^\]]*\])?|\\(?:tabularnewline|cr)\b")
_IGNORED_COMMAND = (
    r"\\(?:caption|label|cline|cmidrule|noalign|cutinhead|sidehead|rule|[hv]space|phantom"
    r"|tablenotemark|tablefootmark|footnotemark|footnote|tnote|textsuperscript|rowcolor)"
    rf"\*?(?:\(\w*\)|\[[^\]]*\])?(?:{_GROUP})*(?![a-z])"
)
# Applied to each cell in this order.
_SUBSTITUTIONS = {
    r"\\(?:nodata|[lc]?dots|ph[nsd]|quad|qquad)\b": "",
    r"\\(?:text|math)(?:rm|bf|it|tt|sc|sf)\b|\\(?:text|emph|mbox|colhead|rm|bf|it|tt|sc)\b": "",
    r"\\cite\w*(?:\[[^\]]*\])*|\\[,!]|\$|\\[()]": "",
    r"\\[ ;:]|~": " ",
    r"\\pm(?![a-z])": "±",
    r"\\(?:lt|leq?|lesssim|la)(?![a-z])": "<",
    r"\\(?:gt|geq?|gtrsim|ga)(?![a-z])": ">",
    r"\\(?:sim|simeq|approx)(?![a-z])": "~",
    r"(?:\{\})?\^\{*\s*\(?(?:[a-z*,]+|\\(?:d?dag(?:ger)?|ast|star))\)?\}*\s*$": "",  # a footnote
    r"\^\s*\{\s*(\+[^{}]*)\}\s*_\s*\{\s*(-[^{}]*)\}": r"\1\2",
    r"_\s*\{\s*(-[^{}]*)\}\s*\^\s*\{\s*(\+[^{}]*)\}": r"\2\1",
    r"[{}]": "",
    r"^\s*--(?=[\d.])": "-",
    r"^\s*([<>~]?)\s*10\^([-+]?\d+)\s*$": r"\g<1>1e\2",
}


def is_latex(text: str) -> bool:
    """Return whether `text` contains a LaTeX table, or consists of bare LaTeX rows."""
    head = text[:HEAD_BYTES]
    if re.search(r"^\s*\\(?:documentclass|begin\{(?:tabular|longtable|deluxetable))", head, re.M):
        return True
    row_count = sum(bool(_ROW_END.search(line)) for line in head.split("\n") if "&" in line)
    return row_count >= 2 and 3 * row_count > head.count("\n")


def extract_latex_tables(text: str) -> list[str]:
    """Return each table in `text` as tab-separated lines."""
    text = re.sub(r"(?<!\\)%.*", "", text)
    bodies = [match[2] for match in _ENVIRONMENT.finditer(text)] or [text]
    return [_convert_body(body) for body in bodies]


def _convert_body(body: str) -> str:
    if "\\startdata" in body:
        header = re.search(rf"\\tablehead\s*({_GROUP})", body)
        data = body.partition("\\startdata")[2].partition("\\enddata")[0]
        body = f"{header[1][1:-1] if header else ''}\\\\{data}"
    body = re.sub(r"(?s)\\endfirsthead.*\\end(?:head|foot|lastfoot)", "", body)
    body = re.sub(_IGNORED_COMMAND, "", body)
    body = re.sub(r"\\(?:hline|tableline|(?:top|mid|bottom)rule|addlinespace|endhead)\b", "", body)
    lines = []
    for row in _ROW_END.split(body):
        cells = re.split(r"(?<!\\)&", row)
        if len(cells) > 1 or "\\multicolumn" not in row:  # skip full-width subheadings
            lines.append("\t".join(text for cell in cells for text in _expand_cell(cell)))
    return "\n".join([*lines, ""])


def _expand_cell(cell: str) -> list[str]:
    """Return a cell's text, followed by an empty cell for each extra column that it spans."""
    span = re.search(rf"\\multi(column|row)\s*\{{(-?\d{{1,3}})\}}\s*{_GROUP}", cell)
    extra_count = int(span[2]) - 1 if span and span[1] == "column" else 0
    return [_strip_markup(cell.replace(span[0], "") if span else cell), *[""] * extra_count]


def _strip_markup(cell: str) -> str:
    for pattern, replacement in _SUBSTITUTIONS.items():
        cell = re.sub(pattern, replacement, cell)
    # A power of ten applies to both the value and its errors.
    if scaled := re.fullmatch(r"([-+<>~±\d.()\s]+)\\(?:times|cdot)\s*10\^([-+]?\d+)\s*", cell):
        cell, power = re.sub(r"^\s*([<>~]?)\s*\((.*)\)\s*$", r"\1\2", scaled[1]), f"e{scaled[2]}"
        cell = cell.strip() + power if "(" in cell else re.sub(MANTISSA, rf"\g<0>{power}", cell)
    cell = " ".join(cell.replace("\\", "").replace('"', "").split())
    return re.sub(r" ?([-+±<>~]) ?", r"\1", cell) if re.fullmatch(r"[-+±<>~\d.e ]+", cell) else cell
