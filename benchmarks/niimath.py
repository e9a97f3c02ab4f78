"""Time `petveil deface` beside `niimath -deface` (pip install niimath) on a cohort's head CTs.

niimath needs a template and a mask of what to keep. It gets the first CT, and petveil's region for that CT; a scan
counts as registered if niimath's mask then overlaps petveil's. petveil's time includes both audits and the report.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.measuring import measure, petveil


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--name", default="CT.nii.gz")
    parser.add_argument("--scans", type=int, default=60)
    args = parser.parse_args()
    scans = sorted(args.cohort.glob(f"*/*/{args.name}"))[: args.scans]
    niimath = next(Path(sys.prefix).glob("lib/*/site-packages/niimath/bin/niimath"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for part, chosen in (("few", scans[: len(scans) // 3]), ("all", scans)):
            (folder / part).mkdir()
            for number, scan in enumerate(chosen):
                (folder / part / f"p{number}_ct.nii.gz").symlink_to(scan.resolve())
        few, ours = (petveil("deface", folder / part, "--out", folder / f"{part}-out") for part in ("few", "all"))
        regions = [nib.load(folder / f"all-out/masks/p{number}_ct.nii.gz") for number in range(len(scans))]
        nib.save(nib.Nifti1Image(1 - np.asanyarray(regions[0].dataobj), regions[0].affine), folder / "keep.nii")
        times = []
        for scan, region in zip(scans, regions, strict=True):
            cost = measure(niimath, scan, "-deface", scans[0], folder / "keep.nii", folder / "theirs.nii.gz")
            removed = nib.load(folder / "theirs.nii.gz").get_fdata() != nib.load(scan).get_fdata()
            if removed[np.asanyarray(region.dataobj) > 0].mean() > 0.7:
                times.append(cost.cpu)
    each, slope = ours.cpu / len(scans), (ours.cpu - few.cpu) / (len(scans) - len(scans) // 3)
    print(f"niimath registered {len(times)} of {len(scans)}, at {np.mean(times):.2f} s of CPU a scan")
    print(f"petveil: {each:.2f} s a scan with start-up, {np.mean(times) / each:.1f} times as fast")
    print(f"  {slope:.2f} s for each further scan, {np.mean(times) / slope:.1f} times as fast")


if __name__ == "__main__":
    main()
