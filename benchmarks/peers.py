"""Random input, and the dense solvers of other libraries with their input converted in advance."""

import math

import numpy as np
from scipy import linalg


def create_gaussian(*shape, dtype=float, seed=0):
    rng = np.random.default_rng(seed)
    real = rng.standard_normal(shape)
    is_complex = np.dtype(dtype).kind == "c"
    return (real + 1j * rng.standard_normal(shape) if is_complex else real).astype(dtype)


def create_dense_peers(function, a, **options):
    """Return calls of NumPy's, SciPy's, torch's and JAX's ``function`` on ``a``."""
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)
    tensor, device_array = torch.from_numpy(a), jax.numpy.asarray(a)
    jitted = jax.jit(lambda x: getattr(jax.numpy.linalg, function)(x, **options))
    peers = {
        "NumPy": lambda: getattr(np.linalg, function)(a, **options),
        "torch": lambda: getattr(torch.linalg, function)(tensor, **options),
        "JAX": lambda: jax.block_until_ready(jitted(device_array)),
    }
    if function == "svdvals" and max(a.shape[-2:]) > 10_000:
        del peers["JAX"]  # it allocates a full U
    # SciPy loops over a batch in Python, so it is never the fastest on a large one.
    if math.prod(a.shape[:-2]) <= 50:
        peers["SciPy"] = lambda: getattr(linalg, function)(a, **options)
    return peers
