"""The Octave example against the kit, as it is and with one rule broken at a time."""

import shutil
import subprocess
from pathlib import Path

import pytest
from scipy import io

from steadysvd.verify.conformance.cases import RULES, create_cases
from steadysvd.verify.conformance.evaluation import ConformanceReport, evaluate_factors

OCTAVE = shutil.which("octave")
SOURCE = (Path(__file__).parents[2] / "examples" / "steady_svd.m").read_text()
SCRIPT = """
for [A, name] = load('inputs.mat')
  [results.([name 'U']), results.([name 'S']), results.([name 'V'])] = {call};
end
save('-v6', 'results.mat', '-struct', 'results');
"""

pytestmark = pytest.mark.skipif(not OCTAVE, reason="Octave is not installed")


def evaluate_port(directory, source, rules, call="steady_svd(A)"):
    """Run ``source`` on the inputs of ``rules``, with one file in each direction for speed."""
    cases = [case for case in create_cases() if case.rule in rules]
    (directory / "steady_svd.m").write_text(source)
    io.savemat(directory / "inputs.mat", {case.name: case.matrix for case in cases})
    arguments = [OCTAVE, "--norc", "--quiet", "--eval", SCRIPT.format(call=call)]
    subprocess.run(arguments, cwd=directory, timeout=120, check=True)
    variables = io.loadmat(directory / "results.mat", spmatrix=False)
    results = []
    for case in cases:
        U, S, V = (variables[case.name + name] for name in "USV")
        results.append(evaluate_factors(case, (U, S, V.conj().T)))
    return ConformanceReport(tuple(results))


def test_full_factors_pass(tmp_path):
    report = evaluate_port(tmp_path, SOURCE, RULES, "steady_svd(A, 'full')")
    assert report.ok, report
    (result,) = (result for result in report.results if result.name == "reflector_smooth")
    assert result.agreeing_count == 120


@pytest.mark.parametrize(
    ("rule", "original", "replacement"),
    [
        ("sign", "sum(u .* abs(u)) + v_score", "v_score"),
        ("tie", "g = v_score;", "g = sum(u .* abs(u));"),
        ("pivot", "pi / 4 * max(weights)", "0.999 * max(weights)"),
        ("cluster", "compute_cluster_basis(V(:, group))", "V(:, group)"),
        ("groups", "max(rtol, input_noise) * scale", "1e-8"),
        ("groups", "max(rtol, input_noise) * scale", "10 * noise"),
        ("gap", "min(gap / scale, 1)", "1"),
        ("rank", "t > max(noise, input_noise)", "t > max(rtol, input_noise)"),
        ("null", "<= max(rank_of_X, 32)", "<= 32"),
        ("reflector", "|| count <= 32", "|| true"),
        ("large_cluster", "count <= 128", "true"),
        ("complex", "v_score = sum(v .* abs(v))", "v_score = sum(conj(v) .* abs(v))"),
        ("scale", "1e-12), 1);", "1), 1);"),
        ("refinement", "< 0.1)", "< 0)"),
        ("float32", "is_single * 2", "0 * 2"),
    ],
)
def test_report_names_the_broken_rule(tmp_path, rule, original, replacement):
    assert SOURCE.count(original) == 1
    rules = list(RULES)[: list(RULES).index(rule) + 1]
    report = evaluate_port(tmp_path, SOURCE.replace(original, replacement), rules)
    assert report.violated_rule == rule, report
