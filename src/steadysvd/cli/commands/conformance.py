"""``steadysvd conformance export`` and ``steadysvd conformance run``."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from cyclopts import App, Parameter

from steadysvd import formats
from steadysvd._core.tolerances import CONVENTION_VERSION
from steadysvd._utils.progress import report_progress
from steadysvd.cli import output
from steadysvd.cli.options import Flag, Json, Output, Real, check_output_path
from steadysvd.cli.port_process import PortFailure, run_port
from steadysvd.cli.verdicts import SolverTolerance, emit_report
from steadysvd.formats.json_files import write_json
from steadysvd.formats.results import open_results, read_result
from steadysvd.verify.conformance.cases import RULES, Case, create_cases
from steadysvd.verify.conformance.evaluation import (
    CaseResult,
    ConformanceReport,
    compute_expected_result,
    create_failed_result,
    evaluate_factors,
)

conformance = App(name="conformance", help="Test a port of the convention on hard inputs.")

_KIT_FORMAT_VERSION = 1
#: In the order in which they are moved into place, so that a manifest implies a complete kit.
_KIT_ENTRIES = ("inputs", "expected", "manifest.json")
_KIT_SUFFIXES = (".csv", ".mat")
_MAX_TIMEOUT_SECONDS = 1e6


@conformance.command
def export(directory: Path, /) -> None:
    """Write the inputs and their expected factors, as CSV and .mat.

    Parameters
    ----------
    directory
        The directory that receives inputs/, expected/ and manifest.json. It is created if absent.
    """
    if directory.exists() and not directory.is_dir():
        raise ValueError(f"{directory}: this is a file; name a directory")
    if existing := [name for name in _KIT_ENTRIES if (directory / name).exists()]:
        raise ValueError(f"{directory / existing[0]}: this exists, and is never overwritten")
    directory.mkdir(parents=True, exist_ok=True)
    cases = create_cases()
    with TemporaryDirectory(prefix=".partial-", dir=directory) as staging_directory:
        _write_kit(cases, Path(staging_directory))
        for name in _KIT_ENTRIES:
            Path(staging_directory, name).rename(directory / name)
    output.print_lines(f"wrote {len(cases)} inputs and their expected factors to {directory}")


@conformance.command
def run(
    *command: str,
    input_format: Annotated[Literal["csv", "mat"], Parameter(name="--format")] = "csv",
    batch: Flag = False,
    skip: list[str] | None = None,
    timeout: Real = 60.0,
    tol: SolverTolerance = None,
    json: Json = False,
    out: Output = None,
) -> int:
    """Run a port on each input, and report its agreement rate and the first rule that it violates.

    Parameters
    ----------
    command
        After --, the port's command line. {input} becomes the matrix file, and {output} an empty
        directory for U, S and V: one file with all three, or U.csv, S.csv and V.csv. Without
        these placeholders, the two paths are appended.
    input_format
        The format of the inputs. A .mat file holds the variable A.
    batch
        Run the port once. {input} is then a directory of all inputs, and the result for NAME
        goes in the existing directory {output}/NAME.
    skip
        A rule whose inputs are left out, such as complex or wide. May be repeated.
    timeout
        The time limit for each run of the port, in seconds.
    """
    if not command:
        raise ValueError("give the port's command after --: steadysvd conformance run -- COMMAND")
    if not 0 < timeout <= _MAX_TIMEOUT_SECONDS:
        raise ValueError(f"--timeout must be above 0 and at most {_MAX_TIMEOUT_SECONDS:g} seconds")
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"--tol must be between 0 and 1, not {tol:g}")
    if unknown := [rule for rule in skip or () if rule not in RULES]:
        raise ValueError(f"--skip: {unknown[0]!r} is none of {', '.join(RULES)}")
    check_output_path(out, [], [".json"])
    # A CSV file cannot tell the port that its numbers are in single precision.
    skipped_rules = {*(skip or ()), *(["float32"] if input_format == "csv" else [])}
    if not (cases := [case for case in create_cases() if case.rule not in skipped_rules]):
        raise ValueError("--skip leaves no input to run")

    results = []
    with TemporaryDirectory(prefix="steadysvd-conformance-") as work_directory:
        input_directory, output_directory = (Path(work_directory, x) for x in ("inputs", "outputs"))
        input_paths = _write_inputs(cases, input_directory, f".{input_format}")
        for case in cases:
            (output_directory / case.name).mkdir(parents=True)
        failure = run_port(command, input_directory, output_directory, timeout) if batch else None
        process_error = failure.message if failure else None
        for index, (case, input_path) in enumerate(zip(cases, input_paths, strict=True)):
            result_directory = output_directory / case.name
            if batch:  # a port that failed midway may have written some results
                case_failure = None if any(result_directory.glob("*")) else failure
            elif failure and failure.is_timeout:
                case_failure = PortFailure("not run, because an earlier input timed out")
            else:
                case_failure = failure = run_port(command, input_path, result_directory, timeout)
            results.append(_evaluate_output(case, result_directory, case_failure, tol))
            report_progress("inputs", index + 1, len(cases))
    report = ConformanceReport(tuple(results), process_error)
    emit_report(report, report.to_dict(), json, out)
    return 0 if report.ok else 1


def _write_inputs(cases: Sequence[Case], directory: Path, suffix: str) -> list[Path]:
    directory.mkdir(exist_ok=True)
    paths = [directory / f"{case.name}{suffix}" for case in cases]
    for case, path in zip(cases, paths, strict=True):
        formats.write_arrays(path, {"A": case.matrix})
    return paths


def _write_kit(cases: Sequence[Case], directory: Path) -> None:
    input_directory, expected_directory, manifest_path = (directory / x for x in _KIT_ENTRIES)
    expected_directory.mkdir()
    for suffix in _KIT_SUFFIXES:
        _write_inputs(cases, input_directory, suffix)
    entries = []
    for case in cases:
        expected, tolerance = compute_expected_result(case)
        diagnostics = expected.diagnostics
        extra = {"fragile": diagnostics.fragile.astype(float), "tolerance": tolerance}
        for suffix in _KIT_SUFFIXES:
            path = expected_directory / f"{case.name}{suffix}"
            formats.write_factors(path, expected, matrix=formats.Matrix(case.matrix), extra=extra)
        entry = {"name": case.name, "rule": case.rule, "dtype": case.matrix.dtype.name}
        entries.append(entry | {"shape": case.matrix.shape, "kind": diagnostics.kind.tolist()})
    versions = {"format_version": _KIT_FORMAT_VERSION, "convention_version": CONVENTION_VERSION}
    with manifest_path.open("w", encoding="ascii") as stream:
        write_json(stream, versions | {"rules": RULES, "inputs": entries})


def _evaluate_output(
    case: Case, directory: Path, failure: PortFailure | None, tol: float | None
) -> CaseResult:
    if failure:
        return create_failed_result(case, failure.message)
    if not (paths := sorted(directory.glob("[!.]*"))):
        return create_failed_result(case, "the port wrote no file in its output directory")
    try:
        (sources,) = open_results(paths, 1)
        return evaluate_factors(case, read_result(sources).factors, tol)
    except (ValueError, TypeError, OSError) as error:
        # The temporary directory is gone by the time that the message is read.
        detail = str(error).replace(str(directory / "_").removesuffix("_"), "")
        return create_failed_result(case, f"the port's output is not a result: {detail}")
