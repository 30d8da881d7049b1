"""LAPACK's solver for a range of eigenvalues."""
