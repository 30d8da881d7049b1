import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from steadysvd.cli.app import run
from tests.linalg.test_norms import build_matrix

FILES = {
    "spring.csv": ",x,y\nx,2,1\ny,1,2\n",
    "rotation.csv": "0,-2\n2,0\n",
    "jordan.csv": "1,1\n0,1\n",
    "mass.csv": "4,0\n0,4\n",
    "table.csv": "name,a,b\nu,3,0\nv,0,-4\nw,0,0\n",
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    np.save("batch.npy", [np.diag([3.0, 4.0]), np.eye(2, k=1)])


@pytest.fixture
def run_command(capsys):
    def run_and_capture(command):
        assert run(command.split()) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in command else printed

    return run_and_capture


def test_eig_pairs_rows_with_columns_by_their_labels(run_command):
    Path("k.csv").write_text(",y,x\nx,0,6\ny,6,0\n")
    Path("m.csv").write_text(",y,x\ny,2,0\nx,0,3\n")
    assert run_command("eig k.csv --json")["eigenvalues"] == [6, 6]
    result = run_command("eig k.csv --b m.csv --json")
    np.testing.assert_allclose(result["eigenvalues"], [2, 3])
    np.testing.assert_allclose(result["eigenvectors"], np.diag([3**-0.5, 2**-0.5]), atol=1e-15)
    assert result["rows"] == ["x", "y"]


def test_eig_of_a_symmetric_matrix(run_command):
    result = run_command("eig spring.csv --json -o e.csv --plot e.svg")
    assert (result["hermitian"], result["defective"]) == (True, False)
    np.testing.assert_allclose(result["eigenvalues"], [1, 3])
    vectors = pd.read_csv("e_eigenvectors.csv", index_col=0)
    assert list(vectors.index) == ["x", "y"]
    np.testing.assert_allclose(vectors, np.array([[1, 1], [-1, 1]]) / 2**0.5)


def test_eig_generalised_and_largest(run_command):
    io.savemat("both.mat", {"K": [[2, 1], [1, 2]], "M": 4 * np.eye(2)})
    for source in ("spring.csv --b mass.csv", "both.mat --var K --b-var M"):
        result = run_command(f"eig {source} --k 1 --json")
        np.testing.assert_allclose(result["eigenvalues"], [0.75])
        np.testing.assert_allclose(result["eigenvectors"], [[8**-0.5], [8**-0.5]])


def test_eig_of_general_matrices(run_command):
    np.testing.assert_allclose(
        run_command("eig rotation.csv --json --plot e.png")["eigenvalues"]["imag"], [-2, 2]
    )
    assert "defective" not in run_command("eig rotation.csv")
    assert "The matrix is defective" in run_command("eig jordan.csv")
    assert "1 of the matrices" in run_command("eig batch.npy -o e.mat")


def test_norms(run_command):
    expected = {"rank": 2, "nuclear": 7, "frobenius": 5, "spectral": 4}
    assert run_command("norm table.csv --json").items() >= expected.items()
    assert run_command("norm table.csv").split()[-4:] == ["2", "7", "5", "4"]
    assert run_command("norm table.csv --p 3 --json")["norm"] == pytest.approx(91 ** (1 / 3))
    assert run_command("norm batch.npy --p inf --json")["norm"] == [4, 1]
    run_command("norm batch.npy -o n.csv")
    assert pd.read_csv("n.csv").to_dict("list")["nuclear"] == [7, 1]
    run_command("norm table.csv --normalize -o n.csv")
    assert pd.read_csv("n.csv", index_col=0).loc["u", "a"] == 0.75


def test_norms_of_a_large_sparse_matrix(run_command):
    sparse.save_npz("large.npz", sparse.coo_array(([3, 4], ([0, 9], [1, 5])), (50_000, 50_000)))
    result = run_command("norm large.npz --json")
    assert (result["frobenius"], result["spectral"]) == pytest.approx((5, 4))


@pytest.mark.parametrize(
    ("option", "retained_value"),
    [
        ("--k 1", -4),
        ("--energy 0.6", -4),
        ("--error 0.7", -4),
        ("--shrink 3", -1),
        ("--noise 1", -4),
    ],
)
def test_lowrank(option, retained_value, run_command):
    result = run_command(f"lowrank table.csv {option} --json -o a.csv")
    assert result["rank"] == 1
    assert result["error"] == pytest.approx(np.hypot(3, 4 + retained_value) / 5)
    written = pd.read_csv("a.csv", index_col=0)
    assert (list(written.index), list(written)) == (["u", "v", "w"], ["a", "b"])
    np.testing.assert_allclose(written, [[0, 0], [0, retained_value], [0, 0]])


def test_lowrank_reports_the_rank_it_finds(run_command):
    np.save("noisy.npy", build_matrix(80, 60) + np.random.default_rng(0).normal(0, 0.01, (80, 60)))
    assert "rank 3;" in run_command("lowrank noisy.npy --denoise --plot cut.png")
    np.save("single.npy", build_matrix(20, 10).astype("f"))
    assert run_command("lowrank single.npy --k 8 --json")["rank"] == 3
    assert run_command("lowrank batch.npy --energy 0.99 --json")["rank"] == [2, 1]
    assert "relative error" in run_command("lowrank batch.npy --k 1 --plot cut.svg")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eig table.csv", "table.csv: the matrix must be square, but it holds 3 x 2"),
        ("eig rotation.csv --k 1", "--b and --k do not apply"),
        ("eig spring.csv --b table.csv", "table.csv: the matrix must be square"),
        ("eig spring.csv --b indefinite.csv", "b is not positive definite"),
        ("eig batch.npy -o e.csv", "cannot hold a batch"),
        ("norm table.csv --p -1", "p must be 0, a positive"),
        ("norm table.csv --normalize", "needs -o"),
        ("lowrank table.csv", "exactly one"),
        ("lowrank table.csv --k 1 --denoise", "exactly one"),
        ("lowrank table.csv --k 3", "table.csv: k is 3"),
        ("lowrank table.csv --k 1 -o table.csv", "never overwritten"),
    ],
)
def test_invalid_input_prints_one_error(command, message, capsys):
    Path("indefinite.csv").write_text("1,2\n2,1\n")
    assert run(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
