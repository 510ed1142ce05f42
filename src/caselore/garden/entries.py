"""Garden entries: how a note is stored as a case, and read back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from caselore import Case, Category, Entry, Match, Schema, Set, Text
from caselore.cases.records import Value
from caselore.garden import freshness, manifest
from caselore.garden.notes import Note, label, listed


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenEntry(Value):
    """A note as it was last synced. `path` is within the folder, and `front_matter` has every key of the file's."""

    id: str
    title: str
    domain: str | None
    type: str | None
    score: float | None
    tags: tuple[str, ...]
    body: str
    path: str | None
    see_also: tuple[str, ...]
    front_matter: Mapping[str, Any]
    status: str


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenMatch(Match):
    """A match, with the entry's title and the part of its body that best fits the search."""

    title: str
    passage: str


@dataclass(frozen=True, kw_only=True, slots=True)
class FileProblem(Value):
    """Something wrong with one file. It is reported by every sync until it is put right."""

    path: str
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Synced(Value):
    """How many entries a sync found in each state. Each entry is counted once."""

    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    restored: int = 0
    unchanged: int = 0
    problems: tuple[FileProblem, ...] = ()


_SEE_ALSO = re.compile(r"^[ \t>*_#-]*see also\b[ \t*_:]*(.*(?:\n+[ \t]*[-*] .*)*)", re.IGNORECASE | re.MULTILINE)
_REFERENCE = re.compile(r"\b(GE-\w+(?:-\w+)*)|\[\[([^\[\]|#]+)|([\w.-]{1,200})\.md\b")


def schema(embedder: Any) -> Schema:
    scored = {"title": Text(weight=0.2), "topics": Text(weight=0.1)}
    filtered = {"domain": Category(weight=0), "type": Category(weight=0), "tags": Set(weight=0)}
    return Schema({**scored, **filtered}, problem=Text(embedder=embedder))


def asked(text: str) -> dict[str, str]:
    """The features that a search gives beside its problem."""
    return {"title": text, "topics": text}


def to_case(entry_id: str, path: str, note: Note) -> Case:
    front, (folder, _, _) = note.front, path.partition("/")
    title = note.title or label(PurePosixPath(path).stem) or entry_id
    domain, kind = label(front.get("domain")) or (folder if folder != path else None), label(front.get("type"))
    tags = listed(front.get("tags"))
    topics = " ".join([*tags, label(front.get("stack")) or ""]).strip()
    heading = f"{title}\n{topics}\n\n"
    features = {"title": title, "topics": topics or None, "domain": domain and domain.casefold()}
    submitted = freshness.day(front.get("submitted"))
    # Only another body is a rewrite, though the title and tags are part of the problem.
    edition = manifest.content_digest(note.body.encode())
    return Case(
        id=entry_id,
        problem=heading + note.body,
        features={**features, "type": kind and kind.casefold(), "tags": {tag.casefold() for tag in tags}},
        meta={**front, "_edition": edition, "_garden": {"body": len(heading), "domain": domain}},
        created_at=submitted if submitted and submitted < datetime.now(UTC) else None,
    )


def body_of(case: Case) -> str:
    return (case.problem or "")[case.meta.get("_garden", {}).get("body", 0) :]


def title_of(case: Case) -> str:
    return str(case.features.get("title") or case.id)


def to_entry(stored: Entry, path: str | None) -> GardenEntry:
    case, front = stored.case, dict(stored.case.meta)
    own, text = front.pop("_garden", {}), body_of(case)
    front.pop("_edition", None)
    named = ("".join(found).strip() for line in _SEE_ALSO.findall(text) for found in _REFERENCE.findall(line))
    return GardenEntry(
        id=str(case.id),
        title=title_of(case),
        domain=own.get("domain"),
        type=label(front.get("type")),
        score=freshness.number(front.get("score")),
        tags=tuple(listed(front.get("tags"))),
        body=text,
        path=path,
        see_also=tuple(each for each in dict.fromkeys([*listed(front.get("see_also")), *named]) if each != case.id),
        front_matter=front,
        status=stored.status,
    )
