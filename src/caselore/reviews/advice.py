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
from caselore.reviews.roster import Choice, Policy, Roster
from caselore.reviews.settings import Settings, part_name
from caselore.reviews.votes import Scope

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
        last_active: When they last did anything: wrote, committed, reviewed, commented or merged.
        success: The success rate to expect with them: `similar`, shrunk towards their overall rate, which counts
            as 20 reviews. None if no review of theirs has an outcome. No success rate affects the order.
        similar: The success rate of the similar changes that they reviewed, or None if there are none.
        support: How many changes `similar` rests on.
        overall: The success rate of all the changes that they reviewed, or None if there are none.
        count: How many changes `overall` rests on.
        precedents: The ids of up to five similar changes that gave them the largest votes.
        load: Their reviews in the 14 days up to the newest change, and any open requests for one.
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
    load: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Owner(Value):
    """A person or team that the repository makes responsible for some of the change.

    Attributes:
        name: The person's name, or the owner as CODEOWNERS writes it.
        files: The changed files that they own.
    """

    name: str
    files: tuple[str, ...]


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
        reviewers: The people to ask, the best first, and never the author.
        owners: The code owners of the changed files. Those who are known and active also lead `reviewers`.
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
    owners: tuple[Owner, ...] = ()
    precedents: tuple[Precedent, ...] = ()
    history: History = field(default_factory=History)
    risk: float = 0.0
    base_rate: float = 0.0
    signals: tuple[str, ...] = ()
    has_risk_signals: bool = False
    notes: tuple[str, ...] = ()
    degraded: bool = False


def build_advice(all_time: Scope, change: Change, policy: Policy, settings: Settings) -> Advice:
    """Advice on `change` from the changes in `all_time`, suggesting whom `policy` allows."""
    scope = all_time.narrow("created_at", gte=policy.since)
    all_parts = changes.comparison_parts(change)
    parts = {name: value for name, value in all_parts.items() if name in settings.weights}
    author, files = all_parts.get("author"), all_parts.get("paths", [])
    nearest = scope.nearest(parts, _MAX_PRECEDENTS, votes.SIMILARITY_FLOOR) if parts else ()
    precedents = tuple(_precedent(match, set(files)) for match in nearest)

    # Older changes vote too: somebody who is still here still knows what they worked on.
    all_votes = votes.collect_votes(votes.eligible_voters(all_time, author, policy.candidates), parts, settings)
    has_reviews = any(vote.match.case.meta.get("reviewers") for vote in all_votes)
    tallies = votes.tally_votes(all_votes, settings.authorship if has_reviews else 1)
    roster = Roster(all_time, policy, all_votes)
    choices = roster.choose(tallies, author)
    track_records = scope.track_records([CHANGE_AGENT, *(choice.key for choice in choices)])
    reviewers = tuple(_reviewer(choice, track_records[choice.key], set(files), policy) for choice in choices)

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

    if precedents or reviewers or scope.nearest({}, 1):
        without_votes = [name for name in policy.candidates or () if person_key(name) not in (*tallies, author)]
        notes: tuple[str, ...] = (*_limit_notes(choices, precedents, without_votes), *roster.notes)
    elif len(scope.book):
        notes = ("No past change is in this repository and time window.",)
    else:
        notes = ("No past changes are recorded yet.",)
    return Advice(
        reviewers=reviewers,
        owners=tuple(Owner(name=name, files=tuple(owned)) for name, owned in policy.owners.items()),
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


def _reviewer(choice: Choice, track_record: Any, files: set[str], policy: Policy) -> Reviewer:
    tally = choice.tally
    voters = [vote.match for vote in tally.votes]
    similar_ids = {match.case.id for match in (*tally.reviewed, *tally.authored, *tally.commented)}
    shared_files = {path for match in voters for path in files.intersection(match.case.features.get("paths", ()))}
    verdicts = [
        outcome.success for match in tally.reviewed for outcome in match.outcomes if outcome.key == CHANGE_AGENT
    ]
    successes = sum(map(bool, verdicts))
    return Reviewer(
        name=tally.name,
        score=choice.score,
        reasons=_reasons(choice, sorted(shared_files), policy),
        last_active=choice.last_active,
        load=choice.load,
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


def _reasons(choice: Choice, shared_files: Sequence[str], policy: Policy) -> tuple[str, ...]:
    tally, last_on = choice.tally, f"last on {choice.last_active.date()}"
    owned = {file for name, files in policy.owners.items() if person_key(name) == choice.key for file in files}
    reasons = [f"owns {pluralize(len(owned), 'changed file')}"] if owned else []
    counts = {"reviewed": len(tally.reviewed), "wrote": len(tally.authored), "commented on": len(tally.commented)}
    similar = [f"{verb} {pluralize(count, 'similar change')}" for verb, count in counts.items() if count]
    reasons += similar
    if similar and shared_files:
        file_names = [path.rpartition("/")[2] for path in shared_files]
        reasons.append(f"worked on {join_first(file_names, 2)}")
    reasons.append(last_on if reasons else f"worked on other changes, {last_on}")
    if policy.balance:
        reasons.append(f"load {choice.load}")
    return tuple(reasons)


def _limit_notes(
    choices: Sequence[Choice], precedents: Sequence[Precedent], without_votes: Sequence[str]
) -> tuple[str, ...]:
    notes = []
    authors = [choice.tally.name for choice in choices if choice.tally.votes and not choice.has_reviewed]
    if not choices:
        notes.append("Nobody who could be asked has reviewed a past change, or written several.")
    elif len(authors) == len(choices):
        which = "similar" if precedents else "other"
        notes.append(f"No reviewers are recorded, so these are authors of {which} changes.")
    elif authors:
        notes.append(f"No review by {join_first(authors, 10)} is recorded, so that advice rests on authorship alone.")
    if not precedents:
        consequence = ", so these are the people most active lately" if choices else ""
        notes.append(f"No past change is similar{consequence}.")
    if without_votes:
        notes.append(f"No similar or recent change speaks for {join_first(without_votes, 10)}.")
    return tuple(notes)


def join_first(names: Sequence[str], limit: int) -> str:
    """The first `limit` names, and a count of the rest."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
