import numpy as np
import psutil
import pytest
from scipy import sparse

import steadysvd as ss
from steadysvd._utils import memory

LIMIT = 100_000_000
V1_UNLIMITED = 9223372036854771712


@pytest.fixture
def create_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CGROUP_MOUNT_PATH", tmp_path)

    def write_files(membership, files):
        if membership:
            (tmp_path / "membership").write_text(f"{membership}\n")
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        memory._get_system_limit.cache_clear()

    yield write_files
    memory._get_system_limit.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        pytest.param("0::/", {"memory.max": LIMIT}, id="v2 container"),
        pytest.param("0::/a/b:c", {"a/b:c/memory.max": LIMIT}, id="v2 nested"),
        pytest.param("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": LIMIT}, id="v2 ancestor"),
        pytest.param(
            "4:memory:/docker/1\n1:cpu,cpuacct:/\n0::/",
            {"memory/memory.limit_in_bytes": LIMIT},
            id="v1 container",
        ),
        pytest.param(
            "4:memory:/job",
            {"memory/job/memory.limit_in_bytes": LIMIT, "memory/memory.limit_in_bytes": 2 * LIMIT},
            id="v1 nested",
        ),
    ],
)
def test_a_cgroup_limit_is_respected(create_cgroup, membership, files):
    create_cgroup(membership, files)
    assert memory.get_memory_limit() == LIMIT
    with pytest.raises(ValueError, match=r"GB of memory and the limit is 0\.1 GB"):
        ss.svd(sparse.diags_array(np.ones(5000)), engine="lapack")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (None, {}),
        ("0::/", {"memory.max": "max"}),
        ("4:memory:/", {"memory/memory.limit_in_bytes": V1_UNLIMITED}),
    ],
)
def test_physical_memory_is_the_default_limit(create_cgroup, membership, files):
    create_cgroup(membership, files)
    assert memory.get_memory_limit() == psutil.virtual_memory().total
