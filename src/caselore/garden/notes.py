"""Reading one markdown file, however it was saved."""

import codecs
import re
import unicodedata
from typing import Any, NamedTuple

from caselore.garden import freshness, frontmatter, limits

NO_FRONT_MATTER = "The file has no front matter. Its text is indexed."
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_UNCLOSED = re.compile(r"\s*---[ \t]*\n((?:[\w-]+:.*\n?)+)")
_KEY = re.compile(r"^\s*[\"']?[\w -]+[\"']?:", re.MULTILINE)
_HEADING = re.compile(r"^(```|~~~)(?s:.*?)(?:^\1|\Z)|^(#{1,6})[ \t]+(\S.*)|^(\S.*)\n=+[ \t]*$", re.MULTILINE)
_CONFLICT = re.compile(r"^(?:<{7}|>{7}) ", re.MULTILINE)
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")
_KNOWN = frozenset(
    """id title type domain stack tags score verified verified_on staleness_threshold submitted last_reviewed
    author see_also""".split()  # noqa: SIM905
)


class Note(NamedTuple):
    """What a file says. `id` and `title` are None where it leaves them to its name."""

    id: str | None
    title: str | None
    front: dict[str, Any]
    body: str
    problems: list[str]


def read(content: bytes) -> Note:
    problems: list[str] = []
    text = _decoded(content, problems)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    front, body = _split(text, problems)
    if not front and not body and not problems:
        problems.append("The file is empty. Only its name is indexed.")
    elif not front and not problems:
        problems.append(NO_FRONT_MATTER)
    problems += freshness.unusable(front)
    if has_conflict(text):
        problems.append("The file has a merge conflict. Resolve it, or indent the markers if they are an example.")
    entry_id = label(front.get("id"))
    if entry_id and (len(entry_id) > limits.ID_CHARS or not entry_id.isprintable() or "|" in entry_id):
        problems.append(f'The id is ignored. It must be up to {limits.ID_CHARS} printable characters, with no "|".')
        entry_id = None
    title = label(front.get("title")) or _heading(body)
    return Note(entry_id, title and title[: limits.TITLE_CHARS], front, body, problems)


def has_conflict(text: str) -> bool:
    return "<<<<<<< " in text and bool(_CONFLICT.search(text))


def label(value: Any) -> str | None:
    """A value as one line of text."""
    if isinstance(value, list):
        value = ", ".join(filter(None, map(label, value)))
    if value is None or isinstance(value, dict):
        return None
    return unicodedata.normalize("NFC", " ".join(str(value).split())) or None


def listed(value: Any) -> list[str]:
    """A list, also one written as a string.

    >>> listed("cdi, dependency injection"), listed("#cdi #arc")
    (['cdi', 'dependency injection'], ['cdi', 'arc'])
    """
    if isinstance(value, str):
        value = re.split("[,;|]", value) if re.search("[,;|]", value) else value.split()
        value = [each.strip(" []'\"").removeprefix("#") for each in value]
    return list(dict.fromkeys(filter(None, map(label, value if isinstance(value, list) else [value]))))


def _decoded(content: bytes, problems: list[str]) -> str:
    is_cut = len(content) > limits.FILE_BYTES
    if is_cut:
        problems.append(f"Only the first {limits.FILE_BYTES:,} bytes are indexed. Split the file.")
        content = content[: limits.FILE_BYTES]
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = content.decode("utf-32", "replace")
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    elif content.count(b"\0", 0, 1000) > max(1, min(len(content), 1000) // 100):
        problems.append("The file is not text, or is UTF-16 with no byte order mark. Only its name is indexed.")
        return ""
    else:
        try:
            text = codecs.utf_8_decode(content, "strict", not is_cut)[0]
        except UnicodeDecodeError:
            text = content.decode("utf-8", "replace")
            # A few bad bytes among good multi-byte characters are damage, not another encoding.
            is_damaged = not text.replace("\ufffd", "").isascii()
            text = text if is_damaged else content.decode("cp1252", "replace")
            how = "with its bad bytes replaced" if is_damaged else "as Windows-1252"
            problems.append(f"The file is not UTF-8, and was read {how}. Save it as UTF-8.")
    # Stored, a control character takes six bytes, which in a large file would pass the limit of a case.
    return (_CONTROLS.sub(" ", text) if len(text) > limits.FILE_BYTES // 2 else text.replace("\0", "")).lstrip("\ufeff")


def _split(text: str, problems: list[str]) -> tuple[dict[str, Any], str]:
    found = _FRONT.match(text)
    if not found and (found := _UNCLOSED.match(text)):
        problems.append("The front matter has no closing --- line.")
    # Without a key, the dashes are horizontal rules.
    if not found or (found[1].strip() and not _KEY.search(found[1][:2000])):
        return {}, text.strip()
    if len(found[1]) > limits.FRONT_MATTER_CHARS:
        problems.append(f"The front matter has over {limits.FRONT_MATTER_CHARS:,} characters, and was read as text.")
        return {}, text.strip()
    front, problem = frontmatter.parse(found[1])
    if problem:
        problems.append(problem)
    return {_spelled(key): value for key, value in front.items()}, text[found.end() :].lstrip("\n").rstrip()


def _spelled(key: str) -> str:
    usual = key if key in _KNOWN else key.lower().replace("-", "_").replace(" ", "_")
    return usual if usual in _KNOWN else key


def _heading(body: str) -> str | None:
    """The heading that opens the text, or else its first top-level one."""
    for found in _HEADING.finditer(body):
        if found[4] or found[2] == "#" or (found[2] and not found.start()):
            return label(re.sub(r" #+$", "", (found[3] or found[4])[: 2 * limits.TITLE_CHARS].rstrip()))
    return None
