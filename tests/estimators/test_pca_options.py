"""Row weights, complex data, varimax rotation, and attributes that the user has changed."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.linalg import block_diag, hadamard
from statsmodels.multivariate.factor_rotation import rotate_factors

from steadysvd import PCA
from tests.estimators.inputs import (
    create_correlated_table,
    create_table_with_values,
    draw_normal,
    fit_every_storage,
    orient_rows,
    rng,
    to_sparse_chunks,
)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k", "dtype"),
    [(12, 20, None, float), (3000, 6, None, complex), (3000, 6, 0.9, float), (50, 900, 3, float)],
)
def test_weights_equal_repeated_rows(m, n, k, dtype, scale):
    x, weights = create_correlated_table(m, n, dtype=dtype), rng(0).integers(0, 4, m)
    x[:, 1] += 1e6
    x[:, 2] = x[:, 0] + 1e-4 * x[:, 2]
    expected = PCA(k, scale=scale).fit(np.repeat(x, weights, axis=0))
    forms = x, sparse.csr_array(x), da.from_array(x, (m // 2, n)), to_sparse_chunks(x, (m // 2, n))
    models = [PCA(k, scale=scale).fit(form, sample_weight=weights) for form in forms]
    streamed = (
        PCA(k, scale=scale).fit(x[:9], None, weights[:9])
        if k is None
        else PCA(k, scale=scale).partial_fit(x[:9], None, weights[:9])
    )
    for model in *models, streamed.partial_fit(x[9:], None, weights[9:]):
        assert_allclose(model.mean_, expected.mean_, rtol=1e-12)
        assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-8)
        assert_allclose(model.components_, expected.components_, atol=1e-7)
        assert model.noise_variance_ == pytest.approx(expected.noise_variance_)


def test_fractional_weights_give_the_weighted_covariance():
    x, weights = create_correlated_table(40, 4), 3 * rng(0).random(40)
    expected = np.cov(x.T, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
    assert_allclose(PCA().fit(x, sample_weight=weights).get_covariance(), expected)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1], "each of 3 rows"),
        ([1, -1, 1], "is -1.0 for row 1"),
        ([1, 1, np.nan], "is nan for row 2"),
        ([0, 0, 0], "zero for every row"),
        ([0.5, 0.3, 0.2], "weights sum to 1"),
    ],
)
def test_invalid_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        PCA().fit(np.eye(3), sample_weight=weights)


@pytest.mark.parametrize(("m", "n", "k"), [(30, 5, 5), (3000, 6, 2), (40, 700, 3)])
def test_complex_components_are_those_of_the_centred_svd(m, n, k):
    x = create_correlated_table(m, n, dtype=complex) + 50j
    centred = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)
    U, S, Vh = np.linalg.svd(centred, full_matrices=False)
    approximation = (U[:, :k] * S[:k]) @ Vh[:k] * x.std(axis=0, ddof=1) + x.mean(axis=0)
    for model in fit_every_storage(x, k, scale=True, whiten=True):
        assert_allclose(model.components_, orient_rows(Vh[:k]), atol=1e-9)
        assert_allclose(model.explained_variance_, S[:k] ** 2 / (m - 1))
        assert_allclose(np.cov(model.transform(x).T), np.eye(k), atol=1e-9)
        assert_allclose(model.inverse_transform(model.transform(x)), approximation, atol=1e-8)


def test_complex_model_and_options():
    x = create_correlated_table(50, 3, dtype=complex)
    model, covariance = PCA(positive=1).fit(x), np.cov(x.T)
    assert_allclose(model.components_[:, 1], abs(model.components_[:, 1]))
    assert_allclose(model.get_covariance(), covariance)
    assert_allclose(model.get_precision(), np.linalg.inv(covariance))
    parts = np.block([[covariance.real, -covariance.imag], [covariance.imag, covariance.real]]) / 2
    centred = x - x.mean(axis=0)
    expected = stats.multivariate_normal(cov=parts).logpdf(np.hstack([centred.real, centred.imag]))
    assert_allclose(model.score_samples(x), expected)
    single = PCA().fit(x.astype("c8"))
    assert (single.components_.dtype, single.explained_variance_.dtype) == ("c8", "f4")


@pytest.mark.parametrize("order", [[2, 0, 1], [1]])
def test_whitening_follows_components_that_the_user_has_reordered(order):
    x = create_table_with_values(100, 4, [60.0, 5, 1, 0.1])[0]
    model = PCA(3, whiten=True).fit(x)
    expected = model.transform(x)[:, order]
    model.components_ = model.components_[order]
    model.explained_variance_ = model.explained_variance_[order]
    assert_allclose(model.transform(x), expected, atol=1e-12)
    projection = x @ model.components_.T @ model.components_
    assert_allclose(model.inverse_transform(expected), projection, atol=1e-12)


def assert_same_up_to_order_and_sign(actual, expected, atol):
    cosines = actual @ expected.T
    indices = abs(cosines).argmax(axis=1)
    signs = np.sign(cosines[np.arange(len(actual)), indices])
    assert_allclose(actual, expected[indices] * signs[:, None], atol=atol)


def test_varimax_matches_r():
    # R 4.2.2: varimax(prcomp(x, scale. = TRUE)$rotation[, 1:3], normalize = FALSE, eps = 1e-15)
    expected = [
        [-0.742364527, 0.087596909, -0.006908919, -0.111024990, -0.654864420],
        [-0.093647286, -0.712281990, -0.010750044, -0.683853961, 0.126936004],
        [0.066101577, -0.181471973, -0.958502143, 0.173047733, -0.118434071],
    ]
    i, j = np.ogrid[1:13, 1:6]
    x = np.sin(i * j) + 2 * np.cos(i * (j % 2 + 1) * 0.7)
    model = PCA(3, scale=True, rotation="varimax").fit(x)
    assert_same_up_to_order_and_sign(model.components_, np.array(expected), 1e-7)


def test_varimax_matches_statsmodels_and_keeps_the_model():
    x = create_correlated_table(200, 12)
    plain, model = PCA(4).fit(x), PCA(4, rotation="varimax").fit(x)
    expected = rotate_factors(plain.components_.T, "varimax", tol=1e-7)[0].T
    assert_same_up_to_order_and_sign(model.components_, expected, 1e-5)
    assert_allclose(model.components_, orient_rows(model.components_))
    variances = model.transform(x).var(axis=0, ddof=1)
    assert_allclose(model.explained_variance_, np.sort(variances)[::-1])
    assert_allclose(model.explained_variance_, variances)
    reconstructions = (pca.inverse_transform(pca.transform(x)) for pca in (model, plain))
    assert_allclose(*reconstructions)
    assert model.score(x) == pytest.approx(plain.score(x))
    assert list(model.summary().loadings) == ["RC1", "RC2", "RC3", "RC4"]
    assert (PCA(4, rotation="varimax", positive=3).fit(x).components_[:, 3] > 0).all()


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([float, complex]))
def test_varimax_recovers_a_simple_structure(seed, dtype):
    blocks = [2 + 0.1 * draw_normal((1, 4), seed + i, dtype) for i in range(3)]
    axes = orient_rows(block_diag(*(block / np.linalg.norm(block) for block in blocks)))
    scores = create_correlated_table(30, 3, seed, dtype)
    model = PCA(4, rotation="varimax").fit(scores @ axes)
    assert_allclose(model.components_[:3], axes[np.argsort(-scores.var(axis=0))], atol=1e-7)
    assert model.explained_variance_[3] == 0


def test_varimax_leaves_a_saddle_and_orders_equal_variances_by_column():
    x = hadamard(8)[:, 1:3] @ [[3, 3, 3, 3], [1, 1, -1, -1]]
    for model in fit_every_storage(x, 2, rotation="varimax"):
        assert_allclose(model.components_ * 2**0.5, [[1, 1, 0, 0], [0, 0, 1, 1]], atol=1e-12)
