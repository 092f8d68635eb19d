"""The text layouts of archives and papers, and the choice among a file's tables."""

import pickle

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.io import fits, votable
from astropy.table import Table
from hypothesis import given, settings
from hypothesis import strategies as st

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.tables import arrow_csv
from popstudy.popsim.tables.options import TableOptions
from popstudy.popsim.tables.read import read_table


@pytest.fixture
def write_text(tmp_path):
    def write(text, name="t.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


def read_values(path, column, **options):
    return read_catalogue(path, columns=column, **options).points[:, 0].tolist()


def make_random_table(seed):
    """Return names with spaces, numbers of many magnitudes, and a few missing values."""
    rng = np.random.default_rng(seed)
    size = rng.integers(8, 30)
    stems = rng.choice(["NGC {}", "HD{}", "Cyg X-{}", "J{}+12"], size)
    table = {"name": [stem.format(10 + i) for i, stem in enumerate(stems)]}
    for heading in rng.permutation(["mass", "B-V", "t90", "flux_2"])[: rng.integers(2, 5)]:
        column = (rng.normal(size=size) * 10.0 ** rng.integers(0, 5)).round(rng.choice([1, 2, 4]))
        column[rng.choice(size, rng.integers(0, 3))] = np.nan
        table[str(heading)] = column
    return pd.DataFrame(table)


def format_vizier(table, name="J/A/1"):
    header, rows = table.to_csv(sep="\t", index=False, na_rep=" ").split("\n", 1)
    units, rule = ("\t".join([cell] * table.shape[1]) for cell in ("mag", "----"))
    return f"#\n#Table\tJ_A:\n#Name: {name}\n#Column\tx\n{header}\n{units}\n{rule}\n{rows}\n"


def format_grouped_digits(table):
    def format_value(value):
        return f"{value:,}".replace(",", "\u00a0").replace(".", ",")

    return table.to_csv(sep=";", index=False, float_format=format_value)


def format_fixed_width(table, align):
    cells = table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.4f}").replace(
        "nan", ""
    )
    rows = [table.columns, *cells.values]
    return "".join(f"{a:<11}" + "".join(f"{cell:{align}13}" for cell in b) + "\n" for a, *b in rows)


def format_latex(table):
    cells = table.map(lambda cell: cell if isinstance(cell, str) else f"${cell}$")
    rows = "".join(" & ".join(row) + " \\\\\n" for row in cells.replace("$nan$", "\\nodata").values)
    header = " & ".join(table.columns).replace("_", "\\_")
    return f"\\begin{{tabular}}{{lr}}\n\\hline\n{header} \\\\\n\\hline\n{rows}\\end{{tabular}}\n"


def format_short_rows(table):
    notes = ["seen twice" if i % 3 else "" for i in range(len(table))]
    lines = table.assign(note=notes).to_csv(sep="\t", index=False, na_rep="n/a").split("\n")
    return "\n".join(line.rstrip("\t") for line in lines)


LAYOUTS = {
    "commas": lambda table: table.to_csv(index=False),
    "tabs": lambda table: table.to_csv(sep="\t", index=False, na_rep="NULL"),
    "pipes": lambda table: "A title\n\n" + table.to_csv(sep="|", index=False),
    "decimal commas": lambda table: table.to_csv(sep=";", decimal=",", index=False),
    "spaced thousands": format_grouped_digits,
    "all quoted": lambda table: table.to_csv(index=False, quoting=1),
    "spaces": lambda table: "# " + table.to_csv(sep=" ", index=False, na_rep="nan"),
    "printed by pandas": lambda table: table.to_string(index=False, float_format="{:.4f}".format),
    "right-aligned": lambda table: format_fixed_width(table, ">"),
    "left-aligned": lambda table: format_fixed_width(table, "<"),
    "short rows": format_short_rows,
    "VizieR": format_vizier,
    "LaTeX": format_latex,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=12)
@given(seed=st.integers(0, 10**6))
def test_read_table_round_trips_random_table(tmp_path_factory, layout, seed):
    table, path = make_random_table(seed), tmp_path_factory.mktemp("table") / "t.txt"
    path.write_text(LAYOUTS[layout](table))
    assert read_table(path)[table.columns].fillna(-1).to_dict() == table.fillna(-1).to_dict()


STEPS = "Name      Start Epoch      Step Size   Ref\n          (day)   (E-9)\n____________\n"
STEPS += "".join(f"P0{i}+11    10{i}(2)     {i}.66(1)  ref{i}\n   \n" for i in range(1, 5))


def test_read_catalogue_reads_multiword_names(write_text):
    by_header = read_catalogue(write_text(STEPS), columns="Step Size")
    by_names = read_catalogue(write_text(STEPS), names="n,epoch,step,ref", columns="step")
    for catalogue in (by_header, by_names):
        assert catalogue.points[:, 0].tolist() == [1.66, 2.66, 3.66, 4.66]
        assert catalogue.errors == pytest.approx(0.01)


def test_read_table_rejects_coincidental_header_match(write_text):
    rows = "".join(f"P{i}    {10**i}     {i}.5  5  -  ref\n" for i in range(4))
    with pytest.raises(InputError, match=r"header 'Name Start.*names="):
        read_table(write_text("Name      Start Epoch      Frac Step Size\n" + rows))
    aligned = "Name      Dist mod   mag\n" + "".join(
        f"NGC {i}     1{i}.25      4.0\n" for i in "123"
    )
    assert read_values(write_text(aligned), "Dist mod") == [11.25, 12.25, 13.25]


CLUSTERS = """Part I: positions, as of 2010

   ID     RA     L     B

 NGC 104  00 24 05.67   305.89  -44.89
 Pal 1    03 33 20.04   130.06   19.03
 Eridanus 04 24 44.5    218.10  -41.33
____________________
Part II: colours
(1) Name
(2) Metallicity

   ID     [Fe/H]   V

 NGC 104   -0.72   3.95
 Pal 1            13.18
 Eridanus  -1.43  14.70
"""


def test_read_catalogue_reads_fixed_width_tables_among_prose(write_text):
    assert read_values(write_text(CLUSTERS), "[Fe/H]") == [-0.72, -1.43]
    assert read_values(write_text(CLUSTERS), "V") == [3.95, 13.18, 14.7]
    # The first header is offset to the left, so B lies above the longitudes.
    assert read_values(write_text(CLUSTERS), "B") == [-44.89, 19.03, -41.33]
    with pytest.raises(InputError, match=r"columns of B|not aligned"):
        read_values(write_text(CLUSTERS.replace("RA     L", "RA and L")), "B")


@pytest.mark.parametrize(
    ("cell", "value", "error"),
    [
        (r"3.66$\pm$0.1", 3.66, 0.1),
        (r"$-1.5^{+0.2}_{-0.2}$\tablenotemark{a}", -1.5, 0.2),
        (r"$(1.2 \pm 0.1)\times10^{-3}$", 1.2e-3, 1e-4),
        (r"\textbf{1\,234.5(3)}$^{b}$", 1234.5, 0.3),
    ],
)
def test_read_catalogue_parses_latex_cells(write_text, cell, value, error):
    text = f"name & $m$ \\\\\nSrc X-1 & {cell} \\\\ % a comment\nb & $1 \\pm 1$ \\\\\n"
    catalogue = read_catalogue(write_text(text), columns="m")
    assert (catalogue.points[0, 0], catalogue.errors[0, 0]) == pytest.approx((value, error))


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["3 125,15", "980,5"], None, [3125.15, 980.5]),
        (["1,234.5", "2,000"], None, [1234.5, 2000]),
        (["1'234.5", "12"], None, [1234.5, 12]),
        (["1.234,5", "2.000"], None, [1234.5, 2000]),
        (["1,234", "2,500"], "point", [1234, 2500]),
        (["1,234", "2,500"], "comma", [1.234, 2.5]),
        (["1.234", "2.500"], "comma", [1234, 2500]),
    ],
)
def test_read_catalogue_parses_thousands_separators(write_text, cells, decimal, expected):
    path = write_text("name;x\n" + "".join(f"s{i};{cell}\n" for i, cell in enumerate(cells)))
    assert read_catalogue(path, decimal=decimal).points[:, 0].tolist() == expected


def test_read_catalogue_preserves_spreadsheet_floats(tmp_path):
    pd.DataFrame({"x": [1.234, 2.345], "y": ["1,5", "2,5"]}).to_excel(tmp_path / "t.xlsx")
    catalogue = read_catalogue(tmp_path / "t.xlsx", columns="x,y", decimal="comma")
    assert catalogue.points.tolist() == [[1.234, 1.5], [2.345, 2.5]]


def test_read_catalogue_accepts_multiline_cell_without_note(write_text):
    catalogue = read_catalogue(write_text('name,x\n"Star A\nsecond line",1.5\nStar B,2.5\n'))
    assert catalogue.notes == ("Kept 2 of 2 rows.",)


SMALL = pd.DataFrame({"mag": [1.5, 2.5], "z": [0.1, 0.2]})
LARGE = pd.DataFrame({"year": np.arange(1900, 1910), "z": 0.5})


def write_workbook(path):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        SMALL.to_excel(book, sheet_name="STARS", index=False)
        LARGE.to_excel(book, sheet_name="REFS", index=False)


def write_fits(path):
    hdus = [fits.BinTableHDU(Table.from_pandas(frame)) for frame in (SMALL, LARGE)]
    hdus[0].name, hdus[1].name = "STARS", "REFS"
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)


def write_votable(path):
    file, second_file = (votable.from_table(Table.from_pandas(frame)) for frame in (SMALL, LARGE))
    file.get_first_table().name, second_file.get_first_table().name = "STARS", "REFS"
    file.resources.append(second_file.resources[0])
    file.to_xml(str(path))


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["a/STARS"] = SMALL.to_records(index=False)
        file.create_group("b/REFS").update(dict(LARGE.items()))


MULTI_TABLE_WRITERS = {
    "t.tsv": lambda path: path.write_text(
        format_vizier(SMALL, "J/STARS") + format_vizier(LARGE, "J/REFS")
    ),
    "t.xlsx": write_workbook,
    "t.fits": write_fits,
    "t.vot": write_votable,
    "t.h5": write_hdf5,
}


@pytest.mark.parametrize("name", MULTI_TABLE_WRITERS)
def test_read_catalogue_chooses_table_by_columns_then_size(tmp_path, name):
    MULTI_TABLE_WRITERS[name](path := tmp_path / name)
    assert read_values(path, "2 * mag") == [3, 5]
    assert read_values(path, "z", table="stars") == read_values(path, "z", table=1) == [0.1, 0.2]
    assert read_values(path, "z", where="mag > 2") == [0.2]
    largest = read_catalogue(path, columns="z")
    assert len(largest) == 10 and "the largest of the 2" in largest.notes[0]
    for options in ({"columns": "mass"}, {"table": "planets"}):
        with pytest.raises(InputError, match=r"STARS' \(mag, z\)"):
            read_catalogue(path, **options)


class PickleDetector:
    def __reduce__(self):
        return pytest.fail, ("A pickle was loaded.",)


@pytest.mark.parametrize("kind", [b"frame", b"frame_table"])
def test_read_table_reads_pandas_store_without_unpickling(tmp_path, kind):
    """Both layouts are built with h5py, since `DataFrame.to_hdf` needs PyTables."""
    with h5py.File(tmp_path / "t.h5", "w") as file:
        group = file.create_group("conv")
        group.attrs.update(pandas_type=np.bytes_(kind), nblocks=1)
        group.attrs["info"] = np.bytes_(pickle.dumps(PickleDetector(), 0))
        if kind == b"frame":
            group.update(block0_items=np.array([b"mag", b"z"]), block0_values=SMALL.to_numpy())
        else:
            rows = list(enumerate(SMALL.to_numpy()))
            group["table"] = np.array(rows, [("index", int), ("values_block_0", float, 2)])
            group["table"].attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(list(SMALL), 0))
    assert read_table(tmp_path / "t.h5").to_dict() == SMALL.to_dict()


@pytest.mark.parametrize(("mode", "locking"), [("r", None), ("r", False), ("a", None)])
def test_read_catalogue_reads_hdf5_file_open_elsewhere(tmp_path, mode, locking):
    write_hdf5(tmp_path / "t.h5")
    with h5py.File(tmp_path / "t.h5", mode, locking=locking) as file:
        assert read_values(tmp_path / "t.h5", "mag") == [1.5, 2.5]
        assert list(file) == ["a", "b"]


@pytest.mark.parametrize(
    ("line", "uses_fast_path"),
    [
        (" last ,NA,7", True),
        ("#last,1.5,7", False),
        ("last,<1.5,7", False),
        ("last,1.5,4272349697571659521", False),
        ("Total,1.5,7", False),
    ],
)
def test_read_large_csv_matches_general_reader(write_text, monkeypatch, line, uses_fast_path):
    rows = "".join(f"s{i},{i / 7},{i % 5}\n" for i in range(12_000))
    path = write_text(f"A title\n\nname,x,k\n{rows}{line}\n")
    fast_frame = arrow_csv.read_large_csv(path, path.read_text()[:60_000], TableOptions())
    assert (fast_frame is not None) == uses_fast_path
    frame = read_table(path)
    monkeypatch.setattr(arrow_csv, "_MIN_FILE_BYTES", np.inf)
    pd.testing.assert_frame_equal(frame, read_table(path))
    assert frame.attrs == read_table(path).attrs


def test_read_catalogue_matches_harris_text_and_fits_tables(data):
    text, copy = (
        read_catalogue(data / "catalogues" / name, columns="[Fe/H]")
        for name in ("mwgc.dat", "harris_mwgc.fits")
    )
    assert len(text) == 152
    assert np.median(text.points) == pytest.approx(np.median(copy.points), abs=0.05)
