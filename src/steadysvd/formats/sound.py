"""WAV and FLAC files, read and written a block at a time."""

import errno
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from steadysvd._utils import extras
from steadysvd._utils.arrays import FLOAT32, Array
from steadysvd._utils.storage import FileError, PathLike, create_atomic_path, wrap_read_errors

with extras.require_extra("audio", "reading and writing sound"):
    import soundfile

SUFFIXES = (".wav", ".flac")
MAX_HOURS = 48

#: Lossy codecs are rejected: they alter the phase differences between channels.
_LOSSLESS_SUBTYPES = ("PCM_", "FLOAT", "DOUBLE", "ALAC_")
_MAX_SAMPLE = 1e30
_BLOCK_SAMPLES = 1 << 18
#: Past 4 GB a WAV header's lengths overflow, and the file must be RF64.
_MAX_WAV_BYTES = (1 << 32) - (1 << 10)
#: A recorder that cannot seek back to its header writes about 2 or 4 GB for an unknown size.
_UNKNOWN_SIZES, _UNKNOWN_FRAME_COUNT = range((1 << 31) - (1 << 16), 1 << 32), (1 << 63) - 1
#: libsndfile reads what remains of a truncated file, and reports the difference only in its log.
_SIZE_MISMATCH = re.compile(
    r"(?m)^ *(?:data|SSND|Riff size|riff|Data Size) *: (\d+) \(should be (\d+)"
)


class _StreamedFile(soundfile.SoundFile):
    """A FLAC file whose header has no frame count, as an encoder writes to a pipe."""

    def seekable(self) -> bool:
        return False  # otherwise soundfile seeks after each read, which fails at the end

    @cached_property
    def frames(self) -> int:
        with suppress(soundfile.LibsndfileError):
            return sum(iter(lambda: len(self.read(_BLOCK_SAMPLES // self.channels, "int16")), 0))
        raise FileError("it is cut short or damaged")


class Recording:
    """The channels of several files side by side, sliced like an array ``(samples, channels)``."""

    dtype = FLOAT32

    def __init__(self, files: Sequence[tuple[PathLike, Any]]) -> None:
        self._files = files
        first_path, first = files[0]
        for path, file in files:
            require_rate(path, file.samplerate, first_path, first.samplerate)
            if file.frames != first.frames:
                counts = f"{path} has {file.frames:,} samples and {first_path} has {first.frames:,}"
                raise ValueError(f"{counts}: the microphones must be recorded together")
        self.sample_rate: int = first.samplerate
        self.shape = (first.frames, sum(file.channels for _, file in files))

    def __getitem__(self, frames: slice) -> Array:
        start, stop, _ = frames.indices(self.shape[0])
        blocks = [_read_frames(path, file, start, stop) for path, file in self._files]
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


@contextmanager
def open_recording(paths: Sequence[PathLike]) -> Iterator[Recording]:
    """Open one multichannel file, or one file for each microphone."""
    with ExitStack() as stack:
        yield Recording([(path, _open_file(path, stack)) for path in paths])


def require_rate(path: PathLike, rate: int, other_path: PathLike, other_rate: int) -> None:
    if rate != other_rate:
        rates = f"{path} is sampled at {rate} Hz and {other_path} at {other_rate} Hz"
        raise ValueError(f"{rates}: resample one")


def _open_file(path: PathLike, stack: ExitStack) -> Any:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path}: sound is read more than once, so it must be a regular file")
    with wrap_read_errors(path, "sound"):
        file = stack.enter_context(soundfile.SoundFile(path))
        if file.frames == _UNKNOWN_FRAME_COUNT:
            file = stack.enter_context(_StreamedFile(path))
        if not file.subtype.startswith(_LOSSLESS_SUBTYPES):
            raise FileError(f"it holds {file.subtype_info}; a lossless WAV or FLAC is needed")
        if not file.frames:
            raise FileError("it holds no samples")
        if not _has_last_frame(file):
            raise FileError("it is cut short or damaged: it does not end where its header says")
        if (duration := file.frames / file.samplerate) > MAX_HOURS * 3600:
            raise FileError(f"it lasts over {MAX_HOURS} hours: split it")
    for claimed, actual in (map(int, sizes) for sizes in _SIZE_MISMATCH.findall(file.extra_info)):
        message = f"its header claims more than the {duration:g} s that it holds"
        if claimed in _UNKNOWN_SIZES and file.format not in ("RF64", "W64"):
            warnings.warn(f"{path}: {message}", stacklevel=2)
        elif claimed > actual:
            raise ValueError(f"{path}: it is cut short: {message}")
    return file


def _has_last_frame(file: Any) -> bool:
    with suppress(soundfile.LibsndfileError):
        file.seek(file.frames - 1)
        return len(file.read(1)) == 1
    return False


def _read_frames(path: PathLike, file: Any, start: int, stop: int) -> Array:
    with wrap_read_errors(path, "sound"):
        file.seek(start)
        block = file.read(stop - start, "float32", always_2d=True)
        if len(block) < stop - start:
            raise FileError(f"it is damaged at {(start + len(block)) / file.samplerate:g} s")
        if not file.subtype.startswith("PCM_") and not (is_valid := abs(block) < _MAX_SAMPLE).all():
            row, channel = np.argwhere(~is_valid)[0]
            location = f"channel {channel} at {(start + row) / file.samplerate:g} s"
            raise FileError(f"{location} is {block[row, channel]}, which is not a valid sample")
    return block


def sample_bits(path: PathLike, bits: int | None) -> int:
    """Return the bit depth for ``path``, by default the largest. 32 means floating point."""
    allowed = (16, 24) if Path(path).suffix.lower() == ".flac" else (16, 24, 32)
    if bits is not None and bits not in allowed:
        raise ValueError(f"{path}: bits must be one of {', '.join(map(str, allowed))}, not {bits}")
    return bits or allowed[-1]


def write_sound(
    path: PathLike, blocks: Iterable[Array], samples: int, sample_rate: int, bits: int | None = None
) -> float:
    """Write one channel, and return the gain that was applied to prevent clipping, usually 1."""
    bits, peak, gain = sample_bits(path, bits), 0.0, 1.0
    subtype, container = "FLOAT" if bits == 32 else f"PCM_{bits}", Path(path).suffix[1:].upper()
    if container == "WAV" and samples * bits // 8 > _MAX_WAV_BYTES:
        container = "RF64"
    with create_atomic_path(path) as target, tempfile.TemporaryFile(dir=target.parent) as spool:
        if bits < 32:  # integers clip, and the peak is not known until the last block
            for block in blocks:
                spool.write(block.astype(FLOAT32).tobytes())
                peak = max(peak, float(abs(block).max(initial=0)))
            spool.seek(0)
            gain = 1.0 if peak <= 1 else (1 - 2.0 ** (1 - bits)) / peak
            chunks = iter(partial(spool.read, _BLOCK_SAMPLES * FLOAT32.itemsize), b"")
            blocks = (gain * np.frombuffer(chunk, FLOAT32) for chunk in chunks)
        # On a full disk soundfile fails an assertion, or closes the file without its last frames.
        with suppress(soundfile.LibsndfileError, AssertionError):
            with soundfile.SoundFile(target, "w", sample_rate, 1, subtype, None, container) as file:
                for block in blocks:
                    file.write(block)
            with soundfile.SoundFile(target) as file:
                if file.frames == samples and _has_last_frame(file):
                    return gain
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(target))
