"""YAML front matter, as its author meant it: `1.10`, `no` and `007` stay text, and a broken line loses no other."""

import re
from dataclasses import dataclass
from typing import Any

MAX_CHARS = 20_000
MAX_VALUES = 5_000
MAX_DEPTH = 16

_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,14})(\.[0-9]{0,8}[1-9])?")
_SURROGATE = re.compile("[\ud800-\udfff]")
# To YAML, the end of "title: Crash in #12" is a comment.
_HASH_IN_TITLE = re.compile(r"^title: +(\w.* #\S.*)$", re.MULTILINE)

# The subset of YAML that `parse_simple` reads.
_QUOTED = r""""[^"\\]*"|'[^']*'"""
_SCALAR = re.compile(rf"{_QUOTED}|\w(?:[^:#]+|:(?=[^ ])|(?<! )#)*+")
_FLOW_ITEM = re.compile(rf"{_QUOTED}|\w[\w./+@-]*+(?: [\w./+@-]++)*+")
_FLOW_LIST = re.compile(rf"\[ *(?:(?:{_FLOW_ITEM.pattern})(?: *, *(?:{_FLOW_ITEM.pattern}))*+)? *\]")
_KEY_OR_ITEM_LINE = re.compile(r"([A-Za-z_][\w-]{0,99}):(?: +|$)(.*)|( *)- +(.+)")
# Anything that a person would read as a key and a value.
_LOOSE_PAIR = re.compile(r"\s*([\w][\w -]{0,99}?)\s*:(.*)", re.DOTALL)


def parse(text: str) -> tuple[dict[str, Any], str | None]:
    """The keys and values between a note's `---` lines, and the problem with them if there is one."""
    if " #" in text:
        text = _HASH_IN_TITLE.sub(lambda match: "title: '" + match[1].replace("'", "''") + "'", text)
    if (values := parse_simple(text)) is not None:
        return values, None
    try:
        return parse_yaml(text), None
    except ValueError as error:
        return _parse_key_by_key(text), f"The front matter is not valid YAML ({error}), so it was read key by key."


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
