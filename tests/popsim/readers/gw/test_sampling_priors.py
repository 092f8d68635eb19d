"""Non-default priors and file conventions, which would bias a fit if they were misread."""

import json

import numpy as np
import pandas as pd
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue

from .test_posterior_files import (
    DETECTOR,
    DISTANCES,
    GRID,
    TABLE,
    VOLUMES,
    assert_weighted_mean,
    make_prior,
    make_samples,
    write_bilby_json,
    write_hdf5,
)

COUNT = 40_000


def make_aligned_prior(max_spin):
    return make_prior("AlignedSpin", a_prior=make_prior("Uniform", minimum=0, maximum=max_spin))


def draw_aligned_spins(rng, max_spin):
    return rng.uniform(0, max_spin, COUNT) * rng.uniform(-1, 1, COUNT)


ALIGNED_TEXT = (
    "bilby.gw.prior.AlignedSpin(a_prior=Uniform(minimum=0, maximum=np.float64(0.4), name=None), "
    "z_prior=Uniform(minimum=-1, maximum=1, name=None), name='chi_2', minimum=-0.4, maximum=0.4)"
)
SPIN_PRIORS = {
    "aligned": (
        {"chi_1": make_aligned_prior(0.4), "chi_2": ALIGNED_TEXT},
        lambda rng: {"chi_1": draw_aligned_spins(rng, 0.4), "chi_2": draw_aligned_spins(rng, 0.4)},
    ),
    "beside a neutron star": (
        {"chi_1": make_aligned_prior(0.5), "chi_2": make_aligned_prior(0.05)},
        lambda rng: {"chi_1": draw_aligned_spins(rng, 0.5), "chi_2": draw_aligned_spins(rng, 0.05)},
    ),
    "uniform components": (
        dict.fromkeys(["chi_1", "chi_2"], make_prior("Uniform", minimum=-0.4, maximum=0.4)),
        lambda rng: dict(zip(["chi_1", "chi_2"], rng.uniform(-0.4, 0.4, (2, COUNT)), strict=True)),
    ),
    "not isotropic": (
        {
            "a_1": make_prior("PowerLaw", alpha=0.5, minimum=0, maximum=0.6),
            "tilt_1": make_prior("Uniform"),
            "a_2": make_prior("DeltaFunction", peak=0),
        },
        lambda rng: {
            "a_1": 0.6 * rng.random(COUNT) ** (1 / 1.5),
            "tilt_1": rng.uniform(0, np.pi, COUNT),
            "spin_2z": np.zeros(COUNT),
        },
    ),
}


@pytest.mark.parametrize("name", SPIN_PRIORS)
def test_read_catalogue_spin_prior_reweights_chi_eff_to_flat(tmp_path, name):
    priors, draw = SPIN_PRIORS[name]
    columns = {"mass_1_source": np.full(COUNT, 30.0), "mass_2_source": np.full(COUNT, 20.0)}
    columns |= draw(np.random.default_rng(5))
    members = {f"posterior/{name}": column for name, column in columns.items()}
    write_hdf5(tmp_path / "a.hdf5", members | {"priors": json.dumps(priors)})
    catalogue = read_catalogue(
        tmp_path / "a.hdf5", columns="ln_m1,ln_m2,chi_eff", max_samples=COUNT
    )
    magnitude = np.abs(catalogue.samples.values[:, 2])
    assert_weighted_mean(
        np.exp(-catalogue.samples.log_prior[magnitude < 0.24]), magnitude[magnitude < 0.24], 0.12
    )


def test_read_catalogue_rejects_unsupported_spin_prior(tmp_path):
    write_bilby_json(tmp_path / "a.json", DETECTOR.assign(a_1=0.5), {"a_1": make_prior("Interped")})
    with pytest.raises(InputError, match=r"Interped.*spin_prior=isotropic"):
        read_catalogue(tmp_path / "a.json")
    assert len(read_catalogue(tmp_path / "a.json", spin_prior="isotropic")) == 1


def test_read_catalogue_requires_prior_for_marginalised_distance(tmp_path):
    masses = {"chirp_mass": make_prior("Uniform"), "mass_ratio": make_prior("Uniform")}
    for name, distance in (("lost", "DeltaFunction"), ("kept", "UniformSourceFrame")):
        write_bilby_json(
            tmp_path / f"{name}.json", priors=masses | {"luminosity_distance": make_prior(distance)}
        )
    with pytest.raises(InputError, match=r"distances vary.*distance_prior"):
        read_catalogue(tmp_path / "lost.json")
    np.testing.assert_allclose(
        read_catalogue(tmp_path / "lost.json", distance_prior="comoving").samples.log_prior,
        read_catalogue(tmp_path / "kept.json").samples.log_prior,
    )


def test_read_catalogue_converts_comoving_distance_prior(tmp_path):
    write_bilby_json(
        tmp_path / "a.json", priors={"comoving_distance": make_prior("PowerLaw", alpha=2)}
    )
    write_bilby_json(tmp_path / "b.json", priors={"redshift": make_prior("UniformComovingVolume")})
    first, second = (read_catalogue(tmp_path / name).samples for name in ("a.json", "b.json"))
    np.testing.assert_allclose(first.log_prior, second.log_prior, atol=1e-9)


@pytest.mark.parametrize("second", ["q", "m2"])
def test_read_catalogue_detects_prior_column_variable(second):
    m1, m2, z = TABLE["mass_1_source"], TABLE["mass_2_source"], TABLE["redshift"]
    euclidean = (1 + z) ** 2 * np.interp(z, GRID, DISTANCES**2 * np.gradient(DISTANCES, GRID))
    table = pd.DataFrame({"mass_1": m1, "mass_2": m2, "mass_ratio": m2 / m1, "redshift": z})
    catalogue = read_catalogue(table.assign(prior=euclidean * (m1 if second == "q" else 1)))
    expected = read_catalogue(TABLE).samples.log_prior
    np.testing.assert_allclose(catalogue.samples.log_prior, expected, atol=1e-3)
    with pytest.raises(InputError, match="prior_in=q"):
        read_catalogue(table.assign(prior=m2))
    assert second in read_catalogue(table.assign(prior=m2), prior_in=second).columns["prior"][0]


def test_read_catalogue_skips_prior_samples(tmp_path):
    write_hdf5(
        tmp_path / "GW190408_181802_comoving.h5", {"PublicationSamples/posterior_samples": TABLE}
    )
    np.save(
        tmp_path / "GW190408_181802_prior.npy", (2 * make_samples(seed=1)).to_records(index=False)
    )
    catalogue = read_catalogue(tmp_path)
    np.testing.assert_allclose(np.exp(catalogue.samples.values), TABLE.iloc[:, :2])
    with pytest.raises(InputError, match=r"prior samples.*rows=samples"):
        read_catalogue(tmp_path / "GW190408_181802_prior.npy")


def test_read_catalogue_prefers_combined_analysis(tmp_path):
    labels = {"C01:IMRPhenomPv3HM": make_samples(seed=1), "combined": TABLE}
    write_hdf5(
        tmp_path / "a.h5", {f"{name}/posterior_samples": table for name, table in labels.items()}
    )
    catalogue = read_catalogue(tmp_path / "a.h5")
    np.testing.assert_allclose(np.exp(catalogue.samples.values), TABLE.iloc[:, :2])


def test_read_catalogue_applies_ogc_prior(tmp_path):
    """4-OGC's prior is flat in source-frame masses and in comoving volume."""
    m1, m2, z = TABLE["mass_1_source"], TABLE["mass_2_source"], TABLE["redshift"]
    columns = {"srcmass1": m1, "srcmass2": m2, "q": m1 / m2, "redshift": z}
    write_hdf5(tmp_path / "a.hdf", {f"samples/{name}": column for name, column in columns.items()})
    catalogue = read_catalogue(tmp_path / "a.hdf")
    np.testing.assert_allclose(np.exp(catalogue.samples.values), TABLE.iloc[:, :2])
    volumes = np.interp(z, GRID, VOLUMES)
    expected = np.log(m1 * m2 * volumes / (volumes * (1 + z) ** 1.9))
    assert np.ptp(catalogue.samples.log_prior - expected) < 1e-6


def make_event_list():
    rows = [
        ("GW190601", 100.0, 2, "GWTC-2.1-confident", 1e-5, 40),
        ("GW190601", 100.1, 3, "IAS-O3a", 1e-3, 55),
        ("GW190602", 200.0, 1, "IAS-O3a", 0.1, 90),
        ("GW190603", 300.0, 1, "GWTC-2", 0.5, 30),
        ("GW190603", 300.0, 2, "GWTC-2.1-confident", 3.0, 31),
        ("GW190604", 400.0, 1, "GWTC-2", 0.8, 20),
        ("GW190604", 400.0, 2, "GWTC-2.1-auxiliary", 9.0, None),
    ]
    table = pd.DataFrame(
        rows, columns=["name", "gps", "version", "catalog", "far", "mass_1_source"]
    )
    intervals = {f"mass_{i}_source_{end}": 1.0 for i in (1, 2) for end in ("lower", "upper")}
    return table.assign(mass_2_source=10.0, **intervals)


@pytest.mark.parametrize(
    ("where", "masses"),
    [
        (None, [40, 31, 20]),
        ("far < 1", [40]),
        ("far < 1 and catalog != 'IAS-O3a'", [40]),
        ("far < 1 and catalog == 'GWTC-2'", [30, 20]),
        ("contains(catalog, 'IAS')", [55, 90]),
        ("contains(catalog, 'IAS') or contains(catalog, 'confident')", [40, 90, 31]),
    ],
)
def test_read_catalogue_selects_event_list_rows(where, masses):
    catalogue = read_catalogue(make_event_list(), where=where)
    assert np.exp(catalogue.points[:, 0]) == pytest.approx(masses, rel=0.01)
    assert any(note.startswith("Catalogues used") for note in catalogue.notes)


def test_read_catalogue_reads_json_event_list(tmp_path):
    names = {"name": "commonName", "gps": "GPS", "catalog": "catalog.shortName"}
    rows = json.loads(make_event_list().rename(columns=names).to_json(orient="records"))
    events = {f"{row['commonName']}-v{row['version']}": row | {"strain": [{}]} for row in rows}
    (tmp_path / "events.json").write_text(json.dumps({"events": events}))
    catalogue = read_catalogue(tmp_path / "events.json")
    assert list(catalogue.columns["name"]) == ["GW190601", "GW190603", "GW190604"]


def test_read_catalogue_excludes_demoted_events(data):
    names = read_catalogue(data / "gw/gwosc_event_versions.csv", where="far < 1").columns["name"]
    assert "GW150914" in names and not {"GW190514_065416", "GW190424_180648"} & set(names)
