"""Norms, low-rank approximation, general eigenproblems and image compression."""

import io
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.sparse.linalg import svds

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, format_duration, measure_best_time, time_call
from benchmarks.peers import create_gaussian

ORDERS = {"spectral norm": np.inf, "nuclear norm": 1, "Frobenius norm": 2, "3-norm": 3, "rank": 0}


def format_shape(shape, dtype=float):
    *batch_shape, m, n = shape
    dtype_suffix = "" if dtype is float else f", {np.dtype(dtype)}"
    return "".join(f"{c:,} of " for c in batch_shape) + f"{m:,} x {n:,}{dtype_suffix}"


def prepare_norm(p, shape, dtype=float):
    a = create_gaussian(*shape, dtype=dtype)
    peers = {
        0: lambda: np.linalg.matrix_rank(a),
        1: lambda: np.linalg.matrix_norm(a, ord="nuc"),
        2: lambda: np.linalg.norm(a) if a.ndim == 2 else np.linalg.matrix_norm(a),
        3: lambda: np.linalg.vector_norm(np.linalg.svdvals(a), ord=3, axis=-1),
        np.inf: lambda: np.linalg.matrix_norm(a, ord=2),
    }
    return partial(ss.schatten_norm, a, p), {"NumPy": peers[p]}


def prepare_propack_norm():
    a = create_gaussian(2000, 2000)
    propack = partial(
        svds, a, 1, solver="propack", maxiter=500, return_singular_vectors=False, rng=0
    )
    return partial(ss.schatten_norm, a, np.inf), {"PROPACK": propack}


def apply_spectral_function(a, spectral_function):
    U, S, Vh = np.linalg.svd(a, full_matrices=False)
    S = spectral_function(S)
    k = np.count_nonzero(S, axis=-1).max()
    return U[..., :k] @ (S[..., :k, None] * Vh[..., :k, :])


def prepare_approximation(operation, shape, dtype=float):
    """Prepare ``operation`` on a noisy matrix whose signal has a tenth of full rank."""
    *batch_shape, m, n = shape
    k = min(m, n) // 10 + 1
    a = create_gaussian(*batch_shape, m, k, seed=1) @ create_gaussian(*batch_shape, k, n, seed=2)
    a = (a + create_gaussian(*shape, dtype=dtype)).astype(dtype)
    noise_norm = m**0.5 + n**0.5
    our_call, spectral_function = {
        "low_rank": (partial(ss.low_rank, a, k=k), lambda s: s[..., :k]),
        "shrink": (
            partial(ss.shrink, a, noise_norm / 2),
            lambda s: np.maximum(s - noise_norm / 2, 0),
        ),
        "denoise": (
            partial(ss.denoise, a),
            lambda s: s * (s > 2.858 * np.median(s, -1)[..., None]),
        ),
    }[operation]
    return our_call, {"NumPy": partial(apply_spectral_function, a, spectral_function)}


def prepare_eig(shape, dtype=float, symmetric=False):
    a = create_gaussian(*shape, dtype=dtype)
    a = a + a.mT if symmetric else a
    return partial(ss.eig, a), {"NumPy": partial(np.linalg.eig, a)}


@cache
def load_photographs():
    from sklearn.datasets import load_sample_image

    return {name: load_sample_image(f"{name}.jpg") for name in ("china", "flower")}


def create_large_photograph():
    """Return a greyscale photograph, enlarged to 3000 x 4000, with sensor noise."""
    from PIL import Image

    large = Image.fromarray(load_photographs()["china"]).convert("L").resize((4000, 3000))
    return (np.asarray(large) + 3 * create_gaussian(3000, 4000)).clip(0, 255).astype(np.uint8)


def measure_large_photograph():
    """Time NumPy only once, because it takes many seconds."""
    pixels = create_large_photograph()
    our_seconds = measure_best_time(partial(ss.image.compress, pixels, k=50))
    numpy_seconds = time_call(
        partial(apply_spectral_function, pixels.astype(float), lambda s: s[:50])
    )
    return (
        f"{format_duration(our_seconds)} against {format_duration(numpy_seconds)} by NumPy: "
        f"{numpy_seconds / our_seconds:.1f} (target 5)"
    )


def prepare_small_photograph():
    pixels = load_photographs()["china"]
    planes = pixels.transpose(2, 0, 1).astype(float)
    peer = partial(apply_spectral_function, planes, lambda s: s[:, :50])
    return partial(ss.image.compress, pixels, k=50), {"NumPy": peer}


def compute_psnr(first, second):
    return 10 * np.log10(255**2 / np.mean(np.square(first.astype(float) - second)))


def measure_file_size(compressed):
    with tempfile.TemporaryDirectory() as directory:
        compressed.save(path := Path(directory, "image.svdz"))
        return path.stat().st_size


def compare_with_factors(name):
    pixels = load_photographs()[name]
    exact = apply_spectral_function(pixels.transpose(2, 0, 1).astype(float), lambda s: s[:, :50])
    compressed = ss.image.compress(pixels, k=50)
    loss = compute_psnr(pixels, exact.transpose(1, 2, 0).round().clip(0, 255)) - compressed.psnr
    size_ratio = measure_file_size(compressed) / (4 * compressed.ratio * pixels.size)
    return f"{size_ratio:.3f} of float32 factors, for {loss:.2f} dB"


def compare_with_jpeg(name, quality):
    from PIL import Image

    # The source is a JPEG. Cropping shifts its 8 x 8 block grid, which would favour JPEG.
    pixels, stream = load_photographs()[name][3:, 5:], io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=quality, optimize=True)
    jpeg_size, jpeg_psnr = stream.tell(), compute_psnr(pixels, np.asarray(Image.open(stream)))
    our_size = measure_file_size(ss.image.compress(pixels, psnr=jpeg_psnr))
    return (
        f"{jpeg_psnr:.1f} dB: {our_size:,} bytes against {jpeg_size:,}, "
        f"{our_size / jpeg_size:.1f} times"
    )


def iter_cases():
    yield LazyCase("spectral norm, 2,000 x 2,000", partial(prepare_norm, np.inf, (2000, 2000)), 8)
    yield LazyCase("spectral norm, 2,000 x 2,000, beside PROPACK", prepare_propack_norm)
    for shape in ((5, 5), (600, 500), (30_000, 3, 3), (100, 64, 64)):
        for name, p in ORDERS.items():
            yield LazyCase(f"{name}, {format_shape(shape)}", partial(prepare_norm, p, shape))
    for shape in ((8, 8), (600, 500), (20_000, 50), (30_000, 3, 3), (100, 64, 64)):
        for operation in ("low_rank", "shrink", "denoise"):
            yield LazyCase(
                f"{operation}, {format_shape(shape)}",
                partial(prepare_approximation, operation, shape),
            )
    for shape in ((3, 3), (30, 30), (400, 400), (20_000, 3, 3), (300, 30, 30)):
        yield LazyCase(f"eig, {format_shape(shape)}", partial(prepare_eig, shape))
    for shape in ((400, 400), (20_000, 3, 3)):
        yield LazyCase(
            f"eig, symmetric, {format_shape(shape)}", partial(prepare_eig, shape, symmetric=True)
        )
    yield LazyCase("compress, rank 50 of 427 x 640 in colour", prepare_small_photograph)
    yield Metric("compress, rank 50 of 12 megapixels", measure_large_photograph)
    for name in ("china", "flower"):
        yield Metric(f"file at rank 50, {name}", partial(compare_with_factors, name))
        for quality in (20, 50, 85):
            yield Metric(
                f"file beside JPEG {quality}, {name}", partial(compare_with_jpeg, name, quality)
            )
