"""End-to-end tests of `infer`."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import popstudy
from popstudy.cli import app
from popstudy.studies.presentation.document import Paragraph

SOURCE = """
import numpy as np
import popstudy

def simulate_line(rng, size=10, mu=0.0, shape="normal"):
    if mu > 3:
        return np.empty(0)
    if mu < -3 or shape == "undetectable":
        raise popstudy.InputError("Too faint to detect.")
    noise = rng.normal(size=size) if shape == "normal" else rng.uniform(-1, 1, size) * 3**0.5
    return popstudy.Catalogue(points=mu + noise, coordinates=["x"])

def simulate_poisson(rng, rate=10):
    return rng.normal(size=rng.poisson(rate))

def simulate_too_few(rng, size=10, mu=0.0):
    return rng.normal(mu, size=size // 4)

def simulate_fixed_size(rng, mu=0.0):
    return rng.normal(mu, size=17)

def raise_error(rng, size=10, mu=0.0):
    return 1 / 0

def compute_mean(catalogue):
    assert catalogue.truth is None
    return {"mean": catalogue.points.mean()}

def get_text(catalogue):
    return "many"
"""
STUDY = """
replicates = 400
[catalogue]
source = "toy.py:simulate_line"
[prior]
mu = "normal(0, 2)"
shape = ["normal", "flat", "undetectable"]
"""
NORMAL = np.random.default_rng(0).normal(1, 1, 100)


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "toy.py").write_text(SOURCE)
    (tmp_path / "line.toml").write_text(STUDY)
    return tmp_path


def make_study(source="simulate_line", **prior):
    catalogue = {"source": f"toy.py:{source}"}
    return {"replicates": 200, "catalogue": catalogue, "prior": prior or {"mu": "normal(0, 1)"}}


def test_infer_measures_a_true_model_and_rejects_a_false_model(directory, client):
    pd.DataFrame({"x": NORMAL}).to_csv("real.csv", index=False)
    result = popstudy.infer("line.toml", "real.csv", out="out", client=client)
    assert result.fits
    assert result.parameters["mu"]["median"] == pytest.approx(NORMAL.mean(), abs=0.1)
    assert result.choices["shape"]["normal"] > 0.9
    assert result.choices["shape"]["undetectable"] == 0
    assert "Too faint to detect" in " ".join(result.notes)
    assert json.loads((directory / "out/infer.json").read_text()) == result.to_json()
    assert list(pd.read_csv("out/draws.csv")) == ["mu", "shape"]
    html = (directory / "out/report.html").read_text()
    assert result.headline in html
    assert "real.csv" in html
    assert "Meng1994" in html

    bimodal = NORMAL / 3 + np.sign(NORMAL - 1)
    misfit = popstudy.infer("line.toml", bimodal, out="out", client=client)
    assert misfit.fit_p_value <= 0.05
    document = misfit.build_document()
    assert not misfit.fits and document.blocks[0] == Paragraph(misfit.headline, "warning")
    assert misfit.parameters == misfit.to_json()["parameters"] == {}
    assert "parameters" not in document.tables
    assert list(document.tables["closest"].text) == ["parameter", "closest"]
    assert [path.name for path in directory.glob("out/*draws.csv")] == ["closest-draws.csv"]
    assert not (directory / "out/figures/posterior.pdf").exists()


def test_infer_flags_a_catalogue_outside_the_prior(client):
    result = popstudy.infer(make_study(mu="uniform(-1, 0)"), NORMAL + 1, client=client)
    assert result.outside
    assert not result.parameters
    assert "outside" in result.headline
    assert result.draws["mu"].between(-1, 0).all()


def test_infer_uses_custom_summaries_but_tests_the_fit_with_all(client):
    skewed = np.random.default_rng(1).exponential(size=100)
    result = popstudy.infer(make_study(), skewed, summaries="toy.py:compute_mean", client=client)
    assert result.closest["mu"]["median"] == pytest.approx(skewed.mean() * 100 / 101, abs=0.05)
    assert not result.fits


def test_infer_uses_the_object_count_if_the_source_has_no_size(client):
    result = popstudy.infer(
        make_study("simulate_poisson", rate="randint(40, 250)"), NORMAL - 1, client=client
    )
    assert result.draws["rate"].dtype == int
    assert result.draws["rate"].mean() == pytest.approx(101, abs=4)
    assert result.draws["rate"].std() == pytest.approx(10, rel=0.3)


def test_infer_resamples_real_errors_for_a_source_without_errors(client):
    noisy = np.random.default_rng(2).normal(NORMAL, 2)
    real = popstudy.Catalogue(points=noisy, errors=np.full(100, 2.0))
    result = popstudy.infer(make_study(), real, client=client)
    assert result.fits
    assert result.draws["mu"].std() == pytest.approx((1 + 100 / 5) ** -0.5, rel=0.25)


@pytest.mark.parametrize(
    ("tables", "data", "options", "message"),
    [
        (make_study() | {"prior": {}}, NORMAL, {}, r"needs a \[prior\]"),
        (make_study() | {"sweep": {"shape": ["flat"]}}, NORMAL, {}, r"no \[sweep\]"),
        (make_study(), NORMAL, {"replicates": 50}, "at least 200 simulations"),
        (make_study(), NORMAL, {"options": {"shap": 1}}, "'shap'.*'shape'"),
        (make_study(), NORMAL, {"summaries": "toy.py:get_text"}, "must return numbers"),
        (make_study(), NORMAL[:3], {}, "at least 5 objects"),
        (make_study(), NORMAL.reshape(-1, 2), {}, "--columns"),
        (make_study(), popstudy.Catalogue(points=NORMAL, limits=NORMAL < 0), {}, "are limits"),
        (make_study("simulate_too_few"), NORMAL, {}, "the source gave 25"),
        (make_study("simulate_fixed_size"), NORMAL, {}, "an option `size`"),
        (make_study("raise_error"), NORMAL, {}, "ZeroDivisionError"),
    ],
)
def test_infer_rejects_invalid_input_before_simulating(tables, data, options, message):
    with pytest.raises(popstudy.InputError, match=message):
        popstudy.infer(tables, data, out="out", **options)


def test_infer_command_forwards_its_options(monkeypatch):
    calls = []
    monkeypatch.setattr(popstudy, "infer", lambda *args, **kwargs: calls.append((args, kwargs)))
    arguments = "infer line.toml real.csv --where x>0 --set shape=flat --seed 3"
    assert CliRunner().invoke(app, arguments.split()).exit_code == 0
    ((args, kwargs),) = calls
    assert args[0] == "line.toml"
    assert (kwargs["where"], kwargs["options"], kwargs["seed"]) == ("x>0", {"shape": "flat"}, 3)
