"""Print speed ratios: ``python -m benchmarks [SUITE...] [--match TEXT] [--json]``."""

import argparse
import importlib
import json
import os
import pkgutil

from benchmarks import harness, suites

SUITE_NAMES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def parse_arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITE_NAMES))
    parser.add_argument(
        "-k",
        "--match",
        action="append",
        metavar="TEXT",
        help="run only the cases whose name contains TEXT; may be repeated",
    )
    parser.add_argument("--list", action="store_true", help="print the names and run nothing")
    parser.add_argument("--no-peers", action="store_true", help="time only steadysvd")
    parser.add_argument("--json", action="store_true", help="print one JSON object per case")
    arguments = parser.parse_args(argv)
    if unknown_names := set(arguments.suites) - set(SUITE_NAMES):
        parser.error(f"no suite {', '.join(unknown_names)}; choose from {', '.join(SUITE_NAMES)}")
    return arguments


def iter_selected_cases(suite_names, patterns):
    for suite in suite_names or SUITE_NAMES:
        for case in importlib.import_module(f"benchmarks.suites.{suite}").iter_cases():
            if not patterns or any(pattern in case.name for pattern in patterns):
                yield suite, case


def describe_machine():
    import numpy
    from threadpoolctl import threadpool_info

    architecture = next((info.get("architecture") for info in threadpool_info()), None)
    return f"{os.cpu_count()} cores, NumPy {numpy.__version__}, BLAS {architecture}"


def main(argv=None):
    arguments = parse_arguments(argv)
    # Forcing an older BLAS kernel would slow the peers and inflate the ratios.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)

    previous_suite = None
    for suite, case in iter_selected_cases(arguments.suites, arguments.match):
        if arguments.list:
            line = f"{suite}: {case.name}"
        else:
            record = {"suite": suite, **harness.measure_case(case, not arguments.no_peers)}
            line = json.dumps(record) if arguments.json else harness.format_row(record)
        if not (arguments.list or arguments.json) and suite != previous_suite:
            if previous_suite is None:
                print(describe_machine())
            print(f"\n### {suite}\n\n{harness.TABLE_HEADER}")
        print(line, flush=True)
        previous_suite = suite
    if previous_suite is None:
        raise SystemExit("no case matches; --list prints the names")


if __name__ == "__main__":
    main()
