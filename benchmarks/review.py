"""How soon the review app shows the next scan, in a folder of 10,000; and what `kill -9` does to its decisions.

python -m benchmarks.review COHORT [--scans N] [--kills N]

The cohort is defaced, and its scans are then listed again under other names until there are that many. Each has an
id of its own, so the server reads and the page draws every one afresh.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter

import httpx
from playwright.sync_api import Page, sync_playwright

import petveil
from petveil.storage.cohort.scans import id_of
from petveil.storage.release.review.cases import CaseState, read_cases, write_cases
from petveil.storage.release.review.decisions import read_decisions
from petveil.storage.store.groups import Store

TURNS = 20
#: From a key going down to the frame after the next scan's pictures are drawn.
TIMER = """(attribute) => {
  window.timed = new Promise((resolve) => {
    const pictures = document.querySelector("#pictures"), before = pictures.dataset[attribute];
    let start;
    addEventListener("keydown", (event) => (start = event.timeStamp), { once: true, capture: true });
    new MutationObserver((_, observer) => {
      if (pictures.dataset[attribute] === before) return;
      observer.disconnect();
      requestAnimationFrame(() => resolve((performance.now() - start) / 1000));
    }).observe(pictures, { attributes: true });
  });
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--scans", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        petveil.deface(options.cohort, out := Path(folder, "out"))
        ids = multiply(out, options.scans)
        rows = time_the_page(out)
        print(f"Load average: {os.getloadavg()[0]:.1f}, on {os.process_cpu_count()} cores.\n")
        print("| Seconds | Median | 90th centile | Longest |\n|---|---|---|---|")
        for row, seconds in rows.items():
            print(f"| {row} | {median(seconds):.2f} | {quantiles(seconds, n=10)[-1]:.2f} | {max(seconds):.2f} |")
        confirmed = {name for _ in range(options.kills) for name in decide_until_killed(out, ids)}
        lost = confirmed - read_decisions(out).keys()
        print(f"\n{options.kills} kills at random moments: {len(confirmed):,} decisions confirmed, {len(lost)} lost")


def multiply(out: Path, count: int) -> list[str]:
    """Half are listed as withheld, and half as passed."""
    store = Store.open(out)
    cases = read_cases(store)
    assert cases
    scans = {}
    for number, case in zip(range(count), cycle(case for case in cases.scans.values() if case.mask)):
        scan_id = id_of(path := f"{number:05}/{case.path}")
        (store.root / "scans" / scan_id).location.symlink_to(case.id)
        scans[scan_id] = replace(case, id=scan_id, path=path, patient=str(number))
        if number < count / 2:
            scans[scan_id] = replace(scans[scan_id], state=CaseState.AWAITING, mask=None)
    write_cases(store, replace(cases, scans=scans))
    return list(scans)


@contextmanager
def served(out: Path) -> Iterator[tuple[subprocess.Popen[str], str]]:
    command = [sys.executable, "-m", "petveil", "review", str(out), "--by", "Benchmark"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            process.stdout.readline()
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def time_the_page(out: Path) -> dict[str, list[float]]:
    with served(out) as (_, link), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1366, "height": 720})
        started = perf_counter()
        page.goto(link)
        page.wait_for_selector("#pictures[data-complete]")
        print(f"The first scan shows {perf_counter() - started:.1f} s after the link is opened.\n")
        found = {"The next withheld scan": [timed(page, "ArrowRight") for _ in range(TURNS)]}
        found["The next, from confirming a decision"] = [timed(page, "Enter", deciding=True) for _ in range(TURNS)]
        found["A scan at random, not read ahead"] = [timed(page, "s") for _ in range(TURNS)]
        timed(page, "2")
        found["The next passed scan, before and after"] = [timed(page, "ArrowRight") for _ in range(TURNS)]
        return found


def timed(page: Page, key: str, *, deciding: bool = False) -> float:
    page.wait_for_timeout(2000)  # as long as the briefest look at a scan takes
    if deciding:
        page.keyboard.press("x")
        page.keyboard.insert_text("a reason")
    page.evaluate(TIMER, "complete")
    page.keyboard.press(key)
    return page.evaluate("() => window.timed")


def decide_until_killed(out: Path, ids: list[str]) -> list[str]:
    confirmed = []
    with served(out) as (process, link), suppress(httpx.TransportError):
        address, token = link.split("#")
        with httpx.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as client:
            client.get(f"{address}api/overview")
            threading.Timer(random.uniform(0.05, 0.5), process.kill).start()
            while True:
                scan = f"{address}api/scans/{random.choice(ids)}"
                wish = {"seen": client.get(scan).json()["seen"], "act": "reject", "by": "Benchmark", "reason": "a test"}
                confirmed.append(client.post(scan, json=wish).json()["name"])
    return confirmed


if __name__ == "__main__":
    main()
