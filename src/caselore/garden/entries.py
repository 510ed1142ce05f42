"""Garden entries: how a note is stored as a case, and read back.

A file's path is no part of its case, so moving a file makes no revision. The manifest keeps the paths.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from caselore import Case, Category, Entry, Match, Schema, Set, Text
from caselore.cases.records import Value
from caselore.garden import freshness
from caselore.garden.manifest import content_digest
from caselore.garden.notes import Note, as_line, as_list

# A "See also" line, with the bulleted list under it.
_SEE_ALSO = re.compile(r"^[ \t>*_#-]*see also\b[ \t*_:]*(.*(?:\n+[ \t]*[-*] .*)*)", re.IGNORECASE | re.MULTILINE)
# A Hortora id, a [[wiki link]] or a file name.
_REFERENCE = re.compile(r"\b(GE-\w+(?:-\w+)*)|\[\[([^\[\]|#]+)|([\w.-]{1,200})\.md\b")


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenEntry(Value):
    """A note, as it was last synced.

    Attributes:
        id: The id in its front matter, or else one made from its file's name.
        title: The title in its front matter, or else its heading or its file's name.
        domain: The domain in its front matter, or else its top-level folder.
        type: The type in its front matter, such as "gotcha".
        score: The score that its author gave it. Ranking does not use it.
        tags: Its tags, as written.
        body: The markdown after the front matter.
        path: Its file's path within the folder. None for a case that no file made.
        see_also: The entries that it refers to, in its front matter or under "See also".
        front_matter: Every key of the file's front matter.
        status: "active", "retired" or "superseded".
    """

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
    """A `Match` from a garden search.

    Attributes:
        title: The entry's title.
        passage: The part of its body that best fits the search.
    """

    title: str
    passage: str


def schema(embedder: Any) -> Schema:
    """The schema of a garden's casebook. A word in the title or tags counts once more than one in the body."""
    scored = {"title": Text(weight=0.2), "topics": Text(weight=0.1)}
    filter_only = {"domain": Category(weight=0), "type": Category(weight=0), "tags": Set(weight=0)}
    return Schema({**scored, **filter_only}, problem=Text(embedder=embedder))


def query_features(text: str) -> dict[str, str]:
    """The features that a search for `text` compares, beside the problem."""
    return {"title": text, "topics": text}


def to_case(entry_id: str, path: str, note: Note) -> Case:
    """The case for a note. Its problem is the title, the topics and the body, in that order."""
    front_matter = note.front_matter
    title = note.title or as_line(PurePosixPath(path).stem) or entry_id
    top_folder = path.partition("/")[0] if "/" in path else None
    domain = as_line(front_matter.get("domain")) or top_folder
    note_type = as_line(front_matter.get("type"))
    tags = as_list(front_matter.get("tags"))
    topics = " ".join([*tags, as_line(front_matter.get("stack")) or ""]).strip()
    heading = f"{title}\n{topics}\n\n"
    submitted = freshness.parse_date(front_matter.get("submitted"))
    return Case(
        id=entry_id,
        problem=heading + note.body,
        features={
            "title": title,
            "topics": topics or None,
            "domain": domain and domain.casefold(),
            "type": note_type and note_type.casefold(),
            "tags": {tag.casefold() for tag in tags},
        },
        meta={
            **front_matter,
            # Only a new body counts as a rewrite, although the title and tags are part of the problem.
            "_edition": content_digest(note.body.encode()),
            # Where the body starts in the problem, and the domain in its own letter case.
            "_garden": {"body": len(heading), "domain": domain},
        },
        created_at=submitted if submitted and submitted < datetime.now(UTC) else None,
    )


def to_entry(stored: Entry, path: str | None) -> GardenEntry:
    """The note that a stored case was made from."""
    case = stored.case
    front_matter = {key: value for key, value in case.meta.items() if key not in ("_garden", "_edition")}
    body = body_of(case)
    references = dict.fromkeys([*as_list(front_matter.get("see_also")), *_references_in(body)])
    return GardenEntry(
        id=str(case.id),
        title=title_of(case),
        domain=case.meta.get("_garden", {}).get("domain"),
        type=as_line(front_matter.get("type")),
        score=freshness.parse_number(front_matter.get("score")),
        tags=tuple(as_list(front_matter.get("tags"))),
        body=body,
        path=path,
        see_also=tuple(reference for reference in references if reference != case.id),
        front_matter=front_matter,
        status=stored.status,
    )


def title_of(case: Case) -> str:
    return str(case.features.get("title") or case.id)


def body_of(case: Case) -> str:
    start = case.meta.get("_garden", {}).get("body", 0)
    return (case.problem or "")[start:]


def _references_in(body: str) -> list[str]:
    """The entries named in the body's "See also" sections."""
    return ["".join(groups).strip() for section in _SEE_ALSO.findall(body) for groups in _REFERENCE.findall(section)]
