"""Images stored as a few quantised components of their SVD."""

from steadysvd.image.compressed import Compressed, decompress, load
from steadysvd.image.encoder import compress

__all__ = ["Compressed", "compress", "decompress", "load"]
