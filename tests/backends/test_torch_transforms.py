"""The operators under vmap, torch.func, torch.compile and export."""

import numpy as np
import pytest

import steadysvd as ss

torch = pytest.importorskip("torch")

from tests.backends.tensors import compute_gradient  # noqa: E402

BATCH = torch.randn(3, 5, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
REFERENCE = tuple(torch.linalg.svd(BATCH[0] + 1, full_matrices=False))


def call_all(a):
    U, S, Vh = ss.svd(a)
    gram = a.mH @ a
    return (
        *(U, S, Vh),
        *ss.svd(a, k=2),
        ss.svd(a, k=2).reconstruct(),
        ss.svd(a, reference=REFERENCE).U,
        ss.svdvals(a, k=3),
        ss.svd(a, k=1, which="smallest").Vh,
        *ss.project(a, 2),
        *ss.eigh(gram, k=2),
        ss.eigh(gram, torch.eye(4) + 0.5).eigenvectors,
        *ss.canonicalize(-U, S, -Vh),
        ss.align((U, S, Vh), REFERENCE).Vh,
        ss.low_rank(a, k=2),
        ss.low_rank(a, energy=0.8),
        ss.denoise(a, noise=0.3),
        ss.shrink(a, 1.0),
        ss.spectral_normalize(a),
        *[ss.schatten_norm(a, p) for p in (0, 0.5, 2, 3)],
    )


def compute_loss(a):
    return sum((x + 0.3).abs().pow(3).sum() for x in call_all(a))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)


def test_vmap_equals_a_loop():
    expected = [torch.stack(parts) for parts in zip(*map(call_all, BATCH), strict=True)]
    assert_close(torch.vmap(call_all, in_dims=2)(BATCH.movedim(0, 2)), expected)
    assert_close(torch.vmap(torch.vmap(ss.svd))(BATCH[None]).U[0], expected[0])


def test_gradients_inside_and_outside_vmap():
    expected = torch.stack([compute_gradient(compute_loss, a) for a in BATCH])
    assert_close(torch.vmap(torch.func.grad(compute_loss))(BATCH), expected)
    assert_close(
        compute_gradient(lambda batch: torch.vmap(compute_loss)(batch).sum(), BATCH), expected
    )


def test_the_two_modes_give_one_hessian():
    def compute_smooth_loss(a):
        return ss.svd(a, k=1).U.pow(3).sum() + ss.shrink(a, 1.0).pow(3).sum()

    a = BATCH[0, :3, :2]
    expected = torch.autograd.functional.hessian(compute_smooth_loss, a)
    forward, reverse = torch.func.jacfwd, torch.func.jacrev
    for outer, inner in ((forward, reverse), (reverse, forward), (reverse, reverse)):
        assert_close(outer(inner(compute_smooth_loss))(a), expected)
    with pytest.raises(NotImplementedError, match="forward mode cannot be nested"):
        forward(forward(compute_smooth_loss))(a)


def test_compile_takes_the_whole_graph_and_its_gradient():
    a = BATCH[0] + 1j * BATCH[1]
    compiled = torch.compile(compute_loss, backend="eager", fullgraph=True, dynamic=False)
    assert_close(compute_gradient(compiled, a), compute_gradient(compute_loss, a))


def test_compile_with_changing_shapes_and_vmap():
    def compute_leading_vectors(a):
        return ss.svd(a, k=2).Vh, torch.vmap(ss.svd)(a).U

    compiled = torch.compile(
        compute_leading_vectors, backend="aot_eager", fullgraph=True, dynamic=True
    )
    for a in (BATCH, BATCH[:2].mT):
        assert_close(compiled(a), compute_leading_vectors(a))


def test_compiled_transforms_keep_their_derivatives():
    def compute_smooth_loss(a):
        return ss.svd(a, k=1).U.pow(3).sum()

    def compute_both_modes(a):
        return torch.func.grad(compute_smooth_loss)(a), torch.func.jvp(
            compute_smooth_loss, (a,), (torch.ones_like(a),)
        )[1]

    expected = compute_gradient(compute_smooth_loss, BATCH[0])
    compiled = torch.compile(compute_both_modes, backend="aot_eager", fullgraph=True)
    assert_close(compiled(BATCH[0]), (expected, expected.sum()))


def test_an_exported_program_keeps_the_operator_and_its_gradient():
    class Leading(torch.nn.Module):
        def forward(self, a):
            gram = a.mT @ a
            return ss.svd(a, k=2).U.sum() + ss.svdvals(a).prod() + ss.eigh(gram, k=2)[1].sum()

    program = torch.export.export(Leading(), (BATCH[0],)).module()
    assert_close(compute_gradient(program, BATCH[1]), compute_gradient(Leading(), BATCH[1]))


def test_the_operator_passes_torchs_own_checks():
    ss.svd(BATCH)
    options = 2, False, None, 3e-13, "auto", None, "raise", None
    results = torch.library.opcheck(
        torch.ops.steadysvd.svd, (BATCH.clone().requires_grad_(), *options)
    )
    assert set(results.values()) == {"SUCCESS"}


def test_errors_name_the_matrix_of_the_batch():
    batch = BATCH.clone()
    batch[2, 1, 0] = np.nan
    with pytest.raises(ValueError, match=r"matrix 2 of a is not finite: entry \(1, 0\)"):
        torch.vmap(ss.svd)(batch)


def test_a_compiled_function_can_return_a_result():
    a = BATCH[0].clone().requires_grad_()
    result = torch.compile(lambda a: ss.svd(a, k=2), backend="eager", fullgraph=True)(a)
    assert_close(tuple(result), tuple(ss.svd(a, k=2)))


def test_a_shape_that_depends_on_the_data_is_rejected_under_vmap():
    with pytest.raises(ValueError, match="energy makes the result's shape depend on the data"):
        torch.vmap(lambda a: ss.svd(a, energy=0.5))(BATCH)
