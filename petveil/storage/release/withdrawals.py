"""The record of the patients who withdrew. It holds opaque ids only."""

from collections.abc import Mapping

from petveil.storage.files import StopError
from petveil.storage.release.records import UNREADABLE, WITHDRAWALS, read_record, write_record
from petveil.storage.store.groups import Store

#: By patient, the marks of their paths and their scans' content; None where release 0.1.0 noted only the patient.
Withdrawals = dict[str, list[str] | None]


def read_withdrawals(store: Store) -> Withdrawals:
    """Call with the folder's lock: a record that is not there is made from the store's copy, as 0.2.0 left it."""
    path = store.root.location.parent / WITHDRAWALS
    if (record := read_record(path)) is None:
        if withdrawals := _copy_in(store):
            write_withdrawals(store, withdrawals)
        return withdrawals
    if record["secret"] != store.secret:
        message = f"{path}: it was not made with this folder's store; delete {store.root.location} to have it rebuilt"
        raise StopError(message, UNREADABLE)
    return record["patients"]


def write_withdrawals(store: Store, withdrawals: Mapping[str, list[str] | None]) -> None:
    record = {"secret": store.secret, "patients": dict(withdrawals)}
    write_record(store.root.location.parent / WITHDRAWALS, record)
    (store.root / "forgotten").describe({"patients": sorted(withdrawals), "files": withdrawals})


def _copy_in(store: Store) -> Withdrawals:
    group = store.root / "forgotten"
    if not group.location.exists():
        return {}
    noted = group.attributes() or {}
    if isinstance(noted.get("patients"), list):
        return {alias: noted.get("files", {}).get(alias) for alias in noted["patients"]}
    raise StopError(
        f"{group.location}: the list of patients who withdrew is empty or damaged; restore it from a backup. "
        "Without one, delete that folder, run `petveil audit`, and `petveil forget` each of them again",
        UNREADABLE,
    )
