"""Event logs as cases: the events of each case, in order of time, are its plan.

A feature must be known when a case starts, or an evaluation would flatter it. So it is read from the first event, and
an attribute that comes later, or that tells how the case ended, is kept as meta.
"""

import pickle
import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from caselore.cases import limits, literals, validation
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import Category
from caselore.cases.format import pluralize
from caselore.cases.literals import fold, name_key
from caselore.cases.times import from_micros, to_iso, to_micros, to_utc
from caselore.files.columns import spelling_key, usual_spellings
from caselore.files.grid import Grid
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.tables import read_table
from caselore.files.values import TYPED, Row, to_cell

_HINDSIGHT = re.compile(
    r"\b(outcome|result|status|state|end|enddate|ended|final|last|closed?|closure|resolved|resolution|solved|completed?"
    r"|completion|finish|finished|duration|elapsed|throughput|spent|took|taken|variant|decision|verdict|accepted"
    r"|approved|rejected|cancell?ed|successful|success|reopened|escalated|refunded|rework|reworked|breach|breached"
    r"|satisfaction|rating|label|actual|(met|made) sla|sla met|(cycle|lead|handling|turnaround|remaining) time"
    r"|lifecycle|(trace|case) length|(num|n|nr|number of) (events|steps|activities)"
    r"|(event|step|reassignment|reopen) count)\b"
)
# Beside one of these words, an ending is what was planned, or is part of a name.
_FORESIGHT = re.compile(r"due|deadline|planned|expected|estimated|target|last name|end user")
_PLAN, _DURATION = "case.plan", "duration"
FIRST_ACTIVITY, FIRST_AGENT = "first activity", "first agent"
# An attribute that is the last activity in this share of the cases was filled in from it.
_MIN_ENDING_SHARE = 0.9
_MICROSECONDS_PER_HOUR = 3_600_000_000


class Event(NamedTuple):
    """One event. Its times are in ISO 8601, and its `attributes`, with those of its case, are cells by name."""

    line: int
    case: str
    activity: str
    time: str | None
    start: str | None
    agent: str | None
    transition: str
    attributes: dict[str, str]


def read_events(
    stream: Stream, events: Iterable[Event], options: Options, aliases: Mapping[str, str] | None = None
) -> Source:
    """The cases of an event log. They are gathered into a table, which is then read as any other.

    Args:
        stream: The file.
        events: Its events, in any order.
        options: What the caller says about it.
        aliases: For a log that is a table, what has become of the columns that are not attributes.
    """
    log = _Log(stream, events, options)
    kept = [(role, name) for role, name in options.roles if role not in ("id", "activity", "date", "agent")]
    options = replace(
        options,
        roles=[(role, log.header_of(name)) for role, name in kept],
        known_roles={
            name: role for name, role in options.known_roles.items() if role in ("result", "meta", "ignore", "success")
        },
    )
    grid = Grid(stream, log.rows, framed=False)
    # Many logs number their resources and activities.
    grid.features = {FIRST_ACTIVITY: Category(), FIRST_AGENT: Category()}
    # A filter on one of these still means the case's own field.
    renamed = {**log.renamed(), **(aliases or {})}
    grid.aliases = {name: target for name, target in renamed.items() if name not in ("id", "created_at")}
    source = read_table(stream, grid, options)
    return replace(source, units={**source.units, _DURATION: "h"} if log.has_times else source.units)


class _Log:
    """Gathers each case's events, in a temporary file, since a log is seldom sorted by case."""

    def __init__(self, stream: Stream, events: Iterable[Event], options: Options) -> None:
        self._stream = stream
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE events (id TEXT, time INTEGER, content BLOB)")
        self._db.execute("CREATE TABLE cases (content BLOB)")
        self.has_times = False
        # For each attribute: the cases that have it, that have it from the start, and in which it is a later time.
        self._holders, self._at_start, self._in_future = Counter[str](), Counter[str](), Counter[str]()
        # And the cases in which it starts as the name of the last activity, where that is not the first as well.
        self._names_ending, self._changing_cases = Counter[str](), 0
        self._actions, self._agents = Counter[str](), Counter[str]()
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", map(self._encode, events))
        count = self._gather()
        if not count:
            raise stream.error("the log has no events.")
        roles, wanted = options.role_by_key(), options.feature_keys()
        # What the caller gives a role, such as a verdict, is read as it was at the end.
        self._with_role = {name for name in self._holders if name_key(name) in roles or name_key(_bare(name)) in roles}
        self._later = {
            name
            for name in self._holders.keys() - self._with_role
            if name_key(_bare(name)) not in wanted and self._is_hindsight(name)
        }
        self._headers = self._choose_headers()
        stream.note(f"Made {pluralize(count, 'case')} of the events, each with its steps as a plan.")
        if self.has_times:
            stream.note(f"The result {quote(_DURATION)} is the hours from a case's first event to its last.")
        if self._with_role:
            stream.note("An attribute with a role, such as a result, has the last value that its case's events give.")
        if self._later:
            names = ", ".join(quote(_bare(name)) for name in sorted(self._later)[:12])
            advice = Message(" To make one a feature, give it a type with ", Argument("types"), ".")
            stream.note(Message(f"Kept as meta what was not known when a case began: {names}.", advice))

    def _encode(self, event: Event) -> tuple[str, int | None, bytes]:
        try:
            validation.name(event.case, "The case")
            validation.name(event.activity, "The activity")
            times = [to_micros(to_utc(time)) for time in (event.time, event.start) if time]
        except InputError as error:
            raise self._stream.error(error, event.line) from None
        self._actions[event.activity] += 1
        self._agents[event.agent or ""] += 1
        return event.case, times[0] if times else None, pickle.dumps((tuple(event), times))

    def _gather(self) -> int:
        sql = "SELECT id, content FROM events ORDER BY min(rowid) OVER (PARTITION BY id), rowid"
        count, actions, agents = 0, _respellings(self._actions), _respellings(self._agents)

        def respell(event: Event) -> Event:
            return event._replace(activity=actions[event.activity], agent=agents[event.agent or ""] or None)

        for _, group in groupby(self._db.execute(sql), itemgetter(0)):
            timed = [
                (respell(Event(*fields)), times) for fields, times in (pickle.loads(content) for _, content in group)
            ]
            # Ties keep the order of the file, and so do all the events of a case if one has no time.
            if all(times for _, times in timed):
                timed.sort(key=lambda pair: pair[1][0])
            case = self._summarize([event for event, _ in timed], [time for _, times in timed for time in times])
            self._db.execute("INSERT INTO cases VALUES (?)", (pickle.dumps(case),))
            count += 1
        self._db.execute("DROP TABLE events")
        return count

    def _summarize(
        self, events: list[Event], times: list[int]
    ) -> tuple[int, dict[str, str], dict[str, str], dict[str, str]]:
        """A case's line, its own cells, and its attributes at the start and at the end."""
        first, last = events[0].attributes, {name: cell for event in events for name, cell in event.attributes.items()}
        self._holders.update(last.keys())
        self._at_start.update(first.keys())
        if len(self._holders) > limits.COLUMNS - 10:
            raise self._stream.error(f"the events have more than {limits.COLUMNS - 10:,} different attributes.")
        if times:
            self.has_times = True
            self._in_future.update(name for name, cell in first.items() if _is_after(cell, min(times)))
        # Where a log has an event for the start of each activity and one for its end, the end is the step.
        steps = [event for event in events if event.transition.lower() in ("", "complete", "completed")] or events
        if (ending := fold(steps[-1].activity)) != fold(steps[0].activity):
            self._changing_cases += 1
            self._names_ending.update(name for name, cell in first.items() if fold(cell) == ending)
        agents = {event.agent for event in steps}
        cells = {
            "id": events[0].case,
            "created_at": to_iso(from_micros(min(times))) if times else "",
            _PLAN: to_cell(
                [{"action": step.activity} | ({"agent": step.agent} if step.agent else {}) for step in steps]
            ),
            # Only one who did all of a case answers for its outcome.
            "agent": (agents.pop() or "") if len(agents) == 1 else "",
            f"result.{_DURATION}": to_cell((max(times) - min(times)) / _MICROSECONDS_PER_HOUR) if times else "",
            FIRST_ACTIVITY: steps[0].activity,
            FIRST_AGENT: steps[0].agent or "",
        }
        return events[0].line, cells, first, last

    def _is_hindsight(self, name: str) -> bool:
        words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", _bare(name))).lower()
        comes_later = 2 * self._at_start[name] < self._holders[name]
        is_later_time = 2 * self._in_future[name] > self._at_start[name]
        names_ending = self._names_ending[name] > _MIN_ENDING_SHARE * self._changing_cases
        return (
            comes_later
            or names_ending
            or (not _FORESIGHT.search(words) and (is_later_time or bool(_HINDSIGHT.search(words))))
        )

    def _choose_headers(self) -> dict[str, str]:
        """A header for each attribute, unlike the others and those of a case's own cells."""
        taken = {"id", "created at", "agent", "problem", _DURATION, FIRST_ACTIVITY, FIRST_AGENT}
        headers = {}
        for name in self._holders:
            header = next(
                header
                for header in (_bare(name), name, *(f"{name} {number}" for number in range(2, limits.COLUMNS)))
                if name_key(header) not in taken or name_key(header) == "problem" == name_key(name)
            )
            taken.add(name_key(header))
            headers[name] = f"meta.{header}" if name in self._later else header
        return headers

    def renamed(self) -> dict[str, str]:
        """The header of each attribute that does not keep its name."""
        return {name: header for name, header in self._headers.items() if header != name}

    def header_of(self, name: str) -> str:
        """The header of the attribute that the caller names."""
        return next((header for own, header in self._headers.items() if name_key(own) == name_key(name)), name)

    def rows(self, progress: Progress | None) -> Iterator[Row]:
        at_end = self._later | self._with_role
        for number, (content,) in enumerate(self._db.execute("SELECT content FROM cases ORDER BY rowid")):
            line, cells, first, last = pickle.loads(content)
            if not number:
                yield 0, [*cells, *self._headers.values()]
            yield (
                line,
                [*cells.values(), *((last if name in at_end else first).get(name, "") for name in self._headers)],
            )


def _respellings(counts: Counter[str]) -> dict[str, str]:
    """Each name with the commonest way of spelling it."""
    usual = usual_spellings(counts, ())
    return {name: usual.get(spelling_key(name), name) for name in counts}


def _bare(name: str) -> str:
    """An attribute's name without the prefix that marks it as its case's."""
    return re.sub(r"^(\(case\) |case[:. ](?=.))", "", name, flags=re.IGNORECASE)


def _is_after(cell: str, start: int) -> bool:
    """Whether a cell is a time later than this one, in whichever order its day and month are meant."""
    if not cell[:1].isdigit() or cell.startswith(TYPED):
        return False
    dates = [date for order in ("dmy", "mdy") if (date := literals.read_date(cell, order))]
    return bool(dates) and all(to_micros(to_utc(date)) > start for date in dates)
