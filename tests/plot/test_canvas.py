import ml_dtypes
import numpy as np
import pytest

from steadysvd.plot import canvas


def test_bfloat16_values_can_be_plotted():
    values = np.array([2, 1], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(canvas.as_real_array(values, "source"), [2.0, 1.0], strict=True)


def test_masked_values_become_gaps():
    values = np.ma.masked_equal([2, -9999], -9999)
    np.testing.assert_array_equal(canvas.as_real_array(values, "source"), [2, np.nan])


@pytest.mark.parametrize("values", [[1j], ["1"]])
def test_values_that_are_not_real_are_rejected(values):
    with pytest.raises(TypeError, match="source must hold"):
        canvas.as_real_array(values, "source")
