"""The state that a paper's analyses share: one client, one output directory and one report."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client

from popstudy.studies.commands.run import run
from popstudy.studies.design.spec import Study, load_study
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.html import write_html
from popstudy.studies.report.score_view import ScoreView
from popstudy.studies.runner.progress import print_status

TRIAL_DIRECTORY = "paper-trials"
QUICK_REPLICATES = 4


@dataclass(frozen=True)
class Rerun:
    """Runs a paper's studies, each in its own subdirectory, and collects their report."""

    document: Document
    output_directory: Path
    client: Client
    is_full: bool  # otherwise each study is limited to QUICK_REPLICATES

    def load_study(self, definition: Mapping[str, Any] | str) -> Study:
        """Load a campaign or a study's tables, limiting the replicates unless `is_full`."""
        study = load_study(definition)
        replicates = study.replicates if self.is_full else min(study.replicates, QUICK_REPLICATES)
        return load_study(study, replicates=replicates)

    def get_run_options(self, study: Study) -> dict[str, Any]:
        """Return the arguments of `run`. A full rerun reuses the trials of a quick one."""
        directory = self.output_directory / TRIAL_DIRECTORY / study.name
        return {"out": directory, "client": self.client, "rerun_changed": True, "report": False}

    def run_study(self, study: Study) -> ScoreView:
        """Run the missing trials of `study`, and return its scores."""
        print_status(f"Running {study.name}.")
        results = run(study, **self.get_run_options(study))
        return ScoreView(results.dataset, results.scores)

    def write_report(self) -> None:
        """Write report.html, figures/ and tables/ in the output directory."""
        print_status(f"Wrote {write_html(self.document, self.output_directory / 'report.html')}")
