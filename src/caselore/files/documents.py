"""The JSON values in a file, whether it has one on each line, one array, or indented objects one after another."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from caselore.cases import limits, validation
from caselore.files.streams import Progress, Stream

# Told the line and the reason when some JSON cannot be read. It may raise, or let the reading go on.
OnFault = Callable[[int, str], object]

_NOT_SPACE = re.compile(r"\S")
_TOO_COMPLEX = "the JSON is nested too deeply, or holds a huge number or bad Unicode"
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_INVALID = object()


def read_values(
    stream: Stream, on_fault: OnFault, progress: Progress | None = None, errors: str = "strict"
) -> Iterator[tuple[int, Any]]:
    """Each top-level value with the line on which it starts. A file that is one array gives its items.

    Bad Unicode is a fault, unless `errors` is "replace".
    """
    if _is_document(stream):
        return _document_values(stream, on_fault, progress, errors)
    return _line_values(stream, on_fault, progress, errors)


def _is_document(stream: Stream) -> bool:
    """Whether the file has to be parsed whole, because its lines are not values by themselves."""
    if not stream.first_line.startswith(("{", "[")):
        return False
    first, *rest = islice(filter(str.strip, stream.lines(max_chars=limits.DOCUMENT_CHARS)), 2)
    if not rest:
        return first.lstrip().startswith("[") or len(first) > limits.LINE_CHARS
    if _try_decode(first) is not _INVALID:
        return False
    # One bad line among good ones is still JSON Lines.
    return first.lstrip().startswith("[") or rest[0][0] != "{" or _try_decode(rest[0]) is _INVALID


def _try_decode(text: str) -> Any:
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return _INVALID


def _decode(text: str, errors: str = "replace") -> Any:
    try:
        return validation.decode_json(text)
    except ValueError:
        # The standard parser says where the fault is, and takes the NaN that pandas writes for a gap.
        return _without_surrogates(json.loads(text), text, errors)


def _without_surrogates(value: Any, text: str, errors: str) -> Any:
    """A writer that cuts text in the middle of an emoji leaves half of a pair, which no file or database can hold."""
    if not _SURROGATE.search(text):
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors=errors))


def _line_values(
    stream: Stream, on_fault: OnFault, progress: Progress | None, errors: str
) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(stream.lines(progress), 1):
        if not (text := text.strip()):
            continue
        try:
            value = _decode(text, errors)
        except json.JSONDecodeError as error:
            on_fault(line, f"not valid JSON at character {error.pos + 1} ({error.msg})")
        except (ValueError, RecursionError):
            on_fault(line, _TOO_COMPLEX)
        else:
            yield line, value


def _document_values(
    stream: Stream, on_fault: OnFault, progress: Progress | None, errors: str
) -> Iterator[tuple[int, Any]]:
    text, decoder = stream.text(limits.DOCUMENT_CHARS), json.JSONDecoder()
    line, counted_to = 1, 0

    def skip_space(start: int) -> int:
        return found.start() if (found := _NOT_SPACE.search(text, start)) else len(text)

    position, in_array = skip_space(0), False
    while position < len(text):
        line, counted_to = line + text.count("\n", counted_to, position), position
        # Arrays may follow one another, as the pages of a listing do.
        if text[position] == ("]" if in_array else "["):
            position, in_array = skip_space(position + 1), not in_array
            continue
        try:
            value, end = decoder.raw_decode(text, position)
            value = _without_surrogates(value, text[position:end], errors)
        except json.JSONDecodeError as error:
            on_fault(error.lineno, f"not valid JSON at character {error.colno} ({error.msg})")
            return
        except (ValueError, RecursionError):
            on_fault(line, _TOO_COMPLEX)
            return
        yield line, value
        position = skip_space(end)
        if text[position : position + 1] == ",":
            position = skip_space(position + 1)
        if progress:
            progress(position, len(text))
    if in_array:
        on_fault(line, "not valid JSON (the array is never closed, so the file may be cut short)")
