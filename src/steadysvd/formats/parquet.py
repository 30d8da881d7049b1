"""Parquet tables."""

from pathlib import Path
from typing import Any

from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import BOMB_BYTES, FileError
from steadysvd.formats.layout import is_key_name
from steadysvd.formats.matrix import ReadOptions, Table

#: A constant column compresses far better in Parquet than in a zip file.
_MAX_COMPRESSION_RATIO = 2000


def read_table(path: Path, options: ReadOptions) -> Table:
    import pyarrow as pa
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        cell_count = sum(g.column(j).num_values for g in groups for j in range(g.num_columns))
        if 8 * cell_count > max(BOMB_BYTES, _MAX_COMPRESSION_RATIO * path.stat().st_size):
            raise FileError(f"its {cell_count:,} cells are too many for a file of its size")
        check_memory(16 * cell_count, f"a table of {cell_count:,} cells")
        arrow = file.read()
    for j, (name, column) in reversed([*enumerate(zip(arrow.column_names, arrow, strict=True))]):
        is_key = pa.types.is_integer(column.type) and is_key_name(name, j == 0)
        if pa.types.is_decimal(column.type):
            arrow = arrow.set_column(j, name, column.cast(pa.string()).cast(pa.float64()))
        elif (options.labels and j == 0) or (is_key and options.labels is not False):
            arrow = arrow.set_column(j, name, column.cast(pa.string()))
        elif pa.types.is_nested(column.type):
            lists = column.combine_chunks()
            lengths = set(lists.value_lengths().to_pylist()) if hasattr(lists, "values") else {None}
            if len(lengths) != 1 or None in lengths or pa.types.is_nested(lists.type.value_type):
                raise FileError(f"column {name} holds records, or lists of different lengths")
            arrow = arrow.remove_column(j)
            for i, values in enumerate(lists.flatten().to_numpy(False).reshape(len(lists), -1).T):
                arrow = arrow.add_column(j + i, f"{name}[{i}]", pa.array(values))
    table = Table.from_frame(arrow.to_pandas())
    table.has_labels = options.labels is not False
    table.notes = ("header from the schema", table.describe_labels())
    if gap := table.find_gap():
        table.gap = f"row {gap[0] + 1}, {gap[1]}"
    return table


def write_table(stream: Any, table: Table) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    if table.values.dtype.kind == "c":
        raise ValueError("Parquet has no complex numbers: use .npz, .mat or .csv")
    names = [name or "label" for name in table.names or map(str, range(1, table.column_count + 1))]
    parquet.write_table(pa.table(table.get_columns(), names), stream, use_dictionary=False)
