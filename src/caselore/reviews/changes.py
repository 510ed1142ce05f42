"""A change as callers give it, and as the case and outcomes that store it."""

import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from caselore import Entry, InputError, Outcome
from caselore.cases.errors import shown
from caselore.cases.wording import encodable
from caselore.reviews import modules

# The agent of the outcome that every judged change has, reviewed or not, so that `route` can count changes.
CHANGE = "(change)"
FAILED = ("rejected", "reverted", "abandoned", "closed")
_TIMES = ("created_at", "closed_at", "reverted_at")
_MOST_FILES, _MOST_CHARS, _PATH_CHARS, _TITLE_CHARS = 1000, 200_000, 4096, 1000

Lines = Annotated[int, msgspec.Meta(ge=0, le=10**15)]
Name = Annotated[str, msgspec.Meta(max_length=300)]


class Change(msgspec.Struct, kw_only=True, frozen=True):
    id: str | int | None = None
    repo: str | None = None
    url: str | None = None
    title: str | None = None
    author: Name | None = None
    files: tuple[str, ...] = ()
    additions: Lines | None = None
    deletions: Lines | None = None
    reviewers: tuple[Name, ...] | None = None
    outcome: Literal["merged", "rejected", "reverted", "abandoned", "closed"] | None = None
    created_at: datetime | None = None
    closed_at: datetime | None = None
    reverted_at: datetime | None = None


def person(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def moment(value: Any, what: str) -> datetime | None:
    try:
        return Outcome(at=value).at
    except InputError as error:
        raise InputError(what + str(error).removeprefix("at")) from None


def texts(given: Any, what: str) -> tuple[str, ...]:
    """The distinct texts of a list, which may also be paths."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"{what} must be a list of texts, not one {type(given).__name__}.")
    listed = [each.as_posix() if hasattr(each, "as_posix") else each for each in given]
    if not all(isinstance(each, str) for each in listed):
        raise InputError(f"{what} must hold only texts.")
    return tuple(dict.fromkeys(encodable(each) for each in listed if each.strip()))


def parse(given: Any, what: str) -> Change:
    """Keys that a change does not have are passed over, since forges export many."""
    if not isinstance(given, Mapping):
        raise InputError(f'{what} must be a mapping such as {{"id": "17", "files": ["src/app.py"]}}.')
    fields = {name: value for name in Change.__struct_fields__ if (value := given.get(name)) is not None}
    fields |= {name: encodable(value).strip() or None for name, value in fields.items() if isinstance(value, str)}
    try:
        fields |= {name: moment(fields[name], name) for name in _TIMES if name in fields}
        fields |= {name: texts(given[name], name) for name in ("files", "reviewers") if name in fields}
        return msgspec.convert(fields, Change)
    except (InputError, msgspec.ValidationError) as error:
        # A case's date cannot move, so a change retained while open would be dated from its opening for good.
        outcomes = f" Choose from: merged, {', '.join(FAILED)}. Retain an open change once it closes."
        way_out = outcomes if "$.outcome" in str(error) else ""
        raise InputError(f"{what}: {str(error).rstrip('.')}.{way_out}") from None


def paths(change: Change) -> list[str]:
    """The change's files in order, or for a giant an even sample, which keeps each directory's share."""
    files = sorted({path.removeprefix("./")[:_PATH_CHARS] for path in change.files})
    step = max(-(-len(files) // _MOST_FILES), -(-sum(map(len, files)) // _MOST_CHARS), 1)
    return files[::step]


def parts(change: Change) -> dict[str, Any]:
    """What the change is compared by. Those that it lacks are left out."""
    found: dict[str, Any] = {"title": change.title and change.title[:_TITLE_CHARS]}
    found["author"] = change.author and person(change.author)
    if files := paths(change):
        found |= {
            "paths": files,
            "files": files,
            "modules": sorted(set(map(modules.module, files))),
            "languages": sorted({language for path in files if (language := modules.language(path))}),
            "tests": any(map(modules.is_test, files)),
            "config": any(map(modules.is_config, files)),
        }
    if change.additions is not None or change.deletions is not None:
        found["size"] = (change.additions or 0) + (change.deletions or 0)
    return {name: value for name, value in found.items() if value is not None}


def to_case(change: Change) -> dict[str, Any]:
    """The interchange mapping. It dates from the change's close, so `as_of` never sees a review still under way."""
    features = parts(change)
    if not features:
        raise InputError(f"Change {shown(change.id)} needs files, a title or an author, unless it is already retained.")
    author = features.get("author")
    listed = change.reviewers or ()
    reviewers = {person(name): name.strip() for name in listed if person(name) not in (author, CHANGE)}
    features |= {"repo": change.repo, "people": sorted({*reviewers, *filter(None, [author])})}
    meta = {name: getattr(change, name) for name in ("url", "author", "additions", "deletions", "created_at")}
    meta["reviewers"] = list(reviewers.values())
    closed = change.closed_at or change.created_at
    outcome, at = ("reverted", change.reverted_at) if change.reverted_at else (change.outcome, closed)
    judged = {"success": outcome not in FAILED, "note": outcome, "at": max(filter(None, [at, closed]), default=None)}
    agents = [CHANGE, *reviewers] if outcome else []
    return {
        "id": None if change.id is None else str(change.id),
        "problem": features.pop("title", None),
        "features": features,
        "meta": {name: value for name, value in meta.items() if value is not None},
        "created_at": closed,
        "outcomes": [{"agent": agent, "key": agent, **judged} for agent in agents],
    }


def from_entry(entry: Entry) -> Change:
    case = entry.case
    verdict = next((each for each in entry.outcomes if each.key == CHANGE), Outcome())
    fields = {**case.meta, "id": case.id, "title": case.problem, "closed_at": case.created_at, "outcome": verdict.note}
    fields |= {"repo": case.features.get("repo"), "files": case.features.get("paths", ())}
    dated = verdict.note == "reverted" and verdict.at != case.created_at
    return msgspec.convert(fields | {"reverted_at": verdict.at if dated else None}, Change)
