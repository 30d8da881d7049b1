"""``check`` and ``compare``, beside the few lines of NumPy that they replace."""

from functools import partial

import numpy as np

import steadysvd as ss
from benchmarks.harness import LazyCase
from benchmarks.peers import create_gaussian

SHAPES = [
    ((10, 5), float),
    ((100_000, 3, 3), float),
    ((20_000, 8, 8), complex),
    ((50_000, 40), float),
    ((800, 800), float),
]


def check_with_numpy(a, U, S, Vh):
    identity = np.eye(S.shape[-1])
    return (
        np.allclose(U * S[..., None, :] @ Vh, a)
        and np.allclose(U.mT.conj() @ U, identity)
        and np.allclose(Vh @ Vh.mT.conj(), identity)
        and (np.diff(S) <= 0).all()
    )


def compare_with_numpy(first, second):
    (U, S, Vh), (U2, S2, Vh2) = first, second
    phases = np.sign((U.conj() * U2).sum(axis=-2))
    return (
        np.allclose(S, S2)
        and np.allclose(U * phases[..., None, :], U2)
        and np.allclose(Vh * phases[..., None].conj(), Vh2)
    )


def create_check_calls(shape, dtype):
    a = create_gaussian(*shape, dtype=dtype)
    arguments = a, *np.linalg.svd(a, full_matrices=False)
    return partial(ss.check, *arguments), {"NumPy recipe": partial(check_with_numpy, *arguments)}


def create_compare_calls(shape, dtype):
    a = create_gaussian(*shape, dtype=dtype)
    arguments = np.linalg.svd(a, full_matrices=False), ss.svd(a)
    return partial(ss.compare, *arguments), {
        "NumPy recipe": partial(compare_with_numpy, *arguments)
    }


def iter_cases():
    for function_name, create_calls in (
        ("check", create_check_calls),
        ("compare", create_compare_calls),
    ):
        for shape, dtype in SHAPES:
            name = (
                f"{function_name} {' x '.join(map(str, shape))}{', complex' * (dtype is complex)}"
            )
            yield LazyCase(name, partial(create_calls, shape, dtype))
