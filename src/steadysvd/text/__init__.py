"""Latent semantic analysis. Opening and searching an index loads nothing but NumPy."""
