"""Running a user's port of the convention as a child process."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import psutil

_INPUT_PLACEHOLDER, _OUTPUT_PLACEHOLDER = "{input}", "{output}"
_MAX_LOG_BYTES, _MAX_LOG_LINES = 600, 4


class PortFailure(NamedTuple):
    """Why a run of the port did not succeed."""

    message: str
    is_timeout: bool = False


def run_port(
    command: Sequence[str], input_path: Path, output_directory: Path, timeout: float
) -> PortFailure | None:
    """Run ``command`` once. Raise ``ValueError`` if it cannot be started."""
    arguments = _substitute_paths(command, input_path, output_directory)
    # A file, unlike a pipe, neither fills memory nor stays open in an orphaned process.
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise ValueError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            exit_status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            message = f"the port did not finish within --timeout {timeout:g} s"
            return PortFailure(message + _read_log_tail(log), is_timeout=True)
        finally:
            _kill_process_tree(process)
        if exit_status < 0:
            description = signal.strsignal(-exit_status) or "unknown"
            message = f"the port was killed by signal {-exit_status} ({description})"
        else:
            message = f"the port exited with status {exit_status}"
        return PortFailure(message + _read_log_tail(log)) if exit_status else None


def _substitute_paths(
    command: Sequence[str], input_path: Path, output_directory: Path
) -> list[str]:
    """Replace each placeholder by its path, or append the path if the placeholder is absent."""
    arguments = list(command)
    paths = {_INPUT_PLACEHOLDER: input_path, _OUTPUT_PLACEHOLDER: output_directory}
    for placeholder, path in paths.items():
        if not any(placeholder in argument for argument in command):
            arguments.append(placeholder)
        arguments = [argument.replace(placeholder, str(path)) for argument in arguments]
    return arguments


def _kill_process_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill a port that is still running, and the processes that it started."""
    if process.poll() is None:
        children = []
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        process.wait()


def _read_log_tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_LOG_BYTES))
    lines = [line.strip() for line in log.read().decode(errors="replace").splitlines()]
    tail = " | ".join([line for line in lines if line][-_MAX_LOG_LINES:])
    return f"; its last output: {tail}" if tail else ""
