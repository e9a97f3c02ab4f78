"""Find a cohort's scans, whatever its layout and formats, without reading their voxels."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from petveil.errors import PetveilError, ScanError
from petveil.storage.cohort import cohort_table
from petveil.storage.cohort.layouts import place_files
from petveil.storage.cohort.layouts.base import Place, Source
from petveil.storage.cohort.layouts.grouping import DCM2NIIX
from petveil.storage.cohort.words import claim_of, read_name
from petveil.storage.files import Location
from petveil.storage.formats import FORMATS, file_kinds, format_of
from petveil.storage.formats.file_kinds import DICOM, split_ending, stem_of
from petveil.storage.formats.recognition import Found
from petveil.storage.listing import REQUESTS_AT_ONCE, Entry, is_folder, list_files, look_up
from petveil.storage.tables import NoHeaderError
from petveil.terms import Modality

LARGEST_JSON = 32 << 20
MISSING = Entry("", 0, "the manifest names it, but there is no such file")


@dataclass(frozen=True)
class ScanFile:
    """A file that may hold an image. Paths are POSIX paths from the cohort's root.

    `parts` are the files to read: this one, or a header and its data. `study` is unique within a patient,
    and empty where nothing names it. `claimed` is the modality by name, manifest, sidecar or dataset.json. `stamp`
    changes when a part or the sidecar does, and `modified` is when that last happened. A file that `is_of_case`
    is an nnU-Net channel or label, and of no use without the rest of its study. `structures` are the names
    that dataset.json gives to a mask's labels, by their values.
    `patient` is empty for a stray file, such as a PDF, that is nobody's.
    """

    id: str
    path: str
    parts: tuple[str, ...]
    patient: str
    study: str
    claimed: Modality | None
    stamp: str
    modified: float
    unreadable: str | None
    sidecar: str | None
    is_of_case: bool = False
    structures: tuple[str, ...] = ()


@dataclass(frozen=True)
class Cohort:
    """`layout` is AutoPET, BIDS, nnU-Net, manifest, folder or file. `others` are the files that hold no image.

    Grouping is `guessed` if, for some scan, neither a standard layout nor a manifest says whose it is.
    """

    root: Location
    layout: str
    scans: list[ScanFile]
    others: list[str]
    guessed: bool = False

    @property
    def patients(self) -> set[str]:
        return {scan.patient for scan in self.scans} - {""}


def id_of(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:16]


def find_cohort(where: Location, *, exclude: Location | None = None) -> Cohort:
    """The cohort in a folder, a manifest or one file. Nothing under `exclude` is listed."""
    try:
        return _find(where, exclude)
    except PetveilError:
        raise
    except Exception as error:
        # An object store's client has errors of its own for missing credentials and dead connections.
        if isinstance(where, Path) and not isinstance(error, OSError):
            raise
        raise PetveilError(f"{where}: cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _find(where: Location, exclude: Location | None) -> Cohort:
    try:
        folder = is_folder(where)
    except FileNotFoundError:
        raise PetveilError(f"{where}: there is no such file or folder") from None
    if folder:
        root, layout, entries = where, None, list_files(where, exclude=exclude)
        listed = _own_manifest(root, entries)
    elif where.suffix.lower() in (*file_kinds.TABLES, ".txt"):
        root, listed = cohort_table.read_cohort_table(where)
        layout, entries = "manifest", {}
    else:
        root, layout, entries, listed = where.parent, "file", _with_relatives(where.parent, [where.name]), {}
    entries |= _with_relatives(root, [path for path in listed if path not in entries])

    images, others = _sort_files(root, entries)
    faults = {path: entries[path].fault for path in images if path in entries and entries[path].fault}
    if all(image.unreadable == file_kinds.UNKNOWN or path in faults for path, image in images.items()):
        found = f"none of the {len(listed)} files that it names is there" if listed else "it holds no image file"
        found += f" that can be opened ({': '.join(map(str, min(faults.items())))})" if faults and not listed else ""
        raise PetveilError(f"{where}: {found}; if the scans lie on a mounted drive, check that it is mounted")
    for path in listed.keys() - {part for image in images.values() for part in image.parts}:
        images[path] = Found((path,), file_kinds.UNKNOWN if path in entries else MISSING.fault)

    places = _place(root, images, listed)
    layouts = Counter(place.layout for path, place in places.items() if not images[path].unreadable)
    layout = layout or ("manifest" if listed else max(sorted(layouts), key=layouts.__getitem__, default="folder"))
    others = sorted(set(others) - images.keys())
    guessed = layout != "file" and any(place.guessed and not images[path].unreadable for path, place in places.items())
    return Cohort(root, layout, _scan_files(root, images, places, entries, others), others, guessed)


def parts_of(file: Location) -> tuple[str, ...]:
    """The files that hold one scan, as paths from its folder."""
    found = _sort_files(file.parent, _with_relatives(file.parent, [file.name]))[0][file.name]
    if found.unreadable:
        raise ScanError(found.unreadable)
    return found.parts


def without_patients(cohort: Cohort, is_gone: Callable[[str], bool]) -> Cohort:
    """Without their scans, their sidecars, and the other files in folders that hold only their scans."""
    gone = {patient for patient in {scan.patient for scan in cohort.scans} if is_gone(patient)}
    kept = [scan for scan in cohort.scans if scan.patient not in gone]
    belongs = belonging_to({scan.path for scan in cohort.scans if scan.patient in gone}, {scan.path for scan in kept})
    return replace(cohort, scans=kept, others=[path for path in cohort.others if not belongs(path)])


def belonging_to(scans: set[str], other_scans: set[str]) -> Callable[[str], bool]:
    """A test of whether a path is one of these scans, its sidecar, or in a folder that holds none of the others."""
    own, shared = (
        {path[: end + 1] for path in paths for end, c in enumerate(path) if c == "/"} for paths in (scans, other_scans)
    )
    prefixes = (*(own - shared), *(f"{split_ending(path)[0]}.json" for path in scans))
    return lambda path: path in scans or path.startswith(prefixes)


def read_json(path: Location) -> Any:
    """None where the file is missing, too large or not JSON: a scan never depends on its description."""
    try:
        with path.open("rb") as file:
            return json.loads(file.read(LARGEST_JSON))
    except FileNotFoundError, PermissionError, IsADirectoryError, ValueError, RecursionError:
        return None


def read_jsons(root: Location, paths: Iterable[str]) -> dict[str, Any]:
    wanted = set(paths)
    if isinstance(root, Path):
        return {path: read_json(root / path) for path in wanted}
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return dict(zip(wanted, pool.map(lambda path: read_json(root / path), wanted), strict=True))


def _own_manifest(root: Location, entries: dict[str, Entry]) -> dict[str, Place]:
    """Its paths start from the folder that holds it, also if it was written for a folder since copied or moved."""
    try:
        return cohort_table.read_cohort_table(root / cohort_table.NAME)[1] if cohort_table.NAME in entries else {}
    except NoHeaderError:
        return {}


def _with_relatives(root: Location, paths: list[str]) -> dict[str, Entry]:
    """The named files, their sidecars, and the other files that hold their scans."""
    entries = look_up(root, dict.fromkeys([*paths, *(f"{split_ending(path)[0]}.json" for path in paths)]))
    readable = [path for path in paths if path in entries and not entries[path].fault]
    return entries | look_up(root, {path for one in FORMATS for path in one.relatives(root, readable)})


def _sort_files(root: Location, entries: dict[str, Entry]) -> tuple[dict[str, Found], list[str]]:
    images = {path: found for one in FORMATS for path, found in one.recognise(root, entries).items()}
    taken = {part for found in images.values() for part in found.parts}
    others, nameless = [], defaultdict(list)
    for path, entry in entries.items():
        if path in taken:
            continue
        folder, _, name = path.rpartition("/")
        ending = split_ending(name)[1].lower()
        if file_kinds.holds_no_image(name):
            others.append(path)
        elif entry.fault or (cause := file_kinds.why_unreadable(ending)):
            images[path] = Found((path,), entry.fault or cause)
        elif ending in DICOM or not ending:
            nameless[folder].append(path)
        else:
            images[path] = Found((path,), file_kinds.UNKNOWN)
    for folder, paths in nameless.items():
        images |= _series(root, folder, sorted(paths))
    return images, others


def _series(root: Location, folder: str, paths: list[str]) -> dict[str, Found]:
    """A folder's DICOM files are one row. Files without an ending are judged by the first, middle and last."""
    bare = [path for path in paths if not split_ending(path)[1]]
    probes = {bare[0], bare[len(bare) // 2], bare[-1]} if bare else set()
    is_dicom = {path: file_kinds.starts_like_dicom(root / path) for path in probes}
    unknown = {path for path in bare if not is_dicom.get(path, any(is_dicom.values()))}
    images = {path: Found((path,), file_kinds.UNKNOWN) for path in unknown}
    if slices := tuple(path for path in paths if path not in unknown):
        what = "a DICOM file" if len(slices) == 1 else f"a folder of {len(slices):,} DICOM files"
        path = slices[0] if len(slices) == 1 else folder or "."
        images[path] = Found((path,), f"it is {what}; {file_kinds.CONVERT_DICOM}")
    return images


def _place(root: Location, images: dict[str, Found], listed: dict[str, Place]) -> dict[str, Place]:
    places = {}
    for path, image in images.items():
        if place := next((listed[part] for part in (path, *image.parts) if part in listed), None):
            places[path] = place if place.claimed else place._replace(claimed=read_name(stem_of(path)).claim)
    describe = partial(place_files, source=Source(root.name, lambda path: read_json(beside(root, path))))
    unlisted = [path for path in images if path not in places]
    readable = [path for path in unlisted if not images[path].unreadable]
    # Readable files are placed by themselves, so that a stray picture never changes how scans are paired.
    places = (describe(unlisted) if len(readable) < len(unlisted) else {}) | describe(readable) | places
    strays = {path for path in unlisted if file_kinds.is_stray(images[path].unreadable)}
    studies = {(place.patient, place.study) for path, place in places.items() if path not in strays}
    patients = {patient for patient, _ in studies}
    for path in strays:
        if (place := places[path])[1:3] not in studies:
            places[path] = place._replace(patient=place.patient if place.patient in patients else "", study="")
    return places


def _is_series(path: str) -> bool:
    return bool(DCM2NIIX.fullmatch(stem_of(path)))


def beside(root: Location, path: str) -> Location:
    """`root / path`, also for a step upwards in an object store, which has no `..`."""
    return root.parent / path[3:] if path.startswith("../") else root / path


def _scan_files(
    root: Location, images: dict[str, Found], places: dict[str, Place], entries: dict[str, Entry], others: list[str]
) -> list[ScanFile]:
    by_stem = {path[:-5]: path for path in others if path[-5:].lower() == ".json"}
    sidecars = {path: by_stem.get(split_ending(path)[0]) for path in images} if by_stem else {}
    # dcm2niix names a file after its protocol, which is often PET for a CT too.
    silent = {
        path: file
        for path, file in sidecars.items()
        if file and (not places[path].claimed or (places[path].layout != "manifest" and _is_series(path)))
    }
    read = read_jsons(root, silent.values())
    said = {path: claim_of(read[file].get("Modality")) for path, file in silent.items() if isinstance(read[file], dict)}

    scans = []
    for path in sorted(images):
        (parts, unreadable), place, sidecar = images[path], places[path], sidecars.get(path)
        found = [entries.get(part, MISSING) for part in ((*parts, sidecar) if sidecar else parts)]
        scans.append(
            ScanFile(
                id=id_of(path),
                path=path,
                parts=parts,
                patient=place.patient,
                study=place.study,
                claimed=said.get(path) or place.claimed,
                stamp="|".join([entry.stamp for entry in found]),
                modified=max([entry.modified for entry in found]),
                unreadable=unreadable,
                sidecar=sidecar,
                is_of_case=place.layout == "nnU-Net" and bool(format_of(path)),
                structures=place.structures,
            )
        )
    return scans
