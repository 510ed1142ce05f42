"""Logs of chat messages: a record or a list of messages for each run, or a message on each line."""

from collections.abc import Iterable, Iterator
from typing import Any

from caselore.files.runs.conversations import (
    ASSISTANT,
    SYSTEM,
    USER,
    LoggedRun,
    Skipped,
    count_tokens,
    first_of,
    is_message,
    role_of,
)

ID_FIELDS = ("id", "run_id", "conversation_id", "session_id", "thread_id", "trace_id")
_TIME_FIELDS = ("created_at", "timestamp", "started_at", "created")
# Logs of API calls keep the messages and the model one level down.
_REQUEST_KEYS = ("request", "body", "input", "inputs")
_MESSAGE_FIELDS = frozenset({"role", "type", "content", "parts", "tool_calls", "tool_call_id", "name", "id", "message"})


def is_chat(values: list[Any]) -> bool:
    """Whether a file that starts with these values holds chat messages."""
    if any(_holds_runs(value) for value in values):
        return True
    # A table of people has a column "role" too, so the model must speak.
    messages = [message for value in values if (message := _lone_message(value))]
    return 2 * len(messages) >= len(values) and {USER, ASSISTANT} <= set(map(role_of, messages))


def message_keys(values: list[Any]) -> set[str]:
    """The keys under which these values hold their messages, or else the keys of a message."""
    records = [value for value in values if isinstance(value, dict)]
    return {key for record in records for key in record if _is_message_list(record[key])} or {"role", "content"}


def read_chats(values: Iterable[tuple[int, Any]], skipped: Skipped, id_field: str | None) -> Iterator[LoggedRun]:
    """The runs in a log. Messages on lines of their own are grouped by `id_field`, or by a field named like an id."""
    open_runs: dict[str | None, LoggedRun] = {}
    for line, value in values:
        if _holds_runs(value):
            yield from _whole_runs(value, line, skipped)
            continue
        if not isinstance(value, dict):
            skipped.add("record that is no chat message", line)
            continue
        message = _lone_message(value) or value
        group = value.get(id_field) if id_field else first_of(value, *ID_FIELDS[1:])
        key = None if group is None else str(group)
        run = open_runs.get(key)
        # With no ids, a system prompt after a reply starts the next conversation.
        if run and key is None and role_of(message) == SYSTEM and run.conversation.said_by(ASSISTANT):
            yield run
            run = None
        run = run or LoggedRun(line=line, id=key, started=first_of(value, *_TIME_FIELDS))
        # A line with no message may still tell of its run, as a last one with the verdict does.
        if not run.conversation.add_message(message) and (key is None or "type" in value or "role" in value):
            skipped.add("record that is no chat message", line)
            continue
        open_runs[key] = run
        _note_reply(run, message)
        own = {name: field for name, field in value.items() if name not in _MESSAGE_FIELDS or name == id_field}
        run.fields |= own
    for run in open_runs.values():
        run.model = run.model or _text(run.fields.get("model"))
        yield run


def _whole_runs(value: Any, line: int, skipped: Skipped) -> Iterator[LoggedRun]:
    if _is_message_list(value):
        yield _run({}, value, line, skipped)
    elif isinstance(value, dict) and (found := _find_messages(value)):
        yield _run(value, found, line, skipped)
    else:
        for record in _listed_records(value):
            if _is_run(record):
                yield from _whole_runs(record, line, skipped)
            else:
                skipped.add("record that is no chat message", line)


def _run(record: dict[str, Any], messages: list[Any], line: int, skipped: Skipped) -> LoggedRun:
    request: dict[str, Any] = next((record[key] for key in _REQUEST_KEYS if isinstance(record.get(key), dict)), {})
    response = record["response"] if isinstance(record.get("response"), dict) else record
    response = response["body"] if isinstance(response.get("body"), dict) else response
    fields = {name: value for name, value in record.items() if value is not messages}
    run_id = first_of(record, *ID_FIELDS)
    run = LoggedRun(line=line, id=None if run_id is None else str(run_id), fields=fields, meta=fields)
    run.started = first_of(record, *_TIME_FIELDS)
    for message in (*messages, *_replies(response, messages)):
        if run.conversation.add_message(message):
            _note_reply(run, message)
        else:
            skipped.add("message of an unknown form", line)
    run.tokens = count_tokens(record.get("usage")) or count_tokens(response.get("usage")) or run.tokens
    run.model = _text(record.get("model")) or _text(response.get("model")) or run.model or _text(request.get("model"))
    return run


def _replies(response: dict[str, Any], messages: list[Any]) -> list[Any]:
    """The messages in a logged response, which the request's own list does not have yet."""
    if isinstance(choices := response.get("choices"), list) and choices and isinstance(choices[0], dict):
        return [choices[0].get("message")]
    if isinstance(output := response.get("output"), list) and output is not messages:
        return [item for item in output if isinstance(item, dict) and "type" in item]
    return [response] if is_message(response) else []


def _note_reply(run: LoggedRun, message: dict[str, Any]) -> None:
    run.model = _text(message.get("model")) or run.model
    run.tokens += count_tokens(first_of(message, "usage", "usage_metadata"))


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def _lone_message(value: Any) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return next((message for message in (value, value.get("message")) if is_message(message)), None)
    return None


def _is_message_list(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value[:5]))


def _find_messages(record: dict[str, Any]) -> list[Any] | None:
    """A record's list of messages, under whatever key."""
    for holder in (record, *(record[key] for key in _REQUEST_KEYS if isinstance(record.get(key), dict))):
        for value in (holder.get("messages"), holder.get("input"), *holder.values()):
            if _is_message_list(value):
                return value
    return None


def _is_run(value: Any) -> bool:
    return _is_message_list(value) or (isinstance(value, dict) and _find_messages(value) is not None)


def _listed_records(value: Any) -> list[Any]:
    """The runs in a list of them, which may be wrapped in an object such as {"runs": [...]}."""
    lists = value.values() if isinstance(value, dict) else [value]
    return next((items for items in lists if isinstance(items, list) and any(map(_is_run, items[:5]))), [])


def _holds_runs(value: Any) -> bool:
    return not is_message(value) and (_is_run(value) or bool(_listed_records(value)))
