"""``steadysvd conformance``, with ports that run as child processes."""

import json
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from scipy import io

from steadysvd.cli.app import run
from steadysvd.verify.conformance.cases import RULES, create_cases

ROOT = Path(__file__).parents[2]
OCTAVE = shutil.which("octave")

NUMPY_PORT = """
import runpy, sys
import numpy as np
a = np.loadtxt(sys.argv[-2], delimiter=",", ndmin=2)
factors = runpy.run_path(sys.argv[1])["apply_to_svd"](*np.linalg.svd(a), a)
for name, factor in zip(("U", "S", "Vh"), factors):
    np.savetxt(f"{sys.argv[-1]}/{name}.csv", factor, delimiter=",")
"""


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Return a function that runs the command, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        return run(list(map(str, arguments))), *capsys.readouterr()

    return run_command


def skip_other_rules(*rules):
    return [f"--skip={rule}" for rule in RULES if rule not in rules]


def run_python_port(command, code, *options):
    options = *skip_other_rules("tie"), *options
    return command("conformance", "run", *options, "--", sys.executable, "-S", "-c", code)


def test_export_writes_inputs_and_expected_factors(command):
    assert command("conformance", "export", "new/kit")[0] == 0
    kit, cases = Path("new/kit"), create_cases()
    assert sorted(path.name for path in kit.iterdir()) == ["expected", "inputs", "manifest.json"]
    manifest = json.loads((kit / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["convention_version"]) == (1, 2)
    for case, entry in zip(cases, manifest["inputs"], strict=True):
        a, name = case.matrix, entry["name"]
        stored = io.loadmat(kit / "inputs" / f"{name}.mat", spmatrix=False)["A"]
        np.testing.assert_array_equal(stored, a, strict=True)
        text = np.loadtxt(kit / "inputs" / f"{name}.csv", entry["dtype"], delimiter=",", ndmin=2)
        np.testing.assert_array_equal(text, a, strict=True)
        expected = io.loadmat(kit / "expected" / f"{name}.mat", spmatrix=False)
        product = expected["U"] @ expected["S"] @ expected["V"].conj().T
        assert abs(product - a).max() <= 1e5 * np.finfo(a.dtype).eps * expected["S"][0, 0]
        assert expected["fragile"].size == expected["tolerance"].size == len(entry["kind"])
    for name in ("sign_column", "complex_wide", "refinement_calendar_years"):
        matrix = f"--matrix={kit}/inputs/{name}.csv"
        assert command("check", kit / "expected" / f"{name}.csv", matrix, "--convention")[0] == 0
    status, _, error = command("conformance", "export", kit)
    assert status == 2
    assert "never overwritten" in error


def test_correct_csv_port_passes(command):
    port = sys.executable, "-c", NUMPY_PORT, ROOT / "tests" / "reference_convention.py"
    options = *skip_other_rules("tie", "float32"), "-o", "report.json"
    status, out, _ = command("conformance", "run", *options, "--", *port)
    assert status == 0, out
    assert "100% agreement with version 2 of the convention: 25 of 25 components" in out
    report = json.loads(Path("report.json").read_text())
    assert (report["agreement"], report["violated_rule"], len(report["inputs"])) == (1, None, 3)


def test_incomplete_port_of_the_manual_violates_the_tie_rule(command):
    page = (ROOT / "docs" / "porting.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    options = skip_other_rules("tie")
    status, out, _ = command("conformance", "run", *options, "--", sys.executable, "port.py")
    assert status == 1
    assert "first rule violated: tie" in out


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise SystemExit('no license')", "exited with status 1; its last output: no license"),
        ("import os; os.kill(os.getpid(), 9)", "the port was killed by signal 9"),
        ("input()", "EOFError"),
        ("print('\\x1b[2J' * 10**5); raise SystemExit(3)", "status 3"),
        ("pass", "the port wrote no file in its output directory"),
        ("import sys; open(sys.argv[2] + '/r.mat', 'w').write('x')", "is not a result: r.mat"),
    ],
)
@pytest.mark.parametrize("mode", [(), ("--batch",)])
def test_failing_port_gets_a_specific_message(command, code, message, mode):
    status, out, _ = run_python_port(command, code, *mode)
    assert status == 1
    assert "FAILED: 0% agreement" in out
    assert ("wrote no file" if mode and "r.mat" in code else message) in out
    assert "first rule violated" not in out
    assert "\x1b" not in out
    assert len(out) < 3000


def test_timeout_kills_the_port_and_its_children(command):
    code = (
        "import subprocess, sys; "
        "child = subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(60)']); "
        "print(child.pid, file=open('pids', 'a'), flush=True); child.wait()"
    )
    status, out, _ = run_python_port(command, code, "--timeout=2")
    assert status == 1
    assert "tie_negative_definite: the port did not finish within --timeout 2 s" in out
    assert "not run, because an earlier input timed out" in out
    (pid,) = map(int, Path("pids").read_text().split())
    deadline = time.monotonic() + 10
    while is_process_alive(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_process_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_placeholders_are_replaced(command):
    code = "import sys; print(*sys.argv[1:], file=open('arguments', 'w'))"
    port = sys.executable, "-S", "-c", code, "--out={output}/r.mat", "{input}"
    command("conformance", "run", "--format=mat", *skip_other_rules("rank"), "--", *port)
    output_argument, input_argument = Path("arguments").read_text().split()
    assert output_argument.endswith("outputs/rank_small_value/r.mat")
    assert input_argument.endswith("inputs/rank_small_value.mat")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "give the port's command after --"),
        (["run", "--", "./absent"], "cannot run ./absent: No such file"),
        (["run", "--skip=signs", "--", "x"], "'signs' is none of sign, tie"),
        (["run", *skip_other_rules(), "--", "x"], "leaves no input"),
        (["run", "--timeout=0", "--", "x"], "--timeout must be above 0"),
        (["run", "--tol=2", "--", "x"], "--tol must be between 0 and 1"),
        (["export", "file"], "this is a file"),
    ],
)
def test_bad_arguments_get_one_line_and_status_2(command, arguments, message):
    Path("file").touch()
    status, out, error = command("conformance", *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.skipif(not OCTAVE, reason="Octave is not installed")
def test_octave_example_passes(command):
    port = OCTAVE, "--norc", "--quiet", ROOT / "examples" / "run_conformance.m"
    status, out, _ = command("conformance", "run", "--batch", "--format=mat", "--json", "--", *port)
    report = json.loads(out)
    assert [entry for entry in report["inputs"] if entry["findings"]] == []
    assert (status, report["agreement"], len(report["inputs"])) == (0, 1, len(create_cases()))
