"""``steadysvd track``."""

from pathlib import Path
from typing import Any

import numpy as np

from steadysvd import formats
from steadysvd._utils.messages import format_count, format_list
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    Integer,
    OptionalInteger,
    OptionalReal,
    Reading,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot

_METRIC_NAMES = ("overlap", "partner_overlap", "permutation")


def track(
    file: Path,
    /,
    *,
    axis: Integer = 0,
    k: OptionalInteger = None,
    match: Flag = False,
    noise: OptionalReal = None,
    component: Integer = 1,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Decompose a sequence of frames, keeping the factors continuous.

    Parameters
    ----------
    file
        The frames: (frames, m, n) in a NumPy file, or m x n x frames in a .mat file.
    axis
        The axis of frames, where there are several besides the matrices' two. The first is 0.
    k
        Keep this many components.
    match
        Follow each component through crossings of the singular values.
    noise
        The standard deviation of the noise in each entry.
    component
        The component that --plot draws. The first is 1.
    """
    from steadysvd import tracking

    outputs.check_paths([file], (*formats.FACTOR_NAMES, *_METRIC_NAMES))
    out, plot = outputs.path, outputs.plot
    matrix = formats.read_matrix(file, reading)
    shape = matrix.values.shape
    if len(shape) < 3 or 0 in shape:
        raise ValueError(
            f"{file}: track needs a batch of matrices, but it holds {matrix.summary()}"
        )
    if not 1 <= component <= (count := max(1, min(shape[-2:]) if k is None else k)):
        raise ValueError(f"--component is {component}, but must be from 1 to {count}")
    formats.check_output_shape(out, shape)
    with prefix_errors(file):
        result = tracking.track(matrix.values, axis=axis, k=k, match=match, noise=noise)

    metrics = {name: getattr(result, name) for name in _METRIC_NAMES}
    written = (
        formats.write_factors(out, result, extra=_convert_metrics(metrics, out)) if out else []
    )
    axis %= len(shape)
    if plot:
        _draw_tracks(plot, matrix.values, result, axis, component - 1)
    if outputs.json:
        output.print_json(result._asdict() | metrics | {"notes": matrix.notes})
        return
    output.print_lines(f"{file}: {matrix.summary()}", *_format_summary(result, axis))
    output.print_written_paths([*written, plot])


def _convert_metrics(metrics: dict[str, Any], out: Path) -> dict[str, Any]:
    """MATLAB gets a column for each frame, as a page, and counts from 1."""
    if out.suffix.lower() != ".mat":
        return metrics
    metrics = metrics | {"permutation": metrics["permutation"] + 1.0}
    return {name: values[..., None] for name, values in metrics.items()}


def _format_summary(result: Any, axis: int) -> list[str]:
    S, overlap, turned = (
        np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1, x.shape[-1])
        for x in (result.S, result.overlap, result.turned)
    )
    frames, tracks, _ = S.shape
    frame_axes = 0, 1
    statistics = (
        S.min(frame_axes),
        S.max(frame_axes),
        overlap.min(frame_axes),
        turned.sum(frame_axes),
    )
    rows = list(zip(*(figure.tolist() for figure in statistics), strict=True))
    columns = ["least value", "largest value", "least overlap", "turns"]
    track_text = f" in each of {tracks:,} tracks" if tracks > 1 else ""
    lines = [
        format_count(frames, "frame") + track_text,
        output.format_table(rows, None, columns, corner="component", number_format=".4g"),
    ]
    if frame_indices := np.flatnonzero(turned.any(axis=(1, 2))).tolist():
        where = f"at frame {format_list(frame_indices)} (from 0)"
        return [*lines, f"A component turned by over 45 degrees {where}."]
    return [*lines, "No component turned by over 45 degrees in one step."]


def _draw_tracks(path: Path, stack: Any, result: Any, axis: int, component: int) -> None:
    """The first track, as NumPy gives it and as it is tracked."""
    from steadysvd.plot import canvas, tracks

    first = tuple(slice(None) if i == axis else 0 for i in range(stack.ndim - 2))
    frames = stack[first].astype(result.U.dtype)
    with canvas.open_figure(path, (7.0, 6.0)) as figure:
        before, after = figure.subplots(2, sharex=True, sharey=True)
        tracks(np.linalg.svd(frames, full_matrices=False), component=component, ax=before)
        tracks(result.part(first), component=component, ax=after)
        before.set(title="NumPy, frame by frame", xlabel="")
        after.set(title="tracked")
