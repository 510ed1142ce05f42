"""The tokenizer, with its shortcuts and caches, gives the terms that its rules give when applied one by one."""

import random
import re
import string
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise, product

import Stemmer
from hypothesis import given, settings
from hypothesis import strategies as st

from caselore.cases import tokenize

LETTER = r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff\u0f71-\u0fbc])"
WORD = re.compile(rf"{LETTER}+(?:'{LETTER}+)*(?:\+\+(?![^\W\d])|#(?!\w))?")
IDENTIFIER = re.compile(r"@?\w+(?:(?:\.|::|-|/)\w+)*")
CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-zA-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
CODE_LIKE = re.compile(r"@|[^\W_]_+[^\W_]|[^\W\d]{2}(?:\.|::)[^\W\d]{2}")
MAX_CHARS = 120
PIECES = [
    *("a", "I", "the", "The", "os", "running", "Entities", "HTTP", "Server", "utf8", "3", "42", "don't", "C", "x" * 70),
    *("é", "e\u0301", "É", "ß", "İ", "ǅ", "²", "½", "Ж", "कि", "漢字", "ไ", "’", "\u200b", "…", "🙂", "ﬁ"),
    *("_", "_", "__", ".", ".", "::", "++", "-", "/", "@", "'", "#", " ", "\x00", *string.punctuation),
]
stemmer = Stemmer.Stemmer("english")


def stem(word):
    word = word.casefold()[:MAX_CHARS]
    return f"~{word}" if word in tokenize._STOP_WORDS else stemmer.stemWord(word) or word


def spaced_terms(run):
    terms = [stem(word) for word in WORD.findall(CAMEL_CASE_BREAK.sub(" ", run))]
    for identifier in IDENTIFIER.findall(run):
        for piece in dict.fromkeys([identifier, *re.findall(r"\w+", identifier)]):
            if CODE_LIKE.search(piece):
                terms.append("=" + piece.casefold()[:MAX_CHARS])
            elif CAMEL_CASE_BREAK.search(piece) and piece.isalnum():
                terms.append(stem(piece))
    return terms


def reference(text):
    terms = []
    for chunk in map(tokenize.strip_accents, text.split()):
        own = []
        for place, run in enumerate(tokenize._UNSPACED_RUN.split(chunk)):
            own += [*run, *map("".join, pairwise(run))] if place % 2 else spaced_terms(run)
        terms += own or ["~" + chunk[:MAX_CHARS]]
    return terms


def assert_same_terms(text):
    assert list(tokenize.terms_in_order(text)) == reference(text), text


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_has_the_terms_of_the_reference(text):
    assert_same_terms(text)


def test_mixtures_of_words_code_and_scripts_have_the_terms_of_the_reference():
    chance = random.Random(0)
    for _ in range(5_000):
        assert_same_terms("".join(chance.choices(PIECES, k=chance.randint(1, 7))))


def test_every_short_chunk_has_the_terms_of_the_reference():
    for size in range(1, 5):
        for characters in product("aB1_.'+#@", repeat=size):
            assert_same_terms("".join(characters))


def test_threads_get_the_same_terms():
    texts = [" ".join(f"fixing{letter}{number}Leaks" for number in range(300)) for letter in "abcd"]
    tokenize.clear_caches()
    with ThreadPoolExecutor(len(texts)) as pool:
        found = list(pool.map(lambda text: list(tokenize.terms_in_order(text)), texts))
    assert found == list(map(reference, texts))
