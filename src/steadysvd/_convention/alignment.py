"""Align frames to a reference, each becoming the reference for the next."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from steadysvd._convention.pivoted_basis import compute_pivoted_basis
from steadysvd._core.factors import Factors
from steadysvd._kernels.align import align_batch
from steadysvd._kernels.align_nearest import (
    FINAL_CORRECTION,
    MIN_OVERLAP,
    MIN_RETAINED_FRACTION,
    ROUND_OFF,
)
from steadysvd._utils.arrays import Array, DType, adjoint

#: Under this overlap a component has turned by over 45 degrees, which no sign change corrects.
MIN_CONTINUOUS_OVERLAP = 0.7
STORED_KEYS = ("lead", "partner", "started")

#: Matching that takes more multiplications than this gets its inner products from BLAS.
_MAX_MATCHING_WORK = 200_000
_NO_OVERLAPS = np.empty((0, 0, 0))
#: This many Newton-Schulz steps cost about as much as an SVD, and reach overlaps of 0.1.
_MAX_CORRECTIONS = 11


class AlignmentRule(NamedTuple):
    """Values within ``spread`` of each other are grouped, on top of the convention's groups."""

    spread: float = 0.0
    match: bool = False


class TrackerState(NamedTuple):
    """The latest vectors of each independent track. A row of zeros expresses no preference."""

    short_vectors: Array
    long_vectors: Array
    #: Until a frame that is not all zero has started a track, its frames keep the convention.
    started: Array

    @classmethod
    def create_empty(
        cls, tracks: int, count: int, short_vectors: int, long_vectors: int, dtype: DType
    ) -> Self:
        short, long = (
            np.zeros((tracks, count, length), dtype) for length in (short_vectors, long_vectors)
        )
        return cls(short, long, np.zeros(tracks, bool))

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields under the keys that stored files use."""
        return dict(zip(STORED_KEYS, self, strict=True))

    def astype(self, dtype: DType) -> "TrackerState":
        """Return a copy, which alignment may change."""
        short_vectors, long_vectors, started = self
        return TrackerState(
            short_vectors.astype(dtype, "C"), long_vectors.astype(dtype, "C"), started.copy()
        )


class AlignmentMetrics(NamedTuple):
    """For each frame and component: how near it stayed, and its index in descending order."""

    overlap: Array
    partner_overlap: Array
    permutation: Array

    @classmethod
    def empty(cls, size: int, count: int) -> Self:
        shape = size, count
        return cls(np.empty(shape), np.empty(shape), np.empty(shape, np.intp))

    def select_frames(self, frames: Any) -> "AlignmentMetrics":
        return AlignmentMetrics(self[0][frames], self[1][frames], self[2][frames])

    def reshape(self, shape: tuple[int, ...]) -> "AlignmentMetrics":
        return AlignmentMetrics(
            self[0].reshape(shape), self[1].reshape(shape), self[2].reshape(shape)
        )


def align_frames(
    frames: Factors,
    flags: Array,
    state: TrackerState,
    rule: AlignmentRule,
    out: Factors,
    metrics: AlignmentMetrics,
) -> int:
    """Fill ``out`` and ``metrics`` with the aligned frames, and bring ``state`` up to date.

    All arrays are C-contiguous and in double precision. Frame ``i`` belongs to track ``i`` modulo
    the number of tracks. ``out`` has the rows of ``state``; ``frames`` may have more, and must
    have the whole of any group that those cut. Long vectors of length 0 align the short side alone.

    A frame keeps its own orientation where the reference cannot decide, so it should be under the
    convention. The last such frame's index is returned, or -1.
    """
    if not metrics.overlap.size:
        out.long_vectors[:] = frames.long_vectors[:, : out.long_vectors.shape[1]]
        return -1
    count, size = out.values.shape[1], frames.values.shape[1]
    length = frames.short_vectors.shape[2] + frames.long_vectors.shape[2]
    if not (rule.match and count * size * length > _MAX_MATCHING_WORK):
        return _run_alignment(frames, flags, state, rule, out, metrics, _NO_OVERLAPS)
    last_undecided = -1
    for index in range(len(frames.values)):
        frame_slice, track = slice(index, index + 1), index % len(state.started)
        track_state = TrackerState(*(field[track : track + 1] for field in state))
        pairs = (
            (track_state.short_vectors, frames.short_vectors),
            (track_state.long_vectors, frames.long_vectors),
        )
        squared_overlaps = (
            np.abs([old[0, :count] @ adjoint(new[index, :size]) for old, new in pairs]) ** 2
        )
        if (
            _run_alignment(
                frames.select_matrices(frame_slice),
                flags[frame_slice],
                track_state,
                rule,
                out.select_matrices(frame_slice),
                metrics.select_frames(frame_slice),
                squared_overlaps,
            )
            == 0
        ):
            last_undecided = index
    return last_undecided


def _run_alignment(
    frames: Factors,
    flags: Array,
    state: TrackerState,
    rule: AlignmentRule,
    out: Factors,
    metrics: AlignmentMetrics,
    squared_overlaps: Array,
) -> int:
    align = partial(align_batch, *frames, *state, *out, *metrics, flags, *rule)
    # Most tracks have no groups, and need never wait for that code to compile.
    index, deferred_groups, last_undecided = align(
        squared_overlaps.copy(), 0, -1, None
    )  # which it overwrites
    resumed_index = -1
    while len(deferred_groups):
        index, deferred_groups, last = align(squared_overlaps, index, resumed_index, True)
        resumed_index, last_undecided = index, max(last_undecided, last)
        if not len(deferred_groups):
            break
        short_vectors, values, long_vectors = (select_frames[index] for select_frames in frames)
        old_short, old_long, _ = (field[index % len(state.started)] for field in state)
        sources = metrics.permutation[index]
        for start, stop, is_null in deferred_groups.tolist():
            targets = np.flatnonzero((start <= sources) & (sources < stop))
            if is_null:
                out.short_vectors[index, targets] = _compute_nearest_rows(
                    old_short[targets], short_vectors[:start]
                )[0]
                targets = np.append(targets, np.arange(len(sources), len(old_long)))
                out.long_vectors[index, targets] = _compute_nearest_rows(
                    old_long[targets], long_vectors[:start]
                )[0]
                continue
            overlaps = old_short[targets] @ adjoint(short_vectors[start:stop])
            rotation, is_undecided = _compute_nearest_rows(overlaps, overlaps[:0])
            last_undecided = index if is_undecided else last_undecided
            out.short_vectors[index, targets] = rotation @ short_vectors[start:stop]
            out.long_vectors[index, targets] = rotation.conj() @ long_vectors[start:stop]
            if rule.spread:
                out.values[index, targets] = np.abs(rotation) ** 2 @ values[start:stop]
    return last_undecided


def _compute_nearest_rows(rows: Array, span: Array) -> tuple[Array, bool]:
    """What the kernel's ``nearest_rows`` gives, for many rows, in matrix products."""
    if not rows.size:
        return rows, False
    if len(span):
        projections = rows @ adjoint(span)
        rows = rows - projections @ span
        if 2 * len(span) <= len(rows):
            rows = _restore_lengths(rows, projections)
        rows = _project_out(span, rows)
    if (polar := _run_newton_schulz(rows)) is not None:
        return polar, False

    left, overlaps, right = np.linalg.svd(rows, full_matrices=False)
    independent_count = int(np.count_nonzero(overlaps > MIN_OVERLAP))
    rotation, right = (
        adjoint(left[:, :independent_count]),
        _project_out(span, right[:independent_count]),
    )
    if missing_count := len(rows) - independent_count:
        rotation = np.vstack(
            [rotation, compute_pivoted_basis(rotation, missing_count, True).vectors]
        )
        known = np.vstack([span, right])
        right = np.vstack([right, compute_pivoted_basis(known, missing_count, True).vectors])
    return adjoint(rotation) @ right, missing_count > 0


def _restore_lengths(rows: Array, projections: Array) -> Array:
    lost_fractions, axes = np.linalg.eigh(adjoint(projections) @ projections)
    is_usable = 1 - lost_fractions > MIN_RETAINED_FRACTION
    retained_fractions, projections = (
        1 - lost_fractions[is_usable],
        projections @ axes[:, is_usable],
    )
    return rows + (projections / (np.sqrt(retained_fractions) + retained_fractions)) @ (
        adjoint(projections) @ rows
    )


def _run_newton_schulz(rows: Array) -> Array | None:
    count = len(rows)
    for _ in range(_MAX_CORRECTIONS):
        excess = rows @ adjoint(rows)
        excess.flat[:: count + 1] -= 1
        distance = np.linalg.norm(excess)
        if distance < ROUND_OFF * count:
            return rows
        if distance > count**0.5 / 2:  # so far from the reference that some overlap is tiny
            return None
        rows = rows - (excess / 2) @ rows
        if distance < FINAL_CORRECTION:
            return rows
    return None


def _project_out(span: Array, rows: Array) -> Array:
    return rows - (rows @ adjoint(span)) @ span if len(span) else rows
