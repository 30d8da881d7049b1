"""Bounds on the errors that a correct decomposition can have at a given precision."""

import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import is_sparse
from steadysvd._utils.arrays import Array
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.precision import Precision
from steadysvd.verify.quantization import (
    DecimalDigits,
    FixedPoint,
    count_digits,
    find_binary_step,
    sample_entries,
    sample_matrix_entries,
)

#: No quantization accounts for a larger error in a unit vector.
_MAX_VECTOR_ERROR = 0.05
#: Lanczos solvers such as PROPACK keep their vectors orthogonal to only half the digits.
_SEMIORTHOGONALITY = 2.0**-26
#: The high bits of a fixed-point word that ``S`` or the matrix may leave unused.
_HEADROOM_BITS = 4


class ErrorBounds(NamedTuple):
    """The largest errors that a precision accounts for.

    Attributes
    ----------
    noise
        The solver's error, relative to the largest value.
    vector_norm
        The norm of the quantization error of one vector.
    vector_projection
        The projection of that error on any singular vector.
    values
        The quantization error of each value, in the shape of ``S``; or 0.
    matrix
        The 2-norm of the quantization error of the matrix.
    """

    noise: float
    vector_norm: float
    vector_projection: float
    values: Any
    matrix: float

    @property
    def orthogonality(self) -> float:
        """The bound on an entry of ``U^H U - I`` or ``V^H V - I``."""
        return self.noise + 2 * self.vector_projection + self.vector_norm**2

    def add_bounds(self, other: "ErrorBounds") -> "ErrorBounds":
        return ErrorBounds(*(x + y for x, y in zip(self, other, strict=True)))

    def select_values(self, index: Any) -> "ErrorBounds":
        if isinstance(self.values, np.ndarray):
            return self._replace(values=self.values[index])
        return self

    def compute_residual_bound(self, S: Array, largest_value: Array) -> Array:
        """Bound the part of ``A v`` that is orthogonal to ``u``, and that of ``A^H u`` to ``v``."""
        if not self.vector_norm:
            return self.noise * largest_value
        vector_error = self.vector_norm * (largest_value + abs(S))
        return self.noise * largest_value + vector_error + self.values + self.matrix

    def compute_value_bound(self, S: Array, largest_value: Array) -> Array:
        """Bound ``u^H A v - s``, where the largest value multiplies only second-order errors."""
        if not self.vector_norm:
            return self.noise * largest_value + self.values
        second_order = (self.noise + 2 * self.vector_norm**2) * largest_value
        return second_order + 2 * self.vector_projection * abs(S) + self.values + self.matrix


def compute_error_bounds(
    candidate: CandidateSVD, precision: Precision, a: Any = None, tol: float | None = None
) -> ErrorBounds:
    """Return the bounds for ``candidate`` at ``precision``. ``tol`` replaces the solver's noise."""
    # Version 1 of the convention could itself add this much to the residual, inside a group.
    noise = 2 * precision.tau * math.sqrt(min(candidate.matrix_shape)) if tol is None else tol
    projection = _SEMIORTHOGONALITY if candidate.is_truncated and tol is None else 0.0
    norm = projection / 2
    sides = (candidate.U, precision.u_format), (candidate.V, precision.v_format)
    for vectors, quantization in sides:
        if quantization:
            magnitudes = np.nan_to_num(abs(vectors), nan=0, posinf=0).astype(float)
            step = float(quantization.compute_step(min(magnitudes.max(), 0.5)))
            entry_error = quantization.max_error_steps * step
            entry_error *= math.sqrt(2) if vectors.dtype.kind == "c" else 1
            norm = max(norm, min(entry_error * math.sqrt(vectors.shape[1]), _MAX_VECTOR_ERROR))
            projection = max(projection, min(entry_error * magnitudes.sum(axis=1).max(), norm))

    value_errors = precision.s_format.compute_step(candidate.S) / 2 if precision.s_format else 0.0
    vector_format, matrix_entry_error = precision.vector_format, 0.0
    if isinstance(vector_format, FixedPoint):
        step_array = compute_fixed_point_value_step(candidate, precision, vector_format)
        # One step from truncation, and one from values that `fix` merges into a cluster.
        value_errors = value_errors + np.broadcast_to(2 * step_array, candidate.S.shape)
        matrix_entry_error = _compute_fixed_point_matrix_error(a, vector_format)
    elif vector_format:
        matrix_entry_error = _compute_decimal_matrix_error(a, vector_format)
    matrix_error = matrix_entry_error * sum(map(math.sqrt, candidate.matrix_shape))
    return ErrorBounds(noise, norm, projection, value_errors, matrix_error)


def compute_fixed_point_value_step(
    candidate: CandidateSVD, precision: Precision, vector_format: FixedPoint
) -> Array:
    """Return the resolution of ``S`` beside fixed-point vectors, for each matrix."""
    # A fixed-point solver scales the matrix to fit its words, so the largest value sets a floor.
    relative_step = np.nan_to_num(candidate.largest_value.astype(float)) / vector_format.full_scale
    sample = sample_entries(candidate.S * 1.0)
    step = min(find_binary_step(sample), _compute_max_step(sample, vector_format))
    return np.maximum(relative_step, max(step, precision.value_unit))


def _compute_max_step(sample: Array, vector_format: FixedPoint) -> float:
    """Return the coarsest plausible step. Entries on a coarser grid are short but exact."""
    full_scale_value = max(1.0, float(abs(sample).max(initial=0)) * 2**_HEADROOM_BITS)
    return full_scale_value / vector_format.full_scale


def _compute_fixed_point_matrix_error(a: Any, vector_format: FixedPoint) -> float:
    """A matrix is exact unless it lies on a grid about as fine as that of its factors."""
    if (is_sparse(a) or isinstance(a, np.ndarray)) and a.dtype.kind in "iu":
        a = a.astype(float)
    sample = sample_matrix_entries(a)
    step = find_binary_step(sample)
    return step if step <= _compute_max_step(sample, vector_format) else 0.0


def _compute_decimal_matrix_error(a: Any, vector_format: DecimalDigits) -> float:
    """A matrix is exact unless it is printed in the format of its factors."""
    sample = sample_matrix_entries(a)
    digits = count_digits(sample)
    if digits is None or digits.significant_digits < 2:
        return 0.0
    has_same_places = digits.decimal_places == vector_format.decimal_places
    if has_same_places or digits.significant_digits >= max(vector_format.significant_digits, 5):
        return float(digits.compute_step(abs(sample).max())) / 2
    return 0.0
