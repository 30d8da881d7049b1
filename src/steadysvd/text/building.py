"""From documents or their counts to an index."""

from collections.abc import Collection, Iterable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.options import Options, validate_integer
from steadysvd._linalg.partial import compute_right_vectors
from steadysvd._utils import extras
from steadysvd._utils.arrays import Array
from steadysvd.text.counting import count_all_terms
from steadysvd.text.index import MIN_PROJECTED_NORM, Index, compute_row_norms
from steadysvd.text.stop_words import ENGLISH_FUNCTION_WORDS
from steadysvd.text.tokens import Tokenizer, fold_case, tokenize
from steadysvd.text.weights import (
    Weighting,
    compute_term_weights,
    compute_weighted_rows,
    validate_weighting,
)

#: A collection is English if its function words make up this fraction of all words.
_MIN_ENGLISH_FRACTION = 0.15
#: Their weights are multiplied by this. It is not 0, so that a text of nothing else is still found.
_FUNCTION_WORD_FACTOR = 1e-3


class IndexOptions(NamedTuple):
    """The validated options of an index."""

    topic_count: int
    weighting: Weighting
    min_df: int
    #: None stands for ``"auto"``.
    stop_words: frozenset[str] | None
    tokenizer: Tokenizer | None


def validate_index_options(
    topic_count: Any, weighting: Any, min_df: Any, stop_words: Any, tokenizer: Any = None
) -> IndexOptions:
    if tokenizer is not None and not callable(tokenizer):
        raise TypeError(f"tokenizer must be a function from a text to its terms, not {tokenizer!r}")
    return IndexOptions(
        validate_integer(topic_count, "n_components"),
        validate_weighting(weighting),
        validate_integer(min_df, "min_df"),
        _validate_stop_words(stop_words, tokenizer),
        tokenizer,
    )


def _validate_stop_words(words: Any, tokenizer: Tokenizer | None) -> frozenset[str] | None:
    if words is None:
        return frozenset()
    if isinstance(words, str) and words == "auto":
        return frozenset() if tokenizer else None
    if isinstance(words, str) and words == "english":
        with extras.require_extra("stats", "the English stop words"):
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS
        return ENGLISH_STOP_WORDS
    is_list = isinstance(words, Collection) and not isinstance(words, str)
    if not (is_list and all(isinstance(word, str) for word in words)):
        raise ValueError(
            f"stop_words must be 'auto', 'english', None or a list of words, not {words!r:.40}"
        )
    if tokenizer:
        return frozenset(words)
    return frozenset(map(fold_case, [*words, *tokenize(" ".join(words))]))


def index_documents(documents: Iterable[Any], options: IndexOptions) -> Index:
    """Index texts, or lists of terms."""
    counts, terms = count_all_terms(documents, options.tokenizer)
    if not counts.shape[0]:
        raise ValueError("there are no documents")
    is_retained = _select_terms(counts, terms, options)
    if not is_retained.all():
        counts, terms = counts[:, is_retained], list(compress(terms, is_retained))
    return _build_index(counts, terms, options)


def index_counts(counts: Any, terms: list[str] | None, options: IndexOptions) -> Index:
    """Index a CSR matrix that stores only positive counts. Excluded terms stay, as zeros."""
    is_retained = _select_terms(counts, terms, options)
    if not is_retained[counts.indices].all():
        counts = counts.multiply(is_retained).tocsr()
        counts.eliminate_zeros()
    return _build_index(counts, terms, options, is_retained)


def project_counts(index: Index, counts: Any) -> Array:
    """Return the coordinates in topic space of more documents, from a CSR matrix of counts."""
    return _project_rows(
        *compute_weighted_rows(counts, index.weights, index.weighting), index.topics
    )


def _select_terms(counts: Any, terms: list[str] | None, options: IndexOptions) -> Array:
    document_counts = np.bincount(counts.indices, minlength=counts.shape[1])
    is_retained = document_counts >= options.min_df
    if options.stop_words:
        if terms is None:
            raise ValueError("stop_words needs the names of the terms: fit with terms=")
        is_retained &= ~_find_words(terms, options.stop_words, folds_case=not options.tokenizer)
    if is_retained.any():
        return is_retained
    if not document_counts.any():
        cause = "no document has a word in it"
    elif document_counts.max() < options.min_df:
        cause = f"no word is in {options.min_df} documents, as min_df requires"
    else:
        cause = "only stop words are left"
    raise ValueError(f"empty vocabulary: {cause}")


def _find_words(terms: list[str], words: frozenset[str], folds_case: bool = True) -> Array:
    keys = map(fold_case, terms) if folds_case else terms
    return np.fromiter(map(words.__contains__, keys), bool, len(terms))


def _build_index(
    counts: Any, terms: list[str] | None, options: IndexOptions, is_retained: Any = True
) -> Index:
    weights = compute_term_weights(counts, options.weighting) * is_retained
    if options.stop_words is None and terms is not None and options.weighting != "count":
        is_function_word = _find_words(terms, ENGLISH_FUNCTION_WORDS)
        if counts.sum(axis=0) @ is_function_word >= _MIN_ENGLISH_FRACTION * counts.data.sum():
            weights[is_function_word] *= _FUNCTION_WORD_FACTOR
    matrix, norms = compute_weighted_rows(counts, weights, options.weighting)
    if not norms.any():
        raise ValueError(
            "every document uses every word equally, so all log-entropy weights are zero: "
            "add a different document, or choose tfidf"
        )
    solution = compute_right_vectors(matrix, Options(min(options.topic_count, *matrix.shape)))
    values, topics = solution.S, solution.Vh
    # A null topic is an arbitrary direction: it would lower a query's scores for no reason.
    topics[values == 0] = 0
    documents, is_custom = _project_rows(matrix, norms, topics), options.tokenizer is not None
    return Index(terms, options.weighting, weights, values, topics, documents, is_custom)


def _project_rows(matrix: Any, norms: Array, topics: Array) -> Array:
    """Return the rows' coordinates: zero outside the topics, where cosines would be round-off."""
    if matrix.nnz < matrix.shape[1]:  # a few documents need only a few of the columns
        columns = np.unique(matrix.indices)
        matrix, topics = matrix[:, columns], topics[:, columns]
    points = matrix @ topics.T
    points[(compute_row_norms(points) <= MIN_PROJECTED_NORM * norms) | (norms == 0)] = 0
    return points
