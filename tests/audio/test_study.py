"""The sign study."""

import pytest
from numpy.testing import assert_allclose

from steadysvd import audio
from tests.audio.scenes import (
    SAMPLE_RATE,
    compute_oracle_mask,
    compute_score,
    get_scene,
    parametrize_online,
)


@parametrize_online
def test_variants_have_the_expected_statistics(online):
    x, talker = get_scene()
    study = audio.sign_study(x, SAMPLE_RATE, noise=(0, 1), target=talker[:, 0], online=online)
    assert list(study) == ["raw", "flipped", "random", "convention", "aligned", "referred"]
    assert_allclose(study["flipped"].signal, -study["raw"].signal, atol=1e-12)
    assert (study["raw"].agreement, study["flipped"].agreement) == (1, 0)
    assert study["random"][1:4] == pytest.approx([0.5] * 3, abs=0.1)
    assert study["aligned"].bin_jumps == 0
    referred = study["referred"]
    assert referred.frame_jumps < 0.1
    assert referred.si_sdr > study["convention"].si_sdr > study["random"].si_sdr
    assert referred.si_sdr == pytest.approx(compute_score(referred.signal, talker[:, 0]))


def test_referred_variant_equals_rtf_method():
    x, talker = get_scene()
    mask = compute_oracle_mask(x[:, 0], talker[:, 0], 512, 256)
    referred = audio.sign_study(x, SAMPLE_RATE, mask=mask)["referred"]
    assert referred.si_sdr is None
    expected = audio.beamform(x, SAMPLE_RATE, method="rtf", mask=mask)
    assert_allclose(referred.signal, expected, atol=1e-9)
