import gzip
from xml.sax.saxutils import quoteattr

import pytest

from caselore import InputError
from caselore.files import read

EVENTS = [
    ("c2", "Open", "2026-03-14T08:00:00+01:00", "bo", {"amount": "70"}),
    ("c1", "Close", "2026-03-14T09:00:00Z", "bo", {"refund": "20"}),
    ("c1", "Open", "2026-03-13T09:00:00Z", "ann", {"amount": "50"}),
    ("c2", "Close", "2026-03-14T08:30:00Z", "bo", {"amount": "99"}),
]
TRACES = {
    "c2": {"channel": "post", "outcome": "kept", "signed": "2026-03-14T08:30:00Z", "deadline": "2026-04-02"},
    "c1": {"channel": "web", "outcome": "refunded", "signed": "2026-03-14T09:00:00Z", "deadline": "2026-04-01"},
}


def table(own="case:concept:name,concept:name,time:timestamp,org:resource", prefix="case:"):
    header = ",".join([own, "amount,refund", *(prefix + name for name in TRACES["c1"])])
    rows = (
        [*event[:4], event[4].get("amount", ""), event[4].get("refund", ""), *TRACES[event[0]].values()]
        for event in EVENTS
    )
    return "\n".join([header, *map(",".join, rows)])


def xes():
    def attributes(values):
        return "".join(f"<string key={quoteattr(key)} value={quoteattr(value)}/>" for key, value in values.items())

    def event(activity, time, agent, others):
        own = {"concept:name": activity, "time:timestamp": time, "org:resource": agent, **others}
        return "".join(
            f"<event>{attributes(own | {'lifecycle:transition': step})}</event>\n" for step in ("start", "complete")
        )

    def trace(case, own):
        events = "".join(event(*row[1:]) for row in EVENTS if row[0] == case)
        return f"<trace>{attributes({'concept:name': case, **own})}{events}</trace>"

    traces = (trace(case, own) for case, own in TRACES.items())
    defaults = f"<global scope='trace'>{attributes({'concept:name': '__INVALID__'})}</global>"
    return f"<?xml version='1.0'?>\n<log xmlns='http://www.xes-standard.org/'>{defaults}{''.join(traces)}</log>"


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (table(), {}),
        (table("Case ID,Activity,Complete Timestamp,Resource", ""), {}),
        (table("order,what,when,who", ""), {"id": "order", "activity": "what", "date": "when", "agent": "who"}),
        (xes(), {}),
        (gzip.compress(xes().encode()), {}),
    ],
)
def test_events_become_plans_with_agents_and_durations_and_no_hindsight_as_a_feature(content, options, file):
    source = read(file(content), **options)
    second, first = source
    assert first == {
        "id": "c1",
        "created_at": "2026-03-13T09:00:00Z",
        "plan": [{"action": "Open", "agent": "ann"}, {"action": "Close", "agent": "bo"}],
        "features": {
            "first activity": "Open",
            "first agent": "ann",
            "amount": 50,
            "channel": "web",
            "deadline": "2026-04-01",
        },
        "meta": {"refund": 20, "outcome": "refunded", "signed": "2026-03-14T09:00:00Z"},
        "outcomes": [{"results": {"duration": 24}}],
    }
    assert (second["features"]["amount"], second["outcomes"]) == (70, [{"agent": "bo", "results": {"duration": 1.5}}])
    assert source.units == {"duration": "h"}


def test_a_later_attribute_can_be_named_as_a_result_or_a_feature(file):
    _, first = read(file(table()), results=["refund"], types={"outcome": "category"})
    assert (first["outcomes"][0]["results"]["refund"], first["features"]["outcome"]) == (20, "refunded")


def test_an_activity_or_an_agent_spelled_two_ways_is_one(file):
    rows = ["c1,Open,2026-03-01,Ann", "c2,Open,2026-03-02,Ann", "c2,open,2026-03-03,ann"]
    _, case = read(file("\n".join(["case,activity,time,resource", *rows])))
    assert case["plan"] == [{"action": "Open", "agent": "Ann"}] * 2


def test_a_table_with_one_row_for_each_case_is_no_event_log(file):
    assert read(file("case,activity,date\nc1,Run,2026-03-01\nc2,Swim,2026-03-02\n")).columns["activity"] == "category"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case,activity,time\nc1,Open,01/02/2026\nc1,Close,03/02/2026\n", r'line 2, column "time".*date_order='),
        (
            "case,activity,time\nc1,Open,2026-02-01\nc1,,2026-02-03\n",
            r'line 3, column "activity": the activity is empty',
        ),
        (xes().replace("2026-03-13T09", "soon"), "line 8: .*must be a time"),
        (xes()[:-20], "not valid XML"),
        ('<!DOCTYPE log [<!ENTITY a "b">]><log>&a;</log>', "entities"),
        ("<log>" + "<list>" * 40, "nested"),
    ],
)
def test_a_faulty_log_is_refused_with_its_place(content, message, file):
    with pytest.raises(InputError, match=message):
        read(file(content))


def test_an_attribute_that_names_the_last_activity_is_hindsight_whatever_it_is_called(file):
    rows = [
        f"c{n},{activity},2026-03-0{day},{end},{end[0]}"
        for n, end in enumerate(["Pay", "Refuse"])
        for day, activity in ((1, "Open"), (2, end))
    ]
    first, _ = read(file("\n".join(["case,activity,time,path,desk", *rows])))
    assert (first["meta"], first["features"]["desk"]) == ({"path": "Pay"}, "P")


@pytest.mark.parametrize("header", ["CaseID,ActivityName,EventTime", "order_id,activity,timestamp"])
def test_other_usual_names_are_recognised(header, file):
    assert read(file(f"{header}\n1,Open,2026-03-01\n1,Close,2026-03-02\n")).count == 1


def test_columns_that_a_process_mining_tool_writes_twice_are_one(file):
    rows = [
        f"Case 1,{activity},2012/10/0{day} 14:50:17.000,Variant 3,3,Variant 3" for day, activity in ((1, "A"), (2, "B"))
    ]
    (case,) = read(file("\n".join(["Case ID,Activity,Complete Timestamp,Variant,Variant index,variant", *rows])))
    assert case["meta"] == {"Variant": "Variant 3", "Variant index": 3}


@pytest.mark.parametrize(
    ("header", "options"),
    [("user_id,activity,date,calories", {}), ("case,activity,date,cost", {"results": ["cost"]})],
)
def test_rows_that_may_be_cases_themselves_stay_cases_with_a_note(header, options, file):
    source = read(file(f"{header}\n1,Run,2026-03-01,300\n1,Swim,2026-03-02,200\n"), **options)
    assert source.count == 2
    assert any('activity="activity"' in note for note in source.notes)
