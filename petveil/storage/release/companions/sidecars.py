"""Rebuild a JSON sidecar from an allow-list of keys and values, and name what else it held."""

import json
import re
from collections.abc import Callable
from typing import Any

from petveil.storage.cohort import vocabulary
from petveil.storage.cohort.bids_schema import bids_schema
from petveil.storage.cohort.scans import read_json
from petveil.storage.cohort.tracers import is_tracer
from petveil.storage.cohort.words import claim_of
from petveil.storage.files import Location
from petveil.storage.release.companions.times import CLOCK_KEYS, COUNTED, OFFSET_KEYS, Times, study_times
from petveil.terms import Modality

Check = Callable[[Any], bool]
# Below a date written as a number (19000101) or in seconds since 1970.
LARGEST_NUMBER = 1e7
DICOM_MODALITIES = {Modality.CT: "CT", Modality.PET: "PT", Modality.MR: "MR", Modality.LABEL: "SEG"}
DEFACED = "Face replaced by petveil (extent: {})"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,3})(\.[0-9]+)?")
_DEFACED = re.compile(re.escape(DEFACED).replace(r"\{\}", "(skin|face|head)"))


def _number(limit: float) -> Check:
    return lambda value: value == "n/a" or (type(value) in (int, float) and abs(value) < limit)


def _made_of(words: frozenset[str]) -> Check:
    return lambda value: vocabulary.is_made_of(value, words)


def _one_of(choices: str) -> Check:
    return lambda value: value in choices.split()


_GROUPS: dict[str, Check] = {
    " ".join(OFFSET_KEYS) + " FrameDuration InjectedMass InjectedMassPerWeight InjectedVolume InfusionSpeed Purity "
    "TracerMolecularWeight DecayCorrectionFactor DecayFactor ScatterFraction RadionuclideHalfLife "
    "RadionuclidePositronFraction ReconMethodParameterValues ReconFilterSize ScaleFactor SliceThickness "
    "SpacingBetweenSlices KVP XRayTubeCurrent XRayExposure ExposureTime GantryTilt MagneticFieldStrength EchoTime "
    "EchoTime1 EchoTime2 EchoNumber EchoTrainLength RepetitionTime RepetitionTimeExcitation RepetitionTimePreparation "
    "InversionTime FlipAngle MixingTime NumberShots DwellTime EffectiveEchoSpacing TotalReadoutTime SliceTiming "
    "VolumeTiming DelayTime DelayAfterTrigger AcquisitionDuration FrameAcquisitionDuration PixelBandwidth "
    "MultibandAccelerationFactor ParallelReductionFactorInPlane PartialFourier BaseResolution ReconMatrixPE "
    "AcquisitionMatrixPE PhaseEncodingSteps PercentPhaseFOV PercentSampling PostLabelingDelay LabelingDuration "
    "BolusCutOffDelayTime TotalAcquiredPairs M0Estimate PharmaceuticalDoseAmount Haematocrit BloodDensity "
    "PlasmaFreeFraction WithdrawalRate TubingLength DispersionConstant": _number(LARGEST_NUMBER),
    "PatientWeight BodyWeight": _number(1000),
    "InjectedRadioactivity RadionuclideTotalDose InfusionRadioactivity SpecificRadioactivity MolarActivity "
    "DoseCalibrationFactor PromptRate RandomRate SinglesRate": _number(1e21),
    "ImageDecayCorrected NonlinearGradientCorrection MTState SkullStripped LookLocker BackgroundSuppression "
    "BolusCutOffFlag VascularCrushing PlasmaAvail WholeBloodAvail MetaboliteAvail DispersionCorrected "
    "MetaboliteRecoveryCorrectionApplied": lambda value: isinstance(value, bool),
    "Manufacturer ManufacturersModelName": _made_of(vocabulary.SCANNERS),
    "TracerName TracerRadionuclide Radiopharmaceutical": lambda value: value == "n/a" or is_tracer(value),
    "PharmaceuticalName": _made_of(vocabulary.PHARMACEUTICALS),
    "PharmaceuticalDoseRegimen": _made_of(vocabulary.REGIMENS),
    "MetaboliteMethod PlasmaFreeFractionMethod": _made_of(vocabulary.BLOOD_METHODS),
    "AttenuationCorrection AttenuationCorrectionMethod": _made_of(vocabulary.ATTENUATION),
    "DeidentificationMethod": lambda value: isinstance(value, str) and bool(_DEFACED.fullmatch(value)),
    "Units InjectedRadioactivityUnits InjectedMassUnits InjectedMassPerWeightUnits SpecificRadioactivityUnits "
    "MolarActivityUnits InfusionSpeedUnits TracerMolecularWeightUnits ReconMethodParameterUnits "
    "PharmaceuticalDoseUnits InjectedVolumeUnits InfusionRadioactivityUnits": _made_of(vocabulary.UNITS),
    "ModeOfAdministration AcquisitionMode ReconMethodName ReconMethodParameterLabels ReconFilterType DecayCorrection "
    "ReconstructionMethod ConvolutionKernel ScanningSequence "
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


def scrub(content: dict[str, Any]) -> dict[str, Any]:
    """The allowed keys whose values pass their checks, with times counted from the first event."""
    return scrub_study([content])[0][0]


def scrub_study(contents: list[dict[str, Any]]) -> list[tuple[dict[str, Any], float]]:
    """Scrub one study's sidecars, keeping the gaps between them. Each comes with the seconds taken from its offsets."""
    read = [{key: _as_numbers(value) for key, value in content.items()} for content in contents]
    return [(_allowed(content, times), times.shift) for content, times in zip(read, study_times(read), strict=True)]


def _allowed(content: dict[str, Any], times: Times) -> dict[str, Any]:
    clean = {key: value for key, value in times.keys.items() if key in CLOCK_KEYS or key in COUNTED}
    untimed = {key: value for key, value in content.items() if key not in OFFSET_KEYS}
    for key, value in (untimed | times.keys).items():
        if key not in ALLOWED:
            continue
        check = ALLOWED[key]
        if all(map(check, value)) if isinstance(value, list) else check(value):
            clean[key] = value
        elif key in bids_schema().required_text_keys:  # without it, the copy would not be valid
            clean[key] = [item if check(item) else "n/a" for item in value] if isinstance(value, list) else "n/a"
        elif key == "Modality" and (claim := claim_of(value)):
            clean[key] = DICOM_MODALITIES[claim]
    return dict(sorted(clean.items()))


def hidden_keys(sidecar: Location) -> list[str]:
    """What scrubbing would drop or change, in words for a report. Only standard keys are named."""
    content = read_json(sidecar)
    if not isinstance(content, dict):
        return ["a sidecar that is not a JSON object"]
    clean = scrub(content)
    hidden = [key for key, value in content.items() if key not in clean or clean[key] != _as_numbers(value)]
    named = sorted(
        key for key in hidden if key in ALLOWED or key in CLOCK_KEYS or vocabulary.NAMEABLE_KEYS.fullmatch(key)
    )
    unnamed = ["sidecar keys with no standard name"] if len(hidden) > len(named) else []
    return [*(f"sidecar key {key}" for key in named), *unnamed]


def _as_numbers(value: Any) -> Any:
    """Numbers that were saved as text, short enough to be no date or record number."""

    def convert(item: Any) -> Any:
        return json.loads(item) if isinstance(item, str) and _NUMBER.fullmatch(item) else item

    return list(map(convert, value)) if isinstance(value, list) else convert(value)
