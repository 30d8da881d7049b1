from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "deterministic", derandomize=True, deadline=None, max_examples=60, database=None
)
settings.load_profile("deterministic")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Return the directory of external data and reference results, which is not in the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return SHARED_DATA


@pytest.fixture(autouse=True, scope="session")
def disable_cold_start():
    """Keep the engine that a test gets independent of the tests before it and of the cache."""
    from steadysvd._pipeline import cold_start

    cold_start.remaining_call_count = 0
