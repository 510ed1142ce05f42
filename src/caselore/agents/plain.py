"""An application's objects as JSON values."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import msgspec


def plain(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=_unknown))


def _unknown(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    # Only the type's name: a client or a connection may print its password.
    return str(value) if isinstance(value, str) else f"<{type(value).__name__}>"
