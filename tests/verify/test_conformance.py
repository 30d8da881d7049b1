"""The conformance kit's inputs, and its verdicts on correct and deliberately wrong ports."""

import mpmath
import numpy as np
import pytest
from scipy import linalg

import steadysvd as ss
from steadysvd.verify.conformance.cases import RULES, create_cases
from steadysvd.verify.conformance.evaluation import (
    ConformanceReport,
    compute_expected_result,
    evaluate_factors,
)
from tests import reference_convention
from tests.verify.factories import round_significant

CASES = create_cases()


def solve_with_reference(a):
    """Apply the plain reference, which lacks step 1, to another LAPACK driver."""
    factors = linalg.svd(a * np.float64(1), lapack_driver="gesvd")
    return reference_convention.apply_to_svd(*factors, a)[:3]


def evaluate_port(solve, last_rule="ill_conditioned"):
    rules = list(RULES)[: list(RULES).index(last_rule) + 1]
    cases = [case for case in CASES if case.rule in rules]
    return ConformanceReport(tuple(evaluate_factors(case, solve(case.matrix)) for case in cases))


def test_every_rule_has_inputs_that_are_not_fragile():
    assert list(dict.fromkeys(case.rule for case in CASES)) == list(RULES)
    for case in CASES:
        fragile = compute_expected_result(case)[0].diagnostics.fragile
        assert fragile.mean() <= (0.6 if case.rule == "ill_conditioned" else 0.1), case.name


@pytest.mark.parametrize(
    "name", ["scale_large_column", "refinement_ascending_columns", "refinement_calendar_years"]
)
def test_expected_factors_of_badly_scaled_inputs_match_mpmath(name):
    (case,) = (case for case in CASES if case.name == name)
    with mpmath.workdps(60):
        factors = mpmath.svd_r(mpmath.matrix(case.matrix))
    U, S, Vh = (np.array(factor.tolist(), float) for factor in factors)
    U = np.hstack([U, linalg.null_space(U.T)])
    U, S, Vh, _ = reference_convention.apply_to_svd(U, S[:, 0], Vh, case.matrix)
    expected, tolerance = compute_expected_result(case)
    np.testing.assert_allclose(expected.S, S, rtol=1e-6)
    assert (abs(expected.U - U[:, : len(S)]) < np.minimum(tolerance, 1e-6)).all()
    np.testing.assert_allclose(expected.Vh, Vh, atol=1e-6)


def test_plain_reference_fails_only_the_refinement_that_it_lacks():
    report = evaluate_port(solve_with_reference)
    assert {result.rule for result in report.results if result.findings} == {"refinement"}
    assert report.violated_rule == "refinement"


def test_correct_port_passes_at_six_digits():
    report = evaluate_port(lambda a: [round_significant(x, 6) for x in ss.svd(a)], "gap")
    assert report.ok
    assert "100% agreement" in str(report)


def solve_without_zeroing_values(a):
    U, _, Vh = ss.svd(a)
    return U, linalg.svdvals(a), Vh


def solve_without_transposing(a):
    """Treat ``V`` as the short side of a wide matrix too, by padding it with zero rows."""
    (m, n), count = a.shape, min(a.shape)
    U, S, Vh = ss.svd(np.vstack([a, np.zeros((max(n - m, 0), n))]))
    return U[:m, :count], S[:count], Vh[:count]


def solve_with_largest_entry_rule(a):
    U, S, Vh = np.linalg.svd(a, full_matrices=False)
    signs = np.sign(Vh[np.arange(len(S)), abs(Vh).argmax(axis=1)])
    return U * signs, S, Vh * signs[:, None]


@pytest.mark.parametrize(
    ("solve", "rule"),
    [
        (np.linalg.svd, "sign"),
        (solve_with_largest_entry_rule, "sign"),
        (solve_without_zeroing_values, "rank"),
        (solve_without_transposing, "wide"),
        (lambda a: ss.canonicalize(*np.linalg.svd(a)), "scale"),
        (lambda a: ss.svd(a * np.float64(1)), "float32"),
    ],
)
def test_report_names_the_rule_that_a_port_violates(solve, rule):
    report = evaluate_port(solve, "null" if rule == "rank" else rule)
    assert not report.ok
    assert report.violated_rule == rule
    assert f"first rule violated: {rule} ({RULES[rule]})" in str(report)


def test_agreement_counts_components():
    def flip_first_component(a):
        U, S, Vh = ss.svd(a)
        U[:, 0], Vh[0] = -U[:, 0], -Vh[0]
        return U, S, Vh

    counts = [min(case.matrix.shape) for case in CASES if case.rule == "sign"]
    agreement = evaluate_port(flip_first_component, "sign").to_dict()["agreement"]
    assert agreement == pytest.approx(1 - len(counts) / sum(counts))


def test_invalid_decomposition_is_not_attributed_to_a_rule():
    def flip_one_side(a):
        U, S, Vh = ss.svd(a)
        return -U, S, Vh

    report = evaluate_port(flip_one_side, "sign")
    assert (report.ok, report.violated_rule, report.to_dict()["agreement"]) == (False, None, 0)
    assert "not an SVD: one-sided sign flip" in str(report)
    with pytest.raises(ValueError, match="it has 1 of the 6 components"):
        evaluate_port(lambda a: ss.svd(a, k=1), "sign")
