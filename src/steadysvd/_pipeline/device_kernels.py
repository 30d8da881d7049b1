"""The Jacobi step of a plan for CUDA tensors: Triton kernels, each checked before its first use."""

import math
import warnings
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from steadysvd._convention.vectorized_bases import complete_basis
from steadysvd._core.factors import Factors, is_wide
from steadysvd._core.options import Options
from steadysvd._core.problem import ExecutionInfo, Plan, Problem, Step
from steadysvd._core.tolerances import get_skew_tolerances
from steadysvd._pipeline import device_dense
from steadysvd._pipeline.device_dense import DeviceResult
from steadysvd._utils.control_flow import is_readable

#: Longer matrices run the same compiled code as these.
_MAX_CHECKED_LENGTH = 2100
_CHECK_TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-8}

#: For each device and compiled variant, whether it has agreed with the array operations.
_check_results: dict[tuple[Any, ...], bool] = {}


def solve(plan: Plan, a: Tensor) -> DeviceResult | None:
    """Return the kernels' result, or None if they do not compile or run correctly here."""
    problem = plan.problem
    flat = a if a.ndim == 3 else a.reshape(-1, *problem.shape[-2:])
    if flat.is_complex() != (problem.dtype.kind == "c") or flat.dtype == torch.complex32:
        flat = flat.to(getattr(torch, problem.dtype.name))
    short, long = sorted(problem.shape[-2:])
    is_extended = problem.options.full_matrices and long > short
    # The count of an `energy` and the extra null vectors must not depend on rounding to float32.
    dtype = getattr(torch, problem.dtype.name)
    if is_extended or problem.options.energy is not None:
        dtype = torch.promote_types(dtype, torch.float64)

    with torch.cuda.device(a.device) if a.is_cuda else nullcontext():
        if not _is_usable(problem, flat, dtype):
            return None
        factors, diagnostics = _run_kernels(problem, flat, dtype)
    if is_extended:
        factors = factors._replace(long_vectors=_extend_to_basis(*factors[1:]))
    info = ExecutionInfo(plan, (len(flat), 0))
    return DeviceResult(factors, diagnostics if problem.has_vectors else None, info)


def _run_kernels(problem: Problem, a: Tensor, dtype: torch.dtype) -> tuple[Factors, Any]:
    from steadysvd._kernels.triton import launch

    wide = is_wide(a.shape)
    if problem.is_hermitian:
        # The kernels conjugate short vectors, and the transpose has the conjugate eigenvectors.
        raw = launch.compute_eigh(a.mT, get_skew_tolerances(problem.dtype))
    else:
        raw = launch.compute_svd(a.mT if wide else a)
    return launch.apply_convention(
        raw,
        problem.thresholds,
        problem.input_epsilon,
        dtype,
        is_wide=wide or problem.is_hermitian,
        is_signed=problem.is_hermitian,
        has_vectors=problem.has_vectors,
    )


def _extend_to_basis(values: Any, vectors: Any) -> Tensor:
    """Return the long vectors of ``full_matrices``, given the thin ones."""
    _, count, length = vectors.shape
    padded = torch.nn.functional.pad(vectors, (0, 0, 0, length - count), value=math.nan)
    rank = torch.where(values[:, 0].isnan(), length, (values > 0).sum(1))
    return complete_basis(padded, rank)[0]


def _is_usable(problem: Problem, a: Tensor, dtype: torch.dtype) -> bool:
    short, long = sorted(a.shape[1:])
    padded_shape = (short - 1).bit_length(), (min(long, _MAX_CHECKED_LENGTH) - 1).bit_length()
    key = a.device, a.dtype, dtype, problem.operation, padded_shape
    if key not in _check_results:
        if not is_readable(a):
            raise RuntimeError(
                f"call {problem.operation} on a tensor of this shape and dtype once before "
                "capturing a CUDA graph: the first call compiles and checks a kernel"
            )
        try:
            _check_kernels(problem, a, dtype)
            _check_results[key] = True
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # Triton's compiler and driver share no exception class.
            _check_results[key] = False
            message = f"the GPU kernel for {short} x {long} matrices is disabled: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return _check_results[key]


def _check_kernels(problem: Problem, a: Tensor, dtype: torch.dtype) -> None:
    """Raise unless the kernels agree with the array operations on the CPU, on a few matrices."""
    samples = _create_samples(problem, a.dtype)
    problem = problem._replace(shape=tuple(samples.shape), options=Options(), is_canonical=True)
    actual: Any
    actual, _ = _run_kernels(problem, samples.to(a.device), dtype)
    plan = Plan(problem, (Step("vendor", "the reference for a kernel"),))
    expected = device_dense.solve(plan, samples.to(dtype)).factors
    tolerance = _CHECK_TOLERANCES[dtype.to_real()]
    for name, field, reference in zip(Factors._fields, actual, expected, strict=True):
        if not torch.allclose(field.cpu().to(reference.dtype), reference, tolerance, tolerance):
            raise ArithmeticError(f"its {name} differ from those of the vendor solver")


def _create_samples(problem: Problem, dtype: torch.dtype) -> Tensor:
    """Return integer matrices, exact in any dtype: general, singular, and with repeated values."""
    short, long = sorted(problem.shape[-2:])
    shape = min(long, _MAX_CHECKED_LENGTH), short
    generator = torch.Generator().manual_seed(0)
    parts = torch.randint(0, 10, (2, *shape), generator=generator, device="cpu")
    general = parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]
    repeated = torch.eye(*shape, dtype=general.dtype, device="cpu").flip(0)
    samples = torch.stack([general, general[:, :1] * (parts[1, :1] > 2), repeated])
    return (samples + samples.mH if problem.is_hermitian else samples).to(dtype)
