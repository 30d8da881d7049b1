"""The command registry, and the conversion of exceptions to a message and an exit status."""

import io
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from steadysvd import __version__
from steadysvd._utils import progress
from steadysvd.cli.errors import format_error
from steadysvd.cli.interrupts import install_signal_handlers
from steadysvd.cli.listener import TerminalListener
from steadysvd.cli.output import print_error

#: Each command is the function NAME in the module ``commands.NAME``.
COMMANDS: list[str] = [
    "svd",
    "track",
    "fix",
    "check",
    "compare",
    "conformance",
    "eig",
    "norm",
    "lowrank",
    "compress",
    "decompress",
    "pca",
    "cca",
    "lsa",
    "beamform",
]

EXIT_BAD_INPUT, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 2, 130, 141

app = App(
    name="steadysvd",
    help="The SVD that gives the same U and V on every solver and platform.",
    help_epilogue="Exit status: 0 done, 1 a check failed, 2 bad input.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_int_as_exit_code_else_zero",
    print_error=False,
    exit_on_error=False,
    suppress_keyboard_interrupt=False,
)
for index, name in enumerate(COMMANDS):
    app.command(f"steadysvd.cli.commands.{name}:{name}", name=name, sort_key=index)


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        with (
            TerminalListener() as listener,
            progress.report_to(listener),
            warnings.catch_warnings(),
        ):
            warnings.showwarning = listener.show_warning
            if not arguments or arguments[0] not in COMMANDS:
                for name in COMMANDS:
                    app[name]  # loads the command, so that the help can describe it
            status = app(list(arguments))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        return EXIT_BROKEN_PIPE
    except Exception as error:
        print_error(format_error(error))
        return EXIT_BAD_INPUT
    return status


def main() -> None:
    install_signal_handlers()
    # A failed writer is reported once, not again with a traceback when it is finalised.
    sys.unraisablehook = lambda _: None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    if status:  # the final flush of buffered output must not raise again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
