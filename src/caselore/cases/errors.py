"""The errors that a caller can cause, and the parts that their messages are made of."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

_MAX_QUOTED_CHARS = 60
_MAX_LISTED_NAMES = 12


class CaseloreError(Exception):
    """Base of every error that caselore raises on purpose."""


class InputError(CaseloreError, ValueError):
    """A value, name, filter or file is not acceptable. Nothing was written."""


class ModelError(InputError):
    """An embedding model cannot be found or loaded."""


class NotFoundError(CaseloreError, LookupError):
    """No such case, key or decision."""


class StoreError(CaseloreError):
    """The database could not be opened, read or written."""


class MissingExtraError(InputError, StoreError, ImportError):
    """An optional dependency is not installed. The message names the extra that provides it.

    A handler for `InputError`, `StoreError` or `ImportError` catches it too.
    """


def missing_extra(what: str, extra: str, cause: ImportError | None = None) -> MissingExtraError:
    """The error for `what`, which cannot work until the named `extra` is installed."""
    message = f'{what} needs the {extra} extra. In a clone of caselore, run: pip install ".[{extra}]"'
    return MissingExtraError(f"{message}. {cause}." if cause else message)


@contextmanager
def requires_extra(what: str, extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into a `MissingExtraError`."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        raise missing_extra(what, extra, error) from error


class Argument(NamedTuple):
    """A parameter that a message names, with a value to pass if there is one. Each interface spells it its own way.

    >>> decimal = Argument("decimal", ",")
    >>> decimal.as_keyword(), decimal.as_flag()
    ('decimal=","', '--decimal ,')
    """

    name: str
    value: Any = None

    def as_keyword(self) -> str:
        """As it is written in a Python call."""
        return f"{self.name}={'' if self.value is None else _python_literal(self.value)}"

    def as_flag(self, flag: str | None = None) -> str:
        """As it is written in a shell. Pass `flag` where that is not simply the parameter's name."""
        import shlex

        flag = flag or f"--{self.name.replace('_', '-')}"
        if self.value is None or self.value is True:
            return flag
        if isinstance(self.value, Mapping):
            words = [f"{key}={value}" for key, value in self.value.items()]
        else:
            words = list(map(str, self.value if isinstance(self.value, list | tuple) else [self.value]))
        return " ".join(f"{flag} {shlex.quote(word)}" for word in words)


def _python_literal(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{_python_literal(key)}: {_python_literal(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_python_literal, value)) + "]"
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and '"' not in value else repr(value)


class Message(str):
    """Text that names parameters. It reads as Python, and `render` spells it for another interface.

    Its parts are texts, `Argument`s, other messages and errors. An f-string would flatten them, so join with `+`.

    >>> error = InputError(Message("Pass ", Argument("date_order", "dmy"), "."))
    >>> str(error), render(error, Argument.as_flag)
    ('Pass date_order="dmy".', 'Pass --date-order dmy.')
    """

    parts: tuple[str | Argument, ...]

    def __new__(cls, *parts: object) -> Self:
        flat = tuple(piece for part in parts for piece in _pieces(part))
        message = super().__new__(cls, _join(flat, Argument.as_keyword))
        message.parts = flat
        return message

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)


def render(message: object, spell: Callable[[Argument], str]) -> str:
    """The text of an error or a message, with each parameter that it names written by `spell`."""
    return _join(_pieces(message), spell)


def _pieces(part: object) -> tuple[str | Argument, ...]:
    if isinstance(part, BaseException) and len(part.args) == 1 and isinstance(part.args[0], Message):
        return part.args[0].parts
    if isinstance(part, Message):
        return part.parts
    return (part if isinstance(part, Argument) else str(part),)


def _join(pieces: Iterable[str | Argument], spell: Callable[[Argument], str]) -> str:
    return "".join(spell(piece) if isinstance(piece, Argument) else piece for piece in pieces)


def quote(value: object) -> str:
    """A caller's value as it appears in a message: quoted, escaped and short."""
    if isinstance(value, str):
        ellipsis = "…" if len(value) > _MAX_QUOTED_CHARS else ""
        return f'"{repr(value[:_MAX_QUOTED_CHARS])[1:-1]}{ellipsis}"'
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    import reprlib

    try:
        return reprlib.repr(value)
    except ValueError:
        # Python refuses to print a number of thousands of digits, at any depth.
        return f"a {type(value).__name__} with a huge number"


def closest_name(name: object, known: Iterable[str]) -> str | None:
    """The known name that `name` is probably a misspelling of, if there is one."""
    from difflib import get_close_matches

    if not isinstance(name, str):
        return None
    by_lowercase = {option.casefold(): option for option in known}
    close = get_close_matches(name[:200].casefold(), by_lowercase, n=1)
    return by_lowercase[close[0]] if close else None


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """The sentence that follows "no such name": the closest known name, or else a list of them."""
    names = list({option.casefold(): option for option in known}.values())
    if (closest := closest_name(name, names)) is not None:
        return f"Did you mean {quote(closest)}?"
    if not names:
        return "There are none yet."
    more = ", …" if len(names) > _MAX_LISTED_NAMES else ""
    return f"Choose from: {', '.join(map(quote, names[:_MAX_LISTED_NAMES]))}{more}."
