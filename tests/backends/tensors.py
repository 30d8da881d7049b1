"""Seeded tensors, and helpers for gradients, which the torch tests share."""

import pytest

import steadysvd as ss

torch = pytest.importorskip("torch")

DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)


def create_gaussian(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def create_with_values(values, m, n, dtype=torch.float64, seed=0):
    U, V = (torch.linalg.qr(create_gaussian(size, len(values), dtype=dtype, seed=seed + i)).Q
            for i, size in enumerate((m, n)))  # fmt: skip
    return (U * torch.tensor(values, dtype=dtype)) @ V.mH


def create_diagonal(*values):
    return torch.diag(torch.tensor(values, dtype=torch.float64))


def compute_gradient(loss, a):
    a = a.clone().requires_grad_()
    return torch.autograd.grad(loss(a), a)[0]


def check_gradient(function, *inputs, **options):
    leaves = [x.clone().requires_grad_() for x in inputs]
    return torch.autograd.gradcheck(function, leaves, fast_mode=True, atol=1e-7, **options)


def compute_polar(a):
    U, _, Vh = ss.svd(a)
    return U @ Vh


def compute_projector(vectors):
    return vectors @ vectors.mH


def multiply_factors(a):
    U, S, Vh = ss.svd(a)
    return (U * S[..., None, :]) @ Vh
