"""The first calls on a machine whose kernel cache is empty."""

import os
import subprocess
import sys

import numpy as np
import pytest

import steadysvd as ss
from steadysvd._pipeline import cold_start
from tests.agreement import assert_same
from tests.families import iter_families
from tests.hard_matrices import get_svd_builders

COMMAND_SCRIPT = """
import sys
from numba.core import event
from steadysvd.cli.app import run

with event.install_recorder("numba:compile") as recorder:
    status = run(sys.argv[1:])
sys.exit(status or len(recorder.buffer))
"""


@pytest.fixture
def call_uncompiled(monkeypatch):
    monkeypatch.setattr(cold_start, "_is_compiled", lambda kernel: False)

    def call(function, *arguments, **options):
        with monkeypatch.context() as context:
            context.setattr(cold_start, "remaining_call_count", 2)
            return function(*arguments, **options)

    return call


def test_the_first_command_compiles_nothing(tmp_path):
    command = [sys.executable, "-c", COMMAND_SCRIPT, "svd", "examples/drinks.csv", "--explain"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "does not repay compiling" in process.stdout
    assert "657.004" in process.stdout


def test_the_result_does_not_depend_on_which_path_ran(call_uncompiled):
    matrices = {name: a for name, a in iter_families(0) if name.endswith(("/2", "/5", "/13"))}
    matrices |= {name: build() for name, build in get_svd_builders(12, 7).items()}
    for name, a in matrices.items():
        result, expected = call_uncompiled(ss.svd, a, full_matrices=True), ss.svd(a)
        assert "compiling" in str(result.info), name
        assert_same(result, expected, name)
        np.testing.assert_allclose(call_uncompiled(ss.svdvals, a), expected.S, 0.01, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.int16])
def test_options_and_types_are_the_same_on_both_paths(call_uncompiled, dtype):
    a = np.random.default_rng(0).integers(-9, 9, (6, 6)).astype(dtype)
    calls = [(ss.svd, a, {"k": 2}), (ss.svd, a[:4], {"energy": 0.9}), (ss.eigh, a + a.T, {"k": 3})]
    for function, matrix, options in calls:
        results = call_uncompiled(function, matrix, **options), function(matrix, **options)
        for factor, expected in zip(*results, strict=True):
            np.testing.assert_allclose(factor, expected, 1e-6, 1e-6, strict=True)


def test_errors_are_the_same_on_both_paths(call_uncompiled):
    with pytest.raises(ValueError, match=r"a is not finite: entry \(0, 1\) is inf"):
        call_uncompiled(ss.svd, [[1, np.inf], [0, 1]])
    with pytest.raises(ValueError, match="a is not Hermitian"):
        call_uncompiled(ss.eigh, [[1, 2], [0, 1]])
    assert np.isnan(call_uncompiled(ss.svd, [[1, np.inf], [0, 1]], nonfinite="nan").U).all()


def test_a_loop_compiles(monkeypatch):
    monkeypatch.setattr(cold_start, "_is_compiled", lambda kernel: False)
    monkeypatch.setattr(cold_start, "remaining_call_count", 3)
    assert [ss.svd(np.eye(2)).engine for _ in range(4)] == ["lapack", "lapack", "jacobi", "jacobi"]
