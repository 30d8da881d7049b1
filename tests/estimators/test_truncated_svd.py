import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.utils import estimator_checks

from steadysvd import TruncatedSVD
from tests.estimators.inputs import create_correlated_table, orient_rows, to_sparse_chunks


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(30, 8), (3000, 30), (70, 300)])
def test_every_storage_gives_the_leading_components(shape, dtype):
    x = create_correlated_table(*shape, dtype=dtype)
    U, S, Vh = np.linalg.svd(x, full_matrices=False)
    chunks = shape[0] // 2, -1
    for form in x, sparse.coo_array(x), da.from_array(x, chunks), to_sparse_chunks(x, chunks):
        model = TruncatedSVD(3)
        scores = np.asarray(model.fit_transform(form))
        assert_allclose(model.singular_values_, S[:3])
        assert_allclose(model.components_, orient_rows(Vh[:3]), atol=1e-9)
        assert_allclose(model.inverse_transform(scores), U[:, :3] * S[:3] @ Vh[:3], atol=1e-8)
        assert_allclose(model.explained_variance_ratio_, scores.var(0) / x.var(0).sum())


def test_attributes_match_scikit_learn():
    x = sparse.random_array((60, 40), density=0.2, rng=0, format="csr")
    ours, theirs = TruncatedSVD(4).fit(x), decomposition.TruncatedSVD(4, algorithm="arpack").fit(x)
    for name in "singular_values_", "explained_variance_", "explained_variance_ratio_":
        assert_allclose(getattr(ours, name), getattr(theirs, name))
    assert_allclose(abs(ours.transform(x)), abs(theirs.transform(x)), atol=1e-12)
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()


def test_invalid_input_is_named():
    for count, x, message in [
        (3, np.ones((5, 2)), "3 components were requested"),
        (3, np.ones((2, 5)), "at least 3 rows"),
        (1, [[1, 2], [np.nan, 4]], "row 1, column 0 of X is missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            TruncatedSVD(count).fit(x)


@estimator_checks.parametrize_with_checks([TruncatedSVD()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)
