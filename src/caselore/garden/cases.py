"""A note as a case, and back. The path is no part of the case, so that moving a file makes no revision."""

import re
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from caselore import Case, Category, Entry, Schema, Set, Text
from caselore.garden import freshness, ledger
from caselore.garden.notes import Note, label, listed
from caselore.garden.results import GardenEntry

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
    edition = ledger.digest(note.body.encode())
    return Case(
        id=entry_id,
        problem=heading + note.body,
        features={**features, "type": kind and kind.casefold(), "tags": {tag.casefold() for tag in tags}},
        meta={**front, "_edition": edition, "_garden": {"body": len(heading), "domain": domain}},
        created_at=submitted if submitted and submitted < datetime.now(UTC) else None,
    )


def body(case: Case) -> str:
    return (case.problem or "")[case.meta.get("_garden", {}).get("body", 0) :]


def title(case: Case) -> str:
    return str(case.features.get("title") or case.id)


def to_entry(stored: Entry, path: str | None) -> GardenEntry:
    case, front = stored.case, dict(stored.case.meta)
    own, text = front.pop("_garden", {}), body(case)
    front.pop("_edition", None)
    named = ("".join(found).strip() for line in _SEE_ALSO.findall(text) for found in _REFERENCE.findall(line))
    return GardenEntry(
        id=str(case.id),
        title=title(case),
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
