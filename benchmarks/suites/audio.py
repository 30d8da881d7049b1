"""``audio.beamform`` beside vectorised NumPy beamformers, and its memory on an hour of sound."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import ShortTimeFFT, get_window

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, measure_best_time
from examples.beamform_scene import scene

#: The command in its own process, which then prints its peak resident memory in kB.
_MEASURED_COMMAND = """
import sys
from steadysvd.cli.app import run
assert run(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def beamform_with_numpy(x, sample_rate, frame, hops_per_frame, is_blind=False):
    """Run Souden's beamformer, with no loop over bins or frames.

    The noise is the first second or, if ``is_blind``, a class of a spatial mixture model.
    """
    hop, mic_count = frame // hops_per_frame, x.shape[1]
    window = (np.sin(np.pi * np.arange(frame) / frame) ** (hops_per_frame / 2)).astype(x.dtype)
    padded = np.pad(x.T, ((0, 0), (frame - hop, frame)))
    spectra = np.fft.rfft(sliding_window_view(padded, frame, axis=1)[:, ::hop] * window)
    spectra = np.ascontiguousarray(spectra.transpose(2, 0, 1))
    if is_blind:
        noise, mixture = estimate_class_covariances(spectra)
    else:
        parts = np.split(spectra, [sample_rate // hop], axis=2)
        noise, mixture = (part @ part.conj().mT / part.shape[2] for part in parts)

    eigenvalues, vectors = np.linalg.eigh(mixture - noise)
    target = (vectors * np.maximum(eigenvalues, 0)[:, None]) @ vectors.conj().mT
    loading = 1e-3 / mic_count * np.trace(noise, axis1=1, axis2=2)[:, None, None]
    ratio = np.linalg.solve(noise + loading * np.eye(mic_count, dtype=x.dtype), target)
    weights = ratio[..., 0] / (np.trace(ratio, axis1=1, axis2=2)[:, None] + 1e-20)
    frames = np.fft.irfft((weights.conj()[:, None] @ spectra)[:, 0].T) * window
    out = np.zeros((len(frames) + hops_per_frame, hop), x.dtype)
    for offset, part in enumerate(np.split(frames, hops_per_frame, axis=1)):
        out[offset : offset + len(frames)] += part
    return out.ravel()[frame - hop :][: len(x)] * (hop / (window @ window))


def estimate_class_covariances(spectra):
    """Return the covariances of noise and speech after one EM step from the quietest frames.

    One step is the least work that matches the spatial pass of ``beamform``.
    """

    def compute_covariances(mask):
        masks = np.stack([mask, 1 - mask])[:, :, None] + 1e-6
        return (spectra * masks) @ spectra.conj().mT / masks.sum(axis=3, keepdims=True)

    powers = (abs(spectra) ** 2).sum(axis=(0, 1))
    covariances = compute_covariances((powers <= np.quantile(powers, 0.2))[None].astype(float))
    forms = np.vecdot(spectra, np.linalg.inv(covariances) @ spectra, axis=-2).real + 1e-300
    costs = spectra.shape[1] * np.log(forms) + np.linalg.slogdet(covariances)[1][..., None]
    return compute_covariances(0.5 + 0.5 * np.tanh((costs[1] - costs[0]) / 2))


def create_recording(sample_rate, seconds, mic_count, dtype=float):
    """Return a five-second scene, repeated."""
    mixture = scene(sample_rate, 5, mic_count)[0].astype(dtype)
    return np.resize(mixture, (seconds * sample_rate, mic_count))


def create_contenders(sample_rate, seconds, mic_count, dtype=float, noise=(0, 1), **options):
    x, scale = create_recording(sample_rate, seconds, mic_count, dtype), sample_rate // 16_000
    peer = partial(beamform_with_numpy, x, sample_rate, is_blind=noise is None)
    peers = {
        "NumPy, same frames": partial(peer, (3840 if noise else 2048) * scale, 2),
        "NumPy, 64 ms frames": partial(peer, 1024 * scale, 4),
    }
    return partial(ss.audio.beamform, x, sample_rate, noise=noise, **options), peers


def create_stft_contenders(dtype):
    x, transform = (
        create_recording(16_000, 5, 6, dtype),
        ShortTimeFFT(get_window("hann", 1024), 256, 1),
    )
    return partial(ss.audio.stft, x, 1024, 256), {
        "ShortTimeFFT": partial(transform.stft, x, axis=0)
    }


def measure_real_time_factor(noise):
    x = create_recording(16_000, 10, 8)
    seconds = measure_best_time(lambda: ss.audio.beamform(x, 16_000, noise=noise, online=True))
    return f"{10 / seconds:.0f}x real time"


def measure_command_memory(minute_count, *options):
    minute = (create_recording(16_000, 60, 8) * 32767).astype(np.int16)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "long.wav")
        with soundfile.SoundFile(path, "w", 16_000, 8) as file:
            for _ in range(minute_count):
                file.write(minute)
        arguments = ["beamform", path, "-o", Path(directory, "out.wav"), *options]
        stdout = subprocess.check_output([sys.executable, "-c", _MEASURED_COMMAND, *arguments])
    return f"{int(stdout.split()[-1]) / 1e3:.0f} MB"


def iter_cases():
    for sample_rate, seconds, mic_count in [
        (16_000, 5, 2),
        (16_000, 5, 4),
        (16_000, 5, 6),
        (16_000, 5, 8),
        (16_000, 5, 16),
        (16_000, 60, 8),
        (48_000, 20, 4),
    ]:
        name = f"beamform, {mic_count} microphones, {seconds} s at {sample_rate // 1000} kHz"
        yield LazyCase(name, partial(create_contenders, sample_rate, seconds, mic_count), 2)
    name = "beamform, 6 microphones, 5 s at 16 kHz"
    create_variant = partial(create_contenders, 16_000, 5, 6)
    yield LazyCase(f"{name}, float32", partial(create_variant, np.float32), 2)
    yield LazyCase(f"{name}, no noise given", partial(create_variant, noise=None), 2)
    for method in ("subspace", "souden", "whitened", "rtf"):
        yield LazyCase(f"{name}, {method}", partial(create_variant, method=method), 2)
    for dtype in ("float64", "float32"):
        yield LazyCase(
            f"stft, 6 microphones, 5 s, {dtype}", partial(create_stft_contenders, dtype), 2
        )
    name = "online, 8 microphones at 16 kHz"
    yield Metric(f"{name} (target 20x)", partial(measure_real_time_factor, (0, 1)))
    yield Metric(f"{name}, no noise given (target 20x)", partial(measure_real_time_factor, None))
    if sys.platform == "linux":
        name = "peak memory of the command, an hour of 8 channels (target 500 MB)"
        yield Metric(name, partial(measure_command_memory, 60, "--noise", "0:1"))
