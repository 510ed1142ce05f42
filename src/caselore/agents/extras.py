"""Saying which extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from caselore import CaseloreError


class MissingExtraError(CaseloreError, ImportError):
    pass


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(f'This needs an extra: pip install "caselore[{extra}]". {error}.') from error
