import pytest

torch = pytest.importorskip("torch")
from steadysvd.compat import torch_linalg  # noqa: E402

BATCH = torch.randn(3, 4, 4, dtype=torch.complex128, generator=torch.manual_seed(0))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("svd", {}),
        ("svdvals", {}),
        ("eigh", {}),
        ("eigh", {"UPLO": "U"}),
        ("pinv", {}),
        ("pinv", {"hermitian": True}),
    ],
)
def test_result_and_gradient_are_torchs(name, options):
    a, outcomes = (BATCH + BATCH.mH if options.get("hermitian") else BATCH).clone(), []
    a.requires_grad_()
    for module in (torch_linalg, torch.linalg):
        result = getattr(module, name)(a, **options)
        moduli = [x.abs() for x in (result if isinstance(result, tuple) else [result])]
        outcomes.append(
            (type(result), moduli, torch.autograd.grad(sum(x.sum() for x in moduli), a)[0])
        )
    (actual_type, *actual), (expected_type, *expected) = outcomes
    assert actual_type is expected_type
    if options.get("hermitian"):  # torch's gradient is that of a general matrix
        expected[1] = (expected[1] + expected[1].mH) / 2
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"rcond": 0.3},
        {"atol": 1.0},
        {"atol": 1.0, "rtol": 0.3},
        {"atol": torch.tensor([0.0, 1, 99])},
    ],
)
def test_pinv_tolerances(options):
    torch.testing.assert_close(*(x.pinv(BATCH, **options) for x in (torch_linalg, torch.linalg)))


def test_out_receives_the_result():
    out = torch.empty(0), torch.empty(0), torch.empty(0)
    result = torch_linalg.svd(torch.tensor([[3.0], [4.0]]), out=out)
    assert result.S is out[1]
    torch.testing.assert_close(out[0], torch.tensor([[0.6, 0.8], [0.8, -0.6]]))


@pytest.mark.parametrize(
    "a", [torch.ones(3), torch.ones(2, 2, dtype=int), torch.full((2, 2), torch.nan)]
)
def test_exception_is_torchs(a):
    with pytest.raises(RuntimeError) as expected:
        torch.linalg.svd(a)
    with pytest.raises(expected.type):
        torch_linalg.svd(a)
