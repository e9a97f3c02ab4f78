"""A BIDS-style sidecar for a scan that is released as NIfTI. It has no date, UID or name."""

from contextlib import suppress
from typing import Any

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.release.headers import Cleaner
from petveil.storage.formats.dicom.release.identity import Identity
from petveil.storage.formats.dicom.scan import Scan
from petveil.storage.formats.dicom.suv import acquired, dose_bq, injected, units_of
from petveil.terms import Modality

#: BIDS's keys, and DICOM's keywords where they differ.
_TEXTS = {"ManufacturersModelName": "ManufacturerModelName", "BodyPart": "BodyPartExamined"}
_TEXTS |= {"ReconMethodName": "ReconstructionMethod", "AttenuationCorrection": "AttenuationCorrectionMethod"}
_TEXTS |= {key: key for key in ("Modality", "Manufacturer", "SeriesDescription", "ProtocolName", "PatientPosition")}
_TEXTS |= {key: key for key in ("ConvolutionKernel", "MRAcquisitionType", "ScanningSequence", "DecayCorrection")}
#: With what DICOM's number is divided by: its times are in milliseconds.
_NUMBERS = dict.fromkeys(("SliceThickness", "MagneticFieldStrength", "FlipAngle", "KVP", "PatientWeight"), 1)
_NUMBERS |= dict.fromkeys(("EchoTime", "RepetitionTime", "InversionTime"), 1000)
_UNITS = {"BQML": "Bq/mL", "GML": "g/mL", "CM2ML": "cm2/mL", "CNTS": "counts"}


def sidecar(scan: Scan, identity: Identity) -> dict[str, Any]:
    """Made from the released header, so it says nothing that released DICOM would not. What is unknown is left out."""
    cleaner = Cleaner(identity, scan.header())
    starts = [cleaner.released(scan.header(frame[0])) for frame in scan.series.frames]
    header = starts[0]
    fields: dict[str, Any] = {key: header.text(keyword) for key, keyword in _TEXTS.items()}
    fields |= {key: header.number(key) / scale for key, scale in _NUMBERS.items() if header.text(key)}
    fields["ImageType"] = list(filter(None, header.terms("ImageType")))
    if scan.series.modality == Modality.PET:
        fields |= _pet_fields(scan, starts)
    return {key: value for key, value in fields.items() if value not in ("", [], None)}


def _pet_fields(scan: Scan, starts: list[Header]) -> dict[str, Any]:
    header = starts[0]
    drug = header.first("RadiopharmaceuticalInformationSequence")
    fields: dict[str, Any] = {
        "Units": _UNITS.get(units_of(header)),
        "TracerName": drug.text("Radiopharmaceutical"),
        "RadionuclideHalfLife": drug.number("RadionuclideHalfLife", 0) or None,
        "ImageDecayCorrected": {"START": True, "ADMIN": True, "NONE": False}.get(header.text("DecayCorrection")),
    }
    if all(durations := [each.number("ActualFrameDuration", 0) / 1000 for each in starts]):
        fields["FrameDuration"] = durations
    with suppress(ScanError):
        fields |= {"InjectedRadioactivity": dose_bq(header) / 1e6, "InjectedRadioactivityUnits": "MBq"}
    # A frame starts with its earliest bed position. Only gaps and the time of day are given, which a release keeps.
    moments = [list(map(acquired, scan.headers(frame))) for frame in scan.series.frames]
    if all(map(all, moments)):
        times = [min(filter(None, frame)) for frame in moments]
        fields |= {"TimeZero": f"{times[0]:%H:%M:%S}", "ScanStart": 0}
        fields["FrameTimesStart"] = [(time - times[0]).total_seconds() for time in times]
        with suppress(ScanError, OverflowError):
            fields["InjectionStart"] = (injected(scan.header(), times[0]) - times[0]).total_seconds()
    return fields
