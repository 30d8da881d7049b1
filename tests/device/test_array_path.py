"""The device path in array operations: on a GPU if there is one, else on CPU tensors."""

from functools import partial

import numpy as np
import pytest

from steadysvd._core.options import Options
from steadysvd._core.problem import Problem
from steadysvd._core.validation import NonFiniteError
from steadysvd._engines.gram import spectrum
from steadysvd._pipeline.device import execute_on_device
from tests.device_agreement import (
    check_agreement,
    create_badly_scaled,
    create_graded_hermitian,
    create_matrix,
    group_families,
    solve_on_both,
    to_single,
)

torch = pytest.importorskip("torch")
upload = partial(torch.tensor, device="cuda" if torch.cuda.is_available() else "cpu")
# Planned as for a device that has no kernels.
check = partial(check_agreement, upload=upload, device="cpu")
solve = partial(solve_on_both, upload=upload, device="cpu")
DTYPES = pytest.mark.parametrize("dtype", [float, complex])


@pytest.mark.parametrize("engine", ["auto", "lapack"])
@pytest.mark.parametrize("size", [3, 32])
def test_svd_of_hard_families_agrees_with_cpu(size, engine):
    for batch in group_families([size]):
        info = check("svd", batch, engine=engine).info
        assert info.solved_counts == {"gram" if engine == "auto" else "vendor": len(batch)}


@pytest.mark.parametrize("operation", ["svd", "svdvals", "right_vectors"])
def test_single_precision_agrees_with_cpu(operation):
    for batch in group_families([8]):
        check(operation, to_single(batch))


@pytest.mark.parametrize("operation", ["eigh", "eigvalsh"])
def test_eigh_of_hard_families_agrees_with_cpu(operation):
    for batch in group_families([5, 27]):
        if batch.shape[1] == batch.shape[2]:
            check(operation, batch + batch.conj().mT)
            check(operation, to_single(batch + batch.conj().mT), k=2)


@DTYPES
@pytest.mark.parametrize("engine", ["auto", "lapack"])
def test_badly_scaled_matrices_are_refined(engine, dtype):
    batch = create_badly_scaled(9, 7, dtype)
    for a in (batch, batch.mT):
        assert check("svd", a, engine=engine).info.refined_count == 4
        check("svdvals", a, engine=engine)


@DTYPES
def test_graded_eigenvalues_are_refined(dtype):
    actual, expected = solve("eigh", create_graded_hermitian(8, dtype))
    np.testing.assert_allclose(actual.S, expected.S, rtol=1e-6)
    np.testing.assert_allclose(actual.U, expected.U, atol=1e-6)


@DTYPES
@pytest.mark.parametrize("decades", [0, 4, 20])
def test_gram_engine_is_as_accurate_as_lapack(decades, dtype):
    a = create_matrix(np.logspace(0, -decades, 80), 300, dtype)
    U, S, Vh, *_, info = check("svd", a)
    assert info.solved_counts == {"gram": 1}
    assert np.abs(U.conj().T @ U - np.eye(80)).max() < 2e-14
    assert np.linalg.norm(U * S @ Vh - a, 2) < 1e-13


def test_inaccurate_gram_result_falls_back_to_vendor(monkeypatch):
    def compute_perturbed_gram(rows):
        gram = rows @ rows.mH
        gram[1, 0, 0] *= 1 + 1e-6
        return gram

    monkeypatch.setattr(spectrum, "compute_gram_matrix", compute_perturbed_gram)
    batch = np.stack([create_matrix(np.linspace(2, 1, 6), 9, seed=seed) for seed in range(3)])
    assert check("svd", batch).info.solved_counts == {"gram": 2, "vendor": 1}


@pytest.mark.parametrize(
    "options", [{"k": 1}, {"k": 2}, {"k": 5}, {"energy": 0.8}, {"full_matrices": True}], ids=str
)
def test_options_agree_with_cpu(options):
    a = np.stack([create_matrix([4, 3, 3, 1, 0], 40, seed=seed) for seed in range(6)])
    for batch in (a[0], a.mT.reshape(2, 3, 5, 40), to_single(a)):
        check("svd", batch, **options)


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_extreme_magnitudes_agree_with_cpu(factor):
    check("svd", factor * create_matrix([3, 2, 0], 5, complex))


@DTYPES
def test_generalized_eigenproblem_agrees_with_cpu(dtype):
    x, y = (create_matrix([4, 3, 2, 1], 4, dtype, seed) for seed in range(2))
    a, b = x + x.conj().T, y @ y.conj().T
    check("eigh", np.stack([a, 2 * b]), b=np.stack([b, b]), k=3)
    with pytest.raises(np.linalg.LinAlgError, match="b is not positive definite"):
        solve("eigh", a, b=-b)
    with pytest.raises(np.linalg.LinAlgError, match="singular to within round-off"):
        solve("eigh", np.eye(2), b=np.array([[1, 1], [1, 1 + 2.0**-51]]))


def run_on_device(operation, a, device=None, **options):
    problem = Problem(operation, a.shape, a.dtype, "device", Options(**options), device=device)
    return execute_on_device(problem, upload(a))


def test_invalid_entries_raise_the_errors_of_the_cpu():
    with pytest.raises(NonFiniteError, match=r"matrix 1 of a is not finite: entry \(0, 0\)"):
        run_on_device("svd", np.array([[[1.0]], [[np.inf]]]), "cpu")
    with pytest.raises(ValueError, match="a is not Hermitian"):
        run_on_device("eigh", np.triu(np.ones((3, 3))), "cpu")
    with pytest.raises(ValueError, match="too large for float32"):
        run_on_device("svd", np.full((3, 3), 3e38, np.float32), "cpu")


def test_nonfinite_nan_affects_only_that_matrix():
    batch = np.stack([create_matrix([2, 1], 3)] * 2)
    batch[1, 0, 0] = np.nan
    actual, expected = solve("svd", batch, nonfinite="nan", full_matrices=True)
    for field, reference in zip(actual[:3], expected[:3], strict=True):
        np.testing.assert_allclose(field, reference, atol=1e-14)
    assert (actual.diagnostics.flags == expected.diagnostics.flags).all()


@pytest.mark.parametrize(("device", "engine"), [("mps", "auto"), ("cpu", "qr")])
def test_host_solves_for_a_device_without_float64_or_a_host_engine(device, engine):
    a = to_single(create_matrix([3, 2, 2, 0], 6))
    actual, expected = solve("svd", a, device=device, engine=engine)
    assert actual.info == expected.info
    assert (actual.U == expected.U).all()
    assert actual.diagnostics.margin.dtype == np.float32


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0)], ids=str)
def test_empty_input_gives_empty_factors(shape):
    U, S, Vh, *_ = run_on_device("svd", np.zeros(shape))
    assert [x.shape for x in (U, S, Vh)] == [x.shape for x in np.linalg.svd(np.zeros(shape), False)]


def test_meta_tensors_need_no_entries():
    problem = Problem("svd", (2, 3, 2), np.dtype(np.float32), "device", Options())
    U, S, Vh, *_ = execute_on_device(problem, torch.empty(2, 3, 2, device="meta"))
    assert (U.shape, S.shape, Vh.shape, S.dtype) == ((2, 3, 2), (2, 2), (2, 2, 2), torch.float32)


def run_under_jit(problem, *arrays):
    jax, solutions = pytest.importorskip("jax"), []

    def compute_arrays(*tracers):
        solutions.append(solution := execute_on_device(problem, *tracers))
        return *solution[:3], solution.diagnostics.flags, solution.diagnostics.margin

    with jax.enable_x64():
        U, S, Vh, flags, margin = jax.jit(compute_arrays)(*arrays)
    solutions[0].diagnostics.flags, solutions[0].diagnostics.margin = flags, margin
    return solutions[0]._replace(U=U, S=S, Vh=Vh)


def test_jax_under_jit_agrees_with_cpu():
    check_under_jit = partial(check_agreement, upload=np.asarray, run=run_under_jit)
    square = max(group_families([5]), key=len)
    check_under_jit("svd", np.concatenate([square, create_badly_scaled(5, 5)]))
    hermitian = np.concatenate([square + square.mT, create_graded_hermitian(5)])
    check_under_jit("eigh", hermitian, b=np.broadcast_to(np.eye(5) * 4, hermitian.shape))
