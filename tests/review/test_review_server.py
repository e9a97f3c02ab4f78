"""The app's server answers only its own page, and loses no decision that it confirmed."""

import threading
from contextlib import suppress

import httpx
import pytest

import petveil
from petveil.storage.cohort.scans import id_of
from petveil.storage.release.review.decisions import read_decisions
from tests.review.folders import BY, Tab, served

pytestmark = pytest.mark.usefixtures("small")
KNEE = id_of("p2/ct.nii")


def test_it_needs_its_token_and_two_tabs_overrule_nothing_unseen(out):
    with served(out) as (_, link), Tab(link) as tab, Tab(link) as other:
        assert link.startswith("http://127.0.0.1:")
        for headers, status in (
            ({"Authorization": "Bearer wrong"}, 401),
            ({"Host": "example.invalid"}, 403),
            ({"Origin": "http://example.invalid"}, 403),
        ):
            for method, path in (("GET", "overview"), ("GET", f"scans/{KNEE}/before"), ("POST", "apply")):
                assert tab.request(method, path, headers=headers).status_code == status
        assert "default-src 'none'" in tab.get("overview").headers["Content-Security-Policy"]
        seen = tab.scan(KNEE)
        assert other.decide(other.scan(KNEE), "reject").is_success
        assert tab.decide(seen, "release").status_code == 409
        petveil.decide(out, "p2/ct.nii", "undo", **BY)
        assert tab.decide(tab.scan(KNEE), "release").is_success
        assert [one["stands"] for one in other.scan(KNEE)["history"]] == [False, False, True]


def test_kill_9_loses_no_confirmed_decision(out):
    confirmed = set()
    for delay in (0.03, 0.11):
        with served(out) as (process, link), Tab(link) as tab, suppress(httpx.TransportError):
            confirmed.add(tab.decide(tab.scan(KNEE), "reject").json()["name"])
            threading.Timer(delay, process.kill).start()
            while True:
                confirmed.add(tab.decide(tab.scan(KNEE), "reject").json()["name"])
    assert len(confirmed) >= 2 and confirmed <= read_decisions(out).keys()
    assert petveil.apply(out)["decisions"]["rejected"] == 1
