"""Text to words, in any script. A code identifier gives its parts and also itself, whole."""

import re
import string
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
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
# Before the capital in "fooBar", "utf8Encoder" and "HTTPServer". Looking ahead first rules out most places quickly.
_CAMEL_CASE_BREAK = re.compile(r"(?=[A-Z][a-zA-Z])(?:(?<=[a-z0-9])|(?<=[A-Z]{2})(?=.[a-z]{2}))")
# As in "os.path" and "std::move", but not "e.g" or "3.14". It starts at the mark, which a search skips to quickly.
_QUALIFIED_NAME = re.compile(r"\.(?<=[^\W\d]{2}\.)[^\W\d]{2}|::(?<=[^\W\d]{2}::)[^\W\d]{2}")
# Characters that change no term when they stand at either end of a chunk. Left out: @ as in @Inject, + and # as in C++.
_PUNCTUATION = "".join(sorted(set(string.punctuation) - set("@+#_")))
# Turns every ASCII character that is not a letter or a digit into a space.
_KEEP_ALPHANUMERIC = bytes(code if chr(code).isalnum() else ord(" ") for code in range(256))
# Without one of these, the words of an ASCII chunk are just its runs of letters and digits.
_WORD_MARK = re.compile(r"['+#]")
# A longer word or identifier is cut to this.
_MAX_TERM_CHARS = 120
# In terms: the size of a passage, and of the longest text that has none.
PASSAGE, _MAX_WITHOUT_PASSAGES = 200, 600
# A longer chunk seldom recurs, so its terms are not cached.
_MAX_CACHED_CHARS = 40


class Bag(NamedTuple):
    """The terms of a text with their counts, and its length, to which stop words and whole identifiers add nothing."""

    counts: Counter[str]
    length: int

    def telling(self) -> dict[str, int]:
        """The terms to search by. Common words and symbols are searched only when there is nothing else."""
        return {term: count for term, count in self.counts.items() if term[0] != _STOP_MARK} or self.counts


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


def wording(words: Iterable[str]) -> str:
    """A form that two texts' words share if the texts differ only in capitals, spacing and final punctuation.

    >>> wording("Turn  the lights OFF!".split())
    'turn the lights off'
    """
    return " ".join(words).casefold().rstrip(".?!。？！ ")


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
    """The terms of a run of text that has no spaces in it. One with no words is a symbol, kept as a stop term."""
    if not chunk.isascii():
        return _split_any_script(strip_accents(chunk))
    bare = chunk.strip(_PUNCTUATION)
    if bare.isalnum():
        # One word, as most chunks are. Only a capital after its first letter can make it an identifier.
        if bare.islower() or bare.isdigit() or bare[1:].islower():
            return (_stem(bare),) if bare == chunk else _words[bare]
        return _words[bare] + _identifiers[bare]
    if _WORD_MARK.search(bare):
        words = _WORD.findall(bare)
    else:
        words = bare.encode().translate(_KEEP_ALPHANUMERIC).decode().split()
    return tuple(_terms_of_words(words, bare)) or (_STOP_MARK + chunk[:_MAX_TERM_CHARS],)


def _split_any_script(chunk: str) -> tuple[str, ...]:
    terms: list[str] = []
    # The runs alternate between scripts that are written with spaces and those that are not.
    for place, run in enumerate(_UNSPACED_RUN.split(chunk)):
        terms += [*run, *map("".join, pairwise(run))] if place % 2 else _terms_of_words(_WORD.findall(run), run)
    return tuple(terms) or (_STOP_MARK + chunk[:_MAX_TERM_CHARS],)


def _terms_of_words(words: list[str], chunk: str) -> list[str]:
    """The terms of a chunk's words, then those of its identifiers."""
    terms: list[str] = []
    for word in words:
        terms += _words[word]
    for identifier in _IDENTIFIER.findall(chunk):
        if not (identifier.isalnum() and (identifier.islower() or identifier.isdigit())):
            terms += _identifiers[identifier]
    return terms


def _split_word(word: str) -> tuple[str, ...]:
    """The stem of a word, or of each of its parts if it is in camel case."""
    if word.islower() or word[1:].islower() or word.isdigit():
        return (_stem(word),)
    return tuple(map(_stem, _CAMEL_CASE_BREAK.split(word)))


def _split_identifier(identifier: str) -> tuple[str, ...]:
    """The terms that stand for an identifier as a whole, then for each segment of one such as `os.path_like`."""
    is_code = identifier[0] == "@" or _QUALIFIED_NAME.search(identifier)
    terms = []
    for segment in dict.fromkeys(_SEGMENT.findall(identifier)):
        if "_" in segment.strip("_"):
            is_code = True
            if segment != identifier:
                terms.append(_whole(segment))
        elif not segment.islower() and segment.isalnum() and _CAMEL_CASE_BREAK.search(segment):
            # A plain word too, so that "javascript" finds "JavaScript".
            terms.append(_stem(segment))
    return (_whole(identifier), *terms) if is_code else tuple(terms)


def _whole(identifier: str) -> str:
    return _IDENTIFIER_MARK + identifier.casefold()[:_MAX_TERM_CHARS]


def _stem(word: str) -> str:
    word = word.casefold()[:_MAX_TERM_CHARS]
    if word in _STOP_WORDS:
        return _STOP_MARK + word
    # The stemmer only ever changes an ending of letters.
    return word if word[-1].isdigit() else _stemmer.stem(word) or word


class _Stemmer(threading.local):
    """A Snowball stemmer for each thread, since one cannot be shared."""

    def __init__(self) -> None:
        self.stem: Callable[[str], str] = Stemmer.Stemmer("english", 0).stemWord


class _TermCache(dict[str, tuple[str, ...]]):
    """Remembers what `split` gives for up to `size` texts. It is quicker than `functools.cache`, and bounded."""

    def __init__(self, split: Callable[[str], tuple[str, ...]], size: int) -> None:
        self._split, self._size = split, size

    def __missing__(self, text: str) -> tuple[str, ...]:
        terms = self._split(text)
        if len(text) <= _MAX_CACHED_CHARS:
            if len(self) >= self._size:
                self.clear()
            self[text] = terms
        return terms


def clear_caches() -> None:
    """Forget every chunk and word, as in a new process."""
    for cache in (_chunks, _words, _identifiers):
        cache.clear()


_stemmer = _Stemmer()
# Most chunks recur, and most of the new ones are made of known words and identifiers.
_chunks = _TermCache(_split_chunk, 150_000)
_words = _TermCache(_split_word, 50_000)
_identifiers = _TermCache(_split_identifier, 30_000)
# The terms of one space-separated chunk.
terms_of = _chunks.__getitem__
