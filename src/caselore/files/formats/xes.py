"""XES, the XML format of process mining, in which a log holds traces and a trace holds events."""

import re
from collections.abc import Iterator
from xml.parsers import expat

from caselore.cases import limits
from caselore.files.events import Event, read_events
from caselore.files.formats import Format
from caselore.files.options import Options
from caselore.files.source import Source
from caselore.files.streams import Stream, xml_parser
from caselore.files.values import TYPED

_ROOT = re.compile(rb"<(\w+:)?log[\s>]")
_SCALARS = ("string", "date", "int", "float", "boolean", "id")
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d{1,40})?([eE][-+]?\d{1,2})?", re.ASCII)
_OWN_KEYS = ("concept:name", "time:timestamp", "org:resource", "lifecycle:transition")


def _recognize(stream: Stream, options: Options) -> bool:
    # Without its zero bytes, the markup of UTF-16 reads as ASCII.
    head = stream.head().replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
    return head.startswith(b"<") and bool(_ROOT.search(head))


def _read(stream: Stream, options: Options) -> Source:
    return read_events(stream, _Reader(stream, options).events(), options)


class _Reader:
    """Streams the events out of a file, a trace at a time."""

    def __init__(self, stream: Stream, options: Options) -> None:
        self._stream = stream
        named = dict(options.roles)
        self._case_key, self._activity_key = (named.get(role, "concept:name") for role in ("id", "activity"))
        self._time_key, self._agent_key = named.get("date", "time:timestamp"), named.get("agent", "org:resource")
        self._parser = xml_parser(stream)
        self._parser.StartElementHandler, self._parser.EndElementHandler = self._start, self._end
        self._path: list[str] = []
        self._trace: dict[str, str] = {}
        self._events: list[tuple[int, dict[str, str]]] = []
        self._ready: list[Event] = []
        self._traces = self._unread = 0

    def events(self) -> Iterator[Event]:
        try:
            for block in self._stream.blocks():
                self._unread += len(block)
                self._parser.Parse(block)
                if self._unread > 2 * limits.LINE_CHARS:
                    raise self._error(
                        f"a tag or a comment is longer than the limit of {limits.LINE_CHARS:,} characters."
                    )
                yield from self._ready
                self._ready.clear()
            self._parser.Parse(b"", True)
        except expat.ExpatError as error:
            raise self._stream.error(f"not valid XML ({expat.ErrorString(error.code)}).", error.lineno) from None
        except LookupError:
            raise self._error("the encoding that it declares is unknown.") from None
        yield from self._ready

    def _error(self, message: str) -> Exception:
        return self._stream.error(message, self._parser.CurrentLineNumber)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        tag, self._unread = tag.rpartition(":")[2], 0
        holder = self._path[1:]
        self._path.append(tag)
        if len(self._path) > limits.NESTING:
            raise self._error(f"elements are nested more than {limits.NESTING} levels deep.")
        if tag == "trace" and not holder:
            self._trace, self._events = {}, []
        elif tag == "event" and holder == ["trace"]:
            self._events.append((self._parser.CurrentLineNumber, {}))
        elif tag in _SCALARS and holder in (["trace"], ["trace", "event"]) and attributes.get("key", "").strip():
            value = attributes.get("value", "").strip()
            cell = TYPED + value if tag == "float" and _JSON_NUMBER.fullmatch(value) else value
            if cell and cell.lower() != "nan":
                (self._trace if holder == ["trace"] else self._events[-1][1])[attributes["key"].strip()] = cell

    def _end(self, tag: str) -> None:
        if self._path.pop() != "trace" or len(self._path) != 1:
            return
        self._traces += 1
        case = self._trace.pop(self._case_key, f"trace {self._traces}")
        shared = {f"case:{key}": cell for key, cell in self._trace.items()}
        if not self._events:
            self._stream.note("Left out the traces that have no events.")
        for line, own in self._events:
            if self._activity_key not in own:
                raise self._stream.error(f"the event has no {self._activity_key}, which is its activity.", line)
            activity, time, agent = (own.get(key) for key in (self._activity_key, self._time_key, self._agent_key))
            used = (self._activity_key, self._time_key, self._agent_key, *_OWN_KEYS)
            attributes = shared | {key: cell for key, cell in own.items() if key not in used}
            transition = own.get("lifecycle:transition", "")
            self._ready.append(Event(line, case, str(activity), time, None, agent, transition, attributes))


FORMATS = (Format(name="xes", suffixes=(".xes",), read=_read, recognize=_recognize, binary=True),)
