"""The interchange format: a case with its logs as one JSON mapping."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Any, NamedTuple

from caselore.cases import limits, values
from caselore.cases.errors import InputError, shown, suggestion
from caselore.cases.frozen import Value, field_names
from caselore.cases.records import Case, Citation, Feedback, Outcome, Step, filled, records, stored
from caselore.cases.results import Entry
from caselore.cases.times import instant, iso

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
    name: str
    reason: str | None = None
    superseded_by: str | None = None
    at: datetime | None = None


class Parsed(NamedTuple):
    """A checked record."""

    case: Case
    outcomes: Sequence[Outcome] = ()
    feedback: Sequence[Feedback] = ()
    citations: Sequence[Citation] = ()
    status: Status | None = None
    revision: int = 1


def is_header(record: Any) -> bool:
    """Whether `record` is the line that starts an export."""
    if (type(record) is not dict and not isinstance(record, Mapping)) or "caselore" not in record:
        return False
    if values.plain(record["caselore"], "An export's format") != VERSION:
        raise InputError(
            f"This export has format {shown(record['caselore'])}, not {VERSION}. Upgrade caselore to read it."
        )
    return True


def parse(record: Any) -> Parsed:
    """Check a case or an interchange mapping."""
    if isinstance(record, Case):
        # Its mappings may have been changed since it was made.
        return Parsed(filled(Case, record.__getattribute__))
    if type(record) is not dict and not isinstance(record, Mapping):
        raise InputError(f"A record must be a Case or a mapping, not {shown(record)}.")
    if _USUAL_FIELDS.issuperset(record):
        return Parsed(filled(Case, record.get), records(Outcome, record.get("outcomes"), "outcomes"))
    for name in record:
        if name not in _FIELDS:
            raise InputError(
                f'A case has no field {shown(name)}; features go under "features". {suggestion(name, sorted(_FIELDS))}'
            )
    return Parsed(
        filled(Case, record.get),
        records(Outcome, record.get("outcomes"), "outcomes"),
        records(Feedback, record.get("feedback"), "feedback"),
        records(Citation, record.get("citations"), "citations"),
        _status(record),
        values.whole(record["revision"], "revision", 1, 2**30) if "revision" in record else 1,
    )


def _status(record: Mapping[str, Any]) -> Status | None:
    name, reason, successor, at = map(record.get, ("status", "reason", "superseded_by", "status_at"))
    if name is None:
        return None
    if not isinstance(name, str) or name not in STATUSES:
        raise InputError(f"There is no status {shown(name)}. {suggestion(name, STATUSES)}")
    return Status(
        name,
        None if reason is None else values.text(reason, "reason"),
        None if successor is None else values.name(successor, "superseded_by"),
        None if at is None else instant(at, "status_at"),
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


def body(fields: Mapping[str, Any]) -> bytes:
    """Fields as they are stored."""
    encoded = values.encode(fields)
    if len(encoded) > limits.CASE_BYTES:
        raise InputError(f"The record takes {len(encoded):,} bytes; the limit is {limits.CASE_BYTES:,}.")
    return encoded


def stored_case(case_id: str, encoded: bytes, created_at: datetime) -> Case:
    get = values.decode(encoded).get
    plan = tuple(
        stored(Step, step["action"], step.get("agent"), step.get("success"), step.get("params", {}))
        for step in get("plan", ())
    )
    return stored(
        Case, case_id, get("problem"), get("features", {}), get("solution"), plan, get("meta", {}), created_at
    )


def content_id(record: Parsed) -> str:
    """The id of a case that has none. Outcomes count, so rows that differ only in them stay apart."""
    created_at = record.case.created_at and iso(record.case.created_at)
    identity = [content(record.case), created_at, [compact(outcome) for outcome in record.outcomes]]
    return blake2b(values.encode(identity, canonical=True), digest_size=8).hexdigest()


def exported(
    entry: Entry, status_at: datetime, feedback: Iterable[Feedback], citations: Iterable[Citation]
) -> dict[str, Any]:
    """The mapping that restores an entry with its logs."""
    case = entry.case
    record = {"id": case.id, **content(case), "created_at": case.created_at and iso(case.created_at)}
    record |= {"revision": entry.revision, "status": entry.status}
    if entry.status != ACTIVE:
        hidden = {"reason": entry.reason, "superseded_by": entry.superseded_by, "status_at": iso(status_at)}
        record |= {name: value for name, value in hidden.items() if value is not None}
    logs = {"outcomes": entry.outcomes, "feedback": feedback, "citations": citations}
    return record | {name: [compact(row) for row in log] for name, log in logs.items()}
