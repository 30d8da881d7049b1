"""Derivatives are compared with finite differences, at generic matrices and at repeated values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import steadysvd as ss
from tests.linalg.test_derived import adjoint, create_gaussian, create_unitary

torch = pytest.importorskip("torch")


def create_matrix(m, n, values, is_complex):
    U, V = (
        create_unitary(x, len(values), is_complex=is_complex, seed=x + i)
        for i, x in enumerate((m, n))
    )
    return U * values @ adjoint(V)


def create_hermitian(values, is_complex):
    V = create_unitary(len(values), len(values), is_complex=is_complex)
    return V * values @ adjoint(V)


def check_derivatives(function, *arrays, has_second=False):
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    options = {"atol": 1e-7, "rtol": 1e-5, "fast_mode": True}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    if has_second:
        assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


def symmetrize(a):
    return (a + a.conj().mT) / 2


GENERIC, TIED = [3, 2, 0.5], [2, 2, 2]
both_fields = pytest.mark.parametrize("is_complex", [False, True])
shapes_and_fields = pytest.mark.parametrize(
    ("shape", "is_complex"), [((3, 3), False), ((5, 3), True), ((3, 4), True)]
)


@shapes_and_fields
@pytest.mark.parametrize(("values", "rtol"), [(GENERIC, 0.3), (TIED, None)])
def test_pinv_and_lstsq(is_complex, shape, values, rtol):
    a, b = (
        create_matrix(*shape, values, is_complex),
        create_gaussian(shape[0], 2, is_complex=is_complex),
    )
    check_derivatives(lambda a: ss.pinv(a, rtol=rtol), a, has_second=values is GENERIC)
    check_derivatives(
        lambda a, b: ss.lstsq(a, b, rtol=rtol)[:2], a, b, has_second=values is GENERIC
    )


@shapes_and_fields
def test_at_constant_deficient_rank(is_complex, shape):
    left, right = (create_unitary(x, 2, is_complex=is_complex, seed=x) for x in shape)
    b = torch.tensor(create_gaussian(shape[0], is_complex=is_complex))
    check_derivatives(lambda x, y: ss.pinv(x @ y.mH), left, right)
    check_derivatives(lambda x, y: ss.lstsq(x @ y.mH, b)[:2], left, right)
    check_derivatives(lambda x, y: ss.null_space(x @ y.mH), left, right)


@both_fields
def test_singular_values_of_lstsq_and_null_spaces(is_complex):
    a = create_matrix(3, 6, GENERIC, is_complex)
    check_derivatives(lambda a: ss.lstsq(a, a[:, 0]).singular_values, a)
    check_derivatives(ss.null_space, a)
    check_derivatives(lambda a: ss.null_space(a[:1, :3])[0, 1], a)
    check_derivatives(lambda a: ss.null_space(a, nullity=2), a.T.copy())


@shapes_and_fields
@pytest.mark.parametrize(("values", "side"), [(GENERIC, "left"), (TIED, "right")])
def test_polar(is_complex, shape, values, side):
    a = create_matrix(*shape, values, is_complex)
    check_derivatives(lambda a: ss.polar(a, side), a, has_second=True)


@pytest.mark.parametrize(
    ("is_complex", "proper", "sign"),
    [(False, True, 1), (False, True, -1), (True, False, 1), (True, True, 1)],
)
def test_procrustes(is_complex, proper, sign):
    a, b = create_gaussian(2, 5, 3, is_complex=is_complex)

    def fit(a, b, weights):
        return ss.orthogonal_procrustes(a, b, proper=proper, weights=weights)

    check_derivatives(fit, a, sign * b, np.arange(1.0, 6), has_second=True)
    check_derivatives(
        fit, np.eye(3, dtype=a.dtype), np.eye(3, dtype=a.dtype), np.ones(3), has_second=True
    )


@both_fields
def test_planar_rotation(is_complex):
    a = create_gaussian(5, 3, is_complex=is_complex) * [1, 1, 0]
    b = a @ create_unitary(3, 3, is_complex=is_complex)
    check_derivatives(
        lambda a, b: ss.orthogonal_procrustes(a, b, proper=True), a, b, has_second=True
    )


@pytest.mark.parametrize(
    ("values", "is_complex"), [(GENERIC, True), (TIED, False), ([1, 1 + 1e-13, 1 + 1e-7], True)]
)
@pytest.mark.parametrize(
    "function", ["sqrt", "inverse_sqrt", "log", "exp", torch.sin, lambda w: torch.exp(1j * w)]
)
def test_matrix_functions(is_complex, values, function):
    a = create_hermitian(values, is_complex)
    check_derivatives(
        lambda a: ss.apply_matrix_function(symmetrize(a), function), a, has_second=values is GENERIC
    )


def test_a_callable_with_a_parameter():
    def raise_to_power(a, exponent):
        return ss.apply_matrix_function(symmetrize(a), lambda w: w**exponent)

    check_derivatives(raise_to_power, create_hermitian([2, 2, 1], False), np.array(0.3))


@pytest.mark.parametrize("function", ["sqrt", torch.sqrt])
def test_sqrt_at_the_identity(function):
    a = torch.eye(2, requires_grad=True)
    ss.apply_matrix_function(a, function)[0, 1].backward()
    assert_allclose(a.grad, [[0, 0.25], [0.25, 0]])


def test_eigvalsh_at_a_repeated_value():
    a = create_hermitian([2, 2, 1], True)
    check_derivatives(lambda a: ss.eigvalsh(symmetrize(a)).exp().sum(), a)


@pytest.mark.parametrize(
    ("function", "values", "message"),
    [
        (lambda a: ss.polar(a)[0], [1, 1, 0], "singular"),
        (lambda a: ss.apply_matrix_function(a, "sqrt"), [1, 1, 0], "singular"),
        (lambda a: ss.orthogonal_procrustes(a, a)[0], [1, 0, 0], "equally well"),
        (lambda a: ss.orthogonal_procrustes(a, -a, proper=True)[0], [2, 1, 1], "equally well"),
    ],
)
def test_an_undefined_gradient_raises(function, values, message):
    a = torch.tensor(create_hermitian(values, False), requires_grad=True)
    with pytest.raises(RuntimeError, match=message):
        function(a)[0, 1].backward()


@pytest.mark.parametrize(
    "function",
    [
        ss.pinv,
        lambda a: ss.apply_matrix_function(a, "log"),
        lambda a: ss.apply_matrix_function(a, torch.sin),
    ],
)
def test_a_second_derivative_at_a_tie_raises(function):
    a = torch.tensor(create_hermitian([2, 2, 1], False))
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.functional.hessian(lambda a: function(symmetrize(a))[0, 1], a)


FUNCTIONS = {
    "pinv": ss.pinv,
    "lstsq": lambda a: ss.lstsq(a, a[..., ::2] ** 2).solution,
    "null_space": lambda a: ss.null_space(a[..., :1, :], nullity=2),
    "polar": lambda a: ss.polar(a)[0],
    "procrustes": lambda a: ss.orthogonal_procrustes(a, a**3, proper=True)[0],
    "log": lambda a: ss.apply_matrix_function(a @ a.conj().mT, "log"),
    "callable": lambda a: ss.apply_matrix_function(a @ a.conj().mT, lambda w: (1 + 2j) * w**0.3),
    "eigvalsh": lambda a: ss.eigvalsh(a @ a.conj().mT) ** 2,
}
every_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


@every_function
def test_torch_matches_numpy_with_and_without_transforms(function):
    a = create_gaussian(4, 3, 3)
    tensor = torch.tensor(a)
    for result in (
        function(tensor),
        torch.vmap(function)(tensor),
        function(tensor.requires_grad_()),
    ):
        assert_allclose(result.detach(), function(a), atol=1e-11)
    single = function(tensor.float())
    assert single.real.dtype == torch.float32
    assert_allclose(single.detach(), function(a), rtol=1e-2, atol=1e-4)


@every_function
def test_meta_tensors_need_no_entry(function):
    result = function(torch.empty(4, 3, 3, device="meta"))
    assert result.is_meta
    assert result.shape == function(create_gaussian(4, 3, 3)).shape


@every_function
def test_the_device_route_matches_the_host(function, monkeypatch):
    a = create_gaussian(40, 3, 3, is_complex=True)
    monkeypatch.setattr("steadysvd._backends.torch.state.HOST_DEVICES", ())
    assert_allclose(function(torch.tensor(a)).resolve_conj(), function(a), atol=1e-9)


def test_the_device_route_takes_the_root_of_a_singular_matrix(monkeypatch):
    monkeypatch.setattr("steadysvd._backends.torch.state.HOST_DEVICES", ())
    vectors = np.linalg.qr(create_gaussian(5, 4, 4)).Q[..., :2]
    projectors = vectors @ vectors.mT
    root = ss.apply_matrix_function(torch.tensor(4 * projectors), "sqrt")
    assert_allclose(root, 2 * projectors, atol=1e-14)


@pytest.mark.parametrize("function", [FUNCTIONS[x] for x in ("lstsq", "polar", "callable")])
def test_jax_gradient_matches_finite_differences(function):
    jax = pytest.importorskip("jax")
    a, direction = create_gaussian(2, 3, 3, is_complex=True)

    def compute_loss(step, a):
        return (function(a + step * direction).ravel()[-2] * (1 + 0.5j)).real

    expected = (compute_loss(1e-6, a) - compute_loss(-1e-6, a)) / 2e-6
    with jax.enable_x64():
        assert_allclose(jax.jit(jax.grad(compute_loss))(0.0, a), expected, rtol=1e-6)
