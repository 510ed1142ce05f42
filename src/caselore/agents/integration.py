"""What every integration shares: its options, how a run becomes an attempt, and how the advice reaches an agent."""

import inspect
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from typing import Any, NoReturn, TypedDict

from caselore import Attempt, Calibration, Casebook, InputError
from caselore.agents.extractor import Extractor, Rule, to_json_value
from caselore.cases.errors import quote

BookSource = Casebook | Callable[[], Casebook]


class Options(TypedDict, total=False):
    """The keyword options of every integration.

    A *rule* is a jq expression or a function of the run's *payload*. In a framework the payload is
    `{"prompt": ..., "context": ...}`, with the run's context or deps. For `remembered` it is the function's arguments,
    by name. If a rule or function fails, that run is neither briefed nor retained, since it may be what keeps users
    apart.

    Attributes:
        problem: A rule for the problem text. By default it is the last user message.
        id: A rule for the case's id. Runs that share an id share a case.
        features: A rule for each feature, by name, or an `Extractor`.
        meta: A rule for each value to store with the case, by name, or an `Extractor`.
        where: A filter that precedents must pass, or a function from the payload to one. It returns `{}` for no filter;
            None counts as a failure of the function.
        as_of: The time as at which to take advice, or a function from the payload to it.
        like: The id of a stored case to start from, or a function from the payload to one. That case gives the features
            that the run lacks, and is left out of the brief.
        track: Whether to keep each run's queries in the retrieval log. True by default.
        judge: A function from the run's output to its verdict: True, False, a score from 0 to 1, or None. It runs
            inline, so leave a slow or async one to `Casebook.record_outcome`.
        agent: The name on the outcome. By default it is the agent's or the function's own.
        exclude: Exception types that are not the agent's fault, such as a rate limit. They leave the run unjudged.
        timeout: Seconds to wait for the store at the start of a run, and again at its end. 5 by default.
        max_chars: The most characters that the brief may have. 4,000 by default.
    """

    problem: Rule
    id: Rule
    features: Extractor | Mapping[str, Rule]
    meta: Extractor | Mapping[str, Rule]
    where: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    as_of: datetime | date | str | Callable[[Any], datetime | date | str | None]
    like: str | Callable[[Any], str | None]
    track: bool
    judge: Callable[[Any], bool | float | None]
    agent: str
    exclude: type[BaseException] | tuple[type[BaseException], ...]
    timeout: float
    max_chars: int


class Integration:
    """Makes and finishes an attempt for each run. It holds nothing of any one run, so concurrent runs may share it.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        options: The caller's options.
        allowed: The `TypedDict` that lists the options which this integration takes.

    Raises:
        InputError: An option is unknown or not valid.
    """

    def __init__(self, book: BookSource, options: Mapping[str, Any], allowed: type = Options) -> None:
        if unknown := options.keys() - allowed.__annotations__.keys():
            raise InputError(
                f"There is no option {quote(min(unknown))}. Choose from: {', '.join(allowed.__annotations__)}."
            )
        self._book = _open_once(book) if callable(book) else book
        self._judge = _check_judge(options.get("judge"))
        rules = _per_run_rules(options)
        self._per_run_options = Extractor(rules)
        self._fixed_options = {name: value for name, value in options.items() if name not in (*rules, "judge")}
        # Refuses a bad option now, and not in the first run.
        Attempt(self._book, **self._fixed_options)

    def attempt(self, payload: Any, *, problem: str | None, agent: str | None, id: str | None = None) -> Attempt:
        """The attempt for a run. The keywords are what the framework knows of it, which the options override."""
        options = {"agent": agent, "id": id, **self._fixed_options}
        try:
            return Attempt(self._book, **{"problem": problem, **options, **self._per_run_options(payload)})
        except InputError as error:
            # Nothing is asked or stored: the rule that failed may be the one that keeps users apart.
            return Attempt(_never_opens(error), **options)

    def resume(self, paused: Mapping[str, Any]) -> Attempt:
        """Carry on with an attempt, from what its `pause` returned."""
        return Attempt(self._book, **self._fixed_options, resume=paused)

    def finish(self, attempt: Attempt, output: Any, plan: Iterable[Any] | None = None, tokens: int = 0) -> None:
        """Record a run that reached its end, with the judge's verdict on its output."""
        attempt.finish(plan=plan, results={"tokens": tokens} if tokens else None)
        with attempt._application_code("its solution"):
            attempt.finish(solution=to_json_value(output))
        if self._judge is not None:
            with attempt._application_code("its judge's verdict"):
                attempt.finish(self._judge(output))


def tool_step(tool: str, success: bool | None) -> dict[str, Any]:
    """A tool call as a step of the plan, without its arguments, which may be secret."""
    return {"action": tool, "success": success}


def append_brief(content: Any, brief: str, make_part: Callable[[str], Any]) -> Any:
    """A user message's content, which is text or a list of parts, followed by the brief."""
    return f"{content}\n\n{brief}" if isinstance(content, str) else [*content, make_part(brief)]


def with_context(payload: Mapping[str, Any], attempt: Attempt) -> dict[str, Any]:
    """Add an attempt's advice to a request for a worker that takes JSON, under the names that CaseHub reads.

    Args:
        payload: The request. It is not changed.
        attempt: The attempt whose brief and calibration to add.

    Returns:
        A copy of `payload` with `_cbrContext` (the brief, if there is a precedent) and `cbrCalibration`. If the attempt
        is degraded or was resumed, either may be absent, and `cbrDegraded` is true.

    Raises:
        InputError: `payload` is not a mapping.
    """
    if not isinstance(payload, Mapping):
        raise InputError(f"The payload must be a mapping, not {type(payload).__name__}.")
    calibration = attempt.calibration
    advice = {
        "_cbrContext": attempt.brief if attempt.precedents else "",
        "cbrCalibration": calibration and _calibration_json(calibration),
        "cbrDegraded": attempt.degraded or calibration is None,
    }
    # A sender's own values under these names must not pass for the casebook's.
    kept = {key: value for key, value in payload.items() if key not in advice}
    return kept | {key: value for key, value in advice.items() if value}


def _calibration_json(calibration: Calibration) -> dict[str, Any]:
    return {
        "featureStats": {
            name: {"min": stat.min, "max": stat.max, "median": stat.median, "p75": stat.p75, "sampleCount": stat.count}
            for name, stat in calibration.stats.items()
        },
        "historicalSuccessRate": calibration.success_rate,
        "experienceCount": calibration.count,
        "averageSimilarity": calibration.mean_similarity,
    }


def run_info(attempt: Attempt) -> dict[str, Any]:
    """What a framework's result carries under the name "caselore"."""
    return {"id": attempt.id, "degraded": attempt.degraded}


def is_function_kind(function: Any, test: Callable[[Any], bool]) -> bool:
    """Apply a test such as `inspect.iscoroutinefunction`, which alone does not look at an object's `__call__`."""
    return callable(function) and (test(function) or test(type(function).__call__))


def _check_judge(judge: Any) -> Callable[[Any], Any] | None:
    if judge is not None and not callable(judge):
        raise InputError("judge must be a function from a run's output to True, False, a score or None.")
    if is_function_kind(judge, inspect.iscoroutinefunction):
        raise InputError("judge runs inline, so it cannot be async. Await it yourself, then call record_outcome.")
    return judge  # type: ignore[no-any-return]


def _per_run_rules(options: Mapping[str, Any]) -> dict[str, Rule]:
    """The options whose value depends on the run, each as a rule."""
    rules: dict[str, Rule] = {}
    for name, value in options.items():
        if name in ("problem", "id") or (name in ("as_of", "like") and callable(value)):
            rules[name] = value
        elif name in ("features", "meta"):
            rules[name] = value if callable(value) else Extractor(value)
        elif name == "where" and callable(value):
            rules[name] = _require_filter(value)
    return rules


def _require_filter(where: Callable[[Any], Any]) -> Callable[[Any], Mapping[str, Any]]:
    def checked(payload: Any) -> Mapping[str, Any]:
        # An extractor leaves None out, which here would show every user's runs.
        if not isinstance(conditions := where(payload), Mapping):
            raise TypeError(f"it gave {type(conditions).__name__}; give a filter, or {{}} for none")
        return conditions

    return checked


def _open_once(open_book: Callable[[], Casebook]) -> Callable[[], Casebook]:
    lock = threading.Lock()
    opened: Casebook | None = None

    def book() -> Casebook:
        nonlocal opened
        with lock:
            if opened is None:
                opened = open_book()
            return opened

    return book


def _never_opens(error: InputError) -> Callable[[], Casebook]:
    def book() -> NoReturn:
        raise error

    return book
