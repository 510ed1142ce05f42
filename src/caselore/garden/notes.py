"""Parsing one markdown file, however it was saved."""

import codecs
import re
import unicodedata
from typing import Any, NamedTuple

from caselore.garden import freshness, frontmatter
from caselore.garden.folders import MAX_FILE_BYTES

MAX_TITLE_CHARS = 300
MAX_ID_CHARS = 200
# Manifests store this problem, and a sync counts it. It is part of the stored format, so it is never reworded.
NO_FRONT_MATTER = "The file has no front matter. Its text is indexed."

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_UNCLOSED_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n((?:[\w-]+:.*\n?)+)")
_KEY = re.compile(r"^\s*[\"']?[\w -]+[\"']?:", re.MULTILINE)
# A fenced code block, matched only so that it is skipped; a "# heading"; or a heading underlined with "=".
_HEADING = re.compile(
    r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^(?P<level>#{1,6})[ \t]+(?P<text>\S.*)|^(?P<underlined>\S.*)\n=+[ \t]*$",
    re.MULTILINE,
)
_CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7}) ", re.MULTILINE)
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
# The keys that have a meaning here. They may be written in any letter case, and with "-" or " " for "_".
_KNOWN_KEYS = frozenset(
    """id title type domain stack tags score verified verified_on staleness_threshold submitted last_reviewed
    author see_also""".split()  # noqa: SIM905
)


class Note(NamedTuple):
    """What a file says. `id` and `title` are None where the file leaves them to its name."""

    id: str | None
    title: str | None
    front_matter: dict[str, Any]
    body: str
    problems: list[str]


def read(content: bytes) -> Note:
    """Parse a file's bytes as far as they can be. What is wrong with them goes in `Note.problems`."""
    problems: list[str] = []
    text = _decode(content, problems)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    front_matter, body = _split_front_matter(text, problems)
    if not front_matter and not problems:
        problems.append(NO_FRONT_MATTER if body else "The file is empty. Only its name is indexed.")
    problems += freshness.unreadable_values(front_matter)
    if has_conflict(text):
        problems.append("The file has a merge conflict. Resolve it, or indent the markers if they are an example.")
    entry_id = as_line(front_matter.get("id"))
    if entry_id and (len(entry_id) > MAX_ID_CHARS or not entry_id.isprintable() or "|" in entry_id):
        problems.append(f'The id is ignored. It must be up to {MAX_ID_CHARS} printable characters, with no "|".')
        entry_id = None
    title = as_line(front_matter.get("title")) or _title_heading(body)
    return Note(entry_id, title and title[:MAX_TITLE_CHARS], front_matter, body, problems)


def has_conflict(text: str) -> bool:
    """Whether a text has git's markers of an unresolved merge conflict."""
    return "<<<<<<< " in text and bool(_CONFLICT_MARKER.search(text))


def as_line(value: Any) -> str | None:
    """A front matter value as one line of text, or None if it has none."""
    if isinstance(value, list):
        value = ", ".join(filter(None, map(as_line, value)))
    if value is None or isinstance(value, dict):
        return None
    return unicodedata.normalize("NFC", " ".join(str(value).split())) or None


def as_list(value: Any) -> list[str]:
    """A front matter value as a list of distinct texts, also if it was written as one string.

    >>> as_list("cdi, dependency injection"), as_list("#cdi #arc")
    (['cdi', 'dependency injection'], ['cdi', 'arc'])
    """
    if isinstance(value, str):
        pieces = re.split("[,;|]", value) if re.search("[,;|]", value) else value.split()
        value = [piece.strip(" []'\"").removeprefix("#") for piece in pieces]
    members = value if isinstance(value, list) else [value]
    return list(dict.fromkeys(filter(None, map(as_line, members))))


def _decode(content: bytes, problems: list[str]) -> str:
    is_truncated = len(content) > MAX_FILE_BYTES
    if is_truncated:
        problems.append(f"Only the first {MAX_FILE_BYTES:,} bytes are indexed. Split the file.")
        content = content[:MAX_FILE_BYTES]
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = content.decode("utf-32", "replace")
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    elif _is_binary(content):
        problems.append("The file is not text, or is UTF-16 with no byte order mark. Only its name is indexed.")
        return ""
    else:
        text = _decode_without_bom(content, is_truncated, problems)
    # Stored as JSON, a control character takes six bytes, which in a large file would pass the size limit of a case.
    is_large = len(text) > MAX_FILE_BYTES // 2
    text = _CONTROL_CHARACTER.sub(" ", text) if is_large else text.replace("\0", "")
    return text.lstrip("\ufeff")


def _is_binary(content: bytes) -> bool:
    """Whether more than one byte in a hundred at the start of a file is NUL."""
    start = content[:1000]
    return start.count(b"\0") > max(1, len(start) // 100)


def _decode_without_bom(content: bytes, is_truncated: bool, problems: list[str]) -> str:
    """Decode as UTF-8, or failing that as Windows-1252. A truncated file may end in the middle of a character."""
    try:
        return codecs.utf_8_decode(content, "strict", not is_truncated)[0]
    except UnicodeDecodeError:
        text = content.decode("utf-8", "replace")
    # A few bad bytes among good multi-byte characters are damage, not another encoding.
    is_damaged = not text.replace("\ufffd", "").isascii()
    how = "with its bad bytes replaced" if is_damaged else "as Windows-1252"
    problems.append(f"The file is not UTF-8, and was read {how}. Save it as UTF-8.")
    return text if is_damaged else content.decode("cp1252", "replace")


def _split_front_matter(text: str, problems: list[str]) -> tuple[dict[str, Any], str]:
    """The parsed front matter and the body."""
    match = _FRONT_MATTER.match(text)
    if not match and (match := _UNCLOSED_FRONT_MATTER.match(text)):
        problems.append("The front matter has no closing --- line.")
    # Without a key between them, the dashes are horizontal rules.
    if not match or (match[1].strip() and not _KEY.search(match[1][:2000])):
        return {}, text.strip()
    if len(match[1]) > frontmatter.MAX_CHARS:
        problems.append(f"The front matter has over {frontmatter.MAX_CHARS:,} characters, and was read as text.")
        return {}, text.strip()
    values, problem = frontmatter.parse(match[1])
    if problem:
        problems.append(problem)
    body = text[match.end() :].lstrip("\n").rstrip()
    return {_normalize_key(key): value for key, value in values.items()}, body


def _normalize_key(key: str) -> str:
    """A known key in its standard spelling. Any other key stays as it was written."""
    standard = key if key in _KNOWN_KEYS else key.lower().replace("-", "_").replace(" ", "_")
    return standard if standard in _KNOWN_KEYS else key


def _title_heading(body: str) -> str | None:
    """The heading that opens the text, or else its first top-level one."""
    for match in _HEADING.finditer(body):
        is_top_level = match["underlined"] or match["level"] == "#"
        if is_top_level or (match["level"] and match.start() == 0):
            heading = (match["text"] or match["underlined"])[: 2 * MAX_TITLE_CHARS].rstrip()
            return as_line(re.sub(r" #+$", "", heading))
    return None
