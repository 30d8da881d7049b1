"""Atomic writes, error messages for reads, and the versioned archive format."""

import gzip
import io
import json
import math
import os
import re
import secrets
import shutil
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from steadysvd._utils.arrays import Array
from steadysvd._utils.memory import check_memory

type PathLike = str | os.PathLike[str]

#: A file is a decompression bomb if it expands beyond both this size and this ratio.
BOMB_BYTES, BOMB_RATIO = 1 << 29, 200

_HEADER_MEMBER = "steadysvd"
_TRUNCATION_MESSAGE = re.compile(
    r"(?i)truncated|\bEOF\b|could not read bytes|not enough bytes|not found in footer|EOCD"
)
_partial_files: set[Path] = set()


class FileError(ValueError):
    """An error in a file's content. :func:`wrap_read_errors` prefixes the path."""


@contextmanager
def wrap_read_errors(path: PathLike, description: str) -> Iterator[None]:
    """Convert any exception of a parser on ``path`` to a ``ValueError`` that names the file."""
    with open(path, "rb"):  # a missing or unreadable file raises OSError
        if os.path.isfile(path) and not os.path.getsize(path):
            raise ValueError(f"{path}: the file is empty")
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except FileError as error:
        raise ValueError(f"{path}: {error}") from None
    except Exception as error:  # a corrupt file can raise any exception
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        if _is_truncation(path, error):
            cause = "it is cut short or damaged"
        raise ValueError(f"{path}: cannot be read as {description}: {cause}") from error


def _is_truncation(path: PathLike, error: Exception) -> bool:
    """Return whether ``error`` is one that a parser raises at an unexpected end of file."""
    if isinstance(error, zipfile.BadZipFile) and os.path.isfile(path):
        with open(path, "rb") as stream:
            return stream.read(2) == b"PK"
    if isinstance(error, json.JSONDecodeError):
        text = error.doc.rstrip()
        return error.pos >= len(text) or (error.pos > 0 and not text.endswith(("]", "}")))
    return isinstance(error, EOFError) or bool(_TRUNCATION_MESSAGE.search(str(error)))


@contextmanager
def create_temporary_path(directory: PathLike, suffix: str) -> Iterator[Path]:
    """Yield a unique path in ``directory``, and remove that file when the block ends."""
    path = Path(directory, f".partial-{secrets.token_hex(6)}{suffix}")
    _partial_files.add(path)
    try:
        yield path
    finally:
        with suppress(OSError):  # it was renamed or never created, or Windows still has it mapped
            path.unlink()
        _partial_files.discard(path)


def discard_partial_files() -> None:
    """Remove every temporary file, before an exit that does not unwind the call stack."""
    for path in list(_partial_files):
        with suppress(OSError):
            path.unlink()


@contextmanager
def create_atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` on success."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise ValueError(f"{path}: is not a regular file, so it cannot be written")
    with create_temporary_path(target.parent, Path(path).suffix) as temporary:
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            temporary.replace(target)
        except OSError as error:
            if str(error.filename or temporary) == str(temporary):
                raise attach_filename(path, error) from error
            raise


@contextmanager
def open_buffered(path: PathLike) -> Iterator[IO[bytes]]:
    """Yield an in-memory stream that is saved to ``path``, for writers that mishandle a full disk.

    Given a real file, Pillow ignores a short last write and leaves a truncated image.
    """
    stream = io.BytesIO()
    yield stream
    with create_atomic_path(path) as temporary:
        temporary.write_bytes(stream.getbuffer())


def attach_filename(path: PathLike, error: OSError) -> OSError:
    """Return a write error with ``path`` as its filename. ``error.errno`` may be None."""
    cause = os.strerror(error.errno) if error.errno else f"cannot be written: {error}"
    return OSError(error.errno, cause, str(path))


def get_max_unpacked_size(size: int) -> int:
    """Return the maximum decompressed size of a file of ``size`` bytes."""
    return max(BOMB_BYTES, BOMB_RATIO * size)


def _check_unpacked_size(path: PathLike, unpacked_size: int) -> None:
    if unpacked_size > get_max_unpacked_size(os.path.getsize(path)):
        raise FileError(
            f"it unpacks to over {BOMB_RATIO} times its size: "
            "save it uncompressed, or as a sparse matrix"
        )


@contextmanager
def open_zip(path: PathLike) -> Iterator[zipfile.ZipFile]:
    """Open a zip file after a decompression bomb check on its declared member sizes."""
    with zipfile.ZipFile(path) as archive:
        _check_unpacked_size(path, sum(member.file_size for member in archive.infolist()))
        yield archive


def read_bytes(path: Path) -> bytes:
    """Return the content of a file or a pipe, decompressed if its name ends in ``.gz``."""
    if path.is_char_device():
        raise FileError("it is a device, not a file")
    check_memory(3 * path.stat().st_size, "reading this much text", "save it as .npy")
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    data = bytearray()
    with gzip.open(path) as stream:
        while chunk := stream.read(1 << 22):
            data += chunk
            _check_unpacked_size(path, len(data))
            check_memory(3 * len(data), "unpacking it")
    return bytes(data)


def read_npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Return the shape and dtype that a ``.npy`` stream declares."""
    major, _ = np.lib.format.read_magic(stream)
    if major == 1:
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return shape, dtype


def check_npy_header(shape: tuple[int, ...], dtype: np.dtype[Any], stored_bytes: int) -> None:
    """Raise ``FileError`` if a ``.npy`` header needs unpickling or exceeds ``stored_bytes``."""
    if dtype.hasobject:
        raise FileError("it holds Python objects, which are never loaded: save a numeric array")
    if math.prod(shape) * max(dtype.itemsize, 1) > stored_bytes:
        raise FileError(f"it is cut short or damaged: its header claims shape {shape}")


def check_member(archive: zipfile.ZipFile, member: str) -> None:
    """Validate the header of a ``.npy`` member of a zip file, before anything is allocated."""
    size = archive.getinfo(member).file_size
    check_memory(size, f"the array {member.removesuffix('.npy')}")
    with archive.open(member) as stream:
        check_npy_header(*read_npy_header(stream), size)


def read_member(archive: zipfile.ZipFile, member: str) -> Array:
    check_member(archive, member)
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def write_members(path: Path, arrays: Mapping[str, Array], compress: bool = False) -> None:
    """Write an ``.npz`` file with deterministic bytes. Any array name is allowed."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.compress_type = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array), allow_pickle=False)


def save_archive(
    path: PathLike,
    kind: str,
    version: int,
    arrays: Mapping[str, Array],
    *,
    compress: bool = False,
    **metadata: Any,
) -> None:
    """Store ``arrays`` and JSON-serialisable ``metadata`` in the format ``kind``, ``version``."""
    header = json.dumps({"kind": kind, "version": version, "metadata": metadata}).encode()
    with create_atomic_path(path) as temporary:
        write_members(
            temporary, {_HEADER_MEMBER: np.frombuffer(header, np.uint8), **arrays}, compress
        )


class _ArchiveEntries(dict[str, Any]):
    """A dictionary in which a missing key raises ``ValueError`` that names the file."""

    def __init__(self, entries: Mapping[str, Any], path: PathLike) -> None:
        super().__init__(entries)
        self.path = path

    def __missing__(self, key: str) -> Any:
        raise ValueError(f"{self.path}: the file is damaged: it has no {key!r}")


def load_archive(
    path: PathLike, kind: str, version: int
) -> tuple[dict[str, Array], dict[str, Any]]:
    """Return the arrays and metadata that :func:`save_archive` stored.

    Raises ``ValueError`` if the file is not an archive, is corrupt, of another kind or
    newer than ``version``. Looking up a missing entry later also raises ``ValueError``.
    """
    with wrap_read_errors(path, f"a steadysvd {kind} file"), open_zip(path) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        if _HEADER_MEMBER not in members:
            raise FileError(f"not a steadysvd {kind} file")
        header = json.loads(read_member(archive, members.pop(_HEADER_MEMBER)).tobytes())
        if header["kind"] != kind:
            raise FileError(
                f"this is a steadysvd {header['kind']} file, not a steadysvd {kind} file"
            )
        if header["version"] > version:
            raise FileError(
                f"its {kind} format is version {header['version']}, newer than the "
                f"version {version} that this release reads: upgrade steadysvd"
            )
        arrays = {name: read_member(archive, member) for name, member in members.items()}
        return _ArchiveEntries(arrays, path), _ArchiveEntries(header["metadata"], path)
