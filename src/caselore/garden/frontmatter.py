"""Front matter in YAML, TOML or JSON, as its author meant it.

`1.10`, `no` and `007` stay text, a template's placeholders are text too, and a broken line loses no other.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from typing import Any, Literal, NamedTuple

Syntax = Literal["YAML", "TOML", "JSON"]

MAX_CHARS = 20_000
MAX_VALUES = 5_000
MAX_DEPTH = 16

_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,14})(\.[0-9]{0,8}[1-9])?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# To YAML, the end of "title: Crash in #12" is a comment.
_HASH_IN_TITLE = re.compile(r"^title: +(\w.* #\S.*)$", re.MULTILINE)
# And so are the tags in "tags: #a #b", in "tags: [#a]" and in a list of "- #a".
_TAGS_BLOCK = re.compile(r"^tags?:.*(?:\n[ \t]*- .*)*", re.MULTILINE | re.IGNORECASE)
_HASH_OF_TAG = re.compile(r"""("[^"\n]*"|'[^'\n]*')|(?<=[\s\[,])#(?=\w)""")
# A placeholder of Obsidian's templates, Templater, Hugo or Liquid.
PLACEHOLDER = re.compile(r"\{\{|<%|\{%")

_FENCED: dict[Syntax, re.Pattern[str]] = {
    "YAML": re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE),
    "TOML": re.compile(r"\s*\+\+\+[ \t]*\n(.*?)^\+\+\+[ \t]*$", re.DOTALL | re.MULTILINE),
}
_UNCLOSED: dict[Syntax, re.Pattern[str]] = {
    "YAML": re.compile(r"\s*---[ \t]*\n((?:[\w-]+:.*\n?)+)"),
    "TOML": re.compile(r"\s*\+\+\+[ \t]*\n((?:[\w-]+ *=.*\n?)+)"),
}
_JSON_START = re.compile(r'\s*(?=\{\s*")')
_ANY_KEY = re.compile(r"^[ \t]*[\"']?[\w .-]{1,200}[\"']?[:=]|^\[\w", re.MULTILINE)
_TOML_TABLE = re.compile(r"^\[+[\w.\"' -]+\]+[ \t]*(?:#.*)?$", re.MULTILINE)
# Where the lines of each top-level key begin.
_KEY_START = {
    "YAML": re.compile(r"^(?=[^\s\]}-])", re.MULTILINE),
    "TOML": re.compile(r"^(?=#|[\w.-]+ *=)", re.MULTILINE),
}

# The subset of YAML that `parse_simple` reads.
_QUOTED = r""""[^"\\]*"|'[^']*'"""
_SCALAR = re.compile(rf"{_QUOTED}|\w(?:[^:#]+|:(?=[^ ])|(?<! )#)*+")
_FLOW_ITEM = re.compile(rf"{_QUOTED}|\w[\w./+@-]*+(?: [\w./+@-]++)*+")
_FLOW_LIST = re.compile(rf"\[ *(?:(?:{_FLOW_ITEM.pattern})(?: *, *(?:{_FLOW_ITEM.pattern}))*+)? *\]")
_KEY_OR_ITEM_LINE = re.compile(r"([A-Za-z_][\w-]{0,99}):(?: +|$)(.*)|( *)- +(.+)")
# Anything that a person would read as a key and a value.
_LOOSE_PAIR = re.compile(r"\s*([\w][\w -]{0,99}?)\s*:(.*)", re.DOTALL)


class Block(NamedTuple):
    """Where a note's front matter is: its keys run from `start` to `stop`, and what follows it begins at `end`."""

    syntax: Syntax
    start: int
    stop: int
    end: int
    is_closed: bool = True


def locate(text: str) -> Block | None:
    """The front matter that opens a note, if any does."""
    for syntax, pattern in _FENCED.items():
        if match := pattern.match(text):
            # Without a key between them, the dashes are horizontal rules.
            has_keys = not match[1].strip() or _ANY_KEY.search(match[1][:2000])
            return Block(syntax, *match.span(1), match.end()) if has_keys else None
        if match := _UNCLOSED[syntax].match(text):
            return Block(syntax, *match.span(1), match.end(), is_closed=False)
    if match := _JSON_START.match(text):
        with suppress(ValueError, RecursionError):
            end = json.JSONDecoder().raw_decode(text, match.end())[1]
            return Block("JSON", match.end(), end, end)
    return None


def parse(text: str, syntax: Syntax = "YAML") -> tuple[dict[str, Any], str | None]:
    """The keys and values of a block of front matter, and the problem with them if there is one."""
    if syntax == "YAML" and "#" in text:
        text = _HASH_IN_TITLE.sub(lambda match: "title: '" + match[1].replace("'", "''") + "'", text)
        text = _TAGS_BLOCK.sub(lambda match: _HASH_OF_TAG.sub(r"\1", match[0]), text)
    try:
        return _parse_strictly(text, syntax), None
    except ValueError as error:
        values = _parse_key_by_key(text) if syntax == "YAML" else _parse_toml_key_by_key(text)
        problem = f"The front matter is not valid {syntax} ({error}), so it was read key by key."
        # A template becomes valid only once it is filled in.
        return values, None if PLACEHOLDER.search(text) else problem


def _parse_strictly(text: str, syntax: Syntax) -> dict[str, Any]:
    if syntax == "YAML":
        return parse_yaml(text) if (values := parse_simple(text)) is None else values
    import tomllib

    try:
        if syntax == "TOML":
            # The line break makes its line numbers those of the file.
            return dict(_json_value(tomllib.loads("\n" + text, parse_float=_parse_unquoted), depth=0))
        return dict(_json_value(json.loads(text, parse_float=_parse_unquoted, parse_constant=str), depth=0))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _json_value(value: Any, depth: int) -> Any:
    """A parsed value with its dates, and numbers too long to store exactly, as text."""
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if isinstance(value, dict):
        return {_join_surrogates(key): _json_value(child, depth + 1) for key, child in value.items()}
    if isinstance(value, list):
        return [_json_value(child, depth + 1) for child in value]
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str):
        return _join_surrogates(value)
    return _parse_unquoted(str(value)) if type(value) is int else value


def _parse_toml_key_by_key(text: str) -> dict[str, Any]:
    """Read the top-level keys of invalid TOML one at a time. A value that is still invalid is taken as written."""
    values: dict[str, Any] = {}
    for lines in _KEY_START["TOML"].split(_TOML_TABLE.split(text)[0]):
        try:
            values |= _parse_strictly(lines, "TOML")
        except ValueError:
            if pair := re.match(r"([\w-]+) *=(.*)", lines):
                values[pair[1]] = pair[2].strip(" \"'")
    return values


def update(text: str, syntax: Syntax, changes: Mapping[str, Any]) -> str:
    """A block of front matter with some top-level keys set, or removed if None. Its other lines stay as they are."""
    if syntax == "JSON":
        values = {key: value for key, value in (json.loads(text) | changes).items() if value is not None}
        return json.dumps(values, ensure_ascii=False, indent=2)
    end = table.start() if syntax == "TOML" and (table := _TOML_TABLE.search(text)) else len(text)
    keys = _KEY_START[syntax].split(text[:end])
    for key, value in changes.items():
        line = "" if value is None else f"{key}{' =' if syntax == 'TOML' else ':'} {_format_value(value, syntax)}\n"
        is_this_key = re.compile(rf"[\"']?{re.escape(key).replace('_', '[-_ ]')}[\"']? *[:=]", re.IGNORECASE).match
        keys = [line if is_this_key(old) else old for old in keys] if any(map(is_this_key, keys)) else [*keys, line]
    return "".join(keys) + text[end:]


def _format_value(value: Any, syntax: Syntax) -> str:
    """A value as JSON, which YAML and TOML both read. YAML needs no quotes around a date, nor around most words."""
    if isinstance(value, list):
        return f"[{', '.join(_format_value(member, syntax) for member in value)}]"
    if syntax == "YAML" and isinstance(value, str) and re.fullmatch(r"[A-Za-z][\w/-]*|\d{4}-\d\d-\d\d", value):
        is_keyword = value.lower() in ("true", "false", "null", "yes", "no", "on", "off", "y", "n")
        if not is_keyword:
            return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def parse_simple(text: str) -> dict[str, Any] | None:
    """The fast path: what `parse_yaml` gives for one-line values and lists of them, or None for any other text."""
    values: dict[str, Any] = {}
    list_key, list_indent = None, None
    for line in text.split("\n"):
        if not (line := line.rstrip(" ")):
            continue
        if not line.isprintable() or not (match := _KEY_OR_ITEM_LINE.fullmatch(line)):
            return None
        key, value, indent, item = match.groups()
        if key is None:
            if list_key is None or list_indent not in (None, indent) or not _SCALAR.fullmatch(item):
                return None
            if list_indent is None:
                values[list_key], list_indent = [], indent
            values[list_key].append(_parse_scalar(item))
            continue
        # A key with no value may be followed by the items of a list.
        list_key, list_indent = None if value else key, None
        if not value or _SCALAR.fullmatch(value):
            values[key] = _parse_scalar(value)
        elif _FLOW_LIST.fullmatch(value):
            values[key] = [_parse_scalar(member) for member in _FLOW_ITEM.findall(value)]
        else:
            return None
    return values


def parse_yaml(text: str) -> dict[str, Any]:
    """Parse any YAML mapping, or raise `ValueError`. Only the syntax tree is used, so a tag constructs nothing."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    # The library takes seconds to give up on this.
    if re.search(rf"(?:[\[{{]\s*){{{2 * MAX_DEPTH}}}", text):
        raise ValueError("it is nested too deeply")
    try:
        loader = YAML(typ="base", pure=True)
        loader.composer.warn_double_anchors = False
        tree = loader.compose(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it holds a control character"
        # Marks count from 0, and the file has a --- line above this text.
        raise ValueError(f"line {mark.line + 2}: {cause}" if mark else cause) from None
    except (RecursionError, AssertionError, OverflowError, KeyError):
        raise ValueError("it is nested too deeply or malformed") from None
    values = None if tree is None else _node_value(tree, _Budget(), depth=0)
    if values is not None and not isinstance(values, dict):
        raise ValueError("it is not a list of keys and values")
    return values or {}


@dataclass(slots=True)
class _Budget:
    """How much more a syntax tree may expand to. Aliases let a few lines stand for gigabytes."""

    values: int = MAX_VALUES
    chars: int = 2 * MAX_CHARS


def _node_value(node: Any, budget: _Budget, depth: int) -> Any:
    budget.values -= 1
    budget.chars -= len(node.value)
    if budget.values < 0 or budget.chars < 0 or depth > MAX_DEPTH:
        raise ValueError("it is too large or nested too deeply")
    if node.id == "sequence":
        return [_node_value(child, budget, depth + 1) for child in node.value]
    if node.id == "mapping":
        budget.chars -= sum(len(key.value) for key, _ in node.value)
        if any(key.id != "scalar" for key, _ in node.value):
            raise ValueError("a key is not text")
        return {_join_surrogates(key.value): _node_value(child, budget, depth + 1) for key, child in node.value}
    return _join_surrogates(node.value) if node.style else _parse_unquoted(node.value)


def _parse_key_by_key(text: str) -> dict[str, Any]:
    """Read invalid YAML one top-level key at a time. A value that is still invalid is taken as it was written."""
    values: dict[str, Any] = {}
    for block in re.split(r"\n(?=[^\s-])", text.replace("\t", "  ")):
        try:
            values |= parse_simple(block) or parse_yaml(block)
        except ValueError:
            if pair := _LOOSE_PAIR.fullmatch(block):
                value = " ".join(pair[2].split())
                if value[:1] in ("'", '"') and value[0] not in value[1:-1]:
                    value = value[1:].removesuffix(value[0])
                values[pair[1]] = _parse_unquoted(value)
    return values


def _parse_scalar(text: str) -> Any:
    return text[1:-1] if text.startswith(("'", '"')) else _parse_unquoted(text)


def _parse_unquoted(text: str) -> Any:
    """A boolean, None, a number or text. It is a number only if that prints as it was written."""
    if number := _NUMBER.fullmatch(text):
        value = float(text) if number[1] else int(text)
        return value if str(value) == text else text
    return None if text in _NULLS else _BOOLEANS.get(text, text)


def _join_surrogates(text: str) -> str:
    """Join the surrogate pairs that JSON-style escapes leave."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if _SURROGATE.search(text) else text
