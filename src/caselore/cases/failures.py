"""Reading a run's failed steps: what kind of error each met, and which later step got past it.

Steps are mappings here, as a case's body stores them.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from caselore.cases import tokenize
from caselore.cases.format import as_text
from caselore.cases.records import PASS_MARK

StoredStep = Mapping[str, Any]

# An error says what went wrong at its start or its end, so only this much of each is read.
_READ_CHARS = 4000
_HEADLINE_LINES, _LINE_CHARS = 2, 300
_TRACEBACK = "Traceback (most recent call last)"
_MARKUP = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|</?(?:tool_use_error|error|stderr|stdout)>")
# What runners print around any message: the exit code, the time taken, a stack frame, a rule, an echoed command.
_BOILERPLATE = re.compile(
    r"""(?ix) \W* $
    | \W{0,3} (?:error:?[ ])? (?:(?:process|command)[ ])? (?:failed[ ]with[ ])? exit(?:ed)? (?:[ ]with)?
      (?:[ ](?:code|status))? [:=\ ]+ -?\d+ \W* $
    | (?:wall[ ]time|chunk[ ]id|original[ ]token[ ]count|total[ ]output[ ]lines): | (?:output|stderr|stdout):$
    | at[ ]\S+.*:\d+\)?$ | file[ ]".*",[ ]line[ ]\d | [>$][ ] | ([=_-])\1{2,}[ ].*[ ]\1{3,}$"""
)
_SAYS_WHAT_FAILED = re.compile(
    r"(?i)error|\berr\b|exception|fatal|fail|panic|denied|refused|invalid|cannot|can't|could not|unable|not found"
    r"|no such|timed out|^E {2,}"
)
_MESSAGE_KEYS = ("error", "message", "detail", "stderr", "output", "stdout")

_WORD = re.compile(r"[^\s,;()\[\]{}<>=\"'`]+")
# A word with a digit, a path, an address, a file name, or an id in hexadecimal that happens to have no digit.
_VARIABLE = re.compile(r"[0-9/\\@]|\w\.[a-z]{1,4}[.:]*$|^[a-f]{8,}$")
# Scripts with no spaces make one "word" of a whole sentence, so there only the runs of ASCII can vary.
_ASCII_RUN = re.compile(r"[!-~]+")
_BLANKS = re.compile(r"#(?: #)+")
# These are in all kinds of error, and so tell none from another.
_EMPTY_TERMS = tokenize.search_terms("error err exception failed failure fatal tool please try")

# A fix is looked for among this many later steps. By then a run has moved on.
_FIX_WINDOW = 50
# From this share of characters in common, a call is another try at the same thing.
_MIN_RESEMBLANCE = 0.55
_COMPARED_CHARS = 500
# The arguments by which a tool runs anything at all, so that two calls of it may have nothing to do with each other.
_COMMAND_KEYS = ("command", "cmd", "script", "code")
_CHANGE_OF_FOLDER = re.compile(r"^cd \S+ *(?:&&|;) *")
# Commands that only look around. One of them often follows a failure, and names the same file.
_INSPECTION = re.compile(r"(?:ls|cat|head|tail|grep|rg|find|which|pwd|echo|sed -n)\b|.* (?:--help|--version)$")
_MAX_PREPARATIONS = 3


def headline(error: str) -> str:
    r"""The line or two of an error that say what went wrong.

    >>> headline('Exit code 1\nTraceback (most recent call last):\n  File "a.py", line 1\n    f()\nKeyError: 3')
    'KeyError: 3'
    """
    text = _message_in(error)
    if len(text) > 2 * _READ_CHARS:
        text = f"{text[:_READ_CHARS]}\n{text[-_READ_CHARS:]}"
    text = _MARKUP.sub("", text)
    if _TRACEBACK in text:
        # Frames are indented, and the exception is the first line that is not.
        after = text.rpartition(_TRACEBACK)[2].splitlines()[1:]
        if raised := next((line for line in after if line[:1].isalpha()), None):
            return raised.strip()[:_LINE_CHARS]
    lines = list(dict.fromkeys(line.strip()[:_LINE_CHARS] for line in text.splitlines() if line.strip()))
    lines = [line for line in lines if not _BOILERPLATE.match(line)] or lines
    if len(lines) > _HEADLINE_LINES:
        lines = [line for line in lines if _SAYS_WHAT_FAILED.search(line)] or [lines[0], lines[-1]]
    return " ".join(lines[:_HEADLINE_LINES])


def signature(error: str) -> str:
    """What errors of one kind have in common: the headline, less its ids, numbers and paths.

    >>> signature("Error: flight HAT030 not available on 2024-05-13 (see /var/log/app.log)")
    'error flight # not available on # see #'
    """
    words = _WORD.findall(headline(error).casefold())
    general = " ".join(filter(None, (_ASCII_RUN.sub(_blank_if_variable, word) for word in words)))
    # In "Error: 429" the number is all that there is to go by.
    return _BLANKS.sub("#", general) if signature_terms(general) else " ".join(words)


def signature_terms(error_signature: str) -> frozenset[str]:
    """The terms by which two wordings of an error are compared."""
    return frozenset(filter(tokenize.adds_length, tokenize.search_terms(error_signature))) - _EMPTY_TERMS


def _blank_if_variable(run: re.Match[str]) -> str:
    return "#" if _VARIABLE.search(run[0]) else run[0].strip(".:!")


def _message_in(error: str) -> str:
    """The message of an error that is a JSON object, or else the error itself."""
    try:
        value = json.loads(error) if error.lstrip().startswith("{") else error
    except (ValueError, RecursionError):
        return error
    while isinstance(value, dict):
        value = next((value[key] for key in _MESSAGE_KEYS if value.get(key) and value[key] is not True), None)
    return value if isinstance(value, str) else error


def has_failed(step: StoredStep) -> bool:
    """Whether the step was judged to have failed."""
    return step.get("success") is not None and step["success"] < PASS_MARK


def command_of(step: StoredStep) -> str | None:
    """The command or program that a step ran, if its tool is one that runs any."""
    params = step.get("params") or {}
    command = next((params[key] for key in _COMMAND_KEYS if params.get(key)), None)
    if isinstance(command, list):
        is_wrapped_in_shell = len(command) == 3 and command[1] in ("-c", "-lc")
        command = as_text(command[2]) if is_wrapped_in_shell else " ".join(map(as_text, command))
    return _CHANGE_OF_FOLDER.sub("", command) if isinstance(command, str) else None


def call_of(step: StoredStep) -> str:
    """Text that is equal for two steps that make the same call. A command's other arguments only describe it."""
    return f"{step['action']} {command_of(step) or json.dumps(step.get('params') or {}, sort_keys=True)}"


def find_fix(plan: Sequence[StoredStep], position: int) -> int | None:
    """The position of the step that got past the failure at `position`, if one did.

    It is the later call of the same tool that went well and is most like the failed one. Failing that, it is a call of
    another tool that the error names, or that took the same arguments.
    """
    from rapidfuzz.distance.Indel import normalized_similarity

    failed = plan[position]
    later = [
        (place, step)
        for place, step in enumerate(plan[position + 1 : position + 1 + _FIX_WINDOW], position + 1)
        if not has_failed(step)
    ]
    command, arguments = command_of(failed), _argument_text(failed)
    retries = [(place, step) for place, step in later if step["action"] == failed["action"]]
    if command is not None and not _INSPECTION.match(command):
        retries = [(place, step) for place, step in retries if not _only_inspects(step)]
    resemblance = {place: normalized_similarity(arguments, _argument_text(step)) for place, step in retries}
    best = max(resemblance, key=resemblance.__getitem__, default=None)
    if best is not None and resemblance[best] >= _MIN_RESEMBLANCE:
        return best
    if retries and command is None:
        # A tool with one purpose was called for that purpose again, however different the arguments.
        return retries[0][0]
    named = {word.strip(".:!") for word in _WORD.findall(failed["error"][:_READ_CHARS])}
    for place, step in later:
        program = next(iter((command_of(step) or "").split()), None)
        if step["action"] == failed["action"]:
            if program in named and program not in (command or "").split():
                return place
        elif step["action"] in named or (place == position + 1 and arguments and _argument_text(step) == arguments):
            return place
    return None


def preparations(plan: Sequence[StoredStep], position: int, fix: int) -> list[StoredStep]:
    """If the fix is the very call that failed, the last steps before it, which must have made the difference."""
    if call_of(plan[position]) != call_of(plan[fix]):
        return []
    between = [step for step in plan[position + 1 : fix] if not has_failed(step) and not _only_inspects(step)]
    return between[-_MAX_PREPARATIONS:]


def _only_inspects(step: StoredStep) -> bool:
    command = command_of(step) or ""
    return _INSPECTION.match(command[:_COMPARED_CHARS]) is not None and ">" not in command


def _argument_text(step: StoredStep) -> str:
    params = step.get("params") or {}
    return (command_of(step) or " ".join(as_text(params[name]) for name in sorted(params)))[:_COMPARED_CHARS]


class Change(NamedTuple):
    """An argument that differs between two calls. None stands for one that is not there."""

    path: str
    before: Any
    after: Any


def changed_arguments(before: Any, after: Any, path: str = "") -> Iterator[Change]:
    """The innermost values in which two calls' arguments differ.

    >>> list(changed_arguments({"pay": [{"id": "a", "sum": 5}]}, {"pay": [{"id": "a", "sum": 7}]}))
    [Change(path='pay[0].sum', before=5, after=7)]
    """
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for name in {**before, **after}:
            yield from changed_arguments(before.get(name), after.get(name), f"{path}.{name}" if path else name)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, pair in enumerate(zip(before, after, strict=True)):
            yield from changed_arguments(*pair, f"{path}[{place}]")
    elif before != after:
        yield Change(path, before, after)
