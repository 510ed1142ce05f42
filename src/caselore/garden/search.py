"""Searching a garden: filters, ranking and the best passage of each match."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from caselore import Casebook, Text
from caselore.garden.limits import PASSAGE_CHARS
from caselore.garden.notes import label

_FILTERS = {"domain": "in", "type": "in", "tags": "any"}


def plain(where: Any) -> Any:
    """`where`, with domain, type and tags matched in any letter case, and a list meaning any of its members."""
    if not isinstance(where, Mapping):
        return where
    found = dict(where)
    for name in _FILTERS.keys() & found.keys():
        test = _folded(found[name])
        if isinstance(test, str) and name == "tags":
            test = [test]
        found[name] = {_FILTERS[name]: test} if isinstance(test, list) else test
    return found


def _folded(test: Any) -> Any:
    if isinstance(test, Mapping):
        return {operator: _folded(operand) for operator, operand in test.items()}
    if isinstance(test, list | tuple | set | frozenset):
        return [_folded(each) for each in test]
    return (label(test) or "").casefold() if type(test) in (str, int, float) else test


def slips(book: Casebook, where: Mapping[str, Any] | None) -> Iterator[str]:
    """A sentence for each domain, type or tag in a plain `where` that no entry has."""
    for name in _FILTERS:
        wanted, known = _named((where or {}).get(name)), set[str]()
        for entry in book.scan({"status": "active"}) if wanted else ():
            known |= _named(entry.case.features.get(name))
            if wanted <= known:
                break
        for value in sorted(wanted - known):
            meant = "".join(f' Did you mean "{each}"?' for each in get_close_matches(value[:200], known, 1))
            yield f'No entry has {name.removesuffix("s")} "{value:.100}".{meant}'


def _named(test: Any) -> set[str]:
    if isinstance(test, Mapping):
        test = [test.get(operator) for operator in ("eq", "in", "any", "all")]
    if isinstance(test, list | tuple | set | frozenset):
        return {name for each in test for name in _named(each)}
    return {test} if isinstance(test, str) else set()


def best_passage(body: str, wanted: frozenset[str]) -> str:
    """The passage with the most `wanted` terms, one that few others have counting more. Ties go to the first."""
    if len(body) <= PASSAGE_CHARS:
        return body
    passages = _passages(body)
    shared, scores = [Text.terms(each) & wanted for each in passages], [0.0] * len(passages)
    for term in sorted(frozenset().union(*shared)):
        places = [place for place, each in enumerate(shared) if term in each]
        for place in places:
            scores[place] += 1 + 1 / len(places)
    return passages[scores.index(max(scores))].strip("\n ")


def _passages(body: str) -> list[str]:
    """Consecutive pieces, cut before a heading if possible, else between paragraphs, lines, sentences or words."""
    passages, start = [], 0
    while len(body) - start > PASSAGE_CHARS:
        end = start + PASSAGE_CHARS
        for gap, kept in (("\n\n#", 2), ("\n\n", 2), ("\n", 1), (". ", 2), ("。", 1), (" ", 1)):
            if (at := body.rfind(gap, start + PASSAGE_CHARS // 4, end)) >= 0:
                end = at + kept
                break
        passages.append(body[start:end])
        start = end
    return [*passages, body[start:]]
