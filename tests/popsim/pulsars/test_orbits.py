import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid, solve_ivp

from popstudy.popsim.pulsars.galaxy import Galaxy, to_sky_coordinates
from popstudy.popsim.pulsars.orbits import (
    KPC_PER_MYR_IN_KM_S,
    compute_circular_velocity,
    integrate_orbits,
)


def compute_potential(x, y, z):
    """Compute Kuijken & Gilmore's potential, for complex-step differentiation."""
    layers = ((0.4, 0.325), (0.5, 0.090), (0.1, 0.125))
    thickness = 2.4 + sum(beta * np.sqrt(z**2 + h**2) for beta, h in layers)
    planar2 = x**2 + y**2
    return -4.4985e-12 * (
        1.45e11 / np.sqrt(thickness**2 + 5.5**2 + planar2)
        + 9.3e9 / np.sqrt(0.25**2 + planar2 + z**2)
        + 1e10 / np.sqrt(1.5**2 + planar2 + z**2)
    )


def integrate_reference_orbits(position, velocity, age_myr):
    def compute_derivative(_, state):
        positions, speed = state.reshape(2, 3, -1)
        force = [
            -compute_potential(*(positions + 1e-20j * axis[:, None])).imag / 1e-20
            for axis in np.eye(3)
        ]
        return (np.array([speed, force]) * age_myr).ravel()

    start = np.array([position, velocity], float).ravel()
    solution = solve_ivp(
        compute_derivative, (0, 1), start, "DOP853", t_eval=[1], rtol=1e-9, atol=1e-10
    )
    return solution.y.reshape(2, 3, -1)[0]


def test_compute_circular_velocity_matches_the_solar_value():
    speed_km_s = compute_circular_velocity(np.array([8.5]))[0] * KPC_PER_MYR_IN_KM_S
    assert speed_km_s == pytest.approx(221.4, abs=0.05)


@pytest.mark.parametrize(("max_age_myr", "median_pc", "p90_pc"), [(20, 0.01, 0.05), (500, 2, 10)])
def test_integrate_orbits_matches_solve_ivp(max_age_myr, median_pc, p90_pc):
    rng = np.random.default_rng(1)
    position, velocity = Galaxy().draw_births(300, rng)
    age_myr = rng.uniform(0, max_age_myr, 300)
    residuals = integrate_orbits(position, velocity, age_myr) - integrate_reference_orbits(
        position, velocity, age_myr
    )
    error_pc = 1e3 * np.linalg.norm(residuals, axis=0)
    assert np.median(error_pc) < median_pc
    assert np.quantile(error_pc, 0.9) < p90_pc


def test_integrate_orbits_is_independent_of_lane_order():
    rng = np.random.default_rng(2)
    position, velocity = Galaxy().draw_births(1000, rng)
    age_myr = np.append(0, rng.uniform(0, 100, 999))
    final_positions = integrate_orbits(position, velocity, age_myr)
    assert np.array_equal(final_positions[:, 0], position[:, 0])
    assert np.array_equal(
        final_positions[:, ::-1],
        integrate_orbits(position[:, ::-1], velocity[:, ::-1], age_myr[::-1]),
    )
    assert integrate_orbits(position[:, :0], velocity[:, :0], age_myr[:0]).shape == (3, 0)


def test_draw_births_follows_radial_and_kick_distributions():
    position, velocity = Galaxy(arms="none", scale=3).draw_births(50_000, np.random.default_rng(3))
    r = np.linspace(0, 80, 8001)
    mass = cumulative_trapezoid(r * (r + 0.55) ** 1.64 * np.exp(-4.01 * r / 9.05), r, initial=0)
    radii = np.hypot(*position[:2]) / 3
    assert stats.kstest(radii, lambda x: np.interp(x, r, mass / mass[-1])).pvalue > 0.001
    assert stats.kstest(position[2], stats.laplace(0, 0.05).cdf).pvalue > 0.001
    assert stats.kstest(velocity[2] * KPC_PER_MYR_IN_KM_S, stats.laplace(0, 180).cdf).pvalue > 0.001


def test_draw_births_rotates_clockwise_with_trailing_arms():
    (x, y, _), (vx, vy, _) = Galaxy(kick_km_s=0).draw_births(20_000, np.random.default_rng(4))
    assert (x * vy - y * vx < 0).all()
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    trailing, leading = (
        np.cos(4 * (angle - sense * 5.33 * np.log(radius / 2.52)))[radius > 8].mean()
        for sense in (1, -1)
    )
    assert trailing > 0.3
    assert abs(leading) < 0.05


def test_to_sky_coordinates_matches_known_directions():
    centre_ahead_and_pole = np.array([[0, 0, 0], [2, 8.5, 0], [0, 8.5, 3]]).T
    longitude, latitude, distance = to_sky_coordinates(centre_ahead_and_pole)
    assert longitude[:2] == pytest.approx([0, 90])
    assert latitude == pytest.approx([0, 0, 90])
    assert distance == pytest.approx([8.5, 2, 3])
