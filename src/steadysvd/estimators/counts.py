"""A table as counts."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from steadysvd._core.validation import is_sparse
from steadysvd._linalg.partial import gather_chunks, has_sparse_chunks
from steadysvd.estimators.tables import Table

#: The squares of larger counts could overflow.
_MAX_COUNT = 1e100


def as_counts(table: Table) -> Any:
    """Return a CSR matrix of doubles that stores only positive entries."""
    table.require_rows(1, "LSA")
    table.require_finite()
    if table.values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {table.name} must hold counts")
    values = gather_chunks(table.values) if has_sparse_chunks(table.values) else table.values
    values = values if is_sparse(values) else np.asarray(values, float)
    counts = csr_array(values, dtype=float)
    minimum, maximum = counts.data.min(initial=1), counts.data.max(initial=0)
    if minimum < 0 or maximum > _MAX_COUNT:
        rows, columns = (counts < 0 if minimum < 0 else counts > _MAX_COUNT).nonzero()
        kind = "Negative values in data" if minimum < 0 else f"Values over {_MAX_COUNT:g}"
        raise ValueError(f"{kind} cannot be counts: see {table.format_cell(rows[0], columns[0])}")
    if minimum == 0:
        counts = counts.copy()
        counts.eliminate_zeros()
    return counts
