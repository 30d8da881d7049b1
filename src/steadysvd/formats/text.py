"""Conversion of a text file's bytes to UTF-8."""

import re
from codecs import BOM_UTF8
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np

from steadysvd._utils import parallel
from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import FileError, read_bytes

type Buffer = bytes | mmap

_CHUNK_BYTES, _WINDOW_BYTES = 1 << 20, 1 << 16
_CELL_SEPARATOR = re.compile(rb"[-+\d.,; \t\n]{2,}|[,;\t\n]")
#: Added to the score of cp1252 in a table, for one distinct non-ASCII byte, and less for more.
_WESTERN_PRIOR = 0.3


def get_format_suffix(path: Path) -> str:
    """Return the suffix that names the format, in lower case: ``.csv`` for ``A.CSV.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_utf8(path: Path, encoding: str | None, is_prose: bool = False) -> tuple[Buffer, str]:
    """Return a file's text as UTF-8 without a byte order mark, and the name of its encoding."""
    if (size := path.stat().st_size) > _CHUNK_BYTES and path.suffix.lower() != ".gz":
        check_memory(2 * size, "reading this much text", "save it as .npy")
        with path.open("rb") as stream:
            data: Buffer = mmap(stream.fileno(), 0, access=ACCESS_READ)
    else:
        data = read_bytes(path)
    encoding = encoding or _detect_encoding(data, is_prose)
    try:
        data = data if encoding in ("ascii", "utf-8") else str(data, encoding).encode()
    except LookupError:
        raise FileError(f"--encoding: there is no text encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        raise FileError(f"byte {error.start:,} is not {encoding}: pass --encoding") from None
    return data[3:] if data[:3] == BOM_UTF8 else data, encoding


def _detect_encoding(data: Buffer, is_prose: bool) -> str:
    """Return chardet's most probable encoding for the lines around the first non-ASCII byte."""
    from chardet import EncodingEra, detect_all

    chunks = np.split(np.frombuffer(data, np.uint8), range(_CHUNK_BYTES, len(data), _CHUNK_BYTES))
    index = int(np.argmax(parallel.map_threads(lambda chunk: chunk.max(initial=0) > 127, chunks)))
    offset = index * _CHUNK_BYTES + int(np.argmax(chunks[index] > 127)) if data else 0
    start = data.rfind(b"\n", 0, max(offset - _WINDOW_BYTES, 0)) + 1
    sample = data[start : data.find(b"\n", offset + _WINDOW_BYTES) + 1 or None]
    era, prior = EncodingEra.ALL, 0.0
    if not is_prose and b"\0" not in sample:
        # Digits and ASCII words dilute a table's few letters, and one "£" scores as a Polish "Ł".
        cells = () if sample.isascii() else dict.fromkeys(_CELL_SEPARATOR.split(sample))
        sample = b"  ".join(cell for cell in cells if not cell.isascii()) or sample[:8]
        era = EncodingEra.MODERN_WEB | EncodingEra.LEGACY_MAC
        prior = _WESTERN_PRIOR / max(sum(byte > 127 for byte in set(sample)), 1) ** 1.5
    results = detect_all(sample, ignore_threshold=True, encoding_era=era, compat_names=False)
    scores = {"cp1252": 0.0} | {result["encoding"]: result["confidence"] for result in results}
    if not (best := max(scores, key=lambda name: scores[name] + prior * (name == "cp1252"))):
        raise FileError(f"it is not text, and its format ({results[0]['mime_type']}) is not read")
    return best
