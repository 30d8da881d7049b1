"""``check``, on correct factors and on injected faults."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator, svds

import steadysvd as ss
from tests.families import DRINKS
from tests.verify.factories import (
    PRECISIONS,
    VALUES,
    create_factors,
    get_kinds,
    scale_column,
)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(5, 5), (9, 5), (5, 9)])
def test_correct_factors_pass_at_the_inferred_precision(shape, dtype, precision):
    a, *factors = create_factors(*shape, dtype=dtype)
    report = ss.check(a, *map(PRECISIONS[precision], factors))
    assert report.ok
    assert report
    assert not report.findings
    assert report.precision == precision.partition(",")[0]
    assert str(report).startswith("OK: a thin SVD")


SWAP = [1, 0, 2, 3, 4]


FAULTS = {
    "flip in U": ("flip", lambda U, S, Vh: (scale_column(U, 1), S, Vh)),
    "flip in the last of V": ("flip", lambda U, S, Vh: (U, S, scale_column(Vh.T, 4).T)),
    "V for Vh": ("transpose", lambda U, S, Vh: (U, S, Vh.conj().T)),
    "U transposed": ("transpose", lambda U, S, Vh: (U.T, S, Vh)),
    "sides swapped": ("swapped", lambda U, S, Vh: (Vh.conj().T, S, U.conj().T)),
    "ascending": ("order", lambda U, S, Vh: (U[:, ::-1], S[::-1], Vh[::-1])),
    "values permuted": ("order", lambda U, S, Vh: (U[:, SWAP], S, Vh[SWAP])),
    "U permuted": ("order", lambda U, S, Vh: (U[:, SWAP], S, Vh)),
    "S doubled": ("scale", lambda U, S, Vh: (U, 2 * S, Vh)),
    "S over the root of n - 1": ("scale", lambda U, S, Vh: (U, S / 30, Vh)),
    "S squared": ("scale", lambda U, S, Vh: (U, S**2, Vh)),
    "scores for U": ("scale", lambda U, S, Vh: (U * S, S, Vh)),
    "S folded into U": ("scale", lambda U, S, Vh: (U / 4, 4 * S, Vh)),
    "one value off": ("values", lambda U, S, Vh: (U, scale_column(S, 3, 1.01), Vh)),
    "sign left in S": ("negative", lambda U, S, Vh: (scale_column(U, 4), scale_column(S, 4), Vh)),
    "NaN": ("nonfinite", lambda U, S, Vh: (scale_column(U, 2, np.nan), S, Vh)),
}


COMPLEX_FAULTS = {
    "plain transpose": ("conjugate", lambda U, S, Vh: (U, S, Vh.conj())),
    "U conjugated": ("conjugate", lambda U, S, Vh: (U.conj(), S, Vh)),
    "same phase on Vh": ("phase", lambda U, S, Vh: (scale_column(U, 0, 1j**0.5), S, Vh)),
}


@pytest.mark.parametrize("precision", list(PRECISIONS)[:5])
@pytest.mark.parametrize(
    ("fault", "dtype"),
    [(name, float) for name in FAULTS] + [(name, complex) for name in FAULTS | COMPLEX_FAULTS],
)
def test_each_fault_is_diagnosed(fault, dtype, precision):
    kind, inject_fault = (FAULTS | COMPLEX_FAULTS)[fault]
    a, *factors = create_factors(5, 5, dtype=dtype)
    wrong = tuple(map(PRECISIONS[precision], inject_fault(*factors)))
    report = ss.check(a, *wrong)
    assert not report.ok
    assert set(get_kinds(report)) == {kind}
    assert report.findings[0].message in str(report)
    for pair in ((factors, wrong), (wrong, factors)):
        assert ss.compare(*pair).equivalent == (fault == "ascending")


def test_findings_name_the_components_and_the_scale_factor():
    a, U, S, Vh = create_factors(8, 5)
    text = str(ss.check(a, scale_column(scale_column(scale_column(U, 0), 2), 3), 4 * S, Vh))
    assert "one-sided sign flip in components 1, 3-4" in text
    assert "S holds 4 times the singular values" in text


@pytest.mark.parametrize("k", [3, 5])
def test_v_for_vh_is_diagnosed_from_the_shape(k):
    a, U, S, Vh = create_factors(5, 9)
    assert get_kinds(ss.check(a, U[:, :k], S[:k], Vh[:k].T)) == ["transpose"]


def test_unrelated_factors_report_symptoms_only():
    a, U, S, Vh = create_factors(8, 5)
    assert get_kinds(ss.check(a, *create_factors(8, 5, seed=1)[1:])) == ["residual"]
    U[2, 3] += 1e-8
    assert get_kinds(ss.check(a, U, S, Vh)) == ["orthogonality", "residual"]
    assert ss.check(a, U, S, Vh, tol=1e-7).ok


@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, sparse.coo_matrix, aslinearoperator]
)
def test_a_missed_copy_of_a_repeated_value_fails_despite_a_perfect_residual(convert):
    values = np.r_[[10.0] * 6, np.linspace(9.9, 1, 94)]
    a, basis = convert(np.diag(values)), np.eye(100)
    assert ss.check(a, basis[:, :6], values[:6], basis[:6]).ok
    assert ss.check(a, basis[:, 2:5], values[2:5], basis[2:5]).ok
    report = ss.check(a, basis[:, 3:9], values[3:9], basis[3:9])
    assert report.residual < 1e-15
    assert get_kinds(report) == ["missed"]
    assert "a copy of a repeated value was missed, as value 4 should be 10, not 9.9" in str(report)


def test_check_accepts_complex_sparse_matrices_and_operators():
    a, U, S, Vh = create_factors(9, 7, dtype=complex)
    for convert in (sparse.csc_array, aslinearoperator):
        assert ss.check(convert(a), U[:, :2], S[:2], Vh[:2]).ok
        assert get_kinds(ss.check(convert(a), U[:, :2], S[:2], Vh[:2].conj())) == ["conjugate"]


@pytest.mark.parametrize("shape", [(7, 5), (5, 7), (4, 1), (1, 4), (1, 1)])
def test_check_accepts_full_factors_and_every_form_of_s(shape):
    a = np.random.default_rng(0).standard_normal(shape)
    U, S, Vh = np.linalg.svd(a)
    for form in (S, S[:, None], S[None], np.diag(S), linalg.diagsvd(S, *shape), S + 0j):
        assert ss.check(a, U, form, Vh).ok


def test_extra_columns_of_full_factors_are_checked():
    U, S, Vh = np.linalg.svd(DRINKS)
    U[:, -1] = U[:, -2]
    assert get_kinds(ss.check(DRINKS, U, S, Vh)) == ["orthogonality"]


def test_batch_report_identifies_failing_matrices():
    a = np.random.default_rng(0).standard_normal((3, 4000, 4, 3))
    U, S, Vh = np.linalg.svd(a, full_matrices=False)
    assert ss.check(a, U, S, Vh).ok
    assert ss.check(a[:, :9], U[:, :9, :, :2], S[:, :9, :2], Vh[:, :9, :2]).ok
    assert not ss.check(a[:, :9], U[:, :9, :, 1:], S[:, :9, 1:], Vh[:, :9, 1:]).passed.any()
    U[1, 3500, :, 2] *= -1
    S[2, 7] *= 2
    report = ss.check(a, U, S, Vh)
    assert np.argwhere(~report.passed).tolist() == [[1, 3500], [2, 7]]
    assert "2 of 12,000 matrices, first at index 1, 3500" in str(report)
    assert get_kinds(report) == ["flip"]


@pytest.mark.parametrize("error", [1e-2, 1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize(
    "basis", [np.eye(2), np.array([[0.352, 0.936], [0.936, -0.352]]), linalg.hadamard(256) / 16]
)
def test_exact_looking_factors_do_not_loosen_the_tolerance(basis, error):
    S = np.arange(len(basis), 0, -1) / len(basis)
    a = basis * S @ basis.T
    assert ss.check(a, basis, S, basis.T).precision.startswith("double precision")
    a[0, 1] += error
    assert not ss.check(a, basis, S, basis.T).ok


@pytest.mark.parametrize("error", [1e-2, 1e-3, 1e-4, 1e-5])
def test_error_in_exact_factors_is_not_attributed_to_rounding(error):
    a, S, identity = np.diag([3.0, 2, 1]), np.array([3.0, 2, 1]), np.eye(3)
    assert not ss.check(a, identity + error * np.eye(3, k=1), S, identity).ok
    assert not ss.check(a, identity * round(1 - error, 6), S, identity).ok
    assert not ss.check(a, identity, scale_column(S, 2, 1 + error).round(6), identity).ok


def test_flip_below_the_residual_is_detected_at_four_decimals():
    a, U, S, Vh = create_factors(5, 5, [1000.12345, 500.1, 300.2, 100.3, 0.05])
    U, S, Vh = U.round(4), S.round(4), Vh.round(4)
    assert ss.check(a, U, S, Vh).ok
    assert np.linalg.norm(U * S @ Vh - a, 2) > S[-1]
    assert get_kinds(ss.check(a, scale_column(U, 4), S, Vh)) == ["flip"]


def test_bounds_include_the_rounding_of_a_printed_matrix():
    a, *factors = create_factors(5, 5, VALUES / 50)
    assert ss.check(a.round(4), *(x.round(4) for x in factors)).ok
    assert not ss.check(a.round(4), *factors).ok


@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_check_handles_extreme_scales(scale):
    a, U, S, Vh = create_factors(6, 5)
    assert ss.check(a * scale, U, S * scale, Vh).ok
    assert ss.check(a * scale, scale_column(U, 1), S * scale, Vh).ok == (scale == 0)
    assert not ss.check(a, U, S * scale, Vh).ok
    assert not ss.check(a * scale, U, S, Vh).ok


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 2, 2)])
def test_empty_input_passes(shape):
    factors = np.linalg.svd(np.zeros(shape), full_matrices=False)
    assert ss.check(np.zeros(shape), *factors).ok
    assert ss.compare(factors, factors).identical


def test_invalid_input_raises_a_specific_error():
    a, U, S, Vh = create_factors(6, 5)
    with pytest.raises(ValueError, match="matrix is 5 x 6, but the factors make one of 6 x 5"):
        ss.check(a.T, U, S, Vh)
    with pytest.raises(ValueError, match="does not fit 4 values"):
        ss.check(a, U, S[:4], Vh)
    with pytest.raises(ValueError, match="S must be a vector or a diagonal matrix"):
        ss.check(a, U, np.ones((5, 5)), Vh)
    for convert in (np.asarray, sparse.csr_array):
        with pytest.raises(ValueError, match=r"a is not finite: entry \(0, 2\)"):
            ss.check(convert(scale_column(a, 2, np.inf)), U, S, Vh)
    with pytest.raises(ValueError, match="6 x 5, the second of one of 7 x 5"):
        ss.compare((U, S, Vh), create_factors(7, 5)[1:])
    with pytest.raises(TypeError, match="second must be an SVD"):
        ss.compare((U, S, Vh), a)


@given(st.integers(0, 10**6), st.integers(3, 12), st.sampled_from([float, complex]))
def test_rounding_passes_and_an_error_of_a_hundred_steps_does_not(seed, decimals, dtype):
    a, *factors = create_factors(7, 5, dtype=dtype, seed=seed)
    U, S, Vh = (x.round(decimals) for x in factors)
    assert ss.check(a, U, S, Vh).ok
    U[seed % 7, 0] += max(10.0 ** (2 - decimals), 1e-3 if decimals <= 7 else 1e-9)
    assert not ss.check(a, U.round(decimals), S, Vh).ok


def test_a_converged_lanczos_solver_passes_but_not_a_wrong_small_component():
    a, U, S, Vh = create_factors(60, 40, np.logspace(0, -13, 40))
    left, values, right = svds(a, 10, solver="propack", rng=0)
    actual = left[:, ::-1], values[::-1], right[::-1]
    assert ss.check(a, *actual).ok
    assert ss.compare((U, S, Vh), actual).equivalent
    perturbation = 1e-10 * np.eye(60, 31)
    assert ss.check(a, U[:, :31] + perturbation, S[:31], Vh[:31]).ok
    assert not ss.check(a, U[:, :31] + 1e4 * perturbation, S[:31], Vh[:31]).ok
    assert get_kinds(ss.check(a, scale_column(U[:, :31], 30), S[:31], Vh[:31])) == ["flip"]


@pytest.mark.parametrize("angle", [0.002, math.atan2(0.8, 0.6) + 0.001])
def test_digits_of_exact_looking_vectors_are_inferred_from_the_matrix(angle):
    U, S = linalg.expm([[0, angle], [-angle, 0]]), VALUES[:2]
    assert ss.check(U * S, U.round(2), S.round(2), np.eye(2)).precision == "2 decimals"
    assert ss.check(U * S, U.round(2), S.round(2), np.eye(2)).ok
    assert get_kinds(ss.check(U * S, scale_column(U, 1).round(2), S.round(2), np.eye(2))) == [
        "flip"
    ]


def test_printed_phases_of_a_diagonal_matrix_pass():
    phases = np.diag(np.exp([1j, 2j]))
    assert ss.check(phases * [3, 2], phases.round(4), [3, 2], np.eye(2)).ok


def test_results_of_convention_version_1_pass():
    # Version 1 kept values under rtol, but gave them vectors of an arbitrary null basis.
    a, U, S, Vh = create_factors(8, 5, [1, 0.5, 6e-13, 3e-13, 1e-17])
    U[:, 2:], Vh[2:] = U[:, [4, 2, 3]], -Vh[[3, 4, 2]]
    assert ss.check(a, U, S, Vh).ok
    assert ss.compare(ss.svd(a), (U, S, Vh)).equivalent
    # Its groups were up to tau * sqrt(n) wide, which is 3e-12 here.
    S = np.linspace(2, 1, 100)
    S[1] = S[0] - 5.8e-12
    a, U, S, Vh = create_factors(100, 100, S)
    order = [1, 0, *range(2, 100)]
    assert ss.check(a, U[:, order], S, Vh[order]).ok
