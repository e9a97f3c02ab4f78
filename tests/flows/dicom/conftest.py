import pytest


@pytest.fixture
def export(tmp_path, here, monkeypatch):
    """Where an export goes. Pages and sheets are drawn in one test only, as they take most of a small run's time."""
    monkeypatch.setattr("petveil.flows.deface_results.deface_report", lambda summary: "")
    monkeypatch.setattr("petveil.flows.audit.audit_report", lambda summary: "")
    monkeypatch.setattr("petveil.flows.audit.draw_sheet", lambda *_: None)
    return tmp_path / "QZMARKER export"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
