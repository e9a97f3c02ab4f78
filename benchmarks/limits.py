"""Try each limit of size at a quarter, just below and just past it, under a cap on memory and CPU time.

    python -m benchmarks.limits [NAME ...]

A limit that would take minutes or tens of gigabytes to reach is lowered for its trial, by the factor shown. From the
quarter to the whole, cost should grow about fourfold at most. All inputs are synthetic. The first scan after an
install also pays for compiling.
"""

import gzip
import json
import resource
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.measuring import measure

MEMORY_CAP = 6 << 30
CPU_SECONDS_CAP = 120
REFUSED, REFUSED_FOR_ANOTHER_CAUSE = 2, 3


@dataclass(frozen=True)
class Limit:
    """`write` makes an input of the given size in a folder. `refusal` is part of the message past the limit."""

    constant: str
    write: Callable[[Path, int], Path]
    read: Callable[[Path], object]
    refusal: str
    lowered: int = 1

    def apply(self) -> int:
        """Lower the limit in this process, and give it."""
        module, name = self.constant.split(":")
        most = stated(module, name) // self.lowered
        setattr(import_module(module), name, most)
        return most


@cache
def stated(module: str, name: str) -> int:
    return int(getattr(import_module(module), name))


def lines(path: Path, header: str, rows: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.write(f"{header}\n")
        file.writelines(f"{row}\n" for row in rows)
    return path


def many_files(folder: Path, count: int, name: str = "p{patient}/visit{visit}/{kind}.nii") -> Path:
    for number in range(count):
        path = folder / name.format(patient=number // 4, visit=number // 2 % 2, kind=("ct", "pet")[number % 2])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return folder


def one_patients_files(folder: Path, count: int) -> Path:
    return many_files(folder, count, "p1/series{patient}x{visit}_{kind}.nii")


def photo_files(folder: Path, count: int) -> Path:
    return many_files(folder / "photos", count, "{patient}_{visit}_{kind}.png")


def manifest_rows(folder: Path, count: int) -> Path:
    (folder / "0.nii").touch()
    return lines(folder / "scans.csv", "path,patient", (f"{row}.nii,p{row // 2}" for row in range(count)))


def rating_rows(folder: Path, count: int, readers: int = 4, note: str = "") -> Path:
    rows = (f"r{row % readers},{row // readers},{row % 9 + 1},{note}" for row in range(count))
    return lines(folder / "ratings.csv", "reader,item,rating,notes", rows)


def rating_bytes(folder: Path, size: int) -> Path:
    return rating_rows(folder, size // 2014, note="x" * 2000)


def rating_readers(folder: Path, count: int) -> Path:
    return rating_rows(folder, count * 171, readers=count)


def rating_attributes(folder: Path, count: int, rows: int = 2000) -> Path:
    header = ",".join(["reader", "item", *(f"feature{number}" for number in range(count - 1)), "overall"])
    return lines(folder / "ratings.csv", header, (f"r{row % 4},{row // 4}" + ",5" * count for row in range(rows)))


def table_cells(folder: Path, count: int) -> Path:
    return rating_attributes(folder, 38, rows=count // 40)


def sparse_ratings(folder: Path, cells: int) -> Path:
    rows = (f"r{(row // 2 + row % 2) % 500},{row // 2},{row % 9 + 1}" for row in range(cells // 250))
    return lines(folder / "ratings.csv", "reader,item,rating", rows)


def workbook_bytes(folder: Path, size: int) -> Path:
    """Zipped, it is a small part of `size`."""
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["reader", "item", "rating", "notes"])
    for row in range(size // 4190):
        sheet.append([row % 4, row // 4, row % 9 + 1, f"{row:x<4000}"])
    book.save(folder / "ratings.xlsx")
    return folder / "ratings.xlsx"


def study_images(folder: Path, count: int) -> Path:
    return lines(folder / "study.toml", "readers = 3", (f'[[images]]\npath = "{n}.png"' for n in range(count)))


def study_ratings(folder: Path, count: int) -> Path:
    from PIL import Image

    for number in range(500):
        Image.new("L", (8, 8), number % 256).save(folder / f"{number}.png")
    return lines(folder / "study.toml", 'readers = 30\nimages = [{path = "*.png"}]', [f"pairs.sample = {count // 30}"])


def study_volume(folder: Path, size: int) -> Path:
    many_slices(folder, size)
    images = (f'[[images]]\npath = "ct.nii.gz"\nslice = {number}' for number in range(2))
    return lines(folder / "study.toml", "readers = 2\nwindow = 400\nlevel = 40", images)


def study_bytes(folder: Path, size: int) -> Path:
    header = 'readers = 3\nimages = [{path = "first_image.png"}, {path = "other_image.png"}]\n[pairs]\nonly = ['
    return lines(folder / "study.toml", header, ['["first_image", "other_image"],'] * (size // 32) + ["]"])


def sidecar_bytes(folder: Path, size: int) -> Path:
    (folder / "pet.json").write_text(json.dumps({"FrameDuration": [120.25] * (size // 8)}))
    return folder / "pet.json"


def photo_pixels(folder: Path, count: int) -> Path:
    from PIL import Image

    Image.linear_gradient("L").resize((8000, count // 8000)).convert("RGB").save(folder / "a.png", compress_level=1)
    return folder / "a.png"


def scan(folder: Path, shape: tuple[int, ...], spacing: tuple[float, float, float]) -> Path:
    """A CT of a cylinder of water, written slice by slice."""
    import nibabel
    import numpy as np

    header = nibabel.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype("i2")
    header.set_sform(np.diag([*spacing, 1]), 1)
    header.set_data_offset(352)
    rows, columns = np.ogrid[-1 : 1 : shape[1] * 1j, -1 : 1 : shape[0] * 1j]
    layer = gzip.compress(np.where(np.hypot(rows, columns) < 0.7, 0, -1000).astype("i2").tobytes(), 1)
    with (folder / "ct.nii.gz").open("wb") as file:
        file.write(gzip.compress(header.binaryblock + bytes(4)))
        file.writelines([layer] * int(np.prod(shape[2:])))
    return folder / "ct.nii.gz"


def wide_slices(folder: Path, voxels: int) -> Path:
    return scan(folder, (4096, voxels // 4096, 12), (0.1, 0.1 * 4096**2 / voxels, 10))


def many_slices(folder: Path, size: int) -> Path:
    return scan(folder, (512, 512, size >> 19), (0.9, 0.9, 1))


def many_frames(folder: Path, size: int) -> Path:
    return scan(folder, (128, 128, 64, size >> 21), (3, 3, 3))


def long_scan(folder: Path, length_mm: int) -> Path:
    return scan(folder, (128, 128, length_mm // 3), (3, 3, 3))


def loaded(name: str) -> Any:
    return import_module(f"petveil.{name}")


def find(path: Path) -> None:
    cohort = loaded("storage.cohort.scans").find_cohort(path)
    loaded("storage.release.pseudonyms").released_paths(cohort, bytes(32))


def read_ratings(path: Path) -> None:
    from petveil.settings.readers import RatingTable

    loaded("readers.tables.ratings").read_ratings(path, RatingTable())


def read_study(path: Path) -> None:
    loaded("readers.rating.study").read_study(path)


def prepare_study(path: Path) -> None:
    from petveil.readers.rating.prepare import prepare

    with loaded("readers.rating.log").RatingLog(path.with_suffix(".sqlite"), create=True) as log:
        prepare(loaded("readers.rating.study").read_study(path), path, log)


def read_sidecar(path: Path) -> None:
    from petveil.errors import PetveilError

    if hidden := loaded("storage.release.companions.sidecars").hidden_keys(path):
        raise PetveilError(hidden[0])


def find_photos(folder: Path) -> None:
    loaded("storage.paper.photos").find_photos(
        folder, loaded("storage.store.groups").Store.open(folder.parent / "out", create=True)
    )


def read_photo(path: Path) -> None:
    from petveil.errors import PetveilError

    if loaded("storage.paper.photos").read_photo(path) is None:
        raise PetveilError("left out")


def audit(path: Path) -> None:
    """What a worker does with one file, start-up included."""
    from petveil.settings import Settings
    from petveil.stages.audit.scan import audit_scan

    cohort = loaded("storage.cohort.scans").find_cohort(path)
    audit_scan(
        loaded("storage.store.groups").Store.open(path.parent / "out", create=True),
        cohort.root,
        cohort.scans[0],
        Settings(),
    )


LIMITS = {
    "files": Limit("petveil.storage.listing:MOST_FILES", many_files, find, "the limit", 100),
    "files-of-one-patient": Limit("petveil.storage.listing:MOST_FILES", one_patients_files, find, "the limit", 250),
    "manifest-rows": Limit("petveil.storage.tables:MOST_ROWS", manifest_rows, find, "rows at most", 100),
    "rating-rows": Limit("petveil.storage.tables:MOST_ROWS", rating_rows, read_ratings, "rows at most", 10),
    "table-cells": Limit("petveil.storage.tables:MOST_CELLS", table_cells, read_ratings, "cells at most", 20),
    "table-bytes": Limit("petveil.storage.tables:LARGEST_FILE", rating_bytes, read_ratings, "MB at most", 4),
    "workbook-bytes": Limit("petveil.storage.tables:LARGEST_FILE", workbook_bytes, read_ratings, "MB at most", 16),
    "readers": Limit("petveil.settings.readers:MOST_READERS", rating_readers, read_ratings, "readers come to"),
    "attributes": Limit(
        "petveil.readers.tables.ratings:MOST_ATTRIBUTES", rating_attributes, read_ratings, "attributes come"
    ),
    "rating-cells": Limit("petveil.readers.tables.ratings:MOST_CELLS", sparse_ratings, read_ratings, "items come to"),
    "study-images": Limit("petveil.readers.rating.study:MOST_IMAGES", study_images, read_study, "the limit"),
    "study-ratings": Limit("petveil.readers.rating.prepare:MOST_RATINGS", study_ratings, prepare_study, "the limit is"),
    "study-volume": Limit("petveil.readers.rating.images:LARGEST_VOLUME", study_volume, prepare_study, "the limit", 4),
    "toml-bytes": Limit("petveil.settings:LARGEST_TOML", study_bytes, read_study, "MB at most", 4),
    "json-bytes": Limit("petveil.storage.cohort.scans:LARGEST_JSON", sidecar_bytes, read_sidecar, "not a JSON", 4),
    "photos": Limit("petveil.storage.paper.photos:MOST_PHOTOS", photo_files, find_photos, "JPEG or PNG files", 50),
    "photo-pixels": Limit("petveil.storage.paper.photos:MOST_PIXELS", photo_pixels, read_photo, "left out"),
    "slice": Limit("petveil.storage.formats.base:MOST_VOXELS_IN_A_SLICE", wide_slices, audit, "the limit is"),
    "scan-bytes": Limit("petveil.storage.formats.base:MOST_BYTES", many_slices, audit, "the limit is", 64),
    "frames": Limit("petveil.storage.formats.base:MOST_BYTES", many_frames, audit, "the limit is", 64),
    "scan-length": Limit("petveil.storage.formats.base:LONGEST_MM", long_scan, audit, "the limits are"),
}


def read_under_caps(name: str, path: Path) -> int:
    from petveil.errors import PetveilError

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))
    limit = LIMITS[name]
    limit.apply()
    try:
        limit.read(path)
    except PetveilError as error:
        print(error, file=sys.stderr)
        return REFUSED if limit.refusal in str(error) else REFUSED_FOR_ANOTHER_CAUSE
    return 0


def try_limit(name: str, folder: Path) -> str:
    limit = LIMITS[name]
    most = limit.apply()
    cells = [name, f"{most:,}" + (f" (1/{limit.lowered})" if limit.lowered > 1 else "")]
    for share, expected in ((0.25, 0), (0.98, 0), (1.03, REFUSED)):
        folder.mkdir()
        path = limit.write(folder, int(most * share))
        cost = measure(sys.executable, "-m", "benchmarks.limits", "--read", name, path, allowed=(expected,))
        cells.append(f"{cost.cpu:.1f} s, {cost.largest_mb:.0f} MB")
        shutil.rmtree(folder)
    return f"| {' | '.join(cells)} |"


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--read"]:
        sys.exit(read_under_caps(arguments[1], Path(arguments[2])))
    if unknown := set(arguments) - LIMITS.keys():
        sys.exit(f"no limit is named {min(unknown)}; choose from {', '.join(LIMITS)}")
    print("| Limit | Tried at | A quarter | Just below | Just past: refused |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments or LIMITS:
            print(try_limit(name, Path(scratch, "input")), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
