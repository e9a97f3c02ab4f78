"""The folder to share. Each file waits outside until the whole proof holds, and enters by one atomic move."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import PARTIAL, Location, confirm_lock, make_folder, write_file
from petveil.storage.listing import look_up
from petveil.storage.release.manifest import everything_in
from petveil.storage.release.records import REGISTER
from petveil.storage.store.groups import Group, Store, remove_folder
from petveil.storage.store.results import ScanResult
from petveil.terms import Extent, Outcome, Verdict

#: The folder in `set-aside` for released files whose source has changed, or that are now withheld.
EARLIER = "released-earlier"
RELEASE_COLUMNS = (
    *("outcome", "verdict_after", "released_path", "outcome_reason"),
    *("voxels_changed", "ml_changed", "tissue_ml", "deepest_mm", "water_equivalent_mm"),
    *("brain_mean_before", "brain_mean_after", "lesions_in_face"),
    *("decision", "decided_by"),
)
LESION_COLUMNS = (
    *("path", "lesion", "in_face", "mask_ml"),
    *(f"{measure}_{when}" for measure in ("max", "mean", "ml") for when in ("before", "after", "change")),
)


@dataclass(frozen=True)
class Release:
    """What became of one scan. `public_reason` holds no path. `keys` are those of the second audit's results.

    `files` has the SHA-256 of each released file, by its path; `path` is the one of them that names the scan.
    `inputs` has the same for the source's files. `stamp` changes when a released file does.
    `tissue_ml` is what was replaced beneath the skin, to `deepest_mm`. In a CT, `water_equivalent_mm` is the largest
    change in thickness along any axial line through the brain. `decisions` names those that shaped what was written.
    """

    original: ScanResult
    outcome: Outcome
    reason: str
    public_reason: str = ""
    verdict_after: Verdict | None = None
    path: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    stamp: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    voxels_changed: int = 0
    ml_changed: float = 0
    extent: Extent | None = None
    tissue_ml: float | None = None
    deepest_mm: float | None = None
    water_equivalent_mm: float | None = None
    brain: list[float] | None = None
    lesions: list[dict[str, Any]] = field(default_factory=list)
    confidence: dict[str, float] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    frames: int = 0
    decisions: list[str] = field(default_factory=list)
    computed: bool = False

    def __post_init__(self) -> None:
        """Stored facts hold plain text."""
        vars(self).update(extent=self.extent and Extent(self.extent))
        vars(self).update(
            outcome=Outcome(self.outcome), verdict_after=self.verdict_after and Verdict(self.verdict_after)
        )

    @classmethod
    def read(cls, original: ScanResult, facts: Mapping[str, Any]) -> Release:
        """From stored facts. Release 0.2.0 noted one `sha256`, its extent in words, and some of no use now."""
        known = {one.name: facts[one.name] for one in fields(cls) if one.name in facts}
        if facts.get("sha256") and facts.get("path"):
            known["files"] = {facts["path"]: facts["sha256"]}
        if facts["outcome"] == Outcome.DEFACED and "extent" not in facts:
            known["extent"] = Extent.HEAD if "scalp" in facts["reason"] else Extent.FACE
        return cls(original, **known)

    def stamp_among(self, stamps: Mapping[str, str]) -> str | None:
        """None unless each of its files has a stamp."""
        return "|".join(stamps[p] for p in self.files) if self.files and all(p in stamps for p in self.files) else None

    @classmethod
    def withheld(cls, original: ScanResult, reason: str, public_reason: str | None = None) -> Release:
        return cls(original, Outcome.WITHHELD, reason, public_reason or reason)

    def facts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("original", "computed")}

    def row(self) -> dict[str, Any]:
        written = self.outcome != Outcome.WITHHELD
        return {
            "outcome": self.outcome,
            "verdict_after": self.verdict_after,
            "released_path": self.path,
            "outcome_reason": self.reason,
            "voxels_changed": self.voxels_changed if written else None,
            "ml_changed": round(self.ml_changed, 1) if written else None,
            **{name: getattr(self, name) for name in ("tissue_ml", "deepest_mm", "water_equivalent_mm")},
            "brain_mean_before": self.brain and self.brain[0],
            "brain_mean_after": self.brain and self.brain[1],
            "lesions_in_face": sum(lesion["in_face"] for lesion in self.lesions) if self.lesions else None,
        }


@dataclass(frozen=True)
class OutputFolder:
    out: Location
    store: Store

    @property
    def cohort(self) -> Location:
        return self.out / "cohort"

    @property
    def masks(self) -> Location:
        return self.out / "masks"

    @property
    def staging(self) -> Location:
        return self.out / ".staging"

    @property
    def waiting(self) -> Location:
        """Files that have passed their own proofs, and wait for the cohort's. They outlast an interrupted run."""
        return self.out / ".waiting"

    @property
    def aside(self) -> Location:
        return self.out / "set-aside"

    def claim(
        self, *, scans: Mapping[str, str] = {}, masks: Mapping[str, str] = {}, companions: Iterable[str] = ()
    ) -> None:
        """Note, before any is written, the paths that are ours to remove again, and their patients' opaque ids."""
        is_new = self._journal.attributes() is None and not (self.out / REGISTER).exists()
        if is_new and any(next(everything_in(f), None) for f in (self.cohort, self.masks)):
            raise PetveilError(f"{self.out}: its cohort or masks folder holds files that petveil did not write")
        more = {"scans": scans, "masks": masks, "companions": dict.fromkeys(companions, "")}
        self._journal.describe({kind: {**self.claimed(kind), **paths} for kind, paths in more.items()})
        make_folder(self.cohort, private=False)

    def claimed(self, kind: str) -> dict[str, str]:
        return (self._journal.attributes() or {}).get(kind, {})

    def settle(self, scans: Iterable[str], masks: Iterable[str], companions: Mapping[str, bytes]) -> int:
        """Write the companions, and keep only them, these scans and these masks.

        Someone else's files in the cohort are moved to `set-aside`, and counted.
        """
        self.claim(companions=companions)
        for path, content in companions.items():
            if not (self.cohort / path).exists() or (self.cohort / path).read_bytes() != content:
                write_file(self.cohort / path, content, private=False)
        kept = {"scans": set(scans), "masks": set(masks), "companions": set(companions)}
        files, ours = kept["scans"] | kept["companions"], {*self.claimed("scans"), *self.claimed("companions")}
        strangers = _prune(self.cohort, files, removable=ours)
        for path in strangers:
            self.set_aside(path)
        if strangers:
            _prune(self.cohort, files, removable=ours)
        _prune(self.masks, kept["masks"], removable=set(self.claimed("masks")))
        self._journal.describe(
            {kind: {p: who for p, who in self.claimed(kind).items() if p in kept[kind]} for kind in kept}
        )
        return len(strangers)

    def set_aside(self, path: str, below: str = "") -> None:
        target = self.aside / below / path if below else self.aside / path
        while target.exists():
            target = target.with_name(f"{target.name}~")
        _move(self.cohort / path, target, private=True)

    def set_aside_earlier(self, release: Release) -> bool:
        """Keep a released scan that no run could write again. False if it is not in the cohort."""
        present = self.stamps(release.files)
        for path in present:
            self.set_aside(path, f"{EARLIER}/{release.original.scan.id}")
        return bool(present)

    def wait(self, staged: Mapping[str, Location], release: Release) -> None:
        """`staged` are by their released paths."""
        for name, path in _waiting_names(release).items():
            _move(staged[path], self.waiting / name, private=True)

    def is_waiting(self, release: Release) -> bool:
        return bool(release.files) and all((self.waiting / name).exists() for name in _waiting_names(release))

    def take_back(self, release: Release) -> None:
        for name, path in _waiting_names(release).items():
            if (self.cohort / path).exists() and not (self.waiting / name).exists():
                _move(self.cohort / path, self.waiting / name, private=True)

    def keep_waiting(self, releases: Iterable[Release]) -> None:
        if names := {name for release in releases for name in _waiting_names(release)}:
            for name in set(Group(self.waiting).children()) - names:
                (self.waiting / name).unlink(missing_ok=True)
        else:
            remove_folder(self.waiting)

    def publish(self, releases: Iterable[Release]) -> dict[str, str | None]:
        """Move in the files that wait, and give their scans' new stamps by id."""
        waiting = set(Group(self.waiting).children())
        moving = [release for release in releases if not waiting.isdisjoint(_waiting_names(release))]
        moves = [move for release in moving for move in _waiting_names(release).items() if move[0] in waiting]
        self.store.each(lambda move: _move(self.waiting / move[0], self.cohort / move[1], private=False), moves)
        stamps = self.stamps(path for release in moving for path in release.files)
        return {release.original.scan.id: release.stamp_among(stamps) for release in moving}

    def discard(self, scan_ids: Collection[str]) -> None:
        """Remove these scans' files that wait or were set aside."""
        for name in Group(self.waiting).children():
            if name.partition("-")[0] in scan_ids:
                (self.waiting / name).unlink(missing_ok=True)
        for scan_id in scan_ids:
            remove_folder(self.aside / EARLIER / scan_id)

    def stamps(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: entry.stamp for path, entry in look_up(self.cohort, list(paths)).items()}

    def clear_staging(self) -> None:
        remove_folder(self.staging)

    @property
    def _journal(self) -> Group:
        return self.store.root / "released"


def _prune(folder: Location, kept: set[str], *, removable: set[str]) -> list[str]:
    """Remove files and the folders that they leave empty; give the files that may be neither kept nor removed."""
    found, strangers = sorted(everything_in(folder), reverse=True), []
    for path, kind in found:
        if kind == "folder":
            if isinstance(folder, Path) and not any((folder / path).iterdir()):
                (folder / path).rmdir()
        elif kind != "file" or path not in kept:
            if path in removable or path.endswith(PARTIAL):
                (folder / path).unlink(missing_ok=True)
            else:
                strangers.append(path)
    return strangers


def _waiting_names(release: Release) -> dict[str, str]:
    """Its files' released paths, by the names under which they wait."""
    return {f"{release.original.scan.id}-{sha256}": path for path, sha256 in release.files.items()}


def _move(source: Location, target: Location, *, private: bool) -> None:
    make_folder(target.parent, private=private)
    if isinstance(source, Path):
        source.replace(str(target))
    else:
        confirm_lock(target)
        source.fs.cp_file(source.path, target.path)  # type: ignore[union-attr]  # `mv` reads names as patterns
        source.unlink(missing_ok=True)
