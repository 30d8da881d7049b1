import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.linalg import hadamard
from sklearn import decomposition

import steadysvd as ss

FRAME = pd.DataFrame(
    hadamard(8)[:, 1:4] * [3.0, 2, 1], list("pqrstuvw"), ["gdp", r"$\broken$", "jobs"]
)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def get_tick_labels(ax):
    return [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize("estimator", [ss.PCA, decomposition.PCA])
def test_loadings_as_labelled_bars(ax, estimator):
    assert ss.plot.loadings(estimator().fit(FRAME), components=[1, 3], ax=ax) is ax
    assert_allclose([bar.get_height() for bar in ax.patches], [1, 0, 0, 0, 0, 1], atol=1e-14)
    assert get_tick_labels(ax)[::2] == ["gdp", "jobs"]
    assert ax.get_legend_handles_labels()[1] == ["PC1", "PC3"]
    ax.figure.savefig(io.BytesIO())  # the second name is not taken for mathematics


def test_many_loadings_as_lines(ax):
    wave = np.sin(np.arange(500) / 40)
    ss.plot.loadings(wave, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), wave)
    assert len(get_tick_labels(ax)) < 15


def test_loadings_of_both_sides_of_a_cca(ax):
    x = FRAME[["gdp", "jobs"]]
    ss.plot.loadings(ss.CCA().fit(x, x.to_numpy() @ [1, 4]), ax=ax)
    assert_allclose([bar.get_height() for bar in ax.patches], [0.6, 0.8, 1])
    assert get_tick_labels(ax) == ["gdp", "jobs", "y0"]


def test_biplot(ax):
    assert ss.plot.biplot(ss.PCA().fit(FRAME), FRAME, components=(1, 3), ax=ax) is ax
    assert_allclose(ax.lines[0].get_xydata(), FRAME[["gdp", "jobs"]], atol=1e-14)
    positions = {text.get_text(): text.get_position() for text in ax.texts}
    assert set(FRAME.index) < set(positions)
    assert positions["gdp"][0] == pytest.approx(3 * positions["jobs"][1])
    assert ax.get_ylabel() == "PC3 (7.1% of variance)"
    ax.figure.savefig(io.BytesIO())


def test_biplot_of_the_longest_arrows_alone(ax):
    x = np.random.default_rng(0).standard_normal((40, 100))
    ss.plot.biplot(ss.PCA(2).fit(x), ax=ax)
    tips = np.array([text.get_position() for text in ax.texts if text.get_text()])
    assert len(tips) == 20
    assert ax.get_xlim()[0] < tips[:, 0].min() < tips[:, 0].max() < ax.get_xlim()[1]


def test_bad_arguments(ax):
    model = ss.PCA(2).fit(FRAME)
    for call, message in [
        (lambda: ss.plot.loadings(ss.PCA(), ax=ax), "no fitted components"),
        (lambda: ss.plot.loadings(model, components=3, ax=ax), "between 1 and 2"),
        (lambda: ss.plot.loadings(model, labels="ab", ax=ax), "2 names"),
        (lambda: ss.plot.biplot(model, components=(0, 1), ax=ax), "at least 1"),
        (lambda: ss.plot.biplot(model, components=[1], ax=ax), "a pair"),
        (lambda: ss.plot.biplot(ss.PCA(1).fit(FRAME), ax=ax), "two components"),
        (lambda: ss.plot.biplot(FRAME, ax=ax), "fitted PCA"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
