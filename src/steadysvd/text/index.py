"""A collection in topic space, its search, and its file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from steadysvd._core.options import validate_integer
from steadysvd._utils import storage
from steadysvd._utils.arrays import Array
from steadysvd.text.tokens import Tokenizer, extract_terms, fold_case
from steadysvd.text.weights import WEIGHTINGS, Weighting, apply_weights

#: Pairs of a position and a cosine, best first.
type SearchResults = list[tuple[int, float]]

_KIND, _VERSION = "LSA index", 1
_ARRAYS = "weights", "values", "topics", "documents"
_FIELDS = "terms", "weighting", "is_custom", "labels", "previews"
#: No valid index holds a larger number, whose square could overflow.
_MAX_STORED_VALUE = 1e140
#: A document with less than this fraction of its norm in topic space has only round-off there.
MIN_PROJECTED_NORM = 1e-9
#: Scores are rounded to this many decimals, so that equal ones tie on every platform.
_DECIMALS = 12


@dataclass(frozen=True, eq=False, repr=False)
class Index:
    """Topics, and the documents that they were found in.

    Attributes
    ----------
    terms
        The name of each column, or None for counts that came without names.
    topics, values
        ``Vh`` and ``S`` of the weighted counts. Rows past their rank are zero.
    documents
        The weighted counts times ``topics.T``, which is ``U * S``.
    is_custom
        Whether a user's tokenizer made the terms. A file never holds the function itself.
    labels, previews
        A name for each document, and its first words.
    """

    terms: list[str] | None
    weighting: Weighting
    weights: Array
    values: Array
    topics: Array
    documents: Array
    is_custom: bool = False
    labels: list[str] | None = None
    previews: list[str] | None = None

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """The column of each term."""
        if self.terms is None:
            raise ValueError(
                "the model was fitted to counts with no names, so it cannot read text: "
                "give counts, or fit with terms="
            )
        return dict(zip(self.terms, range(len(self.terms)), strict=True))

    @cached_property
    def _folded_vocabulary(self) -> dict[str, int]:
        return {fold_case(term): j for term, j in reversed(self.vocabulary.items())}

    @cached_property
    def _document_norms(self) -> Array:
        return compute_row_norms(self.documents)

    def require_tokenizer(self, tokenizer: Tokenizer | None) -> None:
        if self.is_custom and tokenizer is None:
            raise ValueError(
                "the index was made with a custom tokenizer, which its file does not hold: "
                "open it with LSA.load(path, tokenizer=...)"
            )

    def find_column(self, term: str) -> int:
        """Return the column of ``term``, or else of a spelling in another case, or else -1."""
        if (column := self.vocabulary.get(term, -1)) >= 0 or self.is_custom:
            return column
        return self._folded_vocabulary.get(fold_case(term), -1)

    def count_query(
        self, query: Any, tokenizer: Tokenizer | None = None, name: str = "the query"
    ) -> tuple[Array, list[str]]:
        """Return the counts of a text or of a list of terms, and the terms that are unknown."""
        counts, unknown_terms = np.zeros(len(self.vocabulary)), []
        if isinstance(query, str):
            self.require_tokenizer(tokenizer)
        term_counts = Counter(extract_terms(query, tokenizer, name))
        for term, count in term_counts.items():
            if (column := self.find_column(term)) < 0:
                unknown_terms.append(term)
            else:
                counts[column] += count
        if len(unknown_terms) == len(term_counts):
            detail = f": the index has none of {', '.join(unknown_terms):.200}" * bool(term_counts)
            raise ValueError(f"{name} has no known word{detail}")
        return counts, unknown_terms

    def search(self, counts: Array, top: int | None, name: str = "the query") -> SearchResults:
        """Return the documents nearest to a query with these counts, and their cosines."""
        (columns,) = counts.nonzero()
        entries = apply_weights(counts[columns], self.weights[columns], self.weighting)
        if not entries.any():
            raise ValueError(
                f"{name} has no known word that tells documents apart: "
                "a word that all of them use equally has no weight"
            )
        point = self.topics[:, columns] @ (entries / entries.max())
        if np.linalg.norm(point) <= MIN_PROJECTED_NORM:
            raise ValueError(
                f"the words of {name} have no part in the {len(self.topics)} topics: "
                "keep more topics"
            )
        return _rank_scores(self._compute_cosines(point), top)

    def find_similar(self, document: int, top: int | None) -> SearchResults:
        """Return the other documents nearest to one, and their cosines."""
        if validate_integer(document, "document", 0) >= len(self.documents):
            raise ValueError(f"document is {document}, but there are only {len(self.documents)}")
        count = None if top is None else validate_integer(top, "top") + 1
        ranked = _rank_scores(self._compute_cosines(self.documents[document]), count)
        return [hit for hit in ranked if hit[0] != document][:top]

    def _compute_cosines(self, point: Array) -> Array:
        return self.documents @ (point / compute_row_norms(point)) / self._document_norms

    def get_top_terms(self, top: int) -> list[list[tuple[str, float]]]:
        """Return each topic's terms of largest absolute weight, with their signed weights."""
        names = self.terms or [f"x{j}" for j in range(self.topics.shape[1])]
        return [
            [(names[j], float(topic[j])) for j, size in _rank_scores(abs(topic), top) if size]
            for topic in self.topics
        ]

    def save(self, path: storage.PathLike) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        fields = {name: getattr(self, name) for name in _FIELDS}
        storage.save_archive(path, _KIND, _VERSION, arrays, **fields)

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        arrays, fields = storage.load_archive(path, _KIND, _VERSION)
        stored: dict[str, Any] = {name: arrays[name] for name in _ARRAYS}
        index = cls(**stored, **{name: fields[name] for name in _FIELDS})
        if not index._is_valid():
            raise ValueError(f"{path}: the index is damaged: its parts are inconsistent")
        return index

    def _is_valid(self) -> bool:
        arrays = self.weights, self.values, self.topics, self.documents
        if [(x.ndim, x.dtype.str[1:]) for x in arrays] != [(d, "f8") for d in (1, 1, 2, 2)]:
            return False
        (count, term_count), document_count = self.topics.shape, len(self.documents)
        return (
            (len(self.weights), len(self.values), self.documents.shape[1])
            == (term_count, count, count)
            and all(
                x.size and -_MAX_STORED_VALUE < x.min() <= x.max() < _MAX_STORED_VALUE
                for x in arrays
            )
            and self.weighting in WEIGHTINGS
            and _are_texts(self.terms, term_count)
            and _are_texts(self.labels, document_count)
            and _are_texts(self.previews, document_count)
        )


def compute_row_norms(points: Array) -> Array:
    """Return the norm of each row, or 1 for a zero row, which then has cosine 0 with everything."""
    norms = np.sqrt(np.einsum("...i,...i", points, points))
    return np.where(norms > 0, norms, 1)


def _rank_scores(scores: Array, top: int | None) -> SearchResults:
    """Return the highest scores with their positions, the earlier first among equals."""
    scores = scores.round(_DECIMALS) + 0.0
    count = len(scores) if top is None else min(validate_integer(top, "top"), len(scores))
    (candidates,) = (scores >= np.partition(scores, -count)[-count]).nonzero()
    order = candidates[np.argsort(-scores[candidates], stable=True)[:count]]
    return list(zip(order.tolist(), scores[order].tolist(), strict=True))


def _are_texts(texts: Sequence[Any] | None, count: int) -> bool:
    return texts is None or (
        isinstance(texts, list) and len(texts) == count and set(map(type, texts)) == {str}
    )
