"""What attempts need of `Casebook`, which is a layer above them and so cannot be imported."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from caselore.cases.records import Case, Outcome
from caselore.cases.results import Entry, Match, Retrieval
from caselore.cases.schema import Schema
from caselore.reuse.calibrate import Calibration
from caselore.reuse.lessons import Lesson
from caselore.reuse.route.decision import Routing
from caselore.reuse.suggest.suggestion import Suggestion


class CasebookLike(Protocol):
    @property
    def schema(self) -> Schema: ...

    @property
    def results(self) -> tuple[str, ...]: ...

    @property
    def retrieve(self) -> Callable[..., Retrieval]: ...

    @property
    def calibrate(self) -> Callable[..., Calibration]: ...

    @property
    def route(self) -> Callable[..., Routing]: ...

    @property
    def suggest(self) -> Callable[..., Suggestion]: ...

    @property
    def lessons(self) -> Callable[..., Sequence[Lesson]]: ...

    @property
    def _brief(self) -> Callable[..., tuple[str, Sequence[Match]]]: ...

    @property
    def _examples(self) -> Callable[..., tuple[Sequence[Mapping[str, str]], Sequence[Match]]]: ...

    @property
    def citations(self) -> Callable[..., Sequence[Any]]: ...

    @property
    def record_feedback(self) -> Callable[..., Entry]: ...

    def __len__(self) -> int: ...

    def __contains__(self, id: object) -> bool: ...

    def get(self, id: str) -> Entry: ...

    def scan(self, where: Mapping[str, Any]) -> Iterator[Entry]: ...

    def retain(self, case: Case, outcomes: Iterable[Outcome]) -> str: ...

    def retract(self, case_id: str, key: str) -> Entry: ...

    def cite(self, case_ids: Iterable[str], source: str, by: str | None) -> int: ...
