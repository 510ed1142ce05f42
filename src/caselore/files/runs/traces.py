"""Runs from the OpenTelemetry traces of agents.

Spans are read by the GenAI conventions, current and older, and by those of OpenInference and Google's ADK.
"""

import pickle
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

from caselore.cases.capture import thread_problem
from caselore.cases.literals import read_json
from caselore.files.runs.conversations import (
    ASSISTANT,
    USER,
    Conversation,
    LoggedRun,
    Skipped,
    ToolCall,
    Utterance,
    count_tokens,
    first_of,
    is_message,
    unwrap_result,
)
from caselore.files.runs.spans import MAX_KEY_DEPTH, MODEL_KEYS, Span, is_traces, read_spans, to_integer

# The attributes that every run keeps as meta, under shorter names.
_META = {
    "service": ("service.name",),
    "session": ("gen_ai.conversation.id", "session.id"),
    "agent_name": ("gen_ai.agent.name", "agent.name"),
}


class Traces:
    """Gathers spans, since an exporter may spread one trace over many lines or files. They wait in a temporary file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE spans (trace, id, start, span, PRIMARY KEY (trace, id))")

    def add(self, values: Iterable[tuple[int, Any]], skipped: Skipped) -> None:
        for line, value in values:
            if not is_traces([value]):
                skipped.add("record that holds no spans", line)
            for span in read_spans(value, line):
                row = (span.trace, span.id, span.start, pickle.dumps((skipped.file, span)))
                self._db.execute("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?)", row)

    def runs(self, skipped: Skipped) -> Iterator[LoggedRun]:
        """A run for each trace, the earliest first."""
        # Where nothing wraps an agent's loop in a span, each call of the model is a trace. Their first tool call
        # shows that they are one run, and the last has all of it.
        earlier: dict[tuple[Any, ...], tuple[str | None, Any, int]] = {}
        sql = "SELECT trace, span FROM spans ORDER BY min(start) OVER (PARTITION BY trace), trace, start"
        for _, rows in groupby(self._db.execute(sql), itemgetter(0)):
            files, spans = zip(*(pickle.loads(span) for _, span in rows), strict=True)
            skipped.file = files[0]
            run, is_continued = _trace_run(list(spans))
            if run is None:
                has_model = any(span.is_model_call for span in spans)
                no_content = "trace whose messages were not recorded; turn on content capture in its instrumentation"
                skipped.add(no_content if has_model else "trace with no call of a model")
                continue
            if calls := run.conversation.calls:
                key = (run.problem, calls[0].id, calls[0].name)
                if is_continued and key in earlier:
                    run.id, run.started, tokens = earlier[key]
                    run.tokens += tokens
                earlier[key] = (run.id, run.started, run.tokens)
            yield run

    def close(self) -> None:
        self._db.close()


def _trace_run(spans: list[Span]) -> tuple[LoggedRun | None, bool]:
    """The run that a trace's spans tell of, and whether its first request already had tool results."""
    model_calls = [span for span in spans if span.is_model_call]
    exchanges = {span.id: exchange for span in model_calls if (exchange := _exchange(span))}
    with_messages = _innermost([span for span in model_calls if span.id in exchanges], spans)
    if not with_messages:
        # The span of the agent itself may still have what it was asked and what it answered.
        agents = (span for span in spans if not span.is_tool and not span.is_model_call)
        for span in agents:
            if exchange := _exchange(span) or _agent_exchange(span):
                exchanges, with_messages = {span.id: exchange}, [span]
                break
        else:
            return None, False
    first = exchanges[with_messages[0].id]
    timed_calls = _merge_calls([(span, exchanges[span.id]) for span in with_messages])
    timed_calls += _apply_tool_spans(_innermost([span for span in spans if span.is_tool], spans), timed_calls)
    conversation = Conversation()
    conversation.say(USER, first.requests[-1] if first.requests else "")
    conversation.events += [call for _, call in sorted(timed_calls, key=itemgetter(0))]
    last = exchanges[max(with_messages, key=attrgetter("end")).id]
    if last.turn and isinstance(reply := last.turn[-1], Utterance):
        conversation.say(ASSISTANT, reply.text)

    fields: dict[str, Any] = {}
    for span in reversed(spans):
        fields |= span.attributes
    models = (span.get(*MODEL_KEYS) for span in (*reversed(with_messages), *reversed(model_calls)))
    run = LoggedRun(
        conversation=conversation, line=spans[0].line, id=spans[0].trace, problem=thread_problem(first.requests)
    )
    run.model = next((model for model in models if isinstance(model, str)), None)
    run.tokens = sum(map(_tokens, _innermost([span for span in model_calls if _tokens(span)], spans)))
    run.started = spans[0].start or None
    run.fields = fields | {"trace_id": spans[0].trace}
    run.meta = {name: first_of(fields, *keys) for name, keys in _META.items()}
    return run, first.is_continued


@dataclass(slots=True)
class _Exchange:
    """One call of a model: the user's messages so far, and what has followed the last of them, reply included."""

    requests: list[str]
    turn: list[Utterance | ToolCall]
    is_continued: bool = False


def _exchange(span: Span) -> _Exchange | None:
    inputs, outputs = _messages(span)
    conversation = Conversation()
    for message in inputs:
        conversation.add_message(message)
    events = conversation.events
    is_continued = bool(events) and isinstance(events[-1], ToolCall)
    asked_at = [index for index, event in enumerate(events) if isinstance(event, Utterance) and event.role == USER]
    for message in outputs:
        conversation.add_message({"role": ASSISTANT} | message if isinstance(message, dict) else None)
    turn = events[asked_at[-1] + 1 if asked_at else 0 :]
    return _Exchange(conversation.said_by(USER), turn, is_continued) if events else None


def _agent_exchange(span: Span) -> _Exchange | None:
    request = span.get("input.value", "traceloop.entity.input")
    answer = span.get("output.value", "traceloop.entity.output")
    if not isinstance(request, str):
        return None
    return _Exchange([request], [Utterance(ASSISTANT, answer)] if isinstance(answer, str) else [])


def _merge_calls(exchanges: list[tuple[Span, _Exchange]]) -> list[tuple[int, ToolCall]]:
    """Each tool call once, with when it was made. A request repeats the calls before it, and adds their results."""
    merged: dict[tuple[str, int], tuple[int, ToolCall]] = {}
    for span, exchange in exchanges:
        repeats = Counter[str]()
        for call in (event for event in exchange.turn if isinstance(event, ToolCall)):
            repeats[key := f"{call.id} {call.name}"] += 1
            _, known = merged.setdefault((key, repeats[key]), (span.end, call))
            if known.output is None:
                known.output, known.failed = call.output, call.failed
    return list(merged.values())


def _apply_tool_spans(spans: list[Span], timed_calls: list[tuple[int, ToolCall]]) -> list[tuple[int, ToolCall]]:
    """Complete the calls from the spans of their execution, and give those that the messages did not have."""
    unmatched: dict[str, list[tuple[int, ToolCall]]] = {}
    for made_at, call in timed_calls:
        unmatched.setdefault(call.name, []).append((made_at, call))
    further = []
    for span in spans:
        name = str(span.get("gen_ai.tool.name", "tool.name", "traceloop.entity.name") or span.name)
        if name.startswith("(merged"):  # ADK adds a span that sums up parallel calls.
            continue
        call_id = span.get("gen_ai.tool.call.id", "tool.id", "tool_call.id")
        arguments = span.get(
            *("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args", "tool_arguments"),
            *("input.value", "traceloop.entity.input"),
        )
        name = name.removeprefix("execute_tool ")
        match = _take_match(unmatched.get(name, []), call_id, arguments)
        call = match or ToolCall(call_id, name, arguments)
        if match is None:
            further.append((span.start, call))
        result = span.get(
            *("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response", "tool_response"),
            *("output.value", "traceloop.entity.output"),
        )
        output, says_failed = unwrap_result(result)
        call.failed = call.failed or says_failed or span.error is not None
        # An exception's message is nearer to the cause than what a framework then tells the model.
        call.output = _exception_message(span) or call.output or output or span.error or ""
    return further


def _take_match(calls: list[tuple[int, ToolCall]], call_id: Any, arguments: Any) -> ToolCall | None:
    """Remove and give the call with this id, else the first with these arguments, else the first."""

    def parsed(value: Any) -> Any:
        return read_json(value) if isinstance(value, str) else value

    # Spans come in about the order of their calls, so only parallel ones need be searched.
    near = [call for _, call in calls[:100]]
    by_id = [index for index, call in enumerate(near) if call_id and call.id == call_id]
    candidates = by_id or [index for index, call in enumerate(near) if not (call_id and call.id)]
    if not candidates:
        return None
    wanted = parsed(arguments)
    return calls.pop(next((index for index in candidates if parsed(near[index].arguments) == wanted), candidates[0]))[1]


def _exception_message(span: Span) -> str | None:
    messages = (attributes.get("exception.message") for _, attributes in span.events)
    return next((str(message) for message in messages if message), None) if span.error is not None else None


def _innermost(chosen: list[Span], spans: list[Span]) -> list[Span]:
    """Without the spans that only wrap another of them, as a framework's span wraps that of its client library.

    A tool's span wraps only one of the same name: it may also run an agent that has tools of its own.
    """
    by_id, wrappers = {span.id: span for span in spans}, set()
    for span in chosen:
        visited = {span.id}
        parent = by_id.get(span.parent)
        while parent and parent.id not in visited and len(visited) < 50:
            visited.add(parent.id)
            names = ("gen_ai.tool.name", "tool.name")
            if span.is_tool and parent.is_tool and parent.get(*names) == span.get(*names):
                wrappers.add(parent.id)
            elif not span.is_tool and parent.is_tool:
                break
            elif not span.is_tool:
                wrappers.add(parent.id)
            parent = by_id.get(parent.parent)
    return [span for span in chosen if span.id not in wrappers]


def _tokens(span: Span) -> int:
    usage = {
        "input_tokens": span.get("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
        "output_tokens": span.get(
            "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"
        ),
        "total_tokens": span.get("llm.token_count.total", "gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
    }
    return count_tokens({name: to_integer(count) for name, count in usage.items()})


def _messages(span: Span) -> tuple[list[Any], list[Any]]:
    """The messages that went to a model and those that came back, from the first convention that has any."""
    attributes = {key: value for _, event in span.events for key, value in event.items()} | span.attributes

    def structured(*names: str) -> Any:
        value = first_of(attributes, *names)
        return read_json(value) if isinstance(value, str) else value

    def as_list(value: Any, *keys: str) -> list[Any]:
        value = first_of(value, *keys) if isinstance(value, dict) else value
        return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict)]

    event_inputs, event_outputs = _event_messages(span)
    inputs = (
        as_list(structured("gen_ai.input.messages", "gen_ai.prompt"), "messages")
        or _indexed(attributes, "gen_ai.prompt.")
        or _indexed(attributes, "llm.input_messages.")
        or as_list(structured("gcp.vertex.agent.llm_request"), "contents")
        or event_inputs
        or list(filter(is_message, as_list(structured("input.value"), "messages", "input")))
    )
    outputs = (
        as_list(structured("gen_ai.output.messages", "gen_ai.completion"), "messages")
        or _indexed(attributes, "gen_ai.completion.")
        or _indexed(attributes, "llm.output_messages.")
        or as_list(structured("gcp.vertex.agent.llm_response"), "content")
        or event_outputs
    )
    if inputs and not outputs and not span.is_model_call and isinstance(answer := attributes.get("output.value"), str):
        outputs = list(filter(is_message, as_list(structured("output.value"), "messages")))[-1:] or [
            {"content": answer}
        ]
    return [
        message if is_message(message) or "type" in message else {"role": USER} | message for message in inputs
    ], outputs


def _event_messages(span: Span) -> tuple[list[Any], list[Any]]:
    """An earlier convention had an event for each message, such as gen_ai.user.message."""
    inputs, outputs = [], []
    for name, attributes in span.events:
        body = {
            key: (read_json(value) or value) if isinstance(value, str) else value for key, value in attributes.items()
        }
        if role := re.fullmatch(r"gen_ai\.(\w+)\.message", name):
            inputs.append({"role": role[1]} | body)
        elif name == "gen_ai.choice":
            message = body.get("message", body.get("content"))
            outputs.append(message if isinstance(message, dict) else {"content": message})
    return inputs, outputs


def _indexed(attributes: dict[str, Any], prefix: str) -> list[Any]:
    """The messages that are flattened into attributes such as `gen_ai.prompt.0.tool_calls.1.name`."""
    tree: dict[str, Any] = {}
    for key, value in attributes.items():
        if key.startswith(prefix):
            *path, last = key[len(prefix) :].split(".", MAX_KEY_DEPTH)
            node = tree
            for step in path:
                if not isinstance(node.get(step), dict):
                    node[step] = {}
                node = node[step]
            node[last] = value
    numbered = _numbered_to_lists({key: node for key, node in tree.items() if key.isdecimal()})
    messages = [node.get("message", node) for node in numbered or () if isinstance(node, dict)]
    messages = [message for message in messages if isinstance(message, dict)]
    for message in messages:
        # Blocks of content are given as JSON text.
        blocks = read_json(content) if isinstance(content := message.get("content"), str) else None
        if isinstance(blocks, list) and blocks and all(isinstance(block, dict) and "type" in block for block in blocks):
            message["content"] = content if message.get("role") == "tool" else blocks
    return messages


def _numbered_to_lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_numbered_to_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _numbered_to_lists(value) for key, value in node.items()}
