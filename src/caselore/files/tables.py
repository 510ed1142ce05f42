"""A table as cases: one pass learns what its columns are, and later ones convert its rows."""

import shlex
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from caselore.cases import interchange, limits, validation
from caselore.cases.duplicate_ids import NO_IDS, IdTable, clash_message
from caselore.cases.errors import InputError, quote
from caselore.cases.features import Feature, infer_feature
from caselore.cases.literals import name_key
from caselore.cases.schema import Schema
from caselore.files import attempts, conventions, roles
from caselore.files.columns import Column, Convert
from caselore.files.delimited import Row
from caselore.files.grids import Grid
from caselore.files.options import Options, named
from caselore.files.profiles import Profile
from caselore.files.source import Source
from caselore.files.streams import Stream
from caselore.files.values import TYPED, json_in, to_text

_KINDS = {
    "id": "name",
    "key": "name",
    "exception": "name",
    "problem": "text",
    "note": "text",
    "success": "verdict",
    "result": "number",
}
_KINDS |= {"date": "date", "at": "date", "status_at": "date", "reason": "text", "superseded_by": "name"}
_CASE, _FEATURES, _META, _OUTCOME, _RESULTS = range(5)
_PARTS = {"feature": _FEATURES, "meta": _META, "result": _RESULTS}
_PARTS |= dict.fromkeys(["agent", "success", "note", "key", "at", "exception"], _OUTCOME)


def read_table(stream: Stream, grid: Grid, options: Options) -> Source:
    table = _Table(stream, grid, options)
    return Source(
        schema=table.schema,
        count=table.count - table.repeats,
        columns=table.described,
        notes=tuple(stream.notes),
        units=table.units,
        _records=table.cases,
    )


class _Table:
    def __init__(self, stream: Stream, grid: Grid, options: Options) -> None:
        self.stream, self.grid, self.options = stream, grid, options
        size = max(256, min(8192, 400_000 // len(grid.headers)))
        self.columns = [
            Column(header=header, name=header, profile=Profile(size), exported=grid.exported) for header in grid.headers
        ]
        self.types = {named(name, grid.headers, "--type", stream): kind for name, kind in options.types.items()}
        self.weights = {named(name, grid.headers, "--weight", stream): each for name, each in options.weights.items()}
        self.count = self.repeats = 0
        roles.assign_named(self.columns, options, stream)
        guesses = roles.candidates(self.columns, options)
        self._survey(guesses)
        if not self.count and not grid.exported:
            raise stream.error("the file has a header but no rows.")
        self._settle_conventions()
        roles.assign_guessed(guesses, stream)
        if not any(column.role == "id" for column in self.columns):
            stream.notes.append(NO_IDS)
        self.features: dict[str, Feature] = {}
        self.described: dict[str, str] = {}
        self.steps: list[tuple[int, Column, Convert]] = []
        self.units: dict[str, str] = {}
        for index, column in enumerate(self.columns):
            if convert := self._planned(column):
                self.steps.append((index, column, convert))
                if (unit := column.profile.unit) and self.described[column.header] in ("number", "result"):
                    self.units[column.name] = unit
                    stream.notes.append(f"Read {quote(column.header)} as numbers, in {unit}.")
        try:
            self.schema = options.completed(self.features, Schema({}))
        except InputError as error:
            raise stream.error(error) from None
        self._check_result_names()

    def _batches(self) -> Iterator[list[Row]]:
        batch, size = [], 0
        for row in self.grid.body(self.options.progress):
            batch.append(row)
            size += sum(map(len, row[1])) + 50 * len(row[1])
            if size > 2_000_000:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _survey(self, guesses: dict[str, Column]) -> None:
        key = next((column for column in self.columns if column.role == "id"), guesses.get("id"))
        position = self.grid.headers.index(key.header) if key else 0
        varying = attempts.columns(self.columns, guesses)
        fixed = [index for index in range(len(self.columns)) if index not in varying]
        with closing(IdTable()) as ids:
            for batch in self._batches():
                lines, rows = zip(*batch, strict=True)
                self.count += len(rows)
                for column, cells in zip(self.columns, zip(*rows, strict=True), strict=True):
                    if column.role != "ignored":
                        column.profile.add(cells, lines)
                for line, row in batch if key else ():
                    if row[position]:
                        ids.add(to_text(row[position]), line, _joined(row, fixed), _joined(row, varying))
            clash = ids.clash()
            self.repeats = ids.further_attempts() if varying and not clash else 0
        if self.repeats:
            self.stream.notes.append(attempts.NOTE)
        if key and clash:
            way_out = attempts.WAY_OUT if varying else ""
            if key.role == "id" or key.exported:
                raise self.stream.error(clash_message(*clash) + way_out, clash[2], key.header)
            del guesses["id"]
            self.stream.notes.append(
                f"Column {quote(key.header)} is not the id: lines {clash[1]} and {clash[2]} share {quote(clash[0])}."
                + way_out
            )

    def _settle_conventions(self) -> None:
        profiles = [column.profile for column in self.columns]
        decimal = conventions.agreed(profiles, "number") or ("." if self.grid.exported else None)
        order = conventions.agreed(profiles, "date")
        for column in self.columns:
            column.decimal = self.options.decimal or conventions.shown_by(column.profile, "number") or decimal
            column.date_order = self.options.date_order or conventions.shown_by(column.profile, "date") or order

    def _planned(self, column: Column) -> Convert | None:
        if column.role == "feature":
            return self._feature(column)
        for flag, given in (("--type", self.types), ("--weight", self.weights)):
            if column.header in given and (flag, column.role) != ("--type", "meta"):
                raise self.stream.error(f"{flag} is for features, and this is the {column.role}.", column=column.header)
        self.described[column.header] = "created_at" if column.role == "date" else column.role
        if column.role == "ignored":
            return None
        if column.role == "meta":
            evident = column.evident_kind()
            is_mixed = evident in ("number", "date") and column.profile.kinds[evident] < column.profile.filled
            return column.converter(self.types.get(column.header, None if is_mixed else evident))
        if column.role == "solution" and not column.exported:
            text = column.converter("text")
            return lambda cell: json_in(cell) if cell.startswith(TYPED) else text(cell)
        if column.role == "agent":
            return column.converter("name" if column.exported else "category")
        return column.converter(_KINDS.get(column.role))

    def _feature(self, column: Column) -> Convert | None:
        declared = self.options.declared()
        if column.name not in declared:
            free = declared.keys() - {other.name for other in self.columns}
            column.name = min((name for name in free if name_key(name) == name_key(column.name)), default=column.name)
        column.stored = self.options.spellings.get(column.name, ())
        feature, forced = declared.get(column.name), self.types.get(column.header)
        if column.name == "problem" or column.name.startswith(("meta.", "case.")):
            raise self.stream.error("no feature may have this name. Rename it, or pass --ignore.", column=column.header)
        if feature and forced and forced != feature.kind:
            if self.options.known and column.name in self.options.known.features:
                message = f"the casebook stores it as a {feature.kind}, and a stored type cannot change."
                raise self.stream.error(f"{message} Drop --type, or use another casebook.", column=column.header)
            feature = None
        if feature is None and not column.profile.sample and not forced:
            if column.header not in self.grid.unnamed:
                self.described[column.header] = "empty"
            return None
        feature = feature or self._inferred(column, forced)
        try:
            if column.header in self.weights:
                feature = replace(feature, weight=self.weights[column.header])
        except InputError as error:
            raise self.stream.error(error, column=column.header) from None
        self.features[column.name], self.described[column.header] = feature, feature.kind
        return column.converter(feature.kind)

    def _inferred(self, column: Column, forced: str | None) -> Feature:
        kind = forced or column.evident_kind()
        convert, sample = column.converter(kind), []
        for cell in column.profile.sample:
            with suppress(InputError):  # It is reported with its line when the rows are converted.
                if (value := convert(cell)) is not None:
                    sample.append(value)
        # Where the sample is at odds with itself, its first value sets the type and the odd row is named later.
        for evidence in (sample, sample[:1]):
            try:
                feature = infer_feature(column.name, evidence, forced)
                wanted = kind or ("category" if feature.kind == "date" and not column.exported else feature.kind)
                return feature if feature.kind == wanted else infer_feature(column.name, evidence, wanted)
            except InputError as error:
                fault = f"{error} --meta or --ignore keeps the column out of the features."
        line = min(line for found, (line, _) in column.profile.first.items() if found != "missing")
        raise self.stream.error(fault, line, column.header)

    def _check_result_names(self) -> None:
        for column in self.columns:
            if column.role == "result" and column.name in self.schema.features:
                raise self.stream.error("a result cannot have a feature's name. Rename it.", column=column.header)

    def cases(self) -> Iterator[dict[str, Any]]:
        rows = self._rows()
        return attempts.merged(rows, self.stream) if self.repeats else (case for _, case in rows)

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        steps = [
            (index, column, convert, _PARTS.get(column.role, _CASE), _field(column), dict[str, Any]())
            for index, column, convert in self.steps
        ]
        required = next((index for index, column, _ in self.steps if column.role == "id"), None)
        if not any(role == "id" for role, _ in self.options.roles):
            required = None
        room = 200_000 // (len(steps) or 1)
        for line, cells in self.grid.body(None):
            parts: tuple[dict[str, Any], ...] = ({}, {}, {}, {}, {})
            for index, column, convert, part, field, memo in steps:
                if not (cell := cells[index]):
                    if index == required:
                        raise self.stream.error("the id is empty. Fill it in.", line, column.header)
                    continue
                if (value := memo.get(cell)) is None:
                    value = self._value(column, convert, cell, line)
                    if value is None:
                        continue
                    if len(memo) < room and len(cell) < 100 and not isinstance(value, list | dict):
                        memo[cell] = value
                parts[part][field] = value
            yield line, self._case(parts, cells, line)

    def _value(self, column: Column, convert: Convert, cell: str, line: int) -> Any:
        try:
            value = convert(cell if column.exported or "\r" not in cell else cell.replace("\r\n", "\n"))
            if type(value) is list or type(value) is dict:
                value = validation.json_value(value, "The value")
            if value is not None and column.role == "feature":
                self.features[column.name].check(value)
            elif value is not None and column.role in ("id", "agent", "key"):
                return validation.name(value, f"The {column.role}")
        except (ValueError, TypeError) as error:
            raise self.stream.error(f"{error}{self._way_out(column, str(error))}", line, column.header) from None
        return value

    def _way_out(self, column: Column, message: str) -> str:
        if " --" in message:
            return ""
        if column.role != "feature" or column.name in self.options.declared():
            return " Correct the cell, or leave it empty."
        return f" Correct the cell, or pass --type {shlex.quote(column.header + '=category')}"

    def _case(self, parts: tuple[dict[str, Any], ...], cells: list[str], line: int) -> dict[str, Any]:
        case, features, meta, outcome, results = parts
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
            if is_large or not features or self.grid.exported:
                interchange.parse(case)
        except InputError as error:
            raise self.stream.error(error, line) from None
        return case


def _joined(row: list[str], positions: list[int]) -> bytes:
    return "\x1f".join([row[at] for at in positions]).encode()


def _field(column: Column) -> str:
    if column.role in ("feature", "meta", "result"):
        return column.name
    return "created_at" if column.role == "date" else column.role
