"""Factors that stay continuous from one frame to the next."""

from steadysvd._linalg.alignment import align
from steadysvd.tracking.frames import track
from steadysvd.tracking.tracker import Tracker

__all__ = ["Tracker", "align", "track"]
