# The public names. Type checkers read this file, and lazy-loader imports from it at run time.

from . import audio as audio
from . import image as image
from . import nn as nn
from . import plot as plot
from ._core.results import SVD as SVD
from ._core.tolerances import CONVENTION_VERSION as CONVENTION_VERSION
from ._linalg.alignment import align as align
from ._linalg.canonical import canonicalize as canonicalize
from ._linalg.decompositions import explain_plan as explain_plan
from ._linalg.decompositions import svd as svd
from ._linalg.decompositions import svdvals as svdvals
from ._linalg.derived import apply_matrix_function as apply_matrix_function
from ._linalg.derived import lstsq as lstsq
from ._linalg.derived import null_space as null_space
from ._linalg.derived import orthogonal_procrustes as orthogonal_procrustes
from ._linalg.derived import pinv as pinv
from ._linalg.derived import polar as polar
from ._linalg.eigen import eigh as eigh
from ._linalg.eigenvalues import eigvalsh as eigvalsh
from ._linalg.general_eig import eig as eig
from ._linalg.low_rank import denoise as denoise
from ._linalg.low_rank import low_rank as low_rank
from ._linalg.low_rank import project as project
from ._linalg.low_rank import shrink as shrink
from ._linalg.norms import schatten_norm as schatten_norm
from ._linalg.norms import spectral_normalize as spectral_normalize
from .estimators.cca import CCA as CCA
from .estimators.lsa import LSA as LSA
from .estimators.pca import PCA as PCA
from .estimators.rolling import RollingPCA as RollingPCA
from .estimators.rolling import rolling_pca as rolling_pca
from .estimators.streaming import StreamingSVD as StreamingSVD
from .estimators.truncated_svd import TruncatedSVD as TruncatedSVD
from .tracking import Tracker as Tracker
from .tracking import track as track
from .verify.checking import check as check
from .verify.comparing import compare as compare
from .verify.fixing import fix as fix

__version__: str
