"""A search, from Hortora's arguments."""

from collections.abc import Iterable
from dataclasses import replace

from caselore import NotFoundError, Retrieval
from caselore.garden.garden import Garden
from caselore.garden.hortora.issues import listed
from caselore.garden.hortora.profiles import Profiles

_USUAL, _MOST = 16, 50


def search(
    garden: Garden,
    query: str,
    *,
    keywords: str | Iterable[str] | None = None,
    domain: str | Iterable[str] | None = None,
    type: str | None = None,
    tags: str | Iterable[str] | None = None,
    limit: int | None = None,
    profile: str | None = None,
    stack: str | None = None,
    track: bool = True,
) -> Retrieval:
    """An empty argument counts as absent, and a `limit` past the most is lowered to it."""
    stack, notes = (stack or "").strip() or None, []
    if stack is None and profile and profile.strip():
        try:
            stack = Profiles(garden).get(profile)
        except NotFoundError as error:
            notes.append(f"Versions were not compared. {error}")
    filters = {"domain": listed(domain), "type": listed(type), "tags": listed(tags, ",")}
    found = garden.search(
        " ".join([query, *listed(keywords)]),
        limit=min(limit or _USUAL, _MOST),
        where={name: wanted for name, wanted in filters.items() if wanted},
        stack=stack,
        track=track,
    )
    return replace(found, notes=(*notes, *found.notes))
