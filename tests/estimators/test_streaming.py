"""The forgetting factor of ``StreamingSVD``."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from steadysvd import StreamingSVD
from tests.estimators.inputs import create_correlated_table, draw_normal, orient_rows


@given(
    st.lists(st.integers(0, 3000), max_size=5),
    st.sampled_from([0.5, 0.999]),
    st.sampled_from([float, complex]),
)
def test_forgetting_weights_each_row_by_its_age_however_the_rows_are_batched(cuts, factor, dtype):
    a = create_correlated_table(3000, 4, dtype=dtype)
    _, S, Vh = np.linalg.svd(a * np.sqrt(factor) ** np.arange(3000)[::-1, None], False)
    *blocks, last = np.split(a, sorted(cuts))
    stream = StreamingSVD(forgetting=factor)
    for block in blocks:
        stream.update(block)
    result = stream.merge(StreamingSVD(forgetting=factor).update(last)).result()
    assert_allclose(result.S, S, rtol=1e-11)
    assert_allclose(result.Vh, orient_rows(Vh), atol=1e-10)
    assert stream.count == 3000


def test_forgetting_follows_a_moving_subspace():
    angles = np.linspace(0, np.pi / 2, 2000)
    rows = draw_normal((2000, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    following, remembering = (StreamingSVD(1, forgetting=f).update(rows) for f in (0.95, 1))
    assert_allclose(following.result().Vh, [[0, 1]], atol=0.03)
    assert_allclose(remembering.result().Vh, [[0.5**0.5] * 2], atol=0.05)


def test_invalid_forgetting_is_named():
    for factor in 0, 1.1:
        with pytest.raises(ValueError, match="forgetting must be above 0 and at most 1"):
            StreamingSVD(forgetting=factor)
    with pytest.raises(ValueError, match="other has forgetting"):
        StreamingSVD().merge(StreamingSVD(forgetting=0.9))
