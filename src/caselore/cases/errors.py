"""The errors that a caller can cause."""

from collections.abc import Iterable


class CaseloreError(Exception):
    """Base of every error that caselore raises on purpose."""


class InputError(CaseloreError, ValueError):
    """A value, name, filter or file is not acceptable. Nothing was written."""


class NotFoundError(CaseloreError, LookupError):
    """No such case, key or decision."""


class StoreError(CaseloreError):
    """The database could not be opened, read or written."""


def quote(value: object) -> str:
    """A caller's value as it appears in a message: quoted, escaped and short."""
    if isinstance(value, str):
        return f'"{repr(value[:60])[1:-1]}{"…" if len(value) > 60 else ""}"'
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    from reprlib import repr as short

    try:
        return short(value)
    except ValueError:
        # Python refuses to print a number of thousands of digits, at any depth.
        return f"a {type(value).__name__} with a huge number"


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """The sentence that follows "no such name": the nearest known name, or the list of them."""
    from difflib import get_close_matches

    folded = {option.casefold(): option for option in known}
    if isinstance(name, str) and (close := get_close_matches(name[:200].casefold(), folded, n=1)):
        return f"Did you mean {quote(folded[close[0]])}?"
    if not folded:
        return "There are none yet."
    names = list(folded.values())
    return f"Choose from: {', '.join(map(quote, names[:12]))}{', …' if len(names) > 12 else ''}."


def needs_extra(what: str, extra: str) -> str:
    """The sentence for something whose optional dependencies are not installed."""
    return f'{what} needs the {extra} extra. In a clone of caselore, run: pip install ".[{extra}]"'
