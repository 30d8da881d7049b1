"""Gradients where values are distinct, against finite differences and closed forms."""

import io
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steadysvd as ss

torch = pytest.importorskip("torch")

from steadysvd._backends.torch import state  # noqa: E402
from tests.backends.tensors import (  # noqa: E402
    DTYPES,
    check_gradient,
    compute_gradient,
    compute_projector,
    create_gaussian,
)


def get_hermitian_part(a):
    return a[..., :3, :3] + a[..., :3, :3].mH


def create_definite(a):
    return a[..., :3, :] @ a[..., :3, :].mH + torch.eye(3)


def compute_nearby_factors(a):
    return torch.linalg.svd(
        a.detach() + 0.3 * create_gaussian(*a.shape, dtype=a.dtype, seed=5), False
    )


def create_reference(a):
    return compute_nearby_factors(create_gaussian(*a.shape, dtype=a.dtype))


FUNCTIONS = {
    "svd": lambda a: tuple(ss.svd(a)),
    "svd k": lambda a: tuple(ss.svd(a, k=1)),
    "svd smallest": lambda a: tuple(ss.svd(a, k=2, which="smallest")),
    "reconstruct smallest": lambda a: ss.svd(a, k=1, which="smallest").reconstruct(),
    "svdvals smallest": lambda a: ss.svdvals(a, k=1, which="smallest"),
    "eigh smallest": lambda a: tuple(ss.eigh(get_hermitian_part(a), k=1, which="smallest")),
    "canonicalize a": lambda a: tuple(ss.canonicalize(*torch.linalg.svd(a, False), a=a)),
    "svd energy": lambda a: tuple(ss.svd(a, energy=0.8)),
    "svd reference": lambda a: tuple(ss.svd(a, k=2, reference=create_reference(a))),
    "reconstruct": lambda a: ss.svd(a, k=2).reconstruct(),
    "svdvals": ss.svdvals,
    "svdvals k": lambda a: ss.svdvals(a, k=2),
    "eigh": lambda a: tuple(ss.eigh(get_hermitian_part(a))),
    "eigh k": lambda a: tuple(ss.eigh(get_hermitian_part(a), k=1)),
    "eigh values": lambda a: ss.eigh(get_hermitian_part(a)).eigenvalues,
    "eigh b": lambda a: tuple(ss.eigh(get_hermitian_part(a), create_definite(a), k=2)),
    "canonicalize": lambda a: tuple(ss.canonicalize(*torch.linalg.svd(a, full_matrices=False))),
    "align": lambda a: tuple(ss.align(ss.svd(a), create_reference(a), match=True)),
    "align noise": lambda a: tuple(ss.align(ss.svd(a), create_reference(a), noise=0.15)),
    "low_rank": lambda a: ss.low_rank(a, k=2),
    "low_rank error": lambda a: ss.low_rank(a, error=0.4),
    "denoise": lambda a: ss.denoise(a, noise=0.4),
    "shrink": lambda a: ss.shrink(a, 1.1),
    "shrink threshold": lambda a: ss.shrink(a, a.abs().mean()),
    "project": lambda a: tuple(ss.project(a, 2)),
    "spectral_normalize": ss.spectral_normalize,
    **{f"norm {p}": lambda a, p=p: ss.schatten_norm(a, p) for p in (0.5, 1, 2, 3, np.inf)},
}


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((3, 3), torch.float64), ((5, 3), torch.complex128), ((2, 3, 4), torch.complex128)],
    ids=str,
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradcheck(name, shape, dtype):
    assert check_gradient(FUNCTIONS[name], create_gaussian(*shape, dtype=dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_forward_mode_and_second_derivatives(name):
    a = create_gaussian(4, 3, dtype=torch.complex128).requires_grad_()
    assert check_gradient(FUNCTIONS[name], a, check_forward_ad=True, check_backward_ad=False)
    assert torch.autograd.gradgradcheck(FUNCTIONS[name], a, fast_mode=True, atol=1e-7)


@pytest.mark.parametrize("name", ["svd k", "eigh b", "canonicalize a", "low_rank error", "norm 2"])
def test_gradcheck_on_the_device_path(name, monkeypatch):
    monkeypatch.setattr(state, "HOST_DEVICES", ())
    assert check_gradient(FUNCTIONS[name], create_gaussian(4, 3, dtype=torch.complex128))


@DTYPES
def test_each_argument_of_canonicalize_and_align(dtype):
    a = create_gaussian(5, 3, dtype=dtype)
    U, S, Vh = torch.linalg.svd(a, full_matrices=False)
    shuffled = U[:, [1, 2, 0]], S[[1, 2, 0]], Vh[[1, 2, 0]]
    assert check_gradient(lambda *factors: tuple(ss.canonicalize(*factors)), *shuffled)
    assert check_gradient(
        lambda *x: tuple(ss.align(x[:3], x[3:])), *shuffled, *compute_nearby_factors(a)
    )


@DTYPES
def test_components_that_the_reference_lacks_follow_the_phase_rule(dtype):
    reference = ss.svd(create_gaussian(4, 3, dtype=dtype, seed=1), k=1)
    assert check_gradient(
        lambda a: tuple(ss.svd(a, reference=reference)), create_gaussian(4, 3, dtype=dtype)
    )


@DTYPES
def test_extra_columns_move_with_the_range(dtype):
    def compute_complement(U):
        return U[:, 2:] @ U[:, 2:].mH

    a = create_gaussian(5, 2, dtype=dtype)
    reference = torch.linalg.svd(create_gaussian(5, 2, dtype=dtype, seed=1))
    assert check_gradient(lambda a: compute_complement(ss.svd(a, full_matrices=True).U), a)
    assert check_gradient(
        lambda a: compute_complement(ss.svd(a, full_matrices=True, reference=reference).U), a
    )
    assert check_gradient(
        lambda a: compute_complement(ss.canonicalize(*ss.svd(a, full_matrices=True)).U), a
    )


def test_ties_have_the_phase_gradient_of_the_line_that_broke_them():
    a = create_gaussian(3, 3, dtype=torch.complex128)
    assert "tie" in ss.svd(get_hermitian_part(a)).diagnostics.kind
    assert check_gradient(lambda a: tuple(ss.svd(get_hermitian_part(a))), a)

    def create_centrosymmetric(a):
        """Half of its vectors are of the form (x, -x), whose score is zero."""
        same, other = get_hermitian_part(a), create_definite(a)
        return torch.cat([torch.cat([same, other], 1), torch.cat([other, same], 1)])

    assert check_gradient(lambda a: tuple(ss.eigh(create_centrosymmetric(a))), a)
    assert check_gradient(lambda a: tuple(ss.svd(create_centrosymmetric(a))), a)


@settings(max_examples=12)
@given(
    st.integers(1, 7), st.integers(1, 7), st.booleans(), st.integers(-100, 100), st.integers(0, 99)
)
def test_the_factors_multiply_back_to_the_identity_map(m, n, is_complex, exponent, seed):
    dtype = torch.complex128 if is_complex else torch.float64
    a, weights = create_gaussian(2, m, n, dtype=dtype, seed=seed)

    def loss(a):
        U, S, Vh = ss.svd(a)
        return ((U * S) @ Vh * weights.conj()).real.sum()

    assert np.allclose(compute_gradient(loss, a * 10.0**exponent), weights)


def test_large_truncated_gradients_equal_torchs():
    a, weights = create_gaussian(2, 150, 90)

    def loss(U, S):
        return (weights[:, :3] * U[:, :3].square()).sum() + S[:3].prod()

    expected = compute_gradient(lambda a: loss(*torch.linalg.svd(a, full_matrices=False)[:2]), a)
    assert np.allclose(compute_gradient(lambda a: loss(*ss.svd(a, k=3)[:2]), a), expected)
    expected = compute_gradient(lambda a: torch.linalg.matrix_norm(a, 2), a)
    assert np.allclose(compute_gradient(lambda a: ss.schatten_norm(a, np.inf), a), expected)


def test_half_precision_gets_its_gradient():
    actual = compute_gradient(
        lambda a: ss.svdvals(a).sum(), torch.tensor([[0, -2], [1, 0]]).bfloat16()
    )
    assert actual.dtype == torch.bfloat16
    assert actual.tolist() == [[0, -1], [1, 0]]


def test_in_place_changes_never_make_reconstruct_silently_wrong():
    def change_input(a):
        copy = a.clone()
        result = ss.svd(copy)
        copy *= 2
        return result.reconstruct().sum()

    def change_values(a, k):
        result = ss.svd(a, k=k)
        result.S[1:] = 0
        return result.reconstruct().sum()

    assert np.allclose(compute_gradient(change_input, create_gaussian(3, 3)), 1)
    for k in (None, 2):
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            compute_gradient(partial(change_values, k=k), create_gaussian(3, 3))


def test_an_approximation_may_be_changed_in_place():
    a = create_gaussian(3, 3)
    assert np.allclose(compute_gradient(lambda a: ss.low_rank(a, k=3).relu_().sum(), a), a > 0)


@pytest.mark.parametrize("name", ["svd", "svd k", "eigh b", "align", "shrink", "norm 3"])
@DTYPES
def test_a_vectorized_jacobian_equals_the_plain_one(name, dtype):
    def compute_last_output(x):
        outputs = FUNCTIONS[name](x.to(dtype) * (1 + 2j if dtype.is_complex else 1))
        return (outputs[-1] if isinstance(outputs, tuple) else outputs).real

    jacobian = partial(
        torch.autograd.functional.jacobian, compute_last_output, create_gaussian(3, 3)
    )
    torch.testing.assert_close(jacobian(vectorize=True), jacobian())


def test_a_badly_scaled_matrix_gets_the_gradient_of_its_small_values():
    a, weights = create_gaussian(2, 6, 3)
    scales = torch.tensor([1e14, 1.0, 0.3], dtype=torch.float64)

    def compute_log_volume(a):
        return ss.svdvals(a * scales).log().sum()

    def compute_range_loss(a):
        return (compute_projector(ss.svd(a * scales).U)[:, :3] * weights).sum()

    # Neither loss depends on the scales, except by a constant.
    assert np.allclose(
        compute_gradient(compute_log_volume, a)[:, 1:], torch.linalg.pinv(a).T[:, 1:]
    )
    expected = compute_gradient(lambda a: ((a @ torch.linalg.pinv(a))[:, :3] * weights).sum(), a)
    assert np.allclose(compute_gradient(compute_range_loss, a)[:, 1:], expected[:, 1:])
    assert check_gradient(lambda x: ss.svd(torch.cat([a[:, :1], x], 1) * scales).U, a[:, 1:])


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("shape", [(37, 3, 3), (2, 9, 5, 2), (16, 2, 4)], ids=str)
def test_the_fused_backward_pass_equals_the_formula(shape, dtype):
    def compute_loss(a):
        (U, S, Vh), (w, X) = ss.svd(a), ss.eigh(a[..., :2, :2] + a[..., :2, :2].mH)
        total = U.sin().sum() + S.sum() + Vh[..., 0].sum() + (w[..., None] * X).sum()
        return (total + ss.shrink(a, a.abs().mean()).cos().sum()).real

    a = create_gaussian(*shape, dtype=dtype)
    tolerance = 1e4 * torch.finfo(dtype).eps
    for batch in (a, torch.where(torch.arange(shape[-1]) > 0, a, 1e-3 * a)):
        expected = torch.func.grad(compute_loss)(batch)
        actual = compute_gradient(compute_loss, batch)
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def test_truncated_factors_do_not_keep_the_others_in_memory():
    a = create_gaussian(60, 50).requires_grad_()
    for factor in (*ss.svd(a, k=2), *ss.eigh(a.T @ a, k=2), ss.svd(a, energy=0.1).U):
        assert factor.untyped_storage().nbytes() == factor.numel() * 8
    torch.save(ss.svd(a, k=2), file := io.BytesIO())
    assert file.tell() < a.numel() * 8 / 2
