import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from popstudy.popsim.catalogue import Catalogue
from popstudy.popsim.measurements.sampling import dither_measurements

VALUES = st.sampled_from([0, 1, 2, 3, 4, 5, 6, 0.5, 0.1, 0.37, -99, 1e-30, 1e30])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.data(), st.tuples(st.integers(1, 60), st.integers(1, 3)))
def test_measurements_are_consistent_for_any_ties(data, shape):
    points = data.draw(arrays(float, shape, elements=VALUES))
    limits = data.draw(arrays(int, shape, elements=st.sampled_from([0, 0, 1, -1])))
    measurements = Catalogue(points=points, limits=limits).measurements
    assert ((measurements.lower <= points) & (points <= measurements.upper)).all()
    np.testing.assert_array_equal(measurements.limits[limits != 0], limits[limits != 0])
    # Values that differ by a rounding error, as 0 and 1e-30 do among integers, count as equal.
    interquartile_range = np.quantile(points, 0.75, 0, method="higher") - np.quantile(
        points, 0.25, 0, method="lower"
    )
    assert (abs(points[measurements.originals] - points) <= 1e-10 * interquartile_range).all()
    assert set(measurements.originals) == set(measurements.distinct)
    assert np.isfinite(dither_measurements(measurements, np.random.default_rng(0))[0]).all()
