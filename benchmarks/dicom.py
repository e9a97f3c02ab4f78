"""Time DICOM's index, and a whole release beside the three programs that it replaces, on synthetic files.

python -m benchmarks.dicom index FOLDER FILES
python -m benchmarks.dicom release FOLDER PEERS

PEERS is a Python 3.11 environment of its own, with dcm2niix, niimath and dicom-anonymizer from PyPI.
"""

import resource
import shutil
import sys
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np

from benchmarks.measuring import measure, petveil, read_rows
from petveil.flows.runtime.indexing import Indexer
from petveil.pipeline.grid import Grid
from petveil.pipeline.phantom.study import Scene, draw_study
from petveil.settings import Compute
from petveil.storage.cohort.phantoms import save_volume
from petveil.storage.cohort.scans import find_cohort
from petveil.storage.formats.dicom.encoding import encode_file
from petveil.storage.formats.dicom.synthetic import Study

SLICES, STUDIES = 500, 3
CT_PIXELS, PET_PIXELS = 512, 168


def write_tiny_files(export: Path, files: int) -> None:
    affine = np.array([[0, 0, -1, 0], [0, -1, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1.0]])
    slices = [(encode_file(h, v.tobytes()), h) for h, v in Study("P000000").ct(Grid(np.zeros((SLICES, 4, 4)), affine))]
    keywords = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "PatientID")
    texts = [[header.text(keyword).encode() for keyword in keywords] for _, header in slices]
    for patient in range(files // SLICES):
        (export / str(patient)).mkdir(parents=True)
        for number, ((content, _), own) in enumerate(zip(slices, texts, strict=True)):
            for text in own:
                content = content.replace(text, text[:-6] + b"%06d" % patient)
            (export / f"{patient}/{number}").write_bytes(content)


def index(folder: Path, files: int) -> None:
    """What a run does before its first audit: list, index on every core, group, and save. Then the same again."""
    if not (folder / "export").exists():
        write_tiny_files(folder / "export", files)
    shutil.rmtree(folder / "out", ignore_errors=True)
    for run in ("first run", "rerun"):
        before, indexer = _cpu(), Indexer(folder / "out", Compute())
        series = len(find_cohort(folder / "export", index=indexer).scans)
        indexer.save(())
        own, worker = (resource.getrusage(who).ru_maxrss / 1024 for who in _BOTH)
        print(f"{run}: {series:,} series, {_cpu() - before:.1f} s CPU, peak {own:.0f} MB; a worker {worker:.0f} MB")
        del indexer


_BOTH = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)


def _cpu() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in _BOTH)


def write_whole_body(folder: Path, patient: int) -> None:
    """From the crown to the groin in slices of 3 mm, over 500 mm, at the matrix sizes of a clinical scanner."""
    study = draw_study(0, patient, Scene(bottom="groin", width=500))

    def resized(voxels: np.ndarray, pixels: int) -> Grid:
        planes = np.stack([cv2.resize(np.ascontiguousarray(plane), (pixels, pixels)) for plane in voxels.T])
        steps = np.diag([*(np.array(voxels.shape[:2]) / pixels), 1, 1])
        steps[:2, 3] = (steps.diagonal()[:2] - 1) / 2
        return Grid(planes, (study.affine @ steps)[:, [2, 1, 0, 3]])

    Study(f"P{patient}").write(folder, resized(study.ct, CT_PIXELS), resized(study.pet, PET_PIXELS))


def release(folder: Path, peers: Path) -> None:
    export, one = folder / "export", folder / "export/0"
    for patient in range(STUDIES):
        if not (export / str(patient)).exists():
            write_whole_body(export / str(patient), patient)
    shutil.rmtree(work := folder / "work", ignore_errors=True)
    (work / "heads").mkdir(parents=True)
    for patient in (0, STUDIES):  # the second is niimath's template; this run also compiles petveil's kernels
        head = draw_study(0, patient, Scene(width=320))
        save_volume(work / f"heads/p{patient}_ct.nii.gz", head.ct.round().astype("i2"), head.affine)
    petveil("deface", work / "heads", "--out", work / "regions")
    alone, together = (petveil("deface", where, "--out", work / where.name, "--workers=1") for where in (one, export))
    if {row["outcome"] for row in read_rows(work / "export/scans.csv")} != {"defaced"}:
        sys.exit("petveil did not release every scan")
    further = (together.cpu - alone.cpu) / (STUDIES - 1)
    print(f"petveil: {alone.cpu:.1f} s for one study, with start-up; {further:.1f} s for each further one", flush=True)
    theirs = _peers(one, work, peers)
    print(f"The three in turn: {theirs:.1f} s. petveil takes {alone.cpu / theirs:.2f} and {further / theirs:.2f} of it")


def _peers(study: Path, work: Path, peers: Path) -> float:
    """niimath is charged for both scans. Where it misses the face, it is charged its time on a head alone."""

    def cpu(name: str, *command: object) -> float:
        print(f"{name}: {(cost := measure('env', '-u', 'PYTHONPATH', *command, allowed=(0, 1))).cpu:.1f} s", flush=True)
        return cost.cpu

    def niimath(scan: Path, region: Path) -> float | None:
        program = next(peers.glob("lib/*/site-packages/niimath/bin/niimath"))
        template = work / f"heads/p{STUDIES}_ct.nii.gz"
        for earlier in work.glob("theirs.nii*"):
            earlier.unlink()
        seconds = cpu(
            f"niimath, {scan.name}", program, scan, "-deface", template, work / "keep.nii", work / "theirs.nii"
        )
        if not any(work.glob("theirs.nii*")):
            print("  it could not register the scan")
            return None
        before, after, face = (
            nib.as_closest_canonical(nib.load(p)) for p in (scan, next(work.glob("theirs.nii*")), region)
        )
        inside = np.asanyarray(face.dataobj) > 0
        removed = ~np.isclose(np.asanyarray(before.dataobj)[inside], np.asanyarray(after.dataobj)[inside])
        is_kept = np.isclose(*(np.asanyarray(image.dataobj)[::4, ::4, ::4] for image in (before, after)))
        is_registered = removed.mean() > 0.7 and is_kept.mean() > 0.9
        print(f"  it removed {removed.mean():.0%} of the face's region, and {1 - is_kept.mean():.0%} of the scan")
        return seconds if is_registered else None

    region = nib.load(work / f"regions/masks/p{STUDIES}_ct.nii.gz")
    nib.save(nib.Nifti1Image(1 - np.asanyarray(region.dataobj), region.affine), work / "keep.nii")
    total = cpu("dcm2niix", peers / "bin/dcm2niix", "-f", "%s", "-o", work, study)
    heads = (niimath(head, work / "regions/masks" / head.name) for head in sorted((work / "heads").iterdir()))
    on_a_head = next(filter(None, heads), None)
    for number, name in enumerate(("CT", "PT"), 1):
        seconds = niimath(work / f"{number}.nii", next((work / "0/masks").rglob(f"{name}-*"))) or on_a_head
        if seconds is None:
            sys.exit("niimath registered neither the scan nor a head")
        (work / name).mkdir()
        total += seconds + cpu(f"dicom-anonymizer, {name}", peers / "bin/dicom-anonymizer", study / name, work / name)
    return total


if __name__ == "__main__":
    if sys.argv[1] == "index":
        index(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        release(Path(sys.argv[2]), Path(sys.argv[3]))
