"""The form in which engines pass factors to the convention."""

from typing import NamedTuple, Self

import numpy as np

from steadysvd._utils.arrays import Array, DType, get_real_dtype


def is_wide(shape: tuple[int, ...]) -> bool:
    """Return whether ``U`` holds the short vectors. Otherwise, square included, ``V`` does."""
    return shape[-2] < shape[-1]


class Factors(NamedTuple):
    """A flat batch of decompositions, with each vector a contiguous row.

    The short and the long vectors are the rows of ``Vh`` and of ``U.T``, or the reverse for wide
    matrices, so both shapes share all their code. A side that is not computed has length 0.
    """

    short_vectors: Array
    values: Array
    long_vectors: Array

    @classmethod
    def empty(
        cls,
        batch_size: int,
        component_count: int,
        short_length: int,
        long_length: int,
        dtype: DType,
        long_count: int = 0,
    ) -> Self:
        """Allocate factors. ``long_count`` exceeds ``component_count`` for full matrices."""
        return cls(
            np.empty((batch_size, component_count, short_length), dtype),
            np.empty((batch_size, component_count), get_real_dtype(dtype)),
            np.empty((batch_size, long_count or component_count, long_length), dtype),
        )

    @classmethod
    def from_svd(cls, U: Array, S: Array, Vh: Array) -> Self:
        """Return views of NumPy-style factors."""
        return cls(U.mT, S, Vh) if U.shape[-2] < Vh.shape[-1] else cls(Vh, S, U.mT)

    @classmethod
    def from_one_side(cls, vectors: Array, values: Array) -> Self:
        """Return factors without long vectors, which get the convention for eigenvectors."""
        return cls(vectors, values, np.empty((*vectors.shape[:-1], 0), vectors.dtype))

    def to_svd(self, wide: bool) -> tuple[Array, Array, Array]:
        """Return views as NumPy-style ``U, S, Vh``."""
        short, values, long = self
        return (short.mT, values, long) if wide else (long.mT, values, short)

    def select_matrices(self, index: slice | Array) -> "Factors":
        return Factors(self.short_vectors[index], self.values[index], self.long_vectors[index])

    def select_components(self, count: int) -> "Factors":
        short, values, long = self
        return Factors(short[:, :count], values[:, :count], long[:, :count])

    def assign_matrices(self, source: "Factors", index: slice | Array = slice(None)) -> None:
        self.short_vectors[index], self.values[index], self.long_vectors[index] = source

    def unflatten_batch(self, batch_shape: tuple[int, ...]) -> "Factors":
        short, values, long = self
        if not batch_shape:
            return Factors(short[0], values[0], long[0])
        return Factors(*(field.reshape(batch_shape + field.shape[1:]) for field in self))


class Scales(NamedTuple):
    """The convention's ``scale`` of each component and ``input_noise`` of each matrix."""

    components: Array
    input_noise: Array


#: Empty arrays stand for scales of 1 and no input noise.
UNIT_SCALES = Scales(np.empty((0, 0)), np.empty(0))
