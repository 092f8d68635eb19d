"""Every layout of posterior samples, with the priors verified on draws from them."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy.cosmology import FlatLambdaCDM

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.tables.files import SIZE_LIMITS

COSMOLOGY = FlatLambdaCDM(H0=67.90, Om0=0.3065)
GRID = np.linspace(0.1, 1, 2001)
DISTANCES = COSMOLOGY.luminosity_distance(GRID).value
VOLUMES = 4e-9 * np.pi * COSMOLOGY.differential_comoving_volume(GRID).value


def make_samples(count=50, seed=0):
    rng = np.random.default_rng(seed)
    z, m1, m2 = rng.uniform([0.1, 30, 10], [0.3, 40, 20], (count, 3)).T
    columns = {"mass_1": m1 * (1 + z), "mass_2": m2 * (1 + z), "redshift": z}
    columns |= {"luminosity_distance": np.interp(z, GRID, DISTANCES), "log_likelihood": z}
    return pd.DataFrame({"mass_1_source": m1, "mass_2_source": m2} | columns)


TABLE = make_samples()
DETECTOR = TABLE[["mass_1", "mass_2", "luminosity_distance"]]


def write_hdf5(path, members):
    with h5py.File(path, "w") as file:
        for name, value in members.items():
            file[name] = value.to_records(index=False) if isinstance(value, pd.DataFrame) else value


def write_pesummary(path, extra=None):
    members = {
        "C01:IMRPhenomXPHM/posterior_samples": make_samples(seed=1),
        "version/pesummary": [b"1"],
    }
    members |= {"C01:Mixed/posterior_samples": TABLE, "history/creator": [b"someone"]}
    members |= {
        f"C01:Mixed/priors/samples/{name}": column for name, column in make_samples(seed=2).items()
    }
    write_hdf5(path, members | (extra or {}))


def write_gwtc1(path):
    names = ["m1_detector_frame_Msun", "m2_detector_frame_Msun", "luminosity_distance_Mpc"]
    table = DETECTOR.set_axis(names, axis=1)
    write_hdf5(
        path, {"IMRPhenomPv2_posterior": 2 * table, "Overall_posterior": table, "prior": 3 * table}
    )


def write_bilby_json(path, table=DETECTOR, priors=None):
    posterior = {"__dataframe__": True, "content": table.to_dict("list")}
    path.write_text(json.dumps({"priors": priors or {}, "posterior": posterior}))


def write_lalinference(path):
    table = TABLE.rename(columns={"mass_1": "m2", "mass_2": "m1", "luminosity_distance": "dist"})
    lines = table[["m1", "m2", "dist"]].assign(logl=1, prior=-3).to_csv(sep="\t", index=False)
    path.write_text(lines.replace("\n", "\t\n"))


def write_netcdf_slices(path):
    events = xr.Dataset({"GW150914": (("param", "sample"), TABLE.T)}, {"param": list(TABLE)})
    events.to_netcdf(path, engine="scipy")


LAYOUTS = {
    "GW150914_nocosmo.h5": write_pesummary,
    "GW150914_GWTC-1.hdf5": write_gwtc1,
    "GW150914_result.json": write_bilby_json,
    "GW150914_result.hdf5": lambda path: write_hdf5(
        path, {f"posterior/{k}": v for k, v in DETECTOR.items()}
    ),
    "GW150914.dat": write_lalinference,
    "GW150914.h5": lambda path: write_hdf5(path, dict(TABLE.items())),
    "GW150914.npz": lambda path: np.savez(path, metadata=np.array({}), **dict(TABLE.items())),
    "GW150914.nc": lambda path: TABLE.to_xarray().to_netcdf(path, engine="h5netcdf"),
    "events.nc": write_netcdf_slices,
    "long.csv": lambda path: TABLE.assign(event="GW150914").to_csv(path),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_read_catalogue_reads_same_event_from_every_layout(tmp_path, name):
    LAYOUTS[name](tmp_path / name)
    catalogue = read_catalogue(tmp_path / name)
    assert list(catalogue.columns["name"]) == ["GW150914"] and catalogue.ordered
    np.testing.assert_allclose(np.exp(catalogue.samples.values), TABLE.iloc[:, :2], rtol=1e-6)
    z = TABLE["redshift"]
    euclidean = np.interp(z, GRID, DISTANCES**2 * np.gradient(DISTANCES, GRID))
    model = np.interp(z, GRID, VOLUMES) * (1 + z) ** 1.9
    expected = np.log(TABLE["mass_1"] * TABLE["mass_2"] * euclidean / model)
    assert np.ptp(catalogue.samples.log_prior - expected) < 1e-3


def make_prior(kind, **arguments):
    return {"__prior__": True, "__name__": kind, "kwargs": arguments}


def sample_tabulated(rng, count, grid, density):
    cdf = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return np.interp(rng.random(count), cdf / cdf[-1], grid)


RATIOS = np.linspace(0.1, 1, 2001)
MASS_PRIORS = {
    "components": (
        {
            "mass_1": make_prior("Uniform"),
            "mass_2": make_prior("Uniform"),
            "mass_ratio": make_prior("Constraint"),
        },
        lambda rng, n: {"mass_1": rng.uniform(5, 90, n), "mass_2": rng.uniform(5, 90, n)},
    ),
    "chirp mass": (
        {"chirp_mass": make_prior("Uniform"), "mass_ratio": "Uniform(minimum=0.1, maximum=1)"},
        lambda rng, n: {"chirp_mass": rng.uniform(8, 80, n), "mass_ratio": rng.uniform(0.1, 1, n)},
    ),
    "in components": (
        {
            "chirp_mass": "bilby.gw.prior.UniformInComponentsChirpMass(minimum=8, maximum=80)",
            "mass_ratio": make_prior("UniformInComponentsMassRatio"),
        },
        lambda rng, n: {
            "chirp_mass": np.sqrt(rng.uniform(8**2, 80**2, n)),
            "mass_ratio": sample_tabulated(rng, n, RATIOS, (1 + RATIOS) ** 0.4 / RATIOS**1.2),
        },
    ),
}
DISTANCE_PRIORS = {
    "uniform": (make_prior("Uniform"), np.gradient(DISTANCES)),
    "euclidean": ("PowerLaw(alpha=2, minimum=1)", DISTANCES**2 * np.gradient(DISTANCES)),
    "comoving": (make_prior("UniformSourceFrame"), VOLUMES / (1 + GRID)),
}


def assert_weighted_mean(weights, values, expected):
    mean = np.average(values, weights=weights)
    error = np.linalg.norm(weights * (values - mean)) / weights.sum()
    assert abs(mean - expected) < 4 * error


@pytest.mark.parametrize(("masses", "distance"), [*zip(MASS_PRIORS, DISTANCE_PRIORS, strict=True)])
@pytest.mark.parametrize(
    ("columns", "box"),
    [
        ("ln_m1,ln_m2", np.log([[25, 8], [45, 24]])),
        ("chirp_mass,q", np.array([[14, 0.4], [22, 0.95]])),
    ],
)
def test_read_catalogue_log_prior_reweights_draws_to_fiducial_model(
    tmp_path, masses, distance, columns, box
):
    """The reweighted draws must be flat in the coordinates, and follow the redshift model."""
    rng, count = np.random.default_rng(3), 200_000
    z = sample_tabulated(rng, count, GRID, DISTANCE_PRIORS[distance][1])
    priors = MASS_PRIORS[masses][0] | {"luminosity_distance": DISTANCE_PRIORS[distance][0]}
    table = MASS_PRIORS[masses][1](rng, count) | {
        "luminosity_distance": np.interp(z, GRID, DISTANCES)
    }
    members = {f"posterior/{name}": column for name, column in table.items()}
    write_hdf5(tmp_path / "result.hdf5", members | {"priors": json.dumps(priors)})
    posterior = read_catalogue(tmp_path / "result.hdf5", columns=columns, max_samples=count).samples
    inside = ((posterior.values > box[0]) & (posterior.values < box[1])).all(axis=1)
    weights = np.exp(-posterior.log_prior[inside])
    for axis in (0, 1):
        assert_weighted_mean(weights, posterior.values[inside, axis], box[:, axis].mean())
    assert_weighted_mean(weights, z[inside], np.average(GRID, weights=VOLUMES * (1 + GRID) ** 1.9))


@pytest.mark.parametrize("second", ["mass_2", "mass_ratio"])
@pytest.mark.parametrize("frame", ["source", "detector"])
def test_read_catalogue_prior_column_matches_default_prior(second, frame):
    z, distance = TABLE["redshift"], TABLE["luminosity_distance"]
    redshift_factor = 1 + z if frame == "source" else 1
    table = pd.DataFrame({"mass_1": TABLE["mass_1"] / redshift_factor, "prior": distance**2})
    if frame == "source":
        table["redshift"] = z
        table["prior"] *= redshift_factor**2 * np.interp(z, GRID, np.gradient(DISTANCES, GRID))
    else:
        table["luminosity_distance"] = distance
    table[second] = TABLE["mass_2"] / (redshift_factor if second == "mass_2" else TABLE["mass_1"])
    table["prior"] *= 1 if second == "mass_2" else table["mass_1"]
    tabulated, default = read_catalogue(table), read_catalogue(TABLE)
    assert "prior column" in tabulated.columns["prior"][0]
    np.testing.assert_allclose(tabulated.samples.log_prior, default.samples.log_prior, atol=1e-3)


EUCLIDEAN = {"C01:Mixed/priors/analytic/luminosity_distance": [b"PowerLaw(alpha=2, minimum=100)"]}
REWEIGHTED = {"C01:Mixed/meta_data/meta_data/reweighting": [b"uniform_in_comoving_volume"]}


@pytest.mark.parametrize(
    ("name", "extra", "options", "expected"),
    [
        ("GW190412_nocosmo.h5", EUCLIDEAN, {}, "Euclidean in distance (as the file states)"),
        ("GW190412_cosmo.h5", EUCLIDEAN, {}, "source time (the file was reweighted"),
        ("renamed.h5", EUCLIDEAN | REWEIGHTED, {}, "source time (the file was reweighted"),
        ("GW230529_181500.h5", {}, {}, "source time (assumed"),
        ("GW230529_181500.h5", {}, {"distance_prior": "euclidean"}, "distance (as set)"),
    ],
)
def test_read_catalogue_selects_distance_prior(tmp_path, name, extra, options, expected):
    write_pesummary(tmp_path / name, extra)
    assert expected in read_catalogue(tmp_path / name, **options).columns["prior"][0]


def test_read_catalogue_reads_release_directory(tmp_path):
    for name in ("GW190521_030229_cosmo.h5", "GW190521_030229_nocosmo.h5", "GW190521_074359.h5"):
        write_pesummary(tmp_path / name)
    write_bilby_json(tmp_path / "GW150914.json", make_samples(300))
    (tmp_path / "README.txt").write_text("Hello")
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    catalogue = read_catalogue(tmp_path, max_samples=100)
    assert list(catalogue.samples.counts) == [100, 50, 50]
    assert all("Euclidean" in prior for prior in catalogue.columns["prior"])
    assert len(read_catalogue(tmp_path, where="m1 > 30 and name != 'GW150914'")) == 2
    write_pesummary(tmp_path / "GW190521.h5")
    with pytest.raises(InputError, match="count twice"):
        read_catalogue(tmp_path)


def test_read_catalogue_names_events_by_directory(tmp_path):
    for directory in ("GW150914", "rerun"):
        (tmp_path / directory).mkdir()
        write_lalinference(tmp_path / directory / "posterior_samples.dat")
    catalogue = read_catalogue(sorted(tmp_path.glob("*/*")))
    assert list(catalogue.columns["name"]) == ["GW150914", "rerun/posterior_samples"]


def test_read_catalogue_resamples_by_weight_and_drops_invalid_samples():
    table = make_samples(1000).assign(weights=lambda t: t["mass_1_source"] > 35)
    table.loc[:2, "mass_2_source"] = [np.nan, -1, np.inf]
    catalogue = read_catalogue(table)
    assert np.exp(catalogue.samples.values[:, 0]).min() > 35
    assert any("Excluded 3 of 1000 samples" in note for note in catalogue.notes)


@pytest.mark.parametrize(
    ("table", "options", "pattern"),
    [
        (TABLE, {"columns": "m1,m2,q"}, "`columns`"),
        (TABLE, {"columns": "m1,ln_m1"}, "m1 and ln_m1"),
        (TABLE, {"columns": "m1,m2,chi_eff"}, "chi_eff"),
        (TABLE, {"errors": "m1"}, "`errors` = "),
        (TABLE[:5], {}, "5 usable samples"),
        (TABLE[["mass_1", "mass_2", "redshift"]], {"rows": "samples"}, "frame=source"),
    ],
)
def test_read_catalogue_rejects_invalid_posterior_input(table, options, pattern):
    with pytest.raises(InputError, match=pattern):
        read_catalogue(table, **options)


def test_read_catalogue_rejects_unknown_prior_and_ambiguous_analysis(tmp_path):
    write_bilby_json(tmp_path / "a.json", priors={"luminosity_distance": make_prior("Interped")})
    with pytest.raises(InputError, match=r"a\.json: .*Interped"):
        read_catalogue(tmp_path / "a.json")
    assert len(read_catalogue(tmp_path / "a.json", distance_prior="comoving")) == 1
    write_hdf5(
        tmp_path / "b.h5",
        {"one/posterior_samples": TABLE, "two/posterior_samples": make_samples(20)},
    )
    with pytest.raises(InputError, match="one of one, two"):
        read_catalogue(tmp_path / "b.h5")
    assert read_catalogue(tmp_path / "b.h5", analysis="two").samples.counts == [20]


def test_read_catalogue_enforces_event_limit(monkeypatch):
    monkeypatch.setitem(SIZE_LIMITS, "events", 2)
    with pytest.raises(InputError, match="at most 2 events"):
        read_catalogue(make_samples(90).assign(event=np.arange(90) % 3))


@pytest.mark.parametrize(("name", "time"), [("name", "gps"), ("commonName", "GPS")])
def test_read_catalogue_uses_latest_event_version(name, time):
    rows = [
        ("GW190000", 100.0, 1, 30, -3, 6, 10, -2, 1),
        ("GW190000_120000", 100.1, 2, 40, -4, 8, 10, -2, 1),
        ("GW200000", 900.0, 1, *[np.nan] * 6),
    ]
    masses = [f"mass_{i}_source{end}" for i in (1, 2) for end in ("", "_lower", "_upper")]
    catalogue = read_catalogue(pd.DataFrame(rows, columns=[name, time, "version", *masses]))
    assert list(catalogue.columns["name"]) == ["GW190000_120000"]
    assert "approximate" in catalogue.columns["prior"][0]
    quantiles = np.quantile(np.exp(catalogue.samples.values), [0.05, 0.5, 0.95], axis=0)
    np.testing.assert_allclose(quantiles.T, [[36, 40, 48], [8, 10, 11]], rtol=0.005)


def test_read_catalogue_matches_published_medians(data):
    catalogue = read_catalogue(data / "gw")
    medians = dict(zip(catalogue.columns["name"], np.exp(catalogue.points), strict=True))
    published = {"GW170817": [1.47, 1.27], "GW190425": [1.75, 1.56], "GW190814": [23.3, 2.59]}
    assert len(catalogue) == 69 + 4 + 2
    for name, masses in (published | {"GW200105": [11.5, 1.52]}).items():
        np.testing.assert_allclose(medians[name], masses, rtol=0.005)


def test_read_catalogue_approximates_chirp_masses_from_intervals(data):
    real, approximate = (
        read_catalogue(data / "gw" / name, columns="ln(chirp_mass),q")
        for name in ("gwtc3_bbh_69events.nc", "gwosc_event_versions.csv")
    )
    _, i, j = np.intersect1d(real.columns["name"], approximate.columns["name"], return_indices=True)
    assert len(i) == 69 and len(approximate) == 95
    assert np.median(np.abs(approximate.points[j, 0] - real.points[i, 0]) / real.errors[i, 0]) < 0.3
    assert np.median(approximate.errors[j, 0] / real.errors[i, 0]) == pytest.approx(1, abs=0.25)
