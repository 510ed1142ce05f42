import io
import json
import os
import random
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from repositories import Repository, isolate, needs_git, pull

pytestmark = needs_git


@pytest.fixture
def empty(cli, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    made = Repository(tmp_path / "api")
    monkeypatch.chdir(made.path)
    return made


@pytest.fixture
def repo(empty):
    """Bo reviews the cache and Cy the docs, and one change to the cache was reverted."""
    empty.commit("Start", "README.md")
    empty.commit("Add a cache\n\nReviewed-by: Bo", "cache/store.py", by="Di")
    empty.revert(empty.commit("Cache sessions\n\nReviewed-by: Bo", "cache/store.py"))
    empty.commit("Write a guide\n\nReviewed-by: Cy", "docs/guide.md", by="Di")
    return empty


@pytest.fixture
def work(repo):
    repo.branch("work")
    repo.commit("Cache tokens", "cache/store.py")
    repo.commit("Test it", "cache/test_store.py")
    return repo


def titles(advice):
    return [each["title"] for each in advice["precedents"]]


def names(advice):
    return [each["name"] for each in advice["reviewers"]]


def failed(cli, line, *words):
    """The notes of a review that is degraded and still exits with 0."""
    assert "Degraded: " in cli.warning(f"{line} --json", *words)
    shown = cli(line, *words)
    assert "(degraded)" in shown
    return " ".join(shown.split())


def test_branch_gets_precedents_reviewers_and_signals(cli, work):
    advice = cli.json("review")
    assert advice["change"] == {
        "source": "work against main",
        "title": "Cache tokens",
        "author": "Ann",
        "files": ["cache/store.py", "cache/test_store.py"],
        "additions": 2,
        "deletions": 0,
    }
    assert names(advice)[0] == "Bo"
    assert "Ann" not in names(advice)
    assert "Cache sessions" in titles(advice)
    assert not {"Cache tokens", "Test it"} & set(titles(advice))
    assert (advice["has_risk_signals"], advice["degraded"]) == (True, False)
    assert all(word in cli("review") for word in ("Bo", "Cache sessions", "reverted", "similarity"))


def test_needs_no_set_up_and_changes_nothing_in_the_repository(cli, work, monkeypatch, tmp_path):
    monkeypatch.delenv("CASELORE_DB")
    monkeypatch.setattr("platformdirs.user_data_dir", lambda *_, **__: str(tmp_path / "data"))
    os.utime("README.md", (1, 1))
    before = {path: path.read_bytes() for path in work.path.rglob("*") if path.is_file()}
    monkeypatch.chdir("docs")
    assert cli.json("review")["change"]["source"] == "work against main"
    assert {path: path.read_bytes() for path in work.path.rglob("*") if path.is_file()} == before
    assert [path.name for path in (tmp_path / "data").glob("*.db")] == ["reviews.db"]


def test_last_commit_of_a_clean_base_is_not_its_own_precedent(cli, repo):
    repo.edit("docs/guide.md")
    assert titles(cli.json("review"))[0] == "Write a guide"
    repo.git("restore", ".")
    advice = cli.json("review")
    assert advice["change"]["title"] == "Write a guide"
    assert "Write a guide" not in titles(advice)


@pytest.mark.parametrize("landing", ["merge --squash work", "cherry-pick work~1 work"])
def test_branch_that_has_landed_is_not_its_own_precedent(cli, work, landing):
    work.git("switch", "main")
    work.commit("Meanwhile", "cache/other.py")
    work.git(*landing.split())
    work.commit("Landed")
    work.git("switch", "work")
    found = titles(cli.json("review"))
    assert "Meanwhile" in found
    assert not {"Landed", "Cache tokens", "Test it"} & set(found)


def test_uncommitted_work_counts_and_untracked_files_are_mentioned(cli, work):
    work.edit("docs/guide.md", "staged.py", "untracked.py")
    work.git("add", "staged.py")
    advice = cli.json("review")
    assert advice["change"]["files"] == ["cache/store.py", "cache/test_store.py", "docs/guide.md", "staged.py"]
    assert "Untracked" in advice["notes"][0]


def test_moved_file_finds_its_history_whichever_side_moved_it(cli, work):
    work.git("switch", "main")
    work.git("mv", "cache", "memory")
    work.commit("Rename")
    work.git("switch", "work")
    work.git("mv", "docs/guide.md", "manual.md")
    shared = {path for each in cli.json("review --author Ed")["precedents"] for path in each["shared_files"]}
    assert shared == {"memory/store.py", "docs/guide.md"}


def test_detached_merge_in_ci_is_compared_with_the_named_target(cli, work, monkeypatch):
    work.git("branch", "stable", "work~1")
    work.git("switch", "main")
    clone = work.clone("ci")
    clone.git("switch", "--detach", "origin/main")
    clone.git("merge", "--no-ff", "--no-edit", "origin/work", by="GitHub")
    change = cli.json("review", str(clone.path))["change"]
    assert (change["author"], change["title"], len(change["files"])) == ("Ann", "Cache tokens", 2)
    monkeypatch.setenv("GITHUB_BASE_REF", "stable")
    assert cli.json("review", str(clone.path))["change"]["files"] == ["cache/test_store.py"]


def test_stale_local_base_adds_nothing_to_the_change(cli, repo):
    clone = repo.clone("mine")
    repo.commit("Newer", "other.py")
    clone.git("fetch")
    clone.branch("work", "origin/main")
    clone.commit("Mine", "a.py")
    assert cli.json("review", str(clone.path))["change"]["files"] == ["a.py"]


def test_authors_are_suggested_where_no_reviews_are_recorded(cli, empty):
    empty.commit("One", "a.py", by="Bo")
    empty.commit("Two", "a.py")
    advice = cli.json("review")
    assert names(advice) == ["Bo"]
    assert "No reviewers are recorded" in " ".join(advice["notes"])


def test_options_narrow_the_advice(cli, work):
    assert names(cli.json("review --candidate di@example.org")) == ["Di"]
    assert "Bo" not in names(cli.json("review --author bo"))
    assert titles(cli.json("review --since 30d")) == []
    for line in ("--since soon", "--json --markdown", "--diff - --prs -"):
        cli(f"review {line}", code=2)


def test_git_settings_do_not_change_the_advice(cli, work, tmp_path):
    work.git("mv", "docs/guide.md", "docs/café.md")
    work.commit("Déplacer")
    work.edit("README.md")
    expected = cli.json("review --db :memory:")
    (tmp_path / "attributes").write_text("* -diff\n")
    (tmp_path / "gitconfig").write_text(
        "[diff]\nexternal = false\nrenames = false\nnoprefix = true\nrenameLimit = 1\norderFile = missing\n"
        "[color]\nui = always\n[log]\nshowSignature = true\n[format]\npretty = oneline\n"
        "[i18n]\nlogOutputEncoding = UTF-16\n"
        f"[core]\nquotepath = true\nabbrev = 5\nattributesFile = {(tmp_path / 'attributes').as_posix()}\n"
    )
    assert cli.json("review --db :memory:") == expected


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse these names")
@pytest.mark.parametrize(
    "command",
    [
        "diff main",
        "diff --no-prefix -U0 main",
        "diff --color=always --binary main",
        "-c diff.mnemonicPrefix=true -c core.quotepath=false diff main",
        "format-patch --stdout main",
        "show",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_diff_gives_the_same_change_as_its_branch(cli, repo, tmp_path, command, encoding):
    repo.branch("work")
    repo.git("mv", "docs/guide.md", "docs/a guide.md")
    repo.git("rm", "README.md")
    Path("logo.png").write_bytes(b"\0\1")
    Path("patch.txt").write_text("++ b/fake\n@@ -1 +1 @@\ndiff --git a/x b/x\n")
    Path("empty b").touch()
    repo.commit("Much", "cache/store.py", "b/café \t.py", "a/x y.py")
    (tmp_path / "change.diff").write_text(repo.git(*command.split()), encoding, newline="\r\n")
    expected, read = (cli.json("review", *words)["change"] for words in ([], ["--diff", "../change.diff"]))
    assert sorted(read["files"]) == sorted(expected["files"])
    assert (read["additions"], read["deletions"]) == (expected["additions"], expected["deletions"])


def test_piped_commit_brings_its_author_and_is_not_its_own_precedent(cli, repo, monkeypatch):
    for command in ("show", "format-patch --stdout -1"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(repo.git(*command.split()).encode())))
        advice = cli.json("review --diff -")
        assert (advice["change"]["title"], advice["change"]["author"]) == ("Write a guide", "Di")
        assert "Write a guide" not in titles(advice)


def test_pull_requests_add_reviewers_and_rejections_to_commits(cli, empty, tmp_path):
    first = empty.commit("Start", "a.py", by="Bo Li")
    empty.commit("Cache (#2)", "cache.py", by="Cy Ng")
    pulls = [
        pull(1, "a.py", author="bo7", mergeCommit={"oid": first}),
        pull(2, "cache.py", author="cy9", reviewers=["bo7"]),
        pull(3, "cache.py", author="cy9", state="CLOSED"),
    ]
    (tmp_path / "prs.json").write_text(json.dumps(pulls))
    empty.edit("cache.py")
    advice = cli.json("review --prs ../prs.json --author cy9")
    assert (advice["history"]["changes"], advice["history"]["failed"], names(advice)) == (3, 1, ["Bo Li"])
    assert cli.json("review --author cy9") == advice


def test_diff_and_pull_requests_need_no_git(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    Path("prs.json").write_text(json.dumps([pull(1, "src/a.py", reviewers=["bo"])]))
    Path("a.diff").write_bytes(b"--- old/src/a.py\t2024-01-01\n+++ new/src/a.py\t2024-01-02\n@@ -1 +1 @@\n-\xe9\n+e\n")
    advice = cli.json("review --diff a.diff --prs prs.json")
    assert (advice["change"]["files"], sorted(names(advice))) == (["src/a.py"], ["bo"])
    assert "git is not installed" in failed(cli, "review")


def test_markdown_keeps_titles_and_names_as_text(cli, empty):
    title = r"<img src=x> a \| b | `c` **d** [e](f) @team #12 www.example.org https://example.org &amp; :x:"
    empty.git("remote", "add", "origin", "https://me:secret@github.com/acme/api.git")
    first = empty.commit(title, "a|b.py", by="@bo|*x* <bo@example.org>")
    empty.commit(f"{title}\x1b[2J", "a|b.py")
    comment = cli("review --markdown")
    tokens = MarkdownIt("commonmark").enable("table").parse(comment)
    inline = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in inline} == {"text", "link_open", "link_close"}
    assert [each.attrs for each in inline if each.attrs] == [
        {"href": f"https://github.com/acme/api/commit/{first[:12]}"}
    ]
    seen = [each.content for each in inline]
    assert title in [each.replace("\u2060", "") for each in seen]
    assert not [live for live in ("@team", "@bo", "#12", "www.", "://", ":x:") if live in " ".join(seen)]
    assert "\x1b" not in comment + cli("review")


def test_empty_repository_has_nothing_to_review(cli, empty):
    assert "nothing to review" in cli("review")
    empty.edit("a.py")
    empty.git("add", "a.py")
    advice = cli.json("review")
    assert (advice["change"]["files"], advice["degraded"]) == (["a.py"], False)


def test_shallow_clones_say_how_to_get_the_history(cli, repo):
    assert "fetch-depth" in failed(cli, "review", str(repo.clone("one", "--depth=1").path))
    assert "shallow" in cli.json("review", str(repo.clone("three", "--depth=3").path))["notes"][0]


def test_failures_are_explained_and_exit_with_0(cli, work, tmp_path):
    assert "not in a git repository" in failed(cli, "review ..")
    assert "cannot be read" in failed(cli, "review --diff missing")
    assert "not a unified diff" in failed(cli, "review --diff README.md")
    assert "no branch or commit" in failed(cli, "review --base=--output=made")
    assert not list(tmp_path.rglob("made*"))


def test_advice_survives_a_bad_database_or_list(cli, work, tmp_path):
    (tmp_path / "bad.db").write_text("Not a database" * 100)
    for line, cause in (("--db ../bad.db", "database could not be used"), ("--prs README.md", "gh pr list")):
        shown = failed(cli, f"review {line}")
        assert cause in shown
        assert "Cache sessions" in shown


def test_coauthors_are_not_suggested(cli, work, tmp_path):
    assert set(names(cli.json("review"))) == {"Bo", "Cy"}
    work.commit("Pair\n\nCo-authored-by: Bo <bo@example.org>", "cache/store.py")
    (tmp_path / "a.patch").write_text(work.git("format-patch", "--stdout", "main"))
    assert set(names(cli.json("review --diff ../a.patch"))) == {"Cy"}
    work.commit("Help", "cache/store.py", by="Cy")
    assert names(cli.json("review")) == []


def test_plain_diff_says_whose_it_is_taken_to_be_and_that_it_may_have_landed(cli, work, tmp_path):
    work.git("config", "user.name", "Runner")
    (tmp_path / "a.diff").write_text(work.git("diff", "main"))
    assert [note for note in cli.json("review --diff ../a.diff")["notes"] if "taken to be Runner" in note]
    assert cli.json("review --diff ../a.diff --author Ann")["notes"] == []
    landed = work.merge("work")
    (note,) = cli.json("review --diff ../a.diff --author Ann")["notes"]
    assert note.startswith(f"{landed[:12]} has the same files")


def test_output_has_counts_shared_files_and_the_base_rate_once(cli, repo):
    repo.revert(repo.commit("Cache more\n\nReviewed-by: Bo", "cache/store.py"))
    repo.edit("cache/store.py")
    for shown in (cli("review --author Ed"), comment := cli("review --author Ed --markdown")):
        assert (shown.count("A similar change"), shown.count("Overall, 2 of 5 changes (40.0%)")) == (2, 1)
        assert "0.00" not in shown
    assert "| 1 of 3 | 1 of 3 |" in comment
    assert "| cache/store.py |" in comment


def test_preset_is_kept_for_later_runs(cli, work):
    for line, has_modules in (("", False), ("--preset devtown", True), ("", True), ("--preset default", False)):
        assert ("modules" in cli.json(f"review {line}")["precedents"][0]["breakdown"]) == has_modules
    cli("review --preset nope", code=2)


def test_tuning_is_reported_and_kept(cli, empty, tmp_path):
    endings = random.Random(0).choices(["py", "go", "rs", "ts"], k=120)
    pulls = [
        pull(n, f"{n}.{ending}", reviewers=[ending], createdAt=at, closedAt=at)
        for n, ending in enumerate(endings, 1)
        for at in [f"{date(2020, 1, 1) + timedelta(days=n)}T00:00:00Z"]
    ]
    (tmp_path / "prs.json").write_text(json.dumps(pulls))
    empty.commit("New", "new.go")
    assert "did better" in " ".join(cli.json("review --prs ../prs.json --tune")["notes"])
    assert "languages" in cli.json("review")["precedents"][0]["breakdown"]


def test_erased_change_leaves_the_files_at_the_next_run_and_stays_out(cli, empty, tmp_path):
    empty.commit("Start", "a.py")
    secret = empty.commit("Add zanzibar", "zanzibar.py", by="Zanzibar")
    empty.revert(secret)
    empty.commit("Later", "b.py")
    pulls = [pull(1, "zanzibar.py", title="On zanzibar", mergeCommit={"oid": secret}), pull(2, "zanzibar.md")]
    (tmp_path / "prs.json").write_text(json.dumps(pulls))
    empty.edit("a.py")

    def is_stored():
        return any(b"anzibar" in path.read_bytes() for path in tmp_path.glob("kept.db*") if path.is_file())

    cli("review --db ../kept.db --prs ../prs.json")
    assert is_stored()
    cli("erase --db ../kept.db", secret[:12], "api#2")
    for line in ("", "--prs ../prs.json"):
        advice = cli.json(f"review --db ../kept.db {line}")
        assert (advice["history"]["changes"], advice["degraded"], is_stored()) == (2, False, False)


def test_code_owners_come_first_by_the_base_branchs_file(cli, repo):
    (repo.path / ".github").mkdir()
    (owners := repo.path / ".github" / "CODEOWNERS").write_text("* @bo\ncache/ di@example.org @ann @acme/db @new\n")
    repo.commit("Owners")
    repo.branch("work")
    owners.write_text("* @friend\n")
    repo.commit("Cache tokens", "cache/store.py")
    advice = cli.json("review --exclude @bo")
    assert names(advice) == ["Di", "Cy"]
    assert advice["reviewers"][0]["reasons"][0] == "owns 1 changed file"
    assert [owner["name"] for owner in advice["owners"]] == ["Bo", "Di", "Ann", "@acme/db", "@new"]
    assert "| @&NoBreak;acme/db | cache/store.py |" in cli("review --markdown")


def test_the_settings_file_excludes_and_limits_and_a_bad_one_is_named(cli, work):
    settings = work.path / ".caselore-review.toml"
    for text, expected in (('exclude = ["@bo"]', ["Cy"]), ("limit = 1", ["Bo"]), ('exclude = ["c*"]', ["Bo"])):
        settings.write_text(text, encoding="utf-8-sig")
        assert names(cli.json("review")) == expected
    settings.write_text("limt = 1")
    assert 'Did you mean "limit"?' in failed(cli, "review")


def test_the_settings_file_can_vouch_for_a_person_named_like_a_bot(cli, repo):
    repo.commit("More\n\nReviewed-by: Jan Bot", "cache/store.py")
    repo.edit("cache/store.py")
    assert "Jan Bot" not in names(cli.json("review --author Ann"))
    (repo.path / ".caselore-review.toml").write_text('people = ["Jan Bot"]')
    assert "Jan Bot" in names(cli.json("review --author Ann"))


def test_merging_a_bots_change_is_activity_and_open_requests_are_load(cli, repo, tmp_path):
    repo.day += 700
    repo.commit("Other\n\nReviewed-by: Cy", "docs/guide.md")
    repo.commit("Bump (#1)", "uv.lock", by="dependabot[bot]", committer="Bo")
    last_day = repo.git("log", "-1", "--format=%cs").strip()
    repo.edit("cache/store.py")
    (_, bo) = cli.json("review --author Ann --since 2022-01-01")["reviewers"]
    assert (bo["name"], bo["last_active"][:10], bo["load"]) == ("Bo", last_day, 0)
    requests = [{"__typename": "User", "login": "bo"}, {"__typename": "Team", "name": "db"}]
    (tmp_path / "prs.json").write_text(json.dumps([pull(2, "x", state="OPEN", closedAt=None, reviewRequests=requests)]))
    assert cli.json("review --author Ann --prs ../prs.json --candidate Bo")["reviewers"][0]["load"] == 1


@pytest.mark.parametrize("lists_commits", [False, True])
def test_a_rebased_pull_request_is_one_precedent_and_is_erased_as_one(cli, empty, tmp_path, lists_commits):
    empty.commit("Before", "a.py", by="Di")
    commits = [
        {"oid": empty.commit(f"Part {name}", f"{name}.py", by="Di"), "messageHeadline": f"Part {name}"}
        for name in "abc"
    ]
    fields = {"mergeCommit": commits[-1], "additions": 3, "commits": commits if lists_commits else None}
    (tmp_path / "prs.json").write_text(json.dumps([pull(1, "a.py", "b.py", "c.py", author="di", **fields)]))
    empty.edit("a.py", "b.py", "c.py")
    assert titles(cli.json("review --prs ../prs.json")) == ["Change 1", "Before"]
    cli("erase", commits[-1]["oid"][:12])
    assert titles(cli.json("review")) == ["Before"]
