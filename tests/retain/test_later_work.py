"""Imports, erasures and inference leave alone what they have no say over."""

import os
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import pytest

import caselore
from caselore import Category, InputError, Number, Schema, Text
from caselore.retain import retrieval_log


def job(cost=380):
    logs = {"outcomes": [{"results": {"cost": cost}}], "feedback": [{"helped": True, "key": "f"}]}
    return {"id": "j", "problem": "Leak", **logs}


def contexts(book):
    return [each.get("context") for record in book.export() for each in record.get("feedback", ())]


def test_an_unchanged_record_keeps_later_work_and_an_edited_one_corrects(book):
    book.retain(job())
    book.record_outcome("j", True, key="0")
    for key in ("f", "0"):
        entry = book.retract("j", key)
        book.retain(job())
        assert book.get("j") == entry
    for cost in (400, 380):
        book.retain(job(cost))
        assert [each.results for each in book.get("j").outcomes] == [{"cost": cost}]


def test_an_export_imported_again_keeps_later_work(book):
    book.record_outcome("a", True, key="k")
    book.record_feedback("a", True, key="f", retrieval=book.retrieve("sink").id)
    book.retire("b")
    older = list(book.export())
    book.retain_many(older)
    book.record_outcome("a", False, key="k")
    book.retract("a", "f")
    book.retire("a")
    book.reinstate("b")
    later = list(book.export())
    book.retain_many(older)
    assert list(book.export()) == later


def test_a_later_status_applies_even_with_a_revision(book):
    book.retain({"id": "a", "problem": "Changed", "status": "retired", "status_at": "2021-01-01"})
    book.retain({"id": "b", "problem": "Changed", "status": "retired"})
    assert [entry.status for entry in book.scan()] == ["retired", "retired"]


def test_a_header_fills_in_only_what_is_absent(book, schema):
    book.state["cursor"] = 9
    book.retain_many([{"caselore": 1, "tuning": {"a": 1}}])
    other = Schema({"rooms": Number(weight=5), "floor": Number()}, prior=0.1).to_dict()
    book.retain_many([{"caselore": 1, "schema": other, "state": {"cursor": 1, "new": 2}, "tuning": {"a": 2, "b": 3}}])
    assert book.schema == replace(schema, features={**schema.features, "floor": Number()})
    assert (dict(book.state), next(book.export())["tuning"]) == ({"cursor": 9, "new": 2}, {"a": 1, "b": 3})


def test_a_restored_schema_is_declared_or_inferred_as_it_was(book, lore):
    lore.casebook("loose").retain_many({"features": {"n": n}} for n in range(7))
    for source in (book, lore.casebook("loose")):
        copy = lore.casebook(f"{source.name} copy")
        copy.retain_many(source.export())
        assert list(copy.export()) == list(source.export())
    lore.casebook("loose copy").retain({"features": {"typo": 1}})
    with pytest.raises(InputError, match="typo"):
        lore.casebook("jobs copy").retain({"features": {"typo": 1}})


def test_erase_spares_the_queries_of_a_twin_and_removes_equal_contexts(book):
    text = book.get("a").case.problem
    book.retain({"id": "twin", "problem": text})
    own, plain, twins = book.retrieve(like="a"), book.retrieve(text), book.retrieve(like="twin")
    for retrieval in (own, plain, twins):
        book.record_feedback("b", True, retrieval=retrieval.id)
    for context in (text, "Other"):
        book.record_feedback("b", True, context=context)
    book.erase(["a", "a"])
    assert [book.explain(each.id).query.get("problem") for each in (own, plain, twins)] == [None, None, text]
    assert (contexts(book), len(book)) == ([None, None, text, None, "Other"], 2)


def test_erasing_many_reads_each_log_once(book, monkeypatch):
    statements, write = [], book._book.store.write

    @contextmanager
    def traced(*arguments):
        with write(*arguments) as tx:
            spy = Mock(wraps=tx)
            yield spy
        statements.extend(call.args[0] for call in spy.execute.mock_calls + spy.stream.mock_calls)

    monkeypatch.setattr(book._book.store, "write", traced)
    book.erase(["a", "b"])
    for log in ("retrievals", "feedback"):
        assert sum(f"FROM {log} " in sql and "slot =" not in sql for sql in statements) == 1


def test_cases_retained_singly_or_in_bulk_score_alike(lore):
    notes = ["Leak", *(f"a leak in room {n}" for n in range(15))]
    cases = [{"id": n, "features": {"year": 2000 + n, "note": note}} for n, note in enumerate(notes)]
    singly, bulk = lore.casebook("singly"), lore.casebook("bulk")
    bulk.retain_many(cases)
    query = {"year": 2000, "note": "leak in room"}
    for case in cases:
        singly.retain(case)
        found = singly.retrieve(features=query)
    assert singly.schema == bulk.schema
    assert type(singly.schema.features["note"]) is Text
    assert [each.similarity for each in found.matches] == [
        each.similarity for each in bulk.retrieve(features=query).matches
    ]


def test_the_first_declared_schema_retypes_and_the_saved_index_follows(tmp_path):
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain({"features": {"note": "leaking sink"}})
        lore.casebook("jobs").retrieve(features={"note": "sink"})
    with caselore.open(tmp_path / "lore.db") as lore:
        with pytest.raises(InputError, match="cannot become"):
            lore.casebook("jobs", Schema({"note": Number()}))
        book = lore.casebook("jobs", Schema({"note": Text()}))
        assert book.retrieve(features={"note": "sink"}).matches[0].similarity > 0
        with pytest.raises(InputError, match="cannot become"):
            lore.casebook("jobs", Schema({"note": Category()}))


def test_records_are_checked_again_if_a_type_changes_while_they_are_read(lore):
    def source():
        yield from ({"features": {"note": number}} for number in range(500))
        lore.casebook("new", Schema({"note": Text()}))

    lore.casebook("new").retain({"features": {"note": "sink"}})
    with pytest.raises(InputError, match="note"):
        lore.casebook("new").retain_many(source())
    assert len(lore.casebook("new")) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_a_saved_index_is_private(tmp_path):
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain({"problem": "Leak"})
        lore.casebook("jobs").retrieve("leak")
    assert [each.stat().st_mode & 0o077 for each in (tmp_path / "lore.db-index").iterdir()] == [0]


def test_a_retrieval_that_cannot_be_logged_fails_nothing(book, lore, monkeypatch):
    monkeypatch.setattr(retrieval_log, "write", lambda *_: 1 / 0)
    book.retrieve("leak")
    book.erase("b")
    book.retrieve("leak")
    lore.close()
