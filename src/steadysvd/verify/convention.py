"""Whether a valid decomposition follows the convention, and which step it violates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.results import SVD, reshape_diagnostics
from steadysvd._core.tolerances import MAX_RELATIVE_SPREAD
from steadysvd._utils.arrays import Array
from steadysvd.verify.bounds import ErrorBounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.canonicalization import find_fragile_components
from steadysvd.verify.directions import (
    match_directions,
    match_extra_vectors,
)
from steadysvd.verify.messages import Finding, format_components
from steadysvd.verify.precision import Precision

#: The messages by ``Finding.kind``, in the order of the convention's steps.
_MESSAGES = {
    "refinement": "step 1, refinement: the vectors are inaccurate in {}",
    "rank": "step 2, rank: S must be exactly 0 for null components and only for them, unlike {}",
    "groups": "step 3, groups: vectors of values that count as distinct are mixed in {}",
    "sign": "step 4, sign: h(u) + h(v) must be real and positive in {}",
    "tie": "step 4, tie: h(u) + h(v) is too small to decide, and the fallback differs in {}",
    "cluster": "step 5, cluster: the basis of a repeated value differs in {}",
    "null": "step 6, null space: the basis differs in {}",
}
VIOLATION_KINDS = tuple(_MESSAGES)
_VIOLATION_CODES = {kind: code for code, kind in enumerate(VIOLATION_KINDS, start=1)}


class ConventionResult(NamedTuple):
    """Arrays over a flat batch, with one column for each component and each extra vector.

    Attributes
    ----------
    violation_codes
        0 where the candidate agrees with the convention or the component is fragile.
    is_fragile
        Whether round-off at the candidate's precision can change the component.
    """

    violation_codes: Array
    is_fragile: Array

    def iter_findings(self, matrix_index: int) -> Iterator[Finding]:
        for kind, code in _VIOLATION_CODES.items():
            if (mask := self.violation_codes[matrix_index] == code).any():
                yield Finding(kind, _MESSAGES[kind].format(format_components(mask)))


@np.errstate(all="ignore")
def check_convention(
    a: Any, candidate: CandidateSVD, precision: Precision, bounds: ErrorBounds, tol: float | None
) -> ConventionResult:
    """Compare ``candidate`` with the canonical factors of ``a``."""
    count, shape = candidate.component_count, (len(candidate.S), candidate.column_count)
    codes, is_fragile = np.zeros(shape, np.int8), np.zeros(shape, bool)
    if not candidate.S.size:
        return ConventionResult(codes, is_fragile)
    reference, result = _compute_reference(a, candidate)
    is_fragile[:, :count] = find_fragile_components(result, candidate.S, precision, bounds, tol)[
        :, :count
    ]
    is_fragile[:, count:] = is_fragile[:, count - 1 : count]

    kind, candidate = result.diagnostics.kind, candidate.to_working_dtype()
    is_isolated = (kind == "data") | (kind == "tie")
    is_parallel, is_equal = match_directions(reference, candidate, bounds, is_isolated)
    has_close_neighbour = _find_close_values(reference.S)[:, :count]
    kind = kind[:, :count]
    conditions = {
        "rank": (candidate.S == 0) != (kind == "null"),
        "": is_equal,
        "null": kind == "null",
        "cluster": kind == "cluster",
        "groups": ~is_parallel & has_close_neighbour,
        "refinement": ~is_parallel,
        "sign": kind == "data",
        "tie": kind == "tie",
    }
    choices = [_VIOLATION_CODES.get(name, 0) for name in conditions]
    codes[:, :count] = np.select(list(conditions.values()), choices)
    codes[:, count:] = ~match_extra_vectors(reference, candidate, bounds) * _VIOLATION_CODES["null"]
    codes[is_fragile] = 0
    return ConventionResult(codes, is_fragile)


def _compute_reference(a: Any, candidate: CandidateSVD) -> tuple[CandidateSVD, SVD]:
    """Return the canonical factors as a flat batch, without and with their diagnostics."""
    from steadysvd._linalg.decompositions import svd

    count = candidate.component_count
    if candidate.is_truncated:
        result = svd(a, k=count + 1)  # the next value determines the gap of the last component
    else:
        result = svd(a, full_matrices=candidate.column_count > count)
    reference, _ = CandidateSVD.from_factors(*map(np.asarray, result))
    diagnostics = reshape_diagnostics(result.diagnostics, reference.S.shape)
    return reference, SVD(*reference.to_factors(), result.engine, diagnostics)


def _find_close_values(S: Array) -> Array:
    """Return a mask of the values that a larger tolerance would group with a neighbour."""
    is_close = np.pad(-np.diff(S) <= MAX_RELATIVE_SPREAD * S[:, :-1], ((0, 0), (1, 1)))
    return is_close[:, :-1] | is_close[:, 1:]
