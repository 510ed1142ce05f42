import random
import subprocess

import pytest

from caselore.garden import folders

PATHS = [f"{top}{sub}{name}.md" for top in ("", "a/", "b/") for sub in ("", "a/", "c/") for name in "xy"]
PATTERNS = "a a/ /a a/* a/** */ c/ **/c a/**/x.md x.md /x.md *.md a/c b/a/ [xy].md ?.md b/*/y.md ** \\ [ #x".split()  # noqa: SIM905


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True).stdout


def listed(folder):
    return set(folders.list_notes(str(folder), None).stamps)


@pytest.fixture
def repository(plot):
    for path in PATHS:
        plot.write(path, "Text")
    git(plot.folder, "init", "-q")
    return plot.folder


def test_the_notes_are_the_files_that_git_does_not_ignore(repository):
    git(repository, "add", "b/c/x.md")
    draw = random.Random(0)
    for _ in range(60):
        for file in (".gitignore", "a/.gitignore", ".git/info/exclude"):
            lines = [draw.choice(["", "", "!"]) + draw.choice(PATTERNS) for _ in range(draw.randint(0, 3))]
            (repository / file).write_text("\r\n".join(lines))
        assert listed(repository) == set(git(repository, "ls-files", "-co", "--exclude-standard", "*.md").split())


def test_the_rules_above_a_garden_apply_unless_they_ignore_all_of_it(repository):
    (repository / ".gitignore").write_text("a/c/\nb/\n")
    assert listed(repository / "a") == {"x.md", "y.md", "a/x.md", "a/y.md"}
    assert listed(repository / "b" / "a") == {"x.md", "y.md"}
    (repository / "b" / ".gitignore").write_text("*\n")
    assert len(listed(repository / "b")) == 6
    (repository / "a" / ".caseloreignore").write_text("!c/\ny.md\n")
    assert listed(repository / "a") == {"x.md", "a/x.md", "c/x.md"}
