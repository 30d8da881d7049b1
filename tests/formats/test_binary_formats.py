"""Binary and structured formats, their limits, and files that are damaged."""

import errno
import io
import json
import shutil
import subprocess
import zipfile
from functools import partial

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

from steadysvd import formats
from steadysvd._utils import storage
from steadysvd.formats import Matrix, ReadOptions

A = np.array([[1.5, 2, 0], [0, -4, 5.25]])
FRAME = pd.DataFrame(A, columns=list("xyz")).assign(name=["a", "b"], id=[7, 9])


def read_values(path, **options):
    return formats.read_matrix(path, ReadOptions(**options)).to_dense()


def compute_singular_values(a):
    return np.linalg.svd(a, compute_uv=False)


@pytest.mark.parametrize("suffix", formats.writers.SUFFIXES)
@pytest.mark.parametrize("a", [A, A + 1j / 3, A.astype(np.float32)], ids=["real", "complex", "f4"])
def test_round_trip(tmp_path, suffix, a):
    path = tmp_path / f"a{suffix}"
    if suffix == ".parquet" and a.dtype.kind == "c":
        with pytest.raises(ValueError, match="no complex"):
            formats.write_arrays(path, {"A": a})
        assert not list(tmp_path.iterdir())
    else:
        formats.write_arrays(path, {"A": a})
        np.testing.assert_array_equal(read_values(path), a)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".json"])
def test_batches_keep_their_axes(tmp_path, suffix):
    batch = np.arange(80_000.0).reshape(2, 5000, 4, 2) * 1j
    (path,) = formats.write_arrays(tmp_path / f"a{suffix}", {"A": batch})
    np.testing.assert_array_equal(read_values(path), batch)


def test_a_mat_file_has_matlabs_form(tmp_path):
    a = A + 1j * A[::-1]
    for full in (False, True):
        formats.write_factors(tmp_path / "f.mat", np.linalg.svd(a, full), matrix=Matrix(a))
        saved = scipy_io.loadmat(tmp_path / "f.mat")
        np.testing.assert_allclose(
            saved["U"] @ saved["S"] @ saved["V"].conj().T, saved["A"], 0, 1e-14
        )


def test_variables_are_found_by_name(tmp_path):
    path = tmp_path / "a.mat"
    scipy_io.savemat(path, {"run": {"X": A, "note": "text"}, "Y": sparse.csc_array(2 * A), "n": 3})
    assert formats.Source(path).names == ["run.X", "Y", "n"]
    np.testing.assert_array_equal(read_values(path, var="X"), A)
    np.testing.assert_array_equal(read_values(path, var="Y"), 2 * A)
    with pytest.raises(ValueError, match=r"choose a variable with --var: run\.X, Y$"):
        read_values(path)
    with pytest.raises(ValueError, match=r"no numeric variable 'Z'; it has run\.X"):
        read_values(path, var="Z")


def write_hdf5_mat(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["A"] = A.T
        file["A"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_workbook(path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the survey"])
    sheet = workbook.create_sheet("data")
    for row in [
        ["Title"],
        [],
        [None, "name", "x", "y", "z"],
        [None, "a", *A[0]],
        [None, "b", *A[1]],
    ]:
        sheet.append(row)
    workbook.save(path)


MARKET_HEADER = b"%%MatrixMarket matrix coordinate real general\n2 2 2\n"
OCTAVE_TEXT = "# Created by Octave 10\n# name: A\n# type: matrix\n# rows: 2\n# columns: 3\n"
WRITERS = {
    "a.npy": lambda path: np.save(path, A.astype(">f8")),
    "a.npz": lambda path: np.savez_compressed(path, data=A, scale=2.0),
    "csr.npz": lambda path: sparse.save_npz(path, sparse.csr_array(A), compressed=False),
    "v4.mat": lambda path: scipy_io.savemat(path, {"A": A}, format="4"),
    "v6.mat": lambda path: scipy_io.savemat(path, {"s": {"A": sparse.csc_array(A)}}),
    "v73.mat": write_hdf5_mat,
    "text.mat": lambda path: path.write_text(OCTAVE_TEXT + " 1.5 2 0\n 0 -4 5.25\n"),
    "ascii.mat": lambda path: np.savetxt(path, A),
    "a.mtx": lambda path: scipy_io.mmwrite(path, sparse.coo_array(A)),
    "a.json": lambda path: path.write_text(json.dumps(A.tolist())),
    "a.parquet": lambda path: pd.DataFrame(A, ["a", "b"], list("xyz")).to_parquet(path),
    "records.json": lambda path: FRAME.to_json(path, orient="records"),
    "records.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "split.json": lambda path: FRAME[["x", "y", "z"]].to_json(path, orient="split"),
    "lists.parquet": lambda path: pd.DataFrame({"id": [7, 9], "v": list(A)}).to_parquet(path),
    "a.xlsx": write_workbook,
    "a.csv.gz": lambda path: pd.DataFrame(A, columns=list("xyz")).to_csv(path),
    "a.mtx.gz": lambda path: np.savetxt(
        path, A.T.ravel(), header="%%MatrixMarket matrix array real general\n2 3", comments=""
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_external_files_load_and_corruption_gives_a_one_line_error(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    np.testing.assert_array_equal(read_values(path), A)
    original, rng, errors = path.read_bytes(), np.random.default_rng(0), []
    for trial in range(16):
        damaged = np.frombuffer(original, np.uint8).copy()
        damaged[rng.integers(len(original), size=3)] = rng.integers(256, size=3)
        path.write_bytes(
            damaged.tobytes() if trial % 2 else original[: rng.integers(len(original))]
        )
        try:
            formats.read_matrix(path)
        except ValueError as error:
            errors.append(str(error))
    assert errors
    assert all(name in error and "\n" not in error for error in errors)


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"ascii.mat", "records.jsonl"}))
def test_truncated_file_is_reported_as_cut_short(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut short"):
        formats.read_matrix(path)


def test_matrix_market_accepts_fortran_exponents_and_decimal_commas(tmp_path):
    (tmp_path / "a.mtx").write_bytes(MARKET_HEADER + b"1 1 1.5D+02\r\n2 2 2,25\r\n")
    assert read_values(tmp_path / "a.mtx").tolist() == [[150, 0], [0, 2.25]]


def test_an_invalid_entry_is_found_in_any_block_of_a_matrix_market_file(tmp_path, monkeypatch):
    monkeypatch.setattr(formats.numpy_files, "_BLOCK_BYTES", 16)
    header, lines = b"%%MatrixMarket matrix array real general\n9 1\n", [b"1.25\n"] * 9
    for i in range(9):
        (tmp_path / "a.mtx").write_bytes(
            b"".join([header, *lines[:i], b"1.2.5\n", *lines[i + 1 :]])
        )
        with pytest.raises(ValueError, match=f"line {i + 3} is not an entry"):
            formats.read_matrix(tmp_path / "a.mtx")


def test_json_has_null_for_nonfinite_numbers_and_keeps_their_names_in_text():
    fields = {"a": np.array([np.nan, 1]), "b": [{"z": complex(np.inf, 2)}, "NaN"], "c": {}}
    formats.json_files.write_json(stream := io.StringIO(), fields)
    expected = {"a": [None, 1], "b": [{"z": {"real": None, "imag": 2}}, "NaN"], "c": {}}
    assert json.loads(stream.getvalue()) == expected


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_booleans_are_written_as_numbers(tmp_path, suffix):
    (path,) = formats.write_arrays(tmp_path / f"a{suffix}", {"A": A > 1})
    read = pd.read_csv if suffix == ".csv" else partial(pd.read_excel, engine="openpyxl")
    table = read(path, header=None)
    assert table.to_numpy().astype(str).tolist() == [["1", "1", "0"], ["0", "0", "1"]]


def test_a_fraction_in_an_integer_matrix_is_not_truncated(tmp_path):
    (tmp_path / "a.mtx").write_bytes(MARKET_HEADER.replace(b"real", b"integer") + b"1 1 1.5\n2 2 1")
    assert read_values(tmp_path / "a.mtx").tolist() == [[1.5, 0], [0, 1]]


def test_octave_keywords_may_have_trailing_spaces(tmp_path):
    (tmp_path / "a.txt").write_text(OCTAVE_TEXT.replace("\n", " \r\n") + "1.5 2 0\n0 -4 5.25\n")
    np.testing.assert_array_equal(read_values(tmp_path / "a.txt"), A)


def test_a_scalar_named_a_does_not_replace_the_matrix(tmp_path):
    scipy_io.savemat(tmp_path / "a.mat", {"X": A, "a": 3.0})
    matrix = formats.read_matrix(tmp_path / "a.mat")
    assert (matrix.values.tolist(), matrix.notes) == (A.tolist(), ("variable X (not a)",))


def test_hdf5_cell_array_is_read_in_column_major_order(tmp_path):
    write_hdf5_mat(path := tmp_path / "a.mat")
    with h5py.File(path, "r+") as file:
        references = [file.create_dataset(f"#refs#/{i}", data=i * A.T).ref for i in range(1, 5)]
        file["c"] = np.array(references, h5py.ref_dtype).reshape(2, 2)
        file["c"].attrs["MATLAB_class"] = np.bytes_("cell")
    np.testing.assert_array_equal(read_values(path, var="c{2}"), 2 * A)


def write_sheets(path, first_rows, first_state="visible"):
    workbook = openpyxl.Workbook()
    workbook.active.title, workbook.active.sheet_state = "first", first_state
    for sheet, rows in (
        (workbook.active, first_rows),
        (workbook.create_sheet("second"), A.tolist()),
    ):
        for row in rows:
            sheet.append(row)
    workbook.active = 1
    workbook.save(path)
    return path


def test_an_invalid_cell_does_not_select_another_sheet(tmp_path):
    path = write_sheets(tmp_path / "a.xlsx", [["x", "y"], [1, 2], [3, "4a"], [5, 6]])
    with pytest.raises(ValueError, match="sheet first, line 3, column y: '4a'"):
        formats.read_matrix(path)


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    path = write_sheets(tmp_path / "a.xlsx", [[1, 2], [4, 3]], "hidden")
    matrix = formats.read_matrix(path)
    assert (matrix.values.tolist(), matrix.notes[0]) == (A.tolist(), "sheet second (not first)")
    assert read_values(path, var="first").tolist() == [[1, 2], [4, 3]]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".json"])
def test_key_columns_are_the_same_in_every_format(tmp_path, suffix):
    frame, path = FRAME[["id", "x", "y", "z"]], tmp_path / f"a{suffix}"
    options = {"orient": "records"} if suffix == ".json" else {"index": False}
    getattr(frame, f"to_{suffix[1:]}")(path, **options)
    matrix = formats.read_matrix(path)
    assert (matrix.rows, matrix.columns) == (["7", "9"], ["x", "y", "z"])
    np.testing.assert_array_equal(read_values(path, labels=False), frame)


def test_signature_overrides_the_suffix(tmp_path):
    for name in ("a.npy", "a.npz", "v6.mat", "a.mtx", "a.xlsx", "a.parquet"):
        WRITERS[name](tmp_path / name)
        np.testing.assert_array_equal(read_values((tmp_path / name).rename(tmp_path / "a.dat")), A)


def create_npy_with_shape(shape):
    stream = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue() + bytes(64)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", create_npy_with_shape((10**6, 10**6)), "claims shape"),
        ("a.npy", b"1,2\n3,4\n", "cannot be read as a .npy file"),
        ("a.mtx", b"%%MatrixMarket matrix array real general\n999999 999999\n1\n", "claims"),
        ("a.mtx", b"%%MatrixMarket matrix coordinate real general\n9999999999999 2 0\n", "memory"),
        ("a.mat", OCTAVE_TEXT.replace("2", "9" * 9).encode() + b"1 2 3", "cut short"),
        ("a.json", b"[" * 100_000, "cannot be read as JSON"),
        ("a.json", b"[[1, 2], [3]]", "equal length"),
        ("a.dat", b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not text.*image/png"),
        ("a.dta", b"<stata_dta><header>", "Stata files are not read"),
        ("a.h5", b"\x89HDF\r\n\x1a\n" + bytes(64), "HDF5 or NetCDF files are not read"),
        ("a.feather", b"ARROW1" + bytes(64), "Arrow files are not read"),
        ("a.wav", b"RIFF" + bytes(64), "sound files are not read"),
        ("a.mtx", MARKET_HEADER + b"1 1 1.5x\n2 2 1\n", "line 3 is not an entry"),
        ("a.mtx", MARKET_HEADER + b"1 1 1\n2 2 1 7\n", "line 4 is not an entry"),
        ("a.json", b'{"X": [[1, 2], [3]], "Y": [[1, 2], [3, 4]]}', "--var: X, Y"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_invalid_files_are_rejected(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        formats.read_matrix(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npz", "a.xlsx", "a.csv.gz"])
def test_decompression_bombs_are_rejected(tmp_path, monkeypatch, name):
    monkeypatch.setattr(storage, "BOMB_BYTES", 1 << 20)
    if name.endswith(".gz"):
        np.savetxt(tmp_path / name, np.zeros((20_000, 4)), fmt="%.50f")
    else:
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("part", bytes(1 << 22))
    with pytest.raises(ValueError, match="200 times its size"):
        formats.read_matrix(tmp_path / name)


def test_a_sheet_with_one_distant_cell_is_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["XFD1048576"] = 1, 2
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match=r"limit|far more than its size"):
        formats.read_matrix(tmp_path / "a.xlsx")


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", A=np.array([{}]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="Python objects"):
            formats.read_matrix(tmp_path / name)


def test_sparse_indices_are_checked(tmp_path):
    parts = {"data": [1.0], "indices": [99], "indptr": [0, 1, 1], "shape": [2, 2]}
    np.savez(tmp_path / "a.npz", format=np.array("csr", "S"), **parts)
    with pytest.raises(ValueError, match=r"a\.npz"):
        formats.read_matrix(tmp_path / "a.npz")


def test_a_formula_stays_text_in_a_sheet(tmp_path):
    formats.write_arrays(tmp_path / "a.xlsx", {"A": Matrix(A, ["=1+1", "b"])})
    cell = openpyxl.load_workbook(tmp_path / "a.xlsx")["A"]["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")])
def test_a_failed_write_changes_no_file(tmp_path, monkeypatch, failure):
    def fail_on_last(stream, values):
        stream.write(b"half")
        if values.shape == A.shape:
            raise failure

    (tmp_path / "f_U.npy").write_bytes(b"old")
    monkeypatch.setitem(formats.writers._WRITERS, ".npy", fail_on_last)
    with pytest.raises(type(failure)):
        formats.write_factors(tmp_path / "f.npy", np.linalg.svd(A, False))
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("f_U.npy", b"old")]


def test_archives_check_kind_and_version(tmp_path):
    path = tmp_path / "a.npz"
    storage.save_archive(path, "thing", 2, {"a": A}, size=3)
    arrays, metadata = storage.load_archive(path, "thing", 2)
    assert (arrays["a"].tolist(), metadata) == (A.tolist(), {"size": 3})
    with pytest.raises(ValueError, match="has no 'b'"):
        arrays["b"]
    with pytest.raises(ValueError, match="version 2, newer"):
        storage.load_archive(path, "thing", 1)
    with pytest.raises(ValueError, match="not a steadysvd tracker file"):
        storage.load_archive(path, "tracker", 2)


@pytest.mark.skipif(not shutil.which("octave"), reason="Octave is not installed")
def test_files_saved_by_octave(tmp_path):
    script = (
        "A=[1.5 2 0;0 -4 5.25]; c={1,'text'}; s.t.Z=A*i; P=sparse(A); D=eye(2); F=single(A);"
        "T=cat(3,A,2*A); save a.txt; save -v7 a.mat"
    )
    subprocess.run(["octave", "--norc", "--eval", script], cwd=tmp_path, check=True)
    expected = {"A": A, "Z": A * 1j, "P": A, "D": np.eye(2), "F": A, "T": [A, 2 * A], "c{1}": [[1]]}
    for name in ("a.txt", "a.mat"):
        for var, array in expected.items():
            np.testing.assert_array_equal(read_values(tmp_path / name, var=var), array)


def test_matrix_market_samples(shared_data):
    directory = shared_data / "matrices"
    reference = json.loads((directory / "mtx_reference.json").read_text())
    for path in (directory / "mtx").iterdir():
        expected = reference[path.name]["singular_values"]
        np.testing.assert_allclose(
            compute_singular_values(read_values(path)), expected, 0, 1e-13 * expected[0]
        )


def test_files_saved_by_matlab(shared_data):
    directory = shared_data / "matrices" / "mat"
    for name in ("Maragal_1.mat", "mcca.mat", "ch5-5-b1.mat", "shaw_100.mat"):
        expected = read_values(directory / name, var="svals").ravel()
        np.testing.assert_allclose(
            compute_singular_values(read_values(directory / name)), expected, 0, 1e-13 * expected[0]
        )
    for path in directory.glob("testmatrix*"):
        assert read_values(path).tolist() == [[1, 2, 3, 4, 5], [2, 0, 0, 0, 0], [3, 0, 0, 0, 0]]
    for path in directory.glob("v*_array.mat"):
        assert read_values(path, var="a2x2").tolist() == [[1, 3], [4, 2]]
    for kind in ("array", "complex", "sparse"):
        old, new = (formats.Source(directory / f"{v}_{kind}.mat") for v in ("v7", "v73"))
        assert sorted(old.names) == sorted(new.names)
        for name in old.names:
            np.testing.assert_array_equal(old.matrix(name).to_dense(), new.matrix(name).to_dense())
