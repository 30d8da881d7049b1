from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import steadysvd as ss
from steadysvd._utils import storage
from tests.paths import assert_same, build_analytic_path, iter_damaged_copies

T = np.linspace(0, 1, 21)
VALUES = np.column_stack([3 - T, 2.02 + T, 1 + 0 * T, 1 + 0 * T])


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("options", [{}, {"k": 3}, {"k": 2, "match": True}, {"noise": 0.01}])
def test_frame_by_frame_and_resumed_it_equals_track(options, is_complex, tmp_path):
    a = build_analytic_path(VALUES, 4, 6, is_complex)[0]
    a[[0, 7]] = 0
    full_result, tracker = ss.track(a, **options), ss.Tracker(**options)
    for t, frame in enumerate(a):
        if t in (0, 1, 8, 15):
            tracker.save(tmp_path / "state")
            tracker = ss.Tracker.load(tmp_path / "state")
        result, expected = tracker.update(frame), full_result.part(t)
        assert_same(result, expected)
        assert_same([result.overlap, result.permutation], [expected.overlap, expected.permutation])
        result.U[:] = result.Vh[:] = np.nan  # the caller's arrays are not the tracker's
    assert tracker.frames == len(a)


def test_a_batch_is_one_frame_of_several_tracks():
    a = np.random.default_rng(0).standard_normal((6, 2, 3, 4, 2)).astype(np.float32)
    tracker = ss.Tracker(match=True)
    assert_same(
        map(np.stack, zip(*map(tracker.update, a), strict=True)), ss.track(a, match=True), 1e-6
    )


def test_sparse_frames_and_a_change_of_field():
    tracker = ss.Tracker(k=1)
    diagonal = np.linspace(1, 2, 100) + 5 * np.eye(100)[3]
    for factor in (1, -1, 1j, 1):
        U, S, Vh = tracker.update(sparse.diags_array(factor * diagonal))
        assert_same([U[3], S, Vh[0]], [[factor], [diagonal[3]], np.eye(100)[3]], 1e-9)


def test_an_invalid_frame_changes_nothing():
    a = build_analytic_path(VALUES, 4, 4)[0]
    tracker = ss.Tracker()
    with pytest.raises(ValueError, match="not finite"):
        tracker.update([[np.inf]])
    tracker.update(a[0])
    with pytest.raises(ValueError, match=r"earlier frames had shape \(4, 4\)"):
        tracker.update(np.eye(3))
    with pytest.raises(ValueError, match=r"entry \(0, 0\) is nan"):
        tracker.update(a[1] * np.nan)
    assert_same(tracker.update(a[1]), ss.track(a).part(1))
    assert tracker.frames == 2


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 1.5}, {"noise": -1}, {"match": 2}])
def test_options_are_checked_at_once(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        ss.Tracker(**options)


def test_the_first_version_of_the_file_still_opens():
    # Saved after diag(2, 1) and diag(1, 2), with k=1 and match=True.
    tracker = ss.Tracker.load(Path(__file__).parents[1] / "stored" / "tracker-1.npz")
    assert (tracker.frames, tracker.k, tracker.match) == (2, 1, True)
    assert_same(tracker.update(np.diag([-1.0, 3.0])), ([[-1], [0]], [1], [[1, 0]]))


def test_a_damaged_file_raises_or_loads(tmp_path):
    path, tracker = tmp_path / "state.npz", ss.Tracker(k=2, noise=0.1)
    tracker.update(np.eye(3))
    tracker.save(path)
    refusals = []
    for _ in iter_damaged_copies(path, "tracker"):
        try:
            loaded = ss.Tracker.load(path)
        except ValueError as error:
            refusals.append(str(error))
        else:
            assert np.isfinite(loaded.update(np.eye(3)).U).all()
    assert len(refusals) > 100
    assert all(str(path) in refusal for refusal in refusals)


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    storage.save_archive(tmp_path / "state", "tracker", 2, {})
    with pytest.raises(ValueError, match="upgrade"):
        ss.Tracker.load(tmp_path / "state")
