"""``LSA``: scikit-learn's interface to an index of documents."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np

from steadysvd._core.validation import is_sparse
from steadysvd._utils.arrays import Array
from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import PathLike
from steadysvd.estimators.base import TableTransformer, check_is_fitted, validate_data
from steadysvd.estimators.counts import as_counts
from steadysvd.estimators.tables import as_frame, as_table
from steadysvd.text import building, counting
from steadysvd.text.index import Index, SearchResults, compute_row_norms
from steadysvd.text.tokens import Tokenizer


class LSA(TableTransformer):
    """Latent semantic analysis: topics, similarity and search, by an exact SVD.

    Documents may be texts, lists of terms, or a matrix of counts with a row for each.

    Parameters
    ----------
    n_components : int, default 100
        The number of topics. It is lowered to the number of documents or of terms, if less.
    weighting : {"log_entropy", "tfidf", "count"}, default "log_entropy"
        How counts are weighted. The first two give each document norm 1.
    tokenizer : callable, optional
        A function from a text to its terms. The default takes words in any script without their
        case, and pairs of characters where a script has no spaces.
    stop_words : "auto", "english", list of str or None, default "auto"
        Words to leave out, or ``"english"`` for scikit-learn's list. ``"auto"`` gives the function
        words of an English collection a negligible weight, unless ``weighting`` is ``"count"`` or
        there is a ``tokenizer``.
    min_df : int, default 1
        Leave out the terms that are in fewer documents than this.

    Attributes
    ----------
    components_ : ndarray
        The topics, as rows with a weight for each term. Those past the rank are zero.
    singular_values_, n_components_
        The strength of each topic, and their number.
    embedding_ : ndarray
        The fitted documents in topic space.
    terms_, term_weights_
        The name of each column of ``components_``, if it has one, and its global weight.

    Examples
    --------
    >>> model = LSA(2).fit(["ship ocean", "boat ocean", "wood tree", "tree leaf"])
    >>> model.search("ship", top=2)
    [(0, 1.0), (1, 1.0)]
    """

    def __init__(
        self,
        n_components: int = 100,
        *,
        weighting: Literal["log_entropy", "tfidf", "count"] = "log_entropy",
        tokenizer: Tokenizer | None = None,
        stop_words: Literal["auto", "english"] | Iterable[str] | None = "auto",
        min_df: int = 1,
    ) -> None:
        self.n_components = n_components
        self.weighting = weighting
        self.tokenizer = tokenizer
        self.stop_words = stop_words
        self.min_df = min_df

    def fit(self, X: Any, y: Any = None, *, terms: Sequence[str] | None = None) -> Self:
        """Compute the topics of a collection.

        Parameters
        ----------
        X : iterable of documents, or table of counts
            Texts, lists of terms, or a row of counts for each document.
        y : None
            Ignored.
        terms : sequence of str, optional
            The names of the columns of counts that have none.

        Returns
        -------
        LSA
            This estimator.

        Raises
        ------
        ValueError
            If a document is missing, a count is negative, or no term is left.

        Examples
        --------
        >>> LSA().fit(["ship ocean", "boat"]).terms_
        ['boat', 'ocean', 'ship']
        """
        options = building.validate_index_options(
            self.n_components, self.weighting, self.min_df, self.stop_words, self.tokenizer
        )
        if (documents := _as_documents(X)) is not None:
            if terms is not None:
                raise ValueError("terms names the columns of counts, but X holds texts")
            index = building.index_documents(documents, options)
            for name in ("n_features_in_", "feature_names_in_"):
                self.__dict__.pop(name, None)
        else:
            counts, columns = _read_named_counts(X)
            names = _validate_terms(columns if terms is None else terms, counts.shape[1])
            index = building.index_counts(counts, names, options)
            validate_data(self, X, skip_check_array=True)
        return self._set_index(index)

    def fit_transform(self, X: Any, y: Any = None, *, terms: Sequence[str] | None = None) -> Any:
        """Compute the topics of a collection, and return its documents' coordinates.

        Parameters
        ----------
        X, y, terms
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (documents, topics)
            A copy of ``embedding_``.

        Examples
        --------
        >>> LSA(1, weighting="count").fit_transform(["ship", "ship ship"])
        array([[1.],
               [2.]])
        """
        return self.fit(X, terms=terms).embedding_.copy()

    def transform(self, X: Any) -> Any:
        """Return the coordinates of documents in topic space. Unknown words are ignored.

        Parameters
        ----------
        X : iterable of documents, or table of counts
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (documents, topics)
            The weighted counts times ``components_.T``.

        Examples
        --------
        >>> LSA(1, weighting="count").fit(["ship"]).transform(["ship, ship and boat"])
        array([[2.]])
        """
        return self._project_documents(X)

    def search(self, query: Any, top: int | None = 10) -> SearchResults | list[SearchResults]:
        """Return the fitted documents nearest to a query, or to each of several.

        Parameters
        ----------
        query : str, list of queries, or counts
            One query is a text or one row of counts. Several are a list of texts or of lists of
            terms, or several rows of counts.
        top : int or None, default 10
            The number of documents for each query; None ranks them all.

        Returns
        -------
        list
            Pairs ``(position, cosine)``, best first; for several queries, one such list for each.

        Raises
        ------
        ValueError
            If a query has no known word.

        Examples
        --------
        >>> model = LSA(2).fit(["ship ocean", "boat ocean", "wood tree", "tree leaf"])
        >>> model.search(["tree", "boat ocean"], top=1)
        [[(2, 1.0)], [(0, 1.0)]]
        """
        index = self._get_index()
        if isinstance(query, str):
            return index.search(index.count_query(query, self.tokenizer)[0], top)
        if (queries := _as_documents(query)) is not None:
            named_queries = ((f"query {i}", query) for i, query in enumerate(queries))
            return [
                index.search(index.count_query(query, self.tokenizer, name)[0], top, name)
                for name, query in named_queries
            ]
        counts = self._read_new_counts(np.reshape(query, (1, -1)) if np.ndim(query) == 1 else query)
        if counts.shape[0] == 1:
            return index.search(counts.toarray()[0], top)
        return [index.search(row.toarray(), top, f"query {i}") for i, row in enumerate(counts)]

    def similar(self, document: int, top: int | None = 10) -> SearchResults:
        """Return the other fitted documents nearest to one.

        Parameters
        ----------
        document : int
            The position of a fitted document.
        top : int or None, default 10
            As in :meth:`search`.

        Returns
        -------
        list
            Pairs ``(position, cosine)``, best first.

        Raises
        ------
        ValueError
            If there is no document at that position.

        Examples
        --------
        >>> LSA(2).fit(["ship ocean", "boat ocean", "wood tree", "tree leaf"]).similar(0, top=1)
        [(1, 1.0)]
        """
        return self._get_index().find_similar(document, top)

    def similarity(self, X: Any = None, Y: Any = None) -> Array:
        """Return the cosine of each document of ``X`` with each of ``Y``.

        Parameters
        ----------
        X, Y : iterable of documents, or table of counts, optional
            Each defaults to the fitted documents.

        Returns
        -------
        ndarray
            A row for each document of ``X``, and a column for each of ``Y``.

        Raises
        ------
        ValueError
            If the matrix would not fit in memory.

        Examples
        --------
        >>> LSA().fit(["ship", "tree"]).similarity(["ship"])
        array([[1., 0.]])
        """
        fitted = self._get_index().documents
        x, y = (fitted if side is None else self._project_documents(side) for side in (X, Y))
        check_memory(8 * len(x) * len(y), "the matrix of cosines", "use similar or search")
        return (x / compute_row_norms(x)[:, None]) @ (y / compute_row_norms(y)[:, None]).T

    def topics(self, top: int = 10) -> list[list[tuple[str, float]]]:
        """Return the strongest terms of each topic.

        Parameters
        ----------
        top : int, default 10
            The number of terms for each topic.

        Returns
        -------
        list of list
            For each topic, pairs ``(term, signed weight)``.

        Examples
        --------
        >>> LSA(1, weighting="count").fit(["ship ship", "tree"]).topics()
        [[('ship', 1.0)]]
        """
        return self._get_index().get_top_terms(top)

    def save(self, path: PathLike) -> None:
        """Write the index that ``steadysvd lsa search`` reads. A tokenizer is not stored.

        Parameters
        ----------
        path : str or Path
            The file to write.

        Examples
        --------
        >>> LSA().fit(["ship", "tree"]).save("words.lsa")
        """
        self._get_index().save(path)

    @classmethod
    def load(cls, path: PathLike, *, tokenizer: Tokenizer | None = None) -> Self:
        """Read an index.

        Parameters
        ----------
        path : str or Path
            A file that :meth:`save` or ``steadysvd lsa index`` wrote.
        tokenizer : callable, optional
            The custom tokenizer that made the index, which it needs to read text.

        Returns
        -------
        LSA
            A fitted estimator.

        Raises
        ------
        ValueError
            If the file is damaged, of another kind, or from a later release.

        Examples
        --------
        >>> LSA().fit(["ship", "tree"]).save("words.lsa")
        >>> LSA.load("words.lsa").search("tree", top=1)
        [(1, 1.0)]
        """
        index = Index.load(path)
        model = cls(len(index.topics), weighting=index.weighting, tokenizer=tokenizer)
        return model._set_index(index)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags

    def _set_index(self, index: Index) -> Self:
        self._index = index
        self.components_, self.singular_values_ = index.topics, index.values
        self.terms_, self.term_weights_ = index.terms, index.weights
        self.embedding_, self.n_components_ = index.documents, len(index.topics)
        return self

    def _get_index(self) -> Index:
        check_is_fitted(self)
        return self._index

    def _project_documents(self, X: Any) -> Array:
        index = self._get_index()
        if (documents := _as_documents(X)) is None:
            return building.project_counts(index, self._read_new_counts(X))
        index.require_tokenizer(self.tokenizer)
        vocabulary = index.find_column, len(index.vocabulary)
        counts = counting.count_known_terms(documents, self.tokenizer, *vocabulary)
        return building.project_counts(index, counts)

    def _read_new_counts(self, X: Any) -> Any:
        (counts, columns), index = _read_named_counts(X), self._index
        if hasattr(self, "feature_names_in_") or columns is None:
            validate_data(self, X, reset=False, skip_check_array=True)
        if counts.shape[1] != len(index.weights):
            raise ValueError(
                f"X has {counts.shape[1]} columns, but the model has {len(index.weights)} terms"
            )
        if columns is not None and index.terms is not None and columns != index.terms:
            raise ValueError("the columns of X must be the model's terms_, in that order")
        return counts


def _as_documents(X: Any) -> Iterable[Any] | None:
    """Return ``X`` if it holds texts or lists of terms, and None if it may be a table of counts."""
    if is_sparse(X):
        return None
    if isinstance(X, str | bytes | Mapping):
        raise TypeError(f"X must be a list of documents, not one {type(X).__name__}")
    if not isinstance(X, list | tuple | Iterator | np.ndarray):
        X = _unwrap_column(X)
    if type(X) is np.ndarray and X.ndim == 2:
        if X.shape[1] != 1:
            return None
        X = X[:, 0]
    if isinstance(X, Iterator):
        return X
    if not isinstance(X, Iterable) or getattr(X, "ndim", 1) != 1:
        return None
    for document in X:
        if isinstance(document, list | tuple | np.ndarray) and len(document):
            return X if isinstance(document[0], str) else None
        if isinstance(document, str | bytes):
            return X
    return X if isinstance(X, list | tuple) and not any(X) and 0 not in X else None


def _unwrap_column(X: Any) -> Any:
    """Return a series or a one-column frame as an array, and None for a wider frame."""
    import narwhals

    if (frame := as_frame(X)) is not None:
        return narwhals.from_native(frame).to_numpy() if frame.shape[1] == 1 else None
    series = narwhals.from_native(X, series_only=True, pass_through=True)
    return series.to_numpy() if isinstance(series, narwhals.Series) else X


def _read_named_counts(X: Any) -> tuple[Any, list[str] | None]:
    """Return the counts, and their columns' names if those are text."""
    table = as_table(X)
    names = [] if table.columns is None else list(table.columns)
    is_named = names and all(isinstance(name, str) for name in names)
    return as_counts(table), names if is_named else None


def _validate_terms(terms: Sequence[str] | None, column_count: int) -> list[str] | None:
    if terms is None:
        return None
    if isinstance(terms, Mapping):
        raise TypeError("terms must list the terms in the order of the columns, not map them")
    names = list(map(str, terms))
    if len(set(names)) != column_count or len(names) != column_count:
        raise ValueError(f"terms must give each of the {column_count} columns a distinct name")
    return names
