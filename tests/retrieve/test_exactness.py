"""The index gives what the pairwise measures give, however it got to its state."""

import random
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import caselore
from caselore import (
    Case,
    Category,
    Date,
    Feature,
    Graph,
    Location,
    Number,
    Ordinal,
    Paths,
    Schema,
    Sequence,
    Series,
    Set,
    Taxonomy,
    Text,
    Vector,
)
from caselore.cases import tokenize
from caselore.cases.features import Rarity
from caselore.cases.features.text import MAX_COUNTED_LENGTH
from caselore.retrieve import columnar, topk
from caselore.retrieve.columns import texts

START = datetime(2020, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Initial(Feature, kind="initial"):
    def similarity(self, query, case):
        return 1.0 if query == case else 0.5 * (query[0] == case[0])


NUMBERS = [0, 1, 1.0, -1, 2, 2.5, -7.25, 10, 40, 1000, 1e-9, 1e100, -1e100]
LABELS = ["van", "truck", "car", "1", 1, 1.0, True, "\0true"]
DATES = ["2026-03-01", "2026-03-01T01:00+02:00", "2026-02-28T23:00Z", "2026-03-09", "1969-12-31", "0001-01-01"]
WORDS = ["leak", "leaks", "pipe", "the", "of", "EntityManager", "entity_manager", "C++", "*", "漏水", "café", " "]
PATHS = ["a", "a/", "a/b", "a/b/c.py", "a/b/d.py", "a//e.py", "/a/b", "b/a/c.py", "", "\0/a/", "é/漏"]
CURVES = ["gaussian", "linear", "exponential"]


def number(chance):
    return chance.choice(NUMBERS) if chance.random() < 0.6 else chance.uniform(-5, 50)


def members(chance):
    return chance.choices(LABELS, k=chance.randrange(5))


def paths(chance):
    return chance.choices(PATHS, k=chance.randrange(4))


def text(chance):
    return " ".join(chance.choices(WORDS, k=chance.randrange(6)))


def long_text(chance):
    """Runs of a few words each, so that passages differ from the whole."""
    runs = [chance.choices(chance.sample(WORDS, 2), k=chance.choice([1, 300])) for _ in range(chance.randint(1, 5))]
    return " ".join(word for run in runs for word in run)


def vector(chance):
    return [chance.choice([-1, 1, 0.3]), chance.choice([0, 1, 2]), chance.choice([0, -2.5, 1e6])]


def place(chance):
    return [chance.choice([-90, 0, 52.5, 52.5001, 90]), chance.choice([-180, 0, 13.4, 179.9])]


def graph(chance):
    nodes = {str(node): chance.choice("ab") for node in range(chance.randint(1, 4))}
    return {"nodes": nodes, "edges": [chance.choices(list(nodes), k=2) for _ in range(chance.randrange(4))]}


def one_of(options):
    return lambda chance: chance.choice(options)


KINDS = {
    "category": (Category, {}, one_of(LABELS)),
    "table": (Category, {"table": {"van": {"truck": 0.6, "car": 0.2}, "car": {"van": 0.9}}}, one_of(LABELS)),
    "unscaled": (Number, {}, number),
    "ratio": (Number, {"curve": "ratio"}, number),
    **{curve: (Number, {"curve": curve, "scale": 4}, number) for curve in CURVES},
    **{f"log {curve}": (Number, {"curve": curve, "scale": 2, "log": True, "unit": 0.1}, number) for curve in CURVES},
    **{f"ranks {curve}": (Number, {"curve": curve, "quantiles": [0, 1, 1, 5, 40]}, number) for curve in CURVES},
    **{f"date {curve}": (Date, {"curve": curve, "scale": 10}, one_of(DATES)) for curve in CURVES},
    "set": (Set, {}, members),
    "rare set": (Set, {"rarity": True}, members),
    "paths": (Paths, {}, paths),
    "even paths": (Paths, {"rarity": False}, paths),
    "sequence": (Sequence, {}, members),
    "text": (Text, {}, text),
    "long text": (Text, {}, long_text),
    "vector": (Vector, {}, vector),
    "ordinal": (Ordinal, {"levels": ["low", 2, "high", True]}, one_of(["low", 2.0, "high", True])),
    "taxonomy": (Taxonomy, {}, one_of(["a", "a/b", "a / b/c", "a/d", "b/a", "é/漏"])),
    "tree": (Taxonomy, {"tree": {"a": {"b": ["c", "d"]}, "e": None}}, one_of("abcde")),
    **{f"location {curve}": (Location, {"curve": curve, "scale": 3000}, place) for curve in CURVES},
    "series": (Series, {"scale": 5}, lambda chance: [number(chance) for _ in range(chance.randint(1, 6))]),
    "graph": (Graph, {}, graph),
    "own": (Initial, {}, one_of(["ab", "ac", "b"])),
}


def parts_of(problem, features):
    parts = {"problem": problem, **features}
    return {name: value for name, value in parts.items() if value is not None and str(value).strip()}


def rarity_of(feature, held):
    if isinstance(feature, Text):
        bags = [tokenize.bag_of_words(value) for value in held]
        tokens, length = [bag.counts for bag in bags], sum(min(bag.length, MAX_COUNTED_LENGTH) for bag in bags)
    else:
        tokens, length = list(map(feature.places if isinstance(feature, Paths) else feature.members, held)), 0
    holding = Counter(token for each in tokens for token in each)
    return Rarity(len(held), holding.__getitem__, length / max(len(held), 1))


class Model:
    """A casebook, beside a plain history of each of its cases."""

    def __init__(self, path, kinds, chance):
        self.path, self.kinds, self.chance = path, kinds, chance
        self.history, self.latest, self.marks, self.made = {}, {}, [START + timedelta(days=1)], 0
        self.lore = caselore.open(path)
        self.reweigh()

    def reweigh(self):
        weights = [0, 0.1, 1, 1, 3]
        features = {name: KINDS[name][0](**KINDS[name][1], weight=self.chance.choice(weights)) for name in self.kinds}
        self.schema = Schema(features, problem=Text(weight=self.chance.choice(weights)))
        self.book = self.lore.casebook("book", self.schema)

    def reopen(self):
        self.lore.close()
        self.lore = caselore.open(self.path)
        self.book = self.lore.casebook("book")

    def values(self):
        return {name: KINDS[name][2](self.chance) for name in self.kinds if self.chance.random() < 0.8}

    def case(self, case_id, created_at):
        features = self.values()
        problem = text(self.chance) if features else "pipe " + text(self.chance)
        meta = {"half": self.chance.randrange(2)}
        return Case(id=case_id, problem=problem, features=features, meta=meta, created_at=created_at)

    def add(self, count=None):
        cases = []
        for _ in range(count or self.chance.randint(1, 8)):
            self.made += 1
            case_id = f"{self.chance.choice(['a', 'B', 'é', ''])}{self.made}"
            cases.append(self.case(case_id, START + timedelta(days=self.chance.randrange(3))))
        self.book.retain_many(cases)
        for case in cases:
            self.history[case.id], self.latest[case.id] = [(case.created_at, case)], case

    def change(self):
        if not self.latest:
            return
        case_id = self.chance.choice(list(self.latest))
        action = self.chance.choice(["revise", "revise", "retire", "retire", "reinstate", "erase", "outcome"])
        active = self.history[case_id][-1][1] is not None
        if action == "erase":
            self.book.erase(case_id)
            del self.history[case_id], self.latest[case_id]
            return
        if action == "revise":
            self.latest[case_id] = self.case(case_id, self.latest[case_id].created_at)
            self.book.retain(self.latest[case_id])
        elif action == "outcome":
            self.book.record_outcome(case_id, True)
        else:
            getattr(self.book, action)(case_id)
            active = action == "reinstate"
        self.marks.append(datetime.now(UTC))
        self.history[case_id].append((self.marks[-1], self.latest[case_id] if active else None))

    def cases(self, as_of=None):
        known = ([case for at, case in log if as_of is None or at <= as_of] for log in self.history.values())
        return [versions[-1] for versions in known if versions and versions[-1]]

    def brute_force(self, asked, cases):
        active = [parts_of(case.problem, case.features) for case in self.cases()]
        held = {case.id: parts_of(case.problem, case.features) for case in cases}
        breakdowns = {case.id: {} for case in cases}
        for name, value in asked.items():
            feature, extra = self.schema.parts[name], []
            if isinstance(feature, Text | Set):
                extra = [rarity_of(feature, [parts[name] for parts in active if name in parts])]
            for case_id, parts in held.items():
                breakdowns[case_id][name] = feature.similarity(value, parts[name], *extra) if name in parts else None
        return breakdowns

    def check(self):
        chance = self.chance
        problem, features = text(chance) if chance.random() < 0.4 else None, self.values()
        k, floor = chance.choice([1, 2, 5, 50]), chance.choice([0, 0, 0, 0.2137, 0.6137])
        as_of, where = chance.choice([None, chance.choice(self.marks)]), chance.choice([None, None, {"meta.half": 1}])
        matches = self.book.retrieve(problem, features, k=k, min_similarity=floor, as_of=as_of, where=where).matches

        asked = parts_of(problem, features)
        cases = {case.id: case for case in self.cases(as_of) if not where or case.meta["half"]}
        breakdowns = self.brute_force(asked, cases.values())
        weights = {name: self.schema.parts[name].weight for name in asked}
        weights = weights if any(weights.values()) else dict.fromkeys(asked, 1)
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        totals = {id: sum(shares[name] * (parts[name] or 0) for name in asked) for id, parts in breakdowns.items()}
        # Vectors are kept in single precision.
        close = {"abs": 1e-6 if "vector" in asked else 1e-10}

        best = sorted((total for total in totals.values() if total >= floor), reverse=True)[:k]
        assert [match.similarity for match in matches] == pytest.approx(best, **close)
        for match in matches:
            expected = breakdowns[match.case.id]
            assert match.case == cases[match.case.id]
            assert match.score == match.similarity == pytest.approx(totals[match.case.id], **close)
            assert {name: part.weight for name, part in match.breakdown.items()} == pytest.approx(shares)
            for name, part in match.breakdown.items():
                assert part.missing == (expected[name] is None)
                assert part.similarity == pytest.approx(expected[name] or 0, **close)
            added = sum(part.similarity * part.weight for part in match.breakdown.values())
            assert match.similarity == pytest.approx(added, abs=1e-11)

        found = [match.case.id for match in matches]
        ties = {}
        for case in sorted(cases.values(), key=lambda case: (START - case.created_at, case.id)):
            parts = parts_of(case.problem, case.features)
            # A cosine that is equal on paper may differ by rounding, so only equal vectors are held to tie.
            scored = [parts.get(name) if name == "vector" else breakdowns[case.id][name] or 0 for name in asked]
            ties.setdefault(repr([each for each, name in zip(scored, asked, strict=True) if shares[name]]), []).append(
                case.id
            )
        assert len(set(found)) == len(found)
        for tied in ties.values():
            taken = [case_id for case_id in found if case_id in tied]
            assert taken == tied[: len(taken)]


def live_through(kinds, seed, few, steps):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(topk, "_FEW", few)
        patch.setattr(texts, "_MIN_LOOKUP_ROWS", few)
        model = Model(f"{folder}/lore.db", kinds, random.Random(seed))
        try:
            for step in steps:
                getattr(model, step)()
            model.check()
        finally:
            model.lore.close()


BOTH_PATHS = pytest.mark.parametrize("few", [topk._FEW, 0], ids=["whole", "pruned"])
STEPS = st.sampled_from(["add", "change", "change", "change", "check", "check", "reopen", "reweigh"])


@BOTH_PATHS
@pytest.mark.parametrize("kind", KINDS)
def test_each_feature_type_ranks_as_its_pairwise_measure(kind, few):
    steps = ["check", *["add"] * 4, *["check"] * 4, "reopen", *["change", "check"] * 4]
    live_through([kind], kind, few, steps)


@BOTH_PATHS
@settings(max_examples=40)
@given(
    kinds=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=6, unique=True),
    seed=st.integers(0, 2**32),
    steps=st.lists(STEPS, min_size=8, max_size=25),
)
def test_retrieve_equals_brute_force_after_any_history(few, kinds, seed, steps):
    live_through(kinds, seed, few, ["add", *steps])


def test_a_large_casebook_ranks_as_brute_force(location):
    model = Model(location, ["table", "ratio", "gaussian", "set", "rare set", "vector", "own"], random.Random(1))
    for count in (3200, 1300):
        model.add(count)
        model.check()
        model.reopen()
        for _ in range(2):
            model.add()
            for _ in range(5):
                model.change()
            model.check()
    model.lore.close()


@pytest.mark.parametrize("k", [1, 7, 300, 3400])
def test_thousands_of_ties_go_to_the_newer_case_and_then_the_id(memory, k):
    chance = random.Random(k)
    book = memory.casebook("ties", Schema({"trade": Category(), "rooms": Number(scale=1)}))
    cases = [
        Case(
            id=chance.choice(["", "é", "job-", "漏"]) + str(place),
            features={"trade": "roof" if place % 900 else "tile", "rooms": 1},
            created_at=START + timedelta(days=place % 1000 == 1),
        )
        for place in chance.sample(range(3500), 3500)
    ]
    book.retain_many(cases)
    cases.sort(key=lambda case: (case.features["trade"] != "tile", START - case.created_at, case.id))
    matches = book.retrieve(features={"trade": "tile", "rooms": 2}, k=k).matches
    assert [match.case.id for match in matches] == [case.id for case in cases[:k]]


def test_sums_that_are_equal_on_paper_tie(memory):
    book = memory.casebook(
        "sums", Schema({name: Category(weight=w) for name, w in zip("abc", (0.1, 0.2, 0.3), strict=True)})
    )
    for day, names in enumerate(["ab", "c", "ab", "c"]):
        book.retain(Case(id=str(day), features=dict.fromkeys(names, "x"), created_at=START + timedelta(days=day)))
    matches = book.retrieve(features=dict.fromkeys("abc", "x")).matches
    assert all(one.case.created_at > other.case.created_at for one, other in pairwise(matches))


@pytest.mark.parametrize("kind", KINDS)
def test_an_identical_value_reaches_a_min_similarity_of_one(memory, kind):
    make, chosen, draw = KINDS[kind]
    book, chance = memory.casebook("same", Schema({"x": make(**chosen)})), random.Random(0)
    held = [value for _ in range(12) if str(value := draw(chance)).strip()]
    book.retain_many(Case(id=str(place), features={"x": value}) for place, value in enumerate(held))
    for place, value in enumerate(held):
        assert str(place) in [
            match.case.id for match in book.retrieve(None, {"x": value}, k=12, min_similarity=1).matches
        ]


def test_a_feature_added_later_is_missing_from_older_cases(lore):
    book = lore.casebook("jobs", Schema({"trade": Category()}))
    book.retain(Case(id="old", features={"trade": "roof"}))
    book.retrieve(features={"trade": "roof"})
    book = lore.casebook("jobs", Schema({name: make(**chosen) for name, (make, chosen, _) in KINDS.items()}))
    features = {name: draw(random.Random(5)) for name, (_, _, draw) in KINDS.items()}
    book.retain(Case(id="new", features=features))
    new, old = book.retrieve(features=features).matches
    assert (new.case.id, new.similarity, old.similarity) == ("new", 1, 0)
    assert all(part.missing for part in old.breakdown.values())


def test_neither_a_write_nor_reopening_rebuilds_the_index(location, monkeypatch):
    indexed, append = [], columnar.ColumnarIndex._append
    monkeypatch.setattr(columnar.ColumnarIndex, "_append", lambda self, new: indexed.extend(new) or append(self, new))

    def newly_indexed(book):
        indexed.clear()
        book.retrieve("leak")
        return len(indexed)

    with caselore.open(location) as lore:
        book = lore.casebook("jobs", Schema())
        book.retain_many(Case(id=str(place), problem=f"leak {place}") for place in range(300))
        assert newly_indexed(book) == 300
        book.retain(Case(id="new", problem="leak"))
        book.retain(Case(id="7", problem="revised"))
        book.record_outcome("8", True)
        book.retire("9", "stale")
        assert newly_indexed(book) == 2
    with caselore.open(location) as lore:
        assert newly_indexed(lore.casebook("jobs")) == 0
