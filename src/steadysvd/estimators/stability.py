"""Which principal components are unstable, and whether round-off or sampling is the cause."""

import math
from typing import NamedTuple, Self

import numpy as np

from steadysvd._core.results import CLUSTER, NULL, TIE
from steadysvd._utils.arrays import Array
from steadysvd.estimators.principal import Components

#: The 95% point of chi-squared on two degrees of freedom.
_CRITICAL_VALUE = -2 * math.log(0.05)
_MAX_LISTED_RUNS = 6
_ROUNDING_MESSAGES = {
    "null": "no variance beyond rounding, so the direction means nothing",
    "fragile": "on a threshold of the sign rule, so another machine may give another sign",
    "cluster": "equal variances, so the directions are one fixed choice among many",
    "tie": "balanced loadings, so the sign is a tie-break that new data may reverse",
}


class StabilityFlags(NamedTuple):
    """The flags of each retained component.

    Attributes
    ----------
    rounding
        ``"null"``, ``"fragile"``, ``"cluster"``, ``"tie"``, or ``""`` if the data decide it.
    is_near_next
        Whether its variance is within sampling error of the next one's, retained or not. After a
        rotation only the span matters, so only the last component that is not null is tested.
    """

    rounding: Array
    is_near_next: Array
    is_rotated: bool

    @classmethod
    def from_components(cls, components: Components) -> Self:
        codes, is_fragile = components.diagnostics.codes, components.diagnostics.fragile
        is_tie = (codes == TIE) & ~components.is_pinned
        conditions = [codes == NULL, is_fragile, codes == CLUSTER, is_tie]
        # Anderson's test that two neighbouring variances are equal.
        values = (components.unrotated or components).values
        next_values = np.append(values[1:], components.next_value)
        ratios = np.square(next_values / np.where(values > 0, values, np.inf))
        statistics = (components.columns.total_weight - 1) * np.square((1 - ratios) / (1 + ratios))
        is_near_next = (statistics < _CRITICAL_VALUE) & (ratios > 0)
        is_rotated = components.unrotated is not None
        is_near_next[:-1] &= not is_rotated
        return cls(np.select(conditions, list(_ROUNDING_MESSAGES), ""), is_near_next, is_rotated)

    @property
    def sampling(self) -> Array:
        """Whether a component is within sampling error of either neighbour."""
        if self.is_rotated:
            return np.full(len(self.rounding), self.is_near_next[-1])
        return self.is_near_next | np.append(False, self.is_near_next[:-1])

    def format_notes(self) -> list[str]:
        prefix = "RC" if self.is_rotated else "PC"
        lines = [
            f"Rounding doubt, {_format_runs(is_flagged, 0, prefix)}: {message}."
            for kind, message in _ROUNDING_MESSAGES.items()
            if (is_flagged := self.rounding == kind).any()
        ] or ["Rounding doubt: none; the data decide every sign and direction."]
        if not self.is_near_next.any():
            tested = "the variances at the cut" if self.is_rotated else "neighbouring variances"
            return [*lines, f"Sampling doubt: none; {tested} differ at the 5% level."]
        return [
            *lines,
            f"Sampling doubt, {_format_runs(self.is_near_next, 1, 'PC')}: variances within "
            "sampling error of each other, so another sample may mix or swap these components.",
        ]


def _format_runs(is_flagged: Array, extension: int, prefix: str) -> str:
    """Name the runs of flagged components, each extended by ``extension`` components."""
    edges = np.flatnonzero(np.diff(is_flagged, prepend=False, append=False)).reshape(-1, 2)
    runs = [
        f"{prefix}{first}"
        if first == last
        else f"{prefix}{first} {'to' if last > first + 1 else 'and'} {prefix}{last}"
        for first, last in (edges + np.array([1, extension])).tolist()
    ]
    return "; ".join(runs[:_MAX_LISTED_RUNS]) + "; and more" * (len(runs) > _MAX_LISTED_RUNS)
