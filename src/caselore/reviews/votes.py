"""Past changes vote for the people who reviewed and wrote them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Self, cast

from caselore import Casebook, Match
from caselore.reviews.changes import person
from caselore.reviews.settings import Measure


@dataclass(frozen=True, slots=True)
class Scope:
    book: Casebook
    as_of: datetime | None = None
    where: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def within(self, name: str, **tests: Any) -> Self:
        """This scope with more conditions on one field. Those that are None are left out."""
        given = {operator: value for operator, value in tests.items() if value is not None}
        return replace(self, where={**self.where, name: {**self.where.get(name, {}), **given}}) if given else self

    def nearest(self, parts: Mapping[str, Any], k: int, floor: float = 0) -> tuple[Match, ...]:
        """With no parts, these are the newest."""
        features = {name: value for name, value in parts.items() if name != "title"}
        return self.book.retrieve(parts.get("title"), features, **self._seen(), k=k, min_similarity=floor).matches

    def records(self, agents: list[str]) -> dict[str, Any]:
        """Each agent's overall record, as an option of `route`."""
        # With parts, `route` would first fit a model, for seconds, in each process and for each scope.
        return {option.agent: option for option in self.book.route(**self._seen(), candidates=agents).options}

    def _seen(self) -> dict[str, Any]:
        return {"where": self.where, "as_of": self.as_of, "track": False}


_DAY = timedelta(days=1)
SUGGESTED = 10
_RECENT = 20
# The ages, in days, at which one search ends and the next begins.
_BANDS = (30, 240, None)
# What an unrelated change counts as, so that the most active people fill the places that similar changes leave.
UNRELATED = 1e-3
# A change is spoken of as similar if it has this share of the similarity of the most similar voter.
_SIMILAR = 0.25


class Vote(NamedTuple):
    match: Match
    worth: float


@dataclass(slots=True)
class Backing:
    """The votes for one person, the largest first, and the similar changes among them."""

    name: str
    total: float = 0.0
    votes: list[Vote] = field(default_factory=list)
    reviewed: list[Match] = field(default_factory=list)
    authored: list[Match] = field(default_factory=list)


def closed(match: Match) -> datetime:
    return cast(datetime, match.case.created_at)


def present(matches: Sequence[Match]) -> datetime:
    """When ages run back from. It is not today, or an idle repository's past would all look equally old."""
    now = datetime.now(UTC)
    # A wrong clock can date a change in the future.
    return max((at for at in map(closed, matches) if at <= now), default=now)


def age(match: Match, newest: datetime) -> float:
    return max((newest - closed(match)) / _DAY, 0)


def others(scope: Scope, author: str | None, candidates: Sequence[str] | None) -> Scope:
    """The changes that can vote for someone who may be suggested."""
    wanted = None if candidates is None else [name for name in map(person, candidates) if name != author]
    return scope.within("people", ne=[author] if author else [], any=wanted)


def cast_by(scope: Scope, parts: Mapping[str, Any], measure: Measure) -> list[Vote]:
    """The largest votes, and then those of the newest changes, however unlike."""
    recent = scope.nearest({}, _RECENT)
    if not recent:
        return []
    newest = present(recent)

    def vote(match: Match) -> Vote:
        return Vote(match, measure.vote(max(match.similarity, UNRELATED), age(match, newest)))

    votes: list[Vote] = []
    youngest = 0
    # Once young changes have set the vote to beat, few old ones are similar enough to be worth reading.
    for oldest in _BANDS if parts else ():
        to_beat = votes[-1].worth if len(votes) == measure.votes else 0
        floor = max((to_beat / measure.vote(1, youngest)) ** (1 / measure.power), UNRELATED)
        if floor > 1:
            break
        end, start = (newest - days * _DAY if days else None for days in (youngest, oldest))
        band = scope.within("created_at", lte=end, gt=start)
        votes += map(vote, band.nearest(parts, measure.votes, floor))
        votes = sorted(votes, key=lambda each: -each.worth)[: measure.votes]
        youngest = oldest or 0
    counted = {each.match.case.id for each in votes}
    return votes + [vote(match) for match in recent if match.case.id not in counted]


def people(match: Match) -> Iterator[tuple[str, bool]]:
    """Each name on a change, and whether it is the author's."""
    yield from ((name, False) for name in match.case.meta.get("reviewers", ()))
    if author := match.case.meta.get("author"):
        yield author, True


def tally(votes: Sequence[Vote], authorship: float) -> dict[str, Backing]:
    """Everyone who got a vote, the best backed first."""
    backings: dict[str, Backing] = {}
    similar = max(_SIMILAR * max((vote.match.similarity for vote in votes), default=0), UNRELATED)
    for vote in votes:
        for name, wrote in people(vote.match):
            if wrote and not authorship:
                continue
            backing = backings.setdefault(person(name), Backing(name))
            backing.total += vote.worth * (authorship if wrote else 1)
            backing.votes.append(vote)
            if vote.match.similarity >= similar:
                (backing.authored if wrote else backing.reviewed).append(vote.match)
    return dict(sorted(backings.items(), key=lambda item: (-item[1].total, item[0])))
