"""Sound files that are truncated or have no length in their header."""

import numpy as np
import pytest
import soundfile

from steadysvd.formats.sound import open_recording

SAMPLES = np.random.default_rng(0).integers(-9000, 9000, (20_000, 2), np.int16)


def read_samples(path):
    with open_recording([path]) as recording:
        return np.vstack([recording[:7000], recording[7000:]]) * 32768


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "FLAC"])
def test_truncated_file_is_rejected(tmp_path, container):
    soundfile.write(path := tmp_path / "a.snd", SAMPLES, 16_000, "PCM_16", format=container)
    np.testing.assert_array_equal(read_samples(path), SAMPLES)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(ValueError, match="cut short"):
        read_samples(path)


def test_flac_of_unknown_length_is_read_completely(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", SAMPLES, 16_000)
    data = bytearray(path.read_bytes())
    data[22:26] = bytes(4)  # the sample count in STREAMINFO
    path.write_bytes(data)
    np.testing.assert_array_equal(read_samples(path), SAMPLES)
    path.write_bytes(data[:50_000])
    with pytest.raises(ValueError, match="cut short"):
        read_samples(path)
