"""Compiled loops on plain arrays. Importing any of them imports Numba."""
