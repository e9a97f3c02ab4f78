from collections import Counter

import numpy as np
import pytest

from petveil.errors import PetveilError
from petveil.storage.store import results

AUDIT = '[audit]\nfolder = "audit"\nothers = 2'


def test_each_pet_meets_its_own_ct_and_strangers_as_the_cohort_changes(bench, connect, monkeypatch):
    def audit_of(patients):
        pictures = [
            results.AuditPicture(f"{kind}{n}", f"p{n}", "s", kind, np.full((8, 8), 10 * n + step, np.uint8))
            for n in patients
            for step, kind in enumerate(("PET", "CT"))
        ]
        monkeypatch.setattr(results, "audit_pictures", lambda folder: {bench.folder / "audit": pictures}[folder])

    bench.write(images=0, tables=AUDIT)
    audit_of(range(5))
    with bench.serving() as links:
        connect(links["ana"]).rate()
    pairs = [sorted((row["image_a"], row["image_b"])) for row in bench.rows()]
    assert all(ct.startswith("CT") and pet.startswith("PET") for ct, pet in pairs)
    assert all([f"CT{n}", f"PET{n}"] in pairs for n in range(5))
    assert list(Counter(image for pair in pairs for image in pair).values()) == [3] * 10

    audit_of(range(6))
    with bench.serving() as links:
        assert [("patient5" in pair) for pair in connect(links["ana"]).rate()] == [True] * 3
    audit_of(range(1, 6))
    with bench.serving() as links:
        seen = connect(links["ben"]).rate()
    assert len(seen) == 15
    assert not any("patient0" in pair for pair in seen)


def test_a_folder_that_is_no_audit_is_named(bench):
    bench.write(images=0, tables=AUDIT)
    with pytest.raises(PetveilError, match=str(bench.folder / "audit")):
        bench.restart()
