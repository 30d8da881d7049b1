"""Every example in the manual and in the docstrings runs, and every link target exists."""

import doctest
import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import steadysvd as ss
from steadysvd.cli.app import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
MODULES_WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "src").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """Work in a temporary directory with a copy of examples/, and plot without a display."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    for language, code in CODE_BLOCK.findall(text):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith(("steadysvd ", "scripts/steadysvd ")):
                # A command that is expected to fail gives its exit status in a comment.
                status = re.search(r"#.*status (\d)", line)
                expected = int(status[1]) if status else 0
                assert run(shlex.split(line, comments=True)[1:]) == expected, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("module_name", MODULES_WITH_EXAMPLES)
def test_the_docstring_examples_run(module_name):
    module = importlib.import_module(module_name)
    results = doctest.testmod(module, globs={"np": np, "ss": ss, **vars(module)})
    assert results.attempted
    assert not results.failed
