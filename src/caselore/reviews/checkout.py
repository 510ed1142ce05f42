"""Advice on a checkout or a diff. Each step that fails is left out, and the advice says so."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import caselore
from caselore import Casebook, CaseloreError, Lore, StoreError
from caselore.reviews.advice import Advice, Precedent
from caselore.reviews.changes import from_entry, person
from caselore.reviews.history import branches, messages
from caselore.reviews.history.diffs import read_diff
from caselore.reviews.history.git import Git
from caselore.reviews.history.github import closed_pulls
from caselore.reviews.history.people import People, mailmapped
from caselore.reviews.history.records import Edits, Past, Person, Proposal
from caselore.reviews.history.sync import digest, sync_history
from caselore.reviews.reviews import Reviews

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """`diff` and `pulls` fetch their text, and `open` the database, so that their failures are met here."""

    folder: str
    open: Callable[[], Lore]
    book: str | None
    base: str | None
    diff: Callable[[], str] | None
    pulls: Callable[[], str] | None
    author: str | None
    title: str | None
    since: datetime | None
    candidates: Sequence[str] | None
    most: int
    preset: str | None
    tune: bool


@dataclass(kw_only=True)
class Review:
    """`failures` are the notes that make the advice degraded."""

    proposal: Proposal | None = None
    author: str | None = None
    title: str | None = None
    advice: Advice = field(default_factory=Advice)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        if not self.proposal:
            return self.advice.to_dict() | {"change": None}
        edits = self.proposal.edits
        change = {"source": self.proposal.source, "title": self.title, "author": self.author, "files": [*edits.files]}
        return self.advice.to_dict() | {"change": change | {"additions": edits.additions, "deletions": edits.deletions}}

    @contextmanager
    def failing_open(self) -> Iterator[None]:
        try:
            yield
        except (CaseloreError, OSError) as error:
            self.failures.append(str(error))
        except Exception as error:
            _log.exception("The review failed unexpectedly")
            self.failures.append(f"Unexpected {type(error).__name__}: {error}")


def review(request: Request) -> Review:
    found = Review()
    with found.failing_open():
        git = _repository(request, found)
        proposal, tip = _proposed(request, git, found)
        found.proposal, found.title = proposal, request.title or proposal.title
        if proposal.edits.files:
            _consult(request, found, proposal, git, tip)
        else:
            found.notes.append(f"There is nothing to review: no file differs in {proposal.source}.")
    notes = (*found.failures, *found.notes, *found.advice.notes)
    found.advice = replace(found.advice, notes=notes, degraded=found.advice.degraded or bool(found.failures))
    return found


def _repository(request: Request, found: Review) -> Git | None:
    """A diff needs no repository if there are pull requests or a casebook to compare it with."""
    try:
        return Git(request.folder)
    except CaseloreError as error:
        if not (request.diff and (request.pulls or request.book)):
            raise
        found.notes.append(f"No git history was read: {error}")
        return None


def _proposed(request: Request, git: Git | None, found: Review) -> tuple[Proposal, str | None]:
    base = branches.find_base(git, request.base) if git else None
    if git and not request.diff:
        proposal, tip = branches.checked_out(git, base)
        if branches.has_untracked(git):
            found.notes.append("Untracked files are left out. To include them: git add --intent-to-add PATH")
        return proposal, tip
    proposal = read_diff(request.diff() if request.diff else "")
    return proposal, branches.before(git, proposal.commits, base.commit) if git and base else None


def _consult(request: Request, found: Review, proposal: Proposal, git: Git | None, tip: str | None) -> None:
    repo = git.name if git else None
    pulls: list[Past] = []
    if request.pulls:
        with found.failing_open():
            pulls, repo = closed_pulls(request.pulls(), repo)
    # By place as well, so that two clones at different commits do not undo each other's sync.
    name = request.book or f"reviews-{(repo or '').rpartition('/')[2]}-{digest(ascii(git.home) if git else repo)[:6]}"
    author = next(iter(messages.people(request.author or "")), proposal.author or (branches.user(git) if git else None))

    def advise(lore: Lore) -> None:
        reviews, people = Reviews(lore, name, preset=request.preset), People({})
        if repo:
            synced = sync_history(reviews, repo, git, tip, pulls=pulls, own=proposal.commits, most=request.most)
            people = synced.people
            found.notes += synced.notes
        if request.tune:
            found.notes.append(f"Tuning: {reviews.tune().note}")
        found.author = _names(git, people, [author])[0] if author else None
        candidates = [who for each in request.candidates or () for who in messages.people(each)]
        found.advice = reviews.advise(
            # A file that this change moves has its history under its old path.
            [*proposal.edits.files, *proposal.edits.moves],
            author=found.author,
            title=found.title,
            additions=proposal.edits.additions,
            deletions=proposal.edits.deletions,
            repo=repo,
            since=request.since,
            candidates=_names(git, people, candidates) if request.candidates else None,
        )
        _drop_coauthors(found, _names(git, people, list(proposal.coauthors)))
        if request.diff and not proposal.commits:
            if not request.author:
                taken = f"so it is taken to be {found.author}" if found.author else "who may be among those suggested"
                found.notes.append(f"The diff names no author, {taken}. Name them with --author.")
            found.notes += _twins(reviews.book, found.advice.precedents, proposal.edits)

    try:
        with request.open() as lore:
            advise(lore)
    except (StoreError, OSError) as error:
        found.failures.append(f"The database could not be used, so nothing is kept from this run. {error}")
        with caselore.open(":memory:") as lore:
            advise(lore)


def _drop_coauthors(found: Review, names: list[str]) -> None:
    wrote, ranked = set(map(person, names)), found.advice.reviewers
    if dropped := [each.name for each in ranked if person(each.name) in wrote]:
        found.advice = replace(found.advice, reviewers=tuple(each for each in ranked if each.name not in dropped))
        found.notes.append(f"Co-authors are not suggested: {', '.join(dropped)}.")


def _twins(book: Casebook, precedents: Sequence[Precedent], edits: Edits) -> Iterator[str]:
    """They are flagged and not left out, since two small edits of one file often have the same counts."""
    for precedent in precedents:
        past = from_entry(book.get(precedent.id))
        if (set(past.files), past.additions, past.deletions) == (set(edits.files), edits.additions, edits.deletions):
            yield (
                f"{past.id} has the same files and line counts, so it may be this diff, already landed. "
                "If so, give a --base from before it."
            )


def _names(git: Git | None, people: People, spellings: list[Person]) -> list[str]:
    mapped = mailmapped(git, spellings)
    return [people.add(mapped[each]) for each in spellings]
