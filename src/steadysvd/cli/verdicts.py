"""The options and the output that ``check``, ``compare``, ``fix`` and ``conformance`` share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from steadysvd import formats
from steadysvd._utils.storage import create_atomic_path
from steadysvd.cli import output
from steadysvd.cli.options import OptionalReal
from steadysvd.formats.json_files import write_json
from steadysvd.formats.results import RightFactorName, StoredResult, read_result

RightFactor = Annotated[
    RightFactorName | None, Parameter(help="What the third file holds, if its name does not say.")
]
MatrixPath = Annotated[
    Path | None, Parameter(help="The file with the matrix, if the result has no variable A.")
]
SolverTolerance = Annotated[
    OptionalReal,
    Parameter(help="The error of a solver that stopped early, relative to the largest value."),
]


def read_result_and_matrix(
    sources: Sequence[formats.Source],
    matrix_path: Path | None,
    right: RightFactorName | None,
    options: formats.ReadOptions,
) -> tuple[StoredResult, formats.Matrix | None]:
    """Read a result, and its matrix from ``matrix_path`` or else from its own variable ``A``."""
    if matrix_path is None:
        stored = read_result(sources, options.var, right)
        return stored, stored.matrix
    matrix_source = formats.Source(matrix_path, options)
    names_matrix = options.var in matrix_source.names
    stored = read_result(sources, None if names_matrix else options.var, right)
    variable = matrix_source.select_variable(options.var if names_matrix else None)
    return stored, matrix_source.matrix(variable)


def emit_report(
    report: object, fields: Mapping[str, Any], as_json: bool, output_path: Path | None
) -> None:
    """Print ``report``, or ``fields`` as JSON, and write the JSON to ``output_path``."""
    if output_path:
        with create_atomic_path(output_path) as path, path.open("w", encoding="ascii") as stream:
            write_json(stream, fields)
    if as_json:
        output.print_json(fields)
    else:
        output.print_lines(str(report))
        output.print_written_paths([output_path])
