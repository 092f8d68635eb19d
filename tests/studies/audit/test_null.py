import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom, norm

import popstudy
from popstudy.studies.audit.null.search import find_excesses

EDGES = np.linspace(-3, 3, 25)
NULL_FRACTIONS = np.diff(norm.cdf(EDGES)) / np.ptp(norm.cdf(EDGES))


def draw_histograms(rng, count, fractions=NULL_FRACTIONS):
    return rng.multinomial(300, fractions / fractions.sum(), count) / 300


def test_find_excesses_keeps_its_false_positive_rate():
    rng, trials = np.random.default_rng(0), 300
    strongest = [
        find_excesses([draw_histograms(rng, 40), draw_histograms(rng, 40)], 300)[0]
        for _ in range(trials)
    ]
    low, high = binom.interval(0.999, trials, 0.05)
    assert low <= sum(excess.p_value <= 0.05 for excess in strongest) <= high
    # Without the correction, the strongest feature would nearly always be significant.
    assert np.mean([abs(excess.sigmas) > 2 for excess in strongest]) > 0.8


@pytest.mark.parametrize(("factor", "sign"), [(3, 1), (0.1, -1)])
def test_find_excesses_ranks_an_injected_feature_first(factor, sign):
    rng, injected = np.random.default_rng(1), NULL_FRACTIONS.copy()
    injected[14:17] *= factor
    first = find_excesses(
        [np.vstack([draw_histograms(rng, 1, injected), draw_histograms(rng, 99)])], 300
    )[0]
    assert np.sign(first.sigmas) == sign and first.p_value == 0.01
    assert first.exceedance_count == 0
    assert first.window.start <= 15 < first.window.stop


def test_find_excesses_does_not_call_the_base_of_a_bump_a_dip():
    injected = np.r_[np.linspace(0.7, 1, 10), 3, 5, 3, np.linspace(1, 0.7, 11)]
    flat = draw_histograms(np.random.default_rng(4), 99, np.ones(len(injected)))
    bump, *weaker = find_excesses([np.vstack([injected / injected.sum(), flat])], 300)
    assert bump.sigmas > 0 and bump.window.start <= 11 < bump.window.stop
    assert all(abs(excess.sigmas) < 1 for excess in weaker)


def test_find_excesses_ignores_bins_without_objects():
    fractions = np.hstack([draw_histograms(np.random.default_rng(3), 40), np.full((40, 8), 1e-5)])
    fractions[0, -4] = 1e-3
    assert all(
        excess.window.start < len(NULL_FRACTIONS) for excess in find_excesses([fractions], 300)
    )


def compute_gaussian_log_density(x, *, mean="normal(0, 3)", sd="uniform(0.3, 3)"):
    return -0.5 * ((x - mean) / sd) ** 2


def test_audit_null_finds_a_bump_against_a_users_model(client, tmp_path):
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"x": np.r_[rng.normal(size=400), rng.normal(1.2, 0.1, 90)]})
    result = popstudy.audit(
        table, null=compute_gaussian_log_density, replicates=19, client=client, out=tmp_path
    )
    null = json.loads((tmp_path / "audit.json").read_text())["null"]
    first = null["features"][0]
    assert null["p_value"] == first["p_value"] == 0.05 and first["kind"] == "bump"
    assert first["position"] == pytest.approx([1.2], abs=0.25)
    assert "gaussian" in null["model"] and "x = 1." in result.headline
    assert result.build_document().tables["features"].numbers["kind"][0] == "bump"
    assert "Farah2023" in (tmp_path / "report.html").read_text()


def test_audit_null_rejects_a_method():
    with pytest.raises(popstudy.InputError, match="--labels and --method"):
        popstudy.audit(np.zeros(5), null="power-law", method="kmeans")
