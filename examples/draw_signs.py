"""Draw the README's picture: a singular vector of a slowly changing matrix."""

import sys

import numpy as np

import steadysvd as ss
from steadysvd.plot import canvas

time = np.linspace(0, 2 * np.pi, 400)[:, None, None]
mean, first, second = np.random.default_rng(4).standard_normal((3, 6, 4))
frames = mean + np.cos(time) * first + np.sin(time) * second

with canvas.open_figure(sys.argv[1], (7.5, 2.3)) as figure:
    results = {"numpy.linalg.svd": np.linalg.svd(frames), "steadysvd.track": ss.track(frames)}
    for ax, (title, result) in zip(
        figure.subplots(1, 2, sharey=True), results.items(), strict=True
    ):
        ax.plot(result.Vh[:, 1], lw=1.2)
        ax.set(title=title, xlabel="frame", yticks=[-1, 0, 1])
    figure.axes[0].set_ylabel("entries of one vector")
