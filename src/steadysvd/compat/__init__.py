"""Drop-in replacements with other libraries' signatures, defaults, output order and exceptions.

Change one import: ``from steadysvd.compat.scipy_linalg import svd``. The modules are
``numpy_linalg``, ``scipy_linalg``, ``scipy_sparse_linalg``, ``torch_linalg`` and ``sklearn``.
Each is imported on its own, so that it loads only the library that it replaces.
"""
