import pytest

from caselore.reviews.codeowners import CodeOwners


@pytest.mark.parametrize(
    ("pattern", "path", "on_github", "on_gitlab"),
    [
        ("*", "a/.b/c", True, True),
        ("*.js", "a/b.js", True, True),
        ("*.js", "a/b.JS", False, False),
        ("docs/*", "docs/a.md", True, True),
        ("docs/*", "docs/a/b.md", False, False),
        ("docs/*", "x/docs/a.md", False, True),
        ("/*", "a/b", False, False),
        ("/*", "a", True, True),
        ("apps/", "x/apps/a/b", True, True),
        ("/apps/", "x/apps/a", False, False),
        ("/apps", "apps/a", True, False),
        ("a/b.md", "x/a/b.md", False, True),
        ("**/logs", "x/logs/a", True, False),
        ("/docs/**", "docs/a/b", True, False),
        ("/docs/**/*.md", "docs/a.md", True, True),
        ("/app/[id]/", "app/[id]/page.tsx", True, False),
        (r"my\ docs/", "my docs/a", True, True),
        (r"\#a", "#a", True, True),
    ],
)
def test_patterns_match_as_on_each_host(pattern, path, on_github, on_gitlab):
    owned = [bool(CodeOwners(f"{pattern} @a", is_gitlab).owners_of([path])) for is_gitlab in (False, True)]
    assert owned == [on_github, on_gitlab]


def test_on_github_the_last_rule_wins_and_a_bad_line_is_skipped():
    rules = CodeOwners("* @all\r\n*.js\t@js a@example.org # not @x\r\n/free/\r\n!a.py @no\r\na.py nobody\r\n")
    assert rules.owners_of(["a.py", "b.js", "free/c.js"]) == {
        "@all": ["a.py"],
        "@js": ["b.js"],
        "a@example.org": ["b.js"],
    }
    assert rules.invalid_lines == [4, 5]


def test_on_gitlab_each_section_has_its_say_with_defaults_and_exclusions():
    rules = CodeOwners(
        "* @all\n!*.lock\nuv.lock @late\n[Docs team][2] @docs\ndocs/\nREADME.md @lead\n"
        "^[Db] @@maintainer\n*.sql\n[DOCS TEAM]\ndocs/api/ @group/api\n"
    )
    assert rules.owners_of(["uv.lock", "docs/a.sql", "docs/api/b.md"]) == {
        "@all": ["docs/a.sql", "docs/api/b.md"],
        "@docs": ["docs/a.sql"],
        "@@maintainer": ["docs/a.sql"],
        "@group/api": ["docs/api/b.md"],
    }
