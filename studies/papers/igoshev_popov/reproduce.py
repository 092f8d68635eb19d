"""Rerun Igoshev & Popov (2013), on Gaussian mixtures and the population synthesis of pulsars."""

from pathlib import Path

from distributed import Client

from popstudy.studies.design.plan import make_plan
from popstudy.studies.papers.igoshev_popov import models, observed
from popstudy.studies.papers.igoshev_popov.figures import SEED
from popstudy.studies.papers.rerun import QUICK_REPLICATES, Rerun
from popstudy.studies.presentation.document import Document
from popstudy.studies.presentation.figure_style import use_style
from popstudy.studies.runner.progress import print_status

_METHODS_TEXT = (
    "We reimplemented the nine synthesis models of Igoshev & Popov (2013) in popstudy, and fitted "
    "Gaussian mixtures to many catalogues of each. The number of components was chosen by that "
    "paper's Kolmogorov-Smirnov rule, and for comparison by BIC (Schwarz 1978) and by a gap test. "
    "We measured stability by the adjusted Rand index (Hubert & Arabie 1985) between the fits of a "
    "catalogue and of its subsamples. Monte Carlo errors follow Morris et al. (2019)."
)


def reproduce_paper(
    out: Path,
    *,
    full: bool,
    client: Client,
    psrcat: Path | None = None,
    bursts: Path | None = None,
    xray: Path | None = None,
) -> None:
    """Rerun the paper's analyses, and write report.html, figures/ and tables/ in `out`."""
    document = Document(
        "Igoshev & Popov 2013, rerun",
        "Gaussian mixtures and pulsar populations",
        origin=f"From popstudy's rerun of Igoshev & Popov (2013), with seed {SEED}.",
    )
    rerun = Rerun(document, out, client, is_full=full)
    analyses = {observed.PULSARS: psrcat, observed.BURSTS: bursts, observed.XRAY_BINARIES: xray}
    paths = {analysis: path for analysis, path in analyses.items() if path is not None}
    studies = {item: rerun.load_study(item.define_study(path)) for item, path in paths.items()}
    for study in studies.values():
        make_plan(study)  # rejects an unreadable file before the long runs start

    document.add_paragraph(
        "The paper's method is gmm-ks. For comparison, gmm-bic selects the number of components by "
        "BIC, and gmm-modes merges those that no significant gap separates. Ellipses are 2-sigma "
        "contours, figures show the first replicates, and ± is a Monte Carlo standard error."
    )
    if not full:
        document.add_paragraph(
            f"This quick run has {QUICK_REPLICATES} replicates. The scores are imprecise, and the "
            "power to distinguish the models is omitted. Run again with --full."
        )
    with use_style():
        models.report_models(rerun)
        models.report_variations(rerun)
        models.report_instability(rerun)
        for analysis in analyses:
            document.add_heading(analysis.title)
            if analysis in studies:
                analysis.report(rerun, studies[analysis])
                continue
            note = f"{analysis.title}: skipped. Pass {analysis.flag}, {analysis.download_source}."
            print_status(note)
            document.add_paragraph(note)
    inputs = {"Setting": "Full" if full else f"Quick, with {QUICK_REPLICATES} replicates"}
    inputs |= {analysis.title: path.name for analysis, path in paths.items()}
    document.add_appendix(methods=_METHODS_TEXT, inputs=inputs, seed=SEED)
    rerun.write_report()
