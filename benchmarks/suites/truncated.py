"""A few components of one large matrix, against SciPy's solvers at full accuracy."""

from functools import partial

import numpy as np
from scipy import linalg as dense_linalg
from scipy import sparse
from scipy.sparse import linalg

import steadysvd as ss
from benchmarks.harness import LazyCase, Metric, measure_peak_megabytes


def create_dense_matrix(m, n, decay, dtype=np.float64):
    """Return noise with a flat spectrum, or with value ``i`` about ``1 / i`` for fast decay."""
    rng = np.random.default_rng(0)
    a = rng.random((m, n)) - 0.5
    if np.dtype(dtype).kind == "c":
        a = a + 1j * (rng.random((m, n)) - 0.5)
    if decay == "fast":
        a /= rng.permutation(n) + 1
    return a.astype(dtype, copy=False)


def create_sparse_matrix(m, n, nonzero_count, decay):
    rng = np.random.default_rng(0)
    columns = rng.integers(0, n, nonzero_count, np.int32)
    data = rng.standard_normal(nonzero_count)
    if decay == "fast":
        data /= (rng.permutation(n) + 1)[columns]
    row_pointers = np.linspace(0, nonzero_count, m + 1).astype(np.int32)
    a = sparse.csr_array((data, columns, row_pointers), shape=(m, n))
    a.sum_duplicates()
    return a


def create_scipy_peers(a, k, vectors=True):
    solve = partial(linalg.svds, a, k, return_singular_vectors=vectors, rng=0)
    # PROPACK's default of 10 k steps is too few for a flat spectrum.
    max_iterations = min(*a.shape, 10 * k + 500)
    return {"PROPACK": partial(solve, solver="propack", maxiter=max_iterations), "ARPACK": solve}


def prepare_truncated_svd(create_input, k):
    a = create_input()
    peers = create_scipy_peers(a, k)
    if k >= 50 and min(a.shape) >= 3000:
        del peers["ARPACK"]  # the slower of the two here, by enough to double the suite's time
    return partial(ss.svd, a, k=k), peers


def create_linear_operator():
    a = create_sparse_matrix(20_000, 10_000, 900_000, "fast")
    return linalg.LinearOperator(a.shape, a.dot, a.T.dot, dtype=a.dtype)


def prepare_truncated_eigh():
    half = create_sparse_matrix(20_000, 20_000, 900_000, "fast")
    a = half + half.T
    return partial(ss.eigh, a, k=10), {"ARPACK": partial(linalg.eigsh, a, 10, which="LA", rng=0)}


def create_laplacian(weights):
    weights = weights + weights.T
    return (sparse.diags_array(weights.sum(axis=1)) - weights).tocsr()


def create_banded_laplacian(n):
    """Return a Laplacian whose weights span six decades."""
    rng = np.random.default_rng(0)
    weights = [10 ** rng.uniform(-3, 3, n - offset) for offset in (1, 2, 3)]
    return create_laplacian(sparse.diags_array(weights, offsets=[1, 2, 3]))


def create_grid_laplacian(side, dimension_count=2):
    """Return the Laplacian of a grid with random weights, which has no repeated eigenvalue."""
    weights = path = sparse.eye_array(side, k=1)
    for _ in range(dimension_count - 1):
        weights = sparse.kronsum(weights, path, "csr")
    weights.data *= np.random.default_rng(0).uniform(1, 2, weights.nnz)
    return create_laplacian(weights)


def create_finite_elements(side):
    """Return the stiffness and mass matrices of bilinear elements on a rectangle."""
    (k_x, m_x), (k_y, m_y) = (
        [
            sparse.diags_array(stencil, offsets=[-1, 0, 1], shape=(n, n))
            for stencil in ([-1.0, 2, -1], [1 / 6, 4 / 6, 1 / 6])
        ]
        for n in (side, side + 7)
    )
    stiffness = sparse.kron(k_x, m_y, "csr") + sparse.kron(m_x, k_y, "csr")
    return stiffness, sparse.kron(m_x, m_y, "csr")


def prepare_smallest_eigh(create_input, k, shift=-1e-8):
    """The peer is given a good shift; we find our own."""
    a, b = pair if isinstance(pair := create_input(), tuple) else (pair, None)
    peer = partial(linalg.eigsh, a, k, b, sigma=shift, rng=0)
    return partial(ss.eigh, a, b, k=k, which="smallest"), {"ARPACK shift-invert": peer}


def prepare_smallest_of_operator():
    a = create_grid_laplacian(25, 3)
    operator = linalg.LinearOperator(a.shape, a.dot, dtype=a.dtype)
    peer = partial(linalg.eigsh, operator, 5, which="SA", rng=0)
    return partial(ss.eigh, operator, k=5, which="smallest"), {"ARPACK": peer}


def prepare_smallest_svd():
    a = create_grid_laplacian(100) + 0.3 * sparse.eye_array(10_000, k=1)

    def solve_gram():  # less accurate, since it squares the condition number
        return linalg.eigsh(a.T @ a, 5, sigma=0, rng=0)

    return partial(ss.svd, a, k=5, which="smallest"), {"ARPACK shift-invert on A^T A": solve_gram}


def prepare_smallest_of_dense(n):
    half = create_dense_matrix(n, n, "slow")
    a = half + half.T
    peer = partial(dense_linalg.eigh, a, subset_by_index=(0, 4))
    return partial(ss.eigh, a, k=5, which="smallest"), {"SciPy subset": peer}


def prepare_path_norm(n):
    a = create_laplacian(sparse.eye_array(n, k=1))
    peer = partial(linalg.eigsh, a, 1, sigma=4.0, return_eigenvectors=False, rng=0)
    return partial(ss.schatten_norm, a, np.inf), {"ARPACK shift-invert": peer}


def iter_smallest_cases():
    inputs = {
        "3 of a banded Laplacian of order 8000": (partial(create_banded_laplacian, 8000), 3),
        "6 of a 30 x 30 grid": (partial(create_grid_laplacian, 30), 6),
        "10 of a 300 x 300 grid": (partial(create_grid_laplacian, 300), 10),
        "50 of a 150 x 150 grid": (partial(create_grid_laplacian, 150), 50),
        "10 of a 22 x 22 x 22 grid": (partial(create_grid_laplacian, 22, 3), 10),
        "10 of finite elements, 150 x 157": (partial(create_finite_elements, 150), 10),
    }
    for name, arguments in inputs.items():
        yield LazyCase(f"smallest {name}", partial(prepare_smallest_eigh, *arguments))
    yield LazyCase("smallest 5 of a LinearOperator of order 15,625", prepare_smallest_of_operator)
    yield LazyCase("smallest 5 triplets of sparse 10,000 x 10,000", prepare_smallest_svd)
    yield LazyCase("smallest 5 of dense 1000 x 1000", partial(prepare_smallest_of_dense, 1000))
    for n in (6000, 12_000, 96_000):
        yield LazyCase(f"spectral norm of a path of {n:,} nodes", partial(prepare_path_norm, n))


def measure_memory():
    a = create_sparse_matrix(40_000, 20_000, 2_700_000, "fast")
    return f"{measure_peak_megabytes(partial(ss.svd, a, k=100)):.0f} MB, of which the result is 48"


def iter_cases():
    for decay, component_counts in (("fast", (1, 10, 100)), ("slow", (1, 100))):
        create_input = partial(create_sparse_matrix, 40_000, 20_000, 2_700_000, decay)
        for k in component_counts:
            name = f"top {k} of sparse 40,000 x 20,000, {decay} decay"
            yield LazyCase(name, partial(prepare_truncated_svd, create_input, k), 2)
    for decay, component_counts in (("fast", (1, 10, 50)), ("slow", (50,))):
        create_input = partial(create_dense_matrix, 8000, 3000, decay)
        for k in component_counts:
            yield LazyCase(
                f"top {k} of dense 8000 x 3000, {decay} decay",
                partial(prepare_truncated_svd, create_input, k),
                1.5,
            )
    other_inputs = {
        "complex 2000 x 1500": partial(create_dense_matrix, 2000, 1500, "fast", np.complex128),
        "float32 4000 x 2000": partial(create_dense_matrix, 4000, 2000, "fast", np.float32),
        "small dense 500 x 300": partial(create_dense_matrix, 500, 300, "fast"),
        "small sparse 2000 x 1000": partial(create_sparse_matrix, 2000, 1000, 20_000, "slow"),
        "a LinearOperator, 20,000 x 10,000": create_linear_operator,
    }
    for name, create_input in other_inputs.items():
        yield LazyCase(f"top 10 of {name}", partial(prepare_truncated_svd, create_input, 10))
    yield LazyCase("top 10 eigenpairs of sparse 20,000 x 20,000", prepare_truncated_eigh)
    yield from iter_smallest_cases()
    yield Metric("memory for the top 100 of sparse 40,000 x 20,000", measure_memory)
