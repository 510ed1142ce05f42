"""Exports of issue trackers, such as Jira, ServiceNow and GitHub: which columns are the key, the problem and the date.

Those columns stay features too, so that a query or a filter can still name them.
"""

import re
from collections.abc import Callable
from itertools import islice
from operator import itemgetter
from typing import Any

from caselore.cases.errors import quote
from caselore.cases.literals import MISSING, name_key
from caselore.files.grid import Grid
from caselore.files.options import Options
from caselore.files.streams import Stream
from caselore.files.values import classify, to_text

_SAMPLED_ROWS = 50
# Each in order of preference.
_TITLES = (
    "summary",
    "title",
    "short description",
    "subject",
    "headline",
    "issue title",
    "ticket subject",
    "ticket title",
)
_BODIES = ("description", "body", "details", "long description", "issue description", "ticket description", "desc")
_KEYS: tuple[str, ...] = (
    "issue key",
    "issuekey",
    "ticket id",
    "ticket number",
    "ticket no",
    "incident number",
    "incident id",
    "bug id",
)
_KEYS += ("issue number", "issue id", "work item id", "key", "number", "ticket", "issue", "#")
_CREATED = (
    "created",
    "createdat",
    "opened",
    "opened at",
    "sys created on",
    "created date",
    "created on",
    "date created",
)
# What only trackers have. Beside one of these, a column of plain whole numbers can be the key.
_WORKFLOW = {"state", "status", "assignee", "assignees", "labels", "url", "resolution", "issue type", "assigned to"}
_PREFIXED_KEY = re.compile(r"[A-Za-z#][\w./#-]{0,40}?\d{1,18}")
# The nodes of an Atlassian document that stand within a line.
_INLINE_NODES = ("text", "mention", "emoji", "status", "date", "inlineCard")


def with_plain_text(record: dict[str, Any]) -> dict[str, Any]:
    """An issue from Jira's API with its Atlassian documents, such as its description, as text."""
    if type(fields := record.get("fields")) is not dict:
        return record
    documents = {name: value for name, value in fields.items() if type(value) is dict and value.get("type") == "doc"}
    return record | {"fields": fields | {name: _document_text(value) for name, value in documents.items()}}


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
    """If the table lists tickets, add the columns "problem", "id" and "created_at" that it lacks, and say so."""
    roles = {name_key(name): role for name, role in (*options.known_roles.items(), *((n, r) for r, n in options.roles))}
    # Jira's API nests the fields of an issue.
    places = {name_key(header).removeprefix("fields."): index for index, header in enumerate(grid.headers)}
    taken = {role for name, role in roles.items() if name in places} | {*places} & {"id", "problem"}
    taken |= {"date"} if "created at" in places else set()

    def find(names: tuple[str, ...], fits: Callable[[list[str]], bool]) -> int | None:
        columns = (places[name] for name in names if name in places and name not in roles)
        return next((index for index in columns if fits([to_text(row[index]) for row in top])), None)

    def is_key(cells: list[str]) -> bool:
        are_numbers = all(map(str.isdecimal, cells)) and not _WORKFLOW.isdisjoint(places)
        return bool(cells) and (are_numbers or all(map(_PREFIXED_KEY.fullmatch, cells)))

    if grid.exported or places.keys().isdisjoint(_TITLES + _BODIES):
        return False
    top = [cells for _, cells in islice(grid.body(None), _SAMPLED_ROWS)]
    title, key = find(_TITLES, _is_prose), find(_KEYS, is_key)
    body = find(_BODIES, lambda cells: title is not None or _is_prose(cells))
    texts = [index for index in (title, body) if index is not None]
    # A lone description is taken as the problem by its name, as in any table.
    is_lone = len(places.keys() & {*_TITLES, *_BODIES}) == 1
    composes = "problem" not in taken and bool(texts) and (key is not None or (body is not None and not is_lone))
    if not (composes or key is not None) or not stream.use_newer_rule():
        return False
    headers, found = list(grid.headers), []
    if composes:
        grid.derive("problem", lambda cells: _join_texts([cells[index] for index in texts]))
        found.append(f"{' and '.join(quote(headers[index]) for index in texts)} as the problem")
    created = (
        find(_CREATED, lambda cells: all(classify(cell)[0] == "date" for cell in cells)) if key is not None else None
    )
    for role, header, index in (("id", "id", key), ("date", "created_at", created)):
        if index is not None and role not in taken:
            grid.derive(header, itemgetter(index))
            found.append(f"{quote(headers[index])} as the {role}")
    if found:
        stream.note(f"Read the rows as tickets, with {', '.join(found)}.")
    return True


def _is_prose(cells: list[str]) -> bool:
    """A title of single words, such as Mr and Dr, is a category."""
    return any(" " in cell or not cell.isascii() for cell in cells)


def _join_texts(cells: list[str]) -> str:
    texts = dict.fromkeys(to_text(cell) for cell in cells if cell.lower() not in MISSING)
    return "\n\n".join(texts)
