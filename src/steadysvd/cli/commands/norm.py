"""``steadysvd norm``."""

import math
from pathlib import Path

import numpy as np

import steadysvd as ss
from steadysvd import formats
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    OptionalReal,
    Reading,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, Outputs

_ORDER_NAMES = {0.0: "rank", 1.0: "nuclear", 2.0: "frobenius", math.inf: "spectral"}
_MAX_DENSE_ENTRIES = 1 << 23


def norm(
    file: Path,
    /,
    *,
    p: OptionalReal = None,
    normalize: Flag = False,
    outputs: Outputs = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Print a matrix's rank and its nuclear, Frobenius and spectral norms.

    Parameters
    ----------
    file
        A matrix or a batch, in any file that the svd command reads.
    p
        Only the Schatten norm of this order: 0 rank, 1 nuclear, 2 Frobenius, inf spectral, or
        any other positive number.
    normalize
        Make -o write the matrix divided by its spectral norm, instead of the norms.
    """
    if normalize and not outputs.path:
        raise ValueError("--normalize needs -o, to name the file for the normalised matrix")
    outputs.check_paths([file])
    matrix = formats.read_matrix(file, reading)
    a = matrix.values
    p = math.inf if normalize and p is None else p
    # The rank and the nuclear norm would convert a large sparse matrix to a dense array.
    is_large_sparse = matrix.is_sparse and math.prod(a.shape) > _MAX_DENSE_ENTRIES
    orders = [p] if p is not None else [2.0, math.inf] if is_large_sparse else list(_ORDER_NAMES)
    with prefix_errors(file):
        norms_by_name = {
            _ORDER_NAMES.get(order, f"p={order:g}"): ss.schatten_norm(a, order) for order in orders
        }
        normalised = ss.spectral_normalize(a) if normalize else None

    grid = np.column_stack([np.ravel(values) for values in norms_by_name.values()])
    result = {"norms": formats.Matrix(grid, None, list(norms_by_name))}
    if normalize:
        result = {"A": formats.Matrix(normalised, matrix.rows, matrix.columns)}
    written_paths = outputs.write_arrays(result)
    if outputs.json:
        fields = (
            norms_by_name
            if p is None
            else {"p": p if p < math.inf else "inf", "norm": norms_by_name.popitem()[1]}
        )
        output.print_json({**fields, "notes": matrix.notes})
        return
    output.print_lines(f"{file}: {matrix.summary()}", "")
    rows, corner = (None, "matrix") if a.ndim > 2 else ([""], "")
    number_format = ".7g" if a.dtype.char in "efF" else ".12g"
    output.print_lines(
        output.format_table(
            grid, rows, list(norms_by_name), corner=corner, number_format=number_format
        )
    )
    if is_large_sparse and p is None:
        output.print_lines(
            "The rank (--p 0) and the nuclear norm (--p 1) need a dense copy of the matrix."
        )
    output.print_written_paths(written_paths)
