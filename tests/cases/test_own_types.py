import json
import subprocess
import sys
from dataclasses import dataclass

import pytest

import caselore
from caselore import Case, CaseloreError, Feature, Number, Schema, Text, files
from caselore.cases.features import Traits
from caselore.cases.parser import parse_value


@dataclass(frozen=True, kw_only=True)
class Prefix(Feature, kind="postcode-prefix"):
    length: int = 4

    def check(self, value):
        if not isinstance(value, str):
            raise ValueError("a postcode is text.")

    def similarity(self, query, case):
        return sum(query[:end] == case[:end] for end in range(1, self.length + 1)) / self.length


def filled(lore):
    book = lore.casebook("jobs", Schema({"area": Prefix(length=2)}))
    book.retain_many(Case(id=area, problem="Leak", features={"area": area}) for area in ("N1", "N7", "E1"))
    return book


def test_a_type_of_ones_own_is_stored_checked_and_scored(location):
    with caselore.open(location) as lore:
        filled(lore)
    with caselore.open(location) as lore:
        book = lore.casebook("jobs")
        assert book.schema.features == {"area": Prefix(length=2)}
        assert [match.similarity for match in book.retrieve(features={"area": "N1"}).matches] == [1, 0.5, 0]
        with pytest.raises(CaseloreError, match='"area": a postcode is text'):
            book.retain(Case(features={"area": 5}))


STRANGER = """
import json, sys, caselore
with caselore.open(sys.argv[1]) as lore:
    book = lore.casebook("jobs")
    try:
        book.retrieve(features={"area": "N1"})
    except caselore.CaseloreError as error:
        found = len(book.retrieve("leak").matches)
        print(json.dumps([book.get("N1").case.features, found, [*book.export()], str(error)]))
"""


def test_an_unregistered_type_can_be_read_and_exported_but_not_queried(location):
    with caselore.open(location) as lore:
        exported = list(filled(lore).export())
    ran = subprocess.run([sys.executable, "-c", STRANGER, location], capture_output=True, text=True, check=True)
    *answers, error = json.loads(ran.stdout)
    assert answers == [{"area": "N1"}, 3, exported]
    assert '"postcode-prefix" is not registered' in error


def stranger(location, *words):
    command = [sys.executable, "-m", "caselore", *words, "--db", location]
    return subprocess.run(command, capture_output=True, text=True)


def test_an_unregistered_type_cannot_be_written(location):
    with caselore.open(location) as lore:
        filled(lore)
    refused = stranger(location, "retain", "Drip", "area=1")
    assert refused.returncode == 1
    assert '"area" cannot be written' in refused.stderr
    assert stranger(location, "retain", "Drip").returncode == 0


def test_a_bad_value_restored_unchecked_is_named_until_it_is_mended(memory, tmp_path):
    records = [*filled(memory).export(), {"id": "odd", "features": {"area": 1}}]
    (tmp_path / "jobs.jsonl").write_text("\n".join(map(json.dumps, records)))
    restored = stranger(str(tmp_path / "new.db"), "import", str(tmp_path / "jobs.jsonl"))
    assert restored.returncode == 0, restored.stderr
    with caselore.open(tmp_path / "new.db") as lore:
        book = lore.casebook("jobs")
        with pytest.raises(CaseloreError, match='Case "odd", feature "area": a postcode is text'):
            book.retrieve(features={"area": "N1"})
        book.retain(Case(id="odd", features={"area": "W1"}))
        assert book.retrieve(features={"area": "N1"}).matches[0].case.id == "N1"


@pytest.mark.parametrize("likeness", [float("nan"), 1.5, -0.1, None])
def test_a_similarity_out_of_range_is_an_error(memory, likeness):
    class Broken(Feature):
        def similarity(self, query, case):
            return likeness

    book = memory.casebook("jobs", Schema({"a": Broken()}))
    book.retain(Case(features={"a": 1}))
    with pytest.raises(CaseloreError, match="broken"):
        book.retrieve(features={"a": 1})


def test_a_built_in_kind_cannot_be_taken():
    with pytest.raises(CaseloreError, match="built in"):
        type("Mine", (Feature,), {}, kind="number")


def test_a_slotted_type_keeps_its_kind():
    @dataclass(frozen=True, kw_only=True, slots=True)
    class Slotted(Feature, kind="with-slots"):
        pass

    assert Slotted().to_dict()["type"] == "with-slots"
    assert Schema.from_dict({"features": {"a": "with-slots"}}).features["a"] == Slotted()


def test_the_problem_cannot_have_a_type_of_ones_own():
    class Shouted(Text):
        pass

    with pytest.raises(CaseloreError, match="problem must be"):
        Schema(problem=Shouted())


def test_a_type_with_its_own_text_form_and_order_works_in_tables_and_filters(memory, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Version(Feature):
        traits = Traits(ordered=True)

        def from_text(self, text, notation=None):
            return [int(part) for part in text.removeprefix("v").split(".")]

        def as_number(self, value):
            return value[0] * 1000.0 + value[1]

        def similarity(self, query, case):
            return float(query[0] == case[0])

    (path := tmp_path / "bugs.csv").write_text("id,since\na,v1.9\nb,v1.10\nc,v2.0\n")
    source = files.read(path, schema=Schema({"since": Version()}))
    book = memory.casebook("bugs", source.schema)
    book.retain_many(source)
    found = book.retrieve(features={"since": parse_value("v1.2", Version())}, where={"since": {"gt": [1, 9]}})
    assert [(match.case.id, match.similarity) for match in found.matches] == [("b", 1), ("c", 0)]


def test_a_subclass_of_number_is_read_filtered_and_counted_as_a_number(memory, tmp_path):
    class Price(Number):
        pass

    (path := tmp_path / "jobs.csv").write_text('id,price\na,"£1,250.00"\nb,£40\nc,£40\n')
    source = files.read(path, schema=Schema({"price": Price()}))
    book = memory.casebook("jobs", source.schema)
    book.retain_many(source)
    assert [entry.case.id for entry in book.scan({"price": {"gt": 100}})] == ["a"]
    assert book.values("price") == {40: 2, 1250: 1}
