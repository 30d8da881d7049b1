"""PCA under the convention: smooth data, columns of very different sizes, and round-off."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import hadamard
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import steadysvd as ss
from steadysvd import PCA
from tests.estimators.inputs import (
    create_correlated_table,
    create_table_with_values,
    draw_normal,
    fit_every_storage,
    orient_rows,
    rng,
)


@pytest.mark.parametrize(
    ("m", "n", "basis"),
    [(900, 800, "cosines"), (60, 300, "cosines"), (2000, 90, "cosines"), (250, 200, "powers")],
)
def test_mixtures_of_smooth_curves_are_reconstructed(m, n, basis):
    t, orders = np.linspace(0, 1, n), np.arange(6)[:, None]
    x = draw_normal((m, 6)) @ (np.cos(np.pi * orders * t) if basis == "cosines" else t**orders)
    first, *others = [PCA().fit(x)] if n > 500 else fit_every_storage(x)
    assert_allclose(first.components_ @ first.components_.T, np.eye(min(m, n)), atol=1e-12)
    assert_allclose(first.inverse_transform(first.transform(x)), x, atol=1e-11)
    for model in first, *others:
        assert np.count_nonzero(model.explained_variance_) == 6
        is_stable = ~(model.diagnostics_.fragile | first.diagnostics_.fragile)
        assert is_stable[:6].all()
        assert_allclose(model.components_[is_stable], first.components_[is_stable], atol=1e-8)


def create_dominated_table(m, n, size):
    """Return a column of this size, two correlated ones of size 1, and smaller ones."""
    x = draw_normal((m, n)) * 0.05
    x[:, 1:3] = draw_normal((m, 2), 1) @ [[3, 2.7], [0, 1]]
    x[:, 0] = size * (1 + rng(2).random(m))
    return x


def compute_trailing_components(x):
    """With one column far larger, the others' components are those of their residuals on it."""
    centred = x - x.mean(axis=0)
    unit = centred[:, :1] / np.linalg.norm(centred[:, 0])
    _, values, axes = np.linalg.svd(centred[:, 1:] - unit @ (unit.T @ centred[:, 1:]), False)
    return values**2 / (len(x) - 1), orient_rows(axes)


@pytest.mark.parametrize(
    ("m", "n", "k", "size"),
    [
        (200, 3, None, 1e13),
        (200, 3, None, 1e18),
        (5000, 8, 3, 1e13),
        (500, 400, 3, 1e13),
        (40, 900, 3, 1e18),
    ],
)
def test_small_columns_beside_a_huge_one_keep_their_components(m, n, k, size):
    x = create_dominated_table(m, n, size)
    variances, axes = compute_trailing_components(x)
    for model in fit_every_storage(x, k, whiten=True):
        assert_allclose(model.explained_variance_[1:], variances[:2], rtol=1e-9)
        assert_allclose(model.components_[1:, 1:], axes[:2], atol=1e-8)
        assert_allclose(np.cov(model.transform(x).T), np.eye(3), atol=1e-7)
        assert model.summary().importance["rounding_doubt"].tolist() == ["", "", ""]
        expected_noise = variances[2:].sum() / max(min(m, n) - 3, 1)
        assert model.noise_variance_ == pytest.approx(expected_noise, rel=1e-6)


def test_every_option_sees_components_beside_a_huge_column():
    x = create_dominated_table(300, 7, 1e13)
    with mpmath.workdps(50):
        centred = (
            mpmath.matrix(x) - mpmath.ones(300, 1) * (mpmath.ones(1, 300) * mpmath.matrix(x)) / 300
        )
        covariance = centred.T * centred / 299
        values = np.sort(np.array(mpmath.eigsy(covariance, eigvals_only=True), float).ravel())[::-1]
        log_determinant = float(mpmath.log(mpmath.det(2 * mpmath.pi * covariance)))
    assert_allclose(PCA().fit(x).explained_variance_, values, rtol=1e-11)
    assert PCA().fit(x).score(x) == pytest.approx(-(log_determinant + 7 * 299 / 300) / 2)
    assert PCA("mle").fit(x).n_components_ == 3
    for column in 1, 2:
        assert (PCA(3, positive=column).fit(x).components_[1:, column] > 0).all()
    assert_allclose(ss.rolling_pca(x, 300).explained_variance[0], values, rtol=1e-10)
    streamed = ss.StreamingSVD().update(x[:100] - x.mean(0)).update(x[100:] - x.mean(0)).result()
    assert_allclose(streamed.S**2 / 299, values, rtol=1e-10)


@pytest.mark.parametrize(
    ("m", "n", "k", "offset"),
    [(60, 30, None, 0), (3000, 12, None, 1000), (300, 200, 6, 0), (300, 200, 6, 1000)],
)
def test_single_precision_round_off_is_not_rank(m, n, k, offset):
    left, right = (draw_normal(shape, n).astype("f4") for shape in ((m, 4), (4, n)))
    forward, backward = (
        sum(np.outer(left[:, i], right[i]) for i in order) + np.float32(offset)
        for order in (range(4), range(3, -1, -1))
    )
    expected = PCA(k).fit(backward)
    for model in fit_every_storage(forward, k, whiten=True):
        assert model.diagnostics_.kind.tolist()[3:] == ["data"] + ["null"] * ((k or n) - 4)
        assert not model.explained_variance_[4:].any()
        assert not model.transform(forward)[:, 4:].any()
        assert_allclose(model.components_, expected.components_, atol=1e-3 if offset else 1e-5)
    assert PCA("mle").fit(forward).n_components_ == 4
    if not offset:
        assert np.count_nonzero(ss.rolling_pca(forward, m, k=6).singular_values) == 4
        assert np.count_nonzero(ss.StreamingSVD().update(forward).result().S) == 4


def test_round_off_of_large_columns_does_not_hide_a_smaller_real_component():
    a, b, small = (draw_normal((400, 3)) * [1e9, 1e9, 1]).astype("f4").T
    x = np.column_stack([a, b, a + b, small])
    for model in fit_every_storage(x):
        assert_allclose(model.explained_variance_[2:], [1, 0], rtol=0.2)
        assert_allclose(abs(model.components_[2]), [0, 0, 0, 1], atol=0.02)


def test_single_precision_does_not_split_equal_variances():
    x = create_table_with_values(200, 5, [3.0, 2, 2, 2, 1])[0]
    single = PCA().fit(x.astype("f4"))
    assert single.diagnostics_.kind.tolist() == ["data", "cluster", "cluster", "cluster", "data"]
    assert_allclose(single.components_, PCA().fit(x).components_, atol=1e-6)


@pytest.mark.parametrize(("m", "n", "k"), [(30, 5, 4), (3000, 5, 4), (30, 600, 3)])
def test_a_constant_column_has_zero_loadings_when_scaled(m, n, k):
    x = create_correlated_table(m, n)
    expected = PCA(k, scale=True).fit(x)
    padded = np.column_stack([np.full(m, 7.0), x, np.resize([0.1 + 0.2, 0.3], m)])
    for model in fit_every_storage(padded, k, scale=True):
        assert_array_equal(model.components_[:, [0, -1]], 0)
        assert_array_equal(model.scale_[[0, -1]], 1)
        assert_allclose(model.components_[:, 1:-1], expected.components_, atol=1e-9)
        assert_allclose(model.explained_variance_ratio_, expected.explained_variance_ratio_)


def test_a_column_that_is_constant_in_one_window_has_zero_loadings_there():
    x = np.column_stack([hadamard(8)[:, 1], hadamard(8)[:, 1], [5, 5, 5, 5, 1, 2, 4, 8]])
    result = ss.rolling_pca(x, 4, k=1, scale=True)
    assert_allclose(result.components[0, 0], [0.5**0.5, 0.5**0.5, 0], atol=1e-15)
    assert (result.scale[0, 2], result.explained_variance_ratio[0, 0]) == (1, pytest.approx(1))


def test_a_grid_search_survives_columns_that_are_constant_in_a_fold():
    x, y = load_digits(return_X_y=True)
    scores = [
        GridSearchCV(make_pipeline(*steps, NearestCentroid()), {"pca__n_components": [5, 20]}, cv=3)
        .fit(x, y)
        .cv_results_["mean_test_score"]
        for steps in ([PCA(scale=True)], [StandardScaler(), PCA()])
    ]
    assert_allclose(*scores, atol=1e-3)


@pytest.mark.parametrize("outlier_row", [None, 0, 7])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_long_ill_conditioned_table_with_or_without_a_representative_sample(outlier_row, dtype):
    rotation = np.linalg.qr(draw_normal((8, 8), 1, dtype)).Q
    x = draw_normal((20_000, 8), 0, dtype) * np.geomspace(1, 1e-6, 8) @ rotation + 2
    if outlier_row is not None:
        x[outlier_row] += 10 * rotation[-1]
    _, S, Vh = np.linalg.svd(x - x.mean(axis=0), full_matrices=False)
    model = PCA().fit(x)
    assert_allclose(model.mean_, np.ascontiguousarray(x.T).mean(axis=1), rtol=2e-15)
    assert_allclose(model.singular_values_, S, rtol=0, atol=1e-14 * S[0])
    assert (abs(model.components_ - orient_rows(Vh)).max(axis=1) * S).max() < 1e-13 * S[0]
