"""Triton kernels for batches of small matrices on a GPU. Importing a module here imports Triton."""
