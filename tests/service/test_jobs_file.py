import pytest

from petveil.errors import PetveilError
from petveil.settings.service import load_jobs

AUDIT = '[jobs.nightly]\ncommand = "audit"\ncohort = "scans"\nout = "s3://results/audit/"\n'


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "jobs.toml").write_text(text)
        return load_jobs(tmp_path / "jobs.toml")

    return load


def test_paths_start_from_the_file_and_new_files_wait(load, tmp_path):
    (job,) = load(AUDIT)
    assert (job.cohort, job.out) == (str(tmp_path / "scans"), "s3://results/audit")
    assert job.folder == tmp_path
    assert job.settings.settle_seconds == 300


def test_a_job_wins_over_the_file_and_the_file_over_the_environment(load, monkeypatch):
    environment = {"SCHEDULER": "tls://dask:8786", "RETRIES": "7", "TLS__CA": "a", "TLS__CERTIFICATE": "b"}
    for name, value in (environment | {"TLS__KEY": "c"}).items():
        monkeypatch.setenv(f"PETVEIL_COMPUTE__{name}", value)
    monkeypatch.setenv("PETVEIL_SETTLE_SECONDS", "0")
    audit, simulation = load(
        f"[compute]\nretries = 5\ntimeout_seconds = 9\n{AUDIT}settings.compute.timeout_seconds = 3\n"
        '[jobs.model]\ncommand = "Simulate"\nout = "model"\nsettings.readers = "2-4"'
    )
    assert audit.settings.settle_seconds == 0 and simulation.settings.readers == (2, 3, 4)
    for compute, timeout in ((audit.settings.compute, 3), (simulation.compute, 9)):
        assert (compute.scheduler, compute.tls.key.name) == ("tls://dask:8786", "c")
        assert (compute.retries, compute.timeout_seconds) == (5, timeout)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (AUDIT + 'corn = "0 2 * * *"', "jobs.nightly.corn: no such setting"),
        (AUDIT + "settings.rendering.sise = 1", "jobs.nightly.settings: rendering.sise: no such setting"),
        ("[compute]\nworker = 2\n" + AUDIT, "compute.worker: no such setting"),
        (AUDIT.replace("jobs.", "job."), "job: no such setting"),
        (AUDIT.replace("audit", "simulate", 1), "cohort: a simulation has none"),
        (AUDIT.replace('cohort = "scans"', ""), "cohort: is missing"),
        (AUDIT.replace("nightly", "a-failed"), "not ending in -failed"),
        (AUDIT.replace("nightly", '"a/b"'), "letters, digits"),
        (AUDIT + AUDIT.replace("nightly", "other").replace("scans", "more"), "overwrite each other"),
        ("[jobs]", "names no job"),
    ],
)
def test_a_fault_is_named(load, text, named):
    with pytest.raises(PetveilError, match=named):
        load(text)


@pytest.mark.parametrize(("line", "named"), [('cron = "2am"', "nightly.cron"), ('timezone = "CEST"', "timezone")])
def test_a_bad_schedule_is_named(load, line, named):
    from petveil.service.deployments import schedules_of

    with pytest.raises(PetveilError, match=named):
        schedules_of(*load(AUDIT + line))
