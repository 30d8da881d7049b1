"""``steadysvd compare``."""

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
from steadysvd.cli.verdicts import RightFactor, SolverTolerance, emit_report
from steadysvd.formats.results import open_results, read_result


def compare(
    *results: Path,
    strict: Flag = False,
    tol: SolverTolerance = None,
    right: RightFactor = None,
    second_var: str | None = None,
    json: Json = False,
    out: Output = None,
    reading: Reading = DEFAULT_READ_OPTIONS,
) -> int:
    """Test whether two programs' factors are the same SVD, and classify their differences.

    Parameters
    ----------
    results
        Two results. Each is one file with U, S and V or Vh, or a file for each.
    strict
        Fail unless signs, phases, order and bases agree too, fragile components excepted.
    second_var
        The value of --var for the second result, if it differs.
    """
    from steadysvd.verify import comparing

    first_sources, second_sources = open_results(results, 2, reading)
    check_output_path(out, [source.path for source in first_sources + second_sources], [".json"])
    first = read_result(first_sources, reading.var, right)
    second = read_result(second_sources, second_var or reading.var, right)
    with prefix_errors(f"{first.name} and {second.name}"):
        report = comparing.compare(first.factors, second.factors, tol=tol)
    fields = {
        "equivalent": report.equivalent,
        "identical": report.identical,
        "verdict": report.verdict,
        "agreement": report.agreement,
        "agreement_after": report.agreement_after,
        "counts": report.counts,
        "findings": [finding._asdict() for finding in report.findings],
        "precision": report.precision,
        "notes": report.notes,
        "relation": report.relation,
        "fragile": report.fragile,
    }
    emit_report(report, fields, json, out)
    return 0 if (report.identical if strict else report.equivalent) else 1
