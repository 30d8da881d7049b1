"""The types in the public signatures. They describe tensors without importing torch or JAX."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypedDict

import numpy as np

from steadysvd._utils.arrays import Array


class _TorchTensor[T](Protocol):
    def detach(self) -> T: ...


class _JaxArray[T](Protocol):
    def block_until_ready(self) -> T: ...


#: A torch tensor or a JAX array, whose results have type ``T``.
type Tensor[T] = _TorchTensor[T] | _JaxArray[T]
#: Input whose results are NumPy arrays. A Dask array, for one, gives some of its own kind.
type ArrayInput = Array | Sequence[Any]

type Integer = int | np.integer[Any]
type Real = float | np.floating[Any] | np.integer[Any]
type Engine = Literal["auto", "jacobi", "qr", "lapack", "gram", "tall", "lanczos", "shift_invert"]
type Which = Literal["largest", "smallest"]
type NonFinite = Literal["raise", "nan"]


class EighOptions(TypedDict, total=False):
    k: Integer | None
    which: Which
    tol: Real | None
    engine: Engine
    workers: Integer | None


class SvdvalsOptions(EighOptions, total=False):
    nonfinite: NonFinite


class SvdOptions(SvdvalsOptions, total=False):
    energy: Real | None
    full_matrices: bool
    reference: Any
    tau: Real | None
    out: Array | None


class RankOptions(TypedDict, total=False):
    k: Integer | None
    energy: Real | None
    error: Real | None
