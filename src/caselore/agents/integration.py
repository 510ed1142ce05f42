"""What the integrations share: their options, and how a run becomes an attempt."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypedDict

from caselore import Casebook, InputError
from caselore.agents.extractor import Extractor, Rule, to_json_value
from caselore.attempts import Attempt
from caselore.cases.errors import quote

Source = Casebook | Callable[[], Casebook]


class Options(TypedDict, total=False):
    """Rules and functions take the run's payload, but `judge` takes its output. The rest go to the attempt."""

    problem: Rule
    id: Rule
    features: Extractor | Mapping[str, Rule]
    meta: Extractor | Mapping[str, Rule]
    where: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    judge: Callable[[Any], bool | float | None]
    agent: str
    exclude: type[BaseException] | tuple[type[BaseException], ...]
    timeout: float
    max_chars: int


class Integration:
    """Holds nothing of any one run, so runs may share it."""

    def __init__(self, book: Source, options: Mapping[str, Any], allowed: type = Options) -> None:
        if unknown := options.keys() - allowed.__annotations__.keys():
            raise InputError(
                f"There is no option {quote(min(unknown))}. Choose from: {', '.join(allowed.__annotations__)}."
            )
        self._book = _once(book) if callable(book) else book
        self._settings = settings = dict(options)
        self._judge = settings.pop("judge", None)
        if self._judge is not None and not callable(self._judge):
            raise InputError("judge must be a function from a run's output to True, False, a score or None.")
        if is_kind(self._judge, inspect.iscoroutinefunction):
            raise InputError("judge runs inline, so it cannot be async. Await it yourself, then call record_outcome.")
        rules: dict[str, Any] = {name: settings.pop(name) for name in ("problem", "id") if name in settings}
        for name in {"features", "meta"} & settings.keys():
            rules[name] = given if callable(given := settings.pop(name)) else Extractor(given)
        if callable(settings.get("where")):
            rules["where"] = _filtering(settings.pop("where"))
        self._described = Extractor(rules)
        # Refuses a bad setting now, and not in the first run.
        Attempt(self._book, **settings)

    def attempt(self, payload: Any, *, problem: str | None, agent: str | None, id: str | None = None) -> Attempt:
        """The keywords are what the framework knows of the run, which the options override."""
        known = {"agent": agent, "id": id, **self._settings}
        try:
            return Attempt(self._book, **{"problem": problem, **known, **self._described(payload)})
        except InputError as error:
            # Nothing is asked or stored: the rule that failed may be the one that keeps users apart.
            return Attempt(_refusing(error), **known)

    def resume(self, paused: Mapping[str, Any]) -> Attempt:
        return Attempt(self._book, **self._settings, resume=paused)

    def finish(self, attempt: Attempt, output: Any, plan: Iterable[Any] | None = None, tokens: int = 0) -> None:
        attempt.finish(plan=plan, results={"tokens": tokens} if tokens else None)
        with attempt._optional("its solution"):
            attempt.finish(solution=to_json_value(output))
        if self._judge is not None:
            with attempt._optional("its judge's verdict"):
                attempt.finish(self._judge(output))


def is_kind(function: Any, test: Callable[[Any], bool]) -> bool:
    """`inspect`'s tests do not look at an object's `__call__`."""
    return callable(function) and (test(function) or test(type(function).__call__))


def step(tool: str, success: bool | None) -> dict[str, Any]:
    """A tool call, without its arguments, which may be secret."""
    return {"action": tool, "success": success}


def joined(content: Any, brief: str, part: Callable[[str], Any]) -> Any:
    """A user message's content, text or a list of parts, followed by the brief."""
    return f"{content}\n\n{brief}" if isinstance(content, str) else [*content, part(brief)]


def mark(attempt: Attempt) -> dict[str, Any]:
    return {"id": attempt.id, "degraded": attempt.degraded}


def _filtering(where: Callable[[Any], Any]) -> Callable[[Any], Mapping[str, Any]]:
    def checked(payload: Any) -> Mapping[str, Any]:
        # An extractor leaves None out, which here would show every user's runs.
        if not isinstance(found := where(payload), Mapping):
            raise TypeError(f"it gave {type(found).__name__}; give a filter, or {{}} for none")
        return found

    return checked


def _once(open_book: Callable[[], Casebook]) -> Callable[[], Casebook]:
    lock, opened = threading.Lock(), list[Casebook]()

    def book() -> Casebook:
        with lock:
            if not opened:
                opened.append(open_book())
            return opened[0]

    return book


def _refusing(error: InputError) -> Callable[[], Casebook]:
    def book() -> NoReturn:
        raise error

    return book
