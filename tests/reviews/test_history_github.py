import json

import pytest
from repositories import pull

from caselore import InputError
from caselore.reviews.history import read_pull_requests


def read(*pulls):
    return read_pull_requests(json.dumps(pulls))


def test_pull_request_becomes_a_change():
    reviewers = ["bo", "bo", "ann", "copilot-pull-request-reviewer"]
    assert read(pull(1, "a.py", "b.py", reviewers=reviewers, mergedBy={"login": "cy"})) == [
        {
            "id": "acme/api#1",
            "repo": "acme/api",
            "created_at": "2024-01-01T08:00:00Z",
            "closed_at": "2024-01-01T09:00:00Z",
            "title": "Change 1",
            "author": "ann",
            "files": ["a.py", "b.py"],
            "additions": 4,
            "deletions": 2,
            "reviewers": ["bo", "cy"],
            "outcome": "merged",
            "url": "https://github.com/acme/api/pull/1",
        }
    ]


def test_outcomes_follow_states_and_reverts():
    changes = read(
        pull(6, "a.py", state="OPEN", closedAt=None),
        pull(5, "a.py", state="CLOSED", body="Reverts acme/api#2", mergedAt="0001-01-01T00:00:00Z"),
        pull(4, "a.py", author="app/dependabot"),
        pull(3, "a.py", body="Reverts acme/api#1\r\n\r\nIt broke."),
        pull(2, "a.py") | {"author": None},
        pull(1, "a.py"),
    )
    assert [each["outcome"] for each in changes] == ["reverted", "merged", "rejected"]
    assert changes[0]["reverted_at"] == "2024-01-03T09:00:00Z"


def test_reviewer_known_by_login_gets_the_name_they_have_as_an_author():
    named = pull(2, "a.py") | {"author": {"login": "bo7", "name": "Bo Li"}}
    assert read(pull(1, "a.py", reviewers=["bo7"]), named)[0]["reviewers"] == ["Bo Li"]


@pytest.mark.parametrize("layout", ["\ufeff[{0},\r\n{1}]", "{0}\n{1}\n", "[{0}][{1},{0}]"])
def test_pages_and_lines_read_like_one_list(layout):
    pulls = pull(1, "a.py"), pull(2, "b.py")
    assert read_pull_requests(layout.format(*map(json.dumps, pulls))) == read(*pulls)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("12\tA title\tOPEN", "Expected `object`"),
        ('[{"number": 1', "not JSON"),
        ('[{"number": 1, "state": "MERGED"}]', "`files`"),
        ('[{"number": 1, "files": []}]', "no state"),
        ('[{"number": 1, "files": [], "state": "MERGED"}]', "no createdAt"),
        (json.dumps([pull(1, closedAt="01/02/2024")]), "closedAt"),
    ],
)
def test_unusable_list_names_the_cause_and_the_command(text, cause):
    with pytest.raises(InputError, match=f"{cause}.*gh pr list"):
        read_pull_requests(text)


def review(login, state, at=None, **fields):
    return {"author": {"login": login}, "state": state, "submittedAt": at} | fields


def test_a_comment_or_an_outsiders_approval_is_no_review():
    reviews = [review("bo", "COMMENTED"), review("bo", "CHANGES_REQUESTED"), review("cy", "COMMENTED")]
    (change,) = read(pull(1, "a.py", reviews=[*reviews, review("di", "APPROVED", authorAssociation="NONE")]))
    assert (change["reviewers"], change["commenters"]) == (["bo"], ["cy", "di"])


def test_an_instant_reviewer_and_a_merge_queue_are_bots_whatever_their_names(caplog):
    def reviews(day):
        return [
            review("hawk", "APPROVED", f"2024-01-{day:02}T08:01:00Z"),
            review("bo", "APPROVED", f"2024-01-{day:02}T08:40:00Z"),
        ]

    changes = read(*(pull(n, "a.py", reviews=reviews(n), mergedBy={"login": "tide"}) for n in range(1, 11)))
    assert {name for change in changes for name in change["reviewers"]} == {"bo"}
    assert "hawk is taken for a bot" in caplog.text


def test_a_list_of_files_that_gh_cut_is_reported_and_not_summed(caplog):
    (change,) = read(pull(1, *(f"{n}.py" for n in range(100)), changedFiles=250))
    assert "additions" not in change
    assert "only the first files of 1 pull request" in caplog.text
