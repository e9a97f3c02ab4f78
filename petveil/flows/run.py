"""What `audit` and `deface` share: one cohort, one locked store, workers, and a Prefect task for each patient."""

import errno
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from petveil.errors import PetveilError, ScanError
from petveil.flows.progress import progress
from petveil.flows.tracking import Tracker, tracking
from petveil.flows.workers import JobError, Workers
from petveil.settings import Settings
from petveil.stages.attempt import DISK_FULL, Later
from petveil.stages.plan import plan_key, stored_result
from petveil.storage.blocks import drop_blocks
from petveil.storage.cohort import Cohort, ScanFile, find_cohort
from petveil.storage.files import Location, is_inside
from petveil.storage.ledger import Ledger
from petveil.storage.listing import REQUESTS_AT_ONCE
from petveil.storage.lock import exclusive
from petveil.storage.results import NOT_CHOSEN, STILL_ARRIVING, ScanResult
from petveil.storage.store import Store

Outcome = TypeVar("Outcome")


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
    started: float = field(default_factory=time.monotonic)
    tiles_computed: int = 0

    def start_scans(self, choice: Choice) -> list[ScanResult | Future[ScanResult]]:
        """For each scan, its result if that is known already, or else the job that is working on it."""
        ledger, scans = Ledger(self.store), self.cohort.scans
        failures = ledger.failures()
        chosen = self._chosen(choice, failures)
        for scan in scans:
            if choice.patients and self._named(scan.patient, choice):
                (self.store.root / "scans" / scan.id).remove()
        known = self.each(partial(stored_result, self.store, settings=self.settings), scans)
        started: list[ScanResult | Future[ScanResult]] = []
        self.workers.most = known.count(None) or None
        for scan, result in zip(scans, known, strict=True):
            if result:
                started.append(result)
            elif scan.unreadable:
                started.append(ScanResult.unassessed(scan, scan.unreadable))
            elif chosen is not None and scan.patient not in chosen:
                started.append(ScanResult.unassessed(scan, **failures.get(scan.id, {"reason": NOT_CHOSEN})))
            elif self.settings.settle_seconds and time.time() - scan.modified < self.settings.settle_seconds:
                started.append(ScanResult.unassessed(scan, STILL_ARRIVING))
            else:
                job = Later("petveil.stages.scan:audit_scan")
                started.append(self.workers.submit(job, self.store, self.cohort.root, scan, self.settings))
                self.tracker.warm_up()
        return started

    def finish_scans(self, started: list[ScanResult | Future[ScanResult]]) -> list[ScanResult]:
        ledger = Ledger(self.store)
        failures = ledger.failures()

        def finish(scan: ScanFile, begun: ScanResult | Future[ScanResult]) -> ScanResult:
            try:
                result = begun if isinstance(begun, ScanResult) else begun.result()
            except ScanError as error:
                result = replace(ScanResult.unassessed(scan, str(error), public_cause(error)), computed=True)
            if result.has_failed:
                if failures.get(scan.id, {}).get("reason") != result.reason:
                    ledger.note_failure(result)
            elif scan.id in failures:
                ledger.clear_failure(scan.id)
            return result

        waits, busy = defaultdict(list), set()
        for scan, begun in zip(self.cohort.scans, started, strict=True):
            waits[scan.patient].append(partial(finish, scan, begun))
            if isinstance(begun, Future) or begun.has_failed:
                busy.add(scan.patient)
        results = self.by_patient("Auditing", waits, busy, trouble=lambda r: r.public_reason if r.has_failed else None)
        return sorted(results, key=lambda result: result.scan.path)

    def by_patient(
        self,
        step: str,
        waits: Mapping[str, Sequence[Callable[[], Outcome]]],
        busy: set[str],
        *,
        trouble: Callable[[Outcome], str | None],
    ) -> list[Outcome]:
        """Call every wait; those of a busy patient inside one Prefect task, which fails if `trouble` names any."""
        outcomes: list[Outcome] = []
        show_share = self.tracker.progress(step)
        done = 0
        for patient, own in waits.items():

            def wait_for_all(own: Sequence[Callable[[], Outcome]] = own) -> list[Outcome]:
                return [wait() for wait in own]

            if patient in busy:
                outcomes += self.tracker.task(
                    f"{step} {self.store.alias(patient)}",
                    wait_for_all,
                    trouble=lambda found: "; ".join(dict.fromkeys(filter(None, map(trouble, found)))),
                )
                done += 1
                show_share(done / len(busy))
            else:
                outcomes += wait_for_all()
        show_share(1)
        return outcomes

    def all_of(self, step: str, futures: Sequence[Future[Outcome]]) -> list[Outcome]:
        """Wait, as one Prefect task, for jobs without which the run cannot go on."""
        if not futures:
            return []
        try:
            with progress(step, futures if len(futures) > 8 else []):
                return self.tracker.task(step, lambda: [future.result() for future in futures])
        except ScanError as error:
            raise PetveilError(f"{step} failed: {error}. Finished work is kept; run the same command again") from None

    def each(self, look_up: Callable[[Any], Outcome], items: Sequence[Any]) -> list[Outcome]:
        """Small reads of the store, overlapped where each is a request."""
        if isinstance(self.out, Path):
            return list(map(look_up, items))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(look_up, items))

    def _named(self, patient: str, choice: Choice) -> bool:
        return patient in choice.patients or self.store.alias(patient) in choice.patients

    def _chosen(self, choice: Choice, failures: Mapping[str, Any]) -> set[str] | None:
        if not choice.only_failed and not choice.patients:
            return None
        patients = {scan.patient for scan in self.cohort.scans}
        if unknown := set(choice.patients) - patients - set(map(self.store.alias, patients)):
            raise PetveilError(f"the cohort has no patient {', '.join(sorted(unknown))}; scans.csv lists its patients")
        failed = {scan.patient for scan in self.cohort.scans if choice.only_failed and scan.id in failures}
        return failed | {patient for patient in patients if self._named(patient, choice)}


def public_cause(error: ScanError) -> str:
    return error.public_cause if isinstance(error, JobError) else str(error)


def futures_in(started: Sequence[Any]) -> list[Future[Any]]:
    return [begun for begun in started if isinstance(begun, Future)]


@contextmanager
def open_run(command: str, where: Location, out: Location, settings: Settings) -> Iterator[Run]:
    started = time.monotonic()
    if out == where or is_inside(where, out / "store.zarr"):
        raise PetveilError(f"{out}: the output folder cannot be the cohort itself")
    with _output_errors(out):
        cohort = find_cohort(where, exclude=out)
        with exclusive(out):
            store = Store.open(out, create=True)
            ledger = Ledger(store)
            if forgotten := ledger.forgotten():
                cohort = replace(cohort, scans=[s for s in cohort.scans if store.alias(s.patient) not in forgotten])
            rows = [
                {"id": s.id, "path": s.path, "patient": s.patient, "key": plan_key(s, settings)} for s in cohort.scans
            ]
            ledger.begin(command, rows)
            try:
                drop_scans(store, keep={scan.id for scan in cohort.scans if not scan.unreadable})
                (store.root / "failures").keep_only(scan.id for scan in cohort.scans)
                with tracking() as tracker, Workers(settings.compute) as workers:
                    yield Run(cohort, out, store, settings, workers, tracker, started)
            except BaseException as error:
                with suppress(Exception):  # the store itself may be what failed
                    ledger.end(str(error) or "interrupted")
                raise
            ledger.end()


def drop_scans(store: Store, *, keep: set[str]) -> None:
    """Scans that have left the cohort leave the store. Their own groups go last, so that a rerun finishes the job."""
    scans = store.section("scans")
    if gone := set(scans.children()) - keep:
        drop_blocks(store, lambda member: not gone.isdisjoint(member.result.split("/")))
        for section in (store.root / "denoised", store.root / "defaced", scans):
            section.keep_only(keep)


@contextmanager
def _output_errors(out: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = DISK_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else str(error)
        raise PetveilError(f"{out}: {cause}") from None
