from typing import Any


def write(records: Any, path: Any, *, format: str | None = None) -> int:
    raise NotImplementedError
