"""Compare the device path with the CPU's, which the other tests hold to known answers."""

from collections import defaultdict

import numpy as np

from steadysvd._core.options import Options
from steadysvd._core.problem import Problem
from steadysvd._core.results import Diagnostics
from steadysvd._pipeline.device import execute_on_device
from steadysvd._pipeline.executor import execute
from steadysvd._utils.namespace import copy_to_host
from tests.families import iter_families


def group_families(sizes, seed=0):
    """Return the hard families of these sizes, as one batch for each shape and dtype."""
    batches = defaultdict(list)
    for name, a in iter_families(seed):
        if int(name.split("/")[1]) in sizes:
            batches[a.shape, a.dtype].append(a)
    return [np.stack(batch) for batch in batches.values()]


def to_single(a):
    return a.astype(np.complex64 if np.iscomplexobj(a) else np.float32)


def create_matrix(values, row_count, dtype=float, seed=0):
    """Return a matrix with these singular values and random vectors."""
    rng, units = np.random.default_rng(seed), [1, 1j] if dtype is complex else [1, 0]
    U, V = (
        np.linalg.qr(rng.standard_normal((length, len(values), 2)) @ units)[0]
        for length in (row_count, len(values))
    )
    return U * values @ V.conj().T


def create_badly_scaled(m, n, dtype=float):
    """Return matrices with graded columns, graded rows, both, collinear large columns, a 0 row."""
    batch = np.stack([create_matrix(np.linspace(2, 1, n), m, dtype, seed) for seed in range(5)])
    batch[[0, 2]] *= np.logspace(-10, 0, n)
    batch[0] *= np.logspace(-10, 0, n)
    batch[1] *= np.logspace(-20, 0, m)[:, None] ** (np.arange(m) < m - 1)[:, None]
    batch[2] *= np.logspace(0, -8, m)[:, None]
    batch[3, :, :2] = 1e9 * batch[3, :, :1]
    batch[4, n - 1 :] = 0
    return batch


def create_graded_hermitian(n, dtype=float):
    """Return a definite and an indefinite matrix whose eigenvalues span 20 decades."""
    frame, grading = create_matrix(np.ones(n), n, dtype), np.logspace(-10, 0, n)
    spectra = np.linspace(1, 2, n) * np.stack([np.ones(n), (-1) ** np.arange(n)])
    return frame * spectra[:, None] @ frame.conj().T * grading * grading[:, None]


def solve_on_both(operation, a, upload, b=None, device=None, run=execute_on_device, **options):
    """Return the device's solution with NumPy arrays in it, and the CPU's."""
    problem = Problem(
        operation, a.shape, a.dtype, "dense", Options(**options), is_generalized=b is not None
    )
    arrays = [x for x in (a, b) if x is not None]
    actual = run(problem._replace(storage="device", device=device), *map(upload, arrays))
    U, S, Vh = (None if x is None else copy_to_host(x) for x in actual[:3])
    if diagnostics := actual.diagnostics:
        flags, margin = copy_to_host(diagnostics.flags), copy_to_host(diagnostics.margin)
        diagnostics = Diagnostics(flags, margin, diagnostics.tau)
    return actual._replace(U=U, S=S, Vh=Vh, diagnostics=diagnostics), execute(problem, *arrays)


def find_disagreements(actual, expected):
    """Return which components differ by more than round-off, and which are fragile on a side."""
    assert (actual.S.shape, actual.S.dtype) == (expected.S.shape, expected.S.dtype)
    is_eigh, eps = expected.info.plan.problem.is_hermitian, np.finfo(expected.S.dtype).eps
    values = expected.S.astype(float)
    largest = np.maximum(np.abs(values).max(axis=-1, keepdims=True), 1e-300)
    # Small values that are not null are determined to many digits of their own.
    limits = np.minimum(max(4 * eps, 1e-13) * largest, 0.1 * np.abs(values) + is_eigh * largest)
    differs = ~(np.abs(actual.S - values) <= limits)
    if expected.diagnostics is None:
        return differs, np.zeros_like(differs)

    order = slice(None, None, -1 if is_eigh else 1)
    differs |= (actual.diagnostics.flags != expected.diagnostics.flags)[..., order]
    # A vector is accurate to about eps / gap, and null vectors as the least accurate other one.
    t = np.concatenate([values / largest, np.zeros_like(largest)], axis=-1)
    distances = np.abs(t[..., :-1, None] - t[..., None, :])
    is_outside = distances > np.minimum(1e-3 * np.abs(t[..., :-1, None]), max(3e-12, 8 * eps))
    gaps = np.where(is_outside, distances, 1).min(axis=-1)
    limits = np.minimum(2000 * 2.0**-52 / gaps + 1e-11 + 4 * eps, 0.02)
    for name in ("U", "Vh"):
        if (vectors := getattr(expected, name)) is not None:
            assert getattr(actual, name).shape == vectors.shape
            errors = np.abs(getattr(actual, name) - vectors).max(axis=-2 if name == "U" else -1)
            differs |= ~(errors[..., : limits.shape[-1]] <= limits)
            differs |= ~(errors[..., limits.shape[-1] :] <= limits[..., -1:]).all(-1)[..., None]
    return differs, (actual.diagnostics.fragile | expected.diagnostics.fragile)[..., order]


def check_agreement(operation, a, upload, **options):
    """Assert that every component that is not fragile agrees, and return the device's solution."""
    actual, expected = solve_on_both(operation, a, upload, **options)
    differs, is_fragile = find_disagreements(actual, expected)
    assert not (differs & ~is_fragile).any(), (a.shape, np.argwhere(differs & ~is_fragile)[:8])
    return actual
