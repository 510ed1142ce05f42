"""Learning the review settings from a project's own history.

Past changes are replayed as they were opened. Greedy coordinate ascent maximises the mean reciprocal rank of their
real reviewers on the earlier ones, and a one-sided paired z-test on the later ones decides whether to keep the result.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from caselore import Casebook, Match
from caselore.cases.records import Value
from caselore.reviews import changes, votes
from caselore.reviews.changes import person_key
from caselore.reviews.settings import PARTS, Settings, part_name
from caselore.reviews.votes import Scope

# More replays take longer than a review should, and fewer cannot tell a gain from chance.
_MAX_REPLAYS, _MIN_REPLAYS = 200, 40
_HELD_OUT_SHARE = 0.4
# The values that are tried for each weight, and for each setting of the voting rule.
_WEIGHT_GRID = (0.0, 0.3, 1.0, 2.5, 6.0)
_VOTING_GRID = {
    "power": (1.0, 2.0, 3.0, 5.0),
    "days": (2.0, 7.0, 30.0),
    "decay": (0.0, 0.5, 1.0, 2.0),
    "authorship": (0.0, 1.0),
}
# More steps, or smaller gains, would fit the noise.
_MAX_STEPS, _MIN_GAIN = 5, 0.005
# The one-sided critical value at the 5% level.
_CRITICAL_Z = 1.645
# A replay's possible voters are at least this many under the current settings, and this many of the most similar of
# any age, so that other settings have something to find.
_MIN_VOTERS, _NEAREST_OF_ANY_AGE = 50, 20
# Not every change has reviewers, so this many are read for each replay wanted.
_CHANGES_PER_REPLAY = 10


@dataclass(frozen=True, kw_only=True, slots=True)
class Tuning(Value):
    """The result of `Reviews.tune`.

    Attributes:
        kept: Whether new settings were put in force.
        before: The old settings' mean reciprocal rank on the held-out changes. None if there were too few changes.
        after: The same for the best settings found.
        changes: How many changes were held out.
        settings: The settings now in force.
        note: The conclusion, in a sentence.
    """

    kept: bool
    before: float | None = None
    after: float | None = None
    changes: int = 0
    settings: Mapping[str, Any]
    note: str


class _Replay(NamedTuple):
    """A past change and the earlier ones that might vote on it, in arrays, so that settings can be tried quickly.

    Attributes:
        has_part: For each of `PARTS`, 1 if the change has it.
        similarities: Voters by parts.
        ages: Each voter's age in days.
        reviewed: People by voters, 1 where the person reviewed that change.
        authored: People by voters, 1 where the person wrote it.
        is_reviewer: For each person, whether they really reviewed the replayed change.
    """

    has_part: NDArray[Any]
    similarities: NDArray[Any]
    ages: NDArray[Any]
    reviewed: NDArray[Any]
    authored: NDArray[Any]
    is_reviewer: NDArray[Any]

    def reciprocal_rank(self, settings: Settings) -> float:
        """1 over the rank of the best-placed real reviewer, who loses ties. 0 if none would be suggested."""
        weights = self.has_part * [settings.weights.get(name, 0) for name in PARTS]
        similarity = np.maximum(self.similarities @ weights / (weights.sum() or 1), votes.SIMILARITY_FLOOR)
        vote_weights = settings.vote_weight(similarity, self.ages)
        vote_weights[np.argsort(-vote_weights)[settings.votes :]] = 0
        totals = self.reviewed @ vote_weights + settings.authorship * (self.authored @ vote_weights)
        best_total = totals[self.is_reviewer].max(initial=0)
        rank = 1 + np.count_nonzero(totals[~self.is_reviewer] >= best_total)
        return 1 / rank if best_total and rank <= votes.MAX_SUGGESTED else 0.0


def tune_settings(book: Casebook, current: Settings) -> tuple[Tuning, Settings]:
    """Search for better settings than `current`. Returns the report, and the settings to use."""
    replays = _latest_replays(book, current)
    if len(replays) < _MIN_REPLAYS:
        note = f"Tuning needs {_MIN_REPLAYS} changes with reviewers and with earlier changes; there are {len(replays)}."
        return Tuning(kept=False, settings=asdict(current), note=note), current
    split = round(len(replays) * (1 - _HELD_OUT_SHARE))
    training, held_out = replays[:split], replays[split:]
    learned = _coordinate_ascent(current, training)

    before, after = _reciprocal_ranks(current, held_out), _reciprocal_ranks(learned, held_out)
    gains = after - before
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    kept = bool(gains.mean() > _CRITICAL_Z * standard_error)
    best = learned if kept else current
    tuning = Tuning(
        kept=kept,
        before=float(before.mean()),
        after=float(after.mean()),
        changes=len(held_out),
        settings=asdict(best),
        note="The new settings did better on later changes." if kept else "No settings did clearly better.",
    )
    return tuning, best


def _coordinate_ascent(settings: Settings, replays: Sequence[_Replay]) -> Settings:
    """Change the one setting that helps most, a few times over."""
    best_score = _reciprocal_ranks(settings, replays).mean()
    for _ in range(_MAX_STEPS):
        scored = [(_reciprocal_ranks(candidate, replays).mean(), candidate) for candidate in _single_changes(settings)]
        score, leader = max(scored, key=lambda pair: pair[0])
        if score < best_score + _MIN_GAIN:
            break
        best_score, settings = score, leader
    return settings


def _single_changes(settings: Settings) -> Iterator[Settings]:
    """All the settings on the grids that differ from these in at most one value."""
    for name, values in _VOTING_GRID.items():
        yield from (replace(settings, **{name: value}) for value in values)
    for name in PARTS:
        for value in _WEIGHT_GRID:
            if weights := {part: weight for part, weight in (settings.weights | {name: value}).items() if weight}:
                yield replace(settings, weights=weights)


def _reciprocal_ranks(settings: Settings, replays: Sequence[_Replay]) -> NDArray[Any]:
    return np.array([replay.reciprocal_rank(settings) for replay in replays])


def _latest_replays(book: Casebook, settings: Settings) -> list[_Replay]:
    """Replays of the latest reviewed changes that had any before them, the oldest first."""
    newest = Scope(book).nearest({}, _CHANGES_PER_REPLAY * _MAX_REPLAYS)
    reviewed = [match for match in newest if match.case.meta.get("reviewers")][:_MAX_REPLAYS]
    return [replay for match in reversed(reviewed) if (replay := _replay(book, match, settings))]


def _replay(book: Casebook, match: Match, settings: Settings) -> _Replay | None:
    """What the history held just before a change was opened, or None if nothing could have voted."""
    change = changes.from_entry(match)
    parts = changes.comparison_parts(change)
    opened_at = min(filter(None, [change.created_at, votes.closed_at(match)]))
    earlier = Scope(book, as_of=opened_at - timedelta(microseconds=1)).narrow("repo", eq=change.repo)
    scope = votes.eligible_voters(earlier, parts.get("author"), None)

    current_votes = votes.collect_votes(scope, parts, replace(settings, votes=max(settings.votes, _MIN_VOTERS)))
    matches = [*scope.nearest(parts, _NEAREST_OF_ANY_AGE), *(vote.match for vote in reversed(current_votes))]
    voters = list({voter.case.id: voter for voter in matches}.values())
    if not voters:
        return None

    roles = [
        (person_key(name), is_author, column)
        for column, voter in enumerate(voters)
        for name, is_author in votes.participants(voter)
    ]
    people = sorted({person for person, _, _ in roles} - {parts.get("author")})
    rows = {person: row for row, person in enumerate(people)}
    reviewed, authored = np.zeros((2, len(people), len(voters)))
    for person, is_author, column in roles:
        if person in rows:
            (authored if is_author else reviewed)[rows[person], column] = 1

    breakdowns = [{part_name(name): part.similarity for name, part in voter.breakdown.items()} for voter in voters]
    reference = votes.reference_time(voters)
    real_reviewers = set(map(person_key, change.reviewers or ()))
    return _Replay(
        has_part=np.array([name in parts for name in PARTS], float),
        similarities=np.array([[breakdown.get(name, 0) for name in PARTS] for breakdown in breakdowns]),
        ages=np.array([votes.age_days(voter, reference) for voter in voters]),
        reviewed=reviewed,
        authored=authored,
        is_reviewer=np.array([person in real_reviewers for person in people], bool),
    )
