"""The published reconstruction, from file to picture, beside the plain recipe: CPU time for one study on one core.

python -m benchmarks.paper_rendering STUDY_FOLDER

The folder holds SUV.nii.gz and CTres.nii.gz. petveil's time also covers storing the volumes, fitting the head, the
default picture and three sets of landmarks.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.plain_recipe import render
from petveil.settings import load_settings
from petveil.stages.audit.scan import audit_scan
from petveil.storage.cohort.scans import find_cohort
from petveil.storage.store.groups import Store


def ours(study: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        store, cohort = Store.open(Path(out), create=True), find_cohort(study)
        for scan in cohort.scans:
            if scan.path in ("SUV.nii.gz", "CTres.nii.gz"):
                audit_scan(store, cohort.root, scan, load_settings(preset="paper"))


def plain(study: Path) -> None:
    render(study / "SUV.nii.gz", is_pet=True)
    render(study / "CTres.nii.gz", is_pet=False)


if __name__ == "__main__":
    # Peak memory only rises, so the smaller goes first.
    for name, work in (("petveil, with loading its libraries", ours), ("petveil", ours), ("plain recipe", plain)):
        start = time.process_time()
        work(Path(sys.argv[1]).resolve())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{name}: {time.process_time() - start:.1f} CPU-s; peak so far {peak} MB")
