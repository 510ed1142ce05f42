"""Records from JSON, YAML or a frame: either cases in the interchange format, or the rows of a table."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from caselore.cases import interchange, limits, validation
from caselore.cases.duplicate_ids import IdTable, RepeatedHashes, clash_message
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import Feature, infer_feature
from caselore.cases.literals import fold
from caselore.cases.schema import Schema, flatten, stored_schema
from caselore.files.event_tables import read_grid
from caselore.files.grid import Grid
from caselore.files.options import Options, find_column, role_argument
from caselore.files.source import Source
from caselore.files.streams import FileError, Progress, Stream
from caselore.files.trackers import with_plain_values
from caselore.files.values import Row, to_cell

# Gives the records from the start, each with its line, each time that it is called.
Objects = Callable[[Progress | None], Iterator[tuple[int, Any]]]

_NESTED = {"features": dict, "meta": dict, "outcomes": list, "plan": list, "feedback": list, "citations": list}
_FIELDS = {*_NESTED, "id", "problem", "solution", "created_at"}
# In a list of objects that each have one of these, such as an issue's labels, that stands for the object.
_NAME_KEYS = ("login", "name", "displayName")
# The keys under which APIs list their records, beside a count or a link to the next page.
_LIST_KEYS = ("data", "items", "records", "results", "result", "rows", "issues", "tickets", "cases", "value", "values")
# Further in, GraphQL, Elasticsearch and Solr list them under these.
_INNER_LIST_KEYS = (*_LIST_KEYS, "nodes", "edges", "hits", "docs")
# The keys of the objects that APIs wrap such a list in, and of the facts about the reply that stand beside it.
_WRAPPER_KEYS = ("data", "result", "results", "response", "hits", "payload", "d", "_embedded")
_REPLY_KEY = re.compile(
    r"_?(?:(?:total|next|prev|page|pagin|has_?more|max)\w*|count|limit|offset|per_?page|cursor|meta|metadata|links|ok|success)",
    re.IGNORECASE,
)
_RECORD_KEYS = ("id", "key", "number", "title", "problem")
_MAX_WRAPPERS = 6
_NO_IDS = (
    "With no id, each case gets its id from its content, so a row that is edited and imported again becomes a new "
    "case. To update rows in place, add an id."
)


def read_records(
    stream: Stream, objects: Objects, options: Options, features: Mapping[str, Feature] | None = None
) -> Source:
    """The cases in some records. `features` are those whose type the format itself states."""

    def checked(progress: Progress | None) -> Iterator[tuple[int, Any]]:
        for line, record in objects(progress):
            if not isinstance(record, dict):
                raise stream.error(f"each {stream.unit} must hold one JSON object, not {quote(record)}.", line)
            yield line, record

    if is_interchange(checked(None), options):
        return _Interchange(stream, checked, options).source()
    grid = _flat_grid(stream, checked, options)
    grid.features = features or {}
    return read_grid(stream, grid, options)


def is_interchange(objects: Iterable[tuple[int, dict[str, Any]]], options: Options) -> bool:
    for _, record in objects:
        if "caselore" in record or isinstance(record.get("features"), dict) or isinstance(record.get("outcomes"), list):
            return True
        if not record.keys() <= _FIELDS:
            return False
    return not (options.roles or options.types)


def unwrap_records(document: dict[str, Any]) -> list[Any]:
    """The records in a file that is one object: those that it lists or tabulates, or else only itself."""
    values = list(document.values())
    if document.get("type") == "FeatureCollection" and type(document.get("features")) is list:
        return list(map(_unwrap_item, document["features"]))
    if (
        document.keys() <= _FIELDS
        or "caselore" in document
        or ("problem" in document and type(document["problem"]) is str)
    ):
        is_table = len(values) > 1 and all(type(value) is type(values[0]) is not str for value in values)
        if not is_table or "features" in document or "outcomes" in document:
            return [document]
    lists = [key for key, value in document.items() if type(value) is list and value and type(value[0]) is dict]
    if key := next((key for key in _LIST_KEYS if key in lists), lists[0] if len(lists) == 1 == len(values) else None):
        return list(document[key])
    # The forms in which pandas writes a frame.
    names, rows = document.get("columns"), document.get("data")
    if type(names) is list and type(rows) is list and all(type(row) is list and len(row) == len(names) for row in rows):
        return [dict(zip(map(str, names), row, strict=True)) for row in rows]
    if len(values) > 1 and all(type(value) is dict and value.keys() == values[0].keys() for value in values):
        if all(map(str.isdecimal, values[0])) or not document.keys().isdisjoint(("id", "problem")):
            return [{name: column[row] for name, column in document.items()} for row in values[0]]
        return [({} if str(key).isdecimal() else {"id": key}) | record for key, record in document.items()]
    if len(values) > 1 and all(type(value) is list and len(value) == len(values[0]) > 1 for value in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if listed := _wrapped_list(document):
        return list(map(_unwrap_item, listed))
    return [document]


def _wrapped_list(document: dict[str, Any]) -> list[Any] | None:
    """The outermost list of objects in an API's reply, or None if the document is more likely one record."""
    if not document.keys().isdisjoint(_RECORD_KEYS):
        return None
    content = {key: value for key, value in document.items() if not _REPLY_KEY.fullmatch(str(key))}
    level = [{key: value for key, value in content.items() if key in _WRAPPER_KEYS or len(content) == 1}]
    for _ in range(_MAX_WRAPPERS):
        lists = [
            value
            for wrapper in level
            for key, value in wrapper.items()
            if type(value) is list and value and type(value[0]) is dict
            # A record's own list, such as its labels, is not the table.
            if key in _INNER_LIST_KEYS or wrapper.keys().isdisjoint(_RECORD_KEYS)
        ]
        if lists:
            return max(lists, key=len)
        level = [value for wrapper in level for value in wrapper.values() if type(value) is dict]
    return None


def _unwrap_item(item: Any) -> Any:
    """The record in a GraphQL edge, an Elasticsearch hit or a GeoJSON feature."""
    if type(item) is dict and item.get("type") == "Feature" and type(item.get("properties")) is dict:
        return {key: item[key] for key in ("id", "geometry") if key in item} | item["properties"]
    if type(item) is dict and type(item.get("node")) is dict and item.keys() <= {"node", "cursor"}:
        return item["node"]
    if type(item) is dict and type(item.get("_source")) is dict:
        return {"id": item.get("_id")} | item["_source"]
    return item


def _flat_grid(stream: Stream, objects: Objects, options: Options) -> Grid:
    """The records as a table, with a column for each key and each nested key. Keys that differ in case share one."""
    named = {*(name for _, name in options.roles), *options.known_roles, *options.types, *options.declared_features()}
    whole = _Folded(fold(name) for name in (*named, "solution"))

    def flat(record: dict[str, Any]) -> dict[str, Any]:
        if not any(
            type(value) is dict or (type(value) is list and value and type(value[0]) is dict)
            for value in record.values()
        ):
            return record
        # Filters use "case." for a case's own fields.
        renamed = {
            "case fields" if key == "case" and type(value) is dict else key: value
            for key, value in with_plain_values(record).items()
        }
        return {name: value if name in whole else _names_in(value) for name, value in flatten(renamed, whole).items()}

    headers: list[str] = []
    places: dict[str, int] = {}
    by_spelling: dict[str, int] = {}
    for line, record in objects(None):
        for key in [key for key in flat(record) if key not in places]:
            places[key] = by_spelling.setdefault(fold(str(key)), len(headers))
            if places[key] == len(headers):
                headers.append(str(key).replace("\0", "").strip() or f"column {len(headers) + 1}")
            if len(places) > limits.TABLE_COLUMNS:
                raise stream.error(f"the objects have more than {limits.TABLE_COLUMNS:,} different keys.", line)

    def rows(progress: Progress | None) -> Iterator[Row]:
        yield 0, headers
        for line, record in objects(progress):
            cells = [""] * len(headers)
            for key, value in flat(record).items():
                try:
                    if cells[places[key]]:
                        raise InputError("the object has this key twice, in different spellings. Rename one.")
                    cells[places[key]] = to_cell(value)
                except InputError as error:
                    raise stream.error(error, line, key) from None
            yield line, cells

    return Grid(stream, rows, framed=False)


class _Folded(frozenset[str]):
    """Names, in which to look one up whatever its case."""

    def __contains__(self, name: object) -> bool:
        return super().__contains__(fold(str(name)))


def _names_in(value: Any) -> Any:
    if type(value) is list and value and all(type(item) is dict for item in value):
        for key in _NAME_KEYS:
            if all(type(item.get(key)) is str for item in value):
                return [item[key] for item in value]
    return value


def _has_usual_shape(record: dict[str, Any]) -> bool:
    """Whether a record's id, features and results can be looked at without checking all of it."""
    features, outcomes = record.get("features", {}), record.get("outcomes", [])
    if type(record.get("id", "")) is not str or type(features) is not dict or type(outcomes) is not list:
        return False
    for outcome in outcomes:
        if type(outcome) is not dict or type(outcome.get("results", {})) is not dict:
            return False
    return len(features) <= limits.COLUMNS and "caselore" not in record


class _Interchange:
    """Interchange records, which are passed on as they are but for features that the caller ignores."""

    def __init__(self, stream: Stream, objects: Objects, options: Options) -> None:
        self.stream, self.objects, self.options = stream, objects, options
        for role, _ in options.roles:
            if role != "ignore":
                raise stream.error(Message(role_argument(role), " is for tables. These records say what each part is."))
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
            for line, record in self.objects(None):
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
        for line, record in self.objects(self.options.progress):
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
        for line, record in self.objects(None):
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
                found = (record.get("features") or {} for _, record in self.objects(None))
                sample = list(islice((other[name] for other in found if other.get(name) is not None), 4096))
                features[name] = infer_feature(name, sample, kind)
        for column, weight in options.weights.items():
            name = find_column(column, features, Argument("weights"), stream)
            features[name] = replace(features[name], weight=weight)
        return options.complete_schema(features, self.exported or inferred)

    def records(self, check: bool = True) -> Iterator[dict[str, Any]]:
        if self.header:
            yield {**self.header, "schema": self.schema.to_dict()}
        for line, record in islice(self.objects(None), bool(self.header), None):
            self._drop_ignored(record)
            if check and not self.is_checked:
                try:
                    self.schema.check(interchange.parse(record).case.features)
                except InputError as error:
                    raise self.stream.error(error, line) from None
            yield record
        # The stream refuses a file that has changed since.
        self.is_checked |= check
