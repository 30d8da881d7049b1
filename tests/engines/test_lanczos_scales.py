"""The convention's rank and scales, on matrices that are too large for the dense engines."""

import numpy as np
import pytest
from scipy import linalg, sparse

import steadysvd as ss
from tests.engines.iterative import (
    as_implicit,
    assert_orthonormal,
    assert_triplets,
    build_second_difference,
    compute_second_difference_values,
    solve,
)

FORMS = [sparse.csr_array, as_implicit]


def build_decaying_matrix(m, n):
    rng = np.random.default_rng(0)
    a = sparse.random_array((m, n), density=0.01, rng=rng, data_sampler=rng.standard_normal)
    return (a / np.arange(1, n + 1)).tocsr()


def build_low_rank_matrix(m, n, rank):
    """Return a sparse matrix and its nonzero singular values."""
    left, right = (sparse.random_array((x, rank), density=0.1, rng=x) for x in (m, n))
    triangles = [np.linalg.qr(x.toarray(), "r") for x in (left, right)]
    return (left @ right.T).tocsr(), np.linalg.svdvals(triangles[0] @ triangles[1].T)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_row", [False, True])
@pytest.mark.parametrize("shape", [(4000, 3000), (3000, 4000)])
def test_one_dominant_column_or_row_hides_no_triplet(form, is_row, shape):
    rest, column = build_decaying_matrix(*shape), 1 + np.random.default_rng(1).random((shape[0], 1))
    a = sparse.hstack([rest[:, :7], 1e13 * column, rest[:, 7:]], "csr")
    # To a relative 1e-26, the other triplets are those of the rest, projected off the column.
    unit = column / np.linalg.norm(column)
    projected = sparse.linalg.aslinearoperator(rest)
    projected -= sparse.linalg.aslinearoperator(unit) @ sparse.linalg.aslinearoperator(
        unit.T @ rest
    )
    U, S, _ = (x[::-1] for x in map(np.transpose, sparse.linalg.svds(projected, 4, rng=0)))
    a = a.T.tocsr() if is_row else a
    result = ss.svd(form(a), k=5)
    assert result.engine == "lanczos"
    assert result.S[1:] == pytest.approx(S, rel=1e-11)
    assert ss.svdvals(form(a), k=5)[1:] == pytest.approx(S, rel=1e-11)
    vectors = result.Vh if is_row else result.U.T
    assert np.abs(vectors[1:] - U * np.sign(np.vecdot(vectors[1:], U))[:, None]).max() < 1e-10
    assert not result.diagnostics.fragile.any()
    assert_triplets(a, result)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_row", [False, True])
def test_one_dominant_column_or_row_keeps_the_smallest_triplets(form, is_row):
    n, rng = 3000, np.random.default_rng(0)
    rest = sparse.diags_array(np.r_[0.1, 0.2, np.linspace(1, 2, n - 2)], format="csr")
    coupling = sparse.csr_array(rng.standard_normal((1, n)) / 50)
    # The first column is a multiple of a unit vector, so the others lose just their first row.
    a = sparse.block_array([[[[1e13]], coupling], [None, rest]], format="csr")
    rotation = sparse.block_diag([np.linalg.qr(rng.random((40, 40))).Q, sparse.eye_array(n - 39)])
    a = (rotation @ a).tocsr()
    result = solve("svd", form(a.T.tocsr() if is_row else a), k=2, which="smallest")
    assert np.abs(result.S - [0.2, 0.1]).max() < 1e-12
    vectors = result.U.T if is_row else result.Vh
    assert np.abs(np.abs(vectors) - np.eye(n + 1)[[2, 1]]).max() < 1e-10


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("penalty_count", [1, 9])
@pytest.mark.parametrize("which", ["smallest", "largest"])
def test_a_penalized_stiffness_matrix_keeps_its_modes(form, penalty_count, which):
    n, rng = 3200, np.random.default_rng(0)
    diagonal = 2 + rng.permutation(np.r_[-3, -2, -1, rng.random(n - 6), 5, 6, 7])
    free = sparse.diags_array([-1, diagonal, -1], offsets=[-1, 0, 1], shape=(n, n), dtype=float)
    a = sparse.block_diag([1e12 * sparse.eye_array(penalty_count), free], "lil")
    a[0, penalty_count] = a[penalty_count, 0] = -1
    indices = (0, 2) if which == "smallest" else (n - 3, n - 1)
    values, vectors = linalg.eigh_tridiagonal(
        diagonal, -np.ones(n - 1), select="i", select_range=indices
    )
    k = 3 if which == "smallest" else 3 + penalty_count
    result = solve("eigh", form(a.tocsr()), k=k, which=which)
    assert np.abs(result.S[:3] - values).max() < 1e-11
    assert np.abs(np.abs(result.U[penalty_count:, :3]) - np.abs(vectors)).max() < 1e-10
    assert_orthonormal(result.U)


def test_a_penalized_second_difference_keeps_its_lowest_modes():
    n = 5000
    a = build_second_difference(n + 1).tolil()
    a[0, 0] += 1e12
    result = solve("eigh", a.tocsr(), k=3, which="smallest")
    assert pytest.approx(compute_second_difference_values(n)[:3], rel=1e-8) == result.S
    modes = np.sin(np.outer(np.arange(n + 1), [1, 2, 3]) * np.pi / (n + 1)) * np.sqrt(2 / (n + 1))
    assert np.abs(np.abs(result.U) - np.abs(modes)).max() < 1e-9


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_values_past_the_rank_are_exactly_zero(form, dtype):
    a, expected = build_low_rank_matrix(4000, 3000, 4)
    a = a.astype(dtype)
    result, values = ss.svd(form(a), k=7), ss.svdvals(form(a), k=7)
    assert result.engine == "lanczos"
    for computed in (result.S, values):
        assert computed[:4] == pytest.approx(expected, rel=100 * float(np.finfo(dtype).eps))
        assert not computed[4:].any()
    assert list(result.diagnostics.kind[4:]) == ["null"] * 3
    assert not result.diagnostics.fragile.any()
    exact = ss.svd(
        a.astype(float) if dtype is np.float64 else build_low_rank_matrix(4000, 3000, 4)[0], k=7
    )
    assert np.abs(result.Vh - exact.Vh).max() < 1000 * np.finfo(dtype).eps


@pytest.mark.parametrize("form", FORMS)
def test_collinear_dominant_columns_give_a_null_value(form):
    rng = np.random.default_rng(0)
    large, small = 1e13 * (1 + rng.random((4000, 1))), rng.standard_normal((4000, 2))
    a = sparse.hstack([large, small, large / 3, sparse.csr_array((4000, 3000))], "csr")
    projected = small - large @ (large.T @ small) / (large.T @ large)
    for values in (ss.svd(form(a), k=5).S, ss.svdvals(form(a), k=5)):
        assert values[1:3] == pytest.approx(np.linalg.svdvals(projected), rel=1e-3)
        assert not values[3:].any()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_skew_entries_are_judged_against_their_own_rows(form):
    a = np.diag(np.r_[1e9, np.ones(99)])
    a[1, 2], a[2, 1] = 5, -5
    with pytest.raises(ValueError, match=r"not Hermitian: entry \(1, 2\) is 5"):
        ss.eigh(form(a), k=2, engine="lanczos")
