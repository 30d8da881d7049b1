"""The Triton kernels against the CPU: on a GPU if there is one, else under Triton's interpreter."""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from steadysvd._core.options import Options
from steadysvd._core.problem import Problem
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
pytest.importorskip("triton")

from steadysvd._kernels.triton import launch  # noqa: E402
from steadysvd._pipeline import device_kernels  # noqa: E402

HAS_GPU, IS_INTERPRETED = torch.cuda.is_available(), os.environ.get("TRITON_INTERPRET") == "1"
needs_kernels = pytest.mark.skipif(
    not (HAS_GPU or IS_INTERPRETED), reason="test_kernels_pass_under_interpreter runs this"
)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="too slow for the interpreter")
upload = partial(torch.tensor, device="cuda" if HAS_GPU else "cpu")
DTYPES = pytest.mark.parametrize("dtype", [float, complex])


def check(operation, a, **options):
    actual = check_agreement(operation, a, upload, device="cuda", **options)
    assert actual.info.engine == "jacobi"
    return actual


def run_kernels(operation, tensor, dtype=np.float64):
    problem = Problem(operation, tensor.shape, np.dtype(dtype), "device", Options(), device="cuda")
    return execute_on_device(problem, tensor)


@pytest.fixture(autouse=True)
def skip_interpreted_checks(monkeypatch, request):
    """The check before first use would double the interpreter's time. One test covers it."""
    if IS_INTERPRETED and "first_use" not in request.node.name:
        monkeypatch.setattr(device_kernels, "_is_usable", lambda *_: True)
    with np.errstate(all="ignore"):  # The interpreter computes with NumPy.
        yield


@pytest.mark.skipif(HAS_GPU or IS_INTERPRETED, reason="the kernels run in this process")
def test_kernels_pass_under_interpreter():
    """Triton reads TRITON_INTERPRET when it is imported, so this takes a process of its own."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout + process.stderr
    assert " passed" in process.stdout


def iter_family_batches(size):
    """Yield every batch on a GPU, and only the larger ones under the interpreter."""
    return (batch for batch in group_families([size]) if HAS_GPU or len(batch) > 8)


@needs_kernels
@pytest.mark.parametrize("size", [2, 3, 4, 5, 8, 13, 16, 27, 32] if HAS_GPU else [3])
def test_hard_families_agree_with_cpu(size):
    for batch in iter_family_batches(size):
        if min(batch.shape[1:]) <= 32:
            check("svd", batch)
            if batch.shape[1] == batch.shape[2]:
                check("eigh", batch + batch.conj().mT)


@needs_kernels
@pytest.mark.parametrize("size", [4, 32] if HAS_GPU else [4])
def test_single_precision_agrees_with_cpu(size):
    batch = to_single(max(group_families([size]), key=len))
    check("svd", batch)
    check("svdvals", batch)
    check("eigvalsh", batch + batch.mT)


@needs_kernels
@pytest.mark.parametrize("dtype", [float, complex] if HAS_GPU else [complex])
def test_badly_scaled_matrices_need_no_refinement(dtype):
    check("svd", create_badly_scaled(6, 5, dtype).mT)
    actual, expected = solve_on_both(
        "eigh", create_graded_hermitian(5, dtype), upload, device="cuda"
    )
    np.testing.assert_allclose(actual.S, expected.S, rtol=1e-6)
    np.testing.assert_allclose(actual.U, expected.U, atol=1e-6)


@needs_kernels
def test_long_matrices_are_reduced_first(monkeypatch):
    if IS_INTERPRETED:
        monkeypatch.setattr(launch, "_MAX_REGISTER_ENTRIES", 32)
    row_count = 20 if IS_INTERPRETED else 2000
    graded_rows = create_matrix([3, 2, 1], row_count, complex)
    graded_rows[1:] *= np.where(np.arange(1, row_count) == 1, 1e-11, 1e-22)[:, None]
    check("svd", np.stack([create_matrix([2, 2, 0], row_count, complex), graded_rows]))


@needs_gpu
@DTYPES
@pytest.mark.parametrize("shape", [(64, 32), (700, 20), (200, 8), (40_000, 3)], ids=str)
def test_any_aspect_ratio_agrees_with_cpu(shape, dtype):
    m, n = shape
    spectra = np.linspace(2, 1, n), np.logspace(0, -18, n), np.arange(n)[::-1] // 2
    batch = np.stack([create_matrix(values, m, dtype) for values in spectra])
    check("svd", np.concatenate([batch, create_badly_scaled(m, n, dtype)]))


@needs_kernels
@pytest.mark.parametrize("options", [{"k": 1}, {"energy": 0.9}, {"full_matrices": True}], ids=str)
def test_options_agree_with_cpu(options):
    check("svd", to_single(create_matrix([2, 1], 4)), **options)


@needs_kernels
def test_invalid_matrices_get_nan():
    batch = np.array([[[2.0, 1], [1, 2]]] * 4)
    batch[1, 0, 0], batch[2, 1, 1], batch[3, 0, 1] = np.nan, np.inf, 0
    for operation, valid_indices in (("svd", [0, 3]), ("eigh", [0])):
        U, S, _, _, diagnostics, _ = run_kernels(operation, upload(batch))
        is_invalid = [index not in valid_indices for index in range(4)]
        for x in (U.flatten(1), S, diagnostics.margin):
            assert x.isnan().all(1).tolist() == (~x.isfinite().all(1)).tolist() == is_invalid
        assert (diagnostics.codes == 4).all(1).tolist() == is_invalid


@needs_kernels
def test_strided_half_precision_equals_its_float32_copy():
    a = upload(np.arange(24.0).reshape(2, 4, 3) ** 2 / 7).half()[:, ::2, 1:].mT
    actual, expected = (run_kernels("svd", x, np.float32) for x in (a, a.float().contiguous()))
    assert all(map(torch.equal, actual[:3], expected[:3]))


@needs_kernels
def test_extreme_magnitudes_agree_with_cpu():
    check("svd", np.array([1e-300, 1e300])[:, None, None] * create_matrix([2, 1], 2))


@needs_kernels
def test_check_before_first_use_disables_a_wrong_kernel(monkeypatch):
    a, compute_svd = create_matrix([2, 1], 2), launch.compute_svd
    monkeypatch.setattr(device_kernels, "_check_results", {})
    check("svd", a)
    monkeypatch.setattr(device_kernels, "_check_results", {})
    monkeypatch.setattr(launch, "compute_svd", lambda x: compute_svd(x.mT))
    with pytest.warns(RuntimeWarning, match="kernel for 2 x 2 matrices is disabled"):
        info = check_agreement("svd", a, upload, device="cuda").info
    assert info.solved_counts == {"vendor": 1}


@pytest.mark.skipif(IS_INTERPRETED or HAS_GPU, reason="nothing is compiled, or all of it has been")
@pytest.mark.parametrize(
    ("operation", "shape", "dtype"),
    [("svd", (1, 3000, 32), np.float32), ("eigh", (1, 3, 3), np.complex128)],
)
def test_kernels_compile_for_sm_90(operation, shape, dtype, monkeypatch):
    from triton import compile as compile_source
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource
    from triton.runtime.jit import JITFunction, mangle_type

    binaries = {}

    def compile_only(kernel, *arguments, grid, warmup, **options):
        signature, constants = {}, {}
        for parameter, value in zip(kernel.params, arguments, strict=True):
            if parameter.is_constexpr:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            else:
                signature[parameter.name] = parameter.annotation_type or mangle_type(value)
        source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", 90, 32)
        binaries[kernel.__name__] = compile_source(source, target, options).asm["cubin"]

    monkeypatch.setattr(JITFunction, "run", compile_only)
    monkeypatch.setattr(device_kernels, "_is_usable", lambda *_: True)
    run_kernels(operation, upload(np.zeros(shape, dtype)), dtype)
    assert len(binaries) == (3 if operation == "svd" else 2)
    assert all(binaries.values())
