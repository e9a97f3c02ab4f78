"""The allow-list: what becomes of each attribute, at any depth. Whatever it does not name is removed."""

from enum import StrEnum

from pydicom.datadict import DicomDictionary

from petveil.storage.formats.dicom.elements import TAGS, is_private

#: PS3.15's profile and the options that a released file meets, by their codes in CID 7050.
PROFILE = {
    "113100": "Basic Application Confidentiality Profile",
    "113102": "Clean Recognizable Visual Features Option",
    "113105": "Clean Descriptors Option",
    "113107": "Retain Longitudinal Temporal Information Modified Dates Option",
    "113108": "Retain Patient Characteristics Option",
    "113111": "Retain Safe Private Option",
}
OLDEST_AGE = 90


class Action(StrEnum):
    """Each value is the manual's heading for it."""

    PSEUDONYM = "Replaced by the patient's pseudonym"
    EMPTY = "Emptied"
    DUMMY = "Replaced by a fixed word"
    UID = "Replaced by a keyed UID"
    DATE = "Moved by the patient's number of days"
    AGE = "Kept, with ages over 89 pooled"
    WORDS = "Reduced to known words"
    CODE = "Kept if the code is from a standard scheme"
    CLASS = "Kept if the standard defines the UID"
    TIME = "Kept as a time of day"
    TEXT = "Kept as the scanner wrote it"
    KEEP = "Kept if it holds only numbers or code strings"
    SEQUENCE = "Kept, with these rules applied to its items"


_NAMED = {
    Action.PSEUDONYM: "PatientName PatientID",
    Action.EMPTY: """PatientBirthDate AccessionNumber ReferringPhysicianName StudyID OperatorsName ContentCreatorName
        ROIInterpreter PositionReferenceIndicator ContentDescription AcquisitionContextSequence""",
    Action.DUMMY: """DeviceSerialNumber StructureSetLabel ContentLabel SegmentAlgorithmName
        AcquisitionFieldOfViewLabel XRaySourceID XRayDetectorID""",
    Action.UID: """SOPInstanceUID StudyInstanceUID SeriesInstanceUID FrameOfReferenceUID ReferencedSOPInstanceUID
        ReferencedFrameOfReferenceUID DimensionOrganizationUID IrradiationEventUID SynchronizationFrameOfReferenceUID
        ConcatenationUID SOPInstanceUIDOfConcatenationSource""",
    Action.DATE: """StudyDate SeriesDate AcquisitionDate ContentDate StructureSetDate AcquisitionDateTime
        FrameAcquisitionDateTime FrameReferenceDateTime RadiopharmaceuticalStartDateTime DecayCorrectionDateTime
        RadiopharmaceuticalStopDateTime""",
    Action.AGE: "PatientAge",
    Action.WORDS: """SeriesDescription ProtocolName ROIName SegmentLabel BodyPartExamined Radiopharmaceutical
        ContrastBolusAgent LUTExplanation LUTLabel""",
    Action.CODE: "CodeValue CodingSchemeDesignator CodeMeaning",
    Action.CLASS: "SOPClassUID ReferencedSOPClassUID",
    Action.TIME: """StudyTime SeriesTime AcquisitionTime ContentTime StructureSetTime RadiopharmaceuticalStartTime
        RadiopharmaceuticalStopTime ContrastBolusStartTime ContrastBolusStopTime TimezoneOffsetFromUTC""",
    Action.TEXT: """Manufacturer ManufacturerModelName SoftwareVersions ConvolutionKernel FilterType RescaleType
        ReconstructionMethod AttenuationCorrectionMethod ScatterCorrectionMethod SequenceName PulseSequenceName
        ImagedNucleus ReceiveCoilName TransmitCoilName ReceiveCoilManufacturerName TransmitCoilManufacturerName
        MultiCoilElementName StackID""",
    Action.KEEP: """ImageType Modality FrameType PixelPresentation VolumetricProperties ComplexImageComponent
        VolumeBasedCalculationTechnique AcquisitionContrast ReferencedFrameNumber PresentationLUTShape
        PatientSex PatientSize PatientWeight AnatomicalOrientationType
        RealWorldValueFirstValueMapped RealWorldValueLastValueMapped RealWorldValueIntercept RealWorldValueSlope
        ROINumber ROIGenerationAlgorithm ROIDisplayColor ReferencedROINumber ObservationNumber RTROIInterpretedType
        ContourGeometricType NumberOfContourPoints ContourNumber ContourData
        SegmentationType SegmentNumber SegmentAlgorithmType ReferencedSegmentNumber MaximumFractionalValue
        SegmentationFractionalType SegmentsOverlap RecommendedDisplayCIELabValue
        DoseUnits DoseType DoseSummationType GridFrameOffsetVector DoseGridScaling TissueHeterogeneityCorrection
        ReferencedFractionGroupNumber ReferencedBeamNumber ReferencedBrachyApplicationSetupNumber""",
    Action.SEQUENCE: """SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence AnatomicRegionSequence
        AnatomicRegionModifierSequence ReferencedImageSequence SourceImageSequence DerivationImageSequence
        DerivationCodeSequence PurposeOfReferenceCodeSequence ReferencedSeriesSequence ReferencedInstanceSequence
        ReferencedSOPSequence ReferencedImageEvidenceSequence SourceImageEvidenceSequence
        StudiesContainingOtherReferencedInstancesSequence RealWorldValueMappingSequence MeasurementUnitsCodeSequence
        ReferencedFrameOfReferenceSequence RTReferencedStudySequence RTReferencedSeriesSequence ContourImageSequence
        StructureSetROISequence ROIContourSequence ContourSequence RTROIObservationsSequence
        SegmentSequence SegmentIdentificationSequence SegmentedPropertyCategoryCodeSequence
        SegmentedPropertyTypeCodeSequence SegmentedPropertyTypeModifierCodeSequence
        ReferencedRTPlanSequence ReferencedFractionGroupSequence ReferencedBeamSequence
        ReferencedBrachyApplicationSetupSequence""",
}
#: The groups on acquisition, geometry, pixels and nuclear medicine. Their numbers, code strings and sequences stay.
_TECHNICAL_GROUPS = (0x0018, 0x0020, 0x0028, 0x0054)
_TECHNICAL_VRS = ("DS", "IS", "US", "SS", "US or SS", "UL", "SL", "FL", "FD", "AT", "CS", "SQ")
#: Words in a keyword that mark what identifies, describes pixels from before the defacing, or is for other modalities.
_NOT_TECHNICAL = """UDI TransducerIdentification Contributing Modifying Smallest Largest Palette ICC
    LUTSequence LUTDescriptor Comments Ultrasound Transducer Shutter Protocol Converted Conversion Graphic Overlay
    Histogram Calibration Photo Spectroscopy Positioner Detector Mask Intervention""".split()  # noqa: SIM905
_STILL_TECHNICAL = """DetectorVector NumberOfDetectors DetectorInformationSequence DetectorElementSize DetectorGeometry
    DistanceSourceToDetector TypeOfDetectorMotion DetectorNormalizationCorrection GantryDetectorTilt GantryDetectorSlew
    PETDetectorMotionDetailsSequence DoseCalibrationFactor PhotometricInterpretation FrameVOILUTSequence
    UnassignedSharedConvertedAttributesSequence UnassignedPerFrameConvertedAttributesSequence
    ConversionSourceAttributesSequence""".split()  # noqa: SIM905

RULES: dict[int, Action] = {
    tag: Action.SEQUENCE if vr == "SQ" else Action.KEEP
    for tag, (vr, _, _, retired, keyword) in DicomDictionary.items()
    if tag >> 16 in _TECHNICAL_GROUPS
    and vr in _TECHNICAL_VRS
    and not retired
    and (keyword in _STILL_TECHNICAL or not any(word in keyword for word in _NOT_TECHNICAL))
} | {TAGS[keyword]: action for action, keywords in _NAMED.items() for keyword in keywords.split()}


def is_identifying(tag: int, vr: str) -> bool:
    """Whether an audit names this attribute: a release changes it, or removes it and it can hold more than numbers."""
    if is_private(tag):
        return True
    if tag in RULES:
        return RULES[tag] in (Action.PSEUDONYM, Action.EMPTY, Action.DUMMY, Action.UID, Action.DATE, Action.WORDS)
    if tag >> 16 == 2:
        return vr == "AE"
    return tag >> 16 == 0x0010 or vr in ("PN", "LO", "SH", "ST", "LT", "UT", "UC", "UR", "AE", "DA", "DT", "OB", "OW")
