import numpy as np
import pytest

from popstudy import Estimates, InputError


def test_estimates_fields_override_draws():
    draws = {"mu": np.arange(101)}
    assert Estimates(draws=draws).summary(0.9) == {
        "mu": pytest.approx({"median": 50, "low": 5, "high": 95})
    }
    explicit = Estimates(draws=draws, values={"mu": 7}, errors={"mu": 2}, intervals={"mu": [1, 9]})
    assert (explicit.value("mu"), explicit.error("mu"), *explicit.interval("mu")) == (7, 2, 1, 9)


def test_summary_lists_array_elements():
    summary = Estimates(values={"c": [[1, 2], [3, 4]]}, errors={"c": np.ones((2, 2))}).summary(0.95)
    assert list(summary) == ["c[0, 0]", "c[0, 1]", "c[1, 0]", "c[1, 1]"]
    assert summary["c[1, 0]"] == pytest.approx({"median": 3, "low": 1.04, "high": 4.96}, abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"draws": [1, 2]}, r"`draws`.*\[1, 2\]"),
        ({"draws": {"mu": 1.0}}, r"draws\['mu'\].*`values`"),
        ({"draws": {"mu": [1, np.nan]}}, "converged=False"),
        ({"draws": {"mu": [[1, 2], [3]]}}, r"draws\['mu'\].*\[3\]"),
        ({"draws": {"mu": np.ones((9, 2))}, "values": {"mu": 1}}, r"'mu'.*\(9, 2\)"),
        ({"errors": {"mu": 1}}, r"errors\['mu'\].*`values`"),
        ({"values": {"mu": 1}, "errors": {"mu": -1}}, r"errors\['mu'\].*-1"),
        ({"intervals": {"mu": (2, 1)}}, "low <= high"),
        ({"intervals": {"mu": (1, 2, 3)}}, r"intervals.*\(3,\)"),
        ({"intervals": {"mu": (-np.inf, 2)}}, "intervals.*`values`"),
        ({"p_values": {"gap": 3}}, "p_values.*3"),
        ({"p_values": {"gap": np.nan}}, "p_values.*nan"),
        ({"diagnostics": {"note": "fine"}}, "diagnostics.*'fine'"),
    ],
)
def test_estimates_reject_malformed_fields(fields, message):
    with pytest.raises(InputError, match=message):
        Estimates(**fields)


def test_estimates_allow_nan_if_unconverged():
    assert not Estimates(values={"mu": np.nan}, p_values={"gap": np.nan}, converged=False).converged
