"""The choice of engines for tensors on an accelerator, and for JAX arrays."""

from steadysvd._core.problem import Problem, Step
from steadysvd._core.tolerances import TAU

#: The kernel holds a matrix in registers, with a component for each thread of a warp.
MAX_KERNEL_ORDER = 32

_MIN_CPU_VENDOR_ORDER, _MIN_CPU_GRAM_ASPECT = 256, 2
_DEVICES_WITHOUT_FLOAT64 = ("mps",)
_HOST_ENGINES = ("qr", "tall", "lanczos")
#: These arrays hold no entries when the plan runs, and the Gram engine branches on them.
_TRACED_DEVICES = ("jax", "meta")

_REQUESTED = "requested with engine="


def runs_on_host(problem: Problem) -> bool:
    """Return whether a tensor must be copied to the CPU, and solved by the plan for an array."""
    if problem.device in _TRACED_DEVICES:
        return False
    return problem.device in _DEVICES_WITHOUT_FLOAT64 or problem.options.engine in _HOST_ENGINES


def select_device_steps(problem: Problem) -> tuple[Step, ...]:
    """Return the engines to try on the device, in order."""
    options = problem.options
    if problem.device in _TRACED_DEVICES:
        return (Step("vendor", "the library's own solver needs no entry to be read by Python"),)
    if options.tau < TAU:
        return (Step("vendor", "the faster engines resolve nothing under the default tau"),)
    if options.engine == "lapack":
        return (Step("vendor", _REQUESTED),)

    short, long = sorted(problem.shape[-2:])
    is_large_square = short >= _MIN_CPU_VENDOR_ORDER and long < _MIN_CPU_GRAM_ASPECT * short
    is_full_svd = options.engine == "auto" and options.k is None and not problem.is_hermitian
    if problem.device == "cpu" and is_large_square and is_full_svd:
        return (Step("vendor", "on a CPU, repeated Gram steps cost more than bidiagonalisation"),)

    steps = []
    if options.engine != "gram" and _supports_kernel(problem):
        steps.append(Step("jacobi", "each matrix fits a GPU kernel that never synchronises"))
    elif not problem.is_hermitian:
        reason = "products and a Hermitian solver suit a GPU better than bidiagonalisation"
        steps.append(Step("gram", _REQUESTED if options.engine == "gram" else reason))
    fallback = "solves any matrix that the step above could not"
    return (*steps, Step("vendor", fallback if steps else "no other engine is faster at this size"))


def _supports_kernel(problem: Problem) -> bool:
    is_plain = problem.operation != "right_vectors" and not problem.is_generalized
    return problem.device == "cuda" and is_plain and min(problem.shape[-2:]) <= MAX_KERNEL_ORDER
