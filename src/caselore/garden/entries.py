"""Garden entries: how a note is stored as a case, and read back.

A case holds the words of its file's name, but not the path. The manifest keeps the paths.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from caselore import Case, Category, Entry, Match, Schema, Set, Text
from caselore.cases.records import Value
from caselore.garden import freshness, markup
from caselore.garden.exclusions import Tool
from caselore.garden.folders import HORTORA_PREFIX, file_stem
from caselore.garden.manifest import FileRecord, content_digest
from caselore.garden.notes import MAX_TITLE_CHARS, Note, as_line, as_list

# A "See also" line, with the bulleted list under it.
_SEE_ALSO = re.compile(r"^[ \t>*_#-]*see also\b[ \t*_:]*(.*(?:\n+[ \t]*[-*] .*)*)", re.IGNORECASE | re.MULTILINE)
# A Hortora id, a [[wiki link]] or a file name.
_REFERENCE = re.compile(r"\b(GE-\w+(?:-\w+)*)|\[\[([^\[\]|#]+)|([\w.-]{1,200})\.mdx?\b")

# The front matter, in lower case, by which Obsidian, Hugo, Jekyll and Docusaurus give a note other names.
_NAME_KEYS = ("aliases", "alias", "linktitle", "sidebar_label", "slug", "permalink", "url", "redirect_from")
# That which lists its subjects, beside its tags, and that which sums it up.
_SUBJECT_KEYS = ("keywords", "categories", "category", "series")
_SUMMARY_KEYS = ("description", "summary", "excerpt", "subtitle", "abstract")
# Hugo and Zola keep some of these one level down.
_NESTED_KEYS = ("params", "taxonomies", "extra")
# A file of one of these names is its folder's page.
INDEX_STEMS = ("index", "_index")
# The date before the name of a Jekyll post, or the number before that of a Docusaurus page.
_ORDER_PREFIX = re.compile(r"^(?:\d{4}-\d\d?-\d\d?|\d{1,3})[-_. ]+(?=[^\W\d])")
_WORD = re.compile(r"[^\W_]+[+#]*")
_MAX_TAG_DEPTH = 10
# The keys of a note's meta that are not from its front matter.
NOTE_KEYS = ("_garden", "_edition")
# The features of a note that exist only to be searched.
SEARCH_FEATURES = ("title", "topics", "names")


@dataclass(frozen=True, kw_only=True, slots=True)
class GardenEntry(Value):
    """A note, as it was last synced.

    Attributes:
        id: The id in its front matter, or else one made from its file's name.
        title: The title in its front matter, or else its heading or its file's name.
        domain: The domain in its front matter, or else its top-level folder.
        type: The type in its front matter, such as "gotcha".
        score: The score that its author gave it. Ranking does not use it.
        tags: Its tags as they are written, from its front matter and its text.
        body: The markdown after the front matter. A number between ellipses stands for the data of an embedded image.
        path: Its file's path within the folder. None for a case that no file made.
        see_also: The entries that it refers to, in its front matter or under "See also".
        front_matter: Every key of the file's front matter.
        status: "active", "retired" or "superseded".
        version: Identifies its file's content, for `Garden.amend`. None if it has no file.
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
    version: str | None = None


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
    """The schema of a garden's casebook. A word in the title or tags counts once more than one in the body.

    `names` is compared only when a search is exactly the name of a note.
    """
    scored = {"title": Text(weight=0.2), "topics": Text(weight=0.1), "names": Set(weight=0.5)}
    filter_only = {"domain": Category(weight=0), "type": Category(weight=0), "tags": Set(weight=0)}
    return Schema({**scored, **filter_only}, problem=Text(embedder=embedder))


def query_features(text: str) -> dict[str, Any]:
    """The features that a search for `text` compares, beside the problem."""
    return {"title": text, "topics": text}


def name_key(name: str) -> str:
    """A name without its case and punctuation, so that "Pod eviction" and "pod-eviction" are the same."""
    return " ".join(_WORD.findall((as_line(name) or "").casefold()))


def tag_key(tag: str) -> str:
    """A tag as filters compare it. As in Hugo, "Big Data" and "big-data" are the same."""
    return "-".join(tag.casefold().removeprefix("#").split())


def to_case(entry_id: str, path: str, note: Note, tool: Tool | None = None) -> Case:
    """The case for a note. Its problem is the title, the topics, any summary and the body, in that order."""
    front_matter, fields = note.front_matter, _flatten(note.front_matter)
    file_name = _file_name(path)
    title = note.title or file_name or entry_id
    top_folder = path.partition("/")[0] if "/" in path else None
    domain = as_line(front_matter.get("domain")) or top_folder
    note_type = as_line(front_matter.get("type"))
    # In a site or in Hortora's entries, a "#word" in the text is no tag.
    has_inline_tags = tool in (None, "obsidian") and not file_stem(path).startswith(HORTORA_PREFIX)
    inline_tags = list(dict.fromkeys(markup.inline_tags(note.body))) if has_inline_tags else []
    tags = _distinct([*_declared_tags(fields), *inline_tags])
    aliases = _aliases(fields, file_name, title)
    subjects = [subject for key in _SUBJECT_KEYS for subject in as_list(fields.get(key), split_words=False)]
    topics = " ".join([*tags, *aliases, *subjects, as_line(front_matter.get("stack")) or ""]).strip()
    summary = "".join(f"{line}\n" for key in _SUMMARY_KEYS if (line := as_line(fields.get(key))))
    heading = f"{title}\n{topics}\n{summary}\n"
    submitted = freshness.parse_date(front_matter.get("submitted"))
    return Case(
        id=entry_id,
        problem=heading + note.body,
        features={
            "title": title,
            "topics": topics or None,
            "domain": domain and domain.casefold(),
            "type": note_type and note_type.casefold(),
            "tags": _filter_tags(tags),
            "names": {key[:MAX_TITLE_CHARS] for key in map(name_key, [title, *aliases]) if key},
        },
        meta={
            **front_matter,
            # Only a new body counts as a rewrite, although the title and tags are part of the problem.
            "_edition": content_digest(note.body.encode()),
            # Where the body starts in the problem, and the domain and tags in their own letter case.
            "_garden": {"body": len(heading), "domain": domain, "tags": tags},
        },
        created_at=submitted if submitted and submitted < datetime.now(UTC) else None,
    )


def _flatten(front_matter: Mapping[str, Any]) -> dict[str, Any]:
    """The front matter by lower-case key, with what is nested under `params` and the like at the top."""
    tables = [*(table for key in _NESTED_KEYS if isinstance(table := front_matter.get(key), dict)), front_matter]
    return {key.lower(): value for table in tables for key, value in table.items()}


def _file_name(path: str) -> str | None:
    """What a file's path calls its note."""
    folder, stem = path.rpartition("/")[0].rpartition("/")[2], file_stem(path)
    return as_line(_ORDER_PREFIX.sub("", folder if folder and stem.lower() in INDEX_STEMS else stem))


def _aliases(fields: Mapping[str, Any], file_name: str | None, title: str) -> list[str]:
    """A note's names other than its title. Of an address such as /docs/old-name/, the last part is the name."""
    names = [name for key in _NAME_KEYS for name in as_list(fields.get(key), split_words=False) if "://" not in name]
    names = [file_stem(name.rstrip("/")) if name.startswith(("/", "../")) else name for name in names]
    # Hortora's ids and single letters say nothing about a note.
    if file_name and len(file_name) > 1 and not file_name.startswith(HORTORA_PREFIX):
        names.append(file_name)
    title_key = name_key(title)
    return list({key: name for name in names if (key := name_key(name)) and key != title_key}.values())


def _declared_tags(fields: Mapping[str, Any]) -> list[str]:
    """As in Jekyll, `tags` may be words between spaces, while `tag` is one tag."""
    tags = [*as_list(fields.get("tags")), *as_list(fields.get("tag"), split_words=False)]
    return [name for tag in tags if (name := tag.removeprefix("#"))]


def _distinct(tags: Iterable[str]) -> list[str]:
    """Each tag in the first of its spellings."""
    spellings: dict[str, str] = {}
    for tag in tags:
        spellings.setdefault(tag_key(tag), tag)
    return list(spellings.values())


def _filter_tags(tags: Iterable[str]) -> set[str]:
    """The values that find these tags. As in Obsidian, "db" finds "db/postgres"."""
    values = set()
    for tag in tags:
        parts = tag_key(tag).split("/")
        values |= {tag.casefold(), tag_key(tag)}
        values |= {"/".join(parts[:depth]) for depth in range(1, min(len(parts), _MAX_TAG_DEPTH))}
    return values - {""}


def to_entry(stored: Entry, record: FileRecord | None) -> GardenEntry:
    """The note that a stored case was made from, given the record of its file."""
    case = stored.case
    front_matter = {key: value for key, value in case.meta.items() if key not in NOTE_KEYS}
    body = body_of(case)
    references = dict.fromkeys([*as_list(front_matter.get("see_also")), *_references_in(body)])
    return GardenEntry(
        id=str(case.id),
        title=title_of(case),
        domain=case.meta.get("_garden", {}).get("domain"),
        type=as_line(front_matter.get("type")),
        score=freshness.parse_number(front_matter.get("score")),
        tags=tuple(as_list(case.meta.get("_garden", {}).get("tags", front_matter.get("tags")))),
        body=body,
        path=record.path if record else None,
        see_also=tuple(reference for reference in references if reference != case.id),
        front_matter=front_matter,
        status=stored.status,
        version=record.digest if record and record.present else None,
    )


def title_of(case: Case) -> str:
    return str(case.features.get("title") or case.id)


def body_of(case: Case) -> str:
    start = case.meta.get("_garden", {}).get("body", 0)
    return (case.problem or "")[start:]


def _references_in(body: str) -> list[str]:
    """The entries named in the body's "See also" sections."""
    return ["".join(groups).strip() for section in _SEE_ALSO.findall(body) for groups in _REFERENCE.findall(section)]
