"""Body-weight SUV from a PET's header, by QIBA's vendor-neutral method and the makers' known departures from it."""

import math
import re
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
from pydicom.valuerep import DT, TM

from petveil.errors import ScanError
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.private_tags import GE_SCAN_TIME, PHILIPS_ACTIVITY, PHILIPS_SUV, SIEMENS_DECAY_TIME
from petveil.storage.formats.dicom.scan import Scan
from petveil.terms import Modality

HOUR = 3600
#: No dose is as small as this in Bq, or as large in MBq.
DOSE_IN_MBQ_BELOW = 1e4
#: A dynamic scan starts a little before its injection.
LONGEST_LEAD = HOUR
MOST_HALF_LIVES = 12
#: Past this half-life a scan may be days after its injection, so a time of day does not place the injection.
SAME_DAY_HALF_LIFE = 5 * HOUR
_UCUM_UNITS = {"Bq/ml": "BQML", "g/ml{SUVbw}": "GML", "{SUVbw}g/ml": "GML"}


class Suv(NamedTuple):
    #: Multiply values by these: one for each time frame and source slice. None if SUV cannot be known.
    factors: np.ndarray | None
    why_not: str = ""


class NoSuvError(ScanError):
    pass


def suv_factors(scan: Scan) -> Suv:
    """A file that cannot be read raises ScanError; a header that does not settle SUV gives the reason."""
    if scan.series.modality != Modality.PET:
        return Suv(None, "it is not a PET")
    factors, earliest = [], None
    for frame in scan.series.frames:
        headers = list(scan.headers(frame))
        try:
            earliest = earliest or min(filter(None, map(acquired, headers)), default=None)
            factors.append([_factor(header, earliest) * _to_mapped_units(header) for header in headers])
        except ScanError as error:
            return Suv(None, str(error))
        except OverflowError:
            return Suv(None, "its times are absurd")
    return Suv(np.array(factors))


def units_of(header: Header) -> str:
    unit = header.first("MeasurementUnitsCodeSequence").text("CodeValue")
    return header.text("Units") or _UCUM_UNITS.get(unit) or header.text("RescaleType")


def acquired(header: Header) -> datetime | None:
    if header.has("FrameAcquisitionDateTime"):
        return _moment(header, header.text("FrameAcquisitionDateTime"))
    day = header.text("AcquisitionDate") or header.text("SeriesDate")
    return _moment(header, day + header.text("AcquisitionTime")) or _moment(header, header.text("AcquisitionDateTime"))


def dose_bq(header: Header) -> float:
    dose = _positive(header.first("RadiopharmaceuticalInformationSequence"), "RadionuclideTotalDose", 0.01, 1e11)
    return dose * 1e6 if dose < DOSE_IN_MBQ_BELOW else dose


def injected(header: Header, scanned: datetime) -> datetime:
    drug = header.first("RadiopharmaceuticalInformationSequence")
    if moment := _moment(header, drug.text("RadiopharmaceuticalStartDateTime")):
        return moment
    try:
        clock = TM(drug.text("RadiopharmaceuticalStartTime").replace(":", ""))
    except ValueError:
        clock = None
    if clock is None:
        raise NoSuvError("it does not give the time of the injection")
    if _half_life(header) > SAME_DAY_HALF_LIFE:
        raise NoSuvError("it gives the injection's time but not its date, and the tracer lasts for days")
    latest = scanned + timedelta(seconds=LONGEST_LEAD)
    moment = datetime.combine(latest.date(), clock)
    return moment if moment <= latest else moment - timedelta(days=1)


def _to_mapped_units(header: Header) -> float:
    """An enhanced image's units are those of its real-world mapping, whose slope need not be the RescaleSlope."""
    if header.text("Units") or not header.has("RealWorldValueSlope"):
        return 1
    slope = header.number("RescaleSlope", 1)
    if header.number("RealWorldValueIntercept", 0) or header.number("RescaleIntercept", 0):
        raise NoSuvError("its real-world mapping has an intercept, which no activity has")
    return header.number("RealWorldValueSlope") / slope if slope else 1


def _factor(header: Header, earliest: datetime | None) -> float:
    corrections = header.terms("CorrectedImage")
    if (corrections != [""] and "ATTN" not in corrections) or header.text("AttenuationCorrected") == "NO":
        raise NoSuvError("it is not corrected for attenuation")
    match units_of(header):
        case "BQML":
            return _per_becquerel(header, earliest)
        case "GML" if header.text("SUVType") in ("", "BW"):
            return 1
        case "GML":
            return _weight_kg(header) / _lean_kg(header)
        case "CM2ML":
            du_bois_cm2 = 71.84 * _weight_kg(header) ** 0.425 * _height_cm(header) ** 0.725
            return 1000 * _weight_kg(header) / du_bois_cm2
        case "CNTS":
            to_suv, to_activity = (
                header.number(each.tag_in(header) or 0, 0) for each in (PHILIPS_SUV, PHILIPS_ACTIVITY)
            )
            if to_suv > 0 and header.text("SUVType") in ("", "BW"):
                return to_suv
            if to_activity > 0:
                return to_activity * _per_becquerel(header, earliest)
            raise NoSuvError("its values are counts, and it gives no factor that turns them into activity")
    raise NoSuvError("its Units are missing, or are not an activity concentration or an SUV")


def _per_becquerel(header: Header, earliest: datetime | None) -> float:
    grams, dose = 1000 * _weight_kg(header), dose_bq(header)
    if header.text("DecayCorrection") == "ADMIN":
        return grams / dose
    reference = _activity_time(header, earliest)
    elapsed = (reference - injected(header, reference)).total_seconds()
    if elapsed < -LONGEST_LEAD:
        raise NoSuvError("its injection is later than its scan")
    if abs(elapsed) > MOST_HALF_LIVES * _half_life(header):
        raise NoSuvError(f"its injection is more than {MOST_HALF_LIVES} half-lives from its scan, so a time is wrong")
    return grams / dose * 2 ** (elapsed / _half_life(header))


def _activity_time(header: Header, earliest: datetime | None) -> datetime:
    """The moment whose activity the values give."""
    if header.text("DecayCorrected") == "YES" and (stated := _moment(header, header.text("DecayCorrectionDateTime"))):
        return stated
    correction = "NONE" if header.text("DecayCorrected") == "NO" else header.text("DecayCorrection")
    if correction not in ("START", "NONE"):
        raise NoSuvError("its DecayCorrection does not say to what time it is corrected")
    if correction == "START":
        for private in (SIEMENS_DECAY_TIME, GE_SCAN_TIME):
            stated = _moment(header, header.text(private.tag_in(header) or 0))
            # An earlier anonymiser may have moved the public dates and left this one.
            if stated and (not earliest or abs(stated - earliest) < timedelta(hours=12)):
                return stated
        series = _moment(header, header.text("SeriesDate") + header.text("SeriesTime"))
        if series and (not earliest or series < earliest + timedelta(seconds=1)):
            return series
    if not (start := acquired(header)):
        raise NoSuvError("it does not give the time of the scan")
    if correction == "NONE":
        return start + _time_of_mean_activity(header)
    # The series was made after the scan, so work back from the frame. GE counts to its start, not its middle.
    since_start = timedelta(milliseconds=_positive(header, "FrameReferenceTime", 0, 1e9))
    is_ge = header.text("Manufacturer").upper().startswith(GE_SCAN_TIME.maker)
    return start - since_start + (timedelta() if is_ge else _time_of_mean_activity(header))


def _time_of_mean_activity(header: Header) -> timedelta:
    keyword = "FrameAcquisitionDuration" if header.has("FrameAcquisitionDuration") else "ActualFrameDuration"
    rate = math.log(2) / _half_life(header)
    decay = rate * _positive(header, keyword, 1, 1e9) / 1000
    return timedelta(seconds=math.log(decay / -math.expm1(-decay)) / rate)


def _lean_kg(header: Header) -> float:
    weight, height = _weight_kg(header), _height_cm(header)
    squared, bmi = (weight / height) ** 2, weight / (height / 100) ** 2
    formulas = {
        "LBM": (1.10 * weight - 120 * squared, 1.07 * weight - 148 * squared),
        "LBMJAMES128": (1.10 * weight - 128 * squared, 1.07 * weight - 148 * squared),
        "LBMJANMA": (9270 * weight / (6680 + 216 * bmi), 9270 * weight / (8780 + 244 * bmi)),
        "IBW": (48 + 1.06 * (height - 152), 45.5 + 0.91 * (height - 152)),
    }
    if header.text("SUVType") not in formulas:
        raise NoSuvError("its SUVType is not one that can be turned into body-weight SUV")
    male, female = formulas[header.text("SUVType")]
    mass = {"M": male, "F": female, "O": (male + female) / 2}.get(header.text("PatientSex"), 0)
    if mass <= 0:
        raise NoSuvError("its SUVType needs the PatientSex, and a weight and height that the formula covers")
    return mass


def _weight_kg(header: Header) -> float:
    return _positive(header, "PatientWeight", 0.005, 700)


def _height_cm(header: Header) -> float:
    return 100 * _positive(header, "PatientSize", 0.2, 2.8)


def _half_life(header: Header) -> float:
    return _positive(header.first("RadiopharmaceuticalInformationSequence"), "RadionuclideHalfLife", 1, 1e9)


def _positive(header: Header, keyword: str, least: float, most: float) -> float:
    value = header.number(keyword)
    if not least <= value <= most:
        raise NoSuvError(f"its {keyword} is {'missing' if math.isnan(value) or not value else 'not plausible'}")
    return value


def _moment(header: Header, text: str) -> datetime | None:
    """On the scanner's clock. None unless it is good to the minute."""
    text = text.replace(":", "")
    if not re.fullmatch(r"[0-9]{12}([0-9]{2}(\.[0-9]{1,6})?)?([+-][0-9]{4})?", text):
        return None
    try:
        moment = DT(text)
        if moment.tzinfo and (zone := header.text("TimezoneOffsetFromUTC")):
            moment = moment.astimezone(datetime.strptime(zone, "%z").tzinfo)
    except ValueError, OverflowError:
        return None
    return datetime.combine(moment.date(), moment.time())
