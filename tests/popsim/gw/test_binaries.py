import numpy as np
import pytest
from scipy import stats

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.gw import masses
from popstudy.popsim.gw.binaries import simulate_binaries
from popstudy.popsim.gw.noise import measure_binaries


def draw(seed=0, size=6000, **options):
    return simulate_binaries(np.random.default_rng(seed), size=size, samples=1, **options)


def has_expected_counts(truth):
    counts = np.bincount(truth.labels, minlength=len(truth.classes))
    return stats.chisquare(counts, truth.fractions * counts.sum()).pvalue > 0.001


def test_binaries_classes_follow_their_distributions():
    truth = draw(ratio="1:2:3").truth
    assert truth.fractions == pytest.approx([1 / 6, 2 / 6, 3 / 6]) and has_expected_counts(truth)
    stars, mixed, black_holes = (truth.points[truth.labels == label] for label in range(3))
    for values, mean, width, low, high in [
        (np.exp(stars[:, 0]), 1.35, 0.15, 1.1, 2),
        (np.exp(mixed[:, 1]), 1.6, 0.25, 1.1, 2),
        (mixed[:, 0], np.log(9), 0.3, np.log(5.5), np.log(25)),
        (black_holes[:, 0], np.log(22), 0.5, np.log(6), np.log(80)),
    ]:
        expected = stats.truncnorm((low - mean) / width, (high - mean) / width, mean, width)
        assert stats.kstest(values, expected.cdf).pvalue > 0.001
    assert (truth.points[:, 0] >= truth.points[:, 1]).all()


@pytest.mark.parametrize("gap", [3, 1, 0])
def test_binaries_mass_gap_has_the_requested_width(gap):
    components = np.sort(np.exp(draw(size=20_000, gap=gap).truth.points).ravel())
    assert components[components > 2].min() - components[components <= 2].max() == pytest.approx(
        gap, abs=0.03
    )


def test_binaries_zero_ratio_omits_a_class():
    by_ratio, by_name = draw(ratio="0:0:1"), draw(classes=["BH-BH"])
    assert by_ratio.truth.classes == by_name.truth.classes == ("BH-BH",)
    assert np.array_equal(by_ratio.points, by_name.points)


def test_binaries_channels_differ_only_in_spin():
    catalogue = draw(classes=["isolated", "dynamical"], spin_offset=0.3)
    assert catalogue.coordinates == ("ln_m1", "ln_m2", "chi_eff")
    first, second = (catalogue.truth.points[catalogue.truth.labels == label] for label in (0, 1))
    assert stats.ks_2samp(first[:, 0], second[:, 0]).pvalue > 0.001
    assert first[:, 2].mean() - second[:, 2].mean() == pytest.approx(0.3, abs=0.01)


def test_binaries_selection_matches_direct_rejection_sampling():
    rng, unselected = np.random.default_rng(1), draw(1, 50_000, ratio="20:7:2").truth
    measured = measure_binaries(unselected.points, "gwtc", 2, rng).chirp_msun
    expected = unselected.take(np.flatnonzero(rng.random(len(measured)) < measured / 30))
    truth = draw(ratio="20:7:2", selection=1, noise="gwtc", noise_scale=2).truth
    assert truth.astrophysical_fractions == pytest.approx(unselected.fractions)
    assert has_expected_counts(truth)
    counts = np.bincount(expected.labels)
    assert stats.chisquare(counts, truth.fractions * counts.sum()).pvalue > 0.001
    assert stats.ks_2samp(truth.points[:, 0], expected.points[:, 0]).pvalue > 0.001


def test_binaries_injections_integrate_the_detection_probability():
    selection = draw(size=5, selection=2.5).selection
    ln_m1, ln_m2 = selection.points.T
    inside = (abs(ln_m1 - 2.5) < 0.5) & (abs(ln_m2 - 1) < 0.5)  # a unit square
    square = np.random.default_rng(0).random((400_000, 2)) + np.array([2, 0.5])
    expected = ((np.exp(masses.to_chirp_eta(square)[0]) / 30) ** 2.5).mean()
    assert np.exp(selection.log_weights[inside]).sum() == pytest.approx(expected, rel=0.01)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "synthesis.csv"
    path.write_text(
        "kind,m1,m2,w,delay\nheavy,20,30,3,1\nheavy,10,9,1,1\nlight,1.3,1.4,4,1\n"
        "light,1.2,,1,1\nlight,2,2,1,99\n"
    )
    return path


def test_binaries_resamples_a_table_by_weight(table):
    catalogue = draw(table=table, class_column="kind", weight_column="w", where="delay < 10")
    assert catalogue.truth.classes == ("light", "heavy")
    rows, counts = np.unique(np.exp(catalogue.truth.points), axis=0, return_counts=True)
    assert rows == pytest.approx(np.array([[1.4, 1.3], [10, 9], [30, 20]]))
    assert stats.chisquare(counts, np.array([4, 1, 3]) * 6000 / 8).pvalue > 0.001
    assert "Kept 3 of 5 rows" in catalogue.notes[0]


def test_binaries_classifies_a_table_by_mass(table):
    truth = draw(table=table, ratio="1:9").truth
    assert truth.classes == ("NS-NS", "BH-BH")
    assert truth.fractions == pytest.approx([0.1, 0.9]) and has_expected_counts(truth)


def test_binaries_rejects_classes_that_differ_only_in_case(table):
    table.write_text(table.read_text().replace("heavy", "Heavy", 1))
    with pytest.raises(InputError, match="class_column"):
        draw(table=table, class_column="kind")


def test_binaries_rereads_an_edited_table(table):
    draw(table=table)
    table.write_text("m1,m2\n8,1.5\n")
    assert draw(table=table).truth.classes == ("NS-BH",)


def test_binaries_reads_compas_and_cosmic_tables(data):
    directory = data / "binaries"
    compas = [directory / "compas_nsns.csv", directory / "compas_nsbh.csv"]
    assert draw(table=compas, where="DELAY_TIMES < 13700").truth.classes == ("NS-NS", "NS-BH")
    cosmic = {"class_column": "kind", "weight_column": "imf_weight", "ratio": "1:1:2"}
    truth = draw(table=directory / "cosmic_rapid.csv", **cosmic).truth
    assert truth.classes[::2] == ("NSNS", "BHBH") and has_expected_counts(truth)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": "1:2"}, "one part for each of NS-NS, NS-BH, BH-BH"),
        ({"ratio": "1:-1:2"}, "1:-1:2"),
        ({"ratio": "0:0:0"}, "0:0:0"),
        ({"classes": ["BH-NS"]}, "Unknown class"),
        ({"classes": ["BH-BH", "BH-BH"]}, "twice"),
        ({"weight_column": "w"}, "weight_column"),
    ],
)
def test_binaries_rejects_invalid_options(options, message):
    with pytest.raises(InputError, match=message):
        draw(**options)
