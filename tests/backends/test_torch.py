"""Tensors get the answers that arrays get, on the CPU's path and on that of other devices."""

import numpy as np
import pytest

import steadysvd as ss
from tests.agreement import assert_accurate, assert_same, compute_vector_tolerances
from tests.families import iter_families

torch = pytest.importorskip("torch")

from steadysvd._backends.torch import state  # noqa: E402
from steadysvd._linalg import primitives  # noqa: E402

SIZES = ("2", "5", "13")
MATRICES = [(name, a) for name, a in iter_families(0) if name.rpartition("/")[2] in SIZES]
HERMITIAN = [(name, a) for name, a in MATRICES if np.array_equal(a, a.conj().T)]

FUNCTIONS = {
    "svdvals": ss.svdvals,
    "leading values": lambda a: ss.svdvals(a, k=1),
    "rank": lambda a: ss.schatten_norm(a, 0),
    "quasi-norm": lambda a: ss.schatten_norm(a, 0.5),
    "nuclear": lambda a: ss.schatten_norm(a, 1),
    "frobenius": lambda a: ss.schatten_norm(a, 2),
    "cubic": lambda a: ss.schatten_norm(a, 3),
    "spectral": lambda a: ss.schatten_norm(a, np.inf),
    "normalize": ss.spectral_normalize,
    "by rank": lambda a: ss.low_rank(a, k=1),
    "by energy": lambda a: ss.low_rank(a, energy=0.83),
    "by error": lambda a: ss.low_rank(a, error=0.37),
    "denoise": lambda a: ss.denoise(a, noise=None if min(a.shape[-2:]) > 2 else 0.31),
    "known noise": lambda a: ss.denoise(a, noise=0.31),
    "shrink": lambda a: ss.shrink(a, 0.7),
    "project": lambda a: ss.project(a, 1).coordinates,
}


@pytest.fixture(params=["plain", "gradient", "device", *["cuda"] * torch.cuda.is_available()])
def create_tensor(request, monkeypatch):
    """Create tensors that take one of the three paths, the last on a GPU too if there is one."""
    if request.param == "device":
        monkeypatch.setattr(state, "HOST_DEVICES", ())
    device = "cuda" if request.param == "cuda" else "cpu"
    requires_grad = request.param == "gradient"
    return lambda a: torch.tensor(np.array(a), device=device, requires_grad=requires_grad)


@pytest.fixture
def device_path(monkeypatch):
    monkeypatch.setattr(state, "HOST_DEVICES", ())


def to_array(x):
    return x.numpy(force=True)


def to_array_result(result):
    return ss.SVD(*map(to_array, result), result.engine, result.diagnostics)


def create_gaussian(*shape, seed=0, is_complex=False):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return real + 1j * imaginary if is_complex else real


def to_single_precision(a):
    return a.astype(np.complex64 if np.iscomplexobj(a) else np.float32)


def test_svd_equals_the_array_result(create_tensor):
    for name, a in MATRICES[::2]:
        expected = ss.svd(a)
        result = to_array_result(ss.svd(create_tensor(a)))
        assert_same(result, expected, name)
        assert_accurate(a, result, name)
        assert_same(to_array_result(ss.svd(create_tensor(a), k=1)), expected, name)


def test_cpu_tensors_get_identical_bits():
    for name, a in iter_families(1):
        for actual, expected in zip(ss.svd(torch.tensor(a.copy())), ss.svd(a.copy()), strict=True):
            assert np.array_equal(actual.numpy(), expected), name


def test_eigh_equals_the_array_result_on_every_hermitian_family(create_tensor):
    for name, a in HERMITIAN:
        w, X = ss.eigh(a)
        for k in (None, 1):
            result, last = ss.eigh(create_tensor(a), k=k), slice(-(k or len(a)), None)
            assert np.allclose(to_array(result.eigenvalues), w[last], 0, 1e-13 * abs(w).max()), name
            errors = np.abs(to_array(result.eigenvectors) - X[:, last]).max(axis=0)
            assert (errors <= compute_vector_tolerances(w)[last]).all(), name


def test_canonicalize_puts_torchs_factors_under_the_convention(create_tensor):
    for name, a in MATRICES[::3]:
        factors = torch.linalg.svd(torch.tensor(a.copy()), full_matrices=False)
        tensors = [create_tensor(to_array(factor)) for factor in factors]
        assert_same(to_array_result(ss.canonicalize(*tensors, a=create_tensor(a))), ss.svd(a), name)
        expected = ss.canonicalize(*map(to_array, factors))
        assert_same(to_array_result(ss.canonicalize(*tensors)), expected, name)


@pytest.mark.parametrize("function_name", FUNCTIONS)
def test_derived_functions_equal_the_array_result(create_tensor, function_name):
    batches = [
        ("batch", create_gaussian(2, 3, 5, 4, is_complex=True)),
        ("empty", np.zeros((0, 3, 2))),
    ]
    for name, a in [*MATRICES[::9], *batches]:
        result, expected = (
            to_array(FUNCTIONS[function_name](create_tensor(a))),
            np.asarray(FUNCTIONS[function_name](a)),
        )
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), name
        assert np.allclose(result, expected, 0, 1e-7 * np.abs(expected).max(initial=0)), name


@pytest.mark.parametrize("options", [{}, {"match": True}, {"noise": 0.05}])
def test_align_equals_the_array_result(create_tensor, options):
    for name, a in MATRICES[::5]:
        result = ss.svd(a)
        reference = np.linalg.svd(
            a + 0.1 * abs(a).max() * create_gaussian(*a.shape), full_matrices=False
        )
        expected = ss.align(result, reference, **options)
        actual = ss.align(
            [create_tensor(x) for x in result], tuple(map(create_tensor, reference)), **options
        )
        for field in ("U", "S", "Vh", "overlap", "partner_overlap", "permutation"):
            assert np.allclose(to_array(getattr(actual, field)), getattr(expected, field)), name
        assert (actual.diagnostics.kind == expected.diagnostics.kind).all(), name


@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4), (2, 3, 6, 2), (0, 3, 3), (3, 0), (1, 1)])
@pytest.mark.parametrize("options", [{}, {"full_matrices": True}, {"energy": 0.8}])
def test_options_and_shapes(create_tensor, shape, options):
    a = create_gaussian(*shape, is_complex=True)
    reference = ss.svd(create_gaussian(*shape[-2:], seed=1))
    for selected in (options, options | {"reference": reference}):
        result, expected = ss.svd(create_tensor(a), **selected), ss.svd(a, **selected)
        for actual, expected_factor in zip(result, expected, strict=True):
            assert actual.shape == expected_factor.shape
            assert np.allclose(to_array(actual), expected_factor)
        assert np.allclose(to_array(result.reconstruct()), expected.reconstruct(), 0, 0.2)


def test_generalized_eigenproblem_broadcasts(create_tensor):
    a, b = create_gaussian(2, 4, 4, is_complex=True), create_gaussian(4, 4, seed=1)
    a, b = a + a.conj().mT, b @ b.T
    for actual, expected in zip(ss.eigh(create_tensor(a), b, k=2), ss.eigh(a, b, k=2), strict=True):
        assert np.allclose(to_array(actual), expected)


@pytest.mark.parametrize("path", ["cpu", "device"])
@pytest.mark.parametrize(
    ("input_dtype", "result_dtype"),
    [("float16", "float32"), ("bfloat16", "float32"), ("int32", "float64"), ("bool", "float64")],
)
def test_other_types_are_widened(request, path, input_dtype, result_dtype):
    if path == "device":
        request.getfixturevalue("device_path")
    U, S, _ = ss.svd(torch.tensor([[1, 1], [0, 1]], dtype=getattr(torch, input_dtype)))
    assert U.dtype == S.dtype == getattr(torch, result_dtype)
    assert np.allclose(S, [(5**0.5 + 1) / 2, (5**0.5 - 1) / 2])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_rounding_does_not_count_as_rank(dtype):
    a = torch.tensor(create_gaussian(6, 2) @ create_gaussian(2, 5, seed=1)).to(dtype)
    assert ss.schatten_norm(a, 0) == 2


def test_views_are_read_correctly_and_not_changed(create_tensor):
    a = create_gaussian(5, 8, is_complex=True)
    x = create_tensor(a)
    views = (x.mH, a.conj().T), (x[:, ::2], a[:, ::2]), (x.conj().imag, -a.imag)
    for view, expected in (*views, (x.expand(2, 5, 8), np.stack([a, a]))):
        assert np.allclose(to_array(ss.svd(view).U), ss.svd(expected).U)
    assert np.array_equal(to_array(x), a)


def test_autocast_does_not_lower_the_precision(create_tensor):
    a = to_single_precision(create_gaussian(6, 5))
    with torch.autocast(create_tensor(a).device.type):
        results = ss.low_rank(create_tensor(a), k=5), ss.shrink(create_tensor(a), 0)
    assert all(np.allclose(to_array(result), a, 0, 1e-5) for result in results)


def test_meta_tensors_give_shapes():
    U, S, Vh = ss.svd(torch.empty(7, 5, 3, device="meta"), k=2)
    assert (U.shape, S.shape, Vh.shape, U.device.type) == ((7, 5, 2), (7, 2), (7, 2, 3), "meta")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda create: ss.svd(create([1.0, 2.0])), r"a must be a matrix.*\(2,\)"),
        (lambda create: ss.svd(create([[[1.0]], [[np.inf]]])), r"matrix 1 of a is not finite"),
        (lambda create: ss.svdvals(create([[np.nan]])), r"entry \(0, 0\) is nan"),
        (lambda create: ss.svd(create(np.eye(2)), k=3), "k is 3"),
        (
            lambda create: ss.svd(create(np.eye(2)), out=np.eye(2)),
            "out cannot be used with tensors",
        ),
        (lambda create: ss.svd(create(np.full((2, 2), 3e38, "f"))), "too large for float32"),
        (lambda create: ss.svd(create(np.eye(2)).to_sparse()), "a must be a dense tensor"),
        (
            lambda create: ss.svd(create(np.eye(2)), reference=ss.svd(np.eye(3))),
            "of a 3 x 3 matrix",
        ),
        (lambda create: ss.eigh(create([[1.0, 5.0], [0.0, 2.0]])), "not Hermitian"),
        (lambda create: ss.eigh(create(np.ones((2, 3)))), "a must be square"),
        (lambda create: ss.eigh(create(np.eye(2)), create(np.eye(3))), "do not match"),
        (
            lambda create: ss.eigh(create(np.eye(2)), create(-np.eye(2))),
            "b is not positive definite",
        ),
        (
            lambda create: ss.eigh(create(np.eye(2)), torch.eye(2, device="meta")),
            "must share a device",
        ),
        (
            lambda create: ss.canonicalize(create(np.eye(2)), [2, 1, 0], np.eye(2)),
            "does not fit 3 values",
        ),
        (
            lambda create: ss.shrink(create(np.eye(2)), create(-1.0)),
            "threshold must be finite and not neg",
        ),
        (
            lambda create: ss.shrink(create(np.eye(2)), create([1.0, 2.0])),
            "threshold must be a real number",
        ),
        (lambda create: ss.schatten_norm(create(np.eye(2)), -1), "p must be"),
        (lambda create: ss.low_rank(create(np.eye(2))), "exactly one of"),
    ],
)
def test_invalid_input_raises(create_tensor, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(create_tensor)


def test_nan_can_be_kept_to_its_own_matrix(create_tensor):
    S = ss.svd(create_tensor([2 * np.eye(2), np.full((2, 2), np.nan)]), nonfinite="nan").S
    assert np.array_equal(to_array(S), [[2, 2], [np.nan, np.nan]], equal_nan=True)


def test_array_functions_read_tensors_but_never_drop_a_gradient():
    a = torch.tensor(create_gaussian(5, 3))
    assert ss.check(a, *ss.svd(a)).ok
    assert ss.compare(ss.svd(a), torch.linalg.svd(a, full_matrices=False)).equivalent
    with pytest.raises(TypeError, match="requires grad"):
        ss.track(a[None].requires_grad_())


def test_single_precision_equals_the_array_result(create_tensor):
    for name, a in MATRICES[::3]:
        a = to_single_precision(a)
        result, expected = to_array_result(ss.svd(create_tensor(a))), ss.svd(a)
        assert (result.U.dtype, result.S.dtype) == (a.dtype, np.float32)
        is_stable = ~(expected.diagnostics.fragile | result.diagnostics.fragile)
        assert (np.abs(result.Vh - expected.Vh).max(axis=1) <= 1e-6)[is_stable].all(), name


def test_the_smallest_components_equal_the_array_result(create_tensor):
    a = create_gaussian(2, 5, 4)
    for function, x in ((ss.svd, a), (ss.eigh, a.mT @ a), (ss.svdvals, a)):
        actual, expected = (function(y, k=2, which="smallest") for y in (create_tensor(x), x))
        assert all(map(np.allclose, map(to_array, actual), expected))


def test_the_cpu_path_copies_neither_input_nor_result(monkeypatch):
    calls, execute = [], primitives.execute

    def record_call(problem, a, b):
        calls.append((a, execute(problem, a, b)))
        return calls[0][1]

    monkeypatch.setattr(primitives, "execute", record_call)
    a = torch.tensor(create_gaussian(6, 4), requires_grad=True)
    result = ss.svd(a)
    assert [x.ctypes.data for x in (calls[0][0], *calls[0][1][:3])] == [
        x.data_ptr() for x in (a, *result)
    ]


def test_a_large_matrix_that_requires_a_gradient_avoids_numpys_blas():
    a = create_gaussian(130, 120)
    result = ss.svd(tensor := torch.tensor(a, requires_grad=True))
    assert result.info.plan.problem.storage == "device"
    assert ss.explain_plan(tensor).steps == result.info.plan.steps
    assert ss.explain_plan(tensor, operation="svdvals", k=1).steps[0].engine == "lanczos"
    assert ss.explain_plan(tensor.detach()) == ss.explain_plan(a)
    assert all(map(np.allclose, map(to_array, result), ss.svd(a)))
    with pytest.raises(ValueError, match="not finite"):
        ss.svd(torch.full(a.shape, np.nan, requires_grad=True))


def test_entries_that_a_device_cannot_report_give_nan(request):
    def call_with_invalid_entries():
        yield lambda: ss.canonicalize(2 * torch.eye(2), [2, 1], np.eye(2)).S
        yield lambda: ss.schatten_norm(torch.tensor([[np.nan]], requires_grad=True), 2)

    for call in call_with_invalid_entries():
        with pytest.raises(ValueError, match=r"must hold unit|not finite"):
            call()
    request.getfixturevalue("device_path")
    assert all(call().isnan().all() for call in call_with_invalid_entries())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_counts_the_values_above_its_own_round_off(dtype):
    left, right = np.linalg.qr(create_gaussian(2, 200, 200)).Q
    a = torch.tensor((left * np.arange(1, 201) ** -0.75) @ right).to(dtype)
    assert ss.schatten_norm(a, 0) == torch.vmap(ss.schatten_norm, (0, None))(a[None], 0) == 200


def test_forward_and_backward_read_no_entry_on_the_meta_device():
    a = torch.empty(2, 5, 3, device="meta", dtype=torch.complex64, requires_grad=True)
    outputs = [*ss.svd(a, k=2), *ss.eigh(a.mH @ a), *ss.canonicalize(*ss.svd(a))]
    outputs += [function(a) for name, function in FUNCTIONS.items() if name != "rank"]
    sum(x.abs().sum() for x in outputs).backward()
    assert a.grad.shape == a.shape
