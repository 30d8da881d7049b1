"""Tensors and JAX arrays on the CPU, beside their libraries' functions, forward and backward."""

from functools import partial

import numpy as np
import torch

import steadysvd as ss
from benchmarks.harness import LazyCase
from benchmarks.peers import create_gaussian

torch_svd = partial(torch.linalg.svd, full_matrices=False)


def create_tensor(*shape, dtype=float):
    return torch.as_tensor(create_gaussian(*shape, dtype=dtype))


def create_decaying(n, dtype=float):
    left, right = (np.linalg.qr(create_gaussian(n, n, seed=seed))[0] for seed in (0, 1))
    return torch.as_tensor((left * np.logspace(0, -6, n) @ right).astype(dtype))


def create_forward_calls(create_input, own_function=ss.svd, peer_function=torch_svd):
    a = create_input()
    return partial(own_function, a), {"torch": partial(peer_function, a)}


def create_gradient_calls(create_input, own_function, peer_function):
    a = create_input().requires_grad_()

    def create_step(loss):
        return lambda: torch.autograd.grad(loss(a), a)

    return create_step(own_function), {"torch": create_step(peer_function)}


def create_factor_losses(own_function=ss.svd, peer_function=torch_svd):
    """Return losses of all three factors that ignore their phases, as torch requires."""

    def compute_loss(svd, a):
        U, S, Vh = svd(a)
        return (U[..., 0, :] * Vh[..., :, 0]).real.sum() + S.sum()

    return partial(compute_loss, own_function), partial(compute_loss, peer_function)


def reconstruct_with_torch(a, k=None, threshold=0):
    U, S, Vh = torch_svd(a)
    return (U[..., :k] * (S[..., None, :k] - threshold).relu()) @ Vh[..., :k, :]


def compute_eigh_loss(eigh, a):
    return eigh(a + a.mT).eigenvectors[..., 0, :].pow(4).sum()


def create_training_steps(rows, columns):
    """Return Adam steps of a normalised layer. torch's parametrisation is inexact, so no peer."""

    class ByFullSVD(torch.nn.Module):
        def forward(self, weight):
            return weight / torch.linalg.matrix_norm(weight, 2)

    def create_step(normalize):
        torch.manual_seed(0)
        layer = normalize(torch.nn.Linear(columns, rows))
        optimizer = torch.optim.Adam(layer.parameters(), 2e-4)
        create_noise = partial(torch.randn, 64, device=layer.bias.device)

        def run_step():
            optimizer.zero_grad()
            (layer(create_noise(columns)) - create_noise(rows)).square().mean().backward()
            optimizer.step()

        return run_step

    register = torch.nn.utils.parametrize.register_parametrization
    peer = create_step(lambda layer: register(layer, "weight", ByFullSVD()))
    return create_step(ss.nn.spectral_norm), {"torch, dividing by matrix_norm": peer}


def create_jax_calls(shape, dtype, is_differentiated):
    """Return jitted calls of ``svd``, or of the gradient of a loss of its factors."""
    import jax

    jax.config.update("jax_enable_x64", True)
    a = jax.numpy.asarray(create_gaussian(*shape, dtype=dtype))
    functions = ss.svd, partial(jax.numpy.linalg.svd, full_matrices=False)
    if is_differentiated:
        functions = map(jax.grad, create_factor_losses(*functions))
    own_call, peer_call = (
        partial(lambda f: jax.block_until_ready(f(a)), jax.jit(function)) for function in functions
    )
    return own_call, {"JAX": peer_call}


def iter_cases():
    inputs = [
        ("100,000 of 3 x 3", partial(create_tensor, 100_000, 3, 3), 10, 12),
        ("100,000 of 3 x 3, float32", partial(create_tensor, 100_000, 3, 3, dtype="f"), 12, 12),
        ("20,000 of 4 x 4, complex", partial(create_tensor, 20_000, 4, 4, dtype=complex), 8, 3),
        ("10,000 of 8 x 8", partial(create_tensor, 10_000, 8, 8), 4, 2),
        ("1000 x 1000", partial(create_tensor, 1000, 1000), 1.4, 0.9),
        ("1000 x 1000, float32", partial(create_tensor, 1000, 1000, dtype="f"), 0.9, 0.9),
        ("1000 x 1000, decaying", partial(create_decaying, 1000), 0.9, 0.9),
        ("1000 x 1000, decaying, float32", partial(create_decaying, 1000, "f"), 0.9, 0.9),
        ("20,000 x 100", partial(create_tensor, 20_000, 100), 2.5, 0.9),
    ]
    for name, create_input, target, gradient_target in inputs:
        yield LazyCase(f"svd, {name}", partial(create_forward_calls, create_input), target)
        contenders = partial(create_gradient_calls, create_input, *create_factor_losses())
        yield LazyCase(f"svd and backward, {name}", contenders, gradient_target)

    small, large = partial(create_tensor, 100_000, 3, 3), partial(create_tensor, 1000, 1000)
    derived_cases = [
        (
            "eigh and backward, 100,000 of 3 x 3",
            (
                small,
                partial(compute_eigh_loss, ss.eigh),
                partial(compute_eigh_loss, torch.linalg.eigh),
            ),
        ),
        (
            "shrink and backward, 100,000 of 3 x 3",
            (
                small,
                lambda a: ss.shrink(a, 1).sum(),
                lambda a: reconstruct_with_torch(a, None, 1).sum(),
            ),
        ),
        (
            "low_rank and backward, 20 of 1000 x 1000",
            (
                large,
                lambda a: ss.low_rank(a, k=20).sum(),
                lambda a: reconstruct_with_torch(a, 20).sum(),
            ),
        ),
        (
            "spectral norm and backward, 1000 x 1000",
            (large, partial(ss.schatten_norm, p=np.inf), partial(torch.linalg.matrix_norm, ord=2)),
        ),
    ]
    for name, arguments in derived_cases:
        yield LazyCase(name, partial(create_gradient_calls, *arguments))
    for rows, columns in ((128, 1152), (512, 512), (1024, 1024)):
        name = f"nn.spectral_norm, training step, {rows} x {columns}"
        yield LazyCase(name, partial(create_training_steps, rows, columns), 2)
    jax_inputs = [
        ("100,000 of 3 x 3", (100_000, 3, 3), float, 10, 3),
        ("100,000 of 3 x 3, float32", (100_000, 3, 3), "f", 10, 3),
        ("10,000 of 8 x 8", (10_000, 8, 8), float, 4, 2),
        ("1000 x 1000", (1000, 1000), float, 1.4, 0.9),
        ("20,000 x 100", (20_000, 100), float, 2.5, 0.9),
    ]
    for name, shape, dtype, target, gradient_target in jax_inputs:
        calls = partial(create_jax_calls, shape, dtype)
        yield LazyCase(f"JAX svd, {name}", partial(calls, False), target)
        yield LazyCase(f"JAX svd and gradient, {name}", partial(calls, True), gradient_target)
