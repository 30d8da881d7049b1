"""The inputs of the conformance kit, grouped by the rule that they test.

The inputs of a rule depend only on that rule and the ones before it. So the first rule with a
failing input is one that the port violates, whatever else fails as a consequence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadysvd._utils.arrays import Array, adjoint

RULES = {
    "sign": "step 4, line 1: divide u and v by the sign of h(u) + h(v)",
    "tie": "step 4, line 2: if h(u) + h(v) is too small, h(v) decides",
    "pivot": "step 4, line 3: then the first entry of v with at least pi/4 of the largest square",
    "cluster": "steps 3 and 5: equal values form a group, which gets the pivoted basis of its span",
    "groups": "step 3: a group takes the values within its tolerance, and no others",
    "gap": "step 4: a score g decides only if abs(g) * gap > tau",
    "rank": "step 2: values up to the threshold become exactly 0, and no others",
    "null": "step 6: on each side, null vectors are the pivoted basis of I - X X^H",
    "reflector": "step 6: in a large null space, a block reflector follows the first 32 vectors",
    "large_cluster": "step 5: a cluster of over 128 components gets the basis of step 6",
    "wide": "definitions: apply the rule to the conjugate transpose of a wide matrix",
    "complex": "step 4: divide u and v by the phase of g; every transpose is conjugate",
    "scale": "definitions: each tolerance is multiplied by the component's scale",
    "refinement": "step 1: solve the small components of a badly scaled matrix again",
    "float32": "definitions: solve float32 input in double precision, with input_noise",
    "ill_conditioned": "steps 2 to 6 together, on spectra that pass through every threshold",
}


class Case(NamedTuple):
    """One input. ``name`` is the stem of its files, and ``rule`` is a key of ``RULES``."""

    name: str
    rule: str
    matrix: Array


def create_cases() -> list[Case]:
    """Return every input, in the order of ``RULES``. The random ones are seeded."""
    rng = np.random.default_rng(2)
    generators = _iter_sign_inputs, _iter_basis_inputs, _iter_form_inputs, _iter_precision_inputs
    cases = [
        Case(f"{rule}_{name}", rule, matrix)
        for generator in generators
        for rule, name, matrix in generator(rng)
    ]
    return sorted(cases, key=lambda case: list(RULES).index(case.rule))


type _Inputs = Iterator[tuple[str, str, Array]]


def _iter_sign_inputs(rng: np.random.Generator) -> _Inputs:
    yield "sign", "tall", rng.standard_normal((9, 6))
    yield "sign", "square", rng.standard_normal((40, 40))
    yield "sign", "positive", rng.random((30, 12))
    yield "sign", "column", rng.standard_normal((7, 1))
    yield "sign", "huge", 1e200 * rng.standard_normal((8, 7))
    yield "sign", "tiny", 1e-200 * rng.standard_normal((8, 7))
    yield "tie", "negative_definite", _create_hermitian(rng, -np.arange(1.0, 13))
    yield "tie", "indefinite", _create_hermitian(rng, np.arange(1.0, 11) * (-1) ** np.arange(10))
    yield "tie", "negative_entries", -np.array([[1.0, 2], [3, 1], [1, 1]])
    yield "pivot", "second_difference", _create_second_difference(8)
    yield "pivot", "negated_second_difference", -_create_second_difference(10)
    yield "pivot", "centrosymmetric", _create_centrosymmetric(rng, 10)
    # With u near -v, h(u) + h(v) is about 1e-6: far above tau, but not once multiplied by the gap.
    V = _create_orthonormal(rng, 16, 16)
    U = -_orthonormalize_columns(V + 1e-6 * rng.standard_normal(V.shape))
    yield "gap", "close_values", U * (1 + 1e-8 * np.arange(16)) @ V.T
    yield "gap", "autocorrelation", _create_toeplitz(0.9 ** np.arange(60))


def _iter_basis_inputs(rng: np.random.Generator) -> _Inputs:
    yield "cluster", "identity", np.eye(5)
    yield "cluster", "orthogonal", _create_orthonormal(rng, 12, 12)
    yield "cluster", "repeated", _create_matrix(rng, 11, 8, [5, 2, 2, 2, 1, 0.5, 0.5, 0.25])
    yield "cluster", "circulant", _create_toeplitz(np.r_[3.0, -1, np.zeros(9), -1])
    yield "cluster", "size_128", _create_matrix(rng, 132, 132, np.r_[5.0, 4, 3, 2, np.ones(128)])
    values = np.linspace(1, 0.25, 16)
    yield "groups", "within_rtol", _create_matrix(rng, 20, 20, np.r_[values, values[4:8] - 6e-13])
    yield "groups", "beyond_rtol", _create_matrix(rng, 20, 20, np.r_[values, values[4:8] - 1e-9])
    # The constant vectors get a value of 6e-13: under rtol, but far above the noise.
    centering = np.eye(49) - 1 / 49
    centered = centering @ rng.standard_normal((49, 49)) @ centering
    yield "rank", "small_value", centered / np.linalg.norm(centered, 2) + 6e-13 / 49
    yield "null", "zero", np.zeros((5, 4))
    yield "null", "ones", np.ones((6, 6))
    yield "null", "low_rank", _create_matrix(rng, 12, 9, [4, 3, 2, 1])
    yield "null", "duplicated_columns", np.tile(rng.standard_normal((10, 3)), 2)
    yield "null", "half_rank", _create_matrix(rng, 72, 72, np.linspace(2, 1, 36))
    yield "reflector", "low_rank", _create_matrix(rng, 90, 70, np.linspace(2, 1, 10))
    smooth = _create_polynomials(120, 4) * [4, 3, 2, 1] @ _create_polynomials(100, 4).T
    yield "reflector", "smooth", smooth
    yield "large_cluster", "size_129", _create_matrix(rng, 132, 132, np.r_[4.0, 3, 2, np.ones(129)])
    polynomials = _create_polynomials(160, 3)
    yield "large_cluster", "smooth", np.eye(160) + polynomials * [3, 2, 1] @ polynomials.T


def _iter_form_inputs(rng: np.random.Generator) -> _Inputs:
    yield "wide", "random", rng.standard_normal((6, 9))
    yield "wide", "negative_entries", -rng.random((3, 7))
    yield "wide", "difference", np.diff(np.eye(9), axis=0)
    yield "wide", "repeated", _create_matrix(rng, 7, 12, [3, 2, 2, 2, 1])
    yield "complex", "random", _create_matrix(rng, 12, 8, np.arange(1.0, 9), is_complex=True)
    yield "complex", "hermitian", _create_hermitian(rng, [4.0, -3, 2, -1, -0.5], is_complex=True)
    yield "complex", "fourier", np.fft.fft(np.eye(8))
    yield "complex", "wide", _create_matrix(rng, 7, 10, [3, 2, 2, 2, 1], is_complex=True)
    yield "complex", "low_rank", _create_matrix(rng, 50, 45, [3, 2, 1], is_complex=True)


def _iter_precision_inputs(rng: np.random.Generator) -> _Inputs:
    large_column = 2e16 * (1 + rng.random((40, 1)))
    decades = np.logspace(0, -18, 10)
    yield "scale", "large_column", np.hstack([large_column, rng.standard_normal((40, 4))])
    yield "scale", "descending_columns", rng.standard_normal((14, 10)) * decades
    yield "scale", "collinear_columns", np.hstack([large_column, large_column / 3])
    yield "scale", "diagonal", np.diag([1, -1e-13, 1e-17, -1e-21])
    yield "refinement", "ascending_columns", rng.standard_normal((14, 10)) * decades[::-1]
    scales = rng.permutation(np.logspace(0, -18, 30))
    yield "refinement", "shuffled_columns", rng.standard_normal((40, 30)) * scales
    yield "refinement", "shuffled_rows", rng.standard_normal((30, 30)) * scales[:, None]
    yield "refinement", "calendar_years", np.vander(np.arange(1990.0, 2021), 4, increasing=True)
    yield "float32", "random", rng.standard_normal((12, 8)).astype(np.float32)
    yield "float32", "low_rank", _create_matrix(rng, 60, 30, [4, 3, 2, 1]).astype(np.float32)
    yield "float32", "repeated", _create_matrix(rng, 10, 6, [3, 2, 2, 2, 1, 1]).astype(np.float32)
    yield "ill_conditioned", "hilbert", 1 / (1 + np.add.outer(np.arange(20), np.arange(20)))
    yield "ill_conditioned", "sinc", _create_toeplitz(np.sinc(0.3 * np.arange(32)))
    yield "ill_conditioned", "vandermonde", np.vander(np.linspace(-1, 1, 30), 24)
    yield "ill_conditioned", "graded", _create_matrix(rng, 24, 20, np.logspace(0, -19, 20))


def _create_orthonormal(
    rng: np.random.Generator, row_count: int, column_count: int, is_complex: bool = False
) -> Array:
    real, imaginary = rng.standard_normal((2, row_count, column_count))
    return _orthonormalize_columns(real + 1j * imaginary if is_complex else real)


def _orthonormalize_columns(x: Array) -> Array:
    """Return the Q of a QR factorization, with signs that do not depend on the platform."""
    Q, R = np.linalg.qr(x)
    return Q * np.sign(R.diagonal())


def _create_matrix(
    rng: np.random.Generator, m: int, n: int, values: ArrayLike, is_complex: bool = False
) -> Array:
    """Return an ``m`` x ``n`` matrix with random vectors, whose nonzero values are ``values``."""
    U, V = (_create_orthonormal(rng, size, np.size(values), is_complex) for size in (m, n))
    return U * np.asarray(values) @ adjoint(V)


def _create_hermitian(
    rng: np.random.Generator, eigenvalues: ArrayLike, is_complex: bool = False
) -> Array:
    Q = _create_orthonormal(rng, np.size(eigenvalues), np.size(eigenvalues), is_complex)
    matrix = Q * np.asarray(eigenvalues) @ adjoint(Q)
    return (matrix + adjoint(matrix)) / 2


def _create_centrosymmetric(rng: np.random.Generator, half_order: int) -> Array:
    """Return a symmetric matrix of which half the vectors are antisymmetric, with a score of 0."""
    half = _create_orthonormal(rng, half_order, half_order)
    Q = np.block([[half, half], [half[::-1], -half[::-1]]]) / np.sqrt(2)
    return Q * np.arange(1, 2 * half_order + 1) @ Q.T


def _create_toeplitz(first_column: Array) -> Array:
    indices = np.arange(len(first_column))
    return first_column[abs(indices[:, None] - indices)]


def _create_second_difference(order: int) -> Array:
    return _create_toeplitz(np.r_[2.0, -1, np.zeros(order - 2)])


def _create_polynomials(length: int, count: int) -> Array:
    """Return orthonormal polynomials, in whose complement a long pivoted basis is unstable."""
    return _orthonormalize_columns(np.vander(np.linspace(-1, 1, length), count, increasing=True))
