"""The defacing flow: audit, deface each study, audit again against the originals, and only then release."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from petveil.errors import PetveilError, ScanError
from petveil.flows.audit import trouble_in
from petveil.flows.decided import as_decided, with_decisions_credited
from petveil.flows.deface_results import match_before_and_after, rates_of, release_rows, write_results
from petveil.flows.run import Choice, Run, drop_scans, futures_in, open_run, public_cause
from petveil.flows.runtime.progress import progress
from petveil.report.summary import DefaceSummary, ReleaseFacts
from petveil.settings import Settings
from petveil.stages.attempt import LazyFunction
from petveil.stages.deface.jobs import StudyJob, note_unheeded_masks, plan_jobs
from petveil.stages.deface.stored_release import standing_releases
from petveil.stages.deface.summary import (
    defacing_matchers,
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
from petveil.stages.review.applying import REJECTED, Decided
from petveil.storage.cohort.scans import Cohort
from petveil.storage.files import Location, is_inside, locate, write_csv
from petveil.storage.release.clinical.table import Clinical, next_clinical
from petveil.storage.release.folder import OutputFolder, Release
from petveil.storage.release.key import load_key
from petveil.storage.release.overwriting import check_output
from petveil.storage.release.register import Register, Registered
from petveil.storage.release.register_migration import with_studies
from petveil.storage.release.review.cases import Cases, write_cases
from petveil.storage.release.review.decisions import Decision, check_none_is_lost, read_decisions
from petveil.storage.release.review.findings import FINDINGS
from petveil.storage.release.review.signatures import latest_signature, manifest_digest
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import AS_DEFACED, Ledger
from petveil.storage.store.results import ScanResult
from petveil.terms import Outcome, Verdict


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
    results = as_decided(run, audited, decided)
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
    own = withhold_broken_cases(output, jobs, with_decisions_credited(run, jobs, own, decided))
    own, unheeded = note_unheeded_masks(jobs, own)

    stored = run.each(lambda release: earlier.is_stored(run.store, release, run.settings), list(kept.values()))
    unstored = {scan_id for scan_id, is_stored in zip(kept, stored, strict=True) if not is_stored}
    before_proof = sorted([*own, *kept.values()], key=lambda release: release.original.scan.path)
    unstored |= overruled.keys() - decided.audited.keys()
    Ledger(run.store).note_progress("Matching")
    matched = match_before_and_after(
        run, [release for release in before_proof if release.original.scan.id not in unstored]
    )
    proof = cohort_proof(rates_of(matched), rates_of(matched, other_studies=True))
    # A file that was held back is let out only by a matching in which it takes part.
    held = {scan_id for scan_id in unstored & kept.keys() if run.register.scans[scan_id].is_held}
    if proof["faces_still_match"] or proof["matching_unmeasured"]:
        held |= held_back(release for release in before_proof if release.original.scan.id not in unstored)
    reason = STILL_MATCH if proof["faces_still_match"] else UNMEASURED
    releases = [
        replace(r, outcome=Outcome.WITHHELD, reason=reason, public_reason=reason, path=None)
        if r.original.scan.id in held
        else r
        for r in before_proof
    ]
    _note_withheld(Ledger(run.store), releases)
    Ledger(run.store).note_progress("Releasing")
    withheld = {r.original.scan.id: decided.contents[r.original.scan.id] for r in releases if not r.path}
    after, left_out, set_aside = _release(run, output, key, jobs, before_proof, kept.keys(), held, withheld, given)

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
    scans = release_rows(releases, unstored, decided)
    cases = decided.cases(releases, scans, jobs, held)
    write_cases(run.store, Cases(cases, given.source, given.settings, manifest_digest(run.out) or ""))
    (run.store.root / FINDINGS).keep_only(min(job.paths) for job in jobs)
    return write_results(run, releases, scans, unstored, matched, released, decided)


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
    if run.settings.defacing.prune and run.settings.defacing.table is None:
        clinical = clinical.only(clinical.rows.keys() - earlier.wholly_replaced(before, after))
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
