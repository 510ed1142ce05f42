"""Small files of settings, in JSON or YAML."""

import os
from typing import Any

from caselore.cases import values
from caselore.files.streams import Stream


def load(path: str | os.PathLike[str], what: str, most_bytes: int) -> tuple[Any, Stream]:
    """The file's content, and its stream, by which a later error can name the file."""
    stream = Stream(path)
    if sum(map(len, stream.blocks())) > most_bytes:
        raise stream.error(f"a {what} file may have at most {most_bytes:,} bytes.")
    content = _decoded(stream)
    if not _is_bounded(content, most_bytes // 2):
        raise stream.error(f"its aliases expand too far, or refer to themselves. Write the {what} out.")
    return content, stream


def _decoded(stream: Stream) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    text = "".join(stream.lines())
    try:
        return values.decode(text)
    except (ValueError, RecursionError):
        pass
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark, why = getattr(error, "problem_mark", None), getattr(error, "problem", None) or type(error).__name__
        raise stream.error(f"not valid JSON or YAML: {why}.", mark and mark.line + 1) from None


def _is_bounded(content: Any, left: int) -> bool:
    waiting = [content]
    while waiting and left >= 0:
        if isinstance(each := waiting.pop(), dict | list | tuple):
            waiting.extend(each.values() if isinstance(each, dict) else each)
            left -= len(each)
    return left >= 0
