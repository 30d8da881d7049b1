"""Write docs/api.md from the public docstrings: ``.venv/bin/python scripts/generate_api.py``."""

import importlib
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from annotationlib import Format
from numpydoc.docscrape import NumpyDocString, Parameter

import steadysvd

PAGE_PATH = Path(__file__).parents[1] / "docs" / "api.md"

#: Modules of which only some names are public. Every other module is listed by its ``__all__``.
PARTLY_PUBLIC_MODULES = {
    "formats": ["Matrix", "ReadOptions", "Source", "read_frame", "read_matrix"],
    "operators": ["centred"],
}
FIELD_SECTIONS = "Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises"

INTRODUCTION = """\
# API

<!-- Generated from the docstrings by scripts/generate_api.py. Do not edit. -->

The names on this page are the public ones; every other module may change. `import steadysvd as ss`
loads no numerical library until a name is used.

Invalid input raises `ValueError` or `TypeError`. Non-finite input, a matrix that should be positive
definite and is not, and a failure to converge raise `numpy.linalg.LinAlgError`, which is a
`ValueError`. A missing extra raises `ImportError`.

The examples assume `import numpy as np`, `import steadysvd as ss`, and that the names of the
documented module are imported.

## Extras

| Extra | For |
|---|---|
| `stats` | `PCA`, `CCA` and `LSA` as estimators |
| `files` | Excel and, on Python 3.14, MATLAB v7.3 |
| `image`, `audio` | Image and sound files |
| `plot` | `plot` and `--plot` |
| `dask` | Dask input and `--scheduler` |
| `all` | All of the above |
| `torch` | Tensors and `nn` |
| `jax` | JAX arrays |"""


def iter_public_modules() -> Iterator[tuple[ModuleType, dict[str, Any]]]:
    """Yield each public module, with its public objects by qualified name."""
    module_names = ["steadysvd", *(f"steadysvd.{name}" for name in PARTLY_PUBLIC_MODULES)]
    for module_name in module_names:  # the loop appends submodules
        module = importlib.import_module(module_name)
        names = PARTLY_PUBLIC_MODULES.get(module_name.removeprefix("steadysvd."))
        names = names or (dir(module) if module is steadysvd else module.__all__)
        objects = {}
        for name in sorted(names, key=lambda name: (name.casefold(), name)):
            if not inspect.ismodule(value := getattr(module, name)):
                objects[f"{module.__name__}.{name}"] = value
            elif value.__name__ not in module_names:
                module_names.append(value.__name__)
        if objects:
            yield module, objects


def get_public_members(value: Any) -> dict[str, Any]:
    """Return the public methods and properties that steadysvd defines for a class."""
    members = {}
    for name in dir(value) if inspect.isclass(value) else ():
        if not name.startswith("_"):
            member = inspect.getattr_static(value, name)
            member = member if is_property(member) else getattr(value, name)
            function = getattr(member, "fget", getattr(member, "func", member))
            if inspect.isroutine(function) and is_defined_in_steadysvd(function):
                members[name] = member
    return members


def is_property(value: Any) -> bool:
    return isinstance(value, property | cached_property)


def is_defined_in_steadysvd(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("steadysvd")


def format_markup(lines: list[str]) -> str:
    """Convert the reStructuredText that the docstrings use to Markdown."""
    text = re.sub(r":\w+:`~?([^`]+)`", r"`\1`", "\n".join(lines))
    return text.replace("``", "`").replace("::\n", ":\n").strip()


def format_signature(name: str, value: Any) -> str:
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = name.rpartition(".")[2] + str(inspect.Signature(parameters))
    return f"```text\n{textwrap.fill(text, 96, subsequent_indent='    ')}\n```"


def format_field(field: Parameter) -> str:
    label = f"`{field.name or field.type}`"
    if field.name and field.type:
        label += f" ({format_markup([field.type])})"
    description = textwrap.indent(format_markup(field.desc), "  ").lstrip()
    return f"- {label}: {description}" if description else f"- {label}"


def format_examples(lines: list[str]) -> Iterator[str]:
    for paragraph in "\n".join(lines).split("\n\n"):
        prose, prompt, code = paragraph.partition(">>>")
        yield format_markup([prose])
        if prompt:
            yield f"```pycon\n{prompt}{code}\n```"


def parse_docstring(value: Any) -> NumpyDocString:
    return NumpyDocString(inspect.getdoc(value) or "")


def iter_object_blocks(name: str, value: Any, heading: str = "###") -> Iterator[str]:
    """Yield the Markdown blocks for a function, class, method or constant."""
    yield f"{heading} `{name}`"
    if not callable(value):
        yield f"The constant `{value!r}`."
        return
    docstring = parse_docstring(value)
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        yield format_signature(name, value)
    yield format_markup(docstring["Summary"])
    yield format_markup(docstring["Extended Summary"])

    members = get_public_members(value)
    documented_names = ", ".join(field.name for field in docstring["Attributes"]).split(", ")
    docstring["Attributes"] = docstring["Attributes"] + [
        Parameter(member_name, "", parse_docstring(member)["Summary"])
        for member_name, member in members.items()
        if is_property(member) and member_name not in documented_names
    ]
    for section in FIELD_SECTIONS:
        if fields := docstring[section]:
            yield f"**{section}**"
            yield "\n".join(map(format_field, fields))
    for section in ("Notes", "References", "Examples"):
        if docstring[section]:
            yield f"**{section}**"
            yield from format_examples(docstring[section])
    for member_name, member in members.items():
        if not is_property(member):
            yield from iter_object_blocks(f"{name}.{member_name}", member, "####")


def format_index(objects: dict[str, Any]) -> str:
    anchor_counts: Counter[str] = Counter()
    rows = ["| Name | Summary |", "|---|---|"]
    for name, value in objects.items():
        summary = parse_docstring(value)["Summary"] if callable(value) else ["A constant."]
        cell = format_markup([" ".join(summary)]).replace("|", r"\|")
        anchor = name.replace(".", "").lower()
        # Markdown numbers repeated anchors, such as those of `SVD` and `svd`.
        suffix = f"-{anchor_counts[anchor]}" if anchor_counts[anchor] else ""
        anchor_counts[anchor] += 1
        rows.append(f"| [`{name.rpartition('.')[2]}`](#{anchor}{suffix}) | {cell} |")
    return "\n".join(rows)


def generate_page() -> str:
    blocks = [INTRODUCTION]
    for module, objects in sorted(iter_public_modules(), key=lambda item: item[0].__name__):
        summary = (inspect.getdoc(module) or "").partition("\n\n")[0]
        blocks += [f"## `{module.__name__}`", format_markup([summary]), format_index(objects)]
        for name, value in objects.items():
            blocks += iter_object_blocks(name, value)
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(generate_page(), encoding="utf-8")
