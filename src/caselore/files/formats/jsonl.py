"""JSON Lines, holding either interchange records or flat objects that are rows of a table."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import PurePath
from typing import IO, Any

from caselore.cases import interchange, limits, validation
from caselore.cases.duplicate_ids import IdTable, RepeatedHashes, clash_message
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import infer_feature
from caselore.cases.literals import fold
from caselore.cases.schema import Schema, stored_schema
from caselore.files.formats import Format
from caselore.files.grid import Grid, Row
from caselore.files.options import Options, find_column, role_argument
from caselore.files.source import Source
from caselore.files.streams import FileError, Progress, Stream
from caselore.files.tables import read_table
from caselore.files.values import to_cell

_NESTED = {"features": dict, "meta": dict, "outcomes": list, "plan": list, "feedback": list, "citations": list}
_FIELDS = {*_NESTED, "id", "problem", "solution", "created_at"}
_SUFFIXES = (".jsonl", ".ndjson")
_NO_IDS = (
    "With no id, values case gets its id from its content, so a row that is edited and imported again becomes a new "
    "case. To update rows in place, add an id."
)


def _recognize(stream: Stream, options: Options) -> bool:
    first = stream.first_line
    if first == "[" or first.replace(" ", "").startswith("[{"):
        raise stream.error("this is one JSON array. Put values object on its own line, as jq -c '.[]' does.")
    # The name settles only what the content leaves open.
    is_named = not set(_SUFFIXES).isdisjoint(PurePath(stream.name.lower()).suffixes)
    return first.startswith("{") or (is_named and not set(first) & set(",;\t<"))


def _write(records: Iterable[Mapping[str, Any]], out: IO[bytes], is_piped: bool) -> int:
    count = 0
    for record in records:
        out.write(validation.encode_json(record) + b"\n")
        count += "caselore" not in record
    return count


def _read(stream: Stream, options: Options) -> Source:
    if _is_interchange(stream, options):
        return _Interchange(stream, options).source()
    return read_table(stream, _flat_grid(stream), options)


def read_objects(stream: Stream, progress: Progress | None = None) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, text in enumerate(stream.lines(progress), 1):
        if not (text := text.strip()):
            continue
        try:
            try:
                found = validation.decode_json(text)
            except ValueError:
                # The standard parser says where the fault is, and takes the NaN that pandas writes for a gap.
                found = json.loads(text)
                json.dumps(found, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            reason = f"not valid JSON at character {error.pos + 1} ({error.msg})"
            raise stream.error(f"{reason}. Each line must hold one whole object.", line) from None
        except (ValueError, RecursionError):
            raise stream.error("the JSON is nested too deeply, or holds a huge number or bad Unicode.", line) from None
        if not isinstance(found, dict):
            raise stream.error(f"values line must hold one JSON object, not {quote(found)}.", line)
        yield line, found


def _is_interchange(stream: Stream, options: Options) -> bool:
    for _, found in read_objects(stream):
        if "caselore" in found or any(isinstance(found.get(key), _NESTED[key]) for key in ("features", "outcomes")):
            return True
        if not found.keys() <= _FIELDS:
            return False
    return not (options.roles or options.types)


def _has_usual_shape(record: dict[str, Any]) -> bool:
    """Whether a record's id, features and results can be looked at without checking all of it."""
    features, outcomes = record.get("features", {}), record.get("outcomes", [])
    if type(record.get("id", "")) is not str or type(features) is not dict or type(outcomes) is not list:
        return False
    for outcome in outcomes:
        if type(outcome) is not dict or type(outcome.get("results", {})) is not dict:
            return False
    return len(features) <= limits.COLUMNS and "caselore" not in record


def _flat_grid(stream: Stream) -> Grid:
    """The objects as a table, with a column for each key. Keys that differ only in case share one."""
    headers: list[str] = []
    places: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for line, found in read_objects(stream):
        for key in [key for key in found if key not in places]:
            places[key] = by_spelling.setdefault(fold(key), len(headers))
            if places[key] == len(headers):
                headers.append(key.replace("\0", "").strip() or f"column {len(headers) + 1}")
            if len(places) > limits.COLUMNS:
                raise stream.error(f"the objects have more than {limits.COLUMNS:,} different keys.", line)

    def rows(progress: Progress | None) -> Iterator[Row]:
        yield 0, headers
        for line, found in read_objects(stream, progress):
            cells = [""] * len(headers)
            for key, value in found.items():
                try:
                    if cells[places[key]]:
                        raise InputError("the object has this key twice, in different spellings. Rename one.")
                    cells[places[key]] = to_cell(value)
                except InputError as error:
                    raise stream.error(error, line, key) from None
            yield line, cells

    return Grid(stream, rows, framed=False)


class _Interchange:
    """Interchange records, which are passed on as they are but for features that the caller ignores."""

    def __init__(self, stream: Stream, options: Options) -> None:
        self.stream, self.options = stream, options
        for role, _ in options.roles:
            if role != "ignore":
                raise stream.error(
                    Message(role_argument(role), " is for tables. These records say what values part is.")
                )
        self.ignored = {fold(name) for _, name in options.roles}
        self.header: dict[str, Any] | None = None
        self.exported: Schema | None = None
        self.declared = options.declared_features()
        self.count = 0
        # Only their keys are used, in the order that they were met.
        self.names: dict[str, Any] = {}
        self.results: dict[str, Any] = {}
        self.is_checked = False
        self.has_ids = True

    def source(self) -> Source:
        stream = self.stream
        with closing(RepeatedHashes()) as ids:
            inferred = self._infer_schema(ids)
            if repeated := ids.hashes():
                self._refuse_clash(repeated)
        for _, name in self.options.roles:
            find_column(name, self.names, role_argument("ignore"), stream)
        self.schema = self._schema(inferred)
        if not self.has_ids:
            stream.note(_NO_IDS)
        features = self.schema.features
        columns = {name: features[name].kind if name in features else "empty" for name in self.names}
        columns |= {name: "ignored" for name in self.names if fold(name) in self.ignored}
        columns |= dict.fromkeys(self.results, "result")
        return Source(
            schema=self.schema,
            count=self.count,
            columns=columns,
            notes=tuple(stream.notes),
            _records=self.records,
            _unchecked=lambda: self.records(check=False),
        )

    def _refuse_clash(self, repeated: set[int]) -> None:
        with closing(IdTable()) as ids:
            for line, record in read_objects(self.stream):
                if record.get("id") is not None and hash(case_id := str(record["id"])) in repeated:
                    ids.add(case_id, line, validation.encode_json(record, canonical=True))
            if clash := ids.clash():
                raise self.stream.error(clash_message(*clash), clash[2])

    def _drop_ignored(self, record: dict[str, Any]) -> dict[str, Any]:
        if self.ignored and isinstance(features := record.get("features"), dict):
            record["features"] = {name: value for name, value in features.items() if fold(name) not in self.ignored}
        return record

    def _survey(self, ids: RepeatedHashes) -> Iterator[dict[str, Any]]:
        """Count the records and note their ids and names, while giving the features that need inference."""
        for line, record in read_objects(self.stream, self.options.progress):
            try:
                if interchange.is_header(record) and not self.count and self.header is None:
                    self.header = record
                    if record.get("schema") is not None:
                        self.exported = stored_schema(record["schema"])
                        self.declared = self.options.declared_features(self.exported)
                    continue
                # Values are checked when the records are read. A survey needs only their shape to be right.
                case_id = record.get("id") if _has_usual_shape(record) else interchange.parse(record).case.id
                if case_id is None:
                    self.has_ids = False
                else:
                    ids.add(case_id)
                self.names.update(record.get("features") or ())
                for outcome in record.get("outcomes") or ():
                    self.results.update(outcome.get("results") or ())
                if len(self.names) + len(self.results) > 2 * limits.COLUMNS:
                    raise InputError(f"the records have more than {limits.COLUMNS:,} different features or results.")
            except InputError as error:
                raise self.stream.error(error, line) from None
            self.count += 1
            yield {"features": self._undeclared(record)}

    def _infer_schema(self, ids: RepeatedHashes) -> Schema:
        try:
            return Schema.infer(self._survey(ids))
        except FileError:
            raise
        except InputError as error:
            self._raise_at_misfit()
            raise self.stream.error(error) from None

    def _undeclared(self, record: dict[str, Any]) -> dict[str, Any]:
        features = self._drop_ignored(record).get("features") or {}
        if not self.declared:
            return features
        return {name: value for name, value in features.items() if name not in self.declared}

    def _raise_at_misfit(self) -> None:
        """Inference works on a sample, so the line of a value that it refuses takes another pass."""
        first: dict[str, Any] = {}
        for line, record in read_objects(self.stream):
            for name, value in self._undeclared(record).items():
                try:
                    if value is not None:
                        infer_feature(name, [first.setdefault(name, value), value])
                except InputError as error:
                    raise self.stream.error(error, line) from None

    def _schema(self, inferred: Schema) -> Schema:
        options, stream = self.options, self.stream
        features = {**inferred.features, **self.declared}
        for column, kind in options.types.items():
            name = find_column(column, features, Argument("types"), stream)
            if features[name].kind != kind:
                if options.known and name in options.known.features:
                    reason = f"the casebook stores {quote(name)} as a {features[name].kind}."
                    raise stream.error(Message(reason, " Drop ", Argument("types"), "."))
                found = (record.get("features") or {} for _, record in read_objects(stream))
                sample = list(islice((values[name] for values in found if values.get(name) is not None), 4096))
                features[name] = infer_feature(name, sample, kind)
        for column, weight in options.weights.items():
            name = find_column(column, features, Argument("weights"), stream)
            features[name] = replace(features[name], weight=weight)
        return options.complete_schema(features, self.exported or inferred)

    def records(self, check: bool = True) -> Iterator[dict[str, Any]]:
        if self.header:
            yield {**self.header, "schema": self.schema.to_dict()}
        for line, record in islice(read_objects(self.stream), bool(self.header), None):
            self._drop_ignored(record)
            if check and not self.is_checked:
                try:
                    self.schema.check(interchange.parse(record).case.features)
                except InputError as error:
                    raise self.stream.error(error, line) from None
            yield record
        # The stream refuses a file that has changed since.
        self.is_checked |= check


FORMATS = (Format(name="jsonl", suffixes=_SUFFIXES, read=_read, recognize=_recognize, write=_write),)
