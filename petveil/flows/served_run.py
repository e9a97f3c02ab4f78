"""One run of a served job, in a process of its own. Standard input brings the job, and its end stops the run."""

import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from petveil.flows.run import Choice
from petveil.flows.tracking import run_scheduled
from petveil.settings import Settings
from petveil.settings_service import Job
from petveil.storage.files import locate, output_errors
from petveil.storage.lock import BusyError, exclusive

WAIT_SECONDS = 5
GRACE_SECONDS = 12


def run_job(job: Job, only_failed: bool = False, patients: Sequence[str] = ()) -> None:
    """Waits its turn if a run from elsewhere, such as the command line, has the folder."""
    os.chdir(job.folder)
    while True:
        with suppress(BusyError):
            return _run_once(job, Choice(only_failed, tuple(patients)))
        time.sleep(WAIT_SECONDS)


def _run_once(job: Job, choice: Choice) -> None:
    out = locate(job.out)
    if not isinstance(job.settings, Settings):
        from petveil.flows.readers import run_simulation
        from petveil.stages.readers_outputs import prepare

        prepare(out)
        with output_errors(out), exclusive(out):
            run_simulation(job.settings, out, job.compute)
    elif job.command == "deface":
        from petveil.flows.deface import run_deface

        run_deface(locate(str(job.cohort)), out, job.settings, choice)
    else:
        from petveil.flows.audit import run_audit

        run_audit(locate(str(job.cohort)), out, job.settings, choice)


def _stop_with_input() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _main(run: UUID, served: Job) -> None:
    def work(parameters: dict[str, Any]) -> None:
        run_job(served, parameters.get("only_failed", False), parameters.get("patients", ()))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_input, daemon=True).start()
    try:
        run_scheduled(served.command, run, work)
    except KeyboardInterrupt:
        sys.exit(130)
    except BaseException as error:
        # A traceback could carry a path into the service's log.
        sys.exit(f"The run ended with {type(error).__name__}.")


if __name__ == "__main__":
    _main(*pickle.load(sys.stdin.buffer))
