"""What an audit found in each file, and the tables that say so."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from petveil.errors import PetveilError
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.files import Location
from petveil.storage.store.groups import Store
from petveil.storage.tables import read_table
from petveil.terms import Modality, Verdict

if TYPE_CHECKING:
    import numpy as np

STILL_ARRIVING = "it was written moments ago and may still be arriving, so it waits for the next run"
NOT_CHOSEN = "it was not among the patients chosen for this run"
SCAN_COLUMNS = (
    *("id", "path", "patient", "study", "modality", "verdict", "reason"),
    *("in_matching", "face_coverage", "landmark_confidence", "hidden_fields", "dicom_files"),
)
#: The group of the store that holds the index of an export's headers.
DICOM_INDEX = "dicom-index"


@dataclass(frozen=True)
class ScanResult:
    """`coverage` is the share of the face whose skin was measured, and `likeness` how face-like its relief is.

    `confidence` has an entry for each denoiser after which landmarks were placed. `keys` are those of the stored
    results, by their groups' names. `public_reason` says why a scan is unassessed, in words that hold no path.
    """

    scan: ScanFile
    modality: Modality
    verdict: Verdict
    reason: str
    flags: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    coverage: float = 0
    likeness: float = 0
    confidence: dict[str, float] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    public_reason: str = ""
    computed: bool = False

    def __post_init__(self) -> None:
        """Stored facts hold plain text."""
        vars(self).update(modality=Modality(self.modality), verdict=Verdict(self.verdict))

    @classmethod
    def unassessed(cls, scan: ScanFile, reason: str, public_reason: str | None = None) -> ScanResult:
        return cls(
            scan, scan.claimed or Modality.UNKNOWN, Verdict.UNASSESSED, reason, public_reason=public_reason or reason
        )

    @property
    def has_failed(self) -> bool:
        """Unassessed, and not merely waiting its turn."""
        return self.verdict == Verdict.UNASSESSED and self.reason not in (STILL_ARRIVING, NOT_CHOSEN)

    @property
    def is_mask(self) -> bool:
        return self.modality == Modality.LABEL

    @property
    def has_head(self) -> bool:
        return self.verdict in (Verdict.FACE, Verdict.HEAD)

    def facts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("scan", "computed")}

    def row(self) -> dict[str, Any]:
        return {name: getattr(self.scan, name) for name in ("id", "path", "patient", "study")} | {
            "modality": self.modality,
            "verdict": self.verdict,
            "reason": self.reason,
            "face_coverage": round(self.coverage, 3) if self.has_head else None,
            "landmark_confidence": round(self.confidence["none"], 3) if "none" in self.confidence else None,
            "hidden_fields": ", ".join(self.hidden),
            "dicom_files": self.scan.dicom_files,
        }


def representatives(results: Iterable[ScanResult], modality: Modality) -> list[ScanResult]:
    """For each study, the one file of this modality that stands for it in matching: the one that shows most."""
    by_study = defaultdict(list)
    for result in results:
        if result.modality == modality and result.has_head:
            by_study[result.scan.patient, result.scan.study].append(result)

    def preference(result: ScanResult) -> tuple[bool, bool, bool, str]:
        most = max(other.coverage for other in by_study[result.scan.patient, result.scan.study])
        # AutoPET's CTres and SUV share a grid, and are the two that the published study used.
        published = result.scan.path.rpartition("/")[2].lower().startswith(("ctres.", "suv."))
        return result.verdict != Verdict.FACE, result.coverage < most - 0.1, not published, result.scan.path

    return [min(files, key=preference) for files in by_study.values()]


@dataclass(frozen=True)
class AuditPicture:
    scan_id: str
    patient: str
    study: str
    modality: Modality
    pixels: np.ndarray


def audit_pictures(audit_folder: Location) -> list[AuditPicture]:
    """The PET and the CT picture of each study that has them."""
    from petveil.storage.store.groups import DamagedResultError
    from petveil.storage.store.variables import PIXELS

    store = Store.open(audit_folder)
    table = read_table(audit_folder / "scans.csv", is_header=lambda names: "in_matching" in names)
    rows = [dict(zip(table.columns, cells, strict=True)) for _, cells in table.rows]
    try:
        return [
            AuditPicture(
                row["id"],
                row["patient"],
                row["study"],
                Modality(row["modality"]),
                (store.root / "scans" / row["id"] / "picture").read(PIXELS),
            )
            for row in rows
            if row["in_matching"] == "yes" and row["modality"] != Modality.MR
        ]
    except DamagedResultError as error:
        raise PetveilError(f"{audit_folder}: {error}; run the audit again") from None
