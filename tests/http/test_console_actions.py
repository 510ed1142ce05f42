"""Changing cases in the console, undoing that, and signing in."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from console_site import form_for, link, listed, page, post, sign_in, words

import caselore
import caselore.files
from caselore.http.console import actions, background
from caselore.retain import tokens

PAGES = ("overview", "cases", "query", "agents", "queue", "decisions")


def test_an_agent_typed_in_another_letter_case_is_the_known_agent(client, jobs):
    known = set(jobs.values("agent"))
    first, second = sorted(known)[:2]
    post(client, "outcome", "j01", success="yes", agent=first.upper())
    assert jobs.get("j01").outcomes[-1].agent == first
    routing = words(page(client, "query", problem="leak", candidates=f"{first.upper()}, {second.upper()}"))
    assert first in routing
    assert first.upper() not in routing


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


def test_token_is_asked_for_and_kept_where_scripts_and_other_sites_cannot_use_it(client, lore, jobs):
    tokens.create(lore._store, "default", may_write=True)
    asked = page(client, "case", id="j01")
    assert asked.url.path == "/console/sign-in"
    refused = post(client, "retire", "j01")
    assert (refused.status_code, 'name="token"' in refused.text) == (401, True)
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
    retired = post(client, "retire", "j02")
    before = list(jobs.export())
    sign_in(client, lore, may_write=False)
    confirmed = client.get(retired.url)
    assert "Undo" in words(retired)
    assert "Retired case" in words(confirmed)
    for response in (page(client, "queue"), confirmed):
        assert re.findall(r'method="post" action="([^"]*)"', response.text) == ["/console/sign-out"]
    for action in actions.ACTIONS:
        assert post(client, action, "j02", new="j01", success="yes").status_code == 403
    assert list(jobs.export()) == before


def test_token_reaches_only_its_own_tenant(own_client, location, lore, jobs):
    decision = jobs.route("Dripping pipe").id
    sign_in(own_client, lore, "acme")
    assert "No casebooks" in words(own_client.get("/console"))
    assert {page(own_client, name).status_code for name in PAGES} == {404}
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"problem": "Squeaky gate"})
    assert "No decisions" in words(page(own_client, "decisions"))
    tried = (
        page(own_client, "case", id="j01"),
        page(own_client, "decision", id=decision),
        post(own_client, "retire", "j01"),
    )
    assert {each.status_code for each in tried} == {404}


def test_another_sites_form_changes_nothing(client, jobs):
    response = client.post("/console/retire?book=jobs&id=j01", headers={"Origin": "https://example.invalid"})
    assert (response.status_code, jobs.get("j01").status) == (403, "active")


def verdicts(book, case_id):
    return [(outcome.agent, outcome.success) for outcome in book.get(case_id).outcomes]


def test_a_form_sent_twice_adds_one_row_beside_an_unjudged_outcome(client, jobs):
    jobs.retain({"id": "gate", "problem": "Squeaky gate"}, [{"agent": "acme"}])
    for typed in ({"agent": "bolt"}, {"applies_to": "new"}):
        send = form_for(page(client, "case", id="gate"), "outcome")
        assert [send(client, success="yes", **typed).status_code for _ in range(2)] == [200, 200]
    assert verdicts(jobs, "gate") == [("acme", None), ("bolt", True), (None, True)]


def unjudged_by_attempt(book, **outcome):
    with book.attempt("Squeaky gate", id="gate", agent=outcome["agent"]) as attempt:
        attempt.finish(results=outcome["results"])
    book.record_outcome("gate", key="attempt-1", note=outcome["note"])


def unjudged_by_import(book, **outcome):
    book.retain_many([{"id": "gate", "problem": "Squeaky gate", "outcomes": [outcome]}])


def unjudged_by_call(book, **outcome):
    book.record_outcome(book.retain({"id": "gate", "problem": "Squeaky gate"}), **outcome)


def unjudged_under_an_odd_key(book, **outcome):
    unjudged_by_call(book, key="visit 1\nof 2", **outcome)


@pytest.mark.parametrize(
    "record", [unjudged_by_attempt, unjudged_by_import, unjudged_by_call, unjudged_under_an_odd_key]
)
def test_a_verdict_with_no_agent_completes_any_unjudged_outcome_and_undo_takes_back_only_itself(client, lore, record):
    book = lore.casebook("jobs")
    record(book, agent="acme", results={"cost": 40}, note="Oiled")
    book.retain(
        book.get("gate").case, [{"agent": "bolt", "success": True, "key": "attempt-2", "at": datetime.now(UTC)}]
    )
    before = book.get("gate")
    send = form_for(page(client, "case", id="gate"), "outcome")
    for _ in range(2):
        done = send(client, success="no", agent="", note="Still squeaks")
        judged, other = book.get("gate").outcomes
        assert judged == replace(before.outcomes[0], success=False, note="Oiled\nStill squeaks")
        assert other == before.outcomes[1]
    assert "Gave a verdict to the outcome by acme on case gate" in words(done)
    undo = form_for(done, "revert")
    assert [undo(client).status_code for _ in range(2)] == [200, 200]
    assert book.get("gate") == before


def test_with_several_unjudged_outcomes_a_verdict_goes_only_where_it_is_sent(client, lore):
    book = lore.casebook("jobs")
    book.retain({"id": "gate", "problem": "Squeaky gate"}, [{"agent": agent} for agent in ("acme", "bolt", "acme")])
    shown = page(client, "case", id="gate")
    send = form_for(shown, "outcome")
    for agent, count in (("", 3), ("Acme", 2)):
        refused = send(client, success="no", agent=agent, note="Wrong oil")
        assert f"{count} outcomes await a verdict" in words(refused)
        assert 'value="Wrong oil"' in refused.text
    last = re.search(r'value="(\w+)">3\. acme', shown.text)[1]
    assert 'not by "bolt"' in words(send(client, success="no", agent="bolt", applies_to=last))
    assert [success for _, success in verdicts(book, "gate")] == [None] * 3

    send(client, success="no", applies_to=last)
    send(client, success="yes", agent="Bolt")
    assert verdicts(book, "gate") == [("acme", None), ("bolt", True), ("acme", False)]
    judge = form_for(page(client, "case", id="gate"), "judge")
    assert [judge(client, success=typed).status_code for typed in ("yes", "yes", "no")] == [200, 200, 409]
    assert verdicts(book, "gate") == [("acme", True), ("bolt", True), ("acme", False)]


def test_no_verdict_is_chosen_until_someone_chooses_it(client, jobs):
    shown = page(client, "case", id="j01")
    assert re.search(r'<select name="success" required>\s*<option value="">', shown.text)
    assert " selected" not in shown.text
    assert 'Choose a "Verdict"' in words(form_for(shown, "outcome")(client, success="", agent="acme"))
    done = form_for(shown, "outcome")(client, success="none", agent="acme")
    assert verdicts(jobs, "j01")[1:] == [("acme", None)]
    form_for(done, "retract")(client)
    assert verdicts(jobs, "j01")[1:] == []


def test_a_mistaken_verdict_is_taken_back_alone_with_the_credit_that_it_gave(client, jobs):
    with jobs.attempt("Leak under the kitchen sink", id="again", agent="acme") as attempt:
        attempt.finish(True, results={"cost": 40})
    before, ratings = jobs.get("again"), jobs.feedback("j01")
    done = form_for(page(client, "case", id="again"), "unjudge")(client)
    assert jobs.get("again").outcomes == (replace(before.outcomes[0], success=None),)
    assert (len(ratings), jobs.feedback("j01")) == (1, [])
    form_for(done, "revert")(client)
    assert (jobs.get("again"), len(jobs.feedback("j01"))) == (before, 1)


def test_an_outcome_that_was_judged_meanwhile_is_not_retracted(client, jobs):
    jobs.record_outcome("j01", agent="acme", key="k")
    retract = form_for(page(client, "case", id="j01"), "retract")
    jobs.record_outcome("j01", True, agent="acme", key="k")
    assert retract(client).status_code == 409
    assert verdicts(jobs, "j01")[1:] == [("acme", True)]


@pytest.mark.parametrize("successor", [None, "j02"])
def test_undoing_a_reinstatement_restores_the_reason_and_the_successor(client, jobs, successor):
    before = jobs.supersede("j01", successor, "Private words") if successor else jobs.retire("j01", "Private words")
    done = form_for(page(client, "case", id="j01"), "reinstate")(client)
    assert jobs.get("j01").status == "active"
    assert "Private" not in f"{done.url}{done.text}"
    undo = form_for(done, "hide-again")
    assert [undo(client).status_code for _ in range(2)] == [200, 200]
    assert jobs.get("j01") == before


def test_no_other_write_can_come_between_the_check_and_the_change(client, location, jobs, monkeypatch):
    send, check, refusals = form_for(page(client, "case", id="j01"), "retire"), actions.version_of, []

    def check_while_another_writes(*arguments):
        try:
            with jobs._book.writing(wait=0):
                refusals.append(False)
        except caselore.StoreError:
            refusals.append(True)
        monkeypatch.undo()
        return check(*arguments)

    monkeypatch.setattr(actions, "version_of", check_while_another_writes)
    send(client)
    assert (refusals, jobs.get("j01").status) == ([True], "retired")


def test_the_outcome_form_has_a_field_for_every_result(client, lore):
    book, results = lore.casebook("jobs"), {f"r{number}": number for number in range(150)}
    book.retain({"id": "j1", "problem": "Leak"}, [{"success": True, "results": results}])
    shown = page(client, "case", id="j1")
    fields = re.findall(r'name="(result\.r(\d+))"', shown.text)
    form_for(shown, "outcome")(client, success="no", **dict(fields))
    assert book.get("j1").outcomes[1].results == results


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
    assert f"Withdrew {('an outcome', 'feedback')[nth]} from case gate" in words(done)
    form_for(done, "restore")(client)
    assert (jobs.get("gate"), jobs.feedback("gate")) == before


def test_a_form_from_one_tenant_changes_nothing_of_anothers(own_client, location, lore, jobs):
    sign_in(own_client, lore)
    send = form_for(page(own_client, "case", id="j01"), "retire")
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"id": "j01", "problem": "Squeaky gate"})
        sign_in(own_client, lore, "acme")
        assert send(own_client).status_code == 409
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


def test_a_confirmation_loaded_again_as_another_tenant_offers_no_undo(own_client, location, lore, jobs):
    sign_in(own_client, lore)
    done = form_for(page(own_client, "case", id="j01"), "retire")(own_client)
    assert "Undo" in words(done)
    with caselore.open(location, tenant="acme") as other:
        other.casebook("jobs").retain({"id": "j01", "problem": "Squeaky gate"})
        other.casebook("jobs").retire("j01")
        sign_in(own_client, lore, "acme")
        assert "Undo" not in words(own_client.get(done.url))


def test_retiring_twice_is_no_conflict(client, jobs):
    send = form_for(page(client, "case", id="j01"), "retire")
    assert [send(client, reason="Old").status_code for _ in range(2)] == [200, 200]


def test_a_hidden_case_cannot_supersede_another(client, jobs):
    jobs.retire("j02")
    assert "would find neither" in words(post(client, "supersede", "j01", new="j02"))
    assert jobs.get("j01").status == "active"


def test_keeping_clears_a_signal_without_hiding_the_case_and_counts_follow_at_any_size(client, jobs, monkeypatch):
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 10)
    kept = form_for(page(client, "queue"), "keep", 4)(client)
    assert kept.text.index('id="done"') > kept.text.index("id=j04")
    assert "Never found 59 Kept 1" in words(kept)
    assert jobs.get("j05").status == "active"
    assert {signal.case_id for signal in jobs.signals()} == {entry.case.id for entry in jobs.scan()} - {"j05"}
    assert "Never found 58 Kept 1" in words(form_for(kept, "retire")(client))
    assert "Never found 59" in words(form_for(kept, "unkeep")(client))
    jobs.retire("j60")
    jobs.erase("j59")
    assert "Never found 57" in words(page(client, "queue"))
    jobs.retain({"id": "later", "problem": "Squeaky gate", "created_at": "2020-01-01"})
    client.get(link(kept, "Work it out again"))
    assert "Never found 58" in words(page(client, "queue"))


def test_signing_in_again_comes_back_to_the_form_as_it_was_typed(client, lore, jobs):
    token, _ = sign_in(client, lore)
    send = form_for(page(client, "case", id="j01"), "outcome")
    tokens.revoke(lore._store, token.id)
    asked = send(client, success="no", note="Leaked again")
    asked_again = form_for(asked, "sign-in")(client, token="wrong")
    _, text = tokens.create(lore._store, "default", may_write=True)
    back = form_for(asked_again, "sign-in")(client, token=text)
    visited = [step.url for response in (asked, asked_again, back) for step in (*response.history, response)]
    assert [url for url in visited if "Leaked" in str(url)] == []
    assert text not in back.text
    assert 'value="Leaked again"' in back.text
    assert '<option value="no" selected>' in back.text
    assert len(jobs.get("j01").outcomes) == 1


def test_a_stale_click_gets_no_undo_of_what_someone_else_did_and_a_double_click_keeps_its_own(client, jobs):
    jobs.retain({"id": "gate", "problem": "Gate"}, [{"agent": "acme", "key": "k"}])
    stale = page(client, "case", id="gate")
    jobs.record_outcome("gate", True, agent="acme", key="k", results={"cost": 90})
    for action in ("judge", "outcome"):
        answer = words(form_for(stale, action)(client, success="yes"))
        assert ("Nothing changed" in answer, "Undo" in answer) == (True, False)
    retire = form_for(page(client, "case", id="gate"), "retire")
    assert ["Undo" in words(retire(client)) for _ in range(2)] == [True, True]


def test_retract_and_undo_leave_outcomes_of_one_moment_in_their_order(client, jobs):
    jobs.retain({"id": "gate", "problem": "Gate"}, [{"success": False, "key": "1"}, {"success": True, "key": "2"}])
    before = jobs.get("gate")
    for nth in (0, 1):
        form_for(form_for(page(client, "case", id="gate"), "retract", nth)(client), "restore")(client)
        assert jobs.get("gate") == before


def test_undo_of_a_verdict_works_after_its_outcome_was_withdrawn_and_put_back(client, jobs):
    jobs.retain({"id": "gate", "problem": "Gate"}, [{"agent": "acme", "key": "k"}])
    judged = form_for(page(client, "case", id="gate"), "judge")(client, success="yes")
    form_for(form_for(judged, "retract")(client), "restore")(client)
    form_for(judged, "revert")(client)
    assert jobs.get("gate").outcomes[0].success is None


def test_a_verdict_is_refused_if_the_unjudged_outcome_has_changed(client, jobs):
    jobs.retain({"id": "gate", "problem": "Gate"}, [{"agent": "acme", "key": "k", "results": {"cost": 40}}])
    stale = page(client, "case", id="gate")
    jobs.record_outcome("gate", agent="acme", key="k", results={"cost": 99})
    assert form_for(stale, "outcome")(client, success="yes", **{"result.cost": "41"}).status_code == 409
    assert jobs.get("gate").outcomes[0].results == {"cost": 99}


def test_neither_an_old_form_nor_an_old_keep_applies_to_a_new_case_with_the_same_id(client, lore):
    book = lore.casebook("jobs")
    book.retain({"id": "gate", "problem": "Gate", "created_at": "2020-01-01"})
    stale = page(client, "case", id="gate")
    form_for(page(client, "queue"), "keep")(client)
    assert not book.signals()
    book.erase("gate")
    book.retain({"id": "gate", "problem": "Another gate", "created_at": "2020-01-01"})
    assert len(book.signals()) == 1
    assert form_for(stale, "retire")(client).status_code == 409


def test_a_kept_report_follows_an_erase_and_a_reinstatement(client, lore, monkeypatch):
    monkeypatch.setattr(background, "LARGE_CASEBOOK", 2)
    book = lore.casebook("jobs")
    for name in ("north", "south", "secret"):
        case = {"id": name, "features": {"client": name}, "created_at": "2020-01-01"}
        book.retain(case, [{"agent": "acme", "success": True}])
    assert "secret" in page(client, "agents").text
    book.erase("secret")
    assert "secret" not in page(client, "agents").text
    retired = post(client, "retire", "north")
    assert "north" not in page(client, "queue").text
    form_for(retired, "reinstate")(client)
    assert "north" in page(client, "queue").text


@pytest.mark.parametrize(("action", "undo"), [("retire", "reinstate"), ("retract", "restore")])
def test_going_back_after_an_undo_confirms_nothing(client, jobs, action, undo):
    done = form_for(page(client, "case", id="j01"), action)(client)
    assert "Undo" in words(client.get(done.url))
    form_for(done, undo)(client)
    assert "Undo" not in words(client.get(done.url))


def test_a_past_routing_marks_a_retired_case_that_only_one_of_its_options_names(client, jobs):
    routing = jobs.route("Dripping pipe", {"trade": "plumbing"}, candidates=["acme", "flowright"])
    nearest = {match.case.id for match in routing.precedents}
    other = next(case_id for option in routing.options for case_id in option.precedents if case_id not in nearest)
    assert "have changed since" not in words(page(client, "decision", id=routing.id))
    jobs.retire(other)
    assert f"have changed since: {other} (retired)" in words(page(client, "decision", id=routing.id))
