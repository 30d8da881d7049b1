"""The leading singular vector of a torch weight that changes little between calls.

It is computed on the weight's device and in its precision. Subspace iteration on the Gram matrix
starts from the last call's vectors, and a Cholesky factorisation proves that no larger value was
missed. If either fails, it falls back to a complete eigendecomposition.
"""

import torch
from torch import Tensor

from steadysvd._core.validation import check_finite

#: The vectors carried between calls. Convergence depends on the gap to the value after them.
_BLOCK_SIZE = 8
#: Up to this order a complete eigendecomposition is quicker.
_MAX_DIRECT_ORDER = 128
#: An iteration multiplies a vector by at most ``(8 * order) ** _DEGREE``, which must not overflow.
_DEGREE, _MAX_ITERATIONS = 6, 16
#: The accepted relative residual, and the largest error in the squared norm, in epsilons.
_TOLERANCE_EPSILONS = 100


def create_initial_vectors(a: Tensor) -> Tensor:
    """Return the ``start`` of a first call. Any other affects only time and round-off."""
    return a.new_zeros(min(a.shape), min(*a.shape, _BLOCK_SIZE))


def get_wide_view(a: Tensor) -> Tensor:
    return a if len(a) <= a.shape[1] else a.mT


def compute_leading_vectors(a: Tensor, start: Tensor) -> Tensor:
    """Return orthonormal columns. The last is the leading left vector of the wide view of ``a``."""
    if a.ndim > 2:
        return torch.stack([compute_leading_vectors(*pair) for pair in zip(a, start, strict=True)])
    largest = a.abs().amax()
    if not largest.isfinite():
        check_finite(a.numpy(force=True), "the weight matrix")
    scaled = get_wide_view(a) / largest.clamp(min=torch.finfo(a.dtype).tiny)
    gram = scaled @ scaled.mH
    vectors = _run_iteration(gram, start) if len(gram) > _MAX_DIRECT_ORDER and largest > 0 else None
    return (
        torch.linalg.eigh(gram).eigenvectors[:, -start.shape[1] :] if vectors is None else vectors
    )


def _run_iteration(gram: Tensor, vectors: Tensor) -> Tensor | None:
    tolerance = _TOLERANCE_EPSILONS * torch.finfo(gram.dtype).eps
    lower_bound = float(gram.diagonal().real.max())
    vectors = vectors.nan_to_num(0, 0, 0)
    for _ in range(_MAX_ITERATIONS):
        basis = torch.linalg.qr(vectors).Q
        image = gram @ basis
        if not (projected := basis.mH @ image).isfinite().all():
            return None
        ritz_values, rotation = torch.linalg.eigh(projected)
        vectors, image = basis @ rotation, image @ rotation
        smallest, *_, largest = ritz_values.tolist()
        if torch.linalg.vector_norm(image[:, -1] - largest * vectors[:, -1]) <= tolerance * largest:
            return vectors if _is_upper_bound(largest * (1 + tolerance), gram) else None
        cutoff = min(max(smallest, largest / 2, lower_bound / 2), 0.99 * max(largest, lower_bound))
        vectors = _apply_chebyshev_filter(gram, vectors, image, cutoff)
    return None


def _apply_chebyshev_filter(gram: Tensor, vectors: Tensor, image: Tensor, cutoff: float) -> Tensor:
    """Apply the polynomial that grows fastest above ``cutoff`` while staying within 1 below it."""
    previous, current = vectors, image * (2 / cutoff) - vectors
    for _ in range(_DEGREE - 1):
        offset = previous.add(current, alpha=2)
        previous, current = current, torch.addmm(offset, gram, current, beta=-1, alpha=4 / cutoff)
    return current / current.abs().amax(0).clamp(min=1)


def _is_upper_bound(limit: float, gram: Tensor) -> bool:
    """Return whether every eigenvalue is below ``limit``."""
    shifted = -gram
    shifted.diagonal().add_(limit)
    return not torch.linalg.cholesky_ex(shifted).info
