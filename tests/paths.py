"""What the tests of tracking share: paths whose SVD is known in closed form, and checks."""

import numpy as np

from steadysvd._utils import storage
from tests.hard_matrices import draw_gaussian


def build_rotating_basis(rng, n, frames, is_complex, angle=1.0):
    """``exp(t K) Q`` for a skew-Hermitian ``K`` of norm ``angle``, and ``t`` from 0 to 1."""
    g = draw_gaussian(rng, (n, n), is_complex)
    rates, axes = np.linalg.eigh(1j * (g - g.conj().T))
    rates *= angle / (np.abs(rates).max() or 1)
    phases = np.exp(-1j * np.linspace(0, 1, frames)[:, None, None] * rates)
    turns = (axes * phases) @ axes.conj().T
    return (turns if is_complex else turns.real) @ np.linalg.qr(
        draw_gaussian(rng, (n, n), is_complex)
    ).Q


def build_analytic_path(values, m, n, is_complex=False, seed=0, angle=1.0):
    """The frames, and their ``U`` and ``Vh``. ``values`` has a row for each frame."""
    rng = np.random.default_rng(seed)
    frames, count = values.shape
    U = build_rotating_basis(rng, m, frames, is_complex, angle)[..., :count]
    Vh = build_rotating_basis(rng, n, frames, is_complex, angle)[..., :count].conj().mT
    return U * values[:, None] @ Vh, U, Vh


def compute_overlaps(rows):
    """The inner product of each row with the same row a frame before."""
    return np.vecdot(rows[:-1], rows[1:])


def assert_svd_of(result, a, atol=1e-13):
    U, S, Vh = result
    assert (S >= 0).all()
    np.testing.assert_allclose(result.reconstruct(), a, atol=atol * max(S.max(initial=0), 1e-300))
    for rows in (U.mT, Vh):
        gram = rows @ rows.conj().mT
        np.testing.assert_allclose(
            gram, np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), atol=atol
        )


def assert_same(first, second, atol=1e-11):
    for x, y in zip(first, second, strict=True):
        np.testing.assert_allclose(x, y, atol=atol, rtol=0)


def iter_damaged_copies(path, kind, version=1):
    """Overwrite an archive again and again: cut short, with bytes changed, with false entries."""
    original = path.read_bytes()
    arrays, fields = storage.load_archive(path, kind, version)
    rng = np.random.default_rng(0)
    for offset in rng.integers(len(original), size=60):
        path.write_bytes(original[:offset])
        yield
        path.write_bytes(original[:offset] + rng.bytes(1) + original[offset + 1 :])
        yield
    for name, array in arrays.items():
        filled = [np.full(array.shape, value) for value in (np.nan, 1e300, 1j, "x")]
        for wrong in (array[1:], array[None], np.zeros(()), *filled):
            storage.save_archive(path, kind, version, arrays | {name: wrong}, **fields)
            yield
    for name in fields:
        for wrong in (None, -1, 10**30, 0.5, "x", [], [3], [{}], [10**12] * 3):
            storage.save_archive(path, kind, version, arrays, **(fields | {name: wrong}))
            yield
