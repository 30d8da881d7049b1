"""The convention: its worked values, and one answer from every solver."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import linalg

import steadysvd as ss
from tests import golden, reference_convention
from tests.agreement import adjoint, assert_accurate, assert_same, compute_reference_svd
from tests.families import DRINKS, iter_families

SEEDS = (0, 1, 2)
small_integers = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-2, 2))


def normalize_columns(*columns):
    return np.transpose([np.divide(column, np.linalg.norm(column)) for column in columns])


def test_the_drinks_table():
    U, S, Vh = result = ss.svd(DRINKS)
    np.testing.assert_allclose(
        S, [657.004404, 174.867341, 102.033506, 49.288547, 1.782912], 0, 1e-6
    )
    np.testing.assert_allclose(Vh[0], [0.008157, 0.068103, 0.320969, 0.319797, 0.888822], 0, 1e-6)
    np.testing.assert_allclose(Vh[1], [0.003920, 0.296011, 0.589899, 0.600277, -0.451718], 0, 1e-6)
    np.testing.assert_allclose(
        U[[0, 6], :2], [[0.146829, 0.352742], [0.547688, -0.665885]], 0, 1e-6
    )
    margins = [0.734, 0.0782, 0.0362, 0.0197, 0.00227]
    np.testing.assert_allclose(result.diagnostics.margin, margins, 2e-3)
    assert set(result.diagnostics.kind) == {"data"}


@pytest.mark.parametrize("engine", ["jacobi", "qr", "lapack", "gram"])
@pytest.mark.parametrize(
    ("a", "S", "V", "U", "kinds"),
    [
        ([[1, 0.5], [0.5, 1]], [1.5, 0.5], [(1, 1), (1, -1)], [(1, 1), (1, -1)], "data tie"),
        ([[1, 2], [2, -2]], [3, 2], [(-1, 2), (2, 1)], [(1, -2), (2, 1)], "tie data"),
        (
            np.diag([2, -3, -2]),
            [3, 2, 2],
            [(0, 1, 0), (1, 0, 0), (0, 0, 1)],
            [(0, -1, 0), (1, 0, 0), (0, 0, -1)],
            "tie cluster cluster",
        ),
        (
            3 * np.eye(3) - 1,
            [3, 3, 0],
            [(2, -1, -1), (0, 1, -1), (1, 1, 1)],
            [(2, -1, -1), (0, 1, -1), (1, 1, 1)],
            "cluster cluster null",
        ),
        (
            np.ones((3, 2)),
            [6**0.5, 0],
            [(1, 1), (1, -1)],
            [(1, 1, 1), (2, -1, -1), (0, 1, -1)],
            "data null",
        ),
    ],
)
def test_worked_values(a, S, V, U, kinds, engine):
    result = ss.svd(a, full_matrices=True, engine=engine)
    np.testing.assert_allclose(result.S, S, 0, 1e-14)
    np.testing.assert_allclose(result.U, normalize_columns(*U), 0, 1e-14)
    np.testing.assert_allclose(result.Vh.T, normalize_columns(*V), 0, 1e-14)
    assert result.diagnostics.kind.tolist() == kinds.split()


def test_the_worked_complex_phase():
    U, _, Vh = ss.svd([[1, 1j], [0, 1]])
    np.testing.assert_allclose(U[:, 0], [0.601501 * (1 + 1j), 0.371748 * (1 - 1j)], 0, 1e-6)
    np.testing.assert_allclose(Vh[0].conj(), [0.371748 * (1 + 1j), 0.601501 * (1 - 1j)], 0, 1e-6)


def test_the_larger_published_score_is_positive():
    for a in np.random.default_rng(0).standard_normal((200, 7, 4)):
        U, _, Vh = ss.svd(a)
        left, right = (np.sum(p * abs(p), axis=1) for p in (U.T @ a, Vh @ a.T))
        clear = abs(abs(left) - abs(right)) > 1e-9
        assert (np.where(abs(left) > abs(right), left, right)[clear] > 0).all()


def test_mostly_negative_projections_flip():
    projections = np.array([-2, -1, -0.5, 0.4])
    length = np.linalg.norm(projections)
    u = np.array([1, -1, 1, -1, 0]) / 2
    fixed = ss.canonicalize(u[:, None], [length], projections[None] / length)
    np.testing.assert_allclose(fixed.Vh[0] * length, -projections)
    np.testing.assert_allclose(fixed.U[:, 0], -u)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_engine_and_outside_solver_agrees(seed):
    for name, a in iter_families(seed):
        expected = compute_reference_svd(a)
        assert_same(ss.canonicalize(*linalg.svd(a, full_matrices=False), a=a), expected, name)
        V, S, Uh = np.linalg.svd(adjoint(a), full_matrices=False)
        assert_same(ss.canonicalize(adjoint(Uh), S, adjoint(V), a=a), expected, name)
        for engine in ("auto", "jacobi", "qr", "lapack", "gram"):
            result = ss.svd(a, engine=engine)
            assert_same(result, expected, (name, engine))
            assert_accurate(a, result, (name, engine))


def test_torch_agrees():
    torch = pytest.importorskip("torch")
    for name, a in iter_families(0):
        factors = torch.linalg.svd(torch.tensor(a.copy()), full_matrices=False)
        arrays = (factor.resolve_conj().numpy() for factor in factors)
        assert_same(ss.canonicalize(*arrays, a=a), compute_reference_svd(a), name)


def test_a_matrix_in_a_batch_gets_the_bits_that_it_gets_alone():
    by_form = {}
    for seed in SEEDS:
        for _, a in iter_families(seed):
            by_form.setdefault((a.shape, a.dtype), []).append(a)
    for matrices in by_form.values():
        engine = "jacobi" if matrices[0].size < 300 else "qr"
        batched = ss.svd(np.array(matrices), engine=engine)
        for index, a in enumerate(matrices):
            for in_batch, alone in zip(batched, ss.svd(a, engine=engine), strict=True):
                np.testing.assert_array_equal(in_batch[index], alone)


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_the_kernel_follows_the_rule_as_written(seed):
    for name, a in iter_families(seed):
        raw = linalg.svd(a)
        U, _, Vh, kinds = reference_convention.apply_to_svd(*raw)
        result = ss.canonicalize(*raw)
        is_stable = ~result.diagnostics.fragile
        assert (result.diagnostics.kind == kinds)[is_stable].all(), name
        if is_stable.all():
            np.testing.assert_allclose(result.U, U, 0, 1e-9, err_msg=name)
            np.testing.assert_allclose(result.Vh, Vh, 0, 1e-9, err_msg=name)


@pytest.mark.parametrize("dtype", [float, complex])
def test_large_clusters_and_null_spaces_follow_the_rule_as_written(dtype):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 230, 230, 2)).view(complex)[..., 0]
    left, right = np.linalg.qr(x if dtype is complex else x.real).Q
    a = left[:, :100] * np.repeat([2, 1], [90, 10]) @ np.linalg.qr(right[:170, :100]).Q.T
    U, _, Vh, _ = reference_convention.apply_to_svd(*linalg.svd(a))
    result = ss.svd(a, full_matrices=True)
    np.testing.assert_allclose(result.U, U, 0, 1e-10)
    np.testing.assert_allclose(result.Vh, Vh, 0, 1e-10)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("rank", [0, 1, 12])
def test_the_complement_of_a_few_vectors_follows_the_rule_as_written(rank, dtype):
    x = np.random.default_rng(rank).standard_normal((200, 24)).view(complex)
    a = (x if dtype is complex else x.real) * (np.arange(12) < rank)
    a[5] *= 100
    result = ss.svd(a, full_matrices=True)
    np.testing.assert_allclose(
        result.U, reference_convention.apply_to_svd(*linalg.svd(a))[0], 0, 1e-10
    )
    assert_accurate(a, result)


def test_thin_and_truncated_results_are_the_leading_columns_of_the_full_one():
    for name, a in iter_families(0):
        full = ss.svd(a, full_matrices=True)
        assert_accurate(a, full, name)
        for k in {1, (min(a.shape) + 1) // 2, min(a.shape)}:
            assert_same(ss.svd(a, k=k), full, name)


def test_single_precision_follows_the_rule_as_written():
    for name, a in iter_families(0):
        single = a.astype(np.complex64 if a.dtype == complex else np.float32)
        result = ss.svd(single, full_matrices=True)
        U, S, Vh = linalg.svd(single.astype(a.dtype))
        S[1e-15 * S[0] > S] = 0  # the reference has no refinement to do this
        U, S, Vh, kinds = reference_convention.apply_to_svd(U, S, Vh, single)
        assert result.U.dtype == result.Vh.dtype == single.dtype
        assert result.S.dtype == np.float32
        if not result.diagnostics.fragile.any():
            assert result.diagnostics.kind.tolist() == kinds, name
            np.testing.assert_allclose(result.S, S, 1e-6, err_msg=name)
            np.testing.assert_allclose(result.U, U, 0, 1e-6, err_msg=name)
            np.testing.assert_allclose(result.Vh, Vh, 0, 1e-6, err_msg=name)


def test_factors_from_a_single_precision_solver_agree_where_the_data_decide():
    for name, a in iter_families(0):
        if name.startswith("random"):
            single = a.astype(np.complex64 if a.dtype == complex else np.float32)
            result = ss.canonicalize(*linalg.svd(single, full_matrices=False))
            decided = result.diagnostics.kind == "data"
            assert abs(result.Vh - ss.svd(a).Vh)[decided].max(initial=0) < 0.01, name


@given(small_integers, st.sampled_from([1e-300, 1e-7, 3.0, 1e300]))
def test_scaling_casting_and_repeating_change_nothing(a, factor):
    expected = ss.svd(a)
    for U, _, Vh in (ss.svd(a * factor), ss.svd(a.astype(complex)), ss.canonicalize(*expected)):
        np.testing.assert_allclose(U, expected.U, 0, 1e-10)
        np.testing.assert_allclose(Vh, expected.Vh, 0, 1e-10)


@given(small_integers)
def test_conjugating_conjugates_and_transposing_swaps(a):
    a = a + 1j * a[::-1, ::-1]
    U, _, Vh = ss.svd(a)
    np.testing.assert_allclose(ss.svd(a.conj()).U, U.conj(), 0, 1e-10)
    if a.shape[0] != a.shape[1]:
        np.testing.assert_allclose(ss.svd(adjoint(a)).U, adjoint(Vh), 0, 1e-10)


@given(small_integers, st.randoms())
def test_reordering_the_rows_of_a_tall_matrix_leaves_v(a, random):
    a = a if a.shape[0] >= a.shape[1] else a.T
    shuffled = a[random.sample(range(len(a)), len(a))]
    np.testing.assert_allclose(ss.svd(shuffled).Vh, ss.svd(a).Vh, 0, 1e-10)


@given(st.integers(0, 10_000))
def test_a_change_within_the_margin_flips_nothing(seed):
    a, change = np.random.default_rng(seed).standard_normal((2, 6, 4))
    result = ss.svd(a)
    size = result.diagnostics.margin.min() * result.S[0] / 4
    moved = ss.svd(a + change * size / np.linalg.norm(change, 2))
    decided = result.diagnostics.kind == "data"
    assert (np.vecdot(moved.Vh, result.Vh)[decided] > 0).all()


def test_a_value_on_a_threshold_is_fragile():
    rtol = 3e-13 * np.sqrt(3)
    assert ss.svd(np.diag([1, 1 - rtol, 0.5])).diagnostics.fragile.tolist() == [True, True, False]


def test_tiny_values_are_kept_down_to_the_least_scale_or_with_a_lower_tau():
    a = np.diag([1, -1e-20, 1e-15, 1e-40])
    assert ss.svd(a).S.tolist() == ss.svdvals(a).tolist() == [1, 1e-15, 1e-20, 0]
    np.testing.assert_array_equal(ss.svd(a[:3, :3]).reconstruct(), a[:3, :3])
    np.testing.assert_array_equal(ss.svd(a, tau=1e-45).reconstruct(), a)


def test_no_stored_sign_has_moved():
    golden.verify_stored_results()


def test_version_1_results_change_only_where_it_discarded_resolved_values():
    golden.verify_stored_results(golden.PATH.with_name("convention-1.npz"), ["graded_to_zero"])


def test_another_platform_gives_the_stored_signs(tmp_path):
    platform = {"OPENBLAS_CORETYPE": "Nehalem", "NUMBA_CPU_NAME": "generic"}
    command = [sys.executable, "-c", "from tests import golden; golden.verify_stored_results()"]
    root = Path(__file__).parents[2]
    run = subprocess.run(command, env=os.environ | platform, cwd=root, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
