"""The folder to share. A file enters it only after it has passed, and by one atomic move."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import PARTIAL, Location, make_folder, write_file
from petveil.storage.listing import look_up
from petveil.storage.manifest import everything_in
from petveil.storage.results import ScanResult
from petveil.storage.store import Group, Store, remove_folder

OUTCOMES = ("defaced", "no_head", "withheld")
RELEASE_COLUMNS = (
    *("outcome", "verdict_after", "released_path", "outcome_reason"),
    *("voxels_changed", "ml_changed", "brain_mean_before", "brain_mean_after", "lesions_in_face"),
)
LESION_COLUMNS = (
    *("path", "lesion", "in_face", "mask_ml"),
    *(f"{measure}_{when}" for measure in ("max", "mean", "ml") for when in ("before", "after", "change")),
)


@dataclass(frozen=True)
class Release:
    """What became of one file. `public_reason` holds no path. `keys` are those of the second audit's results."""

    original: ScanResult
    outcome: str
    reason: str
    public_reason: str = ""
    verdict_after: str | None = None
    path: str | None = None
    sha256: str | None = None
    stamp: str | None = None
    inputs: dict[str, str] = field(default_factory=dict)
    voxels_changed: int = 0
    ml_changed: float = 0
    brain: list[float] | None = None
    lesions: list[dict[str, Any]] = field(default_factory=list)
    confidence: dict[str, float] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    frames: int = 0
    computed: bool = False

    @classmethod
    def withheld(cls, original: ScanResult, reason: str, public_reason: str | None = None) -> Release:
        return cls(original, "withheld", reason, public_reason or reason)

    def facts(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("original", "computed")}

    def row(self) -> dict[str, Any]:
        written = self.outcome != "withheld"
        return {
            "outcome": self.outcome,
            "verdict_after": self.verdict_after,
            "released_path": self.path,
            "outcome_reason": self.reason,
            "voxels_changed": self.voxels_changed if written else None,
            "ml_changed": round(self.ml_changed, 1) if written else None,
            "brain_mean_before": self.brain and self.brain[0],
            "brain_mean_after": self.brain and self.brain[1],
            "lesions_in_face": sum(lesion["in_face"] for lesion in self.lesions) if self.lesions else None,
        }


@dataclass(frozen=True)
class Shelf:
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

    def claim(
        self, *, scans: Mapping[str, str] = {}, masks: Mapping[str, str] = {}, companions: Iterable[str] = ()
    ) -> None:
        """Note, before any is written, the paths that are ours to remove again, and their patients' opaque ids."""
        if self._journal.attributes() is None and any(next(everything_in(f), None) for f in (self.cohort, self.masks)):
            raise PetveilError(f"{self.out}: its cohort or masks folder holds files that petveil did not write")
        more = {"scans": scans, "masks": masks, "companions": dict.fromkeys(companions, "")}
        self._journal.describe({kind: {**self.claimed(kind), **paths} for kind, paths in more.items()})
        make_folder(self.cohort, private=False)

    def claimed(self, kind: str) -> dict[str, str]:
        return (self._journal.attributes() or {}).get(kind, {})

    def keep_only(self, paths: Iterable[str]) -> int:
        """Remove our other files from the cohort. Someone else's are moved to `set-aside`, and counted."""
        kept, ours = set(paths), {*self.claimed("scans"), *self.claimed("companions")}
        strangers = _prune(self.cohort, kept, removable=ours)
        for path in strangers:
            target = self.out / "set-aside" / path
            while target.exists():
                target = target.with_name(f"{target.name}~")
            _move(self.cohort / path, target, private=True)
        if strangers:
            _prune(self.cohort, kept, removable=ours)
        return len(strangers)

    def settle(self, scans: Mapping[str, str], masks: Iterable[str], companions: Mapping[str, bytes]) -> dict[str, str]:
        """Write the companions, and keep only them, these scans and these masks. Gives the SHA-256 of each file."""
        self.claim(companions=companions)
        for path, content in companions.items():
            if not (self.cohort / path).exists() or (self.cohort / path).read_bytes() != content:
                write_file(self.cohort / path, content, private=False)
        files = {**scans, **{path: sha256(content).hexdigest() for path, content in companions.items()}}
        self.keep_only(files)
        kept = {"scans": set(scans), "masks": set(masks), "companions": set(companions)}
        _prune(self.masks, kept["masks"], removable=set(self.claimed("masks")))
        self._journal.describe(
            {kind: {p: who for p, who in self.claimed(kind).items() if p in kept[kind]} for kind in kept}
        )
        return files

    def publish(self, staged: Location, path: str) -> str:
        _move(staged, self.cohort / path, private=False)
        return self.stamps([path])[path]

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


def _move(source: Location, target: Location, *, private: bool) -> None:
    make_folder(target.parent, private=private)
    if isinstance(source, Path):
        source.replace(str(target))
    else:
        source.fs.mv(source.path, target.path)  # type: ignore[union-attr]
