"""How much a count matters: a function of the count, times a weight of its term."""

from typing import Any, Literal

import numpy as np

from steadysvd._utils.arrays import Array

type Weighting = Literal["log_entropy", "tfidf", "count"]

WEIGHTINGS = ("log_entropy", "tfidf", "count")

#: A term spread evenly over all documents has weight 0, to within this round-off.
_MIN_WEIGHT = 1e-12


def validate_weighting(weighting: Any) -> Weighting:
    if weighting not in WEIGHTINGS:
        raise ValueError(f"weighting must be one of {', '.join(WEIGHTINGS)}, not {weighting!r}")
    return weighting


def compute_term_weights(counts: Any, weighting: str) -> Array:
    """Return the weight of each column of a CSR matrix that stores no zeros."""
    document_count, term_count = counts.shape
    if weighting == "tfidf":
        return 1 + np.log(
            (1 + document_count) / (1 + np.bincount(counts.indices, minlength=term_count))
        )
    if weighting == "count" or document_count == 1:
        return np.ones(term_count)
    totals = np.bincount(counts.indices, counts.data, term_count)
    fractions = np.maximum(counts.data / totals[counts.indices], np.finfo(float).tiny)
    entropies = -np.bincount(counts.indices, fractions * np.log(fractions), term_count)
    weights = 1 - entropies / np.log(document_count)
    return np.where(weights > _MIN_WEIGHT, weights, 0)


def apply_weights(counts: Array, weights: Array, weighting: str) -> Array:
    """Return the weighted counts, given the weights of their terms."""
    return (np.log1p(counts) if weighting == "log_entropy" else counts) * weights


def compute_weighted_rows(counts: Any, weights: Array, weighting: str) -> tuple[Any, Array]:
    """Return a weighted CSR matrix, and its rows' norms: 1 or 0, unless it holds raw counts."""
    entries = apply_weights(counts.data, weights[counts.indices], weighting)
    entry_counts = np.diff(counts.indptr)
    norms = np.zeros(len(entry_counts))
    norms[entry_counts > 0] = np.sqrt(
        np.add.reduceat(entries**2, counts.indptr[:-1][entry_counts > 0])
    )
    if weighting != "count":
        entries /= np.repeat(np.where(norms > 0, norms, 1), entry_counts)
        norms = np.sign(norms)
    return type(counts)((entries, counts.indices, counts.indptr), counts.shape), norms
