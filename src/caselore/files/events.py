"""Event logs as cases: the events of each case, in order of time, are its plan.

A feature must be known when a case starts, or an evaluation would flatter it. So it is read from the first event, and
an attribute that comes later, or that tells how the case ended, is kept as meta.
"""

import pickle
import re
import sqlite3
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from caselore.cases import limits, literals, validation
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.format import pluralize
from caselore.cases.literals import MISSING, AmbiguousValueError, name_key
from caselore.cases.times import from_micros, to_iso, to_micros, to_utc
from caselore.files.columns import spelling_key, usual_spellings
from caselore.files.grid import Grid, Row
from caselore.files.options import Options, find_column, role_argument
from caselore.files.source import Source
from caselore.files.streams import Progress, Stream
from caselore.files.tables import ask_for_setting, read_table
from caselore.files.values import TYPED, to_cell, to_text

# The usual names of a log's columns, each in order of preference.
_CASE = ("case:concept:name", "case concept:name", "case id", "caseid", "case", "case number", "trace id", "case key")
_ACTIVITY: tuple[str, ...] = (
    "concept:name",
    "activity",
    "activity name",
    "activityid",
    "activity id",
    "event concept:name",
    "event",
)
_ACTIVITY += ("event name", "task", "action", "step")
_TIME: tuple[str, ...] = (
    "time:timestamp",
    "event time:timestamp",
    "complete timestamp",
    "completetimestamp",
    "timestamp",
    "event time",
)
_TIME += ("end timestamp", "end time", "time", "datetime", "date", "start timestamp", "start time", "start date")
_START = ("start timestamp", "start time", "start date")
_AGENT = ("org:resource", "event org:resource", "resource", "agent", "performer", "originator", "user", "actor")
_LIFECYCLE = ("lifecycle:transition", "event lifecycle:transition")

_HINDSIGHT = re.compile(
    r"\b(outcome|result|status|state|end|enddate|ended|final|closed?|closure|resolved|resolution|completed?|completion"
    r"|duration|elapsed|throughput|variant|decision|accepted|approved|rejected|cancell?ed|successful|success|reopened"
    r"|satisfaction|rating|label|actual|num events|event count)\b"
)
_FORESIGHT = re.compile(r"due|deadline|planned|expected|estimated|target")
_PLAN, _DURATION, _FIRST_ACTIVITY = "case.plan", "duration", "first activity"
_SAMPLED_ROWS = 1000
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


def read_grid(stream: Stream, grid: Grid, options: Options) -> Source:
    """The cases in a grid of cells: one for each row, unless the rows are the events of a log."""
    places = _event_columns(stream, grid, options)
    if places is None:
        return read_table(stream, grid, options)
    names = {role: grid.headers[index] for role, index in places.items()}
    described = ", ".join(
        f"{quote(names[role])} as the {role}" for role in ("case", "activity", "time") if role in names
    )
    stream.note(f"Read the rows as an event log, with {described}.")
    stream.as_table = names["activity"]
    return read_events(stream, _table_events(stream, grid, options, places), options)


def _event_columns(stream: Stream, grid: Grid, options: Options) -> dict[str, int] | None:
    """The position of the case, the activity and so on, if the table is an event log."""
    named = dict(options.roles)
    by_name = {name_key(header): index for index, header in enumerate(grid.headers)}
    if grid.exported or ("activity" not in named and by_name.keys().isdisjoint(_ACTIVITY)):
        return None
    roles = {name_key(name): role for name, role in options.known_roles.items()}
    named = {role: name for name, role in roles.items() if name in by_name} | named
    places = {}
    usual = (("case", "id", _CASE), ("activity", "activity", _ACTIVITY), ("time", "date", _TIME))
    for part, role, names in (
        *usual,
        ("agent", "agent", _AGENT),
        ("start", "", _START),
        ("transition", "", _LIFECYCLE),
    ):
        if role in named:
            places[part] = grid.headers.index(find_column(named[role], grid.headers, role_argument(role), stream))
        elif (index := next((by_name[name] for name in names if name in by_name), None)) is not None:
            places[part] = index
    if "activity" in named:
        if "case" not in places and "id" not in by_name:
            raise stream.error(Message("an event log needs a column of cases. Name it with ", role_argument("id"), "."))
        return {"case": by_name.get("id", 0)} | places
    # A caller or a casebook that has the activity as a feature, or in another role, means a plain table.
    claimed = {
        *roles,
        *map(name_key, (*options.types, *options.declared_features(), *(name for _, name in options.roles))),
    }
    if not {"case", "activity", "time"} <= places.keys() or name_key(grid.headers[places["activity"]]) in claimed:
        return None
    # Rows that share the caller's id, and an agent, are attempts at one case.
    is_attempts = "id" in named and name_key(named["id"]) not in _CASE
    return places if not is_attempts and _has_repeats(grid, places["case"]) and stream.use_newer_rule() else None


def _has_repeats(grid: Grid, index: int) -> bool:
    seen = set[str]()
    for _, cells in grid.body(None):
        if cells[index] in seen or len(seen) > 100_000:
            return cells[index] in seen
        seen.add(cells[index])
    return False


def _table_events(stream: Stream, grid: Grid, options: Options, places: dict[str, int]) -> Iterator[Event]:
    order = options.date_order or (_date_order(grid, places["time"]) if "time" in places else None)
    others = [(index, header) for index, header in enumerate(grid.headers) if index not in places.values()]
    for line, cells in grid.body(options.progress):
        parts = {part: to_text(cells[index]) for part, index in places.items() if cells[index].lower() not in MISSING}
        for part in ("case", "activity"):
            if part not in parts:
                raise stream.error(f"the {part} is empty. Fill it in.", line, grid.headers[places[part]])
        for part in parts.keys() & {"time", "start"}:
            try:
                parts[part] = _read_time(parts[part], order)
            except InputError as error:
                message = ask_for_setting(error) if isinstance(error, AmbiguousValueError) else error
                raise stream.error(message, line, grid.headers[places[part]]) from None
        attributes = {header: cells[index] for index, header in others if cells[index].lower() not in MISSING}
        time, start, agent = map(parts.get, ("time", "start", "agent"))
        yield Event(line, parts["case"], parts["activity"], time, start, agent, parts.get("transition", ""), attributes)


def _date_order(grid: Grid, index: int) -> str | None:
    """The order of day and month that the column of times shows, or else another column. ISO 8601 needs none."""
    elsewhere = None
    for number, (_, cells) in enumerate(grid.body(None)):
        if cells[index][:4].isdigit():
            break
        if (order := literals.date_order_of(cells[index])) in literals.DATE_ORDERS:
            return order
        orders = map(literals.date_order_of, cells if number < _SAMPLED_ROWS and not elsewhere else ())
        elsewhere = elsewhere or next((order for order in orders if order in literals.DATE_ORDERS), None)
    return elsewhere


def _read_time(text: str, order: str | None) -> str:
    if text[4:5] == "-":
        try:
            to_utc(text)
        except InputError:
            pass
        else:
            return text
    if text.isdecimal() and len(text) in (10, 13):
        # Seconds or milliseconds since 1970.
        return to_iso(from_micros(int(text) * 10 ** (16 - len(text))))
    return literals.parse_date(text, order)


def read_events(stream: Stream, events: Iterable[Event], options: Options) -> Source:
    """The cases of an event log. They are gathered into a table, which is then read as any other."""
    log = _Log(stream, events, options)
    kept = [(role, name) for role, name in options.roles if role not in ("id", "activity", "date", "agent")]
    options = replace(
        options,
        roles=[(role, log.header_of(name)) for role, name in kept],
        known_roles={
            name: role for name, role in options.known_roles.items() if role in ("result", "meta", "ignore", "success")
        },
    )
    source = read_table(stream, Grid(stream, log.rows, framed=False), options)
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
        self._actions, self._agents = Counter[str](), Counter[str]()
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", map(self._encode, events))
        count = self._gather()
        if not count:
            raise stream.error("the log has no events.")
        roles = {
            name_key(name): role for name, role in (*options.known_roles.items(), *((n, r) for r, n in options.roles))
        }
        wanted = {name_key(name) for name in (*options.types, *options.weights, *options.declared_features())}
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
            _FIRST_ACTIVITY: steps[0].activity,
        }
        return events[0].line, cells, first, last

    def _is_hindsight(self, name: str) -> bool:
        words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", _bare(name))).lower()
        comes_later = 2 * self._at_start[name] < self._holders[name]
        is_later_time = 2 * self._in_future[name] > self._at_start[name]
        return comes_later or (not _FORESIGHT.search(words) and (is_later_time or bool(_HINDSIGHT.search(words))))

    def _choose_headers(self) -> dict[str, str]:
        """A header for each attribute, unlike the others and those of a case's own cells."""
        taken = {"id", "created at", "agent", "problem", _DURATION, _FIRST_ACTIVITY}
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
