"""The thresholds that define the convention, and those that engines must meet to serve it.

docs/convention.md gives the reason for each value.
"""

import math
from typing import NamedTuple

from steadysvd._utils.arrays import FLOAT32, DType, get_real_dtype

#: Incremented whenever any input's canonical factors change.
CONVENTION_VERSION = 2

EPSILON = 2.0**-52
SINGLE_EPSILON = 2.0**-23

#: Default ``tau`` for factors computed in double precision, which all of ours are.
TAU = 3e-13
#: Default ``tau`` for factors that another program computed in single precision.
SINGLE_TAU = 3e-6

#: Grouping and rank change the product by up to ``rtol``, which this keeps under 1e-12.
_MAX_RTOL_GROWTH = 3

#: Values under this fraction of the largest form the tail, where a scale can be less than 1.
TAIL_THRESHOLD = 1e-3
#: A component's scale is this multiple of the size of its entries, and at least ``MIN_SCALE``.
SCALE_FACTOR, MIN_SCALE = 100.0, 1e-12
#: Under this scale, errors of ``EPSILON * S[0]`` could change a decision.
REFINEMENT_SCALE = 0.1
#: Values further apart than this fraction of their own size are grouped only within round-off.
MAX_RELATIVE_SPREAD = 1e-3
#: Round-off spreads equal eigenvalues both ways, over this multiple of ``noise``.
EIGENVALUE_NOISE_FACTOR = 4
#: Exact projectors of floating-point matrices have algebraic entries, so none ties with this.
PIVOT_THRESHOLD = math.pi / 4
#: Past these counts a pivoted basis can be ill-conditioned, and a block reflector continues it.
MAX_PIVOTED_NULL_VECTORS, MAX_PIVOTED_CLUSTER = 32, 128

#: A Gram matrix resolves singular values down to this fraction of the largest, with noise
#: still well under ``TAU``.
GRAM_RCOND = 1 / 30
#: Down to this fraction, the vectors ``A v / s`` are as orthogonal as LAPACK's with no correction.
REORTHOGONALIZATION_THRESHOLD = 1 / 3
#: A shortcut that skips the convention may truncate only at a relative gap above this, which no
#: group spans in single precision either.
MIN_TRUNCATION_GAP = 1e-6


class Thresholds(NamedTuple):
    """The convention's tolerances for one shape, each relative to a component's scale."""

    #: The least product of score and gap that decides a sign.
    tau: float
    #: The widest spread of values that count as equal.
    rtol: float
    #: The solver's round-off. No smaller value counts as rank.
    noise: float


def compute_thresholds(tau: float, shape: tuple[int, ...]) -> Thresholds:
    """Return the thresholds for matrices of this shape. A raised ``tau`` declares more noise."""
    rtol = compute_rtol(tau, shape)
    round_off = EPSILON * max(*shape[-2:], 16)
    return Thresholds(tau, rtol, rtol if tau > TAU else min(round_off, rtol))


def compute_rtol(tau: float, shape: tuple[int, ...]) -> float:
    """Return the widest spread, relative to the largest value, of values that count as equal."""
    growth = math.sqrt(min(shape[-2:]))
    return tau * (growth if tau > TAU else min(growth, _MAX_RTOL_GROWTH))


def get_default_tau(dtype: DType) -> float:
    """Return ``tau`` for factors that were computed in ``dtype``."""
    return SINGLE_TAU if get_real_dtype(dtype) == FLOAT32 else TAU


def get_noise_epsilon(dtype: DType) -> float:
    """Return the epsilon behind ``input_noise`` for results of ``dtype``: 0 in double precision."""
    return SINGLE_EPSILON if get_real_dtype(dtype) == FLOAT32 else 0.0


def get_singular_rcond(dtype: DType) -> float:
    """Return the reciprocal condition under which a matrix with unit diagonal may be singular."""
    return SINGLE_EPSILON / 2 if get_real_dtype(dtype) == FLOAT32 else 8 * EPSILON


def get_hermitian_tolerance(dtype: DType) -> float:
    """Return the relative skew part that is attributed to round-off: half the digits."""
    return 2.0**-12 if get_real_dtype(dtype) == FLOAT32 else 2.0**-26


def get_skew_tolerances(dtype: DType) -> tuple[float, float]:
    """Return the skew part allowed relative to an entry's rows, and relative to the largest."""
    return get_hermitian_tolerance(dtype), 32 * (get_noise_epsilon(dtype) or EPSILON)
