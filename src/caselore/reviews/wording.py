"""The sentences in advice. They are plain text, which whoever shows them must escape."""

from collections.abc import Sequence
from datetime import datetime

from caselore.cases.wording import count
from caselore.reviews.advice import Precedent, Reviewer
from caselore.reviews.scope import Scope
from caselore.reviews.votes import Backing


def _some(names: Sequence[str], shown: int) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def reasons(backing: Backing, files: Sequence[str], last_active: datetime) -> tuple[str, ...]:
    counts = {"reviewed": len(backing.reviewed), "wrote": len(backing.authored)}
    said = [f"{verb} {count(amount, 'similar change')}" for verb, amount in counts.items() if amount]
    if not said:
        return (f"worked on other changes, last on {last_active.date()}",)
    if files:
        said.append(f"worked on {_some([path.rpartition('/')[2] for path in files], 2)}")
    return (*said, f"last on {last_active.date()}")


def signal(precedent: Precedent) -> str:
    title = f' "{precedent.title}"' if precedent.title else ""
    when = f" on {precedent.reverted_at.date()}" if precedent.reverted_at else ""
    return f"A similar change, {precedent.id}{title}, was {precedent.outcome}{when}."


def no_history(scope: Scope) -> tuple[str, ...]:
    if len(scope.book):
        return ("No past change is in this repository and time window.",)
    return ("No past changes are recorded yet.",)


def notes(
    reviewers: Sequence[Reviewer], precedents: Sequence[Precedent], reviewed: bool, unplaced: Sequence[str]
) -> tuple[str, ...]:
    said = []
    if not reviewers:
        said.append("Nobody who could be asked has reviewed or written a past change.")
    elif not reviewed:
        said.append(
            f"No reviewers are recorded, so these are authors of {'similar' if precedents else 'other'} changes."
        )
    if not precedents:
        said.append(
            "No past change is similar" + (", so these are the people most active lately." if reviewers else ".")
        )
    if unplaced:
        said.append(f"No similar or recent change speaks for {_some(unplaced, 10)}.")
    return tuple(said)
