"""Inputs with known spectra, and checks, for the tests of the iterative engines."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from steadysvd._core.options import validate_options
from steadysvd._core.problem import create_problem
from steadysvd._core.validation import to_dense
from steadysvd._pipeline.executor import execute
from tests.agreement import adjoint, compute_vector_tolerances


def solve(operation, a, b=None, **options):
    """Return the executor's solution, which has diagnostics for ``eigh`` too."""
    options = validate_options(a.shape, **options)
    problem = create_problem(operation, a, options, is_generalized=b is not None)
    if b is not None:
        problem = problem._replace(dtype=np.result_type(problem.dtype, b.dtype))
    return execute(problem, a, b)


def as_implicit(a):
    return LinearOperator(a.shape, a.dot, a.T.conj().dot, dtype=a.dtype)


def build_laplacian(weights):
    """Return the Laplacian of the graph whose upper triangle of weights is given."""
    weights = weights + weights.T
    return (sparse.diags_array(weights.sum(axis=1)) - weights).tocsr()


def build_path_laplacian(n):
    """Its eigenvalues are ``4 sin(pi j / 2 n)**2``."""
    return build_laplacian(sparse.eye_array(n, k=1))


def build_second_difference(n):
    return sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def compute_second_difference_values(n):
    return 4 * np.sin(np.arange(1, n + 1) * np.pi / (2 * n + 2)) ** 2


def assert_orthonormal(columns, limit=1e-13):
    assert np.abs(adjoint(columns) @ columns - np.eye(columns.shape[1])).max() < limit


def assert_triplets(a, result, limit=3e-13, norm=None):
    U, S, Vh = map(np.asarray, result[:3])
    assert_orthonormal(U)
    assert_orthonormal(adjoint(Vh))
    assert np.linalg.norm(a @ adjoint(Vh) - U * S, axis=0).max() <= limit * (norm or S[0])
    assert np.linalg.norm(a.T @ U.conj() - Vh.T * S, axis=0).max() <= limit * (norm or S[0])


def assert_eigenpairs(a, result, limit):
    assert_orthonormal(result.U)
    assert np.linalg.norm(a @ result.U - result.U * result.S, axis=0).max() <= limit


def assert_part_of(result, expected, which, name="", accuracy=1):
    """``result`` is one end of the full ``expected``, except for fragile components."""
    count, is_hermitian = len(result.S), result.Vh is None
    descending = slice(-count, None) if which == "smallest" else slice(count)
    ascending = slice(count) if which == "smallest" else slice(-count, None)
    part = ascending if is_hermitian else descending
    norm = np.abs(expected.S).max()
    assert np.abs(result.S - expected.S[part]).max() <= 1e-13 * accuracy * norm, name
    errors = np.abs(result.U - expected.U[:, part]).max(axis=0) / np.abs(expected.U).max()
    if not is_hermitian:
        errors = np.maximum(errors, np.abs(result.Vh - expected.Vh[part]).max(axis=1))
    ours, theirs = result.diagnostics, expected.diagnostics[descending]
    is_firm = ~(ours.fragile | theirs.fragile)
    assert not ours.fragile[theirs.margin > 1e-9].any(), name
    assert (ours.kind == theirs.kind)[is_firm].all(), name
    if not is_hermitian:
        assert ((result.S == 0) == (expected.S[part] == 0))[is_firm].all(), name
    is_accurate = errors <= 10 * accuracy * compute_vector_tolerances(expected.S)[part]
    assert is_accurate[is_firm[:: -1 if is_hermitian else 1]].all(), (name, errors)


def solve_densely(operation, a, b=None):
    if b is not None:
        return solve(operation, sparse.csr_array(a), b, engine="lapack")
    return solve(operation, to_dense(a), engine="lapack")
