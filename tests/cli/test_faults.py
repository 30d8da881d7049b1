"""A signal or a full disk stops the command promptly, and leaves no partial file."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from steadysvd.cli.app import run
from tests.image.test_compression import create_photo

resource = pytest.importorskip("resource", reason="needs POSIX signals and resource limits")

DRINKS = Path(__file__).parents[2] / "examples" / "drinks.csv"
TABLE_SUFFIXES = ".csv", ".npy", ".npz", ".mat", ".mtx", ".parquet", ".json"

IMMEDIATE_SIGNAL = "signal.raise_signal({})"
#: A native call that runs for hours without handling signals, like a large LAPACK call.
SIGNAL_IN_NATIVE_CALL = (
    "(threading.Timer(0.2, os.kill, (os.getpid(), {})).start(),"
    " hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1, 1024))"
)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "trigger", [IMMEDIATE_SIGNAL, SIGNAL_IN_NATIVE_CALL], ids=["immediate", "in a native call"]
)
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_leaves_no_file(signal_number, trigger):
    code = (
        "import hashlib, os, signal, threading\n"
        "from steadysvd._utils import progress; from steadysvd.cli.app import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"progress.report_progress = lambda task, *_: task == 'writing' and "
        f"{trigger.format(signal_number)}\n"
        "main()"
    )
    command = [sys.executable, "-c", code, "svd", DRINKS, "-o", "f.csv"]
    process = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in process.stderr
    assert not os.listdir()


@pytest.mark.parametrize(
    "get_size_limit", [lambda size: size // 2, lambda size: size - 1], ids=["half", "last byte"]
)
@pytest.mark.parametrize(
    "command_line",
    [
        *(f"svd a.npy -o f{suffix}" for suffix in TABLE_SUFFIXES),
        "svd a.npy --plot f.png",
        "compress photo.png --k 5 -o f.svdz",
        "decompress photo.svdz -o f.png",
        "decompress photo.svdz -o f.jpg",
    ],
)
def test_a_full_disk_prints_one_error_and_leaves_no_file(capsys, command_line, get_size_limit):
    np.save("a.npy", np.random.default_rng(0).normal(size=(300, 4)))
    Image.fromarray(create_photo()).save("photo.png")
    assert run(["compress", "photo.png", "--k", "5", "-o", "photo.svdz"]) == 0
    before = sorted(os.listdir())
    assert run(command_line.split()) == 0
    written = set(os.listdir()).difference(before)
    size = max(map(os.path.getsize, written))
    for name in written:
        os.remove(name)
    capsys.readouterr()

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (get_size_limit(size), limits[1]))
    try:
        status = run(command_line.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert re.fullmatch(r"steadysvd: f(_U)?\.\w+: .*\n", capsys.readouterr().err)
    assert sorted(os.listdir()) == before
