"""The public steps: transform, covariances, steering vectors and weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import ShortTimeFFT, get_window

from steadysvd import audio

DISTORTIONLESS_METHODS = ["subspace", "souden", "whitened", "rtf"]


def draw_complex_normal(seed, *shape):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def compute_gram(factor):
    return factor @ factor.conj().mT


def compute_outer_products(vectors):
    return compute_gram(vectors[..., None])


def test_stft_matches_scipy():
    x = np.random.default_rng(0).standard_normal((1024, 3))
    reference = ShortTimeFFT(get_window("hann", 64), 16, 1, phase_shift=None).stft(x, axis=0)
    assert_allclose(audio.stft(x, 64, 16), reference, atol=1e-12)


@given(st.integers(0, 400), st.integers(1, 20), st.sampled_from([2, 3, 4, 8]))
def test_istft_inverts_stft(length, half_hop, overlap):
    x, hop = np.random.default_rng(length).standard_normal(length), 2 * half_hop
    assert_allclose(audio.istft(audio.stft(x, overlap * hop, hop), length, hop), x, atol=1e-13)


def test_single_precision_is_preserved():
    spectra = audio.stft(np.ones(100, np.float32), 16)
    assert spectra.dtype == np.complex64
    assert audio.istft(spectra, 100).dtype == np.float32


@given(st.integers(1, 300), st.integers(1, 7), st.integers(1, 20))
def test_covariance_is_the_weighted_mean(bin_count, mic_count, frame_count):
    spectra, mask = (
        draw_complex_normal(0, bin_count, mic_count, frame_count),
        abs(draw_complex_normal(1, bin_count, frame_count)),
    )
    expected = np.einsum("kt,kit,kjt->kij", mask / mask.sum(1)[:, None], spectra, spectra.conj())
    assert_allclose(audio.covariance(spectra, mask), expected, atol=1e-13)
    assert_allclose(audio.covariance(spectra), compute_gram(spectra) / frame_count, atol=1e-13)


def test_apply_weights_conjugates_them():
    w, spectra = draw_complex_normal(0, 40, 3), draw_complex_normal(1, 40, 3, 7)
    assert_allclose(audio.apply_weights(w, spectra), np.einsum("ki,kit->kt", w.conj(), spectra))


@pytest.mark.parametrize("method", DISTORTIONLESS_METHODS)
def test_plane_wave_in_white_noise_gets_delay_and_sum(method):
    """pytorch/audio pull request 1765: a raw eigenvector would give a gain of 2 and any phase."""
    d = np.exp(-0.4j * np.arange(8)[:, None] * np.arange(4))
    noise = np.tile(np.eye(4), (8, 1, 1))
    assert_allclose(
        audio.weights(compute_outer_products(d), noise, method=method), d / 4, atol=1e-11
    )
    assert_allclose(
        audio.mvdr_weights(audio.steering_vector(compute_outer_products(d)), noise),
        d / 4,
        atol=1e-14,
    )


@pytest.mark.parametrize("method", DISTORTIONLESS_METHODS)
@given(seed=st.integers(0, 999), mic_count=st.integers(2, 9), rank=st.integers(0, 12))
def test_the_target_passes_undistorted_in_any_noise(method, seed, mic_count, rank):
    d, noise = (
        draw_complex_normal(seed, 20, mic_count),
        compute_gram(draw_complex_normal(seed + 1, 20, mic_count, rank)),
    )
    w = audio.weights(
        compute_outer_products(d), noise, method=method, reference_mic=seed % mic_count
    )
    assert_allclose(np.vecdot(w, d), d[:, seed % mic_count], atol=1e-8)


def test_souden_is_the_textbook_formula():
    target, noise = (
        compute_gram(draw_complex_normal(0, 37, 5, 3)),
        compute_gram(draw_complex_normal(1, 37, 5, 9)),
    )
    ratio = np.linalg.inv(noise) @ target
    expected = ratio[..., 2] / np.trace(ratio, axis1=1, axis2=2)[:, None]
    actual = audio.weights(target, noise, method="souden", reference_mic=2, loading=0)
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("method", DISTORTIONLESS_METHODS)
def test_singular_noise_is_nulled(method):
    """A pseudo-inverse would point the beam at the interferer instead."""
    d, interferer = draw_complex_normal(0, 30, 4), draw_complex_normal(1, 30, 4)
    w = audio.weights(
        compute_outer_products(d), compute_outer_products(interferer), method=method, loading=0
    )
    assert abs(np.vecdot(w, interferer)).max() < 1e-3
    assert_allclose(np.vecdot(w, d), d[:, 0], atol=1e-3)


def test_subspace_preserves_a_strong_second_component():
    paths, noise = draw_complex_normal(0, 10, 6, 2), np.tile(1e-6 * np.eye(6), (10, 1, 1))
    assert_allclose(
        audio.apply_weights(audio.weights(compute_gram(paths), noise), paths), paths[:, 0], 1e-3
    )


def test_wiener_matches_the_textbook_formula_at_high_snr():
    """There the oversubtraction factor is at its minimum, 2."""
    target = 1e3 * compute_gram(draw_complex_normal(0, 37, 5, 8))
    noise = compute_gram(draw_complex_normal(1, 37, 5, 9))
    expected = np.linalg.solve(target + 2 * noise, target)[..., 2]
    actual = audio.weights(target, noise, method="wiener", reference_mic=2, loading=0)
    assert_allclose(actual, expected, atol=1e-9)


@given(seed=st.integers(0, 999), mic_count=st.integers(2, 6))
def test_wiener_output_is_independent_of_the_gains_of_other_channels(seed, mic_count):
    target, noise = compute_gram(draw_complex_normal(seed, 2, 20, mic_count, 7))
    gains = np.r_[1, 10 ** np.random.default_rng(seed).uniform(-1, 1, mic_count - 1)]
    scaled = audio.weights(*(c * np.outer(gains, gains) for c in (target, noise)), method="wiener")
    assert_allclose(scaled * gains, audio.weights(target, noise, method="wiener"), atol=1e-6)


def test_whitening_removes_the_bias_of_coloured_noise():
    d, noise = draw_complex_normal(0, 10, 4), compute_gram(draw_complex_normal(1, 10, 4, 6))
    assert_allclose(
        audio.steering_vector(compute_outer_products(d) + noise, noise, loading=0),
        d / d[:, :1],
        1e-7,
    )


def test_positive_part_clips_negative_eigenvalues():
    basis = np.linalg.qr(draw_complex_normal(0, 5, 3, 3)).Q
    indefinite = (basis * [2, 0.5, -3]) @ basis.conj().mT
    expected = (basis * [2, 0.5, 0]) @ basis.conj().mT
    assert_allclose(audio.positive_part(indefinite), expected, atol=1e-13)


def test_si_sdr_of_a_known_error():
    phase = 2 * np.pi * np.arange(1000) / 100
    target = np.sin(phase)
    assert audio.si_sdr(5 - 3 * (target + 0.1 * np.cos(phase)), target) == pytest.approx(20)
    assert audio.si_sdr(np.zeros(1000), target) == -np.inf


IDENTITIES = np.tile(np.eye(2), (3, 1, 1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audio.stft(np.ones(9), 7), "frame must be even"),
        (lambda: audio.stft(np.ones(9), 8, 3), "must be 2 to 16 times hop"),
        (lambda: audio.stft([1, np.nan], 8), "x is not finite"),
        (lambda: audio.istft(np.ones((5, 3)), 100), "has 3 frames, but 100 samples"),
        (lambda: audio.covariance(np.ones((3, 2))), "spectra must have the shape"),
        (lambda: audio.covariance(np.ones((3, 2, 4)), -np.ones(4)), "not negative"),
        (lambda: audio.weights(IDENTITIES, -IDENTITIES), "noise is not a covariance"),
        (lambda: audio.weights(IDENTITIES, np.triu(IDENTITIES + 1)), "noise is not Hermitian"),
        (lambda: audio.weights(IDENTITIES, IDENTITIES[:2]), "do not match"),
        (lambda: audio.weights(IDENTITIES, IDENTITIES, method="gev"), "method must be one of"),
        (lambda: audio.mvdr_weights(np.ones((3, 3)), IDENTITIES), "do not match"),
        (lambda: audio.apply_weights(np.ones((3, 3)), IDENTITIES), "do not match"),
        (lambda: audio.si_sdr(np.ones(4), np.zeros(4)), "target is silent"),
    ],
)
def test_invalid_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
