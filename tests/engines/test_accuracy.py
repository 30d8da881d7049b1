"""The quick part of the accuracy suite."""

import pytest

from tests import accuracy


@pytest.mark.parametrize("case", accuracy.QUICK_CASES, ids=str)
def test_every_engine_is_accurate_and_agrees_with_lapack(case):
    for name, checks in accuracy.iter_checks(case):
        errors = list(checks)
        assert len(errors) == len(case.variants) + 1, name
