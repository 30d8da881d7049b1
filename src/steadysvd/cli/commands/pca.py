"""``steadysvd pca``."""

from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from steadysvd import formats
from steadysvd._core.options import validate_fraction, validate_integer
from steadysvd._utils.arrays import Array
from steadysvd._utils.messages import format_count, format_label
from steadysvd.cli import output
from steadysvd.cli.options import DEFAULT_READ_OPTIONS, Flag, OptionalInteger, OptionalReal, Reading
from steadysvd.cli.output_options import DEFAULT_OUTPUTS, OutputsWithPlot
from steadysvd.cli.selection import ColumnList, DropMissing, Selection, get_row_labels
from steadysvd.estimators.tables import Table

if TYPE_CHECKING:
    from steadysvd.estimators.imputation import ImputationReport
    from steadysvd.estimators.principal import Components
    from steadysvd.estimators.stability import StabilityFlags

_OUTPUT_NAMES = ("scores", "loadings", "variance")
_MAX_PRINTED_ROWS, _MAX_LISTED_COLUMNS = 40, 8


def pca(
    file: Path,
    /,
    *,
    k: OptionalInteger = None,
    energy: OptionalReal = None,
    columns: ColumnList = None,
    exclude: ColumnList = None,
    weights: str | None = None,
    scale: Flag = False,
    whiten: Flag = False,
    rotation: Literal["varimax"] | None = None,
    positive: ColumnList = None,
    missing: Literal["raise", "impute"] = "raise",
    drop_missing: DropMissing = False,
    window: OptionalInteger = None,
    expanding: Flag = False,
    outputs: OutputsWithPlot = DEFAULT_OUTPUTS,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> None:
    """Principal components of a table, or of a window that rolls down it.

    Parameters
    ----------
    file
        A table with a row for each observation and a column for each variable.
    k
        Keep this many components.
    energy
        Keep the fewest components that hold this fraction of the variance, such as 0.9.
    columns
        The columns to use, as a,b,c or first:last. By default, all that hold numbers.
    exclude
        Columns to leave out.
    weights
        The column that says how many times each row counts.
    scale
        Give each column unit variance first. Use it when the columns' units differ.
    whiten
        Give the scores unit variance.
    rotation
        Rotate the retained components so that each loads on few columns.
    positive
        The column that is to load positively, or one for each leading component.
    missing
        With impute, fill missing cells from a low-rank model and leave out empty columns.
    window
        Analyse every run of this many rows, with signs that carry over from one to the next.
    expanding
        Let the window grow from the first row instead of sliding.
    """
    imputes = missing == "impute"
    _check_options(k, energy, window, expanding)
    _check_exclusive(("--missing impute", imputes), {"--drop-missing": drop_missing})
    _check_exclusive(
        ("--window", window is not None),
        {"--energy": energy, "--whiten": whiten, "--rotation": rotation}
        | {"--weights": weights, "--missing impute": imputes},
    )
    outputs.check_paths([file], _OUTPUT_NAMES if window is None else ())
    source = Selection(file, reading)
    indices, weight_indices = _select_columns(source, columns, exclude, weights)
    hint = "" if window else ", or pass --missing impute"
    table = source.build_table(indices + weight_indices, drop_missing, None if imputes else hint)
    table, row_weights = _split_weights(table) if weights else (table, None)
    positive_indices = _find_positive_columns(source, indices, positive)
    if window is not None:
        from steadysvd.cli.rolling_report import report_rolling_pca
        from steadysvd.estimators.rolling import rolling_pca

        table = _convert_labels_to_pandas(table)
        result = rolling_pca(
            table, window, k=k, scale=scale, expanding=expanding, positive=positive_indices
        )
        report_rolling_pca(result, file, source.notes, outputs)
        return

    from steadysvd.estimators.imputation import impute_table
    from steadysvd.estimators.principal import compute_components, validate_pca_options
    from steadysvd.estimators.stability import StabilityFlags

    options = validate_pca_options(table, k, scale, positive_indices, rotation)
    options, notes, fields = options._replace(energy=energy), source.notes, {}
    if imputes:
        labels = table.columns
        table, options, row_weights, _, report = impute_table(table, options, row_weights)
        notes, fields = [*notes, _describe_imputation(report, labels)], {"imputation": vars(report)}
    components, _ = compute_components(table, options, row_weights)
    flags = StabilityFlags.from_components(components)
    needs_scores = outputs.json or outputs.path or outputs.plot
    scores = components.compute_scores(table, whiten) if needs_scores else np.empty((0, 0))
    written = outputs.write_arrays(_label_arrays(table, components, scores)) if outputs.path else []
    if outputs.plot:
        _plot_components(outputs.plot, table, components, scores)
    if outputs.json:
        fields = _create_json_fields(table, components, flags, scores) | fields
        output.print_json(fields | {"notes": notes})
        return
    row_count, column_count = table.values.shape
    size = (
        f"{row_count:,} {'weighted ' * bool(weights)}rows, {format_count(column_count, 'variable')}"
    )
    output.print_lines(
        f"{file}: {'; '.join([f'{size}, centred' + ' and scaled' * scale, *notes])}", ""
    )
    _print_components(table, components, flags)
    output.print_written_paths([*written, outputs.plot])


def _check_options(
    k: int | None, energy: float | None, window: int | None, expanding: bool
) -> None:
    if k is not None:
        validate_integer(k, "--k")
    if energy is not None:
        validate_fraction(energy, "--energy", allow_one=True)
        if k is not None:
            raise ValueError("give --k or --energy, not both")
    if window is None and expanding:
        raise ValueError("--expanding needs --window, the number of rows to start from")


def _check_exclusive(option: tuple[str, bool], others: dict[str, Any]) -> None:
    name, is_given = option
    if is_given and (given := [other for other, value in others.items() if value]):
        raise ValueError(f"{' and '.join(given)} cannot be combined with {name}")


def _select_columns(
    source: Selection, columns: list[str] | None, exclude: list[str] | None, weights: str | None
) -> tuple[list[int], list[int]]:
    """Return the indices of the variables, and that of the weights if there are any."""
    weight_indices = source.find_columns([weights], "--weights") if weights else []
    if len(weight_indices) > 1:
        raise ValueError("--weights must name one column")
    selected = (
        source.select_columns(columns, "--columns") if columns else source.get_remaining_columns([])
    )
    excluded = {*weight_indices, *(source.find_columns(exclude, "--exclude") if exclude else ())}
    if not (indices := [j for j in selected if j not in excluded]):
        raise ValueError(
            f"{'--exclude' if exclude else '--weights'} leaves no column of {source.file}"
        )
    return indices, weight_indices


def _split_weights(table: Table) -> tuple[Table, Array]:
    """Return the table without its last column, and that column as row weights."""
    from steadysvd._core.validation import to_dense
    from steadysvd.estimators.principal import validate_row_weights

    weights = validate_row_weights(to_dense(table.values[:, -1:])[:, 0], table, "--weights")
    return table.select_columns(np.arange(table.values.shape[1] - 1)), weights


def _find_positive_columns(
    source: Selection, indices: list[int], positive: list[str] | None
) -> Any:
    """Return ``positive`` as the library takes it: one index among the variables, or a list."""
    if not positive:
        return None
    named_indices = source.find_columns(positive, "--positive")
    if unused := [j for j in named_indices if j not in indices]:
        raise ValueError(f"--positive: {source.names[unused[0]]!r} is not among the columns used")
    positions = [indices.index(j) for j in named_indices]
    return positions if len(positions) > 1 else positions[0]


def _convert_labels_to_pandas(table: Table) -> Table:
    import pandas as pd

    return table._replace(rows=pd.Index(table.rows), columns=pd.Index(table.columns))


def _describe_imputation(report: "ImputationReport", labels: list[str]) -> str:
    names = [format_label(labels[j]) for j in report.empty_columns[:_MAX_LISTED_COLUMNS]]
    names += ["..."] * (len(report.empty_columns) > len(names))
    return f"{report}: {', '.join(names)}" if names else str(report)


def _print_components(table: Table, components: "Components", flags: "StabilityFlags") -> None:
    importance = np.column_stack(list(components.compute_importance().values()))
    headings = "standard deviation", "share of variance", "cumulative"
    loadings = output.format_table(
        components.axes.T.round(4),
        table.columns,
        components.names,
        corner="loadings",
        number_format=".4f",
        max_rows=_MAX_PRINTED_ROWS,
    )
    importance_table = output.format_table(importance, components.names, headings)
    output.print_lines(importance_table, "", loadings, "", *flags.format_notes())


def _create_json_fields(
    table: Table, components: "Components", flags: "StabilityFlags", scores: Array
) -> dict[str, Any]:
    with np.errstate(over="ignore"):
        variances = np.square(components.deviations)
    return {
        "columns": table.columns,
        "components": components.axes,
        "standard_deviation": components.deviations,
        "explained_variance": variances,
        "explained_variance_ratio": components.variance_ratios,
        "mean": components.columns.mean,
        "scale": components.scale,
        "rounding_doubt": flags.rounding.tolist(),
        "sampling_doubt": flags.sampling.tolist(),
        "rows": get_row_labels(table),
        "scores": scores,
    }


def _label_arrays(table: Table, components: "Components", scores: Array) -> dict[str, Any]:
    names, importance = components.names, components.compute_importance()
    matrices = (
        formats.Matrix(scores, get_row_labels(table), names),
        formats.Matrix(components.axes.T, table.columns, names),
        formats.Matrix(np.column_stack(list(importance.values())), names, list(importance)),
    )
    return dict(zip(_OUTPUT_NAMES, matrices, strict=True))


def _plot_components(path: Path, table: Table, components: "Components", scores: Array) -> None:
    from steadysvd.plot import canvas, spectrum
    from steadysvd.plot.biplot import draw_biplot, format_axis_title
    from steadysvd.plot.loadings import DEFAULT_COMPONENT_COUNT, draw_loadings

    names, ratios = components.names, components.variance_ratios
    has_plane, leading = len(names) > 1, slice(DEFAULT_COMPONENT_COUNT)
    with canvas.open_figure(path, (13, 7) if has_plane else (7, 7)) as figure:
        panels = figure.subplot_mosaic("ab;cb" if has_plane else "a;c")
        spectrum(SimpleNamespace(explained_variance_ratio_=ratios), ax=panels["a"])
        draw_loadings(panels["c"], components.axes[leading], table.columns, names[leading])
        if has_plane:
            arrows = components.axes[:2].T * components.deviations[:2]
            titles = [format_axis_title(names[i], ratios[i]) for i in (0, 1)]
            draw_biplot(
                panels["b"], scores[:, :2], get_row_labels(table), arrows, table.columns, titles
            )
