"""The benchmark command's selection and output. Nothing here depends on a real timing."""

import json

import pytest

from benchmarks import compare, harness
from benchmarks.__main__ import SUITE_NAMES, iter_selected_cases, main


@pytest.fixture(autouse=True)
def fix_durations(monkeypatch):
    """Make our call take 1 s and each peer 3 s."""
    monkeypatch.setattr(harness, "measure_best_times", lambda _, *peers: [1, *[3] * len(peers)])
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # `main` removes them
        monkeypatch.delenv(variable, raising=False)


def test_case_names_are_unique_within_a_suite():
    keys = [(suite, case.name) for suite, case in iter_selected_cases(SUITE_NAMES, None)]
    assert len(keys) == len(set(keys)) > 0


def test_markdown_has_the_ratio(capsys):
    main(["dense", "--match", "12 x 12"])
    assert capsys.readouterr().out.endswith("| 12 x 12 | 1 s | NumPy, svd_flip, 3 s | 3.00 | 1 |\n")


def test_two_json_runs_can_be_compared(capsys, tmp_path):
    main(["dense", "--match", "12 x 12", "--match", "20 x 20", "--json", "--no-peers"])
    before = capsys.readouterr().out
    records = [json.loads(line) for line in before.splitlines()]
    assert [record["name"] for record in records] == ["12 x 12", "20 x 20"]
    (tmp_path / "before").write_text(before)
    (tmp_path / "after").write_text(json.dumps(records[0] | {"seconds": 2}))
    compare.print_comparison(tmp_path / "before", tmp_path / "after")
    assert capsys.readouterr().out.splitlines()[2:] == ["| dense: 12 x 12 | 1 s | 2 s | **0.50** |"]


def test_a_pattern_without_a_match_is_an_error():
    with pytest.raises(SystemExit, match="no case matches"):
        main(["dense", "--match", "absent"])
