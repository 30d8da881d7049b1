"""``Tracker``: continuity for frames that arrive one at a time."""

import math
from functools import partial
from typing import Any, Self

import numpy as np

from steadysvd._convention.alignment import AlignmentRule, TrackerState
from steadysvd._core.options import Options, validate_integer, validate_options
from steadysvd._core.results import Diagnostics, reshape_diagnostics
from steadysvd._core.validation import as_finite_array, as_matrix_input, get_result_dtype
from steadysvd._pipeline.aligned import (
    AlignedSVD,
    load_tracker_state,
    reorder_diagnostics,
    uses_iteration,
    validate_alignment_rule,
)
from steadysvd._utils import storage
from steadysvd._utils.arrays import COMPLEX64, COMPLEX128, Array
from steadysvd.tracking.frames import (
    allocate_outputs,
    build_result,
    create_empty_state,
    process_frames,
)

_FORMAT, _VERSION = "tracker", 1


class Tracker:
    """What :func:`track` gives, one frame at a time.

    Parameters
    ----------
    k : int, optional
        Keep this many components.
    match : bool
        Follow each component through crossings of the values.
    noise : float, optional
        The standard deviation of the noise in each entry, as for :func:`track`.

    Attributes
    ----------
    frames : int
        The number of updates so far.

    Raises
    ------
    ValueError
        If ``k`` is not positive, or ``noise`` is negative.

    Examples
    --------
    >>> tracker = Tracker(k=1)
    >>> [tracker.update([[3.0, t], [0.0, 1.0]]).overlap.round(2).item() for t in (0, 1, 2)]
    [1.0, 0.94, 0.96]
    """

    def __init__(
        self, k: int | None = None, match: bool = False, noise: float | None = None
    ) -> None:
        validate_alignment_rule((1, 1), match, noise)
        self._k = None if k is None else validate_integer(k, "k")
        self._match, self._noise = bool(match), None if noise is None else float(noise)
        self.frames = 0
        self._shape: tuple[int, ...] = ()
        self._state: tuple[Options, AlignmentRule, TrackerState] | None = None

    @property
    def k(self) -> int | None:
        """The number of components, or None for all."""
        return self._k

    @property
    def match(self) -> bool:
        """Whether components are followed through crossings."""
        return self._match

    @property
    def noise(self) -> float | None:
        """The standard deviation of the noise in each entry, or None."""
        return self._noise

    def update(self, a: Any) -> AlignedSVD:
        """Decompose the next frame, and align it to the last.

        Parameters
        ----------
        a : array_like or sparse matrix
            One matrix, or a batch with one frame for each of several independent tracks.

        Returns
        -------
        AlignedSVD
            Unpacks as ``U, S, Vh``.

        Raises
        ------
        ValueError
            If ``a`` is not finite, or its shape differs from that of earlier frames. The tracker
            is then unchanged.

        Examples
        --------
        >>> Tracker().update([[3.0, 0.0], [0.0, 1.0]]).S
        array([3., 1.])
        """
        a = as_matrix_input(a)
        shape, dtype = tuple(a.shape), get_result_dtype(np.dtype(a.dtype))
        if self._state is None:
            options, rule = self._validate_options(shape)
            state = create_empty_state(shape, options, dtype)
        elif shape == self._shape:
            options, rule, state = self._state
        else:
            raise ValueError(f"a has shape {shape}, but earlier frames had shape {self._shape}")
        # One complex frame makes the track complex.
        if state.short_vectors.dtype.kind != dtype.kind:
            dtype = np.result_type(dtype, COMPLEX64)
            state = state.astype(COMPLEX128)
        if not uses_iteration(a, options, rule):
            a = as_finite_array(a)

        out, metrics = allocate_outputs(1, state, dtype)
        diagnostics, info = process_frames(a, state, options, rule, out, metrics)
        self._shape, self._state = shape, (options, rule, state)
        self.frames += 1
        out = out.unflatten_batch(shape[:-2])
        metrics = metrics.reshape(out.values.shape)
        get_diagnostics = partial(_reorder_frame_diagnostics, diagnostics, metrics.permutation)
        return build_result(out, metrics, shape, get_diagnostics, info)

    def save(self, path: storage.PathLike) -> None:
        """Write the options and the latest vectors to a file, from which to resume.

        Parameters
        ----------
        path : path-like
            The file, which is replaced atomically.

        Raises
        ------
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Tracker(k=1).save(path := pathlib.Path(directory, "tracker.npz"))
        ...     Tracker.load(path)
        Tracker(k=1, match=False, noise=None)
        """
        arrays = {} if self._state is None else self._state[2].to_arrays()
        fields: dict[str, Any] = {"k": self.k, "match": self.match, "noise": self.noise}
        storage.save_archive(
            path, _FORMAT, _VERSION, arrays, shape=self._shape, frames=self.frames, **fields
        )

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Read a tracker, which continues as if it had never stopped.

        Parameters
        ----------
        path : path-like
            A file that :meth:`save` wrote.

        Returns
        -------
        Tracker
            The tracker, with its options and its latest vectors.

        Raises
        ------
        ValueError
            If the file is damaged, or is of another format or a newer version.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     Tracker(k=1).save(path := pathlib.Path(directory, "tracker.npz"))
        ...     Tracker.load(path)
        Tracker(k=1, match=False, noise=None)
        """
        arrays, fields = storage.load_archive(path, _FORMAT, _VERSION)
        with storage.wrap_read_errors(path, f"a steadysvd {_FORMAT} file"):
            fields = dict(fields)
            self = cls(fields["k"], fields["match"], fields["noise"])
            self.frames = validate_integer(fields["frames"], "frames", minimum=0)
            if self.frames:
                shape = tuple(
                    validate_integer(size, "shape", minimum=0) for size in fields["shape"]
                )
                options, rule = self._validate_options(shape)
                short, long = sorted(shape[-2:])
                sizes = math.prod(shape[:-2]), options.k or short, short, long
                self._shape, self._state = (
                    shape,
                    (options, rule, load_tracker_state(arrays, *sizes)),
                )
        return self

    def _validate_options(self, shape: tuple[int, ...]) -> tuple[Options, AlignmentRule]:
        return validate_options(shape, self.k), validate_alignment_rule(
            shape, self.match, self.noise
        )

    def __repr__(self) -> str:
        return f"Tracker(k={self.k}, match={self.match}, noise={self.noise})"


def _reorder_frame_diagnostics(flat: Diagnostics, permutation: Array) -> Diagnostics:
    shape = *permutation.shape[:-1], flat.flags.shape[-1]
    return reorder_diagnostics(reshape_diagnostics(flat, shape), permutation)
