"""Run a problem's plan where its tensor or JAX array is, and return arrays of the same library."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from array_api_compat import device, is_jax_array

from steadysvd._core.problem import Plan, Problem
from steadysvd._core.results import Diagnostics, Solution
from steadysvd._pipeline import device_dense, device_generalized
from steadysvd._pipeline.executor import execute
from steadysvd._pipeline.planner import create_plan
from steadysvd._utils.namespace import copy_to_host, get_namespace


def get_device_type(a: Any) -> str:
    """Return ``Problem.device`` for a tensor or a JAX array."""
    return "jax" if is_jax_array(a) else a.device.type


def execute_on_device(problem: Problem, a: Any, b: Any = None) -> Solution:
    """Solve ``problem`` as :func:`execute` does, for a torch tensor or a JAX array.

    The solution and its diagnostics hold arrays on the device of ``a``, and record no gradient.
    JAX needs 64-bit mode to be on. ``b`` is the matrix of a generalised problem.

    Invalid entries raise the errors that they do on the CPU, unless finding them would take the
    call's only synchronisation or is impossible. Then that matrix gets NaN: in the Jacobi kernel,
    and for JAX arrays.
    """
    plan = _create_device_plan(problem, problem.device or get_device_type(a))
    problem, xp = plan.problem, get_namespace(a)
    if hasattr(a, "detach"):
        a, b = a.detach(), None if b is None else b.detach()
    if problem.storage != "device" or not math.prod(problem.shape):
        return _execute_on_host(problem._replace(storage="dense", device=None), a, b)

    result = None
    if plan.steps[0].engine == "jacobi":
        from steadysvd._pipeline import device_kernels

        result = device_kernels.solve(plan, a)
    if result is None:
        a = xp.astype(a, getattr(xp, problem.dtype.name), copy=False)
        result = device_dense.solve(plan, a) if b is None else device_generalized.solve(plan, a, b)
    return device_dense.build_solution(problem, *result)


@lru_cache(maxsize=256)
def _create_device_plan(problem: Problem, device_type: str) -> Plan:
    return create_plan(problem._replace(storage="device", device=device_type))


def _execute_on_host(problem: Problem, a: Any, b: Any) -> Solution:
    xp = get_namespace(a)

    def download(x: Any) -> Any:
        if not math.prod(x.shape):
            return np.empty(x.shape, problem.dtype)
        return copy_to_host(xp.astype(x, getattr(xp, problem.dtype.name), copy=False))

    def upload(x: Any) -> Any:
        return None if x is None else xp.asarray(np.ascontiguousarray(x), device=device(a))

    U, S, Vh, next_value, diagnostics, info = execute(
        problem, download(a), None if b is None else download(b)
    )
    if diagnostics:
        margin = diagnostics.margin.astype(S.dtype)
        diagnostics = Diagnostics(upload(diagnostics.flags), upload(margin), diagnostics.tau)
    return Solution(upload(U), upload(S), upload(Vh), next_value, diagnostics, info)
