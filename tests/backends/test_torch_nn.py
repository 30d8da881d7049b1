"""Spectral normalisation of modules, checked with NumPy's norm."""

import copy

import numpy as np
import pytest

import steadysvd as ss

torch = pytest.importorskip("torch")
nn = torch.nn


@pytest.fixture(autouse=True)
def _seed_and_limit_threads():
    """On busy cores torch's threads wait for each other at every small step."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def compute_norm(weight, dim=0):
    matrix = weight.detach().movedim(dim, 0).reshape(weight.shape[dim], -1)
    return np.linalg.norm(matrix.to(torch.complex128).numpy(), 2)


def create_layer(weight):
    layer = nn.Linear(*weight.shape[::-1], dtype=weight.dtype)
    layer.weight.data.copy_(weight)
    return ss.nn.spectral_norm(layer)


def get_original(layer):
    return layer.parametrizations.weight.original


@pytest.fixture
def complete_solves(monkeypatch):
    """The orders of the complete eigendecompositions, which a warm start should avoid."""
    orders, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda a: orders.append(len(a)) or eigh(a))
    return lambda: [order for order in orders if order > 8]


@pytest.mark.parametrize("order", [128, 300])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_a_dense_spectrum_has_norm_one_on_the_first_pass(order, dtype, error):
    weight = torch.linspace(1, 2, order, dtype=dtype).diag()
    assert (create_layer(weight).weight - weight / 2).abs().max() < error
    assert (ss.spectral_normalize(weight) - weight / 2).abs().max() < error


@pytest.mark.parametrize(
    ("create_module", "dim"),
    [
        (lambda: nn.Linear(300, 140), 0),
        (lambda: nn.Linear(7, 1), 0),
        (lambda: nn.Linear(150, 200, dtype=torch.complex64), 0),
        (lambda: nn.Conv1d(4, 6, 3), 0),
        (lambda: nn.Conv2d(32, 160, 3), 0),
        (lambda: nn.ConvTranspose2d(5, 3, 2), 1),
        (lambda: nn.Embedding(500, 16), 0),
        (lambda: nn.LayerNorm(9), 0),
    ],
)
def test_each_layer_type_gets_norm_one(create_module, dim):
    assert compute_norm(ss.nn.spectral_norm(create_module()).weight, dim) == pytest.approx(
        1, abs=2e-6
    )


def test_training_keeps_the_norm_and_needs_no_complete_solve(complete_solves):
    layer = ss.nn.spectral_norm(nn.Linear(200, 160))
    initial_solves = complete_solves()
    optimizer = torch.optim.Adam(layer.parameters(), 1e-3)
    x, y = torch.randn(32, 200), torch.randn(32, 160)
    for _ in range(12):
        optimizer.zero_grad()
        # Two passes before one backward, as a discriminator makes.
        ((layer(x) - y).square().mean() + layer(-x).mean()).backward()
        optimizer.step()
        assert compute_norm(layer.weight) == pytest.approx(1, abs=2e-6)
    assert complete_solves() == initial_solves


def test_a_new_leading_vector_orthogonal_to_the_warm_start_is_found():
    layer = create_layer(torch.linspace(2, 1, 200).diag())
    get_original(layer).data[150, 150] = 2.001
    assert compute_norm(layer.weight) == pytest.approx(1, abs=2e-6)


@pytest.mark.parametrize("order", [6, 150])
def test_degenerate_and_extreme_weights(order):
    orthogonal = torch.linalg.qr(torch.randn(order, order)).Q
    ones, dense = torch.ones(order, order), torch.randn(order, order + 3)
    for weight in (orthogonal, ones, 1e-30 * dense, 1e30 * dense):
        layer = create_layer(weight)
        layer.weight.sum().backward()
        assert compute_norm(layer.weight) == pytest.approx(1, abs=1e-5)
        assert get_original(layer).grad.isfinite().all()
    layer = create_layer(0 * ones)
    layer.weight.sum().backward()
    assert not layer.weight.any()
    assert get_original(layer).grad.isfinite().all()


@pytest.mark.parametrize("shape", [(5, 3), (140, 170)])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
def test_the_gradient_is_that_of_the_exact_norm(shape, dtype):
    weight, direction = torch.randn(2, *shape, dtype=dtype)
    layer = create_layer(weight)
    (layer.weight * direction).real.sum().backward()
    weight.requires_grad_()
    (weight / torch.linalg.matrix_norm(weight, 2) * direction).real.sum().backward()
    torch.testing.assert_close(get_original(layer).grad, weight.grad, rtol=0, atol=1e-11)


def test_state_dict_restores_the_weight_and_the_warm_start(complete_solves):
    first, second = (ss.nn.spectral_norm(nn.Linear(200, 150)).eval() for _ in range(2))
    state = copy.deepcopy(first.state_dict())
    second.load_state_dict(state)
    initial_solves = complete_solves()
    assert torch.equal(first.weight, second.weight)
    assert complete_solves() == initial_solves
    assert state["parametrizations.weight.0.vectors"].any()
    torch.testing.assert_close(second.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("invalid_entry", [np.nan, 3e38, 0])
def test_an_invalid_warm_start_does_not_change_the_norm(invalid_entry):
    layer = ss.nn.spectral_norm(nn.Linear(200, 150))
    layer.parametrizations.weight[0].vectors.fill_(invalid_entry)
    assert compute_norm(layer.weight) == pytest.approx(1, abs=2e-6)


def test_half_precision_and_autocast():
    layer = ss.nn.spectral_norm(nn.Linear(200, 150))
    with torch.autocast("cpu"):
        weight = layer.weight
    assert compute_norm(weight) == pytest.approx(1, abs=2e-6)
    assert layer.bfloat16().weight.dtype == torch.bfloat16
    assert compute_norm(layer.weight) == pytest.approx(1, abs=2e-3)


def test_compile_and_ensembles():
    layers, x = [ss.nn.spectral_norm(nn.Linear(6, 4)) for _ in range(2)], torch.randn(3, 6)
    expected = torch.stack([layer(x) for layer in layers])
    states = [layer.state_dict() for layer in layers]
    state = {key: torch.stack([state[key] for state in states]) for key in states[0]}
    actual = torch.vmap(lambda state: torch.func.functional_call(layers[0], state, x))(state)
    torch.testing.assert_close(actual, expected)
    actual = torch.compile(layers[0], backend="aot_eager", fullgraph=True)(x)
    torch.testing.assert_close(actual, expected[0])
    weight = get_original(layers[0])
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), weight) for y in (actual, expected[0]))
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ss.nn.spectral_norm(torch.eye(2)), "module must be a torch.nn.Module"),
        (lambda: ss.nn.spectral_norm(nn.ReLU()), "ReLU has no parameter or buffer named 'weight'"),
        (lambda: ss.nn.spectral_norm(nn.LazyLinear(2)), "weight has no shape yet"),
        (lambda: ss.nn.spectral_norm(nn.Linear(2, 2), dim=2), "dim is 2"),
        (
            lambda: create_layer(torch.tensor([[1, 2], [3, 4], [np.inf, 5]])),
            r"entry \(2, 0\) is inf",
        ),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
