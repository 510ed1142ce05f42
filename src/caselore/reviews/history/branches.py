"""The change that a checkout holds, and the history that it is to be compared with."""

import os
from collections.abc import Container, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from caselore import InputError
from caselore.cases.errors import quote
from caselore.reviews.history import commits, messages, records
from caselore.reviews.history.git import Git, GitError, edits_between, moved_files, uncommitted_edits
from caselore.reviews.history.records import Edits, Person, Proposal

DEEPEN = "Run git fetch --unshallow, or check out with fetch-depth: 0."
_USUAL = ("main", "master", "trunk", "develop")
_REMOTES = ("upstream", "origin")
_TARGETS = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "BITBUCKET_PR_DESTINATION_BRANCH")


class Base(NamedTuple):
    name: str
    commit: str


def find_base(git: Git, named: str | None = None) -> Base | None:
    """The branch that the work is meant for. None in a repository without commits."""
    head = git.commit("HEAD")
    if named is not None:
        for name in (named, *(f"{remote}/{named}" for remote in _REMOTES)):
            if commit := git.commit(name):
                return Base(name, commit)
        raise InputError(f"There is no branch or commit {quote(named)}. Check the name, or fetch it.")
    if head is None:
        return None
    refs = git.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes")
    rows = {name: (commit, link) for name, commit, link in (row.split(" ") for row in refs.split("\n") if row)}
    current = git.ask("symbolic-ref", "--quiet", "HEAD")
    links = [rows.get(f"refs/remotes/{remote}/HEAD", ("", ""))[1] for remote in _REMOTES]
    lasting = [*(link.split("/", 3)[3] for link in links if link.count("/") > 2), *_USUAL]
    here = current.removeprefix("refs/heads/")
    # A clone of a checkout takes that checkout's branch for the remote's default.
    is_lasting = here in _USUAL or (here in lasting and not any(_copies(name, rows) for name in _USUAL))
    targets = [os.environ[name] for name in _TARGETS if os.environ.get(name)]
    for names in (targets, [here] if is_lasting else [name for name in lasting if name != here]):
        found = [ref for name in dict.fromkeys(names) for ref in _copies(name, rows) if ref != current]
        if bases := [Base(ref.split("/", 2)[2], rows[ref][0]) for ref in found]:
            # The nearest, so that a stale copy does not add other people's commits to the change.
            return min(bases, key=lambda base: (_count(git, base.commit, head), -_count(git, head, base.commit)))
    return Base("HEAD", head)


def checked_out(git: Git, base: Base | None) -> tuple[Proposal, str | None]:
    """The branch with any uncommitted work, else the last commit; and the tip of the history without it."""
    head = git.commit("HEAD")
    if head is None or base is None:
        return Proposal(edits=_pending(git, None), source="uncommitted work", author=user(git)), base and base.commit
    if not (fork := git.ask("merge-base", base.commit, head)):
        way_out = f"The clone is shallow. {DEEPEN}" if git.boundary else "Name another base."
        raise GitError(f"HEAD and {base.name} have no commit in common. {way_out}")
    pending = _pending(git, head)
    if fork != head:
        branch = git.ask("symbolic-ref", "--quiet", "--short", "HEAD") or head[: commits.SHORT]
        source = f"{branch}{' with uncommitted work' if pending.files else ''} against {base.name}"
        edited = uncommitted_edits(git, fork) if pending.files else edits_between(git, [(fork, head)])[0]
        proposal = _proposal(git, base.commit, head, edited, source)
    elif pending.files:
        proposal = Proposal(edits=pending, source="uncommitted work", author=user(git))
    elif head in git.boundary:
        raise GitError(f"The clone is shallow, and has no commit to compare HEAD with. {DEEPEN}")
    else:
        parent = git.commit(f"{head}^")
        edited = edits_between(git, [(parent, head)])[0]
        return _proposal(git, parent, head, edited, f"the last commit, {head[: commits.SHORT]}"), parent
    landed = _landed_as(git, proposal, fork, base.commit)
    tip = before(git, landed, base.commit) or fork
    return _following_moves(git, replace(proposal, commits=(*proposal.commits, *landed)), fork, tip), tip


def before(git: Git, own: Sequence[str], tip: str) -> str | None:
    """The tip of a history that has none of a change's `own` commits, which may have landed."""
    for commit in filter(None, map(git.commit, own[: records.BRANCH_COMMITS])):
        if not _count(git, tip, commit):
            if (parent := git.commit(f"{commit}^")) is None:
                return None
            tip = parent
    return tip


def user(git: Git) -> Person | None:
    name, email = (
        os.environ.get(f"GIT_AUTHOR_{part.upper()}") or git.ask("config", "--get", f"user.{part}")
        for part in ("name", "email")
    )
    return Person(messages.one_line(name), messages.one_line(email)) if name or email else None


def has_untracked(git: Git) -> bool:
    listing = ("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    return git.has_work_tree and bool(git.run(*listing))


def _copies(name: str, refs: Container[str]) -> list[str]:
    places = [*(f"refs/remotes/{remote}" for remote in _REMOTES), "refs/heads"]
    return [f"{place}/{name}" for place in places if f"{place}/{name}" in refs]


def _count(git: Git, start: str, end: str) -> int:
    return int(git.run("rev-list", "--count", end, f"^{start}", "--"))


def _pending(git: Git, since: str | None) -> Edits:
    return uncommitted_edits(git, since) if git.has_work_tree else Edits()


def _proposal(git: Git, start: str | None, head: str, edited: Edits, source: str) -> Proposal:
    span = [head, f"^{start}"] if start else [head]
    own = git.run("rev-list", "--no-merges", "--topo-order", "--reverse", *span, "--").split()[: records.BRANCH_COMMITS]
    read = commits.read(git, own or [head])
    made = [read[each] for each in own or [head]]
    title = messages.subject(made[0].message) or None
    author = commits.main_author(made)
    writers = dict.fromkeys(who for each in made for who in (each.author, *messages.coauthors(each.message)))
    others = tuple(who for who in writers if who != author)
    return Proposal(edits=edited, source=source, title=title, author=author, coauthors=others, commits=(head, *own))


def _landed_as(git: Git, proposal: Proposal, fork: str, tip: str) -> list[str]:
    """The commits that the branch became, if it has been rebased or squashed onto the base since it left."""
    if fork == tip or not proposal.commits:
        return []
    later = git.run("rev-list", "--no-merges", f"--max-count={records.DEFAULT_CHANGES}", tip, f"^{fork}", "--").split()
    read = commits.read(git, [*proposal.commits, *later])
    stamps = {each: (made.author, made.authored, messages.subject(made.message)) for each, made in read.items()}
    own = {stamps[each] for each in proposal.commits}
    rebased = [each for each in later if stamps[each] in own]
    author = proposal.author.name if proposal.author else None
    theirs = [each for each in later if read[each].author.name == author][-records.BRANCH_COMMITS :]
    files, head = set(proposal.edits.files), proposal.commits[0]
    edited = edits_between(git, [(None, each) for each in theirs])
    alike = [each for each, made in zip(theirs, edited, strict=True) if set(made.files) == files]
    left = edits_between(git, [(each, head) for each in alike])
    return rebased + [each for each, rest in zip(alike, left, strict=True) if files.isdisjoint(rest.files)]


def _following_moves(git: Git, proposal: Proposal, fork: str, tip: str) -> Proposal:
    """Files that the base has moved since the branch left it have their history under the new paths."""
    moved = moved_files(git, fork, tip) if fork != tip else {}
    files = tuple(dict.fromkeys(moved.get(path, path) for path in proposal.edits.files))
    moves = {moved.get(old, old): new for old, new in proposal.edits.moves.items()}
    return replace(proposal, edits=replace(proposal.edits, files=files, moves=moves))
