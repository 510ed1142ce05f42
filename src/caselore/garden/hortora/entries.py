"""Entries in the shapes of Hortora's HTTP routes."""

from typing import Any

from caselore import Match
from caselore.garden import freshness
from caselore.garden.garden import Garden
from caselore.garden.notes import label
from caselore.garden.results import GardenEntry

_TEXTS = {"lastReviewed": "last_reviewed", "author": "author", "verifiedOn": "verified_on"}


def hit(garden: Garden, match: Match) -> dict[str, Any]:
    entry = garden.entry(str(match.case.id))
    days = _whole(freshness.number(entry.front_matter.get("staleness_threshold")))
    optional: dict[str, Any] = {"tags": list(entry.tags) or None, "stalenessThreshold": days}
    optional |= {theirs: label(entry.front_matter.get(ours)) for theirs, ours in _TEXTS.items()}
    given = {name: value for name, value in optional.items() if value is not None}
    return _shared(garden, entry) | {"relevance": match.score} | given


def detail(garden: Garden, entry_id: str) -> dict[str, Any]:
    entry = garden.entry(entry_id)
    return _shared(garden, entry) | {"seeAlsoIds": list(entry.see_also)}


def _shared(garden: Garden, entry: GardenEntry) -> dict[str, Any]:
    own = {"id": entry.id, "title": entry.title, "domain": entry.domain, "type": entry.type}
    return own | {
        "score": _whole(entry.score) or 0,
        "body": entry.body,
        "source": garden.folder.name,
        "sourcePrefix": "GE",
    }


def _whole(number: float | None) -> float | None:
    return int(number) if number is not None and number == int(number) else number
