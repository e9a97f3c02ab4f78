"""Which studies the landmark study leaves out, and why."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from petveil.report.paper_summary import ExclusionCounts
from petveil.settings import Exclusions
from petveil.stages.audit.comparisons import FEWEST_PATIENTS, paired
from petveil.stages.audit.summary import studies_in
from petveil.storage.paper.exclusions import Study
from petveil.storage.store.flags import Flag
from petveil.storage.store.groups import Store
from petveil.storage.store.results import ScanResult, representatives
from petveil.terms import Modality

LISTED = "listed by the user"
COVERED = "an arm or another object lies over the face"
SHORT = "not a whole-body scan"


@dataclass(frozen=True)
class Excluded:
    """`waived` are the rules that were not applied, since next to no one would have been left."""

    reasons: dict[Study, str] = field(default_factory=dict)
    waived: list[str] = field(default_factory=list)

    def kept(self, results: Sequence[ScanResult]) -> list[ScanResult]:
        return [result for result in results if study_of(result) not in self.reasons]

    def summary(self, results: Sequence[ScanResult]) -> ExclusionCounts:
        studies, pairs = len(studies_in(results)), len(paired(self.kept(results)))
        return {
            "studies": studies,
            "excluded": dict(Counter(self.reasons.values()).most_common()),
            "unpaired": studies - len(self.reasons) - pairs,
            "kept": pairs,
            "waived": self.waived,
        }


def study_of(result: ScanResult) -> Study:
    return result.scan.patient, result.scan.study


def exclude(store: Store, results: Sequence[ScanResult], rules: Exclusions, listed: Collection[Study]) -> Excluded:
    heads = [*representatives(results, Modality.PET), *representatives(results, Modality.CT)]
    failing = {COVERED: [head for head in heads if rules.covered and Flag.COVERED in head.flags]}
    if rules.shortest_mm:
        pictures = store.each(lambda head: (store.root / "scans" / head.scan.id / "picture").receipt(), heads)
        failing[SHORT] = [
            h for h, p in zip(heads, pictures, strict=True) if p and p.facts["height_mm"] < rules.shortest_mm
        ]
    reasons, waived = dict.fromkeys(listed, LISTED), []
    for reason, scans in failing.items():
        stricter = dict.fromkeys(map(study_of, scans), reason) | reasons
        if len({pet.scan.patient for pet, _ in paired(Excluded(stricter).kept(results))}) >= FEWEST_PATIENTS:
            reasons = stricter
        elif stricter != reasons:
            waived.append(reason)
    return Excluded(reasons, waived)
