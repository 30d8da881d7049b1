"""At repeated and zero values a derivative is right, or it raises, or it is NaN."""

import numpy as np
import pytest

import steadysvd as ss
from tests.backends.tensors import (
    DTYPES,
    check_gradient,
    compute_gradient,
    compute_polar,
    compute_projector,
    create_diagonal,
    create_gaussian,
    create_with_values,
    multiply_factors,
    torch,
)
from tests.families import iter_families


def test_the_sum_of_a_reconstructed_matrix_with_repeated_values():
    a = create_diagonal(2, 2, 1)
    for loss in (lambda a: ss.low_rank(a, k=3).sum(), lambda a: ss.svd(a).reconstruct().sum()):
        assert np.allclose(compute_gradient(loss, a), 1)


def test_the_polar_factor_of_the_identity_moves_by_the_skew_part():
    assert np.allclose(
        compute_gradient(lambda a: compute_polar(a)[0, 1], torch.eye(2)), [[0, 0.5], [-0.5, 0]]
    )


@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 3e-6), (torch.float64, 1e-12)])
def test_a_narrow_gap_does_not_magnify_rounding(dtype, gap):
    q = torch.linalg.qr(create_gaussian(200, 3, 3)).Q
    right = torch.linalg.qr(create_gaussian(200, 3, 3, seed=1)).Q
    a = (q * (1 + gap * torch.arange(3.0).double())) @ right
    weights, rotation = create_gaussian(200, 3, 3, seed=2), q @ right
    expected = (weights - rotation @ weights.mT @ rotation) / 2
    actual = compute_gradient(lambda a: (compute_polar(a) * weights).sum(), a.to(dtype))
    assert (actual - expected).abs().max() < 20 * gap


def add_nuclear_norm_to_polar(a):
    U, S, Vh = ss.svd(a)
    return U @ Vh + S.sum()


AT_REPEATED_VALUES = {
    "polar": (compute_polar, [3, 2, 2, 2]),
    "projector": (lambda a: compute_projector(ss.svd(a, k=2).U), [3, 3, 1, 1]),
    "ignored zeros": (lambda a: tuple(ss.svd(a, k=1)), [3, 0, 0, 0]),
    "eigh projector": (lambda a: compute_projector(ss.eigh(a.mH @ a, k=2)[1]), [3, 3, 1, 1]),
    "low_rank": (lambda a: ss.low_rank(a, k=2), [3, 3, 1, 1]),
    "low_rank of low rank": (lambda a: ss.low_rank(a, k=2), [3, 3, 0, 0]),
    "low_rank in full": (lambda a: ss.low_rank(a, k=4), [3, 3, 0, 0]),
    "shrink": (lambda a: ss.shrink(a, 0.5), [2, 2, 0, 0]),
    "shrink by nothing": (lambda a: ss.shrink(a, 0), [0, 0, 0, 0]),
    "nuclear norm": (lambda a: ss.schatten_norm(a, 1), [2, 2, 2, 1]),
    "cubic norm": (lambda a: ss.schatten_norm(a, 3), [2, 2, 0, 0]),
    "polar and nuclear norm": (add_nuclear_norm_to_polar, [3, 2, 2, 2]),
    "project": (lambda a: torch.matmul(*ss.project(a, 3)), [2, 2, 2, 1]),
    "reconstruct": (lambda a: ss.svd(a, k=3).reconstruct(), [2, 2, 2, 0]),
    "null projector": (
        lambda a: compute_projector(ss.svd(a[:, :4], k=2, which="smallest").Vh.mH),
        [3, 2, 0, 0],
    ),
    "normalize": (ss.spectral_normalize, [3, 2, 2, 0]),
}


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((4, 4), torch.float64), ((6, 4), torch.complex128), ((4, 5), torch.float64)],
    ids=str,
)
@pytest.mark.parametrize("name", AT_REPEATED_VALUES)
def test_gradcheck_at_repeated_and_zero_values(name, shape, dtype):
    function, values = AT_REPEATED_VALUES[name]
    assert check_gradient(function, create_with_values(values, *shape, dtype))


@DTYPES
def test_a_cluster_that_stays_one_follows_its_reference(dtype):
    reference = ss.svd(create_gaussian(4, 3, dtype=dtype, seed=1))

    def compute_aligned(a):
        return ss.svd(torch.linalg.qr(a).Q, reference=reference).U

    assert check_gradient(compute_aligned, create_gaussian(4, 3, dtype=dtype))


def test_a_generalised_cluster():
    b = compute_projector(create_gaussian(3, 3)) + torch.eye(3)
    lower = torch.linalg.cholesky(b)
    a = (lower * torch.tensor([1, 2, 2])) @ lower.T
    assert check_gradient(lambda a, b: compute_projector(ss.eigh(a + a.T, b + b.T, k=2)[1]), a, b)


def test_where_no_derivative_exists_the_norms_give_the_stated_subgradient():
    def compute_norm_gradient(p, *diagonal):
        return compute_gradient(lambda a: ss.schatten_norm(a, p), create_diagonal(*diagonal))

    assert np.allclose(compute_norm_gradient(1, -2, 0), np.diag([-1, 0]))
    assert np.allclose(compute_norm_gradient(0.5, 4, 0), np.diag([1, 0]))
    assert np.allclose(compute_norm_gradient(np.inf, 3, 3), np.diag([1, 0]))
    assert not any(compute_norm_gradient(p, 0, 0).any() for p in (0.5, 1, 2, 3, np.inf))


def test_gradients_that_always_exist_are_finite_on_every_family():
    def compute_loss(a):
        outputs = [ss.svd(a).reconstruct(), ss.shrink(a, 1), ss.spectral_normalize(a)]
        outputs += [ss.schatten_norm(a, 0.5), ss.svd(a).S]
        return sum((x * create_gaussian(*x.shape, dtype=x.dtype)).real.sum() for x in outputs)

    for name, a in iter_families(0):
        if name.endswith("/4"):
            a = torch.tensor(a.copy())
            for x in (a, a.to(torch.complex64 if a.is_complex() else torch.float32)):
                assert compute_gradient(compute_loss, x).isfinite().all(), name


def apply_to_eigenvalues(a, function):
    w, X = ss.eigh(a + a.mH)
    return (X * function(w)) @ X.mH


def multiply_by_logarithms(a):
    U, S, Vh = ss.svd(a)
    return (U * S.log()) @ Vh


IDENTITY, WEIGHTS = create_diagonal(1, 1, 1), create_gaussian(3, 3, seed=3)
ORTHOGONAL = create_with_values([1, 1, 1], 3, 3)
UNDETERMINED = {
    "product": (multiply_factors, ORTHOGONAL, WEIGHTS, "reconstruct"),
    "sum of product": (multiply_factors, create_diagonal(2, 2, 1), 1, "reconstruct"),
    "product of rank 1": (multiply_factors, create_with_values([1], 3, 3), WEIGHTS, "low_rank"),
    "square root": (
        lambda a: apply_to_eigenvalues(a, torch.sqrt)[0, 1],
        IDENTITY,
        1,
        "apply_matrix_f",
    ),
    "logarithm": (multiply_by_logarithms, IDENTITY, WEIGHTS, "reconstruct"),
    "sum of logarithm": (lambda a: apply_to_eigenvalues(a / 2, torch.log), IDENTITY, 1, "apply_"),
    "basis": (lambda a: ss.svd(a).U, ORTHOGONAL, WEIGHTS, "basis"),
    "split cluster": (lambda a: ss.low_rank(a, k=1), ORTHOGONAL, WEIGHTS, "splits a repeated"),
    "polar of rank 1": (compute_polar, create_with_values([1], 3, 3), WEIGHTS, "null vectors"),
    "extra vectors": (
        lambda a: ss.svd(a[:, :1], full_matrices=True).U,
        WEIGHTS,
        WEIGHTS,
        "full_mat",
    ),
    "canonical basis": (
        lambda a: ss.canonicalize(a, [1, 1, 1], a.T).U,
        ORTHOGONAL,
        WEIGHTS,
        "basis",
    ),
}


@pytest.mark.parametrize("name", UNDETERMINED)
def test_an_undetermined_gradient_raises_or_is_nan_under_vmap(name):
    function, a, weights, message = UNDETERMINED[name]

    def compute_loss(a):
        return (function(a) * weights).sum()

    with pytest.raises(RuntimeError, match=message):
        compute_gradient(compute_loss, a)
    assert torch.vmap(torch.func.grad(compute_loss))(a[None]).isnan().any()


def test_only_the_matrix_with_the_tie_gets_nan():
    batch = torch.stack([ORTHOGONAL, create_gaussian(3, 3)])
    gradients = torch.vmap(torch.func.grad(lambda a: (multiply_factors(a) * WEIGHTS).sum()))(batch)
    assert gradients[0].isnan().all()
    assert np.allclose(gradients[1], WEIGHTS)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_separate_uses_of_vectors_and_values_keep_their_gradient_in_a_batch(dtype):
    weights = create_gaussian(500, 3, 3).to(dtype)

    def compute_loss(a):
        U, S, Vh = ss.svd(a)
        return (U @ Vh * weights).sum() + S.prod(-1).sum()

    identities = IDENTITY.to(dtype).expand(500, 3, 3)
    expected = (weights - weights.mT) / 2 + identities
    assert np.allclose(compute_gradient(compute_loss, identities), expected, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        lambda a: (multiply_factors(a) - ORTHOGONAL).square().sum(),
        lambda a: (compute_polar(a) * WEIGHTS).sum(),
        lambda a: ss.svdvals(a).pow(3).sum(),
        lambda a: ss.schatten_norm(a, 3),
        lambda a: ss.shrink(a, 0.5).pow(3).sum(),
        lambda a: ss.eigh(a.T @ a).eigenvalues.pow(3).sum(),
    ],
)
def test_a_hessian_vector_product_at_a_tie_raises(loss):
    def compute_slope(a):
        return (torch.autograd.grad(loss(a), a, create_graph=True)[0] * WEIGHTS).sum()

    with pytest.raises(RuntimeError, match=r"repeat"):
        compute_gradient(compute_slope, ORTHOGONAL)
    with pytest.raises(RuntimeError, match=r"repeat"):
        torch.func.jvp(torch.func.grad(loss), (ORTHOGONAL,), (WEIGHTS,))


def test_the_hessian_of_the_nuclear_norm_at_the_identity_takes_the_skew_part():
    gradient = torch.func.grad(lambda a: ss.schatten_norm(a, 1))
    _, product = torch.func.jvp(gradient, (IDENTITY,), (WEIGHTS,))
    assert np.allclose(product, (WEIGHTS - WEIGHTS.T) / 2)


def test_forward_mode_at_a_tie_is_right_or_nan():
    def push_forward(function, direction=WEIGHTS):
        return torch.func.jvp(function, (IDENTITY,), (direction,))[1]

    assert np.allclose(push_forward(compute_polar), (WEIGHTS - WEIGHTS.T) / 2)
    assert np.allclose(push_forward(lambda a: ss.svd(a).reconstruct()), WEIGHTS)
    assert np.allclose(push_forward(lambda a: ss.svdvals(a).sum()), WEIGHTS.trace())
    assert np.allclose(push_forward(multiply_factors, 2 * IDENTITY), 2 * IDENTITY)
    assert push_forward(multiply_factors).isnan().all()
    assert push_forward(lambda a: apply_to_eigenvalues(a, torch.sqrt)).isnan().all()
