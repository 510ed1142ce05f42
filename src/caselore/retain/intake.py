"""Checking and encoding records before the write lock is taken, so a slow or faulty source holds nobody up."""

import pickle
import sqlite3
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from tempfile import SpooledTemporaryFile
from typing import Any

from caselore.cases import interchange, validation
from caselore.cases.duplicate_ids import RepeatedHashes, temp_space_error
from caselore.cases.errors import InputError, Message, quote
from caselore.cases.features import Unregistered
from caselore.cases.interchange import CaseRecord
from caselore.cases.records import Outcome
from caselore.cases.schema import infer_features, stored_schema
from caselore.cases.times import to_micros
from caselore.retain import logs, migrations
from caselore.retain.books import Settings, job_settings

_BATCH = 500
_BATCH_BYTES = 8_000_000
# With nothing to infer from a batch, fewer records at a time are checked faster.
_DECLARED_BATCH = 50


# A record as it will be stored: its id, time, body, the fields of each outcome's `logs.Line`, and the record itself if
# it has more than outcomes. Named tuples would take several times as long to spill and read back.
Ready = tuple[str, int | None, bytes, list[tuple[Any, ...]], CaseRecord | None]


class Intake:
    """Checked records that wait to be stored, in a temporary file if there are many.

    Attributes:
        settings: The casebook's settings, with what the records add to them.
        headers: The settings of each export header among the records.
        state: The application state that those headers bring.
        settled: The features that the records have inferred or settled.
        count: How many records there are.
        last_id: The id of the last one.
    """

    def __init__(self, settings: Settings, label: str, jobs: Container[str] = ()) -> None:
        """`jobs` names those whose tuning in a header is checked. Any other is a later release's, and is only kept."""
        self.settings, self._label, self._jobs = settings, label, jobs
        self.headers: list[Settings] = []
        self.state: dict[str, Any] = {}
        self.settled: set[str] = set()
        self.count = 0
        self.last_id = ""
        self._spool = SpooledTemporaryFile(max_size=_BATCH_BYTES)  # noqa: SIM115
        self._batches = 0
        self._is_format_1 = False
        self._ids = RepeatedHashes()
        self._id_counts: dict[str, int] = {}
        self._id_counts_on_disk: sqlite3.Connection | None = None

    def take(self, records: Iterable[Any]) -> None:
        """Check and encode these records."""
        batch: list[tuple[CaseRecord, bytes]] = []
        size = 0
        for record in validation.iterable(records, "records"):
            if interchange.is_header(record):
                self._take_header(record)
                continue
            try:
                parsed = record if type(record) is CaseRecord else interchange.parse(record)
                if self._is_format_1:
                    parsed = parsed._replace(outcomes=list(map(_with_exception, parsed.outcomes)))
                # An export is restored as it is.
                if not self.headers and (case := self.settings.schema._translate(parsed.case)) is not parsed.case:
                    parsed = parsed._replace(case=case)
                batch.append((parsed, interchange.encode_body(interchange.content(parsed.case))))
            except InputError as error:
                raise _with_location(error, self.count + len(batch), record) from None
            size += len(batch[-1][1])
            if len(batch) >= (_DECLARED_BATCH if self.settings.declared else _BATCH) or size > _BATCH_BYTES:
                self._spill(batch)
                batch, size = [], 0
        if batch:
            self._spill(batch)

    def _take_header(self, header: Any) -> None:
        state = validation.mapping(header.get("state"), "state").items()
        self.state = {
            validation.name(key, "A state key"): validation.json_value(value, "state") for key, value in state
        } | self.state
        # Exports have named their stored format since the second.
        self._is_format_1 = "format" not in header
        self.headers.append(_exported_settings(header, self._jobs))
        self.settings = self.settings.filled_from(self.headers[-1])

    def _spill(self, batch: list[tuple[CaseRecord, bytes]]) -> None:
        self._settle_features([parsed for parsed, _ in batch])
        ready: list[Ready] = []
        results: dict[str, float] = {}
        unchecked = self._uncheckable()
        for parsed, body in batch:
            try:
                for name, feature in unchecked:
                    if name in parsed.case.features:
                        raise InputError(f"Feature {quote(name)} cannot be written. {feature.error()}")
                self.settings.schema.check(parsed.case.features, self._label)
                ready.append(self._ready(parsed, body))
            except InputError as error:
                raise _with_location(error, self.count, parsed) from None
            for outcome in parsed.outcomes:
                results |= outcome.results
            self._ids.add(ready[-1][0])
            self.count += 1
        self.settings = self.settings.with_results(results)
        self.last_id = ready[-1][0]
        try:
            pickle.dump(ready, self._spool, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise temp_space_error(error) from error
        self._batches += 1

    def _uncheckable(self) -> list[tuple[str, Unregistered]]:
        """Features of unregistered types, but for those of an export, which any program must be able to restore."""
        return [
            (name, feature)
            for name, feature in self.settings.schema.features.items()
            if isinstance(feature, Unregistered) and not any(name in header.schema.features for header in self.headers)
        ]

    def _settle_features(self, batch: list[CaseRecord]) -> None:
        """Infer the features that an undeclared schema lacks, and settle those that wait for a first value."""
        schema, found = self.settings.schema, {}
        if not self.settings.declared:
            unknown = (
                {name: value for name, value in record.case.features.items() if name not in schema.features}
                for record in batch
            )
            found = infer_features({"features": features} for features in unknown)
        for name, feature in schema.features.items():
            if not feature._is_settled:
                values = (record.case.features[name] for record in batch if name in record.case.features)
                if settled := next((fixed for fixed in map(feature._settled_by, values) if fixed._is_settled), None):
                    found[name] = settled
        if found:
            self.settled |= found.keys()
            self.settings = replace(self.settings, schema=schema.updated(replace(schema, features=found)))

    def _ready(self, parsed: CaseRecord, body: bytes) -> Ready:
        case = parsed.case
        rest = None
        if parsed.feedback or parsed.citations or parsed.status or parsed.revision != 1:
            keyed = [replace(line, key=line.key or f"feedback-{place}") for place, line in enumerate(parsed.feedback)]
            rest = parsed._replace(feedback=keyed)
        return (
            case.id or self._numbered(interchange.content_id(parsed)),
            None if case.created_at is None else to_micros(case.created_at),
            body,
            [tuple(logs.to_line(outcome, str(place))) for place, outcome in enumerate(parsed.outcomes)],
            rest,
        )

    def _numbered(self, case_id: str) -> str:
        """Number identical records, so that they stay separate cases. The tally spills to disk as it grows."""
        if len(self._id_counts) < _BATCH or case_id in self._id_counts:
            times = self._id_counts[case_id] = self._id_counts.get(case_id, 0) + 1
        else:
            if self._id_counts_on_disk is None:
                self._id_counts_on_disk = sqlite3.connect("")
                self._id_counts_on_disk.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")
            sql = "INSERT INTO seen VALUES (?, 1) ON CONFLICT (id) DO UPDATE SET times = times + 1"
            self._id_counts_on_disk.execute(sql, (case_id,))
            ((times,),) = self._id_counts_on_disk.execute("SELECT times FROM seen WHERE id = ?", (case_id,))
        return case_id if times == 1 else f"{case_id}-{times}"

    def batches(self) -> Iterator[list[Ready]]:
        """Each id once. Records that share one are merged, or every import would revise the case back and forth."""
        repeated = self._ids.hashes()
        merged: dict[str, Ready] = {}
        self._spool.seek(0)
        batch: list[Ready] = []
        start = 0
        for left in reversed(range(self._batches)):
            for record in pickle.load(self._spool):
                if hash(case_id := record[0]) in repeated:
                    merged[case_id] = _merge(merged[case_id], record) if case_id in merged else record
                else:
                    batch.append(record)
            if not left or len(batch) >= _BATCH or self._spool.tell() - start > _BATCH_BYTES:
                yield batch
                batch, start = [], self._spool.tell()
        if merged:
            yield list(merged.values())

    def close(self) -> None:
        self._spool.close()
        self._ids.close()
        if self._id_counts_on_disk is not None:
            self._id_counts_on_disk.close()


def _exported_settings(header: Any, jobs: Container[str]) -> Settings:
    tuning = validation.json_value(validation.mapping(header.get("tuning"), "tuning"), "tuning")
    for key, stored in tuning.items():
        if key.partition(":")[0] in jobs:
            job_settings(key, stored)
    if header.get("schema") is None:
        return Settings(tuning=tuning)
    schema, declared = stored_schema(header["schema"]), header.get("declared", False)
    if type(declared) is not bool:
        raise InputError(f"declared must be true or false, not {quote(declared)}.")
    named = () if declared else validation.names(header.get("inferred") or (), "inferred")
    return Settings(schema, declared, tuning=tuning, inferred=tuple(name for name in schema.features if name in named))


def _with_exception(outcome: Outcome) -> Outcome:
    """An outcome from an export of format 1, as the migration to format 2 would leave it."""
    exception = outcome.exception or migrations.exception_in_note(outcome.key, outcome.success, outcome.note)
    return outcome if exception == outcome.exception else replace(outcome, exception=exception)


def _merge(earlier: Ready, later: Ready) -> Ready:
    (_, first_at, _, outcomes, old), (case_id, created_at, body, more, rest) = earlier, later
    if old and rest:
        rest = rest._replace(
            feedback=[*old.feedback, *rest.feedback],
            citations=[*old.citations, *rest.citations],
            status=rest.status or old.status,
        )
    outcomes.extend(more)
    return case_id, created_at if first_at is None else first_at, body, outcomes, rest or old


def _with_location(error: InputError, place: int, record: Any) -> InputError:
    """The error, prefixed with the case's id or else the record's number."""
    record = record.case if type(record) is CaseRecord else record
    case_id = record.get("id") if isinstance(record, dict) else getattr(record, "id", None)
    if case_id is not None:
        return InputError(Message(f"Case {quote(case_id)}: ", error))
    return InputError(Message(f"Record {place + 1}: ", error)) if place else error
