"""`--where`: conditions as they are typed, turned into the library's filter."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer

from caselore.cases import filters
from caselore.cases.errors import InputError, shown
from caselore.cases.features import Feature
from caselore.cli.commands import UsageError
from caselore.cli.spellings import Spellings
from caselore.cli.words import json_or_text, stored_name
from caselore.files.operands import has_members, operand

Where = Annotated[
    list[str] | None,
    typer.Option("--where", "-w", metavar="TEST", help="Only cases with rooms>=2, trade=a|b, meta.x!=y, or JSON."),
]
_OPERATORS = {">=": "gte", "<=": "lte", "!=": "ne", "==": "eq", "=": "eq", ">": "gt", "<": "lt"}
_CONDITION = re.compile(rf"([^<>=!]+)({'|'.join(_OPERATORS)})(?![<>=])(.*)", re.DOTALL)


def parse_where(tests: Iterable[str] | None, known: Mapping[str, Feature], spellings: Spellings) -> dict[str, Any]:
    where: dict[str, dict[str, Any]] = {}
    for test in tests or ():
        given = _from_json(test) if test.lstrip().startswith("{") else _from_text(test, known, spellings)
        for name, condition in given.items():
            if name not in known and name not in ("id", "status", "created_at", *filters.STANDING):
                spellings.refuse_result(name)
            merged = where.setdefault(name, {})
            for operator, value in (condition if isinstance(condition, dict) else {"eq": condition}).items():
                if operator == "all" and isinstance(value, list) and isinstance(merged.get("all"), list):
                    merged["all"] += value
                elif merged.setdefault(operator, value) != value:
                    raise UsageError(f"--where tests {shown(name)} twice in the same way. For either value, write a|b")
    return where


def _from_json(test: str) -> dict[str, Any]:
    if not isinstance(given := json_or_text(test), dict):
        raise UsageError(f'--where {shown(test)} is not valid JSON. An example: {{"rooms": {{"gte": 2}}}}')
    return given


def _from_text(test: str, known: Mapping[str, Feature], spellings: Spellings) -> dict[str, Any]:
    if not (found := _CONDITION.fullmatch(test)):
        raise UsageError(f"--where {shown(test)} is not a test such as 'rooms>=2'. Use = != < <= > >=, in quotes.")
    typed, operator, text = found[1].strip(), _OPERATORS[found[2]], found[3].strip()
    name = stored_name(typed, known) or typed
    is_quoted = text.startswith('"')
    try:
        operands = [
            operand(name, operator, each.strip(), known, spellings.value) if each else None
            for each in ([text] if is_quoted else text.split("|"))
        ]
    except InputError as error:
        raise InputError(f"Filter on {shown(name)}: {error}") from None
    if has_members(name, known) and text:
        if operator != "eq":
            raise UsageError(f"{shown(name)} is a set. Test for members with {name}=a, {name}=a,b or {name}=a|b")
        return {name: {"any" if len(operands) > 1 else "all": [each for some in operands for each in some or ()]}}
    if len(operands) > 1 and operator != "eq":
        raise UsageError(f"--where {shown(test)}: alternatives go only with =.")
    return {name: {"in": operands} if len(operands) > 1 else {operator: operands[0]}}
