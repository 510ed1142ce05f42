"""Searching cases as a person does in a list: by any part of a word, in any of their texts."""

from collections.abc import Iterable, Sequence
from operator import itemgetter

from caselore import Entry, Text
from caselore.cases.format import format_value
from caselore.cases.tokenize import strip_accents
from caselore.http.console import notes

# A word's stem is looked for too, if it has this many letters.
_MIN_STEM_CHARS = 3
_MAX_SEARCH_WORDS = 50
_PUNCTUATION = '.,;:!?"()'


def search_entries(entries: Iterable[Entry], search: str) -> tuple[list[str], bool]:
    """The ids of the cases that have the most of the words, the best first, and whether that is all of the words.

    A word is found in any letter case, with or without accents, and inside longer words. A match with the id counts
    most, and then one with the problem.
    """
    whole, words = _fold(search), _spellings(search)
    most = min(len(words), 1)
    found: list[tuple[tuple[int, ...], str]] = []
    for entry in entries:
        case_id, text = str(entry.case.id), _searched_text(entry) if words else ""
        if (count := _count_words(words, text)) < most:
            continue
        if count > most:
            most, found = count, []
        folded_id, title = _fold(case_id), _fold(notes.title(entry.case) or "")
        rank = folded_id != whole, whole not in folded_id, whole not in title, -_count_words(words, title)
        found.append((rank if words else (), case_id))
    found.sort(key=itemgetter(0))
    return [case_id for _, case_id in found], most == len(words)


def _spellings(search: str) -> list[set[str]]:
    """For each word of a search, itself and its stem, so that "creaking" finds "creaks"."""
    words = [word.strip(_PUNCTUATION) or word for word in _fold(search).split()[:_MAX_SEARCH_WORDS]]
    spellings = []
    for word in dict.fromkeys(words):
        # A stem may end in an i that stands for a y.
        stems = {term.removesuffix("i") for term in Text.terms(word)} if word.isascii() and word.isalpha() else set()
        spellings.append({word} | {stem for stem in stems if len(stem) >= _MIN_STEM_CHARS})
    return spellings


def _count_words(words: Sequence[set[str]], text: str) -> int:
    return sum(any(spelling in text for spelling in spellings) for spellings in words)


def _searched_text(entry: Entry) -> str:
    case = entry.case
    steps = (text for step in case.plan for text in (step.action, step.error))
    outcomes = (text for outcome in entry.outcomes for text in (outcome.agent, outcome.note))
    values = case.id, case.problem, case.solution, *case.features.values(), *steps, *outcomes
    return _fold("\n".join(map(format_value, values)))


def _fold(text: str) -> str:
    return strip_accents(text).casefold()
