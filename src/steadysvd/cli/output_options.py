"""The options ``--json``, ``--output`` and ``--plot``, as one parameter of a command."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

from steadysvd import formats
from steadysvd.cli.options import Json, Output, Plot, check_output, check_plot


@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    json: Json = False
    path: Output = None

    def check_paths(self, inputs: Collection[Path | None], names: Collection[str] = ()) -> None:
        """Check, before any work, every file that writing the arrays ``names`` would create."""
        check_output(self.path, inputs, names)

    def write_arrays(self, arrays: Mapping[str, Any]) -> list[Path]:
        """Write ``arrays`` if ``--output`` was given, and return the paths written."""
        return formats.write_arrays(self.path, arrays) if self.path else []


@dataclass(frozen=True, kw_only=True)
class PlotOutputOptions(OutputOptions):
    plot: Plot = None

    def check_paths(self, inputs: Collection[Path | None], names: Collection[str] = ()) -> None:
        super().check_paths(inputs, names)
        check_plot(self.plot, inputs)


#: Declare either as ``outputs: Outputs = DEFAULT_OUTPUTS``.
Outputs = Annotated[OutputOptions, Parameter(name="*", group=Group("Output"))]
OutputsWithPlot = Annotated[PlotOutputOptions, Parameter(name="*", group=Group("Output"))]
DEFAULT_OUTPUTS = PlotOutputOptions()
