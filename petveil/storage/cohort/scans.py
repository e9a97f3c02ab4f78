"""Find a cohort's scans, whatever its layout and formats, without reading their voxels."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from petveil.errors import PetveilError, ScanError
from petveil.storage.cohort import cohort_table
from petveil.storage.cohort.layouts import place_files
from petveil.storage.cohort.layouts.base import Place, Source
from petveil.storage.cohort.layouts.grouping import DCM2NIIX
from petveil.storage.cohort.words import claim_of, read_name
from petveil.storage.files import Location
from petveil.storage.formats import FORMATS, file_kinds, format_of
from petveil.storage.formats.file_kinds import split_ending, stem_of
from petveil.storage.formats.recognition import Found
from petveil.storage.listing import REQUESTS_AT_ONCE, Entry, is_folder, list_files, look_up
from petveil.storage.tables import NoHeaderError
from petveil.terms import Modality

if TYPE_CHECKING:
    from petveil.storage.cohort.export import Contents, Placed
    from petveil.storage.formats.dicom.index import Indexed
    from petveil.storage.formats.dicom.series import Series

#: Reads the headers of the files that may be DICOM.
type Index = Callable[[Location, Mapping[str, Entry]], Mapping[str, Indexed]]

DICOM = "DICOM"
#: A series' path. Its first folder is the PatientID, and a code that tells two hospitals' patients apart.
SERIES_PATH = re.compile(r"([\w-]+-[0-9a-f]{12})/study-[0-9a-f]{12}/[\w-]+-[0-9a-f]{12}")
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
    A DICOM `series` has a path that is made from its tags. `dicom_files` sums up its `parts` for a table.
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
    series: Series | None = field(default=None, repr=False, compare=False)
    dicom_files: str = ""

    @property
    def dicom_patient(self) -> str:
        """What tells a series' patient from all others, in every batch. Empty for any other file."""
        return self.path.partition("/")[0] if self.series and self.series.facts.series else ""

    def without_headers(self) -> ScanFile:
        """For a worker's answer. Sent back with each, the index would be held several times over."""
        return replace(self, series=None)


@dataclass(frozen=True)
class Cohort:
    """`layout` is DICOM, AutoPET, BIDS, nnU-Net, manifest, folder or file. `others` are the files that hold no image.

    Grouping is `guessed` if, for some scan, neither a standard layout nor a manifest says whose it is.
    `left_out` says what each of the `others` is, where it is a DICOM object such as a localizer or a report.
    """

    root: Location
    layout: str
    scans: list[ScanFile]
    others: list[str]
    guessed: bool = False
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def patients(self) -> set[str]:
        return {scan.patient for scan in self.scans} - {""}


def id_of(path: str) -> str:
    return hashlib.sha256(path.encode(errors="surrogateescape")).hexdigest()[:16]


def find_cohort(where: Location, *, exclude: Location | None = None, index: Index | None = None) -> Cohort:
    """The cohort in a folder, a manifest or one file. Nothing under `exclude` is listed."""
    try:
        return _find(where, exclude, index or _index_here)
    except PetveilError:
        raise
    except Exception as error:
        # An object store's client has errors of its own for missing credentials and dead connections.
        if isinstance(where, Path) and not isinstance(error, OSError):
            raise
        raise PetveilError(f"{where}: cannot be read ({getattr(error, 'strerror', None) or error})") from error


def _find(where: Location, exclude: Location | None, index: Index) -> Cohort:
    try:
        folder = is_folder(where)
    except FileNotFoundError:
        raise PetveilError(f"{where}: there is no such file or folder") from None
    if folder or where.name.upper() == "DICOMDIR":
        root = where if folder else where.parent
        layout, entries = None, list_files(root, exclude=exclude)
        listed = _own_manifest(root, entries)
    elif where.suffix.lower() in (*file_kinds.TABLES, ".txt"):
        root, listed = cohort_table.read_cohort_table(where)
        layout, entries = "manifest", {}
    else:
        root, layout, entries, listed = where.parent, "file", _with_relatives(where.parent, [where.name]), {}
    entries |= _with_relatives(root, [path for path in listed if path not in entries])

    images, others = _sort_files(root, entries)
    export = _export(root, images, entries, index)
    if export:
        images = {path: image for path, image in images.items() if path not in export.files} | export.unreadable
    series = [_series_file(placed, entries) for placed in export.series] if export else []
    left_out = export.left_out if export else {}
    faults = {path: entries[path].fault for path in images if path in entries and entries[path].fault}
    if not series and all(image.unreadable == file_kinds.UNKNOWN or path in faults for path, image in images.items()):
        if left_out:
            raise PetveilError(f"{where}: its DICOM files hold no CT, PET, MR or NM volume ({min(left_out.values())})")
        found = f"none of the {len(listed)} files that it names is there" if listed else "it holds no image file"
        found += f" that can be opened ({': '.join(map(str, min(faults.items())))})" if faults and not listed else ""
        raise PetveilError(f"{where}: {found}; if the scans lie on a mounted drive, check that it is mounted")
    for path in (
        listed.keys()
        - {part for image in images.values() for part in image.parts}
        - (export.files if export else set())
    ):
        images[path] = Found((path,), file_kinds.UNKNOWN if path in entries else MISSING.fault)

    places = _place(root, images, listed)
    layouts = Counter(place.layout for path, place in places.items() if not images[path].unreadable)
    if count := sum(bool(scan.dicom_patient) for scan in series):
        layouts[DICOM], layout = count, None if layout == "file" else layout
    layout = layout or ("manifest" if listed else max(sorted(layouts), key=layouts.__getitem__, default="folder"))
    others = sorted(set(others) - images.keys())
    guessed = layout != "file" and any(place.guessed and not images[path].unreadable for path, place in places.items())
    files = _scan_files(root, images, places, entries, others)
    scans = sorted({scan.path: scan for scan in (*files, *series)}.values(), key=lambda scan: scan.path)
    return with_dicom_names(Cohort(root, layout, scans, sorted([*others, *left_out]), guessed, left_out), {})


def with_dicom_names(cohort: Cohort, earlier: Mapping[str, str]) -> Cohort:
    """A patient is called by their PatientID, unless another has it too. `earlier` names, by path, stay as they are."""
    ids = {
        scan.dicom_patient: scan.series.facts.patient_id for scan in cohort.scans if scan.series and scan.dicom_patient
    }
    if not ids:
        return cohort
    names = {found[1]: name for path, name in earlier.items() if (found := SERIES_PATH.fullmatch(path))}
    counts = Counter([*names.values(), *(own for patient, own in ids.items() if patient not in names)])
    names = {patient: own if own and counts[own] == 1 else patient for patient, own in ids.items()} | names
    scans = [replace(scan, patient=names[scan.dicom_patient]) if scan.dicom_patient else scan for scan in cohort.scans]
    return replace(cohort, scans=scans)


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
    others = []
    for path, entry in entries.items():
        if path in taken:
            continue
        name = path.rpartition("/")[2]
        ending = split_ending(name)[1].lower()
        if file_kinds.holds_no_image(name):
            others.append(path)
        else:
            images[path] = Found((path,), entry.fault or file_kinds.why_unreadable(ending) or file_kinds.UNKNOWN)
    return images, others


def _export(root: Location, images: dict[str, Found], entries: dict[str, Entry], index: Index) -> Contents | None:
    """What is DICOM among the files that no other format reads."""
    unread = (path for path, image in images.items() if image.unreadable and not entries[path].fault)
    maybe = {path: entries[path] for path in unread if file_kinds.may_be_dicom(path)}
    if not maybe:
        return None
    from petveil.storage.cohort.export import contents_of

    return contents_of(index(root, maybe))


def _index_here(root: Location, entries: Mapping[str, Entry]) -> Mapping[str, Indexed]:
    from petveil.storage.formats.dicom.index import index_batch

    return index_batch(root, entries)


def _series_file(placed: Placed, entries: dict[str, Entry]) -> ScanFile:
    """A mask's stamp follows its scan's files too. A stamp starts with the size, as any file's does."""
    path, study, series = placed
    parts = tuple(dict.fromkeys(record.path for record in series.records))
    records = (*series.records, *(series.reference.records if series.reference else ()))
    stamps = "\0".join([series.cause, *(f"{record.name}\0{entries[record.path].stamp}" for record in records)])
    first, others = min(record.name for record in series.records), len(series.records) - 1
    return ScanFile(
        id=id_of(path),
        path=path,
        parts=parts,
        patient="",
        study=study,
        claimed=None if series.modality == Modality.UNKNOWN else series.modality,
        stamp=f"{sum(record.size for record in series.records)}:{id_of(stamps)}",
        modified=max(entries[part].modified for part in parts),
        unreadable=series.cause or None,
        sidecar=None,
        series=series,
        dicom_files=f"{first} and {others:,} more" if others else first,
    )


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
