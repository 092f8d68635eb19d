from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.tables.expressions import parse_expression
from popstudy.popsim.tables.row_filter import RowFilter

TABLE = pd.DataFrame(
    {
        "T90": [1.0, 10.0, 100.0, np.nan],
        "Spin period (s)": [2.0, 4.0, 8.0, 16.0],
        "B-V": [0.5, -0.5, 0.0, 1.0],
        "class": ["Be", " be", "sg", None],
    }
)


def evaluate(source):
    return parse_expression(source, list(TABLE.columns)).evaluate(TABLE)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("log10(t90)", [0, 1, 2, np.nan]),
        ("-spin period^2 / 4", [-1, -4, -16, -64]),
        ("spin_period * 1e-1", [0.2, 0.4, 0.8, 1.6]),
        ("B-V", [0.5, -0.5, 0, 1]),
        ("max(`B-V`, 0) + 1", [1.5, 1, 1, 2]),
        ("9**9**9**9 * t90", [np.inf, np.inf, np.inf, np.nan]),
    ],
)
def test_evaluate_computes_arithmetic(source, expected):
    np.testing.assert_allclose(evaluate(source), expected)


@pytest.mark.parametrize(
    ("condition", "expected_rows"),
    [
        ("1 < t90 <= 100", [1, 2]),
        ("not t90 > 1", [0]),
        ("t90 != 10", [0, 2]),
        ("t90 > 50 or spin period > 10", [2, 3]),
        ("t90 > 1 & class = 'Be'", [1]),
        ("class != 'Be'", [2, 3]),
        ("class in ('sg', 'x') OR t90 in (1, 2)", [0, 2]),
        ("class not in ['be']", [2, 3]),
        ("contains(class, 'G')", [2]),
        ("missing(t90)", [3]),
    ],
)
def test_apply_condition_excludes_missing_values(condition, expected_rows):
    assert list(RowFilter(frame=TABLE).apply_condition(condition).frame.index) == expected_rows


@pytest.mark.parametrize(
    "source",
    [
        *(
            "__import__('os').getcwd()",
            "t90.__class__",
            "t90[0]",
            "(lambda: 1)()",
            "t90 if 1 else 2",
        ),
        *("'a' * 9", "log(t90)", "min(t90)", "t90 < 'a'", "", "t90 +", "t90; 1"),
        "(" * 300 + "t90" + ")" * 300,
        "t90+" * 1000 + "1",
    ],
)
def test_evaluate_rejects_unsupported_syntax(source):
    with pytest.raises(InputError):
        evaluate(source)


def test_evaluate_handles_deep_nesting():
    # Whether it is rejected depends on the recursion limit, which importing PyTensor raises.
    with suppress(InputError):
        np.testing.assert_array_equal(evaluate("-" * 990 + "t90"), evaluate("t90"))


TOKENS = ["t90", "class", "1", "'a'", "ln", "contains", "missing", "and", "not", "in", "==", "**"]


@given(st.lists(st.sampled_from([*TOKENS, *"()[],+-*/<"]), max_size=7))
def test_evaluate_raises_only_input_errors(tokens):
    try:
        assert evaluate(" ".join(tokens)).shape == (4,)
    except InputError as error:
        assert str(error).endswith(".")


def test_parse_expression_suggests_similar_column():
    with pytest.raises(InputError, match="Did you mean 'T90'"):
        evaluate("T900")


def test_parse_expression_prefers_exact_case():
    assert parse_expression("B - b", ["b", "B"]).columns == ("B", "b")
    with pytest.raises(InputError, match="'MAG' is ambiguous"):
        parse_expression("MAG", ["mag", "Mag"])


def test_compute_derivative_matches_closed_form():
    table = pd.DataFrame({"a": [2e-7, 3.0, 5e9], "b": [1e-7, 1e-3, 2.0]})
    derivative = parse_expression("log10(a/b)", ["a", "b"]).compute_derivative(
        table, "b", np.array([3e-8, 0, 1e5])
    )
    np.testing.assert_allclose(derivative, -1 / table["b"] / np.log(10), rtol=1e-5)


def test_evaluate_compares_text_on_either_side():
    assert evaluate("'be' == class").tolist() == evaluate("class == 'be'").tolist() == [1, 1, 0, 0]


def test_split_conjunction_returns_each_term_with_its_columns():
    expression = parse_expression("a > 1 and (b > 1 and (a > 2 or c > 1))", ["a", "b", "c"])
    assert [term.columns for term in expression.split_conjunction()] == [("a",), ("b",), ("a", "c")]
