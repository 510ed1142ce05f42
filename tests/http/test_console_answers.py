"""The console's answers with their evidence: queries, past decisions and the overview."""

import html
import re
import threading

import pytest
from console_site import EXAMPLES, link, listed, page, words

import caselore
import caselore.files
from caselore import Case
from caselore.http.console import background, routes
from caselore.retain import tokens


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
        ("route", {"explore": True}, {"explore": "yes"}),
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
    pattern = r"Estimated cost 12 similar cases (\S+) (50% )interval (\S+ to \S+)"
    then, now = (re.search(pattern, words(each)) for each in (past, client.get(link(past, "Ask again today"))))
    assert now.groups() == then.groups()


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


def test_the_overview_has_trends_a_verdict_savings_and_lessons_that_lead_to_runs(client, jobs):
    jobs.retain_many(caselore.files.read(EXAMPLES / "runs.jsonl"))
    jobs.retain({"id": "copy", "problem": "Leak", "meta": {"reused_from": "j01", "saved": {"tokens": 700}}})
    response = page(client, "overview")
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
    jobs.retain({"id": "talk", "problem": "bash: Error: connect ECONNREFUSED 127.0.0.1:5432"})
    assert sorted(listed(client, client.get(link(response, "Find its runs")))) == ["invoices", "orders"]
    run = words(page(client, "case", id="signup"))
    assert "This repo uses pnpm. Run the script with pnpm. Fixed by step 3" in run
    assert "pnpm test succeeded fixes step 1" in run


def test_the_overview_gives_each_jobs_own_reason_for_having_no_verdict(client, lore):
    lore.casebook("jobs").retain_many({"problem": f"Leak {number}", "plan": ["fix"]} for number in range(7))
    shown = words(page(client, "overview"))
    assert "Estimate No outcome has a result" in shown
    assert re.search(r"Plan This needs 20 active cases with [^.]*, and this casebook has 7\.", shown)
    assert re.search(r"Routing This needs 20 active cases with [^.]*, and this casebook has 0\.", shown)


def test_the_list_of_decisions_gives_each_ones_answer(client, jobs):
    asked = ("Dripping pipe", {"rooms": 1})
    found, cost = jobs.retrieve(*asked).matches, jobs.calibrate(*asked).stats["cost"].estimate
    suggestion, routing = jobs.suggest(*asked, feature="trade"), jobs.route(*asked, tries=2)
    questions = jobs.questions(feature="trade", k=2)
    jobs.retain({"problem": "Dripping pipe", "plan": ["quote", "fix"]})
    jobs.adapt(*asked)
    jobs.signals()
    shown = words(page(client, "decisions"))
    for expected in (
        f"Retrieval Found {', '.join(match.case.id for match in found[:3])} and 2 more",
        f"Estimate cost {cost:.0f}, days",
        f"Suggestion plumbing ({suggestion.probability:.0%})",
        f"Routing To {routing.order[0]}, then {routing.order[1]}",
        f"Questions Ask about {', '.join(question.feature for question in questions)}",
        "Plan quote → fix",
    ):
        assert expected in shown


def test_past_questions_show_what_to_ask_and_are_asked_again_with_their_options(client, jobs):
    (question,) = jobs.questions(feature="trade", skip=["rooms"], k=1)
    jobs.signals()
    past = client.get(link(page(client, "decisions"), "Query without problem text"))
    assert f"Ask about {question.feature}." in words(past)
    again = client.get(link(past, "Ask again today"))
    typed = dict(re.findall(r'<input name="([^"]*)" value="([^"]+)"', again.text))
    assert typed == {"feature": "trade", "skip": "rooms", "questions": "1"}
    assert f"To be surer, fill in {question.feature}" in words(again)


def test_a_plan_of_shell_steps_shows_the_commands_of_a_precedent(client, lore):
    def run(name, success):
        commands = [(f"make {name}", "No rule")] * (name == "web") + [(f"build {name}", None), (f"test {name}", None)]
        plan = [{"action": "bash", "params": {"command": command}, "error": error} for command, error in commands]
        return {"id": name, "problem": f"Release the {name}", "plan": plan, "outcomes": [{"success": success}]}

    lore.casebook("jobs").retain_many([run("api", True), run("web", True), run("cli", True), run("docs", False)])
    shown = words(page(client, "query", problem="Release the web"))
    assert "bash As in web : build web bash As in web : test web" in shown
    assert "What may go wrong 1 × time: make web No rule" in shown
    assert "As in docs , which failed: build docs" in words(page(client, "query", problem="Release the docs"))


def test_a_slow_query_gets_a_notice_in_a_browser_and_its_true_status_elsewhere(client, lore, jobs, monkeypatch):
    monkeypatch.setattr(routes, "_PATIENCE_SECONDS", 0)
    assert page(client, "query", problem="leak", k="51").status_code == 422
    client.headers["Accept"] = "text/html"
    assert re.search('Working on your query.*"Matches" must', words(page(client, "query", problem="leak", k="51")))
    tokens.create(lore._store, "default", may_write=True)
    assert 'http-equiv="refresh" content="0; url=/console/sign-in?back=' in page(client, "query", problem="leak").text


def test_one_tenants_evaluations_hold_up_neither_its_searches_nor_another_tenants(start, location, monkeypatch):
    evaluating, release, evaluate = [], threading.Event(), caselore.Casebook.evaluate

    def stalled(book, *arguments):
        if "busy" in book:
            evaluating.append(book.name)
            release.wait(60)
        return evaluate(book, *arguments)

    monkeypatch.setattr(caselore.Casebook, "evaluate", stalled)
    monkeypatch.setattr(background, "_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 1)
    client, headers = start(), {}
    for tenant in ("quick", "busy"):
        with caselore.open(location, tenant=tenant) as lore:
            headers[tenant] = {"Authorization": f"Bearer {tokens.create(lore._store, tenant, may_write=False)[1]}"}
            for name in "abcde":
                lore.casebook(name).retain({"id": tenant, "problem": "Leak"})
        client.get("/console", headers=headers[tenant])
    try:
        client.headers.update(headers["busy"])
        for name in "abcde":
            while (response := client.get("/console/overview", params={"book": name})).status_code == 202:
                pass
            assert "The verdict will appear here" in words(response)
        assert listed(client, page(client, "cases", "a", q="lea")) == ["busy"]
        client.headers.update(headers["quick"])
        assert "nothing to judge by" in words(page(client, "overview", "a"))
        assert evaluating == ["a"]
    finally:
        release.set()


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (["01T09:00:10", "01T09:00:50", "01T09:07:00"], "minute"),
        (["01T09:00", "01T09:59:59.5", "01T18:00"], "hour"),
        (["01", "01", "02"], "day"),
    ],
)
def test_the_overviews_periods_fit_the_history_and_each_leads_to_its_runs(client, lore, times, unit):
    lore.casebook("jobs").retain_many(
        {
            "id": str(n),
            "problem": "x",
            "plan": ["a"] * (n + 1),
            "created_at": f"2026-01-{at}",
            "outcomes": [{"success": n > 0}],
        }
        for n, at in enumerate(times)
    )
    response = page(client, "overview")
    assert f"Success by {unit} 100% from 1 outcome in the latest {unit}, against 50% from 2" in words(response)
    assert f"Steps in a run by {unit} 3 from 1 run in the latest {unit}, against 1.5 from 2" in words(response)
    latest, first = re.findall(r'href="(/console/cases\?[^"]*created_at[^"]*)"', response.text)[:2]
    assert [sorted(listed(client, client.get(html.unescape(url)))) for url in (first, latest)] == [["0", "1"], ["2"]]


def test_the_overview_of_undated_runs_draws_no_trend_and_judges_their_plans(client, lore):
    lore.casebook("jobs").retain_many(
        {"problem": f"Task{n}", "solution": f"Done {n}", "plan": ["a", "b"], "outcomes": [{"success": True}]}
        for n in range(20)
    )
    response = page(client, "overview")
    assert "There is no trend yet" in words(response)
    assert "<svg" not in response.text
    assert "the most common plan" in words(response)


def test_the_lack_of_an_answer_that_was_asked_for_is_said_first(client, jobs):
    shown = words(page(client, "query", problem="leak", agent="nobody"))
    assert shown.index('such as a cost from "nobody"') < shown.index("Route to") < shown.index("There is no plan")
