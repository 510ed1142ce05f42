"""What an evaluation needs of a casebook, which it may not import."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from caselore.cases.records import Case
from caselore.cases.results import Entry, Retrieval
from caselore.cases.schema import Schema
from caselore.reuse.adapt.plan import Plan
from caselore.reuse.calibrate import Calibration
from caselore.reuse.route.decision import Routing
from caselore.revise.rules import RuleChange

Named = Mapping[str, Any]


class Casebook(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def results(self) -> tuple[str, ...]: ...

    def scan(self) -> Iterator[Entry]: ...

    def changes(self) -> list[RuleChange]: ...

    def retain_many(self, records: Iterable[Case | Named]) -> int: ...

    def retrieve(self, problem: str | None, features: Named, *, track: bool, k: int) -> Retrieval: ...

    def calibrate(self, problem: str | None, features: Named, *, track: bool, coverage: float) -> Calibration: ...

    def route(
        self, problem: str | None, features: Named, *, track: bool, candidates: Iterable[str], costs: Named
    ) -> Routing: ...

    def adapt(self, problem: str | None, features: Named, *, track: bool) -> Plan: ...

    def tune(self, job: str, result: str | None, costs: Named | None) -> object: ...


Scratch = Callable[[Schema], AbstractContextManager[Casebook]]
