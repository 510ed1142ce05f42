"""Forgetting what was read about changes whose cases have been erased."""

from collections.abc import Collection, Sequence

from caselore.reviews.history.records import Edits, Past
from caselore.reviews.history.settling import key_of, known_as


def blanked(changes: Sequence[Past], erased: Collection[str]) -> list[Past]:
    """The changes, with no text left in the erased ones, in their pull requests, or in the reverts that quote them.

    Hashes and numbers stay, so that they are not read again. Without files they make no case.
    """
    keys = set(erased)
    kept = []
    for change in changes:
        own = {key for key in known_as(change) if not key.startswith('"')}
        undone = {key if key.startswith('"') else key_of(key, None) for key in change.reverts}
        if keys.isdisjoint({change.id, *own, *undone}):
            kept.append(change)
            continue
        keys.update(known_as(change))
        kept.append(
            Past(
                id=change.id,
                title="",
                created=change.closed,
                closed=change.closed,
                edits=Edits(),
                number=change.number,
                commits=change.commits,
                reverts=tuple(key for key in change.reverts if not key.startswith('"')),
                is_rejected=change.is_rejected,
            )
        )
    return kept
