"""The console in Chromium."""

import shutil
from urllib.parse import urlencode

import pytest

import caselore
from caselore.retain import tokens

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
expect = playwright.expect
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
MARKUP = "\"'></textarea></title><marquee id=injected>&amp;"
ODD_ID = "../acme/api#12?a=1&b=%2F +é"
UNNAMED = """[...document.querySelectorAll('input:not([type=hidden]), select, textarea, svg, a, button')]
    .filter(each => each.labels && each.tagName != 'BUTTON' ? !each.labels.length : each.tagName == 'svg'
        ? !each.closest('[aria-hidden=true], [role=img][aria-label]') : !each.textContent.trim())
    .map(each => each.outerHTML)"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser, api):
    """A tab on a running server. Anything that the policy blocks fails the test."""
    with browser.new_context(base_url=str(api.base_url)) as context:
        tab, said = context.new_page(), []
        tab.on("console", lambda message: said.append(message.text))
        yield tab
    assert [each for each in said if "Content Security Policy" in each] == []


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("each => each == document.activeElement"):
            assert target.evaluate("each => getComputedStyle(each).outlineStyle") == "solid"
            return
    pytest.fail(f"Tab never reached {target}")


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_page_keeps_markup_as_text_names_its_controls_and_fits_the_screen(page, lore, width, scheme):
    book, long = lore.casebook(MARKUP), MARKUP + "w" * 200
    outcome = {"agent": long, "success": True, "results": {f"r{MARKUP}": 3}, "note": long, "key": MARKUP}
    content = {"problem": long, "features": {MARKUP: long}, "meta": {MARKUP: long}, "solution": {MARKUP: long}}
    for case_id in (long, "other"):
        plan = [{"action": long, "agent": long}]
        book.retain({"id": case_id, **content, "plan": plan, "created_at": "2020-01-01"}, [outcome])
    book.record_feedback(long, False, context=long, note=long, source=long)
    book.cite(long, long, by=long)
    decision = book.route(long, {MARKUP: long}).id
    asked = {"book": MARKUP, "problem": long, "field": MARKUP, "op": "eq", "value": long}
    addresses = [f"/{name}?{urlencode(asked)}" for name in ("cases", "query", "agents", "queue", "decisions")]
    for name, id in (("case", long), ("decision", decision)):
        addresses.append(f"/{name}?{urlencode({'book': MARKUP, 'id': id})}")

    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    for address in ["", *addresses]:
        assert page.goto(f"/console{address}").status == 200, address
        assert page.locator("marquee").count() == 0, address
        assert MARKUP[:25] in page.locator("main").inner_text(), address
        assert page.evaluate(UNNAMED) == [], address
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address
    red = page.evaluate(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]")
    assert (red < 128) == (scheme == "dark")


def test_query_is_asked_by_keyboard_and_its_bars_are_drawn_to_scale(page, lore):
    book = lore.casebook("jobs", caselore.Schema({"tags": caselore.Set(weight=2)}))
    book.retain({"problem": "Leak", "features": {"tags": ["a", "b"]}}, [{"agent": "acme", "results": {"cost": 90}}])
    page.goto("/console/query?book=jobs")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to content")).to_be_focused()
    page.keyboard.press("Enter")
    for text in ("Leak", "a"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Enter")

    expect(page.get_by_role("img", name="cost in 1 similar case: from 90 to 90")).to_be_visible()
    widths = [each.bounding_box()["width"] for each in page.locator(".parts rect").all()]
    problem_weight, _, tags_weight, tags_fill = widths
    assert (problem_weight / tags_weight, tags_fill / tags_weight) == pytest.approx((0.5, 0.5), abs=0.01)


def test_queue_is_worked_by_keyboard_whatever_the_ids_hold(page, lore):
    book = lore.casebook("acme/notes")
    book.retain({"id": "first/one", "problem": "Boiler loses pressure overnight"})
    book.retain({"id": ODD_ID, "problem": "Boiler loses pressure overnight"})
    page.goto("/")
    page.get_by_role("link", name="Curate").click()
    tab_to(page, page.locator("summary", has_text="Supersede"))
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Nothing needs attention")).to_be_visible()
    assert book.get(ODD_ID).superseded_by == "first/one"

    tab_to(page, page.get_by_role("button", name="Undo"))
    page.keyboard.press("Enter")
    page.get_by_role("status").filter(has_text="Reinstated").get_by_role("link").click()
    page.locator("summary", has_text="Record an outcome").click()
    page.get_by_label("Verdict").select_option("Failed")
    page.get_by_role("button", name="Record outcome").click()
    expect(page.get_by_role("img", name="Confidence went from 0.50 to 0.40")).to_be_visible()
    page.locator("summary", has_text="Retire").click()
    page.get_by_role("textbox", name="Reason").fill("A copy")
    page.get_by_role("button", name="Retire case").click()
    expect(page.get_by_role("button", name="Reinstate")).to_be_visible()
    assert (book.get(ODD_ID).status, book.get(ODD_ID).reason) == ("retired", "A copy")


def test_signing_in_returns_to_the_page_and_signing_out_ends_it(page, lore):
    lore.casebook("jobs").retain({"id": "j1", "problem": "Leak"})
    _, text = tokens.create(lore._store, "default", may_write=False)
    page.goto("/console/case?book=jobs&id=j1")
    page.get_by_label("Token").fill(text)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Leak")).to_be_visible()
    assert page.evaluate("document.cookie") == ""
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.context.cookies() == []
