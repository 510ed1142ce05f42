"""The casebook's plans as arrays. Each version of a case is read from the store once."""

from typing import Any, NamedTuple

import numpy as np

from caselore.retrieve.arrays import Array, GrowableArray, Vocabulary
from caselore.retrieve.view import View

Course = tuple[int, ...]

LONGEST = 1000
UNREAD, NONE, TOO_LONG = -1, -2, -3
NOBODY = 0
_BATCH = 2000


class Steps(NamedTuple):
    """The steps of some cases, in order. `cases` are places among those cases, and an unjudged verdict is NaN."""

    cases: Array
    actions: Array
    agents: Array
    verdicts: Array

    def part(self, which: Array) -> "Steps":
        return Steps(*(column[which] for column in self))


class Library:
    """`codes` has, for each row, its place in `courses`, or else why it has none."""

    def __init__(self) -> None:
        self.actions, self.agents = Vocabulary(), Vocabulary()
        self.agents.add([""])
        self.courses: list[Course] = []
        self._code_of: dict[Course, int] = {}
        self.codes, self._starts, self._lengths = (
            GrowableArray(np.int64),
            GrowableArray(np.int64),
            GrowableArray(np.int64),
        )
        self._actions, self._agents, self._verdicts = (
            GrowableArray(np.int32),
            GrowableArray(np.int32),
            GrowableArray(np.float32),
        )

    @classmethod
    def of(cls, view: View) -> "Library":
        def caught_up() -> Library:
            # Taken out meanwhile, so that one interrupted halfway is not used again.
            library: Library = view.index.fits.pop("plans", None) or cls()
            for column in (library.codes, library._starts, library._lengths):
                column.pad(len(view.index), UNREAD)
            unread = (view.visible & (library.codes.data == UNREAD)).nonzero()[0]
            for start in range(0, len(unread), _BATCH):
                library._read(view, unread[start : start + _BATCH])
            return view.index.fits.get_or_make("plans", lambda: library)

        return view.cached("plans", caught_up)

    def _read(self, view: View, rows: Array) -> None:
        steps: list[dict[str, Any]] = []
        start = len(self._actions.data)
        for row, body in zip(rows.tolist(), view.bodies(rows), strict=True):
            plan = body.get("plan") or []
            if not 0 < len(plan) <= LONGEST:
                self.codes.data[row] = TOO_LONG if plan else NONE
                continue
            course = tuple(self.actions.add(step["action"] for step in plan))
            if course not in self._code_of:
                self._code_of[course] = len(self.courses)
                self.courses.append(course)
            self.codes.data[row] = self._code_of[course]
            self._starts.data[row], self._lengths.data[row] = start + len(steps), len(plan)
            steps += plan
        self._actions.extend(self.actions.add(step["action"] for step in steps))
        self._agents.extend(self.agents.add(step.get("agent") or "" for step in steps))
        self._verdicts.extend(np.array([step.get("success") for step in steps], np.float32))

    def code(self, course: Course) -> int:
        """Its place in `courses`, or one past the last if no case has followed it."""
        return self._code_of.get(course, len(self.courses))

    def steps(self, rows: Array) -> Steps:
        lengths = self._lengths.data[rows]
        cases = np.repeat(np.arange(len(rows)), lengths)
        places = np.arange(len(cases)) + (self._starts.data[rows] - (np.cumsum(lengths) - lengths))[cases]
        return Steps(cases, self._actions.data[places], self._agents.data[places], self._verdicts.data[places])

    def planned(self, view: View) -> Array:
        """The visible rows that have a plan."""
        return view.cached("planned", lambda: _within(view.visible, self.codes.data >= 0))

    def sound(self, view: View) -> Array:
        """The planned rows that succeeded or are unjudged; where there are none, all that are planned."""

        def masked() -> Array:
            sound = _within(self.planned(view), ~(view.observed(None) < 0.5))
            return sound if sound.any() else self.planned(view)

        return view.cached("sound", masked)


def _within(mask: Array, condition: Array) -> Array:
    """The very same mask where all meet the condition, so that one search serves both."""
    return mask if condition[mask].all() else np.asarray(mask & condition)
