"""From documents to a sparse matrix of counts, with a row for each.

scikit-learn's ``CountVectorizer`` is slower (see the ``lsa`` benchmark), and importing it would add
a second and an optional dependency to the ``lsa`` command.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sized
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from steadysvd._utils import progress
from steadysvd._utils.arrays import Array
from steadysvd.text.tokens import Tokenizer, extract_terms, fold_case


def count_all_terms(documents: Iterable[Any], tokenizer: Tokenizer | None) -> tuple[Any, list[str]]:
    """Return the counts of every term, and the terms, sorted.

    Without a custom tokenizer, spellings that differ only in case are one term, which is named by
    the most frequent of them.
    """
    spellings, word_ids, offsets = _number_words(documents, tokenizer)
    names = spellings if tokenizer else _merge_spellings(spellings, word_ids)
    terms = sorted(set(names))
    columns = dict(zip(terms, range(len(terms)), strict=True))
    column_by_id = np.fromiter(map(columns.__getitem__, names), np.intc, len(names))
    return _build_count_matrix(column_by_id[word_ids], offsets, len(terms)), terms


def count_known_terms(
    documents: Iterable[Any],
    tokenizer: Tokenizer | None,
    find_column: Callable[[str], int],
    column_count: int,
) -> Any:
    """Return the counts of the terms for which ``find_column`` is not negative."""
    spellings, word_ids, offsets = _number_words(documents, tokenizer)
    columns = np.fromiter(map(find_column, spellings), np.intc, len(spellings))[word_ids]
    offsets -= np.searchsorted(np.flatnonzero(columns < 0), offsets)
    return _build_count_matrix(columns[columns >= 0], offsets, column_count)


def _number_words(
    documents: Iterable[Any], tokenizer: Tokenizer | None
) -> tuple[list[str], Array, Array]:
    """Return the distinct spellings, the index of each word among them, and the row offsets."""
    ids: dict[str, int] = defaultdict(count().__next__)
    word_ids, offsets = array("i"), [0]
    total = len(documents) if isinstance(documents, Sized) else None
    for index, document in enumerate(documents):
        terms = extract_terms(document, tokenizer, f"document {index}")
        word_ids.fromlist(list(map(ids.__getitem__, terms)))
        offsets.append(len(word_ids))
        progress.report_progress("counting words", index + 1, total)
    return list(map(str, ids)), np.frombuffer(word_ids, np.intc), np.array(offsets)


def _merge_spellings(spellings: list[str], word_ids: Array) -> list[str]:
    """Return, for each spelling, the most frequent one that differs from it only in case."""
    keys = list(map(fold_case, spellings))
    if len(set(keys)) == len(keys):
        return spellings
    ranked = sorted(zip(np.bincount(word_ids).tolist(), spellings, keys, strict=True))
    names = {key: spelling for _, spelling, key in ranked}
    return list(map(names.__getitem__, keys))


def _build_count_matrix(columns: Array, offsets: Array, column_count: int) -> Any:
    offsets = offsets.astype(sparse.get_index_dtype(maxval=len(columns)))
    shape = len(offsets) - 1, column_count
    words = sparse.csr_array((np.ones(len(columns), np.intc), columns, offsets), shape)
    by_term = words.tocsc()  # this sorts the duplicates together, in linear time
    by_term.sum_duplicates()
    return by_term.tocsr().astype(float)
