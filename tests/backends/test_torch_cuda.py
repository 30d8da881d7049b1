"""A GPU gives what the CPU gives, which the other tensor tests hold to known answers."""

import copy
from contextlib import contextmanager

import numpy as np
import pytest

import steadysvd as ss
from tests.device_agreement import create_matrix

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

DTYPES = pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)


def create_gaussian(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def compute_gradient(loss, a):
    a = a.detach().requires_grad_()
    return torch.autograd.grad(loss(a), a)[0]


def compute_all_outputs(a):
    U, S, Vh = ss.svd(a)
    gram, identity = a.mH @ a, torch.eye(a.shape[-1], device=a.device)
    reference = ss.svd(a.detach() + 0.1)
    return (
        *(U, S, Vh),
        *ss.svd(a, k=2),
        *ss.svd(a, reference=reference),
        ss.svdvals(a, k=3),
        *ss.eigh(gram, k=2),
        *ss.eigh(gram, identity + 0.5, k=2),
        *ss.canonicalize(-U, S, -Vh),
        *ss.align((U, S, Vh), reference, match=True),
        *ss.project(a, 2),
        ss.low_rank(a, k=2),
        ss.low_rank(a, energy=0.8),
        ss.denoise(a, noise=0.3),
        ss.shrink(a, 1.0),
        ss.spectral_normalize(a),
        *[ss.schatten_norm(a, p) for p in (0, 0.5, 2, 3, torch.inf)],
    )


def compute_total_loss(a):
    return sum((x + 0.3).abs().square().mean() for x in compute_all_outputs(a))


def compute_factor_loss(a):
    """Return a loss that depends on every output of the three functions that have kernels."""
    outputs = *ss.svd(a), ss.svdvals(a), *ss.eigh(a.mH @ a)
    return sum((x + 0.3).abs().pow(3).sum() for x in outputs)


def assert_close(actual, expected, tolerance=1e-8):
    assert actual.is_cuda
    torch.testing.assert_close(actual.cpu(), expected, rtol=tolerance, atol=tolerance)


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def restore_matmul_precision():
    yield
    torch.set_float32_matmul_precision("highest")


@DTYPES
@pytest.mark.parametrize("shape", [(5, 4), (300, 3, 4), (3, 40, 36), (260, 200)], ids=str)
def test_results_and_gradients_agree_with_cpu(shape, dtype):
    a = create_gaussian(*shape, dtype=dtype)
    for actual, expected in zip(compute_all_outputs(a.cuda()), compute_all_outputs(a), strict=True):
        assert_close(actual, expected)
    expected = compute_gradient(compute_total_loss, a)
    assert_close(compute_gradient(compute_total_loss, a.cuda()), expected, 1e-6)


@pytest.mark.parametrize(
    ("shape", "engine"), [((9, 4, 4), "jacobi"), ((2, 64, 64), "gram"), ((900, 40), "gram")]
)
def test_plan_and_info_name_the_engine(shape, engine):
    a = create_gaussian(*shape).cuda()
    assert ss.explain_plan(a).steps[0].engine == engine
    assert ss.svd(a).info.solved_counts == {engine: a.shape[:-2].numel()}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("order", [4, 30, 33, 300])
@pytest.mark.parametrize("decades", [0, 6, 20])
def test_clusters_and_null_spaces_are_accurate(order, decades, dtype):
    a = torch.from_numpy(create_matrix(np.logspace(0, -decades, order), order + 3, dtype))
    result = ss.svd(a.cuda())
    assert_close(result.reconstruct(), a, 1e-12)
    assert_close(result.U.mH @ result.U, torch.eye(order, dtype=a.dtype), 1e-13)
    assert_close(result.Vh[: order // 4], ss.svd(a).Vh[: order // 4])
    assert result.diagnostics.kind[0] == ("data" if decades else "cluster")


def test_gradient_at_repeated_values_is_that_of_the_polar_factor():
    def compute_polar_entry(a):
        U, _, Vh = ss.svd(a)
        return (U @ Vh)[0, 1]

    gradient = compute_gradient(compute_polar_entry, torch.eye(2, device="cuda"))
    assert_close(gradient, torch.tensor([[0, 0.5], [-0.5, 0]]), 1e-6)


@DTYPES
@pytest.mark.parametrize("shape", [(50, 4, 4), (2, 1100, 4)], ids=str)
def test_forward_and_backward_do_not_synchronize(shape, dtype):
    a = create_gaussian(*shape, dtype=dtype).cuda()
    expected = compute_gradient(compute_factor_loss, a)
    with forbid_synchronization():
        actual = compute_gradient(compute_factor_loss, a)
    assert torch.equal(actual, expected)


@pytest.mark.parametrize("shape", [(50, 4, 4), (50, 4, 3), (2, 1100, 4)], ids=str)
def test_cuda_graph_replays_on_new_input(shape):
    def compute_outputs(x):
        factors = ss.svd(x, full_matrices=shape[1] <= 32)
        return *factors, compute_gradient(compute_factor_loss, x)

    a, stream = create_gaussian(*shape).cuda(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        compute_outputs(a)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        outputs = compute_outputs(a)

    new_input = create_gaussian(*shape, seed=1)
    new_input[0, :, 0] = 0
    a.copy_(new_input)
    graph.replay()
    *factors, gradient = compute_outputs(new_input)
    for actual, expected in zip(outputs[:3], factors, strict=True):
        assert_close(actual, expected)
    assert_close(outputs[3][1:], gradient[1:], 1e-6)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile_and_vmap_give_the_cpu_gradient(mode):
    def compute_loss(a):
        return ss.svd(a, k=1).U.pow(3).sum() + ss.shrink(a, 1.0).pow(3).sum()

    batch = create_gaussian(3, 4, 4)
    expected = compute_gradient(compute_loss, batch)
    assert_close(torch.vmap(torch.func.grad(compute_loss))(batch.cuda()), expected)
    compiled = torch.compile(compute_loss, fullgraph=True, mode=mode)
    for _ in range(3):  # The third call replays a CUDA graph.
        assert_close(compute_gradient(compiled, batch.cuda()), expected)


@pytest.mark.usefixtures("restore_matmul_precision")
@pytest.mark.parametrize("shape", [(20, 4, 4), (2, 1100, 4), (300, 200)], ids=str)
def test_tf32_and_autocast_change_no_bit(shape):
    def compute_outputs():
        gradient = compute_gradient(lambda x: sum(y.pow(3).sum() for y in ss.svd(x)), a)
        return *ss.svd(a), ss.low_rank(a, k=2), gradient

    a = create_gaussian(*shape, dtype=torch.float32).cuda()
    expected = compute_outputs()
    torch.set_float32_matmul_precision("high")
    with torch.autocast("cuda"):
        actual = compute_outputs()
    assert [torch.equal(x, y) for x, y in zip(actual, expected, strict=True)] == [True] * 5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(20, 4, 4), (50, 40)], ids=str)
def test_half_precision_gives_the_factors_of_its_float32_copy(shape, dtype):
    a = create_gaussian(*shape).to(dtype)
    for actual, expected in zip(ss.svd(a.cuda()), ss.svd(a.float()), strict=True):
        assert_close(actual, expected, 1e-6)


@pytest.mark.parametrize("shape", [(20, 4, 4), (60, 40)], ids=str)
def test_jax_on_the_gpu_agrees_with_cpu(shape, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU backend")

    def compute_loss(x):
        return sum((y**3).sum() for y in ss.svd(x))

    a = create_gaussian(*shape, dtype=torch.float32)
    array = jax.numpy.asarray(a.numpy())
    for actual, expected in zip(jax.jit(ss.svd)(array), ss.svd(a), strict=True):
        assert (actual.device.platform, actual.dtype) == ("gpu", np.float32)
        np.testing.assert_allclose(actual, expected, atol=1e-6, rtol=1e-6)
    expected = compute_gradient(compute_loss, a)
    actual = jax.jit(jax.grad(compute_loss))(array)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * expected.abs().max().item())


@pytest.mark.usefixtures("restore_matmul_precision")
@pytest.mark.parametrize("precision", ["highest", "high"])
@pytest.mark.parametrize("shape", [(30, 20), (300, 700)], ids=str)
def test_spectral_norm_stays_exact_in_training(shape, precision):
    torch.set_float32_matmul_precision(precision)
    torch.manual_seed(0)
    layer = ss.nn.spectral_norm(torch.nn.Linear(*shape)).cuda()
    optimizer = torch.optim.Adam(layer.parameters(), 1e-3)
    for _ in range(5):
        optimizer.zero_grad()
        with torch.autocast("cuda"):
            layer(torch.randn(8, shape[0], device="cuda")).square().mean().backward()
        optimizer.step()
        assert abs(torch.linalg.matrix_norm(layer.weight.double(), 2) - 1) < 2e-6
    assert_close(layer.weight, copy.deepcopy(layer).cpu().weight, 1e-5)
