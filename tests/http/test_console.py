"""The console's lists of casebooks and cases, its search and filters, the grid of agents, and notes."""

import html
import re
import threading
from contextlib import closing
from functools import partial

import pytest
from console_site import link, listed, page, post, words

import caselore
import caselore.files
from caselore import Case
from caselore.garden import Garden
from caselore.http.access import Gate
from caselore.http.console import background, case_list, curation, notes
from caselore.revise import signals

PAGES = ("overview", "cases", "query", "agents", "queue", "decisions")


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
        ("query", {"problem": "leak", "coverage": "1"}, 422, '"Coverage" must be a number from 0.01 to 0.999'),
        ("query", {"problem": "leak", "feature": "rooms"}, 422, "leave its field blank"),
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


def test_paging_skips_no_case_under_an_approximate_index(client, site, location, lore, tmp_path):
    pytest.importorskip("qdrant_client", reason="needs the qdrant extra")
    ids = [f"c{number:03}" for number in range(260)]
    lore.casebook("jobs").retain_many({"id": id, "problem": "x", "created_at": "2025-01-01"} for id in ids)
    with closing(Gate(partial(caselore.open, location, index=f"qdrant-local:{tmp_path / 'qdrant'}"))) as site.gate:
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


def test_a_choice_of_two_days_is_refused_and_not_answered_with_nothing(client, jobs):
    response = page(client, "cases", field=["created_at"] * 2, op=["eq"] * 2, value=["2025-01-01", "2025-01-02"])
    assert response.status_code == 422
    assert "one of two days" in words(response)


def test_search_ignores_accents_and_how_they_are_encoded(client, lore):
    spellings = {"bare": "cafe", "composed": "caf\u00e9", "decomposed": "cafe\u0301"}
    lore.casebook("jobs").retain_many({"id": id, "problem": f"Leak in the {word}"} for id, word in spellings.items())
    for word in spellings.values():
        assert sorted(listed(client, page(client, "cases", q=word))) == list(spellings)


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


def test_the_grid_never_hides_a_rows_best_agent_and_can_show_all(client, lore):
    agents = [f"agent-{number:02}" for number in range(24)]
    outcomes = [{"agent": agent, "success": agent == agents[-1]} for agent in agents]
    lore.casebook("jobs").retain_many(
        {"id": str(n), "features": {"trade": "a"}, "outcomes": outcomes} for n in range(3)
    )
    few = page(client, "agents")
    assert agents[-1] in words(few)
    assert "12 of 24 agents" in words(few)
    assert re.findall(r"agent-\d\d", client.get(link(few, "Show all 24")).text) == [agents[-1], *agents[:-1]]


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


def test_messages_name_fields_by_their_labels(client, jobs):
    assert '"Replaced by"' in words(post(client, "supersede", "j01", new=" "))
    assert '"As of" must be' in words(page(client, "query", problem="leak", as_of="soon"))
    shown = words(page(client, "query", problem="leak", as_of="1990-01-01", field="rooms", op="gt", value="1"))
    assert "filter and as-of time left no case" in shown


def test_a_notes_front_matter_is_offered_once_as_a_filter(client, lore, notes):
    Garden(notes, lore, name="notes", all_notes=True).sync()
    offered = re.findall(r'<option value="([^"]*)"', page(client, "cases", "notes").text)
    assert {"domain", "meta.score"} <= set(offered)
    assert {"meta.domain", "names", "topics", "meta._garden"}.isdisjoint(offered)
    assert re.findall(r'name="f\.(\w+)"', page(client, "query", "notes").text) == ["domain", "type", "tags"]


def test_a_search_of_a_large_casebook_shows_whole_word_matches_until_all_are_found(client, jobs, monkeypatch):
    release, search = threading.Event(), case_list.search_entries
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 10)
    monkeypatch.setattr(background, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(case_list, "search_entries", lambda *arguments: release.wait(60) and search(*arguments))
    first = client.get("/console/cases", params={"book": "jobs", "q": "floorboards"})
    release.set()
    assert (first.status_code, "The first matches" in words(first), "Floorboards creak" in words(first)) == (
        202,
        True,
        True,
    )
    assert re.search(r"\d+ active cases? found", words(page(client, "cases", q="floorboards")))


@pytest.mark.parametrize("order", [1, -1])
def test_a_bound_with_a_time_of_day_narrows_a_whole_day_and_does_not_replace_it(client, lore, order):
    cases = ({"id": f"d{day}", "problem": "x", "created_at": f"2025-01-0{day}T09:30Z"} for day in (1, 2, 3))
    lore.casebook("jobs").retain_many(cases)
    tests, values = ["eq", "gte"][::order], ["2025-01-02", "2024-01-01T00:00"][::order]
    assert listed(client, page(client, "cases", field=["created_at"] * 2, op=tests, value=values)) == ["d2"]


def test_a_short_note_never_becomes_a_huge_page():
    note = f"[a]: http://example.invalid/{'x' * 4000}\n\n{'[a] ' * 1000}"
    assert len(notes._render(note)) < 2 * len(note)


def test_the_queue_has_a_heading_for_every_kind_of_signal():
    assert set(curation._SIGNAL_KINDS) >= set(signals._KINDS)


def test_asking_again_respells_no_candidate(client, jobs):
    routing = jobs.route("Dripping pipe", candidates=["ACME"])
    assert "Route to ACME" in words(page(client, "query", again=routing.id))
