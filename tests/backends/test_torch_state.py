"""The private torch names in ``state.py`` still mean what it assumes."""

import pytest

torch = pytest.importorskip("torch")
flop_counter = pytest.importorskip("torch.utils.flop_counter")

from steadysvd._backends.torch import state  # noqa: E402


def record_state(x, records):
    queries = (
        state.is_transformed,
        state.is_forward_mode,
        state.is_forward_mode_nested,
        state.is_recording,
    )
    records.append([query.__name__ for query in queries if query()])
    return x * x


def test_each_query_is_true_only_in_its_own_context():
    x, records = torch.ones(1), []

    def push_forward(function):
        return lambda x: torch.func.jvp(function, (x,), (x,))[1]

    def call(x):
        return record_state(x, records)

    call(x)
    torch.vmap(call)(x)
    with torch.autograd.forward_ad.dual_level():
        call(x)
    push_forward(push_forward(call))(x)
    with flop_counter.FlopCounterMode(display=False):
        call(x)
    assert records == [
        [],
        ["is_transformed"],
        ["is_forward_mode"],
        ["is_transformed", "is_forward_mode", "is_forward_mode_nested"],
        ["is_recording"],
    ]
