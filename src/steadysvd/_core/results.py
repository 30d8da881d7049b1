"""What a decomposition returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from steadysvd._core.problem import ExecutionInfo
from steadysvd._utils.arrays import Array

#: The type of a result's arrays. Python 3.12 has no default for a type variable.
if TYPE_CHECKING:
    ArrayT = TypeVar("ArrayT", covariant=True, default=Any)
else:
    ArrayT = TypeVar("ArrayT", covariant=True)

#: The engine of a result that was computed under a compiler or a function transform.
TRACED = "traced"

KINDS = ("data", "tie", "cluster", "null", "nonfinite")
DATA, TIE, CLUSTER, NULL, NONFINITE = range(len(KINDS))
#: The low bits of a component's flags index ``KINDS``. ``JOINED`` marks each member of a cluster,
#: or of the null components, but the first.
KIND_MASK, FRAGILE, JOINED = 7, 8, 16


@dataclass(eq=False, repr=False, slots=True)
class Diagnostics:
    """How each component's direction was decided. Every array has the shape of ``S``.

    Attributes
    ----------
    flags : ndarray
        The kind and the fragility, packed into one byte.
    margin : ndarray
        The distance to the nearest decision boundary, relative to the largest value. A change
        of 2-norm below ``margin * S[0] / 4`` does not flip a component of kind ``"data"``.
    tau : float
        The tolerance that the decisions used.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.svd([[1.0, 1.0], [1.0, 1.0]]).diagnostics.kind.tolist()
    ['data', 'null']
    """

    flags: Array
    margin: Array
    tau: float

    @property
    def codes(self) -> Array:
        """The kind of each component, as an index into ``KINDS``."""
        return self.flags & KIND_MASK

    @property
    def kind(self) -> Array:
        """``"data"``, ``"tie"``, ``"cluster"``, ``"null"`` or ``"nonfinite"``."""
        return np.array(KINDS)[self.codes]

    @property
    def fragile(self) -> Array:
        """Whether round-off alone may change the component."""
        return self.flags & FRAGILE != 0

    def __getitem__(self, index: Any) -> "Diagnostics":
        return Diagnostics(self.flags[index], self.margin[index], self.tau)

    def __repr__(self) -> str:
        return f"Diagnostics(kind={self.kind!r}, margin={self.margin!r}, fragile={self.fragile!r})"


def allocate_diagnostics(shape: tuple[int, ...], tau: float, dtype: Any = float) -> Diagnostics:
    """Return uninitialised diagnostics, for the convention to record its decisions in."""
    return Diagnostics(np.empty(shape, np.int8), np.empty(shape, dtype), tau)


def reshape_diagnostics(diagnostics: Diagnostics, shape: tuple[int, ...]) -> Diagnostics:
    flags, margin = diagnostics.flags.reshape(shape), diagnostics.margin.reshape(shape)
    return Diagnostics(flags, margin, diagnostics.tau)


class _EigenpairFields(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    eigenvalues: ArrayT
    eigenvectors: ArrayT


class Eigenpairs(_EigenpairFields[ArrayT]):
    """Eigenvalues, and the eigenvectors as columns in the same order.

    Attributes
    ----------
    info : ExecutionInfo or None
        The plan, and how many matrices each engine solved.

    Examples
    --------
    >>> import steadysvd as ss
    >>> eigenvalues, eigenvectors = ss.eigh([[2.0, 0.0], [0.0, 1.0]])
    >>> eigenvalues
    array([1., 2.])
    """

    info: ExecutionInfo | None = None

    def __new__(
        cls, eigenvalues: Any, eigenvectors: Any, info: ExecutionInfo | None = None
    ) -> Self:
        self = tuple.__new__(cls, (eigenvalues, eigenvectors))
        self.info = info
        return self

    if TYPE_CHECKING:  # mypy takes a named tuple's signature from its fields

        def __init__(self, eigenvalues: Any, eigenvectors: Any, *details: Any) -> None: ...


class Projection(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    """Rows projected on a subspace.

    Attributes
    ----------
    coordinates : array
        Each row's coordinates in the subspace.
    basis : array
        The orthonormal rows that span it.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.project([[3.0, 0.0], [0.0, 1.0]], 1).basis
    array([[1., 0.]])
    """

    coordinates: ArrayT
    basis: ArrayT


class _SVDFields(NamedTuple, Generic[ArrayT]):  # noqa: UP046
    U: ArrayT
    S: ArrayT
    Vh: ArrayT


class SVD(_SVDFields[ArrayT]):
    """The factors of ``A = U @ diag(S) @ Vh``. Unpacks as ``U, S, Vh``.

    Attributes
    ----------
    engine : str
        The method that solved the most matrices. Shift-invert is Lanczos iteration on an inverse,
        so it reports ``"lanczos"``; ``info.engine`` distinguishes the two.
    info : ExecutionInfo or None
        The plan, and how many matrices each engine solved. None for factors that were given.

    Examples
    --------
    >>> import steadysvd as ss
    >>> U, S, Vh = ss.svd([[3.0, 0.0], [0.0, -4.0]])
    >>> S
    array([4., 3.])
    """

    engine: str = "given"
    info: ExecutionInfo | None = None
    _diagnostics: Diagnostics | Callable[[], Diagnostics] | None = None
    #: For differentiable factors, computes their product with a gradient that is exact at ties.
    _product: Callable[[Any], Any] | None = None

    def __new__(
        cls,
        U: Any,
        S: Any,
        Vh: Any,
        engine: str = "given",
        diagnostics: Diagnostics | Callable[[], Diagnostics] | None = None,
        info: ExecutionInfo | None = None,
    ) -> Self:
        self = tuple.__new__(cls, (U, S, Vh))
        self.engine = "lanczos" if engine == "shift_invert" else engine
        self._diagnostics, self.info = diagnostics, info
        return self

    if TYPE_CHECKING:  # mypy takes a named tuple's signature from its fields

        def __init__(self, U: Any, S: Any, Vh: Any, *details: Any) -> None: ...

    @property
    def diagnostics(self) -> Diagnostics:
        """The kind, margin and fragility of each component."""
        if self._diagnostics is None:
            raise AttributeError("these factors have no diagnostics: pass them to canonicalize")
        if not isinstance(self._diagnostics, Diagnostics):
            self._diagnostics = self._diagnostics()
        return self._diagnostics

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_product"}

    def reconstruct(self) -> ArrayT:
        """Multiply the factors.

        Returns
        -------
        array
            The product ``U @ diag(S) @ Vh``. For the result of :func:`svd`, its gradient is
            exact at repeated values too.

        Examples
        --------
        >>> import steadysvd as ss
        >>> ss.svd([[3.0, 0.0], [0.0, 4.0]], k=1).reconstruct()
        array([[0., 0.],
               [0., 4.]])
        """
        if self._product is not None:
            return self._product(self)
        factors: Any = self
        U, S, Vh = factors
        return U[..., : S.shape[-1]] @ (S[..., :, None] * Vh[..., : S.shape[-1], :])


class Solution(NamedTuple):
    """What the executor returns: the fields of ``Outputs``, and how they were reached."""

    U: Any
    S: Any
    Vh: Any
    next_value: float | None
    #: In descending order of the values, also for ``eigh``. None unless the problem needs them.
    diagnostics: Diagnostics | None
    info: ExecutionInfo

    def to_svd(self) -> SVD:
        return SVD(self.U, self.S, self.Vh, self.info.engine, self.diagnostics, self.info)
