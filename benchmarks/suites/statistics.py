"""PCA and CCA against scikit-learn, statsmodels and, if it is installed, scikit-learn-intelex."""

from functools import cache, partial
from importlib.util import find_spec

import numpy as np
from scipy import sparse
from sklearn import decomposition

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric


@cache
def _get_peer_classes():
    classes = {"scikit-learn": decomposition.PCA}
    if find_spec("sklearnex"):
        from sklearnex.decomposition import PCA

        classes["scikit-learn-intelex"] = PCA
    return classes


def create_factor_table(m, n, dtype=float, offset=1.0, decay=1.0):
    """Return at most 100 factors of strength ``1 / i**decay``, plus noise and ``offset``."""
    rng = np.random.default_rng(0)
    rank = min(n, 100)
    strengths = np.arange(1, rank + 1) ** -decay
    table = (rng.standard_normal((m, rank)) * strengths) @ rng.standard_normal((rank, n))
    table += 0.1 * rng.standard_normal((m, n)) + offset
    return table.astype(dtype, copy=False)


def create_noise_table(m, n):
    return np.random.default_rng(0).standard_normal((m, n))


def create_graded_table(m, n):
    """Return a table with principal standard deviations from 1 to 1e-6, which needs two passes."""
    return (
        create_noise_table(m, n)
        * np.geomspace(1, 1e-6, n)
        @ np.linalg.qr(create_noise_table(n, n))[0]
        + 1
    )


def create_count_table(m, n, nonzeros_per_row):
    """Return sparse counts whose column frequencies follow Zipf's law."""
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(10, n + 10)
    columns = rng.choice(n, m * nonzeros_per_row, p=frequencies / frequencies.sum())
    rows = np.repeat(np.arange(m), nonzeros_per_row)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (m, n)).log1p()


def _prepare_pca(create_input, k, method="fit"):
    x = create_input()

    def bind_estimator(estimator):
        if method == "transform":
            return partial(estimator(k).fit(x).transform, x)
        return lambda: getattr(estimator(k), method)(x)

    peers = _get_peer_classes()
    if k is None and x.shape[0] < x.shape[1]:  # intelex would take minutes over the covariance
        peers = {"scikit-learn": decomposition.PCA}
    return bind_estimator(ss.PCA), {name: bind_estimator(peer) for name, peer in peers.items()}


def _prepare_partial_fit():
    batches = np.array_split(create_factor_table(50_000, 100), 100)

    def fit_batches(estimator):
        model = estimator(10)
        for batch in batches:
            model.partial_fit(batch)
        return model.components_

    return partial(fit_batches, ss.PCA), {
        "IncrementalPCA": partial(fit_batches, decomposition.IncrementalPCA)
    }


def _prepare_cca(m, p, q, k):
    from statsmodels.multivariate.cancorr import CanCorr

    table = create_noise_table(m, p + q) + create_noise_table(m, 1) / 2
    x, y = table[:, :p].copy(), table[:, p:].copy()
    return lambda: ss.CCA(k).fit(x, y), {"statsmodels": partial(CanCorr, y, x)}


def create_incomplete_table(m, n, rank, noise):
    """Return a table of this rank, and a noisy copy with 15% of its cells missing."""
    rng = np.random.default_rng(0)
    signal = rng.standard_normal((m, rank)) @ rng.standard_normal((rank, n))
    noisy = signal + noise * rng.standard_normal((m, n))
    return signal, np.where(rng.random((m, n)) < 0.15, np.nan, noisy)


def _fit_by_fill_em(x, rank):
    from statsmodels.multivariate.pca import PCA

    return PCA(x, rank, standardize=False, missing="fill-em")


def _prepare_imputation(m, n, rank, noise):
    _, x = create_incomplete_table(m, n, rank, noise)
    peers = {"statsmodels": partial(_fit_by_fill_em, x, rank)}
    return partial(ss.PCA(rank, missing="impute").fit, x), peers


def _measure_imputation_errors(m, n, rank, noise):
    """Return the root mean square error of the fills, against the table without noise."""
    signal, x = create_incomplete_table(m, n, rank, noise)
    fills = {
        "ours": ss.PCA(rank, missing="impute").fit(x).imputation_.values,
        "statsmodels": _fit_by_fill_em(x, rank).projection[np.isnan(x)],
    }
    errors = {name: values - signal[np.isnan(x)] for name, values in fills.items()}
    return ", ".join(f"{name} {np.sqrt(np.mean(e**2)):.3g}" for name, e in errors.items())


def _prepare_weighted_pca():
    x, weights = create_factor_table(50_000, 100), np.random.default_rng(0).random(50_000) * 2
    peers = {"NumPy": lambda: np.linalg.eigh(np.cov(x.T, aweights=weights))}
    return partial(ss.PCA().fit, x, sample_weight=weights), peers


def _prepare_complex_pca():
    x = create_factor_table(50_000, 100).view(complex)
    return partial(ss.PCA().fit, x), {"NumPy": lambda: np.linalg.eigh(np.cov(x.T))}


def _prepare_varimax():
    from statsmodels.multivariate.factor_rotation import rotate_factors

    x = create_factor_table(2000, 100)

    def fit_peer():
        return rotate_factors(decomposition.PCA(10).fit(x).components_.T, "varimax")

    return partial(ss.PCA(10, rotation="varimax").fit, x), {"statsmodels": fit_peer}


def _prepare_truncated_svd(create_input, k):
    x = create_input()
    peers = {
        f"scikit-learn {name}": partial(decomposition.TruncatedSVD(k, algorithm=name).fit, x)
        for name in ("arpack", "randomized")
    }
    return partial(ss.TruncatedSVD(k).fit, x), peers


def _measure_variance_errors(create_input, k):
    """Return the maximum relative error in a variance, against LAPACK on the centred table."""
    x = create_input()
    expected = np.linalg.svdvals(x - x.mean(axis=0))[:k] ** 2 / (len(x) - 1)
    return ", ".join(
        f"{name} {np.abs(estimator(k).fit(x).explained_variance_ / expected - 1).max():.0e}"
        for name, estimator in {"ours": ss.PCA, **_get_peer_classes()}.items()
    )


def iter_cases():
    tall, broad = (
        partial(create_factor_table, 200_000, 100),
        partial(create_factor_table, 5000, 2000),
    )
    for name, create_input, k, method, target in [
        ("150 x 4", partial(create_factor_table, 150, 4), None, "fit", 1),
        ("2000 x 50, top 5", partial(create_factor_table, 2000, 50), 5, "fit", 1),
        ("200,000 x 100", tall, None, "fit", 1),
        ("200,000 x 100, mean 1e6", partial(tall, offset=1e6), None, "fit", 1),
        (
            "200,000 x 100, condition 1e6",
            partial(create_graded_table, 200_000, 100),
            None,
            "fit",
            1,
        ),
        ("200,000 x 100, float32", partial(tall, "f4"), None, "fit", 1),
        ("200,000 x 100, top 10, fit_transform", tall, 10, "fit_transform", 1),
        ("200,000 x 100, top 10, transform", tall, 10, "transform", 1),
        ("top 20 of 5000 x 2000", broad, 20, "fit", 1.5),
        ("top 20 of 5000 x 2000, float32", partial(broad, "f4"), 20, "fit", 1),
        (
            "top 20 of 5000 x 2000, pure noise",
            partial(create_noise_table, 5000, 2000),
            20,
            "fit",
            1,
        ),
        ("wide, 200 x 20,000", partial(create_factor_table, 200, 20_000), None, "fit", 1),
        ("wide, top 10 of 200 x 20,000", partial(create_factor_table, 200, 20_000), 10, "fit", 1),
        (
            "sparse, top 20 of 20,000 x 10,000",
            partial(create_count_table, 20_000, 10_000, 50),
            20,
            "fit",
            2,
        ),
    ]:
        yield LazyCase(f"PCA, {name}", partial(_prepare_pca, create_input, k, method), target)
    yield LazyCase("PCA, partial_fit, 100 batches of 500 x 100", _prepare_partial_fit, 1)
    for m, p, q, k in (50, 2, 3, 2), (2000, 60, 60, 20), (50_000, 60, 40, 10):
        yield LazyCase(f"CCA, {m:,} x ({p} + {q})", partial(_prepare_cca, m, p, q, k), 2)
    for m, n, rank, noise in (200, 20, 3, 0.0), (200, 20, 3, 0.5), (2000, 100, 5, 0.5):
        name, arguments = f"{m} x {n}, rank {rank}, noise {noise:g}", (m, n, rank, noise)
        yield LazyCase(f"PCA, impute, {name}", partial(_prepare_imputation, *arguments), 2)
        yield Metric(
            f"PCA, error in the fills, {name}", partial(_measure_imputation_errors, *arguments)
        )
    yield LazyCase("PCA, weighted, 50,000 x 100", _prepare_weighted_pca)
    yield LazyCase("PCA, complex, 50,000 x 50", _prepare_complex_pca)
    yield LazyCase("PCA, varimax, top 10 of 2000 x 100", _prepare_varimax)
    for name, create_input in [
        ("dense, top 10 of 20,000 x 100", partial(create_factor_table, 20_000, 100)),
        ("sparse, top 10 of 20,000 x 10,000", partial(create_count_table, 20_000, 10_000, 50)),
    ]:
        yield LazyCase(f"TruncatedSVD, {name}", partial(_prepare_truncated_svd, create_input, 10))
    offset_table = partial(create_factor_table, 50_000, 100, offset=1e6)
    yield Metric(
        "PCA, error in a variance, mean 1e6", partial(_measure_variance_errors, offset_table, 10)
    )
    graded = partial(create_graded_table, 50_000, 100)
    yield Metric(
        "PCA, error in a variance, condition 1e6", partial(_measure_variance_errors, graded, 100)
    )
    noise = partial(create_noise_table, 2000, 1000)
    yield Metric(
        "PCA, error in a variance, top 20 of noise", partial(_measure_variance_errors, noise, 20)
    )
