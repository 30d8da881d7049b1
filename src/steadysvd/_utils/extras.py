"""Error messages for missing optional dependencies."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: The newest Python version for each package that pyproject.toml omits on later versions.
_MAX_PYTHON_VERSIONS = {"h5py": (3, 14)}


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the import of an optional package, so that its absence names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'run pip install ".[{extra}]" in the steadysvd checkout'
        max_version = _MAX_PYTHON_VERSIONS.get(error.name or "")
        if max_version and sys.version_info[:2] > max_version:
            major, minor = max_version
            advice = (
                f"the {extra} extra includes it only up to Python {major}.{minor}, so use that "
                f"version, or run pip install {error.name} if it has a build for this one"
            )
        raise ImportError(
            f"{purpose} needs {error.name}, which is not installed: {advice}", name=error.name
        ) from error
