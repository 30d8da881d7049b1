"""The file that holds a rolling PCA: its results, its labels and the state to resume from."""

from typing import Any

import numpy as np

from steadysvd._core.options import validate_bool, validate_integer
from steadysvd._core.validation import get_result_dtype
from steadysvd._pipeline.aligned import load_tracker_state
from steadysvd._utils import storage
from steadysvd._utils.arrays import Array, DType, get_double_dtype
from steadysvd.estimators.rolling_solver import RollingState, WindowResults, get_result_specs
from steadysvd.estimators.stored_labels import decode_labels, encode_labels
from steadysvd.estimators.windows import WindowLayout, WindowStream

#: Version 2 allows complex arrays. It has the keys of version 1, which therefore loads unchanged.
_FORMAT, _VERSION = "rolling PCA", 2
_MAX_ROW_INDEX = 1 << 62


def save_rolling_pca(
    path: storage.PathLike, results: WindowResults, index: Any, columns: Any, state: RollingState
) -> None:
    stream, tracker, is_scaled, match = state
    stream_arrays = {"kept": stream.latest_rows, "factor": stream.factor, "pivot": stream.pivot}
    storage.save_archive(
        path,
        _FORMAT,
        _VERSION,
        results._asdict() | tracker.to_arrays() | stream_arrays,
        index=encode_labels(None if isinstance(index, np.ndarray) else index),
        columns=encode_labels(columns),
        seen=stream.row_count,
        scaled=is_scaled,
        match=match,
        window=stream.layout.window,
        step=stream.layout.step,
        expanding=stream.layout.expanding,
        width=stream.layout.column_count,
    )


def load_rolling_pca(path: storage.PathLike) -> tuple[WindowResults, Any, Any, RollingState]:
    arrays, fields = map(dict, storage.load_archive(path, _FORMAT, _VERSION))
    with storage.wrap_read_errors(path, f"a steadysvd {_FORMAT} file"):
        window = validate_integer(fields["window"], "window", 2)
        step, column_count = (validate_integer(fields[name], name) for name in ("step", "width"))
        expanding, is_scaled, match = (
            validate_bool(fields[name], name) for name in ("expanding", "scaled", "match")
        )
        layout = WindowLayout(window, step, expanding, column_count)
        row_count = validate_integer(fields["seen"], "seen", window)
        window_count, count = layout.count_windows(row_count), arrays["components"].shape[1]
        is_in_range = layout.get_stop(window_count) < _MAX_ROW_INDEX
        if not (1 <= count <= min(window, column_count) and is_in_range):
            raise ValueError("its sizes are inconsistent")

        dtype = get_result_dtype(arrays["components"].dtype)
        specs = get_result_specs(window_count, count, column_count, dtype)
        results = WindowResults._make(
            _validate_array(arrays, name, *spec)
            for name, spec in zip(WindowResults._fields, specs, strict=True)
        )
        order = column_count + 1 if expanding and not layout.is_wide(window_count - 1) else 0
        shapes = {
            "kept": (row_count - layout.find_first_needed_row(row_count), column_count),
            "factor": (order, order),
            "pivot": (column_count if order else 0,),
        }
        dtype = get_double_dtype(dtype)
        stream_arrays = (_validate_array(arrays, *item, dtype) for item in shapes.items())
        stream = WindowStream(layout, row_count, *stream_arrays)
        tracker = load_tracker_state(arrays, 1, count, column_count, 0)
        if tracker.short_vectors.dtype != dtype:
            raise ValueError(f"its vectors are not {dtype}")
        index = decode_labels(fields["index"], window_count)
        columns = decode_labels(fields["columns"], column_count)
    index = layout.get_stop(np.arange(window_count)) - 1 if index is None else index
    return results, index, columns, RollingState(stream, tracker, is_scaled, match)


def _validate_array(
    arrays: dict[str, Array], name: str, shape: tuple[int, ...], dtype: DType
) -> Array:
    array = arrays[name]
    if (array.shape, array.dtype) != (shape, dtype) or not np.isfinite(array).all():
        raise ValueError(f"{name} is not a finite {dtype} array of shape {shape}")
    return np.array(array, order="C")
