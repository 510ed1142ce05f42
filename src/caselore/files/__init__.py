"""Cases from and to CSV, spreadsheets and JSON Lines."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from caselore.files.reading import read
    from caselore.files.source import Source
    from caselore.files.writing import write

__all__ = ["Source", "read", "write"]
_HOMES = {"Source": "source", "read": "reading", "write": "writing"}


def __getattr__(name: str) -> Any:
    # A command-line query needs only `cells`, and should not wait for the file readers to load.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
