import numpy as np
import pandas as pd
import pytest

from popstudy import Clustering, Estimates, InputError, Truth

POINTS, LABELS = [0.0, 0.2, 5.0, 5.2], [0, 0, 0, 1]


@pytest.mark.parametrize(
    "labels", [["a", "a", "b", -1], pd.Series(["a", "a", "b", -1]), [2.0, 2.0, 10.0, -1.0]]
)
def test_from_labels_treats_minus_one_as_unassigned(labels):
    assert Clustering.from_labels(POINTS, labels).labels.tolist() == [0, 0, 1, -1]


def test_from_labels_takes_fractions_from_draws_or_members():
    draws = [[0.4, 0.6], [0.5, 0.5], [0.6, 0.4]]
    assert Clustering.from_labels(POINTS, LABELS, fraction_draws=draws).fractions[0] == 0.5
    assert Clustering.from_labels(POINTS, LABELS, weights=[1, 1, 1, 7]).fractions[0] == 0.3
    assert Clustering.from_labels(POINTS, LABELS).fractions[0] == 0.75


def test_clustering_accepts_lists():
    result = Clustering.from_labels(POINTS, LABELS, fraction_interval=[[0.5, 0.9], [0.1, 0.5]])
    assert result.interval(0.9).T.tolist() == [[0.5, 0.1], [0.9, 0.5]]
    truth = Truth(labels=LABELS, fractions=[0.7, 0.3], astrophysical_fractions=[0.5, 0.5])
    assert truth.astrophysical_fractions.shape == (2,) and truth.classes == ("class 1", "class 2")


def test_clustering_inherits_the_state_of_its_estimates():
    estimates = Estimates(converged=False, diagnostics={"r_hat": 1.2}, notes="Slow.")
    result = Clustering.from_labels(POINTS, LABELS, estimates=estimates, notes=["Slow.", "Two."])
    assert (result.converged, result.diagnostics) == (False, {"r_hat": 1.2})
    assert result.notes == ("Slow.", "Two.")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"fraction_draws": np.full((2, 50), 0.5)}, r"shape \(draw, cluster\)"),
        ({"fraction_draws": np.empty((0, 2))}, r"shape \(draw, cluster\)"),
        ({"fraction_draws": np.full((50, 2), np.nan)}, "`fraction_draws` holds NaN"),
        ({"fraction_interval": np.full((2, 2), np.nan)}, "is NaN"),
        ({"fraction_interval": [[0.9, 0.5], [0.1, 0.5]]}, "`fraction_interval`"),
        ({"fractions": [75, 25]}, "from 0 to 1"),
        ({"kinds": ["clump", "field"]}, "`kinds` must hold"),
        ({"selection_corrected": True}, "pass your own `fractions`"),
    ],
)
def test_clustering_rejects_invalid_fields(fields, message):
    with pytest.raises(InputError, match=message):
        Clustering.from_labels(POINTS, LABELS, **fields)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"labels": LABELS}, "`fractions`"),
        (
            {"labels": LABELS, "fractions": [0.5, 0.5], "astrophysical_fractions": [1]},
            "`astrophysical_fractions` must be 2",
        ),
        ({"parameters": {"mu": np.nan}}, "finite numbers"),
        ({"parameters": {"a": 1}, "labels": [0], "classes": ["a"], "fractions": [1]}, "distinct"),
    ],
)
def test_truth_rejects_invalid_fields(fields, message):
    with pytest.raises(InputError, match=message):
        Truth(**fields)
