"""The report that ``compress`` and ``decompress`` print."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING

from steadysvd.cli import output

if TYPE_CHECKING:
    from steadysvd.image import Compressed


def print_report(
    file: Path,
    compressed: Compressed,
    nbytes: int,
    json: bool,
    out: Path | None,
    plot: Path | None = None,
    input_bytes: int | None = None,
) -> None:
    from steadysvd.image.raster import format_pixel_type

    (m, n), is_exact = compressed.shape[:2], compressed.psnr == math.inf
    peak = compressed.levels.peak
    if json:
        names = ("shape", "rank", "ranks", "ratio", "psnr")
        fields = {name: getattr(compressed, name) for name in names}
        fields |= {"peak": peak, "exact": is_exact, "dtype": compressed.dtype.name, "bytes": nbytes}
        output.print_json(fields | ({"input_bytes": input_bytes} if input_bytes else {}))
        return
    measured = f"{compressed.psnr:.2f} dB, with peak {peak:g}"
    comparison = f", {nbytes / input_bytes:.3g} times the input file" if input_bytes else ""
    output.print_lines(
        f"{file}: {m} rows of {n} pixels, {format_pixel_type(compressed.shape, compressed.dtype)}",
        f"rank   {', '.join(map(str, compressed.ranks))}",
        f"ratio  {compressed.ratio:.3g} of the numbers",
        f"PSNR   {'infinite: the copy is exact' if is_exact else measured}",
        f"size   {nbytes:,} bytes, {8 * nbytes / (m * n):.3g} bits per pixel{comparison}",
    )
    output.print_written_paths([out, plot], "" if out else "image")
