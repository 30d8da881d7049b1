"""Solvers that square the matrix, and verify that the squaring lost no accuracy."""
