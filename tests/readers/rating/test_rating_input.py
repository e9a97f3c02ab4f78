"""The page stores only what the reader meant, and says what it is doing."""

import pytest
from playwright.sync_api import expect

from petveil.readers.rating import records
from petveil.readers.rating.example import write_example
from tests.readers.rating.conftest import at_pair, begin


def sized(width, height, touch=False):
    options = {"viewport": {"width": width, "height": height}, "has_touch": touch, "is_mobile": touch}
    return pytest.mark.parametrize("page", [options], indirect=True, ids=[f"{width}x{height}"])


PHONE, SHORT_LAPTOP = sized(390, 720, touch=True), sized(1280, 600)
PLACES = "[...document.querySelectorAll('#rating button')].map((one) => one.getBoundingClientRect().toJSON())"


def checked(page):
    script = "rows => rows.map((row) => row.querySelector('[aria-checked=true]')?.textContent ?? null)"
    return page.locator(".question").evaluate_all(script)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def port_of(link):
    return int(link.split(":")[2].split("/")[0])


@PHONE
def test_on_a_phone_nothing_moves_under_a_finger_and_the_scale_stays_in_view(bench, page):
    write_example(bench.file)
    with bench.serving() as links:
        begin(page, links["reader1"])
        for row in range(7):
            points = page.locator(".question").nth(row).get_by_role("radio")
            points.first.evaluate("point => point.scrollIntoView({block: 'nearest'})")
            before, taps = page.evaluate(PLACES), [centre(points.nth(3)), centre(points.nth(4))]
            for place in taps:
                page.touchscreen.tap(*place)
            expect(points.nth(4)).to_be_checked()
            assert page.evaluate(PLACES) == before
            assert checked(page) == ["5"] * (row + 1) + [None] * (6 - row)
        expect(page.locator(".ends")).to_be_in_viewport(ratio=1)
        page.locator("#save").tap()
        at_pair(page, 2)
        for part in (".ends", "#help .active", ".question.active", "#save"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        expect(page.locator("#help .active")).to_contain_text("walled-off")
    assert list(bench.rows()[0].values())[3:10] == ["5"] * 7


@SHORT_LAPTOP
def test_the_second_half_of_a_double_click_or_of_a_double_enter_does_nothing(bench, page):
    write_example(bench.file)
    with bench.serving() as links:
        begin(page, links["reader1"])
        page.keyboard.type("1234567")
        for across in (0.1, 0.5, 0.9, None):
            page.keyboard.press("g")
            if across:
                box = page.locator("#start").bounding_box()
                page.mouse.dblclick(box["x"] + across * box["width"], box["y"] + across * box["height"], delay=30)
            else:
                page.keyboard.type("\n\n")
            expect(page.locator("#rating")).to_be_visible()
            assert checked(page) == list("1234567")
        assert bench.rows() == []
        page.mouse.dblclick(*centre(page.locator("#open-guide")))
        expect(page.locator("#guide")).to_be_visible()
        page.keyboard.press("Enter")
        page.mouse.dblclick(*centre(page.locator("#save")), delay=100)
        at_pair(page, 2)
        expect(page.locator("#notice")).to_be_empty()
    assert len(bench.rows()) == 1


@pytest.mark.parametrize(
    ("low", "typed"),
    [
        (0, {"10 10": "10 10", "1 2": "1 2", "1 10": "1 10", "0 10": "0 10", "x 0": "10 0", "1↓0": "1 0"}),
        (1, {"10 3": "10 3", "0 1": "10 1", "2 10": "2 10", "1 1": "1 1"}),
    ],
)
def test_ten_is_typed_as_it_is_written(bench, page, low, typed):
    bench.write(tables=f"[scale]\nlow = {low}\nhigh = 10", images=5)
    with bench.serving() as links:
        begin(page, links["ana"])
        for number, keys in enumerate(typed, 2):
            for key in keys.replace(" ", ""):
                page.keyboard.press("ArrowDown" if key == "↓" else key)
            page.keyboard.press("Enter")
            at_pair(page, number)
    assert [f"{row['rim']} {row['overall']}" for row in bench.rows()] == list(typed.values())


@PHONE
def test_a_missing_score_and_a_slow_save_are_said_at_once_and_move_nothing(bench, page):
    bench.write()
    with bench.serving() as links:
        page.clock.install()
        begin(page, links["ana"])
        before, held = page.evaluate(PLACES), []
        page.keyboard.type("3\n")
        expect(page.locator("#notice")).to_have_text("Not saved: “Overall” has no score.")
        assert page.evaluate(PLACES) == before
        page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
        page.route("**/api/ratings", lambda route: held.append(route))
        with page.expect_request("**/api/ratings"):
            page.keyboard.type("4\n")
        page.clock.run_for(500)
        assert "Not saved yet" in page.locator("#notice").text_content()
        held[0].continue_()
        at_pair(page, 2)
        expect(page.locator("#notice")).to_be_empty()


def test_an_open_page_gets_new_words_and_keeps_its_scores(bench, page):
    bench.write(top='guide = "Old guide"')
    with bench.serving() as links:
        begin(page, links["ana"])
        page.keyboard.type("3")
    bench.write(top='guide = "New guide"', tables='[[attributes]]\nname = "rim"\nlabel = "Halo"', attributes=())
    with bench.serving(port=port_of(links["ana"])):
        expect(page.locator(".question").first).to_contain_text("Halo")
        assert page.locator("#guide-text").text_content() == "New guide"
        page.keyboard.type("4\n")
        at_pair(page, 2)
    assert [(row["rim"], row["overall"]) for row in bench.rows()] == [("3", "4")]


def test_a_renewed_link_takes_the_pair_off_its_open_page(bench, page):
    bench.write()
    with bench.serving() as links:
        begin(page, links["ana"])
        page.keyboard.type("12\n")
        at_pair(page, 2)
        renewed = records.links(bench.file, renew="ana", void_from=1)
        expect(page.locator("#refused")).to_be_visible()
        expect(page.locator(".picture")).to_have_count(0)
        page.goto("about:blank")
        begin(page, renewed["ana"])
        expect(page.locator("#count")).to_have_text("Pair 1 of 6")
