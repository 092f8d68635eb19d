"""The ATNF and BATSE formats, and the row counts of published catalogues."""

import gzip
import tarfile

import numpy as np
import pytest

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue

pytestmark = pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
RECORDS = {
    "J0001+01": "P0 0.500 12 abc+01\nP1 2.0E-15 3\nSURVEY ar4,pksmb\nT0 5o123.4 5",
    "J0002+02": "F0 4.0 2\n# a comment\nF1 -1.6D-14\nTYPE HE[NRAD]",
    "J0003+03": "P0 0.003\nP1 1E-20\nSURVEY pksmb",
    "J0004+04": "P0 8\nP1 1E-11\nTYPE AXP,NRAD",
    "J0005+05": "P0 1\nP1 1E-15\nASSOC GC:M15",
    "J0006+06": "P0 1\nP1 -1E-18",
    "J0007+07": "P0 1",
}
DATABASE = "#CATALOGUE 9.9\n" + "".join(f"PSRJ {k}\n{v}\n@---\n" for k, v in RECORDS.items())


@pytest.fixture
def database(tmp_path):
    (tmp_path / "psrcat.db").write_text(DATABASE)
    return tmp_path / "psrcat.db"


@pytest.mark.parametrize(
    ("select", "expected"),
    [("all", "12345"), ("normal", "12"), ("parkes-normal", "1"), ("normal-with-magnetars", "124")],
)
def test_read_catalogue_applies_pulsar_selection(database, select, expected):
    catalogue = read_catalogue(database, select=select)
    assert "".join(name[-1] for name in catalogue.columns["name"]) == expected
    assert "version 9.9" in catalogue.notes[0]


def test_read_catalogue_derives_periods_and_last_digit_errors(database):
    catalogue = read_catalogue(database, columns="P0,P1", select="normal")
    np.testing.assert_allclose(catalogue.points, [[0.5, 2e-15], [0.25, 1e-15]])
    catalogue = read_catalogue(database, columns="P0,P1", errors="P0_ERR,P1_ERR")
    np.testing.assert_allclose(catalogue.errors, [[0.012, 3e-16]], rtol=1e-6)


def test_read_catalogue_reports_typo_only_in_used_field(database):
    with pytest.raises(InputError, match=r"'5o123\.4'"):
        read_catalogue(database, columns="T0")


def test_read_catalogue_handles_compressed_and_truncated_psrcat(database, tmp_path):
    (tmp_path / "psrcat.db.gz").write_bytes(gzip.compress(DATABASE.encode()))
    with tarfile.open(tmp_path / "psrcat_pkg.tar.gz", "w:gz") as archive:
        archive.add(database, "psrcat_tar/psrcat.db")
    assert len(read_catalogue(tmp_path / "psrcat.db.gz")) == 5
    assert len(read_catalogue(tmp_path / "psrcat_pkg.tar.gz")) == 5
    database.write_text(DATABASE[:-8])
    with pytest.raises(InputError, match="truncated"):
        read_catalogue(database)


EXPORTS = [
    "#;NAME;;P0;;;P1;;;PSR;\n;;;(s);;;;;;TYPE;\n"
    "1;B0001+01;abc+01;0.5;1.2e-02;de02;2e-15;0;de02;*;\n2;J0002+02;fg03;1;0;fg03;*;0;*;AXP;\n",
    "-----\n#  NAME  P0  P1  PSR\n   (s)  TYPE\n-----\n"
    "1 B0001+01 0.5 1.2e-02 2e-15 0 *\n\n2 J0002+02 1.0 0 * 0 AXP\n-----\n",
    "-----\n#  NAME  P0  P1  PSR\n   (s)  TYPE\n-----\n"
    "1 B0001+01 abc+01 0.500 12 de02 2e-15 0 de02 *\n2 J0002+02 fg03 1.0 0 fg03 * 0 * AXP\n",
]


@pytest.mark.parametrize("export", EXPORTS)
def test_read_catalogue_reads_atnf_exports(tmp_path, export):
    (tmp_path / "atnf.txt").write_text(export)
    catalogue = read_catalogue(tmp_path / "atnf.txt", columns="P0,P1", errors="P0_ERR,0")
    assert catalogue.points.tolist() == [[0.5, 2e-15]]
    assert catalogue.errors[0] == pytest.approx([0.012, 0])
    assert list(
        read_catalogue(tmp_path / "atnf.txt", columns="P0", keep="TYPE").columns["TYPE"]
    ) == ["", "AXP"]
    with pytest.raises(InputError, match=r"select=normal.*ASSOC"):
        read_catalogue(tmp_path / "atnf.txt", select="normal")


def test_read_catalogue_joins_batse_tables_by_trigger(tmp_path):
    (tmp_path / "durations.txt").write_text(
        "201 1.0 0.1 2.0 10.0 0.2 0.5\n203 1.0 0.1 2.0 2.0 0.2 0.5\n"
    )
    burst = "{} 1e-7 1e-9 2e-7 1e-9\n {} 1e-9 0.0 1e-9\n" + "1.0 0.1 3.0\n" * 3
    fluxes = burst.format(200, 1e-7) + burst.format(201, 2e-5)
    (tmp_path / "fluxes.txt").write_text(fluxes)
    catalogue = read_catalogue(tmp_path)
    np.testing.assert_allclose(catalogue.points, [[1, 2]])
    assert list(catalogue.columns["name"]) == ["201"]
    (tmp_path / "fluxes.txt").write_text(fluxes[:-14])
    with pytest.raises(InputError, match="Burst 201"):
        read_catalogue(tmp_path)


SHORT_FORM_OPTIONS = {"names": "n,name,ra,dec,P0,P1,dm,s400,index,luminosity"}


@pytest.mark.parametrize(
    ("name", "options", "row_count", "expected"),
    [
        ("pulsars/psrcat_v1.50.db", {}, 2328, 1977),
        ("pulsars/psrcat_v1.50.db", {"select": "normal"}, 2328, 1682),
        ("pulsars/psrcat_v1.50.db", {"select": "parkes-normal"}, 2328, 1025),
        ("pulsars/psrcat_v1.68.db", {}, 3341, 2519),
        ("pulsars/psrcat_v1.68.db", {"select": "normal"}, 3341, 2009),
        ("pulsars/psrcat_v1.68.db", {"select": "parkes-normal"}, 3341, 1026),
        ("pulsars/atnf_2025-08_long_semicolon.csv", {"select": "parkes-normal"}, 4303, 1027),
        ("pulsars/atnf_v1.58_long_errors.txt", {"columns": "Gl"}, 2636, 2636),
        ("pulsars/atnf_short_noheader.txt", SHORT_FORM_OPTIONS | {"columns": "ra"}, 2008, 2008),
        ("bursts/batse_heasarc_batsegrb.csv", {}, 2702, 1954),
        ("bursts/batse_heasarc_batsegrb.csv", {"where": "contains(name, '4B')"}, 2702, 1177),
        ("xray/hmxb_fortin_v2024-08.csv", {}, 164, 78),
        ("xray/hmxb_fortin_v2024-08.csv", {"where": "Class == 'Be'"}, 164, 42),
        ("binaries/cosmic_rapid.csv", {"where": "kind == 'BHBH'"}, 338, 323),
        ("gw/gwosc_event_versions.csv", {"rows": "objects"}, 182, 137),
    ],
)
def test_read_catalogue_matches_published_counts(data, name, options, row_count, expected):
    assert f"Kept {expected} of {row_count} " in " ".join(
        read_catalogue(data / name, **options).notes
    )


def test_read_catalogue_matches_batse_and_heasarc_tables(data):
    original = read_catalogue(sorted(data.glob("bursts/*.txt")))
    archive = read_catalogue(data / "bursts/batse_heasarc_batsegrb.csv", keep="trigger_num")
    _, i, j = np.intersect1d(
        original.columns["name"].astype(int), archive.columns["trigger_num"], return_indices=True
    )
    assert len(i) > 1900
    assert (np.abs(original.points[i] - archive.points[j]).max(axis=1) < 1e-3).mean() > 0.98


def test_read_catalogue_requires_names_for_headerless_table(data):
    path = data / "pulsars/atnf_short_noheader.txt"
    with pytest.raises(InputError, match="no header"):
        read_catalogue(path)
    by_position = read_catalogue(path, columns="log10(col5),log10(col6)")
    np.testing.assert_array_equal(
        read_catalogue(path, **SHORT_FORM_OPTIONS).points, by_position.points
    )
