"""docs/convention.md transcribed with explicit projectors: slow, and easy to review.

It takes accurate factors, and so has no refinement step.
"""

import numpy as np

EPS, EPS32, TAU = 2.0**-52, 2.0**-23, 3e-13
MAX_PIVOTED_NULL_VECTORS, MAX_PIVOTED_CLUSTER = 32, 128


def compute_score(x):
    return np.sum(x * abs(x))


def compute_projector(columns):
    return columns @ columns.conj().T


def compute_pivoted_basis(projector, count):
    columns, pivots = np.zeros((len(projector), count), projector.dtype), []
    for i in range(count):
        weights = projector.diagonal().real
        pivots.append(pivot := np.argmax(weights >= np.pi / 4 * weights.max()))
        columns[:, i] = q = projector[:, pivot] / np.sqrt(weights[pivot])
        projector = projector - np.outer(q, q.conj())
    return columns, pivots


def compute_complement_basis(projector, rank):
    """Return the basis of the complement of the range of a projector of the given rank."""
    identity, count = np.eye(len(projector)), len(projector) - rank
    if count <= max(rank, MAX_PIVOTED_NULL_VECTORS):
        return compute_pivoted_basis(identity - projector, count)[0]
    first = compute_pivoted_basis(identity - projector, MAX_PIVOTED_NULL_VECTORS)[0]
    W, pivots = compute_pivoted_basis(projector + compute_projector(first), rank + first.shape[1])
    W = W + identity[:, pivots]
    reflector = identity - W @ np.linalg.solve(W[pivots].conj().T, W.conj().T)
    return np.hstack([first, np.delete(reflector, pivots, axis=1)])


def compute_cluster_basis(columns):
    length, count = columns.shape
    if count <= MAX_PIVOTED_CLUSTER:
        return compute_pivoted_basis(compute_projector(columns), count)[0]
    return compute_complement_basis(np.eye(length) - compute_projector(columns), length - count)


def compute_scales(a, values, short, long):
    """Return the scale of each component and the input noise, relative to the largest value."""
    if a is None or not values.any():
        return np.ones(len(values)), 0.0
    is_single = a.dtype in (np.float32, np.complex64)
    a = (a if len(short) == a.shape[1] else a.T).astype(complex) / abs(values).max()
    c, r = np.linalg.norm(a, axis=0), np.linalg.norm(a, axis=1)
    sizes = np.maximum(np.linalg.norm(c[:, None] * short, axis=0), c[c > 0].min())
    if long is not None:
        row_sizes = np.linalg.norm(r[:, None] * long[:, : len(values)], axis=0)
        sizes = np.minimum(sizes, np.sqrt(len(r) / len(c)) * np.maximum(row_sizes, r[r > 0].min()))
    scales = np.clip(np.maximum(100 * sizes, 1000 * abs(values) / abs(values).max()), 1e-12, 1)
    return scales, 2 * EPS32 * (c.max() + r.max()) * is_single


def orient_group(short, long, gap):
    """Return the rotation of one group and its kind. ``gap`` is relative to the group's scale."""
    if short.shape[1] > 1:
        return short.conj().T @ compute_cluster_basis(short), "cluster"
    candidates = [compute_score(short)]
    if long is not None:
        candidates.insert(0, compute_score(short) + compute_score(long))
    for index, g in enumerate(candidates):
        if abs(g) * min(gap, 1) > TAU:
            return np.array([[g.conj() / abs(g)]]), "tie" if index else "data"
    return short.conj().T @ compute_cluster_basis(short), "tie"


def apply_to_svd(U, s, Vh, a=None):
    """Return the canonical ``U``, ``S`` and ``Vh``, and the kinds, given full factors."""
    U, s, V = U.copy(), s.copy(), Vh.conj().T.copy()
    short, long = (V, U) if len(U) >= len(V) else (U, V)
    rtol = TAU * min(np.sqrt(len(s)), 3)
    noise = min(EPS * max(len(long), 16), rtol)
    scales, input_noise = compute_scales(a, s, short, long)
    t = s / (s[0] or 1)
    rank = int(np.cumprod(t > max(noise, input_noise) * scales).sum())
    s[rank:], t = 0, np.append(t[:rank], 0)
    start, kinds = 0, []
    while start < rank:
        scale = scales[start]
        tolerance = np.clip(1e-3 * t[start], noise * scale, max(rtol, input_noise) * scale)
        stop = start + np.count_nonzero(t[start] - t[start:rank] <= tolerance)
        gap = min(t[start - 1] - t[start] if start else np.inf, t[stop - 1] - t[stop])
        rotation, kind = orient_group(short[:, start:stop], long[:, start:stop], gap / scale)
        for side in (U, V):
            side[:, start:stop] = side[:, start:stop] @ rotation
        kinds += [kind] * (stop - start)
        start = stop
    for side in (U, V):
        side[:, rank:] = compute_complement_basis(compute_projector(side[:, :rank]), rank)
    return U, s, V.conj().T, kinds + ["null"] * (len(s) - rank)


def apply_to_eigh(w, X, a=None):
    """Return the canonical eigenvectors, given ascending eigenvalues and all their vectors."""
    X, n = X.copy(), len(w)
    rtol = TAU * min(np.sqrt(n), 3)
    scales, input_noise = compute_scales(a, w, X, None)
    noise = max(min(4 * EPS * max(n, 16), rtol), input_noise)
    t, stop = w / (abs(w).max() or 1), n
    while stop:
        first, scale = t[stop - 1], scales[stop - 1]
        tolerance = np.clip(1e-3 * abs(first), noise * scale, max(rtol, input_noise) * scale)
        start = stop - 1
        while start and first - t[start - 1] <= max(tolerance, noise * scales[start - 1]):
            start, tolerance = start - 1, max(tolerance, noise * scales[start - 1])
        gap = min(t[stop] - first if stop < n else 1, t[start] - t[start - 1] if start else 1)
        X[:, start:stop] = X[:, start:stop] @ orient_group(X[:, start:stop], None, gap / scale)[0]
        stop = start
    return X
