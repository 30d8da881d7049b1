"""Masks, non-native dtypes and exception classes, through every public entry point."""

import pickle

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import steadysvd as ss
from steadysvd._core.validation import as_numeric_array, get_input_epsilon, get_result_dtype


def compute_streaming_values(a):
    stream = ss.StreamingSVD(2)
    stream.update(a)
    return stream.result().S


def compute_transform(a):
    return ss.PCA(2).fit(create_matrix(50)).transform(a)


OPERATIONS = {
    "svd": lambda a: ss.svd(a).U,
    "svd of the transpose": lambda a: ss.svd(a.T).Vh,
    "lapack": lambda a: ss.svd(a, engine="lapack").S,
    "lanczos": lambda a: ss.svd(a, k=1, engine="lanczos").S,
    "svdvals": ss.svdvals,
    "batch": lambda a: ss.svdvals(a[:12].reshape(2, 6, 6)),
    "eig": lambda a: ss.eig(a[:6]).eigenvalues,
    "frobenius": lambda a: ss.schatten_norm(a, 2),
    "nuclear": lambda a: ss.schatten_norm(a, 1),
    "spectral": lambda a: ss.schatten_norm(a, np.inf),
    "spectral_normalize": ss.spectral_normalize,
    "low_rank": lambda a: ss.low_rank(a, k=2),
    "track": lambda a: ss.track(a[:12].reshape(2, 6, 6)).U,
    "streaming": compute_streaming_values,
    "PCA": lambda a: ss.PCA(2).fit_transform(a),
    "PCA.partial_fit": lambda a: ss.PCA(2).partial_fit(a).components_,
    "PCA.transform": compute_transform,
    "CCA": lambda a: ss.CCA(2).fit(a[:, :3], a[:, 3:]).correlations_,
    "rolling_pca": lambda a: ss.rolling_pca(a[:40], 20, k=1).explained_variance,
}
parametrize_operations = pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
requires_extended_precision = pytest.mark.skipif(
    np.finfo(np.longdouble).maxexp == 1024, reason="longdouble is float64 on this platform"
)


def create_matrix(row_count):
    """Return small integers, which every tested dtype represents exactly."""
    return np.random.default_rng(0).integers(0, 8, (row_count, 6)).astype(float)


def create_masked_matrix(row_count=3000):
    a = create_matrix(row_count)
    a[4, 2] = -9999
    return np.ma.masked_equal(a, -9999)


@parametrize_operations
@pytest.mark.parametrize("container", ["numpy", "dask", "dask with plain metadata"])
def test_masked_entries_are_rejected(operation, container):
    a = create_masked_matrix()
    if container == "dask":
        a = da.from_array(a, chunks=(1000, 3))
    elif container != "numpy":
        a = da.from_delayed(dask.delayed(a), a.shape, meta=np.empty((0, 0)))
    with pytest.raises(ValueError, match="has masked entries"):
        np.asarray(operation(a))


def test_masks_inside_other_containers_are_rejected():
    masked = create_masked_matrix(6)

    class Variable:
        def __array__(self, dtype=None, copy=None):
            return masked

    for a in ([masked], [[masked]], list(masked), [da.from_array(masked)], Variable()):
        with pytest.raises(ValueError, match="has masked entries"):
            ss.svdvals(a)


@pytest.mark.parametrize("convert_chunk", [np.ma.masked_invalid, sparse.csr_array])
def test_unmasked_and_sparse_chunks_give_the_dense_result(convert_chunk):
    a = create_matrix(3000)
    lazy = da.from_array(a, chunks=(1000, -1)).map_blocks(convert_chunk)
    np.testing.assert_allclose(ss.svd(lazy).S, np.linalg.svdvals(a), 1e-13)
    expected = np.linalg.eigvalsh(np.cov(a.T))[::-1]
    np.testing.assert_allclose(ss.PCA().fit(lazy).explained_variance_, expected, 1e-12)


@parametrize_operations
@pytest.mark.parametrize("row_count", [50, 20_000])
@pytest.mark.parametrize(
    ("dtype", "native_dtype"), [(np.longdouble, np.float64), (ml_dtypes.bfloat16, np.float32)]
)
def test_non_native_input_gives_the_native_result(operation, row_count, dtype, native_dtype):
    a = create_matrix(row_count)
    expected = operation(a.astype(native_dtype))
    np.testing.assert_array_equal(operation(a.astype(dtype)), expected, strict=True)


@pytest.mark.parametrize("container", [da.from_array, pd.DataFrame])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.longdouble, 1e-12), (ml_dtypes.bfloat16, 1e-6)])
def test_non_native_dtypes_in_other_containers(container, dtype, rtol):
    a = create_matrix(20_000)
    x = container(a.astype(dtype))
    np.testing.assert_allclose(ss.svd(x).S, np.linalg.svdvals(a), rtol)
    expected = np.linalg.eigvalsh(np.cov(a.T))[::-1]
    np.testing.assert_allclose(ss.PCA().fit(x).explained_variance_, expected, rtol)


@pytest.mark.parametrize("dtype", [np.longdouble, np.clongdouble])
def test_sparse_input_of_extended_precision(dtype):
    a = sparse.diags_array(np.arange(1, 301).astype(dtype))
    np.testing.assert_allclose(ss.svdvals(a, k=2), [300, 299], 1e-12)
    assert ss.schatten_norm(a, 1) == pytest.approx(300 * 301 / 2)


@pytest.mark.parametrize(
    ("dtype", "result_dtype", "epsilon"),
    [
        (np.int16, np.float64, 2**-52),
        (np.float16, np.float32, 2**-10),
        (">f4", np.float32, 2**-23),
        (np.longdouble, np.float64, 2**-52),
        (np.clongdouble, np.complex128, 2**-52),
        (ml_dtypes.bfloat16, np.float32, 2**-7),
        (ml_dtypes.bcomplex32, np.complex64, 2**-7),
        (ml_dtypes.complex32, np.complex64, 2**-10),
        (ml_dtypes.float8_e5m2, np.float32, 2**-2),
        (ml_dtypes.float8_e4m3fnuz, np.float32, 2**-3),
        (ml_dtypes.int4, np.float64, 2**-52),
    ],
)
def test_result_dtype_and_input_epsilon(dtype, result_dtype, epsilon):
    a = np.diag([3.0, 4.0]).astype(dtype)
    u, s, _ = ss.svd(a)
    np.testing.assert_allclose(s, [4, 3], 1e-7)
    assert u.dtype == get_result_dtype(a.dtype) == result_dtype
    assert get_input_epsilon(a) == get_input_epsilon(a.dtype) == epsilon


@requires_extended_precision
@pytest.mark.parametrize(("entry", "message"), [("1e400", "too large"), ("1e-400", "too small")])
def test_longdouble_outside_the_double_range_is_rejected(entry, message):
    a = np.eye(2) * np.longdouble(entry)
    for batch in (a, np.stack([np.eye(2), a])):
        with pytest.raises(ValueError, match=f"{message} for double precision"):
            ss.svd(batch)


@requires_extended_precision
def test_a_negligible_longdouble_entry_may_underflow():
    np.testing.assert_array_equal(ss.svdvals(np.diag([1, np.longdouble("1e-400")])), [1, 0])


@pytest.mark.parametrize("dtype", ["m8[s]", "M8[s]", "V2", "U1", "T", [("x", "f4")]])
def test_non_numeric_dtypes_are_rejected(dtype):
    with pytest.raises(TypeError, match="must hold numbers"):
        as_numeric_array(np.zeros((2, 2), dtype), "a")


@parametrize_operations
@pytest.mark.parametrize("row_count", [50, 20_000])
def test_nan_raises_linalg_error(operation, row_count):
    a = create_matrix(row_count)
    a[4, 2] = np.nan
    with pytest.raises(np.linalg.LinAlgError, match=r"(?i)nan") as raised:
        operation(a)
    assert isinstance(raised.value, ValueError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


@pytest.mark.parametrize("order", [2, 100])
@pytest.mark.parametrize("entry", [-1, 0, np.nan])
def test_an_invalid_b_raises_linalg_error(order, entry):
    b = np.diag([entry, *[1.0] * (order - 1)])
    with pytest.raises(np.linalg.LinAlgError, match=r"b is not (positive def|finite)") as raised:
        ss.eigh(np.eye(order), b)
    assert isinstance(raised.value, ValueError)
