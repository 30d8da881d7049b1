"""Real speech in simulated rooms and one real recording, against figures from other software."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from pystoi import stoi

from benchmarks.recording_faults import FAULTS
from steadysvd import audio
from tests.audio.scenes import compute_oracle_mask, parametrize_noise, parametrize_online

SAMPLE_RATE, FRAME, HOP = 16_000, 1024, 256

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def scenes(shared_data):
    return {
        directory.name: [
            soundfile.read(directory / f)[0] for f in ("mixture.wav", "target_mic0.wav")
        ]
        for directory in sorted(shared_data.glob("audio/scene*"))
    }


@pytest.fixture(scope="module")
def table(shared_data):
    path = shared_data / "audio/mvdr_reference.csv"
    return pd.read_csv(path, index_col=["scene", "statistics", "steering"])["si_sdr_db"]


def compute_score(y, target):
    return audio.si_sdr(y[SAMPLE_RATE:], target[SAMPLE_RATE:])


def test_the_table_is_reproduced_with_a_lead_in(scenes, table):
    for name, (x, target) in scenes.items():
        spectra = audio.stft(x, FRAME, HOP)
        # The table's frames are those of scipy.signal.stft, which has one fewer at each end.
        centres = HOP * np.arange(-1, spectra.shape[2] - 1)
        noise = audio.covariance(spectra, (centres >= 0) & (centres + FRAME // 2 <= SAMPLE_RATE))
        mixture = audio.covariance(spectra, (centres >= SAMPLE_RATE) & (centres < len(x) + HOP))
        speech = audio.positive_part(mixture - noise)
        for steering, weights in {
            "souden": audio.weights(speech, noise, method="souden"),
            "rtf": audio.weights(speech, noise, method="rtf"),
            "rtf_whitened": audio.weights(mixture, noise, method="whitened"),
            "raw": audio.mvdr_weights(np.linalg.svd(speech).U[..., 0], noise),
        }.items():
            y = audio.istft(audio.apply_weights(weights, spectra), len(x), HOP)
            assert compute_score(y, target) == pytest.approx(
                table[name, "lead_in", steering], abs=0.02
            )


def test_the_table_is_reproduced_with_an_oracle_mask(scenes, table):
    for name, (x, target) in scenes.items():
        options = {"mask": compute_oracle_mask(x[:, 0], target, FRAME, HOP), "hop": HOP}
        for method, steering in [
            ("souden", "souden"),
            ("rtf", "rtf"),
            ("whitened", "rtf_whitened"),
        ]:
            y = audio.beamform(x, SAMPLE_RATE, method=method, **options)
            assert compute_score(y, target) == pytest.approx(
                table[name, "oracle_mask", steering], abs=0.02
            )


def test_quality_with_the_first_second_as_noise(scenes):
    outputs = [
        (audio.beamform(x, SAMPLE_RATE, noise=(0, 1)), target) for x, target in scenes.values()
    ]
    assert np.mean([compute_score(y, target) for y, target in outputs]) >= 8.7
    assert (
        np.mean([stoi(target[SAMPLE_RATE:], y[SAMPLE_RATE:], SAMPLE_RATE) for y, target in outputs])
        >= 0.90
    )


def test_quality_of_the_blind_estimate(scenes):
    assert (
        np.mean(
            [compute_score(audio.beamform(x, SAMPLE_RATE), target) for x, target in scenes.values()]
        )
        >= 8
    )


def test_online_outperforms_fixed_filter_on_moving_talker(scenes):
    x, target = scenes["scene4_moving_talker"]
    fixed, online = (
        audio.beamform(x, SAMPLE_RATE, noise=(0, 1), online=mode) for mode in (False, True)
    )
    assert compute_score(online, target) > compute_score(fixed, target) + 0.5


@parametrize_online
@parametrize_noise
def test_a_real_recording_stays_as_intelligible(shared_data, noise, online):
    x, close_talk = (
        soundfile.read(shared_data / "audio/real_kinect4" / name)[0]
        for name in ("mixture.wav", "close_talk.wav")
    )
    close_talk = np.r_[np.zeros(8), close_talk[:-8]]
    y = audio.beamform(x, SAMPLE_RATE, noise=noise, online=online)
    assert stoi(close_talk, y, SAMPLE_RATE) >= stoi(close_talk, x[:, 0], SAMPLE_RATE)


@parametrize_online
def test_clean_speech_with_no_lead_in_is_not_taken_for_noise(shared_data, online):
    x = soundfile.read(shared_data / "audio/real_kinect4/mixture.wav")[0][
        3 * SAMPLE_RATE // 2 : -SAMPLE_RATE
    ]
    assert audio.si_sdr(audio.beamform(x, SAMPLE_RATE, online=online), x[:, 0]) > 25


@parametrize_online
@pytest.mark.parametrize("fault", ["hum", "rumble", "drift", "muted start", "stuck second"])
def test_fault_costs_less_than_2_db(scenes, online, fault):
    x, target = scenes["scene1_point_noise"]
    faulty = FAULTS[fault](x, SAMPLE_RATE, target[SAMPLE_RATE:].std(), np.random.default_rng(0))
    y = np.delete(audio.beamform(faulty.samples, SAMPLE_RATE, online=online), faulty.inserted)
    expected = compute_score(audio.beamform(x, SAMPLE_RATE, online=online), target)
    assert compute_score(y, target) > expected - 2


def test_speech_in_the_noise_range_is_reported(scenes):
    x, target = scenes["scene1_point_noise"]
    with pytest.warns(UserWarning, match="seems to contain the talker"):
        assert compute_score(audio.beamform(x, SAMPLE_RATE, noise=(0.5, 1.5)), target) > 13
