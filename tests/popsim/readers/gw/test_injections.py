"""Injection weights, against a search whose sensitive volume is known in closed form."""

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.cosmology import FlatLambdaCDM
from scipy import integrate, stats

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.gw.catalogue import read_selection
from popstudy.popsim.readers.source import read_catalogue

COUNT, YEARS, HORIZON = 100_000, 0.5, 0.5
SECONDS = YEARS * 365.25 * 86_400
EVENT = pd.DataFrame({"event": "a", "m1": np.linspace(30, 40, 20), "m2": 10, "chi_eff": 0.1})


@pytest.fixture(scope="module")
def draws():
    """Uniform in m1, m2, z, spin magnitude and cos tilt. Detected within the horizon."""
    rng = np.random.default_rng(0)
    low, high = [20, 5, 0, 0, 0, -1, -1], [60, 20, 1, 1, 1, 1, 1]
    names = ["mass1_source", "mass2_source", "redshift", "a1", "a2", "cos1", "cos2"]
    table = pd.DataFrame(rng.uniform(low, high, (COUNT, 7)), columns=names)
    table["density"] = 1 / (40 * 15 * 4)
    table["far"] = np.where(table["redshift"] < HORIZON, 0.1, 10)
    return table


def to_cartesian(draws):
    table = draws.iloc[:, :3].copy()
    for i in "12":
        magnitude, cosine = draws[f"a{i}"], draws[f"cos{i}"]
        for axis, component in zip(
            "xyz", (0.6 * np.sqrt(1 - cosine**2), 0.8 * np.sqrt(1 - cosine**2), cosine), strict=True
        ):
            table[f"spin{i}{axis}"] = magnitude * component
    return table, draws["density"] / (2 * np.pi * draws["a1"] * draws["a2"]) ** 2


def write_gwpopulation(file, draws):
    detected = draws[draws["far"] < 1]
    file.update(
        mass_1=detected["mass1_source"],
        mass_ratio=detected["mass2_source"] / detected["mass1_source"],
    )
    file.update(
        a_1=detected["a1"],
        a_2=detected["a2"],
        cos_tilt_1=detected["cos1"],
        cos_tilt_2=detected["cos2"],
    )
    file.update(redshift=detected["redshift"], prior=detected["density"] * detected["mass1_source"])
    file.update(total_generated=COUNT, analysis_time=YEARS)


def write_o3(file, draws):
    table, density = to_cartesian(draws)
    group = file.create_group("injections")
    is_early = np.arange(COUNT) % 2 == 0
    group.update(dict(table.items()), sampling_pdf=density, ifar_cwb=np.zeros(COUNT))
    group.update(ifar_gstlal=~is_early / draws["far"], name=np.where(is_early, b"o1", b"o3"))
    group["optimal_snr_net"] = np.where(is_early, 2 / draws["far"], 99)
    group.attrs.update(total_generated=COUNT, analysis_time_s=SECONDS)


def write_o4(file, draws, table, **densities):
    file["events"] = table.assign(gstlal_far=draws["far"], weights=0.5, **densities).to_records(
        index=False
    )
    file.attrs.update(total_generated=COUNT, total_analysis_time=2 * SECONDS)


def write_o4_cartesian(file, draws):
    table, density = to_cartesian(draws)
    write_o4(file, draws, table, **{"_".join(["lnpdraw", *table]): np.log(density)})


def write_o4_polar(file, draws):
    table, density = draws.iloc[:, :3].copy(), draws["density"]
    for i in "12":
        table[f"spin{i}_magnitude"] = draws[f"a{i}"]
        table[f"spin{i}_polar_angle"] = np.arccos(draws[f"cos{i}"])
        table[f"spin{i}_azimuthal_angle"] = 1.0
        density = density * np.sin(table[f"spin{i}_polar_angle"]) / (2 * np.pi)
    write_o4(file, draws, table, **{"_".join(["lnpdraw", *table]): np.log(density)})


def write_o4_factored(file, draws):
    factors = {"mass1_source": 1 / 40, "mass2_source_GIVEN_mass1_source": 1 / 15, "z": 1}
    for i in "12":
        factors[f"spin{i}_magnitude"] = 1
        factors[f"spin{i}_polar_angle"] = np.sqrt(1 - draws[f"cos{i}"] ** 2) / 2
    table = to_cartesian(draws)[0].rename(columns={"redshift": "z"})
    write_o4(
        file, draws, table, **{f"lnpdraw_{name}": np.log(value) for name, value in factors.items()}
    )


def write_injections(tmp_path, layout, draws):
    with h5py.File(tmp_path / "injections.h5", "w") as file:
        layout(file, draws)
    return tmp_path / "injections.h5"


def assert_sensitive_volume(selection, density, kappa=2.9):
    volume = FlatLambdaCDM(H0=67.90, Om0=0.3065).differential_comoving_volume
    z = np.linspace(0, HORIZON, 501)
    expected = YEARS * integrate.simpson(
        4e-9 * np.pi * volume(z).value * (1 + z) ** (kappa - 1), x=z
    )
    terms = density * np.exp(selection.log_weights)
    error = np.linalg.norm(terms)
    assert error < 0.03 * terms.sum()
    assert terms.sum() == pytest.approx(expected / 1.2**kappa, abs=4 * error)


def compute_box_density(points, low, high):
    return ((points > low) & (points < high)).all(axis=1) / np.prod(np.subtract(high, low))


@pytest.mark.parametrize(
    "layout", [write_gwpopulation, write_o3, write_o4_cartesian, write_o4_polar, write_o4_factored]
)
def test_read_catalogue_injection_weights_give_known_volume(tmp_path, draws, layout):
    selection = read_catalogue(
        EVENT, injections=write_injections(tmp_path, layout, draws)
    ).selection
    assert_sensitive_volume(
        selection, compute_box_density(selection.points, np.log([25, 6]), np.log([55, 19]))
    )


def test_read_catalogue_transforms_injection_weights(tmp_path, draws):
    path = write_injections(tmp_path, write_o3, draws)
    result = read_catalogue(EVENT, injections=path, columns="m1,q,chi_eff", kappa=0)
    selection = result.selection
    assert_sensitive_volume(
        selection, compute_box_density(selection.points, [25, 0.2, -0.1], [45, 0.44, 0.4]), 0
    )
    np.testing.assert_array_equal(read_selection(path, result).log_weights, selection.log_weights)


@pytest.mark.parametrize("second", ["q", "m2"])
def test_read_catalogue_detects_injection_prior_variable(tmp_path, draws, second):
    def write_both_columns(file, draws):
        write_gwpopulation(file, draws)
        file["mass_2"] = file["mass_1"][()] * file["mass_ratio"][()]
        if second == "m2":
            file["prior"][:] = file["prior"][()] / file["mass_1"][()]

    expected = read_catalogue(
        EVENT, injections=write_injections(tmp_path, write_gwpopulation, draws)
    ).selection
    result = read_catalogue(
        EVENT, injections=write_injections(tmp_path, write_both_columns, draws)
    ).selection
    np.testing.assert_allclose(result.log_weights, expected.log_weights)
    small_set = write_injections(tmp_path, write_both_columns, draws[:300])
    with pytest.raises(InputError, match="injection_prior_in=q"):
        read_catalogue(EVENT, injections=small_set)
    result = read_catalogue(EVENT, injections=small_set, injection_prior_in=second).selection
    np.testing.assert_allclose(result.log_weights, expected.log_weights[: len(result.points)])


def test_read_catalogue_limits_neutron_star_spins(tmp_path, draws):
    draws = draws.copy()
    draws.loc[:99, "mass2_source"] = 1.4
    path = write_injections(tmp_path, write_o4_cartesian, draws)
    selection = read_catalogue(EVENT, injections=path, columns="m1,q,chi_eff").selection
    assert_sensitive_volume(
        selection, compute_box_density(selection.points, [25, 0.2, -0.1], [45, 0.44, 0.4])
    )


def test_read_catalogue_rejects_invalid_injection_input(tmp_path, draws):
    path = write_injections(tmp_path, write_o3, draws)
    with pytest.raises(InputError, match=r"injection set.*--injections"):
        read_catalogue(path)
    with pytest.raises(InputError, match="0 injections are detected"):
        read_catalogue(EVENT, injections=path, far_per_yr=1e-9, snr=1e3)
    path = write_injections(tmp_path, lambda file, draws: file.update(m1=[2.0], m2=[1.0]), draws)
    with pytest.raises(InputError, match="lacks masses or total_generated"):
        read_catalogue(EVENT, injections=path)


def test_read_catalogue_injection_weights_give_published_rate(data):
    """Under GWTC-3's fitted mass model, 69 detections imply 17.9 to 44 Gpc^-3 yr^-1."""

    def compute_taper(mass):
        x = np.clip((mass - 5.08) / 4.83, 1e-2, 1 - 1e-2)
        return 1 / (1 + np.exp(1 / x - 1 / (1 - x)))

    grid = np.linspace(5.08, 100, 5000)
    power = np.where(grid < 86.85, grid**-3.4, 0)
    primary = (
        0.96 * power / np.trapezoid(power, grid) + 0.04 * stats.norm.pdf(grid, 33.73, 3.56)
    ) * compute_taper(grid)
    companions = (
        integrate.cumulative_trapezoid(grid**1.08 * compute_taper(grid), grid, initial=0) + 1e-30
    )

    selection = read_catalogue(EVENT, injections=data / "gw/GWTC3_injections.h5").selection
    m1, m2 = np.exp(selection.points.T)
    density = np.interp(m1, grid, primary / np.trapezoid(primary, grid), left=0)
    density *= (m2 > 5.08) * m2**1.08 * compute_taper(m2) / np.interp(m1, grid, companions)
    rate = 69 / np.sum(density * m1 * m2 * np.exp(selection.log_weights))
    assert 17.9 < rate < 44
