"""The SVD that gives the same U and V on every solver and platform."""

import lazy_loader as _lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each is imported on first use, because Numba loads slowly.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
__all__.remove("nn")  # so that `from steadysvd import *` does not require torch
