import io

import numpy as np
import PIL.Image
from playwright.sync_api import expect

from petveil.readers.rating.example import write_example
from tests.readers.rating.conftest import at_pair, begin


def on_screen(page, selector):
    return np.asarray(PIL.Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB")).astype(int)


def test_the_example_study_by_keyboard(bench, page):
    write_example(bench.file)
    requests = []
    page.on("request", lambda request: requests.append(request))
    with bench.serving() as links:
        address, secret = links["reader1"].split("#")
        page.goto(links["reader1"])
        expect(page.locator("#guide figure:visible")).to_have_count(12)
        expect(page.locator("#rating")).to_be_hidden()
        page.keyboard.press("Enter")
        at_pair(page, 1)
        for phone_then_laptop in ({"width": 390, "height": 680}, {"width": 1280, "height": 680}):
            page.set_viewport_size(phone_then_laptop)
            expect(page.locator("#save")).to_be_in_viewport()

        assert np.ptp(on_screen(page, "#pair"), axis=2).max() > 100  # the region is the only colour
        page.keyboard.press("r")
        assert np.ptp(on_screen(page, "#pair"), axis=2).max() == 0

        page.keyboard.type("1230\n")  # 0 is off the scale, and the pair is not complete
        page.keyboard.type("g\n")  # a look at the guide keeps the scores
        page.keyboard.type("49")
        for key in ("Backspace", "5", "6", "7", "ArrowUp", "ArrowRight", "ArrowRight", "Enter"):
            page.keyboard.press(key)
        at_pair(page, 2)
        second = page.locator("#pair").inner_html()
        page.goto("about:blank")
        page.go_back()
        at_pair(page, 2)
        assert page.locator("#pair").inner_html() == second
        assert "lesion-" not in page.content()
    [row] = bench.rows()
    assert list(row.values())[3:11] == ["1", "2", "3", "4", "5", "8", "7", "1"]
    assert float(row["seconds"]) > 0
    for request in requests:
        assert request.url.startswith((address, "data:"))
        assert secret not in request.url
        assert not request.headers.get("referer")


def test_the_mouse_to_the_end_with_sides_as_exported_and_words_as_text(bench, page):
    words = "<img src=x onerror=alert(1)> & <b>"
    bench.write(images=3, top=f'title = "{words}"\nguide = "{words}"', tables="[scale]\nhigh = 10", attributes=())
    seen = []
    with bench.serving() as links:
        begin(page, links["ana"])
        assert page.locator("#guide-text").text_content() == page.locator("#title").text_content() == words
        for number in (1, 2, 3):
            at_pair(page, number)
            shot = on_screen(page, "#pair")
            seen.append(tuple(f"patient{shot[len(shot) // 2, shot.shape[1] * k // 4, 0] // 10}" for k in (1, 3)))
            page.get_by_role("radio", name="10").click()
            page.locator("#save").click()
        expect(page.locator("#done")).to_be_visible()
        page.goto(links["ana"][:-1])
        expect(page.locator("#refused")).to_be_visible()
    assert [(row["image_a"], row["image_b"], row["overall"]) for row in bench.rows()] == [(*s, "10") for s in seen]


def test_a_lost_answer_and_a_restart_cost_nothing(bench, page):
    def lose_answer(route):
        route.fetch()
        route.abort()

    bench.write()
    with bench.serving() as links:
        begin(page, links["ana"])
        page.route("**/api/ratings", lose_answer, times=1)
        page.keyboard.type("12\n")
        at_pair(page, 2)
    page.keyboard.type("34\n")
    expect(page.locator("#notice")).to_contain_text("Not saved yet")
    page.keyboard.type("99\n")  # must reach neither this pair nor the next
    with bench.serving(port=int(links["ana"].split(":")[2].split("/")[0])):
        at_pair(page, 3)
        expect(page.locator("#notice")).to_be_empty()
        expect(page.get_by_role("radio", checked=True)).to_have_count(0)
    assert [(row["rim"], row["overall"]) for row in bench.rows()] == [("1", "2"), ("3", "4")]


def test_a_second_tab_cannot_rate_a_pair_again(bench, page):
    bench.write()
    with bench.serving() as links:
        begin(page, links["ana"])
        other = page.context.new_page()
        other.goto(links["ana"])
        at_pair(other, 1)
        other.keyboard.type("12\n")
        at_pair(other, 2)
        page.keyboard.type("88\n")
        expect(page.locator("#notice")).to_contain_text("already rated in another window")
        at_pair(page, 2)
        page.keyboard.type("34\n")
        at_pair(page, 3)
        other.evaluate("dispatchEvent(new Event('focus'))")
        at_pair(other, 3)
    assert [(row["rim"], row["overall"]) for row in bench.rows()] == [("1", "2"), ("3", "4")]
