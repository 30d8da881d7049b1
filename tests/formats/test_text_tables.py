"""Tables of text as people save them. Each case states the numbers that were written."""

import contextlib
import io
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from steadysvd import formats
from steadysvd._utils.storage import FileError
from steadysvd.formats import Matrix, ReadOptions, delimited
from steadysvd.formats.cells import parse_cell

VALUES = [[1.5, -2.0], [1234.25, 4.0], [5.0, 0.125]]
BODY = "1.5,-2\n1234.25,4\n5,0.125\n"
LABELLED = "a,1.5,-2\nb,1234.25,4\nc,5,0.125\n"
ROWS, COLUMNS = ["a", "b", "c"], ["x", "y"]
PREAMBLE = "Instrument,UV-1800\nGain,10\nSlit,2.5\nSerial,4711\nLamp,340\nAverages,8\n"


@pytest.fixture
def read(tmp_path):
    def read(text, file_encoding="utf-8", allow_missing=False, **options):
        (tmp_path / "t.csv").write_bytes(text.encode(file_encoding))
        options = ReadOptions(**options)
        return formats.read_matrix(tmp_path / "t.csv", options, allow_missing=allow_missing)

    return read


VALID_FILES = {
    "bare": (BODY, None, None),
    "header": ("x,y\n" + BODY, None, COLUMNS),
    "labels only": (LABELLED, ROWS, None),
    "both": ("name,x,y\n" + LABELLED, ROWS, COLUMNS),
    "crlf": (("x,y\n" + BODY).replace("\n", "\r\n"), None, COLUMNS),
    "cr": (("x,y\n" + BODY).replace("\n", "\r"), None, COLUMNS),
    "semicolons": ("x;y\n1,5;-2\n1.234,25;4\n5;0,125", None, COLUMNS),
    "commas in names": ("x, cm;y, kg\n1,5;-2\n1 234,25;4\n5;0,125", None, ["x, cm", "y, kg"]),
    "swiss": ("1.5;-2\n1'234.25;4\n5;0.125", None, None),
    "quoted thousands": ('1.5,-2\n"1,234.25",4\n5,0.125', None, None),
    "quoted decimal commas": ('"1,5",-2\n"1234,25",4\n5,"0,125"', None, None),
    "tabs": ("Room 1\t1.5\t-2\nRoom 2\t1234.25\t4\nRoom 3\t5\t.125", "Room 1,Room 2,Room 3", None),
    "aligning tabs": ("1.5\t\t-2\n1234.25\t4\n5\t\t0.125", None, None),
    "tabs and spaces": ("a\t1.5 -2\nb\t1234.25\t4\nc 5 0.125", ROWS, None),
    "matlab ascii": ("  1.5e+00  -2.0e+00\n  1.23425e+03  4.0e+00\n  5.0 1.25e-01\n", None, None),
    "fortran": (" 1.5D+00 -2.0D0\n 1.23425D3 4.\n 5 1.25d-1", None, None),
    "spaces and decimal commas": ("1,5 -2,0\n1234,25 4,0\n5,0 0,125", None, None),
    "r table": ('"x" "y"\n"a" 1.5 -2\n"b" 1234.25 4\n"c" 5 0.125', ROWS, COLUMNS),
    "r csv": ('"","x","y"\n"1",1.5,-2\n"2",1234.25,4\n"3",5,0.125', "1,2,3", COLUMNS),
    "aligned": (
        "          x  y z\nNew York  1.5  -2\nOhio  1234.25  4\nUtah  5  0.125",
        "New York,Ohio,Utah",
        ["x", "y z"],
    ),
    "pandas index": (",0,1\n0,1.5,-2\n1,1234.25,4\n2,5,0.125", "0,1,2", ["0", "1"]),
    "pandas columns": ("0,1\n1.5,-2.0\n1234.25,4.0\n5.0,0.125", None, ["0", "1"]),
    "years": ("country,2019,2020\n" + LABELLED, ROWS, ["2019", "2020"]),
    "bare years": ("2019,2020\n" + BODY, None, ["2019", "2020"]),
    "wavelengths": (",400.5,401\n" + LABELLED, ROWS, ["400.5", "401"]),
    "ids": ("x,y,user_id\n1.5,-2,7\n1234.25,4,8\n5,0.125,9", "7,8,9", COLUMNS),
    "joined ids": ("RowId,x,y\n7,1.5,-2\n8,1234.25,4\n9,5,0.125", "7,8,9", COLUMNS),
    "not ids": ("acid,LIPID\n" + BODY, None, ["acid", "LIPID"]),
    "dates": ("1.2.2020;1,5;-2\n2.2.2020;1234,25;4\nc;5;0,125", "1.2.2020,2.2.2020,c", None),
    "quarters": ("2020_1,1.5,-2\n2020_2,1234.25,4\nc,5,0.125", "2020_1,2020_2,c", None),
    "titles": ("Survey, 2020, final,\n,,\nYear:,2020\nname,x,y\n" + LABELLED, ROWS, COLUMNS),
    "title alone": ("Results of run 7\n\n" + BODY, None, None),
    "spaced title": ("Results of the run\n" + BODY.replace(",", " "), None, None),
    "comma in title": ("Run 5, 2020\nx y\n" + BODY.replace(",", " "), None, COLUMNS),
    "comma in comment": ("# size 3, 2\n" + LABELLED.replace(",", " "), ROWS, None),
    "labels last": ("Report 2020\n1.5,-2,a\n1234.25,4,b\n5,0.125,c", ROWS, None),
    "months": ("2020 1,1.5,-2\n2020 2,1234.25,4\nc,5,0.125", "2020 1,2020 2,c", None),
    "units": ("name,x,y\n,cm,-\n" + LABELLED, ROWS, COLUMNS),
    "dashes": ("x,y\n-,-\n" + BODY, None, COLUMNS),
    "footer": ("name,x,y\n" + LABELLED + ",,\nSource: a survey,,\n", ROWS, COLUMNS),
    "totals": ("name,x,y\n" + LABELLED + "Total,1240.75,2.125", ROWS, COLUMNS),
    "a row called total": (LABELLED.replace("c,", "total,"), "a,b,total", None),
    "joined files": ("x,y\n1.5,-2\nx,y\n1234.25,4\n\n5,0.125", None, COLUMNS),
    "comments": ("# run 1, 2\n1.5,-2\n# 9,9\n1234.25,4\n5,0.125", None, None),
    "savetxt header": ("# x y\n" + BODY.replace(",", " "), None, COLUMNS),
    "hash labels": ("#1,1.5,-2\n#2,1234.25,4\n#3,5,0.125", "#1,#2,#3", None),
    "percent labels": (LABELLED.replace("b,", "% men,"), "a,% men,c", None),
    "percent names": ("% men,% women\n\n" + BODY, None, ["% men", "% women"]),
    "trailing separator": (("x,y\n" + BODY).replace("\n", ",\n"), None, COLUMNS),
    "markdown": ("| x | y |\n|---|---|\n|1.5|-2|\n|1234.25|4|\n|5|0.125|", None, COLUMNS),
    "money": ('$1.50,(2)\n"$1,234.25",4 €\n+5,12.5%', None, None),
    "typeset": ("\uff11.5,\u22122\n1\u202f234.25,4\n5,0.125", None, None),
    "matlab name": ("A =\n\n" + BODY.replace(",", "   "), None, None),
    "matlab literal": ("A = [1.5 -2; 1234.25 4;\n 5 0.125];", None, None),
    "numpy print": ("[[ 1.5 -2. ]\n [1234.25  4. ]\n [ 5.  0.125]]\n", None, None),
    "python lists": ("[[1.5, -2], [1234.25, 4], [5, 0.125]]", None, None),
    "accounting": ('$1.50 ,$(2.00)\n" $1,234.25 ", $ 4.00\n$5.00,$0.125', None, None),
    "hash and percent labels": (
        "k,x,y\n# of stores,1.5,-2\nsales,1234.25,4\n% urban,5,0.125",
        "# of stores,sales,% urban",
        COLUMNS,
    ),
    "only marked labels": (
        "k,x,y\n" + re.sub("(?m)^(?=.)", "% ", LABELLED),
        "% a,% b,% c",
        COLUMNS,
    ),
    "spaced marked labels": (
        "# of stores 1.5 -2\nsales 1234.25 4\n% urban 5 0.125",
        "# of stores,sales,% urban",
        None,
    ),
    "comment between dates": (
        "2020-01-01,1.5,-2\n#2020-01-02,9,9\n2020-01-03,1234.25,4\n2020-01-04,5,0.125",
        "2020-01-01,2020-01-03,2020-01-04",
        None,
    ),
    "sample and wavelengths": ("sample,400.5,402.5\n" + LABELLED, ROWS, ["400.5", "402.5"]),
    "joined files with years": (
        "Country,2019,2020\na,1.5,-2\nCountry,2019,2020\nb,1234.25,4\nc,5,0.125",
        ROWS,
        ["2019", "2020"],
    ),
    "userid": ("userid,x,y\n7,1.5,-2\n3,1234.25,4\n9,5,0.125", "7,3,9", COLUMNS),
    "numbering": ("No,x,y\n1,1.5,-2\n2,1234.25,4\n3,5,0.125", "1,2,3", COLUMNS),
    "codes": (
        "x,zip,y\n1.5,00123,-2\n1234.25,10001,4\n5,94110,0.125",
        "00123,10001,94110",
        COLUMNS,
    ),
    "preamble": (PREAMBLE + "\nx,y\n" + BODY, None, COLUMNS),
    "adjacent preamble": (PREAMBLE + "x,y\n" + BODY, None, COLUMNS),
    "preamble without header": (PREAMBLE + "XYDATA\n" + BODY + "\nScans,16\n", None, None),
    "preamble above labels": (PREAMBLE + "\nk,x,y\n" + LABELLED, ROWS, COLUMNS),
    "toa5": (
        '"TOA5","Met","CR1000","4711","CR1000.Std.32","CPU:met.CR1","815","Hourly"\n'
        '"TIMESTAMP","x","y"\n"TS","Volts","Deg C"\n"","Avg","Avg"\n'
        '"2020-01-01 01:00",1.5,-2\n"2020-01-01 02:00",1234.25,4\n"2020-01-01 03:00",5,0.125',
        "2020-01-01 01:00,2020-01-01 02:00,2020-01-01 03:00",
        COLUMNS,
    ),
    "gct": (
        "#1.2\n3\t2\nName\tDescription\tx\ty\n"
        + re.sub("(?m)^(.),", r"\1,na,", LABELLED).replace(",", "\t"),
        ROWS,
        COLUMNS,
    ),
    "matlab display": (
        ">> A\n\nA =\n\n   1.0e+03 *\n\n  Column 1\n\n    0.0015\n    1.23425\n    0.0050\n\n"
        "  Column 2\n\n   -0.0020\n    0.0040\n    0.000125\n\n",
        None,
        None,
    ),
    "two-line label": (LABELLED.replace("b,", '"b\nb",'), "a,b\nb,c", None),
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_valid_files(read, case):
    text, rows, columns = VALID_FILES[case]
    matrix = read(text)
    assert matrix.values.tolist() == VALUES
    assert matrix.rows == (rows.split(",") if isinstance(rows, str) else rows)
    assert matrix.columns == columns


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2,3\n4,5,6\n7,8,9\n10,11,12", np.arange(1, 13).reshape(4, 3)),
        ("0 1 2\n3 4 5\n6 7 8", np.arange(9).reshape(3, 3)),
        ("1 234\n5 678", [[1, 234], [5, 678]]),
        ("1,234\n5,678", [[1, 234], [5, 678]]),
        ("2000,2001\n1990,2010", [[2000, 2001], [1990, 2010]]),
        ("1.234;2.345\n3.456;4.567", [[1.234, 2.345], [3.456, 4.567]]),
        ("1,234;2,345\n3,456;4,567", [[1.234, 2.345], [3.456, 4.567]]),
        ('"1,234",5\n6,7', [[1234, 5], [6, 7]]),
        ("$-,$5\n - €,($2.50)", [[0, 5], [0, -2.5]]),
        ("01,02\n10,11", [[1, 2], [10, 11]]),
        ("NO,NO2\n1,2\n4,3", [[1, 2], [4, 3]]),
        ("7", [[7]]),
        ("1,5\n2\n3", [[1.5], [2], [3]]),
        ("1,2,3", [[1, 2, 3]]),
        ("life expectancy\n1\n2.5", [[1], [2.5]]),
        ("TRUE,1\nFALSE,2", [[1, 1], [0, 2]]),
        ("1+2i,3\n-4.5e-1i,5-6i", [[1 + 2j, 3], [-0.45j, 5 - 6j]]),
        ("1.0 + 2.0im\t3.0 - 1.0e-3im\n0.0 + 0.0im\t1.0 + 0.0im", [[1 + 2j, 3 - 1e-3j], [0, 1]]),
        (" (1e+00+2e-01j)  (3-4j)\n (0+0j)  (1+0j)", [[1 + 0.2j, 3 - 4j], [0, 1]]),
        ("  1 + 2i   3 - 4i\n  0 + 0i  -1 + 0i", [[1 + 2j, 3 - 4j], [0, -1]]),
    ],
)
def test_numbers_that_resemble_other_notations(read, text, values):
    np.testing.assert_array_equal(read(text).values, values)


@pytest.mark.parametrize(
    ("text", "message", "options", "first"),
    [
        ("1.234;5\n6;7", "line 1.*--decimal", {"decimal": ","}, [1234, 5]),
        ("1,234\t5\n6\t7", "line 1.*--decimal", {"decimal": "."}, [1234, 5]),
        ("x\n1,5\n2,5", "--decimal , or --delimiter", {"decimal": ","}, [1.5]),
        ("1,2,3\n" + "0.5,0.5,0.5\n" * 3, "--no-header", {"header": False}, [1, 2, 3]),
        ("1,2,3\n" + "0.5,0.5,0.5\n" * 3, "--header", {"header": True}, [0.5] * 3),
        ("1.5,O.5,3\n4,5,6\n7,8,9", "line 1.*'O.5'.*--header", {"header": True}, [4, 5, 6]),
        ("k,x\n1,2\n3,4\nA5,6", "line 4, column k.*--labels", {"labels": True}, [2]),
        ("T\n°C\n1,5\n2,5", "--decimal , or --delimiter", {"decimal": ","}, [1.5]),
        (
            "1,2,5,10\n" + "0.5,1.5,2.5,3.5\n" * 3,
            "--header",
            {"header": True},
            [0.5, 1.5, 2.5, 3.5],
        ),
        ("nm,400.5,402.5\n" + "a,0.5,0.2\n" * 3, "--header", {"header": True}, [0.5, 0.2]),
        ("Land,2019,2020\na,2500,1700\nb,3100,2900", "--header", {"header": True}, [2500, 1700]),
        ("k,x,y\na,fault,fault\nb,1,2\nc,4,3", "--skip-lines 2", {"skip_lines": "2"}, [1, 2]),
        ("gene,3,1,2\ng1,0.5,0.25,1\ng2,1,2,4", "--header", {"header": True}, [0.5, 0.25, 1]),
        ("Date,10\n2020-01-01,1.5\n2020-01-02,2", "--header", {"header": True}, [1.5]),
        ("Probe,400.5,402.5\nA,0.1,0.2\nB,0.3,0.4", "--header", {"header": True}, [0.1, 0.2]),
        ("Gain,10\n1,2\n4,3", "--skip-lines 1", {"skip_lines": "1-2"}, [4, 3]),
        ("1:2\n3:4", "no rows of numbers", {"delimiter": ":"}, [1, 2]),
    ],
)
def test_ambiguity_error_names_the_deciding_option(read, text, message, options, first):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **options).values[0].tolist() == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,\n3,4\n5,6", "line 2, column y: the value is missing"),
        ("x,y\nn.d.,n.d.\n3,4\n5,6", "line 2, column x: the value is missing"),
        ("k,x\na,n.d.\nb,4\nc,6", "line 2, column x: the value is missing"),
        ("k,x,y\n# of stores,n.d.,n.d.\nb,4,5\nc,6,7", "line 2, column x: the value is missing"),
        ("k,x,y\na,1,Ł5\nb,4,Ł7", "line 2, column y: 'Ł5'.*--encoding"),
        ("k,x\na,below\nb,4\nc,6", "line 2, column x: 'below' is not a number"),
        ("x,y\n<0.5,<0.1\n3,4\n5,6", "line 2, column x: '<0.5' is not a number"),
        (repr(np.eye(40)), "omitted entries"),
        (repr(np.ones((2, 2, 2))), "three axes"),
        (str(np.full(28, 0.25)), "a vector that NumPy wrapped"),
        ("x,y\nNA,NA\n3,4", "line 2, column x: the value is missing"),
        (",2.5,3\n4,5,6\n7,8,9", "line 1, column 1: the value is missing"),
        ("#N/A,2\n4,5\n7,8", "line 1, column 1: the value is missing"),
        ("1,2\n\n3,-inf", "line 3, column 2: the value is not finite"),
        ("1,2\n3,1e999", "line 2, column 2: the value is not finite"),
        ("1,2,3\n4,5,6\n7,8", "line 3 has 2 of 3 cells"),
        ("1,2\n3,4,5\n6,7", "line 2 has 3 cells"),
        ("x,y\n1,2\n3,4a\n5,6", "line 3, column y: '4a' is not a number"),
        ("x,y\n1,2 kg\n3,4 kg", "column y: '2 kg' is not a number"),
        ("x\n1\n2\nthree", "line 4, column x: 'three'"),
        ("1,5;2\n3.5;4", "line 2.*decimal separator"),
        ('a,1,2\nb,1,2\n"c,3,4\nd,5,6\n', "line 3 opens a quotation"),
        ('""\n1\n2', "line 1, column 1: the value is missing"),
        ("about 1.5\n2\n3", "line 1 may be a header, or data"),
        ("x,y\n", "no rows of numbers"),
        ("", "empty"),
        ("x" + "," * 3000 + "y\n" + "1,1\n" * 3000, "not a table"),
        ("1,2\n3,4\n5;6", "line 3, column 1: '5;6'"),
        ("1;2\n3,4.5\n5,6\n7,8", "line 1"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_column(read, text, message):
    with pytest.raises(ValueError, match=f"t.csv: .*({message})"):
        read(text)


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        *((name, ["Größe €", "σ₁ 北京"]) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        ("cp1252", ["Größe für Männer", "Gebühr in €"]),
        *(("cp1252", [name, "y"]) for name in ("Zürich", "Côte d\u2019Ivoire", "°C", "µm", "año")),
        ("cp1252", ["Temp (°C)", "Size (µm)"]),
        *(("cp1252", [name, "y"]) for name in ("Price (£)", "£", "m³", "España", "a\u2013b")),
        ("cp1252", ["Price (€)", "Cost (£)"]),
        ("gbk", ["Total sales for the year by number of employees", "温度"]),
        ("utf-16-le", ["Größe", "y"]),
        ("cp1251", ["Население города", "Средний рост"]),
        ("cp1250", ["Łódź", "Średnia wysokość"]),
        ("cp949", ["서울 인구", "평균 신장"]),
        ("shift_jis", ["東京の人口", "平均身長"]),
        ("mac_roman", ["Größe für Männer", "Gebühr"]),
        ("gbk", ["温度", "y"]),
        ("gbk", ["城市人口数量", "平均身高"]),
    ],
)
@pytest.mark.parametrize("repeat_count", [1, 300])
def test_encodings(read, encoding, names, repeat_count):
    for options in ({}, {"encoding": encoding}):
        matrix = read(",".join(names) + "\n" + BODY * repeat_count, encoding, **options)
        assert (matrix.columns, matrix.values.tolist()) == (names, VALUES * repeat_count)


@pytest.mark.parametrize("cell", ["1\u00a0234,5", "1234,5 €", "€1234,5", "£1234,5"])
def test_numbers_with_windows_symbols(read, cell):
    matrix = read("Item;Price\n" + f"shop;{cell}\n" * 30, "cp1252")
    assert matrix.values.tolist() == [[1234.5]] * 30


def test_detected_code_page_is_reported(read):
    matrix = read("k,x\n" + "a,1.5\n" * 60_000 + "Население города,2", "cp1251")
    assert (matrix.rows[-1], matrix.notes[-1]) == ("Население города", "encoding cp1251")


@pytest.mark.parametrize(
    ("header", "labels", "first_value"),
    [
        ("Date,1,2,5,10,30", ["2020-01-02", "2020-01-03", "2020-01-06"], 1.5),
        ("Tag,1,2,5,10,30", ["02.01.2020", "03.01.2020", "06.01.2020"], 1),
        ("Country,2019,2020,2021", ["France", "Peru", "Chad"], 2500),
    ],
)
def test_numeric_header_is_not_an_observation(read, header, labels, first_value):
    names = header.split(",")[1:]
    expected = first_value + np.random.default_rng(0).integers(9, size=(3, len(names)))
    lines = [",".join(map(str, [k, *row])) for k, row in zip(labels, expected, strict=True)]
    matrix = read("\n".join([header, *lines]))
    assert (matrix.rows, matrix.columns, matrix.values.tolist()) == (
        labels,
        names,
        expected.tolist(),
    )


@pytest.mark.parametrize("second_level", [["x", "y"], [2019, 2020]])
@pytest.mark.parametrize("index_name", [None, "key"])
@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_two_level_header_is_joined(tmp_path, second_level, index_name, suffix):
    values, path = np.random.default_rng(0).normal(size=(3, 4)).round(5), tmp_path / f"t{suffix}"
    columns = pd.MultiIndex.from_product([["A", "B"], second_level])
    frame = pd.DataFrame(values, pd.Index(ROWS, name=index_name), columns)
    frame.to_csv(path) if suffix == ".csv" else frame.to_excel(path)
    matrix = formats.read_matrix(path)
    assert (matrix.rows, matrix.columns) == (ROWS, [f"{a} {b}" for a, b in columns])
    np.testing.assert_array_equal(matrix.values, values)


@pytest.mark.parametrize("format_array", [repr, str])
@pytest.mark.parametrize("dtype", [float, np.float32, complex, np.int16])
@pytest.mark.parametrize("shape", [(10, 10), (3, 12), (3, 2)])
def test_printed_numpy_array_keeps_its_shape(read, format_array, dtype, shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape)).round(6) * 100
    expected = (real + 1j * imaginary if dtype is complex else real).astype(dtype)
    np.testing.assert_allclose(read(format_array(expected)).values, expected, rtol=1e-6)


def test_a_long_preamble_is_skipped(read):
    matrix = read(PREAMBLE * 100 + "\nx,y\n" + BODY * 1000)
    assert (matrix.columns, matrix.values.tolist()) == (COLUMNS, VALUES * 1000)


def test_matlab_column_groups_are_joined(read):
    text = "A =\n\n  Columns 1 through 2\n\n   1   2\n   4   5\n\n  Column 3\n\n   3\n   6\n"
    assert read(text).values.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_a_single_column_with_units_keeps_its_name(read):
    matrix = read("height\ncm\n1.5\n2\n3")
    assert (matrix.columns, matrix.notes[2]) == (["height"], "skipped line 2")


@given(
    st.lists(st.sampled_from(["a,1,2", "# c", "% b,3,4", "k,x,y", "Note", "", "c,5,6"]), max_size=7)
)
def test_every_line_is_used_or_reported(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "lines.csv"
    path.write_text("\n".join([*lines, "z,8,7"]))
    with contextlib.suppress(ValueError):
        matrix = formats.read_matrix(path)
        notes = [note for note in matrix.notes if note.startswith(("header", "skipped line"))]
        reported_count = len(re.findall(r"\d+", " ".join(notes)))
        assert len(matrix.values) + reported_count == len(list(filter(None, lines))) + 1


def test_a_single_column_with_titles_a_unit_and_a_source(read):
    matrix = read("Survey\nRun 5, 2020\nheight\n(cm)\n1.5\n2\n3\nSource: a ruler")
    assert (matrix.columns, matrix.values.tolist()) == (["height"], [[1.5], [2], [3]])
    assert "skipped lines 1, 2, 4, 8" in matrix.notes


def test_empty_columns_at_the_edges_are_named(read):
    assert "skipped empty columns 1, 4" in read(",1,2,\n,3,4,\n,5,6,").notes


def test_summary_lists_used_and_skipped_parts(read):
    summary = read("Title\nk;x;kind;y;none\na;1,5;u;2;\nb;3;v;4;").summary()
    assert summary == (
        "2 x 2 float64; header from line 2; row labels from k; skipped line 1; decimal commas; "
        "left out as text: kind; left out as empty: none"
    )


def test_a_frame_keeps_text_columns_and_missing_values(tmp_path):
    (tmp_path / "t.csv").write_text("k,x,kind,y\na,1,u,\nb,3,v,4\nc,5,v,6")
    frame = formats.read_frame(tmp_path / "t.csv")
    pd.testing.assert_frame_equal(
        frame, pd.read_csv(tmp_path / "t.csv", index_col=0), check_dtype=False
    )
    assert frame.attrs["gap"] == "line 2, column y: the value is missing"


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
@pytest.mark.parametrize("rows", [None, ["=1+1", 'a,"b"', "@x"], ["3", "1", "2"]])
@pytest.mark.parametrize("columns", [None, ["=A1", "-y"], ["7.5", "3"]])
def test_written_table_round_trips(tmp_path, suffix, rows, columns):
    values = np.random.default_rng(0).normal(size=(3, 2))
    (path,) = formats.write_arrays(tmp_path / f"t{suffix}", {"t": Matrix(values, rows, columns)})
    matrix = formats.read_matrix(path)
    np.testing.assert_array_equal(matrix.values, values)
    assert matrix.rows == rows
    assert matrix.columns == (columns or (rows and ["1", "2"]))
    if suffix == ".csv":
        cells = pd.read_csv(path, header=None, dtype=str).to_numpy().ravel()
        assert not any(str(cell).startswith(("=", "@", "-y")) for cell in cells)


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from([",.3f", ".17g", "e"]))
def test_both_decimal_separators_give_the_same_value(value, form):
    text = format(value, form)
    expected = float(text.replace(",", ""))
    assert (
        parse_cell(text, ".")
        == parse_cell(text.translate(str.maketrans(".,", ",.")), ",")
        == expected
    )


@given(st.text("0123456789,;. \t\n\r\"'-+e#a[]()i%", max_size=60))
def test_any_text_gives_a_table_or_a_file_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    with contextlib.suppress(FileError):
        assert len(delimited.read_table(path, ReadOptions()).values) >= 1


def create_lines(format_value, delimiter=",", label=None, row_count=400):
    rng = np.random.default_rng(1)
    values = rng.normal(size=(row_count, 4)) * 10.0 ** rng.integers(-3, 5, (row_count, 4))
    return [
        delimiter.join([*([label % i] if label else []), *map(format_value, row)])
        for i, row in enumerate(values.tolist())
    ]


LARGE_FILES = {
    "repr": create_lines(repr),
    "crlf": [f"{line}\r" for line in create_lines(repr)],
    "labels": [f"{line}\r" for line in ["k,a,b,c,d", *create_lines(repr, ",", "Zürich %d")]],
    "quoted": ['"","a","b","c","d"', *create_lines(repr, ", ", '"r, %d"')],
    "commas": create_lines(lambda x: f"{x:.2f}".replace(".", ","), ";"),
    "thousands": create_lines(lambda x: f"{x:,.2f}", "\t", "2020-01-%d"),
    "dates": create_lines(repr, ",", "2020-01-%d"),
    "spaces": create_lines(lambda x: f"{x:25.18e}", " "),
    "tabs and spaces": [f" {line} \r" for line in create_lines(repr, " \t")],
    "spaced labels": create_lines(repr, "  ", "r%d"),
    "trailing": [f"{line}," for line in create_lines(repr)],
    "years": ["Country,2019,2020,2021,2022", *create_lines(repr, ",", "r%d")],
    "titles": ["Title", "", "k,a,b,c,d", *create_lines(repr, ",", "r%d"), "", "Source: us"],
}
INSERTED_LINES = [
    *("", "# note", "1,2", "1,2,3,4,5,6", "x,x,x,x", ",,,", "1,,NA,4", "1,2,3,inf", "1,2,3,4e"),
    *("r,1,nan,,4", "'=r,1,2,3,4", " r ,1,2,3,4", "1,2,3,.", "1,2,-,4", "1 2 3", "1,2,3,1_0"),
    *("% urban,1,2,3,4", "#2020,1,2,3,4", "Country,2019,2020,2021,2022", '"r\nr",1,2,3,4'),
    *("1,2,3\n4,5,6,7,8", "New York 1 2 3 4", "1.5;2;3;4", "1,5;;3;4", "1.234;2;3;4"),
]


def read_or_get_error(path):
    try:
        table = delimited.read_table(path, ReadOptions())
    except FileError as error:
        return str(error)
    return table.values.tobytes(), table.texts, table.names, table.notes, table.gap


@pytest.mark.parametrize("case", LARGE_FILES)
def test_blocks_give_the_same_result_as_a_single_pass(tmp_path, monkeypatch, case):
    path, lines = tmp_path / "t.csv", LARGE_FILES[case]
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1 << 12)
    for inserted in [[], *([line] for line in INSERTED_LINES)]:
        path.write_bytes("\n".join([*lines[:190], *inserted, *lines[190:]]).encode())
        actual = read_or_get_error(path)
        with monkeypatch.context() as patch:
            patch.setattr(delimited, "_HEAD_BYTES", 1 << 30)
            assert actual == read_or_get_error(path), inserted


def test_a_large_file_rounds_as_python_does(read):
    rng = np.random.default_rng(2)
    doubles = rng.integers(0, 0x7FF << 52, 20_000).view(float).tolist()
    cells = [template % x for x in doubles for template in ("%r", "%.18e")]
    cells += [f"{(1 << 53) + n}.{tail}" for n in range(1000) for tail in ("", "0", "001", "999")]
    cells += ["-0.0", "0.000000000000000000000123", "9999999999999999999", "1" * 20] * 100
    expected = np.array([float(cell) for cell in cells])
    for label in ("", "a,"):
        matrix = read("\n".join(f"{label}{cell},1" for cell in cells))
        assert matrix.values[:, 0].tobytes() == expected.tobytes()


@pytest.mark.parametrize(("cell", "columns"), [("3", ["x", "y"]), ("checked", ["x"])])
def test_a_column_that_is_empty_in_the_sample_is_classified_from_all_rows(read, cell, columns):
    matrix = read("x,y\n" + "1.25,\n" * 8000 + f"2,{cell}\n" + "1.25,\n" * 8111, allow_missing=True)
    assert (matrix.columns, matrix.values[8000].tolist()) == (columns, [2, 3][: len(columns)])


def test_a_decimal_comma_that_is_not_in_the_sample_is_found(read):
    matrix = read("1;2\n" * 8000 + "1.234;0,5\n" + "1;2\n" * 8111)
    assert matrix.values[8000].tolist() == [1234, 0.5]


def test_a_large_table_equals_pandas(read):
    text = "\n".join(["k,a,b,c,d", *create_lines(repr, ",", "r%d", 20_000)])
    expected, matrix = pd.read_csv(io.StringIO(text), index_col=0), read(text)
    np.testing.assert_allclose(matrix.values, expected, rtol=1e-12)
    assert matrix.rows == list(expected.index)
    np.testing.assert_array_equal(read(text, "utf-16").values, matrix.values)


def test_written_numbers_are_exact_and_have_the_fewest_digits(tmp_path):
    rng = np.random.default_rng(3)
    tens = np.array([float(f"1e{q}") for q in range(-199, 200)])
    edges = [tens, np.nextafter(tens, 0), np.nextafter(tens, np.inf), 2.0 ** np.arange(-600, 600)]
    random = rng.normal(size=40_000) * 10.0 ** rng.integers(-25, 25, 40_000)
    values = np.concatenate([*edges, random, rng.normal(size=5000).round(3), [0.0, -0.0]])
    (path,) = formats.write_arrays(tmp_path / "t.csv", {"t": values})
    cells = path.read_text().split()
    assert np.array(list(map(float, cells))).tobytes() == values.tobytes()
    assert list(map(Decimal, cells)) == [Decimal(repr(value)) for value in values.tolist()]


def test_a_written_first_row_of_integers_stays_data(tmp_path):
    values = np.vstack([[0, 1, 2], np.random.default_rng(0).random((9, 3))])
    (path,) = formats.write_arrays(tmp_path / "t.csv", {"t": values})
    np.testing.assert_array_equal(formats.read_matrix(path).values, values)


def test_a_written_frame_keeps_the_order_of_its_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2, 3], "k": ["a", "b,c", "d"], "y": [4, 5, 6.5], "z": 0.5})
    formats.write_frame(tmp_path / "t.csv", frame)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "t.csv"), frame)
