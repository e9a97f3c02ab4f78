"""Time DICOM's index and release on synthetic files.

python -m benchmarks.dicom index FOLDER FILES
python -m benchmarks.dicom release FOLDER [DICOM_ANONYMIZER]
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from petveil.pipeline.grid import Grid
from petveil.storage.files import write_file
from petveil.storage.formats.dicom.encoding import encode_file
from petveil.storage.formats.dicom.index import index_files, load_index, save_index
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.release.scans import write_scan
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.series import group
from petveil.storage.formats.dicom.suv import suv_factors
from petveil.storage.formats.dicom.synthetic import Study
from petveil.storage.listing import list_files

SLICES = 500


def grid(shape: tuple[int, int, int], spacing: float, most: float) -> Grid:
    affine = np.array([[0, 0, -spacing, 0], [0, -spacing, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1.0]])
    return Grid(np.random.default_rng(0).random(shape, "f4") * most, affine)


def index(folder: Path, files: int) -> None:
    template = Study("P000000")
    slices = [(encode_file(h, v.tobytes()), h) for h, v in template.ct(grid((SLICES, 4, 4), 1, 100))]
    for patient in range(files // SLICES):
        (place := folder / "export" / str(patient)).mkdir(parents=True)
        for number, (content, header) in enumerate(slices):
            for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "PatientID"):
                old = header.text(keyword).encode()
                content = content.replace(old, old[:-6] + b"%06d" % patient)
            (place / str(number)).write_bytes(content)
    del slices
    started = time.process_time()

    def lap(step: str) -> None:
        nonlocal started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{step}: {time.process_time() - started:.1f} CPU s, peak {peak:.0f} MiB", flush=True)
        started = time.process_time()

    found = dict(index_files(folder / "export", list_files(folder / "export")))
    lap(f"list and index {len(found):,} files")
    lap(f"group into {len(group(record for each in found.values() for record in each.records)):,} series")
    save_index(folder / "index", found)
    lap("save")
    del found
    load_index(folder / "index")
    lap("load")


def release(folder: Path, anonymizer: str | None) -> None:
    """All of a release but the search for the face: index, read, SUV, read again, fill, write and read back."""
    root, out = folder / "export", folder / "release"
    Study("P1").write(root, grid((300, 512, 512), 1, 1000), grid((300, 168, 168), 4, 5))

    def scans(where: Path) -> list[Scan]:
        found = index_files(where, list_files(where))
        return [Scan(where, series) for series in group(record for _, each in found for record in each.records)]

    started = time.process_time()
    for scan in scans(root):
        list(map(len, scan.values(0, suv_factors(scan).factors)))
        slabs = (slab.filled(slab.stored > 900, 0) if slab.start > 240 else slab for slab in scan.slabs())
        for file in write_scan(scan, Identity(bytes(32), "p"), slabs):
            write_file(out / file.path, file.content)
    for scan in scans(out):
        sum(slab.stored.size for slab in scan.slabs())
    print(f"petveil: {time.process_time() - started:.2f} CPU s")
    (peers := folder / "peers").mkdir()
    commands = [["dcm2niix", "-o", peers, root]]
    commands += [[anonymizer, root / name, peers] for name in ("CT", "PT") if anonymizer]
    for command in commands:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, capture_output=True)
        print(f"{Path(command[0]).name}: {sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.2f} CPU s")


if __name__ == "__main__":
    if sys.argv[1] == "index":
        index(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        release(Path(sys.argv[2]), next(iter(sys.argv[3:]), None))
