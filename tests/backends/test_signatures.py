"""The one signature of each public function: its keywords, its pickling, and its plan."""

import pickle

import numpy as np
import pytest

import steadysvd as ss


@pytest.mark.parametrize(
    ("function", "keyword", "equivalent"),
    [
        ("svd", "compute_uv", "svdvals"),
        ("svd", "lapack_driver", "engine="),
        ("svd", "some", "full_matrices="),
        ("svdvals", "n_components", "k="),
        ("eigh", "UPLO", "both triangles"),
        ("eigh", "eigvals_only", "eigvalsh"),
        ("eigh", "subset_by_index", "which="),
        ("eigh", "misspelled", "unexpected keyword"),
    ],
)
def test_a_peers_keyword_raises_and_names_the_equivalent(function, keyword, equivalent):
    with pytest.raises(TypeError, match=equivalent):
        getattr(ss, function)(np.eye(2), **{keyword: 1})


def test_functions_and_results_can_be_pickled():
    assert pickle.loads(pickle.dumps(ss.svd)) is ss.svd
    result = pickle.loads(pickle.dumps(ss.svd(np.eye(2), k=np.int64(1))))
    assert result.diagnostics.kind.tolist() == ["cluster"]


@pytest.mark.parametrize("options", [{}, {"k": 1, "which": "smallest"}, {"engine": "lapack"}])
def test_explain_plan_gives_the_plan_of_the_call(options):
    a = np.diag([3.0, 2.0, 1.0])
    assert ss.explain_plan(a, **options) == ss.svd(a, **options).info.plan
    for b in (None, np.stack([a, a])):
        assert (
            ss.explain_plan(a, b, operation="eigh", **options) == ss.eigh(a, b, **options).info.plan
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operation": "qr"}, "operation must be one of"),
        ({"operation": "eigh", "energy": 0.5}, "has no argument 'energy'"),
        ({"b": np.eye(2)}, "b is for operation='eigh'"),
    ],
)
def test_explain_plan_rejects_what_the_call_would(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ss.explain_plan(np.eye(2), **options)
