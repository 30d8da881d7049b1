"""Lanczos iteration on the inverse of a shifted sparse matrix."""
