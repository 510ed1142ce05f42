"""Among many cases, the top k is the start of the full ranking, which prunes nothing."""

import random
from datetime import UTC, datetime, timedelta

import pytest

import caselore
from caselore import Case, Category, Date, Number, Schema, Set, Text
from caselore.retrieve import topk
from caselore.retrieve.columns import texts

START = datetime(2020, 1, 1, tzinfo=UTC)
PARTS = {
    "problem": (Text(weight=2), lambda c: " ".join(f"w{int(c.paretovariate(0.5))}" for _ in range(c.randint(1, 6)))),
    "skewed": (Category(), lambda c: min(int(c.expovariate(1.5)), 9)),
    "alike": (Category(table={"a": {"b": 0.5}}, weight=0.3), lambda c: c.choice("aaaabc")),
    "rooms": (Number(scale=2), lambda c: c.choice([1, 2, 2, 3, 5])),
    "price": (Number(scale=1, log=True), lambda c: c.lognormvariate(5, 2)),
    "balance": (Number(curve="ratio"), lambda c: c.choice([0, c.gauss(0, 50), c.gauss(0, 50)])),
    "due": (Date(scale=30), lambda c: (START + timedelta(days=c.randrange(900))).date().isoformat()),
    "tags": (Set(), lambda c: c.sample("abcdef", c.randrange(3))),
    **{f"n{place}": (Number(scale=0.3, curve="linear"), random.Random.random) for place in range(6)},
}
SCHEMA = Schema({name: part[0] for name, part in PARTS.items() if name != "problem"}, problem=PARTS["problem"][0])


def drawn(chance, names):
    features = {name: PARTS[name][1](chance) for name in names}
    return {"problem": features.pop("problem", None), "features": features}


def cases(chance, ids):
    for case_id in ids:
        parts = drawn(chance, [name for name in PARTS if name == "skewed" or chance.random() < 0.95])
        created = START + timedelta(days=chance.randrange(3))
        yield Case(id=str(case_id), **parts, meta={"half": chance.randrange(2)}, created_at=created)


@pytest.fixture(scope="module")
def book():
    with caselore.open(":memory:") as lore:
        book = lore.casebook("many", SCHEMA)
        book.retain_many(cases(random.Random(0), range(9000)))
        yield book


@pytest.mark.parametrize(
    "names",
    [[], *([name] for name in list(PARTS)[:9]), ["skewed", "alike", "rooms"], list(PARTS)[:5], list(PARTS)],
    ids=lambda names: " ".join(names[:6]),
)
def test_pruning_changes_no_answer_as_cases_come_and_go(book, names, monkeypatch):
    chance = random.Random(str(names))

    def answer(few, **query):
        monkeypatch.setattr(topk, "_FEW", few)
        monkeypatch.setattr(texts, "_MIN_LOOKUP_ROWS", few)
        return book.retrieve(**query, track=False).matches

    for _ in range(8):
        query = drawn(chance, names) | {
            "k": chance.choice([1, 3, 10, 60]),
            "where": chance.choice([None, None, {"meta.half": 1}]),
            "min_similarity": chance.choice([0, 0, 0.6]),
        }
        found = answer(3000, **query)
        assert found == answer(10**6, **query)
        book.retain_many(cases(chance, [f"-{chance.random()}" for _ in range(4)]))
        for match in found[:1]:
            book.retire(match.case.id)
        assert answer(3000, **query) == answer(10**6, **query)
