"""A table as cases: one pass learns what its columns are, and later ones convert its rows."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from caselore.cases import interchange, limits, validation
from caselore.cases.duplicate_ids import IdTable, clash_message
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import Category, Date, Feature, Number, likely_kind, provisional
from caselore.cases.literals import AmbiguousValueError, name_key
from caselore.cases.schema import META_PREFIX, PROBLEM, RESERVED_PREFIXES, Schema
from caselore.files.attempts import NAME_THE_ATTEMPTS, attempt_columns, join_cells, merge_attempts
from caselore.files.columns import Column, Converter
from caselore.files.grid import Grid
from caselore.files.meanings import settle_meaning
from caselore.files.options import Options, find_column, role_argument
from caselore.files.roles import OUTCOME_FIELDS, assign_guessed_roles, assign_named_roles, guess_roles
from caselore.files.source import NumberedCase, Source
from caselore.files.streams import Stream
from caselore.files.trackers import derive_ticket_columns
from caselore.files.values import TYPED, Profile, Row, json_in, shared_convention, to_text

# The mappings that a row is gathered into, and the one that each role fills. Any other role is a field of the case.
_CASE, _FEATURES, _META, _OUTCOME, _RESULTS = range(5)
_TARGETS = {"feature": _FEATURES, "meta": _META, "result": _RESULTS}
_TARGETS |= dict.fromkeys(["agent", "success", *OUTCOME_FIELDS], _OUTCOME)

# These bound memory: the cells that all columns sample, the size of a batch of rows, and the values remembered.
_SAMPLED_CELLS, _BATCH_BYTES, _CACHED_VALUES = 400_000, 2_000_000, 200_000

_TYPES, _WEIGHTS = Argument("types"), Argument("weights")
_NO_IDS = Message(
    "With no id column, each case gets its id from its content, so a row that is edited and imported again "
    "becomes a new case. To update rows in place, add an id column and pass ",
    role_argument("id"),
    ".",
)


def read_table(stream: Stream, grid: Grid, options: Options) -> Source:
    """The cases in a grid of cells, whichever format it came from."""
    table = _Table(stream, grid, options)
    source = Source(
        schema=table.schema,
        count=table.row_count - table.further_attempts,
        columns=table.read_as,
        notes=tuple(stream.notes),
        units=table.units,
        _records=table.cases,
        _numbered=None if table.further_attempts else table.convert_rows,
    )
    return source if grid.exported else replace(source, _fit=partial(_with_schema_header, source))


def _with_schema_header(source: Source, book: interchange.Destination) -> Source:
    """A casebook with no schema infers one from the values, which do not show how the table spells or names them."""
    schema = source.schema
    inferred = [name for name in schema.features if name not in schema._respelled]
    if (len(inferred) == len(schema.features) and not schema.aliases) or len(book) or book.schema != Schema():
        return source
    header = {"caselore": interchange.VERSION, "schema": schema.to_dict(), "inferred": inferred}
    return replace(source, _records=lambda: chain([header], source))


class _Table:
    def __init__(self, stream: Stream, grid: Grid, options: Options) -> None:
        self.stream, self.grid, self.options = stream, grid, options
        is_tracker = derive_ticket_columns(grid, options, stream)
        stream.derived_columns = grid.derived.keys()
        sample_size = max(256, min(8192, _SAMPLED_CELLS // len(grid.headers)))
        self.columns = [
            Column(
                header=header, name=header, profile=Profile(sample_size), exported=grid.exported, is_lenient=is_tracker
            )
            for header in grid.headers
        ]
        self.types = self._by_header(options.types, _TYPES)
        self.weights = self._by_header(options.weights, _WEIGHTS)
        self.row_count = self.further_attempts = 0
        self.features: dict[str, Feature] = {}
        self.read_as: dict[str, str] = {}
        self.units: dict[str, str] = {}
        self.aliases = dict(grid.aliases)
        self.declared = options.declared_features()

        assign_named_roles(self.columns, options, stream)
        guesses = guess_roles(self.columns, options)
        self._survey(guesses)
        if not self.row_count and not grid.exported:
            raise stream.error("the file has a header but no rows.")
        self._settle_conventions()
        assign_guessed_roles(guesses, stream)
        if not any(column.role == "id" for column in self.columns):
            stream.note(_NO_IDS)
        self._check_feature_count()
        # The declared features that no column has by their exact name, and the records that have fields nested in them.
        unmatched = sorted(self.declared.keys() - {column.name for column in self.columns}, reverse=True)
        self.unmatched = {name_key(name): name for name in unmatched}
        self.parents = {header[:end] for header in grid.headers for end, mark in enumerate(header) if mark == "."}
        self.converters = list(self._choose_converters())
        self.schema = self._schema()

    def _by_header(self, settings: Mapping[str, Any], argument: Argument) -> dict[str, Any]:
        return {find_column(name, self.grid.headers, argument, self.stream): settings[name] for name in settings}

    # Learning what the columns are

    def _survey(self, guesses: dict[str, Column]) -> None:
        """Profile each column, and look for ids that repeat. A guessed id column that has any is not the id."""
        key = next((column for column in self.columns if column.role == "id"), guesses.get("id"))
        key_index = self.grid.headers.index(key.header) if key else 0
        varying = attempt_columns(self.columns, guesses)
        fixed = [index for index in range(len(self.columns)) if index not in varying]
        with closing(IdTable()) as ids:
            for batch in self._batches():
                lines, rows = zip(*batch, strict=True)
                self.row_count += len(rows)
                for column, cells in zip(self.columns, zip(*rows, strict=True), strict=True):
                    if column.role != "ignored":
                        column.profile.add(cells, lines)
                for line, row in batch if key else ():
                    if row[key_index]:
                        ids.add(to_text(row[key_index]), line, join_cells(row, fixed), join_cells(row, varying))
            clash = ids.clash()
            self.further_attempts = ids.further_attempts() if varying and not clash else 0
        if self.further_attempts:
            self.stream.note("Rows that share an id were read as attempts at one case, each with its own outcome.")
        if key and clash:
            case_id, first, second = clash
            way_out = NAME_THE_ATTEMPTS if varying else ""
            if key.role == "id" or key.exported:
                raise self.stream.error(Message(clash_message(case_id, first, second), way_out), second, key.header)
            del guesses["id"]
            key.role = "ignored" if key.header in self.grid.derived else key.role
            reason = f"Column {quote(key.header)} is not the id: lines {first} and {second} share {quote(case_id)}."
            self.stream.note(Message(reason, way_out))

    def _check_feature_count(self) -> None:
        count = sum(column.role == "feature" and bool(column.profile.sample) for column in self.columns)
        if count > limits.FEATURES:
            reason = f"{count:,} columns would be features; the limit is {limits.FEATURES:,}. Export fewer columns."
            raise self.stream.error(reason)

    def _batches(self) -> Iterator[list[Row]]:
        batch, size = [], 0
        for line, cells in self.grid.body(self.options.progress):
            batch.append((line, cells))
            # A string takes about 50 bytes besides its text.
            size += sum(map(len, cells)) + 50 * len(cells)
            if size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _settle_conventions(self) -> None:
        """Give each column a decimal mark and a date order: the caller's, its own, or the rest of the file's."""
        profiles = [column.profile for column in self.columns]
        decimal = shared_convention(profiles, "number") or ("." if self.grid.exported else None)
        order = shared_convention(profiles, "date")
        for column in self.columns:
            column.decimal = self.options.decimal or column.profile.convention("number") or decimal
            column.date_order = self.options.date_order or column.profile.convention("date") or order
            if column.decimal is None and self.grid.delimiter == "," and column.profile.has_comma_thousands():
                column.decimal = "."
                advice = Message(" If they are decimals, pass ", Argument("decimal", ","), ".")
                self.stream.note(Message(f"Read the commas in {quote(column.header)} as thousands separators.", advice))

    def _settle_meaning(self, column: Column) -> None:
        if column.role not in ("feature", "meta", "result") or column.exported:
            return
        was_feature, declared = column.role == "feature", self.declared.get(column.name)
        kind = self.types.get(column.header, declared and declared.kind)
        settle_meaning(column, declared, kind, self.grid.jira_key is not None, self.stream)
        if column.is_duration:
            self.units[column.name] = "h"
        if was_feature and column.role == "meta":
            self.aliases[column.name] = META_PREFIX + column.name

    def _choose_converters(self) -> Iterator[tuple[int, Column, Converter]]:
        """Each column that is kept, with its position and the function that reads its cells."""
        for index, column in enumerate(self.columns):
            self._settle_meaning(column)
            if column.role != "feature":
                convert, is_numeric = self._role_converter(column), column.role == "result"
            elif feature := self._feature(column):
                self.features[column.name], self.read_as[column.header] = feature, feature.kind
                convert, is_numeric = column.converter(feature), feature.traits.numeric
            else:
                continue
            if is_numeric and not column.is_duration and (unit := column.profile.unit):
                self.units[column.name] = unit
                self.stream.note(f"Read {quote(column.header)} as numbers, in {unit}.")
            if convert:
                yield index, column, convert
            if convert and self._is_unix_creation_time(column):
                yield index, replace(column, role="date"), convert

    def _is_unix_creation_time(self, column: Column) -> bool:
        """Whether a feature is the case's date too. It stays a feature, since the first release read it as one."""
        is_date = name_key(column.header) == "created at" and self.read_as.get(column.header) == Date.kind
        return is_date and bool(column.unix_times()) and not any(other.role == "date" for other in self.columns)

    def _role_converter(self, column: Column) -> Converter | None:
        role = column.role
        has_type = column.header in self.types and role != "meta"
        if has_type or column.header in self.weights:
            message = Message(_TYPES if has_type else _WEIGHTS, f" is for features, and this is the {role}.")
            raise self.stream.error(message, column=column.header)
        if role != "ignored" or column.header not in self.grid.derived:
            self.read_as[column.header] = "created_at" if role == "date" else role
        if role == "result" and not column.profile.sample and not column.exported:
            self.stream.note(f"The result {quote(column.name)} is empty in every row.")
        match role:
            case "plan" if not column.exported:
                return json_in
            case "ignored":
                return None
            case "meta":
                return column.meta_converter(self.types.get(column.header))
            case "id" | "key" | "exception" | "superseded_by":
                return column.name_converter()
            case "problem" | "note" | "reason":
                return column.text_converter()
            case "success":
                return column.to_verdict
            case "result":
                return column.converter(Number())
            case "date" | "at" | "status_at":
                return column.converter(Date())
            case "agent" if column.exported:
                return column.name_converter()
            case "solution" if not column.exported:
                convert_text = column.text_converter()
                return lambda cell: json_in(cell) if cell.startswith(TYPED) else convert_text(cell)
        return column.converter(None)

    def _feature(self, column: Column) -> Feature | None:
        """The column's feature, as it is declared or else inferred. An empty column has none."""
        if column.name not in self.declared:
            column.name = self.unmatched.pop(name_key(column.name), column.name)
        column.stored = self.options.spellings.get(column.name, ())
        feature, kind = self.declared.get(column.name), self.types.get(column.header)
        if column.name == PROBLEM or column.name.startswith(RESERVED_PREFIXES):
            message = Message("no feature may have this name. Rename it, or pass ", role_argument("ignore"), ".")
            raise self.stream.error(message, column=column.header)
        if feature and kind and kind != feature.kind:
            if self.options.known and column.name in self.options.known.features:
                reason = f"the casebook stores it as a {feature.kind}, and a stored type cannot change."
                message = Message(reason, " Drop ", _TYPES, ", or use another casebook.")
                raise self.stream.error(message, column=column.header)
            feature = None
        if feature is None and not column.profile.sample and not kind:
            # A key that is null in some records and nested in others has its values under dotted names.
            if column.header not in self.grid.unnamed and column.header not in self.parents:
                self.read_as[column.header] = "empty"
            return None
        is_guess = feature is None and kind is None
        if is_guess and (stated := self.grid.features.get(column.header)):
            feature, kind = stated if stated._allowed_labels else None, stated.kind
        feature = feature or self._infer(column, kind)
        if is_guess and column is self.columns[0] and column.header in self.grid.unnamed and column.numbers_rows():
            # pandas and R write the index so, and it is out of order once the frame has been sorted or sampled.
            feature = replace(feature, weight=0.0)
        if is_guess and (likely := likely_kind(column.profile.sample)) not in (None, feature.kind):
            reason = f"{quote(column.header)} looks like a {likely}, but was read as a {feature.kind}."
            self.stream.note(Message(reason, " To change that, pass ", Argument("types", {column.header: likely})))
        try:
            feature = replace(feature, weight=self.weights[column.header]) if column.header in self.weights else feature
            return provisional(feature) if is_guess else feature
        except InputError as error:
            raise self.stream.error(error, column=column.header) from None

    def _infer(self, column: Column, kind: str | None) -> Feature:
        try:
            return column.infer_feature(kind)
        except InputError as error:
            line = min(line for cell_kind, (line, _) in column.profile.first.items() if cell_kind != "missing")
            either = Message(role_argument("meta"), " or ", role_argument("ignore"))
            message = Message(error, " ", either, " keeps the column out of the features.")
            raise self.stream.error(message, line, column.header) from None

    def _schema(self) -> Schema:
        try:
            schema = self.options.complete_schema(self.features, Schema(), self.aliases)
        except InputError as error:
            raise self.stream.error(error) from None
        for column in self.columns:
            if column.role == "result" and column.name in schema.features:
                raise self.stream.error("a result cannot have a feature's name. Rename it.", column=column.header)
        return schema

    # Converting the rows

    def cases(self) -> Iterator[dict[str, Any]]:
        rows = self.convert_rows()
        return merge_attempts(rows, self.stream) if self.further_attempts else (case for _, case in rows)

    def convert_rows(self) -> Iterator[NumberedCase]:
        steps = [
            (index, column, convert, _TARGETS.get(column.role, _CASE), _field_name(column), dict[str, Any]())
            for index, column, convert in self.converters
        ]
        # An id may be left out only if the column was merely guessed to be the id.
        is_id_named = any(role == "id" for role, _ in self.options.roles)
        required = next((index for index, column, _ in self.converters if column.role == "id" and is_id_named), None)
        cache_size = _CACHED_VALUES // (len(steps) or 1)
        for line, cells in self.grid.body(None):
            targets: tuple[dict[str, Any], ...] = ({}, {}, {}, {}, {})
            for index, column, convert, target, field, cache in steps:
                if not (cell := cells[index]):
                    if index == required:
                        raise self.stream.error("the id is empty. Fill it in.", line, column.header)
                    continue
                if (value := cache.get(cell)) is None:
                    value = self._convert_cell(column, convert, cell, line)
                    if value is None:
                        continue
                    if len(cache) < cache_size and len(cell) < 100 and not isinstance(value, list | dict):
                        cache[cell] = value
                targets[target][field] = value
            yield line, self._assemble_case(targets, cells, line)

    def _convert_cell(self, column: Column, convert: Converter, cell: str, line: int) -> Any:
        try:
            value = convert(cell if column.exported or "\r" not in cell else cell.replace("\r\n", "\n"))
            if type(value) is list or type(value) is dict:
                value = validation.json_value(value, "The value")
            if value is not None and column.role == "feature":
                self.features[column.name].check(value)
            elif value is not None and column.role in ("id", "agent", "key"):
                return validation.name(value, f"The {column.role}")
        except AmbiguousValueError as error:
            raise self.stream.error(ask_for_setting(error), line, column.header) from None
        except (ValueError, TypeError) as error:
            raise self.stream.error(Message(error, self._way_out(column)), line, column.header) from None
        return value

    def _way_out(self, column: Column) -> str:
        if column.role != "feature" or column.name in self.declared:
            return " Correct the cell, or leave it empty."
        return Message(" Correct the cell, or pass ", Argument("types", {column.header: Category.kind}))

    def _assemble_case(self, targets: tuple[dict[str, Any], ...], cells: list[str], line: int) -> dict[str, Any]:
        case, features, meta, outcome, results = targets
        case["features"] = features
        if meta:
            case["meta"] = meta
        if results:
            outcome["results"] = results
        if outcome:
            case["outcomes"] = [outcome]
        # Each cell is checked already. What is left concerns only rows that are bare, very large or with a plan.
        is_large = sum(map(len, cells)) > limits.TEXT_CHARS // 2
        try:
            if is_large and len(validation.encode_json(case)) > limits.CASE_BYTES:
                raise InputError(f"the row is over the limit of {limits.CASE_BYTES:,} bytes for a case.")
            if is_large or not features or self.grid.exported or "plan" in case or "status" in case:
                interchange.parse(case)
        except InputError as error:
            raise self.stream.error(error, line) from None
        return case


def ask_for_setting(error: AmbiguousValueError) -> Message:
    """The message for a cell that has two readings, with the argument that settles it."""
    one, other = (Argument(error.setting, choice) for choice in error.choices)
    return Message(error.readings, " Pass ", one, " or ", other)


def _field_name(column: Column) -> str:
    if column.role in ("feature", "meta", "result"):
        return column.name
    return "created_at" if column.role == "date" else column.role
