"""What it means for two results to be the same, and for one to be accurate."""

import numpy as np
from scipy import linalg

import steadysvd as ss

EPS = np.finfo(float).eps


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def compute_reference_svd(a, full_matrices=False):
    """The convention applied to a solver that none of our routes runs first."""
    factors = linalg.svd(a, full_matrices=full_matrices, lapack_driver="gesvd")
    return ss.canonicalize(*factors, a=a)


def compute_vector_tolerances(values, eps=EPS):
    """A vector is accurate to about ``eps / gap``, the gap being that of its group."""
    t = np.asarray(values, float) / (np.abs(values).max() or 1)
    rtol = 3e-13 * np.sqrt(len(t))
    distances = np.abs(t[:, None] - np.append(t, 0))
    gaps = np.where(distances > rtol, distances, 1).min(axis=1)
    return np.minimum(0.02, 2000 * eps / gaps)


def assert_same(result, expected, name="", eps=EPS):
    """``result`` equals the leading components of ``expected``, fragile ones apart."""
    U, S, Vh = map(np.asarray, result)
    count = len(S)
    assert np.abs(S - expected.S[:count]).max() <= 200 * eps * expected.S[0], name
    is_stable = ~(result.diagnostics.fragile | expected.diagnostics.fragile[:count])
    errors = np.maximum(
        np.abs(U[:, :count] - expected.U[:, :count]).max(axis=0),
        np.abs(Vh[:count] - expected.Vh[:count]).max(axis=1),
    )
    assert (errors <= compute_vector_tolerances(expected.S, eps)[:count])[is_stable].all(), (
        name,
        errors,
    )
    assert (result.diagnostics.kind == expected.diagnostics.kind[:count])[is_stable].all(), name


def assert_accurate(a, result, name="", eps=EPS):
    """Orthonormal to rounding; the residual may also use the allowance for grouped values."""
    U, S, Vh = map(np.asarray, result)
    limit = 10 * eps * np.sqrt(max(*a.shape, 8))
    for vectors in (U, adjoint(Vh)):
        assert np.abs(adjoint(vectors) @ vectors - np.eye(vectors.shape[1])).max() <= limit, name
    t = S / (S[0] or 1)
    steps = -np.diff(np.append(t, 0))
    allowance = 2 * steps[steps <= 3e-13 * np.sqrt(min(a.shape))].sum()
    product = np.asarray(result.reconstruct())
    assert np.abs(product - a).max() <= (limit + allowance) * S[0], name
