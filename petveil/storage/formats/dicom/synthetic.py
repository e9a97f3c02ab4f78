"""Write arrays as a hospital would export them: CT, PET and RTSTRUCT files that name an invented patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np
from pydicom import uid

from petveil.pipeline.grid import Grid, transform
from petveil.storage.files import Location, write_file
from petveil.storage.formats.dicom.elements import Header
from petveil.storage.formats.dicom.encoding import encode_file, header_of
from petveil.storage.formats.dicom.scan import TO_RAS

FLUORINE_HALF_LIFE = 6586.2
UPTAKE = timedelta(hours=1)
_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"


class Structure(NamedTuple):
    name: str
    #: An RTROIInterpretedType, such as GTV or EXTERNAL.
    interpreted_as: str
    #: On the CT's lattice.
    inside: np.ndarray


@dataclass(frozen=True)
class Study:
    """The same fields always give the same UIDs. A grid's first axis becomes the slices."""

    patient_id: str
    when: datetime = datetime(2024, 3, 14, 10, 30)
    weight_kg: float = 70
    dose_bq: float = 250e6

    def write(
        self, folder: Location, ct: Grid | None = None, suv: Grid | None = None, structures: Sequence[Structure] = ()
    ) -> None:
        """`ct` is in HU. `suv` is stored as Bq/mL, with a slope for each slice."""
        for name, files in (("CT", ct and self.ct(ct)), ("PT", suv and self.pet(suv))):
            for number, (header, stored) in enumerate(files or (), 1):
                write_file(folder / name / f"IM{number:05}", encode_file(header, stored.tobytes()), private=False)
        if ct and structures:
            write_file(folder / "RS" / "RS00001", encode_file(self.structure_set(ct, structures)), private=False)

    def ct(self, grid: Grid) -> Iterator[tuple[Header, np.ndarray]]:
        for index, plane in enumerate(grid.values):
            header = self._slice("CT", uid.CTImageStorage, grid, index)
            header |= header_of(ImageType="ORIGINAL\\PRIMARY\\AXIAL", RescaleSlope=1, KVP=120, PatientPosition="HFS")
            yield header, np.clip(np.rint(plane), -32768, 32767).astype("<i2")

    def pet(self, grid: Grid) -> Iterator[tuple[Header, np.ndarray]]:
        per_suv = self.dose_bq * 2 ** (-UPTAKE.total_seconds() / FLUORINE_HALF_LIFE) / (1000 * self.weight_kg)
        drug = header_of(
            Radiopharmaceutical="Fluorodeoxyglucose",
            RadiopharmaceuticalStartTime=f"{self.when - UPTAKE:%H%M%S}",
            RadiopharmaceuticalStartDateTime=f"{self.when - UPTAKE:%Y%m%d%H%M%S}",
            RadionuclideTotalDose=self.dose_bq,
            RadionuclideHalfLife=FLUORINE_HALF_LIFE,
            RadionuclideCodeSequence=[
                header_of(CodeValue="77004003", CodingSchemeDesignator="SCT", CodeMeaning="^18^Fluorine")
            ],
        )
        for index, plane in enumerate(grid.values):
            slope = float(f"{float(np.abs(plane).max()) * per_suv / 32000 or 1:.6g}")
            header = self._slice("PT", uid.PositronEmissionTomographyImageStorage, grid, index)
            header |= header_of(
                ImageType="ORIGINAL\\PRIMARY",
                RescaleSlope=slope,
                Units="BQML",
                CountsSource="EMISSION",
                SeriesType="STATIC\\IMAGE",
                CorrectedImage="DECY\\ATTN\\SCAT",
                DecayCorrection="START",
                DecayFactor=1,
                FrameReferenceTime=0,
                ActualFrameDuration=180_000,
                NumberOfSlices=len(grid.values),
                ImageIndex=index + 1,
                CollimatorType="NONE",
                RadiopharmaceuticalInformationSequence=[drug],
                PatientOrientationCodeSequence=[],
                PatientGantryRelationshipCodeSequence=[],
            )
            yield header, np.rint(plane * (per_suv / slope)).astype("<i2")

    def structure_set(self, ct: Grid, structures: Sequence[Structure]) -> Header:
        from skimage.measure import find_contours

        def image(index: int) -> Header:
            return header_of(ReferencedSOPClassUID=uid.CTImageStorage, ReferencedSOPInstanceUID=self._uid("CT", index))

        def contours(inside: np.ndarray) -> Iterator[Header]:
            for index in np.flatnonzero(inside.any((1, 2))).tolist():
                for line in find_contours(np.pad(inside[index], 1), 0.5):
                    points = transform(ct.affine, np.insert(line[:-1] - 1, 0, index, 1)) * TO_RAS
                    yield header_of(
                        ContourImageSequence=[image(index)],
                        ContourGeometricType="CLOSED_PLANAR",
                        NumberOfContourPoints=len(points),
                        ContourData=points.round(3),
                    )

        space = self._uid("space")
        series = header_of(SeriesInstanceUID=self._uid("CT"), ContourImageSequence=map(image, range(len(ct.values))))
        study = header_of(
            ReferencedSOPClassUID=_DETACHED_STUDY,
            ReferencedSOPInstanceUID=self._uid("study"),
            RTReferencedSeriesSequence=[series],
        )
        numbered = list(enumerate(structures, 1))
        header = self._instance("RTSTRUCT", uid.RTStructureSetStorage, 0)
        header |= header_of(
            OperatorsName="",
            StructureSetLabel="Contours",
            StructureSetDate=f"{self.when:%Y%m%d}",
            StructureSetTime=f"{self.when:%H%M%S}",
            ReferencedFrameOfReferenceSequence=[
                header_of(FrameOfReferenceUID=space, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=[
                header_of(
                    ROINumber=n, ROIName=each.name, ReferencedFrameOfReferenceUID=space, ROIGenerationAlgorithm=""
                )
                for n, each in numbered
            ],
            ROIContourSequence=[
                header_of(ReferencedROINumber=n, ContourSequence=contours(each.inside)) for n, each in numbered
            ],
            RTROIObservationsSequence=[
                header_of(
                    ObservationNumber=n,
                    ReferencedROINumber=n,
                    RTROIInterpretedType=each.interpreted_as,
                    ROIInterpreter="",
                )
                for n, each in numbered
            ],
        )
        return header

    def _uid(self, *names: Any) -> str:
        return uid.generate_uid(entropy_srcs=[repr((self.patient_id, self.when, *names))])

    def _instance(self, modality: str, sop_class: str, index: int) -> Header:
        return header_of(
            SOPClassUID=sop_class,
            SOPInstanceUID=self._uid(modality, index),
            StudyInstanceUID=self._uid("study"),
            SeriesInstanceUID=self._uid(modality),
            FrameOfReferenceUID=self._uid("space"),
            PositionReferenceIndicator="",
            Modality=modality,
            PatientName=f"Phantom^{self.patient_id}",
            PatientID=self.patient_id,
            PatientBirthDate="19600101",
            PatientSex="O",
            PatientWeight=self.weight_kg,
            InstitutionName="Synthetic data",
            Manufacturer="petveil",
            ReferringPhysicianName="",
            AccessionNumber=f"A{self.when:%y%m%d}",
            StudyID="1",
            StudyDate=f"{self.when:%Y%m%d}",
            StudyTime=f"{self.when:%H%M%S}",
            SeriesDate=f"{self.when:%Y%m%d}",
            SeriesTime=f"{self.when:%H%M%S}",
            SeriesDescription=f"{modality} whole body",
            SeriesNumber=("CT", "PT", "RTSTRUCT").index(modality) + 1,
            InstanceNumber=index + 1,
        )

    def _slice(self, modality: str, sop_class: str, grid: Grid, index: int) -> Header:
        spacing = grid.lattice.spacing
        _, down, across = (grid.affine[:3, :3] / spacing).T * TO_RAS
        header = self._instance(modality, sop_class, index)
        header |= header_of(
            BodyPartExamined="WHOLEBODY",
            AcquisitionNumber=1,
            AcquisitionDate=f"{self.when:%Y%m%d}",
            AcquisitionTime=f"{self.when:%H%M%S}",
            ImagePositionPatient=transform(grid.affine, np.array([index, 0, 0])) * TO_RAS,
            ImageOrientationPatient=[*across, *down],
            PixelSpacing=spacing[1:],
            SliceThickness=spacing[0],
            Rows=grid.values.shape[1],
            Columns=grid.values.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=1,
            RescaleIntercept=0,
        )
        return header
