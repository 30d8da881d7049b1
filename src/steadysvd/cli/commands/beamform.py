"""``steadysvd beamform``."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from steadysvd import formats
from steadysvd._utils.arrays import Array
from steadysvd._utils.memory import check_memory
from steadysvd._utils.storage import create_atomic_path
from steadysvd.cli import output
from steadysvd.cli.options import (
    Flag,
    Json,
    OptionalInteger,
    OptionalReal,
    Plot,
    check_output_path,
    check_plot,
)
from steadysvd.plot.canvas import open_figure
from steadysvd.plot.waveforms import draw_signal_comparison

if TYPE_CHECKING:
    from steadysvd.audio.problem import BeamformingProblem
    from steadysvd.audio.solver import WeightSolver

SoundOutput = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="Write a .wav or .flac; for a study, or a directory."),
]

_RANGE_PATTERN = re.compile(r"(-?\d*\.?\d+)\s*[-:,]\s*(\d*\.?\d+)")
_STUDY_COLUMNS = ["agrees with raw", "bin jumps", "frame jumps", "SI-SDR, dB"]


def beamform(
    files: list[Path],
    /,
    *,
    noise: list[str] | None = None,
    noise_file: list[Path] | None = None,
    mask: Path | None = None,
    method: Literal["wiener", "subspace", "souden", "whitened", "rtf"] | None = None,
    reference_mic: str = "0",
    online: Flag = False,
    sign_study: Flag = False,
    target: Path | None = None,
    frame: OptionalInteger = None,
    hop: OptionalInteger = None,
    loading: OptionalReal = None,
    memory: OptionalReal = None,
    lookahead: OptionalReal = None,
    bits: OptionalInteger = None,
    json: Json = False,
    out: SoundOutput = None,
    plot: Plot = None,
) -> None:
    """Extract one talker from a recording by several microphones.

    Parameters
    ----------
    files
        A WAV or FLAC file with a channel for each microphone, or one file for each.
    noise
        Seconds that hold only noise, such as 0:1. Repeat the option for several ranges. By
        default the noise is estimated from the pauses.
    noise_file
        A recording of the noise alone. Repeat the option if each microphone has a file.
    mask
        A matrix, bins by frames, of the talker's fraction of each cell of the spectrogram.
    method
        How the weights are computed; wiener by default.
    reference_mic
        The microphone, counted from 0, at which the talker is estimated; or auto, for the one
        with the highest SNR.
    online
        Track a moving talker.
    sign_study
        Steer by a singular vector with its sign chosen in six ways, and compare the results.
    target
        The clean talker at the reference microphone, to measure SI-SDR against.
    frame
        Samples in a frame; by default 0.064 to 0.24 s, depending on the other options.
    hop
        Samples between frames; by default half a frame.
    loading
        The fraction of the noise power added to its covariance's diagonal; 0.001 by default.
    memory
        Online, the time constant in seconds of the talker's covariance; 1 by default.
    lookahead
        Online, the seconds after each sample that contribute to its covariance; 0.5 by default.
    bits
        16, 24, or 32 for floating point. By default 32 for WAV and 24 for FLAC.
    """
    from steadysvd.audio.mvdr import DEFAULT_LOADING
    from steadysvd.audio.problem import BeamformingProblem
    from steadysvd.audio.solver import WeightSolver
    from steadysvd.audio.study import STUDY_FRAME_SECONDS
    from steadysvd.formats import sound

    if noise and noise_file:
        raise ValueError("pass --noise or --noise-file, not both")
    if sign_study and method:
        raise ValueError("--sign-study always steers by the principal vector: omit --method")
    noise_ranges = [each for text in noise or [] for each in _parse_noise_ranges(text)]
    reference = _parse_reference_mic(reference_mic)
    input_paths = [*files, *(noise_file or []), mask, target]
    check_plot(plot, input_paths)
    if out and not sign_study:
        _check_sound_path(out, bits, input_paths)

    with ExitStack() as stack:
        if sign_study and out and not out.suffix and not out.exists():
            stack.enter_context(_create_directory(out))
        study_paths = _resolve_study_paths(out, plot, bits, input_paths) if sign_study else {}
        x = stack.enter_context(sound.open_recording(files))

        def open_at_same_rate(paths: list[Path]) -> sound.Recording:
            recording = stack.enter_context(sound.open_recording(paths))
            sound.require_rate(paths[0], recording.sample_rate, files[0], x.sample_rate)
            return recording

        noise_sample = open_at_same_rate(noise_file) if noise_file else noise_ranges or None
        clean = _read_target(open_at_same_rate([target]), target, x.shape[0]) if target else None
        mask_values = formats.read_matrix(mask).to_dense() if mask else None
        durations = {"memory": memory, "lookahead": lookahead}
        durations["max_frame_seconds"] = STUDY_FRAME_SECONDS if sign_study else None
        overrides = {name: value for name, value in durations.items() if value is not None}
        with _prefix_errors(files[0], input_paths):
            problem = BeamformingProblem(
                x, x.sample_rate, noise_sample, mask_values, online, frame, hop, **overrides
            )
            solver = WeightSolver(
                method or ("rtf" if sign_study else "wiener"),
                reference,
                DEFAULT_LOADING if loading is None else loading,
                problem.mic_count,
                problem.framing,
            )
            if sign_study:
                results = _run_study(problem, solver, clean, study_paths, bits)
            else:
                results = _run_beamformer(problem, solver, clean, out, plot, bits)

    noise_source = str(mask or "the quiet parts")
    if problem.measured_noise:
        ranges = (f"{start:g} to {end:g} s" for start, end in noise_ranges)
        noise_source = ", ".join([*ranges, *map(str, noise_file or [])])
    written = list(study_paths.values()) if sign_study else [path for path in (out, plot) if path]
    fields = _collect_settings(problem, solver, noise_source) | results | {"written": written}
    if json:
        output.print_json(fields)
    else:
        output.print_lines(*_format_summary(files, fields))
        output.print_written_paths(written, "" if out else "sound")


def _parse_noise_ranges(text: str) -> Iterator[tuple[float, float]]:
    """Yield the ranges in ``0:1`` or ``0:1,4:5``. Without a colon, ``0,1`` is one range."""
    for item in text.split(",") if ":" in text else [text]:
        if not (match := _RANGE_PATTERN.fullmatch(item.strip())):
            raise ValueError(
                f"--noise must be START:END in seconds, such as 0:1, not {text!r}; "
                "for a recording, use --noise-file"
            )
        yield float(match[1]), float(match[2])


def _parse_reference_mic(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ValueError(f"--reference-mic must be an index from 0, or auto, not {text!r}")
    return text if text == "auto" else int(text)


@contextmanager
def _prefix_errors(recording_path: Path, input_paths: list[Path | None]) -> Iterator[None]:
    """Prefix ``recording_path`` to a ``ValueError`` that does not name an input file yet."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith(tuple(f"{path}: " for path in input_paths)):
            raise
        message = re.sub(r"^x ", "the recording ", str(error))
        raise ValueError(f"{recording_path}: {message}") from error


@contextmanager
def _create_directory(path: Path) -> Iterator[None]:
    """Create a directory, and remove it on exit if it is still empty."""
    path.mkdir()
    try:
        yield
    finally:
        if not any(path.iterdir()):
            path.rmdir()


def _read_target(recording: Any, path: Path | None, sample_count: int) -> Array:
    if recording.shape != (sample_count, 1):
        length, channel_count = recording.shape
        raise ValueError(
            f"{path}: the target must be one channel of {sample_count:,} samples like the "
            f"recording, not {channel_count} of {length:,}"
        )
    check_memory(56 * sample_count, f"{path}: measuring SI-SDR")
    return recording[:][:, 0]


def _check_sound_path(path: Path, bits: int | None, input_paths: list[Path | None]) -> None:
    from steadysvd.formats import sound

    check_output_path(path, input_paths, sound.SUFFIXES)
    sound.sample_bits(path, bits)


def _resolve_study_paths(
    out: Path | None, plot: Path | None, bits: int | None, input_paths: list[Path | None]
) -> dict[str, Path]:
    """Return ``NAME_raw.wav`` and so on for ``-o NAME.wav``, or ``raw.wav`` in a directory."""
    from steadysvd.audio.study import VARIANT_NAMES

    if out is None:
        return {"waveforms": plot} if plot else {}
    stem, suffix = (f"{out}/", ".wav") if out.is_dir() else (f"{out.with_suffix('')}_", out.suffix)
    paths = {name: Path(stem + name + suffix) for name in VARIANT_NAMES}
    paths |= {"table": Path(stem + "table.csv"), "waveforms": plot or Path(stem + "waveforms.png")}
    for name in VARIANT_NAMES:
        _check_sound_path(paths[name], bits, input_paths)
    check_output_path(paths["table"], input_paths)
    check_plot(paths["waveforms"], input_paths)
    return paths


def _run_beamformer(
    problem: BeamformingProblem,
    solver: WeightSolver,
    clean: Array | None,
    out: Path | None,
    plot: Path | None,
    bits: int | None,
) -> dict[str, Any]:
    from steadysvd.audio.beamformer import compute_output, iter_output_blocks

    results: dict[str, Any] = {}
    blocks: Iterable[Array] = iter_output_blocks(problem, solver)
    if clean is not None or plot or not out:
        compute_score = None if clean is None else problem.create_scorer(clean)
        beamformed = compute_output(problem, solver)
        unprocessed, blocks = problem.read_channel(solver.reference.index), [beamformed]
        if compute_score:
            results["si_sdr_before"] = compute_score(unprocessed)
            results["si_sdr"] = compute_score(beamformed)
        if plot:
            _write_plot(plot, problem, unprocessed, {"beamformed": beamformed}, clean)
    if out:
        results["gain"] = _write_signal(out, out, blocks, problem, bits)
    return results


def _run_study(
    problem: BeamformingProblem,
    solver: WeightSolver,
    clean: Array | None,
    paths: Mapping[str, Path],
    bits: int | None,
) -> dict[str, Any]:
    import pandas as pd

    from steadysvd.audio.study import run_sign_study

    variants = run_sign_study(problem, solver, clean, seed=0)
    unprocessed = problem.read_channel(solver.reference.index)
    rows = {name: variant._asdict() for name, variant in variants.items()}
    signals = {name: row.pop("signal") for name, row in rows.items()}
    with ExitStack() as stack:  # all of the files, or none
        temporary = {name: stack.enter_context(create_atomic_path(p)) for name, p in paths.items()}
        if "waveforms" in temporary:
            _write_plot(temporary["waveforms"], problem, unprocessed, signals, clean)
        if "table" in temporary:
            table = pd.DataFrame.from_dict(rows, "index").dropna(axis=1).rename_axis("signs")
            formats.write_frame(temporary["table"], table)
            for name, signal in signals.items():
                _write_signal(temporary[name], paths[name], [signal], problem, bits)
    baseline = {} if clean is None else {"si_sdr_before": problem.create_scorer(clean)(unprocessed)}
    return {"variants": rows, **baseline}


def _write_signal(
    path: Path,
    displayed_path: Path,
    blocks: Iterable[Array],
    problem: BeamformingProblem,
    bits: int | None,
) -> float:
    from steadysvd.formats.sound import write_sound

    gain = write_sound(path, blocks, problem.sample_count, round(problem.sample_rate), bits)
    if gain < 1:
        message = (
            f"{displayed_path}: attenuated by {-20 * math.log10(gain):.2g} dB to avoid clipping"
        )
        warnings.warn(message, stacklevel=2)
    return gain


def _write_plot(
    path: Path,
    problem: BeamformingProblem,
    unprocessed: Array,
    outputs: dict[str, Array],
    clean: Array | None,
) -> None:
    signals = {"unprocessed": unprocessed, **outputs}
    if clean is not None:
        signals = {"clean target": clean, **signals}
    with open_figure(path, (13.0, 1.0 + 1.25 * len(signals))) as figure:
        draw_signal_comparison(figure, signals, problem.sample_rate)


def _collect_settings(
    problem: BeamformingProblem, solver: WeightSolver, noise_source: str
) -> dict[str, Any]:
    from steadysvd.audio.recursive import compute_latency

    framing = problem.framing
    return {
        "microphones": problem.mic_count,
        "samples": problem.sample_count,
        "sample_rate": round(problem.sample_rate),
        "method": solver.method,
        "reference_mic": solver.reference.index,
        "noise": noise_source,
        "frame": framing.frame_length,
        "hop": framing.hop,
        "latency": compute_latency(framing, problem.lookahead) if problem.is_online else None,
    }


def _format_summary(files: list[Path], fields: dict[str, Any]) -> Iterator[str]:
    name = f"{files[0]} and {len(files) - 1} more" if len(files) > 1 else files[0]
    sample_rate, latency = fields["sample_rate"], fields["latency"]
    seconds = fields["samples"] / sample_rate
    yield f"{name}: {fields['microphones']} microphones, {seconds:g} s at {sample_rate} Hz"
    yield f"noise from {fields['noise']}; frames of {fields['frame']} samples"
    mode = f"online with a latency of {latency:.3g} s" if latency else "one fixed filter"
    yield f"method {fields['method']}, reference microphone {fields['reference_mic']}, {mode}"
    if "si_sdr_before" in fields:
        after = f", {fields['si_sdr']:.2f} dB beamformed" if "si_sdr" in fields else ""
        yield f"SI-SDR {fields['si_sdr_before']:.2f} dB unprocessed{after}"
    if variants := fields.get("variants"):
        rows = [_format_study_row(**row) for row in variants.values()]
        yield "\n" + output.format_table(rows, list(variants), _STUDY_COLUMNS, corner="signs")
        yield "\nAgreement and jumps count signs. They do not measure how the output sounds."


def _format_study_row(si_sdr: float | None, **fractions: float) -> list[str]:
    quality = [] if si_sdr is None else [f"{si_sdr:.2f}"]
    return [f"{fraction:.1%}" for fraction in fractions.values()] + quality
