"""Values and records in a few words."""

from collections.abc import Mapping
from typing import Any

from caselore.cases.records import Outcome
from caselore.cases.results import Entry
from caselore.cases.wording import count, phrase, short
from caselore.cli.terminal import harmless


def one_line(value: Any, most: int = 400) -> str:
    return harmless(short(" ".join(phrase(value)[: 4 * most].split()), most))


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
