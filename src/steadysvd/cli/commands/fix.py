"""``steadysvd fix``."""

from pathlib import Path

import numpy as np

from steadysvd import formats
from steadysvd._utils.messages import format_count
from steadysvd._utils.progress import report_notice
from steadysvd.cli import output
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Json,
    OptionalReal,
    Output,
    Reading,
    check_output,
)
from steadysvd.cli.verdicts import MatrixPath, RightFactor, read_result_and_matrix
from steadysvd.formats.results import open_results


def fix(
    *result: Path,
    matrix: MatrixPath = None,
    tau: OptionalReal = None,
    right: RightFactor = None,
    json: Json = False,
    out: Output = None,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> int:
    """Apply the convention to another program's factors. A badly scaled matrix must be given.

    Parameters
    ----------
    result
        One file with U, S and V or Vh, such as a .mat or .npz, or a file for each.
    tau
        The solver's noise, relative to the largest value. By default it is inferred.
    """
    from steadysvd.verify import comparing, fixing, messages

    (sources,) = open_results(result, 1, reading)
    check_output(out, [*(source.path for source in sources), matrix], formats.FACTOR_NAMES)
    stored, a = read_result_and_matrix(sources, matrix, right, reading)
    matches_matrix = True
    with prefix_errors(stored.name):
        try:
            fixed = fixing.fix(*stored.factors, a=None if a is None else a.values, tau=tau)
        except fixing.MatrixMismatchError:
            fixed, matches_matrix = fixing.fix(*stored.factors, tau=tau), False
        changes = comparing.compare(fixed, stored.factors, tol=tau)
    written_paths = []
    if out:
        written_paths = formats.write_factors(out, fixed, stored.rows, stored.columns, matrix=a)
    kind, fragile = fixed.diagnostics.kind, fixed.diagnostics.fragile
    if json:
        fields = {"kind": kind, "fragile": fragile, "change": changes.relation}
        output.print_json(fixed._asdict() | fields | {"precision": changes.precision[1]})
    else:
        heading = f"{stored.name}: {changes.precision[1]}"
        output.print_lines(heading, *comparing.format_relations(changes))
        if fragile.any():
            components = messages.format_components(fragile)
            output.print_lines(f"fragile, so round-off alone may change the result: {components}")
        output.print_written_paths(written_paths, "" if out else "result")
    zeroed_count = int(np.count_nonzero(stored.factors[1]) - np.count_nonzero(fixed.S))
    if a is None and zeroed_count:
        report_notice(
            f"set {format_count(zeroed_count, 'value')} at round-off level to 0; "
            "if the matrix is badly scaled, give it with --matrix to keep them"
        )
    if not matches_matrix:
        message = "these are not factors of its A: run steadysvd check on it"
        output.print_error(f"{stored.name}: {message}")
    return 0 if matches_matrix else 1
