"""Front matter, as its author meant it: `1.10`, `no` and `007` stay text, and one broken line loses no other."""

import re
from collections.abc import Iterator
from typing import Any

from caselore.garden import limits

_WORDS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_NUMBER = re.compile(r"(?:0|-?[1-9][0-9]{0,14})(\.[0-9]{0,8}[1-9])?")
_QUOTED = r""""[^"\\]*"|'[^']*'"""
_SCALAR = re.compile(rf"{_QUOTED}|\w(?:[^:#]+|:(?=[^ ])|(?<! )#)*+")
_ITEM = re.compile(rf"{_QUOTED}|\w[\w./+@-]*+(?: [\w./+@-]++)*+")
_LIST = re.compile(rf"\[ *(?:(?:{_ITEM.pattern})(?: *, *(?:{_ITEM.pattern}))*+)? *\]")
_LINE = re.compile(r"([A-Za-z_][\w-]{0,99}):(?: +|$)(.*)|( *)- +(.+)")
_LOOSE = re.compile(r"\s*([\w][\w -]{0,99}?)\s*:(.*)", re.DOTALL)
# To YAML the end of "title: Crash in #12" is a comment.
_HASH_IN_TITLE = re.compile(r"^title: +(\w.* #\S.*)$", re.MULTILINE)
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> tuple[dict[str, Any], str | None]:
    """The keys and values, and what was wrong with them."""
    if " #" in text:
        text = _HASH_IN_TITLE.sub(lambda found: "title: '" + found[1].replace("'", "''") + "'", text)
    if (found := plain(text)) is not None:
        return found, None
    try:
        return full(text), None
    except ValueError as error:
        return _salvaged(text), f"The front matter is not valid YAML ({error}), so it was read key by key."


def plain(text: str) -> dict[str, Any] | None:
    """What `full` gives, many times sooner, for one-line values and lists of them. None for anything else."""
    found: dict[str, Any] = {}
    open_key, indent = None, None
    for line in text.split("\n"):
        if not (line := line.rstrip(" ")):
            continue
        if not line.isprintable() or not (parts := _LINE.fullmatch(line)):
            return None
        key, value, spaces, item = parts.groups()
        if key is None:
            if open_key is None or indent not in (None, spaces) or not _SCALAR.fullmatch(item):
                return None
            if indent is None:
                found[open_key], indent = [], spaces
            found[open_key].append(_unquoted(item))
            continue
        open_key, indent = None if value else key, None
        if not value or _SCALAR.fullmatch(value):
            found[key] = _unquoted(value)
        elif _LIST.fullmatch(value):
            found[key] = [_unquoted(each) for each in _ITEM.findall(value)]
        else:
            return None
    return found


def full(text: str) -> dict[str, Any]:
    """Any YAML mapping, or a ValueError. Only its syntax tree is used, so a tag constructs nothing."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        loader = YAML(typ="base", pure=True)
        loader.composer.warn_double_anchors = False
        tree = loader.compose(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or "it holds a control character"
        raise ValueError(f"line {mark.line + 2}: {cause}" if mark else cause) from None
    except (RecursionError, AssertionError, OverflowError, KeyError):
        raise ValueError("it is nested too deeply or malformed") from None
    found = None if tree is None else _value(tree, iter(range(limits.FRONT_MATTER_VALUES)), [0], 0)
    if found is not None and not isinstance(found, dict):
        raise ValueError("it is not a list of keys and values")
    return found or {}


def _value(node: Any, allowance: Iterator[int], size: list[int], depth: int) -> Any:
    # Aliases let a few lines stand for gigabytes.
    size[0] += len(node.value)
    if next(allowance, None) is None or size[0] > 2 * limits.FRONT_MATTER_CHARS or depth > limits.FRONT_MATTER_NESTING:
        raise ValueError("it is too large or nested too deeply")
    if node.id == "sequence":
        return [_value(each, allowance, size, depth + 1) for each in node.value]
    if node.id == "mapping":
        size[0] += sum(len(key.value) for key, _ in node.value)
        if any(key.id != "scalar" for key, _ in node.value):
            raise ValueError("a key is not text")
        return {_whole(key.value): _value(each, allowance, size, depth + 1) for key, each in node.value}
    return _whole(node.value) if node.style else _typed(node.value)


def _whole(text: str) -> str:
    """Join the surrogate pairs that JSON-style escapes leave."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if _SURROGATE.search(text) else text


def _unquoted(text: str) -> Any:
    return text[1:-1] if text.startswith(("'", '"')) else _typed(text)


def _typed(text: str) -> Any:
    """A number only if it prints as it was written."""
    if number := _NUMBER.fullmatch(text):
        value = float(text) if number[1] else int(text)
        return value if str(value) == text else text
    return None if text in _NULLS else _WORDS.get(text, text)


def _salvaged(text: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for block in re.split(r"\n(?=[^\s-])", text.replace("\t", "  ")):
        try:
            found |= plain(block) or full(block)
        except ValueError:
            if loose := _LOOSE.fullmatch(block):
                value = " ".join(loose[2].split())
                if value[:1] in ("'", '"') and value[0] not in value[1:-1]:
                    value = value[1:].removesuffix(value[0])
                found[loose[1]] = _typed(value)
    return found
