import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import steadysvd as ss

pytest.importorskip("sklearn")
from sklearn import base, cross_decomposition, decomposition

from steadysvd.compat import sklearn as compat

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 5)) @ RNG.standard_normal((5, 5)) + 3
Y = X[:, :3] * [1, 10, 100] + RNG.standard_normal((60, 3)) * [1, 30, 900]


def assert_equal_attributes(actual, expected, rtol=1e-9):
    for name, value in vars(expected).items():
        if name.endswith("_") and name != "n_iter_":
            assert_allclose(abs(getattr(actual, name)), abs(value), rtol, atol=rtol, err_msg=name)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("PCA", {"n_components": count}) for count in (None, 0, 2, 0.9, "mle")),
        ("PCA", {"whiten": True, "svd_solver": "arpack"}),
        ("IncrementalPCA", {"batch_size": 7}),
        ("IncrementalPCA", {"n_components": 2, "batch_size": 60, "whiten": True}),
        ("TruncatedSVD", {"algorithm": "arpack"}),
    ],
)
def test_fit_is_scikit_learns(name, options):
    actual, expected = (getattr(module, name)(**options) for module in (compat, decomposition))
    assert base.clone(actual).get_params() == expected.get_params()
    assert_allclose(abs(actual.fit_transform(X)), abs(expected.fit_transform(X)), atol=1e-9)
    assert_equal_attributes(pickle.loads(pickle.dumps(actual)), expected)


@pytest.mark.parametrize("scale", [False, True])
def test_cca_has_scikit_learns_scaling(scale):
    actual = compat.CCA(scale=scale).fit(X, Y)
    expected = cross_decomposition.CCA(scale=scale, tol=1e-22, max_iter=5000).fit(X, Y)
    assert_equal_attributes(actual, expected, 1e-6)
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-6)
    assert_allclose(np.abs(actual.transform(X, Y)), np.abs(expected.transform(X, Y)), rtol=1e-5)


def test_cca_pads_missing_pairs_with_zeros():
    with pytest.warns(UserWarning, match="only 1 pairs"):
        model = compat.CCA().fit(X, Y[:, [0, 0]])
    assert not model.transform(X)[:, 1].any()


def test_hints_and_batches_change_nothing():
    expected = ss.PCA(2).fit(X).components_
    incremental = compat.IncrementalPCA(2)
    for batch in np.split(X, [2, 3, 40]):
        incremental.partial_fit(batch)
    randomized = compat.PCA(2, svd_solver="randomized", iterated_power=0, n_oversamples=1).fit(X)
    for model in (incremental, randomized, compat.PCA(2, tol=0.9).fit(sparse.csr_array(X))):
        assert_allclose(model.components_, expected, atol=1e-12)


def test_a_large_mean_costs_no_digits():
    scores = np.tile(linalg.hadamard(4)[:, 1:], (250, 1)) * [3.0, 2, 1]
    x = np.float32(scores @ [[1, 1, 0], [1, -1, 0], [0, 0, 1]] + 1e4)
    assert_allclose(compat.PCA().fit_transform(x), scores * [2**0.5, 2**0.5, 1], rtol=1e-6)


def test_whitening_gives_a_null_component_zeros():
    assert not compat.PCA(whiten=True).fit_transform(X[:, [0, 1, 1]])[:, 2].any()
