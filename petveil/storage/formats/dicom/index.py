"""Read each file's header once, and keep the records for as long as the file's stamp holds."""

import gzip
import json
import posixpath
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from petveil.errors import ScanError
from petveil.storage.files import Location, replacing
from petveil.storage.formats.dicom import elements
from petveil.storage.formats.dicom.elements import LARGEST_FILE, LARGEST_HEADER, CutShortError, Header, Instance
from petveil.storage.formats.dicom.pixels import END_OF_FRAGMENTS, NATIVE, check_encoding, pixel_format
from petveil.storage.formats.dicom.records import (
    Coding,
    Facts,
    Kind,
    Layout,
    Plane,
    Record,
    facts_of,
    planes_of,
    shared,
)
from petveil.storage.formats.dicom.sources import Export
from petveil.storage.formats.file_kinds import holds_no_image
from petveil.storage.listing import REQUESTS_AT_ONCE, Entry

#: Raise it whenever a record's fields or meaning change. An index of another format is built again.
INDEX_FORMAT = 2
FIRST_READ = 1 << 15
_UNKNOWN = Facts(Kind.UNKNOWN)


class Indexed(NamedTuple):
    """One listed file. It has no records if it is not DICOM, and many if it is a zip or a DICOMDIR."""

    stamp: str
    records: tuple[Record, ...]


def stale(entries: Mapping[str, Entry], known: Mapping[str, Indexed]) -> dict[str, Entry]:
    """The listed files that must be read. Any part of them makes a job for `index_files`."""
    return {
        path: entry
        for path, entry in entries.items()
        if not (entry.stamp and path in known and known[path].stamp == entry.stamp)
    }


def index_files(root: Location, entries: Mapping[str, Entry]) -> Iterator[tuple[str, Indexed]]:
    """Yields each file as it is done. A bad file gets a record with a fault, and raises nothing."""
    export = Export(root)

    def index(path: str) -> tuple[str, Indexed]:
        entry = entries[path]
        if entry.fault:
            return path, Indexed("", (Record(path, "", 0, _UNKNOWN, fault=entry.fault),))
        try:
            return path, Indexed(entry.stamp, tuple(_records(export, path, "", int(entry.stamp.partition(":")[0]))))
        except OSError as error:  # it may pass, so no stamp is kept
            fault = f"it cannot be read ({error.strerror or type(error).__name__})"
            return path, Indexed("", (Record(path, "", 0, _UNKNOWN, fault=fault),))

    if isinstance(root, Path):
        yield from map(index, entries)
        return
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        yield from pool.map(index, entries, buffersize=4 * REQUESTS_AT_ONCE)


def read_instance(export: Export, record: Record) -> Instance:
    """The whole of an indexed file."""
    content = export.read(record.path, record.member, 0, record.size + 1)
    if export.hashes:
        export.hashes.add(record, content)
    instance = elements.parse(content)
    if len(content) != record.size or instance.header.text("SOPInstanceUID") != record.instance:
        raise ScanError("it changed while it was being read; run the same command again")
    return instance


def index_batch(root: Location, entries: Mapping[str, Entry]) -> dict[str, Indexed]:
    """A job for a worker."""
    return dict(index_files(root, entries))


def _records(export: Export, path: str, member: str, size: int) -> list[Record]:
    instance = Instance(Header())
    header, name = instance.header, posixpath.basename(member or path).lower()
    try:
        content = export.read(path, member, 0, min(size, FIRST_READ))
        if not elements.is_dicom(content):
            return _other_records(export, path, member, size, content, name)
        if size > LARGEST_FILE:
            raise ScanError(f"it is larger than {LARGEST_FILE >> 30} GiB, the limit")
        while not _parsed(content, size, instance):
            content = export.read(path, member, 0, min(size, 8 * len(content), LARGEST_HEADER))
        if header.has("DirectoryRecordSequence"):
            return list(_expected(header, path, member))
        facts = facts_of(header)
        record = Record(path, member, size, facts, header.text("SOPInstanceUID")[:128])
        if facts.kind == Kind.LEFT_OUT:
            return [record]
        if not (facts.series and facts.study and record.instance):
            raise ScanError("it lacks the UID of its study, its series or itself: it may be cut short")
        if facts.kind == Kind.STRUCTURES:
            if not (header.has("ROIContourSequence") and header.has("RTROIObservationsSequence")):
                raise CutShortError
            return [record]
        check_encoding(instance, form := pixel_format(header))
        unread = size - len(content)
        if instance.syntax in NATIVE:
            if len(instance.pixels or b"") + unread < form.size:
                raise CutShortError
        elif END_OF_FRAGMENTS not in export.read(path, member, max(size - FIRST_READ, 0), size):
            raise CutShortError
        return [record if facts.kind == Kind.SEGMENTS else record._replace(planes=planes_of(header, form))]
    except ScanError as error:
        facts = _UNKNOWN
        with suppress(ScanError):
            facts = facts_of(header)
        return [Record(path, member, size, facts, header.text("SOPInstanceUID")[:128], fault=str(error))]


def _other_records(export: Export, path: str, member: str, size: int, start: bytes, name: str) -> list[Record]:
    if name.endswith(".zip") or (start.startswith(b"PK\3\4") and "." not in name):
        if member:
            raise ScanError("it is a zip inside a zip; unpack the outer one")
        members = export.members(path)
        return [record for inner in members for record in _records(export, path, inner, members[inner])]
    # A copy that has only begun is empty or blank, and an export numbers its files.
    is_blank = not start.strip(b"\0") and name[-1:].isdigit()
    if is_blank or name.endswith((".dcm", ".ima")):
        raise CutShortError if size < elements.PREAMBLE + 4 or is_blank else ScanError("it is not a DICOM file")
    return [Record(path, member, size, Facts(Kind.FOREIGN))] if member and not holds_no_image(name) else []


def _parsed(content: bytes, size: int, instance: Instance) -> bool:
    """Whether `content` reaches the end of the header."""
    try:
        elements.parse(content, instance)
        if len(content) >= size or instance.pixels is not None:
            return True
    except CutShortError:
        if len(content) >= size:
            raise
    if len(content) >= LARGEST_HEADER:
        raise ScanError(f"its header is larger than {LARGEST_HEADER >> 20} MiB, the limit")
    if len(content) < min(size, FIRST_READ) or len(content) % FIRST_READ:  # it has shrunk since it was listed
        raise CutShortError
    return False


def _expected(header: Header, path: str, member: str) -> Iterator[Record]:
    """Follows a DICOMDIR's records in the order that they are stored, which is how writers nest them."""
    series = ""
    yield Record(path, member, 0, Facts(Kind.EXPECTED))  # even one that lists no image is known for what it is
    for item in header.sequence("DirectoryRecordSequence"):
        series = item.text("SeriesInstanceUID") or series
        if (instance := item.text("ReferencedSOPInstanceUIDInFile")) and item.text("DirectoryRecordType") == "IMAGE":
            yield Record(path, member, 0, shared(Facts(Kind.EXPECTED, series=series)), instance)


def save_index(path: Location, index: Mapping[str, Indexed]) -> None:
    """It names patients, so it belongs with the private files."""
    with replacing(path) as file, gzip.open(file, "wt", compresslevel=1) as lines:
        lines.write(json.dumps({"format": INDEX_FORMAT}) + "\n")
        for batch in batched(index.items(), 1000, strict=False):
            lines.write(json.dumps(batch, separators=(",", ":")) + "\n")


def load_index(path: Location) -> dict[str, Indexed]:
    """Empty if there is none that can be used: the index only saves time."""
    try:
        with path.open("rb") as file, gzip.open(file, "rt") as lines:
            if json.loads(next(lines)) != {"format": INDEX_FORMAT}:
                return {}
            return {
                name: Indexed(stamp, tuple(_restored(name, *record[1:]) for record in records))
                for line in lines
                for name, (stamp, records) in json.loads(line)
            }
    except FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError, StopIteration, ValueError, TypeError:
        return {}


def _restored(path: str, member: str, size: int, facts: list, instance: str, planes: list, fault: str) -> Record:
    placed = tuple(
        Plane(
            shared(Layout(rows, columns, tuple(steps), tuple(axes), *rest)),
            tuple(place),
            acquisition,
            tuple(order),
            shared(Coding(*coding)),
        )
        for (rows, columns, steps, axes, *rest), place, acquisition, order, coding in planes
    )
    return Record(path, member, size, shared(Facts(Kind(facts[0]), *facts[1:])), instance, placed, fault)
