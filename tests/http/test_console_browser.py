"""The console in Chromium."""

import shutil
import ssl
import subprocess
import threading
from contextlib import closing, suppress
from functools import cache
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest

import caselore
from caselore import admin
from caselore.http.console import background, queries, routes
from caselore.retain import tokens

playwright = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
expect = playwright.expect
CHROMIUM = shutil.which("chromium")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on PATH")

QUIET = (
    "gpu",
    "quic",
    "background-networking",
    "component-update",
    "sync",
    "site-isolation-trials",
    "back-forward-cache",
)
MARKUP = "\"'></textarea></title><marquee id=injected>&amp;"
ODD_ID = "../acme/api#12?a=1&b=%2F +é"
HIDDEN_WIDTHS = "[...document.querySelectorAll('.scroll')].map(table => table.scrollWidth - table.clientWidth)"
UNNAMED = """[...document.querySelectorAll('input:not([type=hidden]), select, textarea, svg, a, button')]
    .filter(each => each.labels && each.tagName != 'BUTTON' ? !each.labels.length : each.tagName == 'svg'
        ? !each.closest('[aria-hidden=true], [role=img][aria-label]') : !each.textContent.trim())
    .map(each => each.outerHTML)"""
SURVEY = f"""({{injected: document.querySelectorAll('marquee').length, text: document.querySelector('main').innerText,
    unnamed: {UNNAMED}, width: document.documentElement.scrollWidth}})"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        yield driver.chromium.launch(executable_path=CHROMIUM, args=flags)


@cache
def devtools(tab):
    return tab.context.new_cdp_session(tab)


def set_animation_speed(tab, speed):
    """Buttons ignore the pointer for a moment after a change. That moment can be hurried, or with 0 made to last."""
    devtools(tab).send("Animation.setPlaybackRate", {"playbackRate": speed})


@pytest.fixture(scope="module")
def shared_tab(browser, shared_site):
    """Starting a tab takes longer than most tests."""
    with browser.new_context(base_url=shared_site.url, ignore_https_errors=True) as context:
        tab, messages = context.new_page(), []
        tab.on("console", lambda message: messages.append(message.text))
        yield tab, messages


@pytest.fixture
def page(shared_tab, site, monkeypatch):
    """A signed-out tab on a running server. Anything that the policy blocks fails the test."""
    tab, messages = shared_tab
    # On a busy machine too, a page comes whole, and does not load itself again under a test's hands.
    monkeypatch.setattr(routes, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(background, "_WAIT_SECONDS", 60)
    messages.clear()
    tab.context.clear_cookies()
    set_animation_speed(tab, 100)
    tab.set_viewport_size({"width": 1280, "height": 720})
    yield tab
    assert [message for message in messages if "Content Security Policy" in message] == []


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("each => each == document.activeElement"):
            assert target.evaluate("each => getComputedStyle(each).outlineStyle") == "solid"
            return
    pytest.fail(f"Tab never reached {target}")


def test_every_page_keeps_markup_as_text_names_its_controls_and_fits_the_screen(page, lore):
    book, long = lore.casebook(MARKUP), MARKUP + "w" * 200
    outcome = {"agent": long, "success": True, "results": {f"r{MARKUP}": 3}, "note": long, "key": MARKUP}
    content = {"problem": long, "features": {MARKUP: long}, "meta": {MARKUP: long}, "solution": {MARKUP: long}}
    for case_id in (long, "other"):
        plan = [{"action": long, "agent": long, "params": {"command": long}, "error": long}]
        book.retain({"id": case_id, **content, "plan": plan, "created_at": "2020-01-01"}, [outcome])
    book.record_feedback(long, False, context=long, note=long, source=long)
    book.cite(long, long, by=long)
    decision = book.route(long, {MARKUP: long}).id
    asked = {"book": MARKUP, "problem": long, "field": MARKUP, "op": "eq", "value": long}
    addresses = [
        f"/{name}?{urlencode(asked)}" for name in ("overview", "cases", "query", "agents", "queue", "decisions")
    ]
    for name, id in (("case", long), ("decision", decision)):
        addresses.append(f"/{name}?{urlencode({'book': MARKUP, 'id': id})}")

    for address in ["", *addresses]:
        assert page.goto(f"/console{address}").status == 200, address
        for width in (360, 1280):
            page.set_viewport_size({"width": width, "height": 800})
            found = page.evaluate(SURVEY)
            assert (found["injected"], found["unnamed"]) == (0, []), address
            assert MARKUP[:25] in found["text"], address
            assert found["width"] <= width, address
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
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


def test_a_double_click_records_one_outcome(page, lore):
    book = lore.casebook("jobs")
    book.retain({"id": "j1", "problem": "Leak"}, [{"agent": "acme"}])
    page.goto("/console/case?book=jobs&id=j1")
    page.locator("summary", has_text="Record an outcome").click()
    page.get_by_label("Verdict").select_option("Succeeded")
    page.get_by_role("button", name="Record outcome").dblclick()
    expect(page.get_by_role("status")).to_be_visible()
    assert [(outcome.agent, outcome.success) for outcome in book.get("j1").outcomes] == [("acme", True)]


def test_an_action_far_down_the_queue_comes_back_to_its_place(page, lore):
    lore.casebook("jobs").retain_many(
        {"id": f"j{n:02}", "problem": f"job{n}", "created_at": "2020-01-01"} for n in range(25)
    )
    page.goto("/console/queue?book=jobs")
    page.get_by_role("button", name="Keep j19").click()
    page.wait_for_url("**#done")
    expect(page.get_by_role("button", name="Undo")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Keep j20")).to_be_in_viewport()


def test_many_features_and_long_names_stay_folded_and_no_column_is_lost_on_a_phone(page, lore):
    book = lore.casebook("jobs")
    outcomes = [{"agent": f"a-model-with-a-very-long-name-2025-01-{n}", "success": True} for n in range(15)]
    ids = [f"./a/benchmark/with/its/instances/in/folders/instance_{n}.shuffled.cnf" for n in range(6)]
    book.retain_many(
        {
            "id": id,
            "features": {f"RATIO_OF_CLAUSES_coefficient_of_variation_{k}": n + k / 7 for k in range(115)},
            "outcomes": outcomes,
        }
        for n, id in enumerate(ids)
    )
    book.route(like=ids[0])
    page.goto(f"/console/case?book=jobs&id={ids[0]}")
    assert page.get_by_role("heading", name="Curate").bounding_box()["y"] < 1200
    assert page.locator("dd").first.bounding_box()["width"] > 100
    page.goto(f"/console/query?book=jobs&like={ids[0]}")
    assert page.get_by_role("button", name="Run query").bounding_box()["y"] < 900
    assert page.evaluate("document.documentElement.scrollHeight") < 3500
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.locator("[data-label=Overall]").first.is_visible()
    for address in (None, "/console/decisions?book=jobs", "/console/cases?book=jobs"):
        if address:
            page.goto(address)
        assert set(page.evaluate(HIDDEN_WIDTHS)) == {0}


def test_the_second_half_of_a_slow_double_click_presses_nothing(page, lore):
    book = lore.casebook("jobs")
    book.retain_many({"id": f"j{n}", "problem": f"job{n}", "created_at": "2020-01-01"} for n in range(3))
    page.goto("/console/queue?book=jobs")
    set_animation_speed(page, 0)
    page.get_by_role("button", name="Keep j0").click()
    page.wait_for_url("**#done")
    box = page.get_by_role("button", name="Keep j1").bounding_box()
    assert page.evaluate("box => document.elementFromPoint(box.x + 9, box.y + 9).tagName", box) == "FORM"
    set_animation_speed(page, 100)
    page.get_by_role("button", name="Keep j1").click()
    page.wait_for_url("**done.id=j1**")
    assert [signal.case_id for signal in book.signals()] == ["j2"]


def test_a_page_that_waits_for_a_report_loads_again_once_when_it_is_ready(page, lore, monkeypatch):
    lore.casebook("jobs").retain({"id": "j1", "problem": "Leak", "created_at": "2020-01-01"})
    release, survey, loads = threading.Event(), admin.survey_signals, []
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 1)
    monkeypatch.setattr(background, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(admin, "survey_signals", lambda book: release.wait(30) and survey(book))
    page.goto("/console")
    page.on("request", record := lambda request: request.is_navigation_request() and loads.append(request.url))
    # With a fragment, as after a change. A browser might take its reloading for a jump within the page.
    page.goto("/console/queue?book=jobs#done", wait_until="commit")
    expect(page.get_by_role("heading", name="Working on it")).to_be_visible()
    release.set()
    page.get_by_role("button", name="Keep j1").wait_for()
    page.remove_listener("request", record)
    assert len(loads) == 2


def test_a_slow_query_says_so_until_its_answer_comes(page, lore, monkeypatch):
    lore.casebook("jobs").retain({"id": "j1", "problem": "Leak"})
    release, answer = threading.Event(), queries._answer
    monkeypatch.setattr(routes, "_PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(queries, "_answer", lambda *arguments: release.wait(30) and answer(*arguments))
    page.goto("/console/query?book=jobs&problem=Leak", wait_until="commit")
    expect(page.get_by_text("Working on your query")).to_be_visible()
    release.set()
    expect(page.get_by_role("heading", name="Similar cases")).to_be_visible()
    expect(page.get_by_text("Working on your query")).to_be_hidden()


@pytest.fixture(scope="module")
def tls_proxy(shared_site, tmp_path_factory):
    """The address of a proxy that ends TLS. Like a bare nginx, it rewrites Host and says nothing of the scheme."""
    if shutil.which("openssl") is None:
        pytest.skip("needs openssl on PATH")
    pem = str(tmp_path_factory.mktemp("proxy") / "proxy.pem")
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
    subprocess.run(["openssl", *options.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            upstream = HTTPConnection(shared_site.url.removeprefix("http://"))
            headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
            upstream.request(
                self.command, self.path, self.rfile.read(int(self.headers.get("content-length", 0))), headers
            )
            with closing(upstream), upstream.getresponse() as reply:
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.read())

        do_POST = do_GET

        def handle(self):
            # A browser opens spare connections, and drops them unused.
            with suppress(ConnectionError, ssl.SSLError):
                super().handle()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield f"https://127.0.0.1:{proxy.server_port}"
        proxy.shutdown()


def sign_in(page, lore, tenant="default"):
    token, text = tokens.create(lore._store, tenant, may_write=True)
    page.get_by_label("Token").fill(text)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    return token


def test_signing_in_again_and_changing_a_case_work_behind_a_tls_proxy(page, tls_proxy, lore):
    book = lore.casebook("jobs")
    book.retain({"id": "j1", "problem": "Leak"})
    tokens.create(lore._store, "default", may_write=True)
    page.goto(f"{tls_proxy}/console/case?book=jobs&id=j1")
    token = sign_in(page, lore)
    page.locator("summary", has_text="Retire").click()
    page.get_by_role("textbox", name="Reason").fill("Private words")
    tokens.revoke(lore._store, token.id)
    page.get_by_role("button", name="Retire case").click()
    page.get_by_role("heading", name="Sign in").wait_for()
    assert "Private" not in page.url
    sign_in(page, lore)
    assert "Private" not in page.url
    page.get_by_role("button", name="Retire case").click()
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    assert page.url.startswith(tls_proxy)
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
    assert (book.get("j1").status, book.get("j1").reason) == ("retired", "Private words")


def test_signing_in_as_another_tenant_in_a_second_tab_disarms_the_first(page, api, location, lore):
    with caselore.open(location, tenant="acme") as other, closing(page.context.new_page()) as second_tab:
        books = [tenant.casebook("jobs") for tenant in (lore, other)]
        for book in books:
            book.retain({"id": "j1", "problem": "Leak"})
        tokens.create(lore._store, "default", may_write=True)
        page.goto(f"{api.base_url}/console/case?book=jobs&id=j1")
        sign_in(page, lore)
        second_tab.goto(f"{api.base_url}/console")
        second_tab.get_by_role("button", name="Sign out").click()
        sign_in(second_tab, lore, "acme")
        page.locator("summary", has_text="Retire").click()
        page.get_by_role("button", name="Retire case").click()
        expect(page.get_by_text("signed in to another tenant")).to_be_visible()
        assert [book.get("j1").status for book in books] == ["active", "active"]
