"""Every public name has a complete numpydoc docstring, and docs/api.md is generated from them."""

import ast
import doctest
import inspect
import re
import textwrap

import numpy as np
import pytest
from numpydoc.validate import validate

import steadysvd as ss
from scripts import generate_api
from tests.test_docs import example_directory  # noqa: F401

#: Missing or misordered sections, and undocumented, unknown or misordered parameters.
STRUCTURE_CHECKS = {"GL06", "GL07", "GL08", "SS01", "PR01", "PR02", "PR03", "PR07", "RT01", "YD01"}
VALIDATOR_NAME = re.compile(r"_?(as|check|validate|require)_")


def iter_public_objects():
    """Yield each name, its object, and the namespace that the API page gives its examples."""
    for _, objects in generate_api.iter_public_modules():
        namespace = {name.rpartition(".")[2]: value for name, value in objects.items()}
        for name, value in objects.items():
            if callable(value):
                yield pytest.param(name, value, namespace, id=name)
                for member_name, member in generate_api.get_public_members(value).items():
                    qualified_name = f"{name}.{member_name}"
                    yield pytest.param(qualified_name, member, namespace, id=qualified_name)


def can_raise(function):
    """Return whether the function has a ``raise`` statement or calls a validator."""
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))):
        callee = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.Raise) or VALIDATOR_NAME.match(callee):
            return True
    return False


parametrize_objects = pytest.mark.parametrize(
    ("name", "value", "namespace"), list(iter_public_objects())
)


@parametrize_objects
def test_the_docstring_is_complete(name, value, namespace):
    docstring = generate_api.parse_docstring(value)
    assert docstring["Summary"]
    if generate_api.is_property(value):
        return
    errors = dict(validate(name)["errors"])
    if inspect.isclass(value) and docstring["Attributes"] and not docstring["Parameters"]:
        errors.pop("PR01", None)  # a result class documents its fields as attributes
    problems = [message for code, message in errors.items() if code in STRUCTURE_CHECKS]
    if not docstring["Examples"]:
        problems.append("No Examples section found")
    if inspect.isroutine(value) and can_raise(value) and not docstring["Raises"]:
        problems.append("No Raises section found")
    assert not problems, "; ".join(problems)


@pytest.mark.usefixtures("example_directory")
@parametrize_objects
def test_the_examples_use_only_public_names(name, value, namespace):
    globs = {"np": np, "ss": ss, **namespace}
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(value) or "", globs, name, None, None)
    assert not doctest.DocTestRunner(verbose=False).run(test).failed


def test_the_api_page_is_current():
    is_current = generate_api.PAGE_PATH.read_text(encoding="utf-8") == generate_api.generate_page()
    assert is_current, "run .venv/bin/python scripts/generate_api.py"
