"""``steadysvd decompress``."""

from pathlib import Path

from steadysvd.cli import image_report
from steadysvd.cli.options import Json, Output, check_output_path


def decompress(file: Path, /, *, json: Json = False, out: Output = None) -> None:
    """Decode a compressed image to a .png, .tif, .jpg, .webp, .bmp or .npy file.

    Parameters
    ----------
    file
        A file that the compress command wrote. Without -o, only its report is printed.
    """
    from steadysvd.formats import images
    from steadysvd.image import load
    from steadysvd.image.raster import Raster

    check_output_path(out, [file], images.SUFFIXES)
    compressed = load(file)
    if out:
        images.check_output_format(out, compressed.shape, compressed.dtype)
        images.write_image(out, Raster(compressed.decompress(), compressed.profile))
    image_report.print_report(file, compressed, file.stat().st_size, json, out)
