"""A port's results on the conformance inputs, and the report on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from steadysvd._core.results import SVD
from steadysvd._core.tolerances import CONVENTION_VERSION
from steadysvd._utils.arrays import Array
from steadysvd.verify.bounds import compute_error_bounds
from steadysvd.verify.candidates import CandidateSVD
from steadysvd.verify.checking import check
from steadysvd.verify.conformance.cases import RULES, Case
from steadysvd.verify.convention import VIOLATION_KINDS
from steadysvd.verify.directions import compute_distance_limits
from steadysvd.verify.messages import Finding, format_percentage
from steadysvd.verify.precision import decode_factors

_MAX_LISTED_NAMES, _MAX_LISTED_ERRORS = 3, 5


@dataclass(frozen=True)
class CaseResult:
    """The outcome for one input. A port that gave no result has one finding, of kind ``error``."""

    name: str
    rule: str
    agreeing_count: int
    tested_count: int
    fragile_count: int
    precision: str | None
    findings: tuple[Finding, ...]

    @property
    def violates_convention(self) -> bool:
        """Whether the result is an SVD, but not the canonical one."""
        return any(finding.kind in VIOLATION_KINDS for finding in self.findings)


@dataclass(frozen=True, repr=False)
class ConformanceReport:
    """The outcomes in the order of ``RULES``, and the failure of a port that ran once for all."""

    results: tuple[CaseResult, ...]
    process_error: str | None = None

    @property
    def ok(self) -> bool:
        return not (self.process_error or any(result.findings for result in self.results))

    @property
    def violated_rule(self) -> str | None:
        """The rule of the first input with a wrong result. None if the solver itself is wrong."""
        first = next(
            (result for result in self.results if result.precision and result.findings), None
        )
        if first is None or (first.rule == "sign" and not first.violates_convention):
            return None
        # No input has null values to test without null vectors.
        return "rank" if (first.rule, first.findings[0].kind) == ("null", "rank") else first.rule

    def to_dict(self) -> dict[str, Any]:
        """Return the fields of the JSON report."""
        return {
            "ok": self.ok,
            "convention_version": CONVENTION_VERSION,
            "agreement": _compute_agreement(self.results),
            "violated_rule": self.violated_rule,
            "process_error": self.process_error,
            "inputs": [
                asdict(result) | {"findings": [finding._asdict() for finding in result.findings]}
                for result in self.results
            ],
        }

    def __repr__(self) -> str:
        return "\n  ".join(
            [*self._iter_summary_lines(), *self._iter_table_lines(), *self._iter_failure_lines()]
        )

    def _iter_summary_lines(self) -> Iterator[str]:
        agreeing_count = sum(result.agreeing_count for result in self.results)
        tested_count = sum(result.tested_count for result in self.results)
        yield (
            f"{'OK' if self.ok else 'FAILED'}: "
            f"{format_percentage(_compute_agreement(self.results))} agreement with version "
            f"{CONVENTION_VERSION} of the convention: {agreeing_count:,} of {tested_count:,} "
            f"components, in {len(self.results)} inputs"
        )
        if fragile_count := sum(result.fragile_count for result in self.results):
            yield f"{fragile_count:,} more are fragile at the port's precision, and were not tested"
        if precisions := [result.precision for result in self.results if result.precision]:
            yield f"most results were judged at {max(precisions, key=precisions.count)}"

    def _iter_table_lines(self) -> Iterator[str]:
        yield f"{'rule':<16}{'inputs passed':>14}{'agreement':>11}"
        for rule in RULES:
            results = [result for result in self.results if result.rule == rule]
            passed = f"{sum(not result.findings for result in results)} of {len(results)}"
            is_tested = any(result.tested_count for result in results)
            agreement = format_percentage(_compute_agreement(results)) if is_tested else "-"
            yield f"{rule:<16}{passed if results else 'skipped':>14}{agreement:>11}"

    def _iter_failure_lines(self) -> Iterator[str]:
        if rule := self.violated_rule:
            yield f"first rule violated: {rule} ({RULES[rule]})"
            violations = [result for result in self.results if result.violates_convention]
            for result in violations:
                if result.rule == rule or (rule, result.rule) == ("rank", "null"):
                    yield from (f"- {result.name}: {f.message}" for f in result.findings)
        names_by_message = defaultdict(list)
        for result in self.results:
            if result.findings and not result.violates_convention:
                finding = result.findings[0]
                prefix = "" if finding.kind == "error" else "not an SVD: "
                names_by_message[prefix + finding.message].append(result.name)
        for message, names in list(names_by_message.items())[:_MAX_LISTED_ERRORS]:
            omitted_count = len(names) - _MAX_LISTED_NAMES
            suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
            yield f"{', '.join(names[:_MAX_LISTED_NAMES])}{suffix}: {message}"
        if len(names_by_message) > _MAX_LISTED_ERRORS:
            yield f"{len(names_by_message) - _MAX_LISTED_ERRORS} more errors are listed by --json"
        if self.process_error and self.process_error not in names_by_message:
            yield self.process_error


def compute_expected_result(case: Case) -> tuple[SVD, Array]:
    """Return the canonical thin factors, and the distance within which each vector must lie."""
    from steadysvd._linalg.decompositions import svd

    expected = svd(case.matrix)
    factors, precision = decode_factors(CandidateSVD.from_factors(*expected)[0], case.matrix)
    is_isolated = np.isin(expected.diagnostics.kind, ("data", "tie"))[None]
    limits = compute_distance_limits(factors, compute_error_bounds(factors, precision), is_isolated)
    return expected, limits[0, :-1]


def evaluate_factors(case: Case, factors: Sequence[Any], tol: float | None = None) -> CaseResult:
    """Check a port's thin or full ``U, S, Vh``. Raise ``ValueError`` if their shapes are wrong."""
    report = check(case.matrix, *factors, tol=tol, convention=True)
    assert report.agrees is not None
    assert report.fragile is not None
    if (count := len(report.agrees)) < min(case.matrix.shape):
        raise ValueError(f"it has {count} of the {min(case.matrix.shape)} components")
    fragile_count = int(report.fragile.sum())
    counts = int(report.agrees.sum()), count - fragile_count, fragile_count
    return CaseResult(case.name, case.rule, *counts, report.precision, report.findings)


def create_failed_result(case: Case, message: str) -> CaseResult:
    """Return the outcome for an input without a result. None of its components agrees."""
    findings = (Finding("error", message),)
    return CaseResult(case.name, case.rule, 0, min(case.matrix.shape), 0, None, findings)


def _compute_agreement(results: Sequence[CaseResult]) -> float:
    tested_count = sum(result.tested_count for result in results)
    return sum(result.agreeing_count for result in results) / tested_count if tested_count else 1.0
