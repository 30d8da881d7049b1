"""``PCA(missing="impute")``."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.multivariate import pca as statsmodels_pca

from steadysvd import PCA
from steadysvd.estimators import imputation
from tests.estimators.inputs import create_correlated_table, draw_normal, rng


def create_low_rank_table(m, n, strengths, dtype=float):
    rank = len(strengths)
    return (draw_normal((m, rank), 1, dtype) * strengths) @ draw_normal((rank, n), 2, dtype) + 5


def remove_cells(x, fraction=0.15):
    return np.where(rng(3).random(x.shape) < fraction, np.nan, x)


def reconstruct(model, x):
    return model.inverse_transform(model.transform(x))


@pytest.mark.parametrize(
    ("shape", "strengths", "dtype", "options"),
    [
        ((200, 20), [1, 1, 1], float, {"n_components": 3}),
        ((200, 20), [1, 1, 1], float, {"n_components": 6}),
        ((200, 20), [1, 1, 1], float, {}),
        ((200, 20), [1, 1], complex, {"n_components": 2}),
        ((30, 300), [3, 1], float, {"n_components": 2, "scale": True}),
        ((300, 30), [100, 1, 0.01], float, {"n_components": 3, "whiten": True}),
    ],
)
def test_exactly_low_rank_data_are_recovered(shape, strengths, dtype, options):
    x = create_low_rank_table(*shape, strengths, dtype)
    incomplete = remove_cells(x)
    model = PCA(missing="impute", **options).fit(incomplete)
    report = model.imputation_
    assert report.converged
    assert_array_equal([report.rows, report.columns], np.isnan(incomplete).nonzero())
    assert_allclose(report.values, x[report.rows, report.columns], atol=1e-5)
    assert_allclose(reconstruct(model, incomplete), x, atol=1e-5)
    rank = len(strengths)
    assert_allclose(model.components_[:rank], PCA(**options).fit(x).components_[:rank], atol=1e-5)


@pytest.mark.parametrize(("unit", "offset"), [(1e-150, 0), (1e140, 0), (1, 1e9)])
def test_fills_do_not_depend_on_units_or_offset(unit, offset):
    x = create_low_rank_table(100, 12, [2, 1])
    report = PCA(2, missing="impute").fit(remove_cells(x) * unit + offset).imputation_
    assert_allclose((report.values - offset) / unit, x[report.rows, report.columns], atol=1e-5)


@pytest.mark.parametrize("scale", [False, True])
def test_a_huge_column_does_not_spoil_the_fills_of_small_ones(scale):
    units = np.r_[1e9, np.ones(14)]
    x = create_low_rank_table(200, 15, [2, 1])
    report = PCA(2, missing="impute", scale=scale).fit(remove_cells(x) * units).imputation_
    assert_allclose(
        report.values / units[report.columns], x[report.rows, report.columns], atol=1e-3
    )


def test_noisy_data_are_filled_as_well_as_by_statsmodels():
    signal = create_low_rank_table(200, 20, [3, 2, 1])
    incomplete = remove_cells(signal + 0.5 * draw_normal(signal.shape, 4))
    peer = statsmodels_pca.PCA(incomplete, 3, standardize=False, missing="fill-em")
    is_missing = np.isnan(incomplete)
    peer_error = np.linalg.norm((peer.projection - signal)[is_missing])
    for n_components in 3, None:
        report = PCA(n_components, missing="impute").fit(incomplete).imputation_
        assert report.rank == 3
        assert np.linalg.norm(report.values - signal[is_missing]) <= peer_error


def test_too_many_components_leave_the_fills_bounded():
    x = draw_normal((40, 8))
    report = PCA(5, missing="impute").fit(remove_cells(x, 0.3)).imputation_
    assert abs(report.values).max() < 2 * abs(x).max()


def test_new_incomplete_rows_get_their_conditional_expectation():
    x = create_correlated_table(100, 4)
    model, covariance = PCA(missing="impute").fit(x), np.cov(x.T)
    row = np.array([np.nan, 1, 2, 3])
    slopes = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    expected = x[:, 0].mean() + slopes @ (row - x.mean(axis=0))[1:]
    assert_allclose(reconstruct(model, [row]), [[expected, 1, 2, 3]], atol=1e-5)
    assert_allclose(model.transform([[np.nan] * 4]), 0, atol=1e-12)
    assert_array_equal(model.components_, PCA().fit(x).components_)


def test_empty_rows_and_columns_are_left_out_and_reported():
    x = create_correlated_table(30, 4)
    padded = pd.DataFrame(x, columns=list("abcd")).reindex(range(31), columns=list("zabycd"))
    model = PCA(scale=True, missing="impute", positive="c").fit(padded)
    expected = PCA(scale=True, positive=2).fit(x)
    report, observed = model.imputation_, [1, 2, 4, 5]
    assert (report.empty_columns.tolist(), report.empty_rows.tolist()) == ([0, 3], [30])
    assert_allclose(model.components_[:, observed], expected.components_)
    assert_allclose(model.explained_variance_, expected.explained_variance_)
    assert_array_equal(model.components_[:, [0, 3]], 0)
    assert_allclose(reconstruct(model, padded)[:30], padded[:30])
    assert_allclose(model.transform(padded.fillna({"z": 9}))[:30], expected.transform(x))
    assert "left out 1 empty row; left out 2 empty columns" in str(model.summary())


def test_every_storage_and_weights_give_one_answer():
    x = remove_cells(create_low_rank_table(60, 8, [3, 1]) + 0.1 * draw_normal((60, 8)))
    original, weights = x.copy(), rng(0).integers(0, 3, 60)
    model = PCA(2, missing="impute")
    expected = model.fit_transform(x)
    assert_array_equal(x, original)
    assert_allclose(pickle.loads(pickle.dumps(model)).transform(x), expected)
    masked = np.ma.masked_equal(np.nan_to_num(x, nan=-9999), -9999)
    for form in masked, pd.DataFrame(x).convert_dtypes(), sparse.csr_array(x), da.from_array(x, 20):
        assert_allclose(model.fit_transform(form), expected, atol=1e-9)
    repeated = PCA(2, missing="impute").fit(np.repeat(x, weights, axis=0))
    assert_allclose(model.fit(x, sample_weight=weights).components_, repeated.components_)
    assert model.fit_transform(x.astype("f4")).dtype == np.float32


@pytest.mark.parametrize(
    "x",
    [
        [[1], [np.nan], [3]],
        [[1, np.nan], [np.nan, 2]],
        [[1, 5], [1, np.nan], [1, 5]],
        [[1, 2, np.nan], [2, 1, np.nan], [4, 4, 7], [0, 3, np.nan]],
    ],
)
def test_a_cell_that_nothing_predicts_gets_its_columns_mean(x):
    report = PCA(missing="impute").fit(x).imputation_
    assert_allclose(report.values, np.nanmean(x, axis=0)[report.columns])


def test_an_iteration_that_does_not_converge_warns(monkeypatch):
    monkeypatch.setattr(imputation, "_MAX_ITERATIONS", 2)
    with pytest.warns(UserWarning, match="did not converge in 2 iterations"):
        model = PCA(2, missing="impute").fit(remove_cells(create_low_rank_table(50, 8, [2, 1])))
    assert not model.imputation_.converged


def test_errors_name_the_remedy():
    x = create_correlated_table(10, 3)
    gap, empty, infinite = x.copy(), x.copy(), x.copy()
    gap[4, 1], empty[:, 1], infinite[[2, 5], 0] = np.nan, np.nan, [np.nan, np.inf]
    for call, message in [
        (lambda: PCA().fit(gap), 'row 4, column 1 .* missing="impute"'),
        (lambda: PCA().fit(empty), 'column 1 .* every row: drop the column.* missing="impute"'),
        (lambda: PCA(missing="drop").fit(x), "missing must be 'raise' or 'impute'"),
        (lambda: PCA(missing="impute").fit(infinite), "row 5, column 0 of X is infinite"),
        (lambda: PCA(missing="impute").fit(x * np.nan), "every cell of X is missing"),
        (lambda: PCA(3, missing="impute").fit(empty), "without empty columns has 2"),
        (lambda: PCA(positive=1, missing="impute").fit(empty), "positive names a column"),
        (lambda: PCA(missing="impute").partial_fit(gap), "all the rows in one fit"),
        (lambda: PCA(missing="impute").fit(gap).partial_fit(x), "imputed its cells"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_rows_with_fewer_cells_than_the_rank_do_not_prevent_convergence():
    x = create_low_rank_table(400, 6, [1, 1, 1])
    incomplete = remove_cells(x, 0.25)
    model = PCA(3, missing="impute").fit(incomplete)
    is_determined = np.isfinite(incomplete).sum(axis=1) > 3
    assert model.imputation_.converged
    assert (np.isfinite(incomplete).sum(axis=1) < 3).any()
    assert_allclose(reconstruct(model, incomplete)[is_determined], x[is_determined], atol=1e-5)
