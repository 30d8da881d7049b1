"""``beamform`` on recordings with faults, and on recordings with nothing to gain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.recording_faults import FAULTS
from steadysvd import audio
from tests.audio.scenes import (
    SAMPLE_RATE,
    compute_score,
    get_scene,
    parametrize_noise,
    parametrize_online,
    score_beamformer,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def create_hiss(length, level):
    return level * np.random.default_rng(7).standard_normal(length)


@parametrize_online
@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "hum with harmonics"])
def test_fault_costs_less_than_2_db(online, fault):
    x, talker = get_scene(seconds=4.0)
    faulty = FAULTS[fault](x, SAMPLE_RATE, 0.05, np.random.default_rng(0))
    y = np.delete(audio.beamform(faulty.samples, SAMPLE_RATE, online=online), faulty.inserted)
    expected = score_beamformer(x[:, faulty.intact_channels], talker[:, 0], online=online)
    assert compute_score(y, talker[:, 0]) > expected - 2


@parametrize_online
def test_hum_harmonics_are_suppressed(online):
    x, talker = get_scene(seconds=4.0)
    faulty = FAULTS["hum with harmonics"](x, SAMPLE_RATE, 0.05, np.random.default_rng(0))
    # Each harmonic is as loud as the talker, so passing one would give less than 0 dB.
    assert score_beamformer(faulty.samples, talker[:, 0], online=online) > 5


@parametrize_online
@parametrize_noise
def test_dead_or_duplicated_channel_is_harmless(online, noise):
    x, talker = get_scene()
    options = {"noise": noise, "online": online}
    expected = score_beamformer(x, talker[:, 0], **options)
    for channel in (np.zeros(len(x)), x[:, 0], x[:, 2]):
        assert score_beamformer(np.c_[x, channel], talker[:, 0], **options) > expected - 1.5


@parametrize_online
@parametrize_noise
def test_constant_offsets_are_harmless(online, noise):
    x, talker = get_scene()
    expected, actual = (
        score_beamformer(x + offsets, talker[:, 0], noise=noise, online=online)
        for offsets in (0, np.array([0.3, -0.2, 0.5, 0.4]))
    )
    assert actual > expected - 0.5


@parametrize_online
@pytest.mark.parametrize("level", [0, 1e-4])
def test_long_near_silence_is_not_taken_for_the_noise(online, level):
    x, talker = get_scene()
    padding = create_hiss((8 * SAMPLE_RATE, 4), level)
    y = audio.beamform(np.r_[padding, x, padding[:SAMPLE_RATE]], SAMPLE_RATE, online=online)
    assert compute_score(y[len(padding) : -SAMPLE_RATE], talker[:, 0]) > 7


@parametrize_online
def test_dropout_of_the_reference_is_filled_from_other_channels(online):
    x, talker = get_scene(seconds=4.0)
    x, gap = x.copy(), slice(5 * SAMPLE_RATE // 2, 3 * SAMPLE_RATE)
    x[gap, 0] = 0
    y = audio.beamform(x, SAMPLE_RATE, online=online)
    assert audio.si_sdr(y[gap], talker[gap, 0]) > 5


@parametrize_online
@parametrize_noise
@pytest.mark.parametrize(
    ("offset", "level", "fault"),
    [(0, 0, "is dead"), (0.01, 1e-5, "is dead"), (0, 0.05, "holds only noise")],
)
def test_unusable_reference_is_replaced(online, noise, offset, level, fault):
    x, talker = get_scene()
    x = np.c_[offset + create_hiss(len(x), level), x]
    with pytest.warns(UserWarning, match=f"microphone 0 {fault}, so microphone 1"):
        assert score_beamformer(x, talker[:, 0], noise=noise, online=online) > 8


def test_hissing_reference_of_two_microphones_is_replaced():
    talker = get_scene()[1][:, 0]
    x = np.outer(talker, [0, 1]) + create_hiss((len(talker), 2), 0.005)
    with pytest.warns(UserWarning, match="microphone 0 holds only noise"):
        assert score_beamformer(x, talker) > 19


@parametrize_online
@parametrize_noise
def test_auto_reference_selects_the_highest_snr(online, noise):
    x, talker = get_scene()
    x = x + talker * [0, 0, 3, 0]
    y = audio.beamform(x, SAMPLE_RATE, noise=noise, online=online, reference_mic="auto")
    assert compute_score(y, talker[:, 2]) > 15


@parametrize_online
@pytest.mark.parametrize("level", [0, 1e-5])
def test_muted_noise_range_falls_back_to_blind_estimate(online, level):
    x, talker = get_scene()
    x = np.r_[create_hiss((SAMPLE_RATE, 4), level), x]
    with pytest.warns(UserWarning, match="is muted or digital silence"):
        y = audio.beamform(x, SAMPLE_RATE, noise=(0, 1), online=online)
    assert compute_score(y[SAMPLE_RATE:], talker[:, 0]) > 7


@parametrize_online
def test_talker_in_noise_range_falls_back_to_blind_estimate(online):
    x, talker = get_scene()
    with pytest.warns(UserWarning, match="seems to contain the talker"):
        assert score_beamformer(x, talker[:, 0], noise=(0.75, 1.75), online=online) > 7


def test_noise_recording_at_a_higher_gain_falls_back_to_blind_estimate():
    x, talker = get_scene()
    with pytest.warns(UserWarning, match="much louder than the rest"):
        assert score_beamformer(x, talker[:, 0], noise=10 * x[:SAMPLE_RATE]) > 7


def test_noise_recording_of_zeros_is_ignored_by_a_stream():
    x = get_scene()[0]
    with pytest.warns(UserWarning, match="digital silence"):
        stream = audio.OnlineBeamformer(SAMPLE_RATE, 4, noise=np.zeros((SAMPLE_RATE, 4)))
    assert_array_equal(stream.process(x), audio.OnlineBeamformer(SAMPLE_RATE, 4).process(x))


def test_steady_signal_without_a_talker_passes_through():
    x = np.diff(get_scene()[0] - get_scene()[1], axis=0)  # without rumble
    assert audio.si_sdr(audio.beamform(x, SAMPLE_RATE), x[:, 0]) > 25


@parametrize_online
def test_clean_signal_without_a_noise_floor_passes_through(online):
    """Its level falls steadily by 40 dB, like a reverberation tail, and never settles."""
    x = (get_scene()[0] - get_scene()[1]) * 10 ** (-2 * np.linspace(0, 1, 3 * SAMPLE_RATE))[:, None]
    x = np.diff(x, axis=0)  # without the content below 70 Hz that counts as rumble
    assert_allclose(audio.beamform(x, SAMPLE_RATE, online=online), x[:, 0], atol=1e-3 * x.std())


@parametrize_online
@parametrize_noise
@pytest.mark.parametrize("snr_db", [20, 30])
def test_quiet_recording_loses_less_than_1_db(online, noise, snr_db):
    x, talker = get_scene()
    x = talker + (x - talker) * 10 ** (-snr_db / 20)
    actual = score_beamformer(x, talker[:, 0], noise=noise, online=online)
    assert actual > compute_score(x[:, 0], talker[:, 0]) - 1
