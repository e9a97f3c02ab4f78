"""The reader simulation as a flow of independent jobs."""

import sys

from petveil.flows.runtime.tracking import is_watched, tracking
from petveil.pipeline.readers.simulation import Sweep, combine, run_job, simulate, split_jobs
from petveil.readers.outputs import prepare
from petveil.readers.simulation import save_simulation
from petveil.report.page import count_of
from petveil.settings import Compute
from petveil.settings.readers import Simulation
from petveil.storage.files import Location

# About fifteen seconds of one core. Below this, starting workers saves too little.
MOST_RATINGS_IN_PROCESS = 2 * 10**9
# Far slower than any machine, so that only a job that hangs runs out of time.
SLOWEST_RATINGS_PER_SECOND = 10**6


def run_simulation(settings: Simulation, out: Location | None, compute: Compute) -> Sweep:
    """Simulate, and save under `out` if given. The result is the same wherever the jobs run."""
    if out:
        prepare(out, "simulate")

    def finish(sweep: Sweep) -> Sweep:
        if out:
            save_simulation(settings, sweep, out)
        return sweep

    asked = compute.workers or compute.scheduler or is_watched()
    if not asked and settings.ratings <= MOST_RATINGS_IN_PROCESS:
        return finish(simulate(settings))

    from petveil.flows.runtime.workers import Workers

    jobs = split_jobs(settings)
    timeout = max(compute.timeout_seconds, settings.ratings / len(jobs) / SLOWEST_RATINGS_PER_SECOND)
    print(f"Simulating {settings.ratings:,} ratings in {count_of(len(jobs), 'job')}.", file=sys.stderr)
    with tracking() as tracker, Workers(compute, most=len(jobs)) as workers:
        futures = [workers.submit(run_job, settings, job, timeout=timeout) for job in jobs]

        def gather() -> Sweep:
            labels = (f"iterations {job.start + 1} to {job.stop}" for job in jobs)
            tallies = (tracker.task(label, future.result) for label, future in zip(labels, futures, strict=True))
            return finish(combine(settings, tallies))

        return tracker.flow("simulate", gather)
