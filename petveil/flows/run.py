"""What `audit` and `deface` share: one cohort, one locked store, workers, and a Prefect task for each patient."""

import contextvars
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from petveil.errors import PetveilError, ScanError
from petveil.flows.runtime.indexing import Indexer
from petveil.flows.runtime.progress import progress
from petveil.flows.runtime.tracker import Tracker
from petveil.flows.runtime.tracking import is_watched, tracking
from petveil.flows.runtime.workers import JobError, Workers
from petveil.settings import Settings
from petveil.stages.attempt import LazyFunction
from petveil.stages.audit.models import store_models
from petveil.stages.audit.plan import plan_key, stored_result
from petveil.stages.release.earlier import absent_scans, with_the_folders_format
from petveil.stages.release.withdrawn import without_withdrawn
from petveil.storage.cohort.guessed_manifest import write_guessed_manifest
from petveil.storage.cohort.scans import Cohort, ScanFile, find_cohort, with_dicom_names
from petveil.storage.files import Location, StopError, is_inside, output_errors, sweep_drafts
from petveil.storage.formats.recognition import FileError
from petveil.storage.listing import look_up
from petveil.storage.models import load_models
from petveil.storage.release.folder import OutputFolder
from petveil.storage.release.overwriting import FOLDERS, withdraw_report
from petveil.storage.release.records import REGISTER, open_store
from petveil.storage.release.register import Register, Registered, write_register
from petveil.storage.release.register_migration import current_register
from petveil.storage.store.blocks import drop_blocks
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.storage.store.lock import exclusive
from petveil.storage.store.results import NOT_CHOSEN, STILL_ARRIVING, ScanResult
from petveil.terms import Verdict

#: Patients shown as running at one time. With one only, a slow patient would hide the progress of all the rest.
WATCHED_AT_ONCE = 8
#: An export that gained a file this recently is listed again after its audit, to see whether it is still growing.
RECENT_SECONDS = 600
CHANGED_SINCE = "; it has changed since, and will be read once it has settled (settle_seconds)"


@dataclass(frozen=True)
class Choice:
    """By default, all that failed, changed or is new. `patients`, by name or opaque id, are done again from scratch."""

    only_failed: bool = False
    patients: Sequence[str] = ()


@dataclass
class Run:
    cohort: Cohort
    out: Location
    store: Store
    settings: Settings
    workers: Workers
    tracker: Tracker
    #: What the folder had released when the run began, and those of its scans that the source lacks.
    register: Register
    absent: list[Registered]
    is_defacing: bool
    list_again: Callable[[], Cohort]
    started: float = field(default_factory=time.monotonic)
    tiles_computed: int = 0

    def start_scans(self, choice: Choice) -> list[ScanResult | Future[ScanResult]]:
        """For each scan, its result if that is known already, or else the job that is working on it."""
        ledger, scans = Ledger(self.store), self.cohort.scans
        failures = ledger.failures()
        chosen = self._chosen(choice, failures)
        withdraw_report(self.out, defacing=self.is_defacing)
        for scan in scans:
            if choice.patients and self._named(scan.patient, choice):
                for section in ("defaced", "scans"):
                    (self.store.root / section / scan.id).remove()
        known = self.each(partial(stored_result, self.store, settings=self.settings), scans)
        started: list[ScanResult | Future[ScanResult]] = []
        unreleased = sum(scan.id not in self.register.scans for scan in scans) if self.is_defacing else 0
        new = max(known.count(None), unreleased)
        self.workers.most = None if self.settings.wants_objectives else new or len(scans)
        arrived = _arrivals(scans)
        for scan, result in zip(scans, known, strict=True):
            is_settling = time.time() - arrived[scan.id] < self.settings.settle_seconds
            if result:
                started.append(result)
            elif scan.unreadable and not (scan.series and self.settings.settle_seconds and is_settling):
                started.append(
                    self._failed(scan, scan.series.fault if scan.series else scan.unreadable, scan.unreadable)
                )
            elif chosen is not None and scan.patient not in chosen:
                note = failures.get(scan.id, {"reason": NOT_CHOSEN})
                started.append(ScanResult.unassessed(scan, note["reason"], note.get("public_reason")))
            elif self.settings.settle_seconds and is_settling:
                started.append(ScanResult.unassessed(scan, STILL_ARRIVING))
            else:
                job = LazyFunction("petveil.stages.audit.scan:audit_scan")
                started.append(self.workers.submit(job, self.store, self.cohort.root, scan, self.settings))
        return started

    def finish_scans(self, started: list[ScanResult | Future[ScanResult]]) -> list[ScanResult]:
        ledger = Ledger(self.store)
        failures = ledger.failures()

        def finish(scan: ScanFile, begun: ScanResult | Future[ScanResult]) -> ScanResult:
            try:
                result = begun if isinstance(begun, ScanResult) else replace(begun.result(), scan=scan)
            except ScanError as error:
                result = replace(self._failed(scan, str(error), public_cause(error)), computed=True)
                if self._has_changed(scan):
                    result = ScanResult.unassessed(scan, STILL_ARRIVING)
            note = failures.get(scan.id)
            if result.has_failed:
                if not note or note["reason"] != result.reason:
                    ledger.note_failure(scan.id, result.reason, result.public_reason)
            elif note and result.verdict == Verdict.UNASSESSED:
                reasons = (note["reason"], note.get("public_reason") or note["reason"])
                result = ScanResult.unassessed(
                    scan, *(f"{r.removesuffix(CHANGED_SINCE)}{CHANGED_SINCE}" for r in reasons)
                )
                ledger.note_failure(scan.id, result.reason, result.public_reason)
            elif note and not (self.is_defacing and note.get("withheld")):
                ledger.clear_failure(scan.id)
            return result

        waits, busy = defaultdict(list), set()
        for scan, begun in zip(self.cohort.scans, started, strict=True):
            waits[scan.patient].append(partial(finish, scan, begun))
            if isinstance(begun, Future) or begun.has_failed:
                busy.add(scan.patient)
        results = self.by_patient("Auditing", waits, busy, trouble=lambda r: r.public_reason if r.has_failed else None)
        if growing := self._growing_studies():
            results = [_waiting(r, ledger) if r.scan.series and r.scan.study in growing else r for r in results]
        ledger.note_waiting(
            {r.scan.id: r.reason for r in results if r.verdict == Verdict.UNASSESSED and not r.has_failed}
        )
        return sorted(results, key=lambda result: result.scan.path)

    def by_patient[Found](
        self,
        step: str,
        waits: Mapping[str, Sequence[Callable[[], Found]]],
        busy: set[str],
        *,
        trouble: Callable[[Found], str | None],
    ) -> list[Found]:
        """Call every wait, perhaps from several threads, and give the outcomes in order.

        A busy patient's waits make one task, which fails if `trouble` names any.
        """
        outcomes = {patient: [wait() for wait in own] for patient, own in waits.items() if patient not in busy}
        patients = [patient for patient in waits if patient in busy]

        def troubles(found: list[Found]) -> str:
            return "; ".join(dict.fromkeys(filter(None, map(trouble, found))))

        def track(patient: str) -> list[Found]:
            label = f"{step} {self.store.alias(patient)}"
            return self.tracker.task(label, lambda: [wait() for wait in waits[patient]], trouble=troubles)

        show_share = self.tracker.progress(step) if patients else lambda _: None
        pool = ThreadPoolExecutor(WATCHED_AT_ONCE if self.tracker.is_watched else 1)
        try:
            tracked = {pool.submit(contextvars.copy_context().run, track, patient): patient for patient in patients}
            for done, future in enumerate(as_completed(tracked), 1):
                outcomes[tracked[future]] = future.result()
                show_share(done / len(patients))
        except BaseException as error:
            pool.shutdown(wait=False, cancel_futures=True)
            self.workers.stop(error if isinstance(error, Exception) else None)
            raise
        finally:
            pool.shutdown()
        return [outcome for patient in waits for outcome in outcomes[patient]]

    def all_of[Found](self, step: str, futures: Sequence[Future[Found]]) -> list[Found]:
        """Wait, as one Prefect task, for jobs without which the run cannot go on."""
        if not futures:
            return []
        try:
            with progress(step, futures if len(futures) > 8 else []):
                return self.tracker.task(step, lambda: [future.result() for future in futures])
        except ScanError as error:
            message = f"{step} failed: {error}. Finished work is kept; run the same command again"
            raise StopError(message, f"{step.lower()} failed; `petveil status` gives the cause") from None

    def each[Found](self, read: Callable[[Any], Found], items: Sequence[Any]) -> list[Found]:
        return self.store.each(read, items)

    def _failed(self, scan: ScanFile, reason: str, public_reason: str) -> ScanResult:
        """A library's or a server's words may have brought the file's path into a reason."""
        if scan.series:  # its errors keep the file's name apart from their cause
            return ScanResult.unassessed(scan, reason, public_reason)
        paths = "|".join(map(re.escape, scan.parts))
        return ScanResult.unassessed(scan, reason, re.sub(rf"\S*(?:{paths})", "the file", public_reason))

    def _has_changed(self, scan: ScanFile) -> bool:
        """Since the cohort was listed, as happens to a file that is still being copied in."""
        return any(entry.modified > scan.modified for entry in look_up(self.cohort.root, scan.parts).values())

    def _growing_studies(self) -> set[str]:
        """A series that is still arriving in whole files looks like a shorter scan, until more of them come."""
        if not any(scan.series and time.time() - scan.modified < RECENT_SECONDS for scan in self.cohort.scans):
            return set()
        before, now = (
            {(s.study, s.id, s.stamp) for s in c.scans if s.series} for c in (self.cohort, self.list_again())
        )
        return {study for study, _, _ in before ^ now} - {""}

    def _named(self, patient: str, choice: Choice) -> bool:
        return patient in choice.patients or self.store.alias(patient) in choice.patients

    def _chosen(self, choice: Choice, failures: Mapping[str, Any]) -> set[str] | None:
        if not choice.only_failed and not choice.patients:
            return None
        patients = {scan.patient for scan in self.cohort.scans}
        if unknown := set(choice.patients) - patients - set(map(self.store.alias, patients)):
            message = f"the cohort has no patient {', '.join(sorted(unknown))}; scans.csv lists its patients"
            raise StopError(message, "the cohort has no patient with an id that was given")
        failed = {scan.patient for scan in self.cohort.scans if choice.only_failed and scan.id in failures}
        return failed | {patient for patient in patients if self._named(patient, choice)}


def _arrivals(scans: Sequence[ScanFile]) -> dict[str, float]:
    """When each scan last changed, by id. A DICOM study arrives series by series, so it settles as a whole."""
    studies = {scan.study: scan.modified for scan in sorted(scans, key=lambda scan: scan.modified) if scan.series}
    return {scan.id: studies[scan.study] if scan.series else scan.modified for scan in scans}


def _waiting(result: ScanResult, ledger: Ledger) -> ScanResult:
    ledger.clear_failure(result.scan.id)
    return ScanResult.unassessed(result.scan, STILL_ARRIVING)


def public_cause(error: ScanError) -> str:
    return error.public_cause if isinstance(error, JobError | FileError) else str(error)


def futures_in(started: Sequence[Any]) -> list[Future[Any]]:
    return [begun for begun in started if isinstance(begun, Future)]


@contextmanager
def open_run(
    command: str,
    where: Location,
    out: Location,
    settings: Settings,
    check: Callable[[Store, Register, Cohort], None] | None = None,
) -> Iterator[Run]:
    """`check` may stop the run before anything is changed but the note of how it ended."""
    started = time.monotonic()
    if out == where or is_inside(where, out / "store.zarr"):
        raise PetveilError(f"{out}: the output folder cannot be the cohort itself")
    models = load_models(settings.models)  # the one step that may use the network, so it comes before any scan
    with output_errors(out):
        indexer = Indexer(out, settings.compute)
        find = partial(find_cohort, where, exclude=out, index=indexer)
        source = _find_or_refuse(command, find, out)
        with exclusive(out):
            store = open_store(out)
            ledger = Ledger(store)
            last = ledger.run()
            if last and last["state"] != "finished":
                sweep_drafts(out, FOLDERS)
            ledger.begin(command)
            try:
                register = current_register(OutputFolder(out, store))
                named = {scan["path"]: scan["patient"] for scan in ledger.scans()}
                source = with_dicom_names(
                    source, named | {e.scan.path: e.scan.patient for e in register.scans.values()}
                )
                if command == "deface":
                    settings = with_the_folders_format(settings, out, register)
                if check:
                    check(store, register, source)
                cohort = without_withdrawn(store, source)
                present = {scan.id for scan in cohort.scans}
                indexer.save({s.series.facts.patient_id for s in source.scans if s.series and s.id not in present})
                if register.scans and not (out / REGISTER).exists():
                    write_register(out, store, register)
                store_models(store, models)
                if cohort.guessed:
                    write_guessed_manifest(cohort, out)
                ledger.note_waiting({})
                ledger.list_scans(
                    {"id": scan.id, "path": scan.path, "patient": scan.patient, "key": plan_key(scan, settings)}
                    for scan in cohort.scans
                )
                absent = absent_scans(store, register, source)
                released = {e.scan.id for e in absent} | (register.scans.keys() & present)
                drop_scans(store, keep={scan.id for scan in cohort.scans if not scan.unreadable} | released)
                (store.root / "failures").keep_only(scan.id for scan in cohort.scans)
                with tracking() as tracker, Workers(settings.compute, store=store) as workers:
                    tracker.on_start = partial(_take_over, ledger, tracker, last)
                    is_defacing, again = command == "deface", partial(_find_or_stop, find)
                    yield Run(
                        cohort, out, store, settings, workers, tracker, register, absent, is_defacing, again, started
                    )
                if workers.had_faults:
                    sweep_drafts(out, FOLDERS)
            except BaseException as error:
                with suppress(Exception):  # the store itself may be what failed
                    ledger.end(_cause_of(error))
                raise
            ledger.end()


def _find_or_stop(find: Callable[[], Cohort]) -> Cohort:
    try:
        return find()
    except PetveilError as error:
        raise StopError(str(error), "the cohort cannot be read; `petveil status` gives the cause") from None


def _find_or_refuse(command: str, find: Callable[[], Cohort], out: Location) -> Cohort:
    """The cause names paths, so a run that nobody is sitting at leaves it for `petveil status`."""
    try:
        return _find_or_stop(find)
    except StopError as error:
        with suppress(Exception):
            if is_watched() or (out / "store.zarr").exists():
                with exclusive(out):
                    ledger = Ledger(open_store(out))
                    ledger.begin(command)
                    ledger.end(str(error))
        raise


def _take_over(ledger: Ledger, tracker: Tracker, last: dict[str, Any], flow_run: str) -> None:
    """We hold the lock, so a last run that never wrote its end is dead, whatever Prefect still shows."""
    ledger.amend(flow_run=flow_run)
    if last.get("state") == "running" and last.get("flow_run") not in (None, flow_run):
        tracker.end_dead_run(last["flow_run"])


def _cause_of(error: BaseException) -> str:
    if isinstance(error, PetveilError):
        return str(error)
    return f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "it was interrupted"


def drop_scans(store: Store, *, keep: set[str]) -> None:
    """Scans that have left the cohort leave the store. Their own groups go last, so that a rerun finishes the job."""
    scans = store.section("scans")
    if gone := set(scans.children()) - keep:
        drop_blocks(store, lambda member: not gone.isdisjoint(member.result.split("/")))
        for section in (store.root / "denoised", store.root / "defaced", scans):
            section.keep_only(keep)
