"""The casebook's plans as arrays. Each version of a case is read from the store once."""

from typing import Any, NamedTuple

import numpy as np

from caselore.cases.records import PASS_MARK
from caselore.retrieve.arrays import Array, GrowableArray, Vocabulary
from caselore.retrieve.view import View
from caselore.reuse.neighbours import restrict

# A plan's actions alone, as codes in the library's vocabulary.
Actions = tuple[int, ...]

# Edit distance is quadratic in a plan's length, so longer plans are not used.
MAX_STEPS = 1000
# The codes of rows that have no sequence of actions, and why.
_UNREAD, _NO_PLAN, TOO_LONG = -1, -2, -3
# Plans are read this many at a time, which keeps memory flat.
_BATCH_SIZE = 2000


class Steps(NamedTuple):
    """The steps of some cases, in order, with an element for each step.

    Attributes:
        cases: The position of the step's case among the rows asked about.
        actions: The action's code.
        agents: The agent's code, or `NO_AGENT`.
        successes: How the step went, or NaN if it was not judged.
    """

    cases: Array
    actions: Array
    agents: Array
    successes: Array

    @property
    def failed(self) -> Array:
        """Which steps were judged to have failed."""
        return np.asarray(self.successes < PASS_MARK)

    def take(self, which: Array) -> "Steps":
        return Steps(*(column[which] for column in self))

    def last_judged(self) -> "Steps":
        """Each case's last judged step, since one that failed and then passed did its job.

        A failure is left out if a later step was not judged, since that one may have got past it.
        """
        is_last = np.diff(self.cases, append=-1) != 0
        judged = (~np.isnan(self.successes)).nonzero()[0]
        last_judged = judged[np.diff(self.cases[judged], append=-1) != 0]
        return self.take(last_judged[is_last[last_judged] | ~self.failed[last_judged]])


class PlanLibrary:
    """Every plan that queries have seen, kept with the index.

    Attributes:
        action_names: The vocabulary of actions.
        agent_names: The vocabulary of agents. The first, `NO_AGENT`, is the empty name.
        sequences: Each distinct sequence of actions.
        codes: For each row, its position in `sequences`, or a negative code that says why it has none.
    """

    def __init__(self) -> None:
        self.action_names, self.agent_names = Vocabulary(), Vocabulary()
        self.agent_names.add([""])
        self.sequences: list[Actions] = []
        self._code_of: dict[Actions, int] = {}
        # By row.
        self.codes = GrowableArray(np.int64)
        self._starts, self._lengths = GrowableArray(np.int64), GrowableArray(np.int64)
        # By step, with each plan's steps end to end.
        self._actions, self._agents = GrowableArray(np.int32), GrowableArray(np.int32)
        self._successes = GrowableArray(np.float32)

    @classmethod
    def for_view(cls, view: View) -> "PlanLibrary":
        """The index's library, with every visible row read."""

        def catch_up() -> PlanLibrary:
            # Taken out meanwhile, so that one interrupted halfway is not used again.
            library: PlanLibrary = view.index.fits.pop("plans", None) or cls()
            for column in (library.codes, library._starts, library._lengths):
                column.pad(len(view.index), _UNREAD)
            unread = (view.visible & (library.codes.data == _UNREAD)).nonzero()[0]
            for start in range(0, len(unread), _BATCH_SIZE):
                library._read(view, unread[start : start + _BATCH_SIZE])
            return view.index.fits.get_or_make("plans", lambda: library)

        return view.cached("plans", catch_up)

    def code(self, sequence: Actions) -> int:
        """Its position in `sequences`, or one past the last if no case has followed it."""
        return self._code_of.get(sequence, len(self.sequences))

    def steps(self, rows: Array) -> Steps:
        lengths = self._lengths.data[rows]
        cases = np.repeat(np.arange(len(rows)), lengths)
        offsets = self._starts.data[rows] - (np.cumsum(lengths) - lengths)
        stored = np.arange(len(cases)) + offsets[cases]
        return Steps(cases, self._actions.data[stored], self._agents.data[stored], self._successes.data[stored])

    def planned_rows(self, view: View) -> Array:
        """The mask of visible rows that have a plan."""
        return view.cached("planned rows", lambda: restrict(view.visible, self.codes.data >= 0))

    def voting_rows(self, view: View) -> Array:
        """The mask of planned rows that succeeded or are unjudged; where there are none, all planned rows."""

        def select() -> Array:
            not_failed = restrict(self.planned_rows(view), ~(view.solution_success() < PASS_MARK))
            return not_failed if not_failed.any() else self.planned_rows(view)

        return view.cached("voting rows", select)

    def _read(self, view: View, rows: Array) -> None:
        steps: list[dict[str, Any]] = []
        start = len(self._actions.data)
        for row, body in zip(rows.tolist(), view.bodies(rows), strict=True):
            plan = body.get("plan") or []
            if not 0 < len(plan) <= MAX_STEPS:
                self.codes.data[row] = TOO_LONG if plan else _NO_PLAN
                continue
            sequence = tuple(self.action_names.add(step["action"] for step in plan))
            if sequence not in self._code_of:
                self._code_of[sequence] = len(self.sequences)
                self.sequences.append(sequence)
            self.codes.data[row] = self._code_of[sequence]
            self._starts.data[row], self._lengths.data[row] = start + len(steps), len(plan)
            steps += plan
        self._actions.extend(self.action_names.add(step["action"] for step in steps))
        self._agents.extend(self.agent_names.add(step.get("agent") or "" for step in steps))
        self._successes.extend(np.array([step.get("success") for step in steps], np.float32))
