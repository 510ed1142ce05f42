"""Tables whose rows are the events of a log: telling them from other tables, and reading their events."""

from collections.abc import Iterator
from itertools import islice

from caselore.cases import literals
from caselore.cases.errors import InputError, Message, quote
from caselore.cases.literals import MISSING, AmbiguousValueError, name_key
from caselore.cases.times import from_micros, to_iso, to_utc
from caselore.files.events import FIRST_ACTIVITY, FIRST_AGENT, Event, read_events
from caselore.files.grid import Grid
from caselore.files.options import Options, find_column, role_argument
from caselore.files.source import Source
from caselore.files.streams import Stream
from caselore.files.tables import ask_for_setting, read_table
from caselore.files.values import to_text

# The usual names of a log's columns, in order of preference and without the spaces between their words.
_CASE = (
    *("case:concept:name", "caseconcept:name", "caseconceptname", "caseid", "case:id", "case", "casenumber", "caseno"),
    *("traceid", "trace", "casekey", "processinstanceid"),
)
_ACTIVITY = ("concept:name", "conceptname", "activity", "activityname", "activityid", "eventconcept:name")
_START = ("starttimestamp", "starttime", "startdate")
_TIME = (
    *("time:timestamp", "eventtime:timestamp", "timetimestamp", "completetimestamp", "timestamp", "eventtime"),
    *("eventtimestamp", "endtimestamp", "endtime", "completetime", "time", "datetime", "eventdate", "date", *_START),
)
_AGENT = ("org:resource", "eventorg:resource", "orgresource", "resource", "agent", "performer", "originator", "user")
_NAMES = {
    "case": _CASE,
    "activity": (*_ACTIVITY, "event", "eventname", "eventtype", "task", "action", "step"),
    "time": _TIME,
    "agent": (*_AGENT, "actor"),
    "start": _START,
    "transition": ("lifecycle:transition", "eventlifecycle:transition", "lifecycle"),
}
# These are the case only beside one of `_ACTIVITY`, since an order or a ticket has rows in many other tables too.
_WORK_ITEMS = tuple(
    item + ending
    for item in ("order", "ticket", "incident", "claim", "application", "request", "invoice", "process", "instance")
    for ending in ("id", "number", "no", "")
)
# The role by which the caller names each part.
_ROLES = {"case": "id", "activity": "activity", "time": "date", "agent": "agent"}
# What each part has become in a case.
_ALIASES = {"case": "case.id", "activity": FIRST_ACTIVITY, "agent": FIRST_AGENT}
_ALIASES |= dict.fromkeys(["time", "start"], "case.created_at")
# How many rows are searched for the order of day and month, and how many for a case that has several.
_SAMPLED_ROWS, _SEARCHED_ROWS = 1000, 100_000


def read_grid(stream: Stream, grid: Grid, options: Options) -> Source:
    """The cases in a grid of cells: one for each row, unless the rows are the events of a log."""
    places = _event_columns(stream, grid, options)
    if places is None:
        return read_table(stream, grid, options)
    headers = {part: grid.headers[index] for part, index in places.items()}
    parts = ", ".join(
        f"{quote(headers[part])} as the {part}" for part in ("case", "activity", "time") if part in headers
    )
    stream.note(f"Read the rows as an event log, with {parts}.")
    aliases = {header: _ALIASES[part] for part, header in headers.items() if part in _ALIASES}
    return read_events(stream, _table_events(stream, grid, options, places), options, grid.aliases | aliases)


def _squeeze(name: str) -> str:
    return name_key(name).replace(" ", "")


def _event_columns(stream: Stream, grid: Grid, options: Options) -> dict[str, int] | None:
    """The position of the case, the activity and so on, if the table is an event log."""
    by_name = {_squeeze(header): index for index, header in enumerate(grid.headers)}
    named = {role: name for name, role in options.known_roles.items() if _squeeze(name) in by_name}
    named |= dict(options.roles)
    if grid.exported or ("activity" not in named and by_name.keys().isdisjoint(_NAMES["activity"])):
        return None
    has_plain_activity = "activity" in named or not by_name.keys().isdisjoint(_ACTIVITY)
    case_names = (*_CASE, *_WORK_ITEMS) if has_plain_activity else _CASE
    places = {}
    for part, names in (_NAMES | {"case": case_names}).items():
        if (role := _ROLES.get(part, "")) in named:
            places[part] = grid.headers.index(find_column(named[role], grid.headers, role_argument(role), stream))
        elif (index := next((by_name[name] for name in names if name in by_name), None)) is not None:
            places[part] = index
    if "activity" in named:
        if "case" not in places and "id" not in by_name:
            raise stream.error(Message("an event log needs a column of cases. Name it with ", role_argument("id"), "."))
        return {"case": by_name.get("id", 0)} | places

    activity = grid.headers[places["activity"]]
    # A caller or a casebook that has the activity as a feature, or in another role, means a plain table.
    if "time" not in places or name_key(activity) in options.named_columns():
        return None
    # Rows that share the caller's id, and an agent, are attempts at one case.
    if "id" in named and _squeeze(named["id"]) not in case_names:
        return None
    as_log = role_argument("activity", activity)
    if "case" not in places:
        if has_plain_activity and "id" not in by_name:
            stream.note(
                Message("If the rows are events, pass ", as_log, " and their case as ", role_argument("id"), ".")
            )
        return None
    if not _has_repeats(grid, places["case"]):
        return None
    if header := _find_row_level_column(grid, options, places["case"]):
        reason = f"Read each row as a case, since {quote(header)} differs between the rows of one "
        stream.note(Message(reason, quote(grid.headers[places["case"]]), ". For an event log, pass ", as_log, "."))
        return None
    return places if stream.use_newer_rule() else None


def _has_repeats(grid: Grid, index: int) -> bool:
    seen = set[str]()
    for _, cells in islice(grid.body(None), _SEARCHED_ROWS):
        if cells[index] in seen:
            return True
        seen.add(cells[index])
    return False


def _find_row_level_column(grid: Grid, options: Options, case_index: int) -> str | None:
    """A problem, solution or outcome that the rows of most cases differ in, so that grouping them would lose it."""
    roles = {"problem": "problem", "solution": "solution"} | options.role_by_key()
    for index, header in enumerate(grid.headers):
        role = "result" if header.lower().startswith("result.") else roles.get(name_key(header))
        if role not in ("problem", "solution", "success", "result"):
            continue
        first_values: dict[str, int] = {}
        differing = set[str]()
        for _, cells in islice(grid.body(None), _SEARCHED_ROWS):
            case, cell = cells[case_index], cells[index]
            if cell.lower() not in MISSING and first_values.setdefault(case, hash(cell)) != hash(cell):
                differing.add(case)
        if differing and 2 * len(differing) >= len(first_values):
            return header
    return None


def _table_events(stream: Stream, grid: Grid, options: Options, places: dict[str, int]) -> Iterator[Event]:
    order = options.date_order or (_date_order(grid, places["time"]) if "time" in places else None)
    own = {index for part, index in places.items() if part in _ALIASES}
    others = [(index, header) for index, header in enumerate(grid.headers) if index not in own]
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
