"""``steadysvd eig``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import steadysvd as ss
from steadysvd import formats
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    OptionalInteger,
    Reading,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot
from steadysvd.plot.canvas import open_figure


def eig(
    file: Path,
    /,
    *,
    b: Path | None = None,
    b_var: str | None = None,
    k: OptionalInteger = None,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Find the eigenvalues and eigenvectors of a square matrix, or of a batch of them.

    Parameters
    ----------
    file
        The matrix A, in any file that the svd command reads.
    b
        A file with a positive definite B, to solve A x = w B x. A must be Hermitian.
    b_var
        The variable or sheet that holds B: in the file given to --b, or otherwise in the file of A.
    k
        Keep the k largest eigenvalues. A must be Hermitian.
    """
    b = b or (file if b_var else None)
    outputs.check_paths([file, b], ("eigenvalues", "eigenvectors"))
    matrix = _read_square_matrix(file, reading)
    b_matrix = _read_square_matrix(b, replace(reading, var=b_var), matrix.rows) if b else None
    formats.check_output_shape(outputs.path, (*matrix.values.shape[:-1], 1))
    with prefix_errors(f"{file} (a) and {b} (b)" if b else file):
        result = _solve_eigenproblem(matrix.values, b_matrix.values if b_matrix else None, k)
    values, vectors = result
    hermitian = getattr(result, "hermitian", True)
    defective = getattr(result, "defective", np.zeros(values.shape[:-1], bool))

    labels = matrix.rows or matrix.columns
    arrays = {"eigenvalues": values, "eigenvectors": formats.Matrix(vectors, labels)}
    written_paths = outputs.write_arrays(arrays)
    if outputs.plot:
        with open_figure(outputs.plot) as figure:
            ss.plot.eigenvalues(values, ax=figure.add_subplot())
    if outputs.json:
        flags = {"hermitian": hermitian, "defective": defective}
        output.print_json({**result._asdict(), **flags, "rows": labels, "notes": matrix.notes})
        return
    output.print_lines(f"{file}: {matrix.summary()}; {'' if hermitian else 'not '}Hermitian")
    if b and b_matrix:
        output.print_lines(f"{b}: {b_matrix.summary()}")
    output.print_lines("", *_format_summary(values, vectors, labels))
    if defective.any():
        subject = f"{defective.sum():,} of the matrices are" if defective.ndim else "The matrix is"
        output.print_lines(
            "", f"{subject} defective to rounding: the eigenvectors are nearly dependent."
        )
    output.print_written_paths([*written_paths, outputs.plot])


def _read_square_matrix(
    file: Path, reading: formats.ReadOptions, order: Sequence[str] | None = None
) -> formats.Matrix:
    """Read a matrix, with both axes sorted by the labels in ``order``, or by its row labels."""
    matrix = formats.read_matrix(file, reading)
    values, rows, columns = matrix.values, matrix.rows, matrix.columns
    if values.ndim < 2 or values.shape[-1] != values.shape[-2]:
        raise ValueError(f"{file}: the matrix must be square, but it holds {matrix.summary()}")
    if not (rows and columns and sorted(set(rows)) == sorted(columns)):
        return matrix
    order = order if order and sorted(order) == sorted(rows) else rows
    if rows == columns == order:
        return matrix
    values = values[np.ix_(list(map(rows.index, order)), list(map(columns.index, order)))]
    return formats.Matrix(values, order, order, (*matrix.notes, "put in order by its labels"))


def _solve_eigenproblem(a: Any, b: Any, k: int | None) -> Any:
    if b is None and k is None:
        return ss.eig(a)
    try:
        return ss.eigh(a, b, k=k)
    except ValueError as error:
        # The library's message recommends eig, which is the command that is running.
        raise ValueError(str(error).replace("use eig for", "--b and --k do not apply to")) from None


def _format_summary(values: Any, vectors: Any, labels: Any) -> list[str]:
    if not values.size:
        return ["There are no eigenvalues."]
    max_columns = 4 if vectors.dtype.kind == "c" else 8
    if values.ndim > 1:
        return [
            output.format_table(
                values.reshape(-1, values.shape[-1]), corner="matrix", max_columns=max_columns
            )
        ]
    return [
        output.format_table(values[:, None], None, ["eigenvalue"], number_format=".9g"),
        "",
        output.format_table(
            vectors, labels, corner="vectors", number_format=".4f", max_columns=max_columns
        ),
    ]
