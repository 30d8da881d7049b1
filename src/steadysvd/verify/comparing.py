"""``compare``: test whether two decompositions are the same, and classify their differences."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.options import validate_fraction
from steadysvd._core.tolerances import TAU
from steadysvd._utils.arrays import Array, adjoint
from steadysvd.verify.bounds import ErrorBounds, compute_error_bounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.canonicalization import find_fragile_components
from steadysvd.verify.directions import match_directions
from steadysvd.verify.fixing import canonicalize_candidate
from steadysvd.verify.messages import (
    Finding,
    format_batch_indices,
    format_components,
    format_percentage,
    format_shape,
)
from steadysvd.verify.precision import Precision, decode_factors, rescale_integer_values
from steadysvd.verify.relations import (
    DIFFERENT,
    IDENTICAL,
    RELATIONS,
    classify_components,
    diagnose_difference,
)


class _Operand(NamedTuple):
    """One of the two results, decoded."""

    factors: CandidateSVD
    precision: Precision
    bounds: ErrorBounds


class _OperandPair(NamedTuple):
    """Both results. ``reference`` has at least as many components as ``candidate``."""

    reference: _Operand
    candidate: _Operand
    tol: float | None

    @property
    def bounds(self) -> ErrorBounds:
        """The sum of both bounds, over the components that both results have."""
        shared_components = np.s_[:, : self.candidate.factors.component_count]
        reference_bounds = self.reference.bounds.select_values(shared_components)
        return self.candidate.bounds.add_bounds(reference_bounds)

    def select_chunk(self, chunk_slice: slice) -> tuple[CandidateSVD, CandidateSVD, ErrorBounds]:
        return (
            self.reference.factors.select_matrices(chunk_slice).to_working_dtype(),
            self.candidate.factors.select_matrices(chunk_slice).to_working_dtype(),
            self.bounds.select_values(chunk_slice),
        )

    def classify_components(self) -> tuple[Array, Array, Array]:
        chunks = self.reference.factors.map_chunks(
            lambda chunk_slice: classify_components(*self.select_chunk(chunk_slice))
        )
        codes, agrees, extra_vectors_agree = map(np.concatenate, zip(*chunks, strict=True))
        return codes, agrees, extra_vectors_agree

    def canonicalize_operands(self) -> "_OperandPair":
        # Single and double precision make the same decisions only at the same tau.
        precisions = self.reference.precision, self.candidate.precision
        tau = None if any(p.vector_format for p in precisions) else max(p.tau for p in precisions)
        operands = []
        for operand in (self.reference, self.candidate):
            U, S, Vh = canonicalize_candidate(operand.factors, operand.precision, tau=tau)
            operands.append(operand._replace(factors=CandidateSVD(U, S, adjoint(Vh))))
        return _OperandPair(operands[0], operands[1], self.tol)

    def find_fragile_components(self) -> Array:
        """Return the components that either result's precision leaves undecided in the other."""
        count = self.candidate.factors.component_count
        is_fragile = np.zeros(self.candidate.factors.S.shape, bool)
        for operand, other in ((self.reference, self.candidate), (self.candidate, self.reference)):
            factors, precision = operand.factors, operand.precision
            a = None
            if precision.tau == TAU and not (precision.vector_format or factors.is_truncated):
                # The thresholds of a badly scaled matrix depend on its row and column norms.
                U, S, V = factors.truncate_components(factors.component_count)
                a = U * S[:, None] @ adjoint(V)
            canonical = canonicalize_candidate(factors, precision, a=a)
            is_fragile |= find_fragile_components(
                canonical, other.factors.S, other.precision, other.bounds, self.tol
            )[:, :count]
        return is_fragile


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of :func:`compare`. It is true if the two are equivalent, and prints as a report.

    Attributes
    ----------
    agreement : float
        The fraction of components whose vectors point the same way in both results, as given.
    findings : tuple of Finding
        What :func:`check` finds in the first matrix that differs, with the product of the other
        result as ``a``.
    precision : tuple of str
        The inferred precision of each result.
    notes : tuple of str
        Remarks on the components and extra vectors that were not compared or that may differ.

    Examples
    --------
    >>> report = compare((np.eye(2), [3, 2], np.eye(2)), (-np.eye(2), [3, 2], -np.eye(2)))
    >>> bool(report), report.identical, report.counts
    (True, False, {'flipped': 2})
    """

    codes: Array
    agreement: float
    findings: tuple[Finding, ...]
    precision: tuple[str, str]
    notes: tuple[str, ...]
    _extra_vectors_agree: Array
    _operands: _OperandPair

    @property
    def relation(self) -> Array:
        """The relation of each component of the second result, or of the first if it has fewer.

        It is ``"identical"``, ``"flipped"``, ``"phase"``, ``"reordered"``, ``"rotated"``,
        ``"null"`` or ``"different"``.
        """
        return np.array(list(RELATIONS))[self.codes]

    @property
    def equivalent(self) -> bool:
        """Whether the results differ only in choices that an SVD leaves open."""
        return not (self.codes == DIFFERENT).any()

    @property
    def identical(self) -> bool:
        """Whether signs, order and bases agree too, apart from the ``fragile`` differences."""
        if not self.equivalent or (self.codes.any() and self.codes[~self.fragile].any()):
            return False
        # The extra vectors complete the last component's basis, and are fragile if it is.
        return bool(
            self._extra_vectors_agree.all()
            or (self._extra_vectors_agree | self._is_fragile[:, -1:].any(axis=1)).all()
        )

    @cached_property
    def fragile(self) -> Array:
        """A mask of the components that differ, but could under the convention, by round-off."""
        may_be_fragile = (self.codes != IDENTICAL) & (self.codes != DIFFERENT)
        if not may_be_fragile.any():
            return may_be_fragile
        with np.errstate(all="ignore"):
            _, is_equal = match_directions(*self._operands.select_chunk(slice(None)))
        return may_be_fragile & (is_equal | self._is_fragile).reshape(self.codes.shape)

    @cached_property
    def _is_fragile(self) -> Array:
        try:
            return self._operands.find_fragile_components()
        except ValueError:  # a result to which the convention cannot be applied
            return np.zeros(self._operands.candidate.factors.S.shape, bool)

    @cached_property
    def agreement_after(self) -> float:
        """``agreement`` after applying the convention to both; 0 if that fails for either."""
        try:
            operands = self._operands.canonicalize_operands()
        except ValueError:
            return 0.0
        return _compute_true_fraction(operands.classify_components()[1])

    @property
    def counts(self) -> dict[str, int]:
        """The number of components with each relation that occurs."""
        counts = np.bincount(self.codes.ravel(), minlength=len(RELATIONS)).tolist()
        return {name: count for name, count in zip(RELATIONS, counts, strict=True) if count}

    @property
    def verdict(self) -> str:
        """The first line of the report."""
        if self.identical:
            exception = ", apart from fragile components" if self.fragile.any() else ""
            return f"IDENTICAL: the same values and vectors{exception}"
        if self.equivalent:
            return "EQUIVALENT: the same decomposition, up to choices that an SVD leaves open"
        is_different = (self.codes == DIFFERENT).any(axis=-1)
        location = f" in {format_batch_indices(is_different)}" if is_different.ndim else ""
        return f"DIFFERENT{location}: not the same decomposition"

    def __bool__(self) -> bool:
        return self.equivalent

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"- {finding.message}" for finding in self.findings)]
        lines += format_relations(self)
        if self.fragile.any():
            lines.append(
                f"fragile, so round-off alone can differ: {format_components(self.fragile)}"
            )
        before, after = format_percentage(self.agreement), format_percentage(self.agreement_after)
        lines.append(f"directions that agree: {before} as given, {after} under the convention")
        lines += [*self.notes, f"judged at {' and '.join(dict.fromkeys(self.precision))}"]
        return "\n  ".join(lines)


def format_relations(comparison: Comparison) -> list[str]:
    """Return one line for each relation that occurs."""
    return [
        f"{description}: {format_components(comparison.codes == code)}"
        for code, description in enumerate(RELATIONS.values())
        if code in comparison.codes
    ]


def compare(first: Any, second: Any, *, tol: float | None = None) -> Comparison:
    """Test whether two results are the same SVD, and classify how each component differs.

    The matrix is not needed. The tolerances follow the precision that the entries show: double,
    single, a count of printed digits, or a fixed-point format.

    Parameters
    ----------
    first, second : SVD or tuple of array_like
        Results or ``(U, S, Vh)`` tuples, of one matrix or a batch. If one is truncated, only the
        components that it has are compared.
    tol : float, optional
        The error of each solver, relative to the largest value, if one stopped early.

    Returns
    -------
    Comparison
        True if the results are equivalent.

    Raises
    ------
    ValueError
        If the shapes do not match, or ``tol`` is not between 0 and 1.
    TypeError
        If a result is not a sequence of three numeric arrays.

    Examples
    --------
    >>> signs = np.diag([1, -1])
    >>> report = compare((np.eye(2), [3, 2], np.eye(2)), (signs, [3, 2], signs))
    >>> report.equivalent, report.agreement, report.relation.tolist()
    (True, 0.5, ['identical', 'flipped'])
    """
    tol = None if tol is None else validate_fraction(tol, "tol")
    first_operand, second_operand, batch_shape = _decode_operands(first, second, tol)
    first_count = first_operand.factors.component_count
    second_count = second_operand.factors.component_count
    if first_count >= second_count:
        operands = _OperandPair(first_operand, second_operand, tol)
    else:
        operands = _OperandPair(second_operand, first_operand, tol)
    codes, agrees, extra_vectors_agree = operands.classify_components()

    findings = []
    if (is_different := (codes == DIFFERENT).any(axis=1)).any():
        index = int(is_different.argmax())
        findings = diagnose_difference(*operands.select_chunk(slice(index, index + 1)))
    notes = [] if tol is None else [f"each solver is allowed an error of {tol:g}"]
    if first_count != second_count:
        total_count = max(first_count, second_count)
        notes.append(f"only {codes.shape[1]} of {total_count} components are in both")
    if not extra_vectors_agree.all():
        notes.append("the extra vectors of the full factors differ, as they may")
    return Comparison(
        codes.reshape(*batch_shape, codes.shape[1]),
        _compute_true_fraction(agrees),
        tuple(findings),
        (str(first_operand.precision), str(second_operand.precision)),
        tuple(notes),
        extra_vectors_agree,
        operands,
    )


def _decode_operands(
    first: Any, second: Any, tol: float | None
) -> tuple[_Operand, _Operand, tuple[int, ...]]:
    """Return both operands and their batch shape."""
    first_factors, batch_shape = _create_candidate(first, "first")
    second_factors, second_batch_shape = _create_candidate(second, "second")
    first_shape = batch_shape + first_factors.matrix_shape
    if first_shape != (second_shape := second_batch_shape + second_factors.matrix_shape):
        raise ValueError(
            f"the first result is of a matrix of {format_shape(first_shape)}, "
            f"the second of one of {format_shape(second_shape)}"
        )
    decoded = [
        decode_factors(first_factors, other_values=second_factors.S),
        decode_factors(second_factors, other_values=first_factors.S),
    ]
    for index in (1, 0):
        if decoded[index][1].value_unit:
            other_largest_value = float(abs(decoded[1 - index][0].S).max(initial=0))
            decoded[index] = rescale_integer_values(*decoded[index], other_largest_value)
            break
    first_operand, second_operand = (
        _Operand(factors, precision, compute_error_bounds(factors, precision, tol=tol))
        for factors, precision in decoded
    )
    return first_operand, second_operand, batch_shape


def _create_candidate(result: Any, name: str) -> tuple[CandidateSVD, tuple[int, ...]]:
    if not isinstance(result, tuple | list) or len(result) != 3:
        raise TypeError(f"{name} must be an SVD or a (U, S, Vh) tuple, not {type(result).__name__}")
    try:
        return CandidateSVD.from_factors(*result)
    except ValueError as error:
        raise ValueError(f"in the {name} result, {error}") from None


def _compute_true_fraction(mask: Array) -> float:
    return int(np.count_nonzero(mask)) / mask.size if mask.size else 1.0
