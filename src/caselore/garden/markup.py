"""What a note's markdown holds beside its prose: headings, inline tags and embedded data."""

import hashlib
import re

# Fenced code, which runs to the end of the text if it is never closed.
_FENCED_CODE = r"^[ \t>]*(?P<fence>`{3,}+|~{3,}+)(?s:.*?)(?:^[ \t>]*(?P=fence)|\Z)"
# Code is matched only so that it is skipped. A heading is "# text", or text underlined with "=".
_HEADING = re.compile(
    rf"{_FENCED_CODE}|^(?P<level>#{{1,6}})[ \t]+(?P<text>\S.*)|^(?P<underlined>\S.*)\n=+[ \t]*$", re.MULTILINE
)
# Closing hashes, or an anchor such as {#setup}.
_HEADING_END = re.compile(r" (?:#+|\{(?:/\* ?)?#[^{}]*\})$")
_MAX_HEADING_CHARS = 600
# Code, comments, HTML tags and wiki links are matched only so that they are skipped.
_INLINE_TAG = re.compile(
    rf"{_FENCED_CODE}|(?<=\n\n)(?:(?: {{4}}|\t)(?![ \t]*(?:[-*+]|\d+\.) ).*\n?)+|``.{{1,500}}?``|`[^`\n]+`"
    r"|%%(?s:.{0,2000}?)%%|<!--[^<]{0,2000}?-->|<[^<>\n]+>|\[\[[^\[\]\n]*\]\]"
    r"|(?<!\S)#(?P<tag>[\w\U0001f300-\U0001faff][\w/\U0001f300-\U0001faff-]{0,99})",
    re.MULTILINE,
)
_TAG_START = re.compile(r"#[^\s#]")
# Issue numbers, colours and C's directives.
_NOT_A_TAG = re.compile(r"[\d/-]+|(?=.*\d|(.)\1\1)(?:[\da-fA-F]{3}){1,2}|include|define|ifn?def|endif|pragma")
# The import lines that open an MDX page.
_MDX_IMPORTS = re.compile(r"""(?:\s*^import (?:[\w$*{},\s]{1,1000}? from )?["'][^"'\n]+["'];?[ \t]*$)+""", re.MULTILINE)

# The content of a data: URL, an SVG path, or lines of base64.
_EMBEDDED_DATA = re.compile(
    r"(?P<before>\bdata:[\w.+-]{1,40}/[\w.+-]{1,80}(?:;[\w=-]{1,40}){0,3},)"
    r"(?P<url>[^\s\"')>]{16,}+(?:\s+[A-Za-z0-9+/]{60,}+=*)*+(?:\n[A-Za-z0-9+/]++=*(?=[)\"']))?)"
    r"|(?P<attribute>\bd=\")(?P<path>[Mm][\w\s.,+-]{100,}+)"
    r"|(?<![A-Za-z0-9+/])(?P<lines>[A-Za-z0-9+/]{60,}+(?:\s+[A-Za-z0-9+/]{60,}+)*+(?:\s+[A-Za-z0-9+/]++(?==))?=*)"
)
_BASE64_LINE_CHARS = 60
# Anything shorter may be a key or a hash that someone searches for.
_MIN_BASE64_CHARS = 400
_PLACEHOLDER = re.compile("…[0-9]{12}…")


def title_heading(body: str) -> str | None:
    """The heading that opens the text, or else its first top-level one."""
    for match in _HEADING.finditer(body):
        is_top_level = match["underlined"] or match["level"] == "#"
        if is_top_level or (match["level"] and match.start() == 0):
            return _HEADING_END.sub("", (match["text"] or match["underlined"])[:_MAX_HEADING_CHARS].rstrip())
    return None


def inline_tags(body: str) -> list[str]:
    """The tags written in the text, as in Obsidian.

    >>> inline_tags("Slow #db/postgres, see #12 and page#top. `#code` is #ff0000. #todo")
    ['db/postgres', 'todo']
    """
    if not _TAG_START.search(body):
        return []
    tags = (match["tag"].rstrip("/") for match in _INLINE_TAG.finditer(body) if match["tag"])
    return [tag for tag in tags if not _NOT_A_TAG.fullmatch(tag)]


def skip_imports(text: str, start: int) -> int:
    """Where an MDX page's prose begins, past any import lines at `start`."""
    return match.end() if (match := _MDX_IMPORTS.match(text, start)) else start


def elide_data(text: str) -> tuple[str, dict[str, str]]:
    """Put a short placeholder for each embedded image or other encoded data, which would match any short word.

    Returns:
        The text, and what each placeholder stands for.
    """
    elided: dict[str, str] = {}

    def replace(match: re.Match[str]) -> str:
        data = match["url"] or match["path"] or match["lines"]
        if match["lines"] and (len(data) < _MIN_BASE64_CHARS or data in (data.lower(), data.upper())):
            return data
        number = int.from_bytes(hashlib.sha256(data.encode()).digest()[:8]) % 10**12
        elided[placeholder := f"…{number:012}…"] = data
        return f"{match['before'] or match['attribute'] or ''}{placeholder}"

    may_hold_data = "data:" in text or "<path" in text or max(map(len, text.split()), default=0) >= _BASE64_LINE_CHARS
    return _EMBEDDED_DATA.sub(replace, text) if may_hold_data else text, elided


def restore_data(text: str, elided: dict[str, str]) -> str:
    """Undo `elide_data`."""
    return _PLACEHOLDER.sub(lambda match: elided.get(match[0], match[0]), text)
