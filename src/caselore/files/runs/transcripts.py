"""The transcripts that Claude Code and Codex keep of their sessions. Each request in a session is a run."""

import re
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import PureWindowsPath
from typing import Any

from caselore.cases.capture import reports_error, thread_problem
from caselore.cases.errors import InputError, quote
from caselore.cases.times import to_iso
from caselore.files.runs.conversations import (
    ASSISTANT,
    USER,
    LoggedRun,
    Skipped,
    content_text,
    count_tokens,
    count_words,
    first_of,
    role_of,
)

# A shorter prompt, such as "yes, go ahead", carries on the request before it.
_MIN_REQUEST_WORDS = 5
# Each thread_problem reads only the opening and the latest requests.
_REMEMBERED_REQUESTS = 4

# Records that keep a session's books, and say nothing about its work.
_CLAUDE_BOOKKEEPING = frozenset(
    {"summary", "system", "progress", "attachment", "result", "file-history-snapshot", "queue-operation", "mode", "tag"}
    | {"last-prompt", "custom-title", "ai-title", "agent-name", "permission-mode", "pr-link"}
)
_CODEX_BOOKKEEPING = frozenset({"compacted", "compaction", "ghost_snapshot", "state"})
_CODEX_RECORDS = ("session_meta", "response_item", "turn_context", "event_msg")

# The clients put their own words in the user's messages, inside these tags.
_INJECTED_TAG = re.compile(
    r"<(system-reminder|local-command-\w+|command-message|bash-(?:input|stdout|stderr)|ide_\w+|task-notification"
    r"|user-prompt-submit-hook|environment_context|user_instructions|user_shell_command|turn_aborted|INSTRUCTIONS"
    r"|subagent_notification|skill)>"
)
_INJECTED_STARTS = ("[Request interrupted", "Caveat: The messages below", "# AGENTS.md instructions")
_COMMAND = re.compile(r"<command-name>([^<]{0,200})</command-name>")
# These steer the client, and ask the model for nothing.
_CLIENT_COMMANDS = ("/clear", "/compact", "/model", "/login", "/config", "/resume", "/exit", "/cost", "/effort")
_IDE_REQUEST = "## My request for Codex:"


def is_claude_code(values: list[Any]) -> bool:
    return any(
        isinstance(value, dict)
        and value.get("type") in (USER, ASSISTANT)
        and isinstance(value.get("message"), dict)
        and not value.keys().isdisjoint(("sessionId", "session_id", "parentUuid", "uuid"))
        for value in values
    )


def is_codex(values: list[Any]) -> bool:
    return any(
        isinstance(value, dict)
        and (
            (value.get("type") in _CODEX_RECORDS and isinstance(value.get("payload"), dict))
            or value.get("record_type") == "state"
        )
        for value in values
    )


class _Thread:
    """Cuts a session's messages into runs. It looks only backward, so a longer log gives the same runs and more."""

    def __init__(self) -> None:
        self.run: LoggedRun | None = None
        self.count = 0
        self._requests: list[str] = []
        self._calls_before_prompt = 0

    def add_prompt(self, text: str, line: int) -> LoggedRun | None:
        """Take in what the user typed, and give the new run if it starts one."""
        if self.run and self._continues(self.run, text):
            self._calls_before_prompt = len(self.run.conversation.calls)
            self.run.conversation.say(USER, text)
            return None
        self._calls_before_prompt = 0
        self._requests.append(text)
        del self._requests[_REMEMBERED_REQUESTS:-_REMEMBERED_REQUESTS]
        self.run, self.count = LoggedRun(line=line, problem=thread_problem(self._requests)), self.count + 1
        self.run.conversation.say(USER, text)
        return self.run

    def _continues(self, run: LoggedRun, text: str) -> bool:
        """Whether a prompt is a nod, or the user's help with a step that has just failed."""
        calls = run.conversation.calls
        has_new_calls = len(calls) > self._calls_before_prompt
        is_stuck = has_new_calls and (calls[-1].failed or (calls[-1].output and reports_error(calls[-1].output)))
        has_task = count_words(run.problem or "") > 1 or bool(calls)
        return bool(is_stuck) or (has_task and count_words(text) < _MIN_REQUEST_WORDS and not text.startswith("/"))


def read_claude_code(values: Iterable[tuple[int, Any]], skipped: Skipped) -> Iterator[LoggedRun]:
    """The runs in a Claude Code transcript. A subagent's work is a run of its own."""
    threads: dict[tuple[str, ...], _Thread] = {}
    # A reply has a line for each of its blocks, and each repeats the usage so far.
    tokens_by_reply: dict[str, int] = {}
    for line, record in values:
        kind = record.get("type") if isinstance(record, dict) else None
        if kind not in (USER, ASSISTANT) or not isinstance(message := record.get("message"), dict):
            if not isinstance(kind, str) or kind not in _CLAUDE_BOOKKEEPING:
                skipped.add(_unknown(kind), line)
            continue
        if any(record.get(flag) for flag in ("isMeta", "isCompactSummary", "isApiErrorMessage")):
            continue
        session = first_of(record, "sessionId", "session_id")
        subagent = record.get("agentId", "subagent") if record.get("isSidechain") else None
        thread = threads.setdefault((str(session), str(subagent)), _Thread())
        content = message.get("content")
        blocks = content if isinstance(content, list) else []
        if kind == USER and not any(isinstance(block, dict) and "tool_use_id" in block for block in blocks):
            earlier = thread.run
            if (prompt := _typed_text(content)) and (run := thread.add_prompt(prompt, line)):
                # A resumed session copies its history under a new session id, and must give the same runs.
                identity = ascii((record.get("uuid", session), _instant(record.get("timestamp")), prompt))
                run.id, run.started = blake2b(identity.encode(), digest_size=8).hexdigest(), record.get("timestamp")
                run.fields = {name: value for name, value in record.items() if name != "message"}
                run.meta = _session_meta("claude-code", session, record.get("cwd"), record.get("gitBranch"))
                yield from filter(None, [earlier])
        elif thread.run and message.get("model") != "<synthetic>":
            thread.run.conversation.add_message({"role": kind} | message)
            if isinstance(model := message.get("model"), str):
                thread.run.model = model
            reply, tokens = str(message.get("id", line)), count_tokens(message.get("usage"))
            thread.run.tokens += tokens - tokens_by_reply.get(reply, 0)
            tokens_by_reply = {reply: tokens}
    yield from (thread.run for thread in threads.values() if thread.run)


def read_codex(values: Iterable[tuple[int, Any]], skipped: Skipped) -> Iterator[LoggedRun]:
    """The runs in a Codex rollout. Early versions wrote each item bare, and later ones under "payload"."""
    thread, session, model, total_tokens = _Thread(), dict[str, Any](), None, 0
    for line, record in values:
        if not isinstance(record, dict):
            skipped.add(_unknown(None), line)
            continue
        kind = first_of(record, "type", "record_type")
        item = record["payload"] if isinstance(record.get("payload"), dict) else record
        if kind == "session_meta" or (kind is None and "id" in record):
            session = session or item
        elif kind == "turn_context":
            model = item["model"] if isinstance(item.get("model"), str) else model
        elif kind == "event_msg":
            # Events repeat the items for the screen. Only the running total of tokens is theirs alone.
            info = item.get("info")
            total = count_tokens(info.get("total_token_usage")) if isinstance(info, dict) else 0
            if thread.run and total > total_tokens:
                thread.run.tokens += total - total_tokens
            total_tokens = total or total_tokens
        elif role_of(item) == USER:
            earlier = thread.run
            if (prompt := _typed_text(item.get("content"))) and (run := thread.add_prompt(prompt, line)):
                run.id = session.get("id") and f"{session['id']}:{thread.count}"
                run.started, run.fields = record.get("timestamp", session.get("timestamp")), dict(session)
                branch = git.get("branch") if isinstance(git := session.get("git"), dict) else None
                run.meta = _session_meta("codex", session.get("id"), session.get("cwd"), branch)
                yield from filter(None, [earlier])
        elif thread.run and thread.run.conversation.add_message(item):
            thread.run.model = model
        elif not role_of(item) and _CODEX_BOOKKEEPING.isdisjoint((str(kind), str(item.get("type")))):
            skipped.add(_unknown(item.get("type") if kind == "response_item" else kind), line)
    yield from filter(None, [thread.run])


def _instant(timestamp: Any) -> Any:
    """A time in one spelling, so that a copy of a log that spells it otherwise gives the same ids."""
    try:
        return to_iso(timestamp)
    except InputError:
        return timestamp


def _unknown(kind: Any) -> str:
    return f"record of the unknown type {quote(kind)}" if isinstance(kind, str) else "record of an unknown form"


def _session_meta(client: str, session: Any, folder: Any, branch: Any) -> dict[str, Any]:
    # A Windows path takes either kind of slash.
    project = PureWindowsPath(folder).name if isinstance(folder, str) else None
    return {"client": client, "session": session, "project": project or None, "branch": branch or None}


def _typed_text(content: Any) -> str:
    """What the user typed, out of a message to which the client has added its own words."""
    texts = [_strip_tags(content_text(part)).strip() for part in (content if isinstance(content, list) else [content])]
    text = "\n".join(text for text in texts if text and not text.startswith(_INJECTED_STARTS))
    if command := _COMMAND.search(text):
        arguments = text.partition("<command-args>")[2].partition("</command-args>")[0]
        return "" if command[1] in _CLIENT_COMMANDS else f"{command[1]} {arguments}".strip()
    return text.rpartition(_IDE_REQUEST)[2].strip()


def _strip_tags(text: str) -> str:
    kept, position = [], 0
    while tag := _INJECTED_TAG.search(text, position):
        end = text.find(closing := f"</{tag[1]}>", tag.end())
        if end < 0:
            break
        kept.append(text[position : tag.start()])
        position = end + len(closing)
    return "".join(kept) + text[position:]
