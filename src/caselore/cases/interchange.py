"""The interchange format: a case with its logs as one JSON mapping."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, runtime_checkable

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, did_you_mean, quote
from caselore.cases.records import (
    Case,
    Citation,
    Feedback,
    Outcome,
    Step,
    Value,
    as_records,
    checked_record,
    field_names,
    unchecked_record,
)
from caselore.cases.results import Entry
from caselore.cases.schema import Schema
from caselore.cases.times import to_iso, to_utc

VERSION = 1
ACTIVE, RETIRED, SUPERSEDED = STATUSES = ("active", "retired", "superseded")

_CASE_FIELDS = frozenset(field_names(Case))
_USUAL_FIELDS = _CASE_FIELDS | {"outcomes"}
_FIELDS = _USUAL_FIELDS | {
    "feedback",
    "citations",
    "status",
    "reason",
    "superseded_by",
    "status_at",
    "revision",
}


class Status(NamedTuple):
    """One of `STATUSES`, with why and when it was set."""

    name: str
    reason: str | None = None
    superseded_by: str | None = None
    at: datetime | None = None


class CaseRecord(NamedTuple):
    """A case with its logs and its status, checked."""

    case: Case
    outcomes: Sequence[Outcome] = ()
    feedback: Sequence[Feedback] = ()
    citations: Sequence[Citation] = ()
    status: Status | None = None
    revision: int = 1


class Destination(Protocol):
    """What records may ask of the casebook that they are about to go into."""

    @property
    def schema(self) -> Schema: ...

    def __len__(self) -> int: ...

    def __contains__(self, id: object, /) -> bool: ...

    def _stored_ids(self, ids: list[str]) -> list[str]: ...

    def scan(self, where: Mapping[str, Any] | None = None) -> Iterable[Any]: ...


@runtime_checkable
class Reimportable(Protocol):
    """Records, such as a file's, that a casebook may already hold under other ids."""

    def _for_casebook(self, book: Destination) -> Iterable[Any]: ...


def records_for(book: Destination, records: Iterable[Any]) -> Iterable[Any]:
    """The records as they are to be stored in this casebook, so that none that it holds is doubled."""
    return records._for_casebook(book) if isinstance(records, Reimportable) else records


def is_header(record: Any) -> bool:
    """Whether `record` is the line that starts an export."""
    if (type(record) is not dict and not isinstance(record, Mapping)) or "caselore" not in record:
        return False
    if validation.json_value(record["caselore"], "An export's format") != VERSION:
        raise InputError(
            f"This export has format {quote(record['caselore'])}, not {VERSION}. Upgrade caselore to read it."
        )
    return True


def parse(record: Any) -> CaseRecord:
    """Check a case or an interchange mapping."""
    if isinstance(record, Case):
        # Its mappings may have been changed since it was made.
        return CaseRecord(checked_record(Case, record.__getattribute__))
    if type(record) is not dict and not isinstance(record, Mapping):
        raise InputError(f"A record must be a Case or a mapping, not {quote(record)}.")
    if _USUAL_FIELDS.issuperset(record):
        return CaseRecord(checked_record(Case, record.get), as_records(Outcome, record.get("outcomes"), "outcomes"))
    for name in record:
        if name not in _FIELDS:
            raise InputError(
                f'A case has no field {quote(name)}; features go under "features". '
                f"{did_you_mean(name, sorted(_FIELDS))}"
            )
    return CaseRecord(
        checked_record(Case, record.get),
        as_records(Outcome, record.get("outcomes"), "outcomes"),
        as_records(Feedback, record.get("feedback"), "feedback"),
        as_records(Citation, record.get("citations"), "citations"),
        _status(record),
        validation.integer(record["revision"], "revision", 1, 2**30) if "revision" in record else 1,
    )


def _status(record: Mapping[str, Any]) -> Status | None:
    name, reason, successor, at = map(record.get, ("status", "reason", "superseded_by", "status_at"))
    if name is None:
        return None
    if not isinstance(name, str) or name not in STATUSES:
        raise InputError(f"There is no status {quote(name)}. {did_you_mean(name, STATUSES)}")
    return Status(
        name,
        None if reason is None else validation.text(reason, "reason"),
        None if successor is None else validation.name(successor, "superseded_by"),
        None if at is None else to_utc(at, "status_at"),
    )


def compact(record: Value) -> dict[str, Any]:
    """A record as JSON, without its empty fields."""
    return {name: value for name, value in record.to_dict().items() if value is not None and value != {}}


def content(case: Case) -> dict[str, Any]:
    """The fields whose change makes a revision, without the empty ones."""
    fields: dict[str, Any] = {}
    if case.problem is not None:
        fields["problem"] = case.problem
    if case.features:
        fields["features"] = case.features
    if case.solution is not None:
        fields["solution"] = case.solution
    if case.plan:
        fields["plan"] = [compact(step) for step in case.plan]
    if case.meta:
        fields["meta"] = case.meta
    return fields


def encode_body(fields: Mapping[str, Any]) -> bytes:
    """Fields as they are stored."""
    encoded = validation.encode_json(fields)
    if len(encoded) > limits.CASE_BYTES:
        raise InputError(f"The record takes {len(encoded):,} bytes; the limit is {limits.CASE_BYTES:,}.")
    return encoded


def decode_case(case_id: str, encoded: bytes, created_at: datetime) -> Case:
    """The case whose content `encode_body` encoded."""
    get = validation.decode_json(encoded).get
    plan = tuple(
        unchecked_record(
            Step,
            *map(step.get, ("action", "agent", "success")),
            step.get("params", {}),
            step.get("error"),
            step.get("output"),
        )
        for step in get("plan", ())
    )
    return unchecked_record(
        Case, case_id, get("problem"), get("features", {}), get("solution"), plan, get("meta", {}), created_at
    )


def content_id(record: CaseRecord) -> str:
    """The id of a case that has none. Outcomes count, so rows that differ only in them stay apart."""
    created_at = record.case.created_at and to_iso(record.case.created_at)
    identity = [content(record.case), created_at, [compact(outcome) for outcome in record.outcomes]]
    return blake2b(validation.encode_json(identity, canonical=True), digest_size=8).hexdigest()


def numbered_id(case_id: str, occurrence: int) -> str:
    """The id of one of several records that would share it, counted from 1, so that they stay separate cases."""
    return case_id if occurrence == 1 else f"{case_id}-{occurrence}"


def export_record(
    entry: Entry, status_at: datetime, feedback: Iterable[Feedback], citations: Iterable[Citation]
) -> dict[str, Any]:
    """The mapping that restores an entry with its logs."""
    case = entry.case
    record = {"id": case.id, **content(case), "created_at": case.created_at and to_iso(case.created_at)}
    record |= {"revision": entry.revision, "status": entry.status}
    if entry.status != ACTIVE:
        hidden = {"reason": entry.reason, "superseded_by": entry.superseded_by, "status_at": to_iso(status_at)}
        record |= {name: value for name, value in hidden.items() if value is not None}
    logs = {"outcomes": entry.outcomes, "feedback": feedback, "citations": citations}
    return record | {name: [compact(row) for row in log] for name, log in logs.items()}
