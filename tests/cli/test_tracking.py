import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import io

import steadysvd as ss
from steadysvd.cli.app import run
from tests.paths import assert_same, build_analytic_path

T = np.linspace(0, 1, 12)
VALUES = np.column_stack([3 - T, 2 + T])
FRAMES = build_analytic_path(VALUES, 3, 2)[0]
TABLE = pd.DataFrame(
    np.random.default_rng(0).standard_normal((30, 3)),
    pd.date_range("2024-01-01", periods=30, name="day"),
    ["$a$", "_b", "=c"],
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("frames.npy", FRAMES)
    TABLE.to_csv("table.csv")


def axes():
    return Figure().add_subplot()


def test_the_summary_names_the_frame_of_a_crossing(capsys):
    assert run(["track", "frames.npy"]) == 0
    assert "at frame 6 " in capsys.readouterr().out
    assert run(["track", "frames.npy", "--match"]) == 0
    assert "No component turned" in capsys.readouterr().out


def test_json_and_npz_hold_the_factors_and_the_steps(capsys):
    assert run(["track", "frames.npy", "--match", "--json", "-o", "out.npz"]) == 0
    for fields in (json.loads(capsys.readouterr().out), dict(np.load("out.npz"))):
        U, S, Vh = (np.array(fields[name]) for name in ("U", "S", "Vh"))
        assert_same([U * S[:, None] @ Vh, S], [FRAMES, VALUES])
        assert np.min(fields["overlap"]) > 0.99
        assert list(fields["permutation"][-1]) == [1, 0]


def test_a_mat_file_has_its_frames_last_both_ways():
    frames = build_analytic_path(VALUES, 3, 2, is_complex=True)[0]
    io.savemat("frames.mat", {"A": frames.transpose(1, 2, 0)})
    assert run(["track", "frames.mat", "--match", "-o", "out.mat"]) == 0
    saved = io.loadmat("out.mat")
    product = np.einsum("ikt,klt,jlt->tij", saved["U"], saved["S"], saved["V"].conj())
    np.testing.assert_allclose(product, frames, atol=1e-13)
    assert saved["permutation"][:, 0, -1].tolist() == [2, 1]


def test_a_batch_of_several_tracks_is_drawn(tmp_path, capsys):
    np.save("two.npy", [FRAMES, -FRAMES])
    assert run(["track", "two.npy", "--axis", "1", "--component", "2", "--plot", "out.svg"]) == 0
    assert "12 frames in each of 2 tracks" in capsys.readouterr().out
    assert "tracked" in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["table.csv"], "table.csv: track needs a batch"),
        (["frames.npy", "--axis", "2"], "frames.npy: axis is 2"),
        (["frames.npy", "--k", "3"], "k is 3"),
        (["frames.npy", "--component", "3"], "--component is 3"),
        (["frames.npy", "-o", "out.csv"], "cannot hold a batch"),
    ],
)
def test_bad_input_gets_one_line(arguments, words, capsys):
    assert run(["track", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_rolling_pca_is_printed_written_and_drawn(tmp_path, capsys):
    expected = ss.rolling_pca(TABLE, 10, k=2)
    command = ["pca", "table.csv", "--window", "10", "--k", "2"]
    assert run([*command, "-o", "out.csv", "--plot", "out.png"]) == 0
    assert "21 windows of 10 rows, ending from 2024-01-10 to 2024-01-30" in capsys.readouterr().out
    written = pd.read_csv("out.csv", index_col=0)
    np.testing.assert_allclose(written["PC2 _b"], expected.components[:, 1, 1], atol=1e-12)
    assert written.index[0] == "2024-01-10"
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")

    assert run([*command, "--json", "-o", "out.npz"]) == 0
    for fields in (json.loads(capsys.readouterr().out), dict(np.load("out.npz"))):
        np.testing.assert_allclose(fields["components"], expected.components, atol=1e-12)
        assert list(fields["columns"]) == list(TABLE.columns)


def test_frames_are_drawn_raw_and_tracked_with_their_turns():
    ax = ss.plot.tracks(FRAMES, component=1, ax=axes())
    solid, dashed = ax.lines[0].get_ydata(), ax.lines[1].get_ydata()
    np.testing.assert_allclose(solid, ss.track(FRAMES).Vh[:, 1, 0])
    np.testing.assert_allclose(dashed, np.linalg.svd(FRAMES).Vh[:, 1, 0])
    assert ax.lines[-1].get_xdata().tolist() == [6]


@pytest.mark.parametrize(
    "index", [TABLE.index, TABLE.index.to_period(), [f"${i}^$" for i in range(30)]]
)
def test_rolling_loadings_keep_their_labels_as_text(index):
    ax = ss.plot.tracks(ss.rolling_pca(TABLE.set_axis(index), 10), ax=axes())
    ax.figure.savefig("out.svg")
    assert [text.get_text() for text in ax.get_legend().texts][:3] == [r"\$a\$", "_b", "=c"]


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        (ss.svd(np.eye(2)), {}, "one sequence of frames"),
        (FRAMES, {"component": 2}, "component is 2"),
        (FRAMES, {"raw": np.linalg.svd(FRAMES[1:])}, "same frames"),
    ],
)
def test_invalid_sources_raise(source, options, words):
    with pytest.raises(ValueError, match=words):
        ss.plot.tracks(source, ax=axes(), **options)
