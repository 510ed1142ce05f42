"""Searching a garden: ranking, filters, and the best passage of each match."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from typing import Any

from caselore import Casebook, InputError, Match, Retrieval, Text
from caselore.cases.errors import quote
from caselore.garden import entries, freshness
from caselore.garden.entries import GardenMatch
from caselore.garden.notes import MAX_TITLE_CHARS, as_line, has_conflict

MAX_RESULTS = 10_000
MAX_PASSAGE_CHARS = 700
_MAX_NAMESAKES = 5
# With embeddings, every entry is a little like every search. With keywords, any shared word counts.
_MIN_EMBEDDED_SIMILARITY = 0.1
_MIN_KEYWORD_SIMILARITY = 1e-9
# The filters that ignore letter case, each with the operator that a plain list stands for.
_LIST_OPERATORS = {"domain": "in", "type": "in", "tags": "any"}
# Where a passage may end, best first, each with how many of its characters stay in that passage.
_PASSAGE_BREAKS = (("\n\n#", 2), ("\n\n", 2), ("\n", 1), (". ", 2), ("。", 1), (" ", 1))
_MATCH_FIELDS = [field.name for field in fields(Match)]


def search_entries(
    book: Casebook,
    text: str,
    *,
    limit: int,
    where: Mapping[str, Any] | None,
    stack: Mapping[str, Any] | str | None,
    track: bool,
    passage_chars: int = MAX_PASSAGE_CHARS,
) -> Retrieval:
    """Search a garden's casebook. `Garden.search` explains the arguments."""
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"Give some text to search for, not {quote(text)}.")
    check_limit(limit)
    where = _normalize_filter(where)
    retrieval = book.retrieve(
        text,
        entries.query_features(text) | _names_feature(book, text),
        where=where,
        track=track,
        k=limit,
        min_similarity=_MIN_EMBEDDED_SIMILARITY if book.schema.problem.embedder else _MIN_KEYWORD_SIMILARITY,
        rank="usefulness",
        discount=freshness.discount(stack),
    )
    notes = list(retrieval.notes)
    for match in retrieval.matches:
        if has_conflict(entries.body_of(match.case)):
            notes.append(f"{match.case.id} has an unresolved merge conflict, so its advice may be wrong.")
    if not retrieval.matches:
        notes += _unknown_value_notes(book, where)
    terms = Text.terms(text)
    matches = tuple(_garden_match(match, terms, passage_chars) for match in retrieval.matches)
    return replace(retrieval, matches=matches, notes=tuple(notes))


def check_limit(limit: object) -> None:
    if type(limit) is not int or not 1 <= limit <= MAX_RESULTS:
        raise InputError(f"limit must be a whole number from 1 to {MAX_RESULTS:,}, not {quote(limit)}.")


def find_named(book: Casebook, name: str) -> list[Match]:
    """Some of the entries that have exactly this title, alias or file name."""
    if len(name) > MAX_TITLE_CHARS or not (key := entries.name_key(name)):
        return []
    return list(book.retrieve(where={"names": {"any": [key]}}, k=_MAX_NAMESAKES, track=False).matches)


def _names_feature(book: Casebook, text: str) -> dict[str, set[str]]:
    """If the text is what some notes are called, their names, so that they rank above notes that merely mention it."""
    names = {name for match in find_named(book, text) for name in match.case.features["names"]}
    return {"names": names} if names else {}


def _garden_match(match: Match, terms: frozenset[str], passage_chars: int) -> GardenMatch:
    title = entries.title_of(match.case)
    passage = best_passage(entries.body_of(match.case), terms, passage_chars) or title
    return GardenMatch(**{name: getattr(match, name) for name in _MATCH_FIELDS}, title=title, passage=passage)


def _normalize_filter(where: Any) -> Any:
    """Make domain, type and tags match in any letter case, and a list of them mean any of its members."""
    if not isinstance(where, Mapping):
        return where
    normalized = dict(where)
    for name in _LIST_OPERATORS.keys() & normalized.keys():
        condition = _map_values(normalized[name], entries.tag_key if name == "tags" else str.casefold)
        if isinstance(condition, str) and name == "tags":
            condition = [condition]
        normalized[name] = {_LIST_OPERATORS[name]: condition} if isinstance(condition, list) else condition
    return normalized


def _map_values(condition: Any, fold: Callable[[str], str]) -> Any:
    if isinstance(condition, Mapping):
        return {operator: _map_values(operand, fold) for operator, operand in condition.items()}
    if isinstance(condition, list | tuple | set | frozenset):
        return [_map_values(member, fold) for member in condition]
    return fold(as_line(condition) or "") if type(condition) in (str, int, float) else condition


def _unknown_value_notes(book: Casebook, where: Mapping[str, Any] | None) -> Iterator[str]:
    """A note for each domain, type or tag that a normalized filter asks for and no entry has."""
    for name in _LIST_OPERATORS:
        wanted = _wanted_values((where or {}).get(name))
        known = {str(value) for value in book.values(name)} if wanted else set()
        for value in sorted(wanted - known):
            hint = "".join(f' Did you mean "{close}"?' for close in get_close_matches(value[:200], known, n=1))
            yield f'No entry has {name.removesuffix("s")} "{value:.100}".{hint}'


def _wanted_values(condition: Any) -> set[str]:
    """The values that a condition asks for, leaving out those that it excludes."""
    if isinstance(condition, Mapping):
        condition = [condition.get(operator) for operator in ("eq", "in", "any", "all")]
    if isinstance(condition, list | tuple | set | frozenset):
        return {value for member in condition for value in _wanted_values(member)}
    return {condition} if isinstance(condition, str) else set()


def best_passage(body: str, terms: frozenset[str], max_chars: int = MAX_PASSAGE_CHARS) -> str:
    """The passage with the most search terms. A term that few passages have counts more, and ties go to the first."""
    if len(body) <= max_chars:
        return body
    passages = _split_passages(body, max_chars)
    matched_terms = [Text.terms(passage) & terms for passage in passages]
    scores = [0.0] * len(passages)
    for term in sorted(frozenset().union(*matched_terms)):
        holders = [index for index, matched in enumerate(matched_terms) if term in matched]
        for index in holders:
            scores[index] += 1 + 1 / len(holders)
    return passages[scores.index(max(scores))].strip("\n ")


def _split_passages(body: str, max_chars: int) -> list[str]:
    """Cut a body into passages: before a heading if possible, else between paragraphs, lines, sentences or words."""
    passages, start = [], 0
    while len(body) - start > max_chars:
        earliest, end = start + max_chars // 4, start + max_chars
        for separator, kept_chars in _PASSAGE_BREAKS:
            if (position := body.rfind(separator, earliest, end)) >= 0:
                end = position + kept_chars
                break
        passages.append(body[start:end])
        start = end
    return [*passages, body[start:]]
