"""Parameters, priors and tests, from a study to its scores, checks and forecast."""

import json
import re

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import popstudy
from popstudy import Catalogue, Clustering, Estimates, InputError, Truth

PRIOR_MEAN, PRIOR_SD, NOISE = 0.0, 0.5, 0.8


def simulate_normal(rng, size=10, mu=1.0):
    return Catalogue(points=rng.normal(mu, 1, size), truth=Truth(parameters={"mu": mu}))


def compute_posterior(values, variance=1.0):
    precision = len(values) / variance + PRIOR_SD**-2
    return (values.sum() / variance + PRIOR_MEAN / PRIOR_SD**2) / precision, precision**-0.5


def fit_conjugate(catalogue, rng, form="errors", level=0.9):
    mean, sd = compute_posterior(catalogue.points[:, 0])
    if form == "errors":
        return Estimates(values={"mu": mean}, errors={"mu": sd})
    if form == "intervals":
        bounds = mean + sd * stats.norm.ppf([(1 - level) / 2, (1 + level) / 2])
        return Estimates(values={"mu": mean}, intervals={"mu": list(bounds)})
    draws = rng.normal(mean, sd, 2000)
    if form == "draws":
        return Estimates(draws={"mu": draws})
    if form == "clustering":
        labels = [0] * len(catalogue)
        return Clustering.from_labels(
            catalogue.points, labels, estimates=Estimates(draws={"mu": draws})
        )
    posterior_group = xr.Dataset({"mu": (("chain", "draw"), draws.reshape(4, -1))})
    return xr.DataTree.from_dict({"posterior": posterior_group})


def simulate_survey(rng, mu, size=20, limit=-99.0):
    measured = rng.normal(mu, np.hypot(1, NOISE), 50 * size)
    return Catalogue(points=measured[measured > limit][:size])


def fit_on_grid(catalogue, rng, noise=NOISE, limit=-99.0):
    """The exact posterior of `simulate_survey`, if `noise` and `limit` are right."""
    grid, width = np.linspace(-2.5, 2.5, 1001), np.hypot(1, noise)
    x = catalogue.points
    log_density = -0.5 * (((x - grid) / width) ** 2).sum(0) - 0.5 * (grid / PRIOR_SD) ** 2
    log_density -= len(x) * stats.norm.logsf(limit, grid, width)
    probabilities = np.exp(log_density - log_density.max())
    return Estimates(draws={"mu": rng.choice(grid, 200, p=probabilities / probabilities.sum())})


def run_t_test(catalogue, rng):
    x = catalogue.points[:, 0]
    t = x.mean() / x.std(ddof=1) * np.sqrt(len(x))
    return Estimates(p_values={"not zero": 2 * stats.t.sf(abs(t), len(x) - 1)})


def compute_t_power(size, effect, alpha=0.05):
    critical, shift = stats.t.isf(alpha / 2, size - 1), effect * np.sqrt(size)
    return stats.nct.sf(critical, size - 1, shift) + stats.nct.sf(critical, size - 1, -shift)


def make_study(source, *methods, replicates=4, **tables):
    methods = [item if isinstance(item, dict) else {"name": item} for item in methods]
    catalogue = {"source": source, **tables.pop("options", {})}
    return {"replicates": replicates, "catalogue": catalogue, "method": methods, **tables}


def test_run_matches_the_conjugate_closed_form_for_every_return_type(run):
    forms = ["errors", "intervals", "draws", "clustering", "arviz"]
    methods = [{"name": fit_conjugate, "label": form, "form": form} for form in forms]
    results = run(make_study(simulate_normal, *methods, replicates=250))
    scores = results.scores.query("target == 'mu'").set_index(["method", "measure"])
    precision = 10 + PRIOR_SD**-2
    bias, spread, half = 10 / precision - 1, 10**0.5 / precision, 1.6449 * precision**-0.5
    coverage = np.diff(stats.norm.cdf([-half, half], bias, spread))[0]
    exact = {"bias": bias, "coverage": coverage, "rmse": np.hypot(bias, spread)}
    for form in forms:
        for measure, value in exact.items():
            score = scores.loc[(form, measure), :]
            assert abs(score.value - value) < 3 * score.mcse, (form, measure)
        width = scores.loc[(form, "interval_width"), :]
        # The quantiles of 2000 draws fall short of the true ones by about a thousandth.
        assert abs(width.value - 2 * half) < 3 * width.mcse + 0.002 * half
    assert scores.value["intervals", "bias_minus_errors"] == 0
    assert set(results.scores.query("measure == 'n_clusters'").method) == {"clustering"}
    assert "interval" in str(results)


def test_check_passes_the_correct_model_and_fails_misspecified_ones(run):
    study = make_study(
        simulate_survey,
        {"name": fit_on_grid, "label": "right", "limit": 0.0},
        {"name": fit_on_grid, "label": "no errors", "limit": 0.0, "noise": 0.0},
        {"name": fit_on_grid, "label": "no selection"},
        replicates=400,
        options={"limit": 0.0},
        prior={"mu": f"normal({PRIOR_MEAN}, {PRIOR_SD})"},
        check=[{"measure": "calibration_p_value"}],
    )
    results = run(study)
    outcomes = {item.subject: item.status for item in popstudy.check(results).outcomes}
    assert outcomes == {
        "right, mu": "passed",
        "no errors, mu": "failed",
        "no selection, mu": "failed",
    }
    drawn = results.dataset.true_parameter.sel(parameter_name="mu", method_name="right")
    assert stats.kstest(drawn, stats.norm(PRIOR_MEAN, PRIOR_SD).cdf).pvalue > 0.01
    few = popstudy.check(run(study | {"replicates": 10}), [study["check"][0] | {"method": "right"}])
    assert (few.status, few.replicates_needed) == ("inconclusive", 30)


def test_run_gives_the_size_and_power_of_a_t_test(run):
    study = make_study(simulate_normal, run_t_test, replicates=600, sweep={"mu": [0.0, 0.7]})
    results = run(study)
    scores = popstudy.score_trials(
        results.dataset, measures=["rejection_rate", "rejection_rate_at_2.5"]
    )
    assert set(scores.target) == {"not zero"} and len(scores) == 4
    for row in scores.itertuples():
        exact = compute_t_power(10, row.mu, 0.05 if row.measure == "rejection_rate" else 0.025)
        assert abs(row.value - exact) < 3 * np.sqrt(exact * (1 - exact) / 600)
    size = {"measure": "rejection_rate", "max": 0.05, "tolerance": 0.03, "at": {"mu": 0.0}}
    assert popstudy.check(results, [size])


def test_check_excludes_failed_fits_from_the_size_of_a_test(run):
    def run_fragile_test(catalogue, rng):
        return Estimates(p_values={"gap": rng.uniform(0, 0.2)}, converged=rng.random() < 0.15)

    results = run(make_study(simulate_normal, run_fragile_test, replicates=300))
    check = {"measure": "rejection_rate", "max": 0.05, "tolerance": 0.03}
    assert popstudy.check(results, [check]).status == "failed"


def test_forecast_brackets_the_textbook_sample_size(client):
    study = make_study(simulate_normal, run_t_test, replicates=120, options={"mu": 0.5, "size": 20})
    forecast = popstudy.forecast(study, target="rejection_rate=0.8", client=client).to_json()
    assert compute_t_power(33, 0.5) < 0.8 < compute_t_power(34, 0.5)
    assert (
        25
        < forecast["forecasts"][0]["size_low"]
        <= 34
        <= forecast["forecasts"][0]["size_high"]
        < 45
    )


def test_run_stores_the_prior_draw_even_if_the_source_fails(run):
    def simulate(rng, model, rate, survey, step):
        if model == "II":
            raise InputError("nothing is detected")
        return Catalogue(points=[rate, survey["gain"], survey["beam"], step])

    def return_inputs(catalogue, rng):
        rate, gain, beam, _ = catalogue.points[:, 0]
        return Estimates(values={"rate": rate, "survey.gain": gain}, diagnostics={"beam": beam})

    prior = {
        "model": ["II", "I"],
        "rate": "loguniform(1e-30, 1e-20)",
        "survey": {"gain": "randint(1, 4)"},
        "step": {"values": np.array([5, 6, 7])},
    }
    study = make_study(
        simulate, return_inputs, replicates=20, prior=prior, options={"survey": {"beam": 2}}
    )
    results = run(study)
    trials = xr.load_dataset(results.folder / "results.nc").squeeze(["method_name", "choice_name"])
    assert ((trials.true_choice == "II") == (trials.status == "raised")).all()
    assert 0 < (trials.status == "ok").sum() < 20
    assert trials.true_parameter.sel(parameter_name="step")[:4].values.tolist() == [5, 6, 7, 5]
    scores = results.scores.set_index("measure")
    assert scores.loc["bias", ["target", "value"]].values.tolist() == [
        ["rate", 0],
        ["survey.gain", 0],
    ]
    assert scores.loc["diagnostic_beam", "value"] == 2


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"prior": {"mean": "normal(0, 1)"}}, "option.*'mean'"),
        ({"prior": {"mu": 2.0}}, r"\[prior\] mu.*2\.0"),
        ({"prior": {"mu": "normal(0, 1)"}, "sweep": {"mu": [1, 2]}}, r"mu is in \[prior\]"),
        ({"adaptive": {"measure": "calibration_p_value", "mcse": 0.1}}, "calibration_p_value"),
        ({"check": [{"measure": "calibration_p_value", "max": 0.5}]}, "`min`"),
    ],
)
def test_run_rejects_invalid_studies(run, tables, message):
    with pytest.raises(InputError, match=message):
        run(make_study(simulate_normal, fit_conjugate, **tables))


def test_run_scores_only_what_each_method_returns(run):
    def simulate(rng):
        truth = Truth(labels=[0, 1], fractions=[0.5, 0.5], parameters={"v": [1, 2], "w": 3, "u": 4})
        return Catalogue(points=[0.0, 1.0], truth=truth)

    def estimate_vector(catalogue, rng):
        return Estimates(values={"v": [1.5, 2], "w": 3}, errors={"v": [0.1, 0.1]})

    def estimate_misnamed(catalogue, rng):
        return Estimates(values={"W": 3})

    def return_unjoined_chains(catalogue, rng):
        return Estimates(draws={"w": np.ones((4, 50))})

    def return_labels(catalogue, rng):
        return [0, 1]

    methods = {
        "vector": estimate_vector,
        "misnamed": estimate_misnamed,
        "unjoined": return_unjoined_chains,
        "labels": return_labels,
    }
    results = run(
        make_study(simulate, *({"name": m, "label": label} for label, m in methods.items()))
    )
    working = results.scores.query("method != 'unjoined'").set_index("measure")
    assert working.loc["coverage", ["method", "target", "value"]].values.tolist() == [
        ["vector", "v[0]", 0],
        ["vector", "v[1]", 1],
    ]
    assert working.loc[["recovery"], "method"].tolist() == ["labels"]
    assert "(50,)" in results.dataset.error_text.item()
    assert re.search(r"misnamed.* W,.* v, w, u", results.dataset.trial_notes)
    checks = [
        {"measure": "coverage", "min": 0.9, "method": "vector"},
        {"measure": "bias", "near": 0, "tolerance": 1, "target": "v", "method": "vector"},
        {"measure": "recovery", "min": 0.5},
    ]
    subjects = [item.subject for item in popstudy.check(results, checks).outcomes]
    assert subjects == [*["vector, v[0]", "vector, v[1]"] * 2, "unjoined", "labels"]


def test_run_scores_corrected_fractions_against_the_astrophysical_truth(run):
    def simulate(rng):
        labels = (rng.random(200) < 0.8).astype(int)  # the second class is four times as visible
        truth = Truth(labels=labels, fractions=[0.2, 0.8], astrophysical_fractions=[0.5, 0.5])
        return Catalogue(points=labels, truth=truth)

    def correct_selection(catalogue, rng, declared=None):
        labels = catalogue.points[:, 0]
        rates = rng.dirichlet(np.bincount(labels.astype(int)) + 0.5, 400) / [1, 4]
        draws = rates / rates.sum(axis=1, keepdims=True)
        return Clustering.from_labels(
            labels, labels, fraction_draws=draws, selection_corrected=declared
        )

    methods = (
        {"name": correct_selection, "label": "declared", "declared": True},
        {"name": correct_selection, "label": "undeclared"},
    )
    results = run(make_study(simulate, *methods, replicates=150))
    scores = results.scores.query("method == 'declared' and target == 'class 1'").set_index(
        "measure"
    )
    assert abs(scores.value["coverage"] - 0.9) < 3 * (0.09 / 150) ** 0.5
    assert abs(scores.value["bias"]) < 0.02
    (note,) = json.loads(results.dataset.trial_notes)
    assert note.startswith("undeclared, in 150 trials") and "selection_corrected=True" in note


def test_run_stops_adaptively_with_a_factor_named_n(run):
    def simulate(rng, n):
        return simulate_normal(rng, size=n)

    rule = {"measure": "bias", "mcse": 0.02, "min_replicates": 20}
    study = make_study(
        simulate, fit_conjugate, replicates=400, sweep={"n": [4, 400]}, adaptive=rule
    )
    scores = run(study).scores.query("measure == 'bias'").set_index("n_factor")
    assert (scores.mcse <= 0.02).all() and scores.n[400] == 20 and 80 < scores.n[4] < 400


def test_run_stores_hostile_names_and_values(tmp_path, client, monkeypatch):
    monkeypatch.setattr("popstudy.studies.storage.columns.MAX_VARIABLES", 30)

    def return_hostile_values(catalogue, rng):
        if rng.random() < 0.3:
            raise ValueError("a NUL \0 and half a character \udc80")
        names = ["chi2/dof", "", "a\0\nb", f"step {rng.random()}"]
        return Estimates(
            values={"mu": rng.choice([1e308, -1e308, 1]), "$\\odd\0/": 1},
            errors={"mu": 1e200},
            p_values={"<b>\0": 0},
            diagnostics=dict.fromkeys(names, 1.5) | {"huge": np.inf},
            notes="\0\udc80",
        )

    results = popstudy.run(
        make_study(simulate_normal, return_hostile_values, replicates=60),
        tmp_path / "out",
        client=client,
    )
    assert results.scores.set_index("measure").value["diagnostic_chi2/dof"] == 1.5
    assert "diagnostics and statistics" in results.dataset.trial_notes
    assert "a NUL \\x00" in (tmp_path / "out" / "report.html").read_text()
    assert str(popstudy.report(tmp_path / "out"))
