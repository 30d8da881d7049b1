"""Results stored under each version of the convention.

``python -m tests.golden`` makes the file from gesvd and the plain transcription of the rule.
"""

from pathlib import Path

import numpy as np
from scipy import linalg

import steadysvd as ss
from tests import reference_convention
from tests.families import iter_families

PATH = Path(__file__).parent / "stored" / f"convention-{ss.CONVENTION_VERSION}.npz"


def verify_stored_results(path=PATH, changed_families=()):
    with np.load(path) as stored:
        records = {name: stored[name] for name in stored}
    assert len(records) > 100
    for name, record in records.items():
        if name.split("-")[0] in changed_families:
            continue
        # One array holds the three: A top left, U beside it and Vh under it.
        m, n = map(int, name.split(" ")[1:])
        a, U, Vh = record[:m, :n], record[:m, n:], record[m:, :n]
        for engine in ("jacobi", "qr", "lapack", "gram"):
            result = ss.svd(a, full_matrices=True, engine=engine)
            np.testing.assert_allclose(result.U, U, 0, 1e-3, err_msg=f"{name} by {engine}")
            np.testing.assert_allclose(result.Vh, Vh, 0, 1e-3, err_msg=f"{name} by {engine}")


def _store_results():
    records = {}
    for name, a in iter_families(7):
        if name.endswith(("/3", "/4", "/8")) and not ss.svd(a).diagnostics.fragile.any():
            factors = linalg.svd(a, lapack_driver="gesvd")
            U, _, Vh, _ = reference_convention.apply_to_svd(*factors, a)
            U, Vh = (np.round(factor * 2**14) / 2**14 for factor in (U, Vh))
            record = np.block([[a, U], [Vh, np.zeros(a.shape[::-1])]])
            records[f"{name.replace('/', '-')} {a.shape[0]} {a.shape[1]}"] = record
    np.savez_compressed(PATH, **records)


if __name__ == "__main__":
    _store_results()
