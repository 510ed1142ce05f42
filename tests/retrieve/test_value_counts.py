"""`book.values`, from the local index and with Qdrant."""

import random
from collections import Counter

import pytest

import caselore
from caselore import Category, InputError, Number, Schema, Set, Text, admin

SCHEMA = Schema({"trade": Category(), "rooms": Number(), "tags": Set(), "remark": Text()})
NAMES = ["trade", "rooms", "tags", "meta.zone", "agent", "action"]


@pytest.fixture(params=[None, "qdrant-local::memory:"], ids=["local", "qdrant"])
def book(request, location):
    if request.param:
        pytest.importorskip("qdrant_client")
    with caselore.open(location, index=request.param) as lore:
        yield lore.casebook("jobs", SCHEMA)


def by_scanning(book, name, where):
    counts = Counter()
    for entry in book.scan(where):
        case = entry.case
        value = {
            **case.features,
            "meta.zone": case.meta.get("zone"),
            "agent": [each.agent for each in (*entry.outcomes, *case.plan)],
            "action": [step.action for step in case.plan],
        }.get(name)
        counts.update(set(value if isinstance(value, list | tuple) else [value]) - {None})
    return counts


def change(book, chance):
    id, agents = f"c{chance.randrange(12)}", ["acme", "Acme", "bolt", None]
    if id not in book or chance.random() < 0.3:
        features = {"trade": chance.choice("abc"), "rooms": chance.choice([1, 2.5]), "tags": chance.sample("xyz", 2)}
        plan = [{"action": chance.choice("pq"), "agent": chance.choice(agents)} for _ in range(chance.randrange(3))]
        case = {"id": id, "features": dict(chance.sample(list(features.items()), 2)), "plan": plan}
        book.retain(case | {"meta": {"zone": chance.choice([2, "north", ["north", "east"]])}})
    elif chance.random() < 0.5:
        book.record_outcome(id, True, agent=chance.choice(agents), key=chance.choice("kl"))
    elif (outcomes := book.get(id).outcomes) and chance.random() < 0.3:
        book.retract(id, outcomes[0].key)
    else:
        chance.choices([book.retire, book.reinstate, book.erase], [5, 5, 1])[0](id)


def test_the_counts_follow_every_kind_of_change(book):
    chance = random.Random(1)
    for _ in range(25):
        for name in NAMES:
            counts = book.values(name)
            assert counts == by_scanning(book, name, {"status": "active"})
            assert list(counts.values()) == sorted(counts.values(), reverse=True)
        for _ in range(4):
            change(book, chance)
    for name in NAMES:
        assert admin.values(book, name, hidden=True) == by_scanning(book, name, None)


def test_a_saved_index_gives_the_counts(tmp_path):
    with caselore.open(tmp_path / "lore.db") as lore:
        lore.casebook("jobs").retain({"features": {"agent": "x"}, "plan": [{"action": "fix", "agent": "acme"}]})
        lore.casebook("jobs").retrieve()
    with caselore.open(tmp_path / "lore.db") as lore:
        found = [lore.casebook("jobs").values(name) for name in ("agent", "case.agent", "action")]
    assert found == [{"x": 1}, {"acme": 1}, {"fix": 1}]


@pytest.mark.parametrize(("name", "message"), [("trad", 'Did you mean "trade"'), ("remark", "not counted")])
def test_a_name_without_countable_values_is_refused(memory, name, message):
    with pytest.raises(InputError, match=message):
        memory.casebook("jobs", SCHEMA).values(name)


def test_a_near_miss_says_what_was_meant(memory):
    book = memory.casebook("jobs")
    book.retain({"id": "j01", "features": {"rooms": 1}}, [{"results": {"cost": 1}}])
    with pytest.raises(InputError, match=r"is a result.*calibrate"):
        book.values("cost")
    with pytest.raises(InputError, match="features="):
        book.retrieve({"rooms": 1})
    with pytest.raises(caselore.NotFoundError, match='Did you mean "j01"'):
        book.retrieve(like="J01")
