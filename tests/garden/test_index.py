import json
from pathlib import Path

import pytest

import caselore
from caselore.garden import Garden, hortora

LEAK = "The pool leaks connections."


@pytest.fixture(scope="module")
def example():
    with caselore.open(":memory:") as lore:
        garden = Garden(Path(__file__).parents[2] / "examples" / "garden", lore)
        garden.sync()
        yield garden


@pytest.mark.parametrize(
    "question",
    [
        "How do I make a good sourdough starter at home?",
        "What time does the next train to Leeds leave?",
        "Write a poem about a child and the sea",
        "Change the colour of the login button to blue and run the tests",
    ],
)
def test_an_off_topic_question_gets_nothing_and_counts_as_no_use(example, question):
    before = example.book.usage()
    assert example.lookup(question).hits == ()
    assert example.book.usage() == before


@pytest.mark.parametrize(
    "question",
    [
        "busy_timeout",
        "why is my database locked?",
        'Traceback (most recent call last):\n  File "/srv/shop/orders.py", line 81, in save\n'
        "    cursor.execute(statement, values)\nsqlite3.OperationalError: database is locked",
    ],
)
def test_a_word_a_question_or_a_traceback_finds_its_note(example, question):
    index = example.lookup(question)
    assert index.hits[0].id == "GE-0001"
    assert [match.case.id for match in example.book.explain(index.id).matches] == [hit.id for hit in index.hits]


def test_an_index_of_long_notes_is_small(plot):
    for number in range(8):
        plot.write(f"{number}.md", f"{LEAK} " * 2000, title="Long " * 100)
    plot.sync()
    index = plot.garden.lookup("pool leaks")
    assert len(index.hits) == 5
    assert len(json.dumps(index.to_dict())) < 4_000


def test_recent_failures_come_with_their_reasons_until_a_rewrite(plot):
    front = {"staleness_threshold": 30, "submitted": "2020-01-02", "verified_on": "jdk 17"}
    plot.write("a.md", LEAK, **front)
    plot.sync()
    plot.garden.rate("a", True, work_item="acme/api#1")
    for item in ("eng-12", "ENG-12"):
        plot.garden.rate("a", False, work_item=item, context="pool", reason="The flag is gone")
    assert [cited.case_id for cited in plot.book.citations(source="ENG-12")] == ["a"]
    plot.write("a.md", LEAK, tags="new", **front)
    plot.sync()
    assert plot.garden.lookup("pool", stack="jdk:26").hits[0].warnings == (
        "It failed in 1 of 2 recent ratings: The flag is gone",
        "It is overdue for review, and was last checked on 2020-01-02.",
        "It was verified on other versions than yours: jdk 17.",
    )
    (failure,) = plot.garden.read("a").failures
    assert (failure.reason, failure.work_item, failure.outdated) == ("The flag is gone", "ENG-12", False)
    plot.garden.amend("a", append="Use the new flag.")
    assert plot.garden.read("a").failures[0].outdated
    assert len(plot.garden.lookup("pool").hits[0].warnings) == 1


def test_hortoras_issue_may_be_a_key_or_a_number_as_text(plot):
    plot.write("a.md", LEAK)
    plot.sync()
    for number in ("ENG-12", "eng-12", 12, "12", "#12"):
        hortora.record_outcome(plot.garden, "a", "acme/api", number, "pool", 0)
        hortora.record_provenance(plot.garden, "acme/api", number, "a")
    assert [rating.source for rating in plot.book.feedback("a")] == ["ENG-12", "acme/api#12"]
    (record,) = hortora.provenance(plot.garden, "acme/api", "ENG-12")
    assert record["geId"] == "a"


def test_everyday_words_are_no_evidence_of_a_topic(plot):
    plot.write("clock.md", "The best way is to freeze time.")
    plot.write("pool.md", LEAK)
    plot.sync()
    assert plot.garden.lookup("What is the best way to cook rice?").hits == ()
    assert [hit.id for hit in plot.garden.lookup("What is the best way to freeze time in tests?").hits] == ["clock"]
