"""``steadysvd beamform`` and its sound files: ordinary, damaged, and on a full disk."""

import importlib
import json
import os
import struct
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from numpy.testing import assert_allclose

from examples.beamform_scene import scene
from steadysvd import audio
from steadysvd.audio.framing import Synthesizer
from steadysvd.cli.app import run

SAMPLE_RATE = 8000
MIXTURE, TALKER = scene(SAMPLE_RATE, 2.5)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("in.wav", MIXTURE, SAMPLE_RATE, "FLOAT")
    soundfile.write("clean.wav", TALKER[:, 0], SAMPLE_RATE, "FLOAT")


@pytest.fixture
def beamform(capsys):
    def run_command(line, status=0):
        initial_files = set(os.listdir())
        actual_status = run(["beamform", *line.split()])
        captured = capsys.readouterr()
        assert actual_status == status, captured.err
        if status:
            assert set(os.listdir()) == initial_files
            assert captured.err.count("\n") <= 1
        return captured

    return run_command


@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("a.wav", "PCM_16", 8000),
        ("a.wav", "PCM_24", 44_100),
        ("a.WAV", "FLOAT", 48_000),
        ("a.flac", "PCM_16", 22_050),
        ("a.flac", "PCM_24", 16_000),
    ],
)
def test_output_matches_the_library(beamform, name, subtype, rate):
    soundfile.write(name, MIXTURE, rate, subtype)
    beamform(f"{name} -o out_{name}")
    y, output_rate = soundfile.read(f"out_{name}")
    assert output_rate == rate
    assert_allclose(y, audio.beamform(soundfile.read(name)[0], rate), atol=1e-5)


def test_one_file_for_each_microphone_and_a_noise_file(beamform):
    for mic, channel in enumerate(MIXTURE.T):
        soundfile.write(f"m{mic}.wav", channel, SAMPLE_RATE, "FLOAT")
    soundfile.write("room.wav", MIXTURE[:SAMPLE_RATE], SAMPLE_RATE, "FLOAT")
    beamform("m0.wav m1.wav m2.wav m3.wav --noise-file room.wav --online -o out.wav")
    expected = audio.beamform(MIXTURE, SAMPLE_RATE, noise=(0, 1), online=True)
    assert_allclose(soundfile.read("out.wav")[0], expected, atol=1e-5)


def test_mask_target_plot_and_json(beamform):
    mask = np.tile(np.arange(40) >= 16, (257, 1))
    np.save("mask.npy", mask)
    fields = json.loads(
        beamform("in.wav --mask mask.npy --target clean.wav --json --plot p.png").out
    )
    assert (fields["frame"], fields["written"]) == (512, ["p.png"])
    expected = audio.si_sdr(audio.beamform(MIXTURE, SAMPLE_RATE, mask=mask), TALKER[:, 0])
    assert fields["si_sdr"] == pytest.approx(expected, abs=0.01)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("ranges", ["0:0.4 --noise 0.6:1", "0:0.4,0.6:1"])
def test_several_noise_ranges_and_auto_reference(beamform, ranges):
    soundfile.write("in.wav", x := MIXTURE + TALKER * [0, 0, 3, 0], SAMPLE_RATE, "FLOAT")
    fields = json.loads(
        beamform(f"in.wav --noise {ranges} --reference-mic auto --json -o o.wav").out
    )
    assert (fields["noise"], fields["reference_mic"]) == ("0 to 0.4 s, 0.6 to 1 s", 2)
    expected = audio.beamform(x, SAMPLE_RATE, noise=[(0, 0.4), (0.6, 1)], reference_mic=2)
    assert_allclose(soundfile.read("o.wav")[0], expected, atol=1e-5)


def test_unusable_noise_range_is_reported(beamform):
    soundfile.write("in.wav", np.pad(MIXTURE, ((SAMPLE_RATE, 0), (0, 0))), SAMPLE_RATE)
    captured = beamform("in.wav --noise 0:1")
    assert "the noise sample is muted" in captured.err
    assert "noise from the quiet parts" in captured.out


def test_the_summary_states_the_latency(beamform):
    assert "latency of 0.704 s" in beamform("in.wav --online").out


@pytest.mark.parametrize("output", ["out.flac", "out.wav --bits 16", "out.wav"])
def test_loud_output_is_never_clipped(beamform, output):
    soundfile.write("loud.wav", 30 * MIXTURE, SAMPLE_RATE, "FLOAT")
    captured = beamform(f"loud.wav --noise 0:1 --json -o {output}")
    gain, expected = (
        json.loads(captured.out)["gain"],
        audio.beamform(30 * MIXTURE, SAMPLE_RATE, noise=(0, 1)),
    )
    assert abs(expected).max() > 2
    assert ("attenuated by" in captured.err) == (gain < 1) == (output != "out.wav")
    assert_allclose(soundfile.read(output.split()[0])[0], gain * expected, atol=2e-4)


@pytest.mark.parametrize(("output", "prefix"), [("study", "study/"), ("s.wav", "s_")])
def test_sign_study_writes_sounds_table_and_plot(beamform, output, prefix):
    captured = beamform(f"in.wav --sign-study --noise 0:1 --target clean.wav -o {output}").out
    assert "do not measure how the output sounds" in captured
    table = pd.read_csv(f"{prefix}table.csv", index_col="signs")
    assert list(table) == ["agreement", "bin_jumps", "frame_jumps", "si_sdr"]
    assert len(table) == 6
    for name, row in table.iterrows():
        y = soundfile.read(f"{prefix}{name}.wav")[0]
        assert audio.si_sdr(y[SAMPLE_RATE:], TALKER[SAMPLE_RATE:, 0]) == pytest.approx(
            row.si_sdr, abs=1e-3
        )
    assert Path(f"{prefix}waveforms.png").is_file()


def test_sign_study_without_target_reports_no_si_sdr(beamform):
    assert "SI-SDR" not in beamform("in.wav --sign-study").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("clean.wav", "clean.wav: the recording is mono"),
        ("in.wav fast.wav", "fast.wav is sampled at 16000 Hz and in.wav at 8000 Hz"),
        ("in.wav --noise-file fast.wav", "fast.wav is sampled at 16000 Hz"),
        ("in.wav short.wav", "short.wav has 100 samples and in.wav has 20,000"),
        ("in.wav --noise 2:9", "in.wav: the noise range 2 to 9 s is outside the recording"),
        ("in.wav --noise 2:9 --sign-study -o study", "outside the recording"),
        ("in.wav --noise start", "START:END"),
        ("in.wav --noise 0:1 --noise-file in.wav", "not both"),
        ("in.wav --target short.wav", "short.wav: the target must be one channel"),
        ("in.wav -o in.wav", "never overwritten"),
        ("in.wav -o out.mp3", "must end in one of .wav, .flac"),
        ("in.wav -o out.flac --bits 32", "bits must be one of 16, 24"),
        ("in.wav --sign-study --method souden", "omit --method"),
        ("in.wav --noise 0:1,x", "START:END"),
        ("in.wav --reference-mic 1.5", "must be an index from 0, or auto"),
        ("in.wav --reference-mic 4", "microphones are 0 to 3"),
        ("swapped.wav", "axes"),
        ("nan.wav -o out.wav", "nan.wav: channel 2 at 1.5 s is nan"),
        ("none.wav", "none.wav: No such file"),
        ("empty.wav", "holds no samples"),
        ("text.wav", "text.wav: cannot be read as sound"),
        ("lossy.ogg", "lossless"),
        (".", "must be a regular file"),
    ],
)
def test_invalid_input_gives_one_line_error(beamform, line, message):
    damaged = MIXTURE.copy()
    damaged[12_000, 2] = np.nan
    soundfile.write("nan.wav", damaged, SAMPLE_RATE, "FLOAT")
    soundfile.write("fast.wav", MIXTURE, 2 * SAMPLE_RATE)
    soundfile.write("lossy.ogg", MIXTURE[:100], SAMPLE_RATE)
    for name, samples in {
        "short": MIXTURE[:100],
        "swapped": MIXTURE[:500].T,
        "empty": MIXTURE[:0],
    }.items():
        soundfile.write(f"{name}.wav", samples, SAMPLE_RATE)
    Path("text.wav").write_text("1,2\n3,4\n" * 20)
    assert message in beamform(line, 2).err


def test_wav_header_with_unknown_length_warns(beamform):
    data = bytearray(Path("in.wav").read_bytes())
    struct.pack_into("<I", data, data.index(b"data") + 4, 0xFFFF_FFF0)
    Path("huge.wav").write_bytes(data)
    assert "claims more than the 2.5 s" in beamform("huge.wav -o out.wav").err
    assert soundfile.info("out.wav").frames == len(MIXTURE)


def test_truncated_wav_is_rejected(beamform):
    Path("cut.wav").write_bytes(Path("in.wav").read_bytes()[:-20_000])
    assert "cut.wav: it is cut short" in beamform("cut.wav -o out.wav", 2).err


@pytest.mark.parametrize("damage", ["huge", "cut", "hole"])
def test_corrupt_flac_is_rejected(beamform, damage):
    soundfile.write("a.flac", MIXTURE, SAMPLE_RATE)
    data = bytearray(Path("a.flac").read_bytes())
    if damage == "huge":
        data[21] |= 0x0F  # the top bits of the sample count
    elif damage == "cut":
        del data[len(data) // 2 :]
    else:
        data[len(data) // 3 : len(data) // 3 + 500] = bytes(500)
    Path("a.flac").write_bytes(data)
    assert "a.flac: " in beamform("a.flac -o out.wav", 2).err


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_fuzzed_headers_never_crash(capsys, name):
    soundfile.write(name, MIXTURE[:600], SAMPLE_RATE)
    data, rng = np.fromfile(name, np.uint8), np.random.default_rng(0)
    for _ in range(60):
        fuzzed = data.copy()
        fuzzed[rng.integers(0, 48, 2)] = rng.integers(0, 256, 2)
        fuzzed.tofile(name)
        assert run(["beamform", name, "-o", "out.wav"]) in (0, 2)
        assert "internal error" not in capsys.readouterr().err


@pytest.mark.parametrize("output", ["out.wav", "out.flac"])
def test_interrupt_preserves_existing_output(beamform, monkeypatch, output):
    Path(output).write_text("old")
    synthesize_block, calls = Synthesizer.synthesize_block, iter(range(10))

    def synthesize_or_interrupt(*arguments):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return synthesize_block(*arguments)

    monkeypatch.setattr(Synthesizer, "synthesize_block", synthesize_or_interrupt)
    beamform(f"in.wav --online -o {output}", 130)
    assert Path(output).read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.parametrize("output", ["out.wav", "out.flac", "s --sign-study"])
def test_a_full_disk_leaves_no_file(beamform, output):
    import resource

    # Compile the kernels and build the font cache before files are limited in size.
    beamform("in.wav --sign-study")
    importlib.import_module("matplotlib.font_manager")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        error_message = beamform(f"in.wav -o {output}", 2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error_message.startswith(f"steadysvd: {output[0]}")
    assert "partial" not in error_message
