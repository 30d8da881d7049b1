"""Put a run's tables and chart in the manual: ``python -m benchmarks.page FIGURES.md``."""

import re
import sys
from pathlib import Path

import numpy as np

from steadysvd.plot import canvas

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
HEADING = "## Figures\n"
RATIO_PATTERN = re.compile(r"\| \**([\d.]+)\** \| [\d.]+ \|$", re.MULTILINE)


def draw_chart(tables, path):
    sections = [section.partition("\n") for section in tables.split("### ")[1:]]
    suites = {name: np.array(RATIO_PATTERN.findall(table), float) for name, _, table in sections}
    with canvas.open_figure(path, (7.0, 4.2)) as figure:
        ax = figure.add_subplot(xscale="log", xlabel="fastest peer's time / ours; a dot is a case")
        for row, ratios in enumerate(suites.values()):
            offsets = np.linspace(-0.22, 0.22, len(ratios))
            colors = np.where(ratios < 0.9, canvas.RAW_COLOR, canvas.CANONICAL_COLOR)
            ax.scatter(ratios, row + offsets, 14, colors)
        ax.axvline(1, color=canvas.DATA_COLOR, lw=1)
        ax.set_yticks(range(len(suites)), list(suites))
        ax.set_xticks([0.5, 1, 2, 5, 10, 20, 50, 100])
        ax.xaxis.set_major_formatter("{x:g}x")
        ax.invert_yaxis()


def main():
    tables = Path(sys.argv[1]).read_text(encoding="utf-8")
    page = DOCS_DIRECTORY / "performance.md"
    introduction = page.read_text(encoding="utf-8").partition(HEADING)[0]
    page.write_text(f"{introduction}{HEADING}\n{tables}", encoding="utf-8")
    draw_chart(tables, DOCS_DIRECTORY / "speed.png")


if __name__ == "__main__":
    main()
