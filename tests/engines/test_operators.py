"""Operators multiply as the matrices that they stand for do."""

import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator

import steadysvd as ss
from steadysvd.operators import as_operator, centred, dense, products

FORMS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
    "dask": lambda a: dask.array.from_array(a, chunks=(40, 17)),
    "operator": lambda a: LinearOperator(a.shape, a.dot, a.conj().T.dot, dtype=a.dtype),
}


def draw_array(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    return (x + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def assert_acts_as(operator, a, count=7):
    x, y = draw_array((count, a.shape[1]), a.dtype, 1), draw_array((count, a.shape[0]), a.dtype, 2)
    pairs = [
        (operator.apply(x), x @ a.T),
        (operator.apply_adjoint(y), y @ a),
        (operator.apply_gram(x), x @ a.T @ a.conj()),
        (operator.T.apply_gram(y), y @ a @ a.conj().T),
        (operator.matmat(1j * x.T), 1j * a @ x.T),
        (operator.toarray(), a),
        (operator.norm(), np.linalg.norm(a)),
    ]
    for ours, expected in pairs:
        assert np.shape(ours) == expected.shape
        assert np.abs(ours - expected).max() <= 1e-13 * np.abs(expected).max()


@given(st.integers(1, 15), st.integers(1, 1100), st.integers(1, 9), st.sampled_from("fdFD"))
def test_dense_tiles_cover_every_size(m, n, count, dtype):
    a = draw_array((m, n), dtype)
    assert_acts_as(as_operator(a), a.astype(np.result_type(a, float)), count)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("form", ["rows", "columns", "csr"])
@pytest.mark.parametrize("shape", [(301, 90), (90, 301)])
@pytest.mark.parametrize("copied_bytes", [0, 1 << 20])
def test_partitioned_products(form, shape, dtype, copied_bytes, monkeypatch):
    monkeypatch.setattr(products, "_MIN_PART_WORK", 1000)
    monkeypatch.setattr("steadysvd.operators.sparse._MIN_PART_ENTRIES", 1000)
    monkeypatch.setattr(dense, "BLOCK_ENTRIES", 1000)
    monkeypatch.setattr(dense, "_MAX_COPIED_BYTES", copied_bytes)
    a = draw_array(shape, dtype)
    a[5:40] = a[:, 3] = 0
    assert_acts_as(as_operator(FORMS[form](a)), a)
    assert_acts_as(centred(FORMS[form](a)), a - a.mean(axis=0))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("form", FORMS)
def test_centred_and_scaled(form, dtype):
    a = draw_array((70, 30), dtype) * (
        np.random.default_rng(3).random((70, 30)) < np.linspace(0, 1, 30)
    )
    mean, scale = draw_array(30, dtype), np.linspace(1, 9, 30)
    assert_acts_as(centred(FORMS[form](a)), a - a.mean(axis=0))
    assert_acts_as(centred(FORMS[form](a), mean, scale), (a - mean) / scale)


@pytest.mark.parametrize("form", ["rows", "columns", "csr", "csc", "dask"])
def test_a_huge_mean_costs_no_digits(form):
    values = np.arange(20.0, 0, -1)
    a = linalg.hadamard(64)[:, 1:21] * values + 2.0**40
    result = ss.svd(centred(FORMS[form](a), np.full(20, 2.0**40)), k=3, engine="lanczos")
    assert np.abs(result.S - 8 * values[:3]).max() < 1e-12


def test_centred_checks_its_arguments():
    with pytest.raises(ValueError, match="mean must hold one number for each of 3 columns"):
        centred(np.eye(3), [1, 2])
    with pytest.raises(ValueError, match="scale is 0 for column 1"):
        centred(np.eye(3), scale=[1, 0, 1])
    with pytest.raises(ValueError, match="one matrix"):
        centred(np.ones((2, 3, 3)))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_norm_does_not_overflow(scale):
    for form in FORMS.values():
        assert as_operator(form(np.diag([3.0, 4]) * scale)).norm() / scale == pytest.approx(5)
