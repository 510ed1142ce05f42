"""Reading rules from a YAML or JSON file."""

from typing import Any

from caselore.cases import limits
from caselore.files import documents

_SHAPE = 'expected a list of rules, such as [{"action": "retire", "when": {"failures": {"gte": 3}}}].'


def read(path: str) -> list[Any]:
    """The file's list of rules, which may be under the key "rules". They are checked when they are run."""
    # As much as the state can hold, so that rules which can be read can be stored.
    content, stream = documents.load(path, "rules", limits.CASE_BYTES)
    if isinstance(content, dict) and list(content) == ["rules"]:
        content = content["rules"]
    if not isinstance(content, list):
        raise stream.error(_SHAPE)
    return content
