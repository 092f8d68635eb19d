import base64
import io
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

import popstudy
from popstudy.studies.presentation.document import Code, Definitions, Document, Heading, Paragraph
from popstudy.studies.presentation.figure_style import use_style
from popstudy.studies.presentation.html import write_html
from popstudy.studies.presentation.score_tables import build_summary_table
from popstudy.studies.report.findings import assess_bias, collect_findings
from popstudy.studies.report.score_view import ScoreView

MARKUP = r"<script>$\frac_&%[/b]"
FORMULA = "=1+1"
PLOTTING_FAILURE = "could not be drawn"


class ParsedReport(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.elements, self.words = [], []
        self.feed((directory / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.words += data.split()


def index_findings(results):
    findings = collect_findings(ScoreView(results.dataset, results.scores))
    return {(topic, f.subject, f.status): f.text for topic in findings for f in findings[topic]}


def create_axes():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def results(tmp_path_factory, client):
    def split(catalogue, rng, fail=False):
        if fail:
            raise ValueError("no <b>result</b>")
        labels = (catalogue.points[:, 0] > 6).astype(int)
        draws = rng.dirichlet(np.bincount(labels) + 0.5, 100)
        return popstudy.Clustering.from_labels(catalogue.points, labels, fraction_draws=draws)

    study = {
        "name": MARKUP,
        "replicates": 20,
        "catalogue": {"source": "gaussians", "separation": 12},
        "sweep": {"size": [40, 80, 160], "drop": [0.1, 0.3]},
        "method": [
            {"name": split, "label": MARKUP},
            {"name": split, "label": FORMULA, "fail": True},
        ],
    }
    return popstudy.run(study, tmp_path_factory.mktemp("report"), client=client)


@pytest.fixture(scope="module")
def document(results):
    documents = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("popstudy.studies.report.study.write_html", lambda d, _: documents.append(d))
        results.write_report()
    return documents[0]


def test_collect_findings_follows_the_scores(results):
    findings = index_findings(results)
    assert "size 40" in findings["Recovery", MARKUP, "target_reached"]
    assert f"{FORMULA} in 6 of 6" in findings["Comparison", MARKUP, "better"]
    assert "12 of 12" in findings["Intervals", FORMULA, "undercoverage"]
    assert ("Intervals", FORMULA, "outside_band") in findings
    assert "120 of 120" in findings["Failures", FORMULA, "failures"]
    text = ParsedReport(results.folder).text
    assert all(sentence in text for sentence in findings.values())


@pytest.mark.parametrize(
    ("sigmas", "expected"), [(1.5, "unbiased"), (2.9, "inconclusive"), (4.0, "biased")]
)
def test_assess_bias_distinguishes_uncorrected_significance(results, sigmas, expected):
    study = ScoreView(results.dataset, results.scores)
    rows = study.get_rows("bias").head(8).assign(value=0.0, mcse=0.01, n=1000)
    rows.loc[rows.index[0], "value"] = 0.01 * sigmas
    status, text = assess_bias(study, rows)
    assert status == expected and ("1 of 8" in text) == (expected == "biased")


def test_write_report_orders_design_summary_and_findings(document):
    _, design, _, summary, findings = document.blocks[:5]
    assert "gaussians" in design.entries["Catalogues"][0]
    assert summary.name == "answer-clusters" and "size = 160" in summary.text
    assert isinstance(findings, Definitions) and "Comparison" in findings.entries
    assert Heading("Stability") in document.blocks
    traceback = next(block for block in document.blocks if isinstance(block, Code))
    assert traceback.summary == "120 trials: ValueError: no <b>result</b>"
    assert not any(isinstance(b, Paragraph) and PLOTTING_FAILURE in b.text for b in document.blocks)


def test_write_report_includes_references_glossary_and_provenance(results):
    text = ParsedReport(results.folder).text
    for part in ("Seed 0", "doi:10.1002/sim.8086", "@article{Hennig2007,", "no <b>result</b>"):
        assert part in text
    assert "Jaccard index" in text.partition("BibTeX")[2] and PLOTTING_FAILURE not in text
    for path in results.folder.glob("tables/*.csv"):
        assert "±" not in path.read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_latex_tables_fit_a_two_column_page(results, tmp_path):
    document = Document(
        "Säilynoja's \N{GREEK SMALL LETTER LAMDA}, ΔBIC, M☉, †, 2², 5°, í, ą and 星"
    )
    names = ["WWWW " * 20, "x" * 90] * 30
    numbers = {f"a rather long heading {i}": "-0.0012 ±0.0004" for i in range(20)}
    document.add_table("large", pd.DataFrame({"name": names} | numbers), "Long and wide.")
    write_html(document, tmp_path / "report.html")
    tables = [tmp_path / "tables/large.tex", *results.folder.glob("tables/*.tex")]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn,a4paper]{article}\usepackage{booktabs,graphicx}"
        r"\setlength{\textwidth}{170mm}\setlength{\textheight}{225mm}\begin{document}"
        + "".join(f"Text.\n{table.read_text(encoding='ascii')}\\clearpage\n" for table in tables)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "Output written" in log and "Overfull" not in log and "too large" not in log, log


def test_write_report_embeds_every_figure_and_download(results):
    elements = ParsedReport(results.folder).elements
    assert "script" not in {tag for tag, _ in elements}
    images = [attributes["src"] for _, attributes in elements if "src" in attributes]
    assert len(images) == len(list(results.folder.glob("figures/*.pdf"))) >= 10
    for image in images:
        svg = base64.b64decode(image.removeprefix("data:image/svg+xml;base64,"))
        assert not ElementTree.fromstring(svg).findall(".//{*}script")
    links = [attributes for tag, attributes in elements if tag == "a"]
    assert all(link["href"].startswith(("#", "data:")) for link in links)
    urls = {link["data-saved"]: link["href"] for link in links if "data-saved" in link}
    assert len(urls) == len(list(results.folder.glob("*/*.*")))
    for name, url in urls.items():
        assert base64.b64decode(url.partition(",")[2]) == (results.folder / name).read_bytes()


def test_tables_escape_labels(results):
    latex = (results.folder / "tables/clusters.tex").read_text(encoding="utf-8")
    assert r"\ensuremath{<}script\ensuremath{>}\${\textbackslash}frac\_\&\%{[}/b{]}" in latex
    for path in [results.folder / "scores.csv", results.folder / "tables/clusters.csv"]:
        assert set(pd.read_csv(path)["method"]) == {MARKUP, f"'{FORMULA}"}
    console = Console(width=80, file=io.StringIO())
    console.print(build_summary_table(results.scores))
    assert MARKUP in console.file.getvalue()
    assert "…" not in console.file.getvalue()


def test_figures_clip_no_label(document):
    assert len(document.figures) >= 10
    for name, block in document.figures.items():
        with use_style():
            box, (width, height) = block.figure.get_tightbbox(), block.figure.get_size_inches()
        assert min(box.x0, box.y0, width - box.x1, height - box.y1) >= 0, name


def test_write_report_handles_one_trial_in_one_dimension(tmp_path, client):
    study = {
        "replicates": 1,
        "catalogue": {"source": "gaussians", "dimensions": 1},
        "method": [{"name": "kmeans", "clusters": 2}],
    }
    findings = index_findings(popstudy.run(study, tmp_path, client=client))
    assert "only 1 trial" in findings["Recovery", "kmeans (cluster count fixed)", "measured"]
    text = ParsedReport(tmp_path).text
    assert "1 method" in text and "1 cell" in text and PLOTTING_FAILURE not in text


def test_add_score_table_lists_catalogue_statistics_once(tmp_path, client):
    study = {
        "replicates": 2,
        "catalogue": {"source": "pulsars", "size": 30},
        "method": [{"name": "kmeans", "clusters": count, "label": f"k{count}"} for count in (2, 3)],
    }
    popstudy.run(study, tmp_path, client=client)
    table = (tmp_path / "tables/catalogue-means.tex").read_text(encoding="ascii")
    assert "\nall &" in table and "k2" not in table


def test_score_plots_match_the_score_table(results):
    selection = {"target": "class 1", "at": {"drop": 0.1}}
    line = popstudy.plot_measure(results, "coverage", **selection, ax=create_axes()).lines[0]
    query = "measure == 'coverage' and target == 'class 1' and method == @MARKUP"
    rows = results.scores.query(query).sort_values(["drop_fraction", "size"])
    np.testing.assert_array_equal(line.get_xydata(), rows[["size", "value"]][:3])
    ax = popstudy.plot_nested_loop(results.scores, "coverage", target="class 1", ax=create_axes())
    np.testing.assert_array_equal(ax.lines[0].get_ydata()[::2], rows["value"])

    selection["at"]["size"] = 40
    covering = popstudy.plot_zip(results, method=MARKUP, **selection, ax=create_axes()).lines[0]
    assert len(covering.get_xdata()) / 3 == 20 * rows["value"].iloc[0]
    ax = popstudy.plot_calibration(results, **selection, ax=create_axes())
    levels, excess = ax.lines[1].get_xydata().T
    coverage = results.scores.query(query.replace("coverage", "coverage_at_50"))["value"].iloc[0]
    assert excess[levels == 0.5] == pytest.approx(coverage - 0.5)
    with pytest.raises(popstudy.InputError, match="drop_fraction"):
        popstudy.plot_measure(results, "recovery", ax=create_axes())


def test_write_report_covers_parameters_and_tests(tmp_path, client):
    def simulate_normal(rng, mu):
        return rng.normal(mu, 1, 16)

    def estimate_mean(catalogue, rng, error=0.25):
        value = catalogue.points.mean()
        return popstudy.Estimates(
            values={"mu": value}, errors={"mu": error}, p_values={"null": rng.random()}
        )

    study = {
        "replicates": 100,
        "catalogue": {"source": simulate_normal},
        "prior": {"mu": "uniform(-5, 5)"},
        "method": [
            {"name": estimate_mean, "label": "correct"},
            {"name": estimate_mean, "label": "narrow", "error": 0.05},
        ],
    }
    results = popstudy.run(study, tmp_path, client=client)
    expected = {
        ("Calibration", "correct", "calibrated"),
        ("Calibration", "narrow", "miscalibrated"),
    }
    assert expected <= index_findings(results).keys()
    text = ParsedReport(tmp_path).text
    assert "@misc{Talts2018," in text and PLOTTING_FAILURE not in text
    figures = {path.stem for path in tmp_path.glob("figures/*.pdf")}
    assert figures >= {"parameter-pp", "parameter-ranks", "parameter-estimates", "p-values"}

    trials = results.dataset.sel(method_name="narrow").squeeze()
    grid, cdf = popstudy.plot_pp(results, ax=create_axes()).lines[2].get_xydata().T
    assert cdf[grid == 0.5] == (trials.parameter_estimate > trials.true_parameter).mean().item()
    grid, cdf = popstudy.plot_p_values(results, ax=create_axes()).lines[2].get_xydata().T
    assert cdf[grid == 0.5] == (trials.test_p_value <= 0.5).mean().item()
    ax = popstudy.plot_ranks(results, method="narrow", ax=create_axes())
    counts = ax.patches[1].get_data().values
    assert counts.sum() == 100 and min(counts[0], counts[-1]) > 2 * counts[2]
    lines = popstudy.plot_estimates(results, method="narrow", ax=create_axes()).lines
    coverage = results.scores.query("method == 'narrow' and measure == 'coverage'").value.item()
    assert len(lines[1].get_xdata()) == round(100 * coverage)
