"""Rebuild a JSON sidecar from an allow-list of keys and values, and name what else it held."""

import json
import re
from collections.abc import Callable
from typing import Any

from petveil.storage import vocabulary
from petveil.storage.cohort import read_json
from petveil.storage.files import Location
from petveil.storage.words import claim_of

Check = Callable[[Any], bool]
DAY = 86_400
# Below a date written as a number (19000101) or in seconds since 1970.
LARGEST_NUMBER = 1e7
DICOM_MODALITIES = {"CT": "CT", "PET": "PT", "MR": "MR", "label": "SEG"}
CLOCK_KEYS = ("TimeZero", "AcquisitionTime", "SeriesTime", "RadiopharmaceuticalStartTime")
SINCE_TIME_ZERO = (
    *("ScanStart", "InjectionStart", "InjectionEnd", "InfusionStart"),
    *("FrameTimesStart", "FrameReferenceTime", "ImageDecayCorrectionTime"),
)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,3})(\.[0-9]+)?")
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):?([0-5][0-9]):?([0-5][0-9])(\.[0-9]*)?")


def _number(limit: float) -> Check:
    return lambda value: value == "n/a" or (type(value) in (int, float) and abs(value) < limit)


def _made_of(words: frozenset[str]) -> Check:
    return lambda value: vocabulary.is_made_of(value, words)


def _one_of(choices: str) -> Check:
    return lambda value: value in choices.split()


_GROUPS: dict[str, Check] = {
    " ".join(SINCE_TIME_ZERO) + " FrameDuration InjectedMass InjectedMassPerWeight InjectedVolume InfusionSpeed Purity "
    "TracerMolecularWeight DecayCorrectionFactor DecayFactor ScatterFraction RadionuclideHalfLife "
    "RadionuclidePositronFraction ReconMethodParameterValues ReconFilterSize ScaleFactor SliceThickness "
    "SpacingBetweenSlices KVP XRayTubeCurrent XRayExposure ExposureTime GantryTilt MagneticFieldStrength EchoTime "
    "EchoTime1 EchoTime2 EchoNumber EchoTrainLength RepetitionTime RepetitionTimeExcitation RepetitionTimePreparation "
    "InversionTime FlipAngle MixingTime NumberShots DwellTime EffectiveEchoSpacing TotalReadoutTime SliceTiming "
    "VolumeTiming DelayTime DelayAfterTrigger AcquisitionDuration FrameAcquisitionDuration PixelBandwidth "
    "MultibandAccelerationFactor ParallelReductionFactorInPlane PartialFourier BaseResolution ReconMatrixPE "
    "AcquisitionMatrixPE PhaseEncodingSteps PercentPhaseFOV PercentSampling PostLabelingDelay LabelingDuration "
    "BolusCutOffDelayTime TotalAcquiredPairs M0Estimate": _number(LARGEST_NUMBER),
    "InjectedRadioactivity RadionuclideTotalDose InfusionRadioactivity SpecificRadioactivity MolarActivity "
    "DoseCalibrationFactor PromptRate RandomRate SinglesRate": _number(1e21),
    "ImageDecayCorrected NonlinearGradientCorrection MTState SkullStripped LookLocker BackgroundSuppression "
    "BolusCutOffFlag VascularCrushing": lambda value: isinstance(value, bool),
    "Manufacturer ManufacturersModelName": _made_of(vocabulary.SCANNERS),
    "TracerName TracerRadionuclide Radiopharmaceutical": _made_of(vocabulary.TRACERS),
    "Units InjectedRadioactivityUnits InjectedMassUnits InjectedMassPerWeightUnits SpecificRadioactivityUnits "
    "MolarActivityUnits InfusionSpeedUnits TracerMolecularWeightUnits ReconMethodParameterUnits": _made_of(
        vocabulary.UNITS
    ),
    "ModeOfAdministration AcquisitionMode ReconMethodName ReconMethodParameterLabels ReconFilterType DecayCorrection "
    "AttenuationCorrection AttenuationCorrectionMethod ReconstructionMethod ConvolutionKernel ScanningSequence "
    "SequenceVariant ScanOptions PulseSequenceType BolusCutOffTechnique": _made_of(vocabulary.METHODS),
    "BodyPart BodyPartExamined": _made_of(vocabulary.ANATOMY),
    "ImageType": _made_of(vocabulary.IMAGE_TYPES),
    "Modality": _one_of("CT PT PET MR MRI SEG NM OT"),
    "PatientPosition": _one_of("HFS HFP FFS FFP HFDR HFDL FFDR FFDL"),
    "PhaseEncodingDirection PhaseEncodingAxis SliceEncodingDirection": _one_of("i j k i- j- k-"),
    "MRAcquisitionType": _one_of("1D 2D 3D"),
    "ArterialSpinLabelingType": _one_of("CASL PCASL PASL"),
    "M0Type": _one_of("Separate Included Estimate Absent"),
    "Type": _one_of("Brain Lesion Face ROI"),
    "SpatialReference Resolution Density": _one_of("orig n/a"),
}
ALLOWED = {key: check for keys, check in _GROUPS.items() for key in keys.split()}
# BIDS requires these of some scans, and takes any text.
NEUTRAL_WHEN_REFUSED = frozenset(
    {
        *("Manufacturer", "ManufacturersModelName", "Units", "TracerName", "TracerRadionuclide", "AcquisitionMode"),
        *("InjectedRadioactivityUnits", "InjectedMass", "InjectedMassUnits", "InfusionSpeedUnits"),
        *("SpecificRadioactivity", "SpecificRadioactivityUnits", "ModeOfAdministration", "AttenuationCorrection"),
        *("ReconMethodName", "ReconMethodParameterLabels", "ReconMethodParameterUnits", "ReconFilterType"),
        *("PulseSequenceType", "BolusCutOffTechnique", "SpatialReference", "Resolution", "Density"),
    }
)


def scrub(content: dict[str, Any]) -> dict[str, Any]:
    """The allowed keys whose values pass their checks, with times of day counted from the earliest."""
    clean = _relative_clocks(content)
    allowed = {key: _as_numbers(value) for key, value in content.items() if key in ALLOWED}
    for key, value in _since_first_event(allowed).items():
        check = ALLOWED[key]
        if all(map(check, value)) if isinstance(value, list) else check(value):
            clean[key] = value
        elif key in NEUTRAL_WHEN_REFUSED:
            clean[key] = [item if check(item) else "n/a" for item in value] if isinstance(value, list) else "n/a"
        elif key == "Modality" and (claim := claim_of(value)):
            clean[key] = DICOM_MODALITIES[claim]
    return dict(sorted(clean.items()))


def hidden_keys(sidecar: Location) -> list[str]:
    """The keys that scrubbing would drop or change. Those with no standard name are only counted."""
    content = read_json(sidecar)
    if not isinstance(content, dict):
        return ["a sidecar that is not a JSON object"]
    clean = scrub(content)
    hidden = [key for key, value in content.items() if key not in clean or clean[key] != _as_numbers(value)]
    named = sorted(
        key for key in hidden if key in ALLOWED or key in CLOCK_KEYS or vocabulary.NAMEABLE_KEYS.fullmatch(key)
    )
    rest = len(hidden) - len(named)
    return [*named, f"{rest} other key{'s' * (rest > 1)}"] if rest else named


def _as_numbers(value: Any) -> Any:
    """Numbers that were saved as text, short enough to be no date or record number."""

    def convert(item: Any) -> Any:
        return json.loads(item) if isinstance(item, str) and _NUMBER.fullmatch(item) else item

    return list(map(convert, value)) if isinstance(value, list) else convert(value)


def _relative_clocks(content: dict[str, Any]) -> dict[str, Any]:
    """The gap from injection to scan is what SUV needs; the hour helps to find the patient in a timetable."""
    read = {key: _CLOCK.fullmatch(str(content[key])) for key in CLOCK_KEYS if key in content}
    seconds = {key: int(at[1]) * 3600 + int(at[2]) * 60 + int(at[3]) for key, at in read.items() if at}
    # The earliest is the one that the others follow most closely, which also holds across midnight.
    origin = min(seconds.values(), key=lambda start: max((at - start) % DAY for at in seconds.values()), default=0)
    gaps = {key: (seconds.get(key, origin) - origin) % DAY for key in read if key in seconds or key == "TimeZero"}
    return {key: f"{gap // 3600:02}:{gap // 60 % 60:02}:{gap % 60:02}" for key, gap in gaps.items()}


def _since_first_event(content: dict[str, Any]) -> dict[str, Any]:
    """Where time zero is over an hour before injection and scan, their offsets are times of day in disguise."""
    is_time = _number(1e12)
    starts: list[Any] = [content.get(key) for key in ("ScanStart", "InjectionStart")]
    if not all(is_time(start) and start != "n/a" and start > 3600 for start in starts):
        return content
    origin = min(starts)

    def shift(value: Any) -> Any:
        return round(value - origin, 6) if is_time(value) and value != "n/a" else value

    times = {key: content[key] for key in SINCE_TIME_ZERO if key in content}
    return content | {key: list(map(shift, at)) if isinstance(at, list) else shift(at) for key, at in times.items()}
