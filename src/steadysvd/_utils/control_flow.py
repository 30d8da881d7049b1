"""Loops whose trip count is array data, for arrays that may not be readable on the host.

A loop body must leave a matrix unchanged once that matrix's own count is reached. The loop can
then run to the largest count where the counts are readable, and to a static limit where not.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from array_api_compat import is_jax_array

from steadysvd._utils.namespace import get_namespace


def is_readable(x: Any) -> bool:
    """Return whether Python may branch on the entries of ``x``.

    It may not for JAX arrays, which can be tracers, for ``meta`` tensors, or while torch compiles
    or captures a CUDA graph.
    """
    if isinstance(x, np.ndarray) or is_jax_array(x):
        return isinstance(x, np.ndarray)
    import torch

    is_captured = x.is_cuda and torch.cuda.is_current_stream_capturing()
    return not (x.is_meta or is_captured or torch.compiler.is_compiling())


def get_upper_bound(counts: Any, limit: int) -> int:
    """Return the largest of ``counts``, at most ``limit``; ``limit`` if they are not readable."""
    return min(int(counts.max()), limit) if limit > 0 and is_readable(counts) else limit


def run_loop[T](counts: Any, limit: int, body: Callable[[Any, T], T], state: T) -> T:
    """Apply ``state = body(step, state)`` at least ``min(max(counts), limit)`` times."""
    if is_jax_array(counts) and limit > 0:
        from jax import lax

        return lax.fori_loop(0, counts.max().astype(int).clip(max=limit), body, state)
    for step in range(get_upper_bound(counts, limit)):
        state = body(step, state)
    return state


def run_if_any[T](mask: Any, body: Callable[[T], T], state: T) -> T:
    """Return ``body(state)``, or ``state`` if no entry of ``mask`` is known to be true."""
    return run_loop(mask, 1, lambda _, current: body(current), state)


def run_while[T](get_mask: Callable[[T], Any], limit: int, body: Callable[[T], T], state: T) -> T:
    """Apply ``state = body(state)`` while ``get_mask(state)`` has a true entry.

    ``limit`` is the most iterations that this can take.
    """
    if is_jax_array(get_mask(state)):
        from jax import lax

        return lax.while_loop(lambda current: get_mask(current).any(), body, state)
    for _ in range(limit):
        if not get_upper_bound(get_mask(state), 1):
            break
        state = body(state)
    return state


def update_matrices[T: tuple[Any, ...]](
    mask: Any, compute: Callable[..., T], arguments: tuple[Any, ...], current: T
) -> T:
    """Return ``current``, a named tuple of batches, with ``compute(*arguments)`` where ``mask``.

    Where ``mask`` is readable, only those matrices are computed, and ``current`` changes in place.
    """
    xp = get_namespace(mask)

    def merge(state: Any) -> Any:
        pairs = zip(compute(*arguments), state, strict=True)
        return state._make(
            xp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old) for new, old in pairs
        )

    if not is_readable(mask):
        return run_if_any(mask, merge, current)
    (indices,) = xp.nonzero(mask)
    if len(indices):
        for field, new in zip(current, compute(*(x[indices] for x in arguments)), strict=True):
            field[indices] = new
    return current
