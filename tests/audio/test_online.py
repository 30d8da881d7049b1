"""Online beamforming, of a whole recording and of a stream."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from steadysvd import audio
from tests.audio.scenes import SAMPLE_RATE, get_scene, score_beamformer


def test_outperforms_fixed_filter_on_moving_talker():
    x, talker = get_scene(seconds=8.0, walk=3.3)
    fixed, online = (
        score_beamformer(x, talker[:, 0], noise=(0, 1), online=o) for o in (False, True)
    )
    assert online > fixed + 0.5


@pytest.mark.parametrize("options", [{}, {"lookahead": 0}, {"frame": 512, "hop": 128}])
@pytest.mark.parametrize("has_noise_sample", [False, True])
def test_stream_matches_beamform_within_its_latency(options, has_noise_sample):
    x = get_scene()[0][:-123]
    options = options | {"noise": x[:SAMPLE_RATE] if has_noise_sample else None}
    stream = audio.OnlineBeamformer(SAMPLE_RATE, 4, **options)
    boundaries = np.sort(np.random.default_rng(0).integers(0, len(x), 200))
    outputs, delay = [], 0
    for block in np.split(x, boundaries):
        outputs.append(stream.process(block))
        delay += len(block) - len(outputs[-1])
        assert 0 <= delay <= stream.latency * SAMPLE_RATE
    actual = np.concatenate([*outputs, stream.finish()])
    assert_allclose(actual, audio.beamform(x, SAMPLE_RATE, online=True, **options), atol=1e-10)
    with pytest.raises(ValueError, match="finished"):
        stream.process(x)


def test_stream_does_not_keep_a_reference_to_the_callers_buffer():
    x, buffer = get_scene()[0], np.empty((200, 4))
    stream, outputs = audio.OnlineBeamformer(SAMPLE_RATE, 4), []
    for block in np.split(x, len(x) // len(buffer)):
        buffer[:] = block
        outputs.append(stream.process(buffer))
    expected = audio.beamform(x, SAMPLE_RATE, online=True)
    assert_allclose(np.concatenate([*outputs, stream.finish()]), expected, atol=1e-10)


def test_empty_stream_gives_no_output():
    assert audio.OnlineBeamformer(SAMPLE_RATE, 2).finish().shape == (0,)


@pytest.mark.parametrize(
    ("block", "message"),
    [(np.ones((9, 3)), r"shape \(samples, 2\)"), (np.full((9, 2), np.nan), "block is not finite")],
)
def test_invalid_block_is_named(block, message):
    with pytest.raises(ValueError, match=message):
        audio.OnlineBeamformer(SAMPLE_RATE, 2).process(block)
