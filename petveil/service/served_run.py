"""One run of a served job, in a process of its own. Standard input brings the job, and its end stops the run."""

import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from petveil.flows.run import Choice
from petveil.flows.runtime.prefect_flows import run_scheduled
from petveil.report.page import count_of
from petveil.settings import Settings
from petveil.settings.service import Job
from petveil.storage.files import locate, make_folder, output_errors
from petveil.storage.store.lock import BusyError, exclusive

WAIT_SECONDS = 5
GRACE_SECONDS = 12


def run_job(job: Job, parameters: dict[str, Any]) -> str | None:
    """Waits its turn if a run from elsewhere, such as the command line, has the folder."""
    os.chdir(job.folder)
    choice = Choice(parameters.get("only_failed", False), tuple(parameters.get("patients", ())))
    while True:
        with suppress(BusyError):
            return _run_once(job, choice)
        time.sleep(WAIT_SECONDS)


def _run_once(job: Job, choice: Choice) -> str | None:
    """Gives a remark if some files were left for a later run."""
    out = locate(job.out)
    if not isinstance(job.settings, Settings):
        from petveil.readers.sweep import run_simulation

        with output_errors(out):
            make_folder(out, private=False)  # the lock would make a private one
            with exclusive(out):
                run_simulation(job.settings, out, job.compute)
        return None
    from petveil.flows.audit import run_audit
    from petveil.flows.deface import run_deface

    summary = (run_deface if job.command == "deface" else run_audit)(locate(str(job.cohort)), out, job.settings, choice)
    waiting, files = summary["run"]["waiting"], summary["cohort"]["files"]
    left = f"{waiting:,} of {count_of(files, 'file')} left for a later run, as still arriving or not chosen"
    return f"Unassessed: {left}." if waiting else None


def _stop_with_input() -> None:
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(GRACE_SECONDS)
    os._exit(1)


def _main(run: UUID, served: Job) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_stop_with_input, daemon=True).start()
    try:
        run_scheduled(served.command, run, partial(run_job, served))
    except KeyboardInterrupt:
        sys.exit(130)
    except BaseException as error:
        # A traceback could carry a path into the service's log.
        sys.exit(f"The run ended with {type(error).__name__}.")


if __name__ == "__main__":
    _main(*pickle.load(sys.stdin.buffer))
