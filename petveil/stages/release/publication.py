"""Change the shared folder, once the whole proof is known: first the register, then the files, last the manifest."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from hashlib import sha256
from typing import Any

from petveil.report.summary import TableFacts
from petveil.settings import Defacing
from petveil.stages.release.earlier import digest_of
from petveil.storage.cohort.scans import Cohort
from petveil.storage.release import manifest
from petveil.storage.release.companions.builder import companions
from petveil.storage.release.companions.credits import is_description
from petveil.storage.release.companions.kept import joined
from petveil.storage.release.earlier_names import lasting_names
from petveil.storage.release.folder import OutputFolder, Release
from petveil.storage.release.key import fingerprint
from petveil.storage.release.recipients import with_pseudonym, with_recipients_files, write_crosswalk
from petveil.storage.release.register import Register, Registered, write_register
from petveil.terms import Extent, Outcome

MOST_LINES_NAMED = 20


def next_register(
    output: OutputFolder,
    before: Register,
    cohort: Cohort,
    key: bytes | None,
    passed: Sequence[Release],
    *,
    extent: Extent,
    masks: dict[str, str],
    kept: Collection[str],
    held: Collection[str],
) -> tuple[Register, list[tuple[str, str]]]:
    """What the folder will have released, and the source's other files that are left out, with the reasons.

    `passed` have passed their own proofs in this run, and `kept` and `held` are ids.
    """

    def entry_of(release: Release) -> Registered | None:
        scan_id = release.original.scan.id
        old = before.scans.get(scan_id)
        if scan_id in held and not (old and old.release.files == release.files):
            return None
        digest = old.digest if old and old.release.inputs == release.inputs else None
        mask = masks[scan_id] if release.outcome == Outcome.DEFACED else None
        return Registered(release, mask, digest or digest_of(output.store, scan_id), str(cohort.root))

    new = {entry.scan.id: entry for entry in output.store.each(entry_of, passed) if entry}
    earlier = before.without(before.scans.keys() - set(kept))
    scans = {i: replace(entry, is_held=i in held) for i, entry in sorted((earlier.scans | new).items())}
    paths, names = {scan_id: entry.path for scan_id, entry in new.items()}, lasting_names(cohort, before.first_names)
    defaced = [scan_id for scan_id, entry in new.items() if entry.release.outcome == Outcome.DEFACED]
    extra = companions(cohort, paths, key, before.first_names, defaced=defaced, extent=extent)
    with_kept = {scan.sidecar for scan in cohort.scans if scan.id in kept}
    first_names = before.first_names | {entry.scan.path: names[entry.scan.path] for entry in new.values()}
    after = replace(
        before,
        key=fingerprint(key) if scans else before.key,
        scans={i: with_pseudonym(entry, first_names[entry.scan.path][0], key) for i, entry in scans.items()},
        first_names=first_names,
        companions=joined(earlier.companions if earlier.scans else {}, extra.files, {e.path for e in scans.values()}),
    )
    return after, [(path, reason) for path, reason in extra.left_out if path not in with_kept]


def publish_release(
    output: OutputFolder,
    before: Register,
    after: Register,
    *,
    to_set_aside: Iterable[Registered] = (),
    waiting_masks: Iterable[str] = (),
    defacing: Defacing = Defacing(),  # noqa: B008 (it is frozen)
    settings: dict[str, Any] | None,
    held_back: int,
    withheld: dict[str, str | None],
) -> int:
    """Make the folder hold what `after` lists, and count the files that were set aside.

    `waiting_masks` are those of files that wait. Without `settings`, no manifest is written.
    """
    after, edited = _with_edits(output, before, with_recipients_files(after))
    after = replace(after, credits=after.credits.given(defacing.authors, defacing.licence))
    shared, files = after.shared_scans(), after.shared_companions()
    earlier = [(entry, output.store.alias(entry.scan.patient)) for entry in before.scans.values()]
    output.claim(  # the store, where claims are noted, may have been deleted since
        scans={path: alias for entry, alias in earlier for path in entry.release.files},
        masks={entry.mask: alias for entry, alias in earlier if entry.mask},
        companions=before.shared_companions(),
    )
    (output.out / manifest.NAME).unlink(missing_ok=True)
    set_aside = sum(output.set_aside_earlier(entry.release) for entry in to_set_aside)
    for entry in after.scans.values():
        if entry.is_held and (old := before.scans.get(entry.scan.id)):
            output.take_back(old.release)
    superseded = {path: _digest(content) for path, content in before.shared_companions().items()}
    write_register(output.out, output.store, replace(after, superseded=superseded))
    for path in edited:
        output.set_aside(path)
    scans = {path: digest for entry in shared for path, digest in entry.release.files.items()}
    stamps = output.publish(entry.release for entry in shared)
    masks = [*(entry.mask for entry in after.scans.values() if entry.mask), *waiting_masks]
    set_aside += len(edited) + output.settle(scans, masks, files)
    stamped = {
        scan_id: replace(entry, release=replace(entry.release, stamp=stamps[scan_id]))
        for scan_id, entry in after.scans.items()
        if scan_id in stamps
    }
    write_register(output.out, output.store, replace(after, scans=after.scans | stamped, superseded={}))
    write_crosswalk(output.out, after)
    if settings is not None:
        manifest.write_manifest(
            output.out,
            files=scans | {path: _digest(c) for path, c in files.items()},
            inputs={path: digest for entry in shared for path, digest in entry.release.inputs.items()},
            settings=settings,
            held_back=held_back,
            withheld=withheld,
            decisions=after.decisions,
        )
    return set_aside


def table_facts(register: Register) -> TableFacts | None:
    table, released = register.clinical, {entry.scan.patient for entry in register.shared_scans()}
    if not table.columns:
        return None
    return {
        "columns": table.columns,
        "date_columns": table.dates,
        "rows": sum(len(rows) for patient, rows in table.rows.items() if patient in released),
        "rows_without_scans": len(table.unmatched),
        "lines_without_scans": table.unmatched[:MOST_LINES_NAMED],
        "rows_of_unreleased": sum(len(rows) for patient, rows in table.rows.items() if patient not in released),
        "patients_without_rows": len(released - table.rows.keys()),
    }


def _with_edits(output: OutputFolder, before: Register, after: Register) -> tuple[Register, list[str]]:
    """Find the companions that someone changed or put there, and take over what they said of the data set."""
    written, coming = before.shared_companions(), after.shared_companions()
    paths = list(output.stamps({*written, *coming, *output.claimed("companions"), "dataset_description.json"}))
    credits, edited = after.credits, []
    for path, found in zip(paths, output.store.each(lambda p: (output.cohort / p).read_bytes(), paths), strict=True):
        if found not in (written.get(path), coming.get(path)) and _digest(found) != before.superseded.get(path):
            edited.append(path)
            if is_description(path):
                credits = credits.with_edit(path, written.get(path, b""), found)
    return replace(after, credits=credits), edited


def _digest(content: bytes) -> str:
    return sha256(content).hexdigest()
