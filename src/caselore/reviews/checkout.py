"""The work behind `caselore review`: find the change in a checkout or a diff, sync the history before it, and advise.

It fails open. A step that fails is left out, and the advice says so.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

import caselore
from caselore import Casebook, CaseloreError, Lore, StoreError
from caselore.reviews.advice import Advice, Precedent
from caselore.reviews.bots import is_bot_name
from caselore.reviews.changes import from_entry
from caselore.reviews.codeowners import is_team
from caselore.reviews.config import Config, read_code_owners, read_config
from caselore.reviews.history import branches
from caselore.reviews.history.diffs import read_diff
from caselore.reviews.history.git import Git
from caselore.reviews.history.github import read_pulls
from caselore.reviews.history.people import People, apply_mailmap, parse_people
from caselore.reviews.history.records import Edits, PastChange, Person, Proposal
from caselore.reviews.history.sync import digest, sync_history
from caselore.reviews.reviews import Reviews

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to review. Whatever can fail is given as a function, so that its failure only degrades the advice.

    Attributes:
        folder: A folder of the repository.
        open: Opens the database.
        book: The casebook's name. By default each clone has its own.
        base: The branch to be merged into. By default it is guessed.
        diff: Reads a diff to review in place of the checkout.
        pulls: Reads the output of `gh pr list --json`.
        author: The author's name, address or login, in place of the one in the commits.
        title: The title, in place of the one in the commits.
        since: Show only changes, and suggest only people, active at or after this time.
        candidates: Suggest only these people.
        exclude: Never suggest these people, beside those that the repository's settings name.
        limit: The most reviewers to suggest, in place of the repository's setting.
        balance: How strongly to balance the load, in place of the repository's setting.
        max_changes: The most past changes to read.
        preset: The preset to use, as in `Reviews`.
        tune: Whether to tune the settings first.
    """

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
    exclude: Sequence[str]
    limit: int | None
    balance: float | None
    max_changes: int
    preset: str | None
    tune: bool


@dataclass(kw_only=True)
class Review:
    """A review's result, filled in as far as its steps succeed.

    Attributes:
        proposal: The change under review, if it could be read.
        author: Its author, by the name that the history uses.
        title: Its title.
        advice: The advice, whose notes include `failures` and `notes`.
        failures: What went wrong. Any failure makes the advice degraded.
        notes: What else limits the advice.
    """

    proposal: Proposal | None = None
    author: str | None = None
    title: str | None = None
    advice: Advice = field(default_factory=Advice)
    failures: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The advice as JSON types, with the change under review as `change`."""
        if not self.proposal:
            return self.advice.to_dict() | {"change": None}
        change = {
            "source": self.proposal.source,
            "title": self.title,
            "author": self.author,
            "files": list(self.proposal.edits.files),
            "additions": self.proposal.edits.additions,
            "deletions": self.proposal.edits.deletions,
        }
        return self.advice.to_dict() | {"change": change}

    @contextmanager
    def fail_open(self) -> Iterator[None]:
        """Add any exception in the block to `failures`, instead of raising it."""
        try:
            yield
        except (CaseloreError, OSError) as error:
            self.failures.append(str(error))
        except Exception as error:
            _log.exception("The review failed unexpectedly")
            self.failures.append(f"Unexpected {type(error).__name__}: {error}")


def review(request: Request) -> Review:
    """Review a checkout or a diff. This never raises."""
    result = Review()
    with result.fail_open():
        git = _open_repository(request, result)
        base = branches.find_base(git, request.base) if git else None
        proposal, tip = _read_proposal(request, git, base, result)
        result.proposal, result.title = proposal, request.title or proposal.title
        if proposal.edits.files:
            rules = _read_rules(git, base, proposal, result) if git else _Rules(Config(), {})
            _sync_and_advise(request, result, proposal, git, tip, rules)
        else:
            result.notes.append(f"There is nothing to review: no file differs in {proposal.source}.")
    notes = (*result.failures, *result.notes, *result.advice.notes)
    result.advice = replace(result.advice, notes=notes, degraded=result.advice.degraded or bool(result.failures))
    return result


def _open_repository(request: Request, result: Review) -> Git | None:
    """The repository. A diff can do without one, if there are pull requests or a casebook to compare it with."""
    try:
        return Git(request.folder)
    except CaseloreError as error:
        if not (request.diff and (request.pulls or request.book)):
            raise
        result.notes.append(f"No git history was read: {error}")
        return None


def _read_proposal(
    request: Request, git: Git | None, base: branches.Base | None, result: Review
) -> tuple[Proposal, str | None]:
    """The change under review, and the tip of the history to compare it with."""
    if git and not request.diff:
        proposal, tip = branches.read_checkout(git, base)
        if branches.has_untracked_files(git):
            result.notes.append("Untracked files are left out. To include them: git add --intent-to-add PATH")
        return proposal, tip
    proposal = read_diff(request.diff() if request.diff else "")
    return proposal, branches.tip_without(git, proposal.commits, base.commit) if git and base else None


class _Rules(NamedTuple):
    """What the repository says: its settings, and the changed files of each owner that CODEOWNERS names."""

    config: Config
    owners: dict[str, list[str]]


def _read_rules(git: Git, base: branches.Base | None, proposal: Proposal, result: Review) -> _Rules:
    config, owners = Config(), {}
    with result.fail_open():
        config = read_config(git, base.commit if base else None)
    with result.fail_open():
        if found := read_code_owners(git, base.commit if base else None):
            path, rules = found
            owners = rules.owners_of([*proposal.edits.files, *proposal.edits.moves])
            if rules.invalid_lines:
                numbers = ", ".join(map(str, rules.invalid_lines[:10]))
                result.notes.append(f"These lines of {path} are not valid, and were skipped: {numbers}.")
    return _Rules(config, owners)


def _sync_and_advise(
    request: Request, result: Review, proposal: Proposal, git: Git | None, tip: str | None, rules: _Rules
) -> None:
    config = rules.config
    repo = git.name if git else None
    pulls: list[PastChange] = []
    if request.pulls:
        with result.fail_open():
            pulls, repo = read_pulls(request.pulls(), repo)
    name = request.book or _default_book_name(repo, git)
    usual_author = proposal.author or (branches.configured_user(git) if git else None)
    author = next(iter(parse_people(request.author or "")), usual_author)

    def advise(lore: Lore) -> None:
        reviews, people = Reviews(lore, name, preset=request.preset), People({})
        if repo:
            synced = sync_history(
                reviews,
                repo,
                git,
                tip,
                pulls=pulls,
                exclude=proposal.commits,
                limit=request.max_changes,
                humans=config.people,
            )
            people = synced.people
            result.notes += synced.notes
        if request.tune:
            result.notes.append(f"Tuning: {reviews.tune().note}")
        result.author = _canonical_names(git, people, [author])[0] if author else None
        candidates = [person for text in request.candidates or () for person in parse_people(text)]
        coauthors = _canonical_names(git, people, proposal.coauthors)
        excluded = [_mentioned(git, people, text) for text in (*config.exclude, *request.exclude)]
        owners: dict[str, list[str]] = {}
        for owner, owned in rules.owners.items():
            owners.setdefault(owner if is_team(owner) else _mentioned(git, people, owner), []).extend(owned)
        # A file that this change moves has its history under its old path.
        files = [*proposal.edits.files, *proposal.edits.moves]
        result.advice = reviews.advise(
            list(config.ignored_paths().match_files(files, negate=True)) or files,
            author=result.author,
            title=result.title,
            additions=proposal.edits.additions,
            deletions=proposal.edits.deletions,
            repo=repo,
            since=request.since,
            candidates=_canonical_names(git, people, candidates) if request.candidates else None,
            exclude=[*excluded, *coauthors],
            owners=owners,
            limit=request.limit or config.limit,
            inactive_days=config.inactive_days or None,
            balance=config.balance if request.balance is None else request.balance,
        )
        if named := [name for name in coauthors if name != result.author and not is_bot_name(name)]:
            result.notes.append(f"Co-authors are not suggested: {', '.join(dict.fromkeys(named))}.")
        if request.diff and not proposal.commits:
            if not request.author:
                guess = f"so it is taken to be {result.author}" if result.author else "who may be among those suggested"
                result.notes.append(f"The diff names no author, {guess}. Name them with --author.")
            result.notes += _already_landed_notes(reviews.book, result.advice.precedents, proposal.edits)

    try:
        with request.open() as lore:
            advise(lore)
    except (StoreError, OSError) as error:
        result.failures.append(f"The database could not be used, so nothing is kept from this run. {error}")
        with caselore.open(":memory:") as lore:
            advise(lore)


def _default_book_name(repo: str | None, git: Git | None) -> str:
    """A name for each clone, so that two clones at different commits do not undo each other's sync."""
    project = (repo or "").rpartition("/")[2]
    return f"reviews-{project}-{digest(ascii(git.common_dir) if git else repo)[:6]}"


def _canonical_names(git: Git | None, people: People, spellings: Sequence[Person]) -> list[str]:
    corrected = apply_mailmap(git, spellings)
    return [people.add(corrected[spelling]) for spelling in spellings]


def _mentioned(git: Git | None, people: People, text: str) -> str:
    """The history's name for somebody whom a setting names. A pattern, or a stranger, stays as it was written."""
    if "*" in text:
        return text.removeprefix("@")
    corrected = next((people.find(person) for person in apply_mailmap(git, parse_people(text)).values()), None)
    return corrected or people.find_mention(text) or text


def _already_landed_notes(book: Casebook, precedents: Sequence[Precedent], edits: Edits) -> Iterator[str]:
    """A note for each precedent that may be this very diff. It stays, since small edits often have the same counts."""
    for precedent in precedents:
        past = from_entry(book.get(precedent.id))
        if (set(past.files), past.additions, past.deletions) == (set(edits.files), edits.additions, edits.deletions):
            yield (
                f"{past.id} has the same files and line counts, so it may be this diff, already landed. "
                "If so, give a --base from before it."
            )
