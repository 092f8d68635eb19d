import pandas as pd
import pytest

from popstudy.studies.design.spec import load_study
from popstudy.studies.papers import mandel
from popstudy.studies.papers.rerun import Rerun


@pytest.mark.thorough
def test_reproduce_paper_draws_all_eight_figures(client, monkeypatch, tmp_path):
    load_quick_study = Rerun.load_study

    def load_tiny_study(self, tables):
        tables = load_quick_study(self, tables).model_dump(exclude_unset=True) | {"replicates": 1}
        tables["catalogue"]["samples"] = 20
        for method in tables["method"]:
            method |= {} if method["name"] == "kmeans" else {"bins": 10}
        return load_study(tables)

    monkeypatch.setattr(Rerun, "load_study", load_tiny_study)
    monkeypatch.setattr(mandel, "SIZES", [80, 400])
    monkeypatch.setattr(mandel, "UNEQUAL_SIZES", [200])
    mandel.reproduce_paper(tmp_path, full=False, client=client)
    drawn = {path.stem for path in (tmp_path / "figures").glob("figure-*.pdf")}
    assert drawn == {f"figure-{number}" for number in range(1, 9)}
    jaccard = pd.read_csv(tmp_path / "tables" / "kmeans.csv").query("measure == 'jaccard'")
    assert (jaccard.query("size == 400")["value"] > 0.75).all()
