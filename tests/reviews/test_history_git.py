import os
import sys

import pytest
from repositories import Repository, isolate, needs_git

import caselore
from caselore.reviews import Reviews
from caselore.reviews.history import sync_git

pytestmark = needs_git


@pytest.fixture
def repo(tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    made = Repository(tmp_path / "api")
    made.commit("Start", "README.md")
    return made


@pytest.fixture
def reviews():
    with caselore.open(":memory:") as lore:
        yield Reviews(lore, "changes")


@pytest.fixture
def history(reviews):
    def synced(repo, **options):
        """Author, reviewers, files and outcome by title."""
        sync_git(reviews, repo.path, **options)
        entries = [each for each in reviews.book.scan() if each.status == "active"]
        found = {
            each.case.problem: (
                each.case.meta["author"],
                list(each.case.meta["reviewers"]),
                sorted(each.case.features["paths"]),
                each.outcomes[0].note,
            )
            for each in entries
        }
        assert len(found) == len(entries)
        found.pop("Start", None)
        return found

    return synced


def test_merged_branch_is_one_change_by_its_author_reviewed_by_its_merger(repo, history):
    repo.branch("work")
    repo.commit("First", "a.py", by="Bo")
    repo.git("switch", "main")
    repo.commit("Meanwhile", "other.py")
    repo.merge("main", into="work", by="Di")
    repo.commit("Second", "b.py", by="Bo")
    repo.merge("work", "Merge pull request #4 from bo/work\n\nAdd a and b", by="Cy")
    assert history(repo) == {
        "Meanwhile": ("Ann", [], ["other.py"], "merged"),
        "Add a and b": ("Bo", ["Cy"], ["a.py", "b.py"], "merged"),
    }


def test_merging_ones_own_branch_is_no_review(repo, history):
    repo.branch("work")
    repo.commit("Mine", "a.py", by="Bo")
    repo.merge("work", by="Bo")
    assert history(repo) == {"Mine": ("Bo", [], ["a.py"], "merged")}


def test_fast_forwarded_back_merge_keeps_both_lines_changes(repo, history):
    repo.branch("work")
    repo.commit("Mine", "a.py", by="Bo")
    repo.git("switch", "main")
    repo.commit("Hers", "b.py", by="Cy")
    repo.commit("His", "c.py", by="Di")
    repo.merge("main", into="work", by="Bo")
    repo.git("switch", "main")
    repo.git("merge", "--ff-only", "work")
    assert {title: each[:2] for title, each in history(repo).items()} == {
        "Mine": ("Bo", []),
        "Hers": ("Cy", []),
        "His": ("Di", []),
    }


def test_octopus_merge_gives_a_change_for_each_branch(repo, history):
    for name in ("Bo", "Cy"):
        repo.branch(name)
        repo.commit(f"By {name}", f"{name}.py", by=name)
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "--no-edit", "Bo", "Cy")
    assert history(repo) == {f"By {name}": (name, ["Ann"], [f"{name}.py"], "merged") for name in ("Bo", "Cy")}


def test_committer_reviews_only_where_the_message_shows_a_review(repo, history):
    repo.commit("Squashed (#1)", "a.py", by="Bo", committer="Cy")
    repo.commit("On the web (#2)", "a.py", by="Bo", committer="GitHub <noreply@github.com>")
    repo.commit("Applied\n\nSigned-off-by: Cy <cy@example.org>", "a.py", by="Bo", committer="Cy")
    repo.commit("Rebased", "a.py", by="Bo", committer="Cy")
    assert {title for title, each in history(repo).items() if each[1]} == {"Squashed (#1)", "Applied"}


@pytest.mark.parametrize(
    "trailers",
    [
        "Reviewed-by: Bo Li <bo@example.org>\nreviewed-by: Cy Ng <cy@example.org> # docs\nCc: Di <di@example.org>",
        "Reviewers: Bo Li <bo@example.org>, Cy\nNg <cy@example.org>\nCo-authored-by: Di <di@example.org>",
        "Reviewers: Bo Li\n <bo@example.org>, Cy Ng\n <cy@example.org>\n\nCloses #3 from di@example.org",
        "Reviewers: Bo Li <bo@example.org> Cy Ng (cy@example.org)",
        "Reviewers: Bo Li <bo@example.org> and @Cy Ng",
        "Reviewers: Bo Li and Cy Ng, Ann, dependabot[bot]\nThanks to all",
    ],
)
def test_review_trailers_name_the_reviewers(repo, history, trailers):
    repo.commit(f"Fix\n\nWhy.\n\n{trailers}", "a.py")
    assert history(repo)["Fix"][1] == ["Bo Li", "Cy Ng"]


def test_spellings_of_one_person_get_one_name(repo, history):
    repo.commit("One", "a.py", by="Zoë Li <zoe@example.org>")
    repo.commit("Two", "a.py", by="zli <ZOE@example.org>")
    repo.commit("Three", "a.py", by="Zoë Li <7+zoeli9@users.noreply.github.com>")
    for at, spelling in enumerate(["zoe li <new@example.org>", "Z. <zoe@example.org>", "@zoeli9"]):
        repo.commit(f"Reviewed {at}\n\nReviewed-by: {spelling}", "a.py")
    assert {name for author, reviewers, *_ in history(repo).values() for name in (author, *reviewers)} == {
        "Ann",
        "Zoë Li",
    }


def test_mistyped_trailer_does_not_join_two_people(repo, history):
    repo.commit("One", "a.py", by="Bo Li")
    repo.commit("Two", "a.py", by="Cy Ng")
    repo.commit("Three\n\nReviewed-by: Bo Li <cy.ng@example.org>", "a.py")
    found = history(repo)
    assert (found["One"][0], found["Two"][0], found["Three"][1]) == ("Bo Li", "Cy Ng", ["Bo Li"])


def test_changed_mailmap_renames_past_authors_and_reviewers(repo, history):
    repo.commit("One", "a.py", by="Old <old@example.org>")
    repo.commit("Two\n\nReviewed-by: Typo <old@example.org>", "a.py")
    repo.commit("Three\n\nReviewed-by: Old <old@example.org>", "a.py", by="New Name")
    assert history(repo)["Three"][1] == ["Old"]
    (repo.path / ".mailmap").write_text("New Name <new.name@example.org> <old@example.org>\n")
    found = history(repo)
    assert (found["One"][0], found["Two"][1], found["Three"][1]) == ("New Name", ["New Name"], [])


def test_history_follows_a_file_moved_after_it_was_synced(repo, history):
    repo.commit("Write", "old/a.py")
    history(repo)
    repo.git("mv", "old", "mid")
    repo.commit("Move", by="renovate[bot]")
    repo.git("mv", "mid", "new")
    repo.commit("Move again")
    repo.commit("Reuse the name", "old/a.py")
    assert {title: each[2] for title, each in history(repo).items()} == {
        "Write": ["new/a.py"],
        "Move again": ["new/a.py"],
        "Reuse the name": ["old/a.py"],
    }


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse these names")
def test_odd_file_names_come_through(repo, history):
    names = ["a b.py", "tab\there", "new\nline", '"quoted"', "漏水.md", "-rf", ":colon", "a => b", "f" * 40]
    repo.commit("Odd", *names, os.fsdecode(b"caf\xe9"))
    assert history(repo)["Odd"][2] == sorted([*names, "caf\\xe9"])


def test_revert_fails_a_change_until_it_is_itself_reverted(repo, history):
    change = repo.commit("Cache\n\nReviewed-by: Bo", "a.py")
    assert history(repo)["Cache"][3] == "merged"
    revert = repo.revert(change)
    assert history(repo)["Cache"][3] == "reverted"
    again = repo.revert(revert)
    assert history(repo) == {"Cache": ("Ann", ["Bo"], ["a.py"], "merged")}
    repo.git("revert", "--no-commit", again)
    repo.commit(f"Out for good\n\nThis reverts commit {again[:8]}.")
    assert history(repo)["Cache"][3] == "reverted"


def test_reverting_a_merge_or_one_of_its_commits_fails_the_branch(repo, history):
    made = {}
    for name in ("whole", "part"):
        repo.branch(name)
        made[name] = repo.commit(name, f"{name}.py", by="Bo"), repo.merge(name)
    repo.revert(made["whole"][1], "-m", "1")
    repo.revert(made["part"][0])
    found = history(repo)
    assert (found["whole"][3], found["part"][3]) == ("reverted", "reverted")


def test_revert_inside_a_branch_fails_nothing(repo, history):
    repo.commit("Try", "a.py")
    repo.branch("work")
    repo.commit("Keep", "b.py")
    repo.revert(repo.commit("Try", "c.py"))
    repo.merge("work")
    assert {each[3] for each in history(repo).values()} == {"merged"}


def test_github_revert_counts_only_for_this_repository(repo, history):
    repo.git("remote", "add", "origin", "git@github.com:acme/api.git")
    repo.commit("One (#11)", "a.py")
    repo.commit("Two (#12)", "b.py")
    repo.commit("Undo (#13)\n\nReverts acme/api#12\nReverts acme/web#11", "b.py")
    found = history(repo)
    assert (found["One (#11)"][3], found["Two (#12)"][3]) == ("merged", "reverted")


def test_bots_are_left_out_but_people_named_like_them_are_not(repo, history):
    repo.commit("Bump", "lock", by="dependabot[bot]")
    repo.branch("work")
    repo.commit("Work", "a.py", by="Jo Talbot")
    repo.commit("Format", "a.py", by="pre-commit-ci[bot]")
    repo.commit("Format more", "a.py", by="pre-commit-ci[bot]")
    repo.merge("work", by="Merge Robot")
    assert history(repo) == {"Work": ("Jo Talbot", [], ["a.py"], "merged")}


def test_sync_writes_only_what_is_new(repo, reviews):
    repo.commit("One", "a.py")
    assert [sync_git(reviews, repo.path), sync_git(reviews, repo.path)] == [2, 0]
    repo.commit("Two", "a.py")
    assert sync_git(reviews, repo.path) == 1


def test_force_push_drops_changes_and_undoes_their_reverts(repo, history):
    kept = repo.commit("Kept", "a.py")
    dropped = repo.revert(kept)
    history(repo)
    repo.git("reset", "--hard", kept)
    repo.commit("Instead", "b.py")
    assert {title: each[3] for title, each in history(repo).items()} == {"Kept": "merged", "Instead": "merged"}
    repo.git("reset", "--hard", dropped)
    assert {title: each[3] for title, each in history(repo).items()} == {"Kept": "reverted"}


def test_shallow_clone_warns_and_is_completed_when_deepened(repo, history, caplog):
    for name in "abc":
        repo.commit(name, f"{name}.py")
    clone = repo.clone("shallow", "--depth=2")
    assert list(history(clone)) == ["c"]
    assert "shallow" in caplog.text
    clone.git("fetch", "--unshallow")
    assert {title: each[2] for title, each in history(clone).items()} == {name: [f"{name}.py"] for name in "abc"}


def test_partial_clone_is_read_without_fetching(repo, history):
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.commit("One", "a.py")
    repo.commit("Two", "a.py")
    repo.git("mv", "a.py", "b.py")
    repo.commit("Move")
    clone = repo.clone("partial", "--filter=blob:none")
    repo.path.rename(repo.path.with_name("gone"))
    assert [each[2] for each in history(clone).values()] == [["b.py"]] * 3


def test_limit_keeps_the_latest_changes(repo, history):
    for name in "abc":
        repo.commit(name, "a.py")
    assert set(history(repo, limit=2)) == {"b", "c"}
    assert set(history(repo)) == {"a", "b", "c"}


def test_sync_that_runs_out_of_time_goes_on_next_time(repo, history, monkeypatch):
    monkeypatch.setattr("caselore.reviews.history.sync._READ_SECONDS", -1)
    monkeypatch.setattr("caselore.reviews.history.sync._BATCH_SIZE", 2)
    for name in "abc":
        repo.commit(name, "a.py")
    assert [set(history(repo)), set(history(repo))] == [{"b", "c"}, {"a", "b", "c"}]


def test_unusable_arguments_are_named(repo, reviews, tmp_path):
    with pytest.raises(caselore.CaseloreError, match="not in a git repository"):
        sync_git(reviews, tmp_path)
    with pytest.raises(caselore.CaseloreError, match='no branch or commit "nope"'):
        sync_git(reviews, repo.path, base="nope")
    with pytest.raises(caselore.CaseloreError, match="limit must be"):
        sync_git(reviews, repo.path, limit=0)


def test_revert_is_no_change_of_its_own_unless_it_does_more(repo, history):
    repo.revert(repo.commit("One", "a.py"), by="Bo")
    second = repo.commit("Two", "b.py")
    repo.commit(f"Another way\n\nThis reverts commit {second}.", "b.py", "c.py")
    outcomes = {title: each[3] for title, each in history(repo).items()}
    assert outcomes == {"One": "reverted", "Two": "reverted", "Another way": "merged"}


def test_repository_that_gets_a_remote_keeps_its_history(repo, reviews, history):
    repo.commit("One", "a.py")
    history(repo)
    repo.git("remote", "add", "origin", "git@github.com:acme/api.git")
    history(repo)
    assert reviews.advise(["a.py"], repo="acme/api").precedents[0].title == "One"


def test_an_author_of_templated_titles_among_free_writers_is_a_bot(repo, history):
    for title in ("Fix the pool", "Add retries", "Drop Python 2", "Speed up imports"):
        repo.commit(title, "a.py")
    for number in range(10):
        repo.commit(f"Update common files to 1.{number}", "Makefile", by="Mesh Testing")
    assert {change[0] for change in history(repo).values()} == {"Ann"}


def test_an_unreadable_old_blob_costs_only_that_changes_line_counts(repo, history, reviews, caplog):
    repo.commit("Damaged", "a.py")
    blob = repo.git("rev-parse", "HEAD:a.py").strip()
    sound = repo.commit("Sound", "b.py")
    (repo.path / ".git" / "objects" / blob[:2] / blob[2:]).unlink()
    (repo.path / "a.py").unlink()
    assert history(repo)["Damaged"][2] == ["a.py"]
    assert reviews.book.get(sound[:12]).case.meta["additions"] == 1
    assert "1 past change. Run git fsck" in caplog.text


def test_commits_rebased_together_are_one_change(repo, history):
    repo.branch("work")
    for name in "abc":
        repo.commit(f"Part {name}", f"{name}.py", by="Bo")
    repo.git("switch", "main")
    repo.commit("Other", "d.py", by="Bo")
    repo.git("cherry-pick", "main..work")
    changes = history(repo)
    assert (set(changes), changes["Part a"][2]) == ({"Other", "Part a"}, ["a.py", "b.py", "c.py"])
