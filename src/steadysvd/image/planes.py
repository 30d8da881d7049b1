"""An image's decorrelated planes, each decomposed only as far as it is asked to be."""

import numpy as np

from steadysvd._linalg.eigen import eigh
from steadysvd._linalg.partial import compute_gram_matrix, get_long_rows
from steadysvd._utils.arrays import Array, iter_slices

_SAMPLE_PIXELS = 1 << 16
_BAND_PIXELS = 1 << 16
_INITIAL_COUNT = 64
#: Past this fraction of the components, an iterative solver saves nothing.
_MAX_ITERATED_FRACTION = 1 / 8
#: The Gram matrix resolves no singular value under this fraction of the largest.
_RESOLUTION = 2.0**-26


def compute_color_basis(colors: Array, peak: float) -> Array:
    """Return, as orthonormal rows, the directions in which the colours vary, from most to least."""
    if colors.shape[2] == 1:
        return np.ones((1, 1))
    step = int((colors.size / 3 / _SAMPLE_PIXELS) ** 0.5) + 1
    sample = np.divide(colors[::step, ::step], peak, dtype=float).reshape(-1, 3)
    axes = eigh(np.cov(sample.T, ddof=0)).eigenvectors.T[::-1]
    return axes.clip(-1, 1)


class Plane:
    """The matrix ``colours @ mix``, with the leading part of its SVD.

    That comes from the Gram matrix, which loses only what is far below one grey level.
    """

    def __init__(self, colors: Array, weights: Array) -> None:
        m, n = colors.shape[:2]
        matrix = np.empty((m, n))
        for rows in iter_slices(m, _BAND_PIXELS // n + 1):
            band = colors[rows].astype(float).reshape(-1, len(weights))
            np.dot(band, weights, out=matrix[rows].reshape(-1))
        self._is_wide = m < n
        self._rows = get_long_rows(matrix)
        self._gram = compute_gram_matrix(self._rows)
        self.energy = float(self._gram.trace())
        self.values = np.empty(0)
        self._short_vectors = np.empty((0, min(m, n)))
        self._scaled_long_vectors = np.empty((0, max(m, n)))

    def compute_leading_values(self, count: int) -> Array:
        """Return at least ``count`` singular values, if there are so many."""
        order = len(self._gram)
        if len(self.values) < min(count, order):
            eigenvalues, vectors = eigh(
                self._gram, k=count if count <= _MAX_ITERATED_FRACTION * order else None
            )
            self.values = np.sqrt(
                np.maximum(eigenvalues[::-1], _RESOLUTION**2 * abs(eigenvalues[-1]))
            )
            self._short_vectors = np.ascontiguousarray(vectors.T[::-1])
            self._scaled_long_vectors = self._scaled_long_vectors[:0]
        return self.values

    def count_above(self, threshold: float) -> int:
        """Return how many singular values exceed ``threshold``."""
        if self.energy <= threshold**2:
            return 0
        while len(self.values) < len(self._gram) and (self.values > threshold).all():
            self.compute_leading_values(max(_INITIAL_COUNT, 4 * len(self.values)))
        return int(np.count_nonzero(self.values > threshold))

    def compute_truncation_error(self, count: int) -> float:
        """Return the sum of squares that the first ``count`` components leave out."""
        if len(self.values) == len(self._gram):
            return float(np.square(self.values[count:]).sum())
        return max(self.energy - float(np.square(self.values[:count]).sum()), 0.0)

    def quantize_components(self, count: int, step: float) -> tuple[Array, Array]:
        """Return the codes and gains of the first ``count`` components.

        Both vectors are rounded after scaling by their singular value. Every integer then adds
        the same error to the image, so bits go to each component in proportion to its size.
        """
        if (computed_count := len(self._scaled_long_vectors)) < count:
            self._scaled_long_vectors = np.vstack(
                [self._scaled_long_vectors, self._short_vectors[computed_count:count] @ self._rows]
            )
        long_vectors = self._scaled_long_vectors[:count]
        values = np.linalg.norm(long_vectors, axis=1, keepdims=True)
        # Rounding would add more error to a component this small than leaving it out does.
        is_retained = values**2 > compute_rounding_error(self._rows.shape, step)
        gains = (step**2 / np.maximum(values, step / 4)).astype(np.float32)
        sides = [self._short_vectors[:count] * (step / gains.astype(float)), long_vectors / step]
        codes = np.rint(np.hstack(sides if self._is_wide else sides[::-1]) * is_retained)
        return codes.astype(np.int64), (gains * is_retained)[:, 0]


def compute_rounding_error(shape: tuple[int, ...], step: float) -> float:
    """Return the sum of squares that rounding one component to multiples of ``step`` adds."""
    return (shape[0] + shape[1]) * step**2 / 12
