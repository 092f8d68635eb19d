"""The result of `popstudy check`, as text, an exit code and JUnit XML."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Literal
from xml.etree import ElementTree

from rich.text import Text

from popstudy.popsim.exceptions import translate_write_errors
from popstudy.studies.presentation.exit_codes import EXIT_FAILURE, EXIT_INCONCLUSIVE, EXIT_SUCCESS
from popstudy.studies.presentation.terminal import Displayable
from popstudy.validation.checks import Check

Status = Literal["failed", "inconclusive", "passed"]
COLOURS: dict[Status, str] = {"failed": "red", "inconclusive": "yellow", "passed": "green"}
MAX_PRINTED_OUTCOMES = 12  # for each check; JUnit lists all


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One check, for one method, cell and target."""

    check: Check
    subject: str
    status: Status
    value: float
    mcse: float
    n: int
    measured: str
    replicates_needed: int | None = None  # in total, for a conclusive outcome

    @property
    def message(self) -> str:
        """The measured value, and the replicates needed if it is inconclusive."""
        if self.replicates_needed is None:
            return self.measured
        return f"{self.measured}; needs about {self.replicates_needed:,} replicates"


@dataclass(frozen=True, kw_only=True, repr=False)
class Verdict(Displayable):
    """The result of `check`. It is true only if every check passed.

    Attributes
    ----------
    study : str
        The study's name.
    outcomes : tuple
        One for each check, method, cell and target, with its `check`, `subject`, `status`,
        `value`, `mcse`, `n` and `message`.
    notes : tuple of str
        The notes that the methods returned.
    """

    study: str
    outcomes: tuple[Outcome, ...]
    notes: tuple[str, ...] = ()

    @property
    def status(self) -> Status:
        """The worst outcome: "failed", "inconclusive" or "passed"."""
        return min((outcome.status for outcome in self.outcomes), key=list(COLOURS).index)

    @property
    def exit_code(self) -> int:
        """0 if every check passed, 1 if any failed, and otherwise 3."""
        codes = {"passed": EXIT_SUCCESS, "failed": EXIT_FAILURE, "inconclusive": EXIT_INCONCLUSIVE}
        return codes[self.status]

    @property
    def replicates_needed(self) -> int | None:
        """The replicates that give the inconclusive checks 90% power, or None."""
        return max((o.replicates_needed or 0 for o in self.outcomes), default=0) or None

    @property
    def conclusion(self) -> str:
        """The counts of outcomes, as a sentence."""
        counts = Counter(outcome.status for outcome in self.outcomes)
        summary = ", ".join(f"{counts[status]} {status}" for status in COLOURS if counts[status])
        if self.status == "inconclusive" and self.replicates_needed:
            return f"{summary}. Run again with --replicates {self.replicates_needed} to decide."
        return f"{summary}."

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __repr__(self) -> str:
        return self.__rich__().plain

    __str__ = __repr__  # not wrapped, so that a log can be searched by line

    def __rich__(self) -> Text:
        text = Text()
        for check, group in groupby(self.outcomes, key=lambda outcome: outcome.check):
            worst_first = sorted(group, key=lambda outcome: list(COLOURS).index(outcome.status))
            text.append(f"{check}\n", style="bold")
            for outcome in worst_first[:MAX_PRINTED_OUTCOMES]:
                text.append(f"  {outcome.status:<13}", style=COLOURS[outcome.status])
                text.append(f"{outcome.subject}: {outcome.message}\n")
            if omitted := Counter(outcome.status for outcome in worst_first[MAX_PRINTED_OUTCOMES:]):
                summary = ", ".join(f"{count} more {status}" for status, count in omitted.items())
                text.append(f"  and {summary}\n", style="dim")
        for note in self.notes:
            text.append(f"{note}\n", style="dim")
        return text.append(self.conclusion, style=f"bold {COLOURS[self.status]}")

    def write_junit(self, path: Path) -> None:
        """Write the outcomes as JUnit XML, in which an inconclusive check is marked as skipped.

        Parameters
        ----------
        path : pathlib.Path
            The file to write.
        """
        counts = Counter(outcome.status for outcome in self.outcomes)
        root = ElementTree.Element("testsuites")
        suite = _add_element(
            root,
            "testsuite",
            name=self.study,
            tests=len(self.outcomes),
            failures=counts["failed"],
            skipped=counts["inconclusive"],
            errors=0,
        )
        for outcome in self.outcomes:
            name = f"{outcome.check}: {outcome.subject}"
            case = _add_element(suite, "testcase", classname=self.study, name=name)
            if outcome.status != "passed":
                tag = "failure" if outcome.status == "failed" else "skipped"
                _add_element(case, tag, message=f"{outcome.status}: {outcome.message}")
        ElementTree.indent(root)
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            ElementTree.ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_element(
    parent: ElementTree.Element, tag: str, **attributes: object
) -> ElementTree.Element:
    # Control characters are invalid in XML, even escaped, and ElementTree does not remove them.
    texts = {key: "".join(filter(str.isprintable, str(v))) for key, v in attributes.items()}
    return ElementTree.SubElement(parent, tag, texts)
