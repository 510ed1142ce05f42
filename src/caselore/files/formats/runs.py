"""Agents' runs as cases, from a log or a folder of logs. `caselore.files.runs` reads each kind of log."""

import os
import pickle
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any, NamedTuple

from caselore.cases import interchange, limits, literals, validation
from caselore.cases.capture import clip, raw_tool_step
from caselore.cases.errors import Argument, InputError, Message, quote
from caselore.cases.features import Feature, infer_feature
from caselore.cases.format import as_text, pluralize, replace_surrogates
from caselore.cases.schema import Schema
from caselore.cases.times import from_micros, to_iso, to_utc
from caselore.files.documents import read_values
from caselore.files.formats import Format
from caselore.files.options import Options, find_column, role_argument
from caselore.files.runs import chats, traces, transcripts
from caselore.files.runs.conversations import USER, LoggedRun, Skipped, ToolCall, Utterance
from caselore.files.runs.spans import is_traces
from caselore.files.source import Source
from caselore.files.streams import FileError, Stream

_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson", ".log")
# How many records are looked at to tell what kind of log a file is.
_SNIFFED_RECORDS = 50
# Fields that are taken as the verdict if every run's value is one.
_VERDICT_FIELDS = ("success", "passed", "resolved", "reward")
# What is kept without being named: a pasted file is cut, and only short fields become meta.
_MAX_TEXT_CHARS, _MAX_META_CHARS, _MAX_META_KEYS = 20_000, 200, 50
# These hold the conversation or its settings.
_NOT_META = ("usage", "request", "response", "body", "input", "inputs", "output", "system", "instructions", "tools")
_MAX_STEPS = 5_000
# A prompt is known by this much of its end, which is kept wherever it is cut.
_PROMPT_END_CHARS = 60
_MAX_FIELD_DEPTH = 4
_NO_IDS = Message(
    "Some runs have no id, so each is known by how it opens and by its place among those that open alike. "
    "To keep such runs from different files apart, give them ids and pass ",
    role_argument("id"),
    ".",
)


def _recognize(stream: Stream, options: Options) -> bool:
    values = _first_values(stream)
    kind = _kind_of(values)
    if kind != "chat":
        return kind is not None
    # A caller who treats the messages as a column, or whose casebook has them as a feature, means a table.
    named = {*(name for _, name in options.roles), *options.known_roles, *options.types, *options.declared_features()}
    return chats.message_keys(values).isdisjoint(named)


def _first_values(stream: Stream) -> list[Any]:
    if not stream.first_line.startswith(("{", "[")) and not stream.name.removesuffix(".gz").endswith(_LOG_SUFFIXES):
        return []
    return [
        value for _, value in islice(read_values(stream, lambda line, reason: None, None, "replace"), _SNIFFED_RECORDS)
    ]


def _kind_of(values: list[Any]) -> str | None:
    if any(isinstance(value, dict) and ("caselore" in value or "outcomes" in value) for value in values):
        return None
    tests = {
        "traces": is_traces,
        "Claude Code": transcripts.is_claude_code,
        "Codex": transcripts.is_codex,
        "chat": chats.is_chat,
    }
    return next((kind for kind, test in tests.items() if test(values)), None)


def _read(stream: Stream, options: Options) -> Source:
    importer, skipped = _Importer(stream, options), Skipped()
    with closing(traces.Traces()) as spans:
        if stream.is_folder:
            paths = list(_log_files(stream))
            for done, path in enumerate(paths, 1):
                skipped.file = os.path.relpath(path, stream.path)
                _read_in_folder(path, stream, importer, spans, skipped)
                if options.progress:
                    options.progress(done, len(paths))
        else:
            _read_log(stream, importer, spans, skipped)
        for run in spans.runs(skipped):
            importer.add(run, skipped)
    notes = list(skipped.notes())
    if not importer.count:
        folder = "a folder cannot be read unless it holds logs of agents' runs, and none were found in it."
        reason = folder if stream.is_folder else "no runs of an agent were found."
        raise stream.error(" ".join([reason, *notes[:5]]))
    for note in notes[:20]:
        stream.note(note)
    return importer.source()


def _log_files(folder: Stream) -> Iterator[str]:
    for root, folders, names in os.walk(folder.path):
        folders[:] = sorted(name for name in folders if name not in (".git", "node_modules"))
        paths = (os.path.join(root, name) for name in sorted(names))
        yield from (path for path in paths if path.lower().removesuffix(".gz").endswith(_LOG_SUFFIXES))


def _read_in_folder(path: str, folder: Stream, importer: "_Importer", spans: traces.Traces, skipped: Skipped) -> None:
    """Read one of a folder's files. One that cannot be read at all does not stop the rest."""
    try:
        if not os.path.isfile(path):
            return
        stream = Stream(path, folder.encoding)
        stream.may_grow = True
        is_log = _kind_of(_first_values(stream)) is not None
    except FileError:
        is_log = False
    if is_log:
        _read_log(stream, importer, spans, skipped)
    else:
        skipped.add("file that is no log of runs")


def _read_log(stream: Stream, importer: "_Importer", spans: traces.Traces, skipped: Skipped) -> None:
    def skip_line(line: int, reason: str) -> None:
        skipped.add("line that is cut off or is not valid JSON", line)

    kind = _kind_of(_first_values(stream))
    values = read_values(stream, skip_line, None if skipped.file else importer.options.progress, "replace")
    if kind == "traces":
        spans.add(values, skipped)
        return
    if kind == "Claude Code":
        runs = transcripts.read_claude_code(values, skipped)
    elif kind == "Codex":
        runs = transcripts.read_codex(values, skipped)
    else:
        runs = chats.read_chats(values, skipped, importer.named.get("id"))
    for run in runs:
        importer.add(run, skipped)


class _Version(NamedTuple):
    """How far a run had got: the number of its events, and a digest of them and of all but the last."""

    length: int
    digest: bytes
    digest_before_last: bytes


class _Importer:
    """Turns runs into cases, which wait in a temporary file: a log is read once, since it may still be growing."""

    def __init__(self, stream: Stream, options: Options) -> None:
        self.stream, self.options, self.capture = stream, options, options.capture
        self.named = dict(options.roles)
        self.count = 0
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE cases (id TEXT PRIMARY KEY, content BLOB)")
        # For each id in the logs, how many runs have had it, and the latest of them.
        self._seen: dict[str, tuple[int, _Version]] = {}
        # By case id, the client, the session and the end of the prompt of each run that a hook may have stored.
        self._prompts: dict[str, tuple[str, str, str]] = {}
        self._field_names: dict[str, None] = {}
        self._samples: dict[str, list[Any]] = {}
        self._is_verdict: dict[str, bool] = {}
        self._feature_names = [*options.types, *options.weights, *options.declared_features()]

    def add(self, run: LoggedRun, skipped: Skipped) -> None:
        fields = _flatten(run.fields) | _flatten(run.meta)
        if len(self._field_names) < limits.COLUMNS:
            self._field_names |= dict.fromkeys(fields)
        events = run.conversation.events
        problem = self._field(fields, "problem") or run.problem or run.conversation.task()
        if problem is None or not as_text(problem).strip():
            skipped.add("run with no request from the user", run.line)
        elif all(isinstance(event, Utterance) and event.role == USER for event in events):
            skipped.add("run with no reply yet", run.line)
        else:
            try:
                case = self._case(run, fields, problem)
                interchange.encode_body(interchange.content(interchange.parse(case).case))
            except InputError as error:
                raise self.stream.error(Message(f"{skipped.file}: " if skipped.file else "", error), run.line) from None
            verdicts = {name: fields[name] for name in _VERDICT_FIELDS if name in fields}
            upsert = "INSERT INTO cases VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET content = excluded.content"
            if case["id"] is not None:
                self._db.execute(upsert, (case["id"], pickle.dumps((case, verdicts))))
                if "client" in run.meta and isinstance(prompt := events[0], Utterance):
                    end = self.capture.excerpt(prompt.text, _MAX_TEXT_CHARS)[-_PROMPT_END_CHARS:]
                    self._prompts[case["id"]] = (run.meta["client"], str(run.meta["session"]), end)
            for name, value in verdicts.items():
                self._is_verdict[name] = self._is_verdict.get(name, True) and _read_verdict(value) is not None

    def _field(self, fields: dict[str, Any], role: str) -> Any:
        """The value of the field that the caller named for a role."""
        return _lookup(fields, self.named[role]) if role in self.named else None

    def _case(self, run: LoggedRun, fields: dict[str, Any], problem: Any) -> dict[str, Any]:
        calls = run.conversation.calls
        if len(calls) > _MAX_STEPS:
            self.stream.note(f"Runs of more than {_MAX_STEPS:,} steps keep only their first and last ones.")
            calls = calls[: _MAX_STEPS // 2] + calls[-_MAX_STEPS // 2 :]
        steps = (raw_tool_step(call.name.replace("\0", ""), call.arguments, call.output, call.failed) for call in calls)
        solution = self._field(fields, "solution") if "solution" in self.named else run.conversation.solution()
        case = {
            "id": self._case_id(run, self._field(fields, "id")),
            "problem": self.capture.excerpt(as_text(problem), _MAX_TEXT_CHARS),
            "features": self._features(fields),
            "solution": self._storable(solution),
            "plan": [interchange.compact(step) for step in self.capture.plan(steps)],
            "meta": self._meta(run, fields),
            "created_at": self._time(run, fields),
            "outcomes": [outcome] if (outcome := self._outcome(run, fields)) else [],
        }
        return {name: value for name, value in case.items() if name == "id" or value not in (None, [], {})}

    def _storable(self, value: Any) -> Any:
        """A value from a log, masked. One that is too large, or that JSON cannot hold, becomes an excerpt."""
        if not isinstance(value, str):
            with suppress(InputError):
                if len(validation.encode_json(plain := validation.json_value(value, "The value"))) <= _MAX_TEXT_CHARS:
                    return self.capture.value(plain)
        return self.capture.excerpt(as_text(value), _MAX_TEXT_CHARS)

    def _case_id(self, run: LoggedRun, named_id: Any) -> str | None:
        """The run's id, or None if a later state of this run has been seen. Different runs never share one."""
        if "id" in self.named and named_id is None and self._has_field(self.named["id"]):
            raise InputError(f"the run has no {quote(self.named['id'])}, which is its id.")
        events = run.conversation.events
        own_id = run.id if named_id is None else named_id
        if own_id is None or not str(own_id).strip():
            self.stream.note(_NO_IDS)
            replied_at = next(index for index, event in enumerate(events) if _signature(event)[0] != USER)
            own_id = _digest(events[: replied_at + 1], run.conversation.instructions).hex()
        key = validation.name(clip(replace_surrogates(str(own_id)).replace("\0", ""), 200), "The id")
        number, latest = self._seen.get(key, (0, None))
        # A log of requests holds a conversation again each time that it grows, and a resumed session repeats one.
        if latest is None:
            is_later_state = False
        elif run.id is None and named_id is None:
            is_later_state = len(events) > latest.length and _digest(events[: latest.length]) == latest.digest
        elif len(events) < latest.length and self._is_copy(key, run):
            return None
        elif not (is_later_state := _digest(events[: latest.length - 1]) == latest.digest_before_last):
            self.stream.note('Different runs that share an id were numbered, by adding "-2" and so on.')
        if not is_later_state:
            number, self.count = number + 1, self.count + 1
        self._seen[key] = (number, _Version(len(events), _digest(events), _digest(events[:-1])))
        return key if number == 1 else f"{key}-{number}"

    def _is_copy(self, key: str, run: LoggedRun) -> bool:
        """Whether a run is an earlier state of the stored one with its id: its steps are the first of that one's."""
        row = self._db.execute("SELECT content FROM cases WHERE id = ?", (key,)).fetchone()
        stored = pickle.loads(row[0])[0] if row else {}
        actions = [call.name for call in run.conversation.calls]
        is_prefix = [step["action"] for step in stored.get("plan", ())][: len(actions)] == actions
        return is_prefix and run.started is not None and stored.get("created_at") == _read_time(run.started)

    def _has_field(self, name: str) -> bool:
        return _lookup(dict.fromkeys(self._field_names, True), name) is not None

    def _outcome(self, run: LoggedRun, fields: dict[str, Any]) -> dict[str, Any]:
        success = self._field(fields, "success")
        if success is not None and (verdict := _read_verdict(success)) is None:
            raise InputError(
                f"{quote(self.named['success'])} is {quote(success)}, not yes, no or a number from 0 to 1."
            )
        results: dict[str, Any] = {"tokens": run.tokens} if run.tokens > 0 else {}
        for name in self._names("result"):
            if (amount := _lookup(fields, name)) is not None:
                results[name] = literals.parse_number(amount) if isinstance(amount, str) else amount
        agent = _lookup(fields, self.named.get("agent", "agent")) or run.model
        outcome = {
            "success": None if success is None else verdict,
            "agent": agent and clip(replace_surrogates(as_text(agent)).replace("\0", ""), 200).strip(),
            "results": {name: amount for name, amount in results.items() if name not in self._names("ignore")},
        }
        return {name: value for name, value in outcome.items() if value not in (None, "", {})}

    def _names(self, role: str) -> list[str]:
        return [name for named_role, name in self.options.roles if named_role == role]

    def _features(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Only the fields that the caller or the casebook has as features: any other may give the verdict away."""
        values = {name: _lookup(fields, name) for name in self._feature_names}
        features = {name: self._storable(value) for name, value in values.items() if value is not None}
        for name, value in features.items():
            if len(sample := self._samples.setdefault(name, [])) < 2000:
                sample.append(value)
        return features

    def _meta(self, run: LoggedRun, fields: dict[str, Any]) -> dict[str, Any]:
        taken = {*(name for _, name in self.options.roles), *self._feature_names, "id", "agent", "model"}
        short = (
            (name, value)
            for name, value in _flatten(run.meta).items()
            if isinstance(value, str | int | float) and len(str(value)) <= _MAX_META_CHARS and value == value
            if name not in taken and name.partition(".")[0] not in (*taken, *_NOT_META)
        )
        meta = dict(islice(short, _MAX_META_KEYS)) | {name: _lookup(fields, name) for name in self._names("meta")}
        kept = {replace_surrogates(name): self._storable(value) for name, value in meta.items() if value is not None}
        masked: dict[str, Any] = self.capture.value(kept)
        return masked

    def _time(self, run: LoggedRun, fields: dict[str, Any]) -> str | None:
        if (named := self._field(fields, "date")) is None:
            return _read_time(run.started)
        return _read_time(named) or literals.parse_date(as_text(named), self.options.date_order)

    def source(self) -> Source:
        stream, options = self.stream, self.options
        columns = {}
        for role, name in options.roles:
            if (role, name) != ("ignore", "tokens"):
                columns[find_column(name, self._field_names, role_argument(role), stream)] = role
        is_free = "success" not in self.named
        verdict_field = next(
            (name for name in _VERDICT_FIELDS if self._is_verdict.get(name) and name not in columns), None
        )
        verdict_field = verdict_field if is_free else None
        if verdict_field:
            columns[verdict_field] = "success"
            stream.note(f"Going by its name, took {quote(verdict_field)} as the success.")
        elif is_free:
            advice = Message("If the log has one, name it with ", role_argument("success"), ".")
            stream.note(Message("The runs have no verdict, so they count as not yet judged. ", advice))
        features = self._schema_features()
        stream.notes.insert(0, f"Read {pluralize(self.count, 'run')} of an agent, with tool calls as steps.")
        source = Source(
            schema=options.complete_schema(features, Schema()),
            count=self.count,
            columns=columns | {name: feature.kind for name, feature in features.items()},
            notes=tuple(stream.notes),
            _records=lambda: self._cases(verdict_field),
        )
        return replace(source, _fit=partial(self._without_hooked_runs, source)) if self._prompts else source

    def _without_hooked_runs(self, source: Source, book: interchange.Destination) -> Source:
        """`source` less the runs that `caselore hook` stored as they happened, under ids of its own."""
        clients = sorted({client for client, _, _ in self._prompts.values()})
        problems: dict[str, list[str]] = {}
        for entry in book.scan({"meta.client": {"in": clients}}):
            # A hook keeps the session as the thread.
            if isinstance(session := entry.case.meta.get("thread"), str):
                problems.setdefault(session, []).append(entry.case.problem or "")
        hooked = {
            case_id
            for case_id, (_, session, end) in self._prompts.items()
            if any(end in problem for problem in problems.get(session, ())) and case_id not in book
        }
        if not hooked:
            return source
        notes = (*source._messages, f"Left out {pluralize(len(hooked), 'run')} that the hooks have already stored.")
        return replace(
            source,
            count=source.count - len(hooked),
            notes=notes,
            _messages=notes,
            _records=lambda: (case for case in source if case["id"] not in hooked),
        )

    def _schema_features(self) -> dict[str, Feature]:
        options, features = self.options, {}
        declared = options.declared_features()
        for parameter, names in (("types", options.types), ("weights", options.weights)):
            for name in names:
                find_column(name, self._field_names, Argument(parameter), self.stream)
        for name, sample in self._samples.items():
            feature = declared.get(name) or infer_feature(name, sample, options.types.get(name))
            features[name] = replace(feature, weight=options.weights.get(name, feature.weight))
        return features

    def _cases(self, verdict_field: str | None) -> Iterator[dict[str, Any]]:
        for (content,) in self._db.execute("SELECT content FROM cases ORDER BY rowid"):
            case, verdicts = pickle.loads(content)
            if verdict_field in verdicts:
                case.get("meta", {}).pop(verdict_field, None)
                case.setdefault("outcomes", [{}])[0]["success"] = _read_verdict(verdicts[verdict_field])
            yield case


def _flatten(fields: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    """The fields that have a value, and under dotted names those of the objects among them."""
    flat = {}
    for name, value in fields.items():
        if value is not None:
            flat[name] = value
        if isinstance(value, dict) and depth < _MAX_FIELD_DEPTH:
            flat |= {f"{name}.{inner}": item for inner, item in _flatten(value, depth + 1).items()}
    return flat


def _lookup(fields: dict[str, Any], name: str) -> Any:
    """A field by its name, which may differ in case and in how its words are joined."""
    if name in fields:
        return fields[name]
    key = literals.name_key(name)
    return next(
        (value for other, value in fields.items() if len(other) == len(name) and literals.name_key(other) == key), None
    )


def _signature(event: Utterance | ToolCall) -> tuple[Any, ...]:
    if isinstance(event, Utterance):
        return event.role, event.text
    return None, event.id, event.name, event.arguments


def _digest(events: list[Utterance | ToolCall], prefix: str = "") -> bytes:
    return blake2b(ascii([prefix, *map(_signature, events)]).encode(), digest_size=8).digest()


def _read_verdict(value: Any) -> bool | float | None:
    with suppress(InputError):
        verdict = literals.parse_verdict(value.strip()) if isinstance(value, str) else validation.verdict(value, "it")
        return bool(verdict) if verdict in (0, 1) else verdict
    return None


def _read_time(value: Any) -> str | None:
    """A time in ISO 8601, from that or from the seconds, milliseconds, microseconds or nanoseconds since 1970."""
    with suppress(InputError):
        if isinstance(value, str):
            return to_iso(to_utc(value))
    for per_second in (1, 10**3, 10**6, 10**9) if validation.is_number(value) else ():
        # From 1973 to 2286, so that no count can be read in two units.
        if 10**8 <= value // per_second < 10**10:
            return to_iso(from_micros(int(value * 10**6 // per_second)))
    return None


FORMATS = (Format(name="runs", suffixes=(), read=_read, recognize=_recognize, reads_once=True, takes="folder"),)
