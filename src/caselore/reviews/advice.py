"""Advice on one change: reviewers, precedents, history and risk.

Its sentences are plain text, which whoever shows them must escape.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from caselore import Match, Part
from caselore.cases.format import pluralize
from caselore.cases.records import Value
from caselore.reviews import changes, votes
from caselore.reviews.changes import CHANGE_AGENT, FAILED_OUTCOMES, Change, person_key
from caselore.reviews.settings import Settings, part_name
from caselore.reviews.votes import Scope, Tally

_MAX_PRECEDENTS = 5
_MAX_AREAS = 3
# The most shared files for a precedent, and the most precedents for a reviewer.
_MAX_LISTED = 5
# How many similar changes an overall rate counts as. It is large because similar changes predict failure poorly.
_PRIOR_STRENGTH = 20
# The similarity that a failed precedent needs to be a risk signal, not counting that its author is the same.
_MIN_SIGNAL_SIMILARITY = 0.05


@dataclass(frozen=True, kw_only=True, slots=True)
class Precedent(Value):
    """A similar past change.

    Attributes:
        id: The change's id.
        title: Its title.
        url: Its web page.
        repo: Its repository.
        author: Who wrote it.
        reviewers: Who reviewed it.
        at: When it closed.
        outcome: "merged", "rejected", "reverted", "abandoned" or "closed", or None if that is unknown.
        reverted_at: When it was reverted, if it was.
        similarity: How like the new change it is, from 0 to 1.
        breakdown: The similarity and weight of each part that was compared.
        shared_files: Up to five files that both changes touch.
    """

    id: str
    title: str | None
    url: str | None
    repo: str | None
    author: str | None
    reviewers: tuple[str, ...]
    at: datetime
    outcome: str | None
    reverted_at: datetime | None
    similarity: float
    breakdown: Mapping[str, Part]
    shared_files: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Reviewer(Value):
    """Someone to ask for a review. A change succeeded if it was merged and not reverted.

    Attributes:
        name: The person's name.
        score: Their share of the votes, from 0 to 1.
        reasons: Why they are suggested, as short phrases.
        last_active: When the newest of the changes that voted for them closed.
        success: The success rate to expect with them: `similar`, shrunk towards their overall rate, which counts
            as 20 reviews. None if no review of theirs has an outcome. No success rate affects the order.
        similar: The success rate of the similar changes that they reviewed, or None if there are none.
        support: How many changes `similar` rests on.
        overall: The success rate of all the changes that they reviewed, or None if there are none.
        count: How many changes `overall` rests on.
        precedents: The ids of up to five similar changes that gave them the largest votes.
    """

    name: str
    score: float
    reasons: tuple[str, ...]
    last_active: datetime
    success: float | None
    similar: float | None
    support: int
    overall: float | None
    count: int
    precedents: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Record(Value):
    """The track record of a contributor or a module.

    Attributes:
        name: The contributor or module.
        changes: How many of its past changes have a known outcome.
        failed: How many of those were not merged, or were reverted.
    """

    name: str
    changes: int
    failed: int


@dataclass(frozen=True, kw_only=True, slots=True)
class History(Value):
    """How past changes turned out, whether similar or not.

    Attributes:
        changes: How many changes in the repository and time window have a known outcome.
        failed: How many of those were not merged, or were reverted.
        contributor: The author's record, if an author was named.
        areas: The records of up to three modules that the change touches most.
    """

    changes: int = 0
    failed: int = 0
    contributor: Record | None = None
    areas: tuple[Record, ...] = ()


@dataclass(frozen=True, kw_only=True, slots=True)
class Advice(Value):
    """What past changes say about a new one.

    Attributes:
        reviewers: Up to ten people to ask, the best first, and never the author.
        precedents: Up to five similar changes, the nearest first.
        history: How the project's, the author's and the modules' changes turned out.
        risk: The chance that the change is rejected or reverted: the precedents' failure rate, shrunk towards
            `base_rate`, which counts as 20 identical changes.
        base_rate: The share of all changes that were rejected or reverted.
        signals: A sentence for each failed precedent that shares more than its author. Show `base_rate` beside them.
        has_risk_signals: Whether there are any `signals`.
        notes: What limits the advice.
        degraded: Whether the history could not be read, in which case the advice is empty.
    """

    reviewers: tuple[Reviewer, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    history: History = field(default_factory=History)
    risk: float = 0.0
    base_rate: float = 0.0
    signals: tuple[str, ...] = ()
    has_risk_signals: bool = False
    notes: tuple[str, ...] = ()
    degraded: bool = False


def build_advice(scope: Scope, change: Change, candidates: Sequence[str] | None, settings: Settings) -> Advice:
    """Advice on `change` from the changes in `scope`, suggesting only `candidates` if they are given."""
    all_parts = changes.comparison_parts(change)
    parts = {name: value for name, value in all_parts.items() if name in settings.weights}
    author, files = all_parts.get("author"), all_parts.get("paths", [])
    nearest = scope.nearest(parts, _MAX_PRECEDENTS, votes.SIMILARITY_FLOOR) if parts else ()
    precedents = tuple(_precedent(match, set(files)) for match in nearest)

    all_votes = votes.collect_votes(votes.eligible_voters(scope, author, candidates), parts, settings)
    has_reviews = any(vote.match.case.meta.get("reviewers") for vote in all_votes)
    allowed = None if candidates is None else set(map(person_key, candidates))
    tallies = {
        name: tally
        for name, tally in votes.tally_votes(all_votes, settings.authorship if has_reviews else 1).items()
        if name != author and (allowed is None or name in allowed)
    }
    leaders = list(tallies)[: votes.MAX_SUGGESTED]
    track_records = scope.track_records([CHANGE_AGENT, *leaders])
    total_votes = sum(tally.total for tally in tallies.values())
    reviewers = tuple(_reviewer(tallies[name], total_votes, track_records[name], set(files)) for name in leaders)

    overall = _to_record("", track_records[CHANGE_AGENT])
    areas = Counter(map(changes.module_of, files)).most_common(_MAX_AREAS)
    history = History(
        changes=overall.changes,
        failed=overall.failed,
        contributor=_record_in(scope.narrow("author", eq=author), change.author) if change.author else None,
        areas=tuple(_record_in(scope.narrow("modules", any=[area]), area) for area, _ in areas),
    )
    base_rate = overall.failed / max(overall.changes, 1)
    signals = tuple(_signal_sentence(precedent) for precedent in precedents if _is_risk_signal(precedent))

    if all_votes or scope.nearest({}, 1):
        without_votes = [name for name in candidates or () if person_key(name) not in (*tallies, author)]
        notes = _limit_notes(reviewers, precedents, has_reviews, without_votes)
    elif len(scope.book):
        notes = ("No past change is in this repository and time window.",)
    else:
        notes = ("No past changes are recorded yet.",)
    return Advice(
        reviewers=reviewers,
        precedents=precedents,
        history=history,
        risk=_risk(precedents, base_rate),
        base_rate=base_rate,
        signals=signals,
        has_risk_signals=bool(signals),
        notes=notes,
    )


def _precedent(match: Match, files: set[str]) -> Precedent:
    change = changes.from_entry(match)
    return Precedent(
        id=str(change.id),
        title=change.title,
        url=change.url,
        repo=change.repo,
        author=change.author,
        reviewers=change.reviewers or (),
        at=votes.closed_at(match),
        outcome=change.outcome,
        reverted_at=change.reverted_at,
        similarity=match.similarity,
        breakdown={part_name(name): part for name, part in match.breakdown.items()},
        shared_files=tuple(sorted(files.intersection(change.files))[:_MAX_LISTED]),
    )


def _reviewer(tally: Tally, total_votes: float, track_record: Any, files: set[str]) -> Reviewer:
    voters = [vote.match for vote in tally.votes]
    similar_ids = {match.case.id for match in (*tally.reviewed, *tally.authored)}
    shared_files = {path for match in voters for path in files.intersection(match.case.features.get("paths", ()))}
    last_active = max(map(votes.closed_at, voters))
    verdicts = [
        outcome.success for match in tally.reviewed for outcome in match.outcomes if outcome.key == CHANGE_AGENT
    ]
    successes = sum(map(bool, verdicts))
    return Reviewer(
        name=tally.name,
        score=tally.total / total_votes,
        reasons=_reasons(tally, sorted(shared_files), last_active),
        last_active=last_active,
        success=_shrunk_rate(successes, len(verdicts), prior=track_record.success) if track_record.count else None,
        similar=successes / len(verdicts) if verdicts else None,
        support=len(verdicts),
        overall=track_record.overall,
        count=track_record.count,
        precedents=tuple(str(match.case.id) for match in voters if match.case.id in similar_ids)[:_MAX_LISTED],
    )


def _record_in(scope: Scope, name: str) -> Record:
    return _to_record(name, scope.track_records([CHANGE_AGENT])[CHANGE_AGENT])


def _to_record(name: str, track_record: Any) -> Record:
    failure_rate = 1 - (track_record.overall or 0)
    return Record(name=name, changes=track_record.count, failed=round(track_record.count * failure_rate))


def _risk(precedents: Sequence[Precedent], base_rate: float) -> float:
    """The similarity-weighted failure rate of the precedents, shrunk towards the base rate."""
    judged = [precedent for precedent in precedents if precedent.outcome]
    failed_weight = sum(precedent.similarity for precedent in judged if precedent.outcome in FAILED_OUTCOMES)
    total_weight = sum(precedent.similarity for precedent in judged)
    return _shrunk_rate(failed_weight, total_weight, prior=base_rate)


def _shrunk_rate(events: float, trials: float, prior: float) -> float:
    """The posterior mean of a rate under a beta prior with mean `prior` (the m-estimate)."""
    return (events + _PRIOR_STRENGTH * prior) / (trials + _PRIOR_STRENGTH)


def _is_risk_signal(precedent: Precedent) -> bool:
    content_parts = (part for name, part in precedent.breakdown.items() if name != "author")
    content_similarity = sum(part.similarity * part.weight for part in content_parts)
    return precedent.outcome in FAILED_OUTCOMES and content_similarity >= _MIN_SIGNAL_SIMILARITY


def _signal_sentence(precedent: Precedent) -> str:
    title = f' "{precedent.title}"' if precedent.title else ""
    when = f" on {precedent.reverted_at.date()}" if precedent.reverted_at else ""
    return f"A similar change, {precedent.id}{title}, was {precedent.outcome}{when}."


def _reasons(tally: Tally, shared_files: Sequence[str], last_active: datetime) -> tuple[str, ...]:
    counts = {"reviewed": len(tally.reviewed), "wrote": len(tally.authored)}
    reasons = [f"{verb} {pluralize(count, 'similar change')}" for verb, count in counts.items() if count]
    if not reasons:
        return (f"worked on other changes, last on {last_active.date()}",)
    if shared_files:
        file_names = [path.rpartition("/")[2] for path in shared_files]
        reasons.append(f"worked on {_join_first(file_names, 2)}")
    return (*reasons, f"last on {last_active.date()}")


def _limit_notes(
    reviewers: Sequence[Reviewer], precedents: Sequence[Precedent], has_reviews: bool, without_votes: Sequence[str]
) -> tuple[str, ...]:
    notes = []
    if not reviewers:
        notes.append("Nobody who could be asked has reviewed or written a past change.")
    elif not has_reviews:
        which = "similar" if precedents else "other"
        notes.append(f"No reviewers are recorded, so these are authors of {which} changes.")
    if not precedents:
        consequence = ", so these are the people most active lately" if reviewers else ""
        notes.append(f"No past change is similar{consequence}.")
    if without_votes:
        notes.append(f"No similar or recent change speaks for {_join_first(without_votes, 10)}.")
    return tuple(notes)


def _join_first(names: Sequence[str], limit: int) -> str:
    """The first `limit` names, and a count of the rest."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
