"""``eigh``: standard, generalised and top k."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse

import steadysvd as ss
from steadysvd._core.options import Options
from steadysvd._core.problem import create_problem
from steadysvd._pipeline.executor import execute
from tests.agreement import adjoint, compute_vector_tolerances
from tests.families import iter_families
from tests.reference_convention import apply_to_eigh


def iter_hermitian_families(seed):
    for name, a in iter_families(seed):
        if a.shape[0] == a.shape[1] and abs(a - adjoint(a)).max() <= 1e-15 * abs(a).max():
            yield name, a


def draw_pair(seed, n, dtype=float):
    x = np.random.default_rng(seed).standard_normal((2, n, 2 * n)).view(complex)
    a, b = x if dtype is complex else x.real
    return a + adjoint(a), b @ adjoint(b) + np.eye(n)


@pytest.mark.parametrize("seed", [0, 1])
def test_every_solver_agrees_on_the_families(seed):
    for name, a in iter_hermitian_families(seed):
        others = [np.linalg.eigh(a, "U"), *(linalg.eigh(a, driver=d) for d in ("ev", "evd", "evr"))]
        for engine in ("jacobi", "qr", "lapack"):
            problem = create_problem("eigh", a, Options(engine=engine))
            vectors, values, _, _, diagnostics, _ = execute(problem, a)
            is_stable = ~diagnostics.fragile[::-1]
            for raw in others:
                expected = apply_to_eigh(*raw, a)
                np.testing.assert_allclose(values, raw[0], 0, 5e-14 * abs(values).max())
                errors = abs(vectors - expected).max(axis=0)
                assert (errors <= compute_vector_tolerances(values))[is_stable].all(), (
                    name,
                    engine,
                )


def test_known_vectors():
    values, vectors = ss.eigh([[2.0, -1, 0], [-1, 2, -1], [0, -1, 2]])
    root = np.sqrt(2)
    np.testing.assert_allclose(values, [2 - root, 2, 2 + root])
    expected = np.array([[1, root, 1], [root, 0, -root], [1, -root, 1]]) / 2
    np.testing.assert_allclose(vectors[:, :2].T, expected[:2], 0, 1e-15)
    # The score of (1, -sqrt 2, 1) is zero, so the first nearly largest entry is made positive.
    np.testing.assert_allclose(vectors[:, 2], -expected[2], 0, 1e-15)
    np.testing.assert_allclose(ss.eigh([[2, 1j], [-1j, 2]]).eigenvalues, [1, 3])
    np.testing.assert_array_equal(ss.eigh(np.eye(4)).eigenvectors, np.eye(4))


@given(st.integers(0, 10_000), st.integers(1, 9), st.sampled_from([float, complex]))
def test_trace_determinant_and_the_link_to_the_svd(seed, n, dtype):
    a, _ = draw_pair(seed, n, dtype)
    values, vectors = ss.eigh(a)
    np.testing.assert_allclose(values.sum(), a.trace().real, 0, 1e-12)
    np.testing.assert_allclose(values.prod(), np.linalg.det(a).real, 1e-9)
    np.testing.assert_allclose(vectors * values @ adjoint(vectors), a, 0, 1e-13)
    squares = ss.eigh(adjoint(a) @ a).eigenvalues
    np.testing.assert_allclose(squares[::-1], linalg.svdvals(a) ** 2, 0, 1e-11)


def test_top_k_is_the_last_columns_of_the_whole():
    for name, a in iter_hermitian_families(0):
        k, full_result = (len(a) + 1) // 2, ss.eigh(a)
        for part, expected in zip(ss.eigh(a, k=k), full_result, strict=True):
            np.testing.assert_array_equal(part, expected[..., -k:], name)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [1, 5, 60])
def test_the_generalised_problem(n, dtype):
    a, b = draw_pair(0, n, dtype)
    values, vectors = ss.eigh(a, b)
    np.testing.assert_allclose(values, linalg.eigvalsh(a, b), 0, 1e-12)
    np.testing.assert_allclose(a @ vectors, b @ vectors * values, 0, 1e-11)
    np.testing.assert_allclose(adjoint(vectors) @ b @ vectors, np.eye(n), 0, 1e-12)
    scores = np.sum(vectors * abs(vectors), axis=0)
    np.testing.assert_allclose(scores, abs(scores), 0, 1e-12)
    np.testing.assert_array_equal(ss.eigh(a, b, k=1).eigenvectors, vectors[:, -1:])
    stacked = ss.eigh([a, 2 * a], sparse.csr_array(b))
    np.testing.assert_allclose(stacked.eigenvectors[1], vectors, 0, 1e-10)


def test_an_identity_for_b_changes_nothing():
    for name, a in iter_hermitian_families(0):
        values, vectors = ss.eigh(a)
        errors = abs(ss.eigh(a, np.eye(len(a))).eigenvectors - vectors).max(axis=0)
        assert (errors <= compute_vector_tolerances(values)).all(), name


def test_batches_types_and_empty_input():
    a = np.array([draw_pair(seed, 3, complex)[0] for seed in range(40)], np.complex64)
    values, vectors = ss.eigh(a.reshape(4, 10, 3, 3))
    assert (values.dtype, vectors.dtype, vectors.shape) == (np.float32, a.dtype, (4, 10, 3, 3))
    np.testing.assert_array_equal(vectors[2, 3], ss.eigh(a[23]).eigenvectors)
    assert ss.eigh(np.ones((0, 0))).eigenvectors.shape == (0, 0)
    assert ss.eigh(np.ones((0, 2, 2)), np.eye(2)).eigenvalues.shape == (0, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([[1.0, 5], [0, 2]],), r"a is not Hermitian: entry \(0, 1\) is 5.0.*use eig"),
        (([np.eye(2), [[1, 1j], [1j, 1]]],), "matrix 1 of a is not Hermitian"),
        (([[1j]],), "not Hermitian"),
        ((np.ones((2, 3)),), "must be square"),
        ((np.eye(2), [[1.0, 1], [0, 1]]), "b is not Hermitian"),
        ((np.eye(2), [np.eye(2), np.diag([1, -2])]), "matrix 1 of b is not positive definite.* -2"),
        ((np.eye(2), np.eye(3)), "do not match"),
        ((np.eye(2), [[1, 0], [0, np.nan]]), "b is not finite"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        ss.eigh(*arguments)
