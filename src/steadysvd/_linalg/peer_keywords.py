"""Errors that name the equivalent of a keyword from NumPy, SciPy, torch, JAX or scikit-learn."""

from collections.abc import Callable
from functools import wraps

_DETERMINISTIC = "leave it out, since the result depends on no starting vector or seed"
_UNMODIFIED = "leave it out, since the input is never modified"
_CONVERGED = "leave it out, since iteration runs until it converges; tol= stops it earlier"
_BOTH_TRIANGLES = "both triangles are read, so pass the whole Hermitian matrix"

_SHARED_EQUIVALENTS = {
    **dict.fromkeys(("lapack_driver", "driver", "solver", "algorithm", "method"), "use engine="),
    **dict.fromkeys(("n_components", "rank", "q", "nev"), "use k="),
    **dict.fromkeys(("v0", "rng", "random_state", "seed"), _DETERMINISTIC),
    **dict.fromkeys(("overwrite_a", "overwrite_b"), _UNMODIFIED),
    **dict.fromkeys(("maxiter", "ncv", "n_iter", "niter", "n_oversamples"), _CONVERGED),
    **dict.fromkeys(("subset_by_index", "largest"), "use k= with which='largest' or 'smallest'"),
    "n_jobs": "use workers=",
    "check_finite": "leave it out, since the input is always checked",
}
SVD_EQUIVALENTS = {
    **_SHARED_EQUIVALENTS,
    **dict.fromkeys(("compute_uv", "return_singular_vectors"), "use svdvals for the values alone"),
    "some": "use full_matrices=, which has the opposite meaning",
    "hermitian": "leave it out, or use eigh",
    "flip_sign": "leave it out, since the signs always follow the convention",
}
EIGH_EQUIVALENTS = {
    **_SHARED_EQUIVALENTS,
    **dict.fromkeys(("UPLO", "lower", "upper", "symmetrize_input"), _BOTH_TRIANGLES),
    **dict.fromkeys(("eigvals_only", "return_eigenvectors"), "use eigvalsh for the values alone"),
    "M": "pass it as b",
    "sigma": "use which='smallest' for the least eigenvalues",
    "subset_by_value": "select the columns by their eigenvalues afterwards",
    "type": "only a @ x = w * b @ x is solved, which is type=1",
}


def explain_peer_keywords[**P, R](
    equivalents: dict[str, str],
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make a function reject each keyword of ``equivalents`` with its advice."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            for keyword in kwargs:
                if keyword in equivalents:
                    raise TypeError(
                        f"{function.__name__}() has no argument {keyword!r}: "
                        f"{equivalents[keyword]}. steadysvd.compat has other libraries' signatures"
                    )
            return function(*args, **kwargs)

        return call

    return decorate
