import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse
from scipy.linalg import hadamard

from steadysvd.cli.app import run

REGIONS = Path(__file__).parents[2] / "examples" / "regions.csv"


@pytest.fixture
def run_command(capsys):
    def run_command(*arguments, status=0):
        assert run([str(argument) for argument in arguments]) == status
        out, err = capsys.readouterr()
        if status:
            assert not out
            assert err.count("\n") == 1
            return err
        return json.loads(out) if "--json" in arguments else out

    return run_command


@pytest.fixture
def table(tmp_path):
    """Columns a, b and c are uncorrelated, and d correlates 0.6 with b."""
    h = hadamard(16)
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-01", periods=16),
            "a": 100 + 9 * h[:, 1],
            "kind": ["low", "high"] * 8,
            "b": 4 * h[:, 2],
            "c, net": h[:, 3],
            "d": 3 * h[:, 2] + 4 * h[:, 4],
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def test_pca_prints_r_results(run_command, shared_data):
    text = run_command(
        "pca", shared_data / "tables/usarrests.csv", "--scale", "--positive", "Murder"
    )
    assert "1.57488" in text
    assert "Murder    0.5359   0.4182   0.3412   0.6492" in text


def test_cca_prints_r_results(run_command, shared_data):
    file = shared_data / "tables/lifecyclesavings.csv"
    text = run_command("cca", file, "--x", "pop15,pop75", "--y", "sr,dpi,ddpi")
    assert all(figure in text for figure in ("0.824797", "0.365276", "13.4977", "0.0371"))


def test_pca_says_what_it_left_out(run_command, table):
    text = run_command("pca", table)
    assert all(words in text for words in ("16 rows, 4 variables", "text: kind", "Sampling doubt"))


@pytest.mark.parametrize(
    "choice",
    [
        ["--columns", 'a, b, "c, net"'],
        ["--columns", "a:b", "--columns", "c, net"],
        ["--columns", "1:3"],
        ["--exclude", "D"],
    ],
)
def test_pca_json(run_command, table, choice):
    result = run_command("pca", table, *choice, "--json")
    assert result["columns"] == ["a", "b", "c, net"]
    assert result["rows"][0] == "2024-01-01"
    assert_allclose(result["explained_variance"], np.array([81, 16, 1]) * 16 / 15)
    assert_allclose(result["components"], np.eye(3), atol=1e-14)
    assert_allclose(result["scores"], hadamard(16)[:, 1:4] * [9, 4, 1])


def test_pca_options(run_command, table):
    result = run_command("pca", table, "--columns", "b,d", "--scale", "--positive", "d", "--json")
    assert_allclose(result["explained_variance"], [1.6, 0.4])
    assert_allclose(result["components"], np.array([[1, 1], [-1, 1]]) / np.sqrt(2))
    scores = run_command("pca", table, "--energy", 0.9, "--whiten", "--json")["scores"]
    assert_allclose(np.cov(np.transpose(scores)), np.eye(2), atol=1e-14)


def test_pca_window(run_command, table):
    result = run_command("pca", table, "--window", 8, "--columns", "a,b", "--k", 1, "--json")
    assert_allclose(result["components"], [[[1, 0]]] * 9, atol=1e-14)


def test_pca_keeps_a_sparse_file_sparse(run_command, tmp_path):
    n = 100_000
    io.mmwrite(tmp_path / "s.mtx", sparse.coo_array(([30.0, 10], ([0, 1], [4, 7])), shape=(n, n)))
    text = run_command("pca", tmp_path / "s.mtx", "--k", 1, "--drop-missing")
    _, deviation, fraction, _ = text.splitlines()[3].split()
    assert (float(deviation), float(fraction)) == pytest.approx((30 / np.sqrt(n), 0.9), rel=1e-4)


def test_cca_json(run_command, table):
    result = run_command("cca", table, "--y", "d", "--json")
    assert result["x_columns"] == ["a", "b", "c, net"]
    assert_allclose(result["correlations"], [0.6])
    assert_allclose(result["x_loadings"], [[0], [1], [0]], atol=1e-14)
    assert result["significance"]["df1"] == [3]
    assert "no test applies" in run_command("cca", table, "--y", "d", "--ridge", 0.5)


def test_files_and_plots(run_command, table, tmp_path):
    run_command("pca", table, "-o", tmp_path / "p.csv", "--plot", tmp_path / "p.svg")
    scores = pd.read_csv(tmp_path / "p_scores.csv", index_col=0)
    assert scores.loc["2024-01-02", "PC1"] == pytest.approx(-9)
    assert pd.read_csv(tmp_path / "p_loadings.csv", index_col=0).loc["a", "PC1"] == pytest.approx(1)
    run_command("pca", table, "--k", 1, "--plot", tmp_path / "one.svg")
    run_command("cca", table, "--y", "d", "-o", tmp_path / "c.npz", "--plot", tmp_path / "c.svg")
    with np.load(tmp_path / "c.npz") as saved:
        assert np.corrcoef(saved["scores"].T)[0, 1] == pytest.approx(0.6)
    assert all("c, net" in (tmp_path / f"{name}.svg").read_text() for name in ("p", "one", "c"))


def test_missing_cells_matter_only_in_the_columns_used(run_command, tmp_path):
    file = tmp_path / "gaps.csv"
    file.write_text("a,b,c\n1,5,2\n2,NA,1\n4,3,9\n7,1,4\n")
    assert "row 2, column 'b' of" in run_command("pca", file, status=2)
    assert "--drop-missing" in run_command("cca", file, "--x", "a", "--y", "b", status=2)
    assert run_command("pca", file, "--columns", "a,c", "--json")["mean"] == [3.5, 4]
    dropped = run_command("pca", file, "--drop-missing", "--json")
    assert (dropped["rows"], dropped["mean"]) == (["1", "3", "4"], pytest.approx([4, 3, 5]))


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ("a,b\n1,2\n2,x\n3,5\n4,1\n", ["pca"], "line 3"),
        ("a,b\n1,2\n", ["pca"], "at least 2 rows"),
        ("a,b\n1,NA\nNA,2\n", ["pca", "--drop-missing"], "at least 2 rows"),
        ("a,a,b\n1,2,3\n2,1,7\n", ["pca", "--columns", "a"], "several columns"),
        ("a,b,c\n1,2,3\n2,1,7\n5,5,1\n", ["cca", "--x", "a"], "ridge"),
        ("1+2j,3\n4,5j\n", ["pca"], "not a real table"),
    ],
)
def test_bad_tables(run_command, tmp_path, content, arguments, message):
    (tmp_path / "bad.csv").write_text(content)
    assert message in run_command(arguments[0], tmp_path / "bad.csv", *arguments[1:], status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("pca --columns aa", "did you mean 'a'"),
        ("pca --columns kind", "left out as text"),
        ("pca --columns day", "row labels from day"),
        ("pca --columns a,a", "twice"),
        ("pca --columns d:a", "comes before"),
        ("pca --columns ,", "names no column"),
        ("pca --columns 9", "no column '9'"),
        ("pca --exclude a:d", "leaves no column"),
        ("pca --columns a,b --positive d", "not among the columns used"),
        ("pca --k 5", "5 components"),
        ("pca --k 2 --energy 0.5", "not both"),
        ("pca --energy 90", "--energy must be"),
        ("pca --expanding", "needs --window"),
        ("pca --window 5 --whiten", "cannot be combined"),
        ("cca", "--x a,b --y c,d"),
        ("cca --x a,b --y b,d", "'b' is in both"),
        ("cca --x a:d", "left for --y"),
        ("cca --x a --k 2", "only 1"),
    ],
)
def test_bad_options(run_command, table, arguments, message):
    command, *options = arguments.split()
    assert message in run_command(command, table, *options, status=2)


def test_commands_do_not_load_scikit_learn():
    code = (
        "import sys; from steadysvd.cli.app import run; file = sys.argv[1];"
        "status = run(['pca', file]) + run(['cca', file, '--x', 'gdp']);"
        "sys.exit(status or 'sklearn' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code, REGIONS], capture_output=True).returncode == 0
    )


def test_a_leading_year_names_the_rows_unless_it_is_selected(run_command, tmp_path):
    path, body = tmp_path / "t.csv", ",a,b\n2001,1,5\n2002,4,3\n2003,2,9\n2004,7,1\n"
    path.write_text("Year" + body)
    result = run_command("pca", path, "--json")
    assert (result["columns"], result["rows"]) == (["a", "b"], ["2001", "2002", "2003", "2004"])
    assert "row labels from Year" in run_command("pca", path, "--window", 3)
    assert run_command("cca", path, "--x", "A", "--json")["y_columns"] == ["b"]
    for options in (["--columns", "year:b"], ["--no-labels"]):
        assert run_command("pca", path, *options, "--json")["columns"] == ["Year", "a", "b"]
    path.write_text("dose" + body)
    assert "dose counts as a variable" in run_command("pca", path)


def test_pca_imputes_missing_cells_and_reports_them(run_command, tmp_path):
    path, x = tmp_path / "t.npy", np.outer([3, 1, 4, 2, 9], [1, np.nan, 2, 3])
    x[2, 2] = np.nan
    np.save(path, x)
    assert "--missing impute" in run_command("pca", path, "--exclude", 2, status=2)
    text = run_command("pca", path, "--missing", "impute", "--k", 1)
    assert "filled 1 missing cell from a model of rank 1; left out 1 empty column: " in text
    result = run_command("pca", path, "--missing", "impute", "--json")
    assert result["columns"] == ["1", "3", "4"]
    assert (result["imputation"]["rows"], result["imputation"]["columns"]) == ([2], [2])
    assert_allclose(result["imputation"]["values"], [8], atol=1e-5)
    for option in ["--drop-missing"], ["--window", 3]:
        assert "cannot be combined" in run_command(
            "pca", path, "--missing", "impute", *option, status=2
        )


def test_pca_weights_and_rotation(run_command, table, tmp_path):
    path = tmp_path / "weighted.csv"
    path.write_text("a,n,b\n0,2,0\n9,1,12\n5,0,-7\n")
    result = run_command("pca", path, "--weights", "n", "--json")
    assert_allclose(result["explained_variance"], [75, 0])
    assert "--weights must be between" in run_command("pca", path, "--weights", "b", status=2)
    rotated = run_command("pca", table, "--rotation", "varimax", "--json")
    assert_allclose(rotated["components"], np.eye(4)[[0, 3, 1, 2]], atol=1e-12)
