"""Tables with known components, and every way to hand one to PCA."""

import dask.array as da
import numpy as np
from scipy import sparse

from steadysvd import PCA

rng = np.random.default_rng


def draw_normal(shape, seed=0, dtype=float):
    real, imaginary = rng(seed).standard_normal((2, *shape))
    return real + 1j * imaginary if np.dtype(dtype).kind == "c" else real


def orient_rows(axes):
    """Apply the one-sided sign rule, for rows without ties."""
    return axes / np.sign((axes * abs(axes)).sum(axis=1))[:, None]


def create_table_with_values(m, n, values, seed=0):
    """Return a centred table with these singular values, and its axes under the sign rule."""
    left = rng(seed).standard_normal((m, len(values)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    axes = orient_rows(np.linalg.qr(rng(seed + 1).standard_normal((n, len(values))))[0].T)
    return (left * values) @ axes, axes


def create_correlated_table(m, n, seed=0, dtype=float):
    return draw_normal((m, n), seed, dtype) @ draw_normal((n, n), seed + 1, dtype) + 3


def fit_in_batches(model, x, batch_size):
    for start in range(0, len(x), batch_size):
        model.partial_fit(x[start : start + batch_size])
    return model


def to_sparse_chunks(x, chunks):
    meta = sparse.csr_array((0, 0), dtype=x.dtype)
    return da.from_array(x, chunks).map_blocks(sparse.csr_array, meta=meta)


def fit_every_storage(x, *arguments, **options):
    """Return a PCA of ``x`` as an array, a sparse matrix, two Dask arrays and a stream."""
    chunks = len(x) // 3 + 1, -1
    forms = x, sparse.csr_array(x), da.from_array(x, chunks), to_sparse_chunks(x, chunks)
    models = [PCA(*arguments, **options).fit(form) for form in forms]
    return [*models, fit_in_batches(PCA(*arguments, **options), x, chunks[0])]
