"""``steadysvd compress``."""

import tempfile
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from steadysvd import plot as plots
from steadysvd.cli import image_report
from steadysvd.cli.errors import prefix_errors
from steadysvd.cli.options import (
    Json,
    OptionalInteger,
    OptionalReal,
    Plot,
    check_archive,
    check_plot,
)
from steadysvd.plot.canvas import open_figure


def compress(
    file: Path,
    /,
    *,
    k: OptionalInteger = None,
    psnr: OptionalReal = None,
    ratio: OptionalReal = None,
    json: Json = False,
    out: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    plot: Plot = None,
) -> None:
    """Store an image as a few components of its SVD.

    Parameters
    ----------
    file
        A PNG, JPEG, TIFF, WebP, BMP, GIF or PPM image, or a .npy array of pixels.
    k
        The rank of each colour plane.
    psnr
        The minimum quality in decibels, such as 30.
    ratio
        The maximum count of stored numbers, as a fraction of the samples, such as 0.2.
    out
        The compressed file, usually NAME.svdz. With an image suffix, the decoded image.
    """
    if sum(option is not None for option in (k, psnr, ratio)) != 1:
        raise ValueError("give exactly one of --k, --psnr and --ratio")
    from steadysvd import image
    from steadysvd.formats import images

    check_archive(out, [file], ".svdz", images.SUFFIXES)
    check_plot(plot, [file])
    if out and plot and out.resolve() == plot.resolve():
        raise ValueError(f"{out}: -o and --plot name the same file")
    raster = images.read_image(file)
    preview = out if out and out.suffix.lower() in images.SUFFIXES else None
    if preview:
        images.check_output_format(preview, raster.pixels.shape, raster.pixels.dtype)
    with prefix_errors(file):
        compressed = image.compress(raster, k=k, psnr=psnr, ratio=ratio)

    with tempfile.TemporaryDirectory() as directory:
        archive = out if out and not preview else Path(directory, "measured.svdz")
        compressed.save(archive)
        nbytes = archive.stat().st_size
    if preview:
        images.write_image(preview, raster._replace(pixels=compressed.decompress()))
    if plot:
        m, n = compressed.shape[:2]
        with open_figure(plot, (14.0, min(3.4 * m / n, 8) + 0.7)) as figure:
            plots.ranks(raster, compressed=compressed, ax=figure.add_subplot())
    image_report.print_report(file, compressed, nbytes, json, out, plot, file.stat().st_size)
