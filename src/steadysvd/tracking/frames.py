"""``track``: continuity for a batch of frames that is already at hand."""

import math
from functools import partial
from typing import Any

import numpy as np

from steadysvd._convention.alignment import (
    AlignmentMetrics,
    AlignmentRule,
    TrackerState,
    align_frames,
)
from steadysvd._core.factors import Factors, is_wide
from steadysvd._core.options import Options, validate_integer, validate_options
from steadysvd._core.problem import ExecutionInfo, merge_execution_info
from steadysvd._core.results import Diagnostics
from steadysvd._core.tolerances import TAU
from steadysvd._core.validation import (
    as_finite_array,
    as_matrix_input,
    check_representable,
    get_result_dtype,
)
from steadysvd._pipeline.aligned import (
    AlignedSVD,
    flatten_factors,
    reorder_diagnostics,
    solve_frames,
    uses_iteration,
    validate_alignment_rule,
)
from steadysvd._utils import progress
from steadysvd._utils.arrays import Array, DType, get_double_dtype, iter_slices
from steadysvd._utils.memory import check_memory

#: Frames are decomposed in blocks of about this many entries, which bounds the extra memory.
_BLOCK_ENTRIES = 1 << 20


def track(
    stack: Any,
    *,
    axis: int = 0,
    k: int | None = None,
    match: bool = False,
    noise: float | None = None,
    workers: int | None = None,
) -> AlignedSVD:
    """The SVD of each frame, aligned to the frame before. The first follows the convention.

    Parameters
    ----------
    stack : array_like
        Matrices of shape ``(..., m, n)``, real or complex. A frame of zeros keeps the vectors
        that came before it.
    axis : int
        The axis of ``stack`` along which frames follow each other: any but the last two. Each
        position on the remaining axes is a track of its own.
    k : int, optional
        Keep this many components.
    match : bool
        Follow each component through crossings of the values. ``S`` then no longer descends,
        and with ``k`` it is the first frame's leading components that are followed.
    noise : float, optional
        The standard deviation of the noise in each entry. Values that it could have split are
        treated as one cluster, at the price of a residual as large as their difference.
    workers : int, optional
        The maximum number of threads; by default one for each core.

    Returns
    -------
    AlignedSVD
        Unpacks as ``U, S, Vh``. ``.overlap`` shows where a component really jumped, and
        ``.permutation`` gives its index in descending order.

    Raises
    ------
    ValueError
        If ``stack`` has fewer than three axes or is not finite, or an option is out of range.

    Examples
    --------
    >>> frames = [[[3.0, t], [0.0, 1.0]] for t in (0, 1, 2)]
    >>> track(frames, k=1).overlap.round(2).ravel()
    array([1.  , 0.94, 0.96])
    """
    stack = as_matrix_input(stack, "stack")
    axis = _validate_frame_axis(axis, stack.shape)
    options = validate_options(stack.shape, k, workers=workers)
    rule = validate_alignment_rule(stack.shape, match, noise)
    dtype, (m, n) = get_result_dtype(stack.dtype), stack.shape[-2:]
    entries = math.prod(stack.shape[:-2]) * (options.k or min(m, n)) * (m + n + 4)
    check_memory(entries * dtype.itemsize, "the track", "ask for fewer components with k")
    frames = as_finite_array(stack, "stack", options.workers).swapaxes(0, axis)
    state = create_empty_state(frames.shape[1:], options, dtype)
    frame_count, track_count = len(frames), len(state.started)

    out, metrics = allocate_outputs(frame_count, state, dtype)
    blocks, infos = [], []
    block_size = max(1, _BLOCK_ENTRIES // max(1, math.prod(frames.shape[1:])))
    first = (0,) * (frames.ndim - 2)
    is_framewise = (
        track_count == 1 and frame_count > 0 and uses_iteration(frames[first], options, rule)
    )
    for frame_slice in iter_slices(frame_count, 1 if is_framewise else block_size):
        block = frames[frame_slice][first] if is_framewise else frames[frame_slice]
        output_slice = slice(frame_slice.start * track_count, frame_slice.stop * track_count)
        block_diagnostics, info = process_frames(
            block,
            state,
            options,
            rule,
            out.select_matrices(output_slice),
            metrics.select_frames(output_slice),
        )
        blocks.append((block_diagnostics, metrics.permutation[output_slice]))
        infos.append(info)
        progress.report_progress("tracking", frame_slice.stop, frame_count)

    def restore_layout(flat: Array) -> Array:
        return flat.reshape(frames.shape[:-2] + flat.shape[1:]).swapaxes(0, axis)

    diagnostics = partial(
        _gather_diagnostics, blocks, (*frames.shape[:-2], out.values.shape[1]), axis
    )
    out, metrics = (
        Factors(*map(restore_layout, out)),
        AlignmentMetrics(*map(restore_layout, metrics)),
    )
    return build_result(
        out, metrics, stack.shape, diagnostics, merge_execution_info(infos) if infos else None
    )


def create_empty_state(shape: tuple[int, ...], options: Options, dtype: DType) -> TrackerState:
    """Return the state of tracks that have not begun, for frames of the given shape."""
    short, long = sorted(shape[-2:])
    return TrackerState.create_empty(
        math.prod(shape[:-2]), options.k or short, short, long, get_double_dtype(dtype)
    )


def allocate_outputs(
    frame_count: int, state: TrackerState, dtype: DType
) -> tuple[Factors, AlignmentMetrics]:
    track_count, count, short = state.short_vectors.shape
    out = Factors.empty(frame_count * track_count, count, short, state.long_vectors.shape[2], dtype)
    return out, AlignmentMetrics.empty(frame_count * track_count, count)


def process_frames(
    frames: Any,
    state: TrackerState,
    options: Options,
    rule: AlignmentRule,
    out: Factors,
    metrics: AlignmentMetrics,
) -> tuple[Diagnostics, ExecutionInfo]:
    """Decompose the next frames and align them into ``out``. The diagnostics are in value order."""
    double_dtype, dtype = state.short_vectors.dtype, out.short_vectors.dtype
    solved, diagnostics, info = solve_frames(frames, options, rule)
    if solved.short_vectors.dtype != double_dtype:
        solved = flatten_factors(solved, double_dtype)
    flags = diagnostics.flags
    if dtype == double_dtype:
        align_frames(solved, flags, state, rule, out, metrics)
    else:
        check_representable(solved.values, dtype)
        size, count, short = out.short_vectors.shape
        double_out = Factors.empty(size, count, short, out.long_vectors.shape[2], double_dtype)
        align_frames(solved, flags, state, rule, double_out, metrics)
        out.assign_matrices(double_out)
    return diagnostics, info


def build_result(
    out: Factors,
    metrics: AlignmentMetrics,
    shape: tuple[int, ...],
    diagnostics: Any,
    info: ExecutionInfo | None,
) -> AlignedSVD:
    U, S, Vh = out.to_svd(is_wide(shape))
    engine = info.engine if info else "lapack"
    return AlignedSVD(U, S, Vh, engine, diagnostics, info).with_metrics(metrics)


def _gather_diagnostics(
    blocks: list[tuple[Diagnostics, Array]], shape: Any, axis: int
) -> Diagnostics:
    """Join each block's diagnostics, in the order that its permutation gives."""
    flags, margins = [np.empty((0, shape[-1]), np.int8)], [np.empty((0, shape[-1]))]
    for diagnostics, permutation in blocks:
        block = reorder_diagnostics(diagnostics, permutation)
        flags.append(block.flags)
        margins.append(block.margin)
    flag_array, margin = (
        np.concatenate(x).reshape(shape).swapaxes(0, axis) for x in (flags, margins)
    )
    return Diagnostics(flag_array, margin, TAU)


def _validate_frame_axis(axis: Any, shape: tuple[int, ...]) -> int:
    if len(shape) < 3:
        raise ValueError(f"stack must have shape (frames, ..., m, n), but its shape is {shape}")
    index = validate_integer(axis, "axis", minimum=-len(shape))
    if index >= len(shape) or index % len(shape) >= len(shape) - 2:
        raise ValueError(
            f"axis is {index}, but frames must run along one of the axes before the last two "
            f"of a batch of shape {shape}: np.moveaxis can put them first"
        )
    return index % len(shape)
