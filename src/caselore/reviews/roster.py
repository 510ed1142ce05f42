"""Who can be asked for a review: those who review, are still here and are not ruled out, and how busy each is."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from caselore.reviews import votes
from caselore.reviews.bots import is_bot_name
from caselore.reviews.changes import person_key
from caselore.reviews.votes import Scope, Tally, Vote

DEFAULT_INACTIVE_DAYS = 365
# The reviews of this many days make up somebody's load.
LOAD_DAYS = 14
# The key, in the casebook's state, of the activity that no stored change shows. Each repository adds a suffix.
ACTIVITY_KEY = "reviews.activity"
# If a smaller share of the voting changes has reviewers, the project does not record its reviews.
_MIN_REVIEWED_SHARE = 0.2
# Where it does not, an author of fewer changes than this only sent a patch. A young project has no other authors.
_MIN_AUTHORED, _YOUNG_PROJECT_CHANGES = 3, 20
# Of those who have gone, only the ones who would have been among this many first are mentioned.
_NOTABLE_RANK = 3


@dataclass(frozen=True, kw_only=True, slots=True)
class Policy:
    """A caller's rules on whom to suggest. `Reviews.advise` explains them."""

    candidates: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    owners: Mapping[str, Sequence[str]] = field(default_factory=dict)
    limit: int = votes.MAX_SUGGESTED
    since: datetime | None = None
    inactive_days: float | None = DEFAULT_INACTIVE_DAYS
    balance: float = 0

    def excludes(self, key: str) -> bool:
        # Only "*" is a wildcard, since names have brackets.
        patterns = (person_key(name).replace("[", "[[]").replace("?", "[?]") for name in self.exclude)
        return any(fnmatchcase(key, pattern) for pattern in patterns)


class Choice(NamedTuple):
    """Somebody to suggest.

    Attributes:
        key: Their key.
        tally: Their votes.
        score: Their share of the votes of all who review, after any balancing.
        last_active: When they last did anything.
        has_reviewed: Whether any review of theirs is recorded.
        load: Their recent reviews and open requests.
    """

    key: str
    tally: Tally
    score: float
    last_active: datetime
    has_reviewed: bool
    load: int


class Roster:
    """Turns the votes on one change into a list of people.

    Attributes:
        notes: What the choice left out or moved, once `choose` has run.
    """

    def __init__(self, scope: Scope, policy: Policy, all_votes: Sequence[Vote]) -> None:
        self._scope, self._policy = scope, policy
        self._named = set(map(person_key, policy.candidates or ()))
        self._owners = {person_key(name): name for name in policy.owners}
        reviewed = sum(bool(vote.match.case.meta.get("reviewers")) for vote in all_votes)
        self._records_reviews = reviewed > 0 and reviewed >= _MIN_REVIEWED_SHARE * len(all_votes)
        self._now = min(scope.as_of or datetime.max.replace(tzinfo=UTC), datetime.now(UTC))
        self._newest = votes.reference_time(scope.narrow("created_at", lte=self._now).nearest({}, 1))
        state = scope.book.state
        self._activity = [state[key] for key in state if key.startswith(ACTIVITY_KEY)]
        self._absent: set[str] = set()
        self.notes: list[str] = []

    def choose(self, tallies: Mapping[str, Tally], author: str | None) -> list[Choice]:
        """The people to suggest, the best first: code owners, and then the others by their votes."""
        everyone = {**tallies, **{key: Tally(name) for key, name in self._owners.items() if key not in tallies}}
        allowed = {key: tally for key, tally in everyone.items() if key != author and self._is_allowed(key, tally)}
        reviewers = {key for key, tally in allowed.items() if tally.has_reviewed}
        other_reviews = self._review_counts(self._scope, allowed.keys() - reviewers)
        reviewers |= {key for key, count in other_reviews.items() if count}
        eligible = {key: tally for key, tally in allowed.items() if key in reviewers or self._may_review(key)}
        if not eligible and not self._records_reviews and not _has_at_least(self._scope, _YOUNG_PROJECT_CHANGES):
            eligible = allowed

        loads = self._loads(eligible)
        weights = {key: tally.total / (1 + loads[key]) ** self._policy.balance for key, tally in eligible.items()}
        by_votes = sorted(eligible, key=lambda key: key not in self._owners)
        order = sorted(by_votes, key=lambda key: (key not in self._owners, -weights[key]))
        chosen = dict(self._present(order, eligible))
        total = sum(weights[key] for key in eligible if key not in self._absent) or 1
        if self._policy.balance and chosen:
            self._note_cost_of_balance(by_votes, list(chosen), eligible, loads)
        return [
            Choice(key, eligible[key], weights[key] / total, last_active, key in reviewers, loads[key])
            for key, last_active in chosen.items()
        ]

    def _is_allowed(self, key: str, tally: Tally) -> bool:
        if self._policy.excludes(key):
            return False
        if self._policy.candidates is not None:
            return key in self._named
        # A sync has judged the names that it stored, with the repository's own list of people.
        return not is_bot_name(tally.name) or any(key in activity["people"] for activity in self._activity)

    def _may_review(self, key: str) -> bool:
        """Whether to ask somebody who has no recorded review."""
        if key in self._named or key in self._owners:
            return True
        return not self._records_reviews and _has_at_least(self._scope.narrow("author", eq=key), _MIN_AUTHORED)

    @staticmethod
    def _review_counts(scope: Scope, keys: Collection[str]) -> dict[str, int]:
        records = scope.track_records(sorted(keys)) if keys else {}
        return {key: record.count for key, record in records.items()}

    def _loads(self, keys: Collection[str]) -> dict[str, int]:
        recent = self._scope.narrow("created_at", gt=self._newest - timedelta(days=LOAD_DAYS))
        loads = self._review_counts(recent, keys)
        # Open requests are known only as they stand now.
        for activity in self._activity if self._scope.as_of is None else ():
            loads |= {key: loads[key] + count for key, count in activity["requests"].items() if key in loads}
        return loads

    def _present(self, keys: Sequence[str], tallies: Mapping[str, Tally]) -> Iterator[tuple[str, datetime]]:
        """The first of these people who are still here, each with their last activity."""
        policy, found, gone = self._policy, 0, []
        for rank, key in enumerate(keys):
            if found == policy.limit:
                break
            if (last_active := self._find_last_active(key, tallies[key])) is None:
                self._absent.add(key)
                continue
            idle_days = (self._newest - last_active) / timedelta(days=1)
            has_gone = policy.inactive_days is not None and idle_days > policy.inactive_days and key not in self._named
            if has_gone or (policy.since and last_active < policy.since):
                self._absent.add(key)
                gone += [f"{tallies[key].name} (last on {last_active.date()})"] * (rank < _NOTABLE_RANK)
            else:
                found += 1
                yield key, last_active
        if gone:
            self.notes.append(f"Left out as no longer active: {', '.join(gone)}.")

    def _find_last_active(self, key: str, tally: Tally) -> datetime | None:
        """Somebody's last activity of any kind, in any repository. None if the history does not know them."""
        involved = Scope(self._scope.book, self._scope.as_of).narrow("people", any=[key])
        times = [votes.closed_at(match) for match in involved.narrow("created_at", lte=self._now).nearest({}, 1)]
        seconds: list[Any] = [activity["people"].get(key) for activity in self._activity]
        times += [at for second in seconds if second and (at := datetime.fromtimestamp(second, UTC)) <= self._now]
        # A wrong clock can put all of somebody's changes in the future.
        return max(times, default=self._newest if tally.votes else None)

    def _note_cost_of_balance(
        self, by_votes: Sequence[str], chosen: Sequence[str], tallies: Mapping[str, Tally], loads: Mapping[str, int]
    ) -> None:
        unbalanced = [key for key in by_votes if key not in self._absent]
        first, best = chosen[0], unbalanced[0]
        if first != best:
            rank = unbalanced.index(first) + 1
            self.notes.append(
                f"To balance the load, {tallies[first].name} (load {loads[first]}) is first instead of "
                f"{tallies[best].name} (load {loads[best]}). By votes alone they are number {rank}."
            )


def _has_at_least(scope: Scope, count: int) -> bool:
    return len(scope.nearest({}, count)) == count
