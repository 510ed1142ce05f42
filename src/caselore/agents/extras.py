"""Saying which extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from caselore import CaseloreError
from caselore.cases.errors import needs_extra


class MissingExtraError(CaseloreError, ImportError):
    pass


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(f"{needs_extra('This', extra)}. {error}.") from error
