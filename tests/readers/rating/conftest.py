import base64
import csv
import io
import json
import shutil
import threading
import time
from contextlib import contextmanager

import httpx
import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

from petveil.readers.rating import records
from petveil.readers.rating.serve import collect

PATIENCE_MS = 120_000
expect.set_options(timeout=PATIENCE_MS)


class Bench:
    """A study in a scratch folder. Image n is all of grey 10·n, so a test can tell what a reader was shown."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "study.toml"

    def paint(self, number, grey=None):
        picture = PIL.Image.new("L", (24, 16), 10 * number if grey is None else grey)
        picture.save(self.folder / f"patient{number}.png")

    def write(self, images=4, readers=("ana", "ben"), top="", tables="", attributes=("rim",)):
        numbers = range(images) if isinstance(images, int) else images
        blocks = [f"readers = {json.dumps(readers)}", top, tables]
        blocks += [f'[[attributes]]\nname = "{name}"' for name in attributes]
        for number in numbers:
            if not (self.folder / f"patient{number}.png").exists():
                self.paint(number)
            blocks.append(f'[[images]]\npath = "patient{number}.png"\nregion = [2, 4, 13, 11]')
        self.file.write_text("\n".join(blocks))
        return self.file

    @contextmanager
    def serving(self, **options):
        """A real server on loopback. Yields each reader's link."""
        stop, failures = threading.Event(), []
        links = records.ratings_folder(options.get("out", self.file)) / records.LINKS
        links.unlink(missing_ok=True)

        def serve():
            try:
                collect(self.file, **{"port": 0, "stop": stop} | options)
            except Exception as error:
                failures.append(error)

        thread = threading.Thread(target=serve)
        thread.start()
        try:
            while thread.is_alive() and not links.exists():
                time.sleep(0.01)
            if not failures:
                yield records.links(links.parent)
        finally:
            stop.set()
            thread.join()
        if failures:
            raise failures[0]

    def restart(self, **options):
        with self.serving(**options) as links:
            return links

    def rows(self):
        with records.export(self.file).open(newline="") as file:
            return list(csv.DictReader(file))


class Reader(httpx.Client):
    """Does over HTTP what the page does."""

    def __init__(self, link, verify=False):
        address, secret = link.split("#")
        headers = {"Authorization": f"Bearer {secret}"}
        # The server closes a connection that has idled, which a stalled test could be about to use.
        options = {"limits": httpx.Limits(max_keepalive_connections=0), "timeout": 120, "trust_env": False}
        super().__init__(base_url=f"{address}api", headers=headers, verify=verify, **options)

    def begin(self):
        return self.post("start").raise_for_status().json()

    def answer(self, turn, **scores):
        scores = scores or {"rim": 2, "overall": 7}
        return self.post("ratings", json={"ticket": turn["ticket"], "scores": scores, "seconds": 4.5})

    def rate(self, count=None):
        """Rate that many pairs, or all. Returns the ids of the images that were shown."""
        turn, seen = self.begin(), []
        while turn["ticket"] and len(seen) != count:
            seen.append(self.seen(turn))
            turn = self.answer(turn).raise_for_status().json()
        return seen

    @staticmethod
    def pixels(picture):
        return np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(picture["source"].split(",")[1]))))

    def seen(self, turn):
        return tuple(f"patient{self.pixels(picture)[0, 0] // 10}" for picture in turn["pictures"])


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


@pytest.fixture
def connect():
    readers = []

    def open_link(link, **options):
        readers.append(Reader(link, **options))
        return readers[-1]

    yield open_link
    for reader in readers:
        reader.close()


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, request):
    """A laptop, unless the test gives `page` other options."""
    errors, options = [], getattr(request, "param", {"viewport": {"width": 1280, "height": 680}})
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors


def begin(page, link):
    page.goto(link)
    expect(page.locator("#guide")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#rating")).to_be_visible()


def at_pair(page, number):
    expect(page.locator("#count")).to_contain_text(f"Pair {number} of")
