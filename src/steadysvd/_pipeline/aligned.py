"""A decomposition that stays close to a reference instead of following the convention."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from steadysvd._convention.alignment import (
    MIN_CONTINUOUS_OVERLAP,
    STORED_KEYS,
    AlignmentMetrics,
    AlignmentRule,
    TrackerState,
    align_frames,
)
from steadysvd._core.factors import Factors, is_wide
from steadysvd._core.options import Options, validate_bool, validate_non_negative
from steadysvd._core.problem import ExecutionInfo, create_problem
from steadysvd._core.results import CLUSTER, JOINED, SVD, ArrayT, Diagnostics
from steadysvd._core.validation import as_matrices, check_finite, is_dask
from steadysvd._pipeline import planner
from steadysvd._pipeline.batch import get_batch_executor
from steadysvd._pipeline.executor import execute
from steadysvd._utils.arrays import Array, DType, as_kernel_array, get_double_dtype

Solve = Callable[[Options], SVD]

#: Values closer than this many 2-norms of the noise are taken for one value that it has split.
_NOISE_NORM_MULTIPLE = 3


class AlignedSVD(SVD[ArrayT]):
    """An :class:`SVD` aligned to a reference. Each added attribute has the shape of ``S``.

    Attributes
    ----------
    overlap : ndarray
        The inner product of each short vector (of ``V``, or of ``U`` for a wide matrix) with the
        one before: 1 if it did not move or starts a track, near 0 after a real jump.
    partner_overlap : ndarray
        Its real part for the other side. It is near -1 where a value passed through zero.
    permutation : ndarray
        Each component's index in descending order of value, counted from 0.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.track([[[3.0, 0.0], [0.0, 1.0]], [[1.0, 0.0], [0.0, 3.0]]]).turned[1]
    array([ True,  True])
    """

    overlap: Array
    partner_overlap: Array
    permutation: Array

    @property
    def turned(self) -> Array:
        """Whether a component really turned, by over 45 degrees, since the frame before."""
        return self.overlap < MIN_CONTINUOUS_OVERLAP

    def part(self, index: Any) -> "AlignedSVD":
        """Select frames or tracks.

        Parameters
        ----------
        index : int, slice or tuple
            An index into the batch axes.

        Returns
        -------
        AlignedSVD
            The factors, overlaps and diagnostics of the selected frames.

        Examples
        --------
        >>> import steadysvd as ss
        >>> ss.track([[[3.0]], [[2.0]]]).part(1).S
        array([2.])
        """
        factors: Any = self
        U, S, Vh = (factor[index] for factor in factors)
        metrics = AlignmentMetrics(
            self.overlap, self.partner_overlap, self.permutation
        ).select_frames(index)
        diagnostics = partial(_select_diagnostics, self, index)
        return AlignedSVD(U, S, Vh, self.engine, diagnostics, self.info).with_metrics(metrics)

    def with_metrics(self, metrics: AlignmentMetrics) -> Self:
        self.overlap, self.partner_overlap, self.permutation = metrics
        return self


def validate_alignment_rule(shape: tuple[int, ...], match: Any, noise: Any) -> AlignmentRule:
    """Return the rule for matrices of this shape with noise of standard deviation ``noise``."""
    noise = 0.0 if noise is None else validate_non_negative(noise, "noise")
    norm = noise * (math.sqrt(shape[-2]) + math.sqrt(shape[-1]))
    return AlignmentRule(_NOISE_NORM_MULTIPLE * norm, validate_bool(match, "match"))


def unpack_factors(factors: Any, name: str) -> tuple[Any, Any, Any]:
    if not isinstance(factors, tuple | list) or len(factors) != 3:
        raise TypeError(f"{name} must be an SVD or a (U, S, Vh) tuple")
    return factors[0], factors[1], factors[2]


def solve_aligned(reference: Any, solve: Solve, shape: tuple[int, ...], options: Options) -> SVD:
    """Return what ``solve(options)`` gives, but as close to ``reference`` as its freedom allows."""
    _check_reference_shape(reference, shape)
    rule = AlignmentRule()
    if options.k is not None:
        return align_result(
            solve_complete_groups(solve, shape, options, rule), reference, rule, options.k
        )
    result = solve(options)
    count = result.S.shape[-1]
    if options.energy is not None and (result.diagnostics.codes[..., -1:] == CLUSTER).any():
        result = solve_complete_groups(solve, shape, options._replace(k=count, energy=None), rule)
    return align_result(result, reference, rule, count)


def uses_iteration(a: Any, options: Options, rule: AlignmentRule) -> bool:
    """Return whether to solve for the leading components alone. A match may lie among any."""
    return options.k is not None and not rule.match and planner.may_iterate_on_frame(a, options.k)


def solve_frames(
    frames: Any, options: Options, rule: AlignmentRule
) -> tuple[Factors, Diagnostics, ExecutionInfo]:
    """Return a flat batch in double precision, with all that is grouped with the first ``k``."""
    if uses_iteration(frames, options, rule):
        result = solve_complete_groups(
            partial(_solve_in_double, frames), frames.shape, options, rule
        )
        assert result.info
        factors = flatten_factors(Factors.from_svd(*map(np.asarray, result)), result.Vh.dtype)
        return factors, result.diagnostics[None], result.info
    problem = create_problem("svd", frames, options._replace(k=None) if options.k else options)
    if problem.input_epsilon:
        problem = problem.with_double_results()
    factors, diagnostics, info = get_batch_executor(problem).solve_flat(frames)
    assert diagnostics
    return factors, diagnostics, info


def _solve_in_double(a: Any, options: Options) -> SVD:
    return execute(create_problem("svd", a, options).with_double_results(), a).to_svd()


def solve_complete_groups(
    solve: Solve, shape: tuple[int, ...], options: Options, rule: AlignmentRule
) -> SVD:
    """Return at least ``options.k`` components, and all that are grouped with the last of them."""
    max_count = min(shape[-2:])
    count = options.k or max_count
    requested_count = count + 1
    while True:
        result = solve(options._replace(k=min(requested_count, max_count)))
        last_requested, last = (result.S[..., i].astype(float) for i in (count - 1, -1))
        is_joined = (result.diagnostics.flags[..., count:] & JOINED).all(axis=-1)
        is_incomplete = (last > 0) & (is_joined | (last_requested - last <= rule.spread))
        if requested_count >= max_count or not is_incomplete.any():
            return result
        requested_count *= 2


def align_result(result: SVD, reference: Any, rule: AlignmentRule, count: int) -> AlignedSVD:
    """Align the first ``count`` components of a canonical result to ``reference``."""
    batch_shape, size = result.S.shape[:-1], result.S.shape[-1]
    shape = (*batch_shape, result.U.shape[-2], result.Vh.shape[-1])
    _check_reference_shape(reference, shape)
    wide = is_wide(shape)
    short_vectors, long_vectors = _get_vector_rows(result, wide)
    old_short, old_long = _get_vector_rows(reference, wide)
    names = ("U", "Vh") if wide else ("Vh", "U")
    old_short = _validate_reference_rows(old_short, names[0])
    lazy_vectors = long_vectors if is_dask(long_vectors) else None
    if lazy_vectors is None:
        old_long = _validate_reference_rows(old_long, names[1])
    else:  # aligning the identity gives the mixture of the lazy vectors to take
        long_vectors = old_long = np.eye(lazy_vectors.shape[0])

    dtype = short_vectors.dtype
    if "c" in (old_short.dtype.kind, old_long.dtype.kind):
        dtype = np.result_type(dtype, np.complex64)
    double_dtype = get_double_dtype(dtype)
    frames = flatten_factors(Factors(short_vectors, result.S, long_vectors), double_dtype)
    rows = count + frames.long_vectors.shape[1] - size
    state = TrackerState(
        _fit_reference_rows(old_short, batch_shape, count, double_dtype),
        _fit_reference_rows(old_long, batch_shape, rows, double_dtype),
        np.ones(len(frames.values), bool),
    )
    out = Factors.empty(
        len(frames.values),
        count,
        short_vectors.shape[-1],
        long_vectors.shape[-1],
        double_dtype,
        rows,
    )
    metrics = AlignmentMetrics.empty(*out.values.shape)
    flags = np.ascontiguousarray(result.diagnostics.flags).reshape(frames.values.shape)
    align_frames(frames, flags, state, rule, out, metrics)

    short_vectors, values, long_vectors = out.unflatten_batch(batch_shape)
    metrics = metrics.reshape(values.shape)
    short_vectors, long_vectors = (
        short_vectors.astype(dtype, copy=False),
        long_vectors.astype(dtype, copy=False),
    )
    if lazy_vectors is not None:
        long_vectors = (lazy_vectors.T @ long_vectors.T).T
        metrics.partner_overlap[:] = np.nan
    U, Vh = (
        (short_vectors.mT, long_vectors)
        if wide
        else (_transpose_matrices(long_vectors), short_vectors)
    )
    if is_dask(result.U) and not is_dask(U):
        import dask.array

        U = dask.array.asarray(U)
    diagnostics = partial(reorder_diagnostics, result.diagnostics, metrics.permutation)
    S = values.astype(result.S.dtype, copy=False)
    return AlignedSVD(U, S, Vh, result.engine, diagnostics, result.info).with_metrics(metrics)


def flatten_factors(factors: Factors, dtype: DType) -> Factors:
    """Return factors of any batch in the form that :func:`align_frames` takes."""
    short_vectors, values, long_vectors = factors
    size = math.prod(values.shape[:-1])
    return Factors(
        as_kernel_array(np.asarray(short_vectors), dtype).reshape(size, *short_vectors.shape[-2:]),
        as_kernel_array(values, np.dtype(float)).reshape(size, values.shape[-1]),
        as_kernel_array(long_vectors, dtype).reshape(size, *long_vectors.shape[-2:]),
    )


def load_tracker_state(
    arrays: dict[str, Array], tracks: int, count: int, short_vectors: int, long_vectors: int
) -> TrackerState:
    """Return the state among a file's arrays, if it has these sizes and could have been saved."""
    state = TrackerState(*(dict(arrays)[name] for name in STORED_KEYS))
    shapes = (tracks, count, short_vectors), (tracks, count, long_vectors), (tracks,)
    double_dtype = get_double_dtype(state.short_vectors.dtype)
    if [(x.shape, x.dtype) for x in state] != list(
        zip(shapes, (double_dtype, double_dtype, bool), strict=True)
    ):
        raise ValueError("its vectors are of the wrong shape or type")
    for side in state[:2]:
        with np.errstate(all="ignore"):
            if side.size and not (abs(np.linalg.norm(side, axis=-1) - 1) < 1e-3).all():
                raise ValueError("its vectors are not unit vectors")
    return state.astype(double_dtype)


def reorder_diagnostics(diagnostics: Diagnostics, order: Array) -> Diagnostics:
    flags, margin = (
        np.take_along_axis(x, order, axis=-1) for x in (diagnostics.flags, diagnostics.margin)
    )
    return Diagnostics(flags, margin, diagnostics.tau)


def _select_diagnostics(result: SVD, index: Any) -> Diagnostics:
    return result.diagnostics[index]


def _transpose_matrices(a: Any) -> Any:
    return a.swapaxes(-1, -2)


def _get_vector_rows(factors: Any, wide: bool) -> tuple[Any, Any]:
    """Return the short and long vectors as rows. A Dask array stays lazy."""
    U, _, Vh = factors
    U, Vh = (x if is_dask(x) else as_matrices(x, "reference") for x in (U, Vh))
    return (_transpose_matrices(U), Vh) if wide else (Vh, _transpose_matrices(U))


def _check_reference_shape(reference: Any, shape: tuple[int, ...]) -> None:
    U, _, Vh = unpack_factors(reference, "reference")
    Vh, Ut = _get_vector_rows((U, None, Vh), False)
    check_reference_shapes([Ut.shape[:-2] + Ut.shape[:-3:-1], Vh.shape], shape)


def check_reference_shapes(factor_shapes: list[Any], shape: tuple[int, ...]) -> None:
    """Raise unless a reference's ``U`` and ``Vh`` of these shapes suit matrices of ``shape``."""
    own_shape = factor_shapes[0][-2], factor_shapes[1][-1]
    if own_shape != shape[-2:]:
        raise ValueError(
            f"reference holds the factors of a {own_shape[0]} x {own_shape[1]} matrix, "
            f"not of a {shape[-2]} x {shape[-1]} one"
        )
    for side_shape in factor_shapes:
        pairs = zip(side_shape[-3::-1], shape[-3::-1], strict=False)
        if len(side_shape) > len(shape) or any(theirs not in (1, ours) for theirs, ours in pairs):
            raise ValueError(
                f"reference is a batch of shape {tuple(side_shape[:-2])}, "
                f"which does not broadcast to {shape[:-2]}"
            )


def _validate_reference_rows(side: Any, name: str) -> Array:
    rows = np.asarray(side)
    check_finite(rows.mT if name == "U" else rows, f"{name} of reference")
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(rows, axis=-1)
    # Some solvers leave null vectors at zero.
    if (wrong := (abs(lengths - 1) > 0.05) & (lengths > 0)).any():
        raise ValueError(
            f"{name} of reference must hold unit vectors, "
            f"but one has length {lengths[wrong][0]:.3g}"
        )
    return rows


def _fit_reference_rows(
    rows: Array, batch_shape: tuple[int, ...], count: int, dtype: DType
) -> Array:
    """Return the first ``count`` rows for each matrix of the batch, padded with zeros."""
    fitted = np.zeros((*batch_shape, count, rows.shape[-1]), dtype)
    fitted[..., : rows.shape[-2], :] = rows[..., :count, :]
    return fitted.reshape(math.prod(batch_shape), count, rows.shape[-1])
