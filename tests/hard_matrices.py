"""Hard matrices of any shape: smooth kernels, polynomial bases, clusters and bad scaling."""

import numpy as np

DECADES = 14


def draw_gaussian(rng, shape, is_complex=False):
    real = rng.standard_normal(shape)
    return real + 1j * rng.standard_normal(shape) if is_complex else real


def draw_orthonormal(rng, m, n, is_complex=False):
    return np.linalg.qr(draw_gaussian(rng, (m, n), is_complex)).Q


def draw_scales(rng, count, decades=DECADES):
    return rng.permutation(np.logspace(0, decades, count))


def build_with_values(rng, m, n, values, is_complex=False):
    left, right = (draw_orthonormal(rng, size, len(values), is_complex) for size in (m, n))
    return left * values @ right.conj().T


def get_svd_builders(m, n, seed=0):
    """Return a function for each family that builds an m x n matrix, with m >= n."""
    rng = np.random.default_rng(seed)
    x, y = np.linspace(0, 1, m)[:, None], np.linspace(0, 1, n)
    rank = min(6, n)

    def build_smooth_complement():
        basis = np.linalg.qr(np.vander(y, rank)).Q
        return draw_orthonormal(rng, m, n) @ (np.eye(n) - basis @ basis.T)

    def build_collinear_dollars():
        a = draw_gaussian(rng, (m, n))
        a[:, :2] = 1e9 * (1 + rng.random((m, min(n, 2))))
        a[:, -1] = a[:, :2].sum(axis=1)
        return a

    def build_zero_rows_and_columns():
        a = draw_gaussian(rng, (m, n)) * draw_scales(rng, n, 6)
        a[rng.integers(m)], a[:, rng.integers(n)] = 0, 0
        return a

    def build_dominant_rows():
        a = draw_gaussian(rng, (m, n))
        a[rng.choice(m, (n + 2) // 3, replace=False)] *= 1e13
        return a

    return {
        "gaussian": lambda: draw_gaussian(rng, (m, n)),
        "complex": lambda: draw_gaussian(rng, (m, n), True),
        "positive": lambda: rng.random((m, n)),
        "hilbert": lambda: 1 / (np.arange(1, m + 1)[:, None] + np.arange(n)),
        "gaussian_kernel": lambda: np.exp(-np.square((x - y) / 0.1)),
        "narrow_gaussian_kernel": lambda: np.exp(-np.square((x - y) * n / 4)),
        "exponential_kernel": lambda: np.exp(-abs(x - y)),
        "sinc_kernel": lambda: np.sinc(0.3 * n * (x - y)),
        "complex_kernel": lambda: np.exp(20j * x * y),
        "monomials": lambda: x ** np.arange(n),
        "legendre": lambda: np.polynomial.legendre.legvander(2 * x[:, 0] - 1, n - 1),
        "cosine_mixtures": lambda: (
            draw_gaussian(rng, (m, rank)) @ np.cos(np.pi * np.arange(rank)[:, None] * y)
        ),
        "smooth_complement": build_smooth_complement,
        "half_rank": lambda: build_with_values(rng, m, n, 1 + rng.random((n + 1) // 2), True),
        "graded_to_zero": lambda: build_with_values(rng, m, n, np.logspace(0, -18, n)),
        "two_levels": lambda: build_with_values(rng, m, n, np.where(y < 0.8, 1, 1e-9)),
        "scaled_columns": lambda: draw_gaussian(rng, (m, n)) * draw_scales(rng, n),
        "scaled_complex_columns": lambda: draw_gaussian(rng, (m, n), True) * draw_scales(rng, n),
        "scaled_rows": lambda: draw_gaussian(rng, (m, n)) * draw_scales(rng, m)[:, None],
        "scaled_low_rank": lambda: (
            build_with_values(rng, m, n, np.ones((n + 1) // 2)) * draw_scales(rng, n)
        ),
        "dominant_rows": build_dominant_rows,
        "collinear_dollars": build_collinear_dollars,
        "zero_rows_and_columns": build_zero_rows_and_columns,
    }


def get_eigh_builders(n, seed=0):
    """Return a function for each family that builds a Hermitian matrix of order n."""
    rng, rectangular = np.random.default_rng(seed), get_svd_builders(n, n, seed)
    second_difference = 2 * np.eye(n) - np.eye(n, k=1) - np.eye(n, k=-1)

    def build_gram(name):
        a = rectangular[name]()
        return a.conj().T @ a

    def build_scaled(is_complex):
        a, scales = draw_gaussian(rng, (n, n), is_complex), draw_scales(rng, n, DECADES / 2)
        return (a + a.conj().T) * np.outer(scales, scales)

    kernels = "hilbert", "gaussian_kernel", "narrow_gaussian_kernel", "sinc_kernel"
    return {name: rectangular[name] for name in kernels} | {
        "covariance": lambda: build_gram("gaussian"),
        "smooth_projector": lambda: build_gram("smooth_complement"),
        "low_rank_covariance": lambda: build_gram("cosine_mixtures"),
        "penalised_stiffness": lambda: second_difference + 1e12 * np.diag(np.arange(n) == 0),
        "scaled": lambda: build_scaled(False),
        "scaled_complex": lambda: build_scaled(True),
    }
