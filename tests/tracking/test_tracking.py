import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, optimize, sparse

import steadysvd as ss
from steadysvd.tracking import frames as frames_module
from tests.paths import (
    assert_same,
    assert_svd_of,
    build_analytic_path,
    compute_overlaps,
    draw_gaussian,
)

T = np.linspace(0, 1, 41)
both_fields = pytest.mark.parametrize("is_complex", [False, True])


def repeat_values(*values, frames=41):
    return np.tile(np.array(values, float), (frames, 1))


@both_fields
@pytest.mark.parametrize("shape", [(3, 3), (7, 3), (3, 7), (45, 45)])
def test_a_smooth_path_has_no_jump(shape, is_complex):
    values = np.arange(min(shape), 0, -1) + 0.3 * np.sin(5 * T)[:, None]
    a, U, Vh = build_analytic_path(values, *shape, is_complex, angle=3)
    result = ss.track(a)
    assert_svd_of(result, a)
    assert_same([x[0] for x in result], ss.svd(a[0]))
    for ours, true in ((result.U.mT, U.mT), (result.Vh, Vh)):
        np.testing.assert_allclose(abs(np.vecdot(ours, true)), 1, atol=1e-10)
        assert compute_overlaps(ours).real.min() > 0.98
    short, long = (result.U.mT, result.Vh)[:: 1 if shape[0] < shape[1] else -1]
    np.testing.assert_allclose(result.overlap[1:], compute_overlaps(short), atol=1e-14)
    np.testing.assert_allclose(result.partner_overlap[1:], compute_overlaps(long).real, atol=1e-14)
    assert (result.overlap[0] == 1).all()
    assert (result.permutation == np.arange(min(shape))).all()


@both_fields
@pytest.mark.parametrize("size", [3, 60])
@pytest.mark.parametrize("offset", [0, 0.01], ids=["at a frame", "between frames"])
def test_match_follows_a_crossing_and_without_it_the_jump_shows(size, offset, is_complex):
    values = np.column_stack([3 - T + offset, 2 + T, repeat_values(*np.linspace(1, 0.1, size - 2))])
    a, _, Vh = build_analytic_path(values, size + 1, size, is_complex)
    matched = ss.track(a, match=True)
    assert_svd_of(matched, a)
    np.testing.assert_allclose(matched.S, values, atol=1e-12)
    assert abs(np.vecdot(matched.Vh, Vh)).min() > 0.999
    assert not matched.turned.any()
    assert matched.permutation[[0, -1], :3].tolist() == [[0, 1, 2], [1, 0, 2]]
    assert (matched.diagnostics.kind[20, :2] == "cluster").all() == (offset == 0)

    plain = ss.track(a)
    assert (np.diff(plain.S) <= 0).all()
    assert np.argwhere(plain.turned).tolist() == [[21, 0], [21, 1]]
    np.testing.assert_allclose(ss.track(a, k=1, match=True).S, values[:, :1], atol=1e-12)


def test_when_a_value_passes_through_zero_the_long_vector_flips():
    a, _, _ = build_analytic_path(np.column_stack([2 + T, 0.5 - T]), 4, 2)
    result = ss.track(a)
    assert_svd_of(result, a)
    assert result.overlap.min() > 0.99
    assert np.argwhere(result.partner_overlap < 0).tolist() == [[21, 1]]


def apply_reference_alignment(a, sizes, rank):
    """The second of two frames, by polar factors from SciPy. ``m >= n``."""
    U0, _, Vh0 = ss.svd(a[0])
    U, S, Vh = np.linalg.svd(a[1], full_matrices=False)
    V, V0, start = Vh.conj().T, Vh0.conj().T, 0
    for size in sizes:
        group, start = slice(start, start + size), start + size
        rotation = linalg.polar(V[:, group].conj().T @ V0[:, group])[0]
        U[:, group], V[:, group] = U[:, group] @ rotation, V[:, group] @ rotation
    for new, old in ((U, U0), (V, V0)):
        span = new[:, :rank]
        new[:, rank:] = linalg.polar(old[:, rank:] - span @ (span.conj().T @ old[:, rank:]))[0]
    return U, S, V.conj().T


@both_fields
@pytest.mark.parametrize("angle", [0.01, 0.5, 20])
@pytest.mark.parametrize(
    ("sizes", "nulls"), [((2, 1, 3), 2), ((1, 1), 9), ((30, 1, 26), 1), ((2, 1), 70), ((40,), 45)]
)
def test_clusters_and_null_vectors_take_the_polar_factor(sizes, nulls, angle, is_complex):
    values = [*np.repeat(np.arange(len(sizes), 0, -1), sizes), *[0] * nulls]
    a, _, _ = build_analytic_path(
        repeat_values(*values, frames=2), len(values) + 3, len(values), is_complex, angle=angle
    )
    result = ss.track(a)
    assert_svd_of(result, a)
    assert_same([x[1] for x in result], apply_reference_alignment(a, sizes, sum(sizes)), 1e-9)


@both_fields
@pytest.mark.parametrize("size", [3, 6, 70])
@pytest.mark.parametrize("k", [None, 2])
def test_match_solves_the_assignment_problem(size, k, is_complex):
    a = draw_gaussian(np.random.default_rng(size), (8, size, size), is_complex)
    result = ss.track(a, k=k, match=True)
    U, _, Vh = np.linalg.svd(a)
    for t in range(1, len(a)):
        weights = (
            abs(result.U[t - 1].conj().T @ U[t]) ** 2 + abs(result.Vh[t - 1].conj() @ Vh[t].T) ** 2
        )
        best = optimize.linear_sum_assignment(weights, maximize=True)[1]
        assert result.permutation[t].tolist() == best.tolist()


@both_fields
def test_noise_holds_a_cluster_that_it_has_split(is_complex):
    clean, _, _ = build_analytic_path(repeat_values(2, 2, 1), 5, 3, is_complex, angle=0.3)
    a = clean + 1e-3 * draw_gaussian(np.random.default_rng(1), clean.shape, is_complex)
    assert ss.track(a).turned.any()
    held = ss.track(a, noise=1e-3)
    assert min(held.overlap.min(), held.partner_overlap.min()) > 0.999
    assert_svd_of(held, a, atol=5e-3)
    np.testing.assert_allclose(held.S, np.vecdot(held.U, a @ held.Vh.conj().mT, axis=1), atol=1e-13)


@both_fields
@pytest.mark.parametrize("match", [False, True])
@pytest.mark.parametrize("size", [3, 60])
def test_silence_neither_breaks_nor_loses_the_track(size, match, is_complex):
    a, _, _ = build_analytic_path(
        repeat_values(*range(size, 0, -1), frames=9), size + 1, size, is_complex
    )
    heard = np.array([0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 0, 1, 1, 1], bool)
    gapped = np.zeros((len(heard), *a.shape[1:]), a.dtype)
    gapped[heard] = a
    result = ss.track(gapped, match=match)
    assert_svd_of(result, gapped)
    assert_same([x[heard] for x in result], ss.track(a, match=match))
    np.testing.assert_allclose(result.Vh[7], result.Vh[4], atol=1e-14)


def test_a_match_is_not_lost_to_the_null_space_when_only_long_vectors_change():
    rng = np.random.default_rng(0)
    axes = np.column_stack([np.cos(3 * T * 3), np.sin(3 * T * 3)])
    a = rng.standard_normal((len(T), 200, 1)) * axes[:, None]
    assert (ss.track(a, k=1, match=True).permutation == 0).all()


@pytest.mark.parametrize("size", [1, 2, 30])
def test_where_the_reference_cannot_decide_the_convention_does(size):
    rng = np.random.default_rng(size)
    U, V = (np.linalg.qr(rng.standard_normal((2 * size, 2 * size))).Q for _ in range(2))
    values = np.repeat([[2.0, 1.0], [1.0, 2.0]], size, axis=1)
    a = U * values[:, None] @ V.T
    assert_same([x[1] for x in ss.track(a)], ss.svd(a[1]))
    assert_same(ss.align(np.linalg.svd(a[1]), ss.svd(a[0])), ss.svd(a[1]))


@pytest.mark.parametrize("axis", [0, 1, 2, -3, -5])
def test_other_axes_are_independent(axis):
    a = np.random.default_rng(0).standard_normal((3, 4, 5, 3, 2))
    a[0, 1, 0] = 0
    result = ss.track(a, axis=axis, match=True)
    moved = [np.moveaxis(x, axis % 5, 2) for x in (a, *result, result.overlap)]
    for position in np.ndindex(moved[0].shape[:2]):
        alone = ss.track(moved[0][position], match=True)
        assert_same([x[position] for x in moved[1:]], [*alone, alone.overlap])


def test_blocks_and_threads_change_nothing(monkeypatch):
    a = np.random.default_rng(0).standard_normal((90, 2, 4, 4)).round()
    full_result = ss.track(a, workers=1)
    monkeypatch.setattr(frames_module, "_BLOCK_ENTRIES", 500)
    assert_same(ss.track(a), full_result)


@pytest.mark.parametrize("size", [5, 300])
def test_k_that_splits_a_cluster_stays_continuous(size):
    values = repeat_values(9, 5, 5, 5, *np.linspace(1, 0.1, size - 4), frames=6)
    a, _, _ = build_analytic_path(values, size, size, angle=0.2)
    result = ss.track(a, k=2)
    assert result.overlap.min() > 0.99
    np.testing.assert_allclose(a @ result.Vh.mT, result.U * [9, 5], atol=1e-11)
    previous = [x[4] for x in result]
    assert_same(ss.svd(a[5], k=2, reference=previous), [x[5] for x in result], 1e-9)
    energy = 100 / np.sum(values[0] ** 2)
    assert_same(ss.svd(a[5], energy=energy, reference=previous), [x[5] for x in result], 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_single_precision_keeps_its_type_and_gets_the_decisions_of_double(dtype):
    a = build_analytic_path(repeat_values(3, 2, 1), 4, 3, dtype is np.complex64)[0].astype(dtype)
    result = ss.track(a)
    assert (result.U.dtype, result.S.dtype, result.Vh.dtype) == (dtype, np.float32, dtype)
    assert_same(result, ss.track(a.astype(np.result_type(dtype, float))), 3e-7)
    assert ss.align(np.linalg.svd(a[1]), ss.svd(a[0])).U.dtype == dtype


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 3, 2), (2, 0, 3), (2, 3, 0), (1, 1, 1)])
def test_empty_and_minimal_batches(shape):
    a = np.ones(shape)
    assert [x.shape for x in ss.track(a)] == [x.shape for x in np.linalg.svd(a, False)]
    assert_same(ss.align(ss.svd(a), ss.svd(a)), ss.svd(a))


@given(st.data())
def test_any_sequence_of_small_integers_gives_valid_factors(data):
    m, n, frames = (data.draw(st.integers(1, 5)) for _ in range(3))
    entries = st.lists(
        st.sampled_from([0, 0, 0, 1, -1, 2]), min_size=frames * m * n, max_size=frames * m * n
    )
    a = np.reshape(data.draw(entries), (frames, m, n)) * data.draw(
        st.sampled_from([1, 1j, 1e200, 1e-200])
    )
    match = data.draw(st.booleans())
    result = ss.track(a, match=match)
    assert_svd_of(result, a)
    assert result.overlap.min() > -1e-7
    assert (np.sort(result.permutation) == np.arange(min(m, n))).all()
    # The answer is the same from another solver's factors.
    for t in range(1, frames):
        if a[:t].any():
            other = ss.align(np.linalg.svd(a[t], False), [x[t - 1] for x in result], match=match)
            assert_same([other.U, other.Vh], [result.U[t], result.Vh[t]], 1e-7)


@both_fields
@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (70, 4)])
def test_align_recovers_the_reference_of_the_same_matrix(shape, is_complex):
    a, U, Vh = (
        x[0] for x in build_analytic_path(repeat_values(3, 2, 2, 0, frames=1), *shape, is_complex)
    )
    reference = U, np.array([3.0, 2, 2, 0]), Vh
    assert_same(ss.align(ss.svd(a), reference), reference)
    assert_same(ss.svd(a, reference=reference), reference)
    assert_same(ss.svd(a, k=2, reference=reference), (U[:, :2], [3, 2], Vh[:2]))

    full = np.linalg.svd(a)
    assert_same(ss.svd(a, full_matrices=True, reference=full), full)
    from_fewer = ss.align(full, (U[:, :2], [3, 2], Vh[:2]))
    assert_svd_of(from_fewer, a)
    assert_same([from_fewer.U[:, :2], from_fewer.Vh[:2]], [U[:, :2], Vh[:2]])


def test_one_reference_serves_a_batch_and_nothing_is_modified():
    a, U, Vh = build_analytic_path(repeat_values(3, 2, 1), 4, 3, angle=0.5)
    reference, raw = (U[0], [3, 2, 1], Vh[0]), np.linalg.svd(a, full_matrices=False)
    copies = [x.copy() for x in (*raw, U, Vh)]
    assert_same(ss.align(raw, reference), (U, repeat_values(3, 2, 1), Vh))
    assert_same((*raw, U, Vh), copies, 0)


def test_a_complex_reference_makes_real_factors_complex():
    a = np.array([[2.0, 1.0], [0.0, 1.0]])
    U, S, Vh = ss.svd(a)
    assert_same(ss.svd(a, reference=(U * 1j, S, Vh / 1j)), (U * 1j, S, Vh / 1j))


def test_a_nonfinite_matrix_stays_nan_beside_aligned_ones():
    a = np.stack([np.diag([2.0, 1.0]), np.full((2, 2), np.nan)])
    result = ss.svd(a, reference=(-np.eye(2), [2, 1], -np.eye(2)), nonfinite="nan")
    assert (result.U[0] == -np.eye(2)).all()
    assert np.isnan(result.U[1]).all()
    assert result.diagnostics.kind[1].tolist() == ["nonfinite"] * 2


@pytest.mark.parametrize("shape", [(400, 3), (3, 400)])
def test_sparse_and_dask_input_take_a_reference(shape):
    dask_array = pytest.importorskip("dask.array")
    a, U, Vh = (x[0] for x in build_analytic_path(repeat_values(3, 2, 2, frames=1), *shape))
    reference = U, [3, 2, 2], Vh
    assert_same(ss.svd(sparse.csr_array(a), k=2, reference=reference), (U[:, :2], [3, 2], Vh[:2]))
    lazy = ss.svd(dask_array.from_array(a, chunks=100), reference=reference)
    assert_same(map(np.asarray, lazy), reference)
    again = ss.svd(dask_array.from_array(a, chunks=100), reference=lazy)
    assert_same(map(np.asarray, again), reference)
    assert isinstance(again.U, dask_array.Array)


def test_rounding_does_not_build_up_in_clusters_or_null_vectors():
    a, _, _ = build_analytic_path(repeat_values(2, 2, 0, 0, 0, 0, frames=20_000), 7, 6, angle=50)
    assert_svd_of(ss.track(a), a, atol=2e-14)


def test_results_can_be_sent_to_another_process():
    a = np.arange(12.0).reshape(3, 2, 2)
    for result in (ss.track(a), ss.track(a).part(1), ss.svd(a, reference=ss.svd(a[0]))):
        sent = pickle.loads(pickle.dumps(result))
        assert_same([*sent, sent.overlap], [*result, result.overlap], 0)
        assert (sent.diagnostics.kind == result.diagnostics.kind).all()


EYE = np.eye(3), np.ones(3), np.eye(3)
STACK = np.ones((4, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ss.track(np.eye(3)), ValueError, "stack must have shape"),
        (lambda: ss.track(STACK, axis=-1), ValueError, "axis is -1"),
        (lambda: ss.track(STACK, axis=3), ValueError, "axis is 3"),
        (lambda: ss.track(STACK, axis=0.5), TypeError, "axis must be a whole"),
        (lambda: ss.track(STACK, k=4), ValueError, "k is 4"),
        (lambda: ss.track(STACK, noise=-1), ValueError, "noise must be"),
        (lambda: ss.track(STACK, noise=np.inf), ValueError, "noise must be"),
        (lambda: ss.track(STACK, match="no"), TypeError, "match must be"),
        (
            lambda: ss.track(STACK * [[[1]], [[np.nan]], [[1]], [[1]]]),
            ValueError,
            "matrix 1 of stack",
        ),
        (lambda: ss.track(np.broadcast_to(1.0, (1 << 40, 3, 3))), ValueError, "GB of memory"),
        (lambda: ss.align(EYE, np.eye(3)), TypeError, "reference must be an SVD"),
        (lambda: ss.align(np.eye(3), EYE), TypeError, "result must be an SVD"),
        (
            lambda: ss.align(EYE, ss.svd(np.ones((4, 3)))),
            ValueError,
            "4 x 3 matrix, not of a 3 x 3",
        ),
        (lambda: ss.align(EYE, ss.svd(STACK)), ValueError, "does not broadcast"),
        (
            lambda: ss.align(EYE, (EYE[0] * 2, *EYE[1:])),
            ValueError,
            "U of reference must hold unit",
        ),
        (
            lambda: ss.align(EYE, (*EYE[:2], EYE[2] * np.nan)),
            ValueError,
            "Vh of reference is not finite",
        ),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
