"""Stored text inside a prompt: in a fence that it cannot close, with nothing that a reader would not see."""

import re
import unicodedata

# Controls other than tab and newline, surrogates, format characters, and what Unicode calls default ignorable.
_INVISIBLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e"
    "\u2060-\u206f\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U00013430-\U0001343f"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]+"
)
# After a letter of their own, these are part of the spelling in Persian, in Indic scripts and in emoji.
_JOINERS = {"\u200c", "\u200d", "\ufe0f", "\ufe0f\u200d"}
# An opening bracket, and the start of the name that follows it.
_TAG_START = re.compile(r"[<＜﹤](?=[^<＜﹤>\w]*+(\w[^<＜﹤>]{0,60}))")
_CONTINUATION = "\n     | "


def remove_invisible(text: str) -> str:
    r"""Text without the characters that could hide something from a reader.

    >>> remove_invisible("pass\u200dword\U000e0041")
    'password'
    """

    def replacement(run: re.Match[str]) -> str:
        is_spelling = run[0] in _JOINERS and run.start() > 0 and not text[run.start() - 1].isascii()
        return run[0] if is_spelling else ""

    return _INVISIBLE.sub(replacement, text)


def escape_tag(text: str, tag: str) -> str:
    """Visible text in which nothing reads as an opening or closing `tag`, in any case, width or spacing.

    >>> escape_tag("a < b </ Recorded>", "recorded")
    'a < b &lt;/ Recorded>'
    """

    def replacement(bracket: re.Match[str]) -> str:
        letters = filter(str.isalpha, unicodedata.normalize("NFKD", bracket[1]).casefold())
        return "&lt;" if "".join(letters).startswith(tag) else bracket[0]

    return _TAG_START.sub(replacement, remove_invisible(text))


def escape_field(text: str, tag: str, width: int) -> str:
    """Text cut to `width` characters, that can neither close the fence `tag` nor start a line of its own."""
    # Twice the width is read, since cleaning shortens the text.
    readable = 2 * width
    lines = (remove_invisible(line).rstrip() for line in text[:readable].strip().splitlines())
    escaped = escape_tag(_CONTINUATION.join(filter(None, lines)), tag)
    is_whole = len(escaped) <= width and len(text) <= readable
    return escaped if is_whole else escaped[: width - 1].rstrip() + "…"
