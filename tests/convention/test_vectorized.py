"""The array form of the convention against the plain reference, on torch and under jax.jit."""

from functools import partial

import numpy as np
import pytest

from steadysvd._convention.vectorized import apply_convention
from steadysvd._convention.vectorized_scales import compute_scales, compute_squared_norms
from steadysvd._core.factors import Factors, is_wide
from steadysvd._core.results import Diagnostics
from steadysvd._core.tolerances import TAU, compute_thresholds, get_noise_epsilon
from tests import reference_convention as reference
from tests.device_agreement import create_matrix, group_families, to_single

torch = pytest.importorskip("torch")


def apply_with_scales(factors, rows, count=None, input_epsilon=0.0, is_signed=False):
    thin = factors.select_components(factors.values.shape[1])
    scales = compute_scales(compute_squared_norms(rows), thin, input_epsilon, is_signed)
    count, thresholds = count or factors.values.shape[1], compute_thresholds(TAU, rows.shape)
    result, diagnostics = apply_convention(factors, count, scales, thresholds, is_signed)
    return *result, diagnostics.flags, diagnostics.margin


def collect_result(outputs):
    arrays = [np.asarray(x) for x in outputs]
    return Factors(*arrays[:3]), Diagnostics(*arrays[3:], TAU)


def run_on_torch(factors, rows, **options):
    *fields, rows = (torch.from_numpy(x.copy()) for x in (*factors, rows))
    return collect_result(apply_with_scales(Factors(*fields), rows, **options))


def run_on_jax(factors, rows, **options):
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        return collect_result(jax.jit(partial(apply_with_scales, **options))(factors, rows))


def to_double(a):
    return a.astype(np.promote_types(a.dtype, np.float64))


def check_svd(batch, run=run_on_torch, atol=1e-9):
    """Compare full factors. Both sides start from the same vectors, so all components count."""
    U, S, Vh = np.linalg.svd(to_double(batch))
    wide = is_wide(batch.shape)
    factors, diagnostics = run(
        Factors.from_svd(U, S, Vh),
        to_double(batch if wide else batch.mT),
        count=max(batch.shape[1:]),
        input_epsilon=get_noise_epsilon(batch.dtype),
    )
    for i, a in enumerate(batch):
        *expected, kinds = reference.apply_to_svd(U[i], S[i], Vh[i], a)
        assert diagnostics.kind[i].tolist() == kinds
        for actual_factor, expected_factor in zip(factors.to_svd(wide), expected, strict=True):
            np.testing.assert_allclose(actual_factor[i], expected_factor, rtol=1e-13, atol=atol)


def check_eigh(batch, run=run_on_torch):
    values, vectors = np.linalg.eigh(batch)
    descending = Factors(vectors.mT[:, ::-1], values[:, ::-1], vectors[..., :0])
    actual = run(descending, batch.mT, is_signed=True)[0].short_vectors[:, ::-1].mT
    for i, a in enumerate(batch):
        expected = reference.apply_to_eigh(values[i], vectors[i], a)
        np.testing.assert_allclose(actual[i], expected, atol=1e-9)


@pytest.mark.parametrize("size", [2, 5, 60])
def test_svd_of_hard_families_matches_reference(size):
    for batch in group_families([size]):
        check_svd(batch)


def test_margin_is_the_distance_to_the_nearest_threshold():
    rtol = 3e-13 * np.sqrt(4)
    a = np.diag([1, 0.5, 0.5 - 1.1 * rtol, 0.1])[None]
    _, diagnostics = run_on_torch(Factors.from_svd(*np.linalg.svd(a)), a)
    np.testing.assert_allclose(diagnostics.margin[0], [0.5, 0.1 * rtol, 0.1 * rtol, 0.1], rtol=1e-2)
    assert diagnostics.fragile[0].tolist() == [False, True, True, False]


def test_input_noise_of_single_precision_matches_reference():
    for batch in group_families([4, 13]):
        check_svd(to_single(batch))


def test_scales_of_badly_scaled_matrices_match_reference():
    a = np.random.default_rng(0).standard_normal((3, 7, 5))
    a[0] *= np.logspace(0, -20, 5)
    a[1] *= np.logspace(0, -20, 7)[:, None]
    a[2, :, :2] = 1e9 * a[2, :, :1]
    check_svd(a)


def test_eigh_of_hard_families_matches_reference():
    for batch in group_families([2, 5, 16]):
        if batch.shape[1] == batch.shape[2]:
            check_eigh(batch + batch.conj().mT)


@pytest.mark.parametrize("dtype", [float, complex])
def test_reflector_of_null_spaces_matches_reference(dtype):
    ranks = (0, 3, 20, 44, 50)
    check_svd(np.stack([create_matrix(np.arange(r, r - 50, -1).clip(0), 90, dtype) for r in ranks]))


def test_large_clusters_match_reference():
    spectra = [[3] * 2 + [2] * 130 + [1] * 130 + [0] * 8, [2] * 5 + [1] * 265]
    check_svd(np.stack([create_matrix(values, 272, complex) for values in spectra]))


def test_large_eigenspace_reads_in_ascending_order():
    frame = create_matrix(np.ones(140), 140)
    check_eigh((frame * ([-1] * 135 + [2] * 5) @ frame.T)[None])


def test_large_clusters_and_null_spaces_match_reference_under_jit():
    spectra = [[3] * 2 + [2] * 130 + [0] * 3, [2] * 5 + [0] * 130]
    check_svd(np.stack([create_matrix(values, 135) for values in spectra]), run_on_jax)


def test_one_sided_rule_orients_short_vectors_by_their_own_score():
    a = create_matrix([3, 2, 2, 0], 9)
    _, S, Vh = np.linalg.svd(a[None], full_matrices=False)
    factors, diagnostics = run_on_torch(Factors(Vh, S, Vh[..., :0]), a.T[None])
    assert diagnostics.kind[0].tolist() == ["data", "cluster", "cluster", "null"]
    assert reference.compute_score(factors.short_vectors[0, 0]) > 0
    expected = reference.compute_cluster_basis(Vh[0, 1:3].T).T
    np.testing.assert_allclose(factors.short_vectors[0, 1:3], expected, atol=1e-13)


def test_truncation_inside_a_cluster_gives_leading_components():
    a = create_matrix([3, 2, 2, 2, 0], 9)[None]
    factors = Factors.from_svd(*np.linalg.svd(a, full_matrices=False))
    complete, truncated = (run_on_torch(factors, a.mT, count=count)[0] for count in (5, 2))
    for actual, expected in zip(truncated, complete, strict=True):
        np.testing.assert_allclose(actual, expected[:, :2], atol=1e-14)


def test_nonfinite_values_give_nan_for_that_matrix_only():
    factors = Factors.from_svd(*np.linalg.svd(np.ones((2, 4, 3)), full_matrices=False))
    factors.values[1] = np.nan
    result, diagnostics = run_on_torch(factors, np.ones((2, 3, 4)), count=4)
    assert all(
        np.isfinite(x[0]).all() and np.isnan(x[1]).all() for x in (*result, diagnostics.margin)
    )
    assert set(diagnostics.kind[1]) == {"nonfinite"}
    assert diagnostics.fragile[1].all()
