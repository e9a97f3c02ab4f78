"""The folder to share. A file enters it only after it has passed, and by one atomic move."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from petveil.errors import PetveilError
from petveil.storage.files import Location, make_folder
from petveil.storage.listing import look_up
from petveil.storage.manifest import everything_in
from petveil.storage.results import ScanResult
from petveil.storage.store import Store, remove_folder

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
    def withheld(cls, original: ScanResult, reason: str, public_reason: str | None = None) -> "Release":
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

    def claim(self, paths: Iterable[str], *, are_companions: bool = False) -> None:
        """Note, before any is written, the paths that are ours to remove again."""
        journal, paths = self._journal(), list(paths)
        if not journal and (next(everything_in(self.cohort), None) or next(everything_in(self.masks), None)):
            raise PetveilError(f"{self.out}: its cohort or masks folder holds files that petveil did not write")
        companions = paths if are_companions else self.companion_paths()
        (self.store.root / "released").describe(
            {"paths": sorted({*paths, *journal.get("paths", ())}), "companions": companions}
        )
        make_folder(self.cohort, private=False)

    def companion_paths(self) -> list[str]:
        """The files, such as sidecars, that the last run wrote beside the scans."""
        return self._journal().get("companions", [])

    def keep_only(self, paths: Iterable[str]) -> int:
        """Remove our other files. Someone else's are moved to `set-aside`, and counted."""
        kept, ours = set(paths), set(self._journal().get("paths", ()))
        strangers = _prune(self.cohort, kept, removable=ours)
        for path in strangers:
            target = self.out / "set-aside" / path
            while target.exists():
                target = target.with_name(f"{target.name}~")
            _move(self.cohort / path, target, private=True)
        if strangers:
            _prune(self.cohort, kept, removable=ours)
        return len(strangers)

    def keep_only_masks(self, paths: Iterable[str]) -> None:
        _prune(self.masks, set(paths), removable=None)

    def publish(self, staged: Location, path: str) -> str:
        _move(staged, self.cohort / path, private=False)
        return self.stamps([path])[path]

    def stamps(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: entry.stamp for path, entry in look_up(self.cohort, list(paths)).items()}

    def clear_staging(self) -> None:
        remove_folder(self.staging)

    def _journal(self) -> dict[str, Any]:
        return (self.store.root / "released").attributes() or {}


def _prune(folder: Location, kept: set[str], *, removable: set[str] | None) -> list[str]:
    """Remove files and the folders that they leave empty; give the files that may be neither kept nor removed."""
    found, strangers = sorted(everything_in(folder), reverse=True), []
    for path, kind in found:
        if kind == "folder":
            if isinstance(folder, Path) and not any((folder / path).iterdir()):
                (folder / path).rmdir()
        elif kind != "file" or path not in kept:
            if removable is None or path in removable or path.endswith(".partial"):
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
