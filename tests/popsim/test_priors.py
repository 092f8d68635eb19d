import numpy as np
import pytest

from popstudy import InputError
from popstudy.popsim.priors import parse_prior, parse_prior_or_choices


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("normal(-2, 0.5)", -2),
        (" Normal(mean=2, sigma=0.5)", 2),
        ("uniform(2, 6)", 4),
        ("loguniform(1, 100)", 99 / np.log(100)),
        ("lognormal(1, 0.5)", np.exp(1.125)),
        ("halfnormal(2)", 2 * np.sqrt(2 / np.pi)),
        ("exponential(3)", 3),
        ("gamma(2, scale=3)", 6),
        ("poisson(4)", 4),
    ],
)
def test_parse_prior_gives_the_expected_means(text, mean):
    assert parse_prior(text).distribution.mean() == pytest.approx(mean)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("normal(1 + 1, 2)", "Cannot read"),
        ("normal(print('run'), 1)", "Cannot read"),
        ("stats.norm(0, 1)", "Cannot read"),
        ("normal(0, 1", "Cannot read"),
        ("normal(0, 1e999)", "Cannot read"),
        ("describe(1)", "unknown distribution"),
        ("normal(2)", "wrong arguments"),
        ("beta(2)", "wrong arguments"),
        ("normal(0, -1)", "invalid parameters"),
        ("uniform(3, 1)", "invalid parameters"),
        ("loguniform(0, 1)", "invalid parameters"),
        (["I", 2], "all text or all numbers"),
        ([], "neither"),
    ],
)
def test_parse_prior_or_choices_rejects_invalid_entries(entry, message):
    with pytest.raises(InputError, match=message):
        parse_prior_or_choices(entry)
