"""A raster image: its pixels, their range and their colour profile."""

import io
import math
from typing import Any, NamedTuple

import numpy as np

from steadysvd._core.validation import as_numeric_array, is_instance
from steadysvd._utils.arrays import Array, DType

#: Just under the size at which Pillow rejects a file.
MAX_PIXELS = 175_000_000
PIXEL_TYPES = {np.dtype(code).name for code in "bhiqBHIQefd"}

#: Sensors store 10, 12 or 14 bits in a uint16, so its peak is the first of these that fits.
_UNSIGNED_PEAKS = (255.0, 1023.0, 4095.0, 16383.0, 65535.0)
#: An image whose magnitudes are all below this is not assumed to range from 0 to 1.
_MIN_UNIT_RANGE_MAGNITUDE = 1 / 256
#: Division by a smaller peak would overflow.
_MIN_PEAK = 1e-300
_MAX_INTEGER = 2.0**32


class Raster(NamedTuple):
    """Pixels of shape ``(height, width)`` or ``(height, width, 1 to 4)``, and an ICC profile."""

    pixels: Array
    profile: bytes = b""

    @property
    def colours(self) -> Array:
        """The grey channel or the three colour channels, along a third axis."""
        channels = np.atleast_3d(self.pixels)
        return channels[..., : get_colour_count(channels.shape)]

    @property
    def alpha(self) -> Array | None:
        return self.pixels[..., -1] if has_alpha(self.pixels.shape) else None


class Levels(NamedTuple):
    """The minimum and maximum samples, and the peak value in the definition of PSNR."""

    low: float
    high: float
    peak: float


def get_colour_count(shape: tuple[int, ...]) -> int:
    return 3 if len(shape) == 3 and shape[2] > 2 else 1


def has_alpha(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] % 2 == 0


def format_pixel_type(shape: tuple[int, ...], dtype: DType) -> str:
    """Return a description such as "uint8 RGB and alpha"."""
    colour_model = "RGB" if get_colour_count(shape) > 1 else "grey"
    return f"{dtype} {colour_model}{' and alpha' * has_alpha(shape)}"


def check_image_shape(shape: tuple[int, ...]) -> None:
    if len(shape) not in (2, 3) or min(shape) < 1 or math.prod(shape[2:]) > 4:
        raise ValueError(
            f"pixels must have shape (height, width) or (height, width, 1 to 4), not {shape}"
        )
    if shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(
            f"the image has {shape[0]:,} x {shape[1]:,} pixels, "
            f"over the limit of {MAX_PIXELS // 10**6} million"
        )


def as_raster(source: Any) -> Raster:
    """Validate an array or a Pillow image."""
    if is_instance(source, "PIL.Image", "Image"):
        source = _convert_pillow_image(source)
    source, profile = source if isinstance(source, Raster) else (source, b"")
    pixels = as_numeric_array(source, "pixels")
    check_image_shape(pixels.shape)
    if pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    if pixels.dtype.name not in PIXEL_TYPES:
        raise TypeError(f"pixels must be integers or real numbers, not {pixels.dtype}")
    if pixels.dtype.kind == "f" and not (is_finite := np.isfinite(pixels)).all():
        index = tuple(map(int, np.unravel_index(is_finite.argmin(), pixels.shape)))
        raise ValueError(f"pixels must be finite, but entry {index} is {pixels[index]}")
    return Raster(pixels.astype(pixels.dtype.name, copy=False), profile)


def compute_levels(colours: Array) -> Levels:
    low, high = float(colours.min()), float(colours.max())
    magnitude = max(high, -low)
    if colours.dtype.kind != "f" and magnitude > _MAX_INTEGER:
        raise ValueError(f"integer pixels must fit in 32 bits, but one is {magnitude:.3g}")
    peak = (
        1.0 if magnitude < _MIN_PEAK or _MIN_UNIT_RANGE_MAGNITUDE <= magnitude <= 1 else magnitude
    )
    if colours.dtype.name in ("uint8", "uint16"):
        peak = next(value for value in _UNSIGNED_PEAKS if value >= high)
    return Levels(low, high, peak)


def _convert_pillow_image(image: Any) -> Raster:
    """Return the image as displayed: upright, in grey or RGB, with transparency as alpha."""
    from PIL import Image, ImageCms, ImageOps

    check_image_shape(image.size[::-1])
    profile = image.info.get("icc_profile") or b""
    # Pillow opens a 16-bit PGM file in its signed 32-bit mode.
    is_16_bit = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    image = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":
        pixels = np.asarray(image)
        pixels = pixels.astype(np.uint16) if is_16_bit else pixels
        if is_16_bit and (transparent := image.info.get("transparency")) is not None:
            pixels = np.dstack([pixels, (pixels != transparent) * np.uint16(65535)])
        return Raster(pixels, profile)
    if image.mode in ("CMYK", "LAB") and profile:
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
        profile = b""
    mode = "L" if Image.getmodebase(image.mode) == "L" and image.mode != "PA" else "RGB"
    return Raster(np.asarray(image.convert(mode + "A" * image.has_transparency_data)), profile)
