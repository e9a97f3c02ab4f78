"""Audit one image file: store it, find its head, render it and place landmarks, redoing only what is not stored."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from petveil.errors import ScanError
from petveil.pipeline.defacing.recognition import replacement_in
from petveil.pipeline.faces.examination import examine, silhouettes
from petveil.pipeline.faces.source import Preview
from petveil.pipeline.modality import Levels
from petveil.pipeline.native import load_open3d
from petveil.pipeline.surfaces.depths import face_depths, head_depths
from petveil.pipeline.surfaces.surface import REACH_MM, Skin
from petveil.settings import Settings
from petveil.stages.audit.hidden_faces import check_for_hidden_faces
from petveil.stages.audit.mask_names import marks_lesions
from petveil.stages.audit.models import landmarker
from petveil.stages.audit.picture import store_landmarks, store_picture
from petveil.stages.audit.plan import HEAD_VERSION, VOLUME_VERSION, per_scan_denoisers, plan_key
from petveil.storage.cohort.content import locations_of, open_scan, scan_digest
from petveil.storage.cohort.scans import ScanFile, beside
from petveil.storage.files import Location
from petveil.storage.formats.base import Image
from petveil.storage.release.companions.sidecars import hidden_keys
from petveil.storage.store.groups import Group, Receipt, Store, key_of
from petveil.storage.store.heads import HeadFacts
from petveil.storage.store.results import ScanResult
from petveil.storage.store.variables import FACE_DEPTHS, HEAD_DEPTHS, SILHOUETTES, Variable
from petveil.storage.store.volume import Volume
from petveil.terms import Modality, Verdict

#: The shares of a face that may be out of view, or under an object, without a remark.
MOST_CUT, MOST_COVERED = 0.05, 0.12


def audit_scan(store: Store, cohort: Location, scan: ScanFile, settings: Settings) -> ScanResult:
    # A library that cannot load must stop the run before any scan is judged without it.
    landmarker(store)
    load_open3d()
    group = store.root / "scans" / scan.id
    before = group.receipt(whole=False)
    group.withdraw()
    stored, preview = _store_volume(group, cohort, scan)
    volume = Volume.of(group / "volume", stored)
    claimed = scan.claimed or (Modality.LABEL if marks_lesions(scan, volume.layout.labels) else None)
    head = _store_head(store, group / "head", stored.key, volume, claimed, preview)
    receipts = {"volume": stored, "head": head}
    if head.facts["pose"]:
        source = volume.source().unmarked() if head.facts["is_hollow"] else volume.source()
        receipts["picture"] = store_picture(group / "picture", head, source, settings.rendering)
        for denoiser in per_scan_denoisers(settings):
            name = f"landmarks-{denoiser}"
            receipts[name] = store_landmarks(store, group / name, group / "picture", receipts["picture"], denoiser)
    else:
        group.keep_only(receipts)
    hidden = stored.facts["hidden"] + (hidden_keys(beside(cohort, scan.sidecar)) if scan.sidecar else [])
    result = _judged(scan, receipts, hidden, settings)
    group.write(plan_key(scan, settings), result.facts(), files=group.holdings(*receipts))
    is_computed = preview is not None or before is None or before.facts["keys"] != result.keys
    return replace(result, scan=scan.without_headers(), computed=is_computed)


def _store_head(
    store: Store, group: Group, volume_key: str, volume: Volume, claimed: Modality | None, preview: Preview | None
) -> Receipt:
    key = key_of(HEAD_VERSION, volume_key, claimed)
    if receipt := group.receipt(key):
        return receipt
    preview = preview or volume.source().preview()
    found = examine(volume.source(), claimed, preview)
    facts, arrays = HeadFacts.of(found), {SILHOUETTES: silhouettes(found.overview, found.levels)}
    if head := found.head:
        arrays |= depths_of(head.skin, head.pose, found.modality, found.levels)
        facts = replace(facts, coverage=float(np.isfinite(arrays[FACE_DEPTHS]).mean()))
        if not head.is_beyond_doubt and (replaced := replacement_in(volume.source(), preview, found)):
            facts = replace(facts, defaced=replaced[0], pose=replaced[1], shows_face=False, is_located=False)
    elif not found.is_blank:
        check_for_hidden_faces(landmarker(store), volume, preview, found)
    return group.write(key, facts.stored(), arrays)


def depths_of(
    skin: Skin, pose: np.ndarray, modality: Modality, levels: Levels, reach: float = REACH_MM
) -> dict[Variable, np.ndarray]:
    face = face_depths(skin, pose, reach, patchy_over=levels.air if modality == Modality.PET else None)
    return {FACE_DEPTHS: face, HEAD_DEPTHS: head_depths(skin, pose, reach)}


def ingest(
    group: Group,
    opened: AbstractContextManager[Image],
    facts: dict[str, Any],
    *,
    also: Callable[[int, int, np.ndarray], None] | None = None,
    is_temporary: bool = False,
) -> tuple[Receipt, Preview]:
    """Read a scan's files once, into the store. `also` is shown each slab's frame, first slice and real values."""
    with opened as stream:
        volume = Volume(group, stream.layout)
        preview = Preview(stream.layout.lattice, stream.layout.frames)

        def previewed() -> Iterator[tuple[int, int, np.ndarray]]:
            for frame, start, values in stream.slabs():
                real = stream.layout.real(values, (frame, start))
                preview.add(start, real)
                if also:
                    also(frame, start, real)
                yield frame, start, values

        files = volume.write(previewed(), is_temporary=is_temporary)
    facts = facts | {"digest": stream.digest, "hidden": stream.hidden}
    if not is_temporary and (notes := stream.notes()):
        facts["notes"] = notes
    return volume.seal(key_of(VOLUME_VERSION, stream.digest), files, facts), preview


def _store_volume(group: Group, cohort: Location, scan: ScanFile) -> tuple[Receipt, Preview | None]:
    """The preview is None if the stored volume still stands."""
    try:
        if receipt := (group / "volume").receipt():
            if receipt.facts["stamp"] == scan.stamp and receipt.key == key_of(VOLUME_VERSION, receipt.facts["digest"]):
                return receipt, None
            if receipt.key == key_of(VOLUME_VERSION, scan_digest(cohort, scan)):
                volume = Volume.of(group / "volume", receipt)
                return volume.seal(receipt.key, receipt.files, receipt.facts | {"stamp": scan.stamp}), None
            group.remove()
        return ingest(group / "volume", open_scan(cohort, scan), {"stamp": scan.stamp})
    except ScanError:
        group.remove()
        raise
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        if error.filename not in map(str, locations_of(cohort, scan)):
            raise
        raise ScanError(f"it cannot be opened: {error.strerror}") from None


def _judged(scan: ScanFile, receipts: dict[str, Receipt], hidden: list[str], settings: Settings) -> ScanResult:
    head = HeadFacts.read(receipts["head"].facts)
    placed = {
        name.removeprefix("landmarks-"): receipt.facts["confidence"]
        for name, receipt in receipts.items()
        if name.startswith("landmarks-") and receipt.facts["confidence"]
    }
    # A stricter confidence leaves landmarks out of matching, but never weakens a verdict.
    confidence = {name: value for name, value in placed.items() if value >= settings.min_confidence}
    by_surface = head.shows_face or head.is_hollow
    signs = [sign for sign, shown in (("its surface", by_surface), ("landmarks", placed)) if shown]
    flags = [
        flag
        for flag, is_set in (("cut", head.out_of_view > MOST_CUT), ("covered", head.covered > MOST_COVERED))
        if is_set
    ]
    if head.pose is None:
        verdict = Verdict.NO_HEAD
        notes = ["every voxel has the same value" if head.blank else "no part of its outline fits a head"]
    elif head.defaced and not signs:
        verdict, flags = Verdict.DEFACED, []
        notes = [f"petveil's replacement ({head.defaced}) is where the face was, and no face was found"]
    else:
        verdict = Verdict.FACE if signs else Verdict.HEAD
        notes = [
            f"a face was recognised by {' and '.join(signs)}"
            if signs
            else "part of a head is in view, but no face was recognised"
        ]
    if head.is_hollow:
        notes.append("the face is the hollow that this mask leaves")
    if "cut" in flags and signs:
        notes.append(f"{head.out_of_view:.0%} of the face is cut off by the field of view")
    if "covered" in flags and signs:
        notes.append("an arm or another object lies over the face")
    if scan.claimed and scan.claimed != head.modality:
        flags.append("misnamed")
        notes.append(
            f"its {'header' if scan.series else 'name'} says {scan.claimed}, but its voxels say {head.modality}"
        )
    notes += receipts["volume"].facts.get("notes", [])
    if hidden:
        notes.append(f"it may hold identifying text in: {', '.join(hidden)}")
    return ScanResult(
        scan,
        modality=head.modality,
        verdict=verdict,
        reason="; ".join(notes),
        flags=flags,
        hidden=hidden,
        coverage=head.coverage,
        likeness=head.likeness,
        confidence=confidence,
        keys={name: receipt.key for name, receipt in receipts.items()},
    )
