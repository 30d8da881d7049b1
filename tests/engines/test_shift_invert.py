"""Shift-invert on sparse matrices, and sparse generalised problems."""

import numpy as np
import pytest
from scipy import linalg, sparse

import steadysvd as ss
from steadysvd._engines.shift_invert import transforms
from steadysvd.operators.factorization import estimate_factorization_cost
from tests.engines.iterative import (
    as_implicit,
    assert_eigenpairs,
    assert_part_of,
    assert_triplets,
    build_laplacian,
    build_path_laplacian,
    build_second_difference,
    compute_second_difference_values,
    solve,
    solve_densely,
)


def build_banded_laplacian(n):
    rng = np.random.default_rng(0)
    weights = [10 ** rng.uniform(-3, 3, n - offset) for offset in (1, 2, 3)]
    return build_laplacian(sparse.diags_array(weights, offsets=[1, 2, 3]))


def build_mass_matrix(n):
    return sparse.diags_array([1 / 6, 4 / 6, 1 / 6], offsets=[-1, 0, 1], shape=(n, n)).tocsr()


def test_laplacian_with_weights_over_six_decades():
    a = build_banded_laplacian(8000)
    result, negated = solve("eigh", a, k=3, which="smallest"), ss.eigh(-a, k=3)
    assert result.info.engine == negated.info.engine == "shift_invert"
    expected = np.sort(sparse.linalg.eigsh(a, 3, sigma=-1e-7, rng=0)[0])
    assert np.abs(result.S - expected).max() < 1e-13
    assert np.abs(negated.eigenvalues[::-1] + expected).max() < 1e-13
    assert np.abs(result.U[:, 0] - 8000**-0.5).max() < 1e-9
    assert np.abs(negated.eigenvectors[:, ::-1] - result.U).max() < 1e-9
    assert_eigenpairs(a, result, 1e-11)


def test_spectral_norm_of_a_long_path():
    n = 12_000
    a = build_path_laplacian(n)
    expected = 4 * np.cos(np.arange(1, 4) * np.pi / (2 * n)) ** 2
    assert ss.schatten_norm(a, np.inf) == pytest.approx(expected[0], rel=1e-14)
    result = ss.svd(a, k=3)
    assert (result.engine, result.info.engine) == ("lanczos", "shift_invert")
    assert np.abs(result.S - expected).max() < 1e-14
    assert_triplets(a, result, 1e-14)


@pytest.mark.parametrize("shape", [(150, 90), (90, 150)])
@pytest.mark.parametrize("dtype", [float, complex])
def test_largest_triplets_equal_the_dense_result(shape, dtype):
    a = sparse.random_array(shape, density=0.05, dtype=dtype, rng=0)
    result = solve("svd", a, k=6, engine="shift_invert")
    assert result.info.engine == "shift_invert"
    assert_part_of(result, solve_densely("svd", a), "largest")


def test_k_past_the_rank_falls_back_to_lanczos():
    a = sparse.csr_array(np.outer(np.arange(30), np.ones(20)))
    result = solve("svd", a, k=3, engine="shift_invert")
    assert result.info.engine == "lanczos"
    assert_part_of(result, solve_densely("svd", a), "largest")


def test_a_failed_factorization_falls_back_to_lanczos(monkeypatch):
    monkeypatch.setattr(transforms, "factorize_hermitian", lambda matrix: None)
    result = solve("eigh", build_second_difference(300), k=2, which="smallest")
    assert result.info.engine != "shift_invert"
    assert pytest.approx(compute_second_difference_values(300)[:2], abs=1e-14) == result.S


def test_an_indefinite_matrix_without_a_tight_gershgorin_bound():
    line = build_second_difference(5000) - 2 * sparse.eye_array(5000)
    a = line @ line @ line - 2 * line
    points = compute_second_difference_values(5000) - 2
    result = solve("eigh", a, k=5, which="smallest")
    assert result.info.engine == "shift_invert"
    assert np.abs(result.S - np.sort(points**3 - 2 * points)[:5]).max() < 1e-13
    a = -(line @ line - 1 * sparse.eye_array(5000)) @ (line @ line - 3 * sparse.eye_array(5000))
    result = solve("eigh", a, k=4)
    assert np.abs(result.S - np.sort((1 - points**2) * (points**2 - 3))[-4:]).max() < 1e-13
    assert_eigenpairs(a, result, 1e-12)


def test_close_values_behind_an_isolated_one_get_an_interior_shift():
    n = 20_000
    a = build_second_difference(n).tolil()
    a[n // 3, n // 3] = -3
    result = solve("eigh", a.tocsr(), k=4, which="smallest")
    expected = linalg.eigvalsh_tridiagonal(
        a.diagonal(), a.diagonal(1), select="i", select_range=(0, 3)
    )
    assert result.info.engine == "shift_invert"
    assert np.abs(result.S - expected).max() < 1e-14
    assert_eigenpairs(a, result, 1e-13)


def test_every_connected_component_has_its_null_vector():
    sizes = [700, 300, 1500, 40, 900, 2000, 11]
    a = sparse.block_diag([build_banded_laplacian(size) for size in sizes], "csr")
    result = solve("eigh", a, k=3, which="smallest")
    # The pivoted basis starts with the smallest component, whose entries are the largest.
    labels = np.repeat(sizes, sizes)
    expected = np.transpose([(labels == size) / np.sqrt(size) for size in (11, 40, 300)])
    assert np.abs(result.U - expected).max() < 1e-8


def test_the_cost_model_rejects_an_expander_and_accepts_a_tree():
    n, rng = 20_000, np.random.default_rng(0)
    expander = build_laplacian(sparse.random_array((n, n), density=4 / n, rng=rng))
    children = np.arange(1, n)
    tree = build_laplacian(sparse.coo_array((np.ones(n - 1), (children // 2, children)), (n, n)))
    assert estimate_factorization_cost(tree) < 0.1
    assert estimate_factorization_cost(expander) > 10


@pytest.mark.parametrize("which", ["smallest", "largest"])
def test_generalized_finite_elements(which):
    n = 4000
    a, b = build_second_difference(n), build_mass_matrix(n)
    values = compute_second_difference_values(n)
    expected = (values / (1 - values / 6))[slice(4) if which == "smallest" else slice(-4, None)]
    result = solve("eigh", a, b, k=4, which=which)
    assert result.info.engine == "shift_invert"
    assert np.abs(result.S - expected).max() < 1e-13
    assert np.abs(result.U.T @ b @ result.U - np.eye(4)).max() < 1e-13
    assert np.abs(a @ result.U - b @ result.U * result.S).max() < 1e-13
    assert np.abs(solve("eigvalsh", a, b, k=4, which=which).S - expected).max() < 1e-13


@pytest.mark.parametrize("which", ["smallest", "largest"])
@pytest.mark.parametrize("engine", ["lanczos", "shift_invert"])
@pytest.mark.parametrize("mass", ["consistent", "lumped", "complex"])
def test_generalized_clusters_equal_the_dense_result(which, engine, mass):
    line, b = build_second_difference(11), build_mass_matrix(11)
    if mass == "lumped":
        b = sparse.diags_array(np.linspace(1, 3, 11))
    elif mass == "complex":
        b = b + 0.1j * (sparse.eye_array(11, k=1) - sparse.eye_array(11, k=-1))
    a, b = sparse.kron(line, b, "csr") + sparse.kron(b, line, "csr"), sparse.kron(b, b, "csc")
    expected = solve_densely("eigh", a, b)
    for form in (a, as_implicit(a))[: 2 if engine == "lanczos" else 1]:
        result = solve("eigh", form, b, k=5, which=which, engine=engine)
        assert result.info.engine == engine
        assert "cluster" in result.diagnostics.kind
        # The phase of a complex vector has the vector's error over the size of its score.
        assert_part_of(result, expected, which, accuracy=10 if mass == "complex" else 1)


@pytest.mark.parametrize("n", [30, 60, 5000])
@pytest.mark.parametrize("which", ["smallest", "largest"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_singular_or_indefinite_b_is_an_error(n, which, dtype):
    a, rng = build_second_difference(n).astype(dtype), np.random.default_rng(0)
    singular = [
        build_laplacian(sparse.diags_array(rng.random(n - 1) + 1, offsets=1)) for _ in range(6)
    ]
    for b in (*singular, sparse.diags_array(np.arange(n) % 7.0), -a, a - 0.1 * sparse.eye_array(n)):
        with pytest.raises(np.linalg.LinAlgError, match="b is not positive definite"):
            solve("eigh", a, b.astype(dtype), k=2, which=which)


def test_invalid_entries_of_b_are_named():
    a, b = build_second_difference(5000), build_mass_matrix(5000).tolil()
    b[3, 4] = 0.2
    with pytest.raises(ValueError, match=r"b is not Hermitian: entry \(3, 4\) is 0.2"):
        solve("eigh", a, b, k=2)
    b[3, 4] = np.nan
    with pytest.raises(ValueError, match=r"b is not finite: entry \(3, 4\)"):
        solve("eigh", a, b, k=2)
