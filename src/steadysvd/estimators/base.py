"""What the scikit-learn estimators share: their base classes, and the checks on their input."""

from typing import Any

import numpy as np

from steadysvd._utils import extras
from steadysvd.estimators import data_arrays
from steadysvd.estimators.tables import Table, as_table, check_same_columns

with extras.require_extra("stats", "PCA, CCA, LSA or TruncatedSVD"):
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = [
    "TableTransformer",
    "check_is_fitted",
    "check_real_target",
    "validate_data",
]


class TableTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer from the columns of a dense or sparse table to ``n_components_`` scores."""

    n_components_: int

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _record_features(self, X: Any, table: Table) -> None:
        """Set ``n_features_in_`` and ``feature_names_in_``, and keep a DataArray's coordinates."""
        self._variable_axes = data_arrays.get_variable_axes(X)
        self._variable_labels = table.columns if self._variable_axes else None
        if table.columns is None:  # scikit-learn takes longer over this than a small fit does
            self.n_features_in_ = table.values.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            validate_data(self, _get_feature_source(X, table), skip_check_array=True)

    def _read_new_rows(self, X: Any, masks_are_missing: bool = False) -> Table:
        """Return ``X`` as a table, after checking that it has the columns that were fitted."""
        check_is_fitted(self)
        table = as_table(X, masks_are_missing=masks_are_missing)
        validate_data(self, _get_feature_source(X, table), reset=False, skip_check_array=True)
        if data_arrays.is_data_array(X):
            check_same_columns(table, self._variable_labels)
        return table

    def _read_scores(self, X: Any, component_count: int) -> Table:
        table = as_table(X)
        if (column_count := table.values.shape[1]) != component_count:
            raise ValueError(
                f"X has {column_count} columns of scores, but {component_count} were fitted"
            )
        return table

    def _label_reconstruction(self, values: Any, scores: Any) -> Any:
        """Restore the fitted coordinates, if the data and the scores are both DataArrays."""
        axes = self._variable_axes
        return data_arrays.label_rows(values, scores, axes) if axes else values


def check_real_target(y: Any) -> None:
    """Reject a complex target vector, as scikit-learn's conventions require of every estimator."""
    if isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind == "c":
        raise ValueError(
            "Complex data not supported in a target vector y: pass it as a column, y[:, None]"
        )


def _get_feature_source(X: Any, table: Table) -> Any:
    """Return what scikit-learn should read the features' number and names from."""
    if table.columns is None or data_arrays.is_data_array(X):
        return table.values
    if table.rows is not None:
        return X
    import pandas as pd

    return pd.DataFrame(np.empty((0, len(table.columns))), columns=table.columns)
