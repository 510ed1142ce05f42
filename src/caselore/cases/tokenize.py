"""Text to words, in any script. A code identifier gives its parts and also itself, whole."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain, compress, pairwise
from typing import NamedTuple

import Stemmer

# Marks a term that adds nothing to a text's length: a whole identifier, or a word too common to tell texts apart.
_IDENTIFIER_MARK, _STOP_MARK = "=", "~"

_STOP_WORDS = frozenset(
    """a about above after again all also although am among an and another any anyone anything are as at be because
    been before being below between both but by can cannot could did do does doing done down during each either else
    few for from further had has have having he her here hers him his how however i if in into is it its itself just
    many may me might more most much must my neither no nor not of off on once one only onto or other others our ours
    out over own per rather same several shall she should since so some such than that the their theirs them then there
    thereby therefore these they this those though through thus to too under until up upon us very via was we well were
    what when where whereas whether which while who whom whose why will with within without would yet you your yours
    aren't can't couldn't didn't doesn't don't hasn't haven't i'm i've isn't it's wasn't weren't won't""".split()  # noqa: SIM905
)

_STOP_TERMS = frozenset(_STOP_MARK + word for word in _STOP_WORDS)

# Scripts written without spaces are cut into single characters and overlapping pairs.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
# Indic vowel signs are part of their word, though `\w` leaves them out.
_LETTER = r"(?:[^\W_]|[\u0900-\u0963\u0966-\u0dff\u0f71-\u0fbc])"
_UNSPACED_RUN = re.compile(f"([{_UNSPACED}]+)")
_ACCENTS = re.compile("[\u00ad\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u200b-\u200f\ufe00-\ufe0f\ufeff]")
_WORD = re.compile(rf"{_LETTER}+(?:'{_LETTER}+)*(?:\+\+(?![^\W\d])|#(?!\w))?")
_IDENTIFIER = re.compile(r"@?\w+(?:(?:\.|::|-|/)\w+)*")
_SEGMENT = re.compile(r"\w+")
_CAMEL_CASE_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z][a-zA-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_CODE_LIKE = re.compile(r"@|[^\W_]_+[^\W_]|[^\W\d]{2}(?:\.|::)[^\W\d]{2}")
_LOWER_CODE = re.compile(r"[a-z]{2,}(?:\.[a-z]{2,})+|[a-z]+(?:_[a-z]+)+")
_PUNCTUATION = '.,;:!?()[]{}<>*`"'
# A longer word or identifier is cut to this.
_MAX_TERM_CHARS = 120
# In terms: the size of a passage, and of the longest text that has none.
PASSAGE, _MAX_WITHOUT_PASSAGES = 200, 600

_stemmer = threading.local()


class Bag(NamedTuple):
    """The terms of a text with their counts, and its length, to which stop words and whole identifiers add nothing."""

    counts: Counter[str]
    length: int

    def telling(self) -> dict[str, int]:
        """The terms to search by. Common words and symbols are searched only when there is nothing else."""
        return {term: count for term, count in self.counts.items() if term[0] != _STOP_MARK} or self.counts


class _TermCache(dict[str, tuple[str, ...]]):
    """Remembers the terms of each space-separated chunk, since most recur."""

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        terms = _split_chunk(chunk)
        if len(chunk) <= 40:
            if len(self) > 200_000:
                self.clear()
            self[chunk] = terms
        return terms


_cache = _TermCache()
terms_of = _cache.__getitem__


def bag_of_words(text: str) -> Bag:
    """The terms of a text, with their counts.

    >>> sorted(bag_of_words("The EntityManager leaks in C++").telling())
    ['c++', 'entiti', 'entitymanag', 'leak', 'manag']
    """
    return _to_bag(terms_in_order(text))


def search_terms(text: str) -> frozenset[str]:
    """The distinct terms, less the common words unless there are no others. Quicker than a bag."""
    terms = frozenset(terms_in_order(text))
    return terms - _STOP_TERMS or terms


def wording(text: str) -> str:
    """A form that two texts share if they differ only in capitals, spacing and final punctuation.

    >>> wording("Turn  the lights OFF!")
    'turn the lights off'
    """
    return " ".join(text.casefold().split()).rstrip(".?!。？！ ")


def strip_accents(text: str) -> str:
    """The text without accents or invisible marks, and with plain apostrophes, however it was encoded."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text))).replace("’", "'")


def passages(text: str) -> list[Bag]:
    """The bags of a long text's passages. A short text has none."""
    terms = list(terms_in_order(text))
    return [_to_bag(terms[start : start + PASSAGE]) for start in passage_starts(len(terms))]


def passage_starts(terms: int) -> list[int]:
    """Passages overlap by half, so that words that stand close together always share one."""
    return [*range(0, terms - PASSAGE, PASSAGE // 2), terms - PASSAGE] if terms > _MAX_WITHOUT_PASSAGES else []


def is_stop_term(term: str) -> bool:
    return term[0] == _STOP_MARK


def adds_length(term: str) -> bool:
    return term[0] not in (_IDENTIFIER_MARK, _STOP_MARK)


def terms_in_order(text: str) -> Iterable[str]:
    return chain.from_iterable(map(terms_of, text.split()))


def _to_bag(terms: Iterable[str]) -> Bag:
    counts = Counter(terms)
    return Bag(counts, sum(compress(counts.values(), map(adds_length, counts))))


def _split_chunk(chunk: str) -> tuple[str, ...]:
    """The terms of a run of text that has no spaces in it."""
    if chunk.isascii():
        # Shortcuts for the usual new chunks: a word with a capital or punctuation, and a.b or a_b.
        word = chunk.strip(_PUNCTUATION)
        if word.isalpha() and word[1:].islower():
            return (_stem(chunk),) if word.lower() == chunk else _cache[word.lower()]
        if _LOWER_CODE.fullmatch(word):
            return (
                *terms_in_order(word.replace(".", " ").replace("_", " ")),
                _IDENTIFIER_MARK + word[:_MAX_TERM_CHARS],
            )
        return tuple(_split_words(chunk)) or (_STOP_MARK + chunk[:_MAX_TERM_CHARS],)
    bare = strip_accents(chunk)
    terms: list[str] = []
    for place, run in enumerate(_UNSPACED_RUN.split(bare)):
        terms += [*run, *map("".join, pairwise(run))] if place % 2 else _split_words(run)
    return tuple(terms) or (_STOP_MARK + bare[:_MAX_TERM_CHARS],)


def _split_words(chunk: str) -> list[str]:
    """The terms of a chunk in a script that is written with spaces: its words, then its identifiers."""
    if chunk.isalpha() and chunk.islower():
        return [_stem(chunk)]
    terms = [_stem(word) for word in _WORD.findall(_CAMEL_CASE_BREAK.sub(" ", chunk))]
    for identifier in _IDENTIFIER.findall(chunk):
        for piece in dict.fromkeys([identifier, *_SEGMENT.findall(identifier)]):
            if _CODE_LIKE.search(piece):
                terms.append(_IDENTIFIER_MARK + piece.casefold()[:_MAX_TERM_CHARS])
            elif _CAMEL_CASE_BREAK.search(piece) and piece.isalnum():
                # A plain word too, so that "javascript" finds "JavaScript".
                terms.append(_stem(piece))
    return terms


def _stem(word: str) -> str:
    word = word.casefold()[:_MAX_TERM_CHARS]
    if word in _STOP_WORDS:
        return _STOP_MARK + word
    if not hasattr(_stemmer, "stem"):
        _stemmer.stem = Stemmer.Stemmer("english", 0).stemWord
    return _stemmer.stem(word) or word
