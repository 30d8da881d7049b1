import pickle

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.linalg import hadamard, toeplitz
from sklearn import decomposition
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from steadysvd import PCA
from tests.estimators.inputs import (
    create_correlated_table,
    create_table_with_values,
    fit_in_batches,
    rng,
)


@pytest.fixture
def frame():
    names = ["gdp", "debt", "jobs", "rate"]
    return pd.DataFrame(
        create_correlated_table(12, 4), pd.Index(list("abcdefghijkl"), name="land"), names
    )


@pytest.mark.parametrize("name", ["scaled", "unscaled"])
def test_matches_r_prcomp(shared_data, name):
    data = pd.read_csv(shared_data / "tables/usarrests.csv", index_col=0)
    r = pd.read_csv(shared_data / f"tables/usarrests_prcomp_{name}.csv", index_col=0)
    summary = PCA(scale=name == "scaled", positive="Murder").fit(data).summary()
    assert_allclose(summary.importance["standard_deviation"], r.loc["sdev"], rtol=1e-13)
    assert_allclose(summary.loadings, r.loc[data.columns] * np.sign(r.loc["Murder"]), atol=1e-13)


def test_treasury_variance_ratios(shared_data):
    yields = pd.read_csv(shared_data / "tables/treasury_yields.csv", index_col=0)
    ratios = PCA(3).fit(yields.diff().iloc[1:]).explained_variance_ratio_
    assert_allclose(ratios, [0.665941, 0.197312, 0.063033], atol=5e-7)


def test_first_component_keeps_its_sign():
    model = PCA().fit([[-6.0, -8], [3, 4], [3, 4], [-0.8, 0.6], [0.8, -0.6]])
    assert_allclose(model.singular_values_**2, [150, 2])
    assert_allclose(model.components_, [[0.6, 0.8], [0.8, -0.6]])


def test_two_standardised_columns_tie_the_same_way_every_time():
    for seed in range(60):
        x = rng(seed).standard_normal((50, 2))
        expected = np.array([[1, 1], [1, -1]])[:: int(np.sign(np.corrcoef(x.T)[0, 1]))] / np.sqrt(2)
        for model in PCA().fit((x - x.mean(0)) / x.std(0)), fit_in_batches(PCA(scale=True), x, 7):
            assert_allclose(model.components_, expected, atol=1e-10)


def test_symmetric_loadings_survive_rounding():
    x = toeplitz(0.9 ** np.arange(30))
    expected = PCA(10).fit(x).components_
    for seed in range(10):
        perturbed = rng(seed).permutation(x * (1 + 2e-16 * rng(seed).standard_normal(x.shape)))
        assert_allclose(PCA(10).fit(perturbed).components_, expected, atol=1e-10)


def test_fraction_of_variance_on_sparse_input():
    assert PCA(0.9).fit(sparse.diags_array(np.arange(1.0, 9)).tocsr()).n_components_ == 5


@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e3), ("f4", 1e4), ("f8", 1e8), ("i8", 1e14)])
@pytest.mark.parametrize("copies", [250, 5000])
def test_huge_mean(dtype, offset, copies):
    scores = np.tile(hadamard(4)[:, 1:], (copies, 1)) * [3.0, 2, 1]
    x = (scores @ np.array([[1, 1, 0], [1, -1, 0], [0, 0, 1]]) + offset).astype(dtype)
    variances, rtol = np.array([18, 8, 1]) * len(x) / (len(x) - 1), 1e-6 if dtype == "f4" else 1e-12
    for model in PCA().fit(x), PCA().fit(sparse.csr_array(x)), fit_in_batches(PCA(), x, 333):
        assert_allclose(model.explained_variance_, variances, rtol=rtol)
        for rows in x, sparse.csr_array(x):
            assert_allclose(model.transform(rows), scores * np.sqrt([2, 2, 1]), rtol=10 * rtol)


def test_tiny_components_match_high_precision():
    x = create_table_with_values(40, 5, 10.0 ** -np.arange(0, 10, 2))[0] + 1
    with mpmath.workdps(50):
        centred = (mpmath.eye(40) - mpmath.ones(40) / 40) * mpmath.matrix(x)
        exact = np.array(mpmath.svd_r(centred, compute_uv=False), float).ravel()
    assert_allclose(PCA().fit(x).singular_values_, exact, rtol=0, atol=2e-15)


@pytest.mark.parametrize("smallest", [0.1, 4e-3, 1e-4, 1e-9])
def test_long_table_of_any_condition(smallest):
    values = np.geomspace(1, smallest, 12)
    x, axes = create_table_with_values(5000, 12, values)
    model = PCA().fit(x)
    assert_allclose(model.singular_values_, values, rtol=0, atol=3e-14)
    assert (abs(model.components_ - axes).max(axis=1) * values).max() < 1e-13


@pytest.mark.parametrize("shape", [(40, 2000), (500, 400)])
@pytest.mark.parametrize("values", [[1, 1e-3, 1e-6, 1e-9], [3, 2, 2, 2, 2, 2, 2, 2, 1], [2, 1]])
def test_few_of_many_components_when_tiny_equal_or_null(shape, values):
    x = create_table_with_values(*shape, values)[0]
    truncated, full = PCA(4).fit(x), PCA().fit(x)
    assert_allclose(truncated.singular_values_, [*values, 0, 0][:4], rtol=0, atol=3e-14)
    assert_allclose(truncated.components_, full.components_[:4], atol=1e-6)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(900, 20, None), (900, 20, 0.8), (30, 90, 29), (40, 600, 3), (500, 400, 4), (300, 700, 0.3)],
)
def test_every_kind_of_input_gives_one_answer(tmp_path, m, n, k, scale):
    x = create_table_with_values(m, n, 100 * 0.8 ** np.arange(min(m - 1, n, 40)))[0]
    x *= rng(2).random((m, n)) < 0.4
    x[:, 1] += 1e6 + rng(3).standard_normal(m)
    centred = (x - x[0]) - (x - x[0]).mean(axis=0)
    centred /= centred.std(axis=0, ddof=1) if scale else 1
    _, values, axes = np.linalg.svd(centred, full_matrices=False)
    ratios = values**2 / (values**2).sum()
    count = np.searchsorted(ratios.cumsum(), k) + 1 if isinstance(k, float) else k or n
    axes = (axes * np.sign((axes * abs(axes)).sum(axis=1))[:, None])[:count]

    np.save(tmp_path / "x.npy", x)
    forms = [x, np.asfortranarray(x), pd.DataFrame(x), np.load(tmp_path / "x.npy", mmap_mode="r")]
    forms += [sparse.csr_array(x), sparse.coo_matrix(x), da.from_array(x, (m // 3, n // 2))]
    fits = [(PCA(k, scale=scale).fit(form), form) for form in forms]
    for model, form in [*fits, (fit_in_batches(PCA(k, scale=scale), x, 37), x)]:
        assert_allclose(model.components_, axes, atol=1e-10)
        assert_allclose(model.explained_variance_ratio_, ratios[:count], rtol=1e-10)
        assert_allclose(np.asarray(model.transform(form)), centred @ axes.T, atol=1e-8)
        trailing = values[count:] ** 2 / (m - 1)
        assert model.noise_variance_ == pytest.approx(
            trailing.mean() if len(trailing) else 0, abs=1e-11
        )


@pytest.mark.parametrize("shape", [(3000, 20), (500, 400)])
def test_noise_variance_far_below_the_components(shape):
    values = np.r_[3.0, 2, 1, np.full(17, 1e-9)]
    model = PCA(3).fit(create_table_with_values(*shape, values)[0])
    expected = 17e-18 / (shape[0] - 1) / (shape[1] - 3)
    assert model.noise_variance_ == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("shape", [(200, 10), (500, 400)])
@pytest.mark.parametrize("unit", [1e-170, 1e140])
def test_extreme_units(shape, unit):
    x, axes = create_table_with_values(*shape, [5.0, 3, 2, 1])
    model = PCA(2, whiten=True).fit(x * unit)
    assert_allclose(model.components_, axes[:2], atol=1e-12)
    assert_allclose(model.explained_variance_ratio_, np.array([25, 9]) / 39)
    assert_allclose(model.transform(x * unit).std(axis=0, ddof=1), 1)
    units = np.where(np.arange(shape[1]) % 2, unit, 1)
    expected = PCA(2, scale=True).fit(x).components_
    assert_allclose(PCA(2, scale=True).fit(x * units).components_, expected, atol=1e-12)


def test_large_sparse_input_is_never_densified():
    n = 200_000
    x = sparse.diags_array(np.r_[900.0, 500, 200, rng(0).random(n - 3)])
    model = PCA(2).fit(x)
    assert_allclose(model.singular_values_, [900, 500], rtol=1e-5)
    assert model.transform(x).shape == (n, 2)
    with pytest.raises(ValueError, match="GB of memory"):
        PCA().fit(x)


def test_sparse_duplicates_are_summed_and_left_alone():
    x = sparse.csr_array((np.uint8([200, 100, 7]), [0, 0, 1], [0, 2, 3, 3]), shape=(3, 2))
    assert_allclose(PCA().fit(x).mean_, [100, 7 / 3])
    assert x.nnz == 3


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [None, 3, 0.9, "mle"])
def test_agrees_with_scikit_learn_up_to_sign(k, whiten):
    x, new = create_correlated_table(60, 6), create_correlated_table(5, 6)
    ours = PCA(k, whiten=whiten, svd_solver="full", random_state=0).fit(x)
    theirs = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(x)
    for name in vars(theirs):
        if name.endswith("_") and name != "components_":
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-10)
    scores = ours.transform(new)
    assert_allclose(abs(scores), abs(theirs.transform(new)), rtol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(theirs.transform(new)))
    theirs.whiten = False  # with it, scikit-learn's model covariance is not that of the data
    assert_allclose(ours.get_covariance(), theirs.get_covariance())
    assert_allclose(ours.get_precision(), theirs.get_precision())
    assert ours.score(new) == pytest.approx(theirs.score(new))


def test_mle_chooses_as_scikit_learn_does():
    for seed in range(30):
        x = rng(seed).standard_normal((80, 9)) * np.r_[1 + 2 * rng(seed).random(6) ** 3, 1, 1, 1]
        assert PCA("mle").fit(x).n_components_ == decomposition.PCA("mle").fit(x).n_components_
    assert PCA("mle").fit(create_table_with_values(50, 6, [3.0, 2, 1])[0]).n_components_ == 3


def test_scaled_model_is_in_the_columns_own_units():
    x = create_correlated_table(50, 4) * [1, 10, 100, 1000]
    model = PCA(scale=True, whiten=True).fit(x)
    assert_allclose(model.get_covariance(), np.cov(x.T))
    assert_allclose(
        model.score_samples(x), stats.multivariate_normal(x.mean(0), np.cov(x.T)).logpdf(x)
    )
    assert_allclose(model.inverse_transform(model.transform(x)), x)
    assert_allclose(np.cov(model.transform(x).T), np.eye(4), atol=1e-12)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 0), ("f4", 1e3)])
def test_whitening_does_not_magnify_rounding(dtype, offset):
    x = (create_correlated_table(500, 2) @ [[1, 0, 0.3], [0, 1, 0.7]] + offset).astype(dtype)
    for table in x, pd.DataFrame(x).assign(count=np.arange(500)).rename(columns=str):
        model = PCA(whiten=True).fit(table)
        deviations = model.transform(table).std(axis=0, ddof=1)
        assert_allclose(deviations, [*np.ones(len(deviations) - 1), 0], rtol=1e-4)
        assert model.summary().importance["rounding_doubt"].iloc[-1] == "null"
        with pytest.raises(ValueError, match="no density"):
            model.score(table)


def test_float32_gets_the_decisions_of_double():
    x = create_table_with_values(500, 400, 0.7 ** np.arange(30))[0].astype("f4")
    single, double = PCA(5).fit(x), PCA(5).fit(x.astype(float))
    assert single.components_.dtype == single.transform(x).dtype == np.float32
    assert_allclose(single.components_, double.components_, atol=1e-7)
    assert single.noise_variance_ == pytest.approx(double.noise_variance_, rel=1e-10)


def test_no_rows_to_transform(frame):
    assert PCA(2).fit(frame).transform(frame.iloc[:0]).shape == (0, 2)


def test_constant_table():
    model = PCA(whiten=True).fit(np.full((5, 3), 0.1))
    assert_array_equal(model.components_, np.eye(3))
    assert not model.explained_variance_ratio_.any()
    assert not model.transform(np.ones((2, 3))).any()


def test_positive(frame):
    default = PCA().fit(frame).components_
    for column, j in ("debt", 1), (2, 2), (-1, 3):
        assert_allclose(
            PCA(positive=column).fit(frame).components_, default * np.sign(default[:, [j]])
        )
    listed = PCA(positive=["rate", None, "gdp"]).fit(-frame).components_
    assert_allclose(listed, default * np.sign([[default[0, 3]], [1], [default[2, 0]], [1]]))


def test_positive_leaves_a_zero_loading_to_the_convention():
    for seed in range(10):
        scores = create_table_with_values(30, 3, [1.0, 1, 1], seed)[0] * [3, 2, 1]
        x = scores @ np.array([[0, 0.6, 0.8], [1, 0, 0], [0, 0.8, -0.6]])
        assert_allclose(PCA(positive=0).fit(x).components_[0], [0, 0.6, 0.8], atol=1e-13)


def test_signs_changed_by_the_user_are_honoured(frame):
    model = PCA(2).fit(frame)
    before = model.transform(frame)
    model.components_ = -model.components_
    assert_allclose(model.transform(frame), -before)


def test_summary_distinguishes_rounding_from_sampling():
    x = hadamard(256)[:, 1:7] * [20, 10, 9.8, 3, 3, 0]
    summary = PCA().fit(x).summary()
    assert summary.importance["rounding_doubt"].tolist() == [
        "",
        "",
        "",
        "cluster",
        "cluster",
        "null",
    ]
    assert summary.importance["sampling_doubt"].tolist() == [False, True, True, True, True, False]
    assert "Sampling doubt, PC2 and PC3; PC4 and PC5" in str(summary)
    assert PCA(2).fit(x).summary().importance["sampling_doubt"].tolist() == [False, True]


def test_a_tie_is_flagged_unless_positive_is_given():
    x = hadamard(64)[:, 1:3] @ [[3, 3], [1, -1]]
    assert PCA().fit(x).summary().importance["rounding_doubt"].tolist() == ["", "tie"]
    assert "Rounding doubt: none" in str(PCA(positive=1).fit(x).summary())


def test_equal_variances_are_flagged_for_sampling_95_times_in_100():
    tables = rng(0).standard_normal((400, 100, 2))
    flagged = sum("Sampling doubt, PC1" in PCA().fit(x).summary().notes[-1] for x in tables)
    assert 365 <= flagged <= 393


def test_labels_and_pipelines(frame):
    model = clone(PCA(2, scale=True, positive="gdp")).set_output(transform="pandas")
    scores = model.fit_transform(frame)
    assert scores.index.equals(frame.index)
    assert scores.columns.tolist() == ["pca0", "pca1"]
    assert model.summary().loadings.index.tolist() == list(frame)
    assert pickle.loads(pickle.dumps(model)).transform(frame).equals(scores)
    pipeline = make_pipeline(PCA(), LinearRegression()).fit(frame, frame["gdp"])
    assert_allclose(pipeline.predict(frame), frame["gdp"])


def test_a_fitted_model_holds_no_rows():
    assert len(pickle.dumps(PCA(2).fit(pd.DataFrame(create_correlated_table(20_000, 3))))) < 5000


@estimator_checks.parametrize_with_checks(
    [PCA(), PCA(1, scale=True, whiten=True, missing="impute", rotation="varimax")]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learn_label_checks(check):
    check("PCA", PCA())


def test_partial_fit_waits_for_enough_rows_and_survives_a_bad_batch():
    x = create_correlated_table(30, 4)
    model = PCA(3, scale=True).partial_fit(x[:1])
    with pytest.raises(ValueError, match="at least 3 rows"):
        model.transform(x)
    with pytest.raises(ValueError, match="row 1, column 0"):
        model.partial_fit([[1, 2, 3, 4], [np.nan, 0, 0, 0]])
    assert model.partial_fit(x[1:10]).components_.shape == (3, 4)
    model = pickle.loads(pickle.dumps(model.partial_fit(x[10:])))
    assert model.n_samples_ == 30
    assert_allclose(model.transform(x), PCA(3, scale=True).fit_transform(x), atol=1e-12)


def test_partial_fit_continues_a_fit_or_says_why_not():
    x = create_correlated_table(40, 5)
    continued = PCA(2).fit(x[:25]).partial_fit(x[25:])
    assert_allclose(continued.components_, PCA(2).fit(x).components_)
    assert continued.fit(x[:5]).n_samples_ == 5
    wide = create_table_with_values(700, 600, [3.0, 2, 1])[0]
    with pytest.raises(ValueError, match="every batch to partial_fit"):
        PCA(2).fit(wide).partial_fit(wide)


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array, lambda x: da.from_array(x, 100)])
@pytest.mark.parametrize("column_count", [3, 400])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "missing"), (-np.inf, "infinite")])
def test_nonfinite_cells_are_named(form, column_count, value, word):
    x = create_table_with_values(500, column_count, [3.0, 2, 1])[0]
    model = PCA(2).fit(x)
    x[321, 2] = value
    for call in PCA(2).fit, PCA().partial_fit, lambda rows: np.asarray(model.transform(rows)):
        with pytest.raises(ValueError, match=f"row 321, column 2 of X is {word}"):
            call(form(x))


def test_errors_use_the_labels(frame):
    stray = frame["debt"].astype(str).where(frame.index != "c", "n/a?")
    for bad, message in [
        (
            frame.assign(debt=frame["debt"].mask(frame.index == "c")),
            "row 'c', column 'debt'.*missing",
        ),
        (frame.assign(debt=pd.array([1] * 11 + [None])), "row 'l', column 'debt'.*missing"),
        (frame.assign(debt=stray), r"row 'c', column 'debt' of X is the text 'n/a\?'"),
    ]:
        with pytest.raises(ValueError, match=message):
            PCA(scale=True).fit(bad)
    with pytest.raises(TypeError, match="column 'day' of X holds dates"):
        PCA().fit(frame.assign(day=pd.date_range("2020", periods=12)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "GDP"}, "no column 'GDP'; did you mean 'gdp'"),
        ({"positive": "zzz"}, "it has 'gdp', 'debt'"),
        ({"positive": 4}, "only 4 columns"),
        ({"positive": 1.5}, "name or number"),
        ({"n_components": 5}, "5 components were requested"),
        ({"n_components": 0}, "n_components must be at least 1"),
        ({"n_components": 2.0}, "fraction of the variance"),
        ({"n_components": True}, "whole number"),
        ({"n_components": "all"}, "a count, a fraction or 'mle'"),
        ({"scale": "no"}, "scale must be True or False"),
        ({"whiten": None}, "whiten must be True or False"),
    ],
)
def test_bad_options(frame, options, message):
    model = PCA(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(frame)
    with pytest.raises(NotFittedError):
        model.transform(frame)


def test_variance_that_overflows_is_an_error():
    with pytest.raises(ValueError, match="too large for float32"):
        PCA().fit(np.float32([[1e30, 0], [-1e30, 1]]))


@given(st.integers(2, 12), st.integers(1, 8), st.integers(0, 999), st.integers(1, 5))
def test_small_integers_give_one_answer_in_any_order(m, n, seed, size):
    x = rng(seed).integers(0, 3, (m, n))
    model = PCA().fit(x)
    assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-12)
    shuffled = fit_in_batches(PCA(), rng(seed).permutation(x) + 10**9, size)
    assert_allclose(shuffled.components_, model.components_, atol=1e-9)
