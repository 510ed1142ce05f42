"""Values and records in a few words."""

import json
import math
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from caselore.cases.records import Outcome
from caselore.cases.results import Entry
from caselore.cases.times import iso
from caselore.cli.terminal import harmless


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def rounded(number: float | None) -> str:
    """A computed number, to three significant digits or to the unit.

    >>> [rounded(each) for each in (12345.6, 1.2345, 0.00123456, 2.0)]
    ['12,346', '1.23', '0.00123', '2']
    """
    if number is None:
        return ""
    return f"{number:,.0f}" if math.isfinite(number) and 100 <= abs(number) < 1e15 else f"{number:.3g}"


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def phrase(value: Any) -> str:
    """A stored value, unrounded."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.12g}"
    if isinstance(value, datetime):
        return iso(value.replace(microsecond=0)).removesuffix("T00:00:00Z")
    if isinstance(value, list | tuple):
        return ", ".join(map(phrase, value)) or "(none)"
    return as_text(value)


def one_line(value: Any, most: int = 400) -> str:
    text = " ".join(phrase(value)[: 4 * most].split())
    return harmless(text if len(text) <= most else text[: most - 1] + "…")


def assignments(named: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} {phrase(value)}" for name, value in named.items())


def happened(outcome: Outcome) -> str:
    if isinstance(outcome.success, bool):
        verdict = "succeeded" if outcome.success else "failed"
    else:
        verdict = "" if outcome.success is None else f"success {outcome.success:.0%}"
    who = " ".join(filter(None, [outcome.agent, verdict]))
    return " · ".join(filter(None, [who, assignments(outcome.results), outcome.note]))


def standing(entry: Entry) -> str:
    return (
        f"confidence {entry.confidence:.2f} ({count(entry.outcome_count, 'judged outcome')}), "
        f"usefulness {entry.usefulness:.2f} ({entry.feedback_count:,} feedback)"
    )
