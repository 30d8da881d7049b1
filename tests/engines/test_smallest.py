"""The smallest components are the matching part of the full canonical result."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from steadysvd._core.options import validate_options
from tests.agreement import adjoint
from tests.engines.iterative import (
    as_implicit,
    assert_eigenpairs,
    assert_part_of,
    assert_triplets,
    build_path_laplacian,
    build_second_difference,
    compute_second_difference_values,
    solve,
    solve_densely,
)
from tests.families import iter_families
from tests.hard_matrices import build_with_values, draw_gaussian, draw_orthonormal

ENGINES = ["lanczos", "shift_invert"]


def test_which_is_validated():
    with pytest.raises(ValueError, match="which must be 'largest' or 'smallest', not 'SM'"):
        validate_options((3, 3), k=1, which="SM")
    for options in ({}, {"energy": 0.5}, {"full_matrices": True}):
        with pytest.raises(ValueError, match="which='smallest' needs k"):
            validate_options((3, 3), which="smallest", **options)


@pytest.mark.parametrize("shape", [(7, 4), (3, 2, 4, 6), (0, 3, 3)])
def test_dense_and_batched_input(shape):
    a = draw_gaussian(np.random.default_rng(0), shape)
    a[..., 1, :] = a[..., :, 1] = 0
    result, full = solve("svd", a, k=2, which="smallest"), solve("svd", a)
    assert np.array_equal(result.U, full.U[..., -2:])
    assert np.array_equal(result.Vh, full.Vh[..., -2:, :])
    assert np.array_equal(result.diagnostics.kind, full.diagnostics.kind[..., -2:])
    expected = np.linalg.svdvals(a)[..., -2:]
    assert np.allclose(solve("svdvals", a, k=2, which="smallest").S, expected)
    gram = a.mT @ a - np.eye(shape[-1])
    result = solve("eigh", gram, k=2, which="smallest")
    assert np.allclose(result.S, np.linalg.eigvalsh(gram)[..., :2])
    assert np.array_equal(result.U, solve("eigh", gram).U[..., :2])


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_large_dense_matrix_gets_a_subset_unless_its_cluster_is_large(is_complex):
    basis = draw_orthonormal(np.random.default_rng(0), 300, 300, is_complex)
    for lowest, engine in (([-3, -3, 0, 0], "subset"), ([0] * 200, "lapack")):
        a = basis * np.r_[lowest, np.linspace(0.5, 9, 300 - len(lowest))] @ adjoint(basis)
        result = solve("eigh", a, k=3, which="smallest")
        assert result.info.engine == engine
        assert_part_of(result, solve_densely("eigh", a), "smallest")


@pytest.mark.parametrize("engine", ENGINES)
def test_families_equal_the_dense_result(engine):
    for name, a in list(iter_families(0))[::6]:
        is_hermitian = a.shape[0] == a.shape[1] and np.array_equal(a, adjoint(a))
        for operation in ("svd", "eigh")[: 1 + is_hermitian]:
            expected = solve_densely(operation, a)
            for k in {1, (min(a.shape) + 2) // 3}:
                result = solve(operation, sparse.csr_array(a), k=k, which="smallest", engine=engine)
                assert_part_of(result, expected, "smallest", (name, operation, k))


@given(st.data())
def test_any_multiplicities_and_any_k(data):
    levels = data.draw(st.lists(st.sampled_from([0, 1e-9, 1e-3, 0.1, 0.11]), max_size=12))
    values = np.sort([*levels, *np.linspace(0.2, 1, 50)])[::-1]
    rng, order, is_complex = np.random.default_rng(0), len(values), data.draw(st.booleans())
    operation = data.draw(st.sampled_from(["svd", "eigh"]))
    if operation == "svd":
        shape = data.draw(st.sampled_from([(order, order), (order + 9, order), (order, order + 2)]))
        a = build_with_values(rng, *shape, values, is_complex)
    else:
        basis = draw_orthonormal(rng, order, order, is_complex)
        a = basis * (values - data.draw(st.sampled_from([0, 0.5, 2]))) @ adjoint(basis)
    options = {"k": data.draw(st.integers(1, 15)), "which": "smallest"}
    options["engine"] = data.draw(st.sampled_from(ENGINES))
    result = solve(operation, sparse.csr_array(a), **options)
    assert_part_of(result, solve_densely(operation, a), "smallest")
    if operation == "eigh" or not np.any(values == 0):
        assert result.info.engine == options["engine"]
    only_values = solve(
        {"svd": "svdvals", "eigh": "eigvalsh"}[operation], sparse.csc_array(a), **options
    )
    assert np.abs(only_values.S - result.S).max() < 1e-13


@pytest.mark.parametrize("is_implicit", [False, True])
@pytest.mark.parametrize("shape", [(4000, 4000), (3000, 5000)])
def test_null_and_tiny_values_of_a_matrix_too_large_for_the_dense_engines(shape, is_implicit):
    order, rng = min(shape), np.random.default_rng(0)
    values = np.r_[np.linspace(2, 1, order - 5), 0.1, 1e-5, 1e-10, 0, 0]
    left, right = (
        sparse.kron(sparse.eye_array(n // 4), draw_orthonormal(rng, 4, 4), "csr")[
            rng.permutation(n)
        ]
        for n in shape
    )
    a = left @ sparse.diags_array(rng.permutation(values), shape=shape) @ right.T
    form = as_implicit(a) if is_implicit else a
    result = solve("svd", form, k=5, which="smallest")
    assert np.abs(result.S - values[-5:]).max() < 1e-15
    assert list(result.diagnostics.kind[-2:]) == ["null"] * 2
    assert not result.S[-2:].any()
    # The null vectors of the longer side are valid, but depend on vectors that were not computed.
    assert list(result.diagnostics.fragile) == [False] * 3 + [shape[0] != shape[1]] * 2
    assert_triplets(a, result, 1e-13, norm=2)
    assert not solve("svdvals", form, k=2, which="smallest").S.any()


def test_smallest_singular_values_of_an_ill_conditioned_matrix():
    n = 20_000
    a = build_second_difference(n)[np.random.default_rng(0).permutation(n)]
    result = solve("svd", a, k=4, which="smallest")
    assert result.info.engine == "shift_invert"
    assert np.abs(result.S - compute_second_difference_values(n)[3::-1]).max() < 1e-15
    assert_triplets(a, result, 1e-14, norm=4)


def test_close_singular_values_of_a_well_conditioned_matrix():
    n = 4000
    a = sparse.vstack(
        [sparse.eye_array(n), build_second_difference(n) + sparse.eye_array(n)], "csr"
    )
    result = solve("svd", a, k=3, which="smallest")
    expected = np.hypot(1, 1 + compute_second_difference_values(n)[2::-1])
    assert np.abs(result.S - expected).max() < 1e-14
    assert_triplets(a, result, 1e-13)


def test_an_operator_needs_no_adjoint_for_eigh():
    line = build_second_difference(60)
    grid, values = sparse.kronsum(line, line), compute_second_difference_values(60)
    operator = sparse.linalg.LinearOperator(grid.shape, grid.dot, dtype=float)
    result = solve("eigh", operator, k=4, which="smallest")
    assert np.abs(result.S - np.sort(np.add.outer(values, values), axis=None)[:4]).max() < 1e-13
    assert_part_of(result, solve("eigh", grid, k=20, which="smallest"), "smallest", accuracy=30)


@pytest.mark.parametrize("operation", ["svd", "eigh"])
@pytest.mark.parametrize("engine", ["auto", "lanczos"])
def test_any_multiplicity_gets_an_answer(operation, engine, monkeypatch):
    monkeypatch.setattr("steadysvd._engines.lanczos.iteration._MAX_SURPLUS", 20)
    a = sparse.kron(sparse.eye_array(1000), build_path_laplacian(3), "csr")
    result = solve(operation, a, k=3, which="smallest", engine=engine)
    assert np.abs(result.S).max() < 1e-14
    assert result.diagnostics.fragile.all()
    if operation == "svd":
        assert_triplets(a, result, norm=3)
    else:
        assert_eigenpairs(a, result, 1e-12)


@pytest.mark.parametrize("operation", ["svd", "eigh"])
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("scale", [0, 1e-200, 1e200])
def test_extreme_scales(operation, engine, scale):
    result = solve(
        operation, build_second_difference(40) * scale, k=2, which="smallest", engine=engine
    )
    expected = compute_second_difference_values(40)[:2] * scale
    assert np.sort(result.S) == pytest.approx(expected, rel=1e-11, abs=0)


@pytest.mark.parametrize("operation", ["svd", "eigh"])
@pytest.mark.parametrize("engine", ENGINES)
def test_single_precision(operation, engine):
    a = build_path_laplacian(200).astype(np.float32)
    result = solve(operation, a, k=3, which="smallest", engine=engine)
    assert result.U.dtype == result.S.dtype == np.float32
    assert_part_of(result, solve_densely(operation, a), "smallest", accuracy=1e6)
