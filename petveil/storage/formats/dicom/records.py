"""What the index holds of each file, and how it is told from the file's header."""

import re
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pydicom import uid

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.pixels import PixelFormat

FARTHEST_MM = 1e5


class Kind(StrEnum):
    VOLUME = "volume"
    STRUCTURES = "structures"  # RTSTRUCT
    SEGMENTS = "segments"  # SEG
    DOSE = "dose"
    LEFT_OUT = "left out"
    #: Not a file, but a DICOMDIR's word that there should be one.
    EXPECTED = "expected"
    #: A member of a zip that is not DICOM, and may hold an image.
    FOREIGN = "foreign"
    #: Damaged before the header says what it is.
    UNKNOWN = "unknown"


class Facts(NamedTuple):
    """What most files of a series have in common. All of it may identify the patient."""

    kind: Kind
    patient_id: str = ""
    #: Tells apart two hospitals' patients who have the same id.
    patient_scope: str = ""
    study: str = ""
    series: str = ""
    modality: str = ""
    description: str = ""
    frame_of_reference: str = ""
    #: The series that a mask was drawn on.
    drawn_on: str = ""
    left_out_as: str = ""
    #: The study's date and time.
    when: str = ""


class Layout(NamedTuple):
    """A plane's pixels, in DICOM's patient coordinates (LPS)."""

    rows: int
    columns: int
    spacing: tuple[float, ...]
    orientation: tuple[float, ...]
    thickness: float
    #: The echo and the image type, which tell apart images at one position that are not times.
    contrast: str


class Coding(NamedTuple):
    """How a plane's values are stored."""

    dtype: str
    slope: float
    intercept: float


class Plane(NamedTuple):
    layout: Layout
    position: tuple[float, ...]
    acquisition: int
    #: Sorts the images at one position by time.
    order: tuple[float, ...]
    coding: Coding


class Record(NamedTuple):
    path: str
    #: The name inside the zip at `path`, or nothing.
    member: str
    size: int
    facts: Facts
    instance: str = ""
    #: One for each frame of a volume or dose grid.
    planes: tuple[Plane, ...] = ()
    fault: str = ""

    @property
    def name(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path


_STORAGE = "1.2.840.10008.5.1.4.1.1."
#: CT, MR, NM and PET: classic, enhanced and converted.
_VOLUMES = ("2", "2.1", "2.2", "4", "4.1", "4.4", "20", "128", "128.1", "130")
_KINDS = {_STORAGE + ending: Kind.VOLUME for ending in _VOLUMES} | {
    _STORAGE + "481.3": Kind.STRUCTURES,
    _STORAGE + "66.4": Kind.SEGMENTS,
    _STORAGE + "66.7": Kind.SEGMENTS,
    _STORAGE + "481.2": Kind.DOSE,
}
_PROJECTIONS = {"PROJECTION IMAGE", "REPROJECTION", "MIP", "MAX_IP", "MIN_IP", "SCREEN SAVE"}


@lru_cache(maxsize=4096)
def shared[T](value: T) -> T:
    """One object for equal values, which keeps the index small."""
    return value


def is_standard(class_uid: str) -> bool:
    """Label maps are newer than pydicom's dictionary."""
    return class_uid in uid.UID_dictionary or class_uid in _KINDS


def facts_of(header: Header) -> Facts:
    sop_class = header.text("SOPClassUID") or header.text("MediaStorageSOPClassUID")
    kind = _KINDS.get(sop_class, Kind.LEFT_OUT if header.text("SeriesInstanceUID") else Kind.UNKNOWN)
    left_out_as = _left_out_as(header, kind, sop_class)
    space = header.first("ReferencedFrameOfReferenceSequence")
    drawn_on = space.first("RTReferencedStudySequence").first("RTReferencedSeriesSequence")
    if kind == Kind.SEGMENTS:
        drawn_on = header.first("ReferencedSeriesSequence")
    facts = Facts(
        Kind.LEFT_OUT if left_out_as else kind,
        header.text("PatientID"),
        _patient_scope(header),
        header.text("StudyInstanceUID"),
        header.text("SeriesInstanceUID"),
        header.text("Modality")[:16],
        header.text("SeriesDescription")[:64],
        space.text("FrameOfReferenceUID") or header.text("FrameOfReferenceUID"),
        drawn_on.text("SeriesInstanceUID"),
        left_out_as,
        header.text("StudyDate")[:8] + header.text("StudyTime")[:6],
    )
    if max(map(len, facts)) > 512:
        raise ScanError("its header is damaged: an identifier is far longer than DICOM allows")
    return shared(facts)


def _patient_scope(header: Header) -> str:
    """The issuer settles it. A name with a birth date is next best, as one hospital spells its name in many ways."""
    name = " ".join(re.findall(r"\w+", header.text("PatientName").upper())[:2])
    born = header.text("PatientBirthDate")
    if not header.text("PatientID"):
        return f"{name} {born}" if name and born else header.text("StudyInstanceUID")
    if issuer := header.text("IssuerOfPatientID"):
        return issuer.upper()
    return f"{name} {born or header.text('InstitutionName').upper()}".strip()


def _left_out_as(header: Header, kind: Kind, sop_class: str) -> str:
    if kind == Kind.LEFT_OUT:
        name = uid.UID_dictionary.get(sop_class, ("private object",))[0]
        return "screen capture" if "Secondary Capture" in name else name.removesuffix(" Storage")
    if kind == Kind.DOSE and header.has("DoseUnits") and not header.has("Rows"):
        return "dose without a grid"
    if kind != Kind.VOLUME:
        return ""
    terms = {*header.terms("ImageType"), *header.terms("SeriesType")}
    if "LOCALIZER" in terms:
        return "localizer"
    is_planar = header.text("Modality") == "NM" and not terms & {"RECON TOMO", "RECON GATED TOMO"}
    if terms & _PROJECTIONS or is_planar:
        return "projection"
    if header.terms("BurnedInAnnotation") == ["YES"]:
        return "image with burned-in text"
    return "colour image" if header.text("PhotometricInterpretation").startswith(("RGB", "YBR", "PAL")) else ""


def planes_of(header: Header, form: PixelFormat) -> tuple[Plane, ...]:
    if each := header.sequence("PerFrameFunctionalGroupsSequence"):
        if len(each) != form.frames:
            raise ScanError(f"it describes {len(each):,} frames, but its NumberOfFrames is {form.frames:,}")
        return tuple(_plane(header.of_frame(frame), form) for frame in range(form.frames))
    is_nuclear = header.has("SliceVector")
    first = _plane(Header(header | header.first("DetectorInformationSequence")) if is_nuclear else header, form)
    if form.frames == 1:
        return (first,)
    if is_nuclear:
        offsets = (np.array(header.numbers("SliceVector")) - 1) * header.number("SpacingBetweenSlices", 0)
    else:
        offsets = np.array(header.numbers("GridFrameOffsetVector"))
        offsets -= offsets[:1]
    if len(offsets) != form.frames or not 0 < np.ptp(offsets) < FARTHEST_MM:
        raise ScanError("it does not say where each of its frames lies")
    positions = first.position + offsets[:, None] * normal_of(first.layout)
    return tuple(first._replace(position=tuple(position)) for position in positions.tolist())


def normal_of(layout: Layout) -> np.ndarray:
    normal = np.cross(layout.orientation[:3], layout.orientation[3:])
    return normal / np.linalg.norm(normal)


def _plane(header: Header, form: PixelFormat) -> Plane:
    position = header.numbers("ImagePositionPatient")
    if len(position) != 3 or max(map(abs, position)) > FARTHEST_MM:
        raise ScanError("its ImagePositionPatient is missing or absurd, so it cannot be placed")
    contrast = (header.text(name)[:80] for name in ("EchoNumbers", "EchoTime", "ImageType", "FrameType", "StackID"))
    layout = Layout(
        form.rows,
        form.columns,
        header.numbers("PixelSpacing"),
        header.numbers("ImageOrientationPatient"),
        _hint(header, "SliceThickness"),
        "|".join((*contrast, str(_hint(header, "EffectiveEchoTime")))),
    )
    clock = header.text("FrameAcquisitionDateTime") or header.text("AcquisitionDate") + header.text("AcquisitionTime")
    moment = re.match(r"[0-9]{0,14}(\.[0-9]{1,6})?", clock)
    order = (
        _hint(header, "TemporalPositionIndex") or _hint(header, "TemporalPositionIdentifier"),
        _hint(header, "ImageIndex"),
        float(moment[0]) if moment and moment[0] else 0,
        _hint(header, "TriggerTime"),
        _hint(header, "InstanceNumber"),
    )
    coding = shared(Coding(form.dtype.name, *_scale(header)))
    return Plane(_checked(layout), position, int(_hint(header, "AcquisitionNumber")), order, coding)


def _scale(header: Header) -> tuple[float, float]:
    if header.has("ModalityLUTSequence"):
        raise ScanError("its values go through a lookup table, which CT, MR, NM and PET do not use")
    if header.has("DoseGridScaling"):
        return header.number("DoseGridScaling", 1), 0
    return header.number("RescaleSlope", 1), header.number("RescaleIntercept", 0)


def _hint(header: Header, keyword: str) -> float:
    """A number that the scan can do without."""
    try:
        return header.number(keyword, 0)
    except ScanError:
        return 0


@lru_cache(maxsize=4096)
def _checked(layout: Layout) -> Layout:
    if len(layout.spacing) != 2 or not all(1e-3 <= step <= 1e3 for step in layout.spacing):
        raise ScanError("its PixelSpacing is missing or absurd")
    axes = np.reshape(layout.orientation, (2, 3)) if len(layout.orientation) == 6 else np.zeros((2, 3))
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.02):
        raise ScanError("its ImageOrientationPatient is missing, or is not two directions at right angles")
    return layout
