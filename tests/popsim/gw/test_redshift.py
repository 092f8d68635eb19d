import numpy as np
import pytest

from popstudy.popsim.gw.cosmology import compute_volume_derivative_gpc3
from popstudy.popsim.gw.redshift import RedshiftModel


def test_from_statistics_inverts_to_statistics():
    model = RedshiftModel(kappa=1.5, reference_redshift=0.4)
    assert RedshiftModel.from_statistics(model.to_statistics() | {"observing_years": 2}) == model
    assert RedshiftModel.from_statistics({"kappa": 1.5}) is None


def test_compute_log_exposure_is_volume_times_rate_over_time_dilation():
    model, redshift = RedshiftModel(kappa=2, reference_redshift=1), np.array([0.5, 1.0, 3.0])
    factors = np.array([0.5625, 1, 4])
    assert model.compute_rate_factor(redshift) == pytest.approx(factors)
    assert np.exp(2 * model.compute_log_growth(redshift)) == pytest.approx(factors)
    expected = compute_volume_derivative_gpc3(redshift) * factors / (1 + redshift)
    assert np.exp(model.compute_log_exposure(redshift)) == pytest.approx(expected)
