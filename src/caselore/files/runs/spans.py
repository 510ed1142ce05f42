"""Spans, from traces as OTLP JSON, Tempo and Jaeger export them."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from caselore.files.runs.conversations import first_of

_RESOURCE_KEYS = ("resourceSpans", "resource_spans", "batches")
_SCOPE_KEYS = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
MODEL_KEYS = ("gen_ai.response.model", "llm.model_name", "gen_ai.request.model")
_HEX = re.compile(r"[0-9a-fA-F]+")
MAX_KEY_DEPTH = 12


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
        return self.get(*MODEL_KEYS, "gen_ai.input.messages", "gen_ai.prompt.0.content") is not None


def is_traces(values: list[Any]) -> bool:
    return any(_otlp_resources(value) or _jaeger_traces(value) for value in values)


def read_spans(value: Any, line: int) -> Iterator[Span]:
    """The spans in one JSON value of an export."""
    yield from _otlp_spans(value, line)
    yield from _jaeger_spans(value, line)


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
                start=to_integer(first_of(raw, "startTimeUnixNano", "start_time_unix_nano")) // 1000,
                end=to_integer(first_of(raw, "endTimeUnixNano", "end_time_unix_nano")) // 1000,
                error=str(status.get("message") or attributes.get("error.type", "")) if failed else None,
                attributes=attributes,
                events=[(str(event.get("name")), _otlp_attributes(event)) for event in _mappings(raw, "events")],
                line=line,
            )


def _otlp_attributes(holder: Any, key: str = "attributes", depth: int = 0) -> dict[str, Any]:
    return {str(pair.get("key")): _otlp_value(pair.get("value"), depth) for pair in _mappings(holder, key)}


def _otlp_value(typed: Any, depth: int) -> Any:
    if not isinstance(typed, dict) or depth > MAX_KEY_DEPTH:
        return None
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_otlp_value(item, depth + 1) for item in _mappings(value, "values")]
    if kind.startswith("kvlist"):
        return _otlp_attributes(value, "values", depth + 1)
    # JSON cannot hold every 64-bit integer, so OTLP writes them as text.
    return to_integer(value) if kind.startswith("int") else value if isinstance(value, str | int | float) else None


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
            start = to_integer(raw.get("startTime"))
            yield Span(
                trace=_hex_id(raw.get("traceID", trace.get("traceID"))),
                id=_hex_id(raw.get("spanID")),
                parent=next((_hex_id(reference.get("spanID")) for reference in _mappings(raw, "references")), ""),
                name=str(raw.get("operationName", "")),
                start=start,
                end=start + to_integer(raw.get("duration")),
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


def to_integer(value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(number := int(value)) < 2**63:
            return number
    return 0
