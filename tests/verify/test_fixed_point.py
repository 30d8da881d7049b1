"""Fixed-point factors in ``check``, ``compare`` and ``fix``."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import steadysvd as ss
from tests.families import DRINKS, iter_families
from tests.verify.factories import (
    PRECISIONS,
    VALUES,
    create_factors,
    get_kinds,
    scale_column,
    solve_permuted,
    to_single,
)


def quantize(x, bits=15, rounding=np.rint, full_scale=None):
    """Return the saturated integers of a signed word with ``bits`` fractional bits."""
    if np.iscomplexobj(x):
        return quantize(x.real, bits, rounding, full_scale) + 1j * quantize(
            x.imag, bits, rounding, full_scale
        )
    return np.clip(rounding(x * (full_scale or 2**bits)), -(2**bits), 2**bits - 1)


Q15_ENCODINGS = {
    "rounded": lambda x: quantize(x) / 2**15,
    "truncated": lambda x: quantize(x, rounding=np.floor) / 2**15,
    "float32": lambda x: to_single(quantize(x) / 2**15),
    "printed": lambda x: (quantize(x) / 2**15).round(6),
    "full scale 32767": lambda x: quantize(x, full_scale=32767) / 32767,
    "integers": quantize,
    "int16": lambda x: quantize(x) if np.iscomplexobj(x) else quantize(x).astype(np.int16),
}


@pytest.mark.parametrize("encoding", Q15_ENCODINGS)
@pytest.mark.parametrize("dtype", [float, complex])
def test_q15_factors_pass_and_faults_do_not(encoding, dtype):
    a = create_factors(9, 5, VALUES / 10, dtype)[0]
    expected, encode = ss.svd(a), Q15_ENCODINGS[encoding]
    U, S, Vh = factors = tuple(map(encode, expected))
    report = ss.check(a, *factors, convention=True)
    assert report.agrees.all()
    assert report.precision.startswith("15 fractional bits (Q15 fixed point)")
    assert ss.compare(expected, factors).identical
    assert ss.compare(factors, expected).identical
    assert get_kinds(ss.check(a, scale_column(U, 4), S, Vh)) == ["flip"]
    assert get_kinds(ss.check(a, -U, S, -Vh, convention=True)) == ["sign"]
    assert not ss.check(a, encode(expected.U + 1e-3 * np.eye(9, 5)), S, Vh).ok
    assert not ss.check(a, U, encode(expected.S + 1e-3), Vh).ok

    fixed = ss.fix(-U, S, -Vh, a=a)
    assert ss.check(a, *fixed, convention=True).agrees.all()
    assert [x.dtype for x in fixed] == [x.dtype for x in factors]
    np.testing.assert_array_equal(fixed.S, S)
    if dtype is float:
        np.testing.assert_allclose(fixed.U, U, rtol=0, atol=6e-7)


@given(
    st.integers(0, 10**6),
    st.integers(7, 31),
    st.booleans(),
    st.sampled_from([np.rint, np.floor, np.trunc]),
)
def test_word_length_is_inferred(seed, bits, is_integer, rounding):
    a, *factors = create_factors(7, 5, VALUES / 10, seed=seed)
    U, S, Vh = (quantize(x, bits, rounding) / (1 if is_integer else 2**bits) for x in factors)
    report = ss.check(a, U, S, Vh)
    assert report.ok
    assert report.precision.startswith(f"{bits} fractional bits")
    assert not ss.check(a, scale_column(U, 0), S, Vh).ok


def test_values_may_have_their_own_format():
    U, S, Vh = np.linalg.svd(DRINKS, full_matrices=False)
    fractional = quantize(U) / 2**15, quantize(Vh) / 2**15
    for values in (S, S.round(3), (S * 32).round() / 32, quantize(S / S[0]) / 2**15 * S[0]):
        assert ss.check(DRINKS, fractional[0], values, fractional[1]).ok
    assert get_kinds(ss.check(DRINKS, fractional[0], 2 * S, fractional[1])) == ["scale"]
    report = ss.check(DRINKS, quantize(U), (S * 32).round(), quantize(Vh))
    assert report.ok
    assert report.precision.endswith("S in units of 2^-5")
    assert get_kinds(ss.check(DRINKS, quantize(U), (S * 24).round(), quantize(Vh))) == ["scale"]


def test_bounds_include_the_quantization_of_the_matrix():
    a, *factors = create_factors(6, 5, VALUES / 400)
    assert ss.check(*(quantize(x) / 2**15 for x in (a, *factors))).ok
    assert ss.check(*(quantize(x).astype(np.int16) for x in (a, *factors))).ok


@pytest.mark.parametrize("encoding", ["truncated", "int16"])
def test_q15_port_passes_on_every_family(encoding):
    for name, a in iter_families(3):
        if name.endswith("/8"):
            a = a / (1.01 * np.linalg.norm(a, 2) or 1)
            expected = ss.svd(a)
            factors = tuple(map(Q15_ENCODINGS[encoding], expected))
            assert ss.check(a, *factors, convention=True).ok, name
            assert ss.compare(expected, factors).identical, name
            fixed = ss.fix(*map(Q15_ENCODINGS[encoding], solve_permuted(a)))
            assert ss.check(a, *fixed, convention=True).ok, name


@pytest.mark.parametrize("bits", [14, 30])  # the formats of 16 and 32 bits in which 1.0 is exact
def test_format_of_exact_vectors_is_inferred_from_the_values(bits):
    S, identity = VALUES / 10, np.eye(5)
    factors = identity, quantize(S, bits) / 2**bits, identity
    assert ss.check(np.diag(S), *factors).precision.startswith(f"{bits} fractional bits")
    assert ss.check(np.diag(S), *factors).ok
    assert ss.compare((identity, S, identity), factors).identical
    assert not ss.check(np.diag(S * (1 + 2.0 ** (5 - bits))), *factors).ok


@pytest.mark.parametrize("precision", ["single precision", "4 decimals", "6 significant digits"])
def test_other_formats_are_not_mistaken_for_fixed_point(precision):
    for seed in range(150):
        a, *factors = create_factors(3, 2, VALUES[:2], seed=seed)
        assert "fixed point" not in ss.check(a, *map(PRECISIONS[precision], factors)).precision


@pytest.mark.parametrize("bits", [7, 15, 23, 31])
def test_saturated_identity_passes(bits):
    saturated = quantize(np.eye(3), bits) / 2**bits
    assert ss.check(np.diag([0.75, 0.5, 0.25]), saturated, [0.75, 0.5, 0.25], saturated).ok
