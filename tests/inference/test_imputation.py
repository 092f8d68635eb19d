import numpy as np
import pytest
from scipy import stats

from popstudy.inference.imputation import impute_measurements
from popstudy.popsim.catalogue import Catalogue


def make_censored_catalogue(rng, size):
    """Return unit normal values, with upper limits at two survey depths."""
    true, depths = rng.normal(size=size), rng.choice([-2.0, 0.7], size)
    return Catalogue(points=np.maximum(true, depths), limits=true < depths)


def test_impute_measurements_leaves_no_step_between_survey_depths():
    rng = np.random.default_rng(4)
    imputed = impute_measurements(make_censored_catalogue(rng, 4000), rng)
    points, objects = imputed.points, imputed.object_indices
    assert points.min() >= -2
    assert stats.kstest(points[:, 0], stats.truncnorm(-2, np.inf).cdf).pvalue > 0.001
    np.testing.assert_array_equal(imputed.rows[objects], np.arange(len(points)))
    assert points[np.delete(imputed.rows, objects)].max() < -1.9


def test_impute_measurements_extrapolates_beyond_uncensored_values():
    rng = np.random.default_rng(4)
    imputed = impute_measurements(make_censored_catalogue(rng, 600), rng, censoring="extrapolate")
    assert len(imputed.points) == 600
    assert imputed.points.min() < -2


def test_impute_measurements_keeps_limits():
    rng = np.random.default_rng(4)
    catalogue = make_censored_catalogue(rng, 200)
    imputed = impute_measurements(catalogue, rng, censoring="keep")
    np.testing.assert_array_equal(imputed.catalogue.points[imputed.rows], catalogue.points)
    np.testing.assert_array_equal(imputed.catalogue.limits[imputed.rows], catalogue.limits)


@pytest.mark.parametrize("censoring", ["truncate", "extrapolate", "keep"])
def test_impute_measurements_returns_exact_points_unchanged(censoring):
    rng = np.random.default_rng(0)
    catalogue = Catalogue(points=rng.normal(size=(50, 2)))
    assert impute_measurements(catalogue, rng, censoring=censoring).catalogue is catalogue
