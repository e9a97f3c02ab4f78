"""A custodian finishes a release in a real browser: by keyboard on a laptop, and by touch on a tablet."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import PIL.Image
import pytest
from playwright.sync_api import expect, sync_playwright

import petveil
from petveil.storage.cohort.scans import id_of
from petveil.storage.release.review.decisions import read_decisions
from tests.flows.deface.outcomes import assert_defaced, changed
from tests.review.folders import BY, nose_and_eyes, save_hot_cheek, save_knee, served
from tests.scans import save, scans, study

PATIENCE_MS = 120_000
MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=PATIENCE_MS)
pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def opened(browser, link, width, height, **options):
    errors, asked = [], []
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: asked.append(request.url))
        page = context.new_page()
        page.goto(link)
        yield page
        assert page.locator("img").count() == 0
        assert page.locator("footer").bounding_box()["y"] < height
        assert page.locator("body").evaluate("body => body.scrollWidth") <= width
    assert not errors and all(url.startswith(link.split("#")[0]) for url in asked)


def at(page, path):
    expect(page.locator("#pictures")).to_have_attribute("data-complete", id_of(path))
    expect(page.locator("#path")).to_have_text(path)


def pixels(page, name):
    shot = page.get_by_role("img", name=name, exact=True).screenshot()
    return np.asarray(PIL.Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


def answer(page, key, reason):
    page.keyboard.press(key)
    expect(page.locator("#ask")).to_be_visible()
    page.keyboard.type(reason)
    page.keyboard.press("Enter")
    expect(page.locator("#ask")).to_be_hidden()


def test_a_laptop_by_keyboard(browser, cohort, out):
    drawn, hot = save_hot_cheek(cohort / "p1")
    save_knee(cohort / (knee := f"{MARKUP}/ct.nii"))
    petveil.deface(cohort, out)
    with served(out, "--by", MARKUP) as (_, link), opened(browser, link, 1366, 720) as page:
        expect(page.locator("#findings")).to_contain_text("Is it a lesion?")
        at(page, page.locator("#path").inner_text())
        answer(page, "k", "a tumour")
        at(page, knee)
        expect(page.locator("#reason")).to_contain_text("look at it")
        for key, shown in (("w", "#window"), ("ArrowUp", "#value")):
            before = page.locator(shown).inner_text()
            page.keyboard.press(key)
            expect(page.locator(shown)).not_to_have_text(before, use_inner_text=True)
        answer(page, "x", MARKUP)
        expect(page.locator("#summary h1")).to_contain_text("Press A")
        page.keyboard.press("u")
        expect(page.locator("#history .ended")).to_contain_text(f"{MARKUP} rejected it: {MARKUP}")
        answer(page, "r", "a knee")
        expect(page.locator("#summary h1")).to_contain_text("Press A")
        page.keyboard.press("a")
        expect(page.locator("#running")).to_be_visible()
        expect(page.locator("#next")).to_contain_text("petveil sign")
        page.keyboard.press("2")
        expect(page.locator("#state")).to_have_text("Passed")
        at(page, page.locator("#path").inner_text())
        assert np.abs(pixels(page, "Front, before") - pixels(page, "Front, after")).mean() > 2
        red, _, blue = np.moveaxis(pixels(page, "Sagittal, after"), -1, 0)
        assert (blue - red > 60).sum() > 100  # the region's outline
    assert_defaced(cohort, out, "p1/pet.nii", drawn)
    assert not changed(cohort, out, "p1/pet.nii")[hot].any() and scans(out)[knee]["outcome"] == "by_decision"
    assert petveil.sign(out, by="Custodian")["void"] is None


def test_a_tablet_by_touch(browser, cohort, out):
    drawn = study(props=())
    save(cohort / "p1/ct.nii", drawn.ct.round().astype("i2"), drawn.affine)
    (cohort / "p1/lesion.nii").write_text("not a mask")
    petveil.deface(cohort, out)
    with served(out) as (_, link), opened(browser, link, 820, 1180, has_touch=True) as page:
        at(page, "p1/ct.nii")
        page.locator("#release").tap()
        page.get_by_label("Reason").fill("missed")
        page.get_by_label("Your name").fill("Custodian")
        page.locator("#ask .main").tap()
        expect(page.locator("#ask")).to_contain_text("A face was found")
        page.locator("#ask [type=button]").tap()
        assert not read_decisions(out)

        page.locator("#whole").tap()
        expect(page.locator("#whole")).to_have_attribute("aria-pressed", "true")
        page.locator("#mark").tap()
        front, marks = page.get_by_role("img", name="Front", exact=True), nose_and_eyes(drawn)
        page.wait_for_timeout(200)
        lit = pixels(page, "Front")[..., 0] > 10
        lit[:24, :60] = lit[:4] = lit[-4:] = lit[:, :4] = lit[:, -4:] = False  # the caption, and the frame
        body = (np.argwhere(drawn.ct > -480) @ drawn.affine[:3, :3].T + drawn.affine[:3, 3])[:, [0, 2]]
        for mark in marks[:, [0, 2]]:
            # The picture has the patient's right, and their crown, first.
            spans = [np.flatnonzero(lit.any(axis))[[0, -1]] for axis in (0, 1)]
            x, y = (np.interp(-mark[n], [-body[:, n].max(), -body[:, n].min()], spans[n]) for n in (0, 1))
            front.tap(position={"x": x, "y": y})
        page.get_by_label("Reason").fill("misplaced")
        page.locator("#ask .main").tap()
        expect(page.locator("#message")).to_contain_text("you marked its face")
        (decision,) = read_decisions(out).values()
        assert np.linalg.norm(decision.points - marks, axis=1).max() < 10

        petveil.decide(out, "p1/lesion.nii", "reject", **BY)
        expect(page.locator("#rows")).to_contain_text("rejected it")
    petveil.apply(out)
    assert_defaced(cohort, out, "p1/ct.nii", drawn)
