"""Parts of a decomposition, for applications that need less than ``svd`` gives."""

from typing import Any

from steadysvd._core.options import Options
from steadysvd._core.problem import Operation, create_problem
from steadysvd._core.results import Solution
from steadysvd._engines.gram.spectrum import compute_gram_matrix, get_long_rows
from steadysvd._engines.tall.row_summary import RowSummary, summarize_rows
from steadysvd._engines.tall.sparse_chunks import (
    SparseChunks,
    as_csr_array,
    as_csr_chunks,
    create_row_source,
    gather_chunks,
    has_sparse_chunks,
)
from steadysvd._pipeline.executor import execute, run_matrix_engines
from steadysvd._pipeline.pca_planner import SUMMARY_RCOND, select_pca_engine, select_solved_count
from steadysvd._pipeline.planner import create_plan

__all__ = [
    "SUMMARY_RCOND",
    "RowSummary",
    "SparseChunks",
    "as_csr_array",
    "as_csr_chunks",
    "compute_gram_matrix",
    "compute_right_vectors",
    "create_row_source",
    "gather_chunks",
    "get_long_rows",
    "has_sparse_chunks",
    "select_pca_engine",
    "select_solved_count",
    "solve_without_dense_copy",
    "summarize_rows",
]


def compute_right_vectors(a: Any, options: Options, **details: Any) -> Solution:
    """Return ``S`` and ``Vh``, with ``V`` oriented alone. ``details`` are fields of the problem."""
    return execute(create_problem("right_vectors", a, options, **details), a)


def solve_without_dense_copy(
    operation: Operation, a: Any, options: Options, **details: Any
) -> Solution | None:
    """Return the solution if the plan reaches it by products or blocks of rows, else None."""
    return run_matrix_engines(create_plan(create_problem(operation, a, options, **details)), a)
