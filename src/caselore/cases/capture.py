"""What is kept of an agent's run: its tool calls as steps, masked and bounded, and its turn as a problem."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import msgspec

from caselore.cases import limits, validation
from caselore.cases.errors import InputError, quote
from caselore.cases.format import replace_surrogates
from caselore.cases.records import Step
from caselore.cases.redaction import mask_credentials, mask_json

Redactor = Callable[[str], str]

# An output is kept to show what a step did, and an error to be recognised again, so an error gets more room.
OUTPUT_CHARS = 1_000
ERROR_CHARS = 2_000
ARGUMENT_CHARS = 1_000
_ARGUMENTS_BYTES = 8_000
_MAX_ARGUMENTS = 50
_MAX_DEPTH = 8
# A long run must not take all of a case's room, and each brief that shows it has to read it.
_PLAN_BYTES = limits.CASE_BYTES // 4
# Text is masked before it is cut, so that no credential is cut out of recognition. This much beyond the cut is enough.
_MASKING_MARGIN = 8_000
_GAP = " […] "

_EARLIER_TURNS = 2  # Beside the opening message: enough to follow a change of subject.
_EARLIER_TURN_CHARS = 600
_TURN_BREAK = "\n\n"
_WORD = re.compile(r"\w+")
# A message made of these alone greets, agrees, declines or thanks, and so could be said in any thread.
_SMALL_TALK_WORDS = """a absolutely agree agreed ahead all alright and approve approved be can carry confirm confirmed
    continue cool correct course d do don exactly fine for go good great hello hey hi i is it just let like ll looks lot
    m me morning much no nope not now of ok okay on perfect please proceed right s so sounds sure t thank thanks that
    the there this to very with would y yeah yep yes you"""
_SMALL_TALK = frozenset(_SMALL_TALK_WORDS.split())

# How tools begin a result that is an error, and how shells end one.
_ERROR_START = re.compile(
    r"""(?x) \s* (?:
        (?:<tool_use_error>|Traceback[ ]\(most[ ]recent|An[ ]error[ ]occurred|npm[ ](?:ERR!|error)|\W?ERR_[A-Z_]+)
      | \[?(?i:error|fatal|exception|failed|failure)\]?
        (?: [ ]*(?:[:!(\[]|-[ ]|\Z) | [ ](?:to|while|with|in|executing|calling|running)\b )
      | (?:ERROR|FAILED|FATAL)\b
      | [\w.]{1,100}(?:Error|Exception)(?:[:(]|\Z)
      | (?i:command|tool|request)[ ](?:call[ ]|execution[ ])?(?:failed|timed[ ]out)
      | (?:[^\s:]{1,100}:[ ]){1,3}(?:line[ ]\d+:[ ])?(?:[^\n:]{1,200}:[ ])?
        (?:command[ ]not[ ]found|No[ ]such[ ]file[ ]or[ ]directory|Permission[ ]denied)
    )"""
)
_EXIT_CODE = re.compile(
    r"(?im)^\W{0,3}(?:(?:process|command) )?(?:exit(?:ed)?(?: with)?(?: (?:code|status))?|return ?code)[:= ]+(-?\d+)\b"
)
_EXIT_CODE_KEYS = ("exit_code", "exitCode", "returncode", "return_code")
_HTTP_STATUS_KEYS, _HTTP_ERRORS = ("status", "status_code", "statusCode"), range(400, 600)
_SEARCHED_CHARS = 300  # An exit code stands at the start or the end. One in the middle belongs to what was printed.


class Capture:
    """Masks and bounds what a run did, before it is stored.

    Args:
        redact: True masks what looks like a credential. A function from text to text is applied as well. False masks
            nothing.
        capture: Whether steps keep their arguments, output and error. If False, they keep only their name and verdict.

    Raises:
        InputError: An argument is of another type.
    """

    def __init__(self, redact: bool | Redactor = True, capture: bool = True) -> None:
        if not callable(redact) and not isinstance(redact, bool):
            raise InputError(f"redact must be True, False or a function from text to text, not {quote(redact)}.")
        self._redact = redact
        self.keeps_details = validation.boolean(capture, "capture")

    def text(self, text: str) -> str:
        """Text, masked. If the caller's redactor fails, this raises `InputError`, so that the text is not stored."""
        if self._redact is False:
            return text
        masked = mask_credentials(text)
        if self._redact is True:
            return masked
        try:
            redacted = self._redact(masked)
        except Exception as error:
            # Only the type, since the message may hold the text.
            raise InputError(f"The function given as redact raised {type(error).__name__}.") from None
        if not isinstance(redacted, str):
            raise InputError(f"The function given as redact must return text, not {type(redacted).__name__}.")
        return redacted

    def value(self, value: Any) -> Any:
        """A JSON value, masked."""
        return value if self._redact is False else mask_json(value, self.text)

    def excerpt(self, text: str, max_chars: int) -> str:
        """The start and end of a text, masked."""
        readable = clip(text, max_chars + 2 * _MASKING_MARGIN)
        return clip(self.text(replace_surrogates(readable)), max_chars)

    def tool_step(self, name: str, arguments: Any, output: Any = None, failed: bool | None = None) -> Step:
        """A tool call as a step, masked and bounded. The arguments are those of `raw_tool_step`."""
        return self.step(raw_tool_step(name, arguments, output, failed))

    def step(self, step: Step) -> Step:
        """A step, masked and bounded."""
        if not self.keeps_details:
            return Step(action=step.action, agent=step.agent, success=step.success)
        return replace(
            step,
            params=self._arguments(step.params),
            error=step.error and self.excerpt(step.error, ERROR_CHARS),
            output=step.output and self.excerpt(step.output, OUTPUT_CHARS),
        )

    def plan(self, steps: Iterable[Step]) -> tuple[Step, ...]:
        """Steps, masked and bounded, and together small enough for one case."""
        return fit_plan(map(self.step, steps))

    def _arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        def shorten(text: str) -> str:
            return self.excerpt(text, ARGUMENT_CHARS)

        masked: dict[str, Any] = _map_texts(params, shorten) if self._redact is False else mask_json(params, shorten)
        if _size(masked) <= _ARGUMENTS_BYTES:
            return masked
        # Large lists and objects become excerpts of their JSON.
        kept = list(masked.items())[:_MAX_ARGUMENTS]
        share = min(ARGUMENT_CHARS, _ARGUMENTS_BYTES // len(kept))
        return {name: value if _size(value) <= share else clip(_as_text(value), share) for name, value in kept}


def raw_tool_step(name: str, arguments: Any, output: Any = None, failed: bool | None = None) -> Step:
    """A tool call as a step that is not yet masked.

    Args:
        name: The tool.
        arguments: A mapping, or JSON text. Anything else is kept under the name "input".
        output: The result, as text or JSON values, or None if none came.
        failed: True if the call is known to have failed. Otherwise it failed if its output reports an error.
    """
    failed = bool(failed) or (output is not None and reports_error(output))
    text = None if output is None else clip(replace_surrogates(_as_text(output)), limits.TEXT_CHARS)
    return Step(
        action=replace_surrogates(name)[: limits.NAME_CHARS].strip() or "tool",
        success=None if output is None and not failed else not failed,
        params=_parse_arguments(arguments),
        error=(text or None) if failed else None,
        output=None if failed else text or None,
    )


def reports_error(output: Any) -> bool:
    """Whether a tool's result says that the call failed, as many do in place of raising.

    >>> [reports_error(text) for text in ("Error: no such user", '{"exit_code": 1}', "Error handling is in app.py")]
    [True, True, False]
    """
    if isinstance(output, str):
        if (parsed := _parse_object(output)) is not None:
            return reports_error(parsed)
        start, end = output[:_SEARCHED_CHARS], output[-_SEARCHED_CHARS:]
        if exit_code := _EXIT_CODE.search(start) or _EXIT_CODE.search(end):
            return exit_code[1].strip("-0") != ""
        return _ERROR_START.match(start) is not None
    if not isinstance(output, Mapping):
        return False
    metadata = output.get("metadata")
    fields = {**metadata, **output} if isinstance(metadata, Mapping) else output
    return (
        any(isinstance(fields.get(key), int) and fields[key] != 0 for key in _EXIT_CODE_KEYS)
        or any(output.get(key) for key in ("error", "is_error", "isError"))
        or any(output.get(key) is False for key in ("success", "ok"))
        or output.get("status") == "error"
        or any(isinstance(output.get(key), int) and output[key] in _HTTP_ERRORS for key in _HTTP_STATUS_KEYS)
        or _is_graphql_failure(output)
    )


def _is_graphql_failure(output: Mapping[str, Any]) -> bool:
    """Errors and nothing else. Beside other fields they may be a report's findings, or a partial result's."""
    has_content = any(value for key, value in output.items() if key not in ("errors", "extensions"))
    return isinstance(output.get("errors"), list) and bool(output["errors"]) and not has_content


def fit_plan(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Steps within a plan's room: if need be without outputs, then without what succeeded, then with no details."""
    plan = tuple(steps)
    reductions: tuple[Callable[[Step], Step], ...] = (
        lambda step: replace(step, output=None),
        lambda step: step if step.error else replace(step, params={}),
        lambda step: replace(step, params={}, error=None),
    )
    for reduce in reductions:
        if sum(_size([step.params, step.error, step.output]) for step in plan) <= _PLAN_BYTES:
            break
        plan = tuple(map(reduce, plan))
    return plan


def rejection_id(run_id: str) -> str:
    """The id of the case that holds a stored answer which this run rejected. It is part of the stored format."""
    return f"rejected-{blake2b(run_id.encode(), digest_size=16).hexdigest()}"


def thread_problem(user_messages: Sequence[str]) -> str | None:
    """The problem of a thread's last turn. Alone, "Yes, please proceed" would match every other thread that says so.

    It is the message that opened the task, the latest ones before this turn, and then this turn's own.

    >>> thread_problem(["Hello", "Refund order 1182", "Yes, please proceed"])
    'Refund order 1182\\n\\nYes, please proceed'
    """
    if not user_messages:
        return None
    *earlier, current = user_messages
    earlier = [text for text in dict.fromkeys(earlier) if text != current and not _is_small_talk(text)]
    context = earlier[:1] + earlier[1:][-_EARLIER_TURNS:]
    return _TURN_BREAK.join([*(clip(text, _EARLIER_TURN_CHARS) for text in context), current])


def without_small_talk(problem: str) -> str:
    """A problem as a query. Beside a short task, a shared "Yes, please proceed" alone would make two threads alike."""
    turns = problem.split(_TURN_BREAK)
    # Only what has words is dropped: a paragraph of symbols is part of the task.
    return _TURN_BREAK.join(turn for turn in turns if not (_WORD.search(turn) and _is_small_talk(turn))) or problem


def _is_small_talk(text: str) -> bool:
    return all(word[0].casefold() in _SMALL_TALK for word in _WORD.finditer(text))


def clip(text: str, max_chars: int) -> str:
    """Text of at most `max_chars` characters: its start, which says what it is, and its end, which says how it went."""
    if len(text) <= max_chars:
        return text
    room = max_chars - len(_GAP)
    return text[: room - room // 2] + _GAP + text[len(text) - room // 2 :]


def _parse_arguments(arguments: Any) -> dict[str, Any]:
    if isinstance(arguments, str) and (parsed := _parse_object(arguments)) is not None:
        arguments = parsed
    if arguments is None or arguments == "":
        return {}
    storable: dict[str, Any] = _storable(arguments if isinstance(arguments, Mapping) else {"input": arguments})
    return storable


def _storable(value: Any, depth: int = 0) -> Any:
    """A value that a record accepts, whatever a model wrote: no NaN, lone surrogate, huge number or deep nesting."""
    if isinstance(value, str):
        return clip(replace_surrogates(value), ARGUMENT_CHARS + 2 * _MASKING_MARGIN)
    if isinstance(value, Mapping | list | tuple):
        if depth >= _MAX_DEPTH:
            return _GAP.strip()
        if isinstance(value, Mapping):
            return {_storable(str(key)): _storable(item, depth + 1) for key, item in value.items()}
        return [_storable(item, depth + 1) for item in value]
    if value is None or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    return repr(value) if isinstance(value, float) else f"<{type(value).__name__}>"


def _parse_object(text: str) -> dict[str, Any] | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        return msgspec.json.decode(replace_surrogates(text), type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else validation.encode_json(_storable(value)).decode()


def _size(value: Any) -> int:
    return len(validation.encode_json(value))
