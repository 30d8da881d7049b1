"""The commands check, compare and fix, on files as other programs write them."""

import glob
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import io, linalg, sparse

import steadysvd as ss
from steadysvd.cli.app import run
from tests.families import DRINKS
from tests.verify.factories import create_scaled_matrix, solve_permuted

U, S, VH = np.linalg.svd(DRINKS, full_matrices=False)
EXPECTED_V1 = [0.008157, 0.068103, 0.320969, 0.319797, 0.888822]
REAL_INPUT_NAMES = [
    "ash219",
    "bcspwr01",
    "drinks",
    "ragusa16",
    "ship_boat",
    "usarrests_z",
    "west0067",
]
EXTERNAL_RESULTS = [
    *(("octave", name) for name in [*REAL_INPUT_NAMES, "stft_bin_complex"]),
    *(("r", name) for name in REAL_INPUT_NAMES),
    *(("julia", name) for name in REAL_INPUT_NAMES[1:]),
    ("matlab_doc", ""),
]


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command line, and returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run_command(line, *paths):
        return run([*line.split(), *map(str, paths)]), *capsys.readouterr()

    return run_command


def save_csv_files(**arrays):
    for name, array in arrays.items():
        np.savetxt(f"{name}.csv", array, delimiter=",")


@pytest.mark.parametrize(("program", "name"), EXTERNAL_RESULTS)
def test_external_results_pass_and_are_canonicalized(command, shared_data, program, name):
    directory = shared_data / "matrices/foreign"
    if program == "octave":
        files = [directory / program / f"{name}.mat"]
        a = io.loadmat(files[0])["A"]
    else:
        files = sorted((directory / program).glob(f"{name}_*" if name else "[USV].csv"))
        a = np.loadtxt(
            directory / (f"inputs/{name}.csv" if name else "matlab_doc/A.csv"), delimiter=","
        )
    np.save("a.npy", a)
    assert command("check --matrix a.npy", *files)[0] == 0
    assert command("fix -o fixed.npz", *files)[0] == 0
    assert command("check --matrix a.npy fixed.npz --convention")[0] == 0
    expected, fixed = ss.svd(a, full_matrices=not name), np.load("fixed.npz")
    for key, factor in expected._asdict().items():
        np.testing.assert_allclose(fixed[key], factor, rtol=0, atol=1e-10 if name else 2e-4)
    np.savez("expected.npz", **expected._asdict())
    assert command("compare expected.npz", *files)[0] == 0
    assert command("compare --strict expected.npz fixed.npz")[0] == 0


@pytest.mark.skipif(not shutil.which("octave"), reason="Octave is not installed")
def test_octave_reads_the_fixed_result(command):
    def run_octave(script):
        arguments = [shutil.which("octave"), "--no-gui", "--norc", "--quiet", "--eval", script]
        return subprocess.run(
            arguments, capture_output=True, text=True, timeout=50, check=True
        ).stdout

    run_octave(
        "A = [1 2i 3; 4 5 6i; 7 8 10; 1 0 -1]; [U, S, V] = svd(A); save -v7 theirs.mat A U S V"
    )
    assert command("check theirs.mat")[0] == 0
    assert command("fix theirs.mat -o fixed.mat")[0] == 0
    printed = run_octave(
        "load fixed.mat; score = sum(U(:, 1:3) .* abs(U(:, 1:3))) + sum(V .* abs(V));"
        "printf('%g ', norm(U * S * V' - A), norm(U' * U - eye(4)), norm(arg(score)))"
    )
    errors = [float(word) for word in printed.split()]
    assert len(errors) == 3
    assert max(errors) < 1e-13


@pytest.mark.parametrize(
    "variables",
    [
        {"A": DRINKS, "U": U, "S": np.diag(S), "V": VH.T},
        {"a": DRINKS, "u": U, "d": S, "vt": VH, "note": "text"},
        {"A": sparse.csc_array(DRINKS), "U": U, "Sigma": sparse.diags_array(S), "Vh": VH},
        {"A": DRINKS, "result": {"U": U, "S": S, "V": VH.T}},
    ],
)
def test_standard_variable_names_are_recognized(command, variables):
    io.savemat("r.mat", variables)
    status, out, _ = command("check r.mat")
    assert (status, out.splitlines()[0]) == (0, "OK: a thin SVD of the 10 x 5 matrix")
    assert command("fix r.mat -o f.mat")[0] == 0
    fixed = io.loadmat("f.mat", spmatrix=False)
    np.testing.assert_allclose(fixed["V"][:, 0], EXPECTED_V1, atol=1e-6)
    np.testing.assert_allclose(fixed["U"] @ fixed["S"] @ fixed["V"].T, DRINKS, atol=1e-11)
    assert command("check f.mat")[0] == 0


def test_var_selects_structs_matrices_and_roles(command):
    good, bad = {"U": U, "S": S, "V": VH.T}, {"U": -U, "S": S, "V": VH.T}
    io.savemat("structs.mat", {"A": DRINKS, "good": good, "bad": bad})
    assert command("check structs.mat --var good")[0] == 0
    assert command("check structs.mat --var bad")[0] == 1
    assert command("compare structs.mat structs.mat --var good --second-var bad")[0] == 1
    np.savez("odd.npz", X=DRINKS, left=U, S=S, W=VH.T)
    assert command("check odd.npz --var A=X,U=left,V=W")[0] == 0
    np.savez("plain.npz", X=DRINKS, Y=2 * DRINKS, **good)
    assert command("check plain.npz --var X")[0] == 0
    np.savez("bare.npz", **good)
    assert command("check bare.npz --matrix plain.npz --var X")[0] == 0
    assert command("check bare.npz --matrix plain.npz --var Y")[0] == 1


def test_matlab_pages_are_read_as_a_batch(command):
    a = np.random.default_rng(0).standard_normal((6, 4, 3))
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    pages = {name: np.moveaxis(x, 0, -1) for name, x in {"A": a, "U": u, "V": vh.mT}.items()}
    for values in (s.T, s.T[:, None]):
        io.savemat("r.mat", {**pages, "S": values})
        assert command("check r.mat")[0] == 0
    assert command("fix r.mat -o f.mat")[0] == command("check f.mat")[0] == 0


def test_text_files_are_identified_by_name_or_order(command):
    save_csv_files(a=DRINKS, run_u=U, run_d=S, run_v=VH.T, run_Vt=VH, one=U, two=S, three=VH)
    assert command("check run_d.csv run_u.csv run_v.csv --matrix a.csv")[0] == 0
    assert command("check a.csv run_Vt.csv run_d.csv run_u.csv")[0] == 0
    status, _, error = command("check one.csv two.csv three.csv --matrix a.csv")
    assert status == 2
    assert "three.csv" in error
    assert "--right" in error
    assert command("check one.csv two.csv three.csv --matrix a.csv --right Vh")[0] == 0
    status, out, _ = command("check one.csv two.csv three.csv --matrix a.csv --right V")
    assert status == 1
    assert "V was given for Vh" in out
    assert command("fix run_u.csv run_d.csv run_v.csv -o fixed.csv")[0] == 0
    assert command("compare fixed.csv run_u.csv run_d.csv run_Vt.csv")[0] == 0


def test_exit_status_and_json_match_the_report(command):
    np.savez("numpy.npz", A=DRINKS, U=U, S=S, Vh=VH)
    np.savez("flipped.npz", A=DRINKS, U=-U, S=S, Vh=-VH)
    np.savez("wrong.npz", A=DRINKS, U=-U, S=S, Vh=VH)
    status, out, _ = command("check wrong.npz --json -o report.json")
    assert (status, json.loads(out)["findings"][0]["kind"]) == (1, "flip")
    assert Path("report.json").read_text() == out
    status, out, _ = command("compare numpy.npz flipped.npz --json")
    report = json.loads(out)
    assert (status, report["agreement"], report["agreement_after"]) == (0, 0, 1)
    assert report["relation"] == ["flipped"] * 5
    assert command("compare numpy.npz flipped.npz --strict")[0] == 1
    assert command("compare numpy.npz wrong.npz")[0] == 1
    status, out, _ = command("fix numpy.npz --json")
    np.testing.assert_allclose(json.loads(out)["Vh"][0], EXPECTED_V1, atol=1e-6)
    status, _, error = command("fix wrong.npz -o fixed.npz")
    assert status == 1
    assert "not factors of its A" in error


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("check no_v.npz", "no_v.npz: there is no variable V or Vh; it has A, U, S"),
        ("check no_a.npz", "no_a.npz: there is no matrix A"),
        ("check no_a.npz --matrix u.csv --var A=B", "no numeric variable 'B'"),
        ("check no_a.npz --var Q=U", "'Q' is none of"),
        ("check short.npz", "short.npz: the matrix is 10 x 5, but the factors make one of 9 x 5"),
        ("compare no_a.npz short.npz", "no_a.npz and short.npz: the first result is of"),
        ("fix mismatch.npz", "mismatch.npz: U is 10 x 5 and Vh is 5 x 5"),
        ("check damaged.mat", "damaged.mat"),
        ("fix absent.mat", "absent.mat: No such file"),
        ("check u.csv", "u.csv: it holds one array"),
        ("compare no_a.npz", "give 2 results, not 1"),
        ("check", "give one result, not 0"),
        ("fix no_a.npz -o no_a.npz", "never overwritten"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(command, line, message):
    np.savez("no_v.npz", A=DRINKS, U=U, S=S)
    np.savez("no_a.npz", U=U, S=S, Vh=VH)
    np.savez("short.npz", A=DRINKS, U=U[:9], S=S, Vh=VH)
    np.savez("mismatch.npz", U=U, S=S[:3], Vh=VH)
    save_csv_files(u=U)
    io.savemat("complete.mat", {"A": DRINKS, "U": U, "S": S, "V": VH.T})
    Path("damaged.mat").write_bytes(Path("complete.mat").read_bytes()[:700])
    status, out, error = command(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error


def test_convention_option_reports_the_agreement(command):
    np.savez("flipped.npz", A=DRINKS, U=-abs(U[0]) / U[0] * U, S=S, Vh=(-abs(U[0]) / U[0] * VH.T).T)
    assert command("check flipped.npz")[0] == 0
    status, out, _ = command("check flipped.npz --convention --json")
    report = json.loads(out)
    assert (status, report["findings"][0]["kind"], report["agrees"][0]) == (1, "sign", False)
    assert report["agreement"] == np.mean(report["agrees"])
    assert command("fix flipped.npz -o fixed.npz")[0] == 0
    assert "agreement with the convention: 100%" in command("check fixed.npz --convention")[1]


def test_fix_applies_the_full_rule_with_the_matrix(command):
    a = create_scaled_matrix()
    factors = np.linalg.svd(a, full_matrices=False)._asdict()
    np.savez("with_matrix.npz", A=a, **factors)
    np.savez("factors.npz", **factors)
    np.save("a.npy", a)
    for arguments, expected_status in (
        ("with_matrix.npz", 0),
        ("factors.npz --matrix a.npy", 0),
        ("factors.npz", 1),
    ):
        status, _, notice = command(f"fix {arguments} -o fixed.npz")
        assert (status, "give it with --matrix" in notice) == (0, expected_status == 1)
        assert command("check fixed.npz --matrix a.npy --convention")[0] == expected_status


def test_strict_comparison_accepts_two_correct_results_with_tiny_gaps(command):
    a = linalg.toeplitz(np.sinc(0.3 * np.arange(32)))
    np.savez("first.npz", **ss.svd(a)._asdict())
    np.savez("second.npz", **ss.canonicalize(*solve_permuted(a))._asdict())
    status, out, _ = command("compare --strict first.npz second.npz")
    assert (status, out.split(":")[0]) == (0, "IDENTICAL")


def test_q15_integers_are_read_from_csv_files(command):
    for name, factor in {"u": U, "s": S / 1024, "vh": VH}.items():
        np.savetxt(f"{name}.csv", np.rint(factor * 2**15), fmt="%d", delimiter=",")
    save_csv_files(a=DRINKS)
    status, out, _ = command("check u.csv s.csv vh.csv --matrix a.csv")
    assert status == 0
    assert "15 fractional bits (Q15 fixed point), S in units of 2^-5" in out
    assert command("fix u.csv s.csv vh.csv --matrix a.csv -o fixed.csv")[0] == 0
    assert command("check fixed.csv --matrix a.csv --convention")[0] == 0


@pytest.mark.parametrize(
    ("language", "program", "definition", "arguments"),
    [
        ("matlab", "octave", "A = [1 2 3; 4 5 6; 7 8 10; 1 0 -1];", ["--norc", "--quiet"]),
        ("r", "Rscript", "A <- matrix(c(1, 4, 7, 1, 2, 5, 8, 0, 3, 6, 10, -1), 4)", ["--vanilla"]),
        ("julia", "julia", "A = [1.0 2 3; 4 5 6; 7 8 10; 1 0 -1]", ["--startup-file=no"]),
    ],
)
def test_manual_snippets_save_a_result_that_passes(
    command, language, program, definition, arguments
):
    if not (executable := shutil.which(program)):
        pytest.skip(f"{program} is not installed")
    page = (Path(__file__).parents[2] / "docs" / "checking.md").read_text(encoding="utf-8")
    (snippet,) = re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    Path("snippet.txt").write_text(f"{definition}\n{snippet}")
    subprocess.run([executable, *arguments, "snippet.txt"], timeout=120, check=True)
    words = snippet.partition("steadysvd ")[2].split()
    status, out, _ = command("", *(path for word in words for path in glob.glob(word) or [word]))
    assert (status, out.splitlines()[0]) == (0, "OK: a thin SVD of the 4 x 3 matrix")
