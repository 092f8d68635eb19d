import gzip

import numpy as np
import pandas as pd
import pytest
import xlwt
from astropy.table import MaskedColumn, Table

from popstudy.popsim.exceptions import InputError
from popstudy.popsim.readers.source import read_catalogue
from popstudy.popsim.tables.files import SIZE_LIMITS
from popstudy.popsim.tables.read import read_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
FRAME = pd.DataFrame({"name": ["a", "b", "c"], "x": [1.5, -2.25, 300.0], "y": [1e-15, 2.0, 3.5]})
CSV = "name,x,y\na,1.5,1e-15\nb,-2.25,2\nc,300,3.5\n"
HEADER, ROWS = CSV.split("\n", 1)


def write_file(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


DIALECTS = {
    "commas": CSV,
    "tabs": CSV.replace(",", "\t"),
    "aligned": "".join(f"  {line}\n" for line in CSV.replace(",", "   ").splitlines()),
    "pipes": CSV.replace(",", " | "),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'name,x,y\na,"1,5",1e-15\nb,"-2,25",2\nc,300,"3,5"\n',
    "byte-order mark": "\ufeff" + CSV,
    "windows": CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "titles": "Table 1, revised\nMade today,,\n\n" + CSV,
    "metadata": "Version,2\nRows,3\n" + CSV,
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "units and rule": f"{HEADER}\n,s,keV\n----,---,---\n{ROWS}",
    "commented header": f"# a title\n# {CSV}".replace(",", " "),
    "many comments": "# a comment\n" * 500 + CSV + "# the end\n",
    "trailing separator": CSV.replace("\n", ",\n"),
    "typeset minus and Fortran": CSV.replace("-2.25", "\u22122.25").replace("e-15", "D-15"),
    "code fence": f"```csv\n{CSV}```\n",
    "pipes at both ends": "Results\n"
    + "".join(f"|{line}|\n" for line in CSV.replace(",", "|").split()),
    "space before a quote": CSV.replace("a,", '"a", ').replace("1.5", '"1.5"'),
    "footnote": CSV + "Taken from a paper.\n",
    "header cell over two lines": CSV.replace("name", '"name\n"'),
    "total": CSV + ",,\nTotal,299.25,5.5\n",
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_table_reads_every_text_dialect(tmp_path, dialect):
    assert read_table(write_file(tmp_path, DIALECTS[dialect])).to_dict() == FRAME.to_dict()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("speed\n1,5\n2,25\n", {"speed": [1.5, 2.25]}),
        ("My speeds\nspeed\n1.5\n2\n", {"speed": [1.5, 2]}),
        ("1 2\n3 4\n", {"col1": [1, 3], "col2": [2, 4]}),
        ("0,1\n5,6\n7,8\n", {"0": [5, 7], "1": [6, 8]}),
        ("x,500\n5,6\n7,8\n", {"x": [5, 7], "500": [6, 8]}),
        ("x,refs\n1,a;b\n2,c;d\n", {"x": [1, 2], "refs": ["a;b", "c;d"]}),
        ("x,y\n<1,<2\n3,4\n", {"x": ["<1", "3"], "y": ["<2", "4"]}),
        ("id,x\n007,1\n010,2\n", {"id": ["007", "010"], "x": [1, 2]}),
        ("id,x\n4272349697571659521,1\n", {"id": ["4272349697571659521"], "x": [1]}),
    ],
)
def test_read_table_resolves_ambiguous_layouts(tmp_path, content, expected):
    assert read_table(write_file(tmp_path, content)).to_dict("list") == expected


def make_astropy_writer(kind, **options):
    return lambda path: Table.from_pandas(FRAME).write(path, format=kind, **options)


def write_xls(path, sheets):
    book = xlwt.Workbook()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        for i, row in enumerate(rows):
            for j, cell in enumerate(row):
                sheet.write(i, j, cell)
    book.save(path)


WRITERS = {
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(CSV.encode())),
    "t.ecsv": make_astropy_writer("ascii.ecsv"),
    "t.FITS": make_astropy_writer("fits"),
    "t.vot": make_astropy_writer("votable"),
    "mrt.txt": make_astropy_writer("ascii.mrt", formats={"y": "7.1e"}),
    "t.tbl": make_astropy_writer("ascii.ipac"),
    "t.h5": lambda path: Table.from_pandas(FRAME).write(path, path="table"),
    "t.parquet": FRAME.to_parquet,
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
    "t.xls": lambda path: write_xls(path, {"about": [["A query"]], "rows": [FRAME, *FRAME.values]}),
    "t.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, double_precision=15),
    "split.json": lambda path: FRAME.to_json(path, orient="split", double_precision=15),
    "columns.json": lambda path: FRAME.to_json(path, double_precision=15),
    "index.json": lambda path: FRAME.to_json(path, orient="index", double_precision=15),
    "fits.dat": make_astropy_writer("fits"),
    "ipac.txt": make_astropy_writer("ascii.ipac"),
    "t.tex": make_astropy_writer("ascii.aastex"),
    "t.json": lambda path: FRAME.to_json(path, orient="records", double_precision=15),
    "t.npz": lambda path: np.savez(path, x=FRAME.x, y=FRAME.y, name=np.array(FRAME.name, "U")),
    "t.nc": lambda path: FRAME.set_index("name").to_xarray().to_netcdf(path, engine="h5netcdf"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_read_catalogue_reads_every_format(tmp_path, name):
    WRITERS[name](tmp_path / name)
    catalogue = read_catalogue(tmp_path / name, columns="x,y")
    np.testing.assert_allclose(catalogue.points, FRAME[["x", "y"]], rtol=1e-12)
    assert list(catalogue.columns["name"]) == ["a", "b", "c"]


@pytest.mark.parametrize(
    "name",
    ["t.csv.gz", "t.FITS", "t.vot", "t.h5", "t.parquet", "t.xlsx", "t.json", "t.npz", "t.nc"],
)
@pytest.mark.parametrize("fraction", [0, 0.3, 0.68])
def test_read_catalogue_reports_truncated_file(tmp_path, name, fraction):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match=f"{name}: .*(empty|truncated)"):
        read_catalogue(write_file(tmp_path, content[: int(fraction * len(content))], name))


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        (CSV[:-6], "Data row 3 has 2 cells.*truncated"),
        (CSV.replace(",-2.25", ""), "Data row 2 has 2 cells.*which cell is missing"),
        (CSV.replace("b,", "b,c,"), "Data row 2 has 4 cells.*quotes"),
        (CSV.replace("x,", "x, in cm,"), "header has 4 names"),
        (b"\x80\x04\x95", "pickle"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (CSV.replace(",", " ").replace("-2.25", ""), "Data row 2 has 2 cells"),
        (HEADER, "no rows"),
        ('x,note\n1,a\n2,"b\n3,c\n4,d\n', "row 2 has an unclosed"),
        ("# nothing\n\n", "no rows"),
        (CSV.encode("utf-16"), "UTF-8"),
        (b"\x89PNG\r\n\x1a\n", "UTF-8"),
        ("<!DOCTYPE html>\n<html>404</html>", "web page"),
        ("x;y\n1,5;1.200\n2,5;3.400\n", "thousands"),
        ("x;y\n1;1,200\n2;3,400\n", "'1,200' in data row 1"),
        (CSV.replace("300", "3oo"), "'3oo' in data row 3"),
    ],
)
def test_read_catalogue_reports_path_and_cause_of_invalid_text(tmp_path, content, pattern):
    with pytest.raises(InputError, match=f"t.csv: .*{pattern}"):
        read_catalogue(write_file(tmp_path, content))


def test_read_table_uses_cds_readme(tmp_path):
    WRITERS["mrt.txt"](tmp_path / "mrt.txt")
    lines = (tmp_path / "mrt.txt").read_text().splitlines(keepends=True)
    write_file(tmp_path, "".join(lines[:-3]).replace("table.dat", "t.dat"), "ReadMe")
    assert list(read_table(write_file(tmp_path, "".join(lines[-3:]), "t.dat"))["x"]) == list(
        FRAME.x
    )


def test_read_catalogue_reads_in_memory_data_without_mutation():
    table = Table({"x": MaskedColumn([1, 2, 3], mask=[0, 1, 0]), "spectrum": np.ones((3, 5))})
    assert read_catalogue(table, columns="x").points.tolist() == [[1], [3]]
    assert read_catalogue(np.array([[1, 2.0], [3, np.nan]])).points.tolist() == [[1, 2]]
    assert read_catalogue([1.5, 0.5, 2]).coordinates == ("x1",)
    frame = FRAME.set_index("name").assign(x=[1, -999, 2])
    assert list(read_catalogue(frame).columns["name"]) == ["a", "c"]
    assert list(frame["x"]) == [1, -999, 2]


@pytest.mark.parametrize("limit", ["rows", "table columns", "characters in one line"])
def test_read_table_enforces_size_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setitem(SIZE_LIMITS, limit, 2)
    with pytest.raises(InputError, match=f"at most 2 {limit}"):
        read_table(write_file(tmp_path, CSV))


@pytest.mark.parametrize("is_file", [True, False])
def test_read_table_rejects_undecodable_bytes(tmp_path, is_file):
    def read(name):
        table = Table({"name": [b"a", name], "x": [1.5, 2.5]})
        table.write(tmp_path / "t.fits", overwrite=True)
        return read_table(tmp_path / "t.fits" if is_file else table)

    assert list(read("Bo\u00f6tes".encode())["name"]) == ["a", "Bo\u00f6tes"]
    with pytest.raises(InputError, match=r"'name'.*Bo\\xf6tes.*UTF-8"):
        read("Bo\u00f6tes".encode("latin-1"))
