"""The bases of clusters and null spaces (steps 5 and 6 of the convention) in array operations.

Vectors are rows, and the first axis is the batch. Masks stand in for slices, so that no shape
depends on the data. A *pivot margin* is the least distance from a relative weight to the pivot
threshold, over a vector and the earlier ones of its basis.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from array_api_compat import device

from steadysvd._core.tolerances import (
    MAX_PIVOTED_CLUSTER,
    MAX_PIVOTED_NULL_VECTORS,
    PIVOT_THRESHOLD,
)
from steadysvd._utils.control_flow import get_upper_bound, run_if_any, run_loop
from steadysvd._utils.namespace import (
    abs_squared,
    conjugate,
    create_identity,
    create_indices,
    gather_rows,
    get_namespace,
    replace_zeros,
)


class _Subspace(NamedTuple):
    """One subspace for each matrix, given by its orthogonal projector."""

    project: Callable[[Any], Any]
    diagonal: Any
    dimension: Any

    def get_complement(self) -> "_Subspace":
        length = self.diagonal.shape[-1]
        return _Subspace(lambda x: x - self.project(x), 1 - self.diagonal, length - self.dimension)

    def add_vectors(self, rows: Any, count: int) -> "_Subspace":
        """Return the direct sum with ``count`` orthonormal rows."""
        span = _create_span(rows, count)
        return _Subspace(
            lambda x: self.project(x) + span.project(x),
            self.diagonal + span.diagonal,
            self.dimension + count,
        )


def choose_pivots(weights: Any) -> tuple[Any, Any]:
    """Return the pivot of each row of ``weights`` and its margin, keeping the last axis."""
    xp = get_namespace(weights)
    length = weights.shape[-1]
    index = create_indices(length, weights)
    excess = weights / replace_zeros(xp.max(weights, axis=-1, keepdims=True)) - PIVOT_THRESHOLD
    pivots = xp.min(xp.where(excess >= 0, index, length - 1), axis=-1, keepdims=True)
    return pivots, xp.min(xp.where(index <= pivots, xp.abs(excess), 1.0), axis=-1, keepdims=True)


def canonicalize_clusters(
    short: Any, long: Any, starts: Any, stops: Any, is_clustered: Any, reverse: bool
) -> tuple[Any, Any, Any]:
    """Rotate both sides of each cluster to its basis. Returns them, and the pivot margins.

    Component ``i`` belongs to the group ``starts[i]:stops[i]``. With ``reverse``, each basis is
    stored from its last vector to its first.
    """
    xp = get_namespace(short)
    size = short.shape[-2]
    index = create_indices(size, short)
    sizes = xp.where(is_clustered, stops - starts, 0)
    positions = stops - 1 - index if reverse else index - starts
    is_large = sizes > MAX_PIVOTED_CLUSTER

    def rotate(state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        small_sizes = xp.where(is_large, 0, sizes)
        rotation, margins = _compute_small_rotations(short, starts, small_sizes, positions)
        if size > MAX_PIVOTED_CLUSTER:
            rotation, margins = _add_large_rotations(
                short, starts, is_large, positions, rotation, margins
            )
        return rotation @ short, conjugate(rotation) @ long, margins

    margins = xp.ones_like(xp.real(short[..., 0]))
    return run_if_any(is_clustered, rotate, (short, long, margins))


def complete_basis(vectors: Any, rank: Any) -> tuple[Any, Any]:
    """Replace the rows from ``rank`` on by null vectors. Returns all rows and the pivot margins."""
    xp = get_namespace(vectors)
    size = vectors.shape[-2]
    positions = create_indices(size, vectors) - rank[:, None]
    is_null = positions >= 0

    def replace_null_rows(state: tuple[Any, Any]) -> tuple[Any, Any]:
        span = _create_span(xp.where(is_null[..., None], 0, vectors), rank)
        counts = xp.clip(size - rank, 0, None)
        basis, margins = _compute_basis(span.get_complement(), counts, size, vectors)
        sources = xp.clip(positions, 0, basis.shape[-2] - 1)
        return (
            xp.where(is_null[..., None], gather_rows(basis, sources), vectors),
            xp.where(is_null, xp.take_along_axis(margins, sources, axis=-1), 1.0),
        )

    margins = xp.ones_like(xp.real(vectors[..., 0]))
    return run_if_any(is_null, replace_null_rows, (vectors, margins))


def _create_span(rows: Any, dimension: Any) -> _Subspace:
    """Return the span of rows that are orthonormal or zero."""
    diagonal = get_namespace(rows).sum(abs_squared(rows), axis=-2, keepdims=True)
    return _Subspace(lambda x: _project_onto(rows, x), diagonal, dimension)


def _project_onto(rows: Any, x: Any) -> Any:
    return conjugate(conjugate(x) @ rows.mT) @ rows


def _compute_small_rotations(short: Any, starts: Any, sizes: Any, positions: Any) -> Any:
    """Return the block-diagonal rotation to the pivoted bases, and their margins.

    Each step finds one more vector of every cluster. Components whose size is 0 stay unchanged.
    """
    xp = get_namespace(short)
    size = short.shape[-2]
    is_same_group = starts[:, :, None] == starts[:, None, :]
    lasts = xp.clip(starts + sizes - 1, 0, None)

    def sum_by_group(rows: Any) -> Any:
        totals = xp.cumulative_sum(rows, axis=-2)
        return gather_rows(totals, lasts) - gather_rows(totals - rows, starts)

    def add_vectors(step: Any, state: tuple[Any, Any, Any]) -> tuple[Any, Any, Any]:
        rotation, weights, margins = state
        pivots, pivot_margins = choose_pivots(weights)
        entries = xp.take_along_axis(short, pivots, axis=-1).mT
        coefficients = xp.where(step < sizes[:, None, :], conjugate(entries), 0)
        for _ in range(2):
            coefficients = coefficients - _project_onto(rotation, coefficients)
        squares = xp.sum(xp.where(is_same_group, abs_squared(coefficients), 0.0), axis=-1)
        coefficients = coefficients / replace_zeros(xp.sqrt(squares))[:, None, :]
        is_next = (positions == step) & (sizes > 0)
        is_affected = (positions >= step) & (sizes > 0)
        return (
            xp.where(is_next[..., None] & is_same_group, coefficients, rotation),
            weights - abs_squared(sum_by_group(coefficients.mT * short)),
            xp.where(is_affected, xp.minimum(margins, pivot_margins[..., 0]), margins),
        )

    identity = create_identity(size, short)
    weights = sum_by_group(abs_squared(short))
    state = xp.where(sizes[..., None] == 0, identity, 0), weights, xp.ones_like(weights[..., 0])
    rotation, _, margins = run_loop(sizes, min(size, MAX_PIVOTED_CLUSTER), add_vectors, state)
    return rotation, margins


def _add_large_rotations(
    short: Any, starts: Any, is_large: Any, positions: Any, rotation: Any, margins: Any
) -> tuple[Any, Any]:
    """Fill in the rows of ``rotation`` and ``margins`` that belong to large clusters."""
    xp = get_namespace(short)
    size = short.shape[-2]
    is_first = is_large & (starts == create_indices(size, short))
    cluster_numbers = xp.cumulative_sum(xp.astype(is_first, starts.dtype), axis=-1)

    def add_cluster(step: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
        is_member = is_large & (cluster_numbers == step + 1)
        rows, counts = xp.where(is_member[..., None], short, 0), xp.sum(is_member, axis=-1)
        basis, basis_margins = _compute_basis(_create_span(rows, counts), counts, size, short)
        sources = xp.clip(positions, 0, basis.shape[-2] - 1)
        block = gather_rows(basis, sources) @ conjugate(rows).mT
        return (
            xp.where(is_member[..., None], block, state[0]),
            xp.where(is_member, xp.take_along_axis(basis_margins, sources, axis=-1), state[1]),
        )

    limit = size // (MAX_PIVOTED_CLUSTER + 1)
    return run_loop(cluster_numbers, limit, add_cluster, (rotation, margins))


def _compute_basis(subspace: _Subspace, counts: Any, limit: int, like: Any) -> tuple[Any, Any]:
    """Return the first ``counts <= limit`` vectors of step 6's basis, and their pivot margins."""
    xp = get_namespace(like)
    length, head = like.shape[-1], MAX_PIVOTED_NULL_VECTORS
    row_count = max(get_upper_bound(counts, limit), 1)
    is_reflected = (2 * subspace.dimension > length) & (counts > head)
    pivoted_counts = xp.where(is_reflected, head, counts)
    basis, _, margins = _compute_pivoted_basis(subspace, pivoted_counts, row_count, like)
    if row_count <= head:
        return basis, margins

    def append_reflector_rows(state: tuple[Any, Any]) -> tuple[Any, Any]:
        excluded = subspace.get_complement().add_vectors(basis[:, :head], head)
        excluded_counts = xp.where(is_reflected, excluded.dimension, 0)
        max_count = get_upper_bound(excluded_counts, min(length, limit + head, length // 2 + head))
        reflectors, pivots, reflector_margins = _compute_pivoted_basis(
            excluded, excluded_counts, max_count, like
        )
        rows = _compute_reflector_rows(reflectors, pivots, row_count - head)
        rows = xp.concat([basis[:, :head], rows], axis=1)
        row_margins = xp.minimum(margins[:, head:], xp.min(reflector_margins, axis=-1)[:, None])
        return (
            xp.where(is_reflected[:, None, None], rows, basis),
            xp.concat([margins[:, :head], row_margins], axis=1),
        )

    return run_if_any(is_reflected, append_reflector_rows, (basis, margins))


def _compute_pivoted_basis(
    subspace: _Subspace, counts: Any, row_count: int, like: Any
) -> tuple[Any, Any, Any]:
    """Return ``row_count`` rows, their pivots and margins; 0 and pivot -1 from ``counts`` on."""
    xp = get_namespace(like)
    batch_size, _, length = like.shape
    row_index, index = create_indices(row_count, like), create_indices(length, like)

    def add_vector(step: Any, state: tuple[Any, Any, Any, Any]) -> tuple[Any, Any, Any, Any]:
        basis, weights, pivots, margins = state
        is_active = step < counts[:, None]
        pivot, margin = choose_pivots(weights)
        vector = xp.astype((index == pivot) & is_active[..., None], like.dtype)
        for _ in range(2):
            vector = subspace.project(vector)
            vector = vector - _project_onto(basis, vector)
        vector = vector / replace_zeros(xp.linalg.vector_norm(vector, axis=-1, keepdims=True))
        return (
            xp.where((row_index == step)[:, None], vector, basis),
            weights - abs_squared(vector),
            xp.where(is_active & (row_index == step), pivot[:, 0], pivots),
            xp.where(is_active & (row_index >= step), xp.minimum(margins, margin[:, 0]), margins),
        )

    basis = xp.zeros((batch_size, row_count, length), dtype=like.dtype, device=device(like))
    margins = xp.ones_like(xp.real(basis[..., 0]))
    state = basis, subspace.diagonal, -xp.astype(margins, index.dtype), margins
    basis, _, pivots, margins = run_loop(counts, row_count, add_vector, state)
    return basis, pivots, margins


def _compute_reflector_rows(basis: Any, pivots: Any, row_count: int) -> Any:
    """Return the block reflector's vectors for the first ``row_count`` indices off the pivots."""
    xp = get_namespace(basis)
    _, size, length = basis.shape
    index = create_indices(length, basis)
    is_pivot = pivots[..., None] == index
    reflectors = basis + xp.astype(is_pivot, basis.dtype)
    free = xp.argsort(xp.sum(is_pivot, axis=-2), axis=-1, stable=True)[:, :row_count]
    is_used = pivots >= 0
    triangle = xp.where(
        is_used[:, :, None] & is_used[:, None, :],
        gather_rows(reflectors.mT, xp.clip(pivots, 0, None)).mT,
        create_identity(size, basis),
    )
    weights = xp.linalg.solve(triangle, gather_rows(reflectors.mT, free).mT)
    return xp.astype(free[..., None] == index, basis.dtype) - conjugate(weights).mT @ reflectors
