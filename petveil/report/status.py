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


class Status(TypedDict):
    run: RunState
    files: dict[FileState, int]
    verdicts: dict[Verdict, int]
    scans: list[ScanState]
