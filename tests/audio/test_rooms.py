"""A few seeded scenes of ``benchmarks.beamformer_quality``, which evaluates 112."""

import numpy as np
import pytest
import soundfile

pytest.importorskip("pyroomacoustics")

from benchmarks.beamformer_quality import MID_SENTENCE, compute_gains
from benchmarks.rooms import SAMPLE_RATE, simulate_scene
from examples.beamform_scene import synthesize_voice


@pytest.fixture(scope="module", params=["synthetic", "recorded"])
def sources(request):
    """Return utterances and a noise recording."""
    if request.param == "synthetic":
        rng = np.random.default_rng(0)
        voices = [
            synthesize_voice(rng, SAMPLE_RATE, seconds)[SAMPLE_RATE:] for seconds in (4, 3, 2)
        ]
        return voices, rng.standard_normal(5 * SAMPLE_RATE)
    paths = sorted(request.getfixturevalue("shared_data").glob("audio/clean/*.wav"))
    *utterances, noise = (soundfile.read(path)[0] for path in paths)
    return utterances, noise


@pytest.mark.parametrize(("seed", "min_gain"), [(5, -1), (8, -1), (12, 3)])
def test_default_is_never_1_db_worse_than_the_reference(sources, seed, min_gain):
    """A louder second talker; a reverberant room at 25 dB; a point source at 7 dB."""
    scene = simulate_scene(seed, *sources)
    for online in (False, True):
        assert compute_gains(scene, online=online)[0] > min_gain
        assert compute_gains(scene, MID_SENTENCE, online=online)[0] > -1
