"""What a defacing does about the decisions that stand."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from petveil.errors import SHOWS_A_FACE, ScanError
from petveil.report.summary import DecisionCounts
from petveil.stages.deface.jobs import StudyJob
from petveil.stages.deface.summary import worst_release_first
from petveil.storage.cohort.content import scan_digest
from petveil.storage.cohort.scans import ScanFile
from petveil.storage.files import Location
from petveil.storage.release.folder import Release
from petveil.storage.release.register import Registered
from petveil.storage.release.review.cases import Case, CaseState, read_cases
from petveil.storage.release.review.decisions import Act, Decision, Standing, histories, not_withdrawn
from petveil.storage.store.groups import Receipt, Store, key_of
from petveil.storage.store.results import ScanResult
from petveil.terms import Outcome, Verdict

REJECTED = "a person rejected it"
NOT_REDONE = "a decision on it has changed, and it cannot be written again until all of its study can be read"
NONE = Standing()


def with_a_face(results: Iterable[ScanResult], marked: Collection[str] = ()) -> set[str]:
    """The ids of the scans in which a face was found or marked, and of their studies' other heads."""
    results = list(results)
    studies = {(r.scan.patient, r.scan.study) for r in results if r.verdict == Verdict.FACE or r.scan.id in marked}
    return {
        r.scan.id
        for r in results
        if r.scan.id in marked
        or (r.has_head and (r.scan.patient, r.scan.study) in studies)
        or (r.verdict == Verdict.UNASSESSED and SHOWS_A_FACE in r.public_reason)
    }


def stored_volume(store: Store, scan: ScanFile) -> Receipt | None:
    """If it is of the files as they now are."""
    receipt = (store.root / "scans" / scan.id / "volume").receipt(whole=False)
    return receipt if receipt and receipt.facts["stamp"] == scan.stamp else None


@dataclass(frozen=True)
class Decided:
    """All by scan id. `standing` leaves out a release that the person gave without knowing of a face."""

    audited: dict[str, ScanResult]
    contents: dict[str, str | None]
    standing: dict[str, Standing]
    faces: set[str]
    lapsed: int

    @classmethod
    def of(
        cls,
        store: Store,
        root: Location,
        results: Sequence[ScanResult],
        absent: Sequence[Registered],
        decisions: Collection[Decision],
    ) -> Decided:
        contents = _contents(store, root, results, {one.scan for one in decisions})
        of_present = histories(decisions, contents)  # an absent scan may be one of these, moved
        contents |= {entry.scan.id: entry.digest for entry in absent}
        found = histories(decisions, contents) | of_present
        standing = {scan_id: Standing.of(history, contents[scan_id]) for scan_id, history in found.items()}
        lapsed = sum(bool(not_withdrawn(found[scan_id])) and not own.decisions for scan_id, own in standing.items())
        marked = {scan_id for scan_id, own in standing.items() if own.face}
        faces = with_a_face([*results, *(entry.release.original for entry in absent)], marked)
        for scan_id in faces & standing.keys():
            if (fate := standing[scan_id].fate) and fate.releases_unchanged and not fate.with_face:
                standing[scan_id] = replace(standing[scan_id], fate=None)
        return cls({result.scan.id: result for result in results}, contents, standing, faces, lapsed)

    def on(self, scan_id: str) -> Standing:
        return self.standing.get(scan_id, NONE)

    def to_be_written(self, result: ScanResult) -> bool:
        """Whether a decision has it written, whatever its verdict."""
        standing = self.on(result.scan.id)
        return not standing.is_rejected and bool(standing.face or standing.releases_unchanged)

    def informs_its_study(self, result: ScanResult) -> bool:
        """A file that cannot be assessed may be a lesion's mask, and holds its study back until it is rejected."""
        is_dismissed = result.verdict == Verdict.UNASSESSED and self.on(result.scan.id).is_rejected
        return result.scan.is_of_case or not is_dismissed

    def guided(self, job: StudyJob) -> StudyJob:
        scans = [r.scan for results in (job.results, job.nearby, *job.other_studies) for r in results]
        said = {s.id: own for s in scans if (own := self.on(s.id)).shaping or (s.is_of_case and own.is_rejected)}
        keys = [(scan_id, own.shaping, own.is_rejected) for scan_id, own in said.items()]
        return replace(job, decisions=said, key=key_of(job.key, keys)) if said else job

    def withheld(self, kept: Mapping[str, Release]) -> dict[str, Release]:
        """The scans that were rejected, and those that would be `kept` as a decision no longer has them."""
        found = {}
        for scan_id, result in ({i: release.original for i, release in kept.items()} | self.audited).items():
            standing = self.on(scan_id)
            if standing.fate and standing.is_rejected:
                found[scan_id] = Release.withheld(result, f"rejected by {_signed(standing.fate)}", REJECTED)
            elif scan_id in kept and kept[scan_id].decisions != standing.shaping:
                found[scan_id] = Release.withheld(result, NOT_REDONE)
        return found

    def credited(self, release: Release) -> Release:
        """With the audit's own verdict, and with what a person decided told apart from what was proven."""
        scan_id = release.original.scan.id
        if not (standing := self.on(scan_id)).shaping:
            return release
        release = replace(release, original=self.audited[scan_id], decisions=standing.shaping)
        if release.path and not release.voxels_changed and standing.fate and standing.fate.releases_unchanged:
            return replace(
                release,
                outcome=Outcome.BY_DECISION,
                reason=f"released with its voxels unchanged by {_signed(standing.fate)}",
                verdict_after=Verdict.FACE if standing.fate.with_face else Verdict.UNASSESSED,
            )
        if release.path and standing.face:
            return replace(release, reason=f"{release.reason}; {standing.face.by} marked the face")
        return release

    def state_of(self, release: Release, held: Collection[str]) -> CaseState:
        scan_id = release.original.scan.id
        if self.on(scan_id).is_rejected:
            return CaseState.REJECTED
        if scan_id in held:
            return CaseState.HELD_BACK
        states = {Outcome.WITHHELD: CaseState.AWAITING, Outcome.BY_DECISION: CaseState.BY_DECISION}
        return states.get(release.outcome, CaseState.PROVEN)

    def row(self, scan_id: str) -> dict[str, str]:
        decisions = self.on(scan_id).decisions
        return {
            "decision": "; ".join(dict.fromkeys(one.wording for one in decisions)),
            "decided_by": "; ".join(dict.fromkeys(one.by for one in decisions)),
        }

    def cases(
        self, releases: Sequence[Release], rows: Sequence[dict], jobs: Sequence[StudyJob], held: Collection[str]
    ) -> dict[str, Case]:
        job_of, cases = {scan_id: job for job in jobs for scan_id in job.paths}, {}
        for release, row in sorted(zip(releases, rows, strict=True), key=lambda pair: worst_release_first(pair[0])):
            scan = release.original.scan
            job = job_of.get(scan.id)
            cases[scan.id] = Case(
                *(scan.id, scan.path, scan.patient, scan.study, scan.stamp, self.contents[scan.id]),
                state=self.state_of(release, held),
                reason=release.reason,
                has_face=scan.id in self.faces or release.verdict_after == Verdict.FACE,
                row={column: None if cell != cell else cell for column, cell in row.items()},
                mask=job.masks[scan.id] if job and release.outcome == Outcome.DEFACED else None,
                findings=min(job.paths) if job else None,
            )
        return cases

    def counts(self, releases: Sequence[Release], held: Collection[str]) -> DecisionCounts:
        states = Counter(self.state_of(release, held) for release in releases)
        standing = [self.on(release.original.scan.id) for release in releases]
        rulings = Counter(ruling.act for own in standing for ruling in own.rulings)
        unchanged = [release for release in releases if release.outcome == Outcome.BY_DECISION]
        return {
            "awaiting": states[CaseState.AWAITING],
            "released": len(unchanged),
            "released_with_face": sum(release.verdict_after == Verdict.FACE for release in unchanged),
            "rejected": states[CaseState.REJECTED],
            "agreed": sum(bool(own.fate) and not (own.is_rejected or own.releases_unchanged) for own in standing),
            "faces_marked": sum(bool(own.face) for own in standing),
            "kept": rulings[Act.KEEP],
            "replaced": rulings[Act.REPLACE],
            "lapsed": self.lapsed,
            "unread": sum(
                r.original.verdict == Verdict.UNASSESSED and bool(r.path) and not r.decisions for r in releases
            ),
        }


def _signed(decision: Decision) -> str:
    return f"{decision.by} on {decision.date[:10]}: {decision.reason}"


def _contents(store: Store, root: Location, results: Sequence[ScanResult], named: set[str]) -> dict[str, str | None]:
    """The digest of each scan's files. Those that are no image are read once, so that a decision can hold for them."""
    last = cases.scans if (cases := read_cases(store)) else {}

    def content(result: ScanResult) -> str | None:
        scan, case = result.scan, last.get(result.scan.id)
        if case and case.content and case.stamp == scan.stamp and not result.computed:
            return case.content
        if receipt := stored_volume(store, scan):
            return receipt.facts["digest"]
        try:
            is_due = result.has_failed or scan.id in named
            return scan_digest(root, scan) if is_due else None
        except OSError, ScanError:
            return None

    return dict(zip((result.scan.id for result in results), store.each(content, results), strict=True))
