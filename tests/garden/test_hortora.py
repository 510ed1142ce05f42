import pytest

from caselore import CaseloreError
from caselore.garden import Garden, hortora

FRONTS = {
    "GE-1": 'domain: jvm\ntype: gotcha\ntags: [cdi, arc]\nverified_on: "quarkus: 2.16.0"',
    "GE-2": 'domain: jvm\ntype: technique\ntags: [cdi]\nverified_on: "quarkus: 3.36.1"',
    "GE-3": "domain: web\ntype: gotcha\ntags: [css]",
}


@pytest.fixture
def garden(lore, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    for name, front in FRONTS.items():
        (folder / f"{name}.md").write_text(f"---\ntitle: Bean missing\n{front}\n---\nAdd a scope. Marker{name[-1]}x\n")
    made = Garden(folder, lore)
    made.sync()
    return made


def found(garden, query="bean missing", **arguments):
    return [match.case.id for match in hortora.search(garden, query, **arguments).matches]


def test_search_reads_hortoras_lists_and_ignores_empty_arguments(garden):
    assert sorted(found(garden, tags="arc, css", domain="", profile="")) == ["GE-1", "GE-3"]
    assert found(garden, domain=["jvm", "tools"], type="gotcha") == ["GE-1"]
    assert found(garden, keywords="nothing|Marker3x")[0] == "GE-3"


def test_a_profile_stands_for_a_stack_unless_one_is_given(garden):
    profiles = hortora.Profiles(garden)
    profiles.put("old", "quarkus:2.16.0|jdk:17")
    assert (profiles.names(), profiles.get("old")) == (["old"], "quarkus:2.16.0|jdk:17")
    assert found(garden, domain="jvm", profile="old") == ["GE-1", "GE-2"]
    assert found(garden, domain="jvm", profile="old", stack="quarkus:3.36.1") == ["GE-2", "GE-1"]
    assert [profiles.delete("old"), profiles.delete("old"), profiles.names()] == [True, False, []]


def test_provenance_is_idempotent_and_reads_both_ways(garden):
    for _ in range(2):
        made = hortora.record_provenance(garden, "acme/api", 7, "GE-1| GE-2.md |GE-9|", spec="pool.md", by="planner")
    hortora.record_provenance(garden, "acme/api", 71, ["GE-1"])
    assert (made.ids, made.unknown) == (["GE-1", "GE-2"], ["GE-9"])
    first, second = hortora.provenance(garden, "acme/api", 7)
    assert first.pop("recordedAt")
    assert list(first.values()) == ["acme/api", 7, "pool.md", "GE-1", "planner"]
    assert second["geId"] == "GE-2"
    issues = [(each["issueNumber"], each["specName"]) for each in hortora.reverse_provenance(garden, "GE-1")]
    assert issues == [(7, "pool.md"), (71, "")]
    assert hortora.reverse_provenance(garden, "GE-9") == []
    assert hortora.provenance_stats(garden) == {
        "totalRecords": 3,
        "uniqueEntries": 2,
        "uniqueIssues": 2,
        "topReferenced": [{"geId": "GE-1", "referenceCount": 2}, {"geId": "GE-2", "referenceCount": 1}],
        "unreferencedCount": 1,
    }


def test_a_spec_is_erased_with_its_citation(garden):
    hortora.record_provenance(garden, "acme/api", 7, "GE-1", spec="secret-plan.md")
    (record,) = hortora.provenance(garden, "acme/api", 7)
    assert (record["specName"], record["recordedBy"]) == ("secret-plan.md", None)
    garden.book.erase("GE-1")
    assert "secret-plan" not in repr([*garden.book.export(), dict(garden.book.state)])


@pytest.mark.parametrize("order", ["OOL", "LO", "LOLO"])
def test_an_outcome_outranks_a_label_for_the_same_issue(garden, order):
    for call in order:
        if call == "O":
            hortora.record_outcome(garden, "GE-1", "acme/api", 1, "bean missing", 0, "Corrupts data")
        else:
            hortora.record_feedback(garden, "GE-1", "RELEVANT", "acme/api", 1)
    assert hortora.report(garden) == [("GE-1", pytest.approx(0.4), 1)]
    assert [each.note for each in garden.book.feedback("GE-1")] == ["Corrupts data"]


def test_the_latest_label_for_an_issue_counts(garden):
    for label in ("OUTDATED", "HIGHLY_RELEVANT"):
        hortora.record_feedback(garden, "GE-1", label, "acme/api", 1)
    assert hortora.report(garden) == [("GE-1", pytest.approx(0.6), 1)]


def test_labels_have_hortoras_values_and_are_tied_to_no_search(garden):
    found(garden)
    for number, label in enumerate(["HIGHLY_RELEVANT", "RELEVANT", "partially_relevant", "NOT_RELEVANT", "OUTDATED"]):
        hortora.record_feedback(garden, "GE-1", label, "acme/api", number)
    given = [(each.helped, each.context, each.retrieval) for each in garden.book.feedback("GE-1")]
    assert given == [(value, None, None) for value in (1, 0.8, 0.4, 0, 0)]


def test_young_entries_are_not_reported_as_unretrieved(garden):
    found(garden, domain="jvm")
    never = [[each.id for each in hortora.unretrieved(garden, days) if "NEVER" in each.kind] for days in (30, 0)]
    assert never == [[], ["GE-3"]]


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda garden: hortora.record_outcome(garden, "GE-1", "a/b", 1, "x", float("nan")), "successRate"),
        (lambda garden: hortora.record_outcome(garden, "GE-9", "a/b", 1, "x", 1), "GE-9"),
        (lambda garden: hortora.record_outcome(garden, "GE-1", " ", 1, "x", 1), "issueRepo"),
        (lambda garden: hortora.record_feedback(garden, "GE-1", "GREAT", "a/b", 1), "HIGHLY_RELEVANT"),
        (lambda garden: hortora.record_provenance(garden, "a/b", -1, "GE-1"), "issueNumber"),
        (lambda garden: hortora.record_provenance(garden, "a/b", 1, " | "), "geIds is empty"),
        (lambda garden: hortora.record_provenance(garden, "a/b", 1, "GE-1,GE-2"), "separated by"),
        (lambda garden: hortora.record_provenance(garden, "a/b", 1, "GE-1", spec="x" * 451), "450"),
        (lambda garden: hortora.record_provenance(garden, "a/b", 1, "GE-1", by="me (spec) x"), "specName"),
        (lambda garden: hortora.Profiles(garden).put("new", "quarkus"), "name and a version"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(garden, call, said):
    before = list(garden.book.export())
    with pytest.raises(CaseloreError, match=said):
        call(garden)
    assert list(garden.book.export()) == before
