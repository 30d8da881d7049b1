"""torch and JAX are optional, and a NumPy call imports neither."""

import subprocess
import sys

SCRIPT = """
import sys
import steadysvd as ss

assert ss.svd([[3, 0], [0, 4]]).S.tolist() == [4, 3]
loaded = {"torch", "jax", "steadysvd._linalg.low_rank", "steadysvd.tracking"} & set(sys.modules)
assert not loaded, loaded

sys.modules["torch"] = None  # as if it were not installed
assert ss.schatten_norm([[3, 0], [0, 4]], 1) == 7
try:
    ss.nn
except ImportError as error:
    print(error)
"""


def test_without_torch_the_rest_works_and_nn_says_how_to_install_it():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert 'pip install ".[torch]"' in process.stdout
