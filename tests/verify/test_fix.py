"""``fix``, on other solvers' factors at each precision."""

import numpy as np
import pytest
from scipy import linalg, sparse
from scipy.sparse.linalg import svds

import steadysvd as ss
from tests.families import DRINKS, iter_families
from tests.verify.factories import (
    PRECISIONS,
    VALUES,
    create_factors,
    create_scaled_matrix,
    round_significant,
)


def test_fix_preserves_half_precision():
    a, *factors = create_factors(6, 5)
    factors = [x.astype(np.float16) for x in factors]
    assert ss.check(a, *factors).precision == "half precision"
    assert ss.check(a, *ss.fix(*factors)).ok


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fix_canonicalizes_another_solver_on_every_family(precision):
    for name, a in iter_families(1):
        if not name.endswith(("/3", "/8")) or name.startswith("tiny"):
            continue
        expected = ss.svd(a)
        actual = tuple(
            map(PRECISIONS[precision], linalg.svd(a, full_matrices=False, lapack_driver="gesvd"))
        )
        fixed = ss.fix(*actual)
        assert ss.check(a, *actual).ok, name
        assert ss.check(a, *fixed).ok, name
        assert ss.compare(expected, actual).equivalent, name
        # Values under the precision's resolution are null in it, and keep no direction.
        if not name.startswith(("hilbert", "graded", "vandermonde")):
            assert ss.compare(expected, fixed).identical or fixed.diagnostics.fragile.any(), name


def test_fix_preserves_printed_digits():
    U, S, Vh = (x.round(4) for x in np.linalg.svd(DRINKS, full_matrices=False))
    fixed = ss.fix(U, np.diag(S), Vh)
    assert fixed.Vh[0].tolist() == [0.0082, 0.0681, 0.321, 0.3198, 0.8888]
    assert (abs(fixed.U) == abs(U)).all()
    assert (fixed.S == S).all()


def test_matrix_enables_the_full_rule():
    a = create_scaled_matrix()
    factors = np.linalg.svd(a, full_matrices=False)
    U, S, Vh = ss.fix(*factors, a=a)
    # The small components are those of the small columns, once the large one is projected out.
    direction = a[:, -1] / np.linalg.norm(a[:, -1])
    expected = linalg.svdvals(a[:, :-1] - np.outer(direction, direction @ a[:, :-1]))
    np.testing.assert_allclose(S[1:], expected, rtol=1e-12)
    assert ss.check(a, U, S, Vh, convention=True).ok
    assert not ss.fix(*factors).S[1:].any()


def test_matrix_determines_the_rank_of_printed_factors():
    a = create_scaled_matrix()
    expected = ss.svd(a)
    printed = [round_significant(x, 10) for x in (-expected.U, expected.S, -expected.Vh)]
    fixed = ss.fix(*printed, a=a)
    np.testing.assert_array_equal(fixed.S, printed[1])
    np.testing.assert_allclose(fixed.U, expected.U, atol=1e-9)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fix_sets_null_values_to_zero(precision):
    a = create_factors(9, 6, VALUES[:3])[0]
    factors = [PRECISIONS[precision](x) for x in np.linalg.svd(a, full_matrices=False)]
    for options in ({}, {"a": a}):
        fixed = ss.fix(*factors, **options)
        assert (fixed.S > 0).tolist() == [True] * 3 + [False] * 3
        assert ss.check(a, *fixed, convention=True).ok


def test_fix_accepts_ascending_truncated_factors_of_a_sparse_matrix():
    a = sparse.random_array((60, 40), density=0.2, rng=0).tocsr()
    fixed = ss.fix(*svds(a, 3, rng=0), a=a)
    np.testing.assert_allclose(fixed.Vh, ss.svd(a.toarray()).Vh[:3], atol=1e-10)


def test_fix_rejects_another_matrix():
    a, *factors = create_factors(6, 5)
    with pytest.raises(ValueError, match="not factors of a: wrong scale"):
        ss.fix(*factors, a=2 * a)
