"""The options of a decomposition, checked once."""

import math
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from steadysvd._core.tolerances import TAU
from steadysvd._core.truncation import compute_energy_rank
from steadysvd._utils.arrays import Array

ENGINES = ("auto", "jacobi", "qr", "lapack", "gram", "tall", "lanczos", "shift_invert")
ITERATIVE_ENGINES = ("lanczos", "shift_invert")


class Options(NamedTuple):
    k: int | None = None
    energy: float | None = None
    full_matrices: bool = False
    tol: float | None = None
    tau: float = TAU
    engine: str = "auto"
    workers: int | None = None
    nonfinite: str = "raise"
    which: Literal["largest", "smallest"] = "largest"

    @property
    def truncates(self) -> bool:
        return self.k is not None or self.energy is not None

    def count_components(self, values: Array) -> int:
        """Return how many components to return, given all the singular values."""
        if self.energy is not None:
            return compute_energy_rank(values, self.energy)
        return values.shape[-1] if self.k is None else self.k


def validate_options(
    shape: tuple[int, ...],
    k: Any = None,
    energy: Any = None,
    full_matrices: Any = False,
    tol: Any = None,
    tau: Any = None,
    engine: Any = "auto",
    workers: Any = None,
    nonfinite: Any = "raise",
    which: Any = "largest",
) -> Options:
    """Check a caller's options for matrices of the given shape."""
    if k is not None:
        k = validate_integer(k, "k")
        if k > min(shape[-2:]):
            raise ValueError(
                f"k is {k}, but a {shape[-2]} x {shape[-1]} matrix has only "
                f"{min(shape[-2:])} components"
            )
    if energy is not None:
        if k is not None:
            raise ValueError("give k or energy, not both")
        energy = validate_fraction(energy, "energy", allow_one=True)
    if full_matrices and (k is not None or energy is not None):
        raise ValueError("full_matrices=True cannot be combined with k or energy")
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    if nonfinite not in ("raise", "nan"):
        raise ValueError(f"nonfinite must be 'raise' or 'nan', not {nonfinite!r}")
    if which not in ("largest", "smallest"):
        raise ValueError(f"which must be 'largest' or 'smallest', not {which!r}")
    if which == "smallest" and k is None:
        raise ValueError(
            "which='smallest' needs k, the number of components, and cannot be combined "
            "with energy or full_matrices=True"
        )
    return Options(
        k,
        energy,
        bool(full_matrices),
        None if tol is None else validate_fraction(tol, "tol"),
        TAU if tau is None else validate_fraction(tau, "tau"),
        engine,
        None if workers is None else validate_integer(workers, "workers"),
        nonfinite,
        which,
    )


def validate_integer(value: Any, name: str, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def validate_bool(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def validate_real(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a real number, not {value!r}")
    if math.isnan(value):
        raise ValueError(f"{name} must be a number, not NaN")
    return float(value)


def validate_non_negative(value: Any, name: str) -> float:
    if not 0 <= (number := validate_real(value, name)) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return number


def validate_fraction(value: Any, name: str, allow_one: bool = False) -> float:
    number = validate_real(value, name)
    if not (0 < number < 1 or (allow_one and number == 1)):
        upper = "at most 1" if allow_one else "below 1"
        raise ValueError(f"{name} must be above 0 and {upper}, not {value}")
    return number
