"""OpenTelemetry traces of agents, as OTLP JSON, Tempo and Jaeger export them.

Spans are read by the GenAI conventions, current and older, and by those of OpenInference and Google's ADK.
"""

import base64
import pickle
import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
    Run,
    Skipped,
    ToolCall,
    Utterance,
    count_tokens,
    first_of,
    is_message,
    unwrap_result,
)

_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_MODEL_KEYS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
# The attributes that every run keeps as meta, under shorter names.
_META = {
    "service": ("service.name",),
    "session": ("gen_ai.conversation.id", "session.id"),
    "agent_name": ("gen_ai.agent.name", "agent.name"),
}
_HEX = re.compile(r"[0-9a-fA-F]+")
_MAX_KEY_DEPTH = 12


@dataclass(slots=True)
class Span:
    """A span, whichever export it came from. Times are in microseconds, and `error` is None if it did not fail."""

    trace: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    error: str | None
    attributes: dict[str, Any]
    events: list[tuple[str, dict[str, Any]]]
    line: int

    def get(self, *names: str) -> Any:
        return first_of(self.attributes, *names)

    @property
    def is_tool(self) -> bool:
        kind = self.get("openinference.span.kind", "traceloop.span.kind", "gen_ai.operation.name")
        return kind in ("TOOL", "tool", "execute_tool") or (kind is None and "gen_ai.tool.name" in self.attributes)

    @property
    def is_model_call(self) -> bool:
        if kind := self.get("openinference.span.kind"):
            return bool(kind == "LLM")
        if operation := self.get("gen_ai.operation.name", "llm.request.type"):
            return operation in ("chat", "text_completion", "completion", "generate_content")
        return self.get(*_MODEL_KEYS, "gen_ai.input.messages", "gen_ai.prompt.0.content") is not None


def is_traces(values: list[Any]) -> bool:
    return any(_otlp_resources(value) or _jaeger_traces(value) for value in values)


class Traces:
    """Gathers spans, since an exporter may spread one trace over many lines or files. They wait in a temporary file."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE spans (trace, id, start, span, PRIMARY KEY (trace, id))")

    def add(self, values: Iterable[tuple[int, Any]], skipped: Skipped) -> None:
        for line, value in values:
            if not is_traces([value]):
                skipped.add("record that holds no spans", line)
            for span in (*_otlp_spans(value, line), *_jaeger_spans(value, line)):
                row = (span.trace, span.id, span.start, pickle.dumps((skipped.file, span)))
                self._db.execute("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?)", row)

    def runs(self, skipped: Skipped) -> Iterator[Run]:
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


# From a trace's spans to a run


def _trace_run(spans: list[Span]) -> tuple[Run | None, bool]:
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
    models = (span.get(*_MODEL_KEYS) for span in (*reversed(with_messages), *reversed(model_calls)))
    run = Run(conversation=conversation, line=spans[0].line, id=spans[0].trace, problem=thread_problem(first.requests))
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
    return count_tokens({name: _integer(count) for name, count in usage.items()})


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
            *path, last = key[len(prefix) :].split(".", _MAX_KEY_DEPTH)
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


# From an export to spans


def _mappings(holder: Any, *keys: str) -> list[dict[str, Any]]:
    """The objects that `holder` lists under the first of these keys."""
    items = first_of(holder, *keys) if isinstance(holder, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _otlp_resources(value: Any) -> list[dict[str, Any]]:
    # The APIs of Tempo and Jaeger wrap a trace in one more object.
    holders = (value, first_of(value, "trace", "result")) if isinstance(value, dict) else ()
    resources = (resource for holder in holders for resource in _mappings(holder, *_RESOURCE_KEYS))
    return [resource for resource in resources if _mappings(resource, *_SCOPE_KEYS)]


def _otlp_spans(value: Any, line: int) -> Iterator[Span]:
    for resource in _otlp_resources(value):
        shared = _otlp_attributes(resource.get("resource"))
        for raw in (raw for scope in _mappings(resource, *_SCOPE_KEYS) for raw in _mappings(scope, "spans")):
            status = raw["status"] if isinstance(raw.get("status"), dict) else {}
            attributes = shared | _otlp_attributes(raw)
            failed = status.get("code") in (2, "2", "STATUS_CODE_ERROR", "ERROR") or "error.type" in attributes
            yield Span(
                trace=_hex_id(first_of(raw, "traceId", "trace_id")),
                id=_hex_id(first_of(raw, "spanId", "span_id")),
                parent=_hex_id(first_of(raw, "parentSpanId", "parent_span_id")),
                name=str(raw.get("name", "")),
                start=_integer(first_of(raw, "startTimeUnixNano", "start_time_unix_nano")) // 1000,
                end=_integer(first_of(raw, "endTimeUnixNano", "end_time_unix_nano")) // 1000,
                error=str(status.get("message") or attributes.get("error.type", "")) if failed else None,
                attributes=attributes,
                events=[(str(event.get("name")), _otlp_attributes(event)) for event in _mappings(raw, "events")],
                line=line,
            )


def _otlp_attributes(holder: Any, key: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {str(pair.get("key")): _otlp_value(pair.get("value"), depth) for pair in _mappings(holder, key)}


def _otlp_value(typed: Any, depth: int) -> Any:
    if not isinstance(typed, dict) or depth > _MAX_KEY_DEPTH:
        return None
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_otlp_value(item, depth + 1) for item in _mappings(value, "values")]
    if kind.startswith("kvlist"):
        return _otlp_attributes(value, "values", depth + 1)
    # JSON cannot hold every 64-bit integer, so OTLP writes them as text.
    return _integer(value) if kind.startswith("int") else value if isinstance(value, str | int | float) else None


def _jaeger_traces(value: Any) -> list[dict[str, Any]]:
    traces = _mappings(value, "data") or [value]
    return [trace for trace in traces if any("spanID" in span for span in _mappings(trace, "spans")[:1])]


def _jaeger_spans(value: Any, line: int) -> Iterator[Span]:
    for trace in _jaeger_traces(value):
        processes = trace["processes"] if isinstance(trace.get("processes"), dict) else {}
        for raw in _mappings(trace, "spans"):
            process = processes.get(str(raw.get("processID"))) or raw.get("process")
            service = {"service.name": process.get("serviceName")} if isinstance(process, dict) else {}
            tags = service | _jaeger_tags(process, "tags") | _jaeger_tags(raw, "tags")
            failed = tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true")
            logs = [_jaeger_tags(log, "fields") for log in _mappings(raw, "logs")]
            start = _integer(raw.get("startTime"))
            yield Span(
                trace=_hex_id(raw.get("traceID", trace.get("traceID"))),
                id=_hex_id(raw.get("spanID")),
                parent=next((_hex_id(reference.get("spanID")) for reference in _mappings(raw, "references")), ""),
                name=str(raw.get("operationName", "")),
                start=start,
                end=start + _integer(raw.get("duration")),
                error=str(tags.get("otel.status_description", "")) if failed else None,
                attributes=tags,
                events=[(str(log.pop("event", "")), log) for log in logs],
                line=line,
            )


def _jaeger_tags(holder: Any, key: str) -> dict[str, Any]:
    tags = ((str(tag.get("key")), tag.get("value")) for tag in _mappings(holder, key))
    return {name: value for name, value in tags if isinstance(value, str | int | float)}


def _hex_id(value: Any) -> str:
    """An id in hex, as OTLP JSON and Jaeger write it. Tempo and plain protobuf JSON write it in base64."""
    text = str(value or "")
    if not _HEX.fullmatch(text) and text.endswith("="):
        with suppress(ValueError):
            return base64.b64decode(text, validate=True).hex()
    return text.lower().encode("ascii", "replace").decode()


def _integer(value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(number := int(value)) < 2**63:
            return number
    return 0
