"""Putting the advice together."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from caselore import Match
from caselore.reviews import changes, modules, votes, wording
from caselore.reviews.advice import Advice, History, Part, Precedent, Record, Reviewer
from caselore.reviews.changes import CHANGE, FAILED, Change, person
from caselore.reviews.measures import Measure
from caselore.reviews.scope import Scope

_REVIEWERS, _PRECEDENTS, _AREAS, _NAMED = 10, 5, 3, 5
# How many identical changes the base rate is worth. It is large because similar changes predict failure poorly.
_BASE_RATE_WORTH = 20
# Below this, a failed precedent is listed but is no signal.
_SIGNAL = 0.1


def advise(scope: Scope, change: Change, candidates: Sequence[str] | None, measure: Measure) -> Advice:
    known = changes.parts(change)
    parts = {name: value for name, value in known.items() if name in measure.weights}
    author, files = known.get("author"), known.get("paths", [])
    nearest = scope.nearest(parts, _PRECEDENTS, votes.UNRELATED) if parts else ()
    precedents = tuple(_precedent(match, set(files)) for match in nearest)

    cast = votes.cast_by(votes.others(scope, author, candidates), parts, measure)
    reviewed = any(vote.match.case.meta.get("reviewers") for vote in cast)
    allowed = None if candidates is None else set(map(person, candidates))
    backings = {
        name: backing
        for name, backing in votes.tally(cast, measure.authorship if reviewed else 1).items()
        if name != author and (allowed is None or name in allowed)
    }
    leaders = list(backings)[:_REVIEWERS]
    options = {option.agent: option for option in scope.route(parts, [CHANGE, *leaders]).options}
    total = sum(backing.total for backing in backings.values())
    reviewers = tuple(_reviewer(backings[name], total, options[name], set(files)) for name in leaders)

    overall = _record("", options[CHANGE])
    areas = Counter(map(modules.module, files)).most_common(_AREAS)
    history = History(
        changes=overall.changes,
        failed=overall.failed,
        contributor=_counted(change.author, scope.within("author", eq=author)) if change.author else None,
        areas=tuple(_counted(area, scope.within("modules", any=[area])) for area, _ in areas),
    )
    base_rate = overall.failed / max(overall.changes, 1)
    signals = tuple(
        wording.signal(each, history) for each in precedents if each.outcome in FAILED and each.similarity >= _SIGNAL
    )
    unplaced = [name for name in candidates or () if person(name) not in (*backings, author)]
    is_empty = not cast and not scope.nearest({}, 1)
    return Advice(
        reviewers=reviewers,
        precedents=precedents,
        history=history,
        risk=_risk(precedents, base_rate),
        base_rate=base_rate,
        signals=signals,
        has_risk_signals=bool(signals),
        notes=wording.no_history(scope) if is_empty else wording.notes(reviewers, precedents, reviewed, unplaced),
    )


def _precedent(match: Match, files: set[str]) -> Precedent:
    change = changes.from_entry(match)
    return Precedent(
        id=str(change.id),
        title=change.title,
        url=change.url,
        repo=change.repo,
        author=change.author,
        reviewers=change.reviewers,
        at=votes.closed(match),
        outcome=change.outcome,
        reverted_at=change.reverted_at,
        similarity=match.similarity,
        breakdown={
            "title" if name == "problem" else name: Part(**part.to_dict()) for name, part in match.breakdown.items()
        },
        shared_files=tuple(sorted(files.intersection(change.files))[:_NAMED]),
    )


def _reviewer(backing: votes.Backing, total: float, option: Any, files: set[str]) -> Reviewer:
    matches = [vote.match for vote in backing.votes]
    touched = {path for match in matches for path in files.intersection(match.case.features.get("paths", ()))}
    last_active = max(map(votes.closed, matches))
    return Reviewer(
        name=backing.name,
        score=backing.total / total,
        reasons=wording.reasons(backing, sorted(touched), last_active),
        reviewed=backing.reviewed,
        authored=backing.authored,
        last_active=last_active,
        success=option.success if option.count else None,
        similar=option.similar,
        support=option.support,
        overall=option.overall,
        count=option.count,
        precedents=tuple(str(match.case.id) for match in matches if match.similarity)[:_NAMED],
    )


def _record(name: str, option: Any) -> Record:
    return Record(name=name, changes=option.count, failed=round(option.count * (1 - (option.overall or 0))))


def _counted(name: str, scope: Scope) -> Record:
    return _record(name, scope.route({}, [CHANGE]).options[0])


def _risk(precedents: Sequence[Precedent], base_rate: float) -> float:
    judged = [(each.similarity, each.outcome in FAILED) for each in precedents if each.outcome]
    failed = sum(similarity for similarity, has_failed in judged if has_failed)
    return (failed + _BASE_RATE_WORTH * base_rate) / (sum(similarity for similarity, _ in judged) + _BASE_RATE_WORTH)
