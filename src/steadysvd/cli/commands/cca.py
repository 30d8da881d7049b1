"""``steadysvd cca``."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd import formats
from steadysvd._core.options import validate_integer
from steadysvd.cli import output
from steadysvd.cli.options import DEFAULT_READ_OPTIONS, OptionalInteger, Reading, Real
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot
from steadysvd.cli.selection import ColumnList, DropMissing, Selection, get_row_labels
from steadysvd.estimators.tables import Table

if TYPE_CHECKING:
    from steadysvd.estimators.canonical import CanonicalPairs

_OUTPUT_NAMES = ("pairs", "weights", "loadings", "scores")
_MAX_PRINTED_ROWS = 20


def cca(
    file: Path,
    /,
    *,
    x: ColumnList = None,
    y: ColumnList = None,
    k: OptionalInteger = None,
    ridge: Real = 0.0,
    drop_missing: DropMissing = False,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Canonical correlations between two sets of a table's columns.

    Parameters
    ----------
    file
        A table with a row for each observation and a column for each variable.
    x
        The first set of columns, as a,b,c or first:last. By default, all that are not in --y.
    y
        The second set. By default, all that are not in --x.
    k
        Keep this many pairs.
    ridge
        Add this to the diagonal of each set's correlation matrix, as many columns need.
    """
    from steadysvd.estimators.canonical import compute_canonical_pairs

    if not x and not y:
        raise ValueError("name the two sets of columns, as in --x a,b --y c,d")
    if k is not None:
        validate_integer(k, "--k")
    outputs.check_paths([file], _OUTPUT_NAMES)
    source = Selection(file, reading)
    first, second = _split_columns(source, x, y, drop_missing)
    pairs = compute_canonical_pairs(first, second, k, ridge)
    written = outputs.write_arrays(_label_arrays(first, second, pairs)) if outputs.path else []
    if outputs.plot:
        _plot_pairs(outputs.plot, first, second, pairs)
    if outputs.json:
        output.print_json(_create_json_fields(first, second, pairs) | {"notes": source.notes})
        return
    shape = f"{len(first.rows):,} rows, {len(first.columns):,} + {len(second.columns):,} variables"
    output.print_lines(f"{file}: {'; '.join([shape, *source.notes])}", "")
    _print_pairs(first, second, pairs)
    output.print_written_paths([*written, outputs.plot])


def _split_columns(
    source: Selection, x: list[str] | None, y: list[str] | None, drop_missing: bool
) -> tuple[Table, Table]:
    left, right = (
        source.select_columns(x, "--x") if x else [],
        source.select_columns(y, "--y") if y else [],
    )
    left, right = (
        left or source.get_remaining_columns(right),
        right or source.get_remaining_columns(left),
    )
    if not left or not right:
        raise ValueError(f"no column of {source.file} is left for {'--y' if left else '--x'}")
    if shared := sorted(set(left).intersection(right)):
        raise ValueError(f"column {source.names[shared[0]]!r} is in both --x and --y")
    both = source.build_table(left + right, drop_missing)
    first, second = (
        Table(
            both.values[:, column_slice],
            both.rows,
            both.columns[column_slice],
            f"{option} of {source.file}",
        )
        for option, column_slice in (("--x", slice(len(left))), ("--y", slice(len(left), None)))
    )
    return first, second


def _print_pairs(first: Table, second: Table, pairs: "CanonicalPairs") -> None:
    names, overview = pairs.names, pairs.compute_overview()
    headings = [heading.replace("_", " ") for heading in overview]
    output.print_lines(
        output.format_table(list(zip(*overview.values(), strict=True)), names, headings)
    )
    if pairs.ridge:
        output.print_lines(
            f"The ridge of {pairs.ridge:g} shrinks the correlations; no test applies."
        )
    else:
        output.print_lines("Each test is that this correlation and all later ones are zero.")
    for name, table, side in ("x", first, pairs.x), ("y", second, pairs.y):
        if side.rank < len(table.columns):
            output.print_lines(
                f"The {len(table.columns):,} columns of --{name} have rank {side.rank:,}."
            )
    for field, number_format in ("weights", ".5g"), ("loadings", ".4f"):
        for name, table, side in ("x", first, pairs.x), ("y", second, pairs.y):
            text = output.format_table(
                getattr(side, field),
                table.columns,
                names,
                corner=f"{name} {field}",
                number_format=number_format,
                max_rows=_MAX_PRINTED_ROWS,
                max_columns=6,
            )
            output.print_lines("", text)


def _create_json_fields(first: Table, second: Table, pairs: "CanonicalPairs") -> dict[str, Any]:
    fields = {
        "correlations": pairs.correlations,
        "sample_correlations": pairs.sample_correlations,
        "significance": None if pairs.ridge else pairs.compute_wilks_tests(),
        "rows": get_row_labels(first),
    }
    for name, table, side in ("x", first, pairs.x), ("y", second, pairs.y):
        fields |= {
            f"{name}_columns": table.columns,
            f"{name}_mean": side.columns.mean,
            f"{name}_weights": side.weights,
            f"{name}_loadings": side.loadings,
            f"{name}_scores": side.compute_scores(table),
        }
    return fields


def _label_arrays(first: Table, second: Table, pairs: "CanonicalPairs") -> dict[str, Any]:
    names, overview, variables = (
        pairs.names,
        pairs.compute_overview(),
        first.columns + second.columns,
    )
    scores = np.hstack([pairs.x.compute_scores(first), pairs.y.compute_scores(second)])
    matrices = (
        formats.Matrix(np.column_stack(list(overview.values())), names, list(overview)),
        formats.Matrix(pairs.weights, variables, names),
        formats.Matrix(pairs.loadings, variables, names),
        formats.Matrix(
            scores, get_row_labels(first), [f"{s}_{name}" for s in "xy" for name in names]
        ),
    )
    return dict(zip(_OUTPUT_NAMES, matrices, strict=True))


def _plot_pairs(path: Path, first: Table, second: Table, pairs: "CanonicalPairs") -> None:
    from steadysvd.plot import canvas, spectrum
    from steadysvd.plot.loadings import DEFAULT_COMPONENT_COUNT, draw_loadings

    loadings = pairs.loadings.T[:DEFAULT_COMPONENT_COUNT]
    variables, boundary = first.columns + second.columns, len(first.columns)
    with canvas.open_figure(path, (12, 4.5)) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(1, 2))
        spectrum(SimpleNamespace(correlations_=pairs.correlations), log=False, ax=left)
        draw_loadings(right, loadings, variables, pairs.names[:DEFAULT_COMPONENT_COUNT], boundary)
