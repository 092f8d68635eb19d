import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.measurements.sampling import dither_measurements

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def measure(points, **declared):
    return Catalogue(points=points, **declared).measurements


def round_partly(values, fraction, step, decimals):
    coarse = np.random.default_rng(1).random(len(values)) < fraction
    return np.where(coarse, step * np.round(values / step), np.round(values, decimals))


def round_to_digits(values, count):
    unit = 10 ** (np.floor(np.log10(values)) - count + 1)
    return np.round(values / unit) * unit


# Each rounds standard normal values, leaving the underlying distribution standard normal.
ROUNDINGS = {
    "half a sigma": lambda x: np.round(2 * x) / 2,
    "one sigma": np.round,
    "then a logarithm": lambda x: 2 * np.log(np.round(8 * np.exp(x / 2)) / 8),
    "two digits": lambda x: np.log(round_to_digits(np.exp(x), 2)),
    "one digit": lambda x: np.log(round_to_digits(np.exp(x), 1)),
    "20% of rows": lambda x: round_partly(x, 0.2, 0.5, 4),
    "20% on a tied background": lambda x: round_partly(x, 0.2, 1, 1),
    "85% of rows": lambda x: round_partly(x, 0.85, 0.5, 3),
    "98% of rows": lambda x: round_partly(x, 0.98, 0.5, 3),
}


@pytest.mark.parametrize("listed", ROUNDINGS.values(), ids=ROUNDINGS)
def test_dither_measurements_recovers_the_distribution(listed):
    measurements = measure(listed(draw_normal(4000)))
    points, objects = dither_measurements(measurements, np.random.default_rng(2))
    assert len(objects) == 4000 and measurements.censored.mean() < 0.002
    counts = np.histogram(stats.norm.cdf(points), 100, (0, 1))[0]
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("name", ["half a sigma", "20% on a tied background", "85% of rows"])
def test_dither_measurements_is_independent_of_row_order_and_units(name):
    points = np.column_stack([ROUNDINGS[name](draw_normal(600)), draw_normal(600, seed=3)])
    order = np.random.default_rng(4).permutation(600)
    reference, objects = dither_measurements(measure(points), np.random.default_rng(5))
    transformed, transformed_objects = dither_measurements(
        measure(points[order] * 0.0137 + 3), np.random.default_rng(5)
    )
    np.testing.assert_allclose((transformed - 3) / 0.0137, reference, atol=1e-6)
    np.testing.assert_array_equal(order[transformed_objects], objects)


@pytest.mark.parametrize("decimals", [2, 3, 12])
def test_measurements_finds_no_duplicates_or_limits_in_precise_values(decimals):
    measurements = measure(np.round(draw_normal(150), decimals))
    assert len(measurements.distinct) == 150 and not measurements.censored.any()
    assert (measurements.upper - measurements.lower).max() < 0.5


def test_measurements_cells_do_not_extend_into_a_valley():
    values = np.round(draw_normal(9000) + 6 * np.repeat([0, 1, 2], 3000))
    measurements = measure(values)
    np.testing.assert_allclose(measurements.upper - measurements.lower, 1)


@pytest.mark.parametrize("decimals", [1, 9])
def test_measurements_treats_edge_pileups_as_limits(decimals):
    values = np.round(np.clip(draw_normal(2000), -1, 1.5), decimals)
    measurements = measure(values)
    np.testing.assert_array_equal(measurements.limits[:, 0], 1 * (values == -1) - (values == 1.5))
    assert sum("pile-up" in note for note in measurements.notes) == 2


def test_measurements_finds_no_pileup_in_geometric_counts():
    measurements = measure(np.random.default_rng(6).geometric(0.3, 3000) - 1.0)
    assert not measurements.censored.any() and "counted" in measurements.notes[0]


def test_measurements_censors_only_the_excess_of_a_default_value():
    true = np.round(draw_normal(5000), 1)
    measurements = measure(np.r_[true, np.ones(1000)])
    uncensored = measurements.points[~measurements.censored]
    assert np.isinf(measurements.lower[measurements.censored]).all()
    expected = (true == 1).sum()
    assert (uncensored == 1).sum() == pytest.approx(expected, abs=3 * np.sqrt(1.5 * expected))


@pytest.mark.parametrize("dimension", [1, 2, 3])
@pytest.mark.parametrize("mean_copies", [2, 25])
def test_measurements_maps_duplicates_to_their_first_row(dimension, mean_copies):
    rng = np.random.default_rng(7)
    objects = rng.permutation(np.repeat(np.arange(60), rng.geometric(1 / mean_copies, 60)))
    measurements = measure(np.round(draw_normal(60, dimension), 5)[objects])
    np.testing.assert_array_equal(objects[measurements.originals], objects)
    assert len(measurements.distinct) == 60 and "repeat" in measurements.notes[0]


@pytest.mark.parametrize(("step", "dimension"), [(0.003, 1), (0.02, 1), (0.2, 2)])
def test_measurements_counts_uneven_duplicates_by_dispersion(step, dimension):
    objects = np.round(draw_normal(1500, dimension) / step)
    copies = np.random.default_rng(9).geometric(1 / 4, len(objects))
    rows = np.repeat(objects, copies, axis=0)
    assert len(measure(objects).distinct) == len(objects)
    measurements, dispersion = measure(rows), copies @ copies / copies.sum()
    assert np.bincount(measurements.originals).max() > 0.8 * dispersion
    assert 0.6 * len(rows) / dispersion < len(measurements.distinct) < 1.2 * len(objects)


@pytest.mark.parametrize("count", [1, 2])
def test_measurements_finds_no_duplicates_in_significant_digits(count):
    points = np.log10(round_to_digits(10 ** (draw_normal(20_000, 2) / 2), count))
    assert len(measure(points).distinct) == 20_000


@pytest.mark.parametrize("step", [0.5, 1])
def test_measurements_finds_no_duplicates_in_barely_resolved_populations(step):
    points = np.round((draw_normal(20_000) + 6 * (np.arange(20_000) % 5)) / step)
    assert len(measure(points).distinct) == 20_000


@pytest.mark.parametrize("step", [0.1, 0.5, 1])
def test_measurements_distinguishes_coincidences_from_a_repeated_table(step):
    x = draw_normal(1000)
    points = np.round(np.column_stack([x, 0.9 * x + 0.4 * draw_normal(1000, seed=8)]) / step)
    assert len(measure(points).distinct) == 1000
    assert len(measure(np.tile(points, (3, 1))).distinct) == 1000


@pytest.mark.parametrize("attribute", ["errors", "names"])
def test_measurements_distinguishes_tied_objects_by_errors_or_names(attribute):
    unevenly_spaced = [-2.0, -1.1, -1.0, -0.4, -0.38, 0.9, 1.1, 1.15]
    values = np.r_[draw_normal(42), unevenly_spaced, unevenly_spaced]
    fields = (
        {"errors": np.linspace(1, 2, 58)}
        if attribute == "errors"
        else {"columns": {"name": range(58)}}
    )
    assert len(measure(values).distinct) == 50 and len(measure(values, **fields).distinct) == 58


def test_measurements_finds_duplicates_by_name():
    values, names = np.round(draw_normal(300), 1), np.arange(300).astype(str)
    rows = np.r_[np.arange(300), np.arange(100)]
    assert len(measure(values[rows], columns={"name": names[rows]}).distinct) == 300


@pytest.mark.parametrize(
    "probabilities", [[0.5, 0.5], [0.4, 0.1, 0.5], [0.3, 0.02, 0.3, 0.02, 0.3, 0.06]]
)
def test_measurements_treats_few_integers_as_categories(probabilities):
    codes = np.random.default_rng(9).choice(len(probabilities), 300, p=probabilities)
    measurements = measure(np.column_stack([codes, draw_normal(300)]))
    assert (
        measurements.categorical.tolist() == [True, False] and "categories" in measurements.notes[0]
    )
    points, objects = dither_measurements(measurements, np.random.default_rng(0))
    assert stats.pearsonr(points[:, 0], codes[objects]).pvalue > 0.001


def test_measurements_keeps_declared_resolution_and_limits():
    measurements = measure([1.0, 2.5, 7.0], resolution=0.5, limits=[0, 1, -1])
    assert measurements.lower[:, 0].tolist() == [0.75, -np.inf, 7]
    assert measurements.upper[:, 0].tolist() == [1.25, 2.5, np.inf]


def test_measurements_accepts_constant_points_with_varied_limits():
    limits = np.repeat(np.argwhere(np.ones((3, 3, 3))) - 1, np.arange(27) % 3 + 1, axis=0)
    assert len(measure(np.zeros(limits.shape), limits=limits).distinct) >= 27
