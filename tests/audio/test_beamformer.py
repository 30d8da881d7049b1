"""``beamform``: quality, invariances, noise ranges and argument validation."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from examples import beamform_scene
from steadysvd import audio
from steadysvd.audio import spectrogram
from tests.audio.scenes import (
    SAMPLE_RATE,
    compute_oracle_mask,
    compute_score,
    get_scene,
    parametrize_noise,
    parametrize_online,
    score_beamformer,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@parametrize_online
@parametrize_noise
def test_improves_si_sdr_and_preserves_level(online, noise):
    x, talker = get_scene()
    y, target = audio.beamform(x, SAMPLE_RATE, noise=noise, online=online), talker[:, 0]
    assert y.shape == (len(x),)
    assert compute_score(y, target) > compute_score(x[:, 0], target) + 7
    assert y @ target / (target @ target) == pytest.approx(1, abs=0.2)


@parametrize_noise
@pytest.mark.parametrize("sample_rate", [11_025, 44_100, 48_000])
def test_supports_common_sample_rates(sample_rate, noise):
    x, talker = get_scene(sample_rate)
    assert score_beamformer(x, talker[:, 0], sample_rate, noise=noise) > 10


@pytest.mark.parametrize("method", ["wiener", "subspace"])
def test_large_array_matches_small_array(method):
    x, talker = get_scene(mics=32)
    large, small = (
        score_beamformer(x[:, ::step], talker[:, 0], noise=(0, 1), method=method) for step in (1, 8)
    )
    assert large > small - 1


def test_reference_mic_selects_the_estimated_signal():
    x, talker = get_scene()
    y = audio.beamform(x, SAMPLE_RATE, noise=(0, 1), reference_mic=np.int64(2))
    assert compute_score(y, talker[:, 2]) > compute_score(y, talker[:, 0]) + 5


@parametrize_online
def test_accepts_noise_recording_or_mask_with_any_hop(online):
    x, talker = get_scene()
    mask = compute_oracle_mask(x[:, 0], talker[:, 0], 512, 128)
    noise = (x - talker)[SAMPLE_RATE:]
    for options in ({"noise": noise}, {"mask": mask}, {"mask": mask, "hop": 128}):
        assert score_beamformer(x, talker[:, 0], online=online, **options) > 8


def test_short_noise_range_shortens_frames():
    x, talker = get_scene()
    assert score_beamformer(x, talker[:, 0], noise=(0.4, 0.6)) > 7


@parametrize_online
def test_every_noise_range_contributes(online):
    """Each range holds only one of the two interferers."""
    x, talker = get_scene()
    rng, length = np.random.default_rng(1), SAMPLE_RATE
    second = beamform_scene.propagate_signal(0.05 * rng.standard_normal(3 * length), length, 4, 2)
    x = np.r_[x[:length], x[length:] + second[: 2 * length], second[2 * length :]]
    target = np.r_[talker[:, 0], np.zeros(length)]
    one, both = (
        score_beamformer(x, target, noise=noise, online=online)
        for noise in ((0, 1), [(0, 1), (3, 4)])
    )
    assert both > one + 3


def test_noise_ranges_are_sorted_and_merged():
    x = get_scene()[0][:, :2]  # with two microphones, ranges have the shape of a recording
    expected = audio.beamform(x, SAMPLE_RATE, noise=(0, 1))
    for ranges in ([(0.5, 1), (0, 0.75)], np.array([[0, 0.5], [0.5, 1], [0.2, 0.3]]), [[0, 1]]):
        assert_array_equal(audio.beamform(x, SAMPLE_RATE, noise=ranges), expected)


@parametrize_online
@parametrize_noise
@pytest.mark.parametrize("scale", [1e-200, 3e-5, 1e200])
def test_is_scale_equivariant(online, noise, scale):
    x = get_scene()[0][: 2 * SAMPLE_RATE]
    expected = audio.beamform(x, SAMPLE_RATE, noise=noise, online=online)
    actual = audio.beamform(scale * x, SAMPLE_RATE, noise=noise, online=online)
    assert_allclose(actual / scale, expected, atol=1e-9)


@pytest.mark.parametrize(("dtype", "output_dtype"), [("f4", "f4"), ("i2", "f8"), (">f8", "f8")])
def test_supports_dtypes_and_memory_orders(dtype, output_dtype):
    x = np.round(20_000 * get_scene()[0])
    y = audio.beamform(np.asfortranarray(x, dtype), SAMPLE_RATE, noise=(0, 1))
    assert y.dtype == output_dtype
    assert_allclose(y, audio.beamform(x, SAMPLE_RATE, noise=(0, 1)), atol=0.1)


@parametrize_online
@pytest.mark.parametrize("method", ["wiener", "subspace", "souden", "whitened", "rtf"])
def test_silence_gives_silence(online, method):
    y = audio.beamform(np.zeros((3000, 3)), SAMPLE_RATE, online=online, method=method)
    assert_array_equal(y, 0)


@parametrize_online
@pytest.mark.parametrize("length", [4, 5, 37, 513, 2049])
def test_short_recording_keeps_its_length(online, length):
    y = audio.beamform(get_scene()[0][-length:], SAMPLE_RATE, online=online)
    assert y.shape == (length,)
    assert np.isfinite(y).all()


@parametrize_online
@parametrize_noise
def test_memory_grows_only_by_the_output(monkeypatch, online, noise):
    x = np.tile(get_scene()[0], (7, 1))
    options = {"noise": noise, "online": online}
    expected = audio.beamform(x, SAMPLE_RATE, **options)
    monkeypatch.setattr(spectrogram, "_SEGMENT_SIZE", 1 << 15)
    monkeypatch.setattr(spectrogram, "_MAX_CACHE_BYTES", 1 << 19)
    peaks = []
    for recording in (x[: len(x) // 2], x):
        tracemalloc.start()
        actual = audio.beamform(recording, SAMPLE_RATE, **options)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert_allclose(actual, expected, atol=1e-10)
    # The output grows by x.nbytes / 8, and the spectrogram by x.nbytes.
    assert peaks[1] - peaks[0] < x.nbytes / 2


NOISE = np.random.default_rng(0).standard_normal((SAMPLE_RATE, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": NOISE[:, 0]}, "x is mono"),
        ({"x": NOISE[:, :1]}, "x is mono"),
        ({"x": NOISE.T}, "axes seem to be swapped"),
        ({"x": NOISE[:0]}, "no samples"),
        ({"x": NOISE[None]}, "must have the shape"),
        ({"x": NOISE * 1j}, "real samples"),
        ({"x": np.where(NOISE > 3, np.nan, NOISE)}, "x is not finite"),
        ({"sample_rate": 16}, "sample_rate must be from"),
        ({"noise": (0.5, 2)}, "outside the recording, which lasts 1 s"),
        ({"noise": (-1, 0.5)}, "outside the recording"),
        ({"noise": (0, np.inf)}, "outside the recording"),
        ({"noise": (0, np.nan)}, "must end after it starts"),
        ({"noise": (0.5, 0.2)}, "must end after it starts"),
        ({"noise": [(0, 0.2), (0.8, 3)]}, "range 0.8 to 3 s is outside"),
        ({"noise": (0, 1)}, "is the whole recording"),
        ({"noise": [(0, 0.6), (0.5, 1)]}, "is the whole recording"),
        ({"noise": (0, 0.001)}, "must last at least"),
        ({"noise": 0.5}, r"noise must be \(start, end\)"),
        ({"noise": []}, r"noise must be \(start, end\)"),
        ({"noise": NOISE[:, :2]}, "noise has 2 channels"),
        ({"noise": NOISE * np.inf}, "noise is not finite"),
        ({"noise": (0, 0.5), "mask": np.ones((257, 9))}, "not both"),
        ({"mask": np.ones((63, 257))}, r"must be \(bins, frames\)"),
        ({"mask": np.full((257, 9), 2)}, "from 0 to 1"),
        ({"mask": np.full((257, 9), np.nan)}, "from 0 to 1"),
        ({"reference_mic": 3}, "microphones are 0 to 2"),
        ({"reference_mic": "best"}, "must be an index or 'auto'"),
        ({"method": "best"}, "method must be one of"),
        ({"loading": -1}, "loading must be"),
        ({"hop": 128}, "hop requires frame"),
        ({"frame": 1 << 40}, "frame must be even and at most"),
        ({"memory": 0}, "memory must be"),
        ({"lookahead": -1}, "lookahead must be"),
    ],
)
def test_invalid_argument_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        audio.beamform(**{"x": NOISE, "sample_rate": SAMPLE_RATE} | options)


def test_example_script_runs(tmp_path, capsys):
    beamform_scene.main(tmp_path, SAMPLE_RATE)
    assert "referred" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mixture.wav", "target.wav"]
