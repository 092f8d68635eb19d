from unittest import mock

import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.studies.commands.discriminate import discriminate
from popstudy.studies.design.spec import load_study
from popstudy.studies.papers.igoshev_popov.figures import add_comparison_table, add_power_figure
from popstudy.studies.papers.igoshev_popov.reproduce import reproduce_paper
from popstudy.studies.papers.rerun import Rerun
from popstudy.studies.runner.connect import connect


@pytest.fixture
def tiny_studies(monkeypatch):
    """Reduce the quick run to small catalogues and a short search."""
    load_quick_study = Rerun.load_study

    def load_tiny_study(self, tables):
        tables = load_quick_study(self, tables).model_dump(exclude_unset=True) | {"replicates": 2}
        if tables["catalogue"]["source"] != "file":
            tables["catalogue"]["size"] = 40
        if "size" in tables["sweep"]:
            tables["sweep"]["size"] = [30, 40]
        for method in tables["method"]:
            method |= {"max_components": 3} | ({"starts": 1} if method["name"] == "gmm-ks" else {})
        return load_study(tables)

    monkeypatch.setattr(Rerun, "load_study", load_tiny_study)


def write_pulsars(path):
    rng = np.random.default_rng(0)
    period, derivative = 10 ** rng.normal([-0.3, -14.5], [0.3, 0.7], (80, 2)).T
    columns = {"P0": period, "P1": derivative, "TYPE": ["AXP"] * 5 + ["HE"] * 75, "ASSOC": "SNR"}
    pd.DataFrame(columns | {"SURVEY": ["pksmb", "misc"] * 40}).to_csv(path, index=False)


def write_binaries(path):
    spin, orbit = 10 ** np.random.default_rng(1).normal(2, 0.5, (2, 40))
    pd.DataFrame({"Spin_period": spin, "Period": orbit, "Class": "Be"}).to_csv(path, index=False)


@pytest.mark.thorough
@pytest.mark.usefixtures("tiny_studies")
def test_reproduce_paper_draws_or_skips_every_figure(tmp_path, capsys):
    write_pulsars(psrcat := tmp_path / "pulsars.csv")
    write_binaries(xray := tmp_path / "binaries.csv")
    with connect(workers=1) as client:
        reproduce_paper(
            out := tmp_path / "out", full=False, client=client, psrcat=psrcat, xray=xray
        )
    drawn = {path.stem for path in (out / "figures").glob("figure*.pdf")}
    assert drawn == {"figure-01", "figure-02", "figure-03", "figures-04-to-11", "figure-13"}
    assert "--bursts" in capsys.readouterr().err
    assert "HEASARC" in (out / "report.html").read_text(encoding="utf-8")
    table = pd.read_csv(out / "tables" / "table-1.csv")
    assert table.query("measure == 'n_clusters'").groupby("method").size().tolist() == [9, 9, 9]


def test_add_power_figure_puts_tested_model_in_rows(tmp_path):
    """Small catalogues exceed the threshold that large ones set, but not the reverse."""
    single_component = {"max_components": 1, "draws": 0}
    study = {
        "replicates": 40,
        "catalogue": {"source": "gaussians", "ratio": "1"},
        "sweep": {"size": [300, 10]},
        "method": [{"name": name, **single_component} for name in ("gmm-ks", "gmm-bic")],
    }
    comparisons = discriminate(study, tmp_path, workers=1, report=False)
    document = mock.Mock()
    add_power_figure(document, comparisons)
    add_comparison_table(document, comparisons, "pairs", "Two sizes")
    density = document.add_figure.call_args.args[1].axes[1].images[0].get_array()
    assert density[0, 1] > 0.5 > density[1, 0]
    table = document.add_table.call_args.args[1].set_index(["first", "second"])
    assert table.loc[(300, 10), "power: gmm-ks, whole density"].startswith(f"{density[0, 1]:.2f}")


def test_reproduce_paper_rejects_unreadable_catalogue_first(tmp_path):
    with pytest.raises(InputError, match=r"absent\.db"):
        reproduce_paper(tmp_path / "out", full=True, client=None, psrcat=tmp_path / "absent.db")
    assert not (tmp_path / "out").exists()
