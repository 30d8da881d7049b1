"""Run the peers' own tests against steadysvd.compat, and print the pass rates.

The tests are those that ship inside the installed NumPy, SciPy and scikit-learn. Once a test module
is imported, its references to the peer's functions are replaced; the libraries are not modified.
A test counts only if it calls a replacement and is not skipped.

    python scripts/run_peer_tests.py [SUITE...] [--failed]
"""

import argparse
import functools
import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest


class Suite(NamedTuple):
    peer_module: str
    compat_module: str
    #: For each test module, words of which a test's name must contain one, if any are given.
    selections: dict[str, str]
    target: float


_SPARSE_TESTS = "scipy.sparse.linalg._eigen"
_DECOMPOSITION, _DECOMPOSITION_TESTS = "sklearn.decomposition", "sklearn.decomposition.tests"
SUITES = {
    "numpy": Suite(
        "numpy.linalg",
        "numpy_linalg",
        {"numpy.linalg.tests.test_linalg": "SVD Eigh Eigvalsh Pinv Lstsq rank Cond"},
        0.97,
    ),
    "scipy": Suite(
        "scipy.linalg",
        "scipy_linalg",
        {
            "scipy.linalg.tests.test_decomp": "SVD Eigh orth NullSpace Overwrite gesdd_nan",
            "scipy.linalg.tests.test_basic": "TestPinv Overwrite",
            "scipy.linalg.tests.test_batch": "matmat null_space pinv svd polar eigh two_generic",
            "scipy.linalg.tests.test_decomp_polar": "",
            "scipy.linalg.tests.test_procrustes": "",
        },
        0.97,
    ),
    "svds": Suite(
        "scipy.sparse.linalg", "scipy_sparse_linalg", {f"{_SPARSE_TESTS}.tests.test_svds": ""}, 0.9
    ),
    "eigsh": Suite(
        "scipy.sparse.linalg",
        "scipy_sparse_linalg",
        {f"{_SPARSE_TESTS}.arpack.tests.test_arpack": "_symmetric hermitian eigsh eigen_bad"},
        0.9,
    ),
    "PCA": Suite(_DECOMPOSITION, "sklearn", {f"{_DECOMPOSITION_TESTS}.test_pca": ""}, 0.95),
    "IncrementalPCA": Suite(
        _DECOMPOSITION, "sklearn", {f"{_DECOMPOSITION_TESTS}.test_incremental_pca": ""}, 0.9
    ),
    "TruncatedSVD": Suite(
        _DECOMPOSITION, "sklearn", {f"{_DECOMPOSITION_TESTS}.test_truncated_svd": ""}, 0.9
    ),
}
_FAILURES_PATH = Path(__file__).parents[1] / ".pytest_cache" / "peer-failures.json"


class ModuleProxy:
    """A module with some attributes replaced."""

    def __init__(self, module: ModuleType, replacements: dict[str, Any]) -> None:
        vars(self).update(replacements, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class ReplacementPlugin:
    """A pytest plugin that swaps one suite's names, and records the outcome of each test."""

    def __init__(self, suite: Suite, selected_ids: list[str] | None) -> None:
        self.suite, self.selected_ids = suite, selected_ids
        self.outcomes: dict[str, str] = {}
        self._has_called = False

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        items[:] = filter(self._is_selected, items)
        replacements = self._create_replacements()
        for module in {item.module for item in items}:
            for name, value in list(vars(module).items()):
                setattr(module, name, replacements.get(id(value), value))

        def replace(value: Any) -> Any:
            is_tuple = type(value) is tuple
            return tuple(map(replace, value)) if is_tuple else replacements.get(id(value), value)

        for parameters in (item.callspec.params for item in items if hasattr(item, "callspec")):
            parameters.update({name: replace(value) for name, value in parameters.items()})

    def pytest_runtest_setup(self) -> None:
        self._has_called = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and self._has_called and not report.skipped:
            self.outcomes[report.nodeid] = report.outcome

    def _is_selected(self, item: Any) -> bool:
        if self.selected_ids is not None:
            return item.nodeid in self.selected_ids
        words, name = (
            self.suite.selections[item.module.__name__].split(),
            item.nodeid.split("::", 1)[1],
        )
        return not words or any(word in name for word in words)

    def _create_replacements(self) -> dict[int, Any]:
        """Map the identity of each peer function, and of each module above it, to ours."""
        peer = importlib.import_module(self.suite.peer_module)
        compat = importlib.import_module(f"steadysvd.compat.{self.suite.compat_module}")
        names = [name for name in compat.__all__ if hasattr(peer, name) and name != "LinAlgError"]
        attributes = {name: self._record_calls(getattr(compat, name)) for name in names}
        replacements = {id(getattr(peer, name)): value for name, value in attributes.items()}
        module_name = peer.__name__
        while module_name:
            module = sys.modules[module_name]
            replacements[id(module)] = proxy = ModuleProxy(module, attributes)
            module_name, _, child_name = module_name.rpartition(".")
            attributes = {child_name: proxy}
        return replacements

    def _record_calls(self, function: Any) -> Callable[..., Any]:
        if isinstance(function, type):
            function.__init__ = self._record_calls(function.__init__)
            return function

        @functools.wraps(function)
        def call_and_record(*args: Any, **kwargs: Any) -> Any:
            self._has_called = True
            return function(*args, **kwargs)

        return call_and_record


def run_suite(suite: Suite, selected_ids: list[str] | None, options: list[str]) -> dict[str, str]:
    """Return the outcome of each test that counts."""
    plugin = ReplacementPlugin(suite, selected_ids)
    package = importlib.import_module(suite.peer_module.partition(".")[0])
    root = Path(package.__path__[0]).parent
    paths = [str(root.joinpath(*name.split(".")).with_suffix(".py")) for name in suite.selections]
    settings = ["-c", os.devnull, "--rootdir", str(root), "-p", "no:cacheprovider"]
    status = pytest.main([*paths, *settings, "-q", "--disable-warnings", *options], [plugin])
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED) or not plugin.outcomes:
        raise SystemExit(f"no test of {suite.peer_module} ran: pytest's status is {status!r}")
    return plugin.outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("suites", nargs="*", choices=SUITES, default=list(SUITES))
    parser.add_argument("--failed", action="store_true", help="run only the previous failures")
    parser.add_argument("--tb", default="no", help="pytest's traceback style")
    arguments = parser.parse_args()
    failures = json.loads(_FAILURES_PATH.read_text()) if _FAILURES_PATH.exists() else {}
    rows, is_on_target = [], True
    for name in arguments.suites:
        selected_ids = failures.get(name, []) if arguments.failed else None
        if selected_ids == []:
            continue
        outcomes = run_suite(SUITES[name], selected_ids, [f"--tb={arguments.tb}"])
        failures[name] = [test for test, outcome in outcomes.items() if outcome == "failed"]
        _FAILURES_PATH.parent.mkdir(exist_ok=True)
        _FAILURES_PATH.write_text(json.dumps(failures))
        passed_count, target = len(outcomes) - len(failures[name]), SUITES[name].target
        rate = passed_count / len(outcomes)
        is_on_target &= arguments.failed or rate >= target
        rows.append(f"| {name} | {passed_count} of {len(outcomes)} | {rate:.1%} | {target:.0%} |")
    print("\n| Suite | Passed | Rate | Target |\n|---|--:|--:|--:|", *rows, sep="\n")
    return 0 if is_on_target else 1


if __name__ == "__main__":
    sys.exit(main())
