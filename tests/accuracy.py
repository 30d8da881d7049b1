"""LAPACK-style accuracy checks for every engine, on both sides of each size threshold.

The tests run the quick cases. ``scripts/accuracy`` runs all of them, up to order 2000.
"""

import sys
from typing import NamedTuple

import numpy as np

import steadysvd as ss
from steadysvd._core.options import Options
from steadysvd._core.problem import create_problem
from steadysvd._pipeline.executor import execute
from tests.hard_matrices import get_eigh_builders, get_svd_builders

EPS = np.finfo(float).eps
#: The limit on each entry of ``U^H U - I``, and on each triplet's residual relative to ``S[0]``.
MAX_ERROR = 1e-12
#: LAPACK's own tests accept errors of this many times ``order * EPS``.
MAX_RATIO = 30


class Case(NamedTuple):
    operation: str
    shape: tuple
    variants: tuple

    def __str__(self):
        return f"{self.operation}-{self.shape[0]}x{self.shape[1]}"


class Errors(NamedTuple):
    orthogonality: float
    residual: float


def list_engines(*names, **options):
    return tuple({"engine": name, **options} for name in names)


AUTO, FULL = ({},), ({"full_matrices": True},)
SMALL = list_engines("jacobi", "qr", "gram", "tall") + FULL
MEDIUM = AUTO + list_engines("qr", "gram", "tall") + FULL
TRUNCATED = ({"k": 5}, *list_engines("lanczos", k=12), *list_engines("tall", k=12))
BATCH = ({"batch_size": 12},)

QUICK_CASES = [
    *(Case("svd", shape, SMALL + BATCH) for shape in [(3, 3), (8, 8), (9, 8), (20, 20), (21, 21)]),
    *(Case("svd", shape, SMALL) for shape in [(38, 6), (39, 6), (40, 40)]),
    *(Case("svd", shape, MEDIUM) for shape in [(56, 56), (57, 57), (96, 96), (97, 97)]),
    Case("svd", (140, 135), MEDIUM + TRUNCATED),
    Case("svd", (260, 256), AUTO + TRUNCATED),
    Case("svd", (1400, 50), AUTO + list_engines("tall") + TRUNCATED),
    Case("svd", (4100, 16), (*list_engines("tall", "gram"), {"k": 10})),
    *(Case("eigh", (n, n), list_engines("jacobi", "qr") + BATCH) for n in (3, 8, 12, 13, 40)),
    *(Case("eigh", (n, n), AUTO + list_engines("lanczos", k=5)) for n in (96, 97, 140, 300)),
]
SLOW_CASES = [
    *(Case("svd", (n, n), AUTO + FULL) for n in (128, 129, 159, 160, 255, 400, 401, 512)),
    *(Case("svd", shape, AUTO + FULL + TRUNCATED) for shape in [(800, 800), (1500, 400)]),
    Case("svd", (2000, 10), SMALL),
    *(Case("svd", shape, AUTO + TRUNCATED) for shape in [(4095, 16), (4096, 16), (20000, 100)]),
    *(Case("svd", shape, AUTO) for shape in [(65535, 64), (65536, 64), (2000, 2000)]),
    *(Case("eigh", (n, n), (*AUTO, {"k": 5})) for n in (129, 512, 1000, 1500, 2000)),
]


def measure_orthogonality(columns):
    return np.abs(columns.conj().T @ columns - np.eye(columns.shape[1])).max()


def check_errors(errors, order, allowance=0.0):
    """``allowance`` is the residual that the convention's groups may add."""
    limit = min(MAX_ERROR, MAX_RATIO * max(order, 16) * EPS)
    assert errors.orthogonality <= limit, errors
    assert errors.residual <= min(limit + allowance, MAX_ERROR), errors


def check_agreement(first, second, diagnostics, noise):
    """Compare sides with one vector to a column. A vector is accurate to about noise / margin."""
    is_stable = ~(diagnostics[0].fragile | diagnostics[1].fragile)
    kinds = diagnostics[0].kind, diagnostics[1].kind
    assert (kinds[0] == kinds[1])[is_stable].all(), kinds
    for x, y in zip(first, second, strict=True):
        differences = np.linalg.norm(x - y, axis=0)
        assert (differences <= noise)[is_stable].all(), (differences / noise)[is_stable].max()


def estimate_vector_noise(values):
    """Return the error that each vector may have: round-off over its gap, and at most 0.02."""
    relative = values / (np.abs(values).max() or 1)
    distances = np.abs(relative[:, None] - np.append(relative, 0))
    gaps = np.where(distances > 0, distances, 1).min(axis=1)
    is_grouped = gaps <= MAX_ERROR
    return np.where(is_grouped | (relative == 0), 0.02, np.minimum(0.02, 2000 * EPS / gaps))


def solve_variant(operation, a, batch_size=None, **options):
    """Return ``U, S, Vh`` and the diagnostics of ``a``, alone or as one matrix of a batch."""
    batch = a if batch_size is None else np.broadcast_to(a, (batch_size, *a.shape))
    U, S, Vh, _, diagnostics, _ = execute(
        create_problem(operation, batch, Options(**options)), batch
    )
    if batch_size is None:
        return U, S, Vh, diagnostics
    return U[-1], S[-1], None if Vh is None else Vh[-1], diagnostics[-1]


def check_svd(a, variants):
    expected = ss.svd(a, engine="lapack")
    norm, noise = expected.S[0] or 1, estimate_vector_noise(expected.S)
    allowance = MAX_ERROR * (expected.diagnostics.kind == "cluster").any()
    for options in ({"engine": "lapack"}, *variants):
        U, S, Vh, diagnostics = solve_variant("svd", a, **options)
        count = len(S)
        thin_U, thin_V = U[:, :count], Vh[:count].conj().T
        residuals = a @ thin_V - thin_U * S, a.conj().T @ thin_U - thin_V * S
        errors = Errors(
            max(measure_orthogonality(U), measure_orthogonality(Vh.conj().T)),
            max(np.linalg.norm(x, axis=0).max() for x in residuals) / norm,
        )
        try:
            is_iterated = "k" in options
            check_errors(errors, max(a.shape), allowance + is_iterated * 3e-13)
            pair = diagnostics, expected.diagnostics[:count]
            is_stable = ~(pair[0].fragile | pair[1].fragile)
            sides = expected.U[:, :count], expected.Vh[:count].conj().T
            check_agreement((thin_U, thin_V), sides, pair, noise[:count])
            values = ss.svdvals(a, **{x: options[x] for x in ("k", "engine") if x in options})
            for result in (S, values):
                assert np.abs(result - expected.S[:count]).max() <= MAX_ERROR * expected.S[0]
                assert ((result > 0) == (expected.S[:count] > 0))[is_stable].all()
                np.testing.assert_allclose(result[is_stable], expected.S[:count][is_stable], 0.01)
        except AssertionError as error:
            raise AssertionError(f"{a.shape} {options}: {error}") from error
        yield errors


def check_eigh(a, variants):
    expected_X, expected_w, _, expected_diagnostics = solve_variant("eigh", a, engine="lapack")
    norm, noise = np.abs(expected_w).max() or 1, estimate_vector_noise(expected_w)[::-1]
    for options in ({"engine": "lapack"}, *variants):
        X, w, _, diagnostics = solve_variant("eigh", a, **options)
        errors = Errors(
            measure_orthogonality(X), np.linalg.norm(a @ X - X * w, axis=0).max() / norm
        )
        try:
            check_errors(errors, len(a), MAX_ERROR)
            sides = [X[:, ::-1]], [expected_X[:, ::-1][:, : len(w)]]
            check_agreement(*sides, (diagnostics, expected_diagnostics[: len(w)]), noise[: len(w)])
        except AssertionError as error:
            raise AssertionError(f"{options}: {error}") from error
        yield errors


def iter_checks(case, seed=0):
    """Yield each family's name, and an iterator that checks it and yields its errors."""
    if case.operation == "eigh":
        for name, build in get_eigh_builders(case.shape[0], seed).items():
            yield name, check_eigh(build(), case.variants)
        return
    for index, (name, build) in enumerate(get_svd_builders(*case.shape, seed).items()):
        yield name, check_svd(build().T if (index + seed) % 2 else build(), case.variants)


def main(patterns):
    failure_count = 0
    for case in QUICK_CASES + SLOW_CASES:
        if patterns and not any(pattern in str(case) for pattern in patterns):
            continue
        errors = [Errors(0, 0)]
        for name, checks in iter_checks(case, seed=1):
            try:
                errors.extend(checks)
            except (AssertionError, ValueError) as error:
                failure_count += 1
                print(f"FAILED {case} {name}: {' '.join(str(error).split())[:300]}")
        orthogonality, residual = np.max(errors, axis=0)
        print(f"{case!s:18} orthogonality {orthogonality:.1e}  residual {residual:.1e}", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
