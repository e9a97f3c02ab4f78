"""Where a release stands: what awaits a person, what awaits a run, and whether it is signed."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from petveil.errors import PetveilError
from petveil.report.status import ReleaseStatus, SignatureStatus
from petveil.stages.release.signed_state import defacing_summary
from petveil.stages.release.withdrawn import withdrawn_among
from petveil.storage.files import Location, output_errors
from petveil.storage.release import manifest
from petveil.storage.release.records import WITHDRAWALS
from petveil.storage.release.register import read_register
from petveil.storage.release.review.cases import Cases, CaseState, read_cases
from petveil.storage.release.review.decisions import Decision, Standing, histories, read_decisions
from petveil.storage.release.review.signatures import latest_signature, manifest_digest, why_void
from petveil.storage.store.groups import Store


def release_status(out: Location) -> ReleaseStatus | None:
    """None if the folder has no defacing to go by."""
    with output_errors(out):
        return status_in(out, read_cases(Store.open(out))) if (out / "store.zarr").exists() else None


def required_cases(out: Location) -> Cases:
    with output_errors(out):
        if not (cases := read_cases(Store.open(out))):
            raise PetveilError(f"{out}: no defacing has finished here; first run: petveil deface COHORT --out {out}")
    return cases


def status_in(out: Location, cases: Cases | None) -> ReleaseStatus | None:
    return status_of(out, cases, read_decisions(out), applied_decisions(out)) if cases else None


def status_of(
    out: Location, cases: Cases, decisions: Mapping[str, Decision], applied: Collection[str]
) -> ReleaseStatus:
    states, answered = Counter(case.state for case in cases.scans.values()), answered_scans(cases, decisions, applied)
    return {
        "proven": states[CaseState.PROVEN],
        "by_decision": states[CaseState.BY_DECISION],
        "rejected": states[CaseState.REJECTED],
        "held_back": states[CaseState.HELD_BACK],
        "awaiting": states[CaseState.AWAITING] - len(answered),
        "to_apply": len(decisions.keys() - set(applied)),
        "is_current": cases.manifest == manifest_digest(out) and defacing_summary(out) is not None,
        "signature": signature_status(out),
    }


def answered_scans(cases: Cases, decisions: Mapping[str, Decision], applied: Collection[str]) -> set[str]:
    """The withheld scans that the next run may settle. A face, an uptake or a label bears on the whole study."""
    scans, studies = set(), set()
    for scan_id, history in histories(decisions.values(), cases.contents).items():
        case = cases.scans[scan_id]
        standing = Standing.of(history, case.content)
        for one in (one for one in standing.decisions if one.name not in applied):
            scans.add(scan_id)
            studies |= {(case.patient, case.study)} if one is not standing.fate else set()
    awaiting = (case for case in cases.scans.values() if case.state == CaseState.AWAITING)
    return {case.id for case in awaiting if case.id in scans or (case.patient, case.study) in studies}


def applied_decisions(out: Location) -> set[str]:
    listed: dict[str, Any] = manifest.read_manifest(out) if (out / manifest.NAME).exists() else {}
    return set(listed.get("decisions", ()))


def signature_status(out: Location) -> SignatureStatus | None:
    if not (signature := latest_signature(out)):
        return None
    record = str(signature.file(out))
    return {"by": signature.by, "date": signature.date, "record": record, "void": why_void(out, signature)}


def verify(out: Location) -> list[str]:
    """Each way in which the copy differs from its manifest, from the decisions, or from what was signed."""
    faults = release_faults(out)
    signature = latest_signature(out)
    if signature and (cause := why_void(out, signature) or (faults and "the release has changed since")):
        faults.append(f"signature void: {signature.by} signed on {signature.date[:10]}, and {cause}")
    return faults


def release_faults(out: Location) -> list[str]:
    faults, decisions, applied = manifest.verify(out), read_decisions(out), applied_decisions(out)
    if (out / WITHDRAWALS).exists() and (out / "store.zarr").exists() and (register := read_register(out)):
        shared = register.shared_scans()
        withdrawn = withdrawn_among(Store.open(out), (entry.scan for entry in shared))
        faults += [f"withdrawn, but not removed: {entry.path}" for entry in shared if entry.scan.id in withdrawn]
    faults += [f"decision missing: {name}" for name in sorted(applied - decisions.keys())]
    return faults + sorted(
        {f"decision not applied: {one.path}" for one in decisions.values() if one.name not in applied}
    )
