"""The ``steadysvd`` command."""
