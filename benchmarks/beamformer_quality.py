"""The beamformer's SI-SDR and STOI in simulated rooms, as Markdown tables.

    python -m benchmarks.beamformer_quality NOISE.wav SPEECH.wav SPEECH.wav SPEECH.wav ...

The recordings are mono at 16 kHz. The defaults of ``beamform`` were tuned on seeds 0 to 55, and
seeds 56 to 111 are held out.
"""

import argparse
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile
from pystoi import stoi

from benchmarks.recording_faults import FAULTS
from benchmarks.rooms import SAMPLE_RATE, SCENE_KINDS, Scene, get_scene_kind, simulate_scene
from steadysvd import audio

HELD_OUT_SEEDS = (56, 112)
#: A recording that starts in mid-sentence, with no stretch of noise alone.
MID_SENTENCE = round(1.3 * SAMPLE_RATE)
MODES = {
    "default": {},
    "default, online": {"online": True},
    "noise range": {"noise": (0, 1)},
    "noise range, online": {"noise": (0, 1), "online": True},
}


def compute_scores(signal, target):
    """Return SI-SDR and STOI over the part with the talker; the signals end together."""
    length = min(len(signal), len(target) - SAMPLE_RATE)
    signal, target = signal[-length:], target[-length:]
    return np.array([audio.si_sdr(signal, target), stoi(target, signal, SAMPLE_RATE)])


def compute_gains(scene, start=0, **options):
    """Return the scores of ``beamform`` on ``scene.mixture[start:]`` minus the reference's."""
    x = scene.mixture[start:]
    output = audio.beamform(x, SAMPLE_RATE, **options)
    return compute_scores(output, scene.target) - compute_scores(x[:, 0], scene.target)


def iter_fault_effects(scene, seed, **options):
    """Yield each fault's SI-SDR minus that without it, and minus the faulty reference's."""

    def compute_si_sdr(signal):
        return audio.si_sdr(signal[SAMPLE_RATE:], scene.target[SAMPLE_RATE:])

    @cache
    def compute_baseline(mic_count):
        x = scene.mixture[:, :mic_count]
        return compute_si_sdr(
            audio.beamform(x, SAMPLE_RATE, **options) if mic_count > 1 else x[:, 0]
        )

    level = scene.target[SAMPLE_RATE:].std()
    for add_fault in FAULTS.values():
        x, inserted, intact = add_fault(
            scene.mixture, SAMPLE_RATE, level, np.random.default_rng(seed)
        )
        score = compute_si_sdr(np.delete(audio.beamform(x, SAMPLE_RATE, **options), inserted))
        reference_score = compute_si_sdr(np.delete(x[:, 0], inserted))
        yield score - compute_baseline(x[:, intact].shape[1]), score - reference_score


def print_header(*titles):
    print(f"\n| | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")


def print_row(name, *cells):
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def print_gain_table(scenes, cases):
    kinds = np.array([get_scene_kind(seed) for seed in scenes])
    print_header("Mean", "Worst", "Below -1 dB", *SCENE_KINDS, "STOI, mean", "STOI, worst")
    for name, options in cases.items():
        ratios, stois = np.transpose([compute_gains(each, **options) for each in scenes.values()])
        print_row(
            name,
            f"{ratios.mean():+.1f}",
            f"{ratios.min():+.1f}",
            (ratios < -1).sum(),
            *(f"{ratios[kinds == kind].mean():+.1f}" for kind in SCENE_KINDS),
            f"{stois.mean():+.3f}",
            f"{stois.min():+.3f}",
        )


def print_mode_table(scenes):
    cases = MODES | {
        f"{name}, from mid-sentence": MODES[name] | {"start": MID_SENTENCE}
        for name in ("default", "default, online")
    }
    print_gain_table(scenes, cases)


def print_method_table(scenes):
    methods = ("subspace", "souden", "whitened", "rtf")
    cases = {method: {"noise": (0, 1), "method": method} for method in methods}
    print_gain_table(scenes, cases | {"online, no lookahead": {"online": True, "lookahead": 0}})


def print_fault_table(scenes, online):
    print_header("Mean change", "Worst change", "Below -2 dB", "Worst against the microphone")
    effects = [list(iter_fault_effects(s, seed, online=online)) for seed, s in scenes.items()]
    for name, (changes, gains) in zip(FAULTS, np.transpose(effects, (1, 2, 0)), strict=True):
        cells = f"{changes.mean():+.1f}", f"{changes.min():+.1f}", (changes < -2).sum()
        print_row(name, *cells, f"{gains.min():+.1f}")


def print_sign_table(scenes):
    """Print the sign study for scenes under 10 dB, where steering by one vector can gain."""
    rows = []
    for scene in (each for each in scenes.values() if each.snr_db < 10):
        study = audio.sign_study(scene.mixture, SAMPLE_RATE, noise=(0, 1))
        signals = {"unprocessed": scene.mixture[:, 0]} | {k: v.signal for k, v in study.items()}
        rows.append([compute_scores(signal, scene.target) for signal in signals.values()])
    print_header(f"SI-SDR in {len(rows)} scenes", "STOI")
    for name, (ratio, intelligibility) in zip(signals, np.mean(rows, axis=0), strict=True):
        print_row(name, f"{ratio:.1f}", f"{intelligibility:.3f}")


TABLES = {
    "modes": print_mode_table,
    "methods": print_method_table,
    "faults": partial(print_fault_table, online=False),
    "online-faults": partial(print_fault_table, online=True),
    "signs": print_sign_table,
}


def load_scene(seed, utterances, noise_recording, cache_directory):
    path = cache_directory and cache_directory / f"{seed}.npz"
    if path and path.exists():
        with np.load(path) as arrays:
            return Scene(**arrays)
    scene = simulate_scene(seed, utterances, noise_recording)
    if path:
        cache_directory.mkdir(exist_ok=True)
        np.savez(path, **scene._asdict())
    return scene


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.beamformer_quality")
    parser.add_argument("noise")
    parser.add_argument("speech", nargs="+")
    parser.add_argument("--seeds", nargs=2, type=int, default=HELD_OUT_SEEDS, metavar="SEED")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--cache", type=Path, help="a directory that keeps the simulated scenes")
    arguments = parser.parse_args()
    noise, *utterances = (soundfile.read(path)[0] for path in [arguments.noise, *arguments.speech])
    scenes = {s: load_scene(s, utterances, noise, arguments.cache) for s in range(*arguments.seeds)}

    means = np.mean([compute_scores(s.mixture[:, 0], s.target) for s in scenes.values()], axis=0)
    print(f"{len(scenes)} scenes; unprocessed SI-SDR {means[0]:.1f} dB, STOI {means[1]:.3f}")
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.tables:
        TABLES[name](scenes)


if __name__ == "__main__":
    main()
