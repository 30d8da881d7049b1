import json
import struct
import zlib

import numpy as np
import pytest
import tifffile
from imagecodecs import png_decode, png_encode
from PIL import Image, ImageCms

import steadysvd as ss
from steadysvd.cli.app import run
from steadysvd.formats.images import read_image
from tests.image.test_compression import compute_psnr, create_photo

PHOTO = Image.fromarray(create_photo())


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")


def run_round_trip(name, restored="back.png"):
    assert run(["compress", name, "--psnr", "38", "-o", "a.svdz"]) == 0
    assert run(["decompress", "a.svdz", "-o", restored]) == 0
    return Image.open(restored)


def test_the_report_gives_real_bytes_and_psnr(tmp_path, capsys):
    assert run(["compress", "photo.png", "--k", "10", "-o", "a.svdz", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["bytes"] == (tmp_path / "a.svdz").stat().st_size
    assert report["ratio"] == pytest.approx(10 * 225 / (96 * 128))
    assert report["psnr"] == pytest.approx(
        compute_psnr(PHOTO, ss.image.decompress("a.svdz")), abs=1e-4
    )
    assert run(["decompress", "a.svdz"]) == 0
    assert f"{report['bytes']:,} bytes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("mode", "name", "expected_mode"),
    [
        ("1", "a.png", "L"),
        ("L", "a.pgm", "L"),
        ("LA", "a.png", "LA"),
        ("P", "a.gif", "RGB"),
        ("PA", "a.tif", "RGBA"),
        ("RGB", "a.bmp", "RGB"),
        ("RGBA", "a.webp", "RGBA"),
        ("CMYK", "a.jpg", "RGB"),
    ],
)
def test_each_mode_round_trips_as_displayed(mode, name, expected_mode):
    image = PHOTO.convert(mode.removesuffix("A"))
    if mode.endswith("A"):
        image.putalpha(Image.fromarray(create_photo(seed=1)[..., 0]))
    image.save(name)
    restored = run_round_trip(name)
    assert restored.mode == expected_mode
    assert compute_psnr(Image.open(name).convert(expected_mode), restored) >= 38


@pytest.mark.parametrize("mode", ["P", "L"])
def test_a_transparent_colour_becomes_alpha(mode):
    image = PHOTO.convert(mode)
    image.save("a.png", transparency=(transparent := image.getpixel((5, 5))))
    np.testing.assert_array_equal(
        np.asarray(run_round_trip("a.png"))[..., -1] == 0, np.asarray(image) == transparent
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_16_bit_grey_keeps_its_depth(name):
    pixels = create_photo()[..., 0] * np.uint16(251)
    Image.fromarray(pixels).save(name)
    restored = np.asarray(run_round_trip(name))
    assert restored.dtype == np.uint16
    assert compute_psnr(pixels, restored, 65535) >= 38


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_rotated_photograph_is_restored_upright_with_its_profile(name):
    exif, profile = Image.Exif(), ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif[0x0112] = 6
    PHOTO.save(name, exif=exif, icc_profile=profile, quality=100, subsampling=0)
    restored = run_round_trip(name)
    assert compute_psnr(np.rot90(create_photo(), -1), restored) > 37
    assert restored.info["icc_profile"] == profile


DEEP_IMAGES = {
    "12 bits in 16": (create_photo() * np.uint16(16), 4095),
    "16 bits": (create_photo() * np.uint16(257), 65535),
    "16 bits and alpha": (np.dstack([create_photo()] * 2)[..., :4] * np.uint16(257), 65535),
    "non-negative int16": (create_photo()[..., 0] * np.int16(16), 255 * 16),
    "int8": ((create_photo().astype(int) - 128).astype(np.int8), 128),
    "uint32": (create_photo()[..., 0] * np.uint32(2**24), 255 * 2**24),
    "float64": (create_photo() * 1.5, 255 * 1.5),
    "float16": (create_photo()[..., 0] / np.float16(255), 1),
}


@pytest.mark.parametrize(
    ("case", "suffix"),
    [
        *((case, ".tif") for case in DEEP_IMAGES),
        *((case, ".png") for case in list(DEEP_IMAGES)[:3]),
    ],
)
def test_bit_depth_and_sign_are_kept(case, suffix, tmp_path, capsys):
    (pixels, peak), source, target = (
        DEEP_IMAGES[case],
        tmp_path / f"a{suffix}",
        tmp_path / f"b{suffix}",
    )
    if suffix == ".png":
        source.write_bytes(png_encode(np.ascontiguousarray(pixels)))
    else:
        tifffile.imwrite(source, pixels, photometric="rgb" if pixels.ndim > 2 else None)
    assert run(["compress", str(source), "--psnr", "40", "-o", "a.svdz", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert run(["decompress", "a.svdz", "-o", str(target)]) == 0
    restored = png_decode(target.read_bytes()) if suffix == ".png" else tifffile.imread(target)
    assert (restored.dtype, restored.shape) == (pixels.dtype, pixels.shape)
    colours = [np.atleast_3d(image)[..., :3] for image in (pixels, restored)]
    assert 40 <= compute_psnr(*colours, peak) == pytest.approx(report["psnr"], abs=1e-3)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_planar_16_bit_tiff_is_oriented_as_pillow_orients_8_bits(orientation):
    tags = [(274, "H", 1, orientation, True)]
    planes = np.moveaxis(create_photo(6, 8), -1, 0)
    for name, pixels in (("a.tif", planes), ("b.tif", planes * np.uint16(257))):
        tifffile.imwrite(name, pixels, photometric="rgb", planarconfig="separate", extratags=tags)
    expected = read_image("a.tif").pixels * np.uint16(257)
    np.testing.assert_array_equal(read_image("b.tif").pixels, expected)


def test_16_bit_colour_ppm_keeps_its_samples(tmp_path):
    pixels = create_photo(6, 8) * np.uint16(251)
    (tmp_path / "a.ppm").write_bytes(b"P6 8 6 65535\n" + pixels.astype(">u2").tobytes())
    np.testing.assert_array_equal(read_image("a.ppm").pixels, pixels)


def test_npy_input_and_output():
    np.save("a.npy", create_photo() / 255)
    assert run(["compress", "a.npy", "--psnr", "40", "-o", "b.npy"]) == 0
    assert compute_psnr(create_photo() / 255, np.load("b.npy"), 1) >= 40


def test_a_pillow_image_is_read_through_its_palette():
    image = PHOTO.convert("P")
    assert compute_psnr(image.convert("RGB"), ss.image.compress(image, psnr=35).decompress()) >= 35


def test_the_plot_shows_the_original_and_several_ranks():
    assert run(["compress", "photo.png", "--ratio", "0.3", "--plot", "ranks.png"]) == 0
    assert Image.open("ranks.png").width > 1000
    from matplotlib.figure import Figure

    ax = ss.plot.ranks(create_photo(), [2, 20], ax=Figure().add_subplot())
    original, coarse, fine = (255 * drawn.get_array()[..., :3] for drawn in ax.images)
    np.testing.assert_allclose(original, create_photo())
    assert compute_psnr(original, coarse) < compute_psnr(original, fine)
    assert f"rank 20\n{compute_psnr(original, fine):.1f} dB" in ax.get_xticklabels()[2].get_text()


def set_png_size(side, data):
    """Return the PNG ``data`` with a header that claims a square of this side."""
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compress photo.png", "exactly one of --k"),
        ("compress photo.png --psnr 500 -o out.svdz", "photo.png: psnr must be"),
        ("compress photo.png --k 2.5", "an integer"),
        ("compress photo.png --k 2 -o photo.png", "never overwritten"),
        ("compress photo.png --k 2 -o out.pdf", "end the name in .svdz"),
        ("compress photo.png --k 2 -o out.png --plot out.png", "same file"),
        (
            "compress cut.png --k 2 -o out.svdz",
            "cut.png: cannot be read as an image: it is cut short",
        ),
        ("compress cut.tif --k 2", "cut short"),
        ("compress pages.tif --k 2", "several frames"),
        ("compress signed.tif --k 2 -o out.png", "int16 grey, use .tif"),
        ("compress bomb.png --k 2", "175 million"),
        ("compress large.png --k 2", "175 million"),
        ("compress frames.gif --k 2", "several frames"),
        ("compress alpha.svdz --k 2", "not an image"),
        ("compress absent.png --k 2", "No such file"),
        ("decompress photo.png -o out.png", "photo.png: cannot be read"),
        ("decompress cut.svdz -o out.png", "image file: it is cut short"),
        ("decompress alpha.svdz -o out.jpg", "RGB and alpha, use .png"),
        ("decompress alpha.svdz -o out.xyz", "must end in"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(command, message, tmp_path, capsys):
    data = (tmp_path / "photo.png").read_bytes()
    ss.image.compress(PHOTO.convert("RGBA"), k=2).save("alpha.svdz")
    files = {"cut.png": data[:5000], "cut.svdz": (tmp_path / "alpha.svdz").read_bytes()[:-40]}
    files |= {"bomb.png": set_png_size(100_000, data), "large.png": set_png_size(13_300, data)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    tifffile.imwrite("signed.tif", signed := np.ones((20, 20), np.int16))
    tifffile.imwrite("pages.tif", np.stack([signed, signed]))
    (tmp_path / "cut.tif").write_bytes((tmp_path / "signed.tif").read_bytes()[:-99])
    PHOTO.save("frames.gif", save_all=True, append_images=[PHOTO.rotate(180)])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
