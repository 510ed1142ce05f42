"""A search, from Hortora's arguments."""

from collections.abc import Iterable

from caselore import Retrieval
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
) -> Retrieval:
    """An empty argument counts as absent, and a `limit` past the most is lowered to it."""
    if not (stack and stack.strip()):
        stack = Profiles(garden).get(profile) if profile and profile.strip() else None
    filters = {"domain": listed(domain), "type": listed(type), "tags": listed(tags, ",")}
    return garden.search(
        " ".join([query, *listed(keywords)]),
        limit=min(limit or _USUAL, _MOST),
        where={name: wanted for name, wanted in filters.items() if wanted},
        stack=stack,
    )
