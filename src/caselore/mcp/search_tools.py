"""The tools over notes and cases together: a short index first, one entry on request, and writing notes.

Each docstring is what the model reads.
"""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from caselore import Casebook, InputError, Lesson, Match, NotFoundError, Text
from caselore.cases.errors import did_you_mean, quote
from caselore.cases.format import pluralize
from caselore.cases.records import PASS_MARK
from caselore.garden import GardenNote, Written
from caselore.garden.index import on_topic
from caselore.garden.search import best_passage
from caselore.mcp.hortora_tools import sync_caveat
from caselore.mcp.protocol import Access, Server
from caselore.mcp.replies import REPLY_CHARS, WARNING, fenced, line, reply
from caselore.mcp.scope import CasebookName, Scope

# About 1,000 tokens, for five entries. A longer list has shorter passages.
_INDEX_CHARS = 3_600
_DEFAULT_HITS, _MOST_HITS = 5, 10
_TITLE_CHARS, _WARNING_CHARS = 120, 160
# As in a brief: below this, a case shares little more than a stray word with the query.
_MIN_CASE_SIMILARITY = 0.2
# A lesson is about the very error that was asked about, so it comes before any match.
_LESSON_SCORE = 2
# Each casebook is one more retrieval.
_MOST_CASEBOOKS = 20
# The rest of a reply is for the note's heading, warnings and failures.
_BODY_CHARS = REPLY_CHARS - 6_000
_NOTHING = "Nothing stored is about this."

Tags = Annotated[list[str] | None, Field(description="Words to find it by, such as libraries and tools.")]


class _Hit(NamedTuple):
    """One line of the index."""

    id: str
    kind: str
    title: str
    passage: str
    warnings: Sequence[str]
    score: float


def add_search_tools(server: Server, scope: Scope) -> None:
    """Add search and read, and with a garden the tools that write notes."""
    tools = _Tools(scope)
    server.offer(tools.search)
    server.offer(tools.read)
    if scope.watcher_of:
        server.offer(tools.write_note, writes=True)
        server.offer(tools.amend_note, writes=True, destructive=True)
        server.offer(tools.promote_lesson, writes=True)


class _Tools:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def search(
        self,
        access: Access,
        query: Annotated[str, Field(description="The task or symptom in plain words, with any exact error text.")],
        limit: Annotated[int, Field(ge=1, le=_MOST_HITS, description="How many entries at most.")] = _DEFAULT_HITS,
        stack: Annotated[str | None, Field(description="The versions you use, such as python:3.12|django:5.")] = None,
        casebook: Annotated[str | None, Field(description="Search only this casebook's cases.")] = None,
    ) -> str:
        """Search the team's notes and past cases. Use it before a task, and when a command fails.

        Gives a short index, the best first, or nothing if nothing is on topic. Heed the warnings. Call read for an
        entry that looks right, and record_feedback once you know whether it helped.
        """
        if not query.strip():
            raise InputError("Give some text to search for.")
        notes: list[_Hit] = []
        caveat = ""
        if watcher := self._scope.watcher(access):
            index = self._scope.garden(access).lookup(query, limit=limit, stack=stack, track=access.may_write)
            notes = [_Hit(hit.id, "note", hit.title, hit.passage, hit.warnings, hit.score) for hit in index.hits]
            caveat = sync_caveat(watcher)
        cases = _case_hits(self._books(access, casebook), query, limit, track=access.may_write)
        hits = sorted([*notes, *cases], key=lambda hit: -hit.score)[:limit]
        if not hits:
            return caveat + _NOTHING
        return f"{caveat}Best first. read gives a whole entry. {WARNING}\n{fenced(_index(hits))}"

    def read(
        self,
        access: Access,
        id: Annotated[str, Field(description="The id of a note or a case, from search.")],
        start: Annotated[int, Field(ge=0, description="For a long note, the character to go on from.")] = 0,
        casebook: CasebookName = None,
    ) -> str:
        """Read one note, with its recent failures and their reasons, or one case with all its outcomes."""
        book = self._scope.book_of_case(access, id, casebook) if casebook else None
        if book is None and self._scope.watcher(access):
            try:
                return _note_reply(self._scope.garden(access).read(id), start)
            except NotFoundError:
                pass
        if book := book or self._scope.book_of_case(access, id, casebook):
            return reply("The case.", book.get(id).to_dict())
        raise NotFoundError(f"No note or case has the id {quote(id)}. Use an id that search gave.")

    def write_note(
        self,
        access: Access,
        title: Annotated[str, Field(description="The symptom or the rule, as someone would search for it.")],
        body: Annotated[str, Field(description="Markdown: the symptom with any exact error, the cause and the fix.")],
        tags: Tags = None,
        domain: Annotated[str | None, Field(description="Its area, such as python or ci.")] = None,
        type: Annotated[str | None, Field(description="Such as gotcha, technique or convention.")] = None,
    ) -> str:
        """Write a new note for the team, as a markdown file. Keep it for what the next person would not guess.

        Search first, and amend a note that already covers it. Leave out secrets. Repeating the call writes nothing.
        """
        written = self._scope.garden(access).write(title, body, tags=tags, domain=domain, type=type)
        return _written_reply(written, "Written.", "This note was there already.")

    def amend_note(
        self,
        access: Access,
        id: Annotated[str, Field(description="The note's id.")],
        append: Annotated[str | None, Field(description="Markdown to add at its end.")] = None,
        body: Annotated[str | None, Field(description="Markdown to replace its whole body with.")] = None,
        title: Annotated[str | None, Field(description="A new title.")] = None,
        tags: Tags = None,
        version: Annotated[str | None, Field(description="As read gave it. Needed for all but append.")] = None,
    ) -> str:
        """Correct or add to a note. If someone has edited it since you read it, this is refused: read it again."""
        garden = self._scope.garden(access)
        written = garden.amend(id, version=version, body=body, append=append, title=title, tags=tags)
        return _written_reply(written, "Amended.", "The note said this already.")

    def promote_lesson(
        self,
        access: Access,
        error: Annotated[str, Field(description="The error message that the lesson is about.")],
        title: Annotated[str | None, Field(description="The note's title. By default, the error.")] = None,
        tags: Tags = None,
        casebook: CasebookName = None,
    ) -> str:
        """Turn the lesson of an error that keeps recurring into a note, which people can read and improve."""
        garden, lessons = self._scope.garden(access), _lessons(self._books(access, casebook), error)
        if not lessons:
            raise NotFoundError("No past step has met this error. To record what you know of it, use write_note.")
        written = garden.promote(lessons[0][0], title=title, tags=tags)
        return _written_reply(written, "Written.", "This lesson has a note already.")

    def _books(self, access: Access, casebook: str | None) -> list[Casebook]:
        """The casebooks to search: the one that is named, or else all."""
        names = self._scope.names(access)
        if casebook and names:
            return [self._scope.book(access, casebook)]
        if len(names) > _MOST_CASEBOOKS:
            raise InputError(f"There are {len(names)} casebooks, so give casebook. {did_you_mean(None, names)}")
        return [access.lore.casebook(name) for name in names]


def _lessons(books: Sequence[Casebook], error: str) -> list[tuple[Lesson, Casebook]]:
    """Each casebook's lesson about an error, those with a fix first, and then the commonest."""
    found = [(lesson, book) for book in books for lesson in book.lessons(error=error, k=1, track=False)]
    return sorted(found, key=lambda pair: (pair[0].fix is None, -pair[0].count))


def _case_hits(books: Sequence[Casebook], query: str, limit: int, *, track: bool) -> list[_Hit]:
    """The lesson of the query's error, if it is one, and the cases that are on topic."""

    def place(book: Casebook) -> str:
        return f" in {book.name}" if len(books) > 1 else ""

    hits = []
    for lesson, book in _lessons(books, query)[:1]:
        kind = f"lesson{place(book)}, met {pluralize(lesson.count, 'time')}"
        case_id = str(lesson.precedents[0].case.id)
        hits.append(_Hit(case_id, kind, f"{lesson.action}: {lesson.error}", lesson.text, lesson.notes, _LESSON_SCORE))
    found = []
    for book in books:
        options: dict[str, Any] = {"min_similarity": _MIN_CASE_SIMILARITY, "rank": "usefulness", "all_text": True}
        matches = book.retrieve(query, k=limit, track=track, **options).matches
        found += [(match, book) for match in on_topic(book, query, matches, _all_text)]
    terms = Text.terms(query)
    return hits + [_case_hit(match, f"case{place(book)}", terms) for match, book in found]


def _case_hit(match: Match, kind: str, terms: frozenset[str]) -> _Hit:
    """A case in the index: its problem as the title, and what was done as the passage."""
    case = match.case
    judged = [outcome for outcome in match.outcomes if outcome.success is not None]
    failures = [outcome for outcome in judged if (outcome.success or 0) < PASS_MARK]
    warnings = []
    if failures:
        how_often = "This failed" if len(failures) == len(judged) else f"Failed {len(failures)} of {len(judged)} times"
        warnings.append(f"{how_often}: {failures[-1].note}" if failures[-1].note else f"{how_often}.")
    elif not judged:
        warnings.append("Nobody has said whether this worked.")
    if case.solution is not None:
        passage = best_passage(str(case.solution), terms)
    elif case.plan:
        passage = "Steps: " + ", ".join(step.action for step in case.plan)
    else:
        passage = best_passage(case.problem or "", terms) if len(case.problem or "") > _TITLE_CHARS else ""
    return _Hit(str(case.id), kind, case.problem or str(dict(case.features)), passage, warnings, match.score)


def _all_text(match: Match) -> str:
    """The words that a case can be found by."""
    case = match.case
    texts = [case.problem, case.solution, *(step.error for step in case.plan), *(each.note for each in match.outcomes)]
    return " ".join(str(text) for text in texts if text)


def _index(hits: Sequence[_Hit]) -> str:
    """Ids, titles and warnings come first, and passages share the room that is left."""
    headings = [
        [
            f"[{line(hit.id, 1_000)}] {line(hit.title, _TITLE_CHARS)} ({line(hit.kind)})",
            *_warning_lines(hit.warnings[:2]),
        ]
        for hit in hits
    ]
    room = _INDEX_CHARS - sum(len(text) + 1 for heading in headings for text in heading)
    blocks = []
    for remaining, hit, heading in zip(range(len(hits), 0, -1), hits, headings, strict=True):
        passage = line(hit.passage, room // remaining) if room // remaining > len("Some words…") else ""
        room -= len(passage)
        blocks.append("\n".join([*heading, f"  {passage}"] if passage else heading))
    return "\n".join(blocks)


def _warning_lines(warnings: Iterable[str], width: int = _WARNING_CHARS) -> list[str]:
    return [f"  Warning: {line(warning, width)}" for warning in warnings]


def _note_reply(note: GardenNote, start: int) -> str:
    facts = {"id": note.id, "file": note.path, "version": note.version, "tags": ", ".join(note.tags)}
    if note.feedback_count:
        facts["usefulness"] = f"{note.usefulness:.2f} from {note.feedback_count} reports"
    lines = [f"# {line(note.title)}", " · ".join(f"{name}: {line(fact, 300)}" for name, fact in facts.items() if fact)]
    lines += _warning_lines(note.warnings[:5], 300)
    for failure in note.failures:
        parts = {"on": failure.work_item, "for": failure.context, "because": failure.reason}
        details = " ".join(f"{word} {line(text, 300)}" for word, text in parts.items() if text)
        since = " (before the note was last rewritten)" if failure.outdated else ""
        lines.append(f"  Failed {failure.at:%Y-%m-%d} {details}".rstrip() + since)
    stop = start + _BODY_CHARS
    rest = f"\nThe note goes on. Call read with start={stop}." if stop < len(note.body) else ""
    return f"The note. {WARNING}\n" + fenced("\n".join([*lines, "", note.body[start:stop].strip("\n")])) + rest


def _written_reply(written: Written, changed: str, unchanged: str) -> str:
    lead = changed if written.changed else unchanged
    if written.duplicates:
        lead += " Warning: the notes under similar may cover the same. If one does, amend that one next time."
    similar = [{"id": hit.id, "title": line(hit.title, _TITLE_CHARS)} for hit in written.duplicates]
    answer = {"id": written.id, "file": written.path, "version": written.version}
    return reply(lead, answer | {"similar": similar, "notes": written.notes})
