"""What a layout must do, and what it is given to do it with."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from petveil.storage.digests import keyed_digest
from petveil.terms import Modality


class Place(NamedTuple):
    """Whose a file is. It is `guessed` where no standard or manifest says so."""

    layout: str
    patient: str
    study: str
    claimed: Modality | None
    structures: tuple[str, ...] = ()
    guessed: bool = False


class Source(NamedTuple):
    """The name of the cohort's folder, and a reader of the JSON files in it."""

    name: str
    read_json: Callable[[str], Any]


def patient_code(key: bytes, patient: str) -> str:
    return keyed_digest(key, "patient", patient)[:12]


@dataclass(frozen=True)
class Owner:
    """What a released name is built from, beside the fields in the source's name.

    Pseudonyms are made from `patient` and `study`. `found_as` are the same two as the cohort gives them today.
    `scan_words` are the words in the paths of the patient's scans, masks aside: any of them may be a surname.
    """

    key: bytes
    patient: str
    study: str
    found_as: tuple[str, str]
    claimed: Modality | None
    scan_words: frozenset[str] = frozenset()

    @property
    def patient_code(self) -> str:
        return patient_code(self.key, self.patient)

    @property
    def study_code(self) -> str:
        return keyed_digest(self.key, "study", self.patient, self.study)[:8]

    @property
    def pseudonyms(self) -> list[str]:
        """The patient's, and the study's if it has a name."""
        return [f"pat{self.patient_code}", *([f"study{self.study_code}"] if self.study else [])]

    def part(self, text: str, *, shared: bool = False) -> str:
        """Below a patient, equal texts get unequal pseudonyms, or these would show who was scanned on one day."""
        return "part" + keyed_digest(self.key, "part", "" if shared else self.patient, text)[:8]


class Layout(Protocol):
    def fits(self, path: str) -> bool:
        """Whether a path, with or without its ending, is of this layout."""

    def place(self, paths: list[str], source: Source) -> dict[str, Place]:
        """The patient, study and claimed modality of each path that fits."""

    def released(self, stem: str, owner: Owner) -> str:
        """The released path of a file that fits. Neither has the file's ending."""
