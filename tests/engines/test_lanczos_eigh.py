"""The k largest eigenpairs by block Lanczos are the last k of the dense result."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator

import steadysvd as ss
from steadysvd._pipeline import planner
from tests.agreement import adjoint
from tests.engines.iterative import assert_part_of, solve, solve_densely
from tests.families import iter_families


def build_hermitian(values, dtype=float):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((len(values), len(values)))
    q = np.linalg.qr(x + 1j * x.T if dtype is complex else x)[0]
    return q * values @ adjoint(q)


def assert_last_columns(form, dense, k, name=""):
    result = solve("eigh", form, k=k, engine="lanczos")
    assert_part_of(result, solve_densely("eigh", dense), "largest", name)


def test_hermitian_families():
    for name, a in iter_families(0):
        if a.shape[0] == a.shape[1] and np.array_equal(a, adjoint(a)):
            for k in {1, (len(a) + 1) // 2, len(a)}:
                assert_last_columns(sparse.csr_array(a), a, k, (name, k))


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize(
    "values",
    [
        np.linspace(-5, 1, 200),
        -np.linspace(1, 2, 200),
        np.r_[np.linspace(-1, 0.9, 189), [1] * 11],
        np.r_[-np.linspace(1, 2, 190), [0] * 10],
    ],
    ids=["indefinite", "negative", "repeated", "zeros_first"],
)
def test_the_algebraically_largest_eigenpairs(values, dtype):
    a = build_hermitian(values, dtype)
    matvec_only = LinearOperator(a.shape, a.dot, dtype=a.dtype)
    for form in (a, np.asfortranarray(a), sparse.csc_array(a), matvec_only):
        for k in (1, 14):
            assert_last_columns(form, a, k)


def test_a_large_grid_has_its_known_double_values():
    n = 70
    line = sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))
    grid = sparse.kronsum(line, line)
    line_values = 2 - 2 * np.cos(np.arange(1, n + 1) * np.pi / (n + 1))
    values, vectors = ss.eigh(grid, k=6)
    assert (
        np.abs(values - np.sort(np.add.outer(line_values, line_values), axis=None)[-6:]).max()
        < 1e-12
    )
    assert np.abs(grid @ vectors - vectors * values).max() < 1e-12


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    a = build_hermitian(np.linspace(-1, 1, 50)) * scale
    assert_last_columns(a, a, 3)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_rounding_in_one_triangle_is_averaged_out(form):
    a = build_hermitian(np.linspace(-1, 1, 100))
    a[3, 70] += 1e-10
    assert_last_columns(form(a), a, 3)
    values, vectors = ss.eigh(form(a.astype(np.float32)), k=2, engine="lanczos")
    assert values.dtype == vectors.dtype == np.float32


@pytest.mark.parametrize("form", [np.asarray, sparse.coo_array])
def test_one_wrong_entry_is_named(form):
    a = np.diag(np.arange(600.0))
    a[300, 570] = 1e-3
    with pytest.raises(ValueError, match=r"not Hermitian: entry \(300, 570\) is 0.001.*use eig"):
        ss.eigh(form(a), k=2, engine="lanczos")


def test_an_operator_that_is_not_hermitian_raises():
    symmetric = (1 + 1j) * build_hermitian(np.linspace(1, 2, 50))
    with pytest.raises(ValueError, match="not Hermitian"):
        ss.eigh(LinearOperator((50, 50), symmetric.dot, dtype=complex), k=2, engine="lanczos")


@pytest.mark.parametrize("k", [1, 6, 15])
def test_zero_eigenvalues_of_empty_rows_are_canonical(k):
    a = np.zeros((400, 400))
    indices = [1, 2, 50, 51, 200, 390, 396, 399]
    a[np.ix_(indices, indices)] = build_hermitian([-3, -2, -1, 0, 0, 1, 2, 2])
    assert_last_columns(sparse.csr_array(a), a, k)


def test_a_large_group_is_completed_without_the_dense_engines(monkeypatch):
    monkeypatch.setattr(planner, "_MAX_DENSE_ORDER", 0)
    edges = sparse.random_array((300, 300), density=1e-3, rng=0)
    a = -csgraph.laplacian(((edges + edges.T) > 0).astype(float)).toarray()
    assert csgraph.connected_components(a)[0] > 200
    assert_last_columns(a, a, 3)


def test_any_multiplicity_gets_eigenpairs():
    assert_last_columns(sparse.eye_array(300), np.eye(300), 3)
    a = sparse.diags_array(np.r_[3.0, 2.0, np.ones(3000)])
    values, vectors = ss.eigh(a, k=4)
    assert values == pytest.approx([1, 1, 2, 3], abs=1e-13)
    assert np.abs(a @ vectors - vectors * values).max() < 1e-13
    assert np.abs(vectors.T @ vectors - np.eye(4)).max() < 1e-13
