"""A conversation between a user, a model and its tools, from chat messages in any of the usual forms.

The forms are those of OpenAI (Chat Completions and Responses), Anthropic, Gemini, Bedrock, LangChain, and the
OpenTelemetry conventions for generative AI. They differ in little but their names, so one reader takes them all.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from caselore.cases.literals import fold, read_json, read_number
from caselore.cases.validation import is_number

USER, ASSISTANT, TOOL, SYSTEM = "user", "assistant", "tool", "system"
_ROLES = (
    dict.fromkeys(["user", "human"], USER)
    | dict.fromkeys(["assistant", "ai", "model"], ASSISTANT)
    | dict.fromkeys(["tool", "function"], TOOL)
    | dict.fromkeys(["system", "developer"], SYSTEM)
)
_CONTENT_KEYS = ("content", "parts", "contents")
# The keys under which a part of a message nests a call or a result, where it has no `type` to say so.
_NESTED_CALLS = ("function_call", "functionCall", "toolUse", "tool_call")
_NESTED_RESULTS = ("function_response", "functionResponse", "toolResult")
_CALL_TYPE = re.compile(r"(\w+_)?tool_use|\w+_call|tool-call")
_RESULT_TYPE = re.compile(r"(\w+_)?tool_result|\w+_call_(output|response)|tool-(result|return)")
_THOUGHT_TYPES = ("reasoning", "thinking", "redacted_thinking")
# Frameworks get a structured answer by offering the model a tool of this name.
_ANSWER_TOOLS = ("final_result", "final_answer", "StructuredOutput")

_THANKS = re.compile(
    r"""(?ix) \W* (?:
        you(?:['’]re|[ ]are)[ ](?:very[ ]|most[ ]|so[ ])?welcome | thanks?\b | (?:my|it['’]s[ ]been[ ]a)[ ]pleasure
      | no[ ](?:problem|worries)(?:[ ]at[ ]all)?\W*$ | any[ ]?time\W*$
      | (?:i['’]m[ ]|i[ ]am[ ])?(?:glad|happy)[ ](?:to[ ](?:help|hear|assist)|i[ ]could|that|it)\b
      | de[ ]nada | de[ ]rien | gern[ ]geschehen | gracias | merci | danke
    )"""
)
_FAREWELL = re.compile(
    r"""(?ix)
        ^\W* (?: (?:good)?bye\b | take[ ]care(?:\W*$|,) | cheers\W*$ | safe[ ]travels | talk[ ](?:to[ ]you[ ])?soon
               | (?:have|enjoy|(?:i[ ])?(?:wish|wishing|hope)[ ]you(?:[ ]have)?)[ ](?:an?|your)[ ][\w ,]{0,30}
                 (?:day|evening|night|weekend|trip|flight|journey|stay|one)\b
               | (?:i[ ])?hope[ ](?:this|that)[ ]helps | good[ ]luck | happy[ ]coding
               | (?:i|we)(?:['’](?:m|re|ll[ ]be))[ ](?:always[ ])?here[ ](?:to[ ]help|if|whenever) )
      | ^\W* (?:is[ ]there|if[ ]there(?:['’]s|[ ]is))[ ]anything[ ]else
      | ^\W* (?:if|should|please|let[ ]me[ ]know|feel[ ]free)\b .{0,80}
        (?:anything[ ]else|(?:further|more|other|any)[ ](?:assistance|help|questions)|(?:reach[ ]out|to[ ]ask)\W*$)
    """
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n+")
# A longer sentence says something, however it begins.
_MAX_PLEASANTRY_CHARS = 200
# A shorter message is a greeting or a nod, and states no task.
MIN_TASK_WORDS = 3


@dataclass(slots=True)
class Utterance:
    """What the user or the model said."""

    role: str
    text: str


@dataclass(slots=True)
class ToolCall:
    """A call, with its result once that has come. `failed` is true only if the log itself says so."""

    id: str | None
    name: str
    arguments: Any
    output: Any = None
    failed: bool = False


class Conversation:
    """What was said and done, in order.

    Attributes:
        events: The utterances and tool calls.
        instructions: The system prompt.
    """

    def __init__(self) -> None:
        self.events: list[Utterance | ToolCall] = []
        self.instructions = ""
        # Some models use one id again, so each id has a queue of the calls that still wait for a result.
        self._waiting: defaultdict[str | None, deque[ToolCall]] = defaultdict(deque)

    def add_message(self, message: Any) -> bool:
        """Take in a message, or an item of OpenAI's Responses. False if it is neither."""
        message = _unwrap_langchain(message)
        if not isinstance(message, dict):
            return False
        if (role := role_of(message)) is None:
            return self._add_part(message) or message.get("type") in _THOUGHT_TYPES
        content = first_of(message, *_CONTENT_KEYS)
        parts = content if isinstance(content, list) else [content]
        tool_parts = [part for part in parts if isinstance(part, dict) and _is_tool_part(part)]
        if role == TOOL and not tool_parts:
            self._add_result(message | {"id": message.get("tool_call_id", message.get("id"))}, content)
            return True
        text = content_text([part for part in parts if not (isinstance(part, dict) and _is_tool_part(part))])
        if role == SYSTEM:
            self.instructions += text
        # Text that comes beside tool results is the harness's, not the user's.
        elif role == ASSISTANT or not tool_parts:
            self.say(role, text or content_text(message.get("refusal")))
        for part in tool_parts:
            self._add_part(part)
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else [message.get("function_call")]:
            # LangChain lists a call in both places.
            if isinstance(call, dict) and not (tool_parts and self._waiting.get(_call_id(call))):
                self._add_call(call.get("tool_call", call))
        return True

    def say(self, role: str, text: str) -> None:
        """Add an utterance. A reply that was logged in pieces is joined."""
        last = self.events[-1] if self.events else None
        if not (text := text.strip()):
            return
        if role == ASSISTANT and isinstance(last, Utterance) and last.role == ASSISTANT:
            last.text += f"\n\n{text}"
        else:
            self.events.append(Utterance(role, text))

    def _add_part(self, part: dict[str, Any]) -> bool:
        kind = str(part.get("type"))
        if isinstance(result := first_of(part, *_NESTED_RESULTS), dict) or _RESULT_TYPE.fullmatch(kind):
            result = result if isinstance(result, dict) else part
            self._add_result(result, first_of(result, "content", "output", "response", "result"))
        elif isinstance(call := first_of(part, *_NESTED_CALLS), dict) or _CALL_TYPE.fullmatch(kind):
            self._add_call(call if isinstance(call, dict) else part)
        else:
            return False
        return True

    def _add_call(self, raw: Any) -> None:
        if not isinstance(raw, dict):
            return
        function = nested if isinstance(nested := first_of(raw, "function", "custom"), dict) else raw
        name = first_of(function, "name", "toolName") or str(raw.get("type", "tool")).removesuffix("_call")
        call = ToolCall(_call_id(raw), str(name), first_of(function, "arguments", "input", "args", "action"))
        self.events.append(call)
        self._waiting[call.id].append(call)
        # A tool that the provider runs has its result in the same item.
        if (inline := first_of(raw, "error", "output")) is not None:
            self._add_result(raw | {"is_error": bool(raw.get("error"))}, inline)

    def _add_result(self, raw: dict[str, Any], output: Any) -> None:
        queue = self._waiting.get(call_id := _call_id(raw))
        if not queue and (call_id is None or self._waiting.get(None)):
            # With no id to go by, results come in the order of their calls.
            queue = next((calls for calls in self._waiting.values() if calls), None)
        if not queue:
            return
        # A call whose result never came must not take that of a later one with its id.
        call = queue.popleft() if call_id is None or queue[0].id is None else queue.pop()
        if not queue:
            del self._waiting[call.id]
        call.output, says_failed = unwrap_result(output)
        call.failed = says_failed or _says_failed(raw)

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls, but for those that only carry the answer."""
        return [event for event in self.events if isinstance(event, ToolCall) and event.name not in _ANSWER_TOOLS]

    def said_by(self, role: str) -> list[str]:
        return [event.text for event in self.events if isinstance(event, Utterance) and event.role == role]

    def task(self) -> str | None:
        """The user's first message that is more than a greeting."""
        requests = self.said_by(USER)
        return next((text for text in requests if count_words(text) >= MIN_TASK_WORDS), "\n\n".join(requests) or None)

    def solution(self) -> Any:
        """The last answer that has any substance, without its closing pleasantries.

        Text that leads up to a tool call is no answer, and neither is a reply that only returns the user's thanks.
        """
        events = self.events
        for index in reversed(range(len(events))):
            event, following = events[index], events[index + 1 : index + 2]
            if isinstance(event, ToolCall):
                if event.name in _ANSWER_TOOLS and not event.failed:
                    is_json = isinstance(event.arguments, str) and read_json(event.arguments) is not None
                    return read_json(event.arguments) if is_json else event.arguments
            elif event.role == ASSISTANT and not any(isinstance(later, ToolCall) for later in following):
                reports_work = index > 0 and isinstance(events[index - 1], ToolCall)
                answered_before = any(map(_is_reply, events[max(index - 2, 0) : index]))
                is_courtesy = answered_before and not reports_work and _is_courtesy(event.text, events[index - 1])
                if not is_courtesy and (answer := strip_pleasantries(event.text)):
                    return answer
        return None


@dataclass(kw_only=True)
class LoggedRun:
    """One piece of work, as a log tells of it.

    Attributes:
        conversation: What was said and done.
        line: Where it starts in its file.
        id: Its id, if the log gives one.
        problem: The task, if that is not simply the conversation's.
        model: The model that did the work.
        tokens: How many tokens that took, or 0 if the log does not say.
        started: When it began, as ISO 8601 text or as a count since 1970.
        fields: All that the log says about it, by name, which the caller may give a role.
        meta: The fields that are kept even if the caller does not name them.
    """

    conversation: Conversation = field(default_factory=Conversation)
    line: int
    id: str | None = None
    problem: str | None = None
    model: str | None = None
    tokens: int = 0
    started: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    meta: dict[str, Any] = field(default_factory=dict)


class Skipped:
    """A tally of what a reader left out, by reason, with where each reason first arose."""

    def __init__(self) -> None:
        self.file = ""
        self._counts = Counter[str]()
        self._first: dict[str, str] = {}

    def add(self, what: str, line: int | None = None) -> None:
        """Count one more of `what`, a phrase such as "line that is not valid JSON"."""
        self._counts[what] += 1
        self._first.setdefault(what, ", ".join(filter(None, [self.file, f"line {line}" if line else ""])))

    def notes(self) -> Iterable[str]:
        for what, count in self._counts.items():
            place = f" ({self._first[what]})" if self._first[what] else ""
            more = f", and {count - 1:,} more like it" if count > 1 else ""
            yield f"Skipped a {what}{place}{more}."


def first_of(mapping: dict[str, Any], *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    return next((mapping[key] for key in keys if mapping.get(key) is not None), None)


def role_of(message: dict[str, Any]) -> str | None:
    role = first_of(message, "role", "type")
    return _ROLES.get(fold(role[:50]).removesuffix(".")) if isinstance(role, str) else None


def is_message(value: Any) -> bool:
    """Whether a JSON value is a chat message: it has a known role, and content or tool calls."""
    value = _unwrap_langchain(value)
    return (
        isinstance(value, dict) and bool(role_of(value)) and not value.keys().isdisjoint((*_CONTENT_KEYS, "tool_calls"))
    )


def count_tokens(usage: Any) -> int:
    """The tokens in a provider's record of usage. Anthropic counts cached input apart, and the others within."""
    if not isinstance(usage, dict):
        return 0
    numbers = {name: read_number(count, ".") if type(count) is str else count for name, count in usage.items()}
    counts = {name: int(count) for name, count in numbers.items() if count and is_number(count) and 0 < count < 2**53}
    parts = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens")
    cached = ("cache_creation_input_tokens", "cache_read_input_tokens")
    return counts.get("total_tokens") or sum(counts.get(name, 0) for name in (*parts, *cached))


def count_words(text: str) -> int:
    """About how many words a text has. A script without spaces takes two characters for one."""
    start = text[:200]
    return max(len(start.split()), sum(character > "\u2e7f" for character in start) // 2)


def content_text(content: Any) -> str:
    """The text in a message's content, leaving out images, files and the model's reasoning."""
    if isinstance(content, list):
        return "\n".join(filter(None, (content_text(part) for part in content if not isinstance(part, list))))
    if isinstance(content, dict):
        part = nested if isinstance(nested := content.get("message_content"), dict) else content
        is_text = str(part.get("type", "text")).endswith("text") and not part.get("thought")
        content = first_of(part, "text", "content") if is_text else None
    return content if isinstance(content, str) else ""


def unwrap_result(output: Any) -> tuple[Any, bool]:
    """A tool's result out of the envelope that MCP or a framework puts it in, and whether that marks it as an error."""
    parsed = read_json(output) if isinstance(output, str) and len(output) < 1_000_000 else output
    envelope = _unwrap_langchain(parsed)
    if isinstance(envelope, dict) and (role_of(envelope) == TOOL or _is_blocks(envelope.get("content"))):
        content = envelope.get("content")
        return content_text(content) if _is_blocks(content) else content or "", _says_failed(envelope)
    if _is_blocks(parsed):
        return content_text(parsed), False
    return "" if output is None else output, False


def _is_blocks(value: Any) -> bool:
    """Whether a value is a list of content blocks, and not a list that a tool gave as its data."""
    if not isinstance(value, list) or not value:
        return False
    return all(
        isinstance(block, dict) and (str(block.get("type")).endswith(("text", "image")) or block.keys() == {"text"})
        for block in value
    )


def _says_failed(raw: dict[str, Any]) -> bool:
    return raw.get("is_error") is True or raw.get("isError") is True or raw.get("status") in ("error", "failed")


def _call_id(raw: dict[str, Any]) -> str | None:
    call_id = first_of(raw, "tool_call_id", "tool_use_id", "call_id", "toolUseId", "toolCallId", "id")
    return str(call_id) if isinstance(call_id, str | int) and call_id != "" else None


def _is_tool_part(part: dict[str, Any]) -> bool:
    kind = str(part.get("type"))
    is_nested = isinstance(first_of(part, *_NESTED_CALLS, *_NESTED_RESULTS), dict)
    return is_nested or bool(_CALL_TYPE.fullmatch(kind) or _RESULT_TYPE.fullmatch(kind))


def _unwrap_langchain(message: Any) -> Any:
    """LangChain saves a message's fields under "data" or "kwargs"."""
    if isinstance(message, dict) and "content" not in message:
        fields = message.get("kwargs") if "lc" in message else message.get("data") if role_of(message) else None
        if isinstance(fields, dict) and "content" in fields:
            return {"type": message.get("type")} | fields
    return message


def _is_reply(event: Utterance | ToolCall) -> bool:
    return isinstance(event, Utterance) and event.role == ASSISTANT


def _is_courtesy(reply: str, before: Utterance | ToolCall) -> bool:
    """Whether a reply only returns thanks: it opens as such replies do, and the user had asked nothing."""
    asked = isinstance(before, Utterance) and "?" in before.text
    opening = _SENTENCE_END.split(reply, maxsplit=1)[0]
    thanked = isinstance(before, Utterance) and "thank" in before.text.lower()
    return not asked and bool(_THANKS.match(opening)) and (thanked or not opening.lower().startswith("thank"))


def strip_pleasantries(text: str) -> str:
    """A reply without the thanks that open it, or the offers and farewells that close it.

    >>> strip_pleasantries("You're welcome! The refund is $40. Let me know if you need anything else. Goodbye!")
    'The refund is $40.'
    """
    breaks = list(_SENTENCE_END.finditer(text))
    spans = deque(
        zip([0, *(match.end() for match in breaks)], [*(match.start() for match in breaks), len(text)], strict=True)
    )

    def is_pleasantry(span: tuple[int, int]) -> bool:
        sentence = text[span[0] : span[1]]
        # A figure or a piece of code makes it part of the answer.
        if len(sentence) > _MAX_PLEASANTRY_CHARS or re.search(r"[\d`]", sentence):
            return False
        is_thanks = _THANKS.match(sentence) and not re.match(r"(?i)\W*thanks to\b", sentence)
        return not sentence.strip() or bool(is_thanks or _FAREWELL.search(sentence))

    while spans and is_pleasantry(spans[-1]):
        spans.pop()
    while spans and is_pleasantry(spans[0]):
        spans.popleft()
    return text[spans[0][0] : spans[-1][1]] if spans else ""
