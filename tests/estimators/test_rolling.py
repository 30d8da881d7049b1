import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.linalg import hadamard

import steadysvd as ss
from steadysvd.estimators import windows
from tests.estimators.inputs import create_correlated_table
from tests.paths import assert_same, compute_overlaps, iter_damaged_copies

RESULT_NAMES = "components", "singular_values", "scores", "overlap", "mean", "scale"
DAYS = pd.date_range("2024-01-01", periods=12, name="day")


def create_dated_frame(index=DAYS):
    return pd.DataFrame(create_correlated_table(len(index), 3), index, ["a", "b", "c"])


def assert_identical(first, second):
    for name in RESULT_NAMES:
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), strict=True)
    assert list(first.index) == list(second.index)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("expanding", [False, True])
@pytest.mark.parametrize(
    ("window", "column_count", "step"),
    [(20, 4, 1), (20, 4, 3), (9, 4, 11), (5, 8, 1), (5, 5, 2), (70, 45, 4)],
)
def test_each_window_is_the_pca_of_its_rows(window, column_count, step, expanding, scale):
    x = create_correlated_table(window + 45, column_count)
    result = ss.rolling_pca(x, window, k=3, step=step, expanding=expanding, scale=scale)
    assert result.index.tolist() == list(range(window - 1, len(x), step))
    for i, last in enumerate(result.index):
        rows = x[0 if expanding else last + 1 - window : last + 1]
        units = rows.std(axis=0, ddof=1) if scale else np.ones(column_count)
        centred = (rows - rows.mean(axis=0)) / units
        _, S, Vh = np.linalg.svd(centred, full_matrices=False)
        axes = Vh[:3] * np.sign(np.vecdot(Vh[:3], result.components[i]))[:, None]
        expected = {
            "components": axes,
            "explained_variance": S[:3] ** 2 / (len(rows) - 1),
            "explained_variance_ratio": S[:3] ** 2 / np.sum(S**2),
            "scores": axes @ centred[-1],
            "mean": rows.mean(axis=0),
            "scale": units,
        }
        assert_same([getattr(result, name)[i] for name in expected], expected.values(), 1e-10)
    np.testing.assert_allclose(result.overlap[1:], compute_overlaps(result.components), atol=1e-14)
    assert result.overlap.min() > 0


@pytest.mark.parametrize("positive", [None, "b", ["c", None]])
def test_the_first_window_has_the_signs_of_pca(positive):
    x = create_dated_frame()
    expected = ss.PCA(positive=positive, scale=True).fit(x[:8]).components_
    result = ss.rolling_pca(x, 8, scale=True, positive=positive)
    np.testing.assert_allclose(result.components[0], expected, atol=1e-12)


def test_loadings_do_not_reverse_as_they_pass_45_degrees():
    angles = np.array([0.78, 0.79])
    turns = np.array([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]])
    frames = hadamard(4)[:, 1:3] * [3.0, 1] @ turns.transpose(2, 0, 1)
    rolling = ss.rolling_pca(np.vstack(frames), 4, step=4).components
    for rows in (rolling, ss.track(frames).Vh):
        np.testing.assert_allclose(compute_overlaps(rows), np.cos(0.01))
        np.testing.assert_allclose(rows[:, 0] * np.sign(rows[0, 0, 0]), turns[0].T)


@pytest.mark.parametrize("expanding", [False, True])
def test_a_huge_mean_costs_nothing(expanding):
    x = np.tile(hadamard(4)[:, 1:], (50, 1)) * [3.0, 2, 1] @ [[1, 1, 0], [1, -1, 0], [0, 0, 1]]
    result = ss.rolling_pca(x + 2.0**50, 40, step=4, expanding=expanding)
    rows = result.index + 1 if expanding else np.full(41, 40)
    np.testing.assert_allclose(result.singular_values**2, np.outer(rows, [18, 8, 1]), rtol=1e-13)


@pytest.mark.parametrize("row", [0, 17, 19, 20, 33])
def test_an_outlier_that_has_left_leaves_no_trace(row):
    x = create_correlated_table(100, 3)
    contaminated = x.copy()
    contaminated[row] = [1e150, -1e140, 1e17]
    clean, result = ss.rolling_pca(x, 20), ss.rolling_pca(contaminated, 20)
    outside = (result.index < row) | (result.index >= row + 20)
    np.testing.assert_array_equal(result.singular_values[outside], clean.singular_values[outside])
    np.testing.assert_array_equal(abs(result.components[outside]), abs(clean.components[outside]))


@pytest.mark.parametrize("unit", [1, 2.0**-900, 2.0**900])
def test_tiny_components_keep_their_digits_in_any_units(unit):
    sizes = np.array([1, 2.0**-10, 2.0**-20, 2.0**-30])
    x = np.tile(hadamard(8)[:, 1:5], (20, 1)) * sizes @ hadamard(4) / 2
    result = ss.rolling_pca(x * unit, 32)
    np.testing.assert_allclose(result.singular_values / unit / sizes, 32**0.5, rtol=1e-6)
    np.testing.assert_allclose(abs(result.components @ hadamard(4) / 2)[50], np.eye(4), atol=1e-6)


def test_match_follows_variances_that_cross_and_otherwise_the_turn_is_reported():
    growth = np.repeat(np.linspace(0.5, 1.6, 10), 4)
    x = np.tile(hadamard(4)[:, 1:3], (10, 1)) * np.column_stack([np.ones(40), growth])
    plain, matched = (ss.rolling_pca(x, 4, step=4, match=match) for match in (False, True))
    assert list(plain.turns()["component"].items()) == [(23, "PC1"), (23, "PC2")]
    np.testing.assert_allclose(matched.components, np.tile(np.eye(2), (10, 1, 1)), atol=1e-14)
    assert matched.permutation[-1].tolist() == [1, 0]


def test_constant_windows_keep_the_loadings():
    x = np.vstack([create_correlated_table(8, 3), np.tile([1e9, 0.1, 7], (9, 1))])
    result = ss.rolling_pca(x, 5)
    assert not result.singular_values[-5:].any()
    assert not result.explained_variance_ratio[-5:].any()
    np.testing.assert_allclose(result.components[-1], result.components[-6], atol=1e-14)


@given(st.data())
def test_rows_in_any_batches_give_the_same_bits_so_none_looks_ahead(data):
    window, column_count, step = (
        data.draw(st.integers(*ends)) for ends in ((2, 9), (1, 6), (1, 11))
    )
    options = {name: data.draw(st.booleans()) for name in ("scale", "expanding", "match")}
    x = create_correlated_table(50, column_count)
    cuts = sorted(data.draw(st.lists(st.integers(window, 50), min_size=1, max_size=4)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "_BLOCK_ENTRIES", data.draw(st.sampled_from([1, 100, 1 << 16])))
        first, *others = np.split(x, cuts)
        result = ss.rolling_pca(first, window, step=step, **options)
        for rows in others:
            result.extend(rows + 1)
            result = result.extend(rows)
        assert_identical(result, ss.rolling_pca(x, window, step=step, workers=1, **options))


@pytest.mark.parametrize("expanding", [False, True])
@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.to_period("D"),
        DAYS - DAYS[0],
        pd.Index(DAYS.date),
        pd.Index(list("abcdefghijkl")),
        pd.Index(np.arange(12) / 3),
        pd.MultiIndex.from_arrays([DAYS, range(12)], names=["day", None]),
    ],
    ids=lambda index: index.inferred_type,
)
def test_labels_survive_saving_and_extending(index, expanding, tmp_path):
    x = create_dated_frame(index)
    ss.rolling_pca(x[:7], 5, expanding=expanding).save(tmp_path / "state")
    result = ss.RollingPCA.load(tmp_path / "state").extend(x[7:])
    assert_identical(result, ss.rolling_pca(x, 5, expanding=expanding))
    expected = pd.DataFrame(result.components[:, 1], index[4:], x.columns)
    pd.testing.assert_frame_equal(result.loadings(1), expected, check_freq=False)


@pytest.mark.parametrize(("window", "column_count"), [(40, 16), (60, 30), (130, 110), (20, 300)])
def test_the_bits_do_not_depend_on_the_batches_with_any_engine(window, column_count):
    x = create_correlated_table(window + 14, column_count)
    result = ss.rolling_pca(x[:window], window, k=2, scale=True).extend(x[window:-1]).extend(x[-1])
    assert_identical(result, ss.rolling_pca(x, window, k=2, scale=True))


def test_one_row_extends_a_result():
    x = create_dated_frame()
    assert_identical(ss.rolling_pca(x[:-1], 5).extend(x.iloc[-1]), ss.rolling_pca(x, 5))
    x = x.to_numpy()
    assert_identical(ss.rolling_pca(x[:-1], 5).extend(list(x[-1])), ss.rolling_pca(x, 5))


def test_other_kinds_of_input():
    x = create_correlated_table(30, 3).round()
    expected = ss.rolling_pca(x, 9)
    for other in (x.astype(int), np.asfortranarray(x), x.tolist(), sparse.coo_array(x)):
        assert_identical(ss.rolling_pca(other, 9), expected)
    single = ss.rolling_pca(x.astype(np.float32), 9)
    np.testing.assert_array_equal(single.components, expected.components.astype("f"), strict=True)
    assert single.explained_variance.dtype == np.float32


def create_frame_with_cell(value):
    x = create_dated_frame().astype(object if isinstance(value, str) else float)
    x.iloc[3, 1] = value
    return x


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (create_frame_with_cell(np.nan), {}, "row 2024-01-04, column 'b' of x is missing"),
        (create_frame_with_cell("n/a"), {}, "row 2024-01-04, column 'b' of x is the text"),
        (create_dated_frame()[::-1], {}, "row 2024-01-11 of x follows row 2024-01-12"),
        (create_dated_frame(DAYS.strftime("%Y-%m-%d"))[::-1], {}, "oldest rows first"),
        (
            create_dated_frame((DAYS + pd.Timedelta(days=5)).strftime("%m/%d/%Y"))[::-1],
            {},
            "oldest rows first",
        ),
        (create_dated_frame()[:4], {}, "a window of 5 needs at least 5 rows"),
        (create_dated_frame(), {"k": 4}, "k is 4"),
        (create_dated_frame(), {"step": 0}, "step must be at least 1"),
        (create_dated_frame(), {"positive": "d"}, "no column 'd'"),
        (np.resize([1.7e308, -1.7e308], (9, 1)), {}, "scale them down"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        ss.rolling_pca(x, 5, **options)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (create_dated_frame()[8:][["a", "b"]], "2 columns, not the 3"),
        (create_dated_frame()[8:][["a", "c", "b"]], "column 1 of rows is 'c'"),
        (create_dated_frame()[6:], "oldest rows first"),
        (create_dated_frame()[8:].to_numpy(), "earlier rows had labels"),
    ],
)
def test_rows_that_do_not_continue_the_table_are_rejected(rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.rolling_pca(create_dated_frame()[:8], 5).extend(rows)


def test_the_first_version_of_the_file_still_opens():
    # Saved after the first three of these rows, with a window of 2 and k=1.
    x = pd.DataFrame([[0, 0], [3, 4], [3, 2], [7, 5]], DAYS[:4], ["a", "b"])
    result = ss.RollingPCA.load(Path(__file__).parents[1] / "stored" / "rolling-pca-1.npz").extend(
        x[3:]
    )
    np.testing.assert_allclose(result.loadings(), [[0.6, 0.8], [0, 1], [0.8, 0.6]], atol=1e-15)
    assert result.index.equals(DAYS[1:4])


@pytest.mark.parametrize("expanding", [False, True])
def test_a_damaged_file_is_rejected_or_works(expanding, tmp_path):
    path, x = tmp_path / "state.npz", create_dated_frame()
    ss.rolling_pca(x[:8], 5, expanding=expanding).save(path)
    errors = []
    for _ in iter_damaged_copies(path, "rolling PCA", 2):
        try:
            loaded = ss.RollingPCA.load(path)
        except ValueError as error:
            errors.append(str(error))
        else:
            assert np.isfinite(loaded.extend(x[8:]).components).all()
    assert len(errors) > 150
    assert all(str(path) in error for error in errors)


def test_it_needs_neither_scikit_learn_nor_pandas():
    code = (
        "import sys, steadysvd.estimators.rolling\n"
        "sys.exit('sklearn' in sys.modules or 'pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_treasury_yield_changes_have_no_sign_jump(shared_data):
    directory = shared_data / "tables"
    changes = pd.read_csv(directory / "treasury_yields.csv", index_col=0, parse_dates=True).diff()[
        1:
    ]
    reference = pd.read_csv(directory / "treasury_sign_jumps.csv")
    reference = reference.query("input == 'daily_changes' and method == 'rotations'")
    assert len(reference) == 3
    for case in reference.itertuples():
        result = ss.rolling_pca(changes, case.window, k=3, step=case.step)
        assert compute_overlaps(result.components).shape == (case.transitions, 3)
        assert compute_overlaps(result.components).min() > 0
        assert result.turned.sum(axis=0).tolist() == [case.pc1, case.pc2, case.pc3]


@pytest.mark.parametrize(("window", "column_count"), [(64, 56), (24, 120)])
def test_a_few_components_of_large_windows_are_those_of_a_full_decomposition(window, column_count):
    x = create_correlated_table(window + 40, column_count)
    x[window + 3, 0] = 1e7  # puts the other components under the Gram matrix's rcond
    x[window + 12 :] = x[-1]
    truncated, full = ss.rolling_pca(x, window, k=2), ss.rolling_pca(x, window)
    varying = slice(window + 10)
    assert_same([truncated.components[varying]], [full.components[varying, :2]], 1e-7)
    assert_same([truncated.components[:4]], [full.components[:4, :2]], 1e-12)
    np.testing.assert_allclose(
        truncated.explained_variance_ratio, full.explained_variance_ratio[:, :2], atol=1e-13
    )
    assert_identical(
        truncated, ss.rolling_pca(x[: window + 2], window, k=2).extend(x[window + 2 :])
    )


def test_a_cut_through_equal_variances_of_a_large_window_follows_the_convention():
    x = np.tile(hadamard(64)[:, 1:57] * np.r_[3, 2, 2, 2, np.ones(52)], (2, 1))
    x = x @ np.linalg.qr(create_correlated_table(56, 56)).Q
    components = ss.rolling_pca(x, 64, k=2, step=16).components
    assert_same(components, [ss.PCA(2).fit(x).components_] * 5, 1e-12)


def test_the_last_date_cannot_be_added_again():
    with pytest.raises(ValueError, match="row 2024-01-08 of rows is already the last row"):
        ss.rolling_pca(create_dated_frame()[:8], 4).extend(create_dated_frame()[7:])
    twice = create_dated_frame(DAYS.repeat(2))
    assert len(ss.rolling_pca(twice[:9], 4).extend(twice[9:]).index) == 21


@pytest.mark.parametrize("expanding", [False, True])
@pytest.mark.parametrize(("window", "column_count"), [(12, 3), (4, 6)])
def test_each_complex_window_is_the_pca_of_its_rows(window, column_count, expanding, tmp_path):
    x = create_correlated_table(40, column_count, dtype=complex)
    result = ss.rolling_pca(x, window, k=2, scale=True, expanding=expanding)
    for i, last in enumerate(result.index):
        rows = x[0 if expanding else last + 1 - window : last + 1]
        centred = (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1)
        _, S, Vh = np.linalg.svd(centred)
        axes = result.components[i]
        np.testing.assert_allclose(result.singular_values[i], S[:2])
        np.testing.assert_allclose(abs(np.vecdot(axes, Vh[:2])), 1)
        np.testing.assert_allclose(result.scores[i], axes.conj() @ centred[-1])
    overlaps = np.vecdot(result.components[:-1], result.components[1:])
    np.testing.assert_allclose(overlaps, result.overlap[1:], atol=1e-13)
    ss.rolling_pca(x[:20], window, k=2, scale=True, expanding=expanding).save(tmp_path / "state")
    assert_identical(ss.RollingPCA.load(tmp_path / "state").extend(x[20:]), result)
    with pytest.raises(TypeError, match="earlier rows were real"):
        ss.rolling_pca(x.real, window).extend(x)


def test_the_second_version_of_the_file_opens():
    # Saved after the rows (0, 0) and (3, 4j), with a window of 2 and k=1.
    stored = ss.RollingPCA.load(Path(__file__).parents[1] / "stored" / "rolling-pca-2.npz")
    loadings = stored.extend([7, 7j]).components[:, 0]
    np.testing.assert_allclose(loadings / np.sign(loadings[0, 0]), [[0.6, 0.8j], [0.8, 0.6j]])
