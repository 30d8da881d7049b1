"""A compressed image: its components, their decoding, and the ``.svdz`` file."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from steadysvd._core.options import validate_integer
from steadysvd._utils import parallel
from steadysvd._utils.arrays import FLOAT32, FLOAT64, Array, DType, iter_slices
from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import (
    FileError,
    PathLike,
    load_archive,
    save_archive,
    wrap_read_errors,
)
from steadysvd.image import packing
from steadysvd.image.raster import (
    PIXEL_TYPES,
    Levels,
    Raster,
    as_raster,
    check_image_shape,
    get_colour_count,
    has_alpha,
)

_KIND, _VERSION = "image", 1
_BAND_PIXELS = 1 << 17
_MIN_BAND_ROWS = 32


@dataclass(frozen=True, eq=False, repr=False)
class Compressed:
    """An image as quantised components. :func:`compress` and :func:`load` create one.

    Attributes
    ----------
    shape, dtype
        The shape and dtype of the pixels.
    ranks
        The number of components in each plane: one for grey, three for colour.
    psnr
        The measured quality of the decompressed grey or colour channels, in decibels.

    Examples
    --------
    >>> from steadysvd.image import compress
    >>> compress(np.eye(4), k=3).ranks
    (3,)
    """

    shape: tuple[int, ...]
    dtype: DType
    ranks: tuple[int, ...]
    psnr: float
    levels: Levels
    #: Each plane's colour, as a row.
    mixing: Array
    #: For each component, the integers of its column vector and then of its row vector.
    codes: Array
    #: The factor that scales the product of each component's integers to a fraction of the peak.
    gains: Array
    alpha: Array | None = None
    profile: bytes = b""

    @property
    def rank(self) -> int:
        """The largest of ``ranks``."""
        return max(self.ranks)

    @property
    def ratio(self) -> float:
        """Stored numbers per sample: ``r (1 + m + n) / (m n)``, for the mean rank ``r``."""
        m, n = self.shape[:2]
        return sum(self.ranks) * (1 + m + n) / (len(self.ranks) * m * n)

    def __repr__(self) -> str:
        return f"Compressed(shape={self.shape}, ranks={self.ranks}, psnr={self.psnr:.2f})"

    def decompress(self) -> Array:
        """Decode the image.

        Returns
        -------
        numpy.ndarray
            The pixels, with their original shape and dtype.

        Raises
        ------
        ValueError
            If they do not fit in memory.

        Examples
        --------
        >>> from steadysvd.image import compress
        >>> compressed = compress(np.eye(4), k=3)
        >>> compressed.decompress().shape
        (4, 4)
        """
        nbytes = math.prod(self.shape) * self.dtype.itemsize
        check_memory(nbytes + self.codes.nbytes, "the decompressed image")
        raster = Raster(np.empty(self.shape, self.dtype))
        self._map_bands(raster.colours.__setitem__)
        if self.alpha is not None:
            raster.pixels[..., -1] = self.alpha
        return raster.pixels

    def measure_psnr(self, original: Any) -> Self:
        """Measure the quality of the decoded image.

        Parameters
        ----------
        original
            The pixels before compression, in any form that :func:`compress` accepts.

        Returns
        -------
        Compressed
            The same components, with ``psnr`` set.

        Raises
        ------
        ValueError
            If ``original`` has another shape.

        Examples
        --------
        >>> from steadysvd.image import compress
        >>> compressed = compress(np.eye(4), k=3)
        >>> round(compressed.measure_psnr(np.eye(4)).psnr)
        12
        """
        original = original if isinstance(original, Raster) else as_raster(original)
        if original.pixels.shape != self.shape:
            raise ValueError(f"original has shape {original.pixels.shape}, not {self.shape}")
        colours, peak = original.colours, self.levels.peak

        def compute_squared_error(rows: slice, band: Array) -> float:
            error = band / peak - np.divide(colours[rows], peak, dtype=band.dtype)
            return float(np.vdot(error, error))

        total = math.fsum(self._map_bands(compute_squared_error))
        return replace(self, psnr=10 * math.log10(colours.size / total) if total else math.inf)

    def truncate(self, k: int) -> Self:
        """Drop the trailing components.

        Parameters
        ----------
        k
            The maximum rank of each plane.

        Returns
        -------
        Compressed
            A copy, whose ``psnr`` is NaN until :meth:`measure_psnr` sets it.

        Raises
        ------
        ValueError
            If ``k`` is less than 1.

        Examples
        --------
        >>> from steadysvd.image import compress
        >>> compressed = compress(np.eye(4), k=3)
        >>> compressed.truncate(2).ranks
        (2,)
        """
        k = validate_integer(k, "k")
        retained_mask = np.concatenate([np.arange(rank) < k for rank in self.ranks])
        ranks = tuple(min(rank, k) for rank in self.ranks)
        return replace(
            self,
            ranks=ranks,
            psnr=math.nan,
            codes=self.codes[retained_mask],
            gains=self.gains[retained_mask],
        )

    def save(self, path: PathLike) -> None:
        """Write the file that :func:`load` reads.

        Parameters
        ----------
        path
            The file, usually with the suffix ``.svdz``. It is replaced atomically.

        Raises
        ------
        OSError
            If the file cannot be written.

        Examples
        --------
        >>> import tempfile
        >>> from steadysvd.image import compress
        >>> compressed = compress(np.eye(4), k=3)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     compressed.save(f"{directory}/a.svdz")
        """
        arrays = {"codes": packing.pack_codes(self.codes), "gains": self.gains}
        if self.alpha is not None:
            arrays["alpha"] = self.alpha
        if self.profile:
            arrays["profile"] = np.frombuffer(self.profile, np.uint8)
        save_archive(
            path,
            _KIND,
            _VERSION,
            arrays,
            compress=True,
            shape=self.shape,
            dtype=self.dtype.name,
            ranks=self.ranks,
            psnr=repr(self.psnr),
            levels=self.levels,
            mixing=self.mixing.tolist(),
        )

    def _map_bands(self, function: Callable[[slice, Array], Any]) -> list[Any]:
        """Decode the grey or colour channels, in bands of rows that fit in the cache."""
        (m, n), (low, high, peak) = self.shape[:2], self.levels
        work_dtype = FLOAT32 if self.dtype.itemsize == 1 else FLOAT64
        columns = self.codes[:, :m].T.astype(work_dtype) * self.gains
        rows, mixing = self.codes[:, m:].astype(work_dtype), self.mixing.astype(work_dtype)
        stops = np.cumsum(self.ranks)
        planes = [slice(stop - rank, stop) for rank, stop in zip(self.ranks, stops, strict=True)]

        def decode_band(band_slice: slice) -> Any:
            band = np.empty((len(planes), band_slice.stop - band_slice.start, n), work_dtype)
            for plane, out in zip(planes, band, strict=True):
                np.matmul(columns[band_slice, plane], rows[plane], out=out)
            band = np.tensordot(band, mixing, (0, 0)) if len(planes) > 1 else band[0, ..., None]
            np.clip(band, low / peak, high / peak, out=band)
            band *= peak
            if self.dtype.kind != "f":
                return function(band_slice, np.rint(band, out=band))
            return function(band_slice, band.astype(self.dtype).astype(work_dtype))

        with parallel.limit_blas_threads():
            bands = iter_slices(m, max(_MIN_BAND_ROWS, _BAND_PIXELS // n))
            return parallel.map_threads(decode_band, bands, label="decoding")


def decompress(source: Compressed | PathLike) -> Array:
    """Decode a compressed image.

    Parameters
    ----------
    source
        A compressed image, or the file that one was saved to.

    Returns
    -------
    numpy.ndarray
        The pixels, with their original shape and dtype.

    Raises
    ------
    ValueError
        If the file is damaged, or has a newer format version.

    Examples
    --------
    >>> from steadysvd.image import compress
    >>> decompress(compress(np.full((1, 3), 7, np.uint8), k=1))
    array([[7, 7, 7]], dtype=uint8)
    """
    return (source if isinstance(source, Compressed) else load(source)).decompress()


def load(path: PathLike) -> Compressed:
    """Read a file that :meth:`Compressed.save` wrote.

    Parameters
    ----------
    path
        The ``.svdz`` file.

    Returns
    -------
    Compressed
        The components, not yet decoded.

    Raises
    ------
    ValueError
        If the file is damaged, or has a newer format version.

    Examples
    --------
    >>> import tempfile
    >>> from steadysvd.image import compress
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     compress(np.eye(4), k=3).save(f"{directory}/a.svdz")
    ...     load(f"{directory}/a.svdz").ranks
    (3,)
    """
    arrays, fields = map(dict, load_archive(path, _KIND, _VERSION))
    with wrap_read_errors(path, "a compressed image"):
        try:
            return _validate_archive(arrays, fields)
        except KeyError as error:
            raise FileError(f"the file is damaged: it has no {error}") from None


def _validate_archive(arrays: dict[str, Array], fields: dict[str, Any]) -> Compressed:
    shape = tuple(validate_integer(size, "its shape") for size in fields["shape"])
    check_image_shape(shape)
    (m, n), planes = shape[:2], get_colour_count(shape)
    ranks = tuple(validate_integer(rank, "its rank", 0) for rank in fields["ranks"])
    _check_field(len(ranks) == planes and max(ranks) <= min(m, n), "ranks")
    _check_field(fields["dtype"] in PIXEL_TYPES, "dtype")
    dtype, levels = np.dtype(fields["dtype"]), Levels(*map(float, fields["levels"]))
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    _check_field((0 if dtype.kind == "f" else 0.5) < levels.peak <= float(limits.max) + 1, "peak")
    min_level, max_level = max(float(limits.min), -levels.peak), min(float(limits.max), levels.peak)
    _check_field(min_level <= levels.low <= levels.high <= max_level, "levels")
    mixing = np.array(fields["mixing"], FLOAT64)
    _check_field(mixing.shape == (planes, planes) and (np.abs(mixing) <= 1).all(), "colours")

    check_memory(32 * sum(ranks) * (m + n), "the image's components")
    codes, gains = packing.unpack_codes(arrays["codes"], sum(ranks), m + n), arrays["gains"]
    _check_field(gains.dtype.name == "float32" and gains.shape == (sum(ranks),), "gains")
    # Real components are far smaller than this, and within it decoding cannot overflow.
    magnitudes = [
        np.abs(side, dtype=float).max(axis=1) + 1 for side in (codes[:, :m], codes[:, m:])
    ]
    _check_field(
        np.isfinite(gains).all() and (np.abs(gains) * magnitudes[0] * magnitudes[1] < 1e20).all(),
        "gains",
    )

    alpha = arrays["alpha"] if has_alpha(shape) else None
    if alpha is not None:
        _check_field(alpha.shape == (m, n) and alpha.dtype.name == dtype.name, "alpha")
        _check_field(np.isfinite(alpha).all(), "alpha")
    profile = arrays["profile"].tobytes() if "profile" in arrays else b""
    psnr = float(fields["psnr"])
    return Compressed(shape, dtype, ranks, psnr, levels, mixing, codes, gains, alpha, profile)


def _check_field(is_valid: Any, field_name: str) -> None:
    if not is_valid:
        raise FileError(f"the file is damaged: it has invalid {field_name}")
