"""Decompositions with known factors, and the precisions at which programs store them."""

import numpy as np
from scipy import linalg

VALUES = np.array([9.0, 5.5, 3.25, 2.125, 0.8125]) * np.pi / 3


def create_factors(m, n, values=VALUES, dtype=float, seed=0):
    """Return a matrix, and the factors that it is the product of."""
    rng = np.random.default_rng(seed)

    def create_basis(length):
        x = rng.standard_normal((length, len(values), 2)) @ [1, 1j if dtype is complex else 0]
        return np.linalg.qr(x)[0]

    U, S, Vh = create_basis(m), np.array(values, float), create_basis(n).conj().T
    return U * S @ Vh, U, S, Vh


def round_significant(x, digits):
    if np.iscomplexobj(x):
        return round_significant(x.real, digits) + 1j * round_significant(x.imag, digits)
    return np.reshape([float(f"{entry:.{digits}g}") for entry in x.flat], x.shape)


def to_single(x):
    return x.astype(np.complex64 if np.iscomplexobj(x) else np.float32)


PRECISIONS = {
    "double precision": lambda x: x,
    "single precision": to_single,
    "single precision, widened": lambda x: to_single(x).astype(x.dtype),
    "4 decimals": lambda x: x.round(4),
    "6 significant digits": lambda x: round_significant(x, 6),
    "double precision, as R prints it": lambda x: round_significant(x, 15),
}


def get_kinds(report):
    return [finding.kind for finding in report.findings]


def scale_column(x, column, factor=-1):
    return x * np.where(np.arange(x.shape[-1]) == column, factor, 1)


def create_scaled_matrix(seed=0):
    """Return a matrix whose last column is 1e16 times the others, which LAPACK solves badly."""
    rng = np.random.default_rng(seed)
    return np.c_[rng.standard_normal((30, 4)), 1e16 * (1 + rng.random(30))]


def solve_permuted(a, seed=0):
    """Return thin factors of ``a`` with other round-off, from a solve of a permuted copy."""
    rng = np.random.default_rng(seed)
    rows, columns = map(rng.permutation, a.shape)
    U, S, Vh = linalg.svd(a[rows][:, columns], full_matrices=False, lapack_driver="gesvd")
    return U[np.argsort(rows)], S, Vh[:, np.argsort(columns)]


def iter_ill_conditioned_matrices():
    """Yield matrices whose gaps and values pass through every threshold of the convention."""
    for n in (16, 32):
        for bandwidth in (0.1, 0.3, 0.5, 0.8):
            yield linalg.toeplitz(np.sinc(bandwidth * np.arange(n)))
        yield linalg.toeplitz(np.sinc(0.3 * np.arange(n)) * np.exp(0.7j * np.arange(n)))
        yield linalg.hilbert(n)
        yield np.vander(np.linspace(-1, 1, n + 5), n)
        yield np.diag(abs(np.arange(n + 1) - n / 2)) + np.eye(n + 1, k=1) + np.eye(n + 1, k=-1)
        yield create_factors(n, n + 3, 1 + np.logspace(0, -16, n), complex, seed=n)[0]
        yield create_factors(n + 3, n, np.logspace(0, -18, n), seed=n)[0]
