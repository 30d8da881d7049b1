"""The labelled tables that ``PCA.summary`` and ``CCA.summary`` return."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from steadysvd._utils.arrays import Array
from steadysvd.estimators.canonical import CanonicalPairs
from steadysvd.estimators.imputation import ImputationReport
from steadysvd.estimators.principal import Components
from steadysvd.estimators.stability import StabilityFlags


@dataclass(frozen=True, eq=False, repr=False)
class PCASummary:
    """A PCA with its labels. Print it, or read its parts.

    Attributes
    ----------
    importance : DataFrame
        A row for each component: ``standard_deviation``, ``share_of_variance``,
        ``cumulative_share``, ``rounding_doubt`` (the reason, or "") and ``sampling_doubt``.
    loadings : DataFrame
        A row for each variable and a column for each component: ``components_.T``. A variable
        that was left out as empty has NaN.
    notes : list of str
        What was imputed, and the doubts in words.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.PCA(1).fit([[0, 0], [6, 8]]).summary().loadings["PC1"].round(3).tolist()
    [0.6, 0.8]
    """

    importance: pd.DataFrame
    loadings: pd.DataFrame
    notes: Sequence[str]

    def __repr__(self) -> str:
        importance, loadings = _format_frame(self.importance), _format_frame(self.loadings)
        return "\n\n".join([importance, f"Loadings\n{loadings}", "\n".join(self.notes)])


@dataclass(frozen=True, eq=False, repr=False)
class CCASummary:
    """A CCA with its labels. Print it, or read its parts.

    Attributes
    ----------
    pairs : DataFrame
        A row for each pair: its correlation and, where that holds, its Wilks test.
    weights, loadings : DataFrame
        A column for each pair, and a row for each variable under ``"x"`` or ``"y"``.

    Examples
    --------
    >>> import steadysvd as ss
    >>> ss.CCA().fit([[1], [2], [3], [4]], [2, 1, 4, 3]).summary().pairs["df2"].tolist()
    [2.0]
    """

    pairs: pd.DataFrame
    weights: pd.DataFrame
    loadings: pd.DataFrame

    def __repr__(self) -> str:
        tables = map(_format_frame, (self.pairs, self.weights, self.loadings))
        return "{}\n\nWeights\n{}\n\nLoadings\n{}".format(*tables)


def create_pca_summary(
    components: Components, loadings: Array, labels: Any, imputation: ImputationReport | None
) -> PCASummary:
    flags = StabilityFlags.from_components(components)
    doubts = {"rounding_doubt": flags.rounding, "sampling_doubt": flags.sampling}
    return PCASummary(
        pd.DataFrame(components.compute_importance() | doubts, components.names),
        pd.DataFrame(loadings, labels, components.names),
        [f"Missing values: {imputation}."] * (imputation is not None) + flags.format_notes(),
    )


def create_cca_summary(pairs: CanonicalPairs, x_labels: Any, y_labels: Any) -> CCASummary:
    variables = pd.MultiIndex.from_tuples(
        (name, label)
        for name, labels, side in (("x", x_labels, pairs.x), ("y", y_labels, pairs.y))
        for label in (range(len(side.weights)) if labels is None else labels)
    )
    return CCASummary(
        pd.DataFrame(pairs.compute_overview(), pairs.names),
        pd.DataFrame(pairs.weights, variables, pairs.names),
        pd.DataFrame(pairs.loadings, variables, pairs.names),
    )


def _format_frame(frame: pd.DataFrame) -> str:
    return frame.to_string(max_rows=30, max_cols=10, float_format="{:.5g}".format)
