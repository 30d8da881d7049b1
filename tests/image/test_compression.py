import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import steadysvd as ss
from steadysvd._utils import storage
from steadysvd.image import packing

STORED = Path(__file__).parents[1] / "stored" / "image-1.svdz"


def create_photo(m=96, n=128, seed=0):
    """RGB with a photograph's statistics: amplitude falls as 1 / frequency, colours correlate."""
    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(m)[:, None], np.fft.fftfreq(n)) + 0.02
    fields = np.fft.ifft2(np.fft.fft2(rng.standard_normal((3, m, n))) / frequency**1.3).real
    mixed = fields.transpose(1, 2, 0) / fields.std() @ [[40, 42, 38], [9, 0, -9], [2, -4, 2]]
    return (128 + mixed).clip(0, 255).astype(np.uint8)


def compute_psnr(first, second, peak=255):
    error = np.mean(np.square(np.asarray(first, float) / peak - np.asarray(second, float) / peak))
    return -10 * math.log10(error) if error else math.inf


def save_and_load(compressed, directory):
    compressed.save(directory / "a.svdz")
    return ss.image.load(directory / "a.svdz")


def test_ratio_is_the_classic_count():
    for pixels in (create_photo(400, 765), create_photo(400, 765)[..., 0]):
        compressed = ss.image.compress(pixels, k=50)
        assert compressed.ratio == pytest.approx(50 * 1166 / 306_000)
        assert compressed.rank == 50


@pytest.mark.parametrize("k", [10, 40, 100])
@pytest.mark.parametrize("channels", [1, 3])
def test_the_file_is_a_quarter_of_float32_factors_and_nearly_as_good(k, channels, tmp_path):
    pixels = create_photo(300, 200)[..., :channels]
    U, S, Vh = np.linalg.svd(pixels.transpose(2, 0, 1).astype(float), full_matrices=False)
    exact = (U[..., :k] * S[:, None, :k] @ Vh[:, :k]).round().clip(0, 255).transpose(1, 2, 0)
    compressed = save_and_load(ss.image.compress(pixels, k=k), tmp_path)
    assert compute_psnr(pixels, compressed.decompress()) > compute_psnr(pixels, exact) - 0.2
    assert (tmp_path / "a.svdz").stat().st_size <= channels * k * (1 + 300 + 200)


IMAGES = {
    "uint8": (create_photo(), 255),
    "grey": (create_photo()[..., 1].T, 255),
    "uint16": (create_photo()[..., 0] * np.uint16(257), 65535),
    "big-endian": ((create_photo() * np.uint16(257)).astype(">u2"), 65535),
    "float32": (create_photo() / np.float32(255), 1),
    "float16": (create_photo() / np.float16(255), 1),
    "int64": (create_photo().astype(int), 255),
    "signed": (create_photo().astype(np.int16) - 300, 300),
    "tiny": (create_photo() * 1e-30, 255e-30),
    "huge": (create_photo() * 7e305, 255 * 7e305),
}


@pytest.mark.parametrize("kind", IMAGES)
@pytest.mark.parametrize("target", [22, 35, 50])
def test_a_psnr_is_met_and_barely_exceeded(kind, target, tmp_path):
    pixels, peak = IMAGES[kind]
    compressed = save_and_load(ss.image.compress(pixels, psnr=target), tmp_path)
    restored = ss.image.decompress(compressed)
    assert (restored.shape, restored.dtype.name) == (pixels.shape, pixels.dtype.name)
    assert target <= compute_psnr(pixels, restored, peak) < target + 0.3
    assert compressed.psnr == pytest.approx(compute_psnr(pixels, restored, peak), abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "target"), [("uint8", 93), ("uint16", 130), ("float32", 140), ("uint8", 1)]
)
def test_extreme_psnr_targets(kind, target):
    pixels, peak = IMAGES[kind]
    assert compute_psnr(pixels, ss.image.compress(pixels, psnr=target).decompress(), peak) >= target


@pytest.mark.parametrize("kind", ["uint8", "grey", "uint16"])
def test_full_rank_is_exact(kind):
    pixels, _ = IMAGES[kind]
    np.testing.assert_array_equal(ss.image.compress(pixels, k=96).decompress(), pixels)


@pytest.mark.parametrize("kind", ["uint8", "grey"])
def test_ratio_is_approached_from_below(kind):
    pixels, _ = IMAGES[kind]
    compressed = ss.image.compress(pixels, ratio=0.2)
    assert 0.2 - 225 / pixels.size < compressed.ratio <= 0.2
    assert compressed.psnr >= ss.image.compress(pixels, k=10).psnr


@pytest.mark.parametrize("channels", [1, 3])
def test_alpha_is_exact(channels, tmp_path):
    alpha = np.tri(96, 128, dtype=np.uint8) * 255
    pixels = np.dstack([create_photo()[..., :channels], alpha])
    restored = save_and_load(ss.image.compress(pixels, psnr=30), tmp_path).decompress()
    np.testing.assert_array_equal(restored[..., -1], alpha)
    assert compute_psnr(pixels[..., :-1], restored[..., :-1]) >= 30


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (1, 9, 3), (7, 1, 4), (40, 50, 3)])
@pytest.mark.parametrize("value", [0, 1, 255])
def test_constant_images_are_exact(shape, value, tmp_path):
    pixels = np.full(shape, value, np.uint8)
    for target_options in ({"k": 1}, {"psnr": 40}):
        restored = save_and_load(ss.image.compress(pixels, **target_options), tmp_path).decompress()
        np.testing.assert_array_equal(restored, pixels)


@given(
    arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.sampled_from([1, 3]))),
    st.floats(1, 48),
)
def test_any_image_meets_any_psnr(pixels, target):
    assert (
        compute_psnr(pixels, ss.image.compress(pixels, psnr=target).decompress()) >= target - 1e-4
    )


@given(
    arrays(
        np.int64,
        st.tuples(st.integers(0, 4), st.integers(2, 9)),
        elements=st.integers(-(2**55), 2**55),
    )
)
def test_packing_is_lossless(rows):
    np.testing.assert_array_equal(packing.unpack_codes(packing.pack_codes(rows), *rows.shape), rows)


@pytest.mark.parametrize(
    ("pixels", "target_options", "message"),
    [
        (create_photo(), {}, "exactly one"),
        (create_photo(), {"k": 3, "psnr": 30}, "exactly one"),
        (create_photo(), {"k": 97}, "k is 97"),
        (create_photo(), {"k": 0}, "k must"),
        (create_photo(), {"psnr": 200}, "at most 93 dB"),
        (create_photo(), {"psnr": math.inf}, "at most 93 dB"),
        (create_photo(), {"psnr": -3}, "psnr must be above 0"),
        (create_photo(), {"ratio": 5}, "ratio must"),
        (create_photo(), {"ratio": 1e-4}, "one component of this image takes 0.0061"),
        (create_photo().T, {"k": 1}, "must have shape"),
        (np.zeros((0, 4)), {"k": 1}, "must have shape"),
        ([[0, math.nan]], {"k": 1}, r"entry \(0, 1\) is nan"),
        ([[1j]], {"k": 1}, "real numbers"),
        ([[2**60]], {"k": 1}, "32 bits"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), {"k": 1}, "175 million"),
    ],
)
def test_bad_input(pixels, target_options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ss.image.compress(pixels, **target_options)


def test_the_stored_baseline_opens():
    ramp = np.outer(np.arange(1, 7), np.arange(1, 9))
    expected = np.dstack([5 * ramp, 3 * ramp, 240 - 5 * ramp, np.tri(6, 8) * 255])
    np.testing.assert_array_equal(ss.image.decompress(STORED), expected)


def rewrite_archive(path, version=1, **changes):
    members, fields = storage.load_archive(STORED, "image", 1)
    for name, value in changes.items():
        (members if name in members else fields)[name] = value
    members, fields = ({k: v for k, v in d.items() if v is not None} for d in (members, fields))
    storage.save_archive(path, "image", version, members, **fields)
    return path


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "newer"),
        ({"shape": [10**5, 10**5, 4]}, "175 million"),
        ({"shape": [7, 8, 4]}, "codes"),
        ({"ranks": [9, 9, 9]}, "ranks"),
        ({"dtype": "object"}, "dtype"),
        ({"levels": [0, 300, 255]}, "levels"),
        ({"gains": np.full(6, np.inf, "f")}, "gains"),
        ({"alpha": None}, "no 'alpha'"),
        ({"codes": packing.pack_codes(np.zeros((1000, 1000), int))}, "codes"),
    ],
)
def test_an_inconsistent_file_is_rejected(changes, message, tmp_path):
    with pytest.raises(ValueError, match=rf"bad\.svdz: .*{message}"):
        ss.image.load(rewrite_archive(tmp_path / "bad.svdz", **changes))


def can_load(path):
    try:
        compressed = ss.image.load(path)
    except ValueError as error:
        message = str(error)
    else:
        assert compressed.decompress().shape == compressed.shape
        return True
    assert message.startswith(str(path))
    return False


def test_truncated_or_corrupted_files_are_rejected_or_unchanged(tmp_path):
    data, path, rng = STORED.read_bytes(), tmp_path / "a.svdz", np.random.default_rng(0)
    for size in range(0, len(data), 13):
        path.write_bytes(data[:size])
        assert not can_load(path)
    for offset in rng.integers(0, len(data), 300):
        path.write_bytes(data[:offset] + rng.bytes(1) + data[offset + 1 :])
        if can_load(path):
            np.testing.assert_array_equal(ss.image.decompress(path), ss.image.decompress(STORED))


def test_invalid_fields_and_arrays_are_rejected_or_decode(tmp_path):
    values = [None, "x", -1, math.inf, [], {}, [[]], [1, 1, 1], [0, 0, 1e308], [6, 8]]
    values += [[math.nan, 1, 1], "float16", "int8"]
    invalid_arrays = [
        np.zeros(0),
        np.array(1),
        np.array(["x"]),
        np.full(6, 3e38, "f"),
        np.ones((6, 8), "u2"),
    ]
    cases = [
        {n: v} for n in ("shape", "dtype", "ranks", "psnr", "levels", "mixing") for v in values
    ]
    cases += [{name: array} for name in ("codes", "gains", "alpha") for array in invalid_arrays]
    cases += [{"codes": packing.pack_codes(np.full((6, 14), value))} for value in (2**30, -(2**61))]
    opened = [can_load(rewrite_archive(tmp_path / "a.svdz", **changes)) for changes in cases]
    assert sum(opened) < len(cases) / 8
