import os
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

import steadysvd as ss

USER_SCRIPT = """\
from typing import Any, assert_type

import numpy as np
import steadysvd as ss
from numpy.typing import NDArray


class Tensor:  # the part of torch's class that the overloads read; torch is slow to check
    def detach(self) -> "Tensor":
        return self


assert_type(ss.svd(Tensor(), k=np.int64(1)).U, Tensor)
assert_type(ss.eigh(Tensor(), k=1, which="smallest").eigenvalues, Tensor)
assert_type(ss.shrink(Tensor(), 0.5), Tensor)
assert_type(ss.svd(np.eye(3)).reconstruct(), NDArray[Any])
assert_type(ss.low_rank([[1.0]], k=1), NDArray[Any])
u, s, vh = ss.svd(np.eye(3), k=2)
version: str = ss.__version__
ss.sdv(np.eye(3))
ss.svd(np.eye(3), full_matrixes=True)
ss.svd(np.eye(3), engine="lapak")
"""


def test_import_loads_no_numerical_library():
    code = "import sys, steadysvd; sys.exit(bool({'numpy', 'numba', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_star_import_provides_every_name_except_nn():
    namespace = {}
    exec("from steadysvd import *", namespace)
    assert {"svd", "PCA", "Tracker"} <= set(namespace)
    assert set(dir(ss)) - set(namespace) == {"nn"}


def test_a_misspelled_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="sdv"):
        ss.sdv  # noqa: B018


def test_mypy_flags_only_the_misspellings_in_a_user_script(tmp_path):
    pytest.importorskip("mypy")
    script = tmp_path / "script.py"
    script.write_text(USER_SCRIPT)
    root = Path(__file__).parents[2]
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-error-summary"]
    environment = os.environ | {"MYPYPATH": str(root / "src")}
    process = subprocess.run(
        [*command, script], capture_output=True, text=True, cwd=root, env=environment, check=False
    )
    lines = [line for line in process.stdout.splitlines() if ": error:" in line]
    errors = [next(group) for _, group in groupby(lines, lambda line: line.split(": ")[0])]
    assert len(errors) == 3, process.stdout + process.stderr
    assert '"sdv"' in errors[0]
    assert '"full_matrixes"' in errors[1]
    assert "overload" in errors[2]
