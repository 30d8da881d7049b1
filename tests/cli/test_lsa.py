"""``lsa index`` and ``lsa search``, and the forms that documents come in."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import steadysvd as ss
from steadysvd.cli.app import run

EXAMPLE = Path(__file__).parents[2] / "examples/notes.txt"
NOTES = EXAMPLE.read_text().splitlines()
TABLE = pd.DataFrame({"kind": list("ssswwwbb"), "key": list("ABCDEFGH"), "body": NOTES})


@pytest.fixture
def run_lsa(capsys, tmp_path, monkeypatch):
    """Run a command line beside notes.txt. Gives its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "notes.txt")
    return lambda line: (run(["lsa", *line.split()]), *capsys.readouterr())


def get_indexed_labels(run_lsa, source, options=""):
    """Index ``source``, see that it gives the library's scores, and return its labels in order."""
    status, _, error = run_lsa(f"index {source} --k 3 -o index.lsa {options}")
    assert (status, error) == (0, "")
    results = json.loads(run_lsa("search index.lsa pine carpenter --json")[1])["results"]
    expected = ss.LSA(3).fit(NOTES).search("pine carpenter")
    assert [(hit["index"], hit["score"]) for hit in results] == expected
    return [hit["label"] for hit in sorted(results, key=lambda hit: hit["index"])]


def test_lines(run_lsa):
    Path("notes.txt").write_text("\r\n\r\n".join(NOTES), "utf-16", newline="")
    assert get_indexed_labels(run_lsa, "notes.txt") == [f"line {n}" for n in range(1, 16, 2)]
    Path("notes.csv").write_text("\n".join(NOTES))
    assert "--lines" in run_lsa("index notes.csv")[2]
    assert get_indexed_labels(run_lsa, "notes.csv", "--lines")[-1] == "line 8"


def test_directory(run_lsa):
    names = [f"{'ab'[i // 4]}/{i}.md" for i in range(8)]
    for name, text in zip([*names, ".git/config"], [*NOTES, "pine"], strict=True):
        Path("docs", name).parent.mkdir(parents=True, exist_ok=True)
        Path("docs", name).write_text(text)
    assert run_lsa("index docs -o docs/old.lsa")[0] == 0
    assert get_indexed_labels(run_lsa, "docs") == names
    assert "skipped as empty or not plain text: old.lsa" in run_lsa("index docs")[1]
    assert "never overwritten" in run_lsa("index docs -o docs/a/1.md")[2]


WRITERS = {
    "t.csv": lambda path: TABLE.to_csv(path, index=False),
    "t.csv.gz": lambda path: TABLE.to_csv(path, index=False),
    "semicolons.csv": lambda path: TABLE.to_csv(path, index=False, sep=";", encoding="utf-8-sig"),
    "bare.csv": lambda path: TABLE.to_csv(path, index=False, header=False),
    "titled.csv": lambda path: Path(path).write_text("My notes,,\n\n" + TABLE.to_csv(index=False)),
    "broken.csv": lambda path: TABLE.replace(" the ", "\nthe ", regex=True).to_csv(
        path, index=False
    ),
    "footer.csv": lambda path: Path(path).write_text(TABLE.to_csv(index=False) + "The end\n"),
    "t.tsv": lambda path: TABLE.to_csv(path, index=False, sep="\t", quoting=csv.QUOTE_ALL),
    "lone_quotes.tsv": lambda path: Path(path).write_text(
        TABLE.to_csv(index=False, sep="\t").replace("\tThe", '\t"The').replace("cut.", 'cut"')
    ),
    "t.xlsx": lambda path: TABLE.to_excel(path, index=False, startrow=2, startcol=1),
    "t.parquet": TABLE.to_parquet,
    "t.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "t.json": lambda path: TABLE.to_json(path, orient="records"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_tables(run_lsa, name):
    WRITERS[name](name)
    assert get_indexed_labels(run_lsa, name) == list("ABCDEFGH")


def test_columns_can_be_named(run_lsa):
    TABLE.assign(longer=TABLE.body * 2).to_csv("t.csv")
    assert get_indexed_labels(run_lsa, "t.csv", "--column Body --id-column 2") == list("ssswwwbb")
    TABLE.body.to_csv("one.csv", index=False)
    assert get_indexed_labels(run_lsa, "one.csv")[0] == "row 1"


def test_counts(run_lsa):
    Path("t.csv").write_text("term,d1,d2,d3\nShip,2,1,0\nboat,1,2,0\ntree,0,0,2\n")
    summary = json.loads(run_lsa("index t.csv --counts --weighting count -o i --json")[1])
    assert summary["singular_values"] == pytest.approx([3, 2, 1])
    assert run_lsa("search i ship --top 1")[1].split()[-2:] == ["0.894", "d1"]


def test_summaries_and_files(run_lsa):
    Path("stop.txt").write_text("The\nA and\n")
    status, out, _ = run_lsa("index notes.txt --k 3 --stop-words stop.txt -o i --plot s.png")
    assert status == 0
    assert out.startswith("notes.txt: 8 documents, 45 terms, 3 topics")
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")
    out = run_lsa("search i yeast zebra --top 2 -o hits.csv")[1]
    assert "Knead the flour" in out
    assert "not in the index: zebra" in out
    assert sorted(pd.read_csv("hits.csv", index_col=0).index) == ["line 7", "line 8"]


def test_control_characters_stay_text(run_lsa):
    Path("t.txt").write_text("ship \x1b[2J ocean\ntree\n")
    assert run_lsa("index t.txt -o i --encoding ascii")[0] == 0
    assert "ship \\x1b[2J ocean" in run_lsa("search i ship")[1]


def test_search_loads_no_heavy_library(run_lsa):
    run_lsa("index notes.txt -o i")
    script = (
        "import sys; from steadysvd.cli.app import run\n"
        "assert not run(['lsa', 'search', 'i', 'oak'])\n"
        "assert not {'numba', 'scipy', 'sklearn', 'pandas'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("search i zebra", "i: the query has no known word"),
        ("search i", "no known word"),
        ("search i oak --top 0", "--top must be at least 1"),
        ("search notes.txt oak", "notes.txt: cannot be read as a steadysvd LSA index"),
        ("search custom oak", "custom tokenizer"),
        ("index marks.txt", "marks.txt: empty vocabulary"),
        ("index nothing", "nothing: there are no documents"),
        ("index absent", "absent: No such file"),
        ("index t.csv --column text", "no column 'text'; it has kind, key, body"),
        ("index open.csv", "open.csv: line 3 has a quotation"),
        ("index cut.tsv", "cut.tsv: lines 1 and 3 have 2 and 1 cells"),
        ("index numbers.csv", "no column holds text"),
        ("index names.csv", "there are no documents"),
        ("index bad.jsonl", "line 2 is not JSON"),
        ("index notes.txt -o notes.txt", "never overwritten"),
        ("index notes.txt --k 0", "--k must be at least 1"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run_lsa, line, message):
    ss.LSA().fit(NOTES).save("i")
    ss.LSA(tokenizer=str.split).fit(NOTES).save("custom")
    Path("marks.txt").write_text("...\n?!\n")
    Path("open.csv").write_text('id,text\n1,a ship\n2,"a tree\n3,a loaf\n')
    Path("bad.jsonl").write_text('"a ship"\n{oops\n')
    Path("cut.tsv").write_text("id\ttext\n1\ta ship\nat sea\n2\ta tree\n")
    Path("numbers.csv").write_text("id,year\n1,2001\n2,2002\n")
    Path("names.csv").write_text("id,text\n")
    Path("nothing").mkdir()
    TABLE.to_csv("t.csv", index=False)
    status, out, error = run_lsa(line)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert message in error
