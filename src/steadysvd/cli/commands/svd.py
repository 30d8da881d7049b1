"""``steadysvd svd``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import steadysvd as ss
from steadysvd import formats
from steadysvd._core.results import KINDS, SVD
from steadysvd._utils.arrays import Array, adjoint
from steadysvd._utils.messages import format_list
from steadysvd.cli import cluster, output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    OptionalInteger,
    OptionalReal,
    Reading,
)
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot
from steadysvd.plot.canvas import escape_label, open_figure

_MAX_DISPLAYED_ROWS = 12


def svd(
    file: Path,
    /,
    *,
    k: OptionalInteger = None,
    energy: OptionalReal = None,
    full_matrices: Flag = False,
    tol: OptionalReal = None,
    scheduler: str | None = None,
    explain: Flag = False,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Decompose a matrix, or a batch of them, as U diag(S) Vh.

    Parameters
    ----------
    file
        A table of text, or a .npy, .npz, .mat, .mtx, .xlsx, .parquet or .json file.
    k
        Keep this many components.
    energy
        Keep the fewest components that hold this fraction of the sum of squares, such as 0.95.
    full_matrices
        Complete U and Vh to square matrices.
    tol
        Let an iterative solver stop at this relative residual.
    scheduler
        Use the Dask cluster at this address. Its workers read a large .npy file by its path.
    explain
        Also show which engines were planned, why, and how many matrices each one solved.
    """
    outputs.check_paths([file], formats.FACTOR_NAMES)
    matrix = formats.read_matrix(file, reading)
    formats.check_output_shape(outputs.path, (*matrix.values.shape[:-1], 1))
    source = cluster.open_on_cluster(matrix, scheduler) if scheduler else nullcontext(matrix.values)
    with source as a, formats.FactorWriter(outputs.path, matrix.rows, matrix.columns) as writer:
        with prefix_errors(file):
            result = _compute_svd(
                a, writer, k=k, energy=energy, full_matrices=full_matrices, tol=tol
            )
        written_paths = writer.write(result)
        if outputs.plot:
            _save_plot(outputs.plot, matrix, result)
        explanation = str(result.info).splitlines() if explain else []
        if outputs.json:
            fields = _build_json_fields(matrix, result)
            output.print_json(fields | {"plan": explanation} if explain else fields)
        else:
            output.print_lines(f"{file}: {matrix.summary()}", *explanation)
            output.print_lines(
                *(_format_summary(matrix, result) if a.ndim == 2 else _format_batch_summary(result))
            )
            output.print_written_paths([*written_paths, outputs.plot])


def _compute_svd(a: Any, writer: formats.FactorWriter, **options: Any) -> SVD:
    """Compute the SVD, with U on disk if ``a`` is memory-mapped or a Dask array."""
    from steadysvd._core import validation
    from steadysvd._core.options import validate_options

    is_out_of_core = isinstance(a, np.memmap) or validation.is_dask(a)
    if not is_out_of_core or a.ndim != 2 or options["full_matrices"]:
        return ss.svd(a, **options)
    validated_options = validate_options(
        a.shape, **options, tau=None, engine="auto", workers=None, nonfinite="raise"
    )
    k = (
        validated_options.count_components(ss.svdvals(a))
        if validated_options.energy
        else validated_options.k
    )
    u = writer.map_u((len(a), k or min(a.shape)), validation.get_result_dtype(a.dtype))
    return ss.svd(a, k=k, tol=validated_options.tol, out=u)


def _build_json_fields(matrix: formats.Matrix, result: SVD) -> dict[str, Any]:
    diagnostics = result.diagnostics
    return {
        **result._asdict(),
        "kind": diagnostics.kind,
        "margin": diagnostics.margin,
        "fragile": diagnostics.fragile,
        "engine": result.engine,
        "rows": matrix.rows,
        "columns": matrix.columns,
        "notes": matrix.notes,
    }


def _format_summary(matrix: formats.Matrix, result: SVD) -> list[str]:
    (u, s, vh), diagnostics = result, result.diagnostics
    if not s.size:
        return ["The matrix is empty."]
    components = [
        [value, kind, f"{margin:.1e}", "fragile" if fragile else ""]
        for value, kind, margin, fragile in zip(
            s, diagnostics.kind, diagnostics.margin, diagnostics.fragile, strict=True
        )
    ]
    blocks = [
        "",
        output.format_table(components, None, ["S", "kind", "margin", ""], number_format=".9g"),
    ]
    if len(s) > _MAX_DISPLAYED_ROWS:
        blocks.append(_format_kind_counts(result))
    if fragile := (np.flatnonzero(diagnostics.fragile) + 1).tolist():
        blocks.append(f"Rounding alone may change the vectors of component {format_list(fragile)}.")
    return [
        *blocks,
        "",
        _format_vectors("V", adjoint(vh), matrix.columns),
        "",
        _format_vectors("U", u, matrix.rows),
    ]


def _format_vectors(name: str, vectors: Array, labels: Any) -> str:
    max_columns = 4 if vectors.dtype.kind == "c" else 8
    return output.format_table(
        vectors, labels, corner=name, number_format=".4f", max_columns=max_columns
    )


def _format_batch_summary(result: SVD) -> list[str]:
    if not result.S.size:
        return ["The batch is empty."]
    s = result.S.reshape(-1, result.S.shape[-1])
    quantiles = np.quantile(s, [0, 0.5, 1], axis=0).T
    table = output.format_table(quantiles, None, ["minimum", "median", "maximum"], corner="S")
    return [f"{len(s):,} matrices", "", table, "", _format_kind_counts(result)]


def _format_kind_counts(result: SVD) -> str:
    diagnostics = result.diagnostics
    counts = zip(KINDS, np.bincount(diagnostics.codes.ravel()), strict=False)
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts if count)
    return f"components: {kinds}; {diagnostics.fragile.sum():,} fragile"


def _save_plot(path: Path, matrix: formats.Matrix, result: SVD) -> None:
    """Plot the spectrum, and the directions if the data are two-dimensional."""
    a = matrix.values
    is_planar = (
        a.ndim == 2 and min(a.shape) == 2 and a.dtype.kind != "c" and not isinstance(a, np.memmap)
    )
    with open_figure(path, (11.0 if is_planar else 7.0, 4.5)) as figure:
        ss.plot.spectrum(result, ax=figure.add_subplot(1, 1 + is_planar, 1))
        if is_planar:
            ax = ss.plot.directions(matrix.to_dense(), ax=figure.add_subplot(1, 2, 2))
            if names := matrix.columns if a.shape[1] == 2 else matrix.rows:
                ax.set(xlabel=escape_label(names[0]), ylabel=escape_label(names[1]))
