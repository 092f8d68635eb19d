import numpy as np
import pytest

from popstudy.clustering.modes.gap_test import run_gap_test
from popstudy.inference.unimodality import methods
from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.exceptions import InputError
from popstudy.popsim.synthetic.gaussians import simulate_gaussians
from popstudy.popsim.synthetic.shapes import simulate_shapes

TESTS = [run_gap_test, methods.run_dip_test, methods.run_likelihood_ratio_test]
RULES = [methods.apply_bic_rule, methods.apply_ashman_rule]


def is_bimodal(method, catalogue):
    return method(catalogue, np.random.default_rng(0)).p_values["bimodal"] <= 0.05


@pytest.mark.parametrize("method", TESTS + RULES)
@pytest.mark.parametrize("dimensions", [1, 2])
def test_methods_detect_two_distant_groups(method, dimensions):
    assert is_bimodal(method, simulate_gaussians(np.random.default_rng(1), dimensions=dimensions))


@pytest.mark.parametrize("method", TESTS + RULES)
@pytest.mark.parametrize("size", [1, 30])
def test_methods_do_not_split_equal_values(method, size):
    assert not is_bimodal(method, Catalogue(points=np.ones(size)))


def test_only_bic_rule_splits_skewed_population():
    skewed = simulate_shapes(np.random.default_rng(2), shape="log-normal", size=1000, dimensions=1)
    assert is_bimodal(methods.apply_bic_rule, skewed)
    assert not any(is_bimodal(method, skewed) for method in TESTS)


def test_shapes_plummer_has_half_mass_radius():
    points = simulate_shapes(
        np.random.default_rng(3), shape="plummer", size=40_000, dimensions=3
    ).points
    assert np.median(np.linalg.norm(points, axis=1)) == pytest.approx(1.305, abs=0.02)


def test_shapes_rejects_banana_in_one_dimension():
    with pytest.raises(InputError, match="dimensions"):
        simulate_shapes(np.random.default_rng(0), shape="banana", dimensions=1)
