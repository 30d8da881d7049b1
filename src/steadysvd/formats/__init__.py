"""Matrices, tables and factors, to and from the files that people have."""

from steadysvd.formats.matrix import DEFAULT_READ_OPTIONS as DEFAULT_READ_OPTIONS
from steadysvd.formats.matrix import Matrix, ReadOptions
from steadysvd.formats.readers import Source, read_frame, read_matrix
from steadysvd.formats.readers import read_text as read_text
from steadysvd.formats.writers import FACTOR_NAMES as FACTOR_NAMES
from steadysvd.formats.writers import FactorWriter as FactorWriter
from steadysvd.formats.writers import check_output_shape as check_output_shape
from steadysvd.formats.writers import get_output_paths as get_output_paths
from steadysvd.formats.writers import write_arrays as write_arrays
from steadysvd.formats.writers import write_factors as write_factors
from steadysvd.formats.writers import write_frame as write_frame

#: The public names. The others above are for the commands.
__all__ = ["Matrix", "ReadOptions", "Source", "read_frame", "read_matrix"]
