"""Pseudoinverses, least squares, null spaces, polar factors, rotations and matrix functions."""

from functools import partial

import numpy as np
from scipy import linalg

import steadysvd as ss
from benchmarks.harness import LazyCase
from benchmarks.peers import create_dense_peers, create_gaussian

SHAPE_TARGETS = [((100_000, 3, 3), 10), ((3, 3), 1), ((800, 800), 1)]
TALL_SHAPE_TARGETS = [((5_000, 20, 8), 2), ((50_000, 50), 2)]


def _compute_numpy_polar(a):
    U, S, Vh = np.linalg.svd(a, full_matrices=False)
    return U @ Vh, Vh.mT * S[..., None, :] @ Vh


def _compute_numpy_rotation(a, b):
    U, _, Vh = np.linalg.svd(a.mT @ b)
    U[..., -1] *= np.sign(np.linalg.det(U @ Vh))[..., None]
    return U @ Vh


def _compute_numpy_sqrt(a):
    w, V = np.linalg.eigh(a)
    return V * np.sqrt(w)[..., None, :] @ V.mT


def _prepare_pinv(a):
    return partial(ss.pinv, a), partial(create_dense_peers, "pinv", a)


def _prepare_lstsq(a):
    b = create_gaussian(*a.shape[:-1], 1, seed=1)

    def create_peers():
        import torch

        # torch's default driver is faster, but returns no singular values.
        tensors = torch.from_numpy(a), torch.from_numpy(b)
        peers = {"torch": partial(torch.linalg.lstsq, *tensors, driver="gelsd")}
        if a.ndim > 2:
            return peers | {"NumPy pinv": lambda: np.linalg.pinv(a) @ b}
        return peers | {
            "NumPy": partial(np.linalg.lstsq, a, b),
            "SciPy": partial(linalg.lstsq, a, b),
        }

    return partial(ss.lstsq, a, b), create_peers


def _prepare_null_space(a):
    a[..., -1] = a[..., 0] + a[..., 1]
    peers = {"NumPy svd": lambda: np.linalg.svd(a, full_matrices=False).Vh[..., -1:, :]}
    if a.ndim == 2 and len(a) < 10_000:  # SciPy computes a full U
        peers["SciPy"] = partial(linalg.null_space, a)
    return partial(ss.null_space, a), peers


def _prepare_polar(a):
    peers = {"NumPy svd": partial(_compute_numpy_polar, a)}
    return partial(ss.polar, a), peers | (
        {"SciPy": partial(linalg.polar, a)} if a.ndim == 2 else {}
    )


def _prepare_rotation(a):
    b = create_gaussian(*a.shape, seed=1)
    peers = {"NumPy svd": partial(_compute_numpy_rotation, a, b)}
    return partial(ss.orthogonal_procrustes, a, b, proper=True), peers


def _prepare_sqrt(a):
    a = a @ a.mT + np.eye(a.shape[-1])
    return partial(ss.apply_matrix_function, a, "sqrt"), {
        "NumPy eigh": partial(_compute_numpy_sqrt, a)
    }


def _prepare_eigvalsh(a):
    a = a + a.mT
    return partial(ss.eigvalsh, a), partial(create_dense_peers, "eigvalsh", a)


def _prepare_polar_gradient(a):
    import torch

    tensor = torch.from_numpy(a).requires_grad_()

    def compute_gradient(function):
        return torch.autograd.grad(function(tensor)[..., 0, 1].sum(), tensor)

    def compute_torch_unitary(x):
        U, _, Vh = torch.linalg.svd(x, full_matrices=False)
        return U @ Vh

    peers = {"torch svd": partial(compute_gradient, compute_torch_unitary)}
    return partial(compute_gradient, lambda x: ss.polar(x)[0]), peers


def _create_case(name, prepare_contenders, shape, target):
    size = f"{shape[-2]:,} x {shape[-1]}"
    label = f"{name}, {shape[0]:,} of {size}" if len(shape) > 2 else f"{name}, {size}"
    return LazyCase(label, lambda: prepare_contenders(create_gaussian(*shape)), target)


def iter_cases():
    for name, prepare_contenders, shape_targets in [
        ("pinv", _prepare_pinv, SHAPE_TARGETS + TALL_SHAPE_TARGETS),
        ("lstsq", _prepare_lstsq, SHAPE_TARGETS + TALL_SHAPE_TARGETS),
        ("null_space", _prepare_null_space, SHAPE_TARGETS + TALL_SHAPE_TARGETS[1:]),
        ("polar", _prepare_polar, SHAPE_TARGETS + TALL_SHAPE_TARGETS[1:]),
        ("Kabsch", _prepare_rotation, [*SHAPE_TARGETS, ((10_000, 50, 3), 2)]),
        ("sqrt", _prepare_sqrt, SHAPE_TARGETS),
        ("eigvalsh", _prepare_eigvalsh, SHAPE_TARGETS),
        (
            "polar and its gradient",
            _prepare_polar_gradient,
            [((100_000, 3, 3), 5), ((800, 800), 1)],
        ),
    ]:
        for shape, target in shape_targets:
            yield _create_case(name, prepare_contenders, shape, target)
