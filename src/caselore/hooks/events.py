"""What each client sends to a hook, read as one kind of event, and how each takes an answer."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from caselore import Step
from caselore.cases.capture import raw_tool_step
from caselore.cases.format import as_text, replace_surrogates


class Kind(Enum):
    PROMPT = auto()
    TOOL = auto()
    REPLY = auto()  # Only Cursor sends the reply apart from the end.
    END = auto()


_CLAUDE_EVENTS = {
    "UserPromptSubmit": Kind.PROMPT,
    "PostToolUse": Kind.TOOL,
    "PostToolUseFailure": Kind.TOOL,
    "Stop": Kind.END,
}
# The events that each client is set up to send.
EVENTS: dict[str, dict[str, Kind]] = {
    "claude-code": _CLAUDE_EVENTS,
    "codex": {name: kind for name, kind in _CLAUDE_EVENTS.items() if name != "PostToolUseFailure"},
    "gemini": {"BeforeAgent": Kind.PROMPT, "AfterTool": Kind.TOOL, "AfterAgent": Kind.END},
    "cursor": {
        "beforeSubmitPrompt": Kind.PROMPT,
        "postToolUse": Kind.TOOL,
        "postToolUseFailure": Kind.TOOL,
        "afterAgentResponse": Kind.REPLY,
        "stop": Kind.END,
    },
}
# The tools that run commands or change files. Reading teaches little, and each hook costs a process.
TOOLS = {
    "claude-code": "Bash|PowerShell|Edit|Write|NotebookEdit",
    "codex": "Bash|apply_patch",
    "gemini": "run_shell_command|write_file|replace",
    "cursor": "Shell|Write|Delete",
}

_PATH_ARGUMENTS = ("file_path", "notebook_path", "path")
_PATCHED_FILE = re.compile(r"(?m)^\*\*\* (?:Add|Update|Delete) File: (.+)$")
_CLAUDE_EXIT_CODE = re.compile(r"\AExit code \d+\n")
# Gemini CLI wraps a command's output in these fields, and gives the exit code only if it is not 0.
_GEMINI_WRAPPING = re.compile(r"\A(?:<untrusted_context>\s*)?Output: |\s*</untrusted_context>\s*\Z")
_GEMINI_FIELD = re.compile(r"\n(Exit Code|Signal|Background PIDs|Process Group PGID): ([^\n]*)\Z")
# A command's record follows its output in the transcript, so the end of the file is enough.
_TRANSCRIPT_TAIL_BYTES = 4_000_000


@dataclass(frozen=True, kw_only=True)
class Event:
    """One call of a hook.

    Attributes:
        client: A key of `EVENTS`.
        name: The event's name in that client.
        kind: What happened.
        session: The conversation's id.
        folder: Where the agent works.
        model: The model, if the client says.
        text: The prompt, or the reply.
        step: The tool call, not yet masked.
    """

    client: str
    name: str
    kind: Kind
    session: str
    folder: str
    model: str | None
    text: str
    step: Step | None

    @property
    def takes_context(self) -> bool:
        """Whether the client shows the model what the hook answers to this event."""
        return self.kind is Kind.TOOL or (self.kind is Kind.PROMPT and self.client != "cursor")

    def answer(self, context: str) -> dict[str, Any]:
        """The JSON that adds `context` to the conversation, and lets the agent go on."""
        if self.client == "cursor":
            return (
                {"continue": True} if self.kind is Kind.PROMPT else {"additional_context": context} if context else {}
            )
        return {"hookSpecificOutput": {"hookEventName": self.name, "additionalContext": context}} if context else {}


def read_event(payload: Any) -> Event | None:
    """A client's payload as an event, or None if it is none that matters here. The client is told from the payload."""
    if not isinstance(payload, Mapping):
        return None
    name = _text(payload, "hook_event_name")
    clients = [client for client, events in EVENTS.items() if name in events]
    if not clients:
        return None
    client = "codex" if "codex" in clients and "turn_id" in payload else clients[0]
    kind = EVENTS[client][name]
    roots = payload.get("workspace_roots")
    root = roots[0] if isinstance(roots, list) and roots and isinstance(roots[0], str) else ""
    replies = ("last_assistant_message", "prompt_response", "text")
    return Event(
        client=client,
        name=name,
        kind=kind,
        session=_text(payload, "conversation_id", "session_id")[:200],
        folder=root or _text(payload, "cwd") or os.getcwd(),
        model=_text(payload, "model")[:200].strip() or None,
        text=_text(payload, "prompt") if kind is Kind.PROMPT else _text(payload, *replies),
        step=_read_step(client, payload) if kind is Kind.TOOL and not payload.get("is_interrupt") else None,
    )


def _text(fields: Mapping[str, Any], *names: str) -> str:
    """The first of these fields that holds text."""
    texts = (value for name in names if isinstance(value := fields.get(name), str) and value)
    return replace_surrogates(next(texts, ""))


def _read_step(client: str, payload: Mapping[str, Any]) -> Step:
    tool = _text(payload, "tool_name")
    arguments = _essential_arguments(tool, payload.get("tool_input"))
    output, failed = _read_result(client, payload)
    if failed is None:
        # The client does not say, so the output has to.
        return raw_tool_step(tool, arguments, output)
    step = raw_tool_step(tool, arguments, output or ("Failed with no output" if failed else ""), failed)
    if failed:
        return step
    # An edit's result repeats the file.
    kept_output = step.output or step.error if "command" in arguments else None
    return Step(action=step.action, params=step.params, success=True, output=kept_output)


def _essential_arguments(tool: str, arguments: Any) -> dict[str, Any]:
    """The command, or the file. A call's description differs every time, and an edit's text is the project's code."""
    if not isinstance(arguments, Mapping):
        return {}
    if tool == "apply_patch":
        return {"files": _PATCHED_FILE.findall(_text(arguments, "command", "input"))}
    if "command" in arguments:
        return {"command": arguments["command"]}
    return {name: arguments[name] for name in _PATH_ARGUMENTS if name in arguments} or dict(arguments)


def _read_result(client: str, payload: Mapping[str, Any]) -> tuple[str, bool | None]:
    """What a tool printed, without the client's wrapping, and whether it failed, if that is known."""
    if str(payload["hook_event_name"]).endswith("Failure"):
        error = _text(payload, "error", "error_message")
        return _CLAUDE_EXIT_CODE.sub("", error).strip() or error, True
    result = payload.get("tool_response", payload.get("tool_output"))
    if isinstance(result, str) and client == "cursor":
        result = _parse_json(result) or result
    if client == "gemini" and isinstance(result, Mapping):
        return _read_gemini_result(result)
    if isinstance(result, Mapping):
        printed = "\n".join(filter(None, [_text(result, "stdout", "output").strip(), _text(result, "stderr").strip()]))
        return printed, bool(result.get("exitCode") or result.get("exit_code"))
    printed = "" if result is None else as_text(result).strip()
    return printed, _codex_failed(payload) if client == "codex" else False


def _read_gemini_result(result: Mapping[str, Any]) -> tuple[str, bool]:
    if error := result.get("error"):
        return (_text(error, "message") if isinstance(error, Mapping) else "") or as_text(error), True
    output, failed = _GEMINI_WRAPPING.sub("", _text(result, "llmContent")), False
    while field := _GEMINI_FIELD.search(output, max(0, len(output) - 200)):
        failed |= field[1] == "Exit Code" and field[2] not in ("0", "(none)")
        output = output[: field.start()]
    return "" if output == "(empty)" else output.strip(), failed


def _codex_failed(payload: Mapping[str, Any]) -> bool | None:
    """Codex gives a hook a command's output without its exit code, which is only in the session's transcript."""
    call_id, path = _text(payload, "tool_use_id"), _text(payload, "transcript_path")
    if not call_id or not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as transcript:
            transcript.seek(max(0, os.fstat(transcript.fileno()).st_size - _TRANSCRIPT_TAIL_BYTES))
            lines = transcript.read(_TRANSCRIPT_TAIL_BYTES).splitlines()
    except OSError:
        return None
    for line in reversed(lines):
        match _parse_json(line) if call_id.encode() in line else None:
            case {"payload": {"item": {"id": id, "exit_code": int(code)}}} if id == call_id:
                return code != 0
    return None


def _parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
