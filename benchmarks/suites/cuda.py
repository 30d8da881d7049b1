"""CUDA tensors against torch, jitted JAX and CuPy, and their agreement with the CPU."""

import os
from contextlib import suppress
from functools import partial

import numpy as np
import torch

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric

#: Above this size, a batch leaves out the drivers that solve one matrix at a time.
MAX_LOOPED_BATCH_SIZE = 100

F32, F64, C64 = torch.float32, torch.float64, torch.complex64
#: The operation, shape, dtype, decades that the spectrum spans (None for Gaussian), and target.
CASES = [
    ("svd", (100_000, 2, 2), F32, None, 3),
    ("svd", (100_000, 3, 3), F32, None, 3),
    ("svd", (100_000, 3, 3), F64, None, 3),
    ("svd", (1000, 3, 3), F32, None, 1),
    ("svd", (100_000, 4, 4), C64, None, 3),
    ("svd", (50_000, 8, 8), F32, None, 3),
    ("svd", (50_000, 8, 8), C64, None, 3),
    ("svd", (10_000, 16, 16), F32, None, 1.5),
    ("svd", (10_000, 32, 32), F32, None, 1.5),
    ("svd", (10_000, 32, 32), F64, None, 1.5),
    ("svd", (10_000, 32, 32), C64, None, 1.5),
    ("svdvals", (100_000, 3, 3), F32, None, 3),
    ("svdvals", (10_000, 32, 32), F32, None, 1.5),
    ("eigh", (20_000, 3, 3), F32, None, 3),
    ("eigh", (20_000, 8, 8), C64, None, 3),
    ("eigh", (10_000, 32, 32), F32, None, 1.5),
    ("svd", (100, 1000, 16), F32, None, 3),
    ("svd", (200_000, 16), F32, None, 1),
    ("svd", (100, 64, 64), F32, None, 3),
    ("svd", (100, 128, 128), F32, None, 3),
    ("svd", (200_000, 100), F32, None, 2),
    ("svd", (200_000, 100), F64, None, 2),
    ("svd", (768, 3072), F32, None, 2),
    ("svd", (4096, 4096), F32, None, 2),
    ("svd", (2048, 2048), F64, 6, 0.9),
    ("eigh", (2048, 2048), F64, None, 0.9),
]


def create_input(operation, shape, dtype, decades):
    generator = torch.Generator("cuda").manual_seed(0)
    a = torch.randn(shape, dtype=dtype, device="cuda", generator=generator)
    if decades is not None:
        U, V = torch.linalg.qr(a).Q, torch.linalg.qr(a.mT).Q
        a = U * torch.logspace(0, -decades, shape[-1], dtype=dtype, device="cuda") @ V
    return a + a.mH if operation == "eigh" else a


def synchronize_after(function, *arguments, **options):
    """Return a call that waits for the device. The first call compiles, so it is made here."""

    def call():
        function(*arguments, **options)
        torch.cuda.synchronize()

    call()
    return call


def create_jax_peers(operation, a, includes_looped):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() != "gpu":
        return {}
    jax.config.update("jax_enable_x64", True)
    svd = partial(jax.lax.linalg.svd, full_matrices=False, compute_uv=operation == "svd")
    functions = {"JAX": jax.numpy.linalg.eigh if operation == "eigh" else svd}
    if includes_looped and operation != "eigh":
        functions["JAX polar"] = partial(svd, algorithm=jax.lax.linalg.SvdAlgorithm.POLAR)
    array = jax.numpy.asarray(a.cpu().numpy())
    return {
        name: synchronize_after(lambda f: jax.block_until_ready(f(array)), jax.jit(function))
        for name, function in functions.items()
    }


def create_peers(operation, a):
    includes_looped = a.shape[:-2].numel() <= MAX_LOOPED_BATCH_SIZE
    options = {"full_matrices": False} if operation == "svd" else {}
    function = getattr(torch.linalg, operation)
    peers = {"torch": synchronize_after(function, a, **options)}
    if includes_looped and operation != "eigh":
        peers["torch gesvd"] = synchronize_after(function, a, driver="gesvd", **options)
    with suppress(ImportError):
        peers |= create_jax_peers(operation, a, includes_looped)
    with suppress(ImportError):
        import cupy

        svd = partial(cupy.linalg.svd, full_matrices=False, compute_uv=operation == "svd")
        function = cupy.linalg.eigh if operation == "eigh" else svd
        peers["CuPy"] = synchronize_after(function, cupy.asarray(a))
    return peers


def create_contenders(operation, shape, dtype, decades):
    a = create_input(operation, shape, dtype, decades)
    return synchronize_after(getattr(ss, operation), a), partial(create_peers, operation, a)


def measure_agreement(is_single):
    """Return how many components of the hard families are the same on the GPU as on the CPU."""
    from tests import device_agreement
    from tests.families import SIZES

    upload = partial(torch.tensor, device="cuda")
    counts = np.zeros(5, int)
    for batch in device_agreement.group_families(SIZES):
        batch = device_agreement.to_single(batch) if is_single else batch
        solutions = device_agreement.solve_on_both("svd", batch, upload)
        differs, is_fragile = device_agreement.find_disagreements(*solutions)
        cpu, gpu = (torch.linalg.svd(x, False).Vh for x in (torch.tensor(batch), upload(batch)))
        torch_agrees = ((cpu - gpu.cpu()).abs().amax(-1) < 0.02).numpy()
        masks = differs | True, ~differs, differs & ~is_fragile, is_fragile, torch_agrees
        counts += [mask.sum() for mask in masks]
    total, agreeing, unflagged, fragile, torch_agreeing = counts
    return (
        f"{agreeing / total:.2%} of {total:,} components; {fragile} are fragile, and {unflagged} "
        f"others differ (torch.linalg.svd: {torch_agreeing / total:.0%})"
    )


def iter_cases():
    if not torch.cuda.is_available():
        return
    for operation, shape, dtype, decades, target in CASES:
        name = f"{operation}, {' x '.join(map(str, shape))}, {str(dtype).removeprefix('torch.')}"
        name += f", {decades} decades" if decades else ""
        yield LazyCase(name, partial(create_contenders, operation, shape, dtype, decades), target)
    for precision in ("double", "single"):
        name = f"agreement with the CPU on the hard families, {precision} precision"
        yield Metric(name, partial(measure_agreement, precision == "single"))
