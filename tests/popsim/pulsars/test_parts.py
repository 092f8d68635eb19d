from importlib.resources import files

import numpy as np
import pytest
from pydantic import ValidationError
from scipy.integrate import quad

from popstudy.popsim.pulsars.electrons import NE2001, UniformElectrons
from popstudy.popsim.pulsars.spin import (
    ConstantField,
    ExponentialDecay,
    HallDecay,
    compute_period_derivative,
    evolve_spin,
)
from popstudy.popsim.pulsars.survey import Survey


def compute_hall_field(initial, age):
    u = np.exp(-age / 1e6)
    hall_yr = 1e4 * 1e15 / (2 * initial)
    return max(initial * u / (1 + 1e6 / hall_yr * (1 - u)), min(initial / 2, 1e13))


FIELD_MODELS = [
    (ConstantField(), lambda initial, age: initial),
    (ExponentialDecay(), lambda initial, age: initial * np.exp(-age / 5e6)),
    (HallDecay(), compute_hall_field),
]


@pytest.mark.parametrize(("field_model", "field"), FIELD_MODELS)
@pytest.mark.parametrize("initial", [1e9, 3e12, 1e15])
@pytest.mark.parametrize("age", [10, 3e5, 2e7])
def test_evolve_matches_quadrature(field_model, field, initial, age):
    breaks = age * np.geomspace(1e-4, 0.9, 20)
    integral, _ = quad(lambda t: field(initial, t) ** 2, 0, age, points=breaks, limit=200)
    assert field_model.evolve(initial, age) == pytest.approx(
        (field(initial, age), integral), rel=1e-6
    )


@pytest.mark.parametrize(("field_model", "_"), FIELD_MODELS)
def test_compute_period_derivative_matches_finite_difference(field_model, _):
    period, field = evolve_spin(field_model, 0.1, np.full(3, 5e13), 2e5 + np.array([-1, 0, 1]))
    finite_difference = (period[2] - period[0]) / (2 * 365.25 * 86400)
    assert compute_period_derivative(period, field)[1] / finite_difference == pytest.approx(
        1, rel=1e-6
    )


@pytest.mark.parametrize(("field_model", "_"), FIELD_MODELS)
def test_evolve_is_monotonic_in_age_and_initial_field(field_model, _):
    initial, age = np.meshgrid(np.geomspace(1e8, 1e17, 200), np.geomspace(1, 1e10, 200))
    field, integral = np.log(field_model.evolve(initial, age))
    assert (np.diff(field, axis=0) < 1e-9).all()
    assert (np.diff(field, axis=1) > -1e-9).all()
    assert (np.diff(integral, axis=0) > -1e-9).all()
    assert (np.diff(integral, axis=1) > -1e-9).all()


def test_compute_min_flux_mjy_matches_parkes():
    assert Survey().compute_min_flux_mjy(0.05, 5.7) == pytest.approx(0.085, abs=0.0005)


def test_compute_observed_width_s_includes_channel_dispersion():
    # The delay is 4.149 ms DM / GHz^2, here between the edges of the central channel.
    delay_s = 4.149e-3 * 100 * (1.3725**-2 - 1.3755**-2)
    assert Survey(sampling_s=0).compute_observed_width_s(0, 100, 0) == pytest.approx(
        delay_s, rel=1e-3
    )


def test_survey_contains_wraps_through_zero():
    longitude, latitude = np.array([[-101, -99, 0, 49, 51, 180, 0], [0, 0, -4.9, 0, 0, 0, 5.1]])
    assert Survey().contains(longitude, latitude).tolist() == [0, 1, 1, 1, 0, 0, 0]
    high = Survey(
        longitude_from_deg=0, longitude_to_deg=360, min_abs_latitude_deg=4, max_abs_latitude_deg=90
    )
    assert high.contains(longitude, latitude).tolist() == [0, 0, 1, 0, 0, 0, 1]
    with pytest.raises(ValidationError, match="must be below"):
        Survey(min_abs_latitude_deg=10)


def test_uniform_electrons_matches_lorimer():
    dm, scattering_s = UniformElectrons().integrate_sight_lines(0, 0, np.array([100 / 15]))
    assert dm == pytest.approx(100)
    assert 1e3 * scattering_s * 1.4**-4.4 == pytest.approx(10 ** (0.308 + 4.28 - 7))


def test_ne2001_matches_the_fortran(data):
    path = data / "pulsars" / "ne2001_reference.csv"
    *sight_lines, dm, scattering_ms = np.loadtxt(path, delimiter=",", skiprows=1).T[:5]
    actual, actual_s = NE2001().integrate_sight_lines(*sight_lines)
    assert np.median(abs(actual / dm - 1)) < 0.01
    assert np.quantile(abs(actual / dm - 1), 0.9) < 0.05
    assert np.median(abs(1e3 * actual_s / scattering_ms - 1)) < 0.05


def test_ne2001_covers_every_direction_and_distance():
    longitude, latitude = np.array([[0, 180, -180, 360, 30, 30], [0, 0, 0, 0, 90, -90]], float)
    near, edge, far = (
        NE2001().integrate_sight_lines(longitude, latitude, np.full(6, d))[0]
        for d in (1e-3, 30, 500)
    )
    assert ((near > 0) & (near < 0.1)).all()
    assert far == pytest.approx(edge)
    assert edge[:2] == pytest.approx(edge[[3, 2]])
    assert edge[[1, 4]] == pytest.approx([188.26, 19.89], rel=0.005)  # from pygedm
    assert len((files("popstudy.popsim.pulsars") / "ne2001.npz").read_bytes()) < 5e6
