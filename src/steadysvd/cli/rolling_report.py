"""What ``steadysvd pca --window`` prints, writes and draws."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from steadysvd import formats
from steadysvd._utils.messages import format_count
from steadysvd.cli import output
from steadysvd.cli.output_options import PlotOutputOptions

if TYPE_CHECKING:
    from steadysvd.estimators.rolling import RollingPCA

_ARCHIVE_SUFFIXES = (".npz", ".mat", ".json")
_COMPONENT_FIELDS = ("explained_variance", "explained_variance_ratio", "scores", "overlap")
_MAX_PLOTTED_COMPONENTS, _MAX_LISTED_TURNS = 3, 8


def report_rolling_pca(
    result: "RollingPCA", file: Path, notes: list[str], outputs: PlotOutputOptions
) -> None:
    """Report the rolling PCA of ``file``. The paths must have been checked."""
    column_count = result.components.shape[2]
    features = _format_labels(
        range(1, column_count + 1) if result.columns is None else result.columns
    )
    window_labels = _format_labels(result.index)
    written = _write_results(outputs.path, result, window_labels, features) if outputs.path else []
    if outputs.plot:
        _plot_tracks(outputs.plot, result)
    if outputs.json:
        output.print_json(
            {
                "window": result.window,
                **_collect_arrays(result, window_labels, features),
                "notes": notes,
            }
        )
        return
    size = f"{result.window:,} {'or more ' * result.expanding}rows"
    period = f"ending from {window_labels[0]} to {window_labels[-1]}"
    windows = f"{format_count(len(window_labels), 'window')} of {size}, {period}"
    output.print_lines(
        f"{file}: {'; '.join([windows, *notes])}",
        "",
        *_format_summary(result, window_labels, features),
    )
    output.print_written_paths([*written, outputs.plot])


def _format_labels(labels: Any) -> list[str]:
    return [str(label).removesuffix(" 00:00:00") for label in labels]


def _collect_arrays(
    result: "RollingPCA", window_labels: list[str], features: list[str]
) -> dict[str, Any]:
    names = "components", *_COMPONENT_FIELDS, "turned", "mean", "scale"
    labels = {"index": np.array(window_labels), "columns": np.array(features)}
    return labels | {name: getattr(result, name) for name in names}


def _write_results(
    path: Path, result: "RollingPCA", window_labels: list[str], features: list[str]
) -> list[Path]:
    """Write every array to an archive, and to other formats one table with a row per window."""
    if path.suffix.lower() in _ARCHIVE_SUFFIXES:
        return formats.write_arrays(path, _collect_arrays(result, window_labels, features))
    if path.suffix.lower() == ".npy":
        return formats.write_arrays(path, {"components": result.components})
    statistics = np.stack([getattr(result, name) for name in _COMPONENT_FIELDS], axis=2)
    values = np.concatenate([result.components, statistics], axis=2).reshape(len(window_labels), -1)
    columns = [
        f"{name} {what}" for name in result.names for what in (*features, *_COMPONENT_FIELDS)
    ]
    return formats.write_arrays(
        path, {"rolling_pca": formats.Matrix(values, window_labels, columns)}
    )


def _format_summary(
    result: "RollingPCA", window_labels: list[str], features: list[str]
) -> list[str]:
    ratios, turned = result.explained_variance_ratio, result.turned
    statistics = ratios.min(0), ratios.max(0), ratios[-1], result.overlap.min(0), turned.sum(0)
    rows = list(zip(*(column.tolist() for column in statistics), strict=True))
    columns = ["least share", "largest share", "last share", "least overlap", "turns"]
    lines = [
        output.format_table(rows, result.names, columns, number_format=".4f"),
        "\nLoadings in the last window",
        output.format_table(result.components[-1].T, features, result.names, number_format=".4f"),
    ]
    if not turned.any():
        return [*lines, "\nNo component turned by over 45 degrees in one step."]
    windows, components = turned.nonzero()
    pairs = zip(components.tolist(), result.overlap[turned].tolist(), strict=True)
    turns = output.format_table(
        [(result.names[component], overlap) for component, overlap in pairs],
        [window_labels[window] for window in windows],
        ["component", "overlap"],
        number_format=".4f",
        max_rows=_MAX_LISTED_TURNS,
    )
    return [*lines, "\nSteps at which a component turned by over 45 degrees", turns]


def _plot_tracks(path: Path, result: "RollingPCA") -> None:
    from steadysvd.plot import canvas, tracks

    count = min(len(result.names), _MAX_PLOTTED_COMPONENTS)
    with canvas.open_figure(path, (8.0, 1.2 + 2.6 * count)) as figure:
        for component, ax in enumerate(figure.subplots(count, squeeze=False)[:, 0]):
            tracks(result, component=component, ax=ax).label_outer()
