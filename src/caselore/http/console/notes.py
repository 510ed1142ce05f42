"""A garden's notes as the console shows them: by their title, with their markdown rendered and nothing in it active."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

from caselore import Case, Casebook, Entry
from caselore.garden import entries
from caselore.garden.entries import SEARCH_FEATURES, GardenEntry
from caselore.garden.manifest import Manifest

# Any other link, such as one to a file beside the note, would lead nowhere or into the console. It stays text.
_WEB_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
# A longer note takes too long to render, and is shown as it is written.
_MAX_RENDERED_CHARS = 200_000


class Note(NamedTuple):
    """A note with its body as HTML, and the facts to list beside it."""

    entry: GardenEntry
    html: Markup
    facts: Mapping[str, Any]


def is_note(case: Case) -> bool:
    marker = case.meta.get("_garden")
    return isinstance(marker, dict) and isinstance(marker.get("body"), int)


def has_notes(book: Casebook) -> bool:
    return "_garden" in book.values("case.meta")


def title(case: Case) -> str | None:
    """What to call a case: a note's title, or else its problem."""
    return entries.title_of(case) if is_note(case) else case.problem


def visible_features(case: Case) -> Mapping[str, Any]:
    """A case's features. Of a note's, those that exist only to be searched are left out."""
    if not is_note(case):
        return case.features
    return {name: value for name, value in case.features.items() if value and name not in SEARCH_FEATURES}


def read_note(book: Casebook, stored: Entry) -> Note | None:
    """The note that a case was made from, if it was."""
    if not is_note(stored.case):
        return None
    note = entries.to_entry(stored, Manifest(book).records().get(str(stored.case.id)))
    known = {"path": note.path, "domain": note.domain, "type": note.type, "tags": list(note.tags)}
    others = {key: value for key, value in note.front_matter.items() if key not in (*known, "id", "title")}
    return Note(
        note, _render(note.body), {name: value for name, value in (known | others).items() if value not in (None, [])}
    )


def _render(markdown: str) -> Markup:
    tokens = _parser().parse(markdown) if len(markdown) <= _MAX_RENDERED_CHARS else None
    # A reference link repeats its address at each use, so a short note can come to a huge page.
    if tokens is None or _link_chars(tokens) > _MAX_RENDERED_CHARS:
        return Markup('<p class="prose">{}</p>').format(markdown)
    for token in tokens:
        # The page's policy allows no inline style, which is how a table's columns are aligned.
        token.attrs.pop("style", None)
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"
    return Markup(_parser().renderer.render(tokens, _parser().options, {}))


def _link_chars(tokens: Sequence[Token]) -> int:
    return sum(len(str(value)) for token in tokens for child in token.children or () for value in child.attrs.values())


class _WebLinksOnly(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return _WEB_LINK.match(url) is not None


@cache
def _parser() -> MarkdownIt:
    # With these rules off, HTML is escaped, and an image is a link to it.
    return _WebLinksOnly("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable("image")
