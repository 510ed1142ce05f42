"""Values as the templates print them."""

import json
import shlex
from collections.abc import Callable

from caselore.cases.wording import count, phrase, rounded, short

_NONE = "–"


def brief(number: float) -> str:
    """A tick's label.

    >>> [brief(each) for each in (0.30000000000000004, 2025, 25_000, 1_500_000)]
    ['0.3', '2025', '25k', '1.5M']
    """
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "bn"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if abs(number) >= least:
            return f"{number / unit:g}{suffix}"
    return f"{number:g}"


FILTERS: dict[str, Callable[..., str]] = {
    "text": phrase,
    "short": short,
    "rounded": lambda number: rounded(number) or _NONE,
    "brief": brief,
    "counted": count,
    "percent": lambda share: _NONE if share is None else f"{share:.0%}",
    "score": "{:.2f}".format,
    "indented": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "quoted": shlex.quote,
}
