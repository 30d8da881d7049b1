"""The engines for small matrices: Jacobi's method across a batch, and QR iteration on each."""

from steadysvd._core.factors import Factors
from steadysvd._kernels.householder import run_householder_qr
from steadysvd._kernels.jacobi import run_jacobi
from steadysvd._utils.arrays import Array


def solve_svd_by_jacobi(batch: Array, factors: Factors) -> Array | None:
    return run_jacobi(batch, False, *factors)


def solve_eigh_by_jacobi(batch: Array, factors: Factors) -> Array | None:
    return run_jacobi(batch, True, *factors)


def solve_svd_by_qr(batch: Array, factors: Factors) -> Array | None:
    return run_householder_qr(batch, False, *factors)


def solve_eigh_by_qr(batch: Array, factors: Factors) -> Array | None:
    return run_householder_qr(batch, True, *factors)
