"""The defacing flow: audit, deface each study, audit again against the originals, and only then release."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from petveil.errors import PetveilError, ScanError
from petveil.flows.audit import publish, review, run_facts, trouble_in
from petveil.flows.matching import match
from petveil.flows.run import Choice, Run, drop_scans, futures_in, open_run, public_cause
from petveil.flows.runtime.progress import progress
from petveil.report.deface import deface_report
from petveil.report.summary import DefaceSummary, MatchRates, ReleaseFacts, Stage
from petveil.settings import Settings
from petveil.stages.attempt import LazyFunction
from petveil.stages.audit.comparisons import MATCH_COLUMNS, Comparison, Match, audit_comparisons, match_rows, summarise
from petveil.stages.audit.summary import audit_summary, scan_rows
from petveil.stages.deface.jobs import StudyJob, note_unheeded_masks, plan_jobs
from petveil.stages.deface.stored_release import standing_releases
from petveil.stages.deface.summary import (
    comparisons_after,
    defacing_matchers,
    lesion_rows,
    release_sheets,
    release_summary,
)
from petveil.stages.release import earlier
from petveil.stages.release.matching_proof import (
    STILL_MATCH,
    UNMEASURED,
    cohort_proof,
    held_back,
)
from petveil.stages.release.publication import next_register, publish_release, table_facts
from petveil.stages.release.signed_state import signature_facts
from petveil.stages.release.whole_cases import withhold_broken_cases
from petveil.stages.review.applying import REJECTED, Decided, stored_volume
from petveil.storage.cohort.scans import Cohort
from petveil.storage.files import Location, is_inside, locate, write_csv
from petveil.storage.release.clinical.table import Clinical, next_clinical
from petveil.storage.release.folder import LESION_COLUMNS, RELEASE_COLUMNS, OutputFolder, Release
from petveil.storage.release.key import load_key
from petveil.storage.release.overwriting import check_output
from petveil.storage.release.register import Register, Registered
from petveil.storage.release.register_migration import with_studies
from petveil.storage.release.review.cases import Cases, write_cases
from petveil.storage.release.review.decisions import Decision, check_none_is_lost, read_decisions
from petveil.storage.release.review.findings import FINDINGS
from petveil.storage.release.review.signatures import latest_signature, manifest_digest
from petveil.storage.store.groups import Store, key_of
from petveil.storage.store.ledger import AS_DEFACED, Ledger
from petveil.storage.store.results import SCAN_COLUMNS, ScanResult
from petveil.terms import Modality, Outcome, Verdict


class Matched(NamedTuple):
    stage: Stage
    query: Modality
    comparison: Comparison
    matches: list[Match]


@dataclass
class Given:
    """What a defacing takes besides the scans. `source` and `settings` are noted, so that it can be repeated."""

    source: str
    settings: dict[str, Any]
    decisions: dict[str, Decision] = field(default_factory=dict)
    clinical: Clinical = field(default_factory=Clinical)


def run_deface(cohort: Location, out: Location, settings: Settings, choice: Choice) -> DefaceSummary:
    key_file = locate(settings.defacing.key_file) if settings.defacing.key_file else out / "pseudonyms.key"
    if is_inside(out, cohort):
        raise PetveilError(f"{out}: the output folder is inside the cohort, which is never changed; choose one outside")
    table = {"the clinical table": locate(settings.defacing.table)} if settings.defacing.table else {}
    check_output(out, {"the cohort": cohort, "the secret key": key_file, **table}, defacing=True)
    given = Given(str(cohort), settings.to_repeat())
    if settings.defacing.key_file:  # a settings file's may be relative
        given.settings["defacing"]["key_file"] = str(key_file)
    # The evidence rests on the default picture, on which landmarks are found most readily.
    kept = {
        name: getattr(settings, name) for name in ("min_confidence", "settle_seconds", "models", "defacing", "compute")
    }
    settings = Settings.model_construct(matchers=defacing_matchers(settings.matchers), **kept)

    def check(store: Store, register: Register, source: Cohort) -> None:
        defacing = settings.defacing
        earlier.check_rerun(None if defacing.keep_names else key_file, defacing, store, register, source)
        given.decisions = read_decisions(out)
        check_none_is_lost(out, register.decisions, given.decisions)
        latest_signature(out)  # a damaged one stops the run now, and not at its end
        absent = {entry.scan.patient for entry in register.scans.values() if not defacing.prune} - source.patients
        given.clinical = next_clinical(defacing, register.clinical, source.patients, absent)

    with open_run("deface", cohort, out, settings, check) as run:
        output = OutputFolder(out, run.store)
        output.claim()
        key = None if settings.defacing.keep_names else load_key(key_file)
        run.register = with_studies(run.register, key)
        run.settings = earlier.with_the_folders_extent(run.settings, run.register)
        started = run.start_scans(choice)
        audits = futures_in(started)

        def deface() -> DefaceSummary:
            with _step(run, "Auditing", audits):
                results = run.finish_scans(started)
            return _deface(run, output, key, results, given)

        return run.tracker.flow("deface", deface, trouble=trouble_in)


def _deface(
    run: Run, output: OutputFolder, key: bytes | None, audited: list[ScanResult], given: Given
) -> DefaceSummary:
    decided = Decided.of(run.store, run.cohort.root, audited, run.absent, given.decisions.values())
    results = _as_decided(run, audited, decided)
    planned = list(filter(decided.informs_its_study, results))
    jobs, refused = plan_jobs(run.cohort, planned, key, run.register.first_names, run.settings)
    jobs = list(map(decided.guided, jobs))
    absent = _absent_to_keep(run, jobs)
    kept = earlier.kept_releases(run.store, run.register, planned, absent)
    overruled = decided.withheld(kept)
    kept = {scan_id: release for scan_id, release in kept.items() if scan_id not in overruled}
    earlier.check_places(jobs, kept)
    settled = {r.original.scan.id: r for r in (*earlier.without_their_masks(results, absent), *refused)}
    settled |= overruled | kept
    own = [release for scan_id, release in settled.items() if scan_id not in kept]
    own += _deface_studies(run, output, jobs, settled.keys(), absent)
    own = withhold_broken_cases(output, jobs, _credited(run, jobs, own, decided))
    own, unheeded = note_unheeded_masks(jobs, own)

    stored = run.each(lambda release: earlier.is_stored(run.store, release, run.settings), list(kept.values()))
    unstored = {scan_id for scan_id, is_stored in zip(kept, stored, strict=True) if not is_stored}
    passed = sorted([*own, *kept.values()], key=lambda release: release.original.scan.path)
    unstored |= overruled.keys() - decided.audited.keys()
    Ledger(run.store).note_progress("Matching")
    matched = _match(run, [release for release in passed if release.original.scan.id not in unstored])
    proof = cohort_proof(_rates(matched), _rates(matched, other_studies=True))
    # A file that was held back is let out only by a matching in which it takes part.
    held = {scan_id for scan_id in unstored & kept.keys() if run.register.scans[scan_id].is_held}
    if proof["faces_still_match"] or proof["matching_unmeasured"]:
        held |= held_back(release for release in passed if release.original.scan.id not in unstored)
    reason = STILL_MATCH if proof["faces_still_match"] else UNMEASURED
    releases = [
        replace(r, outcome=Outcome.WITHHELD, reason=reason, public_reason=reason, path=None)
        if r.original.scan.id in held
        else r
        for r in passed
    ]
    _note_withheld(Ledger(run.store), releases)
    Ledger(run.store).note_progress("Releasing")
    withheld = {r.original.scan.id: decided.contents[r.original.scan.id] for r in releases if not r.path}
    after, left_out, set_aside = _release(run, output, key, jobs, passed, kept.keys(), held, withheld, given)

    rows = [(r.original.scan.path, f"withheld: {r.reason}") for r in releases if not r.path] + left_out
    write_csv(run.out / "left_out.csv", ("path", "reason"), ({"path": p, "reason": why} for p, why in sorted(rows)))
    pruned = len(run.absent) - len(absent) if run.settings.defacing.prune else 0
    released: ReleaseFacts = {
        **release_summary(releases, len(left_out), set_aside, unheeded),
        **proof,
        "held_back": len(held),
        "kept_from_earlier": len(kept),
        "pruned": pruned,
        "decisions": decided.counts(releases, held),
        "table": table_facts(after),
        "signature": signature_facts(run.out),
    }
    scans = _scan_rows(releases, unstored, decided)
    cases = decided.cases(releases, scans, jobs, held)
    write_cases(run.store, Cases(cases, given.source, given.settings, manifest_digest(run.out) or ""))
    (run.store.root / FINDINGS).keep_only(min(job.paths) for job in jobs)
    return _report(run, releases, scans, unstored, matched, released, decided)


def _as_decided(run: Run, results: Sequence[ScanResult], decided: Decided) -> list[ScanResult]:
    """For the defacing alone, a scan that a person marked or released is a head, even if it was not assessed."""
    found, futures = [], []
    for result in results:
        if decided.to_be_written(result) and result.has_failed and (volume := stored_volume(run.store, result.scan)):
            group, key = run.store.root / "scans" / result.scan.id, key_of("bare", volume.key, result.scan.claimed)
            if not (group / "head").receipt(key):
                work = LazyFunction("petveil.stages.deface.guidance:store_bare_head")
                futures.append(run.workers.submit(work, group, key, result.scan.claimed))
            result = replace(result, keys={"volume": volume.key, "head": key})
        found.append(result)
    run.all_of("Reading the scans that were decided on", futures)

    def as_head(result: ScanResult) -> ScanResult:
        if not decided.to_be_written(result) or "head" not in result.keys:
            return result
        head = (run.store.root / "scans" / result.scan.id / "head").receipt(whole=False)
        is_raised = result.verdict == Verdict.UNASSESSED or decided.on(result.scan.id).face
        return replace(result, verdict=Verdict.HEAD, modality=head.facts["modality"]) if head and is_raised else result

    return list(map(as_head, found))


def _credited(run: Run, jobs: Sequence[StudyJob], releases: Sequence[Release], decided: Decided) -> list[Release]:
    """The receipt of a copy says `no_head`. That of one released by decision is corrected, so that nothing does."""
    keys = {scan_id: job.key for job in jobs for scan_id in job.paths}
    credited = list(map(decided.credited, releases))
    for old, new in zip(releases, credited, strict=True):
        if new.outcome != old.outcome:
            (run.store.root / "defaced" / new.original.scan.id).write(keys[new.original.scan.id], new.facts())
    return credited


def _step(run: Run, step: str, futures: Sequence[Future[Any]]) -> AbstractContextManager[None]:
    """Show a step's progress here, and note it about once a second for the review app."""
    ledger, noting, done, noted_at = Ledger(run.store), threading.Lock(), 0, time.monotonic()

    def advance(_: Future[Any]) -> None:
        nonlocal done, noted_at
        with noting, suppress(OSError, PetveilError):  # the run itself meets and reports any such fault
            done += 1
            if time.monotonic() - noted_at > 1:
                noted_at = time.monotonic()
                ledger.note_progress(step, done, len(futures))

    ledger.note_progress(step, 0, len(futures))
    for future in futures:
        future.add_done_callback(advance)
    return progress(step, futures)


def _absent_to_keep(run: Run, jobs: Sequence[StudyJob]) -> list[Registered]:
    """A folder that cannot be listed may still hold its scans, so those are not pruned."""
    unlisted = tuple(f"{scan.path}/" for scan in run.cohort.scans if scan.unreadable)
    absent = [run.register.scans[entry.scan.id] for entry in run.absent]
    absent = [entry for entry in absent if run.settings.defacing.add or entry.scan.path.startswith(unlisted)]
    moved = earlier.moved_scans(run.store, jobs, absent)
    return [entry for entry in absent if entry.scan.id not in moved]


def _deface_studies(
    run: Run, output: OutputFolder, jobs: Sequence[StudyJob], settled: Collection[str], absent: Sequence[Registered]
) -> list[Release]:
    """Write and prove each file that is not yet `settled`. Those that pass wait outside the shared folder."""
    standing = standing_releases(output, run.register, jobs)
    aliases = [run.store.alias(job.patient) for job in jobs]
    output.claim(
        scans={path: alias for job, alias in zip(jobs, aliases, strict=True) for path in job.paths.values()},
        masks={path: alias for job, alias in zip(jobs, aliases, strict=True) for path in job.masks.values()},
    )
    ledger = Ledger(run.store)
    listed = ledger.scans() + [
        {"id": e.scan.id, "path": e.scan.path, "patient": e.scan.patient, "verdict": e.release.original.verdict}
        for e in absent
    ]
    ledger.list_scans(listed)
    ledger.list_scans(listed, AS_DEFACED)
    output.clear_staging()
    run.store.section("defaced").keep_only([*run.register.scans, *(scan_id for job in jobs for scan_id in job.paths)])

    def finish(results: Sequence[ScanResult], future: Future[list[Release]]) -> list[Release]:
        try:
            return future.result()
        except ScanError as error:
            return [replace(Release.withheld(r, str(error), public_cause(error)), computed=True) for r in results]

    waits: defaultdict[str, list[Callable[[], Any]]] = defaultdict(list)
    futures: list[Future[list[Release]]] = []
    busy = set()
    for job in jobs:
        to_do = [result for result in job.results if result.scan.id not in settled]
        if all(result.scan.id in standing for result in to_do):
            waits[job.patient].append(partial(list, [standing[result.scan.id] for result in to_do]))
            continue
        work = LazyFunction("petveil.stages.deface.study:deface_study")
        timeout = run.settings.compute.timeout_seconds * len(job.results)
        passed_over = [scan_id for scan_id in job.paths if scan_id in settled]
        futures.append(
            run.workers.submit(work, output, run.cohort.root, job, run.settings, passed_over, timeout=timeout)
        )
        waits[job.patient].append(partial(finish, to_do, futures[-1]))
        busy.add(job.patient)
    with _step(run, "Defacing", futures):
        studies = run.by_patient("Defacing", waits, busy, trouble=_causes)
    output.clear_staging()
    return [release for study in studies for release in study]


def _match(run: Run, releases: Sequence[Release]) -> list[Matched]:
    before = audit_comparisons([release.original for release in releases], run.settings)
    stages = [(Stage.BEFORE, Modality.PET, comparison) for comparison in before]
    stages += [(Stage.AFTER, *pair) for pair in comparisons_after(releases, run.settings)]
    found = match(run, [comparison for _, _, comparison in stages])
    return [Matched(*stage, matches) for stage, matches in zip(stages, found, strict=True)]


def _rates(matched: Sequence[Matched], *, other_studies: bool = False) -> list[MatchRates]:
    return [
        entry | {"stage": stage, "query": modality}
        for stage, modality, comparison, found in matched
        if (entry := summarise(comparison, found, other_studies=other_studies))
    ]


def _release(
    run: Run,
    output: OutputFolder,
    key: bytes | None,
    jobs: Sequence[StudyJob],
    releases: Sequence[Release],
    kept: Collection[str],
    held: Collection[str],
    withheld: dict[str, str | None],
    given: Given,
) -> tuple[Register, list[tuple[str, str]], int]:
    """Also gives the source's other files that are left out, with the reasons, and the number of files set aside."""
    before, masks = run.register, {scan_id: path for job in jobs for scan_id, path in job.masks.items()}
    passed = [release for release in releases if release.path and release.original.scan.id not in kept]
    after, left_out = next_register(
        output, before, run.cohort, key, passed, extent=run.settings.defacing.extent, masks=masks, kept=kept, held=held
    )
    clinical = given.clinical.only(run.cohort.patients | {entry.scan.patient for entry in after.scans.values()})
    after = replace(after, clinical=clinical, decisions=sorted(given.decisions))
    present = {scan.id for scan in run.cohort.scans}
    waiting = [release for release in releases if release.original.scan.id in held]
    set_aside = publish_release(
        output,
        before,
        after,
        to_set_aside=[
            old
            for scan_id, old in before.scans.items()
            if (scan_id in present or scan_id in withheld)
            and (scan_id not in after.scans or after.scans[scan_id].release.inputs != old.release.inputs)
        ],
        waiting_masks=[masks[r.original.scan.id] for r in waiting if r.original.scan.id in masks],
        defacing=run.settings.defacing,
        settings=run.settings.shareable(),
        held_back=len(held),
        withheld=withheld,
    )
    output.keep_waiting(waiting)
    drop_scans(run.store, keep=present | after.scans.keys())
    return after, left_out, set_aside


def _note_withheld(ledger: Ledger, releases: Sequence[Release]) -> None:
    noted = ledger.failures()
    for release in releases:
        scan_id = release.original.scan.id
        if release.original.verdict == Verdict.UNASSESSED:
            continue
        if release.outcome == Outcome.WITHHELD and release.public_reason != REJECTED:
            ledger.note_failure(scan_id, f"withheld: {release.reason}", release.public_reason, withheld=True)
        elif scan_id in noted:
            ledger.clear_failure(scan_id)


def _causes(releases: Sequence[Release]) -> str:
    return "; ".join(
        dict.fromkeys(release.public_reason for release in releases if release.outcome == Outcome.WITHHELD)
    )


def _scan_rows(releases: Sequence[Release], unstored: set[str], decided: Decided) -> list[dict[str, Any]]:
    rows = zip(scan_rows([release.original for release in releases]), releases, strict=True)
    return [
        row | release.row() | decided.row(row["id"]) | ({"in_matching": "no"} if row["id"] in unstored else {})
        for row, release in rows
    ]


def _report(
    run: Run,
    releases: list[Release],
    scans: list[dict[str, Any]],
    unstored: set[str],
    matched: Sequence[Matched],
    released: ReleaseFacts,
    decided: Decided,
) -> DefaceSummary:
    results = [release.original for release in releases]
    review(run, release_sheets([r for r in releases if r.original.scan.id not in unstored]), results)
    write_csv(run.out / "scans.csv", (*SCAN_COLUMNS, *RELEASE_COLUMNS), scans)
    write_csv(run.out / "lesions.csv", LESION_COLUMNS, lesion_rows(releases))
    rows = [{**row, "stage": stage} for stage, _, comparison, found in matched for row in match_rows(comparison, found)]
    write_csv(run.out / "matches.csv", (*MATCH_COLUMNS, "stage"), rows)
    before = [(comparison, found) for stage, _, comparison, found in matched if stage == Stage.BEFORE]
    counted = [_as_counted(release, decided.on(release.original.scan.id).is_rejected) for release in releases]
    summary: DefaceSummary = {
        **audit_summary(run.cohort, results, before, run.settings),
        "matching": _rates(matched),
        "matching_other_studies": _rates(matched, other_studies=True),
        **released,
        "run": run_facts(run, counted),
    }
    return publish(run, summary, counted, deface_report)


def _as_counted(release: Release, is_rejected: bool) -> ScanResult:
    """To an operator, a withheld file is a failed one, and one that a person has settled is not."""
    result = release.original
    if is_rejected or (release.path and release.decisions):
        result = replace(result, verdict=Verdict.HEAD)
    elif release.outcome == Outcome.WITHHELD and result.verdict != Verdict.UNASSESSED:
        result = replace(result, verdict=Verdict.UNASSESSED, reason=release.reason, public_reason=release.public_reason)
    return replace(result, computed=result.computed or release.computed)
