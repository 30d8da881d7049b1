"""``steadysvd check``."""

from pathlib import Path

from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    DEFAULT_READ_OPTIONS,
    Flag,
    Json,
    Output,
    Reading,
    check_output_path,
)
from steadysvd.cli.verdicts import (
    MatrixPath,
    RightFactor,
    SolverTolerance,
    emit_report,
    read_result_and_matrix,
)
from steadysvd.formats.results import open_results


def check(
    *result: Path,
    matrix: MatrixPath = None,
    convention: Flag = False,
    tol: SolverTolerance = None,
    right: RightFactor = None,
    json: Json = False,
    out: Output = None,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> int:
    """Test whether another program's factors are an SVD of their matrix, and diagnose a failure.

    Parameters
    ----------
    result
        One file with U, S and V or Vh, such as a .mat or .npz, or a file for each.
    convention
        Also require the signs, bases and null values of the convention.
    """
    from steadysvd.verify import checking

    (sources,) = open_results(result, 1, reading)
    check_output_path(out, [*(source.path for source in sources), matrix], [".json"])
    stored, a = read_result_and_matrix(sources, matrix, right, reading)
    if a is None:
        raise ValueError(f"{stored.name}: there is no matrix A: give its file with --matrix")
    with prefix_errors(stored.name):
        report = checking.check(a.values, *stored.factors, tol=tol, convention=convention)
    fields = {
        "ok": report.ok,
        "findings": [finding._asdict() for finding in report.findings],
        "residual": report.residual,
        "orthogonality": report.orthogonality,
        "precision": report.precision,
        "passed": report.passed,
    }
    if convention:
        fields |= {name: getattr(report, name) for name in ("agreement", "agrees", "fragile")}
    emit_report(report, fields, json, out)
    return 0 if report.ok else 1
