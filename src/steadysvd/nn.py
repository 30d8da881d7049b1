"""Exact spectral normalisation of a torch module's weight."""

from steadysvd._core.options import validate_integer
from steadysvd._utils import extras

with extras.require_extra("torch", "steadysvd.nn"):
    import torch
    from torch import Tensor
    from torch.nn.utils import parametrize

from steadysvd._backends import torch as torch_backend
from steadysvd._backends.primitive import ArraySpec, Primitive
from steadysvd._backends.torch.state import disable_autocast, is_transformed
from steadysvd._engines import subspace_iteration

__all__ = ["SpectralNorm", "spectral_norm"]

_TRANSPOSED_CONVOLUTIONS = (
    torch.nn.ConvTranspose1d,
    torch.nn.ConvTranspose2d,
    torch.nn.ConvTranspose3d,
)


_LEADING_VECTORS = Primitive(
    "leading_vectors",
    "(Tensor a, Tensor start) -> Tensor",
    lambda a, start: [ArraySpec(start.shape)],
    compute_on_device=lambda a, start: [subspace_iteration.compute_leading_vectors(a, start)],
)


def spectral_norm[Module: torch.nn.Module](
    module: Module, name: str = "weight", *, dim: int | None = None
) -> Module:
    """Make a module use its weight divided by the weight's largest singular value.

    The norm is 1 to rounding on every pass, the first included. A zero weight stays zero.

    Parameters
    ----------
    module : torch.nn.Module
        It is changed in place, by ``torch.nn.utils.parametrize``.
    name : str
        The parameter or buffer to normalise.
    dim : int, optional
        The axis that becomes the rows of the matrix; the others are flattened. By default it is
        the axis of the output channels: 1 for a transposed convolution and otherwise 0.

    Returns
    -------
    torch.nn.Module
        ``module`` itself.

    Raises
    ------
    TypeError
        If ``module`` is not a module.
    ValueError
        If it has no such floating-point tensor, or ``dim`` is out of range.

    Examples
    --------
    >>> import torch
    >>> layer = spectral_norm(torch.nn.Linear(4, 3))
    >>> round(torch.linalg.matrix_norm(layer.weight, 2).item(), 4)
    1.0
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {name!r}")
    if torch.nn.parameter.is_lazy(weight):
        raise ValueError(f"{name} has no shape yet: run the lazy module once first")
    if not (weight.ndim and weight.numel() and (weight.is_floating_point() or weight.is_complex())):
        raise ValueError(
            f"{name} must be a floating-point vector, matrix or kernel with some entries, "
            f"not {weight.dtype} of shape {tuple(weight.shape)}"
        )
    dim = (
        int(isinstance(module, _TRANSPOSED_CONVOLUTIONS) and weight.ndim > 1)
        if dim is None
        else dim
    )
    if validate_integer(dim, "dim", -weight.ndim) >= weight.ndim:
        raise ValueError(f"dim is {dim}, but {name} has only {weight.ndim} axes")
    parametrize.register_parametrization(module, name, SpectralNorm(weight, int(dim)))
    return module


class SpectralNorm(torch.nn.Module):
    """The parametrisation. Its buffer ``vectors`` gives each training step a warm start.

    Parameters
    ----------
    weight : torch.Tensor
        A weight of the shape, dtype and device of those to be normalised.
    dim : int
        The axis that becomes the rows of the matrix.

    Examples
    --------
    >>> import torch
    >>> weight = torch.diag(torch.tensor([4.0, 1.0]))
    >>> SpectralNorm(weight)(weight).diagonal().tolist()
    [1.0, 0.25]
    """

    def __init__(self, weight: Tensor, dim: int = 0) -> None:
        super().__init__()
        self.dim = dim
        vectors = subspace_iteration.create_initial_vectors(self._flatten_weight(weight))
        self.register_buffer("vectors", vectors)

    def forward(self, weight: Tensor) -> Tensor:
        """Normalise a weight.

        Parameters
        ----------
        weight : torch.Tensor
            The original weight.

        Returns
        -------
        torch.Tensor
            The weight divided by its largest singular value.

        Raises
        ------
        numpy.linalg.LinAlgError
            If an entry is not finite.

        Examples
        --------
        >>> import torch
        >>> SpectralNorm(torch.eye(1)).forward(3 * torch.eye(1)).item()
        1.0
        """
        (widened,) = torch_backend.as_arrays(weight=weight)
        matrix = self._flatten_weight(widened)
        (vectors,) = _LEADING_VECTORS(matrix.detach(), self.vectors.detach().to(matrix.dtype))
        if self.training and not is_transformed():
            self.vectors.copy_(vectors)
        with disable_autocast(matrix):
            image = vectors[:, -1].conj() @ subspace_iteration.get_wide_view(matrix)
        scale_factor = image.detach().abs().amax().clamp(min=torch.finfo(matrix.dtype).tiny)
        norm = scale_factor * torch.linalg.vector_norm(image / scale_factor)
        return (widened / torch.where(norm > 0, norm, 1)).to(weight.dtype)

    def _flatten_weight(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)
