"""``check(..., convention=True)``."""

import math

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

import steadysvd as ss
from tests import reference_convention
from tests.families import DRINKS, iter_families
from tests.verify.factories import (
    PRECISIONS,
    create_factors,
    get_kinds,
    iter_ill_conditioned_matrices,
    scale_column,
    solve_permuted,
    to_single,
)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_reference_port_passes_on_every_family(precision):
    matrices = [a for name, a in iter_families(2) if name.endswith("/5") and abs(a).max() > 1e-20]
    for index, a in enumerate([*matrices, *iter_ill_conditioned_matrices()]):
        factors = reference_convention.apply_to_svd(*linalg.svd(a, lapack_driver="gesvd"), a)[:3]
        report = ss.check(a, *map(PRECISIONS[precision], factors), convention=True)
        assert report.ok, (index, report)
        assert report.agreement == 1


def test_single_precision_solver_passes_after_canonicalization():
    for index, a in enumerate(iter_ill_conditioned_matrices()):
        report = ss.check(a, *ss.canonicalize(*solve_permuted(to_single(a))), convention=True)
        assert report.ok, (index, report)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_two_sided_sign_or_phase_change_is_detected(precision, dtype):
    a = create_factors(9, 5, dtype=dtype)[0]
    U, S, Vh = ss.svd(a)
    phase = -1 if dtype is float else np.exp(0.3j)
    factors = scale_column(U, 2, phase), S, scale_column(Vh.T, 2, np.conj(phase)).T
    factors = [PRECISIONS[precision](x) for x in factors]
    assert ss.check(a, *factors).ok
    report = ss.check(a, *factors, convention=True)
    assert get_kinds(report) == ["sign"]
    assert report.agrees.tolist() == [True, True, False, True, True]
    assert "agreement with the convention: 80%" in str(report)
    assert "component 3" in report.findings[0].message


def test_each_violated_step_is_named():
    def check_kinds(a, *factors):
        return get_kinds(ss.check(a, *factors, convention=True))

    identity, swap = np.eye(3), np.eye(3)[[0, 2, 1]]
    assert check_kinds(np.diag([3, 2, -1]), identity, [3, 2, 1], np.diag([1, 1, -1])) == ["tie"]
    assert check_kinds(np.diag([3, 2, 2]), swap, [3, 2, 2], swap) == ["cluster"]
    assert check_kinds(np.diag([3, 0, 0]), swap, [3, 0, 0], identity) == ["null"]
    assert check_kinds(np.diag([3, 0, 0]), identity, [3, 1e-17, 0], identity) == ["rank"]
    values = [1, 2e-15, 1e-15]
    assert check_kinds(np.diag(values), identity, [1, 0, 0], identity) == ["rank"]
    assert check_kinds(np.diag(values), swap, values, swap) == ["refinement"]
    values = [1, 1e-15 + 1e-19, 1e-15]
    assert check_kinds(np.diag(values), swap, values, swap) == ["groups"]


def test_extra_vectors_of_full_factors_are_tested():
    for a in (DRINKS, DRINKS.T):
        U, S, Vh = ss.svd(a, full_matrices=True)
        assert ss.check(a, U, S, Vh, convention=True).agrees.tolist() == [True] * 10
        report = ss.check(a, scale_column(U, 7), S, scale_column(Vh.T, 7).T, convention=True)
        assert get_kinds(report) == ["null"]
        assert report.agreement == 0.9


def test_fragile_components_are_not_tested():
    angle = math.acos(3e-13) / 2  # abs(g) * gap equals tau for the first component
    U, S = linalg.expm([[0, angle], [-angle, 0]]), np.array([2.0, 1])
    for vectors in (U, scale_column(U, 0)):
        report = ss.check(U * S @ U.T, vectors, S, vectors.T, convention=True)
        assert report.ok
        assert report.fragile.tolist() == [True, False]
        assert "not tested: component 1" in str(report)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, aslinearoperator])
def test_truncated_factors_are_tested(convert):
    a = create_factors(30, 20, [9, 4, 4, 4, 2, 1])[0]
    U, S, Vh = reference_convention.apply_to_svd(*np.linalg.svd(a), a)[:3]
    for k in (1, 2, 4):
        assert ss.check(convert(a), U[:, :k], S[:k], Vh[:k], convention=True).agrees.all()
        assert not ss.check(convert(a), -U[:, :k], S[:k], -Vh[:k], convention=True).agrees.any()


def test_batch_report_identifies_failing_matrices():
    a = np.random.default_rng(0).standard_normal((3, 50, 4, 3))
    U, S, Vh = ss.svd(a)
    U[2, 7, :, 1], Vh[2, 7, 1] = -U[2, 7, :, 1], -Vh[2, 7, 1]
    report = ss.check(a, U, S, Vh, convention=True)
    assert np.argwhere(~report.agrees).tolist() == [[2, 7, 1]]
    assert np.argwhere(~report.passed).tolist() == [[2, 7]]


def test_invalid_factors_get_the_plain_diagnosis():
    U, S, Vh = ss.svd(DRINKS.T)
    for factors, kind in (
        ((-U, S, Vh), "flip"),
        ((U, S, Vh.T), "transpose"),
        ((U.round(4), S * np.nan, Vh.round(4)), "nonfinite"),
    ):
        report = ss.check(DRINKS.T, *factors, convention=True)
        assert (get_kinds(report), report.agreement) == ([kind], 0)
    assert ss.check(DRINKS.T, U, S, Vh).agreement is None
    assert ss.check(np.zeros((0, 3)), *np.linalg.svd(np.zeros((0, 3))), convention=True).ok
