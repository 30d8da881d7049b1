"""The top k by block Lanczos equal the leading components of the dense canonical result."""

import tracemalloc
from types import SimpleNamespace

import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import io, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import steadysvd as ss
from steadysvd._core.options import Options
from steadysvd._engines.lanczos import iteration as lanczos
from steadysvd._linalg.partial import compute_right_vectors
from steadysvd._utils import progress
from tests.agreement import adjoint, assert_same, compute_reference_svd
from tests.engines.iterative import as_implicit, assert_triplets
from tests.families import iter_families

SINGLE_EPS = 1e-9


def build_matrix(values, m, n, dtype=float, seed=0):
    rng = np.random.default_rng(seed)

    def draw_basis(length):
        x = rng.standard_normal((length, len(values)))
        return np.linalg.qr(x + 1j * rng.standard_normal(x.shape) if dtype is complex else x)[0]

    return draw_basis(m) * values @ adjoint(draw_basis(n))


def draw_sparse(m, n, density, seed=0):
    rng = np.random.default_rng(seed)
    return sparse.random_array((m, n), density=density, rng=rng, data_sampler=rng.standard_normal)


def run_lanczos(a, **options):
    result = ss.svd(a, engine="lanczos", **options)
    assert result.engine == "lanczos"
    return result


def assert_leading(result, expected, name=""):
    """As ``assert_same``, and the margins and flags agree too."""
    assert_same(result, expected, name)
    ours, theirs = result.diagnostics, expected.diagnostics[: len(result.S)]
    assert ours.tau == theirs.tau, name
    is_firm = theirs.margin > 1e-9
    assert not ours.fragile[is_firm].any(), name
    assert np.allclose(ours.margin[is_firm], theirs.margin[is_firm], rtol=0.05, atol=0), name


@pytest.mark.parametrize(("form", "start"), [(np.asarray, 0), (sparse.csr_array, 1)])
def test_families_equal_the_dense_result(form, start):
    for name, a in list(iter_families(0))[start::2]:
        expected, count = compute_reference_svd(a), min(a.shape)
        for k in {1, (count + 1) // 2, count}:
            assert_leading(run_lanczos(form(a), k=k), expected, (name, k))
        values = ss.svdvals(form(a), k=(count + 1) // 2, engine="lanczos")
        assert np.abs(values - expected.S[: len(values)]).max() <= 1e-13 * expected.S[0], name


def test_single_precision_gets_the_decisions_of_the_dense_engine():
    for name, a in iter_families(1):
        single = a.astype(np.complex64 if np.iscomplexobj(a) else np.float32)
        result = run_lanczos(single, k=(min(a.shape) + 3) // 4)
        expected = ss.svd(single, engine="lapack")
        assert (result.U.dtype, result.Vh.dtype, result.S.dtype) == (*[single.dtype] * 2, "f")
        assert result.diagnostics.tau == expected.diagnostics.tau
        assert_same(result, expected, name, SINGLE_EPS)


def test_single_precision_ties_are_solved_again_in_double():
    half = build_matrix(np.linspace(2, 1, 150), 150, 150).astype(np.float32)
    a = np.kron(np.float32([[1, -1], [-1, 1]]), half)
    result, expected = run_lanczos(a, k=4), compute_reference_svd(a.astype(float))
    assert list(result.diagnostics.kind) == ["tie"] * 4
    assert np.abs(result.Vh - expected.Vh[:4]).max() < 1e-7


def test_matrix_market_collection(shared_data):
    paths = sorted((shared_data / "matrices" / "mtx").glob("*.mtx"))
    assert paths
    for path in paths:
        a = sparse.coo_array(io.mmread(path, spmatrix=False))
        expected = compute_reference_svd(a.toarray() + 0.0)
        for k in {1, min(6, *a.shape), min(40, *a.shape)}:
            assert_leading(run_lanczos(a, k=k), expected, (path.name, k))


SPECTRA = {
    "flat": np.linspace(2, 1, 200),
    "harmonic": 1 / np.arange(1, 201),
    "down_to_rounding": 0.5 ** np.arange(200),
    "outlier": np.r_[1e7, np.linspace(2, 1, 199)],
    "rank_5": np.r_[5.0, 4, 3, 2, 1],
    "steps": np.repeat([4, 3, 1e-3, 1e-9, 1e-10], [3, 11, 9, 30, 100]),
    "nearly_repeated": np.r_[2 + 1e-10 * np.arange(9)[::-1], np.linspace(1.9, 1, 191)],
}


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("name", SPECTRA)
def test_known_spectra(name, dtype):
    values = np.pad(SPECTRA[name], (0, 200 - len(SPECTRA[name])))
    for shape in ((260, 200), (200, 230)):
        a = build_matrix(values, *shape, dtype)
        expected = compute_reference_svd(a)
        for k in (1, 8, 45):
            result = run_lanczos(a, k=k)
            assert_leading(result, expected, k)
            assert_triplets(a, result, 3e-13 * np.sqrt(200))
            for computed in (result.S, ss.svdvals(a, k=k, engine="lanczos")):
                assert np.abs(computed - values[:k]).max() <= 1e-13 * values[0]


@given(st.data())
def test_any_multiplicities_and_any_k(data):
    levels = data.draw(st.lists(st.sampled_from([1, 0.99, 0.5, 1e-3, 1e-8]), max_size=30))
    tail = data.draw(st.sampled_from([0, 1e-5, 0.9])) * np.linspace(1, 0.1, 60)
    values = np.sort([1, *levels, *tail])[::-1]
    shape = len(values) + data.draw(st.integers(0, 9)), len(values) + data.draw(st.integers(0, 9))
    a = build_matrix(values, *shape, data.draw(st.sampled_from([float, complex])))
    k = data.draw(st.integers(1, min(shape)))
    assert_leading(run_lanczos(a, k=k), compute_reference_svd(a))


@pytest.mark.parametrize("engine", ["auto", "lanczos"])
def test_faults_of_other_sparse_solvers(engine):
    def build_diagonal(values):
        return sparse.diags_array(np.asarray(values, float)).tocsr()

    for k in (3, 5):
        assert (
            pytest.approx([5, 4, 3, 2, 1][:k])
            == ss.svd(build_diagonal([5, 4, 3, 2, 1]), k=k, engine=engine).S
        )

    U, S, Vh = ss.svd(sparse.csr_array((30, 20)), k=2, engine=engine)
    assert np.array_equal(U, np.eye(30, 2))
    assert np.array_equal(Vh, np.eye(2, 20))
    assert not S.any()

    for scale in (1e-170, 1e170, 1e-305, 1e305):
        U, S, Vh = ss.svd(build_diagonal(np.arange(1, 101) * scale), k=3, engine=engine)
        assert np.abs(S / scale - [100, 99, 98]).max() < 1e-11
        assert np.abs(Vh - np.eye(100)[:-4:-1]).max() < 1e-10

    repeated = build_diagonal(np.r_[[10] * 6, np.linspace(9.9, 1, 194)])
    for k in (1, 4, 6):
        result = ss.svd(repeated, k=k, engine=engine)
        assert np.abs(result.Vh - np.eye(k, 200)).max() < 1e-10
        assert not result.diagnostics.fragile.any()
        assert np.abs(ss.svdvals(repeated, k=k, engine=engine) - 10).max() < 1e-12

    assert len(ss.svd(build_diagonal(np.arange(1, 9)), energy=0.9, engine=engine).S) == 5


def test_high_multiplicity_in_a_matrix_too_large_for_the_dense_engines():
    values = np.r_[[10.0] * 70, np.linspace(9, 1, 4930)]
    result = run_lanczos(sparse.diags_array(values), k=3)
    assert result.engine == "lanczos"
    assert np.abs(result.Vh - np.eye(3, 5000)).max() < 1e-10
    assert not result.diagnostics.fragile.any()


def test_an_incomplete_group_is_flagged_fragile():
    a = sparse.diags_array(np.r_[3.0, 2.0, np.ones(10_000)])
    result = ss.svd(a, k=5)
    assert pytest.approx([3, 2, 1, 1, 1], abs=1e-13) == result.S
    assert list(result.diagnostics.kind) == ["data"] * 2 + ["cluster"] * 3
    assert list(result.diagnostics.fragile) == [False] * 2 + [True] * 3
    assert_triplets(a, result)


def test_an_incomplete_group_falls_back_to_a_dense_engine():
    result = ss.svd(sparse.eye_array(700), k=3)
    assert np.abs(result.Vh - np.eye(3, 700)).max() < 1e-13
    assert not result.diagnostics.fragile.any()


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("shape", [(150, 90), (90, 150)])
def test_every_kind_of_input(shape, dtype, tmp_path):
    a = build_matrix(0.9 ** np.arange(90), *shape, dtype)
    np.save(tmp_path / "a.npy", a)
    forms = [
        np.asfortranarray(a),
        np.repeat(a, 2, axis=1)[:, ::2],
        a.astype(a.dtype.newbyteorder()),
        np.load(tmp_path / "a.npy", mmap_mode="r"),
        *(sparse.coo_array(a).asformat(name) for name in ("coo", "csr", "csc", "bsr", "lil")),
        sparse.csr_matrix(a),
        aslinearoperator(a),
        aslinearoperator(a.T).T,
        as_implicit(a),
        dask.array.from_array(a, chunks=(80, 70)),
    ]
    expected = compute_reference_svd(a)
    for form in forms:
        assert_leading(run_lanczos(form, k=7), expected, type(form))
        assert len(run_lanczos(form, energy=0.9).S) == 11


def test_integer_duplicates_do_not_wrap():
    entries = np.uint8([200, 100, 7]), ([0, 0, 1], [0, 0, 1])
    assert pytest.approx([300, 7]) == run_lanczos(sparse.coo_array(entries, (3, 3)), k=2).S
    rows = sparse.csr_array((np.uint8([200, 100, 250]), [0, 0, 1], [0, 2, 3, 3]), (3, 3))
    for a in (rows, sparse.csr_array((rows.data + 0.0, rows.indices, rows.indptr), (3, 3))):
        assert pytest.approx([300]) == run_lanczos(a, energy=0.55).S
        assert a.nnz == 3


@pytest.mark.parametrize("energy", [0.1, 0.5, 0.99, 1.0])
@pytest.mark.parametrize("name", ["flat", "harmonic", "rank_5", "steps"])
def test_energy_retains_as_many_as_the_dense_engines(name, energy):
    a = build_matrix(SPECTRA[name], 220, 200)
    result = run_lanczos(a, energy=energy)
    assert len(result.S) == len(ss.svd(a, energy=energy, engine="lapack").S)
    assert_leading(result, compute_reference_svd(a))


def test_energy_at_the_ends_of_the_range():
    assert list(run_lanczos(sparse.csr_array((9, 9)), energy=0.5).S) == [0]
    assert len(run_lanczos(np.diag([1.5e308, 1.4e308, 1.3e308]), energy=0.6).S) == 2
    with pytest.raises(ValueError, match="too large"):
        run_lanczos(np.full((9, 9), 1e308), k=1)


def test_tol_saves_products_and_raises_tau():
    a, calls = sparse.diags_array(np.linspace(2, 1, 1000)).tocsr(), []
    counting_operator = LinearOperator(
        a.shape, lambda x: calls.append(0) or a @ x, a.T.dot, dtype=float
    )
    run_lanczos(counting_operator, k=3)
    exact_count = len(calls)
    result = run_lanczos(counting_operator, k=3, tol=1e-4)
    assert len(calls) - exact_count < 0.7 * exact_count
    assert result.diagnostics.tau >= 1e-4
    assert_triplets(a, result, 1e-4)


def test_tol_loses_no_value_of_a_cluster():
    values = np.r_[10 + 1e-6 * np.arange(9)[::-1], np.linspace(2, 1, 191)]
    assert np.abs(run_lanczos(build_matrix(values, 220, 200), k=9, tol=1e-4).S - 10).max() < 1e-3


def test_tol_leaves_no_deflation_error_among_small_values():
    values = np.r_[np.linspace(2, 1, 40), 1e-7 * np.linspace(2, 1, 160)]
    a = build_matrix(values, 220, 200)
    result = run_lanczos(a, k=43, tol=1e-2)
    assert np.abs(result.S / values[:43] - 1).max() < 1e-2
    assert_triplets(a, result, 1e-2)


def test_tau_is_never_below_what_the_iteration_resolves():
    a = build_matrix(SPECTRA["harmonic"], 700, 600)
    assert ss.svd(a, k=3, tau=1e-16).engine == "lapack"
    assert run_lanczos(a, k=3, tau=1e-16).diagnostics.tau == 3e-13


def test_tau_sets_the_groups():
    a = build_matrix(np.r_[2 + 1e-7, 2, np.linspace(1.5, 1, 98)], 120, 100)
    result, expected = run_lanczos(a, k=1, tau=1e-6), ss.svd(a, tau=1e-6, engine="lapack")
    assert result.diagnostics.kind[0] == "cluster"
    assert np.abs(result.Vh - expected.Vh[:1]).max() < 1e-11


@pytest.mark.parametrize("shape", [(150, 90), (90, 150), (12, 150)])
def test_one_sided_orients_v_as_eigh_does(shape):
    values = 0.8 ** np.arange(min(shape))
    a = build_matrix(values, *shape)
    result = compute_right_vectors(a, Options(k=4, engine="lanczos"))
    assert result.U is None
    assert np.abs(result.Vh.T - ss.eigh(a.T @ a).eigenvectors[:, :-5:-1]).max() < 1e-11
    assert result.next_value == pytest.approx(values[4], rel=0.01)


def test_bits_do_not_depend_on_the_threads():
    dense = np.random.default_rng(0).standard_normal((2500, 900)) / np.arange(1, 901)
    rows = (draw_sparse(40_000, 30_000, 3e-4) / np.arange(1, 30_001)).tocsr()
    for a in (dense, rows, rows.T):
        first, *others = (run_lanczos(a, k=25, workers=workers) for workers in (1, 2, 5))
        assert_triplets(a, first)
        assert all(
            np.array_equal(*pair) for other in others for pair in zip(first, other, strict=True)
        )


@pytest.mark.parametrize("form", ["sparse", "tall sparse", "single", "integers"])
def test_memory_stays_far_below_a_copy(form, monkeypatch):
    monkeypatch.setattr("steadysvd.operators.dense._MAX_COPIED_BYTES", 0)
    if "sparse" in form:
        m, n = (200_000, 60) if "tall" in form else (20_000, 9_000)
        a = (draw_sparse(m, n, 5 / n) / np.arange(1, n + 1)).tocsr()
    else:
        a = np.random.default_rng(0).standard_normal((3000, 2000)) * 1e6 / np.arange(1, 2001)
        a = a.astype(np.float32 if form == "single" else np.int32)
    ss.svd(a, k=3)
    tracemalloc.start()
    result = ss.svd(a, k=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.engine == "lanczos"
    assert peak < 20e6


def test_the_cost_model_selects_the_faster_engine():
    rng = np.random.default_rng(0)
    noise, graded = rng.standard_normal((20_000, 150)), build_matrix(SPECTRA["harmonic"], 700, 600)
    assert ss.svd(graded, k=5).engine == "lanczos"
    assert ss.svd(graded, k=400).engine != "lanczos"
    assert ss.svd(noise, k=5).engine != "lanczos"


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csc_array, dask.array.asarray]
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_entry_is_named(form, value):
    a = np.eye(9, 7)
    a[5, 2] = a[6, 1] = value
    with pytest.raises(ValueError, match=rf"entry \(5, 2\) is {value}"):
        run_lanczos(form(a), k=2)
    result = run_lanczos(form(a), k=2, nonfinite="nan")
    assert all(np.isnan(np.asarray(part)).all() for part in result)
    assert list(result.diagnostics.kind) == ["nonfinite"] * 2
    assert np.isnan(ss.svdvals(form(a), k=2, engine="lanczos", nonfinite="nan")).all()


def test_faulty_operators_get_a_clear_error():
    a = build_matrix(SPECTRA["flat"], 200, 200, complex)
    faults = [
        (a.dot, None, complex, TypeError, "adjoint"),
        (a.dot, a.T.dot, complex, ValueError, "adjoint of a is wrong"),
        (a.dot, (1.0001 * adjoint(a)).dot, complex, ValueError, "adjoint of a is wrong"),
        (lambda x: x * np.nan, lambda x: x, float, ValueError, "not finite"),
        (a.dot, adjoint(a).dot, float, TypeError, "products are complex"),
    ]
    for matvec, rmatvec, dtype, error, message in faults:
        with pytest.raises(error, match=message):
            run_lanczos(LinearOperator(a.shape, matvec, rmatvec, dtype=dtype), k=2)


def test_an_operator_that_changes_raises():
    a, calls = build_matrix(SPECTRA["harmonic"], 200, 200), []

    def apply_with_drift(x):
        calls.append(0)
        return a @ x * (1 + 1e-6 * max(0, len(calls) - 4))

    with pytest.raises(np.linalg.LinAlgError, match="not those of one matrix"):
        run_lanczos(LinearOperator(a.shape, apply_with_drift, a.T.dot, dtype=float), k=2)


def test_an_operator_in_single_precision_raises_tau():
    a = build_matrix(SPECTRA["harmonic"], 260, 200).astype(np.float32)
    products = (lambda x, m=m: m @ x.astype(np.float32) for m in (a, a.T))
    result = run_lanczos(LinearOperator(a.shape, *products, dtype=np.float32), k=4)
    assert result.diagnostics.tau >= 1e-6
    assert np.abs(result.Vh - compute_reference_svd(a.astype(float)).Vh[:4]).max() < 1e-5


def test_no_convergence_raises(monkeypatch):
    monkeypatch.setattr(lanczos, "_MAX_STEPS", 50)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        ss.svd(as_implicit(sparse.diags_array(np.linspace(1, 2, 5000)).tocsr()), k=2)


def test_progress_is_reported():
    reports = []
    listener = SimpleNamespace(
        show_progress=lambda *report: reports.append(report), show_notice=len
    )
    with progress.report_to(listener):
        run_lanczos(build_matrix(SPECTRA["flat"], 200, 200), k=6)
    assert reports[0] == ("converging", 0, 6)
    assert reports[-1] == ("converging", 6, 6)


@pytest.mark.parametrize("form", ["coo", "csc"])
@pytest.mark.parametrize("shape", [(300, 200), (200, 300), (400, 6)])
@pytest.mark.parametrize("dtype", [float, complex])
def test_empty_rows_and_columns_change_no_vector(shape, dtype, form):
    rng = np.random.default_rng(0)
    rows, columns = (np.r_[0, 2, rng.integers(0, length, 10)] for length in shape)
    a = sparse.coo_array(
        (rng.choice([1, -1, 2, 1j if dtype is complex else 3], 12), (rows, columns)), shape
    )
    expected = compute_reference_svd(a.toarray() + 0.0)
    for k in (1, 5, min(20, *shape)):
        assert_leading(run_lanczos(a.asformat(form), k=k), expected, k)
    assert len(run_lanczos(a, energy=0.8).S) == len(ss.svd(a.toarray(), energy=0.8).S)


def test_a_huge_matrix_with_few_entries_is_trimmed():
    n, indices = 10**6, np.arange(100) * 9973
    a = sparse.coo_array((np.ones(100), (indices, indices[::-1])), (n, n))
    tracemalloc.start()
    result = ss.svd(a, k=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6  # the result takes 32 MB
    assert np.allclose(result.Vh[[0, 1], indices[:2]], 1)
    assert np.allclose(result.U[indices[:-3:-1], [0, 1]], 1)
    a.data[3] = np.nan
    with pytest.raises(ValueError, match=rf"entry \({indices[3]}, {indices[-4]}\) is nan"):
        ss.svd(a, k=2)
