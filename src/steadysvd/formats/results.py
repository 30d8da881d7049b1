"""Another program's SVD in its files: which variables are A, U, S and V or Vh."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array, adjoint
from steadysvd._utils.messages import format_list
from steadysvd.formats.matrix import DEFAULT_READ_OPTIONS, Matrix, ReadOptions
from steadysvd.formats.readers import Source, find_variable_name
from steadysvd.formats.writers import FACTOR_NAMES

#: Whether a stored right factor is V or its conjugate transpose.
RightFactorName = Literal["V", "Vh"]

#: The role of each usual name, in any letter case. The first match for a role is used.
_ROLES = {"u": "U", "vh": "Vh", "vt": "Vh", "v": "V", "a": "A"}
_ROLES |= dict.fromkeys(("s", "d", "sigma", "sv", "svals"), "S")


class StoredResult(NamedTuple):
    """U, S and Vh as they were stored, with their matrix and its labels if the files have them."""

    name: str
    factors: tuple[Array, Array, Array]
    matrix: Matrix | None
    rows: Sequence[str] | None
    columns: Sequence[str] | None


def open_results(
    paths: Sequence[Path], result_count: int, options: ReadOptions = DEFAULT_READ_OPTIONS
) -> list[list[Source]]:
    """Group ``paths`` into results, each one file of variables or one file for each factor."""
    pending: list[Source] = []
    for path in paths:  # out.csv stands for the three files that "-o out.csv" writes
        parts = [path.parent / f"{path.stem}_{name}{path.suffix}" for name in FACTOR_NAMES]
        is_split = not path.exists() and all(map(Path.exists, parts))
        pending += [Source(part, options) for part in (parts if is_split else [path])]
    groups: list[list[Source]] = []
    while pending:
        has_matrix = (result_count, len(pending)) == (1, 4)
        file_count = 3 + has_matrix if len(pending[0].names) == 1 else 1
        if len(pending) < file_count:
            advice = "give one file with U, S and V, or three files"
            raise ValueError(f"{pending[0].path}: it holds one array, not a result: {advice}")
        groups, pending = [*groups, pending[:file_count]], pending[file_count:]
    if len(groups) != result_count:
        expected = "one result" if result_count == 1 else f"{result_count} results"
        raise ValueError(f"give {expected}, not {len(groups)}; a result is one file or three")
    return groups


def read_result(
    sources: Sequence[Source], var: str | None = None, right: RightFactorName | None = None
) -> StoredResult:
    """Read the result in one group of :func:`open_results`.

    ``var`` names the struct that holds it, or the matrix, or any roles as in ``U=P,V=Q``.
    """
    factors = _read_files(sources) if sources[1:] else _read_variables(sources[0], var)
    U, S = factors["U"].to_dense(), factors["S"].to_dense()
    is_matlab = any(source.path.suffix.lower() == ".mat" for source in sources)
    if is_matlab and U.ndim == 3 and S.ndim == 2 and S.shape[1] == len(U):
        S = S.T  # a column of values for each page
    role = next(role for role in ("Vh", "V", "?") if role in factors)
    stored, values = factors[role], factors[role].to_dense()
    row_count, column_count = np.atleast_2d(values).shape[-2:]
    if role == "?" and not right and row_count == column_count:
        cause = "neither its name nor its shape distinguishes V from its transpose"
        raise ValueError(f"{sources[-1].path}: {cause}: add --right V or --right Vh")
    role = role if role != "?" else right or ("V" if row_count > column_count else "Vh")
    Vh = adjoint(values) if role == "V" and values.ndim > 1 else values
    columns = stored.rows if role == "V" else stored.columns
    name = " ".join(str(source.path) for source in sources)
    return StoredResult(name, (U, S, Vh), factors.get("A"), factors["U"].rows, columns)


def _read_variables(source: Source, var: str | None) -> dict[str, Matrix]:
    names, roles = source.names, {}
    if var and "=" in var:
        for role, _, name in (pair.partition("=") for pair in var.split(",")):
            if not (known_role := _ROLES.get(role.strip().lower())):
                raise ValueError(f"--var: {role!r} is none of U, S, Vh, V, A")
            roles[known_role] = source.select_variable(name.strip())
    elif var and (fields := [name for name in names if name.startswith(f"{var}.")]):
        names = fields + [name for name in names if name in ("A", "a")]
    elif var:
        roles["A"] = source.select_variable(var)

    unassigned = [name for name in names if name not in roles.values()]
    for alias, role in _ROLES.items():
        match = find_variable_name(unassigned, [alias.upper(), alias.title(), alias])
        if match and not any(other[0] == role[0] for other in roles):  # V and Vh are one role
            roles[role] = match
    for role, description in (("U", "U"), ("S", "S"), ("V", "V or Vh")):
        if not any(other[0] == role for other in roles):
            advice = f"it has {format_list(names) or 'no numbers'}: choose with --var {role}=NAME"
            raise ValueError(f"{source.path}: there is no variable {description}; {advice}")
    return {role: source.matrix(name) for role, name in roles.items()}


def _read_files(sources: Sequence[Source]) -> dict[str, Matrix]:
    """Assign roles from the files' names, or else in the order (A,) U, S, V."""
    words = (re.findall(r"[^\W\d_]+", source.path.stem.lower()) for source in sources)
    roles = [next((_ROLES[w] for w in reversed(stem) if w in _ROLES), "") for stem in words]
    expected = ["A", "U", "S", "V"][-len(sources) :]
    if sorted(role[:1] for role in roles) != sorted(expected):
        roles = [*expected[:-1], roles[-1] if roles[-1] in ("V", "Vh") else "?"]
    return {r: s.matrix(s.select_variable(None)) for r, s in zip(roles, sources, strict=True)}
