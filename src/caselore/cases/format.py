"""Formatting values for people, the same way on every interface."""

import json
import math
import re
from collections.abc import Container, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from caselore.cases.times import to_iso

if TYPE_CHECKING:
    from caselore.cases.features import Feature

# Controls other than tab and newline, marks that reorder a line, and the surrogates of undecodable arguments.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def pluralize(amount: int, noun: str) -> str:
    """A count with its noun, such as "1 case" or "1,200 cases"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def format_number(number: float | None) -> str:
    """A computed number, to three significant digits or to the unit.

    >>> [format_number(number) for number in (12345.6, 1.2345, 0.00123456, 2.0)]
    ['12,346', '1.23', '0.00123', '2']
    """
    if number is None:
        return ""
    return f"{number:,.0f}" if math.isfinite(number) and 100 <= abs(number) < 1e15 else f"{number:.3g}"


def round_to_interval(estimate: float, low: float | None, high: float | None) -> float:
    """An estimate without the decimals that its interval cannot tell apart.

    >>> round_to_interval(0.999, 0.895, 1.12), round_to_interval(0.0123, 0.004, 900)
    (1.0, 0.0123)
    >>> round_to_interval(0.999, None, None)
    0.999
    """
    margin = 0 if low is None or high is None else min(estimate - low, high - estimate)
    if not 0 < margin < math.inf:
        return estimate
    # Adding zero turns -0.0 into 0.0.
    return round(estimate, max(0, 1 - math.floor(math.log10(margin)))) + 0.0


def estimates_to_show(names: Iterable[str], in_query: Container[str], features: Mapping[str, "Feature"]) -> list[str]:
    """Of the numbers that were estimated, those that tell a person something.

    The estimate of a feature that the query gives is only that value again. One of weight 0 is usually a row number.
    """
    return [name for name in names if name not in features or (features[name].weight and name not in in_query)]


def replace_surrogates(text: str) -> str:
    """Without lone surrogates, which UTF-8 cannot hold. JSON can spell them, and so can a name that is not UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_text(value: Any) -> str:
    """A text as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_value(value: Any) -> str:
    """A stored value, unrounded."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, datetime):
        return to_iso(value.replace(microsecond=0)).removesuffix("T00:00:00Z")
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value)) or "(none)"
    return as_text(value)


def abbreviate(value: Any, max_chars: int) -> str:
    """A stored value, in at most `max_chars` characters.

    >>> abbreviate(["leak", True, 2.50], 12), abbreviate(datetime.fromisoformat("2026-03-01T00:00Z"), 12)
    ('leak, yes,…', '2026-03-01')
    """
    text = format_value(value)
    return text if len(text) <= max_chars else text[: max_chars - 1].rstrip() + "…"


def escape_controls(text: str) -> str:
    r"""`text` with each control character spelled out.

    >>> print(escape_controls("\x1b[2J"))
    \x1b[2J
    """
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))
