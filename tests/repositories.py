"""Real git repositories for tests, with a clock that moves a day at each step."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
# Otherwise each commit starts a second process, and waits for the disk.
_QUICK = ("-c", "maintenance.auto=false", "-c", "core.fsync=none")


def isolate(monkeypatch, folder):
    """Keep the settings of whoever runs the tests, and of their CI, away from git."""
    for name in [each for each in os.environ if each.startswith(("GIT_", "GITHUB_", "CI_MERGE", "BITBUCKET_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(folder.parent))


class Repository:
    def __init__(self, path, *cloning):
        self.path, self.day = Path(path), 1000 if cloning else 0
        self.path.mkdir()
        self.git(*(("clone", *cloning, ".") if cloning else ("init", "-b", "main")))

    def git(self, *words, by="Ann", committer=None):
        self.day += 1
        environment = dict(os.environ)
        for role, who in (("AUTHOR", by), ("COMMITTER", committer or by)):
            name, _, email = who.removesuffix(">").partition(" <")
            environment[f"GIT_{role}_NAME"] = name
            environment[f"GIT_{role}_EMAIL"] = email or f"{name.lower().replace(' ', '.')}@example.org"
            environment[f"GIT_{role}_DATE"] = f"{1_600_000_000 + self.day * 86_400} +0000"
        done = subprocess.run(["git", *_QUICK, *words], cwd=self.path, env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace")

    @property
    def head(self):
        return self.git("rev-parse", "HEAD").strip()

    def edit(self, *files):
        for name in files:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.path / name).open("a", encoding="utf-8") as file:
                file.write(f"{name!a} on day {self.day}\n")

    def commit(self, message, *files, **who):
        self.edit(*files)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message, **who)
        return self.head

    def branch(self, name, start="main"):
        self.git("switch", "-c", name, start)

    def merge(self, branch, message=None, into="main", **who):
        self.git("switch", into)
        self.git("merge", "--no-ff", branch, *(("-m", message) if message else ("--no-edit",)), **who)
        return self.head

    def revert(self, commit, *options, **who):
        self.git("revert", "--no-edit", *options, commit, **who)
        return self.head

    def clone(self, name, *options):
        return Repository(self.path.with_name(name), *options, self.path.as_uri())


def pull(number, *files, author="ann", reviewers=(), **fields):
    """A pull request as gh prints it."""
    return {
        "number": number,
        "url": f"https://github.com/acme/api/pull/{number}",
        "title": f"Change {number}",
        "state": "MERGED",
        "author": {"login": author, "name": "", "is_bot": False},
        "createdAt": f"2024-01-{number:02}T08:00:00Z",
        "closedAt": f"2024-01-{number:02}T09:00:00Z",
        "files": [{"path": path, "additions": 2, "deletions": 1} for path in files],
        "reviews": [{"author": {"login": login}, "state": "APPROVED"} for login in reviewers],
    } | fields
