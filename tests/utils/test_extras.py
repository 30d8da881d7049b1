import sys

import pytest

from steadysvd._utils import extras


@pytest.mark.parametrize(
    ("version", "package", "advice"),
    [
        ((3, 14), "h5py", r'pip install "\.\[files\]"'),
        ((3, 15), "openpyxl", r'pip install "\.\[files\]"'),
        ((3, 15), "h5py", r"only up to Python 3\.14"),
    ],
)
def test_the_advice_depends_on_the_python_version(monkeypatch, version, package, advice):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        with pytest.raises(ImportError) as raised, extras.require_extra("files", "reading"):
            raise ModuleNotFoundError(name=package)
    raised.match(f"reading needs {package}.*{advice}")
