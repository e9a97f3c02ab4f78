"""Index an export's DICOM headers on every core, and keep the index in the store for the next run."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from petveil.errors import PetveilError, ScanError
from petveil.flows.runtime.progress import progress
from petveil.flows.runtime.workers import MOST_JOBS_WITHOUT_A_CLUSTER, Workers
from petveil.settings import Compute
from petveil.storage.files import Location
from petveil.storage.listing import Entry
from petveil.storage.store.groups import Group
from petveil.storage.store.results import DICOM_INDEX

if TYPE_CHECKING:
    from petveil.storage.formats.dicom.index import Indexed

#: Enough files to repay a job, and the size of a zip that holds about one.
FILES_IN_A_JOB, ZIPPED_FILE_BYTES = 2500, 1 << 18


class Indexer:
    """Reads only the files that are new, or have changed since it last saw them."""

    def __init__(self, out: Location, compute: Compute) -> None:
        self._group, self._compute = Group(out / "store.zarr") / DICOM_INDEX, compute
        self._known: dict[str, Indexed] | None = None
        self._is_saved = True

    def __call__(self, root: Location, entries: Mapping[str, Entry]) -> Mapping[str, Indexed]:
        from petveil.storage.formats.dicom.index import index_batch, load_index, stale

        known = load_index(self._file) if self._known is None else self._known
        batches = list(_batches(stale(entries, known)))
        self._is_saved &= not batches and len(known) == len(entries)
        if len(batches) <= 2:
            for batch, _ in batches:
                known |= index_batch(root, batch)
        else:
            with Workers(self._compute, most=min(len(batches), MOST_JOBS_WITHOUT_A_CLUSTER)) as workers:
                timeout = self._compute.timeout_seconds
                jobs = [workers.submit(index_batch, root, batch, timeout=timeout * weight) for batch, weight in batches]
                try:
                    with progress(f"Indexing {sum(len(batch) for batch, _ in batches):,} files", jobs):
                        for job in jobs:
                            known |= job.result()
                except ScanError as error:
                    raise PetveilError(f"{root}: its DICOM files could not be indexed: {error}") from None
        self._known = {path: known[path] for path in entries}
        return self._known

    def save(self, withdrawn: Collection[str]) -> None:
        """It names patients, so it keeps no file of one whose PatientID is among the `withdrawn`."""
        if self._known is None:
            self._group.remove()
        elif not self._is_saved:
            from petveil.storage.formats.dicom.index import save_index

            kept = {
                path: indexed
                for path, indexed in self._known.items()
                if not any(record.facts.patient_id in withdrawn for record in indexed.records)
            }
            save_index(self._file, kept)
            self._is_saved = True

    @property
    def _file(self) -> Location:
        return self._group.location / "headers.jsonl.gz"


def _batches(entries: Mapping[str, Entry]) -> Iterator[tuple[dict[str, Entry], int]]:
    """Each with the number of ordinary jobs that it is worth."""
    batch, files = {}, 0
    for path, entry in entries.items():
        batch[path] = entry
        is_zip = path.lower().endswith(".zip") and entry.stamp
        files += 1 + (int(entry.stamp.partition(":")[0]) // ZIPPED_FILE_BYTES if is_zip else 0)
        if files >= FILES_IN_A_JOB:
            yield batch, files // FILES_IN_A_JOB
            batch, files = {}, 0
    if batch:
        yield batch, 1
