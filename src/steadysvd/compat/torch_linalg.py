"""``torch.linalg``'s decompositions, under the convention and with gradients at repeated values."""

from collections.abc import Callable
from typing import Any

import steadysvd as ss
from steadysvd._core.validation import NonFiniteError
from steadysvd._utils import extras
from steadysvd.compat._shared import mirror_triangle

with extras.require_extra("torch", "steadysvd.compat.torch_linalg"):
    import torch
    from torch import Tensor
    from torch.linalg import LinAlgError

__all__ = ["LinAlgError", "eigh", "pinv", "svd", "svdvals"]

_DTYPES = torch.float32, torch.float64, torch.complex64, torch.complex128


def svd(
    A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Any = None
) -> Any:
    """Replace :func:`torch.linalg.svd`.

    Parameters
    ----------
    A : Tensor
        A matrix or a batch.
    full_matrices : bool
        Whether ``U`` and ``Vh`` are square.
    driver : {None, "gesvd", "gesvdj", "gesvda"}
        No effect.
    out : tuple of Tensor, optional
        The tensors to copy the results to.

    Returns
    -------
    torch.return_types.linalg_svd
        ``U, S, Vh``.

    Raises
    ------
    RuntimeError
        If ``A`` has fewer than two axes or an unsupported dtype; ``LinAlgError`` if not finite.

    Examples
    --------
    >>> svd(torch.tensor([[3.0], [4.0]])).S
    tensor([5.])
    """
    _check_input("svd", A, driver)
    factors = _call(ss.svd, A, full_matrices=full_matrices)
    return torch.return_types.linalg_svd(_copy_outputs(tuple(factors), out))


def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """Replace :func:`torch.linalg.svdvals`.

    Parameters
    ----------
    A : Tensor
        A matrix or a batch.
    driver : {None, "gesvd", "gesvdj", "gesvda"}
        No effect.
    out : Tensor, optional
        The tensor to copy the result to.

    Returns
    -------
    Tensor
        The singular values, descending.

    Raises
    ------
    RuntimeError
        As :func:`svd` does.

    Examples
    --------
    >>> svdvals(torch.tensor([[3.0], [4.0]]))
    tensor([5.])
    """
    _check_input("svdvals", A, driver)
    return _copy_outputs(_call(ss.svdvals, A), out)


def eigh(A: Tensor, UPLO: str = "L", *, out: Any = None) -> Any:
    """Replace :func:`torch.linalg.eigh`.

    Parameters
    ----------
    A : Tensor
        A Hermitian matrix or a batch.
    UPLO : {"L", "U"}
        The triangle to read. As in torch, the gradient is Hermitian either way.
    out : tuple of Tensor, optional
        The tensors to copy the results to.

    Returns
    -------
    torch.return_types.linalg_eigh
        ``eigenvalues, eigenvectors``, ascending.

    Raises
    ------
    RuntimeError
        If ``A`` is not square, or as :func:`svd` does.

    Examples
    --------
    >>> eigh(torch.tensor([[2.0, 0.0], [1.0, 2.0]])).eigenvalues
    tensor([1., 3.])
    """
    _check_input("eigh", A)
    eigenpairs = _call(ss.eigh, _as_hermitian("eigh", A, UPLO))
    return torch.return_types.linalg_eigh(_copy_outputs(tuple(eigenpairs), out))


def pinv(
    A: Tensor,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    atol: Any = None,
    rtol: Any = None,
    out: Tensor | None = None,
) -> Tensor:
    """Replace :func:`torch.linalg.pinv`.

    Parameters
    ----------
    A : Tensor
        A matrix or a batch.
    rcond : float or Tensor, optional
        An alias of ``rtol``.
    hermitian : bool
        Read only the lower triangle.
    atol, rtol : float or Tensor, optional
        Values of at most ``max(atol, rtol * S[0])`` are dropped. By default ``atol`` is 0, and
        ``rtol`` is ``max(m, n) * eps``, or 0 where ``atol`` is positive.
    out : Tensor, optional
        The tensor to copy the result to.

    Returns
    -------
    Tensor
        The pseudoinverse.

    Raises
    ------
    RuntimeError
        As :func:`svd` does.

    Examples
    --------
    >>> pinv(torch.tensor([[2.0, 0.0]]))
    tensor([[0.5000],
            [0.0000]])
    """
    _check_input("pinv", A)
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("pinv() takes rcond, or atol and rtol, but not both")
    A = _as_hermitian("pinv", A, "L") if hermitian else A
    rtol, default_rtol = (
        rtol if rcond is None else rcond,
        max(A.shape[-2:]) * torch.finfo(A.dtype).eps,
    )
    if atol is not None and A.numel():
        largest = _call(ss.svdvals, A.detach())[..., 0].double()
        fraction = torch.nan_to_num(atol / largest, nan=0.0).clamp(0, 1)
        rtol = (fraction == 0) * default_rtol if rtol is None else rtol
        rtol = fraction.clamp(min=rtol)
    return _copy_outputs(_call(ss.pinv, A, rtol=default_rtol if rtol is None else rtol), out)


def _check_input(name: str, A: Any, driver: str | None = None) -> None:
    if not isinstance(A, Tensor):
        raise TypeError(f"linalg.{name}: A must be a Tensor, not {type(A).__name__}")
    if A.ndim < 2:
        raise RuntimeError(f"linalg.{name}: A must have at least 2 dimensions, not {A.ndim}")
    if A.dtype not in _DTYPES:
        raise NotImplementedError(f"linalg.{name} needs single or double precision, not {A.dtype}")
    if driver not in (None, "gesvd", "gesvdj", "gesvda"):
        raise RuntimeError(f"linalg.{name}: unknown svd driver {driver!r}")


def _as_hermitian(name: str, A: Tensor, triangle: str) -> Tensor:
    if triangle.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.{name}: UPLO must be 'L' or 'U', not {triangle!r}")
    if A.shape[-2] != A.shape[-1]:
        raise RuntimeError(f"linalg.{name}: A must be batches of square matrices, not {A.shape}")
    # The value is that of one triangle, and the derivative that of the Hermitian part.
    zeros = torch.where(A.isfinite(), A - A.detach(), 0)
    return mirror_triangle(A.detach(), triangle.upper() == "L") + (zeros + zeros.mH) / 2


def _call(function: Callable[..., Any], A: Tensor, **options: Any) -> Any:
    try:
        return function(A, **options)
    except NonFiniteError as error:
        raise LinAlgError(str(error)) from error


def _copy_outputs(results: Any, out: Any) -> Any:
    if out is None:
        return results
    if isinstance(results, tuple):
        return tuple(_copy_outputs(*pair) for pair in zip(results, out, strict=True))
    if results.requires_grad:
        raise RuntimeError("out= does not support automatic differentiation, but A requires grad")
    return out.resize_(results.shape).copy_(results)
