"""Reading rules from a YAML or JSON file."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from caselore.cases import limits, values
from caselore.files.streams import Stream

_SHAPE = 'expected a list of rules, such as [{"action": "retire", "when": {"failures": {"gte": 3}}}].'


def read(path: str) -> list[Any]:
    """The file's list of rules, which may be under the key "rules". They are checked when they are run."""
    stream = Stream(path)
    # As much as the state can hold, so that rules which can be read can be stored.
    if sum(map(len, stream.blocks())) > limits.CASE_BYTES:
        raise stream.error(f"a rules file may have at most {limits.CASE_BYTES:,} bytes.")
    content = _decoded(stream)
    if isinstance(content, dict) and list(content) == ["rules"]:
        content = content["rules"]
    if not isinstance(content, list):
        raise stream.error(_SHAPE)
    if not _is_bounded(content):
        raise stream.error("its aliases expand too far, or refer to themselves. Write the rules out.")
    return content


def _decoded(stream: Stream) -> Any:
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


def _is_bounded(content: Any) -> bool:
    waiting, left = [content], limits.CASE_BYTES // 2
    while waiting and left >= 0:
        if isinstance(each := waiting.pop(), dict | list | tuple):
            waiting.extend(each.values() if isinstance(each, dict) else each)
            left -= len(each)
    return left >= 0
