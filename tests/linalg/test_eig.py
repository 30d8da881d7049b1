import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, signal, sparse

import steadysvd as ss
from steadysvd._linalg import general_eig
from tests.families import iter_families

SQUARE = {name: a for name, a in iter_families(0) if a.shape[0] == a.shape[1]}


def apply_similarity(core, seed=0, condition=10):
    """Return ``core`` in a basis of the given condition number."""
    rng, n = np.random.default_rng(seed), len(core)
    left, right = np.linalg.qr(rng.standard_normal((2, n, n)))[0]
    basis = left * np.geomspace(1, condition, n) @ right
    return basis @ core @ np.linalg.inv(basis)


def create_rotation_block(real, imaginary):
    return np.array([[real, -imaginary], [imaginary, real]], float)


def perturb_last_bit(a, seed=0):
    return a * (1 + np.random.default_rng(seed).integers(-1, 2, a.shape) * 2.0**-52)


def assert_eigenpairs(a, result, tolerance=1e-11):
    values, vectors = result
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-2), 1, atol=tolerance)
    residual = a @ vectors - vectors * values[..., None, :]
    assert np.abs(residual).max() <= tolerance * np.linalg.norm(a)


def assert_equal_results(first, second, tolerance=1e-6):
    scale = np.abs(first.eigenvalues).max()
    np.testing.assert_allclose(*(r.eigenvalues for r in (first, second)), atol=tolerance * scale)
    np.testing.assert_allclose(first.eigenvectors, second.eigenvectors, atol=tolerance)


def test_worked_values():
    values, vectors = ss.eig([[1, 5], [0, 2]])
    assert values.dtype == vectors.dtype == float
    np.testing.assert_allclose(values, [1, 2])
    np.testing.assert_allclose(vectors, [[1, 5 / 26**0.5], [0, 1 / 26**0.5]])
    values, vectors = ss.eig(create_rotation_block(0, 1))
    np.testing.assert_allclose(values, [-1j, 1j])
    np.testing.assert_allclose(vectors, np.array([[1 - 1j, 1 + 1j], [1 + 1j, 1 - 1j]]) / 2)


@pytest.mark.parametrize("seed", range(10))
def test_order_when_real_parts_and_moduli_tie(seed):
    a = apply_similarity(
        linalg.block_diag(
            create_rotation_block(3, 4),
            5,
            create_rotation_block(3, 1),
            -5,
            3,
            create_rotation_block(-3, 4),
        ),
        seed,
        100,
    )
    values, vectors = ss.eig(a)
    expected = [-5, -3 - 4j, -3 + 4j, 3, 3 - 1j, 3 + 1j, 3 - 4j, 3 + 4j, 5]
    np.testing.assert_allclose(values, expected, atol=1e-10)
    np.testing.assert_array_equal(vectors[:, [1, 4, 6]], vectors[:, [2, 5, 7]].conj())
    assert not vectors[:, [0, 3, 8]].imag.any()


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "core",
    [
        np.diag([2.0, 2, 2, -1]),
        np.diag([0.0] * 39 + [1]),
        np.diag([1.0] * 40 + [3] * 40),
        np.kron(np.eye(3), create_rotation_block(1, 2)),
        np.diag([1j, 1j, 2, 2, 2 + 1e-9j]),
    ],
)
def test_repeated_eigenvalues_get_one_basis(core, seed):
    a = apply_similarity(core, seed)
    result = ss.eig(a)
    assert_eigenpairs(a, result)
    assert not result.defective
    assert_equal_results(result, other := ss.eig(perturb_last_bit(a)), 1e-4)
    assert result.eigenvectors.dtype == other.eigenvectors.dtype


def test_an_eigenspace_is_recovered_from_dependent_solver_vectors():
    for seed in range(40):
        a = np.outer(*np.random.default_rng(seed).integers(1, 4, (2, 5))).astype(float)
        result = ss.eig(a)
        assert_eigenpairs(a, result)
        null = result.eigenvectors[:, :4]
        np.testing.assert_allclose(null.T @ null, np.eye(4), atol=1e-13)
        assert not result.defective


def test_every_family_agrees_across_solvers_and_under_rounding(monkeypatch):
    expected = {name: ss.eig(a) for name, a in SQUARE.items()}
    diagonalizable = [name for name, result in expected.items() if not result.defective]
    assert {name.split("/")[0] for name in SQUARE.keys() - diagonalizable} <= {"small_integers"}

    for name in diagonalizable:
        assert_eigenpairs(SQUARE[name], expected[name])
        assert_equal_results(expected[name], ss.eig(perturb_last_bit(SQUARE[name])), 1e-2)
    monkeypatch.setattr(general_eig, "_is_hermitian_batch", lambda _: False)
    for name in diagonalizable:
        # LAPACK's complex solver shares no step with the real one, nor either with eigh.
        assert_equal_results(expected[name], ss.eig(SQUARE[name].astype(complex)), 1e-2)
        assert_equal_results(expected[name], ss.eig(SQUARE[name]), 1e-2)


@pytest.mark.parametrize("size", [2, 3, 6])
@pytest.mark.parametrize("value", [0, 1, 2j])
@pytest.mark.parametrize("coupling", [1, 1e-6])
def test_jordan_blocks_are_flagged_in_any_basis(size, value, coupling):
    core = linalg.block_diag(value * np.eye(size) + coupling * np.eye(size, k=1), 5)
    for a in (core, core.T, *(apply_similarity(core, seed) for seed in range(5))):
        result = ss.eig(a)
        assert result.defective
        assert_eigenpairs(a, result)


def test_close_or_ill_conditioned_eigenvalues_are_not_defective():
    for a in (
        [[1, 1], [0, 1 + 1e-5]],
        [[1, 1e5], [0, 2]],
        apply_similarity(np.diag([1, 1 + 1e-11, 2])),
    ):
        assert not ss.eig(a).defective


@pytest.mark.parametrize("order", [2, 4, 8, 12])
@pytest.mark.parametrize("frequency", [1e-6, 1, 1e3, 1e9])
def test_a_filter_is_defective_only_with_repeated_poles(order, frequency):
    _, denominator = signal.butter(order, 2 * np.pi * frequency, analog=True)
    a, cascade = linalg.companion(denominator), linalg.companion(np.convolve(*[denominator] * 2))
    assert not ss.eig(a).defective
    assert not ss.eig(a.T).defective
    assert ss.eig(cascade).defective


def test_eigenvalues_hundreds_of_decades_under_the_entries():
    _, denominator = signal.butter(20, 1e10, analog=True)
    result = ss.eig(linalg.companion(denominator))
    np.testing.assert_allclose(abs(result.eigenvalues), 1e10, rtol=1e-5)
    assert not result.defective


@given(st.integers(0, 10**6), st.integers(0, 12))
def test_units_do_not_affect_defectiveness(seed, decades):
    units = 10.0 ** np.random.default_rng(seed).uniform(-decades, decades, 4)
    distinct, jordan = np.diag([1.0, 2, 3, 4]), np.diag([1.0, 1, 3, 4]) + np.eye(4, k=1)
    batch = [apply_similarity(core, seed) * units / units[:, None] for core in (distinct, jordan)]
    np.testing.assert_array_equal(ss.eig(batch).defective, [False, True])


def test_defective_ignores_later_changes_to_the_input():
    a = np.eye(2, k=1)
    result = ss.eig(a)
    a[:] = np.diag([1, 2])
    assert result.defective


@pytest.mark.parametrize("rate", [1e6, 1e10, 1e13, 1e16])
@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
@pytest.mark.parametrize(
    ("slow_block", "expected", "is_defective"),
    [
        ([[-1, 1], [-2, -1]], [-1 - 2**0.5 * 1j, -1 + 2**0.5 * 1j], False),
        ([[-2, 1], [1, -2]], [-3, -1], False),
        ([[-2, 100], [0, -1]], [-2, -1], False),
        ([[-1j, 1], [0, 1j]], [-1j, 1j], False),
        ([[-1, 0], [0, -1]], [-1, -1], False),
        ([[-1, 1], [0, -1]], [-1, -1], True),
    ],
)
def test_a_stiff_system_keeps_its_slow_modes(rate, permutation, slow_block, expected, is_defective):
    coupled = linalg.block_diag(-rate, slow_block)
    coupled[0, 1] = 1
    coupled = coupled[np.ix_(permutation, permutation)]
    for a in (coupled, coupled.T):
        values, vectors = result = ss.eig(a)
        np.testing.assert_allclose(values, [-rate, *expected], rtol=1e-12)
        slow_rows = np.flatnonzero(permutation)
        assert np.abs(a @ vectors - vectors * values)[slow_rows, 1:].max() < 1e-12
        assert result.defective == is_defective


def test_a_badly_scaled_matrix_keeps_its_order():
    a = linalg.companion(np.poly(np.arange(1, 16)))
    np.testing.assert_allclose(ss.eig(a).eigenvalues, np.arange(1, 16), rtol=1e-4)


@pytest.mark.parametrize("copies", [1, 700])
def test_a_batch_matches_its_single_matrices(copies):
    kinds = [np.eye(3), np.eye(3, k=1), np.zeros((3, 3)), np.roll(np.eye(3), 1, 0)]
    kinds += [apply_similarity(np.diag([1.0, 1, 2])), np.outer([1, 2, 3], [2, 1, 1])]
    result = ss.eig(np.tile(kinds, (copies, 1, 1, 1)))
    np.testing.assert_array_equal(result.defective, [[0, 1, 0, 0, 0, 0]] * copies)
    for index, a in enumerate(kinds):
        for batched, single in zip(result, ss.eig(a), strict=True):
            np.testing.assert_allclose(batched[-1, index], single, atol=1e-12)


@given(st.integers(0, 10**6), st.integers(2, 9), st.sampled_from("fdFD"))
def test_trace_determinant_and_type(seed, n, dtype):
    a = np.random.default_rng(seed).standard_normal((n, n, 2)) @ [1, 1j]
    a = (a if dtype in "FD" else a.real).astype(dtype)
    result, tolerance = ss.eig(a), 1e-5 if dtype in "fF" else 1e-12
    assert result.eigenvalues.real.dtype == result.eigenvectors.real.dtype == a.real.dtype
    assert_eigenpairs(a, result, tolerance)
    assert result.eigenvalues.sum() == pytest.approx(np.trace(a), abs=tolerance)
    assert result.eigenvalues.prod() == pytest.approx(np.linalg.det(a), rel=100 * tolerance)


@pytest.mark.parametrize("scale", [1e-305, 1e-60, 1e60, 1e305])
def test_scaling_changes_no_vector(scale):
    a = apply_similarity(linalg.block_diag(create_rotation_block(1, 2), 1, 1))
    values, vectors = ss.eig(a * scale)
    np.testing.assert_allclose(values / scale, [1, 1, 1 - 2j, 1 + 2j])
    np.testing.assert_allclose(vectors, ss.eig(a).eigenvectors, atol=1e-12)


def test_hermitian_input_gets_the_result_of_eigh():
    a = linalg.toeplitz([2, 1j, 0.5])
    for actual, expected in zip(ss.eig(sparse.csr_array(a)), ss.eigh(a), strict=True):
        assert actual.dtype == complex
        np.testing.assert_array_equal(actual, expected)


def test_results_can_be_pickled():
    assert pickle.loads(pickle.dumps(ss.eig(np.eye(2, k=1)))).defective


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (1, 1)])
def test_empty_and_single(shape):
    result = ss.eig(np.full(shape, 1j))
    assert result.eigenvalues.shape == shape[:-1]
    np.testing.assert_array_equal(result.eigenvectors, np.ones(shape))
    np.testing.assert_array_equal(result.defective, np.zeros(shape[:-2], bool))


@pytest.mark.parametrize(
    ("a", "message"),
    [
        (np.ones((2, 3)), "must be square"),
        ([np.eye(2), [[1, np.inf], [0, 1]]], r"matrix 1 of a is not finite: entry \(0, 1\)"),
        (sparse.eye_array(10**6), "GB of memory"),
        (np.triu(np.full((3, 3), 1e308), -1), "too large"),
    ],
)
def test_bad_input(a, message):
    with pytest.raises(ValueError, match=message):
        ss.eig(a)
