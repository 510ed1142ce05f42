"""Parsing one markdown file, however it was saved."""

import codecs
import re
import unicodedata
from typing import Any, NamedTuple

from caselore.garden import freshness, frontmatter, markup
from caselore.garden.folders import MAX_FILE_BYTES

MAX_TITLE_CHARS = 300
MAX_ID_CHARS = 200
# Longer text is cut, so that its case stays within the size limit of a case.
MAX_TEXT_BYTES = 950_000

_CONFLICT_MARKER = re.compile(r"^(?:<{7}|>{7}) ", re.MULTILINE)
# Pasted from a terminal, these would run into the next word.
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
# The keys that have a meaning here. They may be written in any letter case, and with "-" or " " for "_".
_KNOWN_KEYS = frozenset(
    """id title type domain stack tags score verified verified_on staleness_threshold submitted last_reviewed
    author see_also""".split()  # noqa: SIM905
)


class Note(NamedTuple):
    """What a file says.

    Attributes:
        id: The id that it declares, if any.
        title: None where the file leaves that to its name.
        front_matter: Its keys, with the known ones in their standard spelling.
        body: The markdown after the front matter, with a placeholder for each embedded image.
        problems: What is wrong with the file.
        is_bare: Whether it is a sound file that has no front matter.
    """

    id: str | None
    title: str | None
    front_matter: dict[str, Any]
    body: str
    problems: list[str]
    is_bare: bool


def read(content: bytes) -> Note:
    """Parse a file's bytes as far as they can be. What is wrong with them goes in `Note.problems`."""
    problems: list[str] = []
    text = _shorten(markup.elide_data(unix_lines(_decode(content, problems)))[0], problems)
    front_matter, body = _split_front_matter(text, problems)
    if not front_matter and not body and not problems:
        problems.append("The file is empty. Only its name is indexed.")
    is_bare = not front_matter and not problems
    filled = {key: value for key, value in front_matter.items() if not _is_placeholder(value)}
    problems += freshness.unreadable_values(filled)
    if has_conflict(text):
        problems.append("The file has a merge conflict. Resolve it, or indent the markers if they are an example.")
    entry_id = as_line(filled.get("id"))
    if entry_id and (len(entry_id) > MAX_ID_CHARS or not entry_id.isprintable() or "|" in entry_id):
        problems.append(f'The id is ignored. It must be up to {MAX_ID_CHARS} printable characters, with no "|".')
        entry_id = None
    title = as_line(filled.get("title")) or as_line(markup.title_heading(body))
    title = None if not title or _is_placeholder(title) else title[:MAX_TITLE_CHARS]
    return Note(entry_id, title, front_matter, body, problems, is_bare)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_placeholder(value: Any) -> bool:
    """Whether a value is nothing but a template's placeholder, such as {{date}}."""
    return isinstance(value, str) and bool(frontmatter.PLACEHOLDER.match(value)) and value.endswith(("}}", "%>", "%}"))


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


def as_list(value: Any, *, split_words: bool = True) -> list[str]:
    """A front matter value as a list of distinct texts, also if it was written as one string.

    >>> as_list("cdi, dependency injection"), as_list("#cdi #arc"), as_list("big data", split_words=False)
    (['cdi', 'dependency injection'], ['cdi', 'arc'], ['big data'])
    """
    if isinstance(value, str):
        pieces = value.split() if split_words and not re.search("[,;|]", value) else re.split("[,;|]", value)
        value = [piece.strip(" []'\"").removeprefix("#") for piece in pieces]
    members = value if isinstance(value, list) else [value]
    # Docusaurus writes a tag as its label with a permalink.
    labels = (member.get("label") if isinstance(member, dict) else member for member in members)
    return list(dict.fromkeys(filter(None, map(as_line, labels))))


def _decode(content: bytes, problems: list[str]) -> str:
    is_truncated = len(content) > MAX_FILE_BYTES
    if is_truncated:
        problems.append(f"Only the first {MAX_FILE_BYTES:,} bytes are read. Split the file, or link to its images.")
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
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    return text.replace("\0", "").lstrip("\ufeff")


def _shorten(text: str, problems: list[str]) -> str:
    # A character takes at most six bytes as JSON, which is what a control character takes.
    if len(text) <= MAX_TEXT_BYTES // 6:
        return text
    encoded = _CONTROL_CHARACTER.sub(" ", text).encode()
    if len(encoded) > MAX_TEXT_BYTES:
        problems.append(f"Only the first {MAX_TEXT_BYTES:,} bytes of text are indexed. Split the file.")
    return encoded[:MAX_TEXT_BYTES].decode(errors="ignore")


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
    block = frontmatter.locate(text)
    if block and block.stop - block.start > frontmatter.MAX_CHARS:
        problems.append(f"The front matter has over {frontmatter.MAX_CHARS:,} characters, and was read as text.")
        block = None
    if block is None:
        return {}, text[markup.skip_imports(text, 0) :].strip()
    if not block.is_closed:
        problems.append(f"The front matter has no closing {'---' if block.syntax == 'YAML' else '+++'} line.")
    values, problem = frontmatter.parse(text[block.start : block.stop], block.syntax)
    if problem:
        problems.append(problem)
    body = text[markup.skip_imports(text, block.end) :].lstrip("\n").rstrip()
    return {normalize_key(key): value for key, value in values.items()}, body


def normalize_key(key: str) -> str:
    """A known key in its standard spelling. Any other key stays as it was written."""
    standard = key if key in _KNOWN_KEYS else key.lower().replace("-", "_").replace(" ", "_")
    return standard if standard in _KNOWN_KEYS else key
