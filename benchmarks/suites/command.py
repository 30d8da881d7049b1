"""The command's start-up time and memory, and its text readers and writer beside their peers."""

import contextlib
import io
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import mmread, mmwrite

from benchmarks.harness import (
    LazyCase,
    Metric,
    format_duration,
    measure_best_time,
    measure_peak_megabytes,
)
from steadysvd import formats
from steadysvd.cli.app import run
from steadysvd.formats.cells import is_number

DRINKS = Path(__file__).parents[2] / "examples" / "drinks.csv"
#: The row count, column count, decimal places and presence of row labels.
TABLES = {
    "1,000 x 10": (1000, 10),
    "50,000 x 20, 17 digits": (50_000, 20),
    "200,000 x 12, 2 decimals": (200_000, 12, 2),
    "100,000 x 8 with row labels": (100_000, 8, 4, True),
    "300 x 2,000": (300, 2000),
    "500,000 x 20, 17 digits (190 MB)": (500_000, 20),
}


def create_frame(row_count, column_count, decimal_places=None, has_labels=False):
    values = np.random.default_rng(0).normal(size=(row_count, column_count)) * 100
    values = values if decimal_places is None else values.round(decimal_places)
    frame = pd.DataFrame(values).add_prefix("x")
    return frame.add_prefix("row ", axis=0) if has_labels else frame


def read_matrix(path):
    is_number.cache_clear()  # as in a new process
    return formats.read_matrix(path, allow_missing=True)


def create_readers(path, frame_arguments):
    frame = create_frame(*frame_arguments)
    formats.write_frame(path, frame)
    index_column = None if isinstance(frame.index, pd.RangeIndex) else 0
    # The default parser of pandas 3.1 rounds correctly too, so both return the same array.
    peers = {"pandas": lambda: pd.read_csv(path, index_col=index_column).to_numpy()}
    if len(frame) <= 1000:  # pandas is the faster peer on the longer tables
        peers["loadtxt"] = partial(np.loadtxt, path, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(read_matrix(path).values, peers["pandas"]())
    return partial(read_matrix, path), peers


def create_dialect_readers(path, dialect):
    frame, options = create_frame(150_000, 10, 4), {}
    if dialect == "aligned with spaces":
        np.savetxt(path, frame, "%12.4f")
        options = {"sep": r"\s+", "header": None}
    elif dialect == "decimal commas":
        options = {"sep": ";", "decimal": ","}
        frame.to_csv(path, index=False, **options)
    else:
        frame.mask(np.random.default_rng(1).random(frame.shape) < 0.02).to_csv(path, index=False)
    return partial(read_matrix, path), {"pandas": lambda: pd.read_csv(path, **options).to_numpy()}


def create_market_readers(path):
    mmwrite(path, sparse.random_array((100_000, 100_000), density=3e-5, rng=0))
    return partial(read_matrix, path), {"SciPy": lambda: mmread(path, spmatrix=False).tocsr()}


def create_writers(path, frame_arguments):
    frame = create_frame(*frame_arguments)
    has_labels = not isinstance(frame.index, pd.RangeIndex)
    peers = {"pandas": partial(frame.to_csv, path, index=has_labels)}
    if not has_labels:
        peers["savetxt"] = partial(np.savetxt, path, frame.to_numpy(), "%.17g", ",")
    return partial(formats.write_frame, path, frame), peers


def measure_start_up():
    command = [sys.executable, "-c", "from steadysvd.cli.app import main; main()", "svd", DRINKS]
    return format_duration(
        measure_best_time(partial(subprocess.run, command, check=True, capture_output=True))
    )


def measure_memory(directory):
    path = directory / "large.npy"
    mapped = np.lib.format.open_memmap(path, "w+", float, (1_000_000, 50))
    np.random.default_rng(0).standard_normal(out=np.asarray(mapped))
    with contextlib.redirect_stdout(io.StringIO()):
        run(["svd", str(DRINKS)])
        return f"{measure_peak_megabytes(lambda: run(['svd', str(path), '-o', str(path)])):.0f} MB"


def iter_cases():
    with tempfile.TemporaryDirectory() as name:
        path = Path(name, "table.csv")
        yield Metric("`steadysvd svd` on a 10 x 5 table, start to finish", measure_start_up)
        yield Metric(
            "`steadysvd svd` on a 400 MB .npy, peak allocation", partial(measure_memory, Path(name))
        )
        for label, arguments in TABLES.items():
            yield LazyCase(f"read CSV, {label}", partial(create_readers, path, arguments))
        for dialect in ("aligned with spaces", "decimal commas", "2% missing"):
            create = partial(create_dialect_readers, path, dialect)
            yield LazyCase(f"read CSV, 150,000 x 10, {dialect}", create)
        create = partial(create_market_readers, path.with_suffix(".mtx"))
        yield LazyCase("read Matrix Market, 300,000 entries", create)
        for label in ("50,000 x 20, 17 digits", "100,000 x 8 with row labels"):
            yield LazyCase(f"write CSV, {label}", partial(create_writers, path, TABLES[label]))
