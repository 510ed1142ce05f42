"""Small answers for an agent: an index of the notes that bear on a question, and one note to read in full."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar, cast

from caselore import Casebook, Entry, Match, Retrieval, Text
from caselore.cases.format import abbreviate, pluralize
from caselore.cases.records import Value
from caselore.garden import entries, freshness, ratings
from caselore.garden.entries import GardenEntry, GardenMatch
from caselore.garden.notes import as_line, has_conflict
from caselore.garden.ratings import Failure
from caselore.garden.search import check_limit, search_entries

M = TypeVar("M", bound=Match)

# With these, five hits come to about 1,000 tokens.
_PASSAGE_CHARS, _TITLE_CHARS, _REASON_CHARS = 400, 120, 120
_MAX_FAILURES = 3
# At least this many entries are looked at, since some may be off the topic.
_MIN_CANDIDATES = 10
# A hit is at least this similar, and at least this share as similar as the best.
_MIN_SIMILARITY, _MIN_SHARE_OF_BEST = 0.08, 0.4
# The evidence needed for each tenfold of the garden's size, since more notes give more matches by chance.
_EVIDENCE_PER_TENFOLD = 0.25
# With embeddings, this similarity is enough without any shared word.
_CLOSE_IN_MEANING = 0.25
# A score this far above the similarity comes from having helped with such questions before.
_RAISED_BY_RATINGS = 0.25
# Words of conversation. They are rare in technical notes, so they score highly, yet say nothing about the topic.
_EVERYDAY_TERMS = Text.terms(
    """able actually ago almost already always answer anybody anyway ask away back bad become begin believe best
    better big bit bring come correct currently day different easy else enough even ever every everyone
    everything exactly example explain far feel find fine first get give go going gone good got great
    guess happen hard hear hello help hey hi idea instead keep kind know last later least less let like
    likely little long look lot made make maybe mean month need never new next nice nothing now often ok
    okay old people perhaps person place please possible pretty probably problem put question quite real
    really reason right said say see seem show small someone something sometimes soon still stuff sure
    take talk tell thank thing think thought time today told tomorrow tonight try turn understand use
    usually want way week wish wonder work wrong yeah year yes yesterday i'd i'll let's that's there's
    what's you're"""
)


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenHit(Value):
    """One line of an index: enough to decide whether to read the note.

    Attributes:
        id: The entry's id, for `Garden.read`.
        title: Its title.
        passage: The part of its body that best fits the question, in at most 400 characters.
        score: What the hits are ranked by, from 0 to 1.
        warnings: Reasons for care, such as a recent failure, its age or another version.
    """

    id: str
    title: str
    passage: str
    score: float
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenLookup(Value):
    """The notes that bear on a question.

    Attributes:
        id: Names the search, for `Garden.rate` and `Casebook.explain`.
        hits: The notes, the best first. It is empty if the garden has nothing on the subject.
        notes: Warnings about the search itself, such as a tag that no entry has.
    """

    id: str
    hits: tuple[GardenHit, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenNote(GardenEntry):
    """A `GardenEntry` with its track record.

    Attributes:
        usefulness: How well it has helped, from 0 to 1.
        feedback_count: How many ratings are behind `usefulness`.
        failures: Up to three failures among its last ten ratings, the newest first.
        warnings: Other reasons for care, such as its age or that it is retired.
    """

    usefulness: float
    feedback_count: int
    failures: tuple[Failure, ...]
    warnings: tuple[str, ...]


def look_up(
    book: Casebook, text: str, *, limit: int, where: Mapping[str, Any] | None, stack: Any, track: bool
) -> GardenLookup:
    """Make an index. `Garden.lookup` explains the arguments."""
    found, _ = search_on_topic(book, text, limit=limit, where=where, stack=stack, track=track)
    versions = freshness.parse_stack(stack)
    hits = tuple(to_hit(book, cast(GardenMatch, match), versions) for match in found.matches)
    return GardenLookup(id=found.id, hits=hits, notes=found.notes)


def search_on_topic(
    book: Casebook, text: str, *, limit: int, where: Mapping[str, Any] | None, stack: Any, track: bool
) -> tuple[Retrieval, int]:
    """Search for the entries that are on the topic. Also say how many more a plain search would have given."""
    check_limit(limit)
    options: dict[str, Any] = {"stack": stack, "passage_chars": _PASSAGE_CHARS}
    found = search_entries(book, text, limit=max(limit, _MIN_CANDIDATES), where=where, track=False, **options)
    matches = on_topic(book, text, found.matches)[:limit]
    left_out = min(len(found.matches), limit) - len(matches)
    if track:
        # Only what is shown is logged, or every off-topic question would count as a use of some notes.
        shown = {"id": {"in": [match.case.id for match in matches]}}
        found = replace(found, id=search_entries(book, text, limit=limit, where=shown, track=True, **options).id)
    return replace(found, matches=tuple(matches)), left_out


def on_topic(
    book: Casebook,
    text: str,
    matches: Sequence[M],
    text_of: Callable[[M], str] = lambda match: match.case.problem or "",
) -> list[M]:
    """The matches that share more with the question than some note would by chance.

    The similarity alone cannot tell. One stray word makes a short question similar, while a long error message is not
    very similar even to the note that explains it. So the evidence is the similarity times the number of shared terms.

    Args:
        book: The casebook that was searched.
        text: The question.
        matches: What the search found.
        text_of: Gives the text of a match that was searched.
    """
    terms = Text.terms(text)
    needed_evidence = _EVIDENCE_PER_TENFOLD * math.log10(len(book) + 10)
    floor = max(_MIN_SIMILARITY, _MIN_SHARE_OF_BEST * max((match.similarity for match in matches), default=0))

    def is_on_topic(match: M) -> bool:
        if match.score - match.similarity >= _RAISED_BY_RATINGS:
            return True
        shared = terms & Text.terms(text_of(match))
        if shared == terms:
            return True
        is_close = bool(book.schema.problem.embedder) and match.similarity >= _CLOSE_IN_MEANING
        evidence = match.similarity * len(shared - _EVERYDAY_TERMS)
        return match.similarity >= floor and (is_close or evidence >= needed_evidence)

    return list(filter(is_on_topic, matches))


def to_hit(book: Casebook, match: GardenMatch, stack: freshness.Stack) -> GardenHit:
    warnings = _warnings(match, stack)
    if failures := [failure for failure in ratings.recent_failures(book, match) if not failure.outdated]:
        rated = pluralize(min(match.feedback_count, ratings.RECENT_RATINGS), "recent rating")
        reason = next((as_line(failure.reason) for failure in failures if failure.reason), None)
        because = f": {abbreviate(reason, _REASON_CHARS)}" if reason else "."
        warnings.insert(0, f"It failed in {len(failures)} of {rated}{because}")
    return GardenHit(
        id=str(match.case.id),
        title=abbreviate(match.title, _TITLE_CHARS),
        passage=match.passage,
        score=match.score,
        warnings=tuple(warnings),
    )


def to_note(book: Casebook, entry: GardenEntry) -> GardenNote:
    stored = book.get(entry.id)
    return GardenNote(
        **{field.name: getattr(entry, field.name) for field in fields(GardenEntry)},
        usefulness=stored.usefulness,
        feedback_count=stored.feedback_count,
        failures=tuple(ratings.recent_failures(book, stored)[:_MAX_FAILURES]),
        warnings=tuple(_warnings(stored, {})),
    )


def _warnings(entry: Entry, stack: freshness.Stack) -> list[str]:
    meta = entry.case.meta
    warnings = list(freshness.warnings(meta, stack))
    if entry.status != "active":
        status = f"superseded by {entry.superseded_by}" if entry.superseded_by else entry.status
        warnings.insert(0, f"It is {status}. {entry.reason or ''}".strip())
    if meta.get("draft") is True or meta.get("published") is False:
        warnings.append("It is a draft.")
    if has_conflict(entries.body_of(entry.case)):
        warnings.append("It has an unresolved merge conflict.")
    return warnings
