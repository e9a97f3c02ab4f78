"""Apply the decisions in a process of its own, and say how far it, or any other run on the folder, has come."""

import signal
import subprocess
import sys
import tempfile
import threading
from typing import IO, Any, Self

from petveil.errors import PetveilError
from petveil.storage.files import Location
from petveil.storage.store.groups import Store
from petveil.storage.store.ledger import Ledger
from petveil.storage.store.lock import is_held


class Runs:
    def __init__(self, out: Location, store: Store) -> None:
        self._out, self._ledger, self._lock = out, Ledger(store), threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._output: IO[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """An interrupted run leaves the release whole, and the next one goes on from there."""
        if self._process and self._process.poll() is None:
            self._process.send_signal(signal.SIGINT)
            self._process.wait()
        if self._output:
            self._output.close()

    def start(self) -> None:
        with self._lock:
            if self._is_running():
                raise PetveilError("A run is already under way in this folder.")
            if self._output:
                self._output.close()
            self._output = tempfile.TemporaryFile()  # noqa: SIM115
            command = [sys.executable, "-P", "-m", "petveil", "apply", str(self._out)]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=self._output, stderr=self._output
            )

    def state(self) -> dict[str, Any]:
        with self._lock:
            if self._is_running():
                run, progress = self._ledger.run(), self._ledger.progress()
                is_its_own = run.get("state") == "running" and progress.get("at", "") >= run["started"]
                return {"is_running": True, **(progress if is_its_own else {"step": "Starting"})}
            if not (self._process and self._output):
                return {"is_running": False}
            self._output.seek(0)
            said = self._output.read().decode(errors="replace")[-4000:]
            return {"is_running": False, "has_failed": self._process.returncode not in (0, 1), "output": said}

    def _is_running(self) -> bool:
        if self._process and self._process.poll() is None:
            return True
        return self._ledger.run().get("state") == "running" and is_held(self._out)
