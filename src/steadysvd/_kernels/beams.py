"""The beamformer's inner loops. Spectra have the layout ``(frames, microphones, bins)``."""

import math

import numpy as np

from steadysvd._kernels.jit import compile_helper, compile_inline, compile_kernel, compile_reduction
from steadysvd._kernels.lanes import SIMD_WIDTH, conj, load, load_lane, store, store_lane
from steadysvd._utils.arrays import Array

#: Frames whose lanes stay in the L1 cache while every pair of microphones is accumulated.
_FRAME_BLOCK_SIZE = 8
#: Lane groups that are gathered together, so that memory is read in long runs.
_GROUP_COUNT = 8


@compile_kernel
def extract_frames(
    head: Array, samples: Array, tail: Array, window: Array, first_index: int, hop: int, out: Array
) -> None:
    """Write windowed frames to ``out``; frame 0 starts at ``samples[first_index]``.

    ``head`` precedes ``samples`` and ``tail`` follows it. Together they must cover every frame.
    """
    for frame in range(len(out)):
        start = first_index + frame * hop
        low = min(max(-start, 0), len(window))
        high = max(min(len(samples) - start, len(window)), low)
        interior, taper = samples[start + low : start + high], window[low:high]
        for mic in range(out.shape[1]):
            for j in range(low):
                out[frame, mic, j] = head[len(head) + start + j, mic] * window[j]
            row = out[frame, mic, low:high]
            for j in range(len(row)):
                row[j] = interior[j, mic] * taper[j]
            for j in range(high, len(window)):
                out[frame, mic, j] = tail[start + j - len(samples), mic] * window[j]


@compile_kernel
def extend_periodically(
    samples: Array, period: int, lowpass_length: int, fade_length: int, out: Array
) -> None:
    """Write the continuation of ``samples`` that repeats their last ``period`` to ``out``.

    An offset closes the step at the joint. Its low-frequency fraction persists, and the remainder
    fades out over ``fade_length`` samples.
    """
    for mic in range(samples.shape[1]):
        changes = samples[period:, mic] - samples[:-period, mic]
        drift = changes[-1] * _compute_lowpass_fraction(changes, lowpass_length)
        for start in range(0, len(out), period):
            offset = (start // period + 1) * drift
            for j in range(min(period, len(out) - start)):
                out[start + j, mic] = samples[len(changes) + j, mic] + offset
        for j in range(min(fade_length, len(out))):
            out[j, mic] += (1 - j / fade_length) * (changes[-1] - drift)


@compile_helper
def _compute_lowpass_fraction(values: Array, block_length: int) -> float:
    """Return the fraction of the energy that lies in the means of blocks of ``values``."""
    peak = lowpass_energy = energy = 0.0
    for value in values:
        peak = max(peak, abs(value))
    if not peak:
        return 0.0
    for start in range(0, len(values), block_length):
        block, total = values[start : start + block_length], 0.0
        for value in block:
            total += value / peak
            energy += (value / peak) ** 2
        lowpass_energy += total**2 / len(block)
    return lowpass_energy / energy


@compile_kernel
def overlap_add(frames: Array, window: Array, hop: int, out: Array) -> None:
    """Add each of ``frames`` times ``window`` to ``out``, ``hop`` samples after the previous."""
    for frame in range(len(frames)):
        source, destination = frames[frame], out[frame * hop : frame * hop + len(window)]
        for j in range(len(window)):
            destination[j] += source[j] * window[j]


@compile_kernel
def compute_min_peak_to_peak(samples: Array, starts: Array, length: int, out: Array) -> None:
    """Write each channel's minimum peak-to-peak amplitude over the probes of each frame.

    Probe ``p`` of frame ``t`` is ``length`` samples from ``starts[t, p]``.
    """
    for frame in range(len(starts)):
        for mic in range(samples.shape[1]):
            amplitude = np.inf
            for start in starts[frame]:
                probe = samples[start : start + length]
                low = high = probe[0, mic]
                for j in range(len(probe)):
                    low, high = min(low, probe[j, mic]), max(high, probe[j, mic])
                amplitude = min(amplitude, high / 2 - low / 2)  # halved against overflow
            out[frame, mic] = amplitude


@compile_kernel
def add_outer_products(spectra: Array, weights: Array, first_bin: int, out: Array) -> None:
    """Add each frame's ``weight * y y^H`` to ``out``, which holds the bins from ``first_bin`` on.

    ``weights`` is ``(frames, bins)``, or empty if they are all 1.
    """
    frame_count, mic_count, _ = spectra.shape
    values = np.zeros((_GROUP_COUNT, mic_count, _FRAME_BLOCK_SIZE, SIMD_WIDTH), np.complex128)
    sums = np.empty((_GROUP_COUNT, mic_count, mic_count, SIMD_WIDTH), np.complex128)
    scales = np.ones(_GROUP_COUNT * SIMD_WIDTH)
    for offset in range(0, len(out), len(scales)):
        bin_count, low = min(len(scales), len(out) - offset), first_bin + offset
        sums[:] = 0
        for start in range(0, frame_count, _FRAME_BLOCK_SIZE):
            block_size = min(_FRAME_BLOCK_SIZE, frame_count - start)
            for t in range(block_size):
                if len(weights):
                    frame_weights = weights[start + t, low : low + bin_count]
                    for k in range(bin_count):
                        scales[k] = math.sqrt(frame_weights[k])
                for mic in range(mic_count):
                    row = spectra[start + t, mic, low : low + bin_count]
                    _gather_lanes(row, scales, values, mic, t)
            for group in range(-(-bin_count // SIMD_WIDTH)):
                _add_lane_products(values[group], block_size, sums[group])
        for k in range(bin_count):
            matrix, lanes, lane = out[offset + k], sums[k // SIMD_WIDTH], k % SIMD_WIDTH
            for i in range(mic_count):
                matrix[i, i] += load_lane(lanes, (i, i), lane).real
                for j in range(i):
                    matrix[i, j] += load_lane(lanes, (i, j), lane)
                    matrix[j, i] = matrix[i, j].conjugate()


@compile_inline
def _gather_lanes(row: Array, scales: Array, values: Array, mic: int, t: int) -> None:
    full_count = len(row) // SIMD_WIDTH
    for group in range(full_count):
        entries, factors = row[group * SIMD_WIDTH :], scales[group * SIMD_WIDTH :]
        for lane in range(SIMD_WIDTH):
            store_lane(values, (group, mic, t), lane, _scale_complex(entries[lane], factors[lane]))
    for k in range(full_count * SIMD_WIDTH, len(row)):
        store_lane(values, (full_count, mic, t), k % SIMD_WIDTH, _scale_complex(row[k], scales[k]))


@compile_inline
def _scale_complex(value: complex, factor: float) -> complex:
    return complex(value.real * factor, value.imag * factor)


@compile_helper
def _add_lane_products(values: Array, frame_count: int, sums: Array) -> None:
    for i in range(len(sums)):
        for j in range(i + 1):
            total = load(sums, (i, j))
            for t in range(frame_count):
                total = total + load(values, (i, t)) * conj(load(values, (j, t)))
            store(sums, (i, j), total)


@compile_kernel
def compute_band_powers(spectra: Array, edges: Array, out: Array) -> None:
    """Write the mean power between neighbouring bin ``edges`` to ``out`` (frames, bands, mics)."""
    for frame in range(len(spectra)):
        for mic in range(spectra.shape[1]):
            for band in range(len(edges) - 1):
                values = spectra[frame, mic, edges[band] : edges[band + 1]]
                out[frame, band, mic] = _sum_powers(values) / len(values)


@compile_reduction
def _sum_powers(values: Array) -> float:
    total = 0.0
    for k in range(len(values)):
        total += np.float64(values[k].real) ** 2 + np.float64(values[k].imag) ** 2
    return total


@compile_kernel
def combine_channels(spectra: Array, gains: Array, out: Array) -> None:
    """Write the sum over microphones of ``gains[mic] * spectra[frame, mic]`` to ``out[frame]``."""
    for frame in range(len(spectra)):
        total = out[frame]
        total[:] = 0
        for mic in range(len(gains)):
            spectrum, gain = spectra[frame, mic], gains[mic]
            for k in range(len(total)):
                total[k] += gain[k] * spectrum[k]
