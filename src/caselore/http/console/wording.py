"""Values as the templates print them."""

import json
import shlex
from collections.abc import Callable
from typing import Any

_NONE = "–"


def text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(text, value)) or "(none)"
    return f"{value:.12g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def short(value: Any, most: int) -> str:
    whole = text(value)
    return whole if len(whole) <= most else whole[: most - 1].rstrip() + "…"


def rounded(number: float | None) -> str:
    if number is None:
        return _NONE
    return f"{number:,.0f}" if 100 <= abs(number) < 1e15 else f"{number:.3g}"


def brief(number: float) -> str:
    """A tick's label.

    >>> [brief(each) for each in (0.30000000000000004, 2025, 25_000, 1_500_000)]
    ['0.3', '2025', '25k', '1.5M']
    """
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(number) >= least:
            return f"{number / unit:g}{suffix}"
    return f"{number:g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


FILTERS: dict[str, Callable[..., str]] = {
    "text": text,
    "short": short,
    "rounded": rounded,
    "brief": brief,
    "counted": counted,
    "percent": lambda share: _NONE if share is None else f"{share:.0%}",
    "score": "{:.2f}".format,
    "indented": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "quoted": shlex.quote,
}
