"""The differences in wording that rule out reusing a solution, however alike two requests look.

"Turn on" and "turn off", 5 and 50, or one name for another hardly move a similarity, yet they change the answer. So
the requests that a solution has answered are taken as examples of what may vary, and a new request may differ from them
only in ways that they have shown to be harmless.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from caselore.cases import tokenize
from caselore.cases.errors import quote

# Signed and decimal numbers, words, and the symbols of arithmetic, comparison and money.
_TOKEN = re.compile(r"(?<!\w)-?\d+(?:[.,:/]\d+)*(?!\w)|\w+(?:['’]\w+)*|[+*<>=%$€£¥^]|(?<=[\d\s])[-/](?=[\d\s])")
_FILLERS = frozenset("a an the please pls kindly hi hello hey thanks".split())  # noqa: SIM905
_NEGATION = "not"
_NEGATIONS = re.compile(r"\w+n['’]t|not?|never|cannot|(?:do|does|did|is|was|ca|wo|has|have)nt")
# Words that turn a request round: exclusions, and pairs of opposites. They are English; the other rules are not.
_EXCLUSIONS = frozenset([_NEGATION, "without", "except", "excluding", "unless"])
_OPPOSITES = [
    frozenset(pair.split("/"))
    for pair in """on/off before/after above/below over/under up/down more/less more/fewer most/least first/last
    next/previous next/last min/max minimum/maximum all/none start/stop enable/disable increase/decrease add/remove
    open/close lock/unlock""".split()  # noqa: SIM905
]
_TURNING = _EXCLUSIONS.union(*_OPPOSITES)
_NUMBER_WORDS = dict(
    zip(
        "zero two three four five six seven eight nine ten eleven twelve fifteen twenty thirty forty fifty".split(),  # noqa: SIM905
        map(str, [0, *range(2, 13), 15, 20, 30, 40, 50]),
        strict=True,
    )
)
# A capital after a word in lower case, which in most languages marks a name.
_NAME = re.compile(r"(?<=[a-z,] )[A-Z]\w+")
# A solution tolerates new words once this many of its requests have each had a word that no other had.
_MIN_VARIED = 3
# Requests that all share this many telling words follow a template, and vary only in its slots.
_TEMPLATE_WORDS = 2
# A request this near to a precedent is a variant of it, so the few words that differ are what was meant.
_MAX_VARIANT_WORDS = 2


class _Request(NamedTuple):
    """A text's words in order and without fillers, the spelling that each had, and those that are names."""

    words: tuple[str, ...]
    spellings: dict[str, str]
    names: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> "_Request":
        pairs = [(word, token) for token in _TOKEN.findall(text.casefold()) for word in _normal_forms(token)]
        names = frozenset(word for name in _NAME.findall(text) for word in _normal_forms(name.casefold()))
        return cls(tuple(word for word, _ in pairs), dict(pairs), names)

    @property
    def numbers(self) -> frozenset[str]:
        return frozenset(filter(_is_number, self.words))

    def order(self, words: Collection[str]) -> tuple[str, ...]:
        """These words in the order in which they first occur."""
        return tuple(dict.fromkeys(word for word in self.words if word in words))

    def slots(self) -> Iterator[tuple[str, str]]:
        """Each word, after the one that precedes it."""
        return pairwise(("", *self.words))

    def quote(self, words: Collection[str]) -> str:
        """The first of these words, as it was spelled."""
        return quote(self.spellings[self.order(words)[0]])


def decisive_difference(text: str, precedents: Sequence[str]) -> str | None:
    """Why the solution that answered `precedents` may not answer `text`, as a clause, or None if nothing says so.

    >>> decisive_difference("turn off the lights", ["turn on the lights", "lights on, please"])
    'its precedents all say "on", and this does not'
    >>> decisive_difference("set a timer for 50 minutes", ["set a timer for 5 minutes", "set a timer for 20 minutes"])
    """
    request = _Request.parse(text)
    others = list({other.words: other for other in map(_Request.parse, precedents)}.values())
    if any(other.words == request.words for other in others):
        return None
    words, counts = set(request.words), Counter(word for other in others for word in set(other.words))
    shared = {word for word, count in counts.items() if count == len(others)}
    if missing := shared - words:
        return f"its precedents all say {others[0].quote(missing)}, and this does not"
    if unexpected := _unexpected_words(request, others, counts):
        return f"none of its precedents says {request.quote(unexpected)}"

    nearest = min(others, key=lambda other: len(words ^ set(other.words)))
    added, removed = words - set(nearest.words), set(nearest.words) - words
    telling = set(filter(_is_telling, shared if added or removed else words))
    if request.order(telling) not in {other.order(telling) for other in others} and len(telling) >= _TEMPLATE_WORDS:
        return "this has the words of its precedents in another order"
    if 0 < len(added | removed) <= _MAX_VARIANT_WORDS:
        usual = {word for word in removed if _is_telling(word) and 2 * counts[word] > len(others)}
        if added | removed <= _TURNING or (usual and any(_is_telling(word) for word in added - counts.keys())):
            return f"it differs from a precedent by {request.quote(added) if added else nearest.quote(removed)}"
    return None


def _unexpected_words(request: _Request, others: Sequence[_Request], counts: Counter[str]) -> set[str]:
    """The request's words that no precedent has, unless the precedents vary in that very way."""
    new = set(request.words) - counts.keys()
    unexpected = new & _EXCLUSIONS.union(*(pair for pair in _OPPOSITES if not pair.isdisjoint(counts)))
    for values_of in (attrgetter("numbers"), attrgetter("names")):
        # Numbers, or names, are harmless once the solution has answered requests with different ones.
        if len(set(map(values_of, others)) - {frozenset()}) < 2:
            unexpected |= new & values_of(request)
        new -= values_of(request)

    open_slots = [
        {before for before, word in other.slots() if counts[word] == 1 and _is_telling(word)} for other in others
    ]
    if sum(map(bool, open_slots)) < _MIN_VARIED:
        return unexpected | new
    if sum(count == len(others) and _is_telling(word) for word, count in counts.items()) >= _TEMPLATE_WORDS:
        allowed = new.union(*open_slots)
        unexpected |= {word for before, word in request.slots() if word in new and before not in allowed}
    return unexpected


@lru_cache(20_000)
def _normal_forms(token: str) -> tuple[str, ...]:
    if token in _FILLERS:
        return ()
    if _NEGATIONS.fullmatch(token):
        return (_NEGATION,)
    if token in _TURNING or token in _NUMBER_WORDS or _is_number(token) or not token[0].isalnum():
        return (_NUMBER_WORDS.get(token, token),)
    return tokenize.terms_of(token)


def _is_number(word: str) -> bool:
    return any(map(str.isdigit, word))


def _is_telling(word: str) -> bool:
    return tokenize.adds_length(word) and word not in _TURNING
