"""Exports of issue trackers, such as Jira, ServiceNow and GitHub: which columns are the key, the problem and the date.

Those columns stay features too, so that a query or a filter can still name them.
"""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from operator import itemgetter
from typing import Any

from caselore.cases import literals
from caselore.cases.errors import quote
from caselore.cases.literals import MISSING, name_key
from caselore.cases.schema import META_PREFIX
from caselore.files.grid import Grid
from caselore.files.options import Options
from caselore.files.streams import Stream
from caselore.files.values import to_text

_SAMPLED_ROWS = 50
# The names of each column, in order of preference. Jira writes its headers in the language of whoever exports.
_TITLES = (
    *("summary", "title", "short description", "subject", "headline", "issue title", "ticket subject", "ticket title"),
    *("résumé", "zusammenfassung", "kurzbeschreibung", "resumen", "resumo", "riepilogo", "samenvatting"),
    *("podsumowanie", "тема", "要約", "概要", "摘要", "요약"),
)
_BODIES = (
    *("description", "body", "details", "long description", "issue description", "ticket description", "desc"),
    *("beschreibung", "descripción", "descrição", "descrizione", "beschrijving", "opis", "описание"),
    *("説明", "描述", "설명"),
)
_KEYS = (
    *("issue key", "issuekey", "work item key", "ticket id", "ticket number", "ticket no", "incident number"),
    *("incident id", "case number", "bug id", "issue number", "issue id", "work item id", "key", "identifier"),
    *("iid", "number", "ticket", "issue", "#", "vorgangsschlüssel", "clé de ticket", "clave de incidencia"),
    "chave da item",
)
_CREATED = (
    *("created", "createdat", "opened", "opened at", "sys created on", "created date", "created on"),
    *("date created", "created at (utc)", "date/time opened", "création", "erstellt", "creada", "creado"),
    *("criado", "creati", "aangemaakt", "utworzono", "создано", "作成日"),
)
# What only trackers have. Beside one of these, a column of plain whole numbers can be the key.
_WORKFLOW = {"state", "status", "assignee", "assignees", "labels", "url", "resolution", "issue type", "assigned to"}
_WORKFLOW |= {"body", "html url", "web url", "createdat", "closedat"}
_PREFIXED_KEY = re.compile(r"[A-Za-z#][\w./#-]{0,40}?\d{1,18}[a-z]?")
# The id in a tracker's database, which nobody quotes: a long number, a hash or UUID, or one of GitHub's node ids.
_INTERNAL_ID = re.compile(r"\d{4,}|[\da-f-]{24,36}|(?:I|PR|D)_[\w-]+|MD[\w+/]{10,}=*")
_MONGODB_TAGS = ("$oid", "$date", "$numberInt", "$numberLong", "$numberDouble", "$numberDecimal")
# The nodes of an Atlassian document that stand within a line.
_INLINE_NODES = ("text", "mention", "emoji", "status", "date", "inlineCard")


def with_plain_values(record: dict[str, Any]) -> dict[str, Any]:
    """A record with the values that Jira, ServiceNow and MongoDB wrap in objects taken out of those."""
    record = {name: _unwrap(value) for name, value in record.items()}
    if type(fields := record.get("fields")) is not dict:
        return record
    documents = {name: value for name, value in fields.items() if type(value) is dict and value.get("type") == "doc"}
    return record | {"fields": fields | {name: _document_text(value) for name, value in documents.items()}}


def _unwrap(value: Any) -> Any:
    if type(value) is not dict:
        return value
    if "display_value" in value and value.keys() <= {"display_value", "value", "link"}:
        # ServiceNow displays a time in the user's own zone and format, and stores it in UTC.
        is_time = type(stored := value.get("value")) is str and literals.date_order_of(stored) is not None
        return stored if is_time else value["display_value"]
    if len(value) == 1 and (tag := next(iter(value))) in _MONGODB_TAGS and type(value[tag]) is not dict:
        return value[tag]
    return value


def _document_text(document: dict[str, Any]) -> str:
    parts: list[str] = []
    pending = [document]
    while pending:
        node = pending.pop()
        attributes = node["attrs"] if type(node.get("attrs")) is dict else {}
        if node.get("type") in _INLINE_NODES:
            parts.append(str(node.get("text") or attributes.get("text") or attributes.get("url") or ""))
        elif parts and parts[-1] != "\n":
            parts.append("\n")
        if type(children := node.get("content")) is list:
            pending += [child for child in reversed(children) if type(child) is dict]
    return "".join(parts).strip()


def derive_ticket_columns(grid: Grid, options: Options, stream: Stream) -> bool:
    """If the table lists tickets, add the columns "problem", "id" and "created_at" that it lacks, and say so.

    Returns:
        Whether it lists tickets.
    """
    table = _Columns(grid, options)
    text_names = table.places.keys() & {*_TITLES, *_BODIES}
    if grid.exported or not text_names:
        return False
    title, key = table.find(_TITLES, _is_prose), table.find_key()
    body = table.find(_BODIES, lambda cells: title is not None or _is_prose(cells))
    texts = [index for index in (title, body) if index is not None]
    # A lone description is taken as the problem by its name, as in any table.
    has_both_texts = body is not None and len(text_names) > 1
    makes_problem = "problem" not in table.taken and bool(texts) and (key is not None or has_both_texts)
    if not (makes_problem or key is not None) or not stream.use_newer_rule():
        return False

    headers, found = list(grid.headers), []
    if makes_problem:
        grid.derive("problem", lambda cells: _join_texts([cells[index] for index in texts]))
        found.append(f"{' and '.join(quote(headers[index]) for index in texts)} as the problem")
    if key is not None and makes_problem and (internal_id := table.find_internal_id(key)) is not None:
        grid.headers[internal_id] = META_PREFIX + headers[internal_id]
        table.taken.remove("id")
    created = None if key is None else table.find(_CREATED, _are_dates)
    id_column = key if key is not None and "id" not in table.taken and table.can_be_id(key) else None
    for role, header, index in (("id", "id", id_column), ("date", "created_at", created)):
        if index is not None and role not in table.taken:
            grid.derive(header, itemgetter(index))
            found.append(f"{quote(headers[index])} as the {role}")
    if found:
        stream.note(f"Read the rows as tickets, with {', '.join(found)}.")
    return True


class _Columns:
    """Finds a table's columns by their names and their first cells.

    Attributes:
        places: The position of each column, by `name_key`.
        taken: The roles that a column already has, by its name or from the caller.
    """

    def __init__(self, grid: Grid, options: Options) -> None:
        self._grid, self._options, self._roles = grid, options, options.role_by_key()
        # Jira's API nests the fields of an issue.
        self.places = {name_key(header).removeprefix("fields."): index for index, header in enumerate(grid.headers)}
        self._named_roles = {role for name, role in self._roles.items() if name in self.places}
        own_names = {"id": "id", "problem": "problem", "created at": "date"}
        self.taken = self._named_roles | {role for name, role in own_names.items() if name in self.places}

    def find(self, names: Sequence[str], fits: Callable[[list[str]], bool]) -> int | None:
        """The position of the first of these columns that has no role and whose cells fit."""
        candidates = (self.places[name] for name in names if name in self.places and name not in self._roles)
        return next((index for index in candidates if fits([to_text(row[index]) for row in self._top])), None)

    def find_key(self) -> int | None:
        def is_key(cells: list[str]) -> bool:
            are_numbers = all(map(str.isdecimal, cells)) and not _WORKFLOW.isdisjoint(self.places)
            return bool(cells) and (are_numbers or all(map(_PREFIXED_KEY.fullmatch, cells)))

        return self.find([*([name_key(self._grid.jira_key)] if self._grid.jira_key else []), *_KEYS], is_key)

    def can_be_id(self, key: int) -> bool:
        """Whether different rows have different keys, or may be several agents' attempts at one case."""
        if "agent" in self.places or "agent" in self._named_roles:
            return True
        row_by_key: dict[str, int] = {}
        rows = ((cells[key], hash(tuple(cells))) for _, cells in self._grid.body(None) if cells[key])
        return all(row_by_key.setdefault(value, row) == row for value, row in rows)

    def find_internal_id(self, key: int) -> int | None:
        """The position of a column "id" that should give way to the key, by which people know a ticket."""
        if "id" in self._named_roles or "id" in self._options.feature_keys():
            return None
        index = self.find(["id"], lambda cells: all(map(_INTERNAL_ID.fullmatch, cells)))
        if index is None:
            return None
        # Issues of several repositories share numbers.
        id_by_key: dict[str, str] = {}
        rows = (cells for _, cells in self._grid.body(None))
        is_unique = all(cells[key] and id_by_key.setdefault(cells[key], cells[index]) == cells[index] for cells in rows)
        return index if is_unique else None

    @cached_property
    def _top(self) -> list[list[str]]:
        return [cells for _, cells in islice(self._grid.body(None), _SAMPLED_ROWS)]


def _is_prose(cells: list[str]) -> bool:
    """A title of single words, such as Mr and Dr, is a category."""
    return any(" " in cell or not cell.isascii() for cell in cells)


def _are_dates(cells: list[str]) -> bool:
    def is_date(cell: str) -> bool:
        is_number = literals.is_serial_date(cell) or literals.read_unix_time(cell)
        return bool(is_number) or literals.date_order_of(literals.with_english_month(cell)) is not None

    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(filled) and all(map(is_date, filled))


def _join_texts(cells: list[str]) -> str:
    texts = dict.fromkeys(to_text(cell) for cell in cells if cell.lower() not in MISSING)
    return "\n\n".join(texts)
