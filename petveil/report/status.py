"""The shape of what `status` returns. It holds paths and patients' names, so it is private."""

from enum import StrEnum
from typing import Literal, TypedDict

from petveil.terms import Verdict


class FileState(StrEnum):
    DONE = "done"
    FAILED = "failed"
    TO_DO = "to_do"


class RunState(TypedDict, total=False):
    """Empty if no run has started."""

    command: str
    state: Literal["running", "stopped", "finished"]
    started: str
    ended: str
    cause: str | None
    flow_run: str | None


class ScanState(TypedDict):
    id: str
    path: str
    patient: str
    opaque_id: str
    state: FileState
    verdict: Verdict
    reason: str | None


class SignatureStatus(TypedDict):
    """`record` is the page to print, and `void` says why the signature no longer holds."""

    by: str
    date: str
    record: str
    void: str | None


class ReleaseStatus(TypedDict):
    """Counts of scans; but `to_apply` counts decisions. Unless it `is_current`, the folder needs another defacing."""

    proven: int
    by_decision: int
    rejected: int
    held_back: int
    awaiting: int
    to_apply: int
    is_current: bool
    signature: SignatureStatus | None


class Status(TypedDict):
    release: ReleaseStatus | None
    run: RunState
    files: dict[FileState, int]
    verdicts: dict[Verdict, int]
    scans: list[ScanState]
