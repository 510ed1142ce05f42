"""What an attempt needs of a casebook, which is the layer above."""

from collections.abc import Callable, Iterable
from typing import Protocol

from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry, Match
from caselore.cases.schema import Schema
from caselore.reuse.calibrate import Calibration
from caselore.reuse.routing.route import Routing


class Book(Protocol):
    @property
    def calibrate(self) -> Callable[..., Calibration]: ...

    @property
    def route(self) -> Callable[..., Routing]: ...

    @property
    def schema(self) -> Schema: ...

    @property
    def results(self) -> tuple[str, ...]: ...

    @property
    def _brief(self) -> Callable[..., tuple[str, list[Match]]]: ...

    def __contains__(self, id: object) -> bool: ...

    def get(self, id: str) -> Entry: ...

    def retain(self, case: Case, outcomes: Iterable[Outcome]) -> str: ...

    def retract(self, case_id: str, key: str) -> Entry: ...

    def cite(self, case_ids: Iterable[str], source: str, by: str | None) -> int: ...
