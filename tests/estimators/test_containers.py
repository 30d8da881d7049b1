"""Data frames of every library, xarray, and Dask arrays of sparse chunks."""

import datetime
import decimal

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import steadysvd as ss
from tests.estimators.inputs import create_correlated_table, draw_normal, to_sparse_chunks

parametrize_frames = pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
X = create_correlated_table(12, 3)
COLUMNS = dict(zip("abc", X.T, strict=True))


@parametrize_frames
def test_frames_give_the_same_labels_and_results(create_frame):
    frame = create_frame(COLUMNS)
    model = ss.PCA(positive="b").fit(frame)
    assert (
        model.feature_names_in_.tolist() == model.summary().loadings.index.tolist() == list("abc")
    )
    assert_allclose(model.transform(frame), ss.PCA(positive=1).fit_transform(X))
    with pytest.raises(ValueError, match="feature names"):
        model.transform(create_frame(dict(reversed(COLUMNS.items()))))
    assert list(ss.rolling_pca(frame, 5).loadings()) == list("abc")
    assert ss.TruncatedSVD().fit(frame).feature_names_in_.tolist() == list("abc")
    target = create_frame({"u": draw_normal((12,))})
    for y in target, target["u"]:
        assert_allclose(ss.CCA().fit(frame, y).coef_, ss.CCA().fit(X, draw_normal((12,))).coef_)
    assert ss.CCA().fit(frame, target).summary().weights.index[-1] == ("y", "u")
    texts = create_frame({"text": ["ship ocean", "tree"]})
    for documents in texts, texts["text"]:
        assert ss.LSA().fit(documents).terms_ == ["ocean", "ship", "tree"]
    assert ss.LSA().fit(create_frame({"ship": [1, 0], "tree": [0, 2]})).search("tree")[0][0] == 1


@parametrize_frames
@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (
            [datetime.date(2020, 1, 1 + i) for i in range(12)],
            TypeError,
            "column 'd' of X holds dates",
        ),
        (np.arange(12).astype("M8[ms]"), TypeError, "column 'd' of X holds dates"),
        (np.arange(12).astype("m8[ms]"), TypeError, "column 'd' of X holds dates"),
        (["1"] * 11 + ["x"], ValueError, "row 11, column 'd' of X is the text 'x'"),
        ([1] * 11 + [None], ValueError, "row 11, column 'd' of X is missing"),
        ([True] * 11 + [None], ValueError, "row 11, column 'd' of X is missing"),
        ([None] * 12, ValueError, "column 'd' of X is missing .* in every row"),
    ],
)
def test_frames_get_the_same_errors(create_frame, column, error, message):
    with pytest.raises(error, match=message):
        ss.PCA().fit(create_frame(COLUMNS | {"d": column}))


@parametrize_frames
def test_integers_booleans_and_decimals_are_numbers(create_frame):
    counts = np.arange(12) % 5
    columns = {
        "i": counts.astype("u1"),
        "b": counts > 2,
        "d": [decimal.Decimal(int(c)) / 4 for c in counts],
    }
    expected = np.column_stack([counts, counts > 2, counts / 4]).mean(axis=0)
    assert_allclose(ss.PCA().fit(create_frame(columns)).mean_, expected)


@parametrize_frames
def test_a_single_precision_sum_among_double_columns_is_a_null_component(create_frame):
    a, b, c = create_correlated_table(500, 3).T
    frame = create_frame({"a": a.astype("f4"), "b": b, "sum": (a + b).astype("f4"), "c": c})
    model = ss.PCA(whiten=True).fit(frame)
    assert model.diagnostics_.kind.tolist() == ["data", "data", "data", "null"]
    assert_allclose(model.transform(frame).std(axis=0, ddof=1), [1, 1, 1, 0])
    assert ss.CCA().fit(frame, draw_normal((500, 5), 7)).x_rank_ == 3


def test_polars_output_and_lazy_frames():
    frame = pl.DataFrame(COLUMNS)
    pair = ss.CCA().set_output(transform="polars").fit_transform(frame[:, :2], frame[:, 2:])
    assert [variates.columns for variates in pair] == [["cca0"], ["cca0"]]
    assert ss.PCA().fit(frame.lazy()).feature_names_in_.tolist() == list("abc")


@pytest.fixture
def field():
    coords = {"time": pd.date_range("2020", periods=20), "lat": [10.0, 20], "lon": [1, 2, 3]}
    values = create_correlated_table(20, 6).reshape(20, 2, 3)
    return xr.DataArray(values, coords).assign_coords(season=("time", np.arange(20) % 4))


@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_data_array_keeps_its_coordinates(field, is_lazy):
    model = ss.PCA()
    scores = model.fit_transform(field.chunk(time=7) if is_lazy else field)
    assert scores.dims == ("time", "component")
    assert_allclose(scores, ss.PCA().fit_transform(field.values.reshape(20, 6)), atol=1e-12)
    xr.testing.assert_allclose(model.inverse_transform(scores), field)
    pattern = model.summary().loadings.to_xarray()["PC2"]
    assert_array_equal(pattern.sel(lat=20.0), model.components_[1, 3:])
    with pytest.raises(ValueError, match="column 0 of X is"):
        model.transform(field.isel(lat=[1, 0]))


def test_a_land_mask_comes_back_as_nan(field):
    ocean = field.where((field.lat > 10) | (field.lon > 1))
    model = ss.PCA(missing="impute").fit(ocean)
    xr.testing.assert_allclose(model.inverse_transform(model.transform(ocean)), ocean)


def test_the_other_estimators_keep_coordinates(field):
    x, y = field.isel(lat=0), field.isel(lat=1)
    model = ss.CCA().fit(x, y)
    for scores in *model.transform(x, y), ss.TruncatedSVD().fit_transform(field):
        assert scores.indexes["time"].equals(field.indexes["time"])
    assert model.predict(x).dims == ("time", "lon")
    assert ss.CCA().fit(x, y.isel(lon=0)).predict(x).shape == (20,)
    assert ss.rolling_pca(x, 5).index.equals(field.indexes["time"][4:])
    with pytest.raises(TypeError, match="X is a Dataset"):
        ss.PCA().fit(field.to_dataset(name="t"))


def test_sparse_chunks_on_a_distributed_cluster():
    x = sparse.random_array((3000, 40), density=0.05, rng=0).toarray()
    x[:, 3] = 1e7 + draw_normal((3000,))
    x[:, 4] = x[:, 5] + x[:, 6]
    lazy = da.from_array(x, (700, 25)).map_blocks(sparse.csr_matrix)
    with Client(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ):
        for model in ss.PCA(5), ss.PCA(scale=True), ss.TruncatedSVD(3):
            scores = model.fit_transform(lazy).compute()
            assert_allclose(scores, model.fit_transform(x), atol=1e-6)


def test_sparse_chunks_beside_other_tables():
    x = sparse.random_array((1500, 9), density=0.2, rng=0).toarray()
    expected = ss.CCA().fit(x[:, :5], x[:, 5:]).correlations_
    for y in x[:, 5:], da.from_array(x[:, 5:], 400), to_sparse_chunks(x[:, 5:], 400):
        assert_allclose(ss.CCA().fit(to_sparse_chunks(x[:, :5], 600), y).correlations_, expected)
    streamed = ss.StreamingSVD().update(to_sparse_chunks(x, 600)).result()
    assert_allclose(streamed.S, np.linalg.svdvals(x))
    x[1234, 2] = np.nan
    with pytest.raises(ValueError, match="row 1234, column 2 of X is missing"):
        ss.PCA(2).fit(to_sparse_chunks(x, 600))


def test_sparse_chunks_too_large_to_be_dense_are_solved():
    n = 200_000  # a dense chunk would take 80 GB
    x = sparse.diags_array(np.r_[900.0, 500, 200, np.ones(n - 3)], format="csr")
    lazy = da.from_array(x, (n // 4, n), asarray=False, name="diagonal")
    for model in ss.PCA(2), ss.TruncatedSVD(2):
        assert model.fit_transform(lazy).compute().shape == (n, 2)
        assert_allclose(model.singular_values_, [900, 500], rtol=1e-5)
