"""The failed steps of every plan as columns, so that a lesson is found without reading any run but its own."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np

from caselore.cases import failures
from caselore.cases.failures import StoredStep
from caselore.retrieve.arrays import Array, GrowableArray, Persistent, Postings, Vocabulary

NO_FIX = -1
# The Jaccard index of their terms from which two wordings are taken for one error.
_MIN_OVERLAP = 0.6
# One error may also be a part of the other, if that part has this many terms: the query's, or the stored one's.
_MIN_QUOTED_TERMS, _MIN_WRAPPED_TERMS = 2, 3


class ErrorKinds(Persistent):
    """The kinds of error, numbered. A kind is an action with a signature.

    Attributes:
        names: For each kind, its action and its signature, joined by a newline.
        actions: For each kind, its action's code in `action_names`.
        is_command: For each kind, whether its action is a tool that runs any command.
    """

    def __init__(self) -> None:
        self.names, self.action_names, self.actions = Vocabulary(), Vocabulary(), GrowableArray(np.int32)
        self.is_command = GrowableArray(np.bool_)
        self.terms, self.by_term, self.term_counts = Vocabulary(), Postings(), GrowableArray(np.int32)

    def __len__(self) -> int:
        return len(self.actions.data)

    def add(self, step: StoredStep) -> int:
        """The code of the kind of this step's error."""
        action, signature = step["action"], failures.signature(step["error"])
        [code] = self.names.add([f"{action}\n{signature}"])
        if code == len(self):
            terms = _terms(signature)
            self.actions.extend(self.action_names.add([action]))
            self.is_command.extend([failures.command_of(step) is not None])
            self.by_term.add(self.terms.add(terms), [code] * len(terms))
            self.term_counts.extend([len(terms)])
        return code

    def resemblance(self, error: str) -> Array:
        """For each kind, how like this error it is: 1 for the same terms, and 0 if it is another error."""
        terms = _terms(failures.signature(error))
        codes = [code for term in terms if (code := self.terms.code(term)) is not None]
        shared = np.bincount(self.by_term.of_each(np.array(codes, np.int64))[1], minlength=len(self))
        stored = self.term_counts.data
        jaccard = shared / (len(terms) + stored - shared)
        # Someone who asks with one word, such as ENOSPC, means the errors that have it.
        is_quoted = (shared == len(terms)) & (len(terms) >= _MIN_QUOTED_TERMS or len(error.split()) == 1)
        is_wrapped = (shared == stored) & (stored >= _MIN_WRAPPED_TERMS)
        return np.asarray(jaccard * ((jaccard >= _MIN_OVERLAP) | is_quoted | is_wrapped))


class FailureColumns(Persistent):
    """An element for each step that has an error, in the order of the rows and their plans.

    Attributes:
        kinds: The kinds of error.
        rows: The row whose plan has the step.
        positions: The step's position in that plan.
        codes: Its kind.
        fixes: The position of the step that got past it, or `NO_FIX`.
        is_confirmed: Whether that step was itself judged or gave an output, rather than only not known to have failed.
        remedies: The hash of the call that made the difference.
        calls: The hash of every judged call, with its `call_rows` and `call_failed`.
            These show whether a remedy still works.
    """

    def __init__(self) -> None:
        self.kinds = ErrorKinds()
        self.rows, self.positions = GrowableArray(np.int32), GrowableArray(np.int32)
        self.codes, self.fixes = GrowableArray(np.int32), GrowableArray(np.int32)
        self.is_confirmed, self.remedies = GrowableArray(np.bool_), GrowableArray(np.int64)
        self.calls, self.call_rows = GrowableArray(np.int64), GrowableArray(np.int32)
        self.call_failed = GrowableArray(np.bool_)

    def __len__(self) -> int:
        return len(self.rows.data)

    def extend(self, start: int, plans: Sequence[Sequence[StoredStep] | None]) -> None:
        """Add the plans of the rows from `start` on."""
        errors, calls = [], []
        for row, plan in enumerate(plans, start):
            for position, step in enumerate(plan or ()):
                if step.get("success") is None:
                    continue
                has_failed = failures.has_failed(step)
                calls.append((_hash_call(step), row, has_failed))
                if plan and has_failed and step.get("error", "").strip():
                    errors.append((row, position, self.kinds.add(step), *_describe_fix(plan, position)))
        _append(errors, self.rows, self.positions, self.codes, self.fixes, self.is_confirmed, self.remedies)
        _append(calls, self.calls, self.call_rows, self.call_failed)


def _describe_fix(plan: Sequence[StoredStep], position: int) -> tuple[int, bool, int]:
    if (fix := failures.find_fix(plan, position)) is None:
        return NO_FIX, False, 0
    *_, remedy = failures.preparations(plan, position, fix) or [plan[fix]]
    return fix, plan[fix].get("success") is not None or "output" in plan[fix], _hash_call(remedy)


def _append(records: Sequence[tuple[int, ...]], *columns: GrowableArray) -> None:
    for column, values in zip(columns, zip(*records, strict=True), strict=False):
        column.extend(values)


def _hash_call(step: StoredStep) -> int:
    return int.from_bytes(blake2b(failures.call_of(step).encode(), digest_size=8).digest(), signed=True)


def _terms(signature: str) -> list[str]:
    return sorted(failures.signature_terms(signature)) or [signature]
