import json
import os
import re
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import steadysvd as ss
from steadysvd import formats, plot
from steadysvd._utils import progress
from steadysvd.cli import output
from steadysvd.cli.app import run
from steadysvd.cli.listener import TerminalListener

HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"
DRINKS = Path(__file__).parents[2] / "examples" / "drinks.csv"
DRINKS_S = [657.004404, 174.867341, 102.033506, 49.288547, 1.782912]
DRINKS_V1 = [0.008157, 0.068103, 0.320969, 0.319797, 0.888822]


@pytest.fixture
def run_svd(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_and_capture(*arguments, status=0):
        assert run(["svd", *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        if status:
            assert (out, err.count("\n")) == ("", 1)
        return err if status else out

    return run_and_capture


def test_json_holds_the_factors(run_svd):
    fields = json.loads(run_svd(DRINKS, "--json"))
    np.testing.assert_allclose(fields["S"], DRINKS_S, atol=1e-6)
    np.testing.assert_allclose(fields["Vh"][0], DRINKS_V1, atol=1e-6)
    product = np.multiply(fields["U"], fields["S"]) @ fields["Vh"]
    np.testing.assert_allclose(product, np.loadtxt(DRINKS, delimiter=",", skiprows=1))


@pytest.mark.parametrize(
    ("option", "shape"),
    [("--k=2", (10, 2)), ("--energy=0.98", (10, 3)), ("--full-matrices", (10, 10))],
)
def test_options_set_the_shape_of_u(run_svd, option, shape):
    assert np.shape(json.loads(run_svd(DRINKS, option, "--json"))["U"]) == shape


def test_summary_lists_kinds_and_escapes_labels(run_svd):
    Path("t.csv").write_text("k,x,y,z\na\x1b[2J,1,0,0\nb,0,1,0\nc,0,0,0")
    summary = run_svd("t.csv")
    assert summary.startswith("t.csv: 3 x 3 float64; header from line 1; row labels from k\n")
    assert (summary.count("cluster"), summary.count("null")) == (2, 1)
    assert "a\\x1b[2J" in summary


@pytest.mark.parametrize("shape", [(6, 3, 2), (0, 3, 2), (0, 3), (1, 1), (5, 2), (2, 5)])
def test_any_shape_has_a_summary_and_a_plot(run_svd, shape):
    np.save("a.npy", np.random.default_rng(0).normal(size=shape))
    assert " x ".join(map(str, shape)) in run_svd("a.npy")
    if all(shape):
        run_svd("a.npy", "--plot", "a.svg")
        assert "<svg" in Path("a.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.csv", "none.csv: No such file"),
        (". ", "directory"),
        ("a.npy --k 2.5", "an integer"),
        ("a.npy --k 3", "only 2 components"),
        ("a.npy --energy nan", "must be a number"),
        ("a.npy -o f.doc", "must end in"),
        ("a.npy -o none/f.npz", "no directory"),
        ("a.npy --plot f.npz", "must end in"),
        ("a_U.npy -o a.npy", "never overwritten"),
        ("a_U.npy -o f.csv", "cannot hold a batch"),
        ("a_U.npy", "a_U.npy: .*inf"),
        ("a_U.npy --scheduler unused", "one dense matrix"),
    ],
)
def test_invalid_input_prints_one_error(run_svd, arguments, message):
    np.save("a.npy", np.eye(2))
    np.save("a_U.npy", np.full((2, 2, 2), np.inf))
    assert re.search(message, run_svd(*arguments.split(), status=2))
    assert sorted(os.listdir()) == ["a.npy", "a_U.npy"]


@pytest.fixture
def mapped_matrix(tmp_path, monkeypatch):
    """Save a matrix to big.npy, and lower the threshold so that the file is memory-mapped."""
    monkeypatch.setattr(formats.numpy_files, "MAPPED_BYTES", 0)
    a = np.random.default_rng(0).normal(size=(400_000, 12)) * np.arange(1, 13) + 1
    np.save(tmp_path / "big.npy", a)
    return a


@pytest.mark.parametrize("options", ["-o f.npy", "-o f.npz", "--energy 0.5 -o f.npy", ""])
def test_u_of_a_mapped_file_is_never_in_memory(run_svd, mapped_matrix, options):
    expected = ss.svd(mapped_matrix, engine="lapack", energy=0.5 if "energy" in options else None)
    run_svd("big.npy", "--k", 1)  # loads the kernels
    tracemalloc.start()
    run_svd("big.npy", *options.split())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped_matrix.nbytes * 0.9
    assert not [name for name in os.listdir() if name.startswith(".")]
    if options:
        saved = (
            np.load("f.npz")
            if "npz" in options
            else {n: np.load(f"f_{n}.npy") for n in expected._fields}
        )
        for name, factor in expected._asdict().items():
            np.testing.assert_allclose(saved[name], factor, 1e-12, 1e-11)


def test_a_dask_scheduler_gives_the_same_factors(run_svd, mapped_matrix):
    from dask.distributed import LocalCluster

    with LocalCluster(
        1, host="127.0.0.1", protocol="tcp", processes=False, dashboard_address=None
    ) as cluster:
        run_svd("big.npy", "--k", 2, "--scheduler", cluster.scheduler_address, "-o", "f.npy")
        assert cluster.scheduler.n_tasks > 0
        fields = json.loads(run_svd(DRINKS, "--scheduler", cluster.scheduler_address, "--json"))
    np.testing.assert_allclose(
        np.load("f_U.npy"), ss.svd(mapped_matrix, engine="lapack").U[:, :2], 0, 1e-12
    )
    np.testing.assert_allclose(fields["Vh"][0], DRINKS_V1, atol=1e-6)


def test_an_unreachable_scheduler_times_out(run_svd, monkeypatch):
    monkeypatch.setattr("steadysvd.cli.cluster._TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"
        assert "cannot connect" in run_svd(DRINKS, "--scheduler", address, status=2)


def test_a_small_table_imports_no_large_package():
    code = (
        f"import sys; from steadysvd.cli.app import run; run(['svd', {str(DRINKS)!r}]);"
        "sys.exit(', '.join({'pandas', 'matplotlib', 'dask', 'sklearn'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_help_describes_each_command(capsys):
    assert run(["--help"]) == 0
    assert "Decompose a matrix" in capsys.readouterr().out


@pytest.fixture
def set_terminal(monkeypatch):
    """Disable throttling, and return a function that sets whether stderr is a terminal."""
    monkeypatch.setattr("steadysvd.cli.listener._INITIAL_DELAY_SECONDS", 0)
    monkeypatch.setattr("steadysvd.cli.listener._REFRESH_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    return lambda is_terminal: monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)


def test_progress_is_silent_without_a_terminal(capsys, set_terminal):
    set_terminal(False)
    with TerminalListener() as listener:
        listener.show_progress("work", 1, 4)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("total_count", "expected"), [(4000, "25%"), (None, "1,000")])
def test_progress_is_erased_before_output(capsys, set_terminal, total_count, expected):
    set_terminal(True)
    with TerminalListener() as listener, progress.report_to(listener):
        progress.report_progress("[bold]work", 1000, total_count)
        display = capsys.readouterr().err
        assert "[bold]work" in display
        assert expected in display
        assert display.rfind(SHOW_CURSOR) > display.rfind(HIDE_CURSOR)
        output.print_lines("result")
        out, err = capsys.readouterr()
        assert out == "result\n"
        assert err.endswith(ERASE_LINE)
    assert capsys.readouterr().err == ""


def get_lines_by_label(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def test_directions_draws_raw_and_canonical_vectors():
    a = np.outer([1, 2, 5], [0.6, 0.8])
    u, s, vh = ss.svd(a)
    for data, raw in ((a, (-u, s, -vh)), (a.T, (-vh.T, s, -u.T))):
        lines = get_lines_by_label(plot.directions(data, raw=raw, ax=Figure().add_subplot()))
        np.testing.assert_allclose(lines["steadysvd"][1], [3, 4])
        np.testing.assert_allclose(lines["raw solver"][1], [-3, -4])
    with pytest.raises(ValueError, match="two columns"):
        plot.directions(np.eye(3))


def test_spectrum_draws_values_results_and_batches():
    a = np.diag([1e4, 10, 1])
    for source in ([1e4, 10, 1], ss.svd(a), ss.svd([a / 2, a, 3 * a])):
        ax = plot.spectrum(source, ax=Figure().add_subplot())
        np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 1e4], [2, 10], [3, 1]])
        assert ax.get_yscale() == "log"
