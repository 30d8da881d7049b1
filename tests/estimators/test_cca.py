from itertools import product

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse, stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from steadysvd import CCA
from tests.estimators.inputs import draw_normal, rng

H = linalg.hadamard(16).astype(float)
MIX = np.array([[1.0, 1, 0], [0, 1, 1], [0, 0, 1]])


def create_tables_with_correlations(*rho):
    rho = np.array(rho)
    return H[:, 1:4], H[:, 1:4] * rho + H[:, 4:7] * np.sqrt(1 - rho**2)


def create_linked_tables(m, p, q, seed=0):
    both = rng(seed).standard_normal((m, p + q)) + rng(seed + 1).standard_normal((m, 2)) @ rng(
        seed + 2
    ).standard_normal((2, p + q))
    return both[:, :p] + 5, both[:, p:] - 2


def compute_correlations(a, b):
    return np.corrcoef(a.T, b.T)[: a.shape[1], a.shape[1] :]


@pytest.fixture
def frames():
    x, y = create_linked_tables(20, 3, 2)
    rows = pd.date_range("2020-01-01", periods=20)
    return pd.DataFrame(x, rows, ["a", "b", "c"]), pd.DataFrame(y, rows, ["u", "v"])


def test_matches_r_cancor_and_manova(shared_data):
    data = pd.read_csv(shared_data / "tables/lifecyclesavings.csv", index_col=0)
    r = pd.read_csv(shared_data / "tables/lifecyclesavings_cancor.csv", index_col=0).to_numpy()
    model = CCA().fit(data[["pop15", "pop75"]], data[["sr", "dpi", "ddpi"]])
    assert_allclose(model.correlations_, r[0], rtol=1e-13)
    weights = np.vstack([model.x_weights_, model.y_weights_])
    assert_allclose(weights * np.sign(weights[0] * r[1]), 7 * r[1:], rtol=1e-11)
    tests = model.significance()
    assert_allclose(tests.loc["CC1", ["f_value", "df1", "df2"]], [13.498, 6, 90], atol=5e-4)
    assert tests.loc["CC2", "p_value"] == pytest.approx(0.0371, abs=5e-5)


def test_known_correlations_and_weights():
    x, y = create_tables_with_correlations(0.6, 0.8, 0.28)
    model = CCA().fit(x @ MIX, y @ MIX.T)
    assert_allclose(model.correlations_, [0.8, 0.6, 0.28])
    assert_allclose(model.x_weights_[:, 0], np.sqrt(15 / 16) * np.array([-1, 1, 0]), atol=1e-14)


def test_many_components():
    x, y = rng(0).standard_normal((2000, 60)), rng(1).standard_normal((2000, 60))
    assert_allclose(CCA(20).fit(x, y).correlations_[:2], [0.33859, 0.31006], atol=5e-6)


@pytest.mark.parametrize("ridge", [0, 0.3])
@pytest.mark.parametrize("shape", [(40, 5, 3), (3000, 4, 9)])
def test_solves_the_generalised_eigenproblem(shape, ridge):
    (x, y), (_, p, q) = create_linked_tables(*shape), shape
    covariance = np.cov(x.T, y.T)
    within = linalg.block_diag(covariance[:p, :p], covariance[p:, p:])
    values, vectors = linalg.eigh(covariance - within, within + ridge * np.diag(within.diagonal()))
    values, vectors = values[::-1][: min(p, q)], vectors[:, ::-1][:, : min(p, q)]
    model = CCA(ridge=ridge).fit(x, y)
    assert_allclose(model.correlations_, values, atol=1e-13)
    vectors *= np.sign(vectors[0] * model.x_weights_[0])
    for weights, part, table in (
        (model.x_weights_, vectors[:p], x),
        (model.y_weights_, vectors[p:], y),
    ):
        assert_allclose(weights, part / (table @ part).std(axis=0, ddof=1), atol=1e-10)
    a, b = model.transform(x, y)
    assert_allclose(model.sample_correlations_, compute_correlations(a, b).diagonal())
    assert_allclose(model.x_loadings_, compute_correlations(x, a), atol=1e-13)
    assert_allclose(model.y_loadings_, compute_correlations(y, b), atol=1e-13)
    assert_allclose(model.x_cross_loadings_, compute_correlations(x, b), atol=1e-13)
    assert_allclose(model.y_cross_loadings_, compute_correlations(y, a), atol=1e-13)
    assert model.score(x, y) == pytest.approx(model.sample_correlations_.mean())


@given(st.integers(2, 5), st.integers(1, 5), st.integers(0, 999), st.sampled_from([0, 0.5]))
def test_variates_do_not_depend_on_order_units_or_side(p, q, seed, ridge):
    x, y = create_linked_tables(30, p, q, seed)
    a, b = CCA(ridge=ridge).fit_transform(x, y)
    other_x, other_y = (
        rng(seed).permutation((t + 1e3) * 10.0 ** rng(seed).integers(-150, 150, t.shape[1]), axis=1)
        for t in (x, y)
    )
    other_b, other_a = CCA(ridge=ridge).fit_transform(other_y, other_x)
    assert_allclose(np.hstack([other_a, other_b]), np.hstack([a, b]), atol=1e-8)


@pytest.mark.parametrize(
    ("rho", "column_count"),
    [*product([(0.6, 0.6, 0.6), (1, 1, 0.5), (0.8, 0, 0)], [2, 3]), ((0, 0, 0), 3)],
)
def test_equal_and_zero_correlations_have_one_answer(rho, column_count):
    x, y = create_tables_with_correlations(*rho)
    x, y = (
        x @ rng(0).standard_normal((3, 3)),
        y[:, :column_count] @ rng(1).standard_normal((column_count, column_count)),
    )
    a, b = CCA().fit_transform(x, y)
    links = np.diag(rho[:column_count])
    expected = np.block([[np.eye(column_count), links], [links, np.eye(column_count)]])
    assert_allclose(np.cov(a.T, b.T), expected, atol=1e-12)
    for seed in range(5):
        rows = rng(seed).permutation(16)
        model = CCA().fit(x[rows, ::-1] * 3, y[rows, ::-1] / 7)
        others = model.transform(x[:, ::-1] * 3, y[:, ::-1] / 7)
        assert_allclose(np.hstack(others), np.hstack([a, b]), atol=1e-10)


def test_a_balanced_pair_has_one_sign():
    for seed in range(20):
        x, noise = rng(seed).standard_normal((2, 30, 1))
        model = CCA().fit(x, noise - 2 * x)
        assert model.x_weights_[0, 0] > 0 > model.y_weights_[0, 0]


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e7), ("f4", 0), ("f4", 300)])
def test_collinear_and_constant_columns_add_nothing(dtype, offset):
    x, y = create_linked_tables(200, 3, 4)
    padded = (np.column_stack([x, x @ [0.3, -1, 2], np.full(200, 0.1)]) + offset).astype(dtype)
    model, expected = CCA().fit(padded, y), CCA().fit(x, y)
    tolerance = 1e-4 if dtype == "f4" else 1e-8
    assert model.x_rank_ == model.n_components_ == 3
    assert not model.x_weights_[-1].any()
    assert_allclose(model.significance(), expected.significance(), rtol=100 * tolerance)
    assert_allclose(abs(model.transform(padded)), abs(expected.transform(x)), atol=10 * tolerance)


def test_nearly_collinear_columns_are_kept():
    x, y = create_tables_with_correlations(0.6, 0.8, 0.28)
    close = x @ np.array([[1, 1, 1], [0, 2.0**-30, 0], [0, 0, 2.0**-15]])
    for copies in 1, 1000:
        model = CCA().fit(np.tile(close, (copies, 1)), np.tile(y, (copies, 1)))
        assert_allclose(model.correlations_, [0.8, 0.6, 0.28], rtol=1e-5)


def test_wilks_degrees_of_freedom_with_unequal_widths():
    x, y = create_tables_with_correlations(0.6, 0.8, 0.28)
    first = CCA(1).fit(x, y[:, :2]).significance().iloc[0]
    assert (first["df1"], first["df2"]) == (6, 22)
    assert first["wilks_lambda"] == pytest.approx(0.36 * 0.64)
    assert first["p_value"] == pytest.approx(0.00766, abs=5e-6)


def test_one_column_each_is_pearsons_test():
    x, y = create_linked_tables(15, 1, 1)
    p_value = CCA().fit(x, y[:, 0]).significance()["p_value"].item()
    assert p_value == pytest.approx(stats.pearsonr(x[:, 0], y[:, 0]).pvalue)


def test_a_zero_second_correlation_is_rejected_5_times_in_100():
    tables = rng(0).standard_normal((400, 60, 7))
    tables[..., 3] += 2 * tables[..., 0]
    p_values = [CCA().fit(t[:, :3], t[:, 3:]).significance()["p_value"].iloc[1] for t in tables]
    assert 8 <= np.less(p_values, 0.05).sum() <= 32


def test_too_many_columns_need_a_ridge():
    x, y = create_linked_tables(20, 300, 10)
    with pytest.raises(ValueError, match=r"too few .* ridge"):
        CCA().fit(x[:, :10], y)
    assert CCA().fit(x[:, :9], y).correlations_[0] < 1
    model = CCA(3, ridge=1).fit(x, y)
    assert 1 > model.correlations_[0] > model.correlations_[2] > 0
    assert_allclose(np.hstack(model.transform(x, y)).std(axis=0, ddof=1), 1)
    assert list(model.summary().pairs) == ["correlation", "sample_correlation"]
    with pytest.raises(ValueError, match="does not hold with a ridge"):
        model.significance()


def test_a_huge_ridge_gives_the_svd_of_the_cross_correlations():
    x, y = create_linked_tables(50, 4, 3)
    weights = CCA(ridge=1e200).fit(x, y).x_weights_ * x.std(axis=0)[:, None]
    expected = np.linalg.svd(compute_correlations(x, y))[0][:, :3]
    assert_allclose(abs(weights) / np.linalg.norm(weights, axis=0), abs(expected))


def test_sparse_and_dask_input():
    x, y = create_linked_tables(300, 4, 3)
    expected = np.hstack(CCA().fit_transform(x, y))
    for pair in (
        (sparse.csr_array(x), y),
        (da.from_array(x, 70), da.from_array(y, 90)),
        (sparse.csr_array(x), da.from_array(y, 90)),
    ):
        variates = [np.asarray(part) for part in CCA().fit_transform(*pair)]
        assert_allclose(np.hstack(variates), expected, atol=1e-11)


def test_new_rows_and_prediction():
    x, y = create_linked_tables(50, 4, 2)
    model = CCA().fit(x[:40], y[:40])
    assert_allclose(model.transform(x[40:]), (x[40:] - x[:40].mean(axis=0)) @ model.x_weights_)
    design = np.column_stack([np.ones(50), x])
    expected = design[40:] @ np.linalg.lstsq(design[:40], y[:40])[0]
    assert_allclose(model.predict(x[40:]), expected)
    assert_allclose(CCA().fit(x[:40], list(y[:40, 0])).predict(x[40:]), expected[:, 0])


def test_labels_pipelines_and_search(frames):
    x, y = frames
    model = CCA().set_output(transform="pandas")
    for variates in model.fit_transform(x, y):
        assert variates.index.equals(x.index)
        assert variates.columns.tolist() == ["cca0", "cca1"]
    assert model.summary().loadings.loc[("y", "v"), "CC2"] == model.y_loadings_[1, 1]
    assert "wilks_lambda" in str(model.summary())
    assert_allclose(
        make_pipeline(StandardScaler(), CCA()).fit(x, y).transform(x), model.transform(x)
    )
    search = GridSearchCV(CCA(1), {"ridge": [1e-6, 1]}, cv=3).fit(*create_linked_tables(60, 25, 25))
    assert search.best_params_ == {"ridge": 1}


def test_errors(frames):
    x, y = frames
    fitted, gap = CCA().fit(x, y), y.mask(y == y.iloc[2, 1])
    for call, message in [
        (lambda: CCA().fit(x, gap), "row 2020-01-03, column 'v' of y is missing"),
        (lambda: fitted.transform(x, gap), "row 2020-01-03, column 'v' of y is missing"),
        (lambda: CCA().fit(x, y.assign(u="low")), "column 'u' of y is the text 'low'"),
        (lambda: CCA().fit(x, y.iloc[1:]), "X has 20 rows and y has 19"),
        (lambda: CCA().fit(x, y.iloc[::-1]), "different orders"),
        (lambda: CCA().fit(x * 0, y), "every column of X is constant"),
        (lambda: CCA().fit(x, y * [1, 1e-315]), "column 'v' of y is too small"),
        (lambda: CCA(3).fit(x, y), "there are only 2"),
        (lambda: CCA(ridge=-1).fit(x, y), "ridge must be finite and not negative"),
        (lambda: fitted.transform(x, y[["v", "u"]]), "column 0 of y is 'v', but was 'u'"),
        (lambda: fitted.transform(x, y["u"]), "y has 1 columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@estimator_checks.parametrize_with_checks([CCA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learn_label_checks(check):
    check("CCA", CCA())


def test_coefficients_give_the_prediction():
    x, y = create_linked_tables(50, 4, 3)
    solution = np.linalg.lstsq(np.column_stack([np.ones(50), x]), y)[0]
    full, reduced = CCA().fit(x, y), CCA(1, ridge=0.1).fit(x, y)
    assert_allclose(np.vstack([full.intercept_, full.coef_.T]), solution)
    assert_allclose(x @ reduced.coef_.T + reduced.intercept_, reduced.predict(x))


@pytest.mark.parametrize("copies", [1, 200])
def test_complex_tables_with_known_correlations(copies):
    x, y = (
        np.tile(table, (copies, 1)) for table in create_tables_with_correlations(0.6, 0.8, 0.28)
    )
    x_mixing, y_mixing = draw_normal((2, 3, 3), dtype=complex)
    x, y = x @ x_mixing + 1j, y @ y_mixing
    model = CCA().fit(x, y)
    a, b = model.transform(x, y)
    links = np.diag([0.8, 0.6, 0.28])
    assert_allclose(model.correlations_, links.diagonal())
    assert_allclose(
        np.cov(a.T, b.T), np.block([[np.eye(3), links], [links, np.eye(3)]]), atol=1e-12
    )
    assert_allclose(model.x_loadings_, compute_correlations(x, a).conj())
    design = np.column_stack([np.ones(len(x)), x])
    assert_allclose(model.predict(x), design @ np.linalg.lstsq(design, y)[0], atol=1e-12)
    assert_allclose(CCA().fit_transform(x[::-1, ::-1] * 3, y[::-1])[0][::-1], a, atol=1e-11)
    assert model.score(x, y) == pytest.approx(0.56)
    assert_allclose(CCA().fit(x.real, y).sample_correlations_, CCA().fit(y, x.real).correlations_)
    with pytest.raises(ValueError, match="does not hold for complex data"):
        model.significance()


def test_single_precision_does_not_split_equal_correlations():
    x, y = create_tables_with_correlations(0.6, 0.6, 0.6)
    x, y = x @ (MIX + 0.1), y @ (MIX.T + 0.3)
    single = CCA().fit(x.astype("f4"), y.astype("f4"))
    assert_allclose(single.x_weights_, CCA().fit(x, y).x_weights_, atol=1e-5)
