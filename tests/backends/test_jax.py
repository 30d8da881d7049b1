"""JAX arrays get the results of NumPy arrays, and the derivatives that finite differences give."""

import numpy as np
import pytest

import steadysvd as ss
from tests.families import iter_families

jax = pytest.importorskip("jax")
jnp = jax.numpy

from steadysvd._backends import jax as jax_backend  # noqa: E402


@pytest.fixture(autouse=True, scope="module")
def _compile_quickly():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def x64():
    previous = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)  # the context manager does not reach callbacks
    yield
    jax.config.update("jax_enable_x64", previous)


def create_gaussian(*shape, seed=0, is_complex=False):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return real + 1j * imaginary if is_complex else real


REFERENCE = tuple(np.linalg.svd(create_gaussian(4, 3, seed=1), full_matrices=False))


def call_decompositions(a):
    U, S, Vh = ss.svd(a)
    gram = a.conj().mT @ a
    return (
        *(U, S, Vh),
        *ss.svd(a.mT, k=2),
        ss.svd(a, k=1, which="smallest").Vh,
        ss.svdvals(a, k=2),
        *ss.eigh(gram, np.eye(3, dtype="f") + 0.5, k=2, which="smallest"),
    )


def call_alignments(a):
    U, S, Vh = ss.svd(a)
    return *ss.canonicalize(-U, S, -Vh, a=a), *ss.svd(a, k=2, reference=REFERENCE)


def call_products(a):
    return (
        ss.svd(a, k=2).reconstruct(),
        ss.low_rank(a, energy=0.8),
        ss.denoise(a, noise=0.3),
        ss.shrink(a, abs(a[0, 0])),
        *ss.project(a, 2),
        ss.spectral_normalize(a),
        *[ss.schatten_norm(a, p) for p in (0, 0.5, 1, 2, 3)],
    )


def call_all(a):
    return *call_decompositions(a), *call_alignments(a), *call_products(a)


def create_loss(function):
    return lambda a: sum((abs(x + 0.3) ** 3).sum() for x in function(a))


def differentiate_numerically(function, a, direction, step=1e-6):
    return (function(a + step * direction) - function(a - step * direction)) / (2 * step)


def assert_close(actual, expected, tolerance):
    for x, y in zip(actual, expected, strict=True):
        assert isinstance(x, jax.Array)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def test_32_bit_mode_agrees_eagerly_and_under_jit_and_vmap():
    batch = create_gaussian(2, 4, 3).astype("f")
    expected = [np.stack(x) for x in zip(*map(call_all, batch), strict=True)]
    actual = jax.jit(jax.vmap(call_all, in_axes=2))(jnp.asarray(np.moveaxis(batch, 0, 2)))
    assert_close(actual, expected, 1e-4)
    assert {x.dtype.name for x in actual} == {"float32", "int32"}
    assert_close(call_all(jnp.asarray(batch[0])), [x[0] for x in expected], 1e-4)


def test_eager_results_have_the_bits_and_diagnostics_of_numpy():
    for name, a in iter_families(0):
        if name.endswith("/5"):
            a = a.astype("F" if np.iscomplexobj(a) else "f")
            actual, expected = ss.svd(jnp.asarray(a)), ss.svd(a)
            assert all(map(np.array_equal, actual, expected)), name
            assert (actual.diagnostics.kind == expected.diagnostics.kind).all(), name
            assert actual.info == expected.info


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize(
    ("function", "is_complex"),
    [(call_decompositions, True), (call_alignments, False), (call_products, True)],
)
def test_gradients_equal_finite_differences(function, is_complex):
    a, direction = create_gaussian(2, 4, 3, is_complex=is_complex)
    loss = create_loss(function)
    slope = (jax.jit(jax.grad(loss))(a) * direction).real.sum()
    assert slope == pytest.approx(differentiate_numerically(loss, a, direction), rel=1e-6)


@pytest.mark.usefixtures("x64")
def test_forward_mode_and_second_derivatives():
    a, direction = create_gaussian(2, 3, 2)
    loss = create_loss(lambda a: (ss.svd(a).U, ss.shrink(a, 0.1)))
    slope = jax.jit(lambda a: jax.jvp(loss, (a,), (direction,))[1])(a)
    assert slope == pytest.approx(differentiate_numerically(loss, a, direction), rel=1e-6)
    expected = differentiate_numerically(jax.jit(jax.grad(loss)), a, direction)
    np.testing.assert_allclose(
        np.tensordot(jax.jit(jax.hessian(loss))(a), direction), expected, 1e-5
    )


def test_gradients_at_ties_are_right_or_rejected():
    def compute_polar_entry(a):
        U, _, Vh = ss.svd(a)
        return (U @ Vh)[0, 1]

    def compute_product_entry(a):
        U, S, Vh = ss.svd(a)
        return ((U * S) @ Vh)[0, 1]

    def differentiate(a):
        losses = compute_polar_entry, lambda a: ss.svd(a).reconstruct()[0, 1], compute_product_entry
        gradients = [jax.vmap(jax.grad(loss))(a) for loss in losses]
        return *gradients, jax.jvp(compute_product_entry, (a[0],), (a[0][::-1],))[1]

    batch = jnp.asarray(np.array([np.eye(2), np.diag([2.0, 1.0])], "f"))
    polar, product, by_factors, tangent = map(np.asarray, jax.jit(differentiate)(batch))
    assert np.allclose(polar[0], [[0, 0.5], [-0.5, 0]])
    assert np.allclose([*product, by_factors[1]], [[0, 1], [0, 0]], atol=1e-6)
    assert np.isnan(by_factors[0]).all()
    assert np.isnan(tangent)
    with pytest.raises(RuntimeError, match="reconstruct"):
        jax.grad(compute_product_entry)(batch[0])


def test_results_are_pytrees():
    a = jnp.asarray(create_gaussian(4, 3), "float32")
    result = jax.jit(lambda a: ss.align(ss.svd(a), REFERENCE))(a)
    np.testing.assert_allclose(result.overlap, ss.align(ss.svd(a), REFERENCE).overlap, 1e-5)
    np.testing.assert_allclose(jax.jit(ss.svd)(a).reconstruct(), a, atol=1e-5)
    assert len(jax.tree.leaves([ss.svd(a), ss.eigh(a.T @ a), ss.project(a, 1)])) == 7


def test_a_shape_that_depends_on_the_data_is_rejected_under_jit():
    a = jnp.asarray(np.diag([3, 1]), "float32")
    assert ss.svd(a, energy=0.5).S.tolist() == [3]
    assert jax.grad(lambda a: ss.svd(a, energy=0.5).S.sum())(a).tolist() == [[1, 0], [0, 0]]
    with pytest.raises(ValueError, match="energy makes the result's shape depend on the data"):
        jax.jit(lambda a: ss.svd(a, energy=0.5))(a)


def test_a_nonfinite_matrix_raises_eagerly_and_gives_nan_under_jit():
    batch = jnp.asarray(np.array([2 * np.eye(2), np.diag([np.inf, 1])], "f"))
    with pytest.raises(ValueError, match="matrix 1 of a is not finite"):
        ss.svd(batch)
    values, norms = jax.jit(lambda a: (ss.svd(a).S, ss.schatten_norm(a[1], 1)))(batch)
    np.testing.assert_array_equal(values, [[2, 2], [np.nan, np.nan]])
    assert np.isnan(norms)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int32"])
def test_other_dtypes_give_single_precision(dtype):
    S = ss.svdvals(jnp.asarray(np.array([[1, 1], [0, 1]], jnp.dtype(dtype))))
    assert S.dtype == np.float32
    assert np.allclose(S, [(5**0.5 + 1) / 2, (5**0.5 - 1) / 2])


def test_the_accelerator_route_agrees_and_needs_no_callback(monkeypatch):
    monkeypatch.setattr(jax_backend, "HOST_PLATFORMS", ())
    a = create_gaussian(4, 3).astype("f")

    def call(a):
        return ss.svd(a).U, ss.schatten_norm(a, 2)

    lowered = jax.jit(call).lower(a)
    assert "callback" not in lowered.as_text()
    assert_close(lowered.compile()(a), call(a), 1e-5)
    assert ss.explain_plan(jnp.asarray(a)).steps[0].engine == "vendor"
