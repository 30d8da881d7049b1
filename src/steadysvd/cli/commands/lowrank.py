"""``steadysvd lowrank``."""

from pathlib import Path
from typing import Any

import numpy as np

import steadysvd as ss
from steadysvd import formats
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    OptionalInteger,
    OptionalReal,
    Reading,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot
from steadysvd.plot import canvas

_MIN_PLOTTED_VALUES = 200


def lowrank(
    file: Path,
    /,
    *,
    k: OptionalInteger = None,
    energy: OptionalReal = None,
    error: OptionalReal = None,
    denoise: Flag = False,
    noise: OptionalReal = None,
    shrink: OptionalReal = None,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Approximate a matrix by one of lower rank, or remove its noise.

    Parameters
    ----------
    file
        A matrix or a batch, in any file that the svd command reads.
    k
        The rank.
    energy
        The smallest rank that keeps this fraction of the sum of squares, such as 0.95.
    error
        The smallest rank whose error is at most this fraction of the Frobenius norm, such as 0.01.
    denoise
        Keep the components whose singular values exceed the threshold for white noise.
    noise
        The noise's standard deviation, if it is known. Implies --denoise.
    shrink
        Subtract this threshold from each singular value.
    """
    denoise = denoise or noise is not None
    if denoise + sum(option is not None for option in (k, energy, error, shrink)) != 1:
        raise ValueError("give exactly one of --k, --energy, --error, --denoise and --shrink")
    outputs.check_paths([file])
    matrix = formats.read_matrix(file, reading)
    a = matrix.values
    formats.check_output_shape(outputs.path, a.shape)
    from steadysvd._linalg import low_rank

    with prefix_errors(file):
        result = low_rank.compute_approximation(
            a, k, energy, error, threshold=shrink, is_denoised=denoise, noise=noise
        )
        ranks, errors = result.ranks, result.compute_errors(matrix.to_dense())

    labelled = formats.Matrix(result.matrix, matrix.rows, matrix.columns)
    written_paths = outputs.write_arrays({"A": labelled})
    if outputs.plot:
        _save_plot(outputs.plot, a, ranks)
    if outputs.json:
        labels = {"rows": matrix.rows, "columns": matrix.columns, "notes": matrix.notes}
        output.print_json({"rank": ranks, "error": errors, "matrix": result.matrix, **labels})
        return
    output.print_lines(f"{file}: {matrix.summary()}")
    if a.ndim == 2:
        output.print_lines(
            f"rank {ranks}; it differs from the matrix by {errors:.4g} of its Frobenius norm"
        )
        output.print_lines("", output.format_table(result.matrix, matrix.rows, matrix.columns))
    else:
        grid = np.column_stack([ranks.ravel(), errors.ravel()])
        output.print_lines(
            "", output.format_table(grid, None, ["rank", "relative error"], corner="matrix")
        )
    output.print_written_paths([*written_paths, outputs.plot])


def _save_plot(path: Path, a: Any, ranks: Any) -> None:
    """Plot the leading singular values, and shade the retained ones."""
    max_rank = int(np.max(ranks, initial=0))
    values = ss.svdvals(a, k=min(*a.shape[-2:], max(2 * max_rank, _MIN_PLOTTED_VALUES)))
    with canvas.open_figure(path) as figure:
        ax = ss.plot.spectrum(values, ax=figure.add_subplot())
        ax.axvspan(0.5, max_rank + 0.5, color=canvas.DATA_COLOR, alpha=0.2, lw=0, label="retained")
        ax.legend(frameon=False)
