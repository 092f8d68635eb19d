"""Find the works of references.bib that a text cites, as "Hennig 2007" or "Hennig (2007)"."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from pybtex.database.input.bibtex import Parser
from pybtex.richtext import Text

import popstudy


class Work(NamedTuple):
    """A cited work."""

    citation: str  # "Hennig 2007", "Hubert & Arabie 1985" or "Morris et al. 2019"
    reference: str  # its line in a list of references
    bibtex: str  # verbatim, since pybtex's writer escapes "\&" a second time


def find_cited_works(text: str) -> list[Work]:
    """Return the works whose citations appear in `text`, in alphabetical order."""
    text = text.replace("(", "")
    return sorted(work for work in load_works() if work.citation in text)


def format_bibtex(works: list[Work]) -> str:
    """Return a BibTeX file of `works` and of popstudy itself."""
    software = (
        "@misc{popstudy,\n  author = {{The popstudy developers}},\n  title = {{popstudy}},\n"
        f"  note = {{Software, version {popstudy.__version__}}},\n}}\n"
    )
    return "\n\n".join([*(work.bibtex for work in works), software])


@cache
def load_works() -> list[Work]:
    """Parse references.bib."""
    source = Path(__file__).with_name("references.bib").read_text(encoding="ascii")
    entries = Parser(person_fields=()).parse_string(source).entries.values()
    works = []
    for entry, bibtex in zip(entries, source.strip().split("\n\n")[1:], strict=True):
        fields = {name: str(Text.from_latex(value)) for name, value in entry.fields.items()}
        authors, year = fields["author"].split(" and "), fields["year"]
        surnames = [author.partition(",")[0] for author in authors]
        cited_names = " & ".join(surnames) if len(authors) < 3 else f"{surnames[0]} et al."
        parts = [
            f"{', & '.join(filter(None, [', '.join(authors[:-1]), authors[-1]]))} {year}",
            f"“{fields['title']}”",
            *(fields[name] for name in ("journal", "volume", "pages") if name in fields),
            f"doi:{fields['doi']}" if "doi" in fields else f"arXiv:{fields['eprint']}",
        ]
        works.append(Work(f"{cited_names} {year}", ", ".join(parts), bibtex))
    return works
