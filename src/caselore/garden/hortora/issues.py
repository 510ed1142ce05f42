"""Hortora's ways of naming an issue and a list of entries."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from caselore import InputError, NotFoundError
from caselore.cases.errors import shown
from caselore.garden.garden import Garden

_SOURCE = re.compile(r"(.+)#([0-9]{1,19})", re.DOTALL)
_REPO_CHARS = 300


class Recorded(NamedTuple):
    """The entries that a call recorded, the given ids that the garden lacks, and entries that kept an outcome."""

    ids: list[str]
    unknown: list[str]
    kept: Sequence[str] = ()


def source(repo: str, number: int) -> str:
    if not isinstance(repo, str) or not 0 < len(repo.strip()) <= _REPO_CHARS:
        raise InputError(f'issueRepo must name a repository, such as "acme/api", not {shown(repo)}.')
    if type(number) is not int or not 0 <= number < 2**63:
        raise InputError(f"issueNumber must be a whole number, 0 or more, not {shown(number)}.")
    return f"{repo.strip()}#{number}"


def issue(cited_for: str) -> tuple[str, int | None]:
    """A citation made through `book.cite` may be for any work item, and then has no number."""
    found = _SOURCE.fullmatch(cited_for)
    return (found[1], int(found[2])) if found else (cited_for, None)


def listed(given: str | Iterable[str] | None, separator: str = "|") -> list[str]:
    pieces = given.split(separator) if isinstance(given, str) else given or ()
    return list(dict.fromkeys(filter(None, (str(piece).strip() for piece in pieces))))


def resolved(garden: Garden, given: str | Iterable[str]) -> Recorded:
    """One wrong id does not cost an agent the rest of its report."""
    ids, unknown = [], []
    for each in listed(given):
        try:
            ids.append(garden.entry(each).id)
        except NotFoundError:
            unknown.append(each)
    if not ids and not unknown:
        raise InputError("geIds is empty. Give at least one entry's id.")
    if not ids:
        raise NotFoundError(
            f"The garden has no entry {', '.join(map(repr, unknown)):.200}. "
            'Use ids that a search gave, separated by "|".'
        )
    return Recorded(list(dict.fromkeys(ids)), unknown)
