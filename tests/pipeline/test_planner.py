"""The plan of a call, and what its result reports about the engines."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import steadysvd as ss
from steadysvd.cli.app import run
from tests.hard_matrices import build_with_values


def list_engines(shape, **options):
    plan = ss.explain_plan(np.broadcast_to(0.0, shape), **options)
    return [step.engine for step in plan.steps]


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((8, 8), {}, "jacobi lapack"),
        ((9, 8), {}, "qr lapack"),
        ((12, 20, 20), {}, "jacobi lapack"),
        ((11, 20, 20), {}, "qr lapack"),
        ((97, 97), {}, "gram lapack"),
        ((97, 97), {"operation": "eigh"}, "lapack"),
        ((1_000_000, 16), {}, "tall gram lapack"),
        ((5000, 3000), {"k": 5}, "lanczos gram lapack"),
        ((8, 8), {"tau": 1e-20}, "lapack"),
        ((8, 8), {"engine": "gram"}, "gram lapack"),
    ],
)
def test_the_plan_lists_the_engines_in_order(shape, options, expected):
    assert list_engines(shape, **options) == expected.split()


def test_planning_reads_no_entry():
    def fail(x):
        raise AssertionError("a product was computed")

    plan = ss.explain_plan(LinearOperator((500, 400), fail, fail, dtype=float), k=3)
    assert str(plan).splitlines()[0] == "svd of operator 500 x 400, float64"
    assert str(plan).splitlines()[1].startswith("1. lanczos: few components")


def test_a_fallback_shows_in_the_result():
    rng = np.random.default_rng(0)
    steep = build_with_values(rng, 120, 120, np.logspace(0, -12, 120))
    result = ss.svd(np.array([steep, rng.standard_normal((120, 120)), steep, steep]))
    assert result.info.solved_counts == {"gram": 1, "lapack": 3}
    assert result.engine == "lapack"
    assert str(result.info).endswith("matrices solved: 1 by gram, 3 by lapack")


def test_every_decomposition_reports_its_engines():
    diagonal = sparse.diags_array(np.arange(1.0, 4001) ** -1)
    assert ss.svd(diagonal, k=2).info.solved_counts == {"lanczos": 1}
    assert ss.eigh(np.ones((5, 3, 3))).info.solved_counts == {"jacobi": 5}
    assert ss.track(np.ones((7, 3, 3))).info.solved_counts == {"jacobi": 7}
    assert ss.svd(np.diag([1e14, 1, 2]), engine="lapack").info.refined_count == 1


def test_the_command_explains_its_plan(capsys):
    assert run(["svd", "examples/drinks.csv", "--explain"]) == 0
    output = capsys.readouterr().out
    assert "1. jacobi: the matrices are tiny" in output
    assert "matrices solved: 1 by jacobi" in output
