"""The console's pages, read as a browser without scripts reads them."""

import html
import re
from pathlib import Path

import pytest

import caselore
import caselore.files
from caselore import Case
from caselore.garden import Garden
from caselore.http.console import background
from caselore.retain import tokens

JOBS = Path(__file__).parents[2] / "examples" / "jobs.csv"
PAGES = ("overview", "cases", "query", "agents", "queue", "decisions")


@pytest.fixture
def client(api, monkeypatch):
    # On a busy machine too, a query's status is that of its answer and not of the notice before it.
    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 60)
    api.follow_redirects = True
    return api


@pytest.fixture
def jobs(lore):
    table = caselore.files.read(JOBS, date="date", results=["cost", "days"])
    book = lore.casebook("jobs", table.schema)
    book.retain_many(table)
    return book


def page(client, name, book="jobs", **asked):
    response = client.get(f"/console/{name}", params={"book": book, **asked})
    while response.status_code == 202:
        assert response.headers["refresh"]
        response = client.get(response.url)
    return response


def post(client, action, case_id, **form):
    return client.post(f"/console/{action}", params={"book": "jobs", "id": case_id}, data=form)


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def link(response, label):
    found = re.search(rf'href="([^"]*)"[^>]*>{re.escape(label)}<', response.text)
    return found and html.unescape(found[1])


def listed(client, response):
    """The ids on this page and all that follow it."""
    assert response.status_code == 200
    ids = re.findall(r'class="id soft">([^<]*)', response.text)
    return ids + listed(client, client.get(following)) if (following := link(response, "Next page")) else ids


def sign_in(client, lore, tenant="default", may_write=True, **asked):
    token, text = tokens.create(lore._store, tenant, may_write=may_write)
    return token, client.post("/console/sign-in", params=asked, data={"token": text}, follow_redirects=False)


def test_root_leads_to_the_casebooks_under_a_policy_that_allows_no_script(client, jobs):
    response = client.get("/")
    assert response.url.path == "/console"
    assert "jobs 60 cases" in words(response)
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert not re.search("script-src|unsafe", policy)


def test_empty_pages_say_what_to_do(client, lore):
    assert "caselore import" in words(client.get("/console"))
    lore.casebook("jobs")
    for name in PAGES:
        assert ("No decisions" if name == "decisions" else "--book jobs") in words(page(client, name))


def test_misspelt_casebook_is_suggested_and_not_created(client, lore, jobs):
    response = page(client, "cases", "job")
    assert (response.status_code, lore.casebooks()) == (404, ["jobs"])
    assert 'Did you mean "jobs"?' in words(response)


@pytest.mark.parametrize(
    ("name", "asked", "status", "said"),
    [
        ("nowhere", {}, 404, "no page"),
        ("case", {}, 422, 'lacks "id"'),
        ("case", {"id": "j99"}, 404, 'no case "j99"'),
        ("decision", {"id": "abc"}, 404, 'no retrieval "abc"'),
        ("decisions", {"before": "\0"}, 422, "NUL"),
        ("cases", {"field": "trad", "op": "eq", "value": "x"}, 422, 'Did you mean "trade"?'),
        ("cases", {"field": "tags", "op": "gt", "value": "x"}, 422, "is a set"),
        ("cases", {"status": "gone"}, 422, "no status"),
        ("cases", {"q": "leak", "start": "-1"}, 422, "start"),
        ("query", {"f.rooms": "many"}, 422, '"rooms"'),
        ("query", {"problem": "leak", "k": "51"}, 422, "Matches"),
        ("query", {"problem": "leak", "as_of": "soon"}, 422, "soon"),
        ("agents", {"result": "costs"}, 422, 'Did you mean "cost"?'),
    ],
)
def test_bad_input_gets_a_page_that_names_the_cause(client, jobs, name, asked, status, said):
    response = page(client, name, **asked)
    assert (response.status_code, response.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert said in words(response)


def test_paging_shows_each_case_once_the_newest_first_though_times_tie(client, lore):
    days = {f"c{number:02}": 1 + number % 2 for number in range(70)}
    lore.casebook("jobs").retain_many({"id": id, "problem": "x", "created_at": f"2025-01-0{days[id]}"} for id in days)
    assert listed(client, page(client, "cases")) == sorted(days, key=lambda id: (-days[id], id))


def test_paging_skips_no_case_under_an_approximate_index(lore, serve, tmp_path):
    pytest.importorskip("qdrant_client", reason="needs the qdrant extra")
    ids = [f"c{number:03}" for number in range(260)]
    lore.casebook("jobs").retain_many({"id": id, "problem": "x", "created_at": "2025-01-01"} for id in ids)
    _, client = serve("--index", f"qdrant-local:{tmp_path / 'qdrant'}")
    assert listed(client, page(client, "cases")) == ids


def test_filters_combine_and_take_values_as_people_type_them(client, jobs):
    asked = {"field": ["trade", "area_m2", "tags"], "op": ["eq", "gte", "eq"], "value": ["Plumbing", "8", "Leak"]}
    expected = jobs.scan({"trade": "plumbing", "area_m2": {"gte": 8}, "tags": {"all": ["leak"]}})
    assert sorted(listed(client, page(client, "cases", **asked))) == sorted(each.case.id for each in expected) != []


def test_values_that_only_a_late_case_has_are_offered_and_found_in_any_letter_case(client, lore):
    book = lore.casebook("jobs")
    book.retain_many({"id": f"c{number}", "features": {"trade": "plumbing"}} for number in range(1001))
    book.retain_many([{"id": "late", "features": {"trade": "roofing"}, "meta": {"region": "north"}}])
    form = page(client, "query").text
    assert '<option value="roofing">' in form
    assert '<option value="meta.region">' in form
    for field, value in (("trade", "Roofing"), ("meta.region", "NORTH")):
        assert listed(client, page(client, "cases", field=field, op="eq", value=value)) == ["late"]
    book.retire("late")
    assert listed(client, page(client, "cases", status="retired", field="trade", op="eq", value="Roofing")) == ["late"]


def test_an_agent_typed_in_another_letter_case_is_the_known_agent(client, jobs):
    known = set(jobs.values("agent"))
    first, second = sorted(known)[:2]
    post(client, "outcome", "j01", success="yes", agent=first.upper())
    assert jobs.get("j01").outcomes[-1].agent == first
    routing = words(page(client, "query", problem="leak", candidates=f"{first.upper()}, {second.upper()}"))
    assert first in routing
    assert first.upper() not in routing


def test_subclasses_of_built_in_types_can_be_the_grids_rows(client, lore):
    class Area(caselore.Number):
        kind = "console-area"

    book = lore.casebook("jobs", caselore.Schema({"area": Area()}))
    book.retain_many([{"features": {"area": 3}, "outcomes": [{"agent": "acme", "success": True}]}])
    assert "Success rate by area" in words(page(client, "agents"))


def test_two_filters_on_a_set_both_hold(client, jobs):
    asked = {"field": ["tags", "tags"], "op": ["eq", "eq"], "value": ["leak", "kitchen"]}
    expected = jobs.scan({"tags": {"all": ["leak", "kitchen"]}})
    assert sorted(listed(client, page(client, "cases", **asked))) == sorted(each.case.id for each in expected) != []


def test_search_finds_text_and_ids(client, jobs):
    assert listed(client, page(client, "cases", q="creaking floorboards"))[0] == "j03"
    assert listed(client, page(client, "cases", q="j17")) == ["j17"]
    assert "No active case matches" in words(page(client, "cases", q="xylophone"))


def test_query_shows_the_librarys_answers_and_logs_nothing(client, jobs):
    asked = ("Dripping pipe", {"trade": "plumbing"})
    shown = words(page(client, "query", problem=asked[0], **{"f.trade": "plumbing", "cost.cost": "0.001"}))
    cost = jobs.calibrate(*asked, track=False).stats["cost"]
    routing = jobs.route(*asked, costs={"cost": 0.001}, track=False)
    best = jobs.retrieve(*asked, track=False).matches[0]
    assert f"{cost.estimate:,.0f} 80% interval" in shown
    assert f"Route to {routing.agent}" in shown
    assert all(f"{each.success:.0%} {each.low:.0%} to {each.high:.0%}" in shown for each in routing.options)
    assert f"{best.similarity:.2f} {best.case.problem}" in shown
    assert f"problem {best.breakdown['problem'].similarity:.2f} × 50%" in shown
    page(client, "cases", q="leak")
    assert "No decisions" in words(page(client, "decisions"))


def test_query_shows_a_plan_and_says_what_it_cannot_answer(client, lore):
    book = lore.casebook("jobs")
    book.retain_many({"problem": f"Release {name}", "plan": ["build", "deploy"]} for name in ("api", "web"))
    shown = words(page(client, "query", problem="Release api"))
    assert "Plan build deploy" in shown
    assert "no routing" in shown
    assert "no estimate" in shown


def test_every_feature_type_can_be_typed_and_a_logged_query_asked_again(client, lore):
    typed = [
        (caselore.Category(), True, "yes"),
        (caselore.Date(), "2026-03-01", "2026-03-01"),
        (caselore.Number(), -1e90, "-1e90"),
        (caselore.Paths(), ["a/b.py", "c.py"], "a/b.py, c.py"),
        (caselore.Sequence(), ["b", "a", "b"], "b, a, b"),
        (caselore.Set(), ["a, b", "c"], '["a, b", "c"]'),
        (caselore.Text(), "Loose tile", "Loose tile"),
        (caselore.Ordinal(levels=["low", "high"]), "high", "High"),
        (caselore.Taxonomy(), "roof/tile", "roof/tile"),
        (caselore.Location(), [52.5, 13.4], "52.5, 13.4"),
        (caselore.Series(), [1, 5, 1], "1, 5, 1"),
        (caselore.Graph(), {"edges": [["a", "b"]]}, "a > b"),
        (caselore.Vector(), [0.6, 0.8], "0.6, 0.8"),
    ]
    book = lore.casebook("jobs", caselore.Schema({each.kind: each for each, _, _ in typed}))
    features = {each.kind: value for each, value, _ in typed}
    book.retain(Case(id="only", features=features), [{"agent": "acme", "success": 0.7, "results": {"cost": 0}}])
    again = link(page(client, "decision", id=book.route(None, features).id), "Ask again today")
    form = {f"f.{each.kind}": text for each, _, text in typed}
    for response in (page(client, "query", **form), client.get(again)):
        assert "Similarity 1.00 only" in words(response)
        assert all(f"{name} 1.00 ×" in words(response) for name in features)


def test_grid_gives_rates_with_counts_and_leaves_out_the_unjudged_and_the_retired(client, lore):
    book = lore.casebook("jobs")
    for number, verdicts in enumerate([(True, False), (True, False), (True, True), (None, None), (False, True)]):
        outcomes = [{"agent": agent, "success": each} for agent, each in zip("ab", verdicts, strict=True)]
        book.retain(Case(id=str(number), features={"trade": "roofing"}), outcomes)
    book.retire("4")
    assert "roofing 100% ★ highest 3 outcomes 33% 3 outcomes" in words(page(client, "agents"))


def test_grid_bands_of_a_number_lead_to_every_case_once(client, jobs):
    links = re.findall(r'href="(/console/cases\?[^"]*field=[^"]*)"', page(client, "agents", by="area_m2").text)
    found = [each for address in links for each in listed(client, client.get(html.unescape(address)))]
    assert len(links) == 4
    assert sorted(found) == sorted(each.case.id for each in jobs.scan())


def test_large_casebook_is_read_once_and_its_queue_still_drops_what_was_handled(client, jobs, monkeypatch):
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 10)
    monkeypatch.setattr(background, "_WAIT_SECONDS", 0.001)
    before = listed(client, page(client, "queue"))
    assert len(before) == 60
    assert listed(client, page(client, "cases", status="retired")) == []
    jobs.retain({"id": "later", "problem": "Squeaky gate", "created_at": "2020-01-01"})
    post(client, "retire", before[0])
    assert listed(client, page(client, "queue")) == before[1:]
    assert "Worked out at" in words(page(client, "queue"))
    assert listed(client, page(client, "cases", status="retired")) == before[:1]


def test_outcome_form_sent_twice_counts_once_and_can_be_retracted(client, jobs):
    (key,) = re.findall(r'name="key" value="([^"]*)"', page(client, "case", id="j01").text)
    for _ in range(2):
        post(client, "outcome", "j01", key=key, success="no", agent="acme", **{"result.cost": "£1,250.50"})
    (_, new) = jobs.get("j01").outcomes
    assert (new.success, new.agent, new.results) == (False, "acme", {"cost": 1250.5})
    client.post("/console/retract", params={"book": "jobs", "id": "j01", "key": key})
    assert len(jobs.get("j01").outcomes) == 1


def test_verdict_completes_an_unjudged_attempt(client, jobs):
    with jobs.attempt("Squeaky gate", id="gate", agent="acme") as attempt:
        attempt.finish(results={"cost": 40})
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page(client, "case", id="gate").text))
    post(client, "outcome", "gate", success="yes", **hidden)
    assert [(each.success, each.agent) for each in jobs.get("gate").outcomes] == [(True, "acme")]


def test_refused_change_keeps_what_was_typed(client, jobs):
    response = post(client, "supersede", "j01", new="j99", reason="Out of date")
    assert (response.status_code, jobs.get("j01").status) == (422, "active")
    assert 'no case "j99"' in words(response)
    assert 'value="Out of date"' in response.text


def test_decisions_are_paged_and_open_as_they_were_decided(client, jobs):
    routing = jobs.route("Dripping pipe", {"tags": ["leak"]})
    others = [jobs.retrieve(f"leak {number}").id for number in range(30)]
    jobs.signals()
    first = page(client, "decisions")
    both = first.text + client.get(link(first, "Next page")).text
    assert re.findall(r"id=([0-9a-f]{21})", both) == sorted([routing.id, *others], reverse=True)
    assert re.findall(r"id=([0-9a-f]{21})", page(client, "decisions", kind="routing").text) == [routing.id]

    erased, rewritten = (each.case for each in routing.precedents[:2])
    jobs.erase(erased.id)
    jobs.retain(Case(id=rewritten.id, problem="Rewritten"))
    past = page(client, "decision", id=routing.id)
    assert f"Route to {routing.agent}" in words(past)
    assert f"{erased.id} erased" in words(past)
    assert rewritten.problem in words(past)
    assert "Similar cases" in words(client.get(link(past, "Ask again today")))


def test_token_is_asked_for_and_kept_where_scripts_and_other_sites_cannot_use_it(client, lore, jobs):
    tokens.create(lore._store, "default", may_write=True)
    asked = page(client, "case", id="j01")
    assert asked.url.path == "/console/sign-in"
    assert post(client, "retire", "j01").url.path == "/console/sign-in"
    assert client.post("/console/sign-in", data={"token": "wrong"}).status_code == 401

    token, response = sign_in(client, lore, back=asked.url.params["back"])
    assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["set-cookie"].split("; "))
    assert "Leak under the kitchen sink" in words(client.get(response.headers["location"]))
    tokens.revoke(lore._store, token.id)
    assert "no longer works" in words(page(client, "cases"))
    assert jobs.get("j01").status == "active"


@pytest.mark.parametrize("back", ["https://example.invalid/console/", "//example.invalid", "/console/../v1"])
def test_sign_in_leads_only_into_the_console(client, lore, back):
    assert sign_in(client, lore, back=back)[1].headers["location"] == "/console"


def test_read_only_token_is_offered_no_change_and_refused_each(client, lore, jobs):
    jobs.retire("j02")
    before = list(jobs.export())
    sign_in(client, lore, may_write=False)
    for response in (page(client, "queue"), page(client, "case", id="j02", done="retire", changed="j02")):
        assert re.findall(r'method="post" action="([^"]*)"', response.text) == ["/console/sign-out"]
    for action in ("retire", "supersede", "reinstate", "outcome", "retract"):
        assert post(client, action, "j02", new="j01", success="yes").status_code == 403
    assert list(jobs.export()) == before


def test_token_reaches_only_its_own_tenant(client, location, lore, jobs):
    decision = jobs.route("Dripping pipe").id
    sign_in(client, lore, "acme")
    assert "No casebooks" in words(client.get("/console"))
    assert {page(client, name).status_code for name in PAGES} == {404}
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"problem": "Squeaky gate"})
    assert "No decisions" in words(page(client, "decisions"))
    tried = page(client, "case", id="j01"), page(client, "decision", id=decision), post(client, "retire", "j01")
    assert {each.status_code for each in tried} == {404}


def test_another_sites_form_changes_nothing(client, jobs):
    response = client.post("/console/retire?book=jobs&id=j01", headers={"Origin": "https://example.invalid"})
    assert (response.status_code, jobs.get("j01").status) == (403, "active")


def form_for(response, action, nth=0):
    """A function that sends a page's form as a browser would, with its address and hidden fields."""
    pattern = rf'<form method="post" action="(/console/{action}\?[^"]*)"(.*?)</form>'
    address, body = re.findall(pattern, response.text, re.DOTALL)[nth]
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', body))
    return lambda client, **typed: client.post(html.unescape(address), data=hidden | typed)


def verdicts(book, case_id):
    return [(outcome.agent, outcome.success) for outcome in book.get(case_id).outcomes]


def test_a_form_sent_twice_adds_one_row_beside_an_unjudged_outcome(client, jobs):
    jobs.retain({"id": "gate", "problem": "Squeaky gate"}, [{"agent": "acme"}])
    send = form_for(page(client, "case", id="gate"), "outcome")
    assert [send(client, success="yes").status_code for _ in range(2)] == [200, 200]
    assert verdicts(jobs, "gate") == [("acme", None), (None, True)]


def test_a_verdict_completes_the_unjudged_run_once_and_overwrites_no_other(client, jobs):
    runs = [{"agent": "acme", "key": "attempt-1"}, {"agent": "bolt", "success": True, "key": "attempt-2"}]
    jobs.retain({"id": "gate", "problem": "Squeaky gate"}, runs)
    send = form_for(page(client, "case", id="gate"), "outcome")
    assert [send(client, success=typed).status_code for typed in ("no", "no", "yes")] == [200, 200, 409]
    assert verdicts(jobs, "gate") == [("acme", False), ("bolt", True)]


@pytest.mark.parametrize(("nth", "left"), [(0, (0, 1)), (1, (1, 0))])
def test_retracting_takes_only_its_own_line_and_can_be_undone(client, jobs, nth, left):
    jobs.retain({"id": "gate", "problem": "Squeaky gate"}, [{"success": True, "key": "k", "note": "oiled"}])
    jobs.record_feedback("gate", False, key="k", retrieval=jobs.retrieve("gate").id)
    before = jobs.get("gate"), jobs.feedback("gate")
    done = form_for(page(client, "case", id="gate"), "retract", nth)(client)
    assert (len(jobs.get("gate").outcomes), len(jobs.feedback("gate"))) == left
    form_for(done, "restore")(client)
    assert (jobs.get("gate"), jobs.feedback("gate")) == before


def test_a_form_from_one_tenant_changes_nothing_of_anothers(client, location, lore, jobs):
    sign_in(client, lore)
    send = form_for(page(client, "case", id="j01"), "retire")
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"id": "j01", "problem": "Squeaky gate"})
        sign_in(client, lore, "acme")
        assert send(client).status_code == 409
        assert other.casebook("jobs").get("j01").status == "active"


def test_neither_an_action_nor_its_undo_overrides_a_change_made_elsewhere(client, jobs):
    retire = form_for(page(client, "case", id="j01"), "retire")
    undo = form_for(form_for(page(client, "case", id="j02"), "retire")(client), "reinstate")
    for case_id, send in (("j01", retire), ("j02", undo)):
        jobs.supersede(case_id, "j03")
        assert "has changed since you opened" in words(send(client))
        assert jobs.get(case_id).superseded_by == "j03"


def test_a_stale_form_overwrites_no_outcome(client, jobs):
    jobs.retain({"id": "gate", "problem": "Squeaky gate"}, [{"agent": "acme", "key": "attempt-1"}])
    send = form_for(page(client, "case", id="gate"), "outcome")
    jobs.record_outcome("gate", False, note="Still squeaks")
    assert send(client, success="no", note="Wrong oil").status_code == 409
    assert [send(client, success=typed, agent="bolt").status_code for typed in ("yes", "yes", "no")] == [200, 200, 409]
    assert verdicts(jobs, "gate") == [("acme", False), ("bolt", True)]
    assert jobs.get("gate").outcomes[0].note == "Still squeaks"


def test_neither_retracting_nor_its_undo_applies_to_a_rewritten_case(client, jobs):
    outcomes = [{"success": True, "key": "a"}, {"success": True, "key": "b"}]
    jobs.retain({"id": "gate", "problem": "Squeaky gate", "solution": "Oil it"}, outcomes)
    shown = page(client, "case", id="gate")
    undo = form_for(form_for(shown, "retract")(client), "restore")
    jobs.retain({"id": "gate", "problem": "Squeaky gate", "solution": "Replace it"})
    before = jobs.get("gate")
    assert [send(client).status_code for send in (undo, form_for(shown, "retract", 1))] == [409, 409]
    assert jobs.get("gate") == before


def test_a_confirmation_loaded_again_as_another_tenant_offers_no_undo(client, location, lore, jobs):
    sign_in(client, lore)
    done = form_for(page(client, "case", id="j01"), "retire")(client)
    assert "Undo" in words(done)
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"id": "j01", "problem": "Squeaky gate"})
        other.casebook("jobs").retire("j01")
        sign_in(client, lore, "acme")
        assert "Undo" not in words(client.get(done.url))


def test_a_choice_of_two_days_is_refused_and_not_answered_with_nothing(client, jobs):
    response = page(client, "cases", field=["created_at"] * 2, op=["eq"] * 2, value=["2025-01-01", "2025-01-02"])
    assert response.status_code == 422
    assert "one of two days" in words(response)


def test_search_ignores_accents_and_how_they_are_encoded(client, lore):
    spellings = {"bare": "cafe", "composed": "caf\u00e9", "decomposed": "cafe\u0301"}
    lore.casebook("jobs").retain_many({"id": id, "problem": f"Leak in the {word}"} for id, word in spellings.items())
    for word in spellings.values():
        assert sorted(listed(client, page(client, "cases", q=word))) == list(spellings)


def test_retiring_twice_is_no_conflict(client, jobs):
    send = form_for(page(client, "case", id="j01"), "retire")
    assert [send(client, reason="Old").status_code for _ in range(2)] == [200, 200]


def test_a_hidden_case_cannot_supersede_another(client, jobs):
    jobs.retire("j02")
    assert "would find neither" in words(post(client, "supersede", "j01", new="j02"))
    assert jobs.get("j01").status == "active"


def test_a_filter_means_what_the_page_shows(client, lore):
    book = lore.casebook("jobs")
    for day, trade in enumerate(["roofing", "plumbing", "wiring"], 1):
        book.retain({"id": trade, "features": {"trade": trade}, "created_at": f"2025-01-0{day}T09:30Z"})
    for success in (True, False, True, True):
        book.record_outcome("wiring", success)
    shown = f"{book.get('wiring').confidence:.2f}"

    def found(*filters):
        fields, operators, values = zip(*filters, strict=True)
        return sorted(listed(client, page(client, "cases", field=fields, op=operators, value=values)))

    assert found(("created_at", "eq", "2025-01-02")) == ["plumbing"]
    assert found(("created_at", "lte", "2025-01-02")) == ["plumbing", "roofing"]
    assert found(("created_at", "gt", "2025-01-02")) == ["wiring"]
    assert found(("confidence", "gte", shown), ("confidence", "lte", shown)) == ["wiring"]
    assert found(("confidence", "gt", shown)) == []
    assert found(("trade", "ne", "roofing"), ("trade", "ne", "wiring")) == ["plumbing"]
    assert found(("trade", "eq", "roofing"), ("trade", "eq", "wiring")) == ["roofing", "wiring"]


def test_asking_again_asks_the_same_question(client, jobs):
    where = {"trade": {"in": ["plumbing", "roofing"]}, "rooms": {"gte": 1}}
    asked = {"like": "j01", "where": where, "candidates": ["flowright", "new, untried"], "costs": {"cost": 0.002}}
    routing = jobs.route(None, {"trade": None}, **asked)
    past = page(client, "decision", id=routing.id)
    again = client.get(link(past, "Ask again today"))
    tables = [re.search('aria-labelledby="routing".*?</section>', each.text, re.DOTALL)[0] for each in (past, again)]
    assert tables[0] == tables[1]
    assert routing.notes
    assert all(note in words(past) for note in routing.notes)


@pytest.mark.parametrize(
    ("method", "arguments", "typed"),
    [
        ("retrieve", {"k": 3, "min_similarity": 0.2}, {"k": "3", "min_similarity": "0.2"}),
        ("retrieve", {"k": 80, "rank": "usefulness"}, {"k": "50", "rank": "usefulness"}),
        ("retrieve", {"all_text": True}, {"all_text": "yes"}),
        ("calibrate", {"agent": "acme", "k": 12}, {"agent": "acme", "neighbours": "12"}),
        ("calibrate", {"coverage": 0.5}, {"coverage": "0.5"}),
        ("suggest", {"feature": "trade", "precision": 0.9}, {"feature": "trade", "precision": "0.9"}),
        ("adapt", {"done": ["visit"], "without": ["quote"]}, {"steps": "visit", "without": "quote"}),
        ("adapt", {"agents": ["acme", "topslate"]}, {"agents": "acme, topslate"}),
        ("route", {"tries": 2, "tried": ["acme"]}, {"tries": "2", "tried": "acme"}),
    ],
)
def test_asking_again_repeats_every_option(client, jobs, method, arguments, typed):
    decision = getattr(jobs, method)("Dripping pipe", **arguments)
    jobs.signals()  # Writes out the log, which the server reads.
    past = page(client, "decision", id=decision.id)
    again = client.get(link(past, "Ask again today"))
    assert again.status_code == 200
    assert dict(re.findall(r'<input name="([^"]*)" value="([^"]+)"', again.text)) == typed


def test_an_estimate_asked_again_is_for_the_same_agent_and_coverage(client, jobs):
    calibration = jobs.calibrate("Dripping pipe", {"trade": "plumbing"}, agent="acme", k=12, coverage=0.5)
    jobs.signals()
    past = page(client, "decision", id=calibration.id)
    assert "Past estimate" in words(past)
    assert "Agent acme" in words(past)
    pattern = r"Estimated cost 12 similar cases (\S+) (50% )?interval (\S+ to \S+)"
    then, now = (re.search(pattern, words(each)) for each in (past, client.get(link(past, "Ask again today"))))
    assert now.groups() == (then[1], "50% ", then[3])


def test_a_query_shows_the_brief_and_leaves_out_cases_with_nothing_in_common(client, lore):
    book = lore.casebook("jobs")
    book.retain({"id": "gate", "problem": "Squeaky gate", "solution": "Oiled it"}, [{"success": True}])
    book.retain({"id": "roof", "problem": "Loose tile"})
    response = page(client, "query", problem="gate")
    assert listed(client, response) == ["gate"]
    assert book.brief("gate", track=False) in html.unescape(response.text)


def test_an_unlikely_suggestion_comes_after_the_estimates_with_its_note(client, jobs):
    shown = words(page(client, "query", problem="Dripping pipe under the sink"))
    assert shown.index("Estimated cost") < shown.index("Route to") < shown.index("more likely wrong than right")


def test_every_answer_links_to_its_precedents_and_gives_the_command_lines_figures(client, jobs):
    asked = ("Dripping pipe under the sink", {"trade": "plumbing", "rooms": 1})
    calibration, routing = jobs.calibrate(*asked), jobs.route(*asked)
    for _ in range(4):
        jobs.record_outcome(routing.precedents[0].case.id, True)
    response = page(client, "query", problem=asked[0], **{"f.trade": "plumbing", "f.rooms": "1"})
    unfolded = re.sub(r"<details.*?</details>", "", response.text, flags=re.DOTALL)
    for start, ids in (
        ("Estimated cost", calibration.stats["cost"].precedents),
        ("Route to", routing.options[0].precedents),
    ):
        section = unfolded[unfolded.index(start) :].partition("</section>")[0]
        assert ids
        assert all(f"id={case_id}" in section for case_id in ids[:5])
    assert re.search(r"Estimated days \d+ similar cases 1 80%", words(response))
    assert "Estimated area_m2" in words(response)
    assert "Estimated rooms" not in words(response)
    assert "asked plumbing · case has plumbing" in words(response)
    assert "The latest 3 of 5 outcomes" in words(response)


def test_a_past_decision_shows_its_answer_and_marks_what_has_changed(client, jobs):
    calibration = jobs.calibrate("Dripping pipe")
    jobs.signals()
    retired, rewritten, judged = (match.case.id for match in calibration.precedents[:3])
    jobs.retire(retired)
    jobs.retain(Case(id=rewritten, problem="Rewritten"))
    jobs.record_outcome(judged, False)
    shown = words(page(client, "decision", id=calibration.id))
    assert f"Estimated cost {calibration.stats['cost'].count} similar cases" in shown
    assert [shown.count(f"{change} since") for change in ("retired", "rewritten", "outcomes changed")] == [1, 1, 1]


def test_the_grid_never_hides_a_rows_best_agent_and_can_show_all(client, lore):
    agents = [f"agent-{number:02}" for number in range(24)]
    outcomes = [{"agent": agent, "success": agent == agents[-1]} for agent in agents]
    lore.casebook("jobs").retain_many(
        {"id": str(n), "features": {"trade": "a"}, "outcomes": outcomes} for n in range(3)
    )
    few = page(client, "agents")
    assert agents[-1] in words(few)
    assert "12 of 24 agents" in words(few)
    assert re.findall(r"agent-\d\d", client.get(link(few, "Show all 24")).text) == agents


def test_keeping_clears_a_signal_without_hiding_the_case_and_counts_follow_at_any_size(client, jobs, monkeypatch):
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 10)
    kept = form_for(page(client, "queue"), "keep", 4)(client)
    assert kept.text.index('id="done"') > kept.text.index("id=j04")
    assert "Never found 59 Kept 1" in words(kept)
    assert jobs.get("j05").status == "active"
    assert "Never found 58 Kept 1" in words(form_for(kept, "retire")(client))
    assert "Never found 59" in words(form_for(kept, "unkeep")(client))
    jobs.retire("j60")
    client.get(link(kept, "Work it out again"))
    assert "Never found 58" in words(page(client, "queue"))


@pytest.mark.parametrize("status", ["active", "retired"])
def test_search_finds_parts_of_words_and_ids_by_one_rule_and_counts_them(client, jobs, status):
    for entry in jobs.scan() if status == "retired" else ():
        jobs.retire(entry.case.id)
    assert listed(client, page(client, "cases", q="J10", status=status)) == ["j10"]
    assert f"10 {status} cases found" in words(page(client, "cases", q="j1", status=status))
    thermo = [
        entry.case.id for entry in jobs.scan() if "thermo" in f"{entry.case.problem}{entry.case.solution}".lower()
    ]
    assert sorted(listed(client, page(client, "cases", q="thermo", status=status))) == thermo != []


def test_a_note_has_its_title_path_and_markdown_and_nothing_active(client, lore, notes):
    body = (
        "## Fix\n\nUse **WAL**. <script>alert(1)</script> [a](javascript:alert(1)) ![b](https://example.invalid/b.png)"
    )
    (notes / "sqlite" / "wal.md").write_text(f"---\ntitle: Slow writes\ntags: [disk]\n---\n{body}\n\n|a|\n|-:|\n|1|\n")
    garden = Garden(notes, lore, name="notes", all_notes=True)
    garden.sync()
    [case_id] = listed(client, page(client, "cases", "notes", q="slow writes"))
    response = page(client, "case", "notes", id=case_id)
    for expected in ("<h1>Slow writes</h1>", "<h3>Fix</h3>", "<strong>WAL</strong>", "sqlite/wal.md", "<td>1</td>"):
        assert expected in response.text
    assert not re.search('<script|href="javascript|example.invalid/b.png" alt|style=|_garden|_edition', response.text)


def test_signing_in_again_comes_back_to_the_form_as_it_was_typed(client, lore, jobs):
    token, _ = sign_in(client, lore)
    send = form_for(page(client, "case", id="j01"), "outcome")
    tokens.revoke(lore._store, token.id)
    asked = send(client, success="no", note="Leaked again")
    back = client.get(sign_in(client, lore, back=asked.url.params["back"])[1].headers["location"])
    assert 'value="Leaked again"' in back.text
    assert '<option value="no" selected>' in back.text
    assert len(jobs.get("j01").outcomes) == 1


def test_messages_name_fields_by_their_labels(client, jobs):
    assert '"Replaced by"' in words(post(client, "supersede", "j01", new=" "))
    assert '"As of" must be' in words(page(client, "query", problem="leak", as_of="soon"))
    shown = words(page(client, "query", problem="leak", as_of="1990-01-01", field="rooms", op="gt", value="1"))
    assert "filter and as-of time left no case" in shown


def test_the_overview_has_trends_a_verdict_savings_and_lessons_that_lead_to_runs(client, jobs):
    jobs.retain_many(caselore.files.read(JOBS.with_name("runs.jsonl")))
    jobs.retain({"id": "copy", "problem": "Leak", "meta": {"reused_from": "j01", "saved": {"tokens": 700}}})
    while (response := page(client, "overview")).headers.get("refresh"):
        assert "The verdict will appear here" in words(response)
    evaluation = jobs.evaluate("calibrate", "cost")
    for expected in (
        "Success by",
        "Mean cost by",
        evaluation.verdict,
        evaluation.baseline,
        "1 of 66 cases",
        "tokens 700",
    ):
        assert expected in words(response)
    assert listed(client, client.get(link(response, "See these runs"))) == ["copy"]
    assert sorted(listed(client, client.get(link(response, "Find its runs")))) == ["invoices", "orders"]
    run = words(page(client, "case", id="signup"))
    assert "This repo uses pnpm. Run the script with pnpm. Fixed by step 3" in run
    assert "pnpm test succeeded fixes step 1" in run
