"""What every integration shares: its options, how a run becomes an attempt, and how the advice reaches an agent."""

import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from typing import Any, NamedTuple, NoReturn, TypedDict

from caselore import Attempt, Calibration, Casebook, InputError, Run
from caselore.agents.extractor import Extractor, Rule
from caselore.agents.run import AgentRun, Judge
from caselore.cases.capture import thread_problem
from caselore.cases.errors import quote

BookSource = Casebook | Callable[[], Casebook]


class Options(TypedDict, total=False):
    """The keyword options of every integration.

    A *rule* is a jq expression or a function of the run's *payload*. In a framework the payload is
    `{"prompt": ..., "context": ...}`, with the run's context or deps. For `remembered` it is the function's arguments,
    by name. If a rule or function fails, that run is neither briefed nor retained, since it may be what keeps users
    apart.

    Attributes:
        problem: A rule for the problem text. By default it is the last user message, after its thread's task.
        id: A rule for the case's id. Runs that share an id share a case.
        thread: A rule for the id of the conversation, if the run does not see its earlier messages. The thread's task
            then comes from its last case.
        features: A rule for each feature, by name, or an `Extractor`.
        meta: A rule for each value to store with the case, by name, or an `Extractor`.
        where: A filter that precedents must pass, or a function from the payload to one. It returns `{}` for no filter;
            None counts as a failure of the function.
        as_of: The time as at which to take advice, or a function from the payload to it.
        like: The id of a stored case to start from, or a function from the payload to one. That case gives the features
            that the run lacks, and is left out of the brief.
        track: Whether to keep each run's queries in the retrieval log. True by default.
        judge: A function, sync or async, that gives a run's verdict: True, False, a score from 0 to 1, or None. It gets
            the output, and if it has a second parameter or one named `run`, the `Run`, with its problem and steps.
        reflect: A function, sync or async, from the finished `Run` to a lesson in words, or None.
        redact: By default, what looks like a credential is masked in the problem, solution, steps and notes. A function
            from text to text is applied as well, and False masks nothing.
        capture: Whether steps keep their arguments, error and output. If False, they keep their name and verdict.
        examples: True, or a number of cases: show successful cases as earlier turns, in place of the brief. Turns are
            not fenced as data, so use this only if everyone whose runs are stored is trusted.
        candidates: The models to choose among: a list, or a mapping from the name to store to the model. For
            `remembered` they are names, and the choice is `attempt.agent`.
        costs: How much success one unit of each result is worth, such as `{"tokens": 0.00001}`.
        explore: Sample the choice, so that every candidate gets tried.
        seed: Makes the sampled choice repeatable.
        tries: How many candidates the work may pass through. It passes on when the model raises, or the judge rejects
            its answer. The next model gets the same request, so the tools that have run are not run again.
        reuse: A precision, such as 0.95. Where stored answers are right that often, one is given, and the model is not
            called. If the judge rejects it, the model is called after all.
        reuse_tools: An answer that was reached through tools is not reused, since they may have side effects. Name the
            tools that are safe to skip, or pass True for all.
        audit: The share of reusable answers for which the model is still called, to notice drift. 0.05 by default.
        agent: The name on the outcome. By default it is the agent's or the function's own, or else the model's.
        exclude: Exception types that are not the agent's fault, such as a rate limit. They leave the run unjudged.
        timeout: Seconds to wait for the store at the start of a run, and again at its end. 5 by default.
        max_chars: The most characters that the brief may have. 4,000 by default.
    """

    problem: Rule
    id: Rule
    thread: Rule
    features: Extractor | Mapping[str, Rule]
    meta: Extractor | Mapping[str, Rule]
    where: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    as_of: datetime | date | str | Callable[[Any], datetime | date | str | None]
    like: str | Callable[[Any], str | None]
    track: bool
    judge: Callable[..., Any]
    reflect: Callable[[Run], Any]
    redact: bool | Callable[[str], str]
    capture: bool
    examples: bool | int
    candidates: Iterable[Any] | Mapping[str, Any]
    costs: Mapping[str, float]
    explore: bool
    seed: int
    tries: int
    reuse: float
    reuse_tools: bool | Iterable[str]
    audit: float
    agent: str
    exclude: type[BaseException] | tuple[type[BaseException], ...]
    timeout: float
    max_chars: int


class Turn(NamedTuple):
    """What a framework knows of a run at its start.

    Attributes:
        user_messages: The text of the user's messages in the thread. The last is this run's prompt.
        agent: The agent's own name, if it was given one.
        id: The id for the case, if the framework has one.
        thread: The id of a conversation whose earlier messages only a server holds.
        is_repeatable: False if the answer depends on more than the prompt's text, such as an image.
    """

    user_messages: Sequence[str]
    agent: str | None = None
    id: str | None = None
    thread: str | None = None
    is_repeatable: bool = True

    @property
    def prompt(self) -> str | None:
        return self.user_messages[-1] if self.user_messages else None


class Integration:
    """Starts an `AgentRun` for each run. It holds nothing of any one run, so concurrent runs may share it.

    Args:
        book: The casebook, or a function that opens it, which is tried on each run until it succeeds.
        options: The caller's `Options`.
        name_model: Gives the name of one of the framework's models, or None if it has none.

    Attributes:
        models: Each candidate, by name.

    Raises:
        InputError: An option is unknown or not valid.
    """

    def __init__(
        self, book: BookSource, options: Mapping[str, Any], name_model: Callable[[Any], str | None] = lambda _: None
    ) -> None:
        if unknown := options.keys() - Options.__annotations__.keys():
            raise InputError(
                f"There is no option {quote(min(unknown))}. Choose from: {', '.join(Options.__annotations__)}."
            )
        self._book = _open_once(book) if callable(book) else book
        self._judge = _adapt_judge(options.get("judge"))
        rules = _per_run_rules(options)
        self._per_run_options = Extractor(rules)
        self._fixed_options = {name: value for name, value in options.items() if name not in (*rules, "judge")}
        self._has_thread_rule = "thread" in rules
        self.may_reuse = options.get("reuse") is not None
        self.models = _name_candidates(options.get("candidates"), name_model)
        if self.models:
            self._fixed_options["candidates"] = list(self.models)
        if isinstance(tools := options.get("reuse_tools"), Iterator):
            self._fixed_options["reuse_tools"] = list(tools)
        # Refuses a bad option now, and not in the first run.
        Attempt(self._book, **self._fixed_options)

    def start(self, turn: Turn, context: Any, *, blocking: bool, payload: Any = None, route: bool = True) -> AgentRun:
        """The run for a turn. The options override what the framework knows.

        Args:
            turn: What the framework knows of the run.
            context: The framework's context.
            blocking: Whether the caller is sync code.
            payload: What rules get, if not the prompt and the context.
            route: False if the model can no longer be chosen.
        """
        options = {"agent": None if self.models and route else turn.agent, "id": turn.id, **self._fixed_options}
        if not route:
            options |= {"candidates": None, "tries": 1}
        if len(turn.user_messages) > 1 or not turn.is_repeatable:
            options["reuse"] = None
        problem = turn.prompt if self._has_thread_rule else thread_problem(turn.user_messages)
        try:
            per_run = self._per_run_options({"prompt": turn.prompt, "context": context} if payload is None else payload)
            attempt = Attempt(self._book, **{"problem": problem, "thread": turn.thread, **options, **per_run})
        except InputError as error:
            # Nothing is asked or stored: the rule that failed may be the one that keeps users apart.
            attempt = Attempt(_never_opens(error), **options)
        return AgentRun(attempt, self._judge, context, blocking, reports_reuse=self.may_reuse)

    def resume(self, paused: Mapping[str, Any], context: Any, *, blocking: bool) -> AgentRun:
        """Carry on with a run, from what its `pause` returned."""
        attempt = Attempt(self._book, **self._fixed_options, resume=paused)
        return AgentRun(attempt, self._judge, context, blocking, reports_reuse=self.may_reuse, paused=paused)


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


def is_function_kind(function: Any, test: Callable[[Any], bool]) -> bool:
    """Apply a test such as `inspect.iscoroutinefunction`, which alone does not look at an object's `__call__`."""
    return callable(function) and (test(function) or test(type(function).__call__))


def _adapt_judge(judge: Any) -> Judge | None:
    """The caller's judge, as a function of an output and its run."""
    if judge is None:
        return None
    if not callable(judge):
        raise InputError("judge must be a function from a run's output to True, False, a score or None.")
    try:
        parameters = list(inspect.signature(judge).parameters.values())
    except ValueError:
        # Some built-in functions, such as bool, have no signature.
        parameters = []
    required = [
        p for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
    ]
    if len(required) > 1:
        return lambda output, run: judge(output, run)
    if [parameter.name for parameter in required] == ["run"]:
        return lambda output, run: judge(run)
    if any(parameter.name == "run" for parameter in parameters):
        return lambda output, run: judge(output, run=run)
    return lambda output, run: judge(output)


def _name_candidates(candidates: Any, name_model: Callable[[Any], str | None]) -> dict[str, Any]:
    if candidates is None or isinstance(candidates, Mapping):
        return dict(candidates or {})
    models: dict[str, Any] = {}
    for model in [candidates] if isinstance(candidates, str) or not isinstance(candidates, Iterable) else candidates:
        name = model if isinstance(model, str) else name_model(model)
        if not name or (name in models and not isinstance(model, str)):
            raise InputError(
                'Each candidate needs a name of its own. Give a mapping, such as {"small": a, "large": b}.'
            )
        models[name] = model
    return models


def _per_run_rules(options: Mapping[str, Any]) -> dict[str, Rule]:
    """The options whose value depends on the run, each as a rule."""
    rules: dict[str, Rule] = {}
    for name, value in options.items():
        if name in ("problem", "id", "thread") or (name in ("as_of", "like") and callable(value)):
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
