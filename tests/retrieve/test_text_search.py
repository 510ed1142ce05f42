import random
import unicodedata

import pytest

from caselore import Case, Schema
from caselore.retrieve.columns import texts

OTHERS = ["Leak under the kitchen sink", "The roof tiles are cracked", "Boiler makes a noise", "Repaint the fence"]


@pytest.fixture
def search(memory):
    def search(query, *texts):
        book = memory.casebook("texts", Schema())
        book.retain_many(Case(id=text, problem=text) for text in [*texts, *OTHERS])
        return {match.case.id: match.similarity for match in book.retrieve(query, k=20).matches if match.similarity}

    return search


@pytest.mark.parametrize("query", ["don't", "C++", "a/b", '"unbalanced', "NOT", "foo:bar", "*", "@Inject", "%", "\\"])
def test_punctuation_and_operators_are_searched_as_text(search, query):
    assert next(iter(search(query, f"Trouble with {query} here"))) == f"Trouble with {query} here"


def test_languages_that_differ_in_punctuation_stay_apart(search):
    found = search("C++", "Crash in C++.", "Crash in C++17", "Crash in C#", "Crash in C")
    assert set(found) == {"Crash in C++.", "Crash in C++17"}
    assert set(search("C#")) == {"Crash in C#"}


@pytest.mark.parametrize("query", ["entity manager", "EntityManager", "entity_manager"])
def test_an_identifier_is_found_by_its_words_and_ranks_first_when_exact(search, query):
    texts = [f"{name} is closed" for name in ("entity manager", "EntityManager", "entity_manager")]
    found = search(query, *texts)
    assert set(found) == set(texts)
    assert found[f"{query} is closed"] == max(found.values())
    if " " not in query:
        assert sorted(found.values())[-2] < found[f"{query} is closed"]


def test_a_word_that_appears_nowhere_does_not_hide_the_rest(search):
    found = search("Why would there be a zyzzyva leaking under my kitchen sink?")
    assert list(found) == [OTHERS[0]]
    assert found[OTHERS[0]] > 0.5


@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("漏水", "厨房水槽下面漏水了", "屋顶瓦片破裂"),
        ("データベース", "データベースに接続できません", "屋根が壊れた"),
        ("ﾃﾞｰﾀ", "データが消えた", "屋根が壊れた"),
        ("누수", "싱크대에 누수가 있습니다", "지붕 파손"),
        ("पानी", "रसोई में पानी टपक रहा है।", "पान की दुकान"),
        ("ТРУБА", "Течёт труба", "Сломана крыша"),
        ("STRASSE", "Die Straße ist nass", "Das Dach"),
    ],
)
def test_any_script_is_found(search, query, wanted, other):
    assert list(search(query, wanted, other)) == [wanted]


@pytest.mark.parametrize("query", ["café", unicodedata.normalize("NFD", "café"), "cafe", "CAFÉ"])
def test_accents_do_not_matter(search, query):
    texts = ["café", unicodedata.normalize("NFD", "café"), "cafe"]
    assert search(query, *texts) == dict.fromkeys(texts, 1)


def test_an_unrelated_query_scores_low(search):
    assert search("What is the capital of Mongolia?") == {}
    assert max(search("Quarterly tax filing deadline for a kitchen supplier").values()) < 0.3


def filler(chance, count):
    return [f"w{chance.randrange(3000)}x" for _ in range(count)]


@pytest.mark.parametrize("place", [0, 198, 7000, 15_000])
def test_a_long_text_is_found_by_any_part_ahead_of_short_partial_matches(memory, monkeypatch, place):
    monkeypatch.setattr(texts, "_BATCH_CHARS", 5000)
    chance, book = random.Random(place), memory.casebook("notes", Schema())
    asked, long = ["scheduler", "starves", "pool", "closed"], filler(chance, 15_000)
    long[place:place] = asked
    book.retain_many(Case(problem=" ".join([asked[n % 4], *filler(chance, 150)])) for n in range(60))
    book.retain(Case(id="long", problem=" ".join(long)))
    assert book.retrieve(" ".join(asked)).matches[0].case.id == "long"
    assert book.retrieve(" ".join(long)).matches[0].similarity == 1


@pytest.mark.parametrize("usual", [150, 500])
def test_long_texts_with_the_words_far_apart_do_not_crowd_out_a_short_answer(memory, usual):
    chance, book = random.Random(0), memory.casebook("notes", Schema())
    asked = ["scheduler", "starves", "pool"]
    book.retain_many(Case(problem=" ".join(filler(chance, usual))) for _ in range(60))
    for _ in range(12):
        book.retain(Case(problem=" ".join(each for word in asked * 5 for each in [word, *filler(chance, 1000)])))
    book.retain(Case(id="short", problem=" ".join([*asked, *filler(chance, usual)])))
    assert book.retrieve(" ".join(asked)).matches[0].case.id == "short"


@pytest.mark.parametrize("copies", [8, 30, 300])
def test_a_task_that_repeats_remains_a_precedent(memory, copies):
    book = memory.casebook("repeats")
    book.retain_many({"id": str(place), "problem": "Fix the leaking sink"} for place in range(copies))
    assert "leaking sink" in book.brief("Fix the leaking sink today")
    assert book.brief("Fix the kafka consumer lag") == "No similar past case was found."
