"""Plots of results. Each takes ``ax=`` and returns the axes; Matplotlib loads on first use."""

from steadysvd.plot.biplot import biplot
from steadysvd.plot.directions import directions
from steadysvd.plot.eigenvalues import eigenvalues
from steadysvd.plot.loadings import loadings
from steadysvd.plot.ranks import ranks
from steadysvd.plot.spectrum import spectrum
from steadysvd.plot.tracks import tracks
from steadysvd.plot.waveforms import waveforms

__all__ = [
    "biplot",
    "directions",
    "eigenvalues",
    "loadings",
    "ranks",
    "spectrum",
    "tracks",
    "waveforms",
]
