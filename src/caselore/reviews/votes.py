"""Ranking reviewers by weighted nearest-neighbour voting: past changes vote for their reviewers and authors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self, cast

from caselore import Casebook, Match
from caselore.reviews.changes import person_key
from caselore.reviews.settings import Settings

# How many reviewers are suggested by default, and the most that can be asked for.
MAX_SUGGESTED, MAX_REVIEWERS_ASKED = 10, 100
# The share of a change's vote that somebody gets who only commented on it.
_COMMENT_SHARE = 0.25
# The similarity that an unrelated change counts as, so that active people fill the places that similar changes leave.
SIMILARITY_FLOOR = 1e-3
# How many of the newest changes vote, however unlike they are.
_RECENT_VOTERS = 20
# The ages, in days, at which one search for voters ends and the next begins.
_AGE_BANDS = (30, 240, None)
# Advice calls a change "similar" if it has this share of the similarity of the most similar voter.
_SIMILAR_SHARE = 0.25
_DAY = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Scope:
    """The past changes that a question may see. Its queries are not logged."""

    book: Casebook
    as_of: datetime | None = None
    where: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def narrow(self, name: str, **conditions: Any) -> Self:
        """This scope with more conditions on the field `name`. Conditions that are None are left out."""
        added = {operator: value for operator, value in conditions.items() if value is not None}
        return replace(self, where={**self.where, name: {**self.where.get(name, {}), **added}}) if added else self

    def nearest(self, parts: Mapping[str, Any], k: int, min_similarity: float = 0) -> tuple[Match, ...]:
        """The `k` changes most like `parts`. With no parts, these are the newest."""
        features = {name: value for name, value in parts.items() if name != "title"}
        return self.book.retrieve(
            parts.get("title"), features, **self._options(), k=k, min_similarity=min_similarity
        ).matches

    def track_records(self, agents: list[str]) -> dict[str, Any]:
        """Each agent's overall record in this scope, as an option of `Casebook.route`."""
        # The query has no parts. With any, `route` would first fit a model, for seconds, for each scope.
        return {option.agent: option for option in self.book.route(**self._options(), candidates=agents).options}

    def _options(self) -> dict[str, Any]:
        return {"where": self.where, "as_of": self.as_of, "track": False}


class Vote(NamedTuple):
    """A past change, and how much its vote counts."""

    match: Match
    weight: float


@dataclass(slots=True)
class Tally:
    """The votes for one person.

    Attributes:
        name: The person's name, as the change with their largest vote spells it.
        total: The sum of their votes.
        votes: Their votes, the largest first.
        reviewed: The similar changes among those that they reviewed.
        authored: The similar changes among those that they wrote.
        commented: The similar changes among those that they only commented on.
        has_reviewed: Whether they reviewed any change that voted.
    """

    name: str
    total: float = 0.0
    votes: list[Vote] = field(default_factory=list)
    reviewed: list[Match] = field(default_factory=list)
    authored: list[Match] = field(default_factory=list)
    commented: list[Match] = field(default_factory=list)
    has_reviewed: bool = False


def eligible_voters(scope: Scope, author: str | None, candidates: Sequence[str] | None) -> Scope:
    """Narrow a scope to the changes that involve someone who may be suggested."""
    wanted = None if candidates is None else [name for name in map(person_key, candidates) if name != author]
    return scope.narrow("people", ne=[author] if author else [], any=wanted)


def collect_votes(scope: Scope, parts: Mapping[str, Any], settings: Settings) -> list[Vote]:
    """The largest votes on a change with these parts, followed by the votes of the newest changes."""
    recent = scope.nearest({}, _RECENT_VOTERS)
    if not recent:
        return []
    newest = reference_time(recent)

    def vote_of(match: Match) -> Vote:
        return Vote(match, settings.vote_weight(max(match.similarity, SIMILARITY_FLOOR), age_days(match, newest)))

    votes: list[Vote] = []
    min_age = 0
    # Young changes are searched first. Once they have set the vote to beat, few old ones are similar enough to read.
    for max_age in _AGE_BANDS if parts else ():
        weight_to_beat = votes[-1].weight if len(votes) == settings.votes else 0
        best_possible_weight = settings.vote_weight(1, min_age)
        similarity_needed = max((weight_to_beat / best_possible_weight) ** (1 / settings.power), SIMILARITY_FLOOR)
        if similarity_needed > 1:
            break
        end, start = (newest - days * _DAY if days else None for days in (min_age, max_age))
        band = scope.narrow("created_at", lte=end, gt=start)
        votes += map(vote_of, band.nearest(parts, settings.votes, similarity_needed))
        votes = sorted(votes, key=lambda vote: -vote.weight)[: settings.votes]
        min_age = max_age or 0
    counted = {vote.match.case.id for vote in votes}
    return votes + [vote_of(match) for match in recent if match.case.id not in counted]


def tally_votes(votes: Sequence[Vote], authorship: float) -> dict[str, Tally]:
    """Each person's tally by their key, the highest first. An author gets `authorship` times a reviewer's vote."""
    tallies: dict[str, Tally] = {}
    highest_similarity = max((vote.match.similarity for vote in votes), default=0)
    similar_from = max(_SIMILAR_SHARE * highest_similarity, SIMILARITY_FLOOR)
    for vote in votes:
        for name, is_author in participants(vote.match):
            if is_author and not authorship:
                continue
            tally = tallies.setdefault(person_key(name), Tally(name))
            tally.total += vote.weight * (authorship if is_author else 1)
            tally.votes.append(vote)
            tally.has_reviewed |= not is_author
            if vote.match.similarity >= similar_from:
                (tally.authored if is_author else tally.reviewed).append(vote.match)
        for name in vote.match.case.meta.get("commenters", ()):
            tally = tallies.setdefault(person_key(name), Tally(name))
            tally.total += vote.weight * _COMMENT_SHARE
            tally.votes.append(vote)
            if vote.match.similarity >= similar_from:
                tally.commented.append(vote.match)
    return dict(sorted(tallies.items(), key=lambda item: (-item[1].total, item[0])))


def participants(match: Match) -> Iterator[tuple[str, bool]]:
    """A change's reviewers and author, each with whether they are the author."""
    yield from ((name, False) for name in match.case.meta.get("reviewers", ()))
    if author := match.case.meta.get("author"):
        yield author, True


def closed_at(match: Match) -> datetime:
    """When a change closed, which is its case's date."""
    return cast(datetime, match.case.created_at)


def reference_time(matches: Sequence[Match]) -> datetime:
    """The time that ages run back from: the newest close. From today, an idle repository would all look equally old."""
    now = datetime.now(UTC)
    # A wrong clock can date a change in the future.
    return max((at for at in map(closed_at, matches) if at <= now), default=now)


def age_days(match: Match, reference: datetime) -> float:
    return max((reference - closed_at(match)) / _DAY, 0)
