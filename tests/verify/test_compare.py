"""``compare``, on results whose differences are known by construction."""

import math

import numpy as np
import pytest
from scipy import linalg

import steadysvd as ss
from tests.families import DRINKS
from tests.verify.factories import (
    PRECISIONS,
    create_factors,
    create_scaled_matrix,
    get_kinds,
    iter_ill_conditioned_matrices,
    scale_column,
    solve_permuted,
    to_single,
)


def test_compare_names_each_relation():
    _, U, S, Vh = create_factors(12, 10, [9, 8, 7, 6, 5, 4, 4, 2, 0, 0], complex)
    mixture = linalg.block_diag(1, -1, 1j, [[0, 1], [1, 0]], [[0.6, 0.8], [-0.8, 0.6]], np.eye(3))
    U2, Vh2, S2 = U @ mixture, mixture.conj().T @ Vh, S[[0, 1, 2, 4, 3, 5, 6, 7, 8, 9]]
    U2[:, 8:] = U2[:, 8:] @ [[0.6, 0.8], [-0.8, 0.6]]
    report = ss.compare((U, S, Vh), (U2, S2, Vh2))
    expected = "identical flipped phase reordered reordered rotated rotated identical null null"
    assert report.relation.tolist() == expected.split()
    assert report.equivalent
    assert not report.identical
    assert (report.agreement, report.agreement_after) == (0.2, 1)
    assert "20% as given, 100% under the convention" in str(report)

    report = ss.compare((U, S, Vh), (scale_column(U2, 7), S2, Vh2))
    assert np.flatnonzero(report.relation == "different").tolist() == [7]
    assert not report.equivalent
    assert report.verdict.startswith("DIFFERENT")
    assert get_kinds(report)[0] == "flip"


def test_compare_accepts_only_two_sided_rotations_inside_a_cluster():
    angle = 1e-7
    rotation = linalg.block_diag(linalg.expm([[0, angle], [-angle, 0]]), 1)
    _, U, S, Vh = create_factors(5, 4, [3, 2, 1])
    assert not ss.compare((U, S, Vh), (U @ rotation, S, rotation.T @ Vh)).equivalent
    S = np.array([3.0, 3, 1])
    assert ss.compare((U, S, Vh), (U @ rotation, S, rotation.T @ Vh)).equivalent
    assert not ss.compare((U, S, Vh), (U @ rotation, S, Vh)).equivalent
    assert not ss.compare((U, S, Vh), (U[:, [0, 0, 2]], S, Vh[[0, 0, 2]])).equivalent


def test_compare_uses_the_shared_components():
    _, U, S, Vh = create_factors(8, 5, [9, 4, 4, 2, 1])
    mixture = linalg.block_diag(1, [[0.6], [0.8]], np.empty((2, 0)))
    truncated = U @ mixture, S[:2], mixture.T @ Vh
    for pair in ((truncated, (U, S, Vh)), ((U, S, Vh), truncated)):
        assert ss.compare(*pair).relation.tolist() == ["identical", "rotated"]
    with_missed_copy = U[:, [0, 1, 3]], S[[0, 1, 3]], Vh[[0, 1, 3]]
    assert ss.compare((U, S, Vh), with_missed_copy).relation.tolist() == ["identical"] * 2 + [
        "different"
    ]


def test_compare_detects_different_extra_vectors():
    U, S, Vh = np.linalg.svd(DRINKS)
    report = ss.compare((U, S, Vh), (scale_column(U, 9), S, Vh))
    assert report.equivalent
    assert not report.identical
    assert ss.compare((U, S, Vh), (U[:, :5], S, Vh)).identical


def test_compare_reports_full_agreement_of_single_and_double_precision():
    _, *factors = create_factors(6, 5, [3, 2 + 1e-6, 2, 1, 0.5])
    assert ss.compare(factors, tuple(map(to_single, factors))).agreement_after == 1


def test_compare_handles_batches():
    rng = np.random.default_rng(0)
    U, S, Vh = np.linalg.svd(rng.standard_normal((2, 5000, 3, 3)))
    signs = rng.choice([-1, 1], S.shape)
    other = U * signs[..., None, :], S.copy(), Vh * signs[..., None]
    report = ss.compare((U, S, Vh), other)
    assert ((report.relation == "flipped") == (signs < 0)).all()
    assert (report.agreement, report.agreement_after) == ((signs > 0).mean(), 1)
    other[1][1, 4321, 2] *= 1.001
    assert (
        "in 1 of 10,000 matrices, first at index 1, 4321" in ss.compare((U, S, Vh), other).verdict
    )


def test_compare_reports_truncations_that_may_split_a_cluster():
    _, U, S, Vh = create_factors(8, 5, [9, 4, 4, 2, 1])
    first, second = ((U[:, indices], S[indices], Vh[indices]) for indices in ([0, 1], [0, 2]))
    assert get_kinds(ss.compare(first, second)) == ["cut"]
    assert "cut" not in get_kinds(ss.compare(first, (U[:, [0, 3]], S[[0, 3]], Vh[[0, 3]])))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_correct_results_for_ill_conditioned_matrices_are_identical(precision):
    for index, a in enumerate(iter_ill_conditioned_matrices()):
        port = ss.canonicalize(*solve_permuted(a), a=a)
        report = ss.compare(ss.svd(a), tuple(map(PRECISIONS[precision], port)))
        assert report.identical, (index, report)


def test_single_precision_solver_is_identical_after_canonicalization():
    for index, a in enumerate(iter_ill_conditioned_matrices()):
        report = ss.compare(ss.canonicalize(*solve_permuted(to_single(a))), ss.svd(a))
        assert report.identical, (index, report)


@pytest.mark.parametrize(
    "a", [linalg.toeplitz(np.sinc(0.3 * np.arange(32))), create_scaled_matrix()]
)
def test_flip_of_any_stable_component_is_not_identical(a):
    U, S, Vh = result = ss.svd(a)
    stable_indices = np.flatnonzero(~result.diagnostics.fragile & (S > 0))
    assert len(stable_indices) >= 5
    for i in stable_indices:
        report = ss.compare(result, (scale_column(U, i), S, scale_column(Vh.T, i).T))
        assert not report.identical, i
        assert report.counts["flipped"] == 1


def test_flip_of_a_fragile_component_is_reported_but_identical():
    # The score of (cos t, -sin t) is cos 2t, and the gap is 1/2, so abs(g) * gap equals tau.
    angle = math.acos(3e-13) / 2
    U, S = linalg.expm([[0, angle], [-angle, 0]]), np.array([2.0, 1])
    flipped = scale_column(U, 0)
    report = ss.compare((U, S, U.T), (flipped, S, flipped.T))
    assert report.identical
    assert report.fragile.tolist() == [True, False]
    assert report.relation.tolist() == ["flipped", "identical"]
    assert "apart from fragile components" in report.verdict


def test_low_precision_does_not_hide_raw_signs_in_a_large_matrix():
    a = np.random.default_rng(0).standard_normal((200, 200))
    report = ss.compare(ss.svd(a), tuple(x.round(4) for x in np.linalg.svd(a)))
    assert not report.identical
    assert report.fragile.sum() < 10 < 70 < report.counts["flipped"]
