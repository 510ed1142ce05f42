"""The change that a checkout holds, and the base branch whose history it is compared with."""

import os
from collections.abc import Container, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from caselore import InputError
from caselore.cases.errors import quote
from caselore.reviews.history.commits import main_author, parse_coauthors, parse_subject, read_commits
from caselore.reviews.history.git import REMOTES, UNSHALLOW_HINT, Git, GitError
from caselore.reviews.history.records import (
    DEFAULT_CHANGES,
    MAX_BRANCH_COMMITS,
    SHORT_HASH,
    Edits,
    Person,
    Proposal,
    one_line,
)

_USUAL_BASES = ("main", "master", "trunk", "develop")
# Where GitHub Actions, GitLab CI and Bitbucket Pipelines name a pull request's target branch.
_CI_TARGET_VARIABLES = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "BITBUCKET_PR_DESTINATION_BRANCH")


class Base(NamedTuple):
    """The branch that a change is to be merged into, and its latest commit."""

    name: str
    commit: str


def find_base(git: Git, name: str | None = None) -> Base | None:
    """The base branch: the one called `name`, or else the likeliest. None in a repository without commits."""
    if name is None:
        head = git.resolve("HEAD")
        return _guess_base(git, head) if head else None
    for ref in (name, *(f"{remote}/{name}" for remote in REMOTES)):
        if commit := git.resolve(ref):
            return Base(ref, commit)
    raise InputError(f"There is no branch or commit {quote(name)}. Check the name, or fetch it.")


def _guess_base(git: Git, head: str) -> Base:
    """The branch that CI names as the target, else the nearest long-lived branch, else HEAD itself."""
    listing = git.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", "refs/remotes")
    rows = [line.split(" ") for line in listing.split("\n") if line]
    commits = {ref: commit for ref, commit, _ in rows}
    symbolic = {ref: target for ref, _, target in rows}
    remote_heads = [symbolic.get(f"refs/remotes/{remote}/HEAD", "") for remote in REMOTES]
    long_lived = [*(ref.split("/", 3)[3] for ref in remote_heads if ref.count("/") > 2), *_USUAL_BASES]

    current_ref = git.lookup("symbolic-ref", "--quiet", "HEAD")
    current = current_ref.removeprefix("refs/heads/")
    # A clone of a checkout takes that checkout's branch for the remote's default, so a usual name overrules it.
    has_usual_base = any(_refs_of(name, commits) for name in _USUAL_BASES)
    is_on_base = current in _USUAL_BASES or (current in long_lived and not has_usual_base)

    ci_targets = [os.environ[variable] for variable in _CI_TARGET_VARIABLES if os.environ.get(variable)]
    guesses = [current] if is_on_base else [name for name in long_lived if name != current]
    for names in (ci_targets, guesses):
        refs = [ref for name in dict.fromkeys(names) for ref in _refs_of(name, commits) if ref != current_ref]
        if bases := [Base(ref.split("/", 2)[2], commits[ref]) for ref in refs]:
            # The nearest, so that a stale copy does not add other people's commits to the change.
            return min(bases, key=lambda base: (_ahead(git, head, base.commit), -_ahead(git, base.commit, head)))
    return Base("HEAD", head)


def _refs_of(branch: str, refs: Container[str]) -> list[str]:
    """The remote and local copies of a branch that exist."""
    prefixes = [*(f"refs/remotes/{remote}" for remote in REMOTES), "refs/heads"]
    return [f"{prefix}/{branch}" for prefix in prefixes if f"{prefix}/{branch}" in refs]


def _ahead(git: Git, commit: str, other: str) -> int:
    """How many commits `commit` has that `other` lacks."""
    return int(git.run("rev-list", "--count", commit, f"^{other}", "--"))


def read_checkout(git: Git, base: Base | None) -> tuple[Proposal, str | None]:
    """The change in a checkout, and the tip of the history without it.

    The change is the branch with any uncommitted work. If there is neither, it is the last commit.
    """
    head = git.resolve("HEAD")
    if head is None or base is None:
        proposal = Proposal(edits=_uncommitted(git, None), source="uncommitted work", author=configured_user(git))
        return proposal, base and base.commit
    if not (fork_point := git.lookup("merge-base", base.commit, head)):
        way_out = f"The clone is shallow. {UNSHALLOW_HINT}" if git.shallow_boundary else "Name another base."
        raise GitError(f"HEAD and {base.name} have no commit in common. {way_out}")

    uncommitted = _uncommitted(git, head)
    if fork_point != head:
        branch = git.lookup("symbolic-ref", "--quiet", "--short", "HEAD") or head[:SHORT_HASH]
        source = f"{branch}{' with uncommitted work' if uncommitted.files else ''} against {base.name}"
        edits = git.uncommitted_edits(fork_point) if uncommitted.files else git.edits_between([(fork_point, head)])[0]
        proposal = _proposal_from_commits(git, base.commit, head, edits, source)
    elif uncommitted.files:
        proposal = Proposal(edits=uncommitted, source="uncommitted work", author=configured_user(git))
    elif head in git.shallow_boundary:
        raise GitError(f"The clone is shallow, and has no commit to compare HEAD with. {UNSHALLOW_HINT}")
    else:
        parent = git.resolve(f"{head}^")
        edits = git.edits_between([(parent, head)])[0]
        return _proposal_from_commits(git, parent, head, edits, f"the last commit, {head[:SHORT_HASH]}"), parent

    landed = _landed_copies(git, proposal, fork_point, base.commit)
    tip = tip_without(git, landed, base.commit) or fork_point
    proposal = replace(proposal, commits=(*proposal.commits, *landed))
    return _follow_moves(git, proposal, fork_point, tip), tip


def tip_without(git: Git, commits: Sequence[str], tip: str) -> str | None:
    """Move `tip` back until its history has none of `commits`. None if no history is left."""
    for commit in filter(None, map(git.resolve, commits[:MAX_BRANCH_COMMITS])):
        if not _ahead(git, commit, tip):
            if (parent := git.resolve(f"{commit}^")) is None:
                return None
            tip = parent
    return tip


def configured_user(git: Git) -> Person | None:
    """Whom git would name as the author of a new commit."""
    name, email = (
        os.environ.get(f"GIT_AUTHOR_{part.upper()}") or git.lookup("config", "--get", f"user.{part}")
        for part in ("name", "email")
    )
    return Person(one_line(name), one_line(email)) if name or email else None


def has_untracked_files(git: Git) -> bool:
    command = ("ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    return git.has_work_tree and bool(git.run(*command))


def _uncommitted(git: Git, since: str | None) -> Edits:
    return git.uncommitted_edits(since) if git.has_work_tree else Edits()


def _proposal_from_commits(git: Git, start: str | None, head: str, edits: Edits, source: str) -> Proposal:
    """A proposal with the title and authors of the commits after `start`, up to `head`."""
    span = [head, f"^{start}"] if start else [head]
    hashes = git.run("rev-list", "--no-merges", "--topo-order", "--reverse", *span, "--").split()[:MAX_BRANCH_COMMITS]
    by_hash = read_commits(git, hashes or [head])
    commits = [by_hash[commit] for commit in hashes or [head]]
    author = main_author(commits)
    writers = dict.fromkeys(
        person for commit in commits for person in (commit.author, *parse_coauthors(commit.message))
    )
    return Proposal(
        edits=edits,
        source=source,
        title=parse_subject(commits[0].message) or None,
        author=author,
        coauthors=tuple(person for person in writers if person != author),
        commits=(head, *hashes),
    )


def _landed_copies(git: Git, proposal: Proposal, fork_point: str, tip: str) -> list[str]:
    """The commits that the branch became, if it has been rebased or squashed onto the base since it forked."""
    if fork_point == tip or not proposal.commits:
        return []
    later = git.run("rev-list", "--no-merges", f"--max-count={DEFAULT_CHANGES}", tip, f"^{fork_point}", "--").split()
    commits = read_commits(git, [*proposal.commits, *later])

    # A rebase keeps a commit's author, its author date and its subject.
    fingerprints = {
        hash: (commit.author, commit.authored_at, parse_subject(commit.message)) for hash, commit in commits.items()
    }
    own_fingerprints = {fingerprints[commit] for commit in proposal.commits}
    rebased = [commit for commit in later if fingerprints[commit] in own_fingerprints]

    # A squash is by the same author, touches the same files, and leaves them as the branch has them.
    author = proposal.author.name if proposal.author else None
    files, head = set(proposal.edits.files), proposal.commits[0]
    by_author = [commit for commit in later if commits[commit].author.name == author][-MAX_BRANCH_COMMITS:]
    their_edits = git.edits_between([(None, commit) for commit in by_author])
    same_files = [commit for commit, edits in zip(by_author, their_edits, strict=True) if set(edits.files) == files]
    differences = git.edits_between([(commit, head) for commit in same_files])
    squashed = [commit for commit, edits in zip(same_files, differences, strict=True) if files.isdisjoint(edits.files)]
    return rebased + squashed


def _follow_moves(git: Git, proposal: Proposal, fork_point: str, tip: str) -> Proposal:
    """Use the new paths of files that the base has moved since the branch forked, since their history is there."""
    moved = git.moved_files(fork_point, tip) if fork_point != tip else {}
    files = tuple(dict.fromkeys(moved.get(path, path) for path in proposal.edits.files))
    moves = {moved.get(old, old): new for old, new in proposal.edits.moves.items()}
    return replace(proposal, edits=replace(proposal.edits, files=files, moves=moves))
