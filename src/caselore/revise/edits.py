"""A change to one case, made in the same transaction as the checks that it depends on, and the ways to undo one."""

from itertools import groupby, islice

from caselore.cases import validation
from caselore.cases.errors import NotFoundError, quote
from caselore.cases.interchange import ACTIVE, Status
from caselore.cases.records import Feedback, Outcome
from caselore.cases.results import Entry
from caselore.retain import cases, logs, lookup
from caselore.retain.books import Session
from caselore.revise import signals


class CaseEdit:
    """One case inside a write. Nobody else can change the casebook between what this reads and what it writes.

    Attributes:
        case_id: The case's id.
        changed_outcome: The key of the outcome that was written or withdrawn, if any was.
        has_written: Whether anything has been changed.
    """

    def __init__(self, session: Session, case_id: str) -> None:
        self.case_id = validation.name(case_id, "id")
        self.changed_outcome: str | None = None
        self.has_written = False
        self._session, self._slot = session, session.slot(self.case_id)

    def entry(self) -> Entry:
        """The case, with the changes that have been made so far."""
        return lookup.entries(self._session, [self._slot])[0]

    def feedback(self) -> list[Feedback]:
        return lookup.feedback(self._session, [self._slot])[self._slot]

    def status_of(self, other_id: str) -> str:
        """The status of another case of the casebook."""
        return lookup.entries(self._session, [self._session.slot(other_id)])[0].status

    def set_status(self, status: Status) -> None:
        if status.reason is not None:
            validation.text(status.reason, "reason")
        cases.change_status(self._session, self.case_id, status)
        self.has_written = True

    def last_hidden_status(self) -> Status:
        """How the case was last retired or superseded, with the reason and the successor that it had then."""
        sql = "SELECT status, reason, successor FROM history WHERE book = ? AND slot = ? AND status <> ?"
        for name, reason, successor in self._session.rows(f"{sql} ORDER BY version DESC LIMIT 1", self._slot, ACTIVE):
            return Status(name, None if reason is None else bytes(reason).decode(), successor)
        raise NotFoundError(f"Case {quote(self.case_id)} has never been retired or superseded.")

    def put_outcome(self, outcome: Outcome) -> str:
        """Store an outcome as it is, in place of any that has its key, and give that key."""
        self._session.settings = self._session.settings.with_results(outcome.results)
        return self._append_outcome(logs.to_line(outcome))

    def revert_outcome(self, key: str) -> None:
        """Make an outcome what it was before its last correction."""
        versions = self._outcome_versions(key)
        if len(versions) < 2:
            raise NotFoundError(f"Case {quote(self.case_id)} has no earlier outcome with key {quote(key)}.")
        self._append_outcome(versions[1])

    def is_outcome_reverted(self, key: str) -> bool:
        """Whether an outcome's last correction undid the one before it."""
        versions = self._outcome_versions(key)
        return len(versions) == 3 and versions[0] == versions[2]

    def retract(self, log: str | None, key: str) -> None:
        """Withdraw the record with this key from "outcomes", from "feedback", or with None from both."""
        logs.retract(self._session, self.case_id, key, None if log is None else logs.named_log(log))
        self.changed_outcome, self.has_written = key, True

    def restore(self, log: str, key: str) -> None:
        """Undo `retract`."""
        logs.restore(self._session, self.case_id, key, logs.named_log(log))
        self.changed_outcome, self.has_written = key, True

    def set_kept(self, signal_id: str, is_kept: bool) -> None:
        """Say whether someone has decided to live with one of the case's signals."""
        signals.set_kept(self._session, signal_id, is_kept)
        self.has_written = True

    def _append_outcome(self, line: logs.Line) -> str:
        logs.append(self._session, logs.OUTCOMES, self._slot, line, self._session.now)
        self.changed_outcome, self.has_written = line.key, True
        return line.key

    def _outcome_versions(self, key: str) -> list[logs.Line]:
        """The last three versions of an outcome, the latest first. A line that was restored repeats the one before."""
        sql = "SELECT key, at, value, body FROM outcomes WHERE book = ? AND slot = ? AND key = ? ORDER BY line DESC"
        lines = (logs.Line(*row) for row in self._session.rows(sql, self._slot, key))
        return [line for line, _ in islice(groupby(lines), 3)]
