"""Findings, and the formatting that the reports share. Components are numbered from 1."""

import math
from typing import NamedTuple

import numpy as np

from steadysvd._utils.arrays import Array

_MAX_LISTED_RANGES = 6


class Finding(NamedTuple):
    """One fault in a decomposition.

    Attributes
    ----------
    kind
        An identifier for programs, such as ``"flip"``.
    message
        A description that names the components.
    """

    kind: str
    message: str


def format_components(mask: Array) -> str:
    """List the true entries of ``mask``, as in ``"components 2, 4-7"``; count those of a batch."""
    if mask.ndim > 1:
        return f"{np.count_nonzero(mask):,} of {mask.size:,} components"
    numbers = np.flatnonzero(mask) + 1
    ranges = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    labels = [f"{r[0]}-{r[-1]}" if len(r) > 1 else str(r[0]) for r in ranges[:_MAX_LISTED_RANGES]]
    omitted_count = sum(map(len, ranges[_MAX_LISTED_RANGES:]))
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    return f"component{'s' * (len(numbers) > 1)} {', '.join(labels)}{suffix}"


def format_batch_indices(mask: Array) -> str:
    """Count the true entries of a mask over a batch, and give the index of the first."""
    index = ", ".join(map(str, np.unravel_index(mask.argmax(), mask.shape)))
    return f"{np.count_nonzero(mask):,} of {mask.size:,} matrices, first at index {index}"


def format_shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))


def format_percentage(fraction: float) -> str:
    """Round down, so that ``"100%"`` means all."""
    return f"{math.floor(fraction * 1000 + 1e-9) / 10:g}%"
