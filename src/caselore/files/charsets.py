"""Telling a text file's encoding from its bytes."""

import codecs
import re
from collections.abc import Callable, Iterator

# UTF-32 comes first, because its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_HIGH = re.compile(rb"[\x80-\xff]+")


def detect(blocks: Callable[[], Iterator[bytes]]) -> str:
    start = next(blocks(), b"")[:4096]
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 20, 4 * min(even, odd)):
        return "utf-16-be" if even > odd else "utf-16-le"
    decoder, has_utf8 = codecs.getincrementaldecoder("utf-8")(), False
    for block in blocks():
        try:
            has_utf8 |= not decoder.decode(block).isascii()
        except UnicodeDecodeError:
            # UTF-8 with a stray byte is reported, since any other reading would garble its good letters.
            return "utf-8" if has_utf8 or _mostly_utf8(block) else _legacy(block)
    return "cp1252" if decoder.getstate()[0] and not has_utf8 else "utf-8"


def _mostly_utf8(block: bytes) -> bool:
    runs = _HIGH.findall(block)
    return 2 * sum("\ufffd" not in run.decode(errors="replace") for run in runs) >= max(len(runs), 1)


def _legacy(block: bytes) -> str:
    # Western text has its accents and signs one at a time, and detectors often mistake so few for another page.
    runs = _HIGH.findall(block)
    if 4 * sum(len(run) > 2 for run in runs) <= len(runs) and "\ufffd" not in block.decode("cp1252", "replace"):
        return "cp1252"
    from charset_normalizer import from_bytes

    best = from_bytes(b"\n".join([line for line in block.splitlines() if not line.isascii()][:500])).best()
    return best.encoding if best else "utf-8"
