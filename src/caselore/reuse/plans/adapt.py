"""Composing a plan from precedents."""

from dataclasses import dataclass
from typing import Any

from caselore.cases.records import Step, Value
from caselore.cases.results import Match


@dataclass(frozen=True, kw_only=True, slots=True)
class Plan(Value):
    id: str
    steps: tuple[Step, ...]
    changes: tuple[Any, ...]
    precedents: tuple[Match, ...]
    notes: tuple[str, ...]


def adapt(view: Any, agents: Any, without: Any) -> tuple[Plan, Any]:
    raise NotImplementedError
