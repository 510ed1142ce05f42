"""What an attempt asks the casebook: its brief or examples, estimates, routing, a stored answer, and lessons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from caselore.attempts.answers import ReusePolicy
from caselore.attempts.protocol import CasebookLike
from caselore.attempts.runs import THREAD, FailedTry, RunState, StoredAnswer, failed_tries
from caselore.cases import validation
from caselore.cases.capture import thread_problem, without_small_talk
from caselore.cases.errors import InputError
from caselore.retrieve.view import AttemptId
from caselore.reuse.calibrate import Calibration
from caselore.reuse.fit_cache import waiting_at_most
from caselore.reuse.lessons import REFLECTION_KEY, format_lessons
from caselore.reuse.route.decision import Routing
from caselore.reuse.suggest.suggestion import Suggestion

# A lesson is added for each failed call, so it gets much less room than the brief.
_LESSON_CHARS = 1200
# Later than this, advice from default settings is better than advice that misses the timeout.
_FIT_SHARE_OF_TIMEOUT = 0.6


class Guidance(NamedTuple):
    """What to put before a model, and the ids of the cases in it."""

    brief: str = ""
    examples: Sequence[dict[str, str]] = ()
    precedents: Sequence[str] = ()


@dataclass(slots=True)
class Advice:
    """The casebook's answers, filled in one by one so that a timeout keeps those that have arrived."""

    case: tuple[str | None, dict[str, Any]]  # The problem and features, completed from `like` and the thread.
    guidance: Guidance = field(default_factory=Guidance)
    scope: dict[str, Any] | None = None
    calibration: Calibration | None = None
    earlier_tries: Sequence[FailedTry] = ()
    unlogged_routing: Routing | None = None
    routing: Routing | None = None
    suggestion: Suggestion | None = None
    stored_answer: StoredAnswer | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Adviser:
    """An attempt's options for asking, which `Attempt` explains. Its methods run on a store call's thread."""

    where: Any
    as_of: Any
    track: bool
    like: str | None
    max_chars: int
    examples: int
    candidates: Sequence[str] | None
    tries: int
    route_options: Mapping[str, Any]
    reuse: ReusePolicy
    timeout: float

    def ask(self, book: CasebookLike, state: RunState, advice: Advice) -> None:
        """Fill in `advice` for the run that `state` describes."""
        with waiting_at_most(_FIT_SHARE_OF_TIMEOUT * self.timeout):
            self._ask(book, state, advice)

    def _ask(self, book: CasebookLike, state: RunState, advice: Advice) -> None:
        problem, features = advice.case
        where = self.where
        if self.like is not None:
            template = book.get(self.like).case
            problem, features = template.problem if problem is None else problem, {**template.features, **features}
            where = _without_case(where, self.like)
        previous_turn = self._previous_turn(book, state)
        if previous_turn and problem:
            problem = thread_problem([previous_turn, problem])
        advice.case = (problem, features)
        query = (problem and without_small_talk(problem), features)

        # The queries are logged as being about the attempt's own case, so that erasing it removes them.
        scope = {"where": where, "as_of": self.as_of, "like": AttemptId(state.id)}
        advice.guidance = self._guidance(book, query, scope)
        advice.scope = validation.json_value({"where": where, "as_of": self.as_of}, "where")
        advice.calibration = book.calibrate(*query, **scope, track=self.track)
        if self.candidates is not None:
            self._route(book, state, query, scope, advice)
        # The right answer to a later turn depends on what was said before it.
        if self.reuse.precision is not None and not previous_turn:
            suggestion = book.suggest(*advice.case, **scope, track=self.track, precision=self.reuse.precision)
            advice.suggestion, advice.stored_answer = self.reuse.review(suggestion, state.id)

    def _previous_turn(self, book: CasebookLike, state: RunState) -> str | None:
        """The problem of the thread's latest case, which carries the thread's task."""
        if state.thread is None:
            return None
        in_thread = {**validation.mapping(self.where, "where"), f"meta.{THREAD}": state.thread}
        # With nothing to compare, the newest case comes first.
        latest = book.retrieve(None, {}, where=in_thread, like=AttemptId(state.id), k=1, track=False).matches
        return latest[0].case.problem if latest else None

    def _guidance(self, book: CasebookLike, query: tuple[Any, Any], scope: Mapping[str, Any]) -> Guidance:
        options = {**scope, "track": self.track, "max_chars": self.max_chars}
        if self.examples:
            messages, matches = book._examples(*query, **options, k=self.examples)
            if messages:
                return Guidance("", [dict(message) for message in messages], [str(match.case.id) for match in matches])
        text, matches = book._brief(*query, **options)
        return Guidance(text, (), [str(match.case.id) for match in matches])

    def _route(
        self, book: CasebookLike, state: RunState, query: tuple[Any, Any], scope: Mapping[str, Any], advice: Advice
    ) -> None:
        options = {**scope, **self.route_options, "candidates": self.candidates}
        if self.tries > 1:
            # A run that was judged a failure after it ended is escalated by running it again under its id.
            earlier = failed_tries(book.get(state.id)) if state.id in book else []
            tried = [failure.agent for failure in earlier if failure.agent in (self.candidates or ())]
            if not set(tried).issuperset(self.candidates or ()):
                advice.earlier_tries, options["tried"] = earlier, tried
            options["tries"] = self.tries
        # Logging a routing is a write. If the store is locked, the unlogged one still beats a blind choice.
        advice.unlogged_routing = book.route(*query, **options, track=False)
        advice.routing = book.route(*query, **options) if self.track else advice.unlogged_routing


def find_lesson(book: CasebookLike, state: RunState, action: str | None, error: str) -> str:
    """The lesson for an error that has just been met, fenced for a prompt, or "" if none says what to do."""
    if state.scope is None:
        # The advice failed, and with it perhaps the filter that keeps users apart.
        return ""
    # Untracked, since the error may be one that the caller chose not to store.
    lessons = book.lessons(
        None, {}, action=action, error=error, **state.scope, like=AttemptId(state.id), track=False, k=1
    )
    useful = [lesson for lesson in lessons if lesson.fix or REFLECTION_KEY in lesson.precedents[0].case.meta]
    return format_lessons(useful, _LESSON_CHARS)


def _without_case(where: Any, case_id: str) -> dict[str, Any]:
    """A filter that passes what `where` passes, except one case."""
    conditions = dict(validation.mapping(where, "where"))
    # A name takes each operator once, and the id goes by two names.
    for name in ("case.id", "id"):
        test = conditions.get(name, {})
        operators = dict(test) if isinstance(test, Mapping) else {"eq": test}
        if "ne" not in operators:
            return conditions | {name: operators | {"ne": case_id}}
    raise InputError('With like, where may test "case.id" or "id" with "ne", but not both.')
