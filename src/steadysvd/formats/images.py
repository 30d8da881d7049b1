"""Image files. Pillow handles 8-bit samples; imagecodecs and tifffile handle deeper ones."""

import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from steadysvd._utils import extras
from steadysvd._utils.arrays import DType
from steadysvd._utils.storage import FileError, PathLike, open_buffered, wrap_read_errors
from steadysvd.formats import read_matrix, write_arrays
from steadysvd.image import raster
from steadysvd.image.raster import Raster, as_raster, check_image_shape

#: Pillow reads many more, including PostScript, which it passes to another program.
_PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF", "PPM")
#: The dtypes and channel counts that each suffix holds. TIFF and .npy hold all.
_CAPABILITIES = {
    ".png": (("uint8", "uint16"), (1, 2, 3, 4)),
    ".webp": (("uint8",), (1, 2, 3, 4)),
    **dict.fromkeys((".jpg", ".jpeg", ".bmp"), (("uint8",), (1, 3))),
}
#: The first two are for JPEG and the others for WebP. Pillow ignores those of other formats.
_SAVE_OPTIONS: Any = {"quality": 95, "subsampling": 0, "lossless": True, "exact": True}
_TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (*_CAPABILITIES, *_TIFF_SUFFIXES, ".npy")
_ORIENTATION_TAG = 274


def read_image(path: PathLike) -> Raster:
    """Return the image in a file as it is displayed, with the file's bit depth and sign."""
    if Path(path).suffix.lower() == ".npy":
        values = read_matrix(path).values
        with wrap_read_errors(path, "an image"):
            return as_raster(values)
    with extras.require_extra("image", "reading an image"), wrap_read_errors(path, "an image"):
        with open(path, "rb") as stream:
            start = stream.read(26)
        with warnings.catch_warnings(action="ignore"):  # about metadata, or a size within our limit
            return (start[:2] in (b"II", b"MM") and _read_tiff(path)) or _read_pillow(path, start)


def _read_pillow(path: PathLike, start: bytes) -> Raster:
    from PIL import Image, UnidentifiedImageError

    try:
        image: Any = Image.open(path, formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise FileError(f"it has over {raster.MAX_PIXELS // 10**6} million pixels") from None
    except UnidentifiedImageError:
        raise FileError(f"not an image in one of {', '.join(_PILLOW_FORMATS)}") from None
    with image:
        # A camera's JPEG may hold a preview or a depth map after the photograph.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            raise FileError("it has several frames or pages: save the one to compress")
        check_image_shape(image.size[::-1])
        tile = next(iter(image.tile), None)
        if image.format == "PNG" and start[24] == 16:
            from imagecodecs import png_decode

            pixels = png_decode(Path(path).read_bytes())
        elif image.mode == "RGB" and tile and tile.codec_name[:3] == "ppm" and tile.args[1] > 255:
            if start[:2] != b"P6":
                raise FileError("16-bit colour in ASCII PPM is not read: save it as PNG or TIFF")
            pixels = np.fromfile(path, ">u2", 3 * image.width * image.height, offset=tile.offset)
            pixels = pixels.reshape(image.height, image.width, 3)
        else:
            return as_raster(image)
        return _orient(pixels, image.getexif().get(_ORIENTATION_TAG), image.info.get("icc_profile"))


def _read_tiff(path: PathLike) -> Raster | None:
    """Return None for unsigned samples of up to 8 bits, whose colour spaces Pillow converts."""
    import tifffile

    with tifffile.TiffFile(path) as file:
        page: Any = file.pages.first
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > file.filehandle.size:
            raise FileError("it is cut short: its header claims more pixels than it holds")
        if page.dtype in (np.uint8, bool) or page.photometric == tifffile.PHOTOMETRIC.PALETTE:
            return None
        if page.imagedepth > 1 or any(not other.aspage().is_reduced for other in file.pages[1:]):
            raise FileError("it has several frames or pages: save the one to compress")
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        if page.photometric > tifffile.PHOTOMETRIC.RGB or (is_inverted and page.dtype.kind != "u"):
            raise FileError(f"{page.dtype} {page.photometric.name} is not read: save it as RGB")
        check_image_shape((page.imagelength, page.imagewidth, page.samplesperpixel))
        pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes[0] == "S" else page.asarray()
        pixels = (1 << page.bitspersample) - 1 - pixels if is_inverted else pixels
        return _orient(pixels, page.tags.valueof(_ORIENTATION_TAG), page.iccprofile)


def _orient(pixels: Any, orientation: int | None, profile: bytes | None) -> Raster:
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return as_raster(Raster(pixels, profile or b""))


def check_output_format(path: PathLike, shape: tuple[int, ...], dtype: DType) -> None:
    """Raise ``ValueError`` if the format of ``path`` would lose the alpha, bit depth or sign."""
    kind = dtype.name, (*shape, 1)[2]
    lossy = [suffix for suffix, limits in _CAPABILITIES.items() if kind not in product(*limits)]
    if Path(path).suffix.lower() in lossy:
        others = ", ".join(suffix for suffix in SUFFIXES if suffix not in lossy)
        raise ValueError(f"{path}: to hold {raster.format_pixel_type(shape, dtype)}, use {others}")


def write_image(path: PathLike, image: Raster) -> None:
    """Write an image in the format that the suffix of ``path`` names."""
    pixels, profile, suffix = image.pixels, image.profile or None, Path(path).suffix.lower()
    check_output_format(path, pixels.shape, pixels.dtype)
    if suffix == ".npy":
        write_arrays(path, {"pixels": pixels})
        return
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    with extras.require_extra("image", "writing an image"), open_buffered(path) as stream:
        if suffix in _TIFF_SUFFIXES:
            from tifffile import imwrite

            colour = "rgb" if image.colours.shape[2] > 1 else "minisblack"
            alpha = None if image.alpha is None else ["unassalpha"]
            imwrite(stream, pixels, photometric=colour, extrasamples=alpha, iccprofile=profile)
        elif pixels.dtype == np.uint16:
            from imagecodecs import png_encode

            stream.write(png_encode(np.ascontiguousarray(pixels), iccprofile=profile))
        else:
            from PIL import Image

            kind = Image.registered_extensions()[suffix]
            Image.fromarray(pixels).save(stream, kind, icc_profile=profile, **_SAVE_OPTIONS)
