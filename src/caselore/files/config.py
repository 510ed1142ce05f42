"""Small files in JSON or YAML, such as a schema."""

import math
import os
import re
from itertools import accumulate
from typing import Any

from caselore.cases import limits, validation
from caselore.files.streams import Stream

# The YAML scanner looks ahead from each open bracket, which takes seconds for a long run of them.
_BRACKETS = re.compile(r"[\[{]{100}")


def load(path: str | os.PathLike[str], what: str, max_bytes: int) -> tuple[Any, Stream]:
    """The file's content, and its stream, by which a later error can name the file."""
    stream = Stream(path)
    return parse(stream, what, max_bytes), stream


def parse(stream: Stream, what: str, max_bytes: int, *, as_text: bool = False) -> Any:
    """A file's content. With `as_text`, YAML's numbers, dates and so on stay as they are written."""
    if any(size > max_bytes for size in accumulate(map(len, stream.blocks()))):
        raise stream.error(f"a {what} file may have at most {max_bytes:,} bytes.")
    content = _parse(stream, as_text)
    if not _is_bounded(content, max_bytes // 2):
        raise stream.error(f"its aliases expand too far, or refer to themselves. Write the {what} out.")
    return content


def _parse(stream: Stream, as_text: bool) -> Any:
    from ruamel.yaml import YAML

    text = "".join(stream.lines())
    try:
        return validation.decode_json(text)
    except (ValueError, RecursionError):
        pass
    if _BRACKETS.search(text):
        raise stream.error("it is nested too deeply.")
    loader = YAML(typ="base" if as_text else "safe", pure=True)
    # Room for the levels around a value. Left to run out of stack, the parser is slow to fail.
    loader.max_depth = 2 * limits.NESTING
    loader.composer.warn_double_anchors = False
    try:
        documents = [document for document in loader.load_all(text) if document not in (None, "")]
        return documents if len(documents) > 1 else next(iter(documents), None)
    except Exception as error:  # A malformed tag or escape raises whatever its constructor happens to.
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", None) or type(error).__name__
        why = "it is nested too deeply" if "max_depth" in why else why
        raise stream.error(f"not valid JSON or YAML: {why}.", mark and mark.line + 1) from None


def _is_bounded(content: Any, budget: int) -> bool:
    """Whether `content` has at most `budget` items at all depths, with each YAML alias counted in full."""
    sizes: dict[int, float] = {}

    def size(item: Any) -> float:
        if not isinstance(item, dict | list | tuple):
            return 0
        if id(item) not in sizes:
            # An item that is met again while it is being counted contains itself.
            sizes[id(item)] = math.inf
            sizes[id(item)] = len(item) + sum(map(size, item.values() if isinstance(item, dict) else item))
        return sizes[id(item)]

    try:
        return size(content) <= budget
    except (RecursionError, OverflowError):
        return False
